"""Propagated inputs: what lies along the meta-paths from a labelled node, in one short vector.

Each kind of data of each type is first reduced by SVD. It is then averaged along every short
meta-path to the labelled type. Such a block is weighed by how well it alone predicts the training
labels, and PCA reduces the weighed blocks together. No label is ever part of a block.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pgl_hin.base.labeller import Known
from pgl_hin.core.runtime import slices
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.nodes import Matrix
from pgl_hin.linalg.dense_products import multiply
from pgl_hin.linalg.sparse import inverse, transitions
from pgl_hin.linalg.svd import truncated_svd
from pgl_hin.models.unimp.directions import Direction
from pgl_hin.models.unimp.ridge import ridge

Data = Mapping[str, Mapping[str, Matrix]]
"""For each node type, a matrix for each kind of data."""
MetaPath = tuple[str, ...]
"""The titles of some directions, from the one that arrives at the labelled type outwards."""

_RANK = 256
_MOST_LONGER_PATHS = 48
_MOST_PATHS_FOR_A_LONGER_HOP = 12
_MOST_HOPS = 4
_MOST_BLOCKS = 24
_LEAST_WEIGHT = 0.1  # As a share of the best block's.
_LUCKY_NODES = 4  # A useless block may explain about as much as so many nodes vary.
_SAMPLED_NODES = 3000
_ROWS_PER_PRODUCT = 1 << 13


class Block(NamedTuple):
    """One kind of data of one type, averaged along a meta-path."""

    path: MetaPath
    node_type: str
    kind: str


@dataclass(frozen=True)
class Propagation:
    """The fitted linear maps. `vectors` applies them to the same graph or to a later one."""

    target: str
    blocks: list[Block]
    reductions: list[np.ndarray]
    """For each of `sources`, a projection of its columns, with their projected mean below."""
    projections: list[np.ndarray]
    """For each block, likewise."""

    @property
    def width(self) -> int:
        return int(self.projections[0].shape[1]) if self.projections else 0

    @property
    def sources(self) -> list[tuple[str, str]]:
        """The node types and kinds of data that the blocks read."""
        return _sources_of(self.blocks)

    @classmethod
    def fit(
        cls,
        averager: "Averager",
        data: Data,
        train: Known,
        width: int,
        seed: int,
    ) -> "Propagation":
        """Choose and weigh the blocks, and reduce them to `width` columns at most."""
        target, random = averager.target, np.random.default_rng(seed)
        candidates = [
            Block(path, node_type, kind)
            for path, node_type in averager.paths()
            for kind in data[node_type]
        ]
        reductions = {
            (node_type, kind): _reduction(data[node_type][kind], seed, averager.threads)
            for node_type, kind in _sources_of(candidates)
        }
        judges = random.permutation(len(train.rows))[:_SAMPLED_NODES]
        sample = random.permutation(averager.count)[:_SAMPLED_NODES]
        merits, samples = {}, {}
        for block, rows in averager.averages(candidates, data, reductions):
            merits[block] = ridge(rows[train.rows[judges]], train.labels[judges]).explained
            samples[block] = rows[sample]
            if len(samples) > _MOST_BLOCKS:
                del samples[min(samples, key=lambda block: merits[block])]
        best = max(merits.values(), default=0.0)
        least = max(_LEAST_WEIGHT * best, _LUCKY_NODES / len(judges))
        blocks = [block for block in samples if merits[block] > least]
        projections = _joint_pca(
            [samples[block] for block in blocks], [merits[block] for block in blocks], width, seed
        )
        return cls(target, blocks, [reductions[each] for each in _sources_of(blocks)], projections)

    def vectors(self, averager: "Averager", data: Data) -> np.ndarray:
        """A row for each node of the labelled type. Its mean squared length is about 1."""
        reductions = dict(zip(self.sources, self.reductions, strict=True))
        projections = dict(zip(self.blocks, self.projections, strict=True))
        result = np.zeros((averager.count, self.width), np.float32)
        for block, rows in averager.averages(self.blocks, data, reductions):
            for part in slices(len(rows), _ROWS_PER_PRODUCT):
                result[part] += _projected(rows[part], projections[block], averager.threads)
        return result


class Averager:
    """Averages rows along the meta-paths that lead to the `target` type of one graph."""

    def __init__(
        self, graph: HeteroGraph, directions: Sequence[Direction], target: str, threads: int | None
    ) -> None:
        self.target, self.count, self.threads = target, graph.num_nodes(target), threads
        self.graph = graph
        by_size = sorted(directions, key=lambda direction: -graph.num_edges(direction.key))
        self._directions = {direction.title: direction for direction in by_size}
        self._means: dict[str, sparse.csr_array] = {}

    def paths(self) -> list[tuple[MetaPath, str]]:
        """Each path with the type at its far end: up to two hops, and more where paths are few."""
        paths: list[tuple[MetaPath, str]] = [((), self.target)]
        level = self._onward(paths)
        paths += level
        for hops in range(2, _MOST_HOPS + 1):
            level = self._onward(level[:_MOST_LONGER_PATHS])[:_MOST_LONGER_PATHS]
            if hops > 2 and len(paths) + len(level) > _MOST_PATHS_FOR_A_LONGER_HOP:
                break
            paths += level
        return paths

    def round_trips(self) -> list[MetaPath]:
        """The meta-paths of one or two hops that lead back to the labelled type."""
        first = self._onward([((), self.target)])
        trips = [path for path, end in (*first, *self._onward(first)) if end == self.target]
        # Those that return along the relation that they left by stand first.
        trips.sort(key=lambda trip: len({self._directions[title].key for title in trip}))
        return trips[: len(first) + _MOST_LONGER_PATHS]

    def _onward(self, paths: Sequence[tuple[MetaPath, str]]) -> list[tuple[MetaPath, str]]:
        return [
            ((*path, title), direction.sender)
            for path, end in paths
            for title, direction in self._directions.items()
            if direction.receiver == end
        ]

    def averages(
        self, blocks: Sequence[Block], data: Data, reductions: Mapping[tuple[str, str], np.ndarray]
    ) -> Iterator[tuple[Block, np.ndarray]]:
        """Each block's rows, which are shared. A block whose relations are missing is left out."""
        for source in _sources_of(blocks):
            node_type, kind = source
            own = [
                block
                for block in blocks
                if (block.node_type, block.kind) == source
                and all(title in self._directions for title in block.path)
            ]
            if not own:
                continue
            reduced = _projected(data[node_type][kind], reductions[source], self.threads)
            # In this order, a path often extends the one before it, and goes on from its rows.
            reached: MetaPath = ()
            rows = reduced
            for block in sorted(own, key=lambda block: block.path[::-1]):
                hops = block.path[::-1]
                if hops[: len(reached)] != reached:
                    reached, rows = (), reduced
                for title in hops[len(reached) :]:
                    rows = multiply(self._mean(title), rows, self.threads)
                reached = hops
                yield block, _with_unit_rows(rows) if hops else rows

    def without_returns(self, trip: MetaPath, rows: np.ndarray) -> np.ndarray:
        """The average along one or two hops, less the walks that end where they began."""
        if not all(title in self._directions for title in trip):
            return np.zeros_like(rows)
        hops, result = [self._mean(title) for title in trip], rows
        for hop in hops[::-1]:
            result = multiply(hop, result, self.threads)
        returns = hops[0].diagonal() if len(hops) == 1 else hops[0].multiply(hops[1].T).sum(axis=1)
        return np.asarray(result - returns[:, None] * rows)

    def _mean(self, title: str) -> sparse.csr_array:
        if title not in self._means:
            incoming = self._directions[title].incoming(self.graph)
            self._means[title] = transitions(incoming).astype(np.float32)
        return self._means[title]


def _sources_of(blocks: Sequence[Block]) -> list[tuple[str, str]]:
    return list(dict.fromkeys((block.node_type, block.kind) for block in blocks))


def _with_unit_rows(rows: np.ndarray) -> np.ndarray:
    """A mean over many nodes is short, so lengths are evened out. A few columns need theirs."""
    if rows.shape[1] < 16:
        return rows
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    return np.asarray(rows * inverse(lengths).astype(np.float32)[:, None])


def _projected(matrix: Matrix, projection: np.ndarray, threads: int | None) -> np.ndarray:
    result = multiply(matrix, projection[:-1], threads)
    result -= projection[-1]
    return result


def with_fixed_signs(vectors: np.ndarray) -> np.ndarray:
    """Singular vectors have no sign of their own, and a resumed run must get the same ones."""
    return np.asarray(
        vectors * np.where((vectors**3).sum(axis=0) < 0, np.float32(-1), np.float32(1))
    )


def _reduction(matrix: Matrix, seed: int, threads: int | None) -> np.ndarray:
    if matrix.shape[1] <= _RANK:
        basis = np.eye(matrix.shape[1], dtype=np.float32)
    else:
        basis = with_fixed_signs(truncated_svd(matrix, _RANK, 2, seed, threads)[2])
    mean = matrix.sum(axis=0, dtype=np.float64) / max(matrix.shape[0], 1)
    return np.vstack([basis, mean @ basis], dtype=np.float32)


def _joint_pca(
    samples: Sequence[np.ndarray], weights: Sequence[float], width: int, seed: int
) -> list[np.ndarray]:
    """For each block, its part of the projection on the principal axes of all blocks."""
    if not samples:
        return []
    means = [sample.mean(axis=0) for sample in samples]
    spreads = np.sqrt([sample.var(axis=0).sum() for sample in samples])
    scales = (inverse(spreads) * weights / np.linalg.norm(weights)).astype(np.float32)
    joined = np.hstack(
        [(s - m) * scale for s, m, scale in zip(samples, means, scales, strict=True)]
    )
    axes = with_fixed_signs(truncated_svd(joined, width, 1, seed)[2])
    parts = np.split(axes, np.cumsum([len(mean) for mean in means])[:-1])
    return [
        np.vstack([part, mean @ part]) * scale
        for part, mean, scale in zip(parts, means, scales, strict=True)
    ]
