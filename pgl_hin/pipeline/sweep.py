"""Trains every combination of some config values, and compares the runs on validation data."""

import itertools
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from pgl_hin.base import Embedding, Labeller, Model, Ranker
from pgl_hin.base.chooser import Chooser
from pgl_hin.base.registry import model_class
from pgl_hin.config import Run, default_folder, load_config
from pgl_hin.config.schema import Config, Scoring, learns_labels, model_section
from pgl_hin.core import storage
from pgl_hin.core.errors import BadInputError, InputError, unknown
from pgl_hin.core.log import report
from pgl_hin.core.settings import keys_of
from pgl_hin.evaluation.node_splits import labels_for_comparing
from pgl_hin.evaluation.splits import HeldOut, hold_out
from pgl_hin.graph import HeteroGraph
from pgl_hin.pipeline import experiment

MAX_RUNS = 10_000
SECONDS = "seconds"
_NAME = "model.name"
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
        """Every combination. One lacks a key that its model does not have."""
        self._left_out: dict[str, list[str]] = {}
        if _NAME in grid:
            self._leave_out_foreign_keys()
        # A mistake in the last run should not wait for the others.
        self._runs = [self._run_at(point) for point in self.points]
        for run in self._runs:
            experiment.require_scorable(run)
        self._inside_run_folder = folder is None
        self.folder = Path(folder or self._runs[0].save_dir / "sweep")
        storage.check_writable(self.folder, "model")
        self.results: list[dict[str, float]] = []
        """The validation scores of each finished point; none for one that failed."""

    def _leave_out_foreign_keys(self) -> None:
        """Each model gets the keys that it has. A key that none of them has is a mistake."""
        given: dict[str, None] = {}
        known: dict[str, list[str]] = {}
        for point in self.points:
            section = model_section(self._config, [*self._overrides, *_as_overrides(point)])
            known[point[_NAME]] = keys_of(model_class(section.pop("name", ""), _NAME))
            given |= dict.fromkeys(section)
        anyone = [key for keys in known.values() for key in keys]
        for key in given.keys() - set(anyone):
            raise unknown("key", key, anyone, "model")
        for name, keys in known.items():
            self._left_out[name] = [key for key in given if key not in keys]
            if self._left_out[name]:
                report(f"{name} has no {', '.join(self._left_out[name])}, and runs without.")
        for point in self.points:
            for key in [key for key in point if key.startswith("model.")]:
                if key.split(".")[1] in self._left_out[point[_NAME]]:
                    del point[key]

    def _run_at(self, point: Mapping[str, str]) -> Run:
        unset = [f"model.{key}=null" for key in self._left_out.get(point.get(_NAME, ""), ())]
        return load_config(self._config, [*self._overrides, *_as_overrides(point), *unset])

    def distinct(self) -> list[int]:
        """The numbers of the points that repeat no earlier one. Only these are trained."""
        firsts: dict[tuple[str, ...], int] = {}
        for number, point in enumerate(self.points):
            firsts.setdefault(tuple(_as_overrides(point)), number)
        return list(firsts.values())

    def train(self) -> Iterator[dict[str, float]]:
        """Train and score one run after the other, and yield each one's scores."""
        first, source, links = self._runs[0], None, None
        if self._inside_run_folder:
            default_folder.mark(first.save_dir, first.source, first.folder_is_default)
        finished: dict[str, dict[str, float]] = {}
        count = len(self.distinct())
        for point in self.points:
            if (title := " ".join(_as_overrides(point))) in finished:
                self.results.append(finished[title])
                continue
            report(f"Run {len(finished) + 1} of {count}: {title}")
            # A fresh model, which is let go after its run. One seed splits for all the runs.
            run = replace(self._run_at(point), seed=first.seed)
            if (run.graph, run.scoring.links) != (source, links):
                if run.graph != source:
                    whole = experiment.graph_of(run)
                source, links = run.graph, run.scoring.links
                validation = self._validation(whole, run)
            finished[title] = _scores_of(run, validation)
            self.results.append(finished[title])
            yield finished[title]
        if not any(self.results):
            raise BadInputError("Every run failed. See the messages above.")

    def _validation(self, whole: HeteroGraph, run: Run) -> _Validation:
        graph, _ = experiment.training_graph(whole, run)
        classifiers = [each.model.settings() for each in self._runs if learns_labels(each.model)]
        graph = labels_for_comparing(
            graph,
            test_ratio=max((keys["test_ratio"] for keys in classifiers), default=0.0),
            models_validate=any(keys.get("valid_ratio", True) for keys in classifiers),
            seed=classifiers[0]["seed"] if classifiers else run.seed,
        )
        models = [each.model for each in self._runs]
        reads_labels = classifiers or any(isinstance(m, Embedding | Labeller) for m in models)
        by_labels = any(map(graph.labels, graph.nodes)) and reads_labels
        links = run.scoring.links or (None if by_labels else _own_links(graph, models))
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
        """One score of every point; NaN where a run has none."""
        return np.array([result.get(metric, np.nan) for result in self.results])

    def best_first(self, metric: str) -> np.ndarray:
        """Positions in `distinct()`, from the best run to those that failed."""
        scores = self.scores(metric)[self.distinct()]
        return np.argsort(scores if metric == SECONDS else -scores, kind="stable")


def _as_overrides(point: Mapping[str, str]) -> list[str]:
    return [f"{key}={value}" for key, value in point.items()]


def _own_links(graph: HeteroGraph, models: Sequence[Model]) -> dict[str, Any]:
    """Without labels and `eval.links`: the relation that a model predicts, or the only one."""
    relation = next(filter(None, (getattr(model, "relation", None) for model in models)), None)
    if relation is None and len(graph.relations) == 1:
        (relation,) = graph.relations
    can_rank = all(isinstance(model, Ranker | Chooser) and model.needs_graph for model in models)
    if relation is None or not can_rank:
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
