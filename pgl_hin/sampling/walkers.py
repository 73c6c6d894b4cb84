"""Walkers: a graph laid out for the walk kernels, which can make any part of a corpus on demand."""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from pgl_hin.core.errors import BadInputError
from pgl_hin.graph import HeteroGraph, MetaPath
from pgl_hin.graph.metapath import Hop, PathSpec
from pgl_hin.sampling import walk_kernels
from pgl_hin.sampling.alias import alias_table
from pgl_hin.sampling.corpus import Corpus

# What the default `walk_times` guarantees.
_LEAST_WALKS_PER_START = 10
_LEAST_STEPS_PER_NODE = 200
_LEAST_STEPS_PER_EDGE = 50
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
    """Start nodes, and the kernel that fills `(seed, numbers, starts, walks)` from them."""

    starts: np.ndarray
    fill: Callable[[int, np.ndarray, np.ndarray, np.ndarray], None]


@dataclass(frozen=True)
class FirstOrder:
    """A route's `fill` whose steps depend on the present node alone. A GPU can take them."""

    csr: tuple[np.ndarray, np.ndarray, np.ndarray]
    """Row bounds, columns and the alias table."""
    shifts: np.ndarray
    restart: float = 0.0

    def __call__(self, *batch: Any) -> None:
        walk_kernels.first_order_walks(*self.csr, self.shifts, self.restart, *batch)


class Walker(Corpus):
    """Walks along `routes`. `entrances` are further routes, by which walks could begin mid-path."""

    def __init__(
        self,
        graph: HeteroGraph,
        options: Options,
        routes: list[Route],
        visited: Iterable[str],
        entrances: Callable[[], list[Route]] = list,
    ) -> None:
        self.graph, self._entrances, self.skips = graph, entrances, bool(options.skip_types)
        self.walk_len, self.seed, self.threads = options.walk_len, options.seed, options.threads
        self._set_routes(routes)
        if not self.per_round or not graph.num_edges():
            raise BadInputError("The graph has no edges to walk on. Give it some.")

        visited = dict.fromkeys(visited)
        self.kept = np.ones(graph.num_nodes() if self.skips else 0, bool)
        for node_type in options.skip_types:
            self.kept[graph.span(node_type)] = False
        self.node_types = [t for t in visited if t not in options.skip_types]
        if not self.node_types:
            raise BadInputError("skip_types leaves out every type that the walks visit. Keep one.")

        nodes = sum(map(graph.num_nodes, visited))
        edges = sum(graph.num_edges(key) for key in graph.relations if {*key[::2]} <= {*visited})
        steps = max(_LEAST_STEPS, _LEAST_STEPS_PER_NODE * nodes, _LEAST_STEPS_PER_EDGE * edges)
        enough = -(-steps // (self.per_round * self.walk_len))
        self.rounds = options.walk_times or max(_LEAST_WALKS_PER_START, enough)

    def _set_routes(self, routes: list[Route]) -> None:
        self.routes = routes
        self.bounds = np.cumsum([0, *(len(route.starts) for route in routes)])
        self.per_round = int(self.bounds[-1])

    def around(self, nodes: np.ndarray, times: np.ndarray, walk_len: int) -> "Walker":
        """One round: `times[i]` walks from `nodes[i]` for each place its type has on a path."""
        routes = []
        for route in (*self.routes, *self._entrances()):
            own = np.isin(nodes, route.starts)
            routes.append(Route(np.repeat(nodes[own], times[own]).astype(np.int32), route.fill))
        local = copy(self)
        local._set_routes(routes)
        local.walk_len, local.rounds = walk_len, 1
        return local

    def _fill(self, numbers: np.ndarray, out: np.ndarray) -> None:
        positions = numbers % self.per_round
        for route, (low, high) in zip(self.routes, pairwise(self.bounds), strict=True):
            chosen = (low <= positions) & (positions < high)
            starts = route.starts[positions[chosen] - low]
            if chosen.all():
                route.fill(self.seed, numbers, starts, out)
            elif chosen.any():
                part = np.empty((len(starts), self.walk_len), np.int32)
                route.fill(self.seed, numbers[chosen], starts, part)
                out[chosen] = part
        if self.skips:
            walk_kernels.keep_only(out, self.kept)


def _indices(span: slice) -> np.ndarray:
    return np.arange(span.start, span.stop, dtype=np.int32)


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


def walk_arrays(
    matrix: sparse.csr_array, weighted: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A square matrix as `next_edge` reads it."""
    return _stacked([_walkable(matrix)], [0], weighted)


def meta_path_walker(graph: HeteroGraph, options: Options, spec: PathSpec) -> Walker:
    paths = MetaPath.parse(spec, graph)
    hops = list(dict.fromkeys(hop for path in paths for hop in path.hops))
    matrices = {hop: hop.matrix(graph) for hop in hops}
    if options.weighted:
        matrices = {hop: _walkable(matrix) for hop, matrix in matrices.items()}
    offsets = graph.offsets
    csr = _stacked(list(matrices.values()), [offsets[hop.dst] for hop in hops], options.weighted)
    first_rows = np.cumsum([0, *(graph.num_nodes(hop.src) for hop in hops)])

    def route(chain: tuple[Hop, ...]) -> Route:
        shifts = np.array([first_rows[hops.index(hop)] - offsets[hop.src] for hop in chain])
        fill = FirstOrder(csr, shifts)
        return Route(_indices(graph.span(chain[0].src)), fill)

    def rotations() -> list[Route]:
        return [route(p.hops[i:] + p.hops[:i]) for p in paths for i in range(1, len(p.hops))]

    for path in paths:
        _check_repeatable(path, matrices)
    routes = [route(path.hops) for path in paths]
    return Walker(graph, options, routes, (hop.src for hop in hops), rotations)


def _check_repeatable(path: MetaPath, matrices: dict[Hop, sparse.csr_array]) -> None:
    types = path.node_types
    if types[0] != types[-1]:
        closed = "-".join(types + types[-2::-1])
        raise BadInputError(
            f"Meta-path {path}: walks repeat a path, so it must end at the type where it starts. "
            f"Try {closed}."
        )
    for arrival, departure in pairwise(path.hops):
        leaves = np.diff(matrices[departure].indptr) > 0
        reached = matrices[arrival].indices
        # The first edges nearly always settle it.
        if not (leaves[reached[:1000]].any() or leaves[reached].any()):
            raise BadInputError(
                f"Meta-path {path}: no {arrival.dst} that is reached from {arrival.src} has an "
                f"edge to {departure.dst}. Check that both relations spell the {arrival.dst} ids "
                "alike and have their columns in the right order."
            )


def uniform_walker(graph: HeteroGraph, options: Options, restart: float) -> Walker:
    csr = walk_arrays(graph.square_matrix(options.weighted), options.weighted)
    fill = FirstOrder(csr, np.zeros(1, np.int64), restart)
    return Walker(graph, options, [Route(_indices(slice(0, graph.num_nodes())), fill)], graph.nodes)


def node2vec_walker(graph: HeteroGraph, options: Options, p: float, q: float) -> Walker:
    if p == q == 1:
        return uniform_walker(graph, options, 0.0)
    matrix = _walkable(graph.square_matrix(options.weighted))
    indptr, indices, alias = _stacked([matrix], [0], options.weighted)
    shares = np.empty(0)
    if len(alias):
        shares = matrix.data / np.repeat(matrix @ np.ones(matrix.shape[1]), np.diff(indptr))
    fill = partial(walk_kernels.node2vec_walks, indptr, indices, alias, shares, 1 / p, 1 / q)
    return Walker(graph, options, [Route(_indices(slice(0, graph.num_nodes())), fill)], graph.nodes)
