"""Decides, from a text table's first rows, what separates its cells."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from pgl_hin.core.errors import InputError

# In order of preference, when several fit equally well.
SEPARATORS = {"\t": "tab", "::": "::", ";": "semicolon", ",": "comma", "|": "|", " ": "space"}
# Stands in for a separator of several characters, which CSV parsers do not take.
STAND_IN = "\x1f"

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


def find_separator(lines: Sequence[str], source: str) -> str | None:
    """The separator that splits most lines alike; None for a single column."""
    unquoted = re.sub(r'(?<![^\s,;|:])"(?:[^"]|"")*"', "x", "".join(lines))
    bare = [line.strip(" ") for line in re.split("[\r\n]", unquoted) if line.strip()]

    def fit(sep: str) -> tuple[float, float]:
        counts = [len(line.split()) - 1 if sep == " " else line.count(sep) for line in bare]
        usual = Counter(count for count in counts if count).most_common(1)
        return sum(map(bool, counts)) / len(bare), usual[0][1] / len(bare) if usual else 0.0

    fits = {sep: fit(sep) for sep in SEPARATORS}
    if fits[","][1] == 1 and fits["\t"][0] < 1:
        # A comma before a space is prose, and beside semicolons one within a number is decimal.
        for sep, comma in (("::", r",\S"), (";", r"\D,\S|,[^\d\s]")):
            if fits[sep][1] == 1 and all(re.search(comma, line) for line in bare):
                raise InputError(
                    f'{source}: both "," and "{sep}" split every line, such as {bare[0]!r:.60}. '
                    "Set sep to the one that separates the columns."
                )
    best = max(";,|", key=lambda sep: fits[sep][1])
    for sep in ("\t", "::"):  # these hardly occur by chance
        if fits[sep][0] >= 0.5 and (fits[sep][0] >= fits[best][0] or fits[best][1] < 1):
            return sep
    # Punctuation goes before spaces, unless spaces alone are on every line.
    if fits[best][0] >= 0.9 or 0.5 <= fits[best][0] >= fits[" "][0]:
        return best
    if fits[best][0] >= 0.5 and fits[best][1] > fits[" "][1]:
        return best
    return " " if fits[" "][0] >= 0.5 else None
