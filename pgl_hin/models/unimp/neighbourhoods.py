"""The edges of a graph as UniMP's layers take them: in blocks, grouped by receiver."""

from collections.abc import Iterator, Sequence
from typing import TypedDict

import numpy as np
from scipy import sparse

from pgl_hin.core.errors import BadInputError
from pgl_hin.features.directions import Direction
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.relation import Relation
from pgl_hin.models.unimp.scaling import Scaling, scaling_of, standardised
from pgl_hin.nn.edges import Edges
from pgl_hin.sampling.neighbours import FanOut, Links, NeighbourSampler, Sample

_EDGES_PER_BATCH = 1 << 18


class EdgeSchema(TypedDict):
    """What the network knows about the relations."""

    edges: dict[str, Scaling]
    """The scaling of each relation's edge features."""
    kinds: list[str]
    """The titles of the directions."""


def edge_schema(graph: HeteroGraph, directions: Sequence[Direction]) -> EdgeSchema:
    scalings = {
        Direction(key).title: scaling_of(_edge_columns(relation))
        for key, relation in graph.relations.items()
    }
    return {"edges": scalings, "kinds": [direction.title for direction in directions]}


def edge_size(schema: EdgeSchema) -> int:
    """An edge has a column for each edge feature and, if there are several, for each direction."""
    features, kinds = sum(len(means) for means, _ in schema["edges"].values()), len(schema["kinds"])
    return features + (kinds if kinds > 1 else 0)


def _edge_columns(relation: Relation) -> np.ndarray:
    """The features and the log of the weight. `time` only serves to split."""
    count = relation.matrix.nnz
    parts = [np.empty((count, 0), np.float32)]
    for name, values in sorted(relation.features.items()):
        if name != "time":
            parts.append(values.reshape(count, int(np.prod(values.shape[1:]))))
    if relation.weighted:
        parts.append(np.log1p(relation.matrix.data)[:, None])
    return np.hstack(parts, dtype=np.float32)


def _numbered_incoming(graph: HeteroGraph, direction: Direction) -> list[sparse.csr_array]:
    """Receivers by senders, parallel edges apart. An entry is its edge's place in the relation."""
    relation = graph.relations[direction.key]
    given = relation.matrix
    matrix = sparse.csr_array((np.arange(given.nnz), given.indices, given.indptr), given.shape)
    if direction.src == direction.dst and relation.symmetry:
        return [matrix, matrix.T.tocsr()]
    return [matrix if direction.backwards else matrix.T.tocsr()]


class Neighbourhoods:
    """Cuts the edges that each layer needs out of a graph."""

    def __init__(
        self, graph: HeteroGraph, directions: Sequence[Direction], schema: EdgeSchema
    ) -> None:
        self.num_nodes = graph.num_nodes()
        widths = [len(means) for means, _ in schema["edges"].values()]
        first_columns = dict(zip(schema["edges"], np.cumsum([0, *widths]), strict=False))
        self._edge_width, self._typed = sum(widths), len(schema["kinds"]) > 1
        links, self._kinds, self._edge_features = [], [], []
        for direction in directions:
            key, title = direction.key, Direction(direction.key).title
            if title not in schema["edges"]:
                raise BadInputError(
                    f"The model was trained without {title}. Leave it out, or train again."
                )
            if direction.title not in schema["kinds"]:
                trained = "directed" if graph.relations[key].symmetry else "undirected"
                raise BadInputError(f"The model was trained with {key[1]} {trained}. Keep it so.")
            columns = _edge_columns(graph.relations[key])
            columns = standardised(columns, schema["edges"][title], title)
            matrices = [direction.opposite.edges(graph)]
            if columns.shape[1]:
                matrices = _numbered_incoming(graph, direction)
            receivers, senders = graph.span(direction.dst), graph.span(direction.src)
            for matrix in matrices:
                links.append(Links(key[1], matrix, receivers, senders, weighted=False))
                self._kinds.append(schema["kinds"].index(direction.title))
                self._edge_features.append((columns, first_columns[title]))
        self.sampler = NeighbourSampler(links)

    def block(
        self, nodes: np.ndarray, fan_out: FanOut, seed: int, hop: int
    ) -> tuple[np.ndarray, Edges]:
        """Distinct nodes and then their other sampled neighbours, with the edges among them."""
        sample = self.sampler.sample(nodes, fan_out, seed, hop)
        distinct, numbers = np.unique(np.append(nodes, sample.neighbours), return_inverse=True)
        places = np.full(len(distinct), -1)
        places[numbers[: len(nodes)]] = np.arange(len(nodes))
        others = places < 0
        places[others] = np.arange(len(nodes), len(distinct))
        sources, counts = places[numbers[len(nodes) :]], (len(nodes), len(distinct))
        kinds = np.array(self._kinds)[sample.links] if self._typed else None
        edges = Edges.of(sample.owners, sources, counts, kinds, self._features_of(sample))
        return np.append(nodes, distinct[others]), edges

    def blocks(
        self, nodes: np.ndarray, fan_outs: Sequence[FanOut], seed: int
    ) -> tuple[np.ndarray, list[Edges]]:
        """The nodes to read, and each layer's edges, from the first layer on."""
        blocks = []
        for hop, fan_out in enumerate(fan_outs):
            nodes, edges = self.block(nodes, fan_out, seed, hop)
            blocks.append(edges)
        return nodes, blocks[::-1]

    def batches(self, nodes: np.ndarray) -> Iterator[np.ndarray]:
        """`nodes` in runs whose whole neighbourhoods are of a modest size."""
        costs = np.ones(self.num_nodes, np.int64)
        for links in self.sampler.links:
            costs[links.rows] += np.diff(links.matrix.indptr)
        runs = np.cumsum(costs[nodes]) // _EDGES_PER_BATCH
        yield from filter(len, np.split(nodes, np.flatnonzero(np.diff(runs)) + 1))

    def _features_of(self, sample: Sample) -> np.ndarray | None:
        if not self._edge_width:
            return None
        features = np.zeros((len(sample.owners), self._edge_width), np.float32)
        for number, (columns, first) in enumerate(self._edge_features):
            if columns.shape[1]:
                own = sample.links == number
                rows = self.sampler.links[number].matrix.data[sample.entries[own]]
                features[own, first : first + columns.shape[1]] = columns[rows]
        return features
