"""Turns columns into lines of text a whole column at a time, and hands text to Arrow."""

import mmap
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgl_hin.graph.ids import TEXT

# Everything that `str.split` takes for a space, after the escape character itself.
_ESCAPED = "%" + "".join(chr(code) for code in range(0x3001) if chr(code).isspace())
_FORMULA_START = r"[=+\-@\t\r]"

_MOST_COPIED_BYTES = 1 << 24


def joined_cells(cells: Sequence[str | pa.Array | pa.ChunkedArray], sep: str) -> pa.Array:
    """Join columns, and strings that are the same on every row."""
    parts = [pa.scalar(cell, TEXT) if isinstance(cell, str) else cell for cell in (*cells, sep)]
    return pc.binary_join_element_wise(*parts)


def text_bytes(column: pa.Array) -> memoryview:
    """The column's strings end to end, without a copy."""
    _, offsets, data = column.buffers()
    bounds = np.frombuffer(offsets, np.int64, len(column) + 1, 8 * column.offset)
    return memoryview(data or b"")[bounds[0] : bounds[-1]]


def escaped(tokens: pa.Array) -> pa.Array:
    """White space and "%" percent-encoded, as `urllib.parse.unquote` undoes."""
    present = bytes(text_bytes(tokens))
    for character in _ESCAPED:
        if (code := character.encode()) in present:
            tokens = pc.replace_substring(tokens, character, "".join(f"%{b:02X}" for b in code))
    return tokens


def tsv_cells(column: pa.Array) -> pa.Array:
    """Quoted where needed, and with "'" before text that a spreadsheet would run as a formula."""
    formula = pc.and_not(
        pc.match_substring_regex(column, f"^{_FORMULA_START}"),
        pc.match_substring_regex(column, r"^-\d+(\.\d+)?$"),
    )
    column = pc.if_else(formula, joined_cells(["'", column], ""), column)
    quoted = joined_cells(['"', pc.replace_substring(column, '"', '""'), '"'], "")
    return pc.if_else(pc.match_substring_regex(column, r'["\t\r\n]'), quoted, column)


def without_formula_escape(column: pa.Array) -> pa.Array:
    """Take off the "'" that `tsv_cells` puts before text that looks like a formula."""
    return pc.replace_substring_regex(column, f"^'({_FORMULA_START})", r"\1")


def for_arrow_threads(data: bytes | memoryview | mmap.mmap) -> pa.Buffer:
    """The bytes as a buffer for a parser that has threads of its own.

    Such a thread may drop a buffer of Python's after the parser has returned, which aborts the
    process if Python is exiting by then. That needs a very short job, so only those get a copy.
    """
    if len(data) > _MOST_COPIED_BYTES:
        return pa.py_buffer(data)
    copy = pa.BufferOutputStream()
    copy.write(data)
    return copy.getvalue()
