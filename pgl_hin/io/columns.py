"""Which columns a table is read by, where the user names none."""

import re
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow.compute as pc

from pgl_hin.io.dialect import Column, normal
from pgl_hin.io.table import Table, floats

_ROW_NUMBERS = re.compile(r"(unnamed\d+|indexlevel\d+)?")  # As pandas and R name them.
_EDGE_FACTS = ("weight", "rating", "score", "time", "timestamp", "date")
_SOURCES, _TARGETS = (
    ("source", "src", "from", "head"),
    ("target", "dst", "to", "tail", "destination"),
)
_LABELS = ("label", "labels", "class", "category", "group")
_COUNTED_ROWS = 200_000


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
    return _pair(table, ends, free, lambda: _third_is_a_weight(table, 2 in others))


def label_columns(table: Table, id_names: Sequence[str]) -> list[int]:
    named = [_named(table, id_names), _named(table, _LABELS)]
    return _pair(table, named, _free(table), lambda: _second_is_the_label(table))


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
    table: Table, named: list[int | None], free: list[int], leads: Callable[[], bool]
) -> list[int]:
    """Give free columns to the roles that no name settled.

    Where columns are left over, the pair must be the first two, and `leads` must confirm it.
    """
    spare = [position for position in free if position not in named]
    if len(spare) < named.count(None):
        problem = f"its {len(table.columns)} column(s) ({table.note}) hold no pair of ids."
        raise table.ambiguous(f"{problem} Check the file, or set sep or `columns`.")
    chosen = [spare.pop(0) if position is None else position for position in named]
    if spare and None in named and not (chosen == [0, 1] and leads()):
        raise table.ambiguous(
            f"it has {len(table.columns)} columns, and more than one pair of them could be meant. "
            "Name the two, as `columns: [first, second]`. For a node and its neighbours on each "
            "line, set `format: adjacency`."
        )
    return chosen


def _distinct(table: Table) -> list[int]:
    """The number of rows looked at, and of distinct values in each of the first three columns."""
    top = table.take(np.arange(min(len(table), _COUNTED_ROWS)))
    texts = [top.split(position)[0].text(position) for position in range(3)]
    return [len(top), *(pc.count_distinct(text).as_py() for text in texts)]


def _second_is_the_label(table: Table) -> bool:
    """As in `id, label, name`, where the names are about as many as the ids."""
    _, first, second, third = _distinct(table)
    return len(table.columns) == 3 and 2 * second <= min(first, third)


def _third_is_a_weight(table: Table, claimed: bool) -> bool:
    """Fractions are no ids, and nor are ratings, which have fewer values than either end."""
    rows, first, second, third = _distinct(table)
    numbers = floats(table.columns[2][:rows])
    is_rating = numbers is not None and third < min(first, second)
    is_fraction = numbers is not None and bool(np.any(numbers % 1 > 0))
    if len(table.columns) == 3 and is_fraction:
        return True
    # A first column without repeats may number the rows.
    return first < rows and (claimed or (len(table.columns) <= 4 and (is_rating or is_fraction)))
