"""A checksum of a graph's parts, by which a resumed run and the ranks of a job compare graphs."""

import dataclasses
import zlib
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
from scipy import sparse

from pgl_hin.graph.ids import TEXT


def checksum(*parts: object) -> int:
    """The CRC-32 of every name, shape and value in some nested mappings, dataclasses and arrays."""
    result = 0
    for part in parts:
        for piece in _pieces(part):
            result = zlib.crc32(piece, result)
    return result


def _pieces(value: object) -> Iterator[bytes | memoryview]:
    if dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            yield from _pieces(getattr(value, field.name))
    elif isinstance(value, Mapping):
        yield from _pieces(list(value))
        for item in value.values():
            yield from _pieces(item)
    elif isinstance(value, sparse.csr_array):
        for part in (value.shape, value.data, value.indices, value.indptr):
            yield from _pieces(part)
    elif isinstance(value, pa.Array):
        yield from _text_pieces(value.cast(TEXT))
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
        yield from _pieces((value.dtype.str, value.shape))
        yield np.ascontiguousarray(value).reshape(-1).view(np.uint8).data
    elif isinstance(value, np.ndarray):
        yield from _pieces(value.tolist())
    else:
        yield repr(value).encode()


def _text_pieces(texts: pa.Array) -> Iterator[bytes | memoryview]:
    """The texts' lengths and characters. A slice shares its buffers with texts that it lacks."""
    if len(texts):
        texts = texts.fill_null("")
        _, offsets, characters = texts.buffers()
        bounds = np.frombuffer(offsets, np.int64, len(texts) + 1, offset=8 * texts.offset)
        yield np.diff(bounds).data
        yield memoryview(characters or b"")[bounds[0] : bounds[-1]]
