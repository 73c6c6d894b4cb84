"""What UniMP reads of each node: its own data, its degrees, its place and propagated inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np

from pgl_hin.base.labeller import Known
from pgl_hin.core import storage
from pgl_hin.core.distributed import world
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.runtime import serial_blas
from pgl_hin.features import NodeEncoder, fit_encoders, place_in_graph
from pgl_hin.features.directions import Direction
from pgl_hin.features.paths import Propagator
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.nodes import Matrix, Nodes
from pgl_hin.models.unimp.filling import FILLED, carried_over, without_filled
from pgl_hin.models.unimp.propagation import Block, Propagation, with_fixed_signs
from pgl_hin.models.unimp.scaling import Scaling, StandardisedFeatures, scaling_of, standardised

_DESCRIPTION = "inputs.json"
_PLACE = "place"
# The lengths of these vectors, beside other columns whose entries are of about size 1.
_PLACE_LENGTH, _PROPAGATED_LENGTH = 4.0, 8.0


@dataclass(frozen=True)
class NodeInputs:
    """All that was learnt about the inputs before the network trained."""

    encoders: Mapping[str, NodeEncoder | StandardisedFeatures]
    degrees: Mapping[str, Mapping[str, Scaling]] = field(default_factory=dict)
    """For each type, the scaling of its log degree in each direction that reaches it."""
    places: Mapping[str, np.ndarray] = field(default_factory=dict)
    """For each type, a vector for each node's place in the graph."""
    propagation: Propagation | None = None

    @classmethod
    def fit(
        cls,
        graph: HeteroGraph,
        directions: Sequence[Direction],
        features: Sequence[str] | None,
        place_size: int,
        seed: int,
        threads: int | None,
    ) -> "NodeInputs":
        """Everything but the propagated inputs, which need the labels."""
        encoders = fit_encoders(without_filled(graph), features)
        for node_type, nodes in graph.nodes.items():
            if FILLED in nodes.features:
                names = [*encoders[node_type].feature_widths, FILLED]
                encoders[node_type] = NodeEncoder.fit(node_type, nodes, names)
        degrees: dict[str, dict[str, Scaling]] = {node_type: {} for node_type in graph.nodes}
        for direction in directions:
            degrees[direction.dst][direction.title] = scaling_of(_log_degrees(graph, direction))
        places = {}
        if place_size and graph.num_edges():
            vectors = graph.by_index(place_in_graph(graph, place_size, seed, threads))
            world().broadcast(vectors := with_fixed_signs(vectors))
            places = graph.by_type(vectors)
        return cls(encoders, degrees, places)

    def propagating(
        self, graph: HeteroGraph, propagator: Propagator, train: Known, width: int, seed: int
    ) -> "NodeInputs":
        """A copy that also gives the labelled type `width` propagated columns at most."""
        propagation = Propagation.fit(propagator, self._data(graph), train, width, seed)
        for array in (*propagation.reductions, *propagation.projections):
            world().broadcast(array)  # Ranks on unlike processors would round differently.
        return replace(self, propagation=propagation)

    def moved(self, graph: HeteroGraph, old: HeteroGraph) -> "NodeInputs":
        """For an updated graph, in which a new node takes the mean place of its neighbours."""
        return replace(self, places=carried_over(self.places, old, graph))

    def widths(self) -> list[int]:
        """The number of input columns of each type, in the order of `encoders`."""
        widths = []
        for node_type, encoder in self.encoders.items():
            width = encoder.width + len(self.degrees.get(node_type, ()))
            if self._reads_its_place(node_type):
                width += self.places[node_type].shape[1]
            if self.propagation and node_type == self.propagation.target:
                width += self.propagation.width
            widths.append(max(width, 1))  # Paddle has no empty weight matrix.
        return widths

    def propagated(self, graph: HeteroGraph, propagator: Propagator) -> np.ndarray:
        """The propagated columns of the labelled type. There may be none."""
        if self.propagation is None:
            return np.empty((propagator.count, 0), np.float32)
        with serial_blas():  # As in `fit`, so that the same graph gives the same bits.
            vectors = self.propagation.vectors(propagator, self._data(graph))
        vectors *= np.float32(_PROPAGATED_LENGTH)
        return vectors

    def matrices(
        self, graph: HeteroGraph, directions: Sequence[Direction], propagated: np.ndarray
    ) -> dict[str, list[Matrix]]:
        """For each type, its input columns in a few matrices. Words and categories are sparse."""
        present = {direction.title: direction for direction in directions}
        matrices = {}
        for node_type, nodes in graph.nodes.items():
            if node_type not in self.encoders:
                raise BadInputError(
                    f"The model was trained without {node_type}. Leave it out, or train again."
                )
            dense = [np.empty((len(nodes), 0), np.float32)]
            for title, scaling in self.degrees.get(node_type, {}).items():
                degrees = np.zeros((len(nodes), 1), np.float32)
                if title in present:
                    degrees = _log_degrees(graph, present[title])
                dense.append(standardised(degrees, scaling, title))
            if self._reads_its_place(node_type):
                dense.append(self.places[node_type] * np.float32(_PLACE_LENGTH))
            parts = [*_own_columns(self.encoders[node_type], nodes), np.hstack(dense)]
            if self.propagation and node_type == self.propagation.target:
                parts.append(propagated)
            matrices[node_type] = [part for part in parts if part.shape[1]]
        return matrices

    def _reads_its_place(self, node_type: str) -> bool:
        """A type with data of its own gets places only through the propagated inputs."""
        return node_type in self.places and not self.encoders[node_type].width

    def _data(self, graph: HeteroGraph) -> dict[str, dict[str, Matrix]]:
        data: dict[str, dict[str, Matrix]] = {}
        for node_type, nodes in graph.nodes.items():
            encoder = self.encoders.get(node_type)
            data[node_type] = encoder.blocks(nodes) if isinstance(encoder, NodeEncoder) else {}
            if node_type in self.places:
                data[node_type][_PLACE] = self.places[node_type]
        return data

    def write(self, folder: Path) -> None:
        described: dict[str, object] = {
            "encoders": {node_type: asdict(each) for node_type, each in self.encoders.items()},
            "degrees": self.degrees,
            "places": list(self.places),
            "propagation": None,
        }
        arrays = {"place": list(self.places.values())}
        if propagation := self.propagation:
            described["propagation"] = {"target": propagation.target, "blocks": propagation.blocks}
            arrays |= {"reduction": propagation.reductions, "projection": propagation.projections}
        storage.write_json(folder / _DESCRIPTION, described)
        for name, several in arrays.items():
            for number, array in enumerate(several):
                np.save(folder / f"{name}{number}.npy", array)

    @classmethod
    def read(cls, folder: Path) -> "NodeInputs":
        def arrays(name: str, count: int) -> list[np.ndarray]:
            return [storage.map_array(folder / f"{name}{number}.npy") for number in range(count)]

        described = storage.read_json(folder / _DESCRIPTION)
        encoders = {
            node_type: StandardisedFeatures(**each)
            if "scaling" in each
            else NodeEncoder.from_json(each)
            for node_type, each in described["encoders"].items()
        }
        placed = described["places"]
        places = dict(zip(placed, arrays("place", len(placed)), strict=True))
        propagation = None
        if stored := described["propagation"]:
            blocks = [Block(tuple(path), *source) for path, *source in stored["blocks"]]
            sources = {(block.node_type, block.kind) for block in blocks}
            maps = arrays("reduction", len(sources)), arrays("projection", len(blocks))
            propagation = Propagation(stored["target"], blocks, *maps)
        return cls(encoders, described["degrees"], places, propagation)


def _own_columns(encoder: NodeEncoder | StandardisedFeatures, nodes: Nodes) -> list[Matrix]:
    """Numbers stand apart from words and categories, because dropout is only for the latter."""
    matrix = encoder.matrix(nodes)
    if isinstance(matrix, np.ndarray) or not isinstance(encoder, NodeEncoder):
        return [matrix]
    numbers = encoder.numbers.width if encoder.numbers else 0
    return [matrix[:, :numbers].toarray(), matrix[:, numbers:]]


def _log_degrees(graph: HeteroGraph, direction: Direction) -> np.ndarray:
    """Attention averages over the neighbours, so by itself it cannot count them."""
    return np.log1p(np.diff(direction.opposite.edges(graph).indptr), dtype=np.float32)[:, None]
