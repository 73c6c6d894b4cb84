"""Scalar functions without branches or calls, so that loops over them run on vectors."""

import numpy as np
from numpy import float32, int32, uint32

from pgl_hin.core.compiled import helper


@helper
def exponential(x: float32) -> float32:
    """exp(x) for x <= 80, to five digits or more. It stops at 1e-26, clear of slow denormals."""
    power = (x if x > float32(-60) else float32(-60)) * float32(1.4426950408889634)
    whole = np.rint(power)
    rest = power - whole
    series = float32(0.00015403530) * rest + float32(0.0013333558)  # Taylor series of 2**rest
    series = series * rest + float32(0.0096181291)
    series = series * rest + float32(0.0555041087)
    series = series * rest + float32(0.2402265070)
    series = series * rest + float32(0.6931471806)
    return (series * rest + float32(1)) * int32((int32(whole) + 127) << 23).view(float32)


@helper
def normal_distribution(x: float32) -> tuple[float32, float32]:
    """The normal distribution function (Abramowitz and Stegun, 26.2.17) and density."""
    t = float32(1) / (float32(1) + float32(0.2316419) * abs(x))
    series = float32(1.330274429) * t - float32(1.821255978)
    series = (series * t + float32(1.781477937)) * t - float32(0.356563782)
    density = float32(0.3989422804) * exponential(float32(-0.5) * x * x)
    tail = density * (series * t + float32(0.319381530)) * t
    return (float32(1) - tail if x > 0 else tail), density


@helper
def dropout_gain(key: int, number: int, rate: float) -> float32:
    """0 with probability `rate`, else 1 / (1 - rate): the same whenever key and number are."""
    bits = uint32(uint32(number) * uint32(0x9E3779B9) + uint32(key))
    bits = uint32(uint32(bits ^ (bits >> uint32(16))) * uint32(0x7FEB352D))
    bits = uint32(uint32(bits ^ (bits >> uint32(15))) * uint32(0x846CA68B))
    return float32(1 / (1 - rate)) if bits >= uint32(rate * 2.0**32) else float32(0)
