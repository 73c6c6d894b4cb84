"""Vectors in other tools' formats."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgl_hin.base import Embedding
from pgl_hin.core import storage
from pgl_hin.core.errors import BadInputError, unknown
from pgl_hin.graph.ids import TEXT
from pgl_hin.io.text import escaped, joined_cells, text_bytes

_NUMBERS_PER_BLOCK = 1 << 21


@dataclass
class _Selection:
    """The nodes that have a vector, with the key that each goes by."""

    model: Embedding
    rows: dict[str, np.ndarray]
    by_name: bool

    def __len__(self) -> int:
        return sum(map(len, self.rows.values()))

    @property
    def width(self) -> int:
        return int(self.model.vectors().shape[1])

    def column(self, values: Callable[[str], pa.Array]) -> pa.Array:
        return pa.concat_arrays([values(t).take(rows) for t, rows in self.rows.items()])

    def types(self) -> pa.Array:
        kinds = np.repeat(np.arange(len(self.rows)), [len(rows) for rows in self.rows.values()])
        return pa.array(list(self.rows), TEXT).take(kinds)

    def ids(self) -> pa.Array:
        return self.column(lambda node_type: self.model.graph_.nodes[node_type].ids)

    def names(self) -> pa.Array:
        return self.column(lambda node_type: self.model.graph_.nodes[node_type].names())

    def keys(self, typed: bool) -> pa.Array:
        keys = self.names() if self.by_name else self.ids()
        if typed:
            keys = joined_cells([self.types(), keys], ":")
        if self.by_name:
            codes = np.asarray(keys.dictionary_encode().indices)
            namesakes = np.bincount(codes)[codes] > 1
            keys = pc.if_else(namesakes, joined_cells([keys, self.ids()], "#"), keys)
        return escaped(keys)

    def blocks(self) -> Iterator[tuple[slice, np.ndarray]]:
        """The vectors in pieces, each with its place among all that are written."""
        done, size = 0, max(1, _NUMBERS_PER_BLOCK // self.width)
        for node_type, rows in self.rows.items():
            for first in range(0, len(rows), size):
                vectors = self.model.embeddings_[node_type][rows[first : first + size]]
                yield slice(done, done + len(vectors)), vectors
                done += len(vectors)


def _write_rows(
    path: Path, chosen: _Selection, head: str, keys: pa.Array, gap: str, binary: bool
) -> None:
    with pa.output_stream(path) as file:
        file.write(head.encode())
        for part, vectors in chosen.blocks():
            if binary:
                # The bytes of each vector are viewed as one string, to be joined to its key.
                bounds = pa.py_buffer(np.arange(len(vectors) + 1) * 4 * chosen.width)
                rows = pa.LargeStringArray.from_buffers(len(vectors), bounds, pa.py_buffer(vectors))
            else:
                numbers = pa.array(vectors.ravel()).cast(TEXT)
                lists = pa.LargeListArray.from_arrays(
                    np.arange(len(vectors) + 1) * chosen.width, numbers
                )
                rows = pc.binary_join(lists, pa.scalar(" ", TEXT))
            file.write(text_bytes(joined_cells([keys[part], gap, rows, "\n"], "")))


def _word2vec(path: Path, chosen: _Selection, binary: bool = False) -> None:
    keys = chosen.keys(typed=len(chosen.rows) > 1)
    _write_rows(path, chosen, f"{len(chosen)} {chosen.width}\n", keys, " ", binary)


def _graph4rec(path: Path, chosen: _Selection) -> None:
    keys = chosen.keys(typed=False)
    if pc.count_distinct(keys).as_py() < len(keys):
        raise BadInputError(
            "Graph4Rec's ids are global, but these types share some. Export one type."
        )
    _write_rows(path, chosen, "", keys, "\t", binary=False)


def _parquet(path: Path, chosen: _Selection) -> None:
    import pyarrow.parquet

    nodes = pa.table({"type": chosen.types(), "id": chosen.ids(), "name": chosen.names()})
    schema = nodes.schema.append(pa.field("vector", pa.list_(pa.float32(), chosen.width)))
    with pyarrow.parquet.ParquetWriter(path, schema, use_dictionary=["type"]) as writer:
        for part, vectors in chosen.blocks():
            column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), chosen.width)
            writer.write_table(nodes[part].append_column("vector", column))


def _npy(path: Path, chosen: _Selection) -> None:
    with path.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (len(chosen), chosen.width)}
        np.lib.format.write_array_header_1_0(file, header)
        for _, vectors in chosen.blocks():
            file.write(vectors.data)


def _paddle(path: Path, chosen: _Selection) -> None:
    import paddle

    weight = np.vstack([vectors for _, vectors in chosen.blocks()])
    paddle.save({"weight": paddle.to_tensor(weight)}, str(path))


FORMATS: dict[str, tuple[str, Callable[[Path, _Selection], None]]] = {
    "word2vec": ("vectors.txt", _word2vec),
    "word2vec-binary": ("vectors.bin", lambda path, chosen: _word2vec(path, chosen, binary=True)),
    "npy": ("vectors.npy", _npy),
    "parquet": ("vectors.parquet", _parquet),
    "graph4rec": ("embedding.txt", _graph4rec),
    "paddle": ("embedding.pdparams", _paddle),
}
"""Each format's usual file name, and its writer."""


def export(
    model: Embedding,
    path: storage.PathLike,
    format: str = "word2vec",
    node_types: Sequence[str] = (),
    names: bool = False,
) -> int:
    """Write the vectors of all reached nodes to a file that other tools can read.

    Each vector has a key, which is the node's id. If several types are written, `type:` comes
    before it. White space and "%" in a key are percent-encoded. The formats that hold no keys, npy
    and paddle, get them as the lines of `<path>.keys.txt`.

    Parameters
    ----------
    model : Embedding
        A trained model that has vectors.
    path : str or Path
        The file to write. It is replaced all at once, or not at all.
    format : {"word2vec", "word2vec-binary", "npy", "parquet", "graph4rec", "paddle"}
        The layout of the file. Parquet has the columns `type`, `id`, `name` and `vector`. A
        Graph4Rec key never has a type, so the types that are written must share no id.
    node_types : sequence of str, optional
        The types to write. By default, all that have vectors.
    names : bool
        Whether keys are names instead of ids. Nodes that share a name get `name#id`.

    Returns
    -------
    int
        The number of vectors written.

    Example
    -------
    >>> import tempfile
    >>> import pgl_hin as hin
    >>> g = hin.HeteroGraph.from_edges({("user", "item"): ([1, 1, 2], ["tea", "cup", "tea"])})
    >>> model = hin.NetMF(embed_size=2, verbose=False).fit(g)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     hin.export(model, f"{folder}/items.txt", node_types=["item"])
    2
    """
    if format not in FORMATS:
        raise unknown("format", format, FORMATS)
    model.vectors()  # This refuses an untrained model, and below a type without vectors.
    if isinstance(node_types, str):
        node_types = [node_types]
    node_types = node_types or list(model.embeddings_)
    for node_type in node_types:
        model.vectors(node_type)
    chosen = _Selection(model, {t: np.flatnonzero(model.reached_[t]) for t in node_types}, names)
    with storage.replacing(path) as temporary:
        FORMATS[format][1](temporary, chosen)
        if format in ("npy", "paddle"):
            keys = chosen.keys(typed=len(chosen.rows) > 1)
            with storage.replacing(f"{path}.keys.txt") as keys_file:
                keys_file.write_bytes(text_bytes(joined_cells([keys, "\n"], "")))
    return len(chosen)
