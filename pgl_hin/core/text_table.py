"""Rows as aligned text, for people to read."""

import re
import unicodedata
from collections.abc import Iterable, Sequence


def printable(value: object) -> str:
    """A value as one line of text, without control characters."""
    if value is None:
        return ""
    text = f"{value:.4f}" if isinstance(value, float) else str(value)
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)  # names must not drive the terminal


def _width(text: str) -> int:
    """The columns that a text takes on a terminal, where a Chinese character takes two."""
    if text.isascii():
        return len(text)
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)


def aligned(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A table as lines of text, with its columns padded to one width each."""
    cells = [[printable(value) for value in row] for row in (titles, *rows)]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    lines = []
    for row in cells:
        padded = (cell + " " * (widths[at] - _width(cell)) for at, cell in enumerate(row))
        lines.append("  ".join(padded).rstrip())
    return "\n".join(lines)
