"""Dates and times of day, as seconds since 1970."""

from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgl_hin.graph.ids import TEXT, first_blank
from pgl_hin.io.dialect import Column
from pgl_hin.io.table import Converter, Table, all_match, floats

_DAYS = [mark.join(order) for order in ("Ymd", "dmY", "mdY") for mark in ("/%", "-%", ".%")]
_DAYS += ["d %b %Y", "d-%b-%Y", "b %d, %Y", "b %d %Y", "Y年%m月%d日"]
_DAYS += ["a, %d %b %Y"]
_CLOCKS = ["", " %H:%M", " %I:%M %p", " %I:%M:%S %p"]
_CLOCKS += [f" %H:%M:%S{zone}" for zone in ("", " UTC", " GMT", " %z")]
_MISSING = "the time is missing. Fill it or remove the row."
_YEAR_1000 = -30_610_224_000  # An earlier date comes from a year of two digits.


def read_times(table: Table, column: Column, time_format: str | None) -> np.ndarray:
    """Numbers as they are. Dates must follow one spelling, and only one may fit."""
    values = table.cells(column)
    if values.type == TEXT and (blank := first_blank(values)) is not None:
        raise table.error(blank, _MISSING)
    if time_format:
        remedy = f"does not follow time_format {time_format!r}. Correct one of them."
        seconds = table.converted(column, table.text(column), _parser([time_format]), remedy)
    elif not pa.types.is_temporal(values.type) and floats(values[:1]) is not None:
        seconds = table.numbers(column)
    elif (iso := _iso(values)) is not None:
        seconds = iso
    else:
        seconds = _spelled(table, column)
    for row in np.flatnonzero(~np.isfinite(seconds))[:1]:
        raise table.error(int(row), _MISSING)
    return seconds


def _iso(values: pa.ChunkedArray) -> np.ndarray | None:
    try:
        zoned = all_match(values[:1].cast(pa.string()), r":.*(Z|[+-]\d\d(:?\d\d)?)$")
        moments = values.cast(pa.timestamp("ns", "UTC" if zoned else None))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None
    return np.asarray(moments.cast(pa.int64())) / 1e9


def _parser(formats: list[str]) -> Converter:
    def parse(text: pa.ChunkedArray) -> np.ndarray | None:
        readings = (pc.strptime(text, spelling, "s", error_is_null=True) for spelling in formats)
        moments = pc.coalesce(*(reading.cast(pa.timestamp("s")) for reading in readings))
        seconds = np.asarray(moments.cast(pa.int64()), np.float64)
        # Arrow takes 31 February for 3 March, so Python checks the dates that may have run over.
        late = pc.match_substring_regex(text, r"(^|\D)(29|30|31)(\D|$)")
        suspects = pc.unique(text.filter(pc.and_(late, pc.less_equal(pc.day(moments), 3))))
        if not all(_exists(date, formats) for date in suspects.to_pylist()):
            return None
        return seconds if np.all(seconds >= _YEAR_1000) else None

    return parse


def _exists(date: str, formats: list[str]) -> bool:
    for spelling in formats:
        try:
            datetime.strptime(date, spelling)
        except ValueError as error:
            # Any other complaint is about the spelling, which Arrow has accepted.
            if "range" in str(error):
                return False
    return True


def _spelled(table: Table, column: Column) -> np.ndarray:
    text = table.text(column).fill_null("")
    parsers = {f"%{day}": _parser([f"%{day}{clock}" for clock in _CLOCKS]) for day in _DAYS}
    likely = {day: parse for day, parse in parsers.items() if parse(text[:1]) is not None}
    readings = {day: got for day, parse in likely.items() if (got := parse(text)) is not None}
    if len(readings) > 1:
        raise table.ambiguous(
            f"dates such as {text[0].as_py()} fit both {' and '.join(readings)}. Set time_format."
        )
    if readings:
        return readings.popitem()[1]
    remedy = "is no date like the others, or like 2024-12-31. Correct it, or set time_format."
    return table.converted(column, text, next(iter(likely.values()), _iso), remedy)
