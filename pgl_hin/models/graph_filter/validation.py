"""Held-out edges, and each path's scores on a shortlist of candidates for their users."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from pgl_hin.base.search import Search
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.runtime import map_tasks, slices
from pgl_hin.evaluation import hold_out
from pgl_hin.evaluation.hiding import Target
from pgl_hin.evaluation.ranking import Questions
from pgl_hin.graph import HeteroGraph
from pgl_hin.models.graph_filter.paths import FilterPath
from pgl_hin.models.graph_filter.routes import Routes, Shape
from pgl_hin.models.graph_filter.scores import Filter

Split = Literal["random", "time", "both"]

_HELD_OUT_SHARE = 0.1
_MOST_FOLDS, _MOST_CUTS = 8, 4
_LEAST_QUERIES, _MOST_QUERIES = 1500, 5000
_QUERIES_TIMES_EDGES = 3e10  # a query sweeps all edges, so a large graph gets fewer queries
_LEAST_KNOWN_USERS = 300
_QUERIES_PER_TASK = 256


@dataclass(frozen=True)
class Fold:
    routes: Routes
    """Of the graph without the held-out edges."""
    questions: Questions

    def reshaped(self, shape: Shape) -> "Fold":
        return Fold(self.routes.reshaped(shape), self.questions)

    def search(self, paths: Sequence[FilterPath]) -> Search:
        return Search(Filter(self.routes, paths).scores(), self.routes.seen, self.routes.same_type)

    def best(self, paths: Sequence[FilterPath], count: int) -> np.ndarray:
        """Each query's best unseen items under these paths; -1 where there are too few."""
        found = self.search(paths).best(self.questions.queries, count)[0]
        return np.pad(found, ((0, 0), (0, count - found.shape[1])), constant_values=-1)

    def parts(self, path: FilterPath, candidates: np.ndarray) -> np.ndarray:
        routes, queries = self.routes, self.questions.queries
        source, step = routes.sources[path.source], routes.step(path.step)
        history = source.history(source.edges.take(queries), path.emphasis)

        def task(some: slice) -> np.ndarray:
            return step.parts(history[some], candidates[some].clip(0), len(path.weights))

        tasks = slices(len(queries), _QUERIES_PER_TASK)
        return np.concatenate(map_tasks(task, tasks, routes.threads))


def make_folds(
    routes: Routes, split: Split, keep: list[str], routes_of: Callable[[HeteroGraph], Routes]
) -> list[Fold]:
    """One fold for a large graph or a split by time, and a few for a small graph.

    `both` gives one fold of each kind.
    """
    edges = sum(relation.matrix.nnz for relation in routes.graph.relations.values())
    wanted = int(np.clip(_QUERIES_TIMES_EDGES / max(edges, 1), _LEAST_QUERIES, _MOST_QUERIES))
    is_funnel = Target(routes.graph, routes.relation).is_funnel
    wanted //= 2 if split == "both" else 1

    def fold(number: int, graph: HeteroGraph = routes.graph, **options: object) -> Fold:
        seed = (routes.seed + 1 + number) % 2**63
        training, held = hold_out(graph, routes.relation, seed=seed, keep=keep, **options)
        return Fold(routes_of(training), held.questions(training, wanted, seed))

    if split == "time" and is_funnel and (folds := _rolling_folds(routes.graph, fold)):
        return folds
    if split != "random":
        latest = _fold_by_time(routes, partial(fold, split="time"))
        return [latest] if split == "time" else [latest, fold(1, ratio=_HELD_OUT_SHARE)]
    folds = [fold(0, ratio=_HELD_OUT_SHARE)]
    count = min(_MOST_FOLDS, round(wanted / len(folds[0].questions.queries)))
    return folds + [fold(number, ratio=_HELD_OUT_SHARE) for number in range(1, count)]


def _rolling_folds(graph: HeteroGraph, fold: Callable[..., Fold]) -> list[Fold]:
    """Ever earlier cuts for everyone, until enough users are asked."""
    folds: list[Fold] = []
    with suppress(BadInputError):  # Nearly all the edges that are left have the same time.
        while len(folds) < _MOST_CUTS and sum(map(_known_users, folds)) < _LEAST_KNOWN_USERS:
            folds.append(fold(len(folds), graph, split="time", ratio=_HELD_OUT_SHARE))
            graph = folds[-1].routes.graph
    return folds


def _known_users(fold: Fold) -> int:
    """How many of the queries have an earlier edge."""
    return np.count_nonzero(np.diff(fold.routes.seen.indptr)[fold.questions.queries])


def _fold_by_time(routes: Routes, fold: Callable[..., Fold]) -> Fold:
    """One cut for everyone is most like real use, if enough users have edges on both sides."""
    try:
        latest = fold(0, ratio=_HELD_OUT_SHARE)
        if _known_users(latest) >= _LEAST_KNOWN_USERS:
            return latest
    except BadInputError:  # Nearly all edges have the same time.
        pass
    counts = np.diff(routes.seen.indptr)
    return fold(0, per_node=max(1, round(_HELD_OUT_SHARE * float(np.median(counts[counts > 0])))))


def merged_lists(lists: Sequence[np.ndarray], length: int) -> np.ndarray:
    """The first `length` distinct items of each row, drawn from the lists in step with their sizes.

    A row that has too few ends in -1.
    """
    depths = np.concatenate([np.arange(each.shape[1]) / each.shape[1] for each in lists])
    items = np.hstack(lists)[:, np.argsort(depths, kind="stable")]
    order = np.argsort(items, axis=1, kind="stable")
    ordered = np.take_along_axis(items, order, axis=1)
    dropped = np.empty(items.shape, bool)
    repeats = np.diff(ordered, axis=1, prepend=-1) == 0
    np.put_along_axis(dropped, order, repeats | (ordered < 0), axis=1)
    first = np.argsort(dropped, axis=1, kind="stable")[:, :length]
    return np.take_along_axis(np.where(dropped, -1, items), first, axis=1)


class Shortlists:
    """The queries of all folds, one under the other, each with a few likely candidates.

    The candidates are chosen without a look at the held-out edges. A query that has none of its
    answers among them says nothing about the weights, and is left out.
    """

    def __init__(self, folds: Sequence[Fold], candidates: Sequence[np.ndarray]) -> None:
        self._all_candidates = candidates
        self.folds, self.candidates, hits = [], [], []
        for fold, own in zip(folds, candidates, strict=True):
            found = fold.questions.hits(own)
            if len(kept := np.flatnonzero(found.any(axis=1))):
                questions = Questions(fold.questions.queries[kept], fold.questions.truth[kept])
                self.folds.append(Fold(fold.routes, questions))
                self.candidates.append(own[kept])
                hits.append(found[kept])
        if not hits:
            raise NothingToLearnError
        self.hits = np.concatenate(hits)
        self.present = np.concatenate(self.candidates) >= 0
        self.users = np.concatenate([fold.questions.queries for fold in self.folds])
        self.answers = np.concatenate([np.diff(f.questions.truth.indptr) for f in self.folds])
        """How many answers each query has, on its shortlist or not."""
        self._parts: dict[tuple[str, str, str], np.ndarray] = {}

    def on(self, folds: Sequence[Fold], same_steps: tuple[str, ...]) -> "Shortlists":
        """The same lists on reshaped folds. Steps that start with `same_steps` keep their parts."""
        other = Shortlists(folds, self._all_candidates)
        other._parts = {
            key: parts for key, parts in self._parts.items() if key[2].startswith(same_steps)
        }
        return other

    def parts(self, path: FilterPath) -> np.ndarray:
        """Queries by the path's components by candidates, before any weight or factor."""
        key = path.source, path.emphasis, path.step
        if key not in self._parts or self._parts[key].shape[1] < len(path.weights):
            lists = zip(self.folds, self.candidates, strict=True)
            parts = np.concatenate([fold.parts(path, own) for fold, own in lists])
            self._parts[key] = parts * self.present[:, None]
        return self._parts[key][:, : len(path.weights)]

    def share_of(self, rankings: Sequence[np.ndarray]) -> float:
        """What share of the items in some rankings, one for each fold, is on these lists."""
        pairs = zip(rankings, self._all_candidates, strict=True)
        listed = [(found[:, :, None] == own[:, None]).any(axis=2).ravel() for found, own in pairs]
        return float(np.concatenate(listed).mean())

    def keep_only(self, paths: Sequence[FilterPath]) -> None:
        """Free the memory of the parts of all other paths."""
        keys = {(path.source, path.emphasis, path.step) for path in paths}
        self._parts = {key: parts for key, parts in self._parts.items() if key in keys}

    def log_counts(self, name: str) -> np.ndarray:
        """Queries by candidates."""
        lists = zip(self.folds, self.candidates, strict=True)
        return np.concatenate([fold.routes.log_count(name)[own] for fold, own in lists])

    def log_activity(self, source: str) -> np.ndarray:
        """The logarithm of the number of entries in each query's row."""
        counts = [f.routes.sources[source].edges.counts[f.questions.queries] for f in self.folds]
        return np.log(np.maximum(np.concatenate(counts), 1)).astype(np.float32)


class NothingToLearnError(Exception):
    """No shortlist holds a held-out edge."""
