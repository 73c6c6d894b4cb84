"""LLVM splits a vector that is too wide for the processor, so every width runs on any machine."""

import numba
import numpy as np
import pytest
from scipy.special import expit

from pgl_hin.core.compiled import logistic
from pgl_hin.core.compiled.simd import bytes_of, load_like, sigmoid, store, zeros_of


@pytest.mark.parametrize(("scoring_lanes", "moving_lanes"), [(8, 8), (16, 32)])
def test_a_step_is_three_matrix_products_at_every_width(scoring_lanes, moving_lanes):
    scoring, moving = zeros_of(scoring_lanes), zeros_of(moving_lanes)

    @numba.njit
    def step(inputs, targets, row_bytes, scores):
        logistic._score_two(scoring(), inputs[0], inputs[1], targets, row_bytes, scores)
        for at in range(scores, scores + 64, bytes_of(scoring())):
            store(at, sigmoid(load_like(scoring(), at)))
        for at in range(0, row_bytes, bytes_of(moving())):
            logistic._move_columns(moving(), inputs, targets, at, scores)

    table = np.random.default_rng(0).normal(size=(8, 96)).astype(np.float32) / 3
    x, y = table[:2].copy(), table[2:].copy()
    rows, scores = table.ctypes.data + table.strides[0] * np.arange(8), np.ones((2, 8), np.float32)
    step(rows[:2], tuple(rows[2:]), table.strides[0], scores.ctypes.data)
    errors = expit(x @ y.T)
    np.testing.assert_allclose(scores[:, :6], errors, atol=1e-5)
    np.testing.assert_allclose(table, np.vstack([x + errors @ y, y + errors.T @ x]), atol=1e-5)
