"""`pgl-hin eval`"""

import json
from argparse import Namespace

from pgl_hin.base import Embedding, Labeller
from pgl_hin.base.registry import load_model
from pgl_hin.base.run_folder import CONFIG, HELD_OUT
from pgl_hin.cli.scores import described
from pgl_hin.config.files import overridden, parse_yaml
from pgl_hin.config.schema import Rescoring, Scoring, without_nulls
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.settings import build
from pgl_hin.evaluation.labels import RATIOS
from pgl_hin.evaluation.splits import given_edges
from pgl_hin.io.reader import read_labels
from pgl_hin.pipeline import experiment

_OPEN_KEYS = {"relation", "k", "max_queries"}


def run(arguments: Namespace) -> None:
    model = load_model(arguments.model)
    files = model.run_files_.contents
    saved = parse_yaml(str(files[CONFIG], "utf-8"), CONFIG) if CONFIG in files else {}
    held = experiment.read_held_out(files[HELD_OUT]) if HELD_OUT in files else None
    # The test edges were settled at training, and every ratio is wanted unless some are named now.
    trained_with = saved.get("eval") or {}
    links = {k: v for k, v in (trained_with.get("links") or {}).items() if k in _OPEN_KEYS}
    start = {
        "eval": trained_with | {"ratios": None, "links": links or None},
        "seed": saved.get("seed"),
    }
    top = build(Rescoring, without_nulls(overridden(start, arguments.opt)), "")
    scoring = build(Scoring, top.eval, "eval")

    read_labels(model.graph_, top.labels)
    if split := scoring.link_split():
        if split.test is not None:
            held = given_edges(split)
        elif (
            held is None or held.relation != split.relation or top.eval["links"].keys() - _OPEN_KEYS
        ):
            raise BadInputError(
                "A trained model has seen every edge that was not held out then. Give new ones as "
                "eval.links.test, or train with this eval.links."
            )
    metrics = experiment.score(model, held, scoring, top.seed, RATIOS)
    if not any(metrics.values()) and not isinstance(model, Embedding | Labeller):
        raise BadInputError(f"{model.name} is scored on edges. Train it with eval.links.")
    if not any(metrics.values()):
        raise BadInputError(
            "This run has no labels and no test edges. Add -o labels.TYPE=FILE, or "
            "-o eval.links.relation=SRC-DST eval.links.test=FILE."
        )
    print(json.dumps(metrics, indent=2) if arguments.json else "\n".join(described(metrics)))
