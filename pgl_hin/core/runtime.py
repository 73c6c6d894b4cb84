"""Threads and the memory check."""

import os
import sys
import threading
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from pgl_hin.core.errors import BadInputError
from pgl_hin.core.launch import local_rank_count

if TYPE_CHECKING:
    from threadpoolctl import LibController

T = TypeVar("T")
R = TypeVar("R")

_CONTAINER_MEMORY_LIMITS = (
    Path("/sys/fs/cgroup/memory.max"),
    Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"),
)


def thread_count(requested: int | None = None) -> int:
    """The requested number, else `NUMBA_NUM_THREADS`, else this rank's share of the cores."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    share = (cores or 1) // local_rank_count()
    return requested or int(os.environ.get("NUMBA_NUM_THREADS") or share or 1)


def run_tasks(
    task: Callable[[int], object],
    count: int,
    threads: int | None = None,
    pause: Callable[[], bool] | None = None,
) -> int:
    """Call `task(0)` ... `task(count - 1)` on several threads, starting them in order.

    Once `pause()` is true no further task starts. Returns how many ran.

    The caller runs the first task alone, which keeps compilation interruptible. Then it only waits
    for the others: were Ctrl-C to strike it inside a task, it could leave a shared lock held.
    """
    numbers = iter(range(count))
    stop = threading.Event()

    def work() -> None:
        try:
            while not (stop.is_set() or (pause and pause())):
                if (number := next(numbers, None)) is None:
                    break
                task(number)
        finally:
            stop.set()

    if count:
        task(next(numbers))
    if (workers := min(thread_count(threads), count - 1)) <= 1:
        work()
    else:
        with ThreadPoolExecutor(workers) as pool:
            try:
                for worker in [pool.submit(work) for _ in range(workers)]:
                    worker.result()
            finally:
                stop.set()
    return next(numbers, count)


@cache
def _blas_libraries(with_scipy: bool) -> list["LibController"]:
    """Looking for them is slow, so it is repeated only once SciPy has loaded a BLAS of its own."""
    from threadpoolctl import ThreadpoolController

    # An OpenBLAS that is built on OpenMP, as FAISS's is, counts its threads for each caller.
    # A limit would not reach our workers, and another thread could not restore it.
    libraries = ThreadpoolController().select(user_api="blas").lib_controllers
    return [each for each in libraries if getattr(each, "threading_layer", "") != "openmp"]


class _SerialBlas:
    """The number of BLAS threads belongs to the whole process, so callers share one limit.

    The first to enter sets it, and the last to leave restores it. If each restored what it had
    found, one that entered second and left last would keep the process on one thread for good.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._callers = 0
        self._usual: list[int] = []
        self._libraries: list[LibController] = []

    def _set(self, counts: list[int]) -> None:
        for library, count in zip(self._libraries, counts, strict=True):
            library.set_num_threads(count)
            # A recent threadpoolctl ignores all other threads until this one gives up control.
            if hasattr(library, "clear_controlling_thread"):
                library.clear_controlling_thread()

    def __enter__(self) -> None:
        with self._lock:
            if not self._callers:
                self._libraries = _blas_libraries("scipy.linalg" in sys.modules)
                self._usual = [library.num_threads for library in self._libraries]
                self._set([1] * len(self._usual))
            self._callers += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._callers -= 1
            if not self._callers:
                self._set(self._usual)


_serial_blas = _SerialBlas()
_this_thread = threading.local()


def serial_blas() -> AbstractContextManager[None]:
    """A context in which matrix products use one thread, for code that has threads of its own."""
    return _serial_blas


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """Kept between calls. Threads do not survive a fork, so each process has its own."""
    return ThreadPoolExecutor(threads, initializer=lambda: setattr(_this_thread, "in_pool", True))


def map_tasks(task: Callable[[T], R], items: Sequence[T], threads: int | None = None) -> list[R]:
    """`map` on several threads, for short jobs that come again and again.

    All callers share the threads. A call from within a task runs on that task's thread, because
    it could otherwise wait for ever for a free one.
    """
    with serial_blas():
        if len(items) < 2 or thread_count(threads) == 1 or hasattr(_this_thread, "in_pool"):
            return list(map(task, items))
        return list(_pool(thread_count(threads), os.getpid()).map(task, items))


def slices(count: int, size: int) -> list[slice]:
    """`range(count)` in pieces of at most `size`."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def run_parts(
    task: Callable[[slice], object], count: int, size: int, threads: int | None = None
) -> None:
    """`run_tasks` over `slices(count, size)`."""
    parts = slices(count, size)
    run_tasks(lambda number: task(parts[number]), len(parts), threads)


def available_memory() -> int:
    """Bytes that this process may still take, within any container or `ulimit -v` limit."""
    import psutil

    process = psutil.Process()
    used = process.memory_info()
    room = [psutil.virtual_memory().available]
    for path in _CONTAINER_MEMORY_LIMITS:
        if path.exists() and (limit := path.read_text().strip()).isdigit():
            room.append(int(limit) - used.rss)
    if sys.platform == "linux" and (cap := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        room.append(cap - used.vms)
    return int(min(room))


def require_memory(size: int, what: str, remedy: str) -> None:
    if size > (room := available_memory()):
        raise BadInputError(
            f"{what} would take {size / 1e9:,.1f} GB of memory, and {room / 1e9:,.1f} GB are free. "
            f"{remedy}"
        )


@cache
def prepare_paddle() -> None:
    """Paddle's libraries read these when they load."""
    # Idle OpenMP threads would spin on the cores that our operators need.
    os.environ.setdefault("KMP_BLOCKTIME", "0")
    warnings.filterwarnings("ignore", "No ccache found")  # only C++ extensions would use it
    processor = path.read_text() if (path := Path("/proc/cpuinfo")).exists() else ""
    if "AuthenticAMD" in processor and " avx2 " in processor:
        os.environ.setdefault("MKL_DEBUG_CPU_TYPE", "5")  # or MKL runs at a third of its speed
