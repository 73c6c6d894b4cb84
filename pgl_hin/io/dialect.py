"""Decides, from a text table's first rows, what separates its cells and which row is a header."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from pgl_hin.errors import InputError

# In order of preference, when several fit equally well.
SEPARATORS = {"\t": "tab", "::": "::", ";": "semicolon", ",": "comma", "|": "|", " ": "space"}
# Stands in for a separator of several characters, which CSV parsers do not take.
STAND_IN = "\x1f"

_COLUMN_WORDS = frozenset(
    "id ids idx key uid node nodes vertex source src target tgt dst dest destination from to head "
    "tail start end left right user item movie product weight rating score count timestamp name "
    "title text type label labels class group category "
    "源 目标 用户 物品 商品 节点 标签 权重".split()
)
_MISSING = frozenset(["", "na", "n/a", "null", "none", "-", "?"])
_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|\.\d+)(e[-+]?\d+)?|[-+]?(nan|inf)", re.IGNORECASE)
_MOST_TITLE_ROWS = 10

Column = int | str


@dataclass(frozen=True)
class Wanted:
    """What the caller will read from a table, as far as that helps to understand it."""

    keys: Sequence[Column]
    """The columns that every row must fill."""
    others: Sequence[Column] = ()
    words: Collection[str] = ()
    """Likely column names, such as the node types."""
    prose: Column | None = None
    """A name or text column, which may hold spaces even in a space-separated file."""
    ragged: bool = False

    @property
    def names(self) -> list[str]:
        return [column for column in (*self.keys, *self.others) if isinstance(column, str)]


def normal(name: str) -> str:
    """A column name without regard to case, spacing or punctuation."""
    return re.sub(r"[\W_]+", "", name).casefold() or name


def records(lines: Iterable[str], sep: str, quoted: bool) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with the number of its first line, counting from 0."""
    delimiter = sep if len(sep) == 1 else STAND_IN
    if sep == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    elif len(sep) > 1:
        lines = (line.replace(sep, STAND_IN) for line in lines)
    quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = csv.reader(lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True)
    line = 0
    for cells in reader:
        if any(cells := [cell.strip() for cell in cells]):
            yield line, cells
        line = reader.line_num


def filled(cells: Sequence[str]) -> int:
    """The number of cells up to the last that is not empty."""
    return next((len(cells) - i for i, cell in enumerate(reversed(cells)) if cell), 0)


def find_separator(lines: Sequence[str]) -> str | None:
    """The separator that splits most lines alike; None for a single column."""
    bare = [re.sub(r'"[^"]*"', "x", line).strip(" \r\n") for line in lines if line.strip()]

    def fit(sep: str) -> tuple[float, float]:
        counts = [len(line.split()) - 1 if sep == " " else line.count(sep) for line in bare]
        usual = Counter(count for count in counts if count).most_common(1)
        return sum(map(bool, counts)) / len(bare), usual[0][1] / len(bare) if usual else 0.0

    fits = {sep: fit(sep) for sep in SEPARATORS}
    for sep in ("\t", "::"):  # these hardly occur by chance
        if fits[sep][0] >= 0.5:
            return sep
    # Punctuation goes before spaces, unless spaces alone are on every line.
    best = max(";,|", key=lambda sep: fits[sep][1])
    if fits[best][0] >= 0.9 or 0.5 <= fits[best][0] >= fits[" "][0]:
        return best
    if fits[best][0] >= 0.5 and fits[best][1] > fits[" "][1]:
        return best
    return " " if fits[" "][0] >= 0.5 else None


def _is_column_name(cell: str, vocabulary: Collection[str]) -> bool:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", cell).casefold()
    words = re.findall(r"[a-z]+|[^\W\d_a-z]+", spaced)
    known = [word in vocabulary or word.removesuffix("id") in vocabulary for word in words]
    return bool(words) and (all(known) or words[-1] == "id")


def _looks_like_header(row: list[str], below: list[list[str]], wanted: Wanted) -> bool | None:
    """None when there is evidence both ways."""
    below = [cells for cells in below if cells != row]

    def values(column: int) -> list[str]:
        return [cells[column] for cells in below if column < len(cells) and cells[column]]

    def mostly(test: Callable[[str], object], column: int) -> bool:
        return sum(bool(test(value)) for value in values(column)) > 0.8 * len(values(column))

    # An empty first name marks the row numbers that pandas and R write.
    keys = [key + (row[0] == "") for key in wanted.keys if isinstance(key, int)]
    if any(key >= len(row) or not row[key] or _NUMBER.fullmatch(row[key]) for key in keys):
        return False
    seen = {value for key in keys for value in values(key)}
    recurring = [row[key] in seen for key in keys]
    vocabulary = _COLUMN_WORDS | {
        w for word in wanted.words for w in re.split(r"[\W_]", word.casefold())
    }

    def named(cell: str) -> bool:
        return _is_column_name(cell, vocabulary)

    def has_digit(cell: str) -> bool:
        return any(character.isdigit() for character in cell)

    # "user1" is a column name above "alice", but an id above "user2".
    names = [
        named(row[key]) and not (has_digit(row[key]) and (not below or mostly(named, key)))
        for key in keys
    ]
    if all(names) and not all(recurring):
        return True
    if any(recurring):
        return False
    for column, cell in enumerate(row):
        odd = cell.casefold() not in _MISSING and not _NUMBER.fullmatch(cell)
        if odd and mostly(_NUMBER.fullmatch, column):
            return True
    if all(not has_digit(row[key]) and mostly(has_digit, key) for key in keys):
        return True if any(names) or len(below) > 3 else None
    return None if any(names) else False


def find_header(
    rows: list[tuple[int, list[str]]], wanted: Wanted, header: bool | None, source: str
) -> int | None:
    """The position of the header among the first rows, or None. Rows above it are a title."""
    if header is False:
        return None
    top = [cells for _, cells in rows[:_MOST_TITLE_ROWS]]
    if names := {normal(name) for name in wanted.names}:
        matches = [len(names & set(map(normal, cells))) for cells in top]
        if max(matches):
            return matches.index(max(matches))
    widths = Counter(filled(cells) for _, cells in reversed(rows))
    usual = 1 if wanted.ragged or wanted.prose is not None else widths.most_common(1)[0][0]
    least = max(usual, min(2, widths.most_common(1)[0][0]))
    first = next((i for i, cells in enumerate(top) if filled(cells) >= least), 0)
    if header or names:
        return first
    # A title may hold the separator, and then only the header below it tells it apart.
    found = None
    for position in range(first, len(top)):
        below = [cells for _, cells in rows[position + 1 :]]
        verdict = _looks_like_header(top[position], below, wanted)
        if verdict is None and found is None:
            raise InputError(
                f"{source}, line {rows[position][0] + 1}: {', '.join(top[position])!r:.80} could "
                "be a header or data. Set header: true or header: false."
            )
        if not verdict or (
            found is not None and not set(map(normal, top[position])) - set(map(normal, top[found]))
        ):
            break
        if found is None or any(
            _is_column_name(cell, _COLUMN_WORDS | set(wanted.words)) for cell in top[position]
        ):
            found = position
    return found
