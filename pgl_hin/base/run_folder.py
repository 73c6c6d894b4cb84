"""What a run folder holds, apart from the graph: the model's description and the run's files."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from pgl_hin.base.removed import REMOVED, Removed
from pgl_hin.core import storage
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.storage import JsonObject
from pgl_hin.graph import HeteroGraph, store

DESCRIPTION = "model.json"
CONFIG, METRICS, HELD_OUT = "config.yaml", "metrics.json", "held_out.arrow"
UPDATES = "updates"
"""The key of `metrics.json` that counts the updates. A run that had none lacks it."""
_LARGEST_UNMAPPED = 1 << 20


def _contents_of(path: Path) -> bytes | pa.Buffer:
    """Test edges can be large, so they are mapped. Windows could not replace a mapped file."""
    if path.stat().st_size <= _LARGEST_UNMAPPED:
        return path.read_bytes()
    with pa.memory_map(str(path)) as file:
        return file.read_buffer()


@dataclass
class RunFiles:
    """The files that belong to one training of a model: its config, metrics and test edges."""

    contents: dict[str, bytes | pa.Buffer] = field(default_factory=dict)
    """Each file by name. They are mapped or in memory, so they outlive the folder."""
    folder: Path | None = None
    """The data folder that the model was last read from or written to. A later save deletes it."""

    def damage_reported(self) -> AbstractContextManager[None]:
        """A context for parsing one of the files, which loading the model does not do."""
        return storage.damage_reported(self.folder or Path())

    def saved_with(
        self, more: Mapping[str, bytes], path: storage.PathLike, graph: HeteroGraph
    ) -> dict[str, bytes | pa.Buffer]:
        """The files to save into `path` beside `graph`. Nodes that were removed there stay out."""
        files = {**self.contents, **more}
        if REMOVED not in more and (removed := Removed.of_folder(path)):
            removed.require_absent(graph, path)
            files |= (removed | Removed.in_files(self.contents)).as_files()
        return files

    def replace(self, name: str, content: bytes) -> None:
        """Change one of the files, here and in the folder, without saving the model again."""
        assert self.folder is not None
        self.contents[name] = content
        storage.rewrite_file(self.folder, name, content)


@dataclass
class StoredModel:
    """A model as its run folder describes it. `Model._migrate` edits one that is out of date."""

    version: int
    """The format version that the folder was written in."""
    folder: Path
    name: str
    settings: JsonObject
    """The keywords that the model is built with."""
    node_types: list[str]
    results: JsonObject
    """The JSON results by name. An array result that is put here is not looked for in a file."""
    graph: HeteroGraph
    files: RunFiles

    @classmethod
    def read(cls, contents: storage.Contents) -> "StoredModel":
        folder = contents.folder
        if contents.kind != "model":
            raise BadInputError(
                f"{folder.parent} holds a {contents.kind}, not a trained model. Give a run folder."
            )
        described = storage.read_json(folder / DESCRIPTION)
        files = {name: _contents_of(folder / name) for name in contents.files}
        return cls(
            version=contents.version,
            folder=folder,
            name=described["name"],
            settings=described["settings"],
            node_types=described["node_types"],
            results=described["results"],
            graph=HeteroGraph(*store.read_graph(folder)),
            files=RunFiles(files, folder.absolute()),
        )

    def arrays(self, result: str) -> dict[str, np.ndarray]:
        """Map a result that has a row for each node, by node type."""
        arrays = {}
        for number, node_type in enumerate(self.node_types):
            arrays[node_type] = storage.map_array(self.folder / f"{result}{number}.npy")
            if len(arrays[node_type]) != self.graph.num_nodes(node_type):
                raise ValueError(f"{result} does not fit the {node_type} nodes")
        return arrays

    def table(self, result: str) -> np.ndarray:
        """Map a result that is a single array."""
        return storage.map_array(self.folder / f"{result}.npy")
