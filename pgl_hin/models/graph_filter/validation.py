"""Held-out edges, and each path's scores on a shortlist of candidates for their users."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

import numpy as np
from scipy import sparse

from pgl_hin.base.scores import Factors
from pgl_hin.base.search import Search
from pgl_hin.core.deadline import current_deadline
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.runtime import map_tasks, slices
from pgl_hin.evaluation import hold_out
from pgl_hin.evaluation.hiding import Target
from pgl_hin.evaluation.ranking import Questions
from pgl_hin.graph import HeteroGraph
from pgl_hin.linalg.top_k import compiled_top_k
from pgl_hin.models.graph_filter.paths import FilterPath
from pgl_hin.models.graph_filter.routes import Routes, Shape
from pgl_hin.models.graph_filter.scores import Asked, Filter
from pgl_hin.models.graph_filter.sources import Edges
from pgl_hin.models.graph_filter.steps import WIDTH

Split = Literal["random", "time", "both"]

_HELD_OUT_SHARE = 0.1
_MOST_FOLDS, _MOST_CUTS = 8, 4
_LEAST_QUERIES, _MOST_QUERIES = 1500, 5000
_QUERIES_TIMES_EDGES = 3e10  # a query sweeps all edges, so a large graph gets fewer queries
_EDGES_PER_ITEM = 64  # to score an item takes as long as to sweep so many edges
_ENOUGH_ANSWERS, _LEAST_KNOWN_USERS = 10_000, 300
_QUERIES_PER_TASK, _SCORES_PER_TASK = 256, 1 << 20


@dataclass(frozen=True)
class Fold:
    routes: Routes
    """Of the graph without the held-out edges."""
    questions: Questions
    is_by_time: bool = False
    histories: Asked = field(default_factory=dict)
    """For some sources, the rows to start from in place of the users' own."""
    seen: sparse.csr_array | None = None
    """The pairs that cannot be answers, in place of the users' own edges."""

    def reshaped(self, shape: Shape) -> "Fold":
        return replace(self, routes=self.routes.reshaped(shape))

    def sample(self, count: int, random: np.random.Generator) -> "Fold":
        return replace(self, questions=self.questions.sample(count, random))

    def asking(self, kept: np.ndarray) -> "Fold":
        """With some of the queries, by their positions."""
        questions = Questions(self.questions.queries[kept], self.questions.truth[kept])
        return replace(self, questions=questions)

    def rows(self, source: str) -> Edges:
        return self.histories.get(source, self.routes.sources[source].edges)

    def ranked(self, paths: Sequence[FilterPath], count: int) -> tuple[np.ndarray, np.ndarray]:
        """Each query's best unseen items under these paths, and their scores.

        Where there are too few, the rest are -1 and -inf.
        """
        (deadline := current_deadline()).check()
        built, queries = Filter(self.routes, paths), self.questions.queries
        if all(path.items == "new" for path in paths):
            computed, among = built.scores_of_new(), self.routes.is_new
        else:
            rows = {name: self.rows(name) for name in built.sources} if self.histories else None
            computed, among = built.scores(rows), np.ones(len(built.eligible), bool)
        if isinstance(computed, Factors):
            computed.pack()
        items = np.flatnonzero(among)
        search = Search(
            computed, self.routes.seen if self.seen is None else self.seen, self.routes.same_type
        )
        found = np.full((len(queries), count), -1)
        scores = np.full(found.shape, -np.inf, np.float32)

        def task(some: slice) -> None:
            deadline.check()
            block, (askers, seen) = computed.block(queries[some]), search.left_out(queries[some])
            block[askers[among[seen]], np.searchsorted(items, seen[among[seen]])] = -np.inf
            places, values = compiled_top_k(block, count)
            found[some, : places.shape[1]] = np.where(places < 0, -1, items[places])
            scores[some, : places.shape[1]] = values

        size = WIDTH * int(np.clip(_SCORES_PER_TASK // (WIDTH * max(len(items), 1)), 2, 16))
        map_tasks(task, slices(len(queries), size), self.routes.threads)
        return found, scores

    def best(self, paths: Sequence[FilterPath], count: int) -> np.ndarray:
        return self.ranked(paths, count)[0]

    def parts(self, path: FilterPath, candidates: np.ndarray) -> np.ndarray:
        current_deadline().check()
        routes, queries = self.routes, self.questions.queries
        source, step = routes.sources[path.source], routes.step(path.step)
        history = source.history(self.rows(path.source).take(queries), path.emphasis)

        def task(some: slice) -> np.ndarray:
            return step.parts(history[some], candidates[some].clip(0), len(path.weights))

        tasks = slices(len(queries), _QUERIES_PER_TASK)
        return np.concatenate(map_tasks(task, tasks, routes.threads))


def make_folds(routes: Routes, split: Split, keep: list[str]) -> list[Fold]:
    """One fold for a large graph or a split by time, and a few for a small graph.

    `both` gives one fold of each kind.
    """
    edges = sum(relation.matrix.nnz for relation in routes.graph.relations.values())
    edges += _EDGES_PER_ITEM * routes.seen.shape[1]
    wanted = int(np.clip(_QUERIES_TIMES_EDGES / edges, _LEAST_QUERIES, _MOST_QUERIES))
    is_funnel = Target(routes.graph, routes.relation).is_funnel
    wanted //= 2 if split == "both" else 1

    def fold(number: int, graph: HeteroGraph = routes.graph, **options: object) -> Fold:
        seed = (routes.seed + 1 + number) % 2**63
        training, held = hold_out(graph, routes.relation, seed=seed, keep=keep, **options)
        questions = held.questions(training, wanted, seed)
        return Fold(routes.of(training), questions, is_by_time=options.get("split") == "time")

    if split == "time" and is_funnel and (folds := _rolling_folds(routes.graph, fold)):
        return folds
    if split != "random":
        latest = _fold_by_time(routes, partial(fold, split="time"))
        return [latest] if split == "time" else [latest, fold(1, ratio=_HELD_OUT_SHARE)]
    folds = [fold(0, ratio=_HELD_OUT_SHARE)]
    count = min(_MOST_FOLDS, round(wanted / len(folds[0].questions.queries)))
    if count < 2:
        # A user with many answers says more than one with few, and takes longer.
        answers = 1 / np.mean(1 / np.diff(folds[0].questions.truth.indptr))
        enough = max(_LEAST_QUERIES, int(_ENOUGH_ANSWERS / answers))
        return [folds[0].sample(enough, np.random.default_rng(routes.seed))]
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


def first_queries(folds: Sequence[Fold], count: int, random: np.random.Generator) -> list[Fold]:
    """As many of the folds as it takes for `count` queries. Both kinds of split get their share."""
    taken = []
    kinds = {fold.is_by_time for fold in folds}
    left = dict.fromkeys(kinds, count // len(kinds))
    for fold in folds:
        if left[fold.is_by_time] > 0:
            taken.append(fold.sample(left[fold.is_by_time], random))
            left[fold.is_by_time] -= len(fold.questions.queries)
    return taken


def merged_lists(lists: Sequence[np.ndarray], length: int) -> np.ndarray:
    """The first `length` distinct items of each row, drawn from the lists in step with their sizes.

    A row that has too few ends in -1.
    """
    from pgl_hin.models.graph_filter.kernels import first_distinct

    depths = np.concatenate([np.arange(each.shape[1]) / each.shape[1] for each in lists])
    items = np.hstack(lists)[:, np.argsort(depths, kind="stable")]
    merged = np.full((len(items), length), -1)
    first_distinct(np.ascontiguousarray(items), np.full(items.max(initial=0) + 1, -1), merged)
    return merged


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
                self.folds.append(fold.asking(kept))
                self.candidates.append(own[kept])
                hits.append(found[kept])
        if not hits:
            raise NothingToLearnError
        self.hits = np.concatenate(hits)
        self.present = np.concatenate(self.candidates) >= 0
        self.users = np.concatenate([fold.questions.queries for fold in self.folds])
        self.answers = np.concatenate([np.diff(f.questions.truth.indptr) for f in self.folds])
        """How many answers each query has, on its shortlist or not."""
        self._parts: dict[tuple[str, str, str], tuple[np.ndarray, np.ndarray]] = {}

    def on(self, folds: Sequence[Fold], same_steps: tuple[str, ...]) -> "Shortlists":
        """The same lists on reshaped folds. Steps that start with `same_steps` keep their parts."""
        other = Shortlists(folds, self._all_candidates)
        other._parts = {
            key: parts for key, parts in self._parts.items() if key[2].startswith(same_steps)
        }
        return other

    def _parts_and_sizes(self, path: FilterPath) -> tuple[np.ndarray, np.ndarray]:
        key = path.source, path.emphasis, path.step
        if key not in self._parts or len(self._parts[key][1]) < len(path.weights):
            lists = zip(self.folds, self.candidates, strict=True)
            parts = np.concatenate([fold.parts(path, own) for fold, own in lists])
            if not self.present.all():
                parts *= self.present[:, None]
            squares = np.einsum("qpc,qpc->qp", parts, parts).mean(axis=0, dtype=float)
            self._parts[key] = parts, np.sqrt(squares / parts.shape[2])
        return self._parts[key]

    def parts(self, path: FilterPath) -> np.ndarray:
        """Queries by the path's components by candidates, before any weight or factor."""
        return self._parts_and_sizes(path)[0][:, : len(path.weights)]

    def sizes(self, path: FilterPath) -> np.ndarray:
        """The root mean square of each component of `parts`."""
        return self._parts_and_sizes(path)[1][: len(path.weights)]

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
        counts = [f.rows(source).counts[f.questions.queries] for f in self.folds]
        return np.log(np.maximum(np.concatenate(counts), 1)).astype(np.float32)


def shortlists_of(
    folds: Sequence[Fold], rankings: Sequence[Sequence[np.ndarray]], length: int
) -> Shortlists:
    """From several rankings, each of which has an array for each fold."""
    length = min(length, folds[0].routes.seen.shape[1])
    return Shortlists(folds, [merged_lists(lists, length) for lists in zip(*rankings, strict=True)])


class NothingToLearnError(Exception):
    """No list holds a held-out edge."""
