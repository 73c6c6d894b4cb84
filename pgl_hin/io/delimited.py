"""Reads a delimited text file into a `Table` of strings."""

import codecs
import csv
import io
import lzma
import mmap
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import islice
from pathlib import Path
from statistics import mode
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from pgl_hin.core.errors import BadInputError
from pgl_hin.graph.ids import TEXT, first_blank
from pgl_hin.io import dialect
from pgl_hin.io.dialect import Wanted
from pgl_hin.io.header import find_named_row, is_header, lacks_name_for_row_numbers, usual_names
from pgl_hin.io.specs import Source
from pgl_hin.io.table import Table
from pgl_hin.io.text import for_arrow_threads

MAX_ROW_BYTES = 1 << 23
_SAMPLE_ROWS = 200
CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4", ".xz": "xz"}
_COMMENTS = re.compile(rb"(?:[ \t]*(?:[#%]+(?:[ \t][^\r\n]*)?|sep=.)?(?:\r\n|\n|\r))*")

Data = bytes | mmap.mmap
_Fit = Literal["exact", "ragged", "prose"]


@dataclass
class _Text:
    """A file's UTF-8 bytes, and how they divide into cells."""

    source: str
    data: Data
    sep: str = "\t"
    quoted: bool = True

    def lines(self, start: int) -> Iterator[str]:
        stream = pa.BufferReader(memoryview(self.data)[start:])
        return io.TextIOWrapper(stream, encoding="utf-8", newline="")

    def rows(self, start: int) -> Iterator[tuple[int, list[str]]]:
        """The rows from a byte offset on, with their line numbers, counting from 0."""
        above = len(self.data[:start].splitlines())
        line = 0
        try:
            for line, cells in dialect.records(self.lines(start), self.sep, self.quoted):
                yield above + line, cells
        except csv.Error as error:
            raise BadInputError(
                f"{self.source}, after line {above + line + 1}: {error}. Shorten that cell."
            ) from error

    def offset(self, line: int) -> int:
        return sum(len(text.encode()) for text in islice(self.lines(0), line))

    def has(self, part: str) -> bool:
        # Looking for one byte is many times faster, and mostly settles it.
        wanted = part.encode()
        return self.data.find(wanted[-1:]) >= 0 and self.data.find(wanted) >= 0

    def as_scalar(self, start: int = 0) -> pa.Array:
        bounds = pa.py_buffer(np.array([start, len(self.data)], np.int64))
        return pa.LargeStringArray.from_buffers(1, bounds, pa.py_buffer(self.data))


def load_text(path: Path, encoding: str) -> Data:
    """The file's content, unpacked, as UTF-8."""
    data: Data
    if (codec := CODECS.get(path.suffix.lower())) == "xz":
        data = lzma.decompress(path.read_bytes())
    elif codec:
        data = pa.input_stream(path, compression=codec).read()
    elif path.stat().st_size > MAX_ROW_BYTES:
        with path.open("rb") as file:
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    else:
        data = path.read_bytes()
    is_ascii = np.frombuffer(data, np.uint8).max(initial=0) < 128
    remedy = "Name its encoding with the `encoding:` key, such as gbk, latin-1 or utf-16."
    if not (is_ascii and codecs.lookup(encoding).name == "utf-8"):
        try:
            data = str(data, encoding).replace("\ufeff", "").encode()
        except UnicodeDecodeError as error:
            line = data[: error.start].count(b"\n") + 1
            raise BadInputError(
                f"{path}, line {line}: the text is not {encoding}. {remedy}"
            ) from None
    if data.find(b"\0") >= 0:
        if 10 * data[:4096].count(0) > len(data[:4096]):
            raise BadInputError(f"{path} is not {encoding} text. {remedy}")
        data = data[:].replace(b"\0", b"")  # Fixed-width exports pad their cells with these.
    return data


def _settle_quoting(text: _Text, start: int) -> None:
    """Quotes enclose cells only if they do so throughout: a title may just open with one."""
    if not text.has('"'):
        text.quoted = False
        return
    sep, first = (re.escape(part).replace("\\\t", "\t") for part in (text.sep, text.sep[0]))
    is_csv = text.sep in ",;"
    # Outside CSV, quotes around both a line end and a separator are two unrelated ones.
    inside = '(?:[^"]|"")*' if is_csv else rf'(?:(?:[^"\r\n]|"")*|(?:[^"{first}]|"")*)'
    plain = (
        rf"[^{first}\r\n]" if len(text.sep) == 1 else rf"(?:[^{first}\r\n]|{first}[^{first}\r\n])"
    )
    cell = rf' *(?:"{inside}" *|[^" {first}\r\n]{plain}*)?'
    whole = rf"^(?:{cell}(?:{sep}|[\r\n]))*"
    content = text.as_scalar(start)
    text.quoted = pc.match_substring_regex(content, f"{whole}{cell}$")[0].as_py()
    if is_csv and not text.quoted:
        sound = pc.extract_regex(content, f"(?P<sound>{whole})")[0]["sound"].as_py()
        line = len((text.data[:start] + sound.encode() + b".").splitlines())
        raise BadInputError(
            f"{text.source}, line {line}: a quoted cell is not closed where it ends. "
            'Close the quote, and double any " inside it.'
        )


def _parse_regular(text: _Text, start: int, width: int) -> list[pa.ChunkedArray] | None:
    """All rows by Arrow's parallel parser; None unless every row has `width` cells."""
    if (text.sep == " " and (text.has("  ") or text.has("\t"))) or (
        text.quoted and text.sep != " " and text.has(f'{text.sep} "')
    ):
        return None
    body, sep = memoryview(text.data)[start:], text.sep
    if len(sep.encode()) > 1:
        body, sep = memoryview(bytes(body).replace(sep.encode(), b"\x1f")), dialect.STAND_IN
    names = [str(column) for column in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            for_arrow_threads(body),
            pyarrow.csv.ReadOptions(column_names=names, block_size=MAX_ROW_BYTES),
            pyarrow.csv.ParseOptions(
                delimiter=sep, quote_char=text.quoted and '"', newlines_in_values=text.quoted
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, TEXT), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    columns = table.columns
    if text.has(" ") or text.has("\xa0") or (text.sep != "\t" and text.has("\t")):
        columns = [pc.utf8_trim_whitespace(column) for column in columns]
    if first_blank(columns[0]) is not None:
        kept = reduce(pc.or_, (pc.not_equal(column, "") for column in columns))
        columns = [column.filter(kept) for column in columns]
    return list(columns)


def _parse_irregular(text: _Text, start: int, width: int, fit: _Fit) -> list[pa.ChunkedArray]:
    """Row by row. Only empty cells at the end of a row may make it longer than the others."""
    rows, parts = text.rows(start), []
    while batch := list(islice(rows, 1 << 16)):
        for line, cells in batch:
            if fit == "prose" and len(cells) > width:
                cells[width - 1 :] = [" ".join(cells[width - 1 :])]
            if fit == "exact" and not dialect.filled(cells) <= width <= len(cells):
                raise dialect.ambiguous(
                    f"{text.source}, line {line + 1}",
                    f"{len(cells)} cell(s) where the table has {width}. Correct the row, quote "
                    f"values that hold {text.sep!r}, or set sep. Set `format: adjacency` for a "
                    "node and its neighbours on each line, `ragged: true` to count columns from "
                    "the left, or skip_rows to pass over a title.",
                    [cells for _, cells in islice(text.rows(0), 4)],
                )
            cells[:] = (cells + [""] * width)[:width]
        parts.append([pa.array(c, TEXT) for c in zip(*(cells for _, cells in batch), strict=True)])
    return [pa.chunked_array([part[column] for part in parts], TEXT) for column in range(width)]


def read_delimited(source: str, data: Data, spec: Source, wanted: Wanted) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
    text = _Text(source, data)
    start = text.offset(spec.skip_rows)
    start += _COMMENTS.match(text.data[start : start + (1 << 16)]).end()  # type: ignore[union-attr]
    head = list(islice((line for line in text.lines(start) if line.strip()), _SAMPLE_ROWS))
    sep = spec.sep or (dialect.find_separator(head, source) if head else None)
    if sep == " " and not spec.sep and [*wanted.keys, *wanted.others] == [0]:
        sep = None  # This is a plain list of ids, which may hold spaces.
    text.sep = sep or "\t"
    _settle_quoting(text, start)
    if not (sample := list(islice(text.rows(start), _SAMPLE_ROWS))):
        return Table(source, None, [], "empty")
    rows = [cells for _, cells in sample]
    if spec.header is not False and lacks_name_for_row_numbers(rows):
        rows[0].insert(0, "")
    top = None if spec.header is False else find_named_row(rows, wanted, source)
    headed = spec.header if top is None else True
    if headed is None:
        headed = is_header(rows, wanted)
    names = rows[top or 0] if headed else None
    body = sample[(top or 0) + bool(names) :]
    if names and body and all(re.fullmatch("--+", cell) for cell in body[0][1]):
        body = body[1:]  # SQL clients draw a rule below the header.
    if not body:
        return Table(source, names, [], "empty")

    fit: _Fit = "ragged" if spec.ragged else "exact"
    start = text.offset(body[0][0])
    if names:
        width = dialect.filled(names)
    elif sep == " " and isinstance(wanted.prose, int) and wanted.prose == max(wanted.others):
        width, fit = wanted.prose + 1, "prose"
    else:
        width = min(max(map(dialect.filled, rows)), mode(map(len, rows)))
    columns = _parse_regular(text, start, max(width, len(body[0][1]))) or []
    while len(columns) > width and not pc.any(pc.not_equal(columns[-1], "")).as_py():
        columns.pop()  # Every row ends in a separator.
    if not columns or (len(columns) > width and (names or fit == "prose")):
        if fit == "ragged" and not names:
            width = max(len(cells) for _, cells in text.rows(start))
        columns = _parse_irregular(text, start, width, fit)

    def locate(row: int) -> str:
        return f"line {next(islice(text.rows(start), row, None))[0] + 1}"

    notes = [f"{dialect.SEPARATORS.get(sep, repr(sep))}-separated" if sep else "one column"]
    notes.append(f"header {', '.join(names):.80}" if names else "no header")
    if skipped := sample[top or 0][0]:
        notes.append(f"{skipped} line(s) above it skipped")
    table = Table(source, names and names[:width], columns, "; ".join(notes), locate)
    if not names:
        return replace(table, may_have_header=headed is None)
    unusual = spec.header is None and not wanted.names and not usual_names(names, wanted)
    return _without_repeated_header(replace(table, header_may_be_data=unusual), names)


def _without_repeated_header(table: Table, names: list[str]) -> Table:
    """Files that were joined end to end repeat their header."""
    if len(names) < 2:
        return table
    same = reduce(pc.and_, (pc.equal(c, n) for c, n in zip(table.columns, names, strict=False)))
    return table.take(np.flatnonzero(~np.asarray(same))) if pc.any(same).as_py() else table
