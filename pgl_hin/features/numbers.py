"""Columns of numbers on any scale, with outliers and holes, as standardised columns."""

from dataclasses import dataclass

import numpy as np

from pgl_hin.core.runtime import slices

_SAMPLED_CELLS = 1 << 22
_CELLS_PER_BLOCK = 1 << 18
_LINEAR_SPAN = 1.5  # in interquartile ranges: values beyond it are compressed logarithmically
_FARTHEST = 8.0  # in deviations


@dataclass(frozen=True)
class NumberScaling:
    """For each column, `(asinh((x - median) / unit) - mean) / deviation`.

    The result does not depend on a column's unit or origin, and a heavy tail cannot swamp the
    other columns. A hole becomes the mean, and each column that had holes gets a flag for them.
    """

    medians: list[float]
    units: list[float]
    means: list[float]
    deviations: list[float]
    with_holes: list[int]

    @classmethod
    def fit(cls, columns: np.ndarray) -> "NumberScaling":
        size = max(_SAMPLED_CELLS // max(columns.shape[1], 1), 1000)
        sampled = np.random.default_rng(0).permutation(len(columns))[:size]
        statistics = [_statistics(column) for column in columns[np.sort(sampled)].T]
        medians, units, means, deviations = np.reshape(statistics, (-1, 4)).T.tolist()
        with_holes = np.flatnonzero(np.isnan(columns).any(axis=0)).tolist()
        return cls(medians, units, means, deviations, with_holes)

    @property
    def width(self) -> int:
        return len(self.medians) + len(self.with_holes)

    def transform(self, columns: np.ndarray) -> np.ndarray:
        medians, units, means, deviations = np.array(
            [self.medians, self.units, self.means, self.deviations], np.float32
        )
        result = np.empty((len(columns), self.width), np.float32)
        for part in slices(len(columns), 1 + _CELLS_PER_BLOCK // self.width):
            with np.errstate(over="ignore"):  # what overflows is clipped like any far value
                scaled = (np.arcsinh((columns[part] - medians) / units) - means) / deviations
            holes = np.isnan(scaled)
            scaled[holes] = 0
            result[part, : len(medians)] = scaled.clip(-_FARTHEST, _FARTHEST)
            result[part, len(medians) :] = holes[:, self.with_holes]
        return result


def _statistics(column: np.ndarray) -> tuple[float, float, float, float]:
    values = column[~np.isnan(column)].astype(np.float64)
    if not len(values) or values.min() == values.max():
        return float(values[0]) if len(values) else 0.0, 1.0, 0.0, 1.0
    low, median, high = np.percentile(values, [25, 50, 75])
    # Where most values are equal, the others set the scale.
    spread = high - low or np.median(np.abs(values[values != median] - median))
    unit = _LINEAR_SPAN * spread
    compressed = np.arcsinh((values - median) / unit)
    # The second bound keeps a rare flag from becoming a huge number.
    deviation = max(compressed.std(), np.ptp(compressed) / _FARTHEST)
    return median, unit, compressed.mean(), deviation
