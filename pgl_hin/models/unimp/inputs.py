"""A graph as UniMP reads it: standardised features, and blocks of incoming edges."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from pgl_hin.base.labeller import Known
from pgl_hin.core.errors import BadInputError, unknown
from pgl_hin.core.runtime import slices
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.nodes import Nodes
from pgl_hin.graph.relation import Relation, RelationKey, ends
from pgl_hin.models.unimp.filling import FILLED
from pgl_hin.models.unimp.network import Piece
from pgl_hin.nn.cpu.graph_transformer import NODES_PER_BLOCK
from pgl_hin.nn.edges import Edges
from pgl_hin.sampling.neighbours import FanOut, Links, NeighbourSampler, Sample

_EDGES_PER_BATCH = 1 << 18
_LABEL_NAME = re.compile(r"^y$|label|class|target|mask", re.IGNORECASE)
_SAMPLE_ROWS = 1 << 16
_FARTHEST = 20  # deviations; new data may lie far outside the old


def chosen_features(node_type: str, nodes: Nodes, wanted: Sequence[str] | None) -> list[str]:
    """A PGL graph keeps labels and masks among its features, so none is taken unasked."""
    own = sorted(nodes.features.keys() - {FILLED})
    if wanted is None and (len(own) > 1 or any(map(_LABEL_NAME.search, own))):
        raise BadInputError(
            f"{node_type} has the features {', '.join(own)}, which may include its labels. Name "
            "the ones to learn from, as features: [...]."
        )
    return [
        name
        for name in (*own, FILLED)
        if name in nodes.features
        and (name == FILLED or name in (own if wanted is None else wanted))
    ]


def node_columns(node_type: str, nodes: Nodes, layout: Mapping[str, bool]) -> Any:
    """The named features side by side, each sparse or not as in training. With none, zeros."""
    for name in layout.keys() - nodes.features.keys():
        raise BadInputError(
            f"{node_type} lacks the feature {name}, which the model learnt from. Add it."
        )
    parts = []
    for name, is_sparse in layout.items():
        matrix = (
            matrix if (matrix := nodes.features[name]).ndim == 2 else matrix.reshape(len(nodes), -1)
        )
        if is_sparse != sparse.issparse(matrix):
            matrix = sparse.csr_array(matrix) if is_sparse else sparse.csr_array(matrix).toarray()
        parts.append(matrix)
    if len(parts) < 2:
        return parts[0] if parts else np.zeros((len(nodes), 1), np.float32)
    if any(map(sparse.issparse, parts)):
        return sparse.hstack([sparse.csr_array(part) for part in parts], format="csr")
    return np.hstack(parts)


def edge_columns(relation: Relation) -> np.ndarray:
    """The features and the log of the weight. `time` only serves to split."""
    count = relation.matrix.nnz
    parts = [
        v.reshape(count, -1) for name, v in sorted(relation.features.items()) if name != "time"
    ]
    parts += [np.log1p(relation.matrix.data)[:, None]] * relation.weighted
    return np.hstack([np.empty((count, 0), np.float32), *parts], dtype=np.float32)


def _scaling(columns: Any) -> list[list[float]]:
    """Each column's mean and 1 / deviation. Sparse rows stay as they are."""
    if sparse.issparse(columns) or not len(columns):
        return [[0.0] * columns.shape[1], [1.0] * columns.shape[1]]
    sample = columns[:: 1 + len(columns) // _SAMPLE_ROWS].astype(np.float64)
    deviations = sample.std(axis=0)
    return [
        sample.mean(axis=0).tolist(),
        (1 / np.where(deviations > 1e-30, deviations, 1)).tolist(),
    ]


def _standardised(columns: Any, scaling: np.ndarray) -> Any:
    if sparse.issparse(columns):
        return columns.astype(np.float32, copy=False)
    result = columns.astype(np.float32, copy=False) - scaling[0]
    result *= scaling[1]
    return result.clip(-_FARTHEST, _FARTHEST, out=result)


def _title(key: RelationKey, backwards: bool = False) -> str:
    return "-".join(key) + " backwards" * backwards


def schema_of(graph: HeteroGraph, wanted: Sequence[str] | None) -> dict[str, Any]:
    """What the network's shape depends on, as JSON."""
    present = dict.fromkeys(name for nodes in graph.nodes.values() for name in nodes.features)
    for name in set(wanted or ()) - present.keys():
        raise unknown("feature", name, present, "features")
    layouts = {
        t: {
            name: sparse.issparse(nodes.features[name])
            for name in chosen_features(t, nodes, wanted)
        }
        for t, nodes in graph.nodes.items()
    }
    return {
        "features": layouts,
        "nodes": {
            t: _scaling(node_columns(t, nodes, layouts[t])) for t, nodes in graph.nodes.items()
        },
        "edges": {_title(key): _scaling(edge_columns(r)) for key, r in graph.relations.items()},
        "kinds": [_title(*direction) for direction in graph.directions()],
    }


def _checked(columns: Any, known: dict[str, Any], title: str) -> np.ndarray:
    """The scaling for these columns."""
    if title not in known:
        raise BadInputError(f"The model was trained without {title}. Leave it out, or train again.")
    if columns.shape[1] != len(known[title][0]):
        raise BadInputError(
            f"{title} has {columns.shape[1]} feature column(s), but the model was trained on "
            f"{len(known[title][0])}. Give the same features."
        )
    if not np.isfinite(columns.sum(dtype=np.float64)):
        raise BadInputError(f"Features of {title} hold NaN or infinity. Fill those values.")
    return np.array(known[title], np.float32)


class Inputs:
    def __init__(
        self, graph: HeteroGraph, schema: dict[str, Any], target: str, train: Known
    ) -> None:
        self.graph, self.train = graph, train
        self.offset, self._target = graph.offsets[target], target
        self._columns = {
            t: node_columns(t, nodes, schema["features"].get(t, {}))
            for t, nodes in graph.nodes.items()
        }
        self._scalings = {t: _checked(c, schema["nodes"], t) for t, c in self._columns.items()}
        self._numbers = {node_type: number for number, node_type in enumerate(schema["nodes"])}
        self._places = np.full(graph.num_nodes(target), -1)
        self._places[train.rows] = np.arange(len(train.rows))
        widths = [len(scaling[0]) for scaling in schema["edges"].values()]
        self._edge_width, self._typed = sum(widths), len(schema["kinds"]) > 1
        firsts = dict(zip(schema["edges"], np.cumsum([0, *widths]), strict=False))
        links, self._kinds, self._edge_features = [], [], []
        for key, backwards in graph.directions():
            columns = edge_columns(graph.relations[key])
            columns = _standardised(columns, _checked(columns, schema["edges"], _title(key)))
            if (title := _title(key, backwards)) not in schema["kinds"]:
                raise BadInputError(f"The model was trained with {key[1]} directed. Keep it so.")
            src, dst = map(graph.span, ends(key, backwards))
            for matrix in _incoming(graph, key, backwards, columns.shape[1] > 0):
                links.append(Links(key[1], matrix, dst, src, weighted=False))
                self._kinds.append(schema["kinds"].index(title))
                self._edge_features.append((columns, firsts[_title(key)]))
        self.sampler = NeighbourSampler(links)

    def pieces(self, nodes: np.ndarray, visible: np.ndarray | None) -> list[Piece]:
        """The input of some node indices. `visible` is true for the training labels to show."""
        pieces = []
        for node_type, columns in self._columns.items():
            span, scaling = self.graph.span(node_type), self._scalings[node_type]
            positions = np.flatnonzero((nodes >= span.start) & (nodes < span.stop))
            for part in slices(len(positions), NODES_PER_BLOCK):
                rows, labels = nodes[positions[part]] - span.start, None
                if visible is not None and node_type == self._target and len(visible):
                    places = self._places[rows]
                    labels = self.train.labels[places] & ((places >= 0) & visible[places])[:, None]
                features: Callable[[], Any] = partial(_rows, columns, rows, scaling)
                pieces.append(Piece(self._numbers[node_type], positions[part], features, labels))
        return pieces

    def _edges(self, sample: Sample, sources: np.ndarray, counts: tuple[int, int]) -> Edges:
        features = None
        if self._edge_width:
            features = np.zeros((len(sources), self._edge_width), np.float32)
            for number, (columns, first) in enumerate(self._edge_features):
                if columns.shape[1]:
                    own = sample.links == number
                    rows = self.sampler.links[number].matrix.data[sample.entries[own]]
                    features[own, first : first + columns.shape[1]] = columns[rows]
        kinds = np.array(self._kinds)[sample.links] if self._typed else None
        return Edges.of(sample.owners, sources, counts, kinds, features)

    @cached_property
    def whole(self) -> Edges:
        count = self.graph.num_nodes()
        sample = self.sampler.sample(np.arange(count), -1, 0)
        return self._edges(sample, sample.neighbours, (count, count))

    def block(self, nodes: np.ndarray, fan_out: FanOut, seed: int, hop: int) -> tuple[Any, Edges]:
        """Distinct nodes and then their other sampled neighbours, with the edges among them."""
        sample = self.sampler.sample(nodes, fan_out, seed, hop)
        distinct, numbers = np.unique(np.append(nodes, sample.neighbours), return_inverse=True)
        places = np.full(len(distinct), -1)
        places[numbers[: len(nodes)]] = np.arange(len(nodes))
        others = places < 0
        places[others] = np.arange(len(nodes), len(distinct))
        edges = self._edges(sample, places[numbers[len(nodes) :]], (len(nodes), len(distinct)))
        return np.append(nodes, distinct[others]), edges

    def blocks(self, nodes: np.ndarray, fan_outs: Sequence[FanOut], seed: int) -> tuple[Any, Any]:
        """The nodes to read, and each layer's edges, from the first layer on."""
        blocks = []
        for hop, fan_out in enumerate(fan_outs):
            nodes, edges = self.block(nodes, fan_out, seed, hop)
            blocks.append(edges)
        return nodes, blocks[::-1]

    def batches(self, nodes: np.ndarray) -> Iterator[np.ndarray]:
        """`nodes` in runs whose whole neighbourhoods are of a modest size."""
        costs = np.ones(self.graph.num_nodes(), np.int64)
        for links in self.sampler.links:
            costs[links.rows] += np.diff(links.matrix.indptr)
        runs = np.cumsum(costs[nodes]) // _EDGES_PER_BATCH
        yield from filter(len, np.split(nodes, np.flatnonzero(np.diff(runs)) + 1))


def _rows(columns: Any, rows: np.ndarray, scaling: np.ndarray) -> Any:
    return _standardised(columns[rows], scaling)


def _incoming(graph: HeteroGraph, key: RelationKey, backwards: bool, numbered: bool) -> list[Any]:
    """Receivers by senders. If `numbered`, entries hold their edge's place in the relation."""
    relation = graph.relations[key]
    if not numbered:
        return [graph.follow(key, not backwards)]
    matrix = relation.matrix
    matrix = sparse.csr_array((np.arange(matrix.nnz), matrix.indices, matrix.indptr), matrix.shape)
    if key[0] == key[2] and relation.symmetry:
        return [matrix, matrix.T.tocsr()]
    return [matrix if backwards else matrix.T.tocsr()]
