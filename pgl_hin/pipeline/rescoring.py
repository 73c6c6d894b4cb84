"""Scores a saved run again, with other ratios, labels or test edges."""

from pgl_hin.base import Embedding, Labeller, Model
from pgl_hin.base.registry import load_model
from pgl_hin.base.run_folder import CONFIG, HELD_OUT, UPDATES
from pgl_hin.config.files import Overrides, Tree, overridden, parse_yaml
from pgl_hin.config.schema import Rescoring, Scoring, without_nulls
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.settings import build
from pgl_hin.core.storage import JsonObject, PathLike
from pgl_hin.evaluation.labels import RATIOS
from pgl_hin.evaluation.splits import HeldOut, given_edges
from pgl_hin.io.reader import read_labels
from pgl_hin.pipeline import experiment

_OPEN_KEYS = {"relation", "k", "max_queries", "candidates"}
"""The keys of `eval.links` that have no say in which edges were held out."""


def rescore(path: PathLike, overrides: Overrides = ()) -> JsonObject:
    """The scores of the run in `path`. The overrides may set `eval`, `labels` and `seed`."""
    model = load_model(path)
    asked = build(Rescoring, without_nulls(overridden(_saved_choices(model), overrides)), "")
    scoring = build(Scoring, asked.eval, "eval")
    read_labels(model.graph_, asked.labels)
    metrics = experiment.score(model, _test_edges(model, scoring), scoring, asked.seed, RATIOS)
    if any(metrics.values()):
        return metrics
    if not isinstance(model, Embedding | Labeller):
        raise BadInputError(f"{model.name} is scored on edges. Train it with eval.links.")
    raise BadInputError(
        "This run has no labels and no test edges. Add -o labels.TYPE=FILE, or "
        "-o eval.links.relation=SRC-DST eval.links.test=FILE."
    )


def _saved_choices(model: Model) -> Tree:
    """The test edges were settled at training, and every ratio is wanted unless some are named."""
    files = model.run_files_.contents
    saved = parse_yaml(str(files[CONFIG], "utf-8"), CONFIG) if CONFIG in files else {}
    scoring = saved.get("eval") or {}
    links = {key: value for key, value in (scoring.get("links") or {}).items() if key in _OPEN_KEYS}
    return {"eval": scoring | {"ratios": None, "links": links or None}, "seed": saved.get("seed")}


def _test_edges(model: Model, scoring: Scoring) -> HeldOut | None:
    if (split := scoring.link_split()) is None:
        return None
    if split.test is not None:
        return given_edges(split)
    files = model.run_files_.contents
    with model.run_files_.damage_reported():
        held = experiment.read_held_out(files[HELD_OUT]) if HELD_OUT in files else None
    asks_for_another_split = not _OPEN_KEYS.issuperset(scoring.links or ())
    if UPDATES in model.metrics_ and not asks_for_another_split:
        return None  # The first update took the test edges into the graph.
    if held is None or held.relation != split.relation or asks_for_another_split:
        raise BadInputError(
            "A trained model has seen every edge that was not held out then. Give new ones as "
            "eval.links.test, or train with this eval.links."
        )
    return held
