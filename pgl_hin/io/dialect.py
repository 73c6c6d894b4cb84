"""What separates the cells of a text table, and how its column names are compared."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from pgl_hin.core.errors import BadInputError

SEPARATORS = {"\t": "tab", "::": "::", ";": "semicolon", ",": "comma", "|": "|", " ": "space"}
# Stands in for a separator of several characters, which CSV parsers do not take.
STAND_IN = "\x1f"
# What databases, R and spreadsheets write where a value is missing, in lower case.
MISSING_MARKS = ("na", "n/a", "#n/a", "nan", "<na>", "null", "none", "\\n", "?", "-")

Column = int | str


@dataclass(frozen=True)
class Wanted:
    """What the caller will read from a table."""

    keys: Sequence[Column]
    """The columns of ids."""
    others: Sequence[Column] = ()
    words: Collection[str] = ()
    """Likely column names, such as the node types."""
    prose: Column | None = None
    """A name or text column, which may hold spaces even in a space-separated file."""

    @property
    def names(self) -> list[str]:
        """The columns that are asked for by name."""
        return [column for column in (*self.keys, *self.others) if isinstance(column, str)]


def normal(name: str) -> str:
    """A column name without regard to case, punctuation or RecBole's `:type` ending."""
    return re.sub(r":(token|float)(_seq)?$|[\W_]", "", name).casefold() or name


def ambiguous(source: str, question: str, rows: Sequence[Sequence[object]]) -> BadInputError:
    """The error for a table that can be read in several ways. It shows the first rows."""
    shown = "".join(f"\n    {' | '.join(map(str, cells)):.100}" for cells in rows[:4])
    return BadInputError(f"{source}: {question} The table begins:{shown}")


def records(lines: Iterable[str], sep: str, quoted: bool) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with the number of its first line, counting from 0."""
    if sep == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    elif len(sep) > 1:
        lines = (line.replace(sep, STAND_IN) for line in lines)
    quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    delimiter = sep if len(sep) == 1 else STAND_IN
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
    """The mark that splits most lines alike; else spaces; or None for a single column."""
    unquoted = re.sub(r'(?<![^\s,;|:])"(?:[^"]|"")*"', "x", "".join(lines))
    bare = [line.strip(" ") for line in re.split("[\r\n]", unquoted) if line.strip()]

    def fit(sep: str) -> tuple[int, int]:
        """How many lines it splits, and how many of them into the same number of cells."""
        counts = Counter(len(line.split(None if sep == " " else sep)) for line in bare)
        del counts[1]
        return counts.total(), max(counts.values(), default=0)

    marks = [sep for sep in SEPARATORS if sep != " " and 2 * fit(sep)[0] >= len(bare)]
    if not marks:
        return " " if 2 * fit(" ")[0] >= len(bare) else None
    best = max(marks, key=fit)
    if "\t" in marks and fit("\t")[0] == fit(best)[0]:
        best = "\t"  # Tabs do not occur in text by chance.
    rivals = [","] if best in ("::", ";") and ", " not in bare[0] else []
    first_cells = (line.split(best)[0].strip() for line in bare)
    if all(" " in cell for cell in first_cells) and not re.search(r"(?i)\.[ct]sv\b", source):
        rivals.append(" ")
    for rival in rivals:
        if fit(rival)[1] == len(bare):
            question = f"both {best!r} and {rival!r} split every line alike. Set sep to one."
            raise ambiguous(source, question, [[line.rstrip()] for line in lines])
    return best
