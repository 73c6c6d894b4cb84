"""`pgl-hin doctor`"""

import platform
import subprocess
import sys
from argparse import Namespace
from importlib import metadata
from typing import NamedTuple

from pgl_hin import __version__
from pgl_hin.cli.output import aligned
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.runtime import available_memory, map_tasks, thread_count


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
        "import paddle; paddle.ones([2]).sum(); print(paddle.device.cuda.device_count(), 'GPU(s)')",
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
        'in the clone, on Python 3.10 to 3.12: pip install ".[text]"',
    ),
    Check("faiss-cpu", "--index faiss", "import faiss", "pip install faiss-cpu"),
    Check(
        "numba-cuda",
        "skip-gram on a GPU",
        "from numba import cuda; print(len(cuda.gpus) if cuda.is_available() else 0, 'GPU(s)')",
        'in the clone: pip install ".[cuda]"',
    ),
]


def _examine(check: Check) -> tuple[str, str, bool]:
    """The version, the finding, and whether it is a fault. A broken import may crash."""
    found = (
        each
        for name in (check.package, f"{check.package}-gpu")
        for each in metadata.distributions(name=name)
    )
    if (installed := next(found, None)) is None:
        return "", f"not installed; {check.remedy}", check.required
    trial = subprocess.run([sys.executable, "-c", check.trial], capture_output=True, text=True)
    if trial.returncode == 0:
        return installed.version, ", ".join(["works", *trial.stdout.splitlines()[-1:]]), False
    cause = (trial.stderr.strip().splitlines() or [f"exit code {trial.returncode}"])[-1]
    return installed.version, f"BROKEN ({cause:.120}); {check.remedy}", True


def run(arguments: Namespace) -> None:
    print(
        f"pgl_hin {__version__}, Python {platform.python_version()}, {platform.platform()}\n"
        f"{thread_count()} threads, {available_memory() / 1e9:.1f} GB of free memory\n"
    )
    findings = dict(zip(CHECKS, map_tasks(_examine, CHECKS), strict=True))
    rows = [(check.package, found[0], check.purpose, found[1]) for check, found in findings.items()]
    print(aligned(["package", "version", "for", "state"], rows))
    if faulty := [check.package for check, found in findings.items() if found[2]]:
        raise BadInputError(f"{', '.join(faulty)}: see the remedy above.")
