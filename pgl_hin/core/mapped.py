"""Arrays that are too large for memory, and so lie in a temporary file.

A page of such an array counts as this process's memory from when it is touched until it is
released. These functions release as they go. They also take ordinary arrays.
"""

import ctypes
import mmap
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from pgl_hin.core.errors import BadInputError
from pgl_hin.core.runtime import slices

_BLOCK_BYTES = 1 << 23


class _Mapping(mmap.mmap):
    """Writes go through to a file that nothing else uses, so releasing a page loses nothing."""


def require_disk(size: int, what: str) -> None:
    """Refuse work whose temporary files would not fit."""
    folder = tempfile.gettempdir()
    if size > (free := shutil.disk_usage(folder).free):
        raise BadInputError(
            f"{what} would take {size / 1e9:,.1f} GB in {folder}, and {free / 1e9:,.1f} GB are "
            "free. Set TMPDIR to a folder on a larger disk."
        )


def release_unused(addresses: Sequence[int]) -> None:
    """Give back freed memory, and the pages of the unchanged files that are mapped at `addresses`.

    Those pages come back when they are next read. The caller must keep the arrays alive.
    """
    if sys.platform != "linux":
        return
    import psutil

    libc = ctypes.CDLL(None)
    for region in psutil.Process().memory_maps(grouped=False):
        first, end = (int(bound, 16) for bound in region.addr.split("-"))
        is_unchanged_file = region.path.startswith("/") and not (region.anonymous or region.swap)
        if is_unchanged_file and any(first <= address < end for address in addresses):
            libc.madvise(ctypes.c_size_t(first), ctypes.c_size_t(end - first), mmap.MADV_DONTNEED)
    libc.malloc_trim(0)


def table(rows: int, width: int, parts: Iterable[tuple[int, np.ndarray]]) -> np.ndarray:
    """A float32 table, from parts that each come with their first row. Other rows are zero."""
    row_bytes = 4 * width
    with tempfile.TemporaryFile(prefix="pgl_hin-") as file:
        file.truncate(max(rows * row_bytes, 1))
        for first, part in parts:
            file.seek(first * row_bytes)
            file.write(np.ascontiguousarray(part, np.float32).data)
        file.flush()
        return np.ndarray((rows, width), np.float32, _Mapping(file.fileno(), 0))


def _mapping(array: np.ndarray) -> _Mapping | None:
    owner: object = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return owner if isinstance(owner, _Mapping) else None


def is_mapped(array: np.ndarray) -> bool:
    """Whether this is a `table`, or a view of one."""
    return _mapping(array) is not None


def rows_per_block(array: np.ndarray) -> int:
    """How many rows of this array are read at a time."""
    return max(1, _BLOCK_BYTES // max(array[:1].nbytes, 1))


def empty_like(array: np.ndarray, width: int) -> np.ndarray:
    """A float32 table with as many rows, which is mapped if `array` is."""
    if is_mapped(array):
        return table(len(array), width, ())
    return np.empty((len(array), width), np.float32)


def blocks(*arrays: np.ndarray) -> Iterator[slice]:
    """The rows of arrays of one length, a few at a time."""
    for block in slices(len(arrays[0]), rows_per_block(arrays[0])):
        yield block
        for array in arrays:
            if (mapping := _mapping(array)) is not None:
                mapping.madvise(mmap.MADV_DONTNEED)


def take(array: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
    """`array[rows]`. The system maps many pages around each row, so a sample would touch all."""
    if isinstance(rows, slice) or not is_mapped(array):
        return np.asarray(array[rows])
    order = np.argsort(rows)
    ascending, taken = rows[order], np.empty((len(rows), *array.shape[1:]), array.dtype)
    for block in blocks(array):
        first, end = np.searchsorted(ascending, [block.start, block.stop])
        taken[order[first:end]] = array[ascending[first:end]]
    return taken


def products(vectors: np.ndarray, array: np.ndarray) -> np.ndarray:
    """`vectors @ array.T`."""
    if not is_mapped(array):
        return np.asarray(vectors @ array.T)
    result = np.empty((len(vectors), len(array)), np.result_type(vectors, array))
    for block in blocks(array):
        result[:, block] = vectors @ array[block].T
    return result


def save(path: Path, array: np.ndarray) -> None:
    """`numpy.save`."""
    if not is_mapped(array):
        np.save(path, array)
        return
    with path.open("wb") as file:
        header = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
        np.lib.format.write_array_header_1_0(file, header)
        for block in blocks(array):
            file.write(np.ascontiguousarray(array[block]).data)
