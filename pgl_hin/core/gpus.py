"""What can be said about this machine's GPUs without importing Paddle or CUDA."""

from pathlib import Path

_DRIVER_FILES = (
    Path("/dev/nvidiactl"),
    Path("/usr/lib/wsl/lib/libcuda.so"),
    Path("C:/Windows/System32/nvcuda.dll"),
)
"""What NVIDIA's driver leaves on Linux, under WSL and on Windows."""


def has_nvidia_driver() -> bool:
    return any(path.exists() for path in _DRIVER_FILES)


def idle_gpu_advice(paddle_has_cuda: bool) -> str | None:
    """What to tell a user whose Paddle is a CPU build although the machine has an NVIDIA GPU."""
    if paddle_has_cuda or not has_nvidia_driver():
        return None
    from importlib import metadata

    # Both builds install the folder `paddle`, so the later one silently overwrites the other.
    is_overwritten = any(True for _ in metadata.distributions(name="paddlepaddle-gpu"))
    cause = ", which has overwritten paddlepaddle-gpu" if is_overwritten else ""
    return (
        f"This machine has an NVIDIA GPU, but Paddle is the CPU build{cause}. Run `pip uninstall "
        "paddlepaddle paddlepaddle-gpu`, then install paddlepaddle-gpu as PaddlePaddle's "
        "installation guide says. Do that last: installing pgl-hin or an extra brings the CPU "
        "build back."
    )
