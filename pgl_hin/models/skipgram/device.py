"""Chooses between the CPU and a GPU."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import NamedTuple, Protocol

from pgl_hin.core.errors import BadInputError
from pgl_hin.core.gpus import has_nvidia_driver
from pgl_hin.core.log import report
from pgl_hin.models.skipgram.job import Job, Tasks
from pgl_hin.models.skipgram.monitor import Monitor
from pgl_hin.models.skipgram.threads import CpuDevice, useful_threads
from pgl_hin.sampling.walkers import FirstOrder, Walker

_MAX_GPU_WIDTH = 512
# On fewer steps, the CPU ends before the GPU's kernels are compiled and checked.
_LEAST_GPU_STEPS = 50_000_000
# More tasks would make a larger working set, and fewer would leave the ranks waiting more often.
_SET_TASKS_PER_THREAD = 2


class Device(Protocol):
    """Trains a job's tasks. When a method returns, the job's own tables are up to date."""

    def train_until(self, tasks: range, pause: Callable[[], bool] | None) -> int:
        """Train the tasks in order until `pause()` is true. Returns the first that is left."""

    def train_round(self, tasks: range) -> None:
        """Train the few tasks that this rank has between two exchanges."""


class Hardware(NamedTuple):
    """The CPU or a GPU."""

    device: Callable[[Job], Device]
    """Makes the device for the job, or for a working set of it."""
    tasks_per_set: int
    """The most tasks that a working set should have."""


def choose_hardware(wanted: str, job: Job, tasks: Tasks, monitor: Monitor) -> Hardware:
    """The hardware for the setting `device`. Only `auto` falls back from a GPU to the CPU."""
    cpu = Hardware(
        partial(CpuDevice, tasks=tasks, monitor=monitor),
        _SET_TASKS_PER_THREAD * useful_threads(job.corpus.threads, tasks),
    )
    if wanted == "cpu" or (wanted == "auto" and not _gpu_may_pay(job)):
        return cpu
    problem = _unsupported(job) or _gpu_problem(job.tables[0].width)
    if problem is None:
        from pgl_hin.models.skipgram.gpu.devices import gpu_device, tasks_per_set

        try:
            size = tasks_per_set(job, tasks)
            return Hardware(partial(gpu_device, tasks=tasks, monitor=monitor, size=size), size)
        except MemoryError as error:
            problem = str(error)
    if wanted == "gpu":
        raise BadInputError(f"device: gpu was asked for, but {problem}. Set device: cpu or auto.")
    report(f"Training on the CPU: {problem}.")
    return cpu


def _gpu_may_pay(job: Job) -> bool:
    is_large = job.total * job.corpus.walk_len >= _LEAST_GPU_STEPS
    return is_large and has_nvidia_driver()


def _unsupported(job: Job) -> str | None:
    """Why the CUDA kernels cannot train this job, if they cannot."""
    routes = job.corpus.routes if isinstance(job.corpus, Walker) else []
    if not routes or not all(isinstance(route.fill, FirstOrder) for route in routes):
        return "only metapath2vec and DeepWalk have a GPU path"
    if job.tree or any(tables.sums for tables in job.tables):
        return "hierarchical softmax, attributes and warm starts have no GPU path"
    if job.tables[0].width > _MAX_GPU_WIDTH:
        return f"embed_size is at most {_MAX_GPU_WIDTH} on a GPU"
    return None


def _gpu_problem(width: int) -> str | None:
    """Why this machine has no GPU that can be trusted, if it has none."""
    if find_spec("numba_cuda") is None:
        return 'numba-cuda is missing (pip install ".[cuda]")'
    from numba import cuda

    if not cuda.is_available():
        return "no NVIDIA GPU was found"
    from pgl_hin.models.skipgram.gpu.self_check import failure

    return failure(width)
