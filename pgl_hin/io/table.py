"""A table from any source, whose errors say where the bad cell is."""

import ast
import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgl_hin.core.errors import BadInputError, InputError, unknown
from pgl_hin.graph.ids import TEXT, as_text, first_blank, without_digits
from pgl_hin.io.dialect import MISSING_MARKS, Column, ambiguous, normal
from pgl_hin.io.specs import Source

_SPOILT = r"^(-?\d[.,]\d+[eE]\+\d\d|\\N|#N/A|#NAME\?|#(DIV/0|REF|VALUE|NUM)!)$"
_BRACKETED = r"^(\[.*\])?$"
_QUOTED = r"'(?:[^'\\]|\\.)*'" + r'|"(?:[^"\\]|\\.)*"'
_SPREADSHEET_ROWS = 1 << 20
_SAMPLE = 1000
_MOST_MARKS = 3

Converter = Callable[[pa.ChunkedArray], np.ndarray | None]
"""Gives a column's numbers, or None if a cell does not fit."""


@dataclass(frozen=True)
class Table:
    source: str
    names: list[str] | None
    columns: list[pa.ChunkedArray]
    note: str
    """How the source was understood, for the summary."""
    locate: Callable[[int], str] = lambda row: f"row {row + 1}"
    may_have_header: bool = False
    """Whether the first row was taken for data only because nothing marked it as a header."""
    header_may_be_data: bool = False
    """Whether it was taken for a header only because it has words above numbers."""
    spec: Source = field(default_factory=lambda: Source(path=None))

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    def error(self, row: int, problem: str) -> InputError:
        return BadInputError(f"{self.source}, {self.locate(row)}: {problem}")

    def ambiguous(self, question: str) -> InputError:
        rows = list(zip(*(column[:4].to_pylist() for column in self.columns[:50]), strict=True))
        return ambiguous(self.source, question, [self.names, *rows] if self.names else rows)

    def id_error(self, row: int, cell: str) -> InputError:
        return self.error(
            row,
            f"the id {cell!r:.40} may be a number that was saved with a point or an exponent. Set "
            "`ids: number` to read whole numbers, or `ids: text` to keep ids as they are written. "
            "If a spreadsheet has shortened it, export that column again as text.",
        )

    def mark_error(self, row: int, cell: str) -> InputError:
        return self.error(
            row,
            f"{cell!r:.40} could be a value, or a mark for a missing one. Set "
            f"`missing: ['{cell:.40}']` to read it as an empty cell, or `missing: []` to keep it.",
        )

    def take(self, rows: np.ndarray) -> "Table":
        return replace(
            self,
            columns=[column.take(rows) for column in self.columns],
            locate=lambda row: self.locate(int(rows[row])),
            may_have_header=self.may_have_header and rows[:1].tolist() == [0],
        )

    def position(self, column: Column) -> int:
        if isinstance(column, int):
            if column >= len(self.columns):
                raise self.error(
                    0,
                    f"found {len(self.columns)} column(s) ({self.note}), but column {column} is "
                    "needed, counting from 0. Check the file, or set sep.",
                )
            return column
        names = self.names or []
        found = [i for i, name in enumerate(names) if name == column]
        found = found or [i for i, name in enumerate(names) if normal(name) == normal(column)]
        if len(found) > 1:
            raise BadInputError(
                f"{self.source} has two columns {column!r}. Give a position instead."
            )
        if not found:
            raise unknown("column", column, names, self.source)
        return found[0]

    def title(self, column: Column) -> str:
        position = self.position(column)
        return self.names[position] if self.names else str(position)

    def cells(self, column: Column) -> pa.ChunkedArray:
        """A column as it was stored, with null for the marks that `missing` lists."""
        values = self.columns[self.position(column)]
        if not self.spec.missing or pa.types.is_nested(values.type):
            return values
        return pc.if_else(
            pc.is_in(as_text(values), pa.array(self.spec.missing, TEXT)), None, values
        )

    def text(self, column: Column) -> pa.ChunkedArray:
        values = self.cells(column)
        try:
            return as_text(values)
        except InputError as error:
            raise BadInputError(f"{self.source}, column {column}: {error}") from error

    def ids(self, column: Column, of_nodes: bool = True) -> pa.ChunkedArray:
        """A column that every row fills. `ids: number` leaves labels and names as they are."""
        as_numbers = of_nodes and self.spec.ids == "number"
        ids = self.text(column)
        if (row := first_blank(ids)) is not None:
            problem = f"column {self.title(column)} has no value ({self.note})."
            raise self.error(row, f"{problem} Fill it or remove the row.")
        if as_numbers or pa.types.is_floating(self.cells(column).type):
            numbers = self.numbers(column)
            stored = self.cells(column).type
            exact = 2**24 if stored == pa.float32() else 2**53
            lost = np.abs(numbers) >= exact
            if stored == TEXT:  # Spreadsheets shorten long numbers to six digits.
                lost |= np.asarray(_matches(ids, r"^\d[.,]\d{1,5}E\+[1-9]\d$"))
            for row in np.flatnonzero(lost)[:1].tolist():
                raise self.error(row, "this id has lost digits. Export its column again as text.")
            return as_text(numbers) if as_numbers else ids
        if self.spec.ids != "text":
            self._refuse_doubtful_ids(ids)
        return ids

    def _refuse_doubtful_ids(self, ids: pa.ChunkedArray) -> None:
        searched = ids if len(ids) <= _SPREADSHEET_ROWS else ids[:_SAMPLE]
        for cell in pc.unique(searched.filter(_matches(searched, _SPOILT))):
            row, text = pc.index(ids, cell).as_py(), cell.as_py()
            if text[0] not in "#\\":
                raise self.id_error(row, text)
            if self.spec.missing is None:
                raise self.mark_error(row, text)
        self.refuse_lists(ids)
        sample = set(ids[:_SAMPLE].to_pylist())
        # Any word among numbers may mark a missing id. Among codes, only the usual marks do.
        coded = [cell for cell in sample if any(map(str.isdigit, cell))]
        if self.spec.missing is None and len(sample) - len(coded) <= _MOST_MARKS < len(coded):
            words = pc.unique(without_digits(ids))
            for word in words.to_pylist() if len(words) <= _MOST_MARKS else ():
                if word.lower() in MISSING_MARKS or all(map(str.isdigit, coded)):
                    raise self.mark_error(pc.index(ids, word).as_py(), word)

    def refuse_lists(self, cells: pa.ChunkedArray) -> None:
        """Stop where parts of a cell also occur alone: any around a bar, or all around commas."""
        sample = set(cells[:_SAMPLE].drop_null().to_pylist()) - {""}
        has_bars = any(not sample.isdisjoint(cell.split("|")) for cell in sample if "|" in cell)
        parts = (re.split(" *[,;] *", cell) for cell in sample if "," in cell or ";" in cell)
        has_commas = any(map(sample.issuperset, parts))
        if has_bars or has_commas or (sample and all_match(cells[:_SAMPLE], _BRACKETED)):
            raise self.ambiguous("some cells look like lists. Set list_sep, or else `ids: text`.")

    def _list_sep(self, column: Column) -> str | None:
        listed = [self.position(each) for each in self.spec.list_columns]
        return self.spec.list_sep if not listed or self.position(column) in listed else None

    def split(self, column: Column) -> tuple["Table", np.ndarray]:
        """A table with a row per item of the column's lists, and the row that each came from."""
        lists, sep = self.cells(column), self._list_sep(column)
        if not _holds_lists(lists):
            if sep is None:
                return self, np.arange(len(self))
            lists = _lists(self.text(column), sep)
        lists = lists.combine_chunks()
        items = pc.utf8_trim_whitespace(as_text(pc.list_flatten(lists)))
        table = self.take(rows := np.asarray(pc.list_parent_indices(lists)))
        table.columns[self.position(column)] = items
        return table, rows

    def given(self, *columns: Column) -> tuple["Table", int]:
        """A row per item where the columns hold lists, less the rows with an empty cell.

        Also returns how many rows were left out.
        """
        table, kept, before = self, None, len(self)
        divided = 0
        for column in columns:
            is_stored_list = _holds_lists(table.cells(column))
            if is_stored_list or self._list_sep(column):
                table, rows = table.split(column)
                further_items = len(rows) - np.count_nonzero(np.diff(rows, prepend=-1))
                before += further_items
                divided += bool(further_items) and not is_stored_list
        if divided > 1 and not self.spec.list_columns:
            raise self.ambiguous(
                f"both ends hold {self.spec.list_sep!r}, which may be part of a name. Name the "
                "column or columns to split with list_columns."
            )
        for text in map(table.text, columns):
            if first_blank(text) is not None:
                present = np.asarray(pc.not_equal(text, "").fill_null(False))
                kept = present if kept is None else kept & present
        if kept is not None:
            # If the first row is left out, it may have been a title, with the header below it.
            table = replace(table.take(np.flatnonzero(kept)), may_have_header=table.may_have_header)
        return table, int(before - len(table))

    def unmarked(self, column: Column) -> pa.ChunkedArray:
        """As `cells`, with null for the usual marks too, which among numbers mean nothing else."""
        values = self.cells(column)
        if self.spec.missing == [] or values.type != TEXT:
            return values
        is_mark = pc.is_in(pc.utf8_lower(values), pa.array(MISSING_MARKS, TEXT))
        return pc.if_else(is_mark, None, values)

    def node_numbers(self, column: Column, key_for_categories: str) -> np.ndarray:
        """A column of node data, in which a mark such as `n/a` is an empty cell."""
        remedy = f" If the column holds categories, move it to `{key_for_categories}`."
        return self._numbers(column, self.unmarked(column), remedy)

    def numbers(self, column: Column) -> np.ndarray:
        """An empty cell gives NaN, True gives 1 and False gives 0."""
        return self._numbers(column, self.cells(column))

    def _numbers(
        self, column: Column, values: pa.ChunkedArray, other_remedy: str = ""
    ) -> np.ndarray:
        if self.spec.decimal == "," and values.type == TEXT:
            # The marks are swapped, so that a point (which may group thousands) is an error.
            values = pc.replace_substring(pc.replace_substring(values, ".", "?"), ",", ".")
        remedy = (
            "is no number. Correct it, or list it under `missing` if it marks a missing value. "
            'For decimal commas, set decimal: ",". Remove units and thousands separators.'
        )
        return self.converted(column, values, floats, remedy + other_remedy)

    def converted(
        self, column: Column, values: pa.ChunkedArray, convert: Converter, problem: str
    ) -> np.ndarray:
        """`convert(values)`, or an error about the first cell that does not fit."""
        if (numbers := convert(values)) is not None:
            return numbers
        low, high = 0, len(values)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if convert(values[low:middle]) is None else (middle, high)
        stored = self.columns[self.position(column)][low]
        # Python's own times have no nanoseconds.
        cell = (stored.cast(TEXT) if pa.types.is_temporal(stored.type) else stored).as_py()
        raise self.error(low, f"{cell!r:.40} in column {self.title(column)} {problem}")


def _holds_lists(values: pa.ChunkedArray) -> bool:
    return isinstance(values.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _matches(text: pa.ChunkedArray, pattern: str) -> pa.ChunkedArray:
    return pc.match_substring_regex(text, pattern)


def all_match(text: pa.ChunkedArray, pattern: str) -> bool:
    return bool(pc.all(_matches(text, pattern), min_count=0).as_py())


def _lists(text: pa.ChunkedArray, sep: str) -> pa.ChunkedArray:
    """Split each cell. Cells such as `['a', 'b']`, as Python and JSON write lists, are parsed."""
    if not all_match(text, _BRACKETED):
        return pc.split_pattern(text, sep)
    lists = []
    for cell in text.fill_null("").to_pylist():
        found = re.findall(rf"""\s*({_QUOTED}|[^{re.escape(sep)}]+)""", cell[1:-1])
        lists.append([_unquoted(item) for item in found])
    return pa.chunked_array([lists], pa.large_list(TEXT))


def _unquoted(item: str) -> str:
    if not re.fullmatch(_QUOTED, item):
        return item
    try:
        return str(json.loads(item) if item[0] == '"' else ast.literal_eval(item))
    except (ValueError, SyntaxError):
        return item[1:-1]


def floats(values: pa.ChunkedArray) -> np.ndarray | None:
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return np.asarray(values.cast(pa.float64(), safe=False))
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        text = pc.utf8_lower(values.cast(TEXT))
        for word, number in (("", "nan"), ("true", "1"), ("false", "0")):
            text = pc.if_else(pc.equal(text, word), pa.scalar(number, TEXT), text)
        return np.asarray(text.cast(pa.float64()))
    return None
