"""Rows on standard output or in a file: as an aligned table, TSV or JSON Lines."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa

from pgl_hin.core import storage
from pgl_hin.core.text_table import aligned
from pgl_hin.graph.ids import TEXT
from pgl_hin.io.text import joined_cells, text_bytes, tsv_cells


def _tsv(columns: Sequence[pa.Array]) -> memoryview:
    cells = [tsv_cells(c) if c.type == TEXT else c.cast(TEXT) for c in columns]
    rows = joined_cells([column.fill_null("") for column in cells], "\t")
    return text_bytes(joined_cells([rows, "\n"], ""))


@contextmanager
def _opened(path: storage.PathLike | None) -> Iterator[Callable[[bytes | memoryview], object]]:
    if path is None:
        yield lambda data: print(str(data, "utf-8"), end="", flush=True)
    else:
        with storage.replacing(path) as temporary, temporary.open("wb") as file:
            yield file.write


def write_rows(batches: Iterable[pa.RecordBatch], form: str, path: storage.PathLike | None) -> None:
    with _opened(path) as write:
        for number, batch in enumerate(batches):
            if form == "tsv":
                if number == 0:
                    write(_tsv([pa.array([name], TEXT) for name in batch.schema.names]))
                write(_tsv(batch.columns))
            elif form == "jsonl":
                encode = json.JSONEncoder(ensure_ascii=False).encode
                write("".join(f"{encode(row)}\n" for row in batch.to_pylist()).encode())
            else:
                rows = zip(*(column.to_pylist() for column in batch.columns), strict=True)
                write(f"{aligned(batch.schema.names, rows)}\n".encode())
