"""Translates the flat configs of PGL's metapath2vec and ERNIESage examples, and of Graph4Rec."""

import os
from collections.abc import Collection
from pathlib import Path

from pgl_hin.config import pgl_text
from pgl_hin.config.files import Tree, absolute, merged
from pgl_hin.core.errors import BadInputError, unknown
from pgl_hin.core.log import report
from pgl_hin.io.pgl_formats import named_paths

_FILES = ("etype2files", "ntype2files")
_MODEL = ("meta_path", "walk_len", "walk_times", "win_size", "neg_num", "embed_size", "epochs")
_KEYS = (*_FILES, "symmetry", *_MODEL)
_WALK_MODELS = ("SkipGramModel", "WalkBasedModel")
# Settings of PGL's graph server, data pipeline, Adam optimiser and logging.
_UNUSED = """
    shard_num nfeat_info slots num_nodes hidden_size sparse_embed dataset_type collatefn
    num_workers lr lazy_mode optimizer optimizer_type batch_node_size batch_pair_size
    pair_stream_shuffle_size log_dir output_dir files2saved log_steps save_steps use_cuda
    data_path author_label_file venue_label_file processed_path infer_from infer_nodes
""".split()


def translated(flat: Tree, own_keys: Collection[str], exact_save_dir: bool) -> Tree:
    """The nested form. Keys of that form may stand beside the flat ones, and win."""
    flat = dict(flat)
    is_text = "etype2files" not in flat
    graph, model = pgl_text.translated(flat) if is_text else _walk_model(flat)
    known, ignored = (pgl_text.KEYS, pgl_text.UNUSED) if is_text else (_KEYS, _UNUSED)
    if (task := flat.pop("task_name", None)) and not exact_save_dir:
        flat["save_dir"] = os.path.abspath(
            os.path.join(flat.get("save_dir") or "output", str(task))
        )
    if unused := [key for key in flat if key in ignored]:
        report(f"PGL keys that have no effect here: {', '.join(unused)}")
    rest = {key: value for key, value in flat.items() if key not in (*ignored, *_FILES)}
    if strange := [key for key in rest if key not in own_keys]:
        raise unknown("key", strange[0], [*known, *own_keys, "model_type", "task_name"])
    return merged({"graph": graph, "model": model}, rest)


def _walk_model(flat: Tree) -> tuple[Tree, Tree]:
    """The `graph` and `model` keys. Those that it reads are taken out of `flat`."""
    if (model_type := flat.pop("model_type", _WALK_MODELS[0])) not in _WALK_MODELS:
        raise unknown("model_type", model_type, _WALK_MODELS)
    graph = {key: _with_absolute_paths(flat.pop(key), key) for key in _FILES if flat.get(key)}
    graph["symmetry"] = flat.pop("symmetry", False)
    model = {"name": "metapath2vec"} | {key: flat.pop(key) for key in _MODEL if key in flat}
    _check_first_types(flat.pop("first_node_type", None), model.get("meta_path"))
    return graph, model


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
