"""Training labels as values that travel along a graph's edges."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pgl_hin.linalg.dense_products import multiply


class Hop(NamedTuple):
    """A part of a random walk, from one group of nodes to another."""

    src: str
    dst: str
    matrix: sparse.csr_array
    weight: float = 1.0


def diffuse(
    hops: Sequence[Hop], group: str, values: np.ndarray, rounds: int, threads: int | None
) -> np.ndarray:
    """Personalised PageRank of one group's `values`, at that group. The hops hold the damping."""
    state = {group: values}
    for _ in range(rounds):
        following = {group: values}
        for hop in hops:
            if hop.dst in state:
                heard = multiply(hop.matrix, state[hop.dst], threads)
                heard *= hop.weight
                if hop.src in following:
                    heard += following[hop.src]
                following[hop.src] = heard
        state = following
    return state[group]


def counted_labels(
    count: int, rows: np.ndarray, labels: np.ndarray, class_shares: np.ndarray
) -> np.ndarray:
    """For `count` nodes, the `labels` of these rows less the classes' shares, and zeros elsewhere.

    A last column counts the labels, so that far from all of them a vote can still be a mean.
    """
    table = np.zeros((count, labels.shape[1] + 1), np.float32)
    table[rows, :-1] = labels - class_shares
    table[rows, -1] = 1
    return table


def mean_of(counted: np.ndarray) -> np.ndarray:
    """The other columns over the last one, which counts. It is 0 where nothing arrived."""
    return np.asarray(counted[..., :-1] / counted[..., -1:].clip(1e-30))


def z_scores_of(counted: np.ndarray, floor: float = 1e-30) -> np.ndarray:
    """The other columns over the root of the last one, so that more labels give a stronger vote."""
    return np.asarray(counted[..., :-1] / np.sqrt(counted[..., -1:].clip(0) + floor))
