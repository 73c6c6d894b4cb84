"""Chooses where Paddle computes."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import paddle

from pgl_hin.core.errors import BadInputError
from pgl_hin.core.gpus import idle_gpu_advice
from pgl_hin.core.launch import gpu_number
from pgl_hin.core.log import report, report_once
from pgl_hin.core.runtime import available_memory, thread_count
from pgl_hin.nn.cpu import steps


def _gpu_agrees(gpu: str) -> bool:
    """A quick check of a product and a segment sum against NumPy."""
    values = np.random.default_rng(0).random((64, 64), np.float32)
    try:
        tensor, halves = (paddle.to_tensor(a, place=gpu) for a in (values, np.arange(64) // 32))
        found = paddle.geometric.segment_sum(tensor @ tensor, halves).numpy()
    except (RuntimeError, OSError) as error:
        report(f"The GPU failed its self-check: {error}")
        return False
    return np.allclose(found, (values @ values).reshape(2, 32, 64).sum(axis=1), rtol=1e-2)


def choose(device: str) -> str:
    """Paddle's name for `auto`, `cpu` or `gpu`."""
    count = paddle.device.cuda.device_count() if paddle.is_compiled_with_cuda() else 0
    gpu = f"gpu:{gpu_number(count)}"
    if device != "cpu" and count and _gpu_agrees(gpu):
        return gpu
    advice = idle_gpu_advice(paddle.is_compiled_with_cuda())
    if advice and device == "gpu":
        raise BadInputError(f"device: gpu was asked for. {advice}")
    if advice and device == "auto":
        report_once(f"Computing on the CPU. {advice}")
    if device == "gpu":
        raise BadInputError(
            "device: gpu was asked for, but Paddle finds no working GPU. Install paddlepaddle-gpu "
            "on a machine that has one, or set device: cpu."
        )
    return "cpu"


@contextmanager
def computing_on(device: str, threads: int | None) -> Iterator[None]:
    before = paddle.get_device()
    paddle.set_device(choose(device))
    steps.set_threads(thread_count(threads))
    try:
        yield
    finally:
        paddle.set_device(before)


def free_memory() -> int:
    """Bytes that tensors may still take on the current device."""
    if (device := paddle.get_device()) == "cpu":
        return available_memory()
    total = paddle.device.cuda.get_device_properties(device).total_memory
    return int(total - paddle.device.cuda.memory_allocated(device))


def require_gpu_memory(size: int, what: str, remedy: str) -> None:
    """Refuse a job that would not fit on the current GPU. On the CPU it does nothing."""
    if paddle.get_device() != "cpu" and size > (room := free_memory()):
        raise BadInputError(
            f"{what} would take {size / 1e9:,.1f} GB on the GPU, which has {room / 1e9:,.1f} GB "
            f"free. {remedy} Or set device: cpu."
        )
