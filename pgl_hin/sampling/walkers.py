"""Walkers: a graph laid out for the walk kernels, which can make any part of a corpus on demand."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Protocol

import numpy as np
from scipy import sparse

from pgl_hin.errors import InputError
from pgl_hin.graph import HeteroGraph, MetaPath
from pgl_hin.graph.metapath import Hop, PathSpec
from pgl_hin.runtime import require_memory, run_tasks
from pgl_hin.sampling import walk_kernels
from pgl_hin.sampling.alias import alias_table

_STEPS_PER_TASK = 1 << 19
# What the default `walk_times` guarantees.
_LEAST_WALKS_PER_START = 10
_LEAST_STEPS_PER_NODE = 200
_LEAST_STEPS = 200_000


class Options(Protocol):
    walk_len: int
    walk_times: int | None
    weighted: bool
    skip_types: list[str]
    seed: int
    threads: int | None


@dataclass(frozen=True)
class Route:
    """A range of start nodes, and the kernel that fills `(seed, numbers, starts, walks)`."""

    starts: slice
    fill: Callable[[int, np.ndarray, np.ndarray, np.ndarray], None]


class Walker:
    """Walk number `round * per_round + start` depends on that number and the seed alone."""

    def __init__(
        self, graph: HeteroGraph, options: Options, routes: list[Route], visited: Iterable[str]
    ) -> None:
        self.graph, self._routes = graph, routes
        self.walk_len, self.seed, self.threads = options.walk_len, options.seed, options.threads
        self._bounds = np.cumsum([0, *(r.starts.stop - r.starts.start for r in routes)])
        self.per_round = int(self._bounds[-1])
        if not self.per_round or not graph.num_edges():
            raise InputError("The graph has no edges to walk on. Give it some.")

        visited = dict.fromkeys(visited)
        self._kept = np.ones(graph.num_nodes(), bool) if options.skip_types else None
        for node_type in options.skip_types:
            self._kept[graph.span(node_type)] = False  # type: ignore[index]
        self.node_types = [t for t in visited if t not in options.skip_types]
        if not self.node_types:
            raise InputError("skip_types leaves out every type that the walks visit. Keep one.")

        steps = max(_LEAST_STEPS, _LEAST_STEPS_PER_NODE * sum(map(graph.num_nodes, visited)))
        enough = -(-steps // (self.per_round * self.walk_len))
        self.walk_times = options.walk_times or max(_LEAST_WALKS_PER_START, enough)
        self.num_walks = self.per_round * self.walk_times
        self.walks_per_task = max(1, _STEPS_PER_TASK // self.walk_len)

    def walks(self, numbers: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """The walks with these numbers."""
        if out is None:
            out = np.empty((len(numbers), self.walk_len), np.int32)
        positions = numbers % self.per_round
        for route, (low, high) in zip(self._routes, pairwise(self._bounds), strict=True):
            starts = positions + (route.starts.start - low)
            chosen = (low <= positions) & (positions < high)
            if chosen.all():
                route.fill(self.seed, numbers, starts, out)
            elif chosen.any():
                part = np.empty((chosen.sum(), self.walk_len), np.int32)
                route.fill(self.seed, numbers[chosen], starts[chosen], part)
                out[chosen] = part
        if self._kept is not None:
            walk_kernels.keep_only(out, self._kept)
        return out

    def _in_batches(self, count: int, task: Callable[[np.ndarray], object]) -> None:
        size = self.walks_per_task
        run_tasks(
            lambda batch: task(np.arange(batch * size, min(count, (batch + 1) * size))),
            -(-count // size),
            self.threads,
        )

    def batches(self) -> Iterator[np.ndarray]:
        """All walks in order, a few at a time."""
        for first in range(0, self.num_walks, self.walks_per_task):
            yield self.walks(np.arange(first, min(first + self.walks_per_task, self.num_walks)))

    def all_walks(self) -> np.ndarray:
        require_memory(
            4 * self.num_walks * self.walk_len,
            f"{self.num_walks:,} walks of {self.walk_len} nodes",
            "Lower walk_times, or write them to a file with `pgl-hin walk`.",
        )
        out = np.empty((self.num_walks, self.walk_len), np.int32)
        self._in_batches(len(out), lambda part: self.walks(part, out[part[0] : part[-1] + 1]))
        return out

    def visits(self, count: int, done: Callable[[int], object]) -> np.ndarray:
        """How often each node occurs in the first `count` walks, not counting walks of one node."""
        counts, lock = np.zeros(self.graph.num_nodes(), np.int64), threading.Lock()

        def add(numbers: np.ndarray) -> None:
            walks = self.walks(numbers)
            with lock:
                walk_kernels.count_visits(walks, counts)
                done(len(numbers))

        self._in_batches(count, add)
        return counts


def _walkable(matrix: sparse.csr_array) -> sparse.csr_array:
    """Without the edges of weight zero, which no weighted step may take."""
    if matrix.data.all():
        return matrix
    matrix = matrix.copy()
    matrix.eliminate_zeros()
    return matrix


def _stacked(
    matrices: Sequence[sparse.csr_array], offsets: Sequence[int], weighted: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The matrices' rows as one CSR with `offsets` added to the columns, and its alias table."""
    firsts = np.cumsum([0, *(matrix.nnz for matrix in matrices)])
    indptr = np.concatenate(
        [m.indptr[:-1] + firsts[i : i + 1] for i, m in enumerate(matrices)] + [firsts[-1:]]
    )
    indices = np.empty(firsts[-1], np.int32)
    for matrix, offset, (low, high) in zip(matrices, offsets, pairwise(firsts), strict=True):
        np.add(matrix.indices, offset, out=indices[low:high], casting="unsafe")
    if not weighted or all(matrix.dtype == bool for matrix in matrices):
        return indptr, indices, np.empty(0, np.uint64)
    weights = np.concatenate([matrix.data for matrix in matrices], dtype=np.float64)
    return indptr, indices, alias_table(indptr, weights)


def meta_path_walker(graph: HeteroGraph, options: Options, spec: PathSpec) -> Walker:
    paths = MetaPath.parse(spec, graph)
    hops = list(dict.fromkeys(hop for path in paths for hop in path.hops))
    matrices = {hop: hop.matrix(graph) for hop in hops}
    if options.weighted:
        matrices = {hop: _walkable(matrix) for hop, matrix in matrices.items()}
    offsets = graph.offsets
    csr = _stacked(list(matrices.values()), [offsets[hop.dst] for hop in hops], options.weighted)
    first_rows = np.cumsum([0, *(graph.num_nodes(hop.src) for hop in hops)])
    routes = []
    for path in paths:
        _check_repeatable(path, matrices)
        shifts = np.array([first_rows[hops.index(hop)] - offsets[hop.src] for hop in path.hops])
        fill = partial(walk_kernels.first_order_walks, *csr, shifts, 0.0)
        routes.append(Route(graph.span(path.hops[0].src), fill))
    return Walker(graph, options, routes, (hop.src for hop in hops))


def _check_repeatable(path: MetaPath, matrices: dict[Hop, sparse.csr_array]) -> None:
    types = path.node_types
    if types[0] != types[-1]:
        closed = "-".join(types + types[-2::-1])
        raise InputError(
            f"Meta-path {path}: walks repeat a path, so it must end at the type where it starts. "
            f"Try {closed}."
        )
    for arrival, departure in pairwise(path.hops):
        leaves = np.diff(matrices[departure].indptr) > 0
        reached = matrices[arrival].indices
        # The first edges nearly always settle it.
        if not (leaves[reached[:1000]].any() or leaves[reached].any()):
            raise InputError(
                f"Meta-path {path}: no {arrival.dst} that is reached from {arrival.src} has an "
                f"edge to {departure.dst}. Check that both relations spell the {arrival.dst} ids "
                "alike and have their columns in the right order."
            )


def _all_relations(graph: HeteroGraph, weighted: bool) -> sparse.csr_array:
    """One square matrix over node indices."""
    count, offsets = graph.num_nodes(), graph.offsets
    total = sparse.csr_array((count, count), dtype=bool)
    for key, backwards in graph.directions():
        src, _, dst = key[::-1] if backwards else key
        block, rows = graph.follow(key, backwards), graph.span(src)
        if block.shape != total.shape:
            indptr = np.pad(block.indptr, (rows.start, count - rows.stop), mode="edge")
            block = sparse.csr_array(
                (block.data, block.indices + offsets[dst], indptr), total.shape
            )
        if not weighted:
            block = sparse.csr_array(
                (np.ones(block.nnz, bool), block.indices, block.indptr), total.shape
            )
        total = total + block if total.nnz else block
    return _walkable(total)


def uniform_walker(graph: HeteroGraph, options: Options, restart: float) -> Walker:
    csr = _stacked([_all_relations(graph, options.weighted)], [0], options.weighted)
    fill = partial(walk_kernels.first_order_walks, *csr, np.zeros(1, np.int64), restart)
    return Walker(graph, options, [Route(slice(0, graph.num_nodes()), fill)], graph.nodes)


def node2vec_walker(graph: HeteroGraph, options: Options, p: float, q: float) -> Walker:
    if p == q == 1:
        return uniform_walker(graph, options, 0.0)
    matrix = _all_relations(graph, options.weighted)
    indptr, indices, alias = _stacked([matrix], [0], options.weighted)
    shares = np.empty(0)
    if len(alias):
        shares = matrix.data / np.repeat(matrix @ np.ones(matrix.shape[1]), np.diff(indptr))
    fill = partial(walk_kernels.node2vec_walks, indptr, indices, alias, shares, 1 / p, 1 / q)
    return Walker(graph, options, [Route(slice(0, graph.num_nodes()), fill)], graph.nodes)
