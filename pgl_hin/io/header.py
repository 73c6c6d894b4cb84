"""Whether a text table has a header."""

import re
from operator import and_

from pgl_hin.io.dialect import MISSING_MARKS, Wanted, ambiguous, filled, normal

_USUAL_NAMES = (
    "id node source src from head target dst destination to tail user item name title text label "
    "labels class category 源 目标 用户 物品 商品 节点 标签".split()
)
_ID_NAME = re.compile(r"[_ ][iI][dD](:token)?$|[a-z]I[dD]$")
_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|\.\d+)([eE][-+]?\d+)?")
_WORD = re.compile(r"[^\W\d][^\d@]*\d?")
_MOST_TITLE_ROWS = 10


def _shape(cell: str) -> str:
    """What ids of one kind share: `user7` and `user12`, or two hashes."""
    return re.sub(r"[0-9a-f]{8,}|\d+", "0", cell)


def _has_digit(cell: str) -> bool:
    return any(map(str.isdigit, cell))


def usual_names(row: list[str], wanted: Wanted) -> int:
    known = {normal(word) + end for word in (*_USUAL_NAMES, *wanted.words) for end in ("", "id")}
    return sum(normal(cell) in known or bool(_ID_NAME.search(cell)) for cell in row)


def find_named_row(rows: list[list[str]], wanted: Wanted, source: str) -> int | None:
    """The row that names the wanted columns. Narrower rows above it are a title."""
    top = rows[:_MOST_TITLE_ROWS]
    if asked := set(map(normal, wanted.names)):
        matches = [len(asked & set(map(normal, row))) for row in top]
        found = matches.index(max(matches))
    else:
        named = (i for i, row in enumerate(top) if usual_names(row, wanted) >= 2)
        below_title = next((i for i, row in enumerate(top) if filled(row) > 1), 0)
        has_title = below_title > 0 and is_header(rows, wanted) is not False
        found = next(named, below_title if has_title else -1)
        if found < 0 or not is_header(rows[found:], wanted):
            return None
    if any(filled(row) >= filled(rows[found]) for row in rows[:found]):
        question = (
            f"row {found + 1} looks like a header, and the rows above it could be data. Pass over "
            "them with skip_rows, or set header: false."
        )
        raise ambiguous(source, question, rows)
    return found


def is_header(rows: list[list[str]], wanted: Wanted) -> bool | None:
    """Whether the first row names the columns, or None if these rows do not settle it."""
    first, below = rows[0], [row for row in rows[1:] if row != rows[0]]
    columns = [{row[i] for row in below if i < len(row)} - {""} for i in range(len(first))]
    numeric = [bool(cells) and all(map(_NUMBER.fullmatch, cells)) for cells in columns]
    counting = list(map(str, range(len(first))))
    if first[0] in ("", "Unnamed: 0") and numeric[0] and len(first) > 1:
        # This is how pandas and R head their row numbers. pandas numbers unnamed columns, too.
        return first[1:] == counting[:-1] or not any(map(_NUMBER.fullmatch, first))
    keys = [key for key in wanted.keys if isinstance(key, int) and key < len(first)]
    ids_below = set().union(*(columns[key] for key in keys))
    recurring = [first[key] in ids_below for key in keys]
    if usual_names([first[key] for key in keys], wanted) == len(keys) and not all(recurring):
        return True
    if first == counting and not any(re.fullmatch(r"\d\d?", cell) for cell in ids_below):
        return None
    if any(recurring) or any(
        _has_digit(first[key]) and _shape(first[key]) in map(_shape, columns[key]) for key in keys
    ):
        return False
    own_names = {normal(word) + ending for word in wanted.words for ending in ("", "id")}
    if any(normal(first[key]) in own_names for key in keys):
        return True
    if any(map(_NUMBER.fullmatch, first)):
        return None
    worded = [bool(_WORD.fullmatch(cell)) and cell.lower() not in MISSING_MARKS for cell in first]
    above_numbers = any(map(and_, worded, numeric))
    above_codes = bool(below) and all(
        worded[key] and not _has_digit(first[key]) and all(map(_has_digit, columns[key]))
        for key in keys
    )
    return True if above_numbers or above_codes or usual_names(first, wanted) >= len(keys) else None


def lacks_name_for_row_numbers(rows: list[list[str]]) -> bool:
    """R's `write.table` numbers its rows, and starts the header at the second column."""
    names, *below = rows
    numbered = all(len(c) == len(names) + 1 and c[0] == str(i) for i, c in enumerate(below, 1))
    return numbered and len(names) > 1 < len(below) and not any(map(_NUMBER.fullmatch, names))
