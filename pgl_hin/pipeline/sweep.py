"""Trains every combination of some config values, and compares the runs on validation data."""

import itertools
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from pgl_hin.base import Classifier, Embedding, Labeller, Ranker
from pgl_hin.config import Run, default_folder, load_config
from pgl_hin.config.schema import Config, Scoring
from pgl_hin.core import storage
from pgl_hin.core.errors import BadInputError, InputError, unknown
from pgl_hin.core.log import report
from pgl_hin.evaluation.node_splits import labels_for_comparing
from pgl_hin.evaluation.splits import HeldOut, hold_out
from pgl_hin.graph import HeteroGraph
from pgl_hin.pipeline import experiment

MAX_RUNS = 10_000
SECONDS = "seconds"
_LINK_KEYS = ("recall", "ndcg", "mrr", "hit", "auc", "coverage")
_LABEL_KEYS = ("micro_f1", "macro_f1", "auc", "nmi", "accuracy")


@dataclass(frozen=True)
class _Validation:
    """A graph without the test data, and the part of its training data that compares runs."""

    graph: HeteroGraph
    edges: HeldOut | None
    scoring: Scoring


class Sweep:
    """The runs of a grid. All are checked at once, and `train` then fills in `results`.

    Parameters
    ----------
    config
        A YAML file, or the same keys and values as a mapping.
    grid
        For each key, its values as the texts that an override would have.
    overrides
        `key=value` texts that hold for every run.
    folder
        Where the results belong; by default, `sweep` in the config's run folder.
    """

    def __init__(
        self,
        config: Config,
        grid: Mapping[str, Sequence[str]],
        overrides: Sequence[str] = (),
        folder: storage.PathLike | None = None,
    ) -> None:
        if not 0 < (runs := math.prod(map(len, grid.values()))) <= MAX_RUNS:
            raise BadInputError(f"The grid has {runs:,} runs. Give it between 1 and {MAX_RUNS:,}.")
        self._config, self._overrides, self.grid = config, overrides, grid
        combinations = itertools.product(*grid.values())
        self.points = [dict(zip(grid, values, strict=True)) for values in combinations]
        # A mistake in the last run should not wait for the others.
        self._runs = [self._run_at(point) for point in self.points]
        self._inside_run_folder = folder is None
        self.folder = Path(folder or self._runs[0].save_dir / "sweep")
        storage.check_writable(self.folder, "model")
        self.results: list[dict[str, float]] = []
        """The validation scores of each finished run; none for one that failed."""

    def _run_at(self, point: Mapping[str, str]) -> Run:
        return load_config(self._config, [*self._overrides, *_as_overrides(point)])

    def train(self) -> Iterator[dict[str, float]]:
        """Train and score one run after the other, and yield each one's scores."""
        first, source, links = self._runs[0], None, None
        if self._inside_run_folder:
            default_folder.mark(first.save_dir, first.source, first.folder_is_default)
        for number, point in enumerate(self.points, 1):
            report(f"Run {number} of {len(self.points)}: {' '.join(_as_overrides(point))}")
            # A fresh model, which is let go after its run. One seed splits for all the runs.
            run = replace(self._run_at(point), seed=first.seed)
            if (run.graph, run.scoring.links) != (source, links):
                if run.graph != source:
                    whole = experiment.graph_of(run)
                source, links = run.graph, run.scoring.links
                validation = self._validation(whole, run)
            self.results.append(_scores_of(run, validation))
            yield self.results[-1]
        if not any(self.results):
            raise BadInputError("Every run failed. See the messages above.")

    def _validation(self, whole: HeteroGraph, run: Run) -> _Validation:
        graph, _ = experiment.training_graph(whole, run)
        classifiers = [each.model for each in self._runs if isinstance(each.model, Classifier)]
        graph = labels_for_comparing(
            graph,
            test_ratio=max((model.test_ratio for model in classifiers), default=0.0),
            models_validate=any(model.valid_ratio for model in classifiers),
            seed=classifiers[0].seed if classifiers else run.seed,
        )
        by_labels = any(map(graph.labels, graph.nodes)) and any(
            isinstance(each.model, Embedding | Labeller) for each in self._runs
        )
        links = run.scoring.links or (None if by_labels else _own_links(graph, run))
        if links is None:
            return _Validation(graph, None, run.scoring)
        # A test table has no part in this, so the validation edges are chosen from the graph.
        links = {key: value for key, value in links.items() if key != "test"}
        if links.get("candidates") == "test":
            del links["candidates"]
        graph, edges = hold_out(graph, seed=run.seed, **links)
        report(f"Held out {len(edges.edges):,} more edges, to compare the runs on")
        return _Validation(graph, edges, replace(run.scoring, links=links))

    def metric(self, wanted: str | None = None) -> str:
        """The score to rank the runs by: the wanted one, or else the first."""
        measured = list(dict.fromkeys(title for result in self.results for title in result))
        scores = [title for title in measured if title != SECONDS]
        if wanted is None and not scores:
            raise BadInputError("No run has a score. Give more labels, or set eval.links.")
        if wanted not in (None, *measured):
            where = f"--metric (the results are in {self.folder})"
            raise unknown("metric", wanted, measured, where)
        return wanted or scores[0]

    def scores(self, metric: str) -> np.ndarray:
        """One score of every run; NaN where a run has none."""
        return np.array([result.get(metric, np.nan) for result in self.results])

    def best_first(self, metric: str) -> np.ndarray:
        """The numbers of the runs, from the best to those that failed."""
        scores = self.scores(metric)
        return np.argsort(scores if metric == SECONDS else -scores, kind="stable")


def _as_overrides(point: Mapping[str, str]) -> list[str]:
    return [f"{key}={value}" for key, value in point.items()]


def _own_links(graph: HeteroGraph, run: Run) -> dict[str, Any]:
    """Without labels and `eval.links`: the relation that the model predicts, or the only one."""
    relation = getattr(run.model, "relation", None)
    if relation is None and len(graph.relations) == 1:
        (relation,) = graph.relations
    if relation is None or not isinstance(run.model, Ranker) or not run.model.needs_graph:
        raise BadInputError("There is nothing to compare runs by. Give graph.labels or eval.links.")
    return {"relation": relation}


def _scores_of(run: Run, validation: _Validation) -> dict[str, float]:
    started = time.perf_counter()
    try:
        model = run.model.fit(validation.graph)
        seconds = time.perf_counter() - started
        metrics = experiment.score(
            model, validation.edges, validation.scoring, run.seed, baselines=False
        )
    except InputError as error:
        report(f"This run failed: {error}")
        return {}
    links = metrics["links"]["scores"]["model"] if "links" in metrics else {}
    flat = {key: links[key] for key in _LINK_KEYS if key in links}
    for node_type, scores in metrics["labels"].items():
        flat |= {f"{node_type}.{key}": scores[key] for key in _LABEL_KEYS if key in scores}
    return flat | {SECONDS: seconds}
