"""Every source, step and item count that a graph offers for one relation, by name."""

import copy
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeVar

import numpy as np
from scipy import sparse

from pgl_hin.core.errors import BadInputError, unknown
from pgl_hin.evaluation.hiding import Target, keeping
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.nodes import Matrix
from pgl_hin.graph.relation import ends
from pgl_hin.linalg.svd import truncated_svd
from pgl_hin.models.graph_filter import building
from pgl_hin.models.graph_filter.building import COSINE_BANDS
from pgl_hin.models.graph_filter.contents import NodeData
from pgl_hin.models.graph_filter.paths import FilterPath
from pgl_hin.models.graph_filter.sources import Direction, Edges, Source
from pgl_hin.models.graph_filter.steps import (
    Chain,
    Direct,
    LowRank,
    Step,
    band_edges,
    normalised,
    with_unit_norm,
)

T = TypeVar("T")

EVERYONE, POPULARITY = "everyone", "popularity"
BANDED = ("spectrum ", "cosine ")
"""How the names of the steps begin whose weights are for bands, not for powers."""
SPECTRAL = (*BANDED, "agreement ")
"""How the names of the steps begin that come from a behaviour's singular vectors."""
_SVD_ITERATIONS = 6  # A sparse graph needs so many, because its leading singular values are close.


@dataclass(frozen=True)
class Shape:
    """The settings that the steps themselves depend on."""

    user_norm: float
    item_norm: float
    rank: int


def _named_directions(graph: HeteroGraph, src: str) -> dict[str, Direction]:
    """Every relation that touches `src`, turned to start there. A one-way loop gives two."""
    uses = Counter(key[1] for key in graph.relations)
    found = {}
    for key, relation in graph.relations.items():
        name = key[1] if uses[key[1]] == 1 and key[1] != EVERYONE else "-".join(key)
        if src in (key[0], key[2]):
            found[name] = key, key[0] != src
        if key[0] == key[2] == src and not relation.symmetry:
            found[f"{name} reversed"] = key, True
    return found


class Routes:
    """Steps are built when they are first asked for, and then kept.

    A spectrum is computed with at least `least_width` directions, so that it can give the vectors.
    """

    def __init__(
        self,
        graph: HeteroGraph,
        relation: tuple[str, ...],
        data: NodeData,
        shape: Shape,
        *,
        least_width: int = 1,
        seed: int = 0,
        threads: int | None = None,
    ) -> None:
        self.graph, self.relation, self.data, self.shape = graph, relation, data, shape
        self.same_type = relation[0] == relation[-1]
        self.least_width, self.seed, self.threads = least_width, seed, threads
        self.sources: dict[str, Source] = {}
        self.behaviours: list[str] = []
        """The sources whose columns are items. The first is the relation to predict."""
        self.profile_paths: dict[str, list[tuple[str, str]]] = {}
        """For each of the users' other relations and attributes, its sources and steps."""
        self.item_steps: dict[str, str] = {}
        """For each of the items' other relations and attributes, its step."""
        self.spectra: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        """Singular values and right singular vectors, by behaviour."""
        self.nearest: dict[str, sparse.csr_array] = {}
        """For the items' vectors of each kind, the known items that are nearest to each new one."""
        self._directions: dict[str, np.ndarray] = {}
        self._matrices: dict[str, sparse.csr_array] = {}
        self._makers: dict[str, tuple[str, Callable[[Routes], Step]]] = {}
        self._counters: dict[str, Callable[[], np.ndarray]] = {}
        self._steps: dict[str, Step] = {}
        self._log_counts: dict[str, np.ndarray] = {}
        self.spaces: dict[str, str] = {}
        self._add_behaviours()
        self._add_item_side()
        self._add_user_side()

    @property
    def target(self) -> str:
        return self.behaviours[0]

    @property
    def seen(self) -> sparse.csr_array:
        return self.sources[self.target].edges.matrix

    @cached_property
    def is_new(self) -> np.ndarray:
        """Whether each item is without an edge of any behaviour."""
        return ~np.any([self.sources[name].degrees for name in self.behaviours], axis=0)

    @property
    def width(self) -> int:
        """How many singular vectors the steps need."""
        return max(self.shape.rank, COSINE_BANDS[-1])

    def reshaped(self, shape: Shape) -> "Routes":
        """The same routes under other settings. What they do not change is shared."""
        other = copy.copy(self)
        other.shape, other._steps, other.spectra, other._directions = shape, {}, {}, {}
        if (shape.user_norm, shape.item_norm) == (self.shape.user_norm, self.shape.item_norm):
            other.spectra = dict(self.spectra) if shape.rank <= self.shape.rank else {}
            other._directions = dict(self._directions)
            other._steps = {n: s for n, s in self._steps.items() if not n.startswith("spectrum ")}
        else:
            other._matrices = {}
        return other

    def of(self, graph: HeteroGraph) -> "Routes":
        """The routes of a graph with the same nodes, and other edges."""
        return Routes(
            graph, self.relation, self.data, self.shape, seed=self.seed, threads=self.threads
        )

    def _without(self, users: np.ndarray, items: np.ndarray) -> "Routes":
        """The routes of a graph in which no behaviour has an edge of these users or items."""
        target, relations = Target(self.graph, self.relation), dict(self.graph.relations)
        if self.same_type:
            users = items = users | items
        for key in (*target.own, *target.others):
            sources, destinations = target.ends(key)
            relations[key] = keeping(relations[key], ~(users[sources] | items[destinations]))
        return self.of(HeteroGraph(self.graph.nodes, relations))

    def without_users(self, users: np.ndarray) -> "Routes":
        return self._without(users, np.zeros(self.seen.shape[1], bool))

    def without_items(self, items: np.ndarray) -> "Routes":
        """In the result, these items alone count as new."""
        other = self._without(np.zeros(self.seen.shape[0], bool), items)
        other.is_new = items
        return other

    def step(self, name: str) -> Step:
        if name not in self._steps:
            self._steps[name] = _look_up("step", name, self._makers)[1](self)
        return self._steps[name]

    def log_count(self, name: str) -> np.ndarray:
        """log(1 + count) for each item."""
        if name not in self._log_counts:
            counts = _look_up("popularity", name, self._counters)()
            self._log_counts[name] = np.log1p(counts).astype(np.float32)
        return self._log_counts[name]

    def check(self, path: FilterPath) -> None:
        """Refuse a path that a user gave, unless its step can follow its source."""
        space = _look_up("source", path.source, self.spaces)
        fitting = [name for name, (start, _) in self._makers.items() if start == space]
        if path.step not in fitting:
            raise unknown(f"step from {path.source}", path.step, fitting, "paths")
        if len(path.weights) > 1 and space != self.relation[-1]:
            raise BadInputError(f"paths: {path.label} cannot be repeated. Give it one weight.")
        if len(path.short_weights) != len(path.weights) * bool(path.short_history):
            raise BadInputError(
                f"paths: give {path.label} a short_history and as many short_weights as weights, "
                "or neither."
            )

    def filter_matrix(self, pattern: sparse.csr_array) -> sparse.csr_array:
        return with_unit_norm(normalised(pattern, self.shape.user_norm, self.shape.item_norm))

    def matrix(self, behaviour: str) -> sparse.csr_array:
        """The manual's N."""
        if behaviour not in self._matrices:
            self._matrices[behaviour] = self.filter_matrix(self.sources[behaviour].pattern)
        return self._matrices[behaviour]

    def decompose(self, matrix: sparse.csr_array, width: int) -> tuple[np.ndarray, np.ndarray]:
        """The leading singular values and right singular vectors."""
        if not matrix.nnz:
            return np.zeros(1, np.float32), np.zeros((matrix.shape[1], 1), np.float32)
        return truncated_svd(matrix, width, _SVD_ITERATIONS, self.seed, self.threads)[1:]

    def spectrum(self, behaviour: str) -> tuple[np.ndarray, np.ndarray]:
        if behaviour not in self.spectra:
            width = max(self.width, self.least_width)
            self.spectra[behaviour] = self.decompose(self.matrix(behaviour), width)
        return self.spectra[behaviour]

    def directions(self, behaviour: str) -> np.ndarray:
        if behaviour not in self._directions:
            pattern = self.sources[behaviour].pattern
            self._directions[behaviour] = building.directions(
                pattern, self.matrix(behaviour), self.spectrum(behaviour), self.threads
            )
        return self._directions[behaviour]

    def neighbours(self, name: str) -> sparse.csr_array:
        if name not in self.nearest:
            vectors = np.asarray(self.data[self.relation[-1]][name])
            known = self.sources[self.target].degrees > 0
            self.nearest[name] = building.nearest(vectors, self.is_new, known)
        return self.nearest[name]

    def _add_source(self, name: str, edges: Edges, space: str) -> Source:
        """`space` says what the columns are, and so which steps can follow."""
        self.sources[name], self.spaces[name] = Source(edges), space
        return self.sources[name]

    def _add_behaviours(self) -> None:
        graph, src, dst = self.graph, self.relation[0], self.relation[-1]
        joining = {
            name: way for name, way in _named_directions(graph, src).items() if ends(*way)[1] == dst
        }
        predicted = {
            name: way
            for name, way in joining.items()
            if way in graph.directions() and self.relation[1:-1] in ((), (way[0][1],))
        }
        target = " + ".join(predicted)
        self._add_behaviour(target, Edges.of(graph, list(predicted.values())))
        for name, way in joining.items():
            if name != target:
                self._add_behaviour(name, Edges.of(graph, [way]))
        if (back := joining.get(f"{target} reversed")) is not None:
            self._add_behaviour(f"{target} undirected", Edges.of(graph, [joining[target], back]))
        ones = np.ones((graph.num_nodes(src), 1), np.float32)
        self._add_source(EVERYONE, Edges(sparse.csr_array(ones)), EVERYONE)
        self._makers[POPULARITY] = EVERYONE, _popularity

    def _add_behaviour(self, name: str, edges: Edges) -> None:
        items = self.relation[-1]
        source = self._add_source(name, edges, items)
        self.behaviours.append(name)
        self._counters[name] = lambda: source.degrees
        self._counters[f"{name} weighted"] = source.weighted_degrees
        self._counters[f"{name} recent"] = source.recent_degrees
        self._makers[f"direct {name}"] = items, lambda _: Direct(source.degrees > 0)
        self._makers[f"co-occurrence {name}"] = items, partial(_co_occurrence, name)
        self._makers[f"spectrum {name}"] = items, partial(_spectrum, name)
        self._makers[f"cosine {name}"] = items, partial(_cosine, name)
        self._makers[f"agreement {name}"] = items, partial(_agreement, name)
        self._makers[f"sequence {name}"] = items, lambda _: building.link(source.successions())
        if self.same_type:
            self._makers[f"link {name}"] = items, lambda _: building.link(source.pattern)

    def _add_item_side(self) -> None:
        src, items = self.relation[0], self.relation[-1]
        for name, way in _named_directions(self.graph, items).items():
            if (other := ends(*way)[1]) != src:
                step = f"link {name}" if other == items else f"shared {name}"
                self._makers[step] = items, partial(_along, way)
                self.item_steps[name] = step
        for name, block in self.data[items].items():
            self._makers[f"shared {name}"] = items, partial(_shared_data, block)
            self.item_steps[name] = f"shared {name}"
        for name in self.item_steps:
            self._makers[f"borrowed {name}"] = items, partial(_borrowed, name)

    def _add_user_side(self) -> None:
        graph, src, items = self.graph, self.relation[0], self.relation[-1]
        for name, way in _named_directions(graph, src).items():
            if (other := ends(*way)[1]) == items:
                continue
            self._add_source(name, Edges.of(graph, [way]), other)
            steps = {f"peers {name}": partial(_peers, None if other == src else name)}
            for onward, way_on in _named_directions(graph, other).items():
                if other != src and ends(*way_on)[1] == items:
                    steps[f"link {onward}"] = partial(_along, way_on)
            self._makers |= {step: (other, maker) for step, maker in steps.items()}
            self.profile_paths[name] = [(name, step) for step in steps]
        for name, block in self.data[src].items():
            if not isinstance(block, np.ndarray):
                self._add_source(name, Edges(block), name)
                steps = {f"peers {name}": partial(_peers, name)}
                if self.same_type:
                    steps[f"holders {name}"] = partial(_holders, block)
                self._makers |= {step: (name, maker) for step, maker in steps.items()}
                self.profile_paths[name] = [(name, step) for step in steps]


def _look_up(kind: str, name: str, known: Mapping[str, T]) -> T:
    if name not in known:
        raise unknown(kind, name, known, "paths")
    return known[name]


def _popularity(routes: Routes) -> Step:
    return LowRank(np.ones((1, 1), np.float32), routes.log_count(routes.target)[:, None], [0, 1])


def _co_occurrence(behaviour: str, routes: Routes) -> Step:
    matrix = routes.matrix(behaviour)
    return Chain([matrix.T.tocsr(), matrix])


def _spectrum(behaviour: str, routes: Routes) -> Step:
    vectors = np.ascontiguousarray(routes.spectrum(behaviour)[1][:, : routes.shape.rank])
    return LowRank(vectors, vectors, band_edges(vectors.shape[1]))


def _cosine(behaviour: str, routes: Routes) -> Step:
    return building.cosines(routes.directions(behaviour))


def _agreement(behaviour: str, routes: Routes) -> Step:
    matrix = routes.matrix(behaviour)
    return building.agreement(matrix, routes.directions(behaviour))


def _borrowed(name: str, routes: Routes) -> Step:
    """A new item takes the users of the known items that are most like it."""
    side = routes.step(routes.item_steps[name])
    onward = side.hops if isinstance(side, Chain) else [routes.neighbours(name).T.tocsr()]
    matrix = routes.matrix(routes.target)
    return building.borrowed(matrix, onward, routes.is_new, routes.threads)


def _along(way: Direction, routes: Routes) -> Step:
    """Over a relation that leads to the items; or there and back, over one that leads away."""
    source = Source(Edges.of(routes.graph, [way]))
    matrix = source.history(source.edges, "weighted")
    return (
        building.link(matrix) if ends(*way)[1] == routes.relation[-1] else building.shared(matrix)
    )


def _shared_data(block: Matrix, routes: Routes) -> Step:
    if isinstance(block, np.ndarray):
        return LowRank(block, block, [0, block.shape[1]])
    return building.shared(block)


def _holders(block: sparse.csr_array, routes: Routes) -> Step:
    return building.link(block.T.tocsr())


def _peers(shared: str | None, routes: Routes) -> Step:
    """To the items of the users in a row; with `shared`, of the users who have what is in it."""
    hops = [normalised(routes.sources[routes.target].pattern, 0.5, 0.5)]
    if shared:
        hops.insert(0, normalised(routes.sources[shared].pattern.T.tocsr(), 1, 0))
    return Chain(hops)
