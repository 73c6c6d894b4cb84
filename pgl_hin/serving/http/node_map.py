"""The explorer's map: a sample of the nodes in the plane, and a place for any other node."""

import numpy as np

from pgl_hin.base import Embedding, Labeller, Model
from pgl_hin.base.cache import Cache
from pgl_hin.base.scores import unit_rows
from pgl_hin.core.errors import BadInputError, unknown
from pgl_hin.evaluation import colouring
from pgl_hin.evaluation.projection import project
from pgl_hin.serving.http import explorer_schemas as schemas
from pgl_hin.serving.http.service import class_names

MOST_POINTS = 2500
_PREDICTION = "model:prediction"


class NodeMap:
    """Maps a model's vectors or, for a model that labels, its probabilities."""

    def __init__(self, model: Model) -> None:
        self._model, self._graph = model, model.graph_
        self._vectors: dict[str, np.ndarray] = {}
        if isinstance(model, Embedding):
            self._vectors = model.embeddings_
        elif isinstance(model, Labeller):
            self._vectors = model.probabilities_
        self._samples = Cache()
        # A cache builds one value at a time, and PCA should not wait for t-SNE.
        self._points = {"pca": Cache(), "tsne": Cache()}

    def options(self) -> schemas.MapOptions | None:
        """What the map can show, with the most telling colouring first."""
        if not self._vectors:
            return None
        colors = colouring.colourings(self._graph, list(self._vectors))
        if isinstance(self._model, Labeller):
            colors.insert(0, _PREDICTION)
        elif len(colors) > 1:
            colors.insert(0, colors.pop(1))
        choices = [
            schemas.Choice(value=color, title="prediction" if color == _PREDICTION else color)
            for color in colors
        ]
        return schemas.MapOptions(types=list(self._vectors), colors=choices)

    def _sample(self, node_type: str | None) -> tuple[dict[str, np.ndarray], int]:
        """The rows to show of one type or of all, and the number that they were drawn from."""
        if not self._vectors:
            raise BadInputError(f"{self._model.name} has no vectors, so there is no map.")
        if node_type is not None and node_type not in self._vectors:
            raise unknown("node type with vectors", node_type, self._vectors)

        def draw() -> tuple[dict[str, np.ndarray], int]:
            node_types = self._vectors if node_type is None else [node_type]
            usable = {t: np.flatnonzero(self._vectors[t].any(axis=1)) for t in node_types}
            sample, room, random = dict(usable), MOST_POINTS, np.random.default_rng(0)
            # The types share the points equally, and a small one leaves its rest to the others.
            for done, each in enumerate(sorted(usable, key=lambda each: len(usable[each]))):
                size = min(len(usable[each]), room // (len(usable) - done))
                sample[each] = np.sort(random.choice(usable[each], size, replace=False))
                room -= size
            return sample, sum(map(len, usable.values()))

        return self._samples.get(node_type, draw)

    def _vectors_of(self, sample: dict[str, np.ndarray]) -> np.ndarray:
        return np.vstack([self._vectors[node_type][rows] for node_type, rows in sample.items()])

    def _layout(self, method: schemas.Method, node_type: str | None) -> np.ndarray:
        sample, _ = self._sample(node_type)

        def lay_out() -> np.ndarray:
            return project(self._vectors_of(sample), method).astype(float).round(4)

        return self._points[method].get(node_type, lay_out)

    def _groups(self, sample: dict[str, np.ndarray], color: str) -> colouring.Groups:
        if color == _PREDICTION and isinstance(self._model, Labeller):
            likeliest = self._vectors_of(sample).argmax(axis=1).tolist()
            names = class_names(self._model)
            return colouring.largest_groups([names[column] for column in likeliest])
        # The types that are not shown take part, so that a column which only they have is known.
        nobody = dict.fromkeys(self._vectors, np.empty(0, int))
        return colouring.groups_of(self._graph, nobody | sample, color)

    def points(self, method: schemas.Method, node_type: str | None, color: str) -> schemas.Map:
        """The sample's nodes, each with its place and its group."""
        sample, total = self._sample(node_type)
        groups = self._groups(sample, color)
        nodes = [
            node for t, rows in sample.items() for node in schemas.nodes_at(self._graph, t, rows)
        ]
        layout = self._layout(method, node_type).tolist()
        points = [
            schemas.Point(**dict(node), x=x, y=y, group=group)
            for node, (x, y), group in zip(nodes, layout, groups.members.tolist(), strict=True)
        ]
        return schemas.Map(
            points=points, groups=groups.names, is_ordered=groups.is_ordered, total=total
        )

    def places(self, request: schemas.PlacesRequest) -> schemas.Places:
        """A node outside the sample is put at the sampled node with the nearest vector."""
        sample, _ = self._sample(request.type)
        layout = self._layout(request.method, request.type)
        sampled = unit_rows(self._vectors_of(sample))
        starts = dict(zip(sample, np.cumsum([0, *map(len, sample.values())]), strict=False))

        def place(node: schemas.NodeKey) -> schemas.Place | None:
            if node.type not in sample:
                return None
            [row] = self._graph.rows(node.type, [node.id])
            if not (vector := self._vectors[node.type][row]).any():
                return None
            own = starts[node.type] + np.flatnonzero(sample[node.type] == row)
            x, y = layout[own[0] if len(own) else np.argmax(sampled @ vector)]
            return schemas.Place(x=x, y=y)

        return schemas.Places(places=list(map(place, request.nodes)))
