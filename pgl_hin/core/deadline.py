"""A time by which the work in a `with` block should end. Long jobs look it up for themselves."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field


class OutOfTimeError(Exception):
    """A job has reached its deadline."""


def now() -> float:
    return time.monotonic()


@dataclass(frozen=True)
class Deadline:
    """A job that has threads of its own must hand its deadline to them.

    >>> with Deadline(now() + 60).applied() as deadline:
    ...     with current_deadline().optional("the polish", share=0):
    ...         current_deadline().check()
    >>> deadline.cut_short, current_deadline().left
    (['the polish'], inf)
    """

    end: float = math.inf
    """A reading of `now`."""
    cut_short: list[str] = field(default_factory=list)
    """The work that was left out or stopped, to end in time."""

    @property
    def left(self) -> float:
        return self.end - now()

    def has_passed(self) -> bool:
        return self.left <= 0

    def check(self) -> None:
        if self.has_passed():
            raise OutOfTimeError

    def earlier_by(self, seconds: float) -> "Deadline":
        return Deadline(self.end - seconds, self.cut_short)

    @contextmanager
    def applied(self) -> Iterator["Deadline"]:
        """Make it the `current_deadline` within a block."""
        token = _current.set(self)
        try:
            yield self
        finally:
            _current.reset(token)

    @contextmanager
    def optional(self, work: str, share: float = 1.0) -> Iterator[None]:
        """A block that is given up once it has used this share of the time that is left."""
        end = min(self.end, now() + share * self.left)
        try:
            with Deadline(end, self.cut_short).applied():
                yield
        except OutOfTimeError:
            self.cut_short.append(work)


_current: ContextVar[Deadline] = ContextVar("deadline")


def current_deadline() -> Deadline:
    """Outside any `applied` block, it never comes."""
    return _current.get(Deadline())
