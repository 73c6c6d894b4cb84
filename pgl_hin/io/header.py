"""Decides which of a text table's first rows, if any, is a header."""

import re
from collections import Counter
from collections.abc import Callable

from pgl_hin.core.errors import InputError
from pgl_hin.io.dialect import Wanted, filled, normal

_COLUMN_WORDS = frozenset(
    "id ids idx key uid node nodes vertex source src target tgt dst dest destination from to head "
    "tail start end left right user item movie product weight rating score count timestamp name "
    "relation title text type label labels class group category "
    "源 目标 用户 物品 商品 节点 标签 权重".split()
)
_MISSING = frozenset(["", "na", "n/a", "null", "none", "-", "?"])
_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|\.\d+)(e[-+]?\d+)?|[-+]?(nan|inf)", re.IGNORECASE)
_MOST_TITLE_ROWS = 10


def _has_digit(cell: str) -> bool:
    return any(character.isdigit() for character in cell)


def _form(cell: str) -> str:
    """What ids of one kind share: `user7` and `user12`, or two hashes."""
    return re.sub(r"[0-9a-f]{8,}|\d+", "0", cell)


class _Candidate:
    """A row, held against the rows below it."""

    def __init__(self, rows: list[list[str]], wanted: Wanted) -> None:
        self.row, self.below = rows[0], [cells for cells in rows[1:] if cells != rows[0]]
        # An empty first name marks the row numbers that pandas and R write.
        self.keys = [key + (self.row[0] == "") for key in wanted.keys if isinstance(key, int)]
        self.cells = [self.row[key] if key < len(self.row) else "" for key in self.keys]
        own_words = re.split(r"[\W_]", " ".join(wanted.words).casefold())
        self.vocabulary = _COLUMN_WORDS | set(own_words)
        self._id_names = {normal(word) + end for word in ("", *wanted.words) for end in ("", "id")}
        self._id_names.discard("")
        ids_below = {value for key in self.keys for value in self._values(key)}
        self.recurring = [cell in ids_below for cell in self.cells]
        # "user1" is a column name above "alice", but an id above "user2".
        self.names = [
            self._is_name(cell)
            and not (_has_digit(cell) and (not self.below or self._mostly(self._is_name, key)))
            for key, cell in zip(self.keys, self.cells, strict=True)
        ]

    def _values(self, column: int) -> list[str]:
        return [cells[column] for cells in self.below if column < len(cells) and cells[column]]

    def _mostly(self, test: Callable[[str], object], column: int) -> bool:
        values = self._values(column)
        return sum(bool(test(value)) for value in values) > 0.7 * len(values)

    def _is_name(self, cell: str) -> bool:
        spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", cell).casefold()
        words = re.findall(r"[a-z]+|[^\W\d_a-z]+", spaced)
        known = [{word, word.removesuffix("id")} & self.vocabulary for word in words]
        return bool(words) and (all(known) or words[-1] == "id")

    def is_above_row_numbers(self) -> bool:
        return self.row[0] == "" and all(self.row[1:]) and self._mostly(str.isdecimal, 0)

    def _could_be_codes(self) -> bool:
        """As `A7,B9` or an address could, unlike `V1,V2`."""
        coded = [bool(re.search(r"[\d@/]", cell)) for cell in self.cells]
        counted = len(self.cells) > 1 and len(set(map(_form, self.cells))) == 1
        return any(coded) and not counted and not any(self.names)

    def is_plainly_data(self) -> bool:
        if self.row == list(map(str, range(len(self.row)))):  # as pandas names unnamed columns
            return all(any(re.fullmatch(r"\d\d?", v) for v in self._values(k)) for k in self.keys)
        return any(self.recurring) or any(
            _NUMBER.fullmatch(cell)
            or cell.casefold() in _MISSING
            or (_has_digit(cell) and _form(cell) in map(_form, self._values(key)))
            for key, cell in zip(self.keys, self.cells, strict=True)
        )

    def is_header(self) -> bool | None:
        """None when the evidence does not settle it."""
        if self.is_above_row_numbers():
            return True
        if any(not cell or _NUMBER.fullmatch(cell) for cell in self.cells):
            return False
        if all(self.names) and not all(self.recurring):
            return True
        if any(self.recurring) or any(cell.casefold() in _MISSING for cell in self.cells):
            return False
        if len(self.keys) == 1 < len(self.row) and self._id_names & set(map(normal, self.row)):
            return True
        for column, cell in enumerate(self.row):
            is_word = cell.casefold() not in _MISSING and not _NUMBER.fullmatch(cell)
            if is_word and self._mostly(_NUMBER.fullmatch, column):
                return None if self._could_be_codes() else True
        if [cell.casefold() for cell in self.cells] == ["u", "v"]:
            return None
        if any(map(_NUMBER.fullmatch, self.row)):  # a weight or a feature
            return None if any(self.names) else False
        if all(
            not _has_digit(self.row[key]) and self._mostly(_has_digit, key) for key in self.keys
        ):
            return True if any(self.names) or len(self.below) > 3 else None
        return None if any(self.names) else False


def find_header(
    numbered: list[tuple[int, list[str]]], wanted: Wanted, header: bool | None, source: str
) -> int | None:
    """The position of the header among the first rows, or None. Rows above it are a title."""
    if header is False:
        return None
    rows = [cells for _, cells in numbered]
    top = rows[:_MOST_TITLE_ROWS]
    if names := {normal(name) for name in wanted.names}:
        matches = [len(names & set(map(normal, cells))) for cells in top]
        if max(matches):
            return matches.index(max(matches))
    # A title has fewer or more cells than the table.
    least = Counter(map(filled, reversed(rows))).most_common(1)[0][0]
    most = max(map(len, rows[1:]), default=least)
    if wanted.ragged or wanted.prose is not None:
        least, most = min(least, 2), max(map(len, rows))
    first = next((i for i, cells in enumerate(top) if least <= filled(cells) <= most), 0)
    if header and first and _Candidate(rows[first:], wanted).is_plainly_data():
        raise InputError(
            f"{source}, line {numbered[0][0] + 1}: the header has {filled(rows[0])} cells, and the "
            f"rows {least}. Name every column; or, if it is a title, set skip_rows."
        )
    if header or names:
        return first
    # Or it happens to have as many, and only plain column names below give it away.
    for position in range(first, min(first + 3, len(rows) - 1)):
        candidate = _Candidate(rows[position:], wanted)
        if any(candidate.recurring) or any(map(_NUMBER.fullmatch, candidate.cells)):
            break
        if all(candidate.names):
            return position
    verdict = _Candidate(rows[first:], wanted).is_header()
    if verdict is None:
        raise InputError(
            f"{source}, line {numbered[first][0] + 1}: {', '.join(rows[first])!r:.80} could be a "
            "header or data. Set header: true or header: false."
        )
    return first if verdict else None


def is_plain(rows: list[list[str]], wanted: Wanted, as_header: bool) -> bool:
    """Whether the first row needs no second look: it has usual names, or ids like those below."""
    first = _Candidate(rows, wanted)
    if as_header:
        return bool(wanted.names) or any(first.names) or first.is_above_row_numbers()
    return first.is_plainly_data()


def lacks_name_for_row_numbers(rows: list[list[str]]) -> bool:
    """R's `write.table` numbers its rows, and starts the header at the second column."""
    names, *below = rows
    numbered = all(len(c) == len(names) + 1 and c[0] == str(i) for i, c in enumerate(below, 1))
    return numbered and len(names) > 1 < len(below) and not any(map(_NUMBER.fullmatch, names))
