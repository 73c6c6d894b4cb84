"""SplitMix64 random streams. The state is one integer, so every walk can have its own."""

import numpy as np
from numpy import uint64

from pgl_hin.core.compiled import helper

GOLDEN = uint64(0x9E3779B97F4A7C15)
_LOW_HALF = uint64(0xFFFFFFFF)


@helper
def mix(state: uint64) -> uint64:
    """Scramble a state into 64 random bits."""
    state = (state ^ (state >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> uint64(27))) * uint64(0x94D049BB133111EB)
    return state ^ (state >> uint64(31))


@helper
def stream(seed: int, number: int) -> uint64:
    """The starting state of a seed's `number`-th stream."""
    return mix(mix(uint64(seed) + GOLDEN) + uint64(number) * GOLDEN)


@helper
def advance(state: uint64) -> tuple[uint64, uint64]:
    """The next state, and its random bits."""
    state = state + GOLDEN
    return state, mix(state)


@helper
def below(bits: uint64, bound: int) -> uint64:
    """An integer in [0, bound) from the high half of `bits`; `bound` is under 2**32."""
    return ((bits >> uint64(32)) * uint64(bound)) >> uint64(32)


@helper
def fraction(bits: uint64) -> float:
    """A number in [0, 1) from the low half of `bits`, so independent of `below`."""
    return np.int64(bits & _LOW_HALF) * 2.0**-32  # type: ignore[return-value]


@helper
def alias_draw(table: np.ndarray, first: int, count: int, bits: uint64) -> uint64:
    """Draw one of the `count` slots from `first` on, by the weights behind an alias table."""
    slot = uint64(first) + below(bits, count)
    entry = table[slot]
    other = uint64(first) + (entry >> uint64(32))
    return slot if (bits & _LOW_HALF) < (entry & _LOW_HALF) else other
