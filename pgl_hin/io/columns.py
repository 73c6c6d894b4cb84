"""Which columns a table is read by, where the user names none."""

import re
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow.compute as pc
from pyarrow import types

from pgl_hin.io.dialect import Column, normal
from pgl_hin.io.table import Table, all_match, floats

_ROW_NUMBERS = re.compile(r"(unnamed\d+|indexlevel\d+)?")  # As pandas and R name them.
_EDGE_FACTS = ("weight", "rating", "score", "time", "timestamp", "date")
_AMOUNTS = ("w", "value", "count", "quantity", "amount", "price", "stars", "year", "label")
_DATE = r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})([ T]|$)"
_UNIX_TIMES = 6e8, 2**31  # From 1989 to 2038.
_SOURCES, _TARGETS = (
    ("source", "src", "from", "head"),
    ("target", "dst", "to", "tail", "destination"),
)
_LABELS = ("label", "labels", "class", "category", "group")
_FEW_ROWS, _COUNTED_ROWS = 5, 200_000


def id_column(table: Table, likely: Sequence[str]) -> int:
    """The column with one of the likely names, or else the first."""
    named = _named(table, likely)
    return next(iter(_free(table)), 0) if named is None else named


def edge_columns(table: Table, src: str, dst: str, taken: Sequence[Column]) -> list[int]:
    ends = [_named(table, [node_type]) if src != dst else None for node_type in (src, dst)]
    if None in ends:
        # One of these names is not enough, since `source` or `target` alone may mean anything.
        generic = [_named(table, _SOURCES), _named(table, _TARGETS)]
        ends = ends if None in generic else generic
    facts = [at for at, name in enumerate(table.names or []) if normal(name) in _EDGE_FACTS]
    others = {*facts, *map(table.position, taken)}
    free = [position for position in _free(table) if position not in others]
    return _pair(table, ends, free, _holds_no_ids)


def label_columns(table: Table, id_names: Sequence[str]) -> list[int]:
    named = [_named(table, id_names), _named(table, _LABELS)]
    return _pair(table, named, _free(table), _holds_names)


def _named(table: Table, words: Sequence[str]) -> int | None:
    names = [normal(name) for name in table.names or []]
    for word in map(normal, words):
        found = [position for position, name in enumerate(names) if name in (word, f"{word}id")]
        if len(found) > 1:
            raise table.ambiguous(f"two columns are named after {word}. Set `columns` or `id`.")
        if found:
            return found[0]
    return None


def _free(table: Table) -> list[int]:
    names = table.names or ["column"] * len(table.columns)
    return [at for at, name in enumerate(names) if not _ROW_NUMBERS.fullmatch(normal(name))]


def _pair(
    table: Table,
    named: list[int | None],
    free: list[int],
    is_ruled_out: Callable[[Table, int, list[int]], bool],
) -> list[int]:
    """Give the first free columns to the roles that no name settled, if no other could be meant."""
    spare = [position for position in free if position not in named]
    if len(spare) < named.count(None):
        problem = f"its {len(table.columns)} column(s) ({table.note}) hold no pair of ids."
        raise table.ambiguous(f"{problem} Check the file, or set sep or `columns`.")
    chosen = [spare.pop(0) if position is None else position for position in named]
    if spare and None in named:
        top = table.take(np.arange(min(len(table), _COUNTED_ROWS)))
        if not all(is_ruled_out(top, position, chosen) for position in spare):
            raise table.ambiguous(
                f"it has {len(table.columns)} columns, and more than one pair of them could be "
                "meant. Name the two, as `columns: [first, second]`. For a node and its neighbours "
                "on each line, set `format: adjacency`."
            )
    return chosen


def _distinct(table: Table, position: int) -> int:
    return int(pc.count_distinct(table.split(position)[0].text(position)).as_py())


def _holds_names(table: Table, position: int, chosen: list[int]) -> bool:
    """As the last of `id, label, name` does, where the names are about as many as the ids."""
    ids, labels, others = (_distinct(table, at) for at in (*chosen, position))
    return len(table.columns) == 3 and 2 * labels <= min(ids, others)


def _holds_no_ids(table: Table, position: int, ends: list[int]) -> bool:
    """Whether a column only describes the edges, as amounts, times and conditions do."""
    cells = table.columns[position]
    is_condition = position in [table.position(column) for column, _ in table.spec.where]
    if is_condition or normal(table.title(position)) in _AMOUNTS or types.is_temporal(cells.type):
        return True
    if types.is_nested(cells.type):
        return False
    if len(table) > _FEW_ROWS and _distinct(table, position) == 1:
        return True
    if (numbers := floats(cells)) is None:
        return all_match(table.text(position), _DATE)
    if np.any(numbers % 1 > 0) or _UNIX_TIMES[0] < numbers.min() <= numbers.max() < _UNIX_TIMES[1]:
        return True
    # Ratings have fewer values than either end. A first column without repeats may number the rows.
    first, second, own = (_distinct(table, at) for at in (*ends, position))
    return not table.names and own < min(first, second) and first < len(table)
