"""Reads a delimited text file into a `Table` of strings."""

import codecs
import csv
import io
import mmap
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from pgl_hin.core.errors import InputError
from pgl_hin.graph.ids import TEXT, first_blank
from pgl_hin.io import dialect
from pgl_hin.io.dialect import Wanted
from pgl_hin.io.header import find_header, is_plain, lacks_name_for_row_numbers
from pgl_hin.io.specs import Source
from pgl_hin.io.table import Table

MAX_ROW_BYTES = 1 << 23
_SAMPLE_ROWS = 200
_COMPRESSED = (".gz", ".bz2", ".zst", ".lz4")
_COMMENTS = re.compile(rb"(?:[ \t]*(?:[#%]+(?:[ \t][^\r\n]*)?|sep=.)?(?:\r\n|\n|\r))*")

Data = bytes | mmap.mmap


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
            raise InputError(
                f"{self.source}, after line {above + line + 1}: {error}. Shorten that cell."
            ) from error

    def offset(self, line: int) -> int:
        return sum(len(text.encode()) for text in islice(self.lines(0), line))

    def has(self, part: str) -> bool:
        return self.data.find(part.encode()) >= 0

    def as_scalar(self, start: int = 0) -> pa.Array:
        bounds = pa.py_buffer(np.array([start, len(self.data)], np.int64))
        return pa.LargeStringArray.from_buffers(1, bounds, pa.py_buffer(self.data))


def _load(path: Path, encoding: str) -> _Text:
    data: Data
    if path.suffix.lower() in _COMPRESSED:
        codec = {".gz": "gzip", ".zst": "zstd"}.get(path.suffix.lower(), path.suffix.lower()[1:])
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
            raise InputError(f"{path}, line {line}: the text is not {encoding}. {remedy}") from None
    if data.find(b"\0") >= 0:
        if 10 * data[:4096].count(0) > len(data[:4096]):
            raise InputError(f"{path} is not {encoding} text. {remedy}")
        data = data[:].replace(b"\0", b"")  # padding, or letters lost in an earlier conversion
    return _Text(str(path), data)


def _settle_quoting(text: _Text, start: int) -> None:
    """Quotes enclose cells only if they do so throughout: a title may just open with one."""
    if not text.has('"'):
        text.quoted = False
        return
    sep, first = (
        re.escape(text.sep).replace("\\\t", "\t"),
        re.escape(text.sep[0]).replace("\\\t", "\t"),
    )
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
        raise InputError(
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
            pa.py_buffer(body),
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


def _parse_irregular(text: _Text, start: int, width: int, wanted: Wanted) -> list[pa.ChunkedArray]:
    """Row by row: short rows are padded, and long ones refused."""
    rows, parts = text.rows(start), []
    while batch := list(islice(rows, 1 << 16)):
        for line, cells in batch:
            if len(cells) == width:
                continue
            if dialect.filled(cells) > width and not wanted.ragged:
                if text.sep != " " or wanted.prose is None:
                    raise InputError(
                        f"{text.source}, line {line + 1}: {dialect.filled(cells)} cells where the "
                        f"table has {width}. Quote any value that holds {text.sep!r}, or set sep."
                    )
                cells[width - 1] = " ".join(cells[width - 1 :])
            cells[:] = (cells + [""] * width)[:width]
        parts.append([pa.array(c, TEXT) for c in zip(*(cells for _, cells in batch), strict=True)])
    return [pa.chunked_array([part[column] for part in parts], TEXT) for column in range(width)]


def read_delimited(path: Path, spec: Source, wanted: Wanted) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
    text = _load(path, spec.encoding or "utf-8")
    start = text.offset(spec.skip_rows)
    start += _COMMENTS.match(text.data[start : start + (1 << 16)]).end()  # type: ignore[union-attr]
    head = list(islice((line for line in text.lines(start) if line.strip()), _SAMPLE_ROWS))
    sep = spec.sep or (dialect.find_separator(head, text.source) if head else None)
    if sep == " " and not spec.sep and [*wanted.keys, *wanted.others] == [0]:
        sep = None  # a plain list of ids, which may hold spaces
    text.sep = sep or "\t"
    _settle_quoting(text, start)
    sample = list(islice(text.rows(start), _SAMPLE_ROWS))
    if sample and spec.header is not False and lacks_name_for_row_numbers([c for _, c in sample]):
        sample[0][1].insert(0, "")
    if sample and sample[0][1][0] == "Unnamed: 0":  # pandas' row numbers, saved a second time
        sample[0][1][0] = ""
    header = find_header(sample, wanted, spec.header, text.source) if sample else None
    names = None if header is None else sample[header][1]
    body = sample if header is None else sample[header + 1 :]
    if names and body and all(re.fullmatch("--+", cell) for cell in body[0][1]):
        body = body[1:]  # SQL clients rule the header off
    if not body:
        return Table(text.source, names, [], "empty")
    start = text.offset(body[0][0])

    widths = Counter(len(cells) for _, cells in body)
    width = max(widths) if wanted.ragged else widths.most_common(1)[0][0]
    if names:
        width = max(width, len(names)) if wanted.ragged else len(names)
    elif sep == " " and isinstance(wanted.prose, int) and wanted.prose >= max(wanted.others):  # type: ignore[operator]
        width = wanted.prose + 1
    else:
        needed = [
            column + 1 for column in (*wanted.keys, *wanted.others) if isinstance(column, int)
        ]
        width = max(width, min(max(widths), max(needed, default=0)))
    columns = _parse_regular(text, start, width) or _parse_irregular(text, start, width, wanted)

    def locate(row: int) -> str:
        return f"line {next(islice(text.rows(start), row, None))[0] + 1}"

    notes = [f"{dialect.SEPARATORS.get(sep, repr(sep))}-separated" if sep else "one column"]
    notes.append(f"header {', '.join(names):.80}" if names else "no header")
    if skipped := (sample[0] if header is None else sample[header])[0]:
        notes.append(f"{skipped} line(s) above it skipped")
    top = [cells for _, cells in sample[header or 0 :]]
    doubt = spec.header is None and not is_plain(top, wanted, as_header=bool(names))
    doubts = doubt and not names, doubt and bool(names)
    table = Table(text.source, names, columns, "; ".join(notes), locate, *doubts)
    return _without_repeated_header(table, names) if names else table


def _without_repeated_header(table: Table, names: list[str]) -> Table:
    """Files that were joined end to end repeat their header."""
    if len(names) < 2:
        return table
    same = reduce(pc.and_, (pc.equal(c, n) for c, n in zip(table.columns, names, strict=False)))
    return table.take(np.flatnonzero(~np.asarray(same))) if pc.any(same).as_py() else table
