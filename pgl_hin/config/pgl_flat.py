"""Translates the flat configs of PGL's examples, and of Graph4Rec."""

import os
from collections.abc import Collection
from pathlib import Path

from pgl_hin.config import pgl_text
from pgl_hin.config.files import Tree, absolute, merged
from pgl_hin.core.errors import BadInputError, unknown
from pgl_hin.core.log import report
from pgl_hin.core.settings import require_known_keys
from pgl_hin.io.pgl_formats import BUNDLED, named_paths

_FILES = ("etype2files", "ntype2files")
_WALKS = ("meta_path", "walk_len", "walk_times", "win_size", "embed_size", "epochs")
_SAGE_RENAMED = {
    "sage_act": "activation",
    "interact_mode": "combine",
    "sample_num_list": "samples",
    "res_alpha": "res_alpha",
}
_SAGE_LAYERS: dict[str, Tree] = {
    "LightGCNConv": {"layer": "lightgcn"},
    "GraphSageSumConv": {"layer": "sage", "aggregator": "sum"},
    "GraphSageMeanConv": {"layer": "sage", "aggregator": "mean"},
    "GATConv": {"layer": "gat"},
    "GINConv": {"layer": "gin"},
}
_TYPED_MODELS = ("SkipGramModel", "WalkBasedModel", "SageModel")
_TYPED_KEYS = (*_FILES, "symmetry", "first_node_type", "model_type", *_WALKS)
# Settings of PGL's graph server, data pipeline, Adam optimiser and logging, and those that only
# another `model_type` reads.
_TYPED_UNUSED = (
    """
    shard_num nfeat_info slots num_nodes hidden_size sparse_embed dataset_type collatefn
    num_workers lr lazy_mode optimizer optimizer_type batch_node_size batch_pair_size
    pair_stream_shuffle_size log_dir output_dir files2saved log_steps save_steps use_cuda
    data_path author_label_file venue_label_file processed_path infer_from infer_nodes
    neg_num sage_mode sage_layer_type infer_sample_num_list
""".split()
    + list(_SAGE_RENAMED)
)

_PLAIN_MODELS = {"deepwalk": (), "node2vec": ("p", "q")}
_PLAIN_WALKS = ("walk_len", "win_size", "neg_num", "embed_size")
_PLAIN_KEYS = ("model_name", "dataset", "epoch", *_PLAIN_WALKS)
_PLAIN_UNUSED = """
    learning_rate sample_workers batch_size cpu_batch_size neg_sample_type shared_embedding
    num_emb_part multiclass_learning_rate use_cuda p q
""".split()


def translated(flat: Tree, own_keys: Collection[str], exact_save_dir: bool) -> Tree:
    """The nested form. Keys of that form may stand beside the flat ones, and win."""
    flat = dict(flat)
    known: Collection[str]
    if "etype2files" in flat:
        translate, known, ignored = _typed_graph, _TYPED_KEYS, _TYPED_UNUSED
    elif flat.keys() & {"graph_data", "train_data"}:
        translate, known, ignored = pgl_text.translated, pgl_text.KEYS, pgl_text.UNUSED
    else:
        translate, known, ignored = _plain_graph, _PLAIN_KEYS, _PLAIN_UNUSED
    require_known_keys(flat, [*known, *own_keys, "task_name", *ignored], "")
    graph, model = translate(flat)
    if (task := flat.pop("task_name", None)) and not exact_save_dir:
        flat["save_dir"] = os.path.abspath(
            os.path.join(flat.get("save_dir") or "output", str(task))
        )
    if unused := [key for key in flat if key not in own_keys]:
        report(f"PGL keys that have no effect here: {', '.join(unused)}")
    rest = {key: value for key, value in flat.items() if key in own_keys}
    return merged({"graph": graph, "model": model}, rest)


def _taken(flat: Tree, keys: Collection[str]) -> Tree:
    return {key: flat.pop(key) for key in keys if key in flat}


def _typed_graph(flat: Tree) -> tuple[Tree, Tree]:
    """The `graph` and `model` keys of metapath2vec and Graph4Rec, taken out of `flat`."""
    if (model_type := flat.pop("model_type", _TYPED_MODELS[0])) not in _TYPED_MODELS:
        raise unknown("model_type", model_type, _TYPED_MODELS)
    files = _taken(flat, _FILES)
    graph: Tree = {key: _with_absolute_paths(text, key) for key, text in files.items() if text}
    graph["symmetry"] = flat.pop("symmetry", False)
    model = _taken(flat, _WALKS)
    _check_first_types(flat.pop("first_node_type", None), model.get("meta_path"))
    if model_type == "SageModel":
        return graph, model | _slots(flat) | _sage_layers(flat)
    # Graph4Rec's walk model adds the slots' vectors to the id's, like a GNN without layers.
    named = flat["model"].get("name") if isinstance(flat.get("model"), dict) else None
    wants_slots = flat.get("slots") and not named and "warm_start_from" not in flat
    if wants_slots or named == "graphsage":
        return graph, model | _slots(flat) | {"num_layers": 0}
    return graph, model | _taken(flat, ["neg_num"]) | {"name": "metapath2vec"}


def _slots(flat: Tree) -> Tree:
    slots = flat.pop("slots", [])
    names = [f"slot_{slot}" for slot in (slots if isinstance(slots, list) else [slots])]
    return {"name": "graphsage", "attributes": names}


def _sage_layers(flat: Tree) -> Tree:
    if "sage_layer_type" not in flat:
        raise BadInputError(
            "model_type is SageModel, but sage_layer_type is missing. Add it, as one of: "
            f"{', '.join(_SAGE_LAYERS)}."
        )
    if (layer := str(flat.pop("sage_layer_type"))) not in _SAGE_LAYERS:
        raise unknown("sage_layer_type", layer, _SAGE_LAYERS)
    given = _taken(flat, _SAGE_RENAMED)
    return _SAGE_LAYERS[layer] | {_SAGE_RENAMED[key]: value for key, value in given.items()}


def _plain_graph(flat: Tree) -> tuple[Tree, Tree]:
    """The same for DeepWalk and node2vec. PGL's scripts take `dataset` and `epoch` as flags."""
    stated = str(flat.pop("model_name"))
    if (name := stated.lower()) not in _PLAIN_MODELS:
        raise BadInputError(
            f"model_name is {stated!r}, but PGL's configs have Deepwalk or Node2vec there. "
            f"For a model of this package, write model: {{name: {stated}}}."
        )
    model = {"name": name} | _taken(flat, [*_PLAIN_WALKS, *_PLAIN_MODELS[name]])
    if "epoch" in flat:
        model["walk_times"] = flat.pop("epoch")  # PGL walks once from each node in an epoch.
    if "graph" in flat:
        return {}, model
    dataset = str(flat.pop("dataset", "BlogCatalog"))
    if (layout := f"pgl_{dataset.lower()}") not in BUNDLED:
        raise unknown("dataset", dataset, [each.removeprefix("pgl_") for each in BUNDLED])
    report(f"The config names no graph, so it trains on PGL's own {dataset}")
    return {"layout": layout}, model


def _with_absolute_paths(text: object, key: str) -> str:
    named = named_paths(str(text), key)
    return ",".join(f"{name}:{absolute(path, Path())}" for name in named for path in named[name])


def _check_first_types(stated: object, meta_path: object) -> None:
    if not stated or not isinstance(meta_path, str):
        return
    firsts = {
        path.strip().split("-")[0].split("2")[0] for path in meta_path.split(";") if path.strip()
    }
    if {part.strip() for part in str(stated).replace(",", ";").split(";")} != firsts:
        raise BadInputError(
            f"first_node_type is {stated!r}, but meta_path starts at {', '.join(sorted(firsts))}. "
            "Walks start where their path does, so correct one of the two."
        )
