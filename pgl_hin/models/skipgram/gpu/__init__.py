"""Skip-gram on an NVIDIA GPU, through numba-cuda. It needs no Paddle."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pgl_hin.core.errors import BadInputError
from pgl_hin.core.log import report
from pgl_hin.sampling.walkers import FirstOrder, Walker

if TYPE_CHECKING:
    from pgl_hin.models.skipgram.trainer import Training

MAX_WIDTH = 512
_LEAST_STEPS = 50_000_000  # below this, the CPU ends before the kernels are compiled and checked
_DRIVERS = ("/dev/nvidiactl", "/dev/dxg")


def unsupported(training: "Training") -> str | None:
    corpus, tables = training.corpus, training.tables
    if not isinstance(corpus, Walker) or not all(
        isinstance(r.fill, FirstOrder) for r in corpus.routes
    ):
        return "only metapath2vec and DeepWalk have a GPU path"
    if training.tree or len(tables) > 1 or tables[0].sums:
        return "hierarchical softmax, attributes and warm starts have no GPU path"
    if tables[0].width > MAX_WIDTH:
        return f"embed_size is at most {MAX_WIDTH} on a GPU"
    return None


def _obstacle(training: "Training") -> str | None:
    if problem := unsupported(training):
        return problem
    if find_spec("numba_cuda") is None:
        return 'numba-cuda is missing (pip install ".[cuda]")'
    from numba import cuda

    if not cuda.is_available():
        return "no NVIDIA GPU was found"
    from pgl_hin.models.skipgram.gpu.self_check import failure

    return failure(training.tables[0].width)


def gpu_trainer(training: "Training", device: str) -> Any:
    """A `GpuTrainer`, or None where the CPU is to train."""
    is_small = training.total * training.corpus.walk_len < _LEAST_STEPS
    if device == "cpu" or (
        device == "auto" and (is_small or not any(Path(d).exists() for d in _DRIVERS))
    ):
        return None
    if (problem := _obstacle(training)) is None:
        from pgl_hin.models.skipgram.gpu.trainer import GpuTrainer

        try:
            return GpuTrainer(training)
        except MemoryError as error:
            problem = str(error)
    if device == "gpu":
        raise BadInputError(f"device: gpu was asked for, but {problem}. Set device: cpu or auto.")
    report(f"Training on the CPU: {problem}.")
    return None
