"""The link score of a graph in which several relations join the same two types."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pgl_hin.base.scores import Factors, Scores
from pgl_hin.base.visitors import Part, Visitors
from pgl_hin.evaluation.hiding import Target
from pgl_hin.graph import HeteroGraph
from pgl_hin.linalg.sparse import entries_of_rows


def other_links(graph: HeteroGraph, relation: tuple[str, ...]) -> dict[str, sparse.csr_array]:
    """For each other relation between the same types, by name, 1 for each pair that it joins."""
    target, links = Target(graph, relation), dict[str, sparse.csr_array]()
    for key in target.others:
        matrix = target.links(key) > 0
        links[key[1]] = matrix + links[key[1]] if key[1] in links else matrix
    return {name: sparse.csr_array(matrix, dtype=np.float32) for name, matrix in links.items()}


@dataclass
class WithBonus:
    """Cosines, plus a weight for each other relation that already joins a pair."""

    scores: Factors
    links: Mapping[str, sparse.csr_array]
    weights: Mapping[str, float]
    eligible: np.ndarray

    def block(self, rows: np.ndarray) -> np.ndarray:
        block = self.scores.block(rows)
        for name, weight in self.weights.items():
            askers, places = entries_of_rows(self.links[name], rows)
            block[askers, self.links[name].indices[places]] += weight
        return block

    def for_visitors(self, scores: Factors, visitors: Visitors) -> "WithBonus":
        """The same bonus on the visitors' own scores, for the links in their histories."""
        links = {name: own.matrix(None) for name, own in visitors.others.items()}
        weights = {name: weight for name, weight in self.weights.items() if name in links}
        return WithBonus(scores, links, weights, self.eligible)

    def parts(self, query: int, node_type: str, item: int) -> list[Part]:
        """The bonuses that one pair gets."""
        return [
            Part(f"direct {name}", weight, node_type, item)
            for name, weight in self.weights.items()
            if self.links[name][query, item]
        ]


def with_other_links(
    scores: Factors, graph: HeteroGraph, relation: tuple[str, ...], weights: Mapping[str, float]
) -> Scores:
    """The scores, plus the weight of each other relation that already joins a pair."""
    if not weights:
        return scores
    return WithBonus(scores, other_links(graph, relation), weights, scores.eligible)
