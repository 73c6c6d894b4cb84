"""Translates the flat configs of PGL's and PaddleNLP's ERNIESage examples."""

from pathlib import Path

import pyarrow.compute as pc

from pgl_hin.config.files import Tree, absolute
from pgl_hin.core.errors import BadInputError, unknown
from pgl_hin.core.settings import build
from pgl_hin.io.dialect import Wanted
from pgl_hin.io.sources import read_tables
from pgl_hin.io.specs import Source

_VARIANTS = {"erniesagev1": "node", "erniesagev2": "edge", "erniesagev3": "neighbour"}
_TASKS = {"link_predict": True, "link_prediction": True, "node_classification": False}
_RENAMED = {
    "model_name_or_path": "ernie_name",
    "epoch": "epochs",
    "lr": "backbone_lr",
    "learning_rate": "backbone_lr",
    "warmup_proportion": "warmup",
}
_OUTPUTS = ("output_path", "model_dir")
_DEFAULTS = {"max_seqlen": 40, "hidden_size": 128, "samples": [10]}
_KEPT = ("ernie_name", "batch_size", "epochs", "weight_decay", *_DEFAULTS)
_LINK_DEFAULTS = {"loss_type": "hinge", "margin": 0.1}
KEYS = (
    "graph_data",
    "train_data",
    "task",
    "encoding",
    "neg_type",
    "model_type",
    *_OUTPUTS,
    *_RENAMED,
    *_KEPT,
    *_LINK_DEFAULTS,
)
UNUSED = """
    sample_workers optimizer_type CPU_NUM log_per_step save_per_step graph_work_path graph_path
    input_type num_layers final_fc final_l2_norm infer_model infer_batch_size learner_type use_cuda
    use_pyreader ckpt_path num_label ernie_config ernie_vocab_file layer_type
    loss_type margin neg_type neg_samples
    max_steps save_steps log_steps max_ckpt skip_steps eval_steps eval_max_steps run_steps
    log_prefix
""".split()


def translated(flat: Tree) -> tuple[Tree, Tree]:
    """The `graph` and `model` keys. Those that it reads are taken out of `flat`.

    As in PGL, every distinct text is one node, and the whole backbone learns.
    """
    kind, task = str(flat.pop("model_type", "ERNIESageV2")), flat.pop("task", "link_predict")
    if kind.lower() not in _VARIANTS:
        raise unknown("model_type", kind, [f"ERNIESageV{number}" for number in (1, 2, 3)])
    if task not in _TASKS:
        raise unknown("task", task, _TASKS)
    if not {"graph_data", "train_data"} <= flat.keys():
        raise BadInputError(
            "An ERNIESage config needs both graph_data and train_data. Add the other."
        )
    if "output_path" in flat:
        flat.setdefault("save_dir", absolute(flat.pop("output_path"), Path()))
    if "model_dir" in flat:
        # PGL keeps many checkpoints in there, and the default is the parent of all our other runs.
        folder = Path(absolute(str(flat.pop("model_dir")), Path()))
        flat.setdefault("save_dir", str(folder / kind.lower()))
    form = {"sep": "\t", "header": False, "ids": "text", "missing": []}
    form["encoding"] = flat.pop("encoding", None)
    links = form | {"path": absolute(flat.pop("graph_data"), Path())}
    examples = form | {"path": absolute(flat.pop("train_data"), Path())}
    model: Tree = {"variant": _VARIANTS[kind.lower()], "missing_text": "id", "aggregator": "sum"}
    model |= {"tune_layers": -1, "frozen_epochs": 0} | _DEFAULTS
    model |= {_RENAMED.get(key, key): flat.pop(key) for key in (*_KEPT, *_RENAMED) if key in flat}
    graph: Tree = {"edges": [_edges("link", links, _pair_columns(links)[0])]}
    if not _TASKS[task]:
        graph |= {"labels": {"text": examples}, "unknown_labels": "add"}
        return graph, model | {"name": "erniesage_classifier"}

    positives, negatives = _pair_columns(examples)
    graph["edges"] += [_edges("train", examples, positives)]
    graph["edges"] += [_edges("negative", examples, columns) for columns in negatives]
    counts = model["samples"] if isinstance(model["samples"], list) else [model["samples"]]
    model |= {"name": "erniesage", "relation": ["text", "train", "text"]}
    model |= {"samples": [{"link": count} for count in counts]}
    model |= {key: flat.pop(key, default) for key, default in _LINK_DEFAULTS.items()}
    if flat.pop("neg_type", "batch_neg") != "batch_neg":
        model |= {"in_batch_negatives": False, "neg_num": flat.pop("neg_samples", 1)}
    return graph, model | ({"negative_relation": "negative"} if negatives else {})


def _edges(relation: str, table: Tree, columns: Tree) -> Tree:
    return {"src": "text", "relation": relation, "dst": "text"} | table | columns


def _pair_columns(table: Tree) -> tuple[Tree, list[Tree]]:
    """How to read the pairs, and the negatives.

    A row is a source, a destination and any negatives; or, in the sample that PGL ships, a number,
    a question, an answer, and 1 or 0.
    """
    first = read_tables(build(Source, table, "train_data"), Wanted([0, 1]))[0]
    marks = set(pc.unique(first.text(3)).to_pylist()) if len(first.columns) == 4 else None
    if marks and marks <= {"0", "1"}:
        wrong = [{"columns": [1, 2], "where": [3, "0"]}] if "0" in marks else []
        return {"columns": [1, 2], "where": [3, "1"]}, wrong
    return {"columns": [0, 1]}, [{"columns": [0, c]} for c in range(2, len(first.columns))]
