"""Similarity along meta-paths (Sun, Han, Yan, Yu and Wu, VLDB 2011)."""

from dataclasses import KW_ONLY, dataclass
from functools import cached_property, reduce
from operator import matmul
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from pgl_hin.errors import InputError
from pgl_hin.graph import MetaPath
from pgl_hin.mining.algebra import first_half, hop_matrices, product, transitions
from pgl_hin.mining.choosing import AutoPath
from pgl_hin.mining.similarity import Similarity
from pgl_hin.models.scores import Scores
from pgl_hin.models.search import Search
from pgl_hin.runtime import run_parts
from pgl_hin.settings import OneOrMore, Positive, settings

_COMPILED_FROM = 64  # fewer queries end sooner than numba starts
_MOST_COMPILED_K = 256
_QUERIES_PER_TASK = 512
_REASONS = 3


@dataclass
class Term:
    """One path's scores: (left[0][x] @ left[1] ... @ right)[y] / (own_sizes[x] + sizes[y])."""

    left: list[sparse.csr_array]
    right: sparse.csr_array
    own_sizes: np.ndarray
    sizes: np.ndarray

    @classmethod
    def plain(cls, left: list[Any], right: Any) -> "Term":
        return cls(left, right, np.full(left[0].shape[0], 0.5), np.full(right.shape[1], 0.5))

    def starts(self, rows: np.ndarray) -> sparse.csr_array:
        return reduce(matmul, self.left[1:], self.left[0][rows])


@dataclass
class PathScores:
    terms: list[Term]
    weights: np.ndarray
    eligible: np.ndarray

    def block(self, rows: np.ndarray) -> np.ndarray:
        total = np.zeros((len(rows), len(self.eligible)), np.float32)
        for term, weight in zip(self.terms, self.weights, strict=True):
            counts = (term.starts(rows) @ term.right).tocoo()
            sizes = term.own_sizes[rows[counts.row]] + term.sizes[counts.col]
            total[counts.row, counts.col] += weight * counts.data / sizes
        total[:, ~self.eligible] = -np.inf
        return total

    @cached_property
    def stacked(self) -> tuple[Any, np.ndarray]:
        """Every path's right matrix, one under the other, and its sizes."""
        right = sparse.vstack([term.right for term in self.terms], format="csr")
        return _parts(right), np.array([term.sizes for term in self.terms], np.float32)


def _parts(matrix: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return (
        matrix.indptr.astype(np.int64),
        matrix.indices.astype(np.uint32),
        matrix.data.astype(np.float32),
    )


class PathSearch(Search):
    scores: PathScores

    def _fill(self, rows: np.ndarray, found: np.ndarray, scores: np.ndarray) -> None:
        if len(rows) < _COMPILED_FROM or not 0 < found.shape[1] <= _MOST_COMPILED_K:
            super()._fill(rows, found, scores)
            return
        from pgl_hin.mining.sparse_search import best_of_products

        terms = self.scores.terms
        (right, sizes), weights = self.scores.stacked, self.scores.weights.astype(np.float32)

        def task(part: slice) -> None:
            own = rows[part]
            left = _parts(sparse.block_diag([term.starts(own) for term in terms], format="csr"))
            own_sizes = np.array([term.own_sizes[own] for term in terms], np.float32)
            positions, columns = self.left_out(own)
            order = np.argsort(positions, kind="stable")
            banned = (
                np.searchsorted(positions[order], np.arange(len(own) + 1)),
                columns[order].astype(np.int64),
            )
            results = self.scores.eligible, found[part], scores[part]
            best_of_products(left, right, own_sizes, sizes, weights, banned, *results)

        run_parts(task, len(rows), _QUERIES_PER_TASK)


@settings
class PathMeasure(Similarity, AutoPath):
    meta_path: str | list[str]
    """Node types or relations joined by "-"; a list, or ";", gives several paths. Or `auto`."""
    _: KW_ONLY
    path_weights: OneOrMore[Positive] | None = None
    """One for each path. By default they are equal, and sum to 1."""

    def _term(self, path: MetaPath) -> Term:
        raise NotImplementedError

    def _paths(self) -> list[MetaPath]:
        return list(self._once("paths", lambda: MetaPath.parse(self.chosen_path(), self.graph_)))

    def _terms(self) -> list[Term]:
        return list(self._once("terms", lambda: list(map(self._term, self._paths()))))

    def _ends(self) -> tuple[str, str]:
        return self._paths()[0].hops[0].src, self._paths()[0].hops[-1].dst

    def _weights(self) -> np.ndarray:
        count = len(self._paths())
        return np.array(self.path_weights or [1 / count] * count)

    def _prepare(self) -> dict[str, np.ndarray]:
        self.choose_path(self.graph_)
        paths, (src, dst) = self._paths(), self._ends()
        if len({(path.hops[0].src, path.hops[-1].dst) for path in paths}) > 1:
            raise InputError("Paths that are summed must share both end types. Leave one out.")
        if len(self._weights()) != len(paths):
            raise InputError(
                f"There are {len(paths)} path(s). Give path_weights one number for each."
            )
        reached = {
            node_type: np.zeros(self.graph_.num_nodes(node_type), bool) for node_type in (src, dst)
        }
        for term in self._terms():
            reached[src] |= reduce(lambda v, m: m @ v, term.left[::-1], term.right.sum(axis=1)) > 0
            reached[dst] |= term.right.sum(axis=0) > 0
        return reached

    def similarity_scores(self, src: str, dst: str) -> Scores:
        self._require_types(src, dst)
        if (src, dst) != (own := self._ends()):
            raise InputError(
                f"This path leads from {own[0]} to {own[1]}. Ask for that, or change it."
            )
        return self._once(
            "scores", lambda: PathScores(self._terms(), self._weights(), self.reached_[dst])
        )

    def link_scores(self, src: str, dst: str) -> Scores:
        own = self._ends()
        if own[0] != own[1] or own == (src, dst):
            return self.similarity_scores(src, dst)
        return super().link_scores(src, dst)

    def search(self, scores: Scores, seen: Any = None, same_type: bool = False) -> Search:
        return (PathSearch if isinstance(scores, PathScores) else Search)(scores, seen, same_type)


@settings
class PathSim(PathMeasure):
    """`2 M_xy / (M_xx + M_yy)`, where M counts the instances of a symmetric path: it finds peers.

    >>> from pgl_hin import HeteroGraph
    >>> papers = ["Mike", "Mike", "Jim", "Jim", "Bob", "Bob"], [*"ABABAB"], [2, 1, 50, 20, 2, 1]
    >>> g = HeteroGraph.from_edges({("author", "venue"): papers})
    >>> ids, scores = PathSim("author-venue-author").fit(g).most_similar(["Mike"])
    >>> ids.tolist(), scores.astype(float).round(4).tolist()
    ([['Bob', 'Jim']], [[1.0, 0.0826]])
    """

    name: ClassVar[str] = "pathsim"

    def _term(self, path: MetaPath) -> Term:
        half = product(first_half(path, self.graph_, "PathSim"), path)
        sizes = half.multiply(half).sum(axis=1)
        if sizes.any():  # the measure ignores scale, and float32 has to hold the squares
            half, sizes = half / sizes.max() ** 0.5, sizes / sizes.max()
        return Term([half], half.T.tocsr(), sizes / 2, sizes / 2)

    def explain(self, query: Any, answer: Any, k: int = _REASONS) -> list[tuple[str, str, float]]:
        """The middle nodes that add most to the score of two ids: `(type, name, its part)`."""
        node_type = self.answered_types()[0]
        x, y = self.graph_.rows(node_type, [query, answer])
        return self._contributions(x, y, k)

    def _contributions(self, x: int, y: int, k: int) -> list[tuple[str, str, float]]:
        found: list[tuple[str, str, float]] = []
        for path, term, weight in zip(self._paths(), self._terms(), self._weights(), strict=True):
            middle = path.node_types[len(path.hops) // 2]
            shared = term.left[0][[x]].multiply(term.left[0][[y]])
            best = np.argsort(-shared.data, kind="stable")[:k]
            parts = weight * shared.data[best] / (term.sizes[x] + term.sizes[y])
            names = self._once(f"names {middle}", self.graph_.nodes[middle].names).take(
                shared.indices[best]
            )
            found += [
                (middle, name, float(p)) for name, p in zip(names.to_pylist(), parts, strict=True)
            ]
        return sorted(found, key=lambda entry: -entry[2])[:k]

    def reasons(self, query: int, answer: int) -> str:
        return ", ".join(
            f"{name} {part:.3f}" for _, name, part in self._contributions(query, answer, _REASONS)
        )


@settings
class PairwiseRandomWalk(PathMeasure):
    """The chance that walks from both nodes end on one node of a symmetric path's middle type."""

    name: ClassVar[str] = "pairwise_random_walk"

    def _term(self, path: MetaPath) -> Term:
        half = product(list(map(transitions, first_half(path, self.graph_, self.name))), path)
        return Term.plain([half], half.T.tocsr())


@settings
class PathRandomWalk(PathMeasure):
    """The chance that a walk along the path ends on a node. It may end on another type."""

    name: ClassVar[str] = "path_random_walk"

    def _term(self, path: MetaPath) -> Term:
        *left, right = map(transitions, hop_matrices(path, self.graph_))
        return Term.plain(left or [sparse.eye_array(right.shape[0], format="csr")], right)
