"""The loss curve of a run, and its progress bar."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from pgl_hin.core.log import progress
from pgl_hin.models.skipgram.job import LOSS_POINTS, Tasks


class Monitor:
    """Collects what the tasks report, from any thread."""

    def __init__(self, tasks: Tasks) -> None:
        self.sums = np.zeros((LOSS_POINTS, 2))
        """The summed loss and the number of pairs, at each point of the run."""
        self._tasks, self._lock = tasks, threading.Lock()

    @contextmanager
    def showing(self, done: int, verbose: bool) -> Iterator[None]:
        """Tasks report within this block. `done` of them were finished before it."""
        total, initial = map(self._tasks.walks_before, (self._tasks.count, done))
        with progress("Training", total, " walks", verbose, initial=initial) as self._bar:
            yield

    def record(self, tasks: range, loss: float, pairs: float) -> None:
        """Note that these tasks are finished, with the loss of a sample of their pairs."""
        with self._lock:
            point = self.sums[tasks.start * LOSS_POINTS // self._tasks.count]
            point += loss, pairs
            self._bar.set_postfix_str(f"loss {point[0] / max(point[1], 1):.3f}", refresh=False)
            self._bar.update(len(self._tasks.walks_of(tasks)))

    def advance_to(self, done: int) -> None:
        """Move the bar past the tasks that other ranks have finished."""
        self._bar.update(self._tasks.walks_before(done) - self._bar.n)

    def curve(self) -> list[float]:
        """The mean loss per pair at each point."""
        return [float(loss / pairs) for loss, pairs in self.sums if pairs]
