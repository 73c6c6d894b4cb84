"""Differentiable steps on NumPy arrays, and the `PyLayer` that joins them to Paddle's autograd.

A step returns its result and a function from that result's gradient to its input's. Threads run
whole chains of steps on pieces small enough to stay in their caches.
"""

import threading
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import compress, count
from types import EllipsisType
from typing import Any

import numpy as np
import paddle
from paddle.autograd import PyLayerContext

from pgl_hin.core import paddle_private
from pgl_hin.core.runtime import thread_count
from pgl_hin.graph.nodes import Matrix
from pgl_hin.nn.cpu import kernels

Back = Callable[[np.ndarray], np.ndarray]
Step = tuple[np.ndarray, Back]

_threads = [thread_count()]


def applies_to(tensor: paddle.Tensor) -> bool:
    return bool(
        paddle.in_dynamic_mode() and tensor.place.is_cpu_place() and tensor.dtype == paddle.float32
    )


def as_array(tensor: paddle.Tensor) -> np.ndarray:
    """A view of a CPU tensor, not to be written to."""
    return np.from_dlpack(tensor.detach().contiguous())


def as_tensor(array: np.ndarray) -> paddle.Tensor:
    return paddle.from_dlpack(np.require(array, requirements=["C", "W"]))


def threads() -> int:
    return _threads[0]


def set_threads(number: int) -> None:
    """For Paddle's own operators and for ours."""
    paddle_private.set_thread_count(number)
    _threads[0] = number


def dropout_key(*numbers: int) -> int:
    return zlib.crc32(repr(numbers).encode())


def dropout_keys(seed: int, piece: int) -> Iterator[int]:
    return (dropout_key(seed, piece, site) for site in count())


def draw_seed() -> int:
    """From Paddle's generator, so that `paddle.seed` governs our dropout too."""
    return int(paddle.randint(0, 2**31 - 1, [1]).item())


class Weights:
    """A layer's parameters as arrays, and their gradients, to which any thread may add."""

    def __init__(self, parameters: Mapping[str, paddle.Tensor]) -> None:
        self.arrays = {name: as_array(tensor) for name, tensor in parameters.items()}
        recording = paddle.is_grad_enabled()
        self.learning = {n: t for n, t in parameters.items() if recording and not t.stop_gradient}
        self._sums: dict[str, np.ndarray] = {}
        self._locks = {name: threading.Lock() for name in self.learning}

    def add(
        self,
        name: str,
        gradient: Callable[[], np.ndarray],
        rows: np.ndarray | slice | EllipsisType = ...,
    ) -> None:
        """`gradient` is only computed for a parameter that learns. `rows` must be distinct."""
        if name in self.learning:
            values = gradient()
            with self._locks[name]:
                if name not in self._sums:
                    self._sums[name] = np.zeros_like(self.arrays[name])
                self._sums[name][rows] += values

    def take_gradients(self) -> list[np.ndarray]:
        sums, self._sums = self._sums, {}
        return [sums[n] if n in sums else np.zeros_like(self.arrays[n]) for n in self.learning]

    def linear(self, name: str, x: Matrix, out: np.ndarray | None = None) -> Step:
        matrix = self.arrays[f"{name}.weight"]
        result = x @ matrix if out is None else np.matmul(x, matrix, out=out)
        result += self.arrays[f"{name}.bias"]
        return result, lambda grad: self.linear_back(name, x, grad)

    def linear_back(self, name: str, x: np.ndarray, grad: np.ndarray) -> np.ndarray:
        self.add_linear(name, x, grad)
        return np.asarray(grad @ self.arrays[f"{name}.weight"].T)

    def add_linear(self, name: str, x: Matrix, grad: np.ndarray) -> None:
        self.add(f"{name}.weight", lambda: x.T @ grad)
        # A softmax cancels the keys' bias. Adam would blow its gradient's rounding noise up.
        if name.rpartition(".")[2] not in ("k", "k_proj"):
            self.add(f"{name}.bias", lambda: np.ones(len(grad), np.float32) @ grad)

    def layer_norm(self, name: str, x: np.ndarray, epsilon: float) -> Step:
        """It overwrites `x`."""
        gain = self.arrays[f"{name}.weight"].copy()  # numba would compile anew for a read-only one
        result, scales = kernels.layer_norm(x, gain, self.arrays[f"{name}.bias"].copy(), epsilon)

        def back(grad: np.ndarray) -> np.ndarray:
            onward, of_gain, of_shift = kernels.layer_norm_gradients(grad, x, scales, gain)
            self.add(f"{name}.weight", lambda: of_gain)
            self.add(f"{name}.bias", lambda: of_shift)
            return np.asarray(onward)

        return result, back


def dropout(x: np.ndarray, rate: float, keys: Iterator[int] | None) -> Step:
    """Without `keys`, as in evaluation, it does nothing. The mask is drawn again, not kept."""
    if not rate or keys is None:
        return x, lambda grad: grad
    key = next(keys)
    return kernels.dropped(x, rate, key), lambda grad: kernels.dropped(grad, rate, key)


def activation(name: str, x: np.ndarray, learning: bool) -> Step:
    """`gelu` or `relu`, in place."""
    if name == "relu":
        return np.maximum(x, 0, out=x), lambda grad: grad * (x > 0)
    slopes = np.empty_like(x)
    kernels.gelu(x.reshape(-1), slopes.reshape(-1) if learning else None)
    return x, lambda grad: grad * slopes


class _Operator(paddle.autograd.PyLayer):
    @staticmethod
    def forward(context: PyLayerContext, job: list[Any], *tensors: paddle.Tensor) -> paddle.Tensor:
        result, context.back = job
        job.clear()
        return as_tensor(result)

    @staticmethod
    def backward(context: PyLayerContext, grad: paddle.Tensor) -> tuple[paddle.Tensor, ...]:
        back, context.back = context.back, None  # frees the activations at once
        return tuple(as_tensor(part) for part in back(as_array(grad)))


def learns(inputs: Sequence[paddle.Tensor], weights: Weights) -> bool:
    """Whether a backward pass may follow."""
    wanted = paddle.is_grad_enabled() and not all(tensor.stop_gradient for tensor in inputs)
    return bool(wanted or weights.learning)


def recorded(
    result: np.ndarray,
    back: Callable[[np.ndarray], Sequence[np.ndarray]],
    inputs: Sequence[paddle.Tensor],
    weights: Weights,
) -> paddle.Tensor:
    """`result` as a tensor. `back` gives the gradients of `inputs`, and adds to `weights`."""
    if not learns(inputs, weights):
        return as_tensor(result)
    wanted = [not tensor.stop_gradient for tensor in inputs]

    def gradients(grad: np.ndarray) -> list[np.ndarray]:
        return [*compress(back(grad), wanted), *weights.take_gradients()]

    return _Operator.apply(
        [result, gradients], *compress(inputs, wanted), *weights.learning.values()
    )
