"""Checks a table's first and last rows against the rest of the graph, which one file cannot do."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgl_hin.core.errors import InputError
from pgl_hin.graph.ids import as_text, chained
from pgl_hin.io.dialect import Column
from pgl_hin.io.table import Table

_TOY_ROWS = 5  # so few rows may well share no id
_FOOTER = re.compile(r"((grand |sub)?totals?|sum|[合总小]计)\W?|```|\(\d+ rows\)", re.IGNORECASE)
_EITHER = "could be a header or data: {}. Set header: true or header: false."


@dataclass
class Mention:
    """A column of ids, or of labels."""

    kind: object
    table: Table
    column: Column

    @cached_property
    def values(self) -> pa.ChunkedArray:
        return self.table.ids(self.column)


class Mentions:
    """Where each id occurs. Rows that may be headers do not vouch for each other."""

    def __init__(self) -> None:
        self._sure: defaultdict[object, list[pa.ChunkedArray]] = defaultdict(list)
        self._tables: list[Sequence[Mention]] = []

    def vouch(self, node_type: str, ids: pa.Array) -> None:
        self._sure[node_type].append(as_text(ids))

    def add(self, *columns: Mention) -> None:
        """The columns of one table."""
        self._tables.append(columns)
        for each in columns:
            self._sure[each.kind].append(each.values[int(each.table.may_have_header) :])

    def _count(self, kind: object, few: pa.ChunkedArray) -> np.ndarray:
        known = few.combine_chunks()
        places = np.asarray(pc.index_in(chained(self._sure[kind]), known).drop_null())
        return np.bincount(places, minlength=len(known))[np.asarray(pc.index_in(known, known))]

    def _most(self, columns: Sequence[Mention], rows: slice) -> np.ndarray:
        return np.asarray(np.max([self._count(c.kind, c.values[rows]) for c in columns], axis=0))

    def check(self) -> None:
        """Only a row that looks odd costs a search."""
        while self._tables:
            columns = self._tables.pop(0)
            table, last = columns[0].table, len(columns[0].table) - 1
            if table.may_have_header and last > 0:
                first, *others = self._most(columns, slice(_TOY_ROWS))
                if not first and (last >= _TOY_ROWS or np.mean(np.array(others) > 1) >= 0.5):
                    cells = ", ".join(str(column[0].as_py()) for column in table.columns)
                    cause = "it names nothing that occurs elsewhere"
                    raise table.error(0, f"{cells!r:.80} {_EITHER.format(cause)}")
            for each in columns if table.header_may_be_data else ():
                if self._count(each.kind, as_text([title := table.title(each.column)]))[0]:
                    cause = f"{title!r:.40} also occurs in another row"
                    raise InputError(f"{table.source}: its first row {_EITHER.format(cause)}")
            word = columns[0].values[last].as_py() if last > 0 else ""
            if _FOOTER.fullmatch(word) and self._most(columns, slice(last, None))[0] == 1:
                raise table.error(
                    last, f"{word!r} looks like a total or footer. Remove that row, or move it up."
                )
