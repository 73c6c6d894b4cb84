"""Samples neighbours without replacement. A draw depends only on seed, hop and node."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy import uint64
from scipy import sparse

from pgl_hin.core.compiled import helper, kernel
from pgl_hin.core.compiled.rng import advance, stream
from pgl_hin.core.errors import unknown
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.relation import ends

FanOut = int | Mapping[str, int]
"""Neighbours per relation, or a number for each named relation. -1 takes all."""


@dataclass
class Links:
    """One direction of a relation. Its matrix has sorted rows."""

    name: str
    matrix: sparse.csr_array
    rows: slice
    columns: slice
    """The node indices of the matrix's rows and columns."""
    weighted: bool

    @cached_property
    def totals(self) -> np.ndarray | None:
        """The sum of the weights before each entry."""
        return np.cumsum(np.append(0.0, self.matrix.data)) if self.weighted else None


@dataclass(frozen=True)
class Sample:
    """Sampled edges. Each field has an entry for each edge, and `owners` ascends."""

    owners: np.ndarray
    """The position of the node that it was drawn for."""
    neighbours: np.ndarray
    links: np.ndarray
    """Which of the sampler's `Links` the edge is from."""
    entries: np.ndarray
    """The edge's place among the entries of that matrix."""


class NeighbourSampler:
    """Draws the neighbours of nodes, by weight where the edges have weights."""

    def __init__(self, links: Sequence[Links]) -> None:
        self.links = links

    @classmethod
    def of(cls, graph: HeteroGraph, weighted: bool = True) -> "NeighbourSampler":
        """A sampler over every direction that can be followed."""
        links = []
        for key, backwards in graph.directions():
            matrix = graph.follow(key, backwards)
            if by_weight := weighted and matrix.dtype != bool:
                matrix = matrix.copy()
                matrix.eliminate_zeros()
            matrix = matrix if matrix.has_sorted_indices else matrix.sorted_indices()
            src, dst = map(graph.span, ends(key, backwards))
            links.append(Links(key[1], matrix, src, dst, by_weight))
        return cls(links)

    def check(self, fan_outs: Sequence[FanOut]) -> None:
        """Refuse a fan-out that names an unknown relation."""
        names = dict.fromkeys(links.name for links in self.links)
        for name in (name for each in fan_outs if isinstance(each, Mapping) for name in each):
            if name not in names:
                raise unknown("relation", name, names, "samples")

    def sample(
        self,
        nodes: np.ndarray,
        fan_out: FanOut,
        seed: int,
        hop: int = 0,
        banned: np.ndarray | None = None,
    ) -> Sample:
        """Neighbours of some node indices, as if each had no edge to its `banned` index."""
        banned = np.full(len(nodes), -1) if banned is None else banned
        pieces = [np.empty((4, 0), np.int64)]
        for number, links in enumerate(self.links):
            most = fan_out.get(links.name, 0) if isinstance(fan_out, Mapping) else fan_out
            asking = np.flatnonzero((nodes >= links.rows.start) & (nodes < links.rows.stop))
            matrix, salt = links.matrix, hop * len(self.links) + number
            rows = (nodes[asking] - links.rows.start).astype(np.int64)
            columns = (banned[asking] - links.columns.start).astype(np.int64)
            owners, entries = _sample(
                matrix.indptr, matrix.indices, links.totals, rows, columns, most, seed, salt
            )
            neighbours = matrix.indices[entries] + links.columns.start
            pieces.append(
                np.stack([asking[owners], neighbours, np.full_like(owners, number), entries])
            )
        edges = np.hstack(pieces)
        return Sample(*edges[:, np.argsort(edges[0], kind="stable")])

    def forest(
        self,
        roots: np.ndarray,
        fan_outs: Sequence[FanOut],
        seed: int,
        partners: np.ndarray | None = None,
        alone: np.ndarray | None = None,
    ) -> "Forest":
        """A tree under each root, in which no edge joins it to its partner, at any depth.

        Roots that are true in `alone` get no neighbours.
        """
        partners = np.full(len(roots), -1) if partners is None else partners
        nodes, parents, trees = [roots], [], np.arange(len(roots))
        for hop, fan_out in enumerate(fan_outs):
            level, root, partner = nodes[-1], roots[trees], partners[trees]
            # Wherever the root occurs it may not draw its partner, nor the partner the root.
            banned = np.select([level == root, level == partner], [partner, root], -1)
            asking = level if alone is None else np.where(alone[trees], -1, level)
            sample = self.sample(asking, fan_out, seed, hop, banned)
            nodes.append(sample.neighbours)
            parents.append(sample.owners)
            trees = trees[sample.owners]
        return Forest(nodes, parents)


@dataclass(frozen=True)
class Forest:
    """A tree of sampled neighbours under each root, stored level by level."""

    nodes: list[np.ndarray]
    """The roots, then a level per hop."""
    parents: list[np.ndarray]
    """For each level below the roots, positions in the level above, in ascending order."""


@helper
def _before(totals: np.ndarray | None, entry: int) -> float:
    """The summed weight of the entries before this one."""
    if totals is None:
        return float(entry)
    return float(totals[entry])


@kernel
def _sample(
    indptr: np.ndarray,
    indices: np.ndarray,
    totals: np.ndarray | None,
    rows: np.ndarray,
    banned: np.ndarray,
    most: int,
    seed: int,
    salt: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Each draw is a point in the row's remaining weight, so a hub costs no more than a leaf."""
    size = 0
    for row in rows:
        degree = indptr[row + 1] - indptr[row]
        size += degree if most < 0 else min(degree, most)
    owners, entries, count = np.empty(size, np.int64), np.empty(size, np.int64), 0
    taken = np.empty(min(max(most, 0), len(indices)) + 1, np.int64)  # in ascending order
    for owner in range(len(rows)):
        first, end = np.int64(indptr[rows[owner]]), np.int64(indptr[rows[owner] + 1])
        ban = first + np.searchsorted(indices[first:end], banned[owner])
        held = int(ban < end and indices[ban] == banned[owner])
        if most < 0 or end - first - held <= most:
            for entry in range(first, end):
                if not (held and entry == ban):
                    owners[count], entries[count] = owner, entry
                    count += 1
            continue
        taken[0], state = ban, stream(stream(seed, salt), rows[owner])
        left = _before(totals, end) - _before(totals, first)
        if held:
            left -= _before(totals, ban + 1) - _before(totals, ban)
        for _ in range(most):
            state, bits = advance(state)
            point = _before(totals, first) + np.int64(bits >> uint64(11)) * 2.0**-53 * left
            for entry in taken[:held]:  # The point skips over what has been taken.
                if point >= _before(totals, entry):
                    point += _before(totals, entry + 1) - _before(totals, entry)
            if totals is None:
                pick = np.int64(point)
            else:
                pick = first + np.searchsorted(totals[first + 1 : end], point, side="right")
            pick = min(pick, end - 1)
            place = np.searchsorted(taken[:held], pick)
            while place < held and taken[place] == pick:  # only rounding lands on a taken one
                pick = pick + 1 if pick + 1 < end else first
                place = np.searchsorted(taken[:held], pick)
            for later in range(held, place, -1):
                taken[later] = taken[later - 1]
            taken[place], held = pick, held + 1
            left -= _before(totals, pick + 1) - _before(totals, pick)
            owners[count], entries[count] = owner, pick
            count += 1
    return owners[:count], entries[:count]
