"""Which columns a table is read by, where the user names none."""

import re
from collections.abc import Sequence
from itertools import count, takewhile

from pgl_hin.core.errors import InputError
from pgl_hin.io.dialect import Column, normal
from pgl_hin.io.table import Table

_ROW_NUMBERS = re.compile(r"(unnamed\d+)?")  # as pandas and R name them
_OTHER_NAMES = ("timestamp", "time", "date", "weight", "relation", "name", "title", "text")


def default_columns(
    table: Table, *choices: Sequence[str], taken: Sequence[Column] = ()
) -> list[int]:
    """For each role, the column with one of its likely names; else the first that is free."""
    names = [normal(name) for name in table.names or []]
    chosen: list[int | None] = []
    for words in choices:
        likely = [normal(word) + ending for word in words for ending in ("", "id")]
        found = (names.index(name) for name in likely if name in names)
        chosen.append(next((position for position in found if position not in chosen), None))
    numbering = len(list(takewhile(_ROW_NUMBERS.fullmatch, names)))
    first = numbering if len(names) - numbering >= len(choices) else 0
    used = {*chosen, *map(table.position, taken)}
    free = (column for column in count(first) if column not in used)
    result = [next(free) if column is None else column for column in chosen]
    in_order = result == list(range(first, first + len(result)))
    guessed = [
        c for c, found in zip(result, chosen, strict=True) if found is None and c < len(names)
    ]
    unlikely = any(names[column] in _OTHER_NAMES for column in guessed)
    half_named = len(set(chosen)) > 1 and guessed and not in_order
    if (unlikely or half_named) and next(free) < len(names):
        raise InputError(
            f"{table.source}: its header ({', '.join(table.names or []):.80}) does not settle "
            f"which {'two columns' if choices[1:] else 'column'} to use. "
            + ("Name them, as `columns: [first, second]`." if choices[1:] else "Name it `id`.")
        )
    return result
