"""Alias tables (Vose's method): a weighted draw in constant time."""

import numpy as np

from pgl_hin.core.compiled import kernel


@kernel
def alias_table(bounds: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """One table for each segment `bounds[i]:bounds[i + 1]` of `weights`, for `rng.alias_draw`.

    An entry packs the slot's stand-in (counted from the segment's start) above the 32-bit
    probability of keeping the slot, so that a draw reads one cache line.
    """
    table = np.empty(len(weights), np.uint64)
    longest = 0
    for segment in range(len(bounds) - 1):
        longest = max(longest, bounds[segment + 1] - bounds[segment])
    mass = np.empty(longest, np.float64)
    stacks = np.empty(longest, np.int64)  # light slots from the left, heavy ones from the right
    for segment in range(len(bounds) - 1):
        first, count = bounds[segment], bounds[segment + 1] - bounds[segment]
        total = 0.0
        for slot in range(count):
            total += weights[first + slot]
        if total == 0:  # nothing draws from such a segment
            table[first : first + count] = 0
            continue
        light, heavy = 0, count
        for slot in range(count):
            table[first + slot] = np.uint64(slot) << np.uint64(32)
            mass[slot] = weights[first + slot] / total * count
            if mass[slot] < 1:
                stacks[light] = slot
                light += 1
            else:
                heavy -= 1
                stacks[heavy] = slot
        while light > 0 and heavy < count:
            light -= 1
            slot, donor = stacks[light], stacks[heavy]
            keep = np.uint64(max(mass[slot], 0.0) * 2.0**32)
            table[first + slot] = np.uint64(donor) << np.uint64(32) | keep
            mass[donor] -= 1 - mass[slot]
            if mass[donor] < 1:
                heavy += 1
                stacks[light] = donor
                light += 1
    return table
