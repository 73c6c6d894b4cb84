"""Similarity along meta-paths (Sun, Han, Yan, Yu and Wu, VLDB 2011)."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import reduce
from operator import matmul
from pathlib import Path
from typing import ClassVar

import numpy as np
from scipy import sparse

from pgl_hin.base.products import ProductScores, Term
from pgl_hin.base.ranker import NodeId
from pgl_hin.base.run_folder import StoredModel
from pgl_hin.base.scores import Scores
from pgl_hin.base.zero_weights import relations_on, zero_weights_note
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.settings import OneOrMore, Positive, group_of, including, settings
from pgl_hin.evaluation.meta_paths import AutoPath, PathChoice, choose_path
from pgl_hin.graph import MetaPath
from pgl_hin.graph.metapath import PathSpec
from pgl_hin.linalg.sparse import first_half, hop_matrices, inverse, product, scaled, transitions
from pgl_hin.models.similarity.base import Similarity
from pgl_hin.models.similarity.reach import Leg, PathReach

_REASONS = 3

Contribution = tuple[str, str, float]
"""The type and the name of a middle node, and the part of a score that it adds."""


@dataclass
class Chain:
    """The scores along one path, which are `left[0] @ left[1] @ ... @ right`.

    The matrices on the left stay apart, because their product could be far larger than they are.
    With `sizes`, the score of x and y is divided by `sizes[x] + sizes[y]`.
    """

    left: list[sparse.csr_array]
    right: sparse.csr_array
    sizes: np.ndarray | None = None
    half: sparse.csr_array | None = None

    @classmethod
    def out_and_back(cls, half: sparse.csr_array, sizes: np.ndarray | None = None) -> "Chain":
        """The chain of `half @ half.T`."""
        return cls([half], half.T.tocsr(), sizes, half)

    def term(self) -> Term:
        first, *others = self.left
        return Term(
            lambda rows: reduce(matmul, others, first[rows]), self.right, self.sizes, self.half
        )

    def starts_a_walk(self) -> np.ndarray:
        """Whether the whole path can be walked from each node of its first type."""
        totals = self.right.sum(axis=1)
        for matrix in reversed(self.left):
            totals = matrix @ totals
        return np.asarray(totals > 0)


@settings
@including(AutoPath)
class PathMeasure(Similarity):
    """A measure along one meta-path, or a weighted sum of it along several."""

    meta_path: str | list[str]
    """Node types or relations joined by "-"; a list, or ";", gives several paths. Or `auto`."""
    _: KW_ONLY
    path_weights: OneOrMore[Positive] | None = None
    """One weight for each path. By default they are equal, and sum to 1."""

    def chosen_path(self) -> PathSpec:
        """The meta-path in use: the given one, or what `auto` chose, which may be a list.

        Returns
        -------
        str or list
            A value that `meta_path` takes.

        Examples
        --------
        >>> import pgl_hin as hin
        >>> g = hin.HeteroGraph.from_edges({("user", "item"): (["ann", "ann", "bo"], [7, 8, 7])})
        >>> model = hin.PathSim("user-item-user").fit(g)
        >>> model.chosen_path()
        'user-item-user'
        """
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
        return self._cache.get("paths", lambda: MetaPath.parse(self.chosen_path(), self.graph_))

    def _chains(self) -> list[Chain]:
        return self._cache.get("chains", lambda: [self._chain(path) for path in self._paths()])

    def _ends(self) -> tuple[str, str]:
        """The node types at which the paths start and end."""
        node_types = self._paths()[0].node_types
        return node_types[0], node_types[-1]

    def _weights(self) -> np.ndarray:
        count = len(self._paths())
        return np.array(self.choice_.weights or self.path_weights or [1 / count] * count)

    def _along(self, paths: Mapping[str, float]) -> "PathMeasure":
        """The same measure, untrained, on other weighted paths."""
        return replace(self, meta_path=list(paths), path_weights=list(paths.values()))

    def _prepare(self) -> dict[str, np.ndarray]:
        graph = self.graph_
        auto = group_of(self, AutoPath)
        self.choice_ = choose_path(graph, self.meta_path, auto, self.seed, measure=self._along)
        paths = self._paths()
        if len({(path.hops[0].src, path.hops[-1].dst) for path in paths}) > 1:
            raise BadInputError("Paths that are summed must share both end types. Leave one out.")
        if len(self._weights()) != len(paths):
            raise BadInputError(
                f"There are {len(paths)} path(s). Give path_weights one number for each."
            )
        src, dst = self._ends()
        reached = {end: np.zeros(graph.num_nodes(end), bool) for end in (src, dst)}
        for chain in self._chains():
            reached[src] |= chain.starts_a_walk()
        if not reached[src].any():
            remedy = self._zero_weights_note() or "Check the edge tables, or change the path."
            raise BadInputError(f"No walk completes {' or '.join(map(str, paths))}. {remedy}")
        for chain in self._chains():
            reached[dst] |= chain.right.sum(axis=0) > 0
        return reached

    def _zero_weights_note(self) -> str:
        return zero_weights_note(self.graph_, relations_on(self._paths()))

    def _why_unreached(self, node_type: str, row: int) -> str:
        return f"{self.unreached_problem}. {self._zero_weights_note()}".rstrip()

    def similarity_scores(self, src: str, dst: str) -> Scores:
        self._require_types(src, dst)
        first, last = self._ends()
        if (src, dst) != (first, last):
            raise BadInputError(
                f"This path leads from {first} to {last}. Ask for that, or change it."
            )
        return self._cache.get("scores", self._scores)

    def _scores(self) -> ProductScores:
        terms = [chain.term() for chain in self._chains()]
        return ProductScores(terms, self._weights(), self.reached_[self._ends()[1]])

    def link_scores(self, relation: tuple[str, ...]) -> Scores:
        """A path between two types scores edges itself. One that leads back lets peers vote."""
        first, last = self._ends()
        if first != last:
            return self.similarity_scores(relation[0], relation[-1])
        return super().link_scores(relation)

    def _lets_vote(self, relation: tuple[str, ...]) -> bool:
        return len(set(self._ends())) == 1 and super()._lets_vote(relation)

    def _leg(self, number: int, voting: bool) -> Leg:
        """One of the paths, taken apart after its first hop."""
        raise NotImplementedError

    def _reach(self, relation: tuple[str, ...], voting: bool) -> PathReach:
        legs = [self._leg(number, voting) for number in range(len(self._paths()))]
        return PathReach(self.graph_, relation, legs)


@settings
class PathSim(PathMeasure):
    """Finds peers: nodes that share many instances of a symmetric path, relative to their own.

    The score of x and y is `2 M_xy / (M_xx + M_yy)`, where M counts the instances of the path.

    Parameters
    ----------
    meta_path : str or list of str
        A symmetric path such as "author-paper-author", several of them, or "auto".
    path_weights : list of float, optional
        One weight for each path. By default they are equal, and sum to 1.
    peers : int
        How many similar nodes vote when recommending across two types.
    auto_for : str or tuple of str, optional
        The labelled type, or the relation, by which "auto" judges the paths.

    Example
    -------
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
        if sizes.any():
            # The measure ignores scale, so this only keeps the squares within float32.
            half, sizes = half / sizes.max() ** 0.5, sizes / sizes.max()
        return Chain.out_and_back(half, sizes / 2)

    def _leg(self, number: int, voting: bool) -> Leg:
        path, chain = self._paths()[number], self._chains()[number]
        first, *onward = first_half(path, self.graph_, "PathSim")
        scale = chain.right.sum() / (reduce(matmul, onward, first.sum(axis=0)).sum() or 1)
        ends = self._weights()[number], path.hops[0].matrix(self.graph_), onward, chain.right
        return Leg(path, *ends, "pathsim", scale, chain.sizes)

    def explain(self, query: NodeId, answer: NodeId, k: int = _REASONS) -> list[Contribution]:
        """List the nodes in the middle of the path that add most to the score of two nodes.

        Parameters
        ----------
        query, answer : str or int
            The ids of two nodes of the type at which the path starts.
        k : int
            The most middle nodes to list.

        Returns
        -------
        list of (str, str, float)
            The type and the name of each middle node, and its part of the score, largest first.
            The parts of all middle nodes add up to the score.

        Example
        -------
        >>> from pgl_hin import HeteroGraph
        >>> papers = ["ann", "ann", "bo", "bo"], ["KDD", "WWW", "KDD", "WWW"], [2, 1, 2, 1]
        >>> g = HeteroGraph.from_edges({("author", "venue"): papers})
        >>> model = PathSim("author-venue-author").fit(g)
        >>> [(name, round(part, 2)) for _, name, part in model.explain("ann", "bo")]
        [('KDD', 0.8), ('WWW', 0.2)]
        """
        node_type = self.answered_types()[0]
        x, y = self.graph_.rows(node_type, [query, answer])
        return self._contributions(x, y, k)

    def _contributions(self, x: int, y: int, k: int) -> list[Contribution]:
        found: list[Contribution] = []
        for path, chain, weight in zip(self._paths(), self._chains(), self._weights(), strict=True):
            half, sizes = chain.left[0], chain.sizes
            assert sizes is not None
            shared = half[[x]].multiply(half[[y]])
            best = np.argsort(-shared.data, kind="stable")[:k]
            parts = weight * shared.data[best] / (sizes[x] + sizes[y])
            middle = path.node_types[len(path.hops) // 2]
            all_names = self._cache.get(("names", middle), self.graph_.nodes[middle].names)
            names = all_names.take(shared.indices[best]).to_pylist()
            found += [(middle, name, float(part)) for name, part in zip(names, parts, strict=True)]
        return sorted(found, key=lambda contribution: -contribution[2])[:k]

    def reasons(self, query: int, answer: int) -> str:
        contributions = self._contributions(query, answer, _REASONS)
        return ", ".join(f"{name} {part:.3f}" for _, name, part in contributions)


@settings
class PairwiseRandomWalk(PathMeasure):
    """Scores two nodes by the probability that their walks meet in the middle of a symmetric path.

    It favours specialists, whose walks nearly all end on the same few nodes. Those are poor guides
    to what a user will take, so recommendations across two types use the cosine of the two walks'
    distributions instead, as HeteSim does (Shi, Kong, Huang, Yu and Wu, TKDE 2014).

    Parameters
    ----------
    meta_path : str or list of str
        A symmetric path such as "author-paper-author", several of them, or "auto".
    cosine_votes : bool
        Whether peers are chosen and weighted by that cosine, or else by the plain probability.
    path_weights, peers, auto_for
        As for `PathSim`.

    Example
    -------
    >>> from pgl_hin import HeteroGraph
    >>> g = HeteroGraph.from_edges({("author", "venue"): (["ann", "bo", "bo"], [*"AAB"])})
    >>> ids, scores = PairwiseRandomWalk("author-venue-author").fit(g).most_similar(["ann"])
    >>> ids.tolist(), scores.tolist()
    ([['bo']], [[0.5]])
    """

    name: ClassVar[str] = "pairwise_random_walk"

    _: KW_ONLY
    cosine_votes: bool = True
    """To recommend, choose peers by the cosine of the two walks, so that rare nodes do not win."""

    @classmethod
    def _migrate(cls, stored: StoredModel) -> None:
        super()._migrate(stored)
        stored.settings.setdefault("cosine_votes", False)

    def _chain(self, path: MetaPath) -> Chain:
        steps = [transitions(hop) for hop in first_half(path, self.graph_, self.name)]
        half = product(steps, path)
        return Chain.out_and_back(half)

    def _peer_scores(self, node_type: str) -> Scores:
        plain = super()._peer_scores(node_type)
        return self._cache.get("cosines", self._cosines) if self.cosine_votes else plain

    def _leg(self, number: int, voting: bool) -> Leg:
        path, by_cosine = self._paths()[number], voting and self.cosine_votes
        onward = [transitions(hop) for hop in first_half(path, self.graph_, self.name)[1:]]
        right = self._chains()[number].right
        if by_cosine:
            right = self._cache.get("cosines", self._cosines).terms[number].right
        first, weight = path.hops[0].matrix(self.graph_), self._weights()[number]
        return Leg(path, weight, first, onward, right, "cosine" if by_cosine else "walk")

    def _cosines(self) -> ProductScores:
        terms = []
        for chain in self._chains():
            (half,) = chain.left
            unit = scaled(half, inverse(np.sqrt(half.multiply(half).sum(axis=1))))
            terms.append(Chain.out_and_back(unit).term())
        return ProductScores(terms, self._weights(), self.reached_[self._ends()[1]])


@settings
class PathRandomWalk(PathMeasure):
    """Scores a node by the probability that a walk from the query along the path ends on it.

    It favours nodes with many edges. The path need not be symmetric, and may end on another type.

    Parameters
    ----------
    meta_path : str or list of str
        A path such as "user-item-user-item", several that share both end types, or "auto".
    path_weights, peers, auto_for
        As for `PathSim`.

    Example
    -------
    >>> from pgl_hin import HeteroGraph, Recommender
    >>> g = HeteroGraph.from_edges({("user", "item"): (["ann", "bo", "bo"], ["tea", "tea", "cup"])})
    >>> model = PathRandomWalk("user-item-user-item").fit(g)
    >>> ids, scores = Recommender(model).recommend(["ann"], k=1)
    >>> ids.tolist(), scores.tolist()
    ([['cup']], [[0.25]])
    """

    name: ClassVar[str] = "path_random_walk"

    def _chain(self, path: MetaPath) -> Chain:
        *left, right = [transitions(hop) for hop in hop_matrices(path, self.graph_)]
        return Chain(left or [sparse.eye_array(right.shape[0], format="csr")], right)

    def _leg(self, number: int, voting: bool) -> Leg:
        path, chain = self._paths()[number], self._chains()[number]
        first, right = path.hops[0].matrix(self.graph_), chain.right
        if len(path.hops) == 1:
            right = sparse.eye_array(right.shape[1], format="csr")
        return Leg(path, self._weights()[number], first, chain.left[1:], right, "walk")
