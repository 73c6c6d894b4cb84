"""One term of a filter's score, as users read and write it."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from pgl_hin.core.settings import OneOrMore, settings, values_of
from pgl_hin.models.graph_filter.sources import Emphasis

MOST_EXPONENT = 2.0
_Exponent = Annotated[float, Field(ge=-MOST_EXPONENT, le=MOST_EXPONENT)]
_Weight = Annotated[float, Field(ge=-1e20, le=1e20)]


@settings
class FilterPath:
    source: str
    """The relation or attribute whose row the path starts from."""
    step: str
    """What takes that row to the items, such as `co-occurrence buy`."""
    _: KW_ONLY
    emphasis: Emphasis = "plain"
    """Which entries of the row count most."""
    items: Literal["all", "known", "new"] = "all"
    """Which items the path gives a score to. A new one has no edge of any behaviour."""
    weights: Annotated[OneOrMore[_Weight], Field(min_length=1, max_length=16)] = field(
        default_factory=lambda: [1.0]
    )
    """One for each power of the step, or for each band of a spectrum."""
    short_history: Annotated[int, Field(ge=0)] = 0
    """A history of one to so many items takes the `short_weights` instead."""
    short_weights: OneOrMore[_Weight] = field(default_factory=list)
    activity: _Exponent = 0.0
    """The score is multiplied by this power of the number of entries in the row."""
    popularity: dict[str, _Exponent] = field(default_factory=dict)
    """The score is multiplied by these powers of 1 + the item's counts, by their names."""

    def weights_for(self, lengths: np.ndarray) -> np.ndarray:
        """A row of weights for each length of a history."""
        is_short = (lengths > 0) & (lengths <= self.short_history)
        both = np.array([self.weights, self.short_weights or self.weights], np.float32)
        return both[is_short.astype(np.intp)]

    @property
    def label(self) -> str:
        return f"{self.source} > {self.step}"

    def rounded(self) -> dict[str, object]:
        """Plain values, short enough to paste into a config."""
        values = values_of(self) | {
            "weights": [float(f"{weight:.4g}") for weight in self.weights],
            "short_weights": [float(f"{weight:.4g}") for weight in self.short_weights],
            "activity": round(self.activity, 3),
            "popularity": {name: round(power, 3) for name, power in self.popularity.items()},
        }
        if not self.short_history:
            del values["short_history"], values["short_weights"]
        return values


@dataclass(frozen=True)
class Family:
    """Paths that validation takes or leaves together. The first is the most telling."""

    name: str
    paths: list[FilterPath]
    counts: tuple[str, ...] = ()
    """The item counts that it adds to every path's `popularity`."""
    needs: str | None = None
    """A family without which it is not tried."""


def count_names(paths: Iterable[FilterPath]) -> list[str]:
    return list(dict.fromkeys(name for path in paths for name in path.popularity))
