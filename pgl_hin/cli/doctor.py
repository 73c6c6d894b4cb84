"""`pgl-hin doctor`"""

import platform
import subprocess
import sys
from argparse import Namespace
from collections.abc import Mapping
from importlib import metadata
from typing import NamedTuple

from pgl_hin import __version__
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.gpus import has_nvidia_driver, idle_gpu_advice
from pgl_hin.core.runtime import available_memory, map_tasks, thread_count
from pgl_hin.core.text_table import aligned

_CPU_BUILD = "CPU build"


class Check(NamedTuple):
    package: str
    purpose: str
    trial: str
    """Python that fails if the package does not work. What it prints is reported."""
    remedy: str
    required: bool = False


CHECKS = [
    Check(
        "numba",
        "walks and training",
        "import numba; numba.njit(lambda: 1)()",
        "pip install --upgrade numba",
        True,
    ),
    Check(
        "paddlepaddle",
        "ERNIESage, UniMP, fleet",
        "import paddle; paddle.ones([2]).sum(); gpus = paddle.device.cuda.device_count(); "
        f"print(f'{{gpus}} GPU(s)' if paddle.is_compiled_with_cuda() else {_CPU_BUILD!r})",
        "pip install setuptools, and only one of paddlepaddle and paddlepaddle-gpu",
        True,
    ),
    Check(
        "pgl",
        "PGL's graphs and layers",
        "import pgl; pgl.Graph([(0, 1)]).indegree()",
        "pgl-hin install-pgl",
    ),
    Check(
        "paddlenlp",
        "ERNIESage",
        "import tokenizers; from paddlenlp.transformers import ErnieModel",
        'in the clone, on Python 3.10 to 3.12: pip install ".[text]", or make setup',
    ),
    Check("faiss-cpu", "--index faiss", "import faiss", "pip install faiss-cpu"),
    Check(
        "numba-cuda",
        "skip-gram on a GPU",
        "from numba import cuda; print(len(cuda.gpus) if cuda.is_available() else 0, 'GPU(s)')",
        'in the clone: pip install ".[cuda]"',
    ),
]


def _gpu_check(package: str, purpose: str, call: str) -> Check:
    trial = f"from pgl_hin.pipeline import gpu_trials; print(gpu_trials.{call})"
    return Check(package, purpose, trial, "set device: cpu for this model")


GPU_CHECKS = [
    _gpu_check("numba-cuda", "skip-gram", "skip_gram()"),
    _gpu_check("paddlepaddle", "UniMP", "unimp()"),
    _gpu_check("paddlepaddle", "UniMP, mixed precision", "unimp(amp=True)"),
    _gpu_check("paddlepaddle", "GraphSage, lightgcn", "graphsage()"),
    _gpu_check("paddlepaddle", "GraphSage, gat", "graphsage(layer='gat')"),
    _gpu_check("paddlenlp", "ERNIESage", "erniesage()"),
    _gpu_check("paddlepaddle", "NCCL", "collectives()"),
]


class Finding(NamedTuple):
    version: str
    state: str
    is_fault: bool


def _installed_version(package: str) -> str | None:
    for name in (package, f"{package}-gpu"):
        for distribution in metadata.distributions(name=name):
            return distribution.version
    return None


def _examine(check: Check) -> Finding:
    """The trial runs in a process of its own, because a broken import may crash."""
    if (version := _installed_version(check.package)) is None:
        return Finding("", f"not installed; {check.remedy}", check.required)
    trial = subprocess.run([sys.executable, "-c", check.trial], capture_output=True, text=True)
    if trial.returncode == 0:
        return Finding(version, ", ".join(["works", *trial.stdout.splitlines()[-1:]]), False)
    complaints = trial.stderr.strip().splitlines()
    cause = complaints[-1] if complaints else f"exit code {trial.returncode}"
    return Finding(version, f"BROKEN ({cause:.200}); {check.remedy}", True)


def run(arguments: Namespace) -> None:
    print(
        f"pgl_hin {__version__}, Python {platform.python_version()}, {platform.platform()}\n"
        f"{thread_count()} threads, {available_memory() / 1e9:.1f} GB of free memory\n"
    )
    findings = dict(zip(CHECKS, map_tasks(_examine, CHECKS), strict=True))
    _print(findings)
    is_cpu_build = any(found.state.endswith(_CPU_BUILD) for found in findings.values())
    if advice := idle_gpu_advice(paddle_has_cuda=not is_cpu_build):
        print(f"\n{advice}")
    _require_sound(findings)
    if arguments.gpu:
        _try_gpu_paths(is_cpu_build)


def _try_gpu_paths(is_cpu_build: bool) -> None:
    if not has_nvidia_driver():
        raise BadInputError("No NVIDIA driver was found, so no GPU path can be tried here.")
    print("\nTraining on the GPU and on the CPU. This takes some minutes.\n", flush=True)
    untried = Finding("", "not tried, since Paddle is the CPU build", False)
    findings = {  # One at a time, because they are timed.
        check: untried if is_cpu_build and check.package.startswith("paddle") else _examine(check)
        for check in GPU_CHECKS
    }
    _print(findings)
    _require_sound(findings)


def _print(findings: Mapping[Check, Finding]) -> None:
    rows = [(c.package, found.version, c.purpose, found.state) for c, found in findings.items()]
    print(aligned(["package", "version", "for", "state"], rows))


def _require_sound(findings: Mapping[Check, Finding]) -> None:
    if faulty := dict.fromkeys(c.package for c, found in findings.items() if found.is_fault):
        raise BadInputError(f"{', '.join(faulty)}: see the remedy above.")
