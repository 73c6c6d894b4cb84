"""Threads, the memory check and messages on standard error."""

import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pgl_hin.errors import InputError

_CONTAINER_MEMORY_LIMITS = (
    Path("/sys/fs/cgroup/memory.max"),
    Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"),
)


def report(message: str, verbose: bool = True) -> None:
    if verbose:
        print(message, file=sys.stderr, flush=True)


def thread_count(requested: int | None = None) -> int:
    """The requested number, or one per usable core (`NUMBA_NUM_THREADS` overrides that)."""
    import numba

    return requested or int(numba.config.NUMBA_NUM_THREADS)


def run_tasks(task: Callable[[int], object], count: int, threads: int | None = None) -> None:
    """Call `task(0)` ... `task(count - 1)` on several threads, starting them in order.

    The calling thread works too, so Ctrl-C takes effect as soon as the running tasks end. It runs
    the first task alone, which keeps compilation interruptible as well.
    """
    numbers = iter(range(count))
    stop = threading.Event()

    def work() -> None:
        try:
            while not stop.is_set() and (number := next(numbers, None)) is not None:
                task(number)
        finally:
            stop.set()

    if count:
        task(next(numbers))
    extra = min(thread_count(threads), count) - 1
    with ThreadPoolExecutor(max(extra, 1)) as pool:
        try:
            others = [pool.submit(work) for _ in range(extra)]
            work()
        finally:
            stop.set()
        for other in others:
            other.result()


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
        raise InputError(
            f"{what} would take {size / 1e9:,.1f} GB of memory, and {room / 1e9:,.1f} GB are free. "
            f"{remedy}"
        )
