"""From one file or data frame to a `Table`. Each format is read by its own library."""

import lzma
import re
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from pgl_hin.core.errors import BadInputError, InputError, unknown
from pgl_hin.graph.ids import TEXT, Values, as_text
from pgl_hin.io.delimited import CODECS, MAX_ROW_BYTES, Data, load_text, read_delimited
from pgl_hin.io.dialect import Wanted
from pgl_hin.io.specs import Source
from pgl_hin.io.table import Table, all_match
from pgl_hin.io.text import for_arrow_threads

_ENDINGS = {
    "parquet": (".parquet", ".pq"),
    "feather": (".feather", ".arrow"),
    "jsonl": (".jsonl", ".ndjson", ".json"),
    "xlsx": (".xlsx", ".xlsm", ".xls", ".ods"),
    "mtx": (".mtx",),
}


def read_file(path: Path, spec: Source, wanted: Wanted) -> Table:
    ending = (path.with_suffix("") if path.suffix.lower() in CODECS else path).suffix.lower()
    by_ending = next((kind for kind, known in _ENDINGS.items() if ending in known), "delimited")
    kind = spec.format or by_ending
    if ending == ".zip":
        raise BadInputError(f"{path} is an archive. Unpack it, and name the table that it holds.")
    try:
        if kind == "parquet":
            from pyarrow import parquet

            return _from_arrow(str(path), parquet.ParquetFile(path).read(), "Parquet")
        if kind == "feather":
            return _from_arrow(str(path), pa.ipc.open_file(path).read_all(), "Feather")
        if kind == "xlsx":
            return _read_sheet(path, spec, wanted)
        data = load_text(path, spec.encoding or "utf-8")
        if kind == "jsonl":
            return _from_arrow(str(path), _json_lines(data), "JSON Lines")
        if kind == "mtx":
            return _from_arrow(str(path), _matrix_market(data), "Matrix Market")
        if kind == "delimited":
            return read_delimited(str(path), data, spec, wanted)
        return _read_lines(str(path), data, spec)
    except InputError:
        raise
    except (OSError, ValueError, pa.ArrowException, lzma.LZMAError) as error:
        raise BadInputError(
            f"Cannot read {path} as {kind}: {error}. Check that the file is whole, or set `format`."
        ) from error


def _from_arrow(source: str, table: pa.Table, note: str) -> Table:
    return Table(source, table.column_names, table.columns, note)


def _json_lines(data: Data) -> pa.Table:
    from pyarrow import json

    if data[:100].lstrip().startswith(b"["):
        raise ValueError("it holds one JSON array, not an object on each line")
    buffer, blocks = for_arrow_threads(data), json.ReadOptions(block_size=MAX_ROW_BYTES)
    table = json.read_json(pa.BufferReader(buffer), blocks)
    # Arrow takes text that looks like a date for one, which would change such ids.
    dated = [(field.name, TEXT) for field in table.schema if pa.types.is_temporal(field.type)]
    if not dated:
        return table
    options = json.ParseOptions(explicit_schema=pa.schema(dated))
    return json.read_json(pa.BufferReader(buffer), blocks, options).select(table.column_names)


def _matrix_market(data: Data) -> pa.Table:
    from scipy import io, sparse

    entries = sparse.coo_array(io.mmread(BytesIO(data)))
    entries.eliminate_zeros()
    return pa.table({"source": entries.row + 1, "target": entries.col + 1, "weight": entries.data})


def _read_sheet(path: Path, spec: Source, wanted: Wanted) -> Table:
    """A sheet's cells go through the rules for text tables, since it may have a title, too."""
    import fastexcel

    try:
        book = fastexcel.read_excel(path)
        if spec.sheet is None and len(book.sheet_names) > 1:
            raise BadInputError(
                f"{path} has the sheets {', '.join(book.sheet_names)}. Set `sheet`."
            )
        if spec.sheet not in (None, *book.sheet_names):
            raise unknown("sheet", spec.sheet, book.sheet_names, str(path))
        sheet = book.load_sheet(spec.sheet or 0, header_row=None, skip_rows=0, dtypes="string")
    except fastexcel.FastExcelError as error:
        raise ValueError(str(error).splitlines()[0]) from error
    options = pyarrow.csv.WriteOptions(include_header=False)
    pyarrow.csv.write_csv(sheet.to_arrow(), text := BytesIO(), options)
    return read_delimited(str(path), text.getvalue(), replace(spec, sep=","), wanted)


def _read_lines(source: str, data: Data, spec: Source) -> Table:
    """Two columns: a node, and its text or the list of its neighbours."""
    skipped = spec.skip_rows + bool(spec.header)
    lines = pc.utf8_trim_whitespace(pa.array(data[:].splitlines()[skipped:], TEXT))
    numbers = np.arange(len(lines))
    if spec.format == "adjacency":
        listing = pc.and_not(pc.not_equal(lines, ""), pc.starts_with(lines, "# "))
        numbers, lines = numbers[np.asarray(listing)], lines.filter(listing)

    def locate(row: int) -> str:
        return f"line {skipped + numbers[row] + 1}"

    nodes, values = as_text(numbers), lines
    if spec.format != "lines":
        cells = _cells(lines, spec.sep, source)
        firsts = as_text(pc.utf8_trim_whitespace(pc.list_element(cells, 0)))
        values = pc.list_slice(cells, 1)
        if spec.format == "adjacency":
            nodes = firsts
        elif (row := _first_difference(firsts, as_text(pc.list_value_length(values)))) >= 0:
            problem = "it does not begin with the number of ids that follow. Check `format`."
            raise BadInputError(f"{source}, {locate(row)}: {problem}")
    return Table(source, None, [nodes, pa.chunked_array([values])], str(spec.format), locate)


def _cells(lines: pa.Array, sep: str | None, source: str) -> pa.Array:
    """A tab or a colon may set each node apart from its list, as in `7: 1 2`."""
    mark = sep or " "
    node = f"[^\t{re.escape(mark.strip() or ' ')}]+?"
    apart = f"^({node})(?::?\t *|: +|:$)([^\t]*)$"
    if mark != "\t" and all_match(lines, f"{apart}|^{node}$"):
        lines = pc.replace_substring_regex(lines, apart, rf"\1{mark}\2")
    if sep is None and (_holds(lines, "[,;]") or (_holds(lines, "\t") and _holds(lines, " "))):
        raise BadInputError(
            f"{source}: tabs, spaces, commas or semicolons could divide it. Set sep."
        )
    return pc.ascii_split_whitespace(lines) if mark == " " else pc.split_pattern(lines, mark)


def _holds(lines: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(lines, pattern)).as_py())


def _first_difference(left: pa.ChunkedArray, right: pa.ChunkedArray) -> int:
    return int(pc.index(pc.equal(left, right), False).as_py())


def from_frame(frame: Any) -> Table:
    """A pandas, Polars or Arrow frame, or a dict of columns."""
    if isinstance(frame, Table):
        return frame
    if hasattr(frame, "iloc"):  # pandas allows mixed kinds in a column, so each goes on its own.
        if named := [name for name in frame.index.names if name not in (None, *frame.columns)]:
            frame = frame.reset_index(named)
        columns = [_pandas_column(values) for _, values in frame.items()]
        return Table("data frame", [str(name) for name in frame.columns], columns, "pandas")
    try:
        return _from_arrow("data frame", pa.table(frame), "Arrow")
    except (TypeError, ValueError) as error:
        raise BadInputError(f"Expected a path or a data frame, got {frame!r:.60}.") from error


def _pandas_column(values: Values) -> pa.ChunkedArray:
    try:
        return pa.chunked_array(pa.array(values))
    except (pa.ArrowException, OverflowError):
        return as_text(values)
