"""LLVM splits a vector that is too wide for the processor, so every width runs on any machine."""

import numba
import numpy as np
import pytest
from scipy.special import expit

from pgl_hin.core.compiled import logistic
from pgl_hin.core.compiled.simd import (
    HAS_BFLOAT16,
    add_products,
    bytes_of,
    load_like,
    sigmoid,
    store,
    store_lane_sums,
    zeros_of,
)


@pytest.mark.parametrize(("column_lanes", "sum_lanes"), [(8, 8), (8, 16), (32, 16)])
def test_a_step_is_three_matrix_products_at_every_width(column_lanes, sum_lanes):
    columns, zero = zeros_of(column_lanes), zeros_of(sum_lanes)

    @numba.njit
    def step(inputs, targets, row_bytes, scores):
        zeros = zero(), zero(), zero(), zero()
        sums = zeros + zeros + zeros
        for at in range(0, row_bytes, bytes_of(columns())):
            sums = logistic._score_columns(columns(), inputs[0], inputs[1], targets, at, sums)
        store_lane_sums(scores, sums[:6] + zeros[:2] + sums[6:] + zeros[:2])
        for at in range(0, row_bytes, bytes_of(columns())):
            logistic._move_columns(columns(), inputs, targets, at, scores)

    # These factors are so small and whole that bfloat16 holds them, and their dot products too.
    table = np.random.default_rng(0).integers(-2, 3, (8, 96)).astype(np.float32)
    x, y = table[:2].copy(), table[2:].copy()
    rows, scores = table.ctypes.data + table.strides[0] * np.arange(8), np.ones((2, 8), np.float32)
    step(rows[:2], tuple(rows[2:]), table.strides[0], scores.ctypes.data)
    products = x @ y.T
    np.testing.assert_array_equal(scores[:, :6], products)
    np.testing.assert_array_equal(table, np.vstack([x + products @ y, y + products.T @ x]))


def test_bfloat16_cuts_the_factors_and_never_the_total():
    factor, total = zeros_of(32), zeros_of(16)

    @numba.njit
    def add(a, b, c):
        store(
            c, add_products(load_like(factor(), a), load_like(factor(), b), load_like(total(), c))
        )

    factors = np.random.default_rng(0).normal(0, 0.03, (2, 32)).astype(np.float32)
    totals = np.linspace(1, 2, 16, dtype=np.float32)
    a, b = (factors.view(np.uint32) & 0xFFFF0000).view(np.float32) if HAS_BFLOAT16 else factors
    expected = totals + (a.astype(float) * b).reshape(2, 16).sum(axis=0)
    add(factors[0].ctypes.data, factors[1].ctypes.data, totals.ctypes.data)
    np.testing.assert_allclose(totals, expected, rtol=2e-7)


def test_the_sigmoid_is_a_probability_within_a_millionth():
    like = zeros_of(8)

    @numba.njit
    def apply(first, last):
        for at in range(first, last, bytes_of(like())):
            store(at, sigmoid(load_like(like(), at)))

    x = np.float32([-np.inf, -1e30, 1e30, np.inf, *np.linspace(-20, 20, 79_996)])
    found = x.copy()
    apply(found.ctypes.data, found.ctypes.data + found.nbytes)
    np.testing.assert_allclose(found, expit(x.astype(float)), rtol=0, atol=1e-6)
    assert 0 < found.min() < found.max() < 1
