"""Rows on standard output or in a file: as an aligned table, TSV or JSON Lines."""

import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa

from pgl_hin.core import storage
from pgl_hin.graph.ids import TEXT
from pgl_hin.io.text import joined_cells, text_bytes, tsv_cells


def _shown(value: object) -> str:
    if value is None:
        return ""
    text = f"{value:.4f}" if isinstance(value, float) else str(value)
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)  # names must not drive the terminal


def _width(text: str) -> int:
    """The columns that a text takes on a terminal, where a Chinese character takes two."""
    if text.isascii():
        return len(text)
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)


def aligned(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A table as lines of text, with its columns padded to one width each."""
    cells = [[_shown(value) for value in row] for row in (titles, *rows)]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    lines = []
    for row in cells:
        padded = (cell + " " * (widths[at] - _width(cell)) for at, cell in enumerate(row))
        lines.append("  ".join(padded).rstrip())
    return "\n".join(lines)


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
