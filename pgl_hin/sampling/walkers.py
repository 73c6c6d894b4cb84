"""Walkers: a graph laid out for the walk kernels, which can make any part of a corpus on demand."""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Protocol

import numpy as np
from scipy import sparse

from pgl_hin.core.errors import BadInputError
from pgl_hin.graph import HeteroGraph, MetaPath
from pgl_hin.graph.metapath import Hop, PathSpec
from pgl_hin.sampling import walk_kernels
from pgl_hin.sampling.alias import alias_table
from pgl_hin.sampling.corpus import Corpus, full_tokens, passes_for

# What the default `walk_times` guarantees.
_LEAST_WALKS_PER_START = 10
_LEAST_STEPS_PER_NODE = 200
_LEAST_STEPS_PER_EDGE = 50
_LEAST_STEPS = 200_000
_PROBE_WALKS = 2000
_ZERO_WEIGHT_REMEDY = "Give them weights above zero, or set weighted: false."

Fill = Callable[[int, np.ndarray, np.ndarray, np.ndarray], None]
"""Takes `(seed, numbers, starts, walks)`, and fills the last."""


class Options(Protocol):
    """The keywords that all kinds of walk have."""

    walk_len: int
    walk_times: int | None
    weighted: bool
    skip_types: list[str]
    seed: int
    threads: int | None


@dataclass(frozen=True)
class Route:
    """Start nodes, and the kernel that walks from them."""

    starts: np.ndarray
    fill: Fill


@dataclass(frozen=True)
class FirstOrder:
    """A route's `fill` whose steps depend on the present node alone. A GPU can take them."""

    csr: tuple[np.ndarray, np.ndarray, np.ndarray]
    """Row bounds, columns and the alias table."""
    shifts: np.ndarray
    """For each step of the path, what to add to a node index to find its row."""
    restart: float = 0.0

    def __call__(
        self, seed: int, numbers: np.ndarray, starts: np.ndarray, walks: np.ndarray
    ) -> None:
        walk_kernels.first_order_walks(
            *self.csr, self.shifts, self.restart, seed, numbers, starts, walks
        )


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
        edges = sum(
            relation.matrix.nnz
            for (src, _, dst), relation in graph.relations.items()
            if src in visited and dst in visited
        )
        steps = max(_LEAST_STEPS, _LEAST_STEPS_PER_NODE * nodes, _LEAST_STEPS_PER_EDGE * edges)
        enough = -(-steps // (self.per_round * self.walk_len))
        self.rounds = options.walk_times or max(_LEAST_WALKS_PER_START, enough)
        self.enough_tokens = steps
        self._wanted_steps = None if options.walk_times else steps

    def enough_passes(self) -> int:
        """The default `walk_times` counts on full walks. This makes up for those that end early."""
        if self._wanted_steps is None:
            return 1
        unskipped = copy(self)
        unskipped.skips = False
        numbers = np.random.default_rng(self.seed).integers(self.num_walks, size=_PROBE_WALKS)
        lengths = (unskipped.walks(numbers) >= 0).sum(axis=1)
        started = lengths[lengths > 1]
        if started.sum() >= len(started) * self.walk_len / 2:
            return 1
        return passes_for(self._wanted_steps, full_tokens(lengths) / len(lengths) * self.num_walks)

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
    """Walks that repeat a meta-path, or several, from every node of its first type."""
    paths = MetaPath.parse(spec, graph)
    hops = list(dict.fromkeys(hop for path in paths for hop in path.hops))
    matrices = {hop: hop.matrix(graph) for hop in hops}
    for path in paths:
        _check_repeatable(path, matrices)
    if options.weighted:
        matrices = {hop: _walkable(matrix) for hop, matrix in matrices.items()}
        for path in paths:
            _check_weights(path, graph, matrices)
    offsets = graph.offsets
    csr = _stacked(list(matrices.values()), [offsets[hop.dst] for hop in hops], options.weighted)
    first_rows = np.cumsum([0, *(graph.num_nodes(hop.src) for hop in hops)])

    def route(chain: tuple[Hop, ...]) -> Route:
        shifts = np.array([first_rows[hops.index(hop)] - offsets[hop.src] for hop in chain])
        span = graph.span(chain[0].src)
        return Route(np.arange(span.start, span.stop, dtype=np.int32), FirstOrder(csr, shifts))

    def rotations() -> list[Route]:
        """Each path, begun at each of its later hops."""
        return [route(p.hops[i:] + p.hops[:i]) for p in paths for i in range(1, len(p.hops))]

    routes = [route(path.hops) for path in paths]
    return Walker(graph, options, routes, (hop.src for hop in hops), rotations)


def _chains(arrival: sparse.csr_array, departure: sparse.csr_array) -> bool:
    """Whether some node that the first hop reaches can take the second."""
    leaves, reached = np.diff(departure.indptr) > 0, arrival.indices
    # The first edges nearly always settle it.
    return bool(leaves[reached[:1000]].any() or leaves[reached].any())


def _check_weights(
    path: MetaPath, graph: HeteroGraph, walkable: dict[Hop, sparse.csr_array]
) -> None:
    """Refuse a path that is blocked by its edges of weight zero, which `walkable` is without."""
    steps = [walkable[hop] for hop in path.hops]
    if steps[0].nnz and all(_chains(*pair) for pair in pairwise(steps)):
        return
    keys = dict.fromkeys(key for hop in path.hops for key, _ in hop.directions)
    if names := [key[1] for key in keys if not graph.relations[key].forward.data.all()]:
        raise BadInputError(
            f"Meta-path {path} cannot be walked, because it needs edges of {', '.join(names)} "
            f"that have weight zero. {_ZERO_WEIGHT_REMEDY}"
        )


def _check_repeatable(path: MetaPath, matrices: dict[Hop, sparse.csr_array]) -> None:
    types = path.node_types
    if types[0] != types[-1]:
        closed = "-".join(types + types[-2::-1])
        raise BadInputError(
            f"Meta-path {path}: walks repeat a path, so it must end at the type where it starts. "
            f"Try {closed}."
        )
    for arrival, departure in pairwise(path.hops):
        if not _chains(matrices[arrival], matrices[departure]):
            raise BadInputError(
                f"Meta-path {path}: no {arrival.dst} that is reached from {arrival.src} has an "
                f"edge to {departure.dst}. Check that both relations spell the {arrival.dst} ids "
                "alike and have their columns in the right order."
            )


def _all_relations(graph: HeteroGraph, weighted: bool) -> sparse.csr_array:
    """The edges that a walk over all relations may take."""
    matrix = _walkable(graph.square_matrix(weighted))
    if not matrix.nnz and graph.num_edges():
        raise BadInputError(f"All edges have weight zero, so no walk starts. {_ZERO_WEIGHT_REMEDY}")
    return matrix


def _from_every_node(graph: HeteroGraph, options: Options, fill: Fill) -> Walker:
    starts = np.arange(graph.num_nodes(), dtype=np.int32)
    return Walker(graph, options, [Route(starts, fill)], graph.nodes)


def uniform_walker(graph: HeteroGraph, options: Options, restart: float) -> Walker:
    """Walks from every node over all relations, which jump back with probability `restart`."""
    csr = _stacked([_all_relations(graph, options.weighted)], [0], options.weighted)
    return _from_every_node(graph, options, FirstOrder(csr, np.zeros(1, np.int64), restart))


def node2vec_walker(graph: HeteroGraph, options: Options, p: float, q: float) -> Walker:
    """Second-order walks from every node over all relations."""
    if p == q == 1:
        return uniform_walker(graph, options, 0.0)
    matrix = _all_relations(graph, options.weighted)
    indptr, indices, alias = _stacked([matrix], [0], options.weighted)
    shares = np.empty(0)
    if len(alias):
        shares = matrix.data / np.repeat(matrix @ np.ones(matrix.shape[1]), np.diff(indptr))
    fill = partial(walk_kernels.node2vec_walks, indptr, indices, alias, shares, 1 / p, 1 / q)
    return _from_every_node(graph, options, fill)
