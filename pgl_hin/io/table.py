"""A table from any source, whose errors say where the bad cell is."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgl_hin.core.errors import InputError, unknown
from pgl_hin.graph.ids import TEXT, as_text, first_blank
from pgl_hin.io.dialect import Column, normal

_WHOLE_FLOAT = r"^-?\d+\.0$"
_MANGLED = r"^(\d[.,]\d+E\+\d\d|#N/A|#NAME\?|#(DIV/0|REF|VALUE|NUM)!)$"
_SPREADSHEET_ROWS = 1 << 20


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
    """Whether it was taken for a header only because it does not look like the rows below."""

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    def error(self, row: int, problem: str) -> InputError:
        return InputError(f"{self.source}, {self.locate(row)}: {problem}")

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
            raise InputError(f"{self.source} has two columns {column!r}. Give a position instead.")
        if not found:
            raise unknown("column", column, names, self.source)
        return found[0]

    def title(self, column: Column) -> str:
        position = self.position(column)
        return self.names[position] if self.names else str(position)

    def text(self, column: Column) -> pa.ChunkedArray:
        try:
            return as_text(self.columns[self.position(column)])
        except InputError as error:
            if str(error).startswith(self.source):
                raise
            raise InputError(f"{self.source}, column {column}: {error}") from error

    def ids(self, column: Column) -> pa.ChunkedArray:
        ids = self.text(column)
        if (row := first_blank(ids)) is not None:
            raise self.error(
                row,
                f"the row is short: column {self.title(column)} has no value ({self.note}). "
                "Fill it or remove the row." + " Pass over a title with skip_rows." * (row == 0),
            )
        if len(ids) <= _SPREADSHEET_ROWS and (odd := _first_match(ids, _MANGLED)) >= 0:
            raise self.error(
                odd,
                f"{ids[odd].as_py()!r} is what a spreadsheet makes of a long number or a failed "
                "formula, not an id. Export that column again as text.",
            )
        # pandas writes a column of whole numbers this way once it has held a gap.
        if _all_match(ids[:1], _WHOLE_FLOAT) and _all_match(ids, _WHOLE_FLOAT):
            return pc.utf8_slice_codeunits(ids, 0, -2)
        return ids

    def split(self, column: Column, list_sep: str | None) -> tuple["Table", np.ndarray]:
        """A table with a row per item of the column's lists, and the row each came from."""
        position = self.position(column)
        lists = self.columns[position]
        if not pa.types.is_nested(lists.type):
            if list_sep is None:
                return self, np.arange(len(self))
            lists = pc.split_pattern(self.text(column), list_sep)
        lists = lists.combine_chunks()
        items = pc.utf8_trim_whitespace(as_text(pc.list_flatten(lists))).fill_null("")
        given = pc.not_equal(items, "")
        rows = np.asarray(pc.list_parent_indices(lists))[np.asarray(given)]
        table = self.take(rows)
        table.columns[position] = items.filter(given)
        return table, rows

    def times(self, column: Column) -> np.ndarray:
        """Numbers as they are; dates as seconds since 1970."""
        values = self.columns[self.position(column)]
        if not pa.types.is_temporal(values.type) and _floats(values[:1]) is not None:
            seconds = self.numbers(column)
        else:
            seconds = self._converted(column, values, _seconds, "is no date like 2024-12-31")
        for row in np.flatnonzero(np.isnan(seconds))[:1]:
            raise self.error(int(row), "the time is missing. Fill it or remove the row.")
        return seconds

    def numbers(self, column: Column, decimal: str = ".") -> np.ndarray:
        values = self.columns[self.position(column)]
        if decimal != "." and values.type == TEXT:
            # Swapped, so that a point (which may group thousands) is an error.
            values = pc.replace_substring(pc.replace_substring(values, ".", "?"), decimal, ".")
        return self._converted(column, values, _floats, "is no number")

    def _converted(
        self, column: Column, values: pa.ChunkedArray, convert: Callable[[Any], Any], problem: str
    ) -> np.ndarray:
        """`convert(values)`, or an error about the first cell for which that gives None."""
        if (numbers := convert(values)) is not None:
            return np.asarray(numbers)
        low, high = 0, len(values)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if convert(values[low:middle]) is None else (middle, high)
        cell = self.columns[self.position(column)][low].as_py()
        commas = 'For decimal commas, set decimal: ",". Remove any that group thousands.'
        remedy = commas if "," in str(cell) else "Correct it."
        raise self.error(low, f"{cell!r:.40} in column {self.title(column)} {problem}. {remedy}")


def _first_match(text: pa.ChunkedArray, pattern: str) -> int:
    return int(pc.index(pc.match_substring_regex(text, pattern), True).as_py())


def _all_match(text: pa.ChunkedArray, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(text, pattern)).as_py())


def _seconds(values: pa.ChunkedArray) -> np.ndarray | None:
    zoned = _all_match(as_text(values[:1]), r":.*(Z|[+-]\d\d(:?\d\d)?)$")
    try:
        moments = values.cast(pa.timestamp("ns", "UTC" if zoned else None))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None
    return None if values.null_count else np.asarray(moments.cast(pa.int64())) / 1e9


def _floats(values: pa.ChunkedArray) -> np.ndarray | None:
    try:
        return None if values.null_count else np.asarray(values.cast(pa.float64(), safe=False))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None
