"""Propagated inputs: what lies along the meta-paths from a labelled node, in one short vector.

Each kind of data of each type is first reduced by SVD. It is then averaged along every short
meta-path to the labelled type. Such a block is weighed by how well it alone predicts the training
labels, and PCA reduces the weighed blocks together. No label is ever part of a block.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pgl_hin.base.labeller import Known
from pgl_hin.base.scores import unit_rows
from pgl_hin.core.runtime import slices
from pgl_hin.features.directions import Direction
from pgl_hin.features.paths import Path, Propagator
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.nodes import Matrix
from pgl_hin.linalg.dense_products import multiply
from pgl_hin.linalg.sparse import inverse
from pgl_hin.linalg.svd import truncated_svd
from pgl_hin.models.unimp.ridge import ridge

Data = Mapping[str, dict[str, Matrix]]
"""For each type, a matrix for each kind of data. Each is taken out once reduced, to free it."""

RANK = 256
MOST_LONGER_PATHS = 48
_MOST_PATHS_FOR_A_LONGER_HOP = 12
_MOST_HOPS = 4
_MOST_BLOCKS = 24
_LEAST_WEIGHT = 0.1  # As a share of the best block's.
_LUCKY_NODES = 4  # A useless block may explain about as much as so many nodes vary.
_SAMPLED_NODES = 3000
_ROWS_PER_PRODUCT = 1 << 13


class Block(NamedTuple):
    """One kind of data of one type, averaged along a meta-path."""

    path: Path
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
        propagator: Propagator,
        data: Data,
        train: Known,
        width: int,
        seed: int,
    ) -> "Propagation":
        """Choose and weigh the blocks, and reduce them to `width` columns at most."""
        target, random = propagator.target, np.random.default_rng(seed)
        candidates = [
            Block(path, propagator.end(path), kind)
            for path in short_paths(propagator)
            for kind in data[propagator.end(path)]
        ]
        reductions = {
            (node_type, kind): _reduction(data[node_type][kind], seed, propagator.threads)
            for node_type, kind in _sources_of(candidates)
        }
        judges = random.permutation(len(train.rows))[:_SAMPLED_NODES]
        sample = random.permutation(propagator.count)[:_SAMPLED_NODES]
        merits, samples = {}, {}
        for block, rows in averages(propagator, candidates, data, reductions):
            judged = _evened_out(block, rows[train.rows[judges]])
            merits[block] = ridge(judged, train.labels[judges]).explained
            samples[block] = _evened_out(block, rows[sample])
            del rows  # The next table must not stand beside this one.
            if len(samples) > _MOST_BLOCKS:
                del samples[min(samples, key=lambda block: merits[block])]
        best = max(merits.values(), default=0.0)
        least = max(_LEAST_WEIGHT * best, _LUCKY_NODES / len(judges))
        blocks = [block for block in samples if merits[block] > least]
        projections = _joint_pca(
            [samples[block] for block in blocks], [merits[block] for block in blocks], width, seed
        )
        return cls(target, blocks, [reductions[each] for each in _sources_of(blocks)], projections)

    def vectors(self, propagator: Propagator, data: Data) -> np.ndarray:
        """A row for each node of the labelled type. Its mean squared length is about 1."""
        reductions = dict(zip(self.sources, self.reductions, strict=True))
        projections = dict(zip(self.blocks, self.projections, strict=True))
        result = np.zeros((propagator.count, self.width), np.float32)
        for block, rows in averages(propagator, self.blocks, data, reductions):
            for part in slices(len(rows), _ROWS_PER_PRODUCT):
                evened = _evened_out(block, rows[part])
                result[part] += _projected(evened, projections[block], propagator.threads)
            del rows, evened  # The next table must not stand beside this one.
        return result


def steps_against(graph: HeteroGraph, directions: Sequence[Direction]) -> list[Direction]:
    """A path leads from a node to those whose messages reach it. Large relations stand first."""
    by_size = sorted(directions, key=lambda direction: -graph.num_edges(direction.key))
    return [direction.opposite for direction in by_size]


def short_paths(propagator: Propagator) -> list[Path]:
    """Those of up to two hops, and longer ones where paths are few."""
    level = propagator.onward(())
    paths = [(), *level]
    for hops in range(2, _MOST_HOPS + 1):
        level = propagator.onward(*level[:MOST_LONGER_PATHS])[:MOST_LONGER_PATHS]
        if hops > 2 and len(paths) + len(level) > _MOST_PATHS_FOR_A_LONGER_HOP:
            break
        paths += level
    return paths


def averages(
    propagator: Propagator,
    blocks: Sequence[Block],
    data: Data,
    reductions: Mapping[tuple[str, str], np.ndarray],
) -> Iterator[tuple[Block, np.ndarray]]:
    """Each block's rows, which are shared. A block whose relations are missing is left out.

    The matrices are taken out of `data` as they are used, so that their memory is freed.
    """
    titles = [step.opposite.title for step in propagator.steps]
    for source in _sources_of(blocks):
        node_type, kind = source
        paths = [
            block.path
            for block in blocks
            if (block.node_type, block.kind) == source and propagator.can_follow(block.path)
        ]
        if not paths:
            continue
        paths.sort(key=lambda path: [titles[number] for number in reversed(path)])
        # No name holds on to a table here, so that each is freed once its paths are done.
        pulled = propagator.pull_each(
            paths, _projected(data[node_type].pop(kind), reductions[source], propagator.threads)
        )
        for path, rows in pulled:
            yield Block(path, node_type, kind), rows
            del rows


def _sources_of(blocks: Sequence[Block]) -> list[tuple[str, str]]:
    return list(dict.fromkeys((block.node_type, block.kind) for block in blocks))


def _evened_out(block: Block, rows: np.ndarray) -> np.ndarray:
    """A mean over many nodes is short, so lengths are evened out. A few columns need theirs."""
    return unit_rows(rows) if block.path and rows.shape[1] >= 16 else rows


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
    if matrix.shape[1] <= RANK:
        basis = np.eye(matrix.shape[1], dtype=np.float32)
    else:
        basis = with_fixed_signs(truncated_svd(matrix, RANK, 2, seed, threads)[2])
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
