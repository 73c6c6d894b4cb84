"""Similarity along meta-paths (Sun, Han, Yan, Yu and Wu, VLDB 2011)."""

from dataclasses import KW_ONLY, dataclass
from functools import reduce
from operator import matmul
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from pgl_hin.base.products import ProductScores, Term
from pgl_hin.base.scores import Scores
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.settings import OneOrMore, Positive, group_of, including, settings
from pgl_hin.evaluation.meta_paths import AutoPath, PathChoice, choose_path
from pgl_hin.graph import MetaPath
from pgl_hin.graph.metapath import PathSpec
from pgl_hin.linalg.sparse import first_half, hop_matrices, product, transitions
from pgl_hin.models.similarity.base import Similarity

_REASONS = 3


@dataclass
class Chain:
    """One path's scores: `left[0] @ left[1] ... @ right`, and the `sizes` of a `Term`."""

    left: list[sparse.csr_array]
    right: sparse.csr_array
    sizes: Any = None

    def term(self) -> Term:
        first, *others = self.left
        return Term(lambda rows: reduce(matmul, others, first[rows]), self.right, self.sizes)


@settings
@including(AutoPath)
class PathMeasure(Similarity):
    meta_path: str | list[str]
    """Node types or relations joined by "-"; a list, or ";", gives several paths. Or `auto`."""
    _: KW_ONLY
    path_weights: OneOrMore[Positive] | None = None
    """One for each path. By default they are equal, and sum to 1."""

    def chosen_path(self) -> PathSpec:
        """The meta-path in use: the given one, or the one that `auto` chose."""
        return self.choice_.path

    def labels_seen(self, node_type: str) -> list[int]:
        return self.choice_.labels.get(node_type, [])

    def _write_more(self, folder: Path) -> None:
        super()._write_more(folder)
        self.choice_.write(folder)

    def _read_more(self, folder: Path) -> None:
        super()._read_more(folder)
        self.choice_ = PathChoice.read(folder, self.meta_path)

    def _chain(self, path: MetaPath) -> Chain:
        raise NotImplementedError

    def _paths(self) -> list[MetaPath]:
        return list(self._once("paths", lambda: MetaPath.parse(self.chosen_path(), self.graph_)))

    def _chains(self) -> list[Chain]:
        return list(self._once("chains", lambda: list(map(self._chain, self._paths()))))

    def _ends(self) -> tuple[str, str]:
        return self._paths()[0].hops[0].src, self._paths()[0].hops[-1].dst

    def _weights(self) -> np.ndarray:
        count = len(self._paths())
        return np.array(self.path_weights or [1 / count] * count)

    def _prepare(self) -> dict[str, np.ndarray]:
        self.choice_ = choose_path(self.graph_, self.meta_path, group_of(self, AutoPath), self.seed)
        paths, (src, dst) = self._paths(), self._ends()
        if len({(path.hops[0].src, path.hops[-1].dst) for path in paths}) > 1:
            raise BadInputError("Paths that are summed must share both end types. Leave one out.")
        if len(self._weights()) != len(paths):
            raise BadInputError(
                f"There are {len(paths)} path(s). Give path_weights one number for each."
            )
        reached = {
            node_type: np.zeros(self.graph_.num_nodes(node_type), bool) for node_type in (src, dst)
        }
        for chain in self._chains():
            reached[src] |= (
                reduce(lambda v, m: m @ v, chain.left[::-1], chain.right.sum(axis=1)) > 0
            )
            reached[dst] |= chain.right.sum(axis=0) > 0
        return reached

    def similarity_scores(self, src: str, dst: str) -> Scores:
        self._require_types(src, dst)
        if (src, dst) != (own := self._ends()):
            raise BadInputError(
                f"This path leads from {own[0]} to {own[1]}. Ask for that, or change it."
            )
        return self._once("scores", self._scores)

    def _scores(self) -> ProductScores:
        terms = [chain.term() for chain in self._chains()]
        return ProductScores(terms, self._weights(), self.reached_[self._ends()[1]])

    def link_scores(self, relation: tuple[str, ...]) -> Scores:
        src, dst = relation[0], relation[-1]
        own = self._ends()
        if own[0] != own[1] or own == (src, dst):
            return self.similarity_scores(src, dst)
        return super().link_scores(relation)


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

    def _chain(self, path: MetaPath) -> Chain:
        half = product(first_half(path, self.graph_, "PathSim"), path)
        sizes = half.multiply(half).sum(axis=1)
        if sizes.any():  # the measure ignores scale, and float32 has to hold the squares
            half, sizes = half / sizes.max() ** 0.5, sizes / sizes.max()
        return Chain([half], half.T.tocsr(), sizes / 2)

    def explain(self, query: Any, answer: Any, k: int = _REASONS) -> list[tuple[str, str, float]]:
        """The middle nodes that add most to the score of two ids: `(type, name, its part)`."""
        node_type = self.answered_types()[0]
        x, y = self.graph_.rows(node_type, [query, answer])
        return self._contributions(x, y, k)

    def _contributions(self, x: int, y: int, k: int) -> list[tuple[str, str, float]]:
        found: list[tuple[str, str, float]] = []
        for path, chain, weight in zip(self._paths(), self._chains(), self._weights(), strict=True):
            middle = path.node_types[len(path.hops) // 2]
            shared = chain.left[0][[x]].multiply(chain.left[0][[y]])
            best = np.argsort(-shared.data, kind="stable")[:k]
            parts = weight * shared.data[best] / (chain.sizes[x] + chain.sizes[y])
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

    def _chain(self, path: MetaPath) -> Chain:
        half = product(list(map(transitions, first_half(path, self.graph_, self.name))), path)
        return Chain([half], half.T.tocsr())


@settings
class PathRandomWalk(PathMeasure):
    """The chance that a walk along the path ends on a node. It may end on another type."""

    name: ClassVar[str] = "path_random_walk"

    def _chain(self, path: MetaPath) -> Chain:
        *left, right = map(transitions, hop_matrices(path, self.graph_))
        return Chain(left or [sparse.eye_array(right.shape[0], format="csr")], right)
