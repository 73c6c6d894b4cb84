"""Validation scores that know their own noise."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

_GROUPS = 30
_STANDARD_ERRORS = 2.0


@dataclass(frozen=True)
class Marks:
    """How well one method answers the validation questions.

    The noise comes from a jackknife: the score is taken again without each of some groups of
    questions. All methods leave out the same groups, so what they share cancels in a difference.

    Examples
    --------
    >>> def marks(right):
    ...     return Marks.of(lambda kept: {"accuracy": right[kept].mean()}, len(right))
    >>> questions = np.arange(100)
    >>> marks(questions < 90).beats(marks(questions < 70))
    True
    >>> marks(questions < 90).beats(marks(questions >= 12))
    False
    """

    figures: dict[str, float]
    replicates: np.ndarray
    """The score without each group."""

    @classmethod
    def of(cls, measure: Callable[[np.ndarray], Mapping[str, float]], count: int) -> "Marks":
        """`measure` gives the figures on some of the `count` questions, by their positions."""
        order = np.random.default_rng(0).permutation(count)
        groups = min(_GROUPS, count)
        figures = {name: float(value) for name, value in measure(order).items()}
        without = (measure(np.delete(order, np.s_[group::groups])) for group in range(groups))
        return cls(figures, np.array([np.mean(list(each.values())) for each in without]))

    @property
    def score(self) -> float:
        """The mean of the figures."""
        return float(np.mean(list(self.figures.values())))

    def noise(self, other: "Marks") -> float:
        """How far the two scores could differ by the luck of the questions alone."""
        differences = self.replicates - other.replicates
        return _STANDARD_ERRORS * float(np.sqrt((len(differences) - 1) * differences.var()))

    def beats(self, other: "Marks") -> bool:
        """Whether this score is the higher one by more than the noise."""
        return self.score - other.score > self.noise(other)
