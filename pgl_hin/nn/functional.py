"""Operators that Paddle runs slowly on the CPU."""

import numpy as np
import paddle

from pgl_hin.nn.cpu import steps

_TINY = 1e-12


def normalize(x: paddle.Tensor) -> paddle.Tensor:
    """Rows of length 1; a row of zeros stays."""
    if not steps.applies_to(x):
        return x * paddle.rsqrt((x * x).sum(axis=1, keepdim=True) + _TINY)
    values = steps.as_array(x)
    scales = (np.einsum("ij,ij->i", values, values)[:, None] + np.float32(_TINY)) ** -0.5
    unit = values * scales

    def back(grad: np.ndarray) -> list[np.ndarray]:
        return [(grad - unit * np.einsum("ij,ij->i", grad, unit)[:, None]) * scales]

    return steps.recorded(unit, back, [x], steps.Weights({}))
