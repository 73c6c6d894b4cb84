"""The record by which a run folder keeps removed nodes out, without holding their ids."""

import hashlib
import json
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from pgl_hin.core import storage
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.log import report
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.removing import without_nodes

REMOVED = "removed.json"
_DIGEST_BYTES, _SALT_BYTES = 12, 16


@dataclass(frozen=True)
class Removed:
    """Salted digests of ids. They recognise an id that comes again, and cannot list any.

    >>> record = Removed().adding("user", ["ann"])
    >>> record.holds("user", ["bo", "ann"]).tolist(), record.holds("item", ["ann"]).tolist()
    ([False, True], [False])
    """

    digests: Mapping[tuple[str, str], frozenset[str]] = field(default_factory=dict)
    """By node type and salt. A type has several salts only where two records were joined."""

    @classmethod
    def in_files(cls, files: Mapping[str, bytes | pa.Buffer]) -> "Removed":
        """The record among a run's files. Most runs have none, and get an empty one."""
        entries = json.loads(bytes(files.get(REMOVED, b"[]")))
        return cls({(each["type"], each["salt"]): frozenset(each["digests"]) for each in entries})

    @classmethod
    def of_folder(cls, path: storage.PathLike) -> "Removed":
        """The record of the run in `path`, if there is a run."""

        def read(contents: storage.Contents) -> Removed:
            if REMOVED not in contents.files:
                return cls()
            return cls.in_files({REMOVED: (contents.folder / REMOVED).read_bytes()})

        return storage.read(path, read) if Path(path, storage.MANIFEST).exists() else cls()

    def as_files(self) -> dict[str, bytes]:
        entries = [
            {"type": node_type, "salt": salt, "digests": sorted(digests)}
            for (node_type, salt), digests in self.digests.items()
        ]
        return {REMOVED: json.dumps(entries, indent=2).encode()}

    def __len__(self) -> int:
        return sum(map(len, self.digests.values()))

    def __or__(self, other: "Removed") -> "Removed":
        joined = dict(self.digests)
        for key, digests in other.digests.items():
            joined[key] = digests | joined.get(key, frozenset())
        return Removed(joined)

    def holds(self, node_type: str, ids: list[str]) -> np.ndarray:
        """Whether each of these ids was removed."""
        found = np.zeros(len(ids), bool)
        for salt in self._salts(node_type):
            known = self.digests[node_type, salt]
            found |= np.fromiter(map(known.__contains__, _digests(salt, ids)), bool, len(ids))
        return found

    def adding(self, node_type: str, ids: list[str]) -> "Removed":
        salt = next(iter(self._salts(node_type)), None) or secrets.token_hex(_SALT_BYTES)
        return self | Removed({(node_type, salt): frozenset(_digests(salt, ids))}) if ids else self

    def dropping(self, node_type: str, ids: list[str]) -> "Removed":
        left = dict(self.digests)
        for salt in self._salts(node_type):
            left[node_type, salt] -= frozenset(_digests(salt, ids))
        return Removed({key: digests for key, digests in left.items() if digests})

    def marks(self, graph: HeteroGraph) -> dict[str, np.ndarray]:
        """For the types that the record names, whether each node of a graph was removed."""
        return {
            node_type: self.holds(node_type, nodes.ids.to_pylist())
            for node_type, nodes in graph.nodes.items()
            if self._salts(node_type)
        }

    def kept_out_of(self, graph: HeteroGraph) -> HeteroGraph:
        """A graph that was just read, without the removed nodes that its files still hold."""
        marks = self.marks(graph)
        if found := _counted(marks):
            report(f"Left out {found}, which an update has removed. Their files still hold them.")
        return without_nodes(graph, marks)

    def require_absent(self, graph: HeteroGraph, folder: storage.PathLike) -> None:
        if found := _counted(self.marks(graph)):
            raise BadInputError(
                f"This model has {found}, which an update has removed from {folder}. Train it "
                "without them, or let them back with `update --readmit`."
            )

    def _salts(self, node_type: str) -> list[str]:
        return [salt for own_type, salt in self.digests if own_type == node_type]


def _digests(salt: str, ids: list[str]) -> Iterable[str]:
    for node in ids:
        yield hashlib.blake2b((salt + node).encode(), digest_size=_DIGEST_BYTES).hexdigest()


def _counted(marks: Mapping[str, np.ndarray]) -> str:
    return " and ".join(f"{own.sum():,} {t} node(s)" for t, own in marks.items() if own.any())
