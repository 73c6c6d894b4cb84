"""The link score of a graph in which several relations join the same two types."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pgl_hin.base.scores import Scores
from pgl_hin.evaluation.hiding import Target
from pgl_hin.graph import HeteroGraph


def other_links(graph: HeteroGraph, relation: tuple[str, ...]) -> dict[str, sparse.csr_array]:
    """For each other relation between the same types, by name, 1 for each pair that it joins."""
    target, links = Target(graph, relation), dict[str, sparse.csr_array]()
    for key in target.others:
        matrix = target.links(key) > 0
        links[key[1]] = matrix + links[key[1]] if key[1] in links else matrix
    return {name: matrix.astype(np.float32) for name, matrix in links.items()}


@dataclass
class _WithBonus:
    scores: Scores
    bonus: sparse.csr_array
    eligible: np.ndarray

    def block(self, rows: np.ndarray) -> np.ndarray:
        block, bonus = self.scores.block(rows), self.bonus[rows].tocoo()
        block[bonus.row, bonus.col] += bonus.data
        return block


def with_other_links(
    scores: Scores, graph: HeteroGraph, relation: tuple[str, ...], weights: Mapping[str, float]
) -> Scores:
    """The scores, plus the weight of each other relation that already joins a pair."""
    if not weights:
        return scores
    links = other_links(graph, relation)
    first, *rest = (weight * links[name] for name, weight in weights.items())
    return _WithBonus(scores, sum(rest, first), scores.eligible)
