"""From what a user names as `path` to tables."""

import glob
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgl_hin.core.errors import InputError
from pgl_hin.graph.ids import TEXT, as_text
from pgl_hin.io.delimited import read_delimited
from pgl_hin.io.dialect import Column, Wanted, normal
from pgl_hin.io.specs import Source
from pgl_hin.io.table import Table


def files_of(pattern: str | os.PathLike[str]) -> list[Path]:
    """A file, a folder's files, or a glob's. Markers such as `_SUCCESS` and `.crc` are no data."""
    path = Path(pattern).expanduser()
    if path.exists() and not path.is_dir():
        return [path]
    if path.is_dir():
        found = [entry for entry in path.iterdir() if not entry.name.startswith(("_", "."))]
    else:
        # Brackets in the name of a folder that exists are no pattern.
        base = next(parent for parent in path.absolute().parents if parent.is_dir())
        rest = str(path.absolute().relative_to(base))
        found = [base / name for name in glob.glob(rest, root_dir=base, recursive=True)]
    if not (files := sorted(entry for entry in found if entry.is_file())):
        raise InputError(
            f"No file at {path}. Check the path; in a YAML file it is relative to that file."
        )
    return files


def read_tables(spec: Source, wanted: Wanted) -> list[Table]:
    """The source's tables. Parts may be empty, but not all of them."""
    tables = []
    if spec.where:
        wanted = replace(wanted, others=[*wanted.others, spec.where[0]])
    for item in spec.path if isinstance(spec.path, list | tuple) else [spec.path]:
        if isinstance(item, str | os.PathLike):
            tables += [_read_file(path, spec, wanted) for path in files_of(item)]
        else:
            tables.append(_from_frame(item))
    if not any(map(len, tables)):
        source = tables[0].source if tables else "The list of files"
        raise InputError(f"{source} is empty: it has no data rows. Check that it is the right one.")
    tables = [table for table in tables if len(table)]
    tables = [_in_order_of(tables[0], table, spec.header) for table in tables]
    return _filtered(tables, *spec.where) if spec.where else tables


def _in_order_of(first: Table, part: Table, header: bool | None) -> Table:
    """Parts that name the same columns may order them otherwise."""
    ours, theirs = ([normal(name) for name in table.names or []] for table in (part, first))
    if ours != theirs and len(set(ours)) == len(ours) and sorted(ours) == sorted(theirs):
        return replace(
            part, names=first.names, columns=[part.columns[ours.index(n)] for n in theirs]
        )
    if header and not set(ours) & set(theirs):
        raise InputError(
            f"{part.source}: its first row ({', '.join(part.names or []):.60}) is not the header "
            f"of {first.source}. Give every part that header, or list this one as its own table."
        )
    return part


def _filtered(tables: list[Table], column: Column, values: list[str]) -> list[Table]:
    matches = (np.asarray(pc.is_in(table.text(column), pa.array(values, TEXT))) for table in tables)
    kept = [t.take(np.flatnonzero(m)) for t, m in zip(tables, matches, strict=True) if m.any()]
    if not kept:
        raise tables[0].error(
            0,
            f"column {column} is {tables[0].text(column)[0].as_py()!r:.40} here, and no row has "
            f"{' or '.join(values)}. Check `where`.",
        )
    return kept


def _read_file(path: Path, spec: Source, wanted: Wanted) -> Table:
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".json", ".jsonl", ".zip", ".mtx"):
        raise InputError(f"{path} is not a delimited table. Save it as CSV, TSV or Parquet.")
    try:
        if path.suffix.lower() not in (".parquet", ".pq"):
            return read_delimited(path, spec, wanted)
        import pyarrow.parquet

        table = pyarrow.parquet.ParquetFile(path).read()
        return Table(str(path), table.column_names, table.columns, "Parquet")
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"Cannot read {path}: {error}. Check that the file is whole.") from error


def _from_frame(frame: Any) -> Table:
    if isinstance(frame, Table):
        return frame
    if hasattr(frame, "iloc"):  # by column, since pandas allows a column of mixed kinds
        if named := [name for name in frame.index.names if name not in (None, *frame.columns)]:
            frame = frame.reset_index(named)  # as after `groupby`
        columns = [_pandas_column(values) for _, values in frame.items()]
        return Table("data frame", [str(name) for name in frame.columns], columns, "pandas")
    try:
        table = pa.table(frame)
    except (TypeError, ValueError) as error:
        raise InputError(f"Expected a path or a data frame, got {frame!r:.60}.") from error
    return Table("data frame", table.column_names, table.columns, "Arrow")


def _pandas_column(values: Any) -> pa.ChunkedArray:
    try:
        return pa.chunked_array(pa.array(values))
    except (pa.ArrowException, OverflowError):
        return as_text(values)
