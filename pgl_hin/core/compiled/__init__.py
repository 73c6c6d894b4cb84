"""Building blocks that numba kernels in several modules share.

Numba's cache notices an edit to a kernel's own file, not to the helpers that it calls. So all
helpers used across files live in this package, and `kernel` keys the cache on its contents.
"""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import numba

Compiled: TypeAlias = Any
"""A function that numba compiles. Its types are those that numba infers for each call."""

_HELPER_DIGEST = zlib.crc32(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
)


def kernel(function: Callable[..., object], **options: object) -> Compiled:
    """Compile a function that Python threads call: cached on disk, and free of the GIL."""
    function.__qualname__ += f"_{_HELPER_DIGEST:08x}"
    options |= {"nogil": True, "error_model": "numpy"}
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:  # neither the package's folder nor the user's cache can be written to
        return numba.njit(function, **options)


def float_kernel(function: Callable[..., object]) -> Compiled:
    """A kernel that may reorder sums of floats, so that its loops run on vectors."""
    return kernel(function, fastmath={"reassoc", "contract", "nsz", "arcp"})


def helper(function: Callable[..., object]) -> Compiled:
    """Compile a function that is inlined into the kernels that call it."""
    # Without numba's runtime, a helper cannot allocate, and passing arrays costs no atomic counts.
    return numba.njit(function, forceinline=True, _nrt=False, error_model="numpy")
