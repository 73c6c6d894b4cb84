"""From what a user names as `path` to tables."""

import glob
import os
from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgl_hin.core.errors import BadInputError
from pgl_hin.core.log import logger
from pgl_hin.graph.ids import TEXT
from pgl_hin.io.dialect import Column, Wanted, normal
from pgl_hin.io.formats import from_frame, read_file
from pgl_hin.io.specs import Source
from pgl_hin.io.table import Table


class NoRowsError(BadInputError):
    """A table has no data rows, or none that its `where` asks for."""


def files_of(pattern: str | os.PathLike[str]) -> list[Path]:
    """A file, a folder's files, or a glob's. Markers such as `_SUCCESS` and `.crc` are no data."""
    path = Path(pattern).expanduser()
    if path.exists() and not path.is_dir():
        return [path]
    if path.is_dir():
        found = list(_parts(path))
    else:
        # Brackets in the name of a folder that exists are no pattern.
        base = next(parent for parent in path.absolute().parents if parent.is_dir())
        rest = str(path.absolute().relative_to(base))
        found = [base / name for name in glob.glob(rest, root_dir=base, recursive=True)]
    if not (files := sorted(entry for entry in found if entry.is_file())):
        raise BadInputError(
            f"No file at {path}. Check the path; in a YAML file it is relative to that file."
        )
    return files


def _parts(folder: Path) -> Iterator[Path]:
    """A folder's files, and those of its partitions, which are named like `day=2024-03-01`."""
    for entry in folder.iterdir():
        if entry.name.startswith(("_", ".")):
            continue
        if entry.is_dir() and "=" not in entry.name:
            raise BadInputError(
                f"{folder} holds the folder {entry.name}, whose files may or may not be part of "
                f"the table. Set path to {folder / '*'} without them, or {folder / '**'} with them."
            )
        yield from _parts(entry) if entry.is_dir() else [entry]


def _with_partitions(table: Table, path: Path) -> Table:
    """Add a column for each `name=value` among the folders directly above the file."""
    for folder in takewhile(lambda folder: "=" in folder.name, path.parents):
        name, value = map(unquote, folder.name.split("=", 1))
        if table.names and name not in table.names:
            cell = pa.scalar(None if value == "__HIVE_DEFAULT_PARTITION__" else value, TEXT)
            column = pa.chunked_array([pa.repeat(cell, len(table))])
            table = replace(table, names=[*table.names, name], columns=[*table.columns, column])
    return table


def read_tables(spec: Source, wanted: Wanted) -> list[Table]:
    """The source's tables. Parts may be empty, but not all of them."""
    tables = []
    wanted = replace(wanted, others=[*wanted.others, *(column for column, _ in spec.where)])
    for item in spec.path if isinstance(spec.path, list | tuple) else [spec.path]:
        if isinstance(item, str | os.PathLike):
            tables += [_with_partitions(read_file(p, spec, wanted), p) for p in files_of(item)]
        else:
            tables.append(from_frame(item))
    if not any(map(len, tables)):
        source = tables[0].source if tables else "The list of files"
        raise NoRowsError(
            f"{source} is empty: it has no data rows. Check that it is the right one."
        )
    tables = [replace(table, spec=spec) for table in tables if len(table)]
    tables = [_in_order_of(tables[0], table, spec.header) for table in tables]
    for column, values in spec.where:
        tables = _filtered(tables, column, values)
    return tables


def _in_order_of(first: Table, part: Table, header: bool | None) -> Table:
    """Parts that name the same columns may order them otherwise."""
    ours, theirs = ([normal(name) for name in table.names or []] for table in (part, first))
    if ours != theirs and len(set(ours)) == len(ours) and sorted(ours) == sorted(theirs):
        return replace(
            part, names=first.names, columns=[part.columns[ours.index(n)] for n in theirs]
        )
    if header and theirs and not set(ours) & set(theirs):
        raise BadInputError(
            f"{part.source}: its first row ({', '.join(part.names or []):.60}) is not the header "
            f"of {first.source}. Give every part that header, or list this one as its own table."
        )
    return part


def _filtered(tables: list[Table], column: Column, values: list[str]) -> list[Table]:
    """The rows that have one of the values. A 5 also stands for the 5.0 that pandas writes."""
    spellings = pa.array([*values, *(f"{value}.0" for value in values if value.isdigit())], TEXT)
    kept = []
    for table in tables:
        if len(rows := np.flatnonzero(np.asarray(pc.is_in(table.text(column), spellings)))):
            kept.append(table.take(rows))
    if not kept:
        error = tables[0].error(
            0,
            f"column {column} is {tables[0].text(column)[0].as_py()!r:.40} here, and no row has "
            f"{' or '.join(values)}. Check `where`.",
        )
        raise NoRowsError(str(error))
    found = {cell for table in kept for cell in pc.unique(table.text(column)).to_pylist()}
    if absent := [value for value in values if found.isdisjoint((value, f"{value}.0"))]:
        logger.warning(f"Warning: no row of {kept[0].source} has {absent[0]!r}. Check `where`.")
    return kept
