"""Which columns a table is read by, where the user names none."""

import re
from collections.abc import Sequence
from itertools import chain, count

import numpy as np
import pyarrow.compute as pc

from pgl_hin.io.dialect import Column, normal
from pgl_hin.io.table import Table, floats

# The row numbers of pandas and R, and facts about an edge.
_NO_IDS = re.compile(r"(unnamed\d+|indexlevel\d+|weight|rating|score|time|timestamp|date)?")
_LABEL_NAMES = ("label", "labels", "class", "category", "group")


def default_columns(
    table: Table, *choices: Sequence[str], taken: Sequence[Column] = (), labels: bool = False
) -> list[int]:
    """For each role, the column with one of its likely names, or else the next that is free.

    A pair is chosen among more free columns only where the others cannot be meant.
    """
    named: list[int | None] = []
    for words in choices:
        named.append(_named(table, words, named))
    used = {*named, *map(table.position, taken)}
    used |= {at for at, name in enumerate(table.names or []) if _NO_IDS.fullmatch(normal(name))}
    free = [position for position in range(len(table.columns)) if position not in used]
    spare = chain(free, count(len(table.columns)))
    chosen = [next(spare) if position is None else position for position in named]
    if len(free) < named.count(None) and len(table.columns) == len(choices):
        return list(range(len(choices)))
    if len(chosen) == 1 or len(free) <= named.count(None) or None not in named:
        return chosen
    settled = _second_is_the_label if labels else _third_is_a_weight
    if chosen != [0, 1] or not (2 in used or settled(table)):
        raise table.ambiguous(
            f"it has {len(table.columns)} columns, and more than one pair of them could be meant. "
            "Name the two, as `columns: [first, second]`. For a node and its neighbours on each "
            "line, set `format: adjacency`."
        )
    return chosen


def label_columns(table: Table, id_names: Sequence[str]) -> list[int]:
    return default_columns(table, id_names, _LABEL_NAMES, labels=True)


def _named(table: Table, words: Sequence[str], used: list[int | None]) -> int | None:
    for word in map(normal, words):
        names = enumerate(map(normal, table.names or []))
        found = [at for at, name in names if name in (word, f"{word}id") and at not in used]
        if len(found) > 1:
            raise table.ambiguous(f"two columns are named after {word}. Set `columns` or `id`.")
        if found:
            return found[0]
    return None


def _distinct(table: Table) -> list[int]:
    return [pc.count_distinct(table.given(at)[0].text(at)).as_py() for at in range(3)]


def _second_is_the_label(table: Table) -> bool:
    """As in `id, label, name`, where the names are about as many as the ids."""
    first, second, third = _distinct(table)
    return len(table.columns) == 3 and 2 * second <= min(first, third)


def _third_is_a_weight(table: Table) -> bool:
    """Fractions are no ids, and nor are ratings, which have fewer values than either end."""
    if len(table.columns) > 4 or (numbers := floats(table.columns[2])) is None:
        return False
    first, second, third = _distinct(table)
    return bool(np.any(numbers % 1 > 0)) or (third < min(first, second) and first < len(table))
