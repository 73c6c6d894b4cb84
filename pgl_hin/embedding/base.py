"""What every model that yields vectors offers."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from typing_extensions import Self

from pgl_hin import storage
from pgl_hin.errors import InputError
from pgl_hin.graph import HeteroGraph, store
from pgl_hin.settings import build, values_of


class Embedding:
    """After `fit`: `graph_`, and per node type `embeddings_` and `reached_`, in row order.

    A node that training never reached has a vector of zeros and is false in `reached_`.
    """

    name: ClassVar[str]
    saved_arrays: ClassVar[tuple[str, ...]] = ("embeddings_", "reached_")
    """Result attributes that map a node type to an array with a row per node."""
    saved_values: ClassVar[tuple[str, ...]] = ()
    """Result attributes that are stored as JSON."""

    def __post_init__(self) -> None:
        self.graph_: HeteroGraph
        self.embeddings_: dict[str, np.ndarray]
        self.reached_: dict[str, np.ndarray]

    def fit(self, graph: Any) -> Self:
        raise NotImplementedError

    def training_summary(self) -> dict[str, Any]:
        """Figures about the finished training, for `metrics.json`."""
        return {"unreached": {t: int((~reached).sum()) for t, reached in self.reached_.items()}}

    def _require_fit(self) -> None:
        if not hasattr(self, "embeddings_"):
            raise InputError(f"This {type(self).__name__} is not trained. Call fit first.")

    def most_similar(
        self, ids: Any, k: int = 10, node_type: str | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each id, the `k` other nodes of its type with the highest cosine: `(ids, scores)`.

        `node_type` defaults to the type where walks start. Unreached nodes are never answers.
        """
        self._require_fit()
        node_type = node_type or next(iter(self.embeddings_))
        queries = self.graph_.rows(node_type, ids)
        if node_type not in self.embeddings_:
            raise InputError(f"No {node_type} has a vector. Train with walks that keep that type.")
        vectors, reached = self.embeddings_[node_type], self.reached_[node_type]
        if len(lost := queries[~reached[queries]]):
            missing = self.graph_.ids(node_type)[lost[0]]
            raise InputError(f"No walk reached {node_type} {missing!r}, so it has no vector.")
        if k < 1:
            raise InputError(f"k must be 1 or more, not {k}.")
        k = min(k, int(reached.sum()) - 1)
        lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors)) + ~reached
        rows, scores = np.empty((len(queries), k), int), np.empty((len(queries), k), np.float32)
        for i, query in enumerate(queries):
            cosines = vectors @ vectors[query] / (lengths * lengths[query])
            cosines[~reached] = cosines[query] = -np.inf
            best = np.argpartition(-cosines, k)[:k]
            rows[i] = best[np.argsort(-cosines[best], kind="stable")]
            scores[i] = cosines[rows[i]]
        return self.graph_.ids(node_type)[rows], scores

    def save(self, path: storage.PathLike, files: Mapping[str, bytes] | None = None) -> None:
        """Write a run folder with the graph and the results; `files` go beside its manifest."""
        self._require_fit()
        with storage.writing(path, "model", files) as folder:
            store.write_graph(folder, self.graph_.nodes, self.graph_.relations)
            for attribute in self.saved_arrays:
                for number, node_type in enumerate(self.embeddings_):
                    np.save(
                        folder / f"{attribute}{number}.npy", getattr(self, attribute)[node_type]
                    )
            described = {
                "name": self.name,
                "settings": values_of(self),
                "node_types": list(self.embeddings_),
                "results": {attribute: getattr(self, attribute) for attribute in self.saved_values},
            }
            storage.write_json(folder / "model.json", described)

    @classmethod
    def read(cls, folder: Path, described: dict[str, Any]) -> Self:
        """Memory-map what `save` wrote to `folder`."""
        model = build(cls, described["settings"], str(folder))
        model.graph_ = HeteroGraph(*store.read_graph(folder))
        for attribute in cls.saved_arrays:
            arrays = {}
            for number, node_type in enumerate(described["node_types"]):
                arrays[node_type] = storage.map_array(folder / f"{attribute}{number}.npy")
                if len(arrays[node_type]) != model.graph_.num_nodes(node_type):
                    raise ValueError(f"{attribute} does not fit the {node_type} nodes")
            setattr(model, attribute, arrays)
        for attribute in cls.saved_values:
            setattr(model, attribute, described["results"][attribute])
        return model
