"""Keeps the newest model of a run folder that can be loaded."""

import ctypes
import gc
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Generic, TypeVar

import pyarrow as pa

from pgl_hin.base import Model
from pgl_hin.base.registry import load_model
from pgl_hin.base.run_folder import METRICS
from pgl_hin.core import storage
from pgl_hin.core.errors import InputError
from pgl_hin.core.log import logger, report
from pgl_hin.serving.http.metrics import Metrics

T = TypeVar("T")

_LONGEST_RETRY_SECONDS = 30.0


def _stamp(folder: Path) -> list[tuple[int, ...] | None]:
    """It changes with every save, rename or new link, and when a saved model gets its scores."""
    stamps: list[tuple[int, ...] | None] = []
    for name in (storage.MANIFEST, METRICS):
        try:
            status = (folder / name).stat()
            stamps.append((status.st_dev, status.st_ino, status.st_mtime_ns, status.st_size))
        except OSError:
            stamps.append(None)
    return stamps


def load_privately(folder: Path) -> tuple[Model, Path]:
    """The folder's model, and the data folder that it came from.

    Models are memory-mapped, and a process is killed when it reads a mapped file that has been cut
    short, as `cp` does to a file that it overwrites. So the model is mapped from a temporary copy,
    which is deleted at once and lives only as long as its mappings. Windows protects mapped files
    by itself, and a model that would crowd the temporary folder is mapped where it lies.
    """
    with tempfile.TemporaryDirectory(prefix="pgl_hin-") as private:

        def copy(contents: storage.Contents) -> tuple[Path, Path]:
            size = sum(path.stat().st_size for path in contents.folder.rglob("*"))
            if sys.platform == "win32" or 2 * size > shutil.disk_usage(private).free:
                return folder, contents.folder
            target = Path(private, contents.folder.name)
            shutil.copytree(contents.folder, target, dirs_exist_ok=True)
            shutil.copyfile(folder / storage.MANIFEST, Path(private, storage.MANIFEST))
            return Path(private), contents.folder

        source, data = storage.read(folder, copy)
        try:
            return load_model(source), data
        except InputError as error:
            raise type(error)(str(error).replace(private, str(folder))) from error


def _give_memory_back() -> None:
    """Parts of a model refer to each other, and both allocators hold on to what has been freed."""
    gc.collect()
    pa.default_memory_pool().release_unused()
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


class Live(Generic[T]):
    """`current` is what `prepare` made of the folder's model and its data folder.

    A request reads `current` once and keeps to it, so a replacement never disturbs one. A new model
    becomes current only after `prepare` has succeeded.
    """

    def __init__(self, folder: Path, prepare: Callable[[Model, Path], T], metrics: Metrics) -> None:
        self._folder, self._prepare, self._metrics = folder, prepare, metrics
        self._tried = _stamp(folder)
        self._retry_seconds, self._retry_at = 0.0, 0.0
        self._has_garbage = False
        self.problem: str | None = None
        """Why the folder, as it is now, cannot be loaded."""
        self._load()

    def _load(self) -> None:
        self.current = self._prepare(*load_privately(self._folder))
        self._metrics.loads.labels("ok").inc()
        self._metrics.loaded_at.set_to_current_time()

    def refresh(self) -> None:
        """Load the folder if it has changed. A failure is reported, and changes nothing else."""
        if self._has_garbage:
            # By now the old model's last requests are over.
            _give_memory_back()
            self._has_garbage = False
        if (stamp := _stamp(self._folder)) != self._tried:
            self._tried, self._retry_seconds = stamp, 0.5
        elif self.problem is None or time.monotonic() < self._retry_at:
            return
        self._has_garbage = True
        try:
            self._load()
        except Exception as error:  # Damaged files can raise anything, and the service must go on.
            self._note_failure(str(error) if isinstance(error, InputError) else repr(error))
        else:
            self.problem = None
            report(f"Loaded the new model in {self._folder}.")
        self._metrics.stale.set(self.problem is not None)

    def _note_failure(self, problem: str) -> None:
        if problem != self.problem:
            logger.warning(f"The earlier model goes on answering. {problem}")
        self.problem = problem
        self._metrics.loads.labels("failed").inc()
        # A folder that is still being copied becomes whole without another change to its manifest.
        self._retry_at = time.monotonic() + self._retry_seconds
        self._retry_seconds = min(2 * self._retry_seconds, _LONGEST_RETRY_SECONDS)

    @contextmanager
    def watching(self, seconds: float) -> Iterator[None]:
        """Call `refresh` at this interval, on a thread of its own."""
        stop = threading.Event()

        def watch() -> None:
            while not stop.wait(seconds):
                self.refresh()

        watcher = threading.Thread(target=watch, name="pgl_hin-reload", daemon=True)
        watcher.start()
        try:
            yield
        finally:
            stop.set()
            watcher.join()
