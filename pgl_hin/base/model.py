"""What every model offers: settings, `fit`, and a run folder."""

import json
from collections.abc import Mapping
from dataclasses import KW_ONLY
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from typing_extensions import Self

from pgl_hin.base.checkpoints import Checkpoints
from pgl_hin.core import storage
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.settings import Seed, Threads, build, settings, values_of
from pgl_hin.graph import HeteroGraph, as_graph, store

_DESCRIPTION = "model.json"
_NO_BEARING_ON_RESULTS = ("threads", "verbose", "device", "log_dir")


def stored_name(path: storage.PathLike) -> str:
    """The `name` of the model in a run folder."""
    if (kind := storage.stored_kind(path)) != "model":
        raise BadInputError(f"{path} holds a {kind}, not a trained model. Give a run folder.")
    with storage.reading(path) as folder:
        return str(storage.read_json(folder / _DESCRIPTION)["name"])


@settings
class Model:
    """`fit` sets `graph_` and the results, whose names end in an underscore."""

    name: ClassVar[str]
    needs_graph: ClassVar[bool] = True
    reads_node_data: ClassVar[bool] = False
    """Whether the result depends on texts, features or labels."""
    saved_arrays: ClassVar[tuple[str, ...]] = ()
    """Results that map a node type to an array with a row per node."""
    saved_tables: ClassVar[tuple[str, ...]] = ()
    """Results that are one array each."""
    saved_values: ClassVar[tuple[str, ...]] = ()
    """Results that are stored as JSON."""

    _: KW_ONLY
    seed: Seed = 0
    """In YAML, the top-level `seed` by default."""
    threads: Threads = None
    """By default, one per core. Only 1 is reproducible to the bit."""

    def fit(self, graph: Any, checkpoints: Checkpoints | None = None) -> Self:
        raise NotImplementedError

    def applied_to(self, graph: Any) -> Self:
        """A copy with the results for an updated graph, without training again."""
        raise BadInputError(f"{self.name} only knows the graph that it trained on. Train it again.")

    def _begin(self, graph: Any) -> HeteroGraph:
        """Take the graph and drop earlier results, so that a failed `fit` leaves no mixture."""
        for result in self.saved_arrays:
            vars(self).pop(result, None)
        self.graph_: HeteroGraph = as_graph(graph).copy()
        return self.graph_

    def require_trained(self) -> None:
        if not all(hasattr(self, result) for result in ("graph_", *self.saved_arrays)):
            raise BadInputError(f"This {type(self).__name__} is not trained. Call fit first.")

    def answered_types(self) -> list[str]:
        """The node types that can be asked about, the likeliest first."""
        self.require_trained()
        return list(getattr(self, self.saved_arrays[0]))

    def labels_seen(self, node_type: str) -> list[int]:
        """The rows whose labels had a say in an unsupervised model, and so score nothing."""
        return []

    def settings(self) -> dict[str, Any]:
        """The constructor's keywords, as plain values."""
        return values_of(self)

    def identity(self, graph: HeteroGraph) -> dict[str, Any]:
        """All that the result of training on `graph` depends on."""
        keywords = {k: v for k, v in self.settings().items() if k not in _NO_BEARING_ON_RESULTS}
        digest = graph.digest(self.reads_node_data)
        return {"model": self.name, "graph": digest, **json.loads(json.dumps(keywords))}

    def training_summary(self) -> dict[str, Any]:
        """Figures about the finished training, for `metrics.json`."""
        return {}

    def save(self, path: storage.PathLike, files: Mapping[str, bytes] | None = None) -> None:
        """Write a run folder with the graph and the results; `files` go beside its manifest."""
        self.require_trained()
        with storage.writing(path, "model", files) as folder:
            store.write_graph(folder, self.graph_.nodes, self.graph_.relations)
            node_types = self.answered_types()
            for result in self.saved_arrays:
                for number, node_type in enumerate(node_types):
                    np.save(folder / f"{result}{number}.npy", getattr(self, result)[node_type])
            for result in self.saved_tables:
                np.save(folder / f"{result}.npy", getattr(self, result))
            described = {
                "name": self.name,
                "settings": self.settings(),
                "node_types": node_types,
                "results": {result: getattr(self, result) for result in self.saved_values},
            }
            storage.write_json(folder / _DESCRIPTION, described)
            self._write_more(folder)

    @classmethod
    def load(cls, path: storage.PathLike) -> Self:
        """Memory-map a run folder of this model."""
        if (name := stored_name(path)) != cls.name:
            raise BadInputError(f"{path} holds a {name} model, not {cls.name}. Use that model.")
        with storage.reading(path) as folder:
            described = storage.read_json(folder / _DESCRIPTION)
            model = build(cls, described["settings"], str(folder))
            model.graph_ = HeteroGraph(*store.read_graph(folder))
            for result in cls.saved_arrays:
                arrays = {}
                for number, node_type in enumerate(described["node_types"]):
                    arrays[node_type] = storage.map_array(folder / f"{result}{number}.npy")
                    if len(arrays[node_type]) != model.graph_.num_nodes(node_type):
                        raise ValueError(f"{result} does not fit the {node_type} nodes")
                setattr(model, result, arrays)
            for result in cls.saved_tables:
                setattr(model, result, storage.map_array(folder / f"{result}.npy"))
            for result in cls.saved_values:
                setattr(model, result, described["results"][result])
            model._read_more(folder)
        return model

    def _write_more(self, folder: Path) -> None:
        """Store whatever the `saved_*` lists cannot name."""

    def _read_more(self, folder: Path) -> None:
        """The counterpart of `_write_more`."""
