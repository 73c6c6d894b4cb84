"""Which candidates may answer a query."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np


@dataclass(eq=False)
class Allowed:
    """A set of candidates, in each form that a search may want. Many queries may share it."""

    mask: np.ndarray

    @cached_property
    def count(self) -> int:
        return int(np.count_nonzero(self.mask))

    @cached_property
    def rows(self) -> np.ndarray:
        return np.flatnonzero(self.mask)

    @cached_property
    def penalty(self) -> np.ndarray:
        """0 for an allowed candidate and -inf for the others. Adding it is faster than masking."""
        return np.where(self.mask, np.float32(0), np.float32(-np.inf))


@dataclass(frozen=True, eq=False)
class Limits:
    """An answer must be `allowed`, if that is given, and not among the `excluded` rows."""

    allowed: Allowed | None = None
    excluded: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))


def by_allowed(limits: Sequence[Limits]) -> list[tuple[Allowed | None, np.ndarray]]:
    """Each distinct set of allowed candidates, and the positions of the queries that have it."""
    groups: dict[Allowed | None, list[int]] = {}
    for position, own in enumerate(limits):
        groups.setdefault(own.allowed, []).append(position)
    return [(allowed, np.array(positions)) for allowed, positions in groups.items()]
