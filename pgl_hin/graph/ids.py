"""Users' ids as Arrow text, and their row numbers."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgl_hin.core.errors import BadInputError

TEXT = pa.large_string()
_UUID = pa.binary(16)
Values = Iterable[object]
"""A column of ids or other values: a list, an array, a range or a pandas or Arrow column."""
MAX_NODES = 2**31 - 1
# Below this many values, Arrow's own hashing ends sooner than numba starts.
_COMPILED_FROM = 1_000_000


def _scalar_text(value: object) -> str | None:
    if value is None or value != value:
        return None
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def as_text(values: Any) -> pa.ChunkedArray:
    """Any column of values as text: 7, 7.0 and "7" all become "7"; None and NaN become null."""
    if isinstance(values, str | bytes) or not hasattr(values, "__iter__"):
        raise BadInputError(f"Expected a list or array of values, got {values!r:.60}.")
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        if getattr(values, "ndim", 1) != 1:
            raise BadInputError(f"Expected one column of values, got shape {tuple(values.shape)}.")
        values = values if hasattr(values, "__array__") else list(values)
        try:
            values = pa.array(values, from_pandas=True)
        except (pa.ArrowException, OverflowError):  # Mixed kinds, or integers past int64.
            values = pa.array([_scalar_text(value) for value in values], TEXT)
    if pa.types.is_floating(values.type):
        try:
            values = values.cast(pa.int64())
        except pa.ArrowInvalid:
            values = pa.array([_scalar_text(value) for value in values.to_pylist()], TEXT)
    if pa.types.is_nested(values.type):
        raise BadInputError(f"Expected text or numbers, got {values[0].as_py()!r:.60}.")
    if isinstance(values.type, pa.BaseExtensionType):
        values = values.cast(values.type.storage_type)
    try:
        text = _uuids(values) if values.type == _UUID else values.cast(TEXT)
    except pa.ArrowInvalid:
        if not pc.all(pc.equal(pc.binary_length(values), _UUID.byte_width)).as_py():
            raise BadInputError("Expected text, numbers or UUIDs, got other bytes.") from None
        text = _uuids(values)
    return text if isinstance(text, pa.ChunkedArray) else pa.chunked_array([text])


def _uuids(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Values of 16 bytes, in the usual spelling of a UUID."""
    encoded = pa.table([values], ["id"])["id"].combine_chunks().dictionary_encode()
    spelled = [str(UUID(bytes=value)) for value in encoded.dictionary.to_pylist()]
    return pa.array(spelled, TEXT).take(encoded.indices)


def _buffers(text: pa.ChunkedArray) -> Iterator[tuple[pa.Array, np.ndarray, np.ndarray]]:
    """Each chunk, its values' bounds, and their bytes, which NumPy scans faster than Arrow."""
    for chunk in filter(len, text.chunks):
        _, offsets, data = chunk.buffers()
        bounds = np.frombuffer(offsets, np.int64, len(chunk) + 1, 8 * chunk.offset)
        yield chunk, bounds, np.frombuffer(data or b"", np.uint8)


def is_ascii(text: pa.ChunkedArray) -> bool:
    return all(data[at[0] : at[-1]].max(initial=0) < 128 for _, at, data in _buffers(text))


def without_digits(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """The values that hold no digit, of a column without empty values.

    Most ids end in a digit. Looking at their last bytes first spares them the regular expression.
    """
    suspects = []
    for chunk, bounds, data in _buffers(text):
        rows = np.flatnonzero(data[bounds[1:] - 1] - np.uint8(ord("0")) > 9)
        for back in (2, 3, 4):
            places = np.maximum(bounds[rows + 1] - back, bounds[rows])
            rows = rows[data[places] - np.uint8(ord("0")) > 9]
        suspects.append(chunk.take(rows))
    column = pa.chunked_array(suspects, TEXT)
    return column.filter(pc.invert(pc.match_substring_regex(column, r"\d")))


def folded(text: pa.Array) -> pa.Array:
    """Without regard to letter case, Unicode form or a final stop."""
    if not pc.all(pc.string_is_ascii(text)).as_py():
        text = pc.utf8_normalize(text, "NFKD")
    return pc.utf8_rtrim(pc.utf8_lower(text), ".")


def look_alike_pair(distinct: pa.Array) -> list[str]:
    """Two of the values that only `folded` or outer spaces tell apart, or an empty list."""
    plain = folded(pc.utf8_trim_whitespace(distinct))
    if plain.equals(distinct):
        return []
    groups = np.asarray(plain.dictionary_encode().indices)
    shared = np.flatnonzero(np.bincount(groups) > 1)
    return distinct.filter(groups == shared[0])[:2].to_pylist() if len(shared) else []


def first_blank(text: pa.ChunkedArray) -> int | None:
    """The position of the first null or empty value."""
    if not text.null_count and all(np.all(at[1:] != at[:-1]) for _, at, _ in _buffers(text)):
        return None
    return int(pc.index(text.fill_null(""), "").as_py())


def as_ids(values: object, what: str) -> pa.ChunkedArray:
    ids = as_text(values)
    if (blank := first_blank(ids)) is not None:
        raise BadInputError(
            f"{what}: the id at position {blank} is missing. Fill or drop that row."
        )
    return ids


def chained(columns: Iterable[pa.ChunkedArray]) -> pa.ChunkedArray:
    return pa.chunked_array([chunk for column in columns for chunk in column.chunks], TEXT)


def intern(columns: Sequence[pa.ChunkedArray]) -> tuple[pa.Array, list[np.ndarray]]:
    """The distinct values in order of first appearance, and each column as int32 rows of them."""
    joined = chained(columns)
    if len(joined) < _COMPILED_FROM:
        encoded = joined.combine_chunks().dictionary_encode()
        distinct, rows = encoded.dictionary, encoded.indices.to_numpy()
    else:
        from pgl_hin.graph.interning import intern_chunks

        distinct, rows = intern_chunks(joined, MAX_NODES)
    return distinct, np.split(rows, np.cumsum([len(column) for column in columns[:-1]], dtype=int))


def find(known: pa.Array, wanted: pa.ChunkedArray) -> np.ndarray:
    """The row of each wanted id among the known ones, or -1."""
    if len(wanted) * 8 < len(known):
        # Hash the few wanted ids and scan the many known ones, not the other way round.
        hits = pc.indices_nonzero(pc.is_in(known, wanted.combine_chunks()))
        found = hits.take(pc.index_in(wanted, known.take(hits)))
        return np.asarray(found.cast(pa.int32()).fill_null(-1)).copy()
    rows = intern([pa.chunked_array([known]), wanted])[1][1]
    return np.where(rows < len(known), rows, -1)


class Finder:
    """`find` for ids that are asked again and again: once sorting them would have paid, it does."""

    _SCANS_PER_SORT = 30
    _IDS_PER_BISECTION = 5000

    def __init__(self, known: pa.Array) -> None:
        self._known, self._scans = known, 0

    @cached_property
    def _order(self) -> np.ndarray:
        return np.asarray(pc.sort_indices(self._known)).astype(np.int32)

    def __call__(self, wanted: pa.ChunkedArray) -> np.ndarray:
        few = len(wanted) * self._IDS_PER_BISECTION < len(self._known)
        self._scans += few
        if not few or self._scans < self._SCANS_PER_SORT:
            return find(self._known, wanted)
        return np.array([self._bisect(text) for text in wanted.to_pylist()], np.int32)

    def _bisect(self, text: str) -> int:
        at = bisect_left(self._order, text, hi=len(self._order) - 1, key=self._text)
        return int(self._order[at]) if self._text(self._order[at]) == text else -1

    def _text(self, row: int) -> str:
        return str(self._known[row].as_py())
