"""Settles what one table leaves open, by the ids that the rest of the graph has."""

import re
from collections import defaultdict
from typing import NamedTuple
from unicodedata import is_normalized, normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgl_hin.graph.ids import TEXT, as_text, chained, is_ascii
from pgl_hin.io.dialect import Column
from pgl_hin.io.table import Table, all_match

_FEW_ROWS = 5
_COMBINING = r"[\pM\x{1100}-\x{11FF}]"  # Accents, and the letters of Korean syllables.
_FOOTER = re.compile(r"((grand |sub)?totals?|sum|[合总小]计)\W?|```|\(\d+ rows\)", re.IGNORECASE)


class Mention(NamedTuple):
    """A column of ids, whose kind is their node type, or of names or labels."""

    kind: object
    column: Column
    values: pa.ChunkedArray


class Mentions:
    """Where each id occurs. Rows that may be headers do not vouch for each other."""

    def __init__(self) -> None:
        self._sure: defaultdict[object, list[pa.ChunkedArray]] = defaultdict(list)
        self._tables: list[tuple[Table, list[Mention]]] = []

    def vouch(self, node_type: str, ids: pa.Array) -> None:
        self._sure[node_type].append(as_text(ids))

    def add(self, table: Table, *columns: tuple[object, Column]) -> list[pa.ChunkedArray]:
        """Note the id columns of a table, each with its kind, and return their values."""
        mentions = [
            Mention(kind, column, table.ids(column, isinstance(kind, str)))
            for kind, column in columns
        ]
        self._tables.append((table, mentions))
        for kind, _, values in mentions:
            self._sure[kind].append(values[int(table.may_have_header) :])
        return [mention.values for mention in mentions]

    def _counts(self, mentions: list[Mention], rows: slice) -> np.ndarray:
        """For each of a few rows, how often its most frequent id occurs."""
        counts = []
        for kind, _, values in mentions:
            few = values[rows].combine_chunks()
            places = np.asarray(pc.index_in(chained(self._sure[kind]), few).drop_null())
            counts.append(np.bincount(places, minlength=len(few))[pc.index_in(few, few)])
        return np.max(counts, axis=0)

    def check(self) -> None:
        """Refuse a first row that may be misread, a last row of totals, and ids such as 7.0."""
        while self._tables:
            table, mentions = self._tables.pop(0)
            if self._first_row_is_in_doubt(table, mentions):
                raise table.ambiguous(
                    "its first row could be a header or data. Set header: true or header: false, "
                    "and skip_rows if a title stands above it."
                )
            last = len(table) - 1
            word = mentions[0].values[last].as_py() if last > 0 else ""
            if _FOOTER.fullmatch(word) and self._counts(mentions[:1], slice(last, None))[0] == 1:
                problem = f"{word!r} looks like a total or footer. Remove that row, or move it up."
                raise table.error(last, problem)
            for kind, _, values in mentions if table.spec.ids is None else ():
                pointed = isinstance(kind, str) and all_match(values[:1], r"^-?\d+\.0$")
                if pointed and all_match(chained(self._sure[kind]), r"^-?\d+(\.0)?$"):
                    raise table.id_error(0, values[0].as_py())
                self._refuse_unicode_twins(table, kind, values)

    def _refuse_unicode_twins(self, table: Table, kind: object, values: pa.ChunkedArray) -> None:
        """An accent may be stored with its letter or after it, and no one can see which."""
        if is_ascii(values):
            return
        others = values.filter(pc.invert(pc.string_is_ascii(values)))
        apart = pc.unique(others.filter(pc.match_substring_regex(others, _COMBINING))).to_pylist()
        twins = {normalize("NFC", text): text for text in apart if not is_normalized("NFC", text)}
        for column in self._sure[kind] if twins else ():
            for twin in column.filter(pc.is_in(column, pa.array(list(twins), TEXT)))[
                :1
            ].to_pylist():
                raise table.error(
                    pc.index(values, twins[twin]).as_py(),
                    f"{twin!r:.40} occurs in two Unicode forms. Spell them alike, or set "
                    "`ids: text` to keep them apart.",
                )

    def _first_row_is_in_doubt(self, table: Table, mentions: list[Mention]) -> bool:
        if table.header_may_be_data:
            titles = [m._replace(values=as_text([table.title(m.column)])) for m in mentions]
            return bool(self._counts(titles, slice(1))[0])
        if not table.may_have_header or len(table) < 2:
            return False
        first, *others = self._counts(mentions, slice(_FEW_ROWS))
        if first or len(table) > _FEW_ROWS or max(others) > 1:
            return not first
        # So few rows may well share no id. The first must then be written like another.
        columns = ([_style(cell) for cell in m.values.to_pylist()] for m in mentions)
        return any(styles[0] not in styles[1:] for styles in columns)


def _style(cell: str) -> tuple[bool, bool, bool]:
    return any(map(str.isdigit, cell)), cell[0].isupper(), len(cell) == 1
