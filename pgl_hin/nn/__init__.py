"""Paddle layers: the ERNIESage variants, UniMP and skip-gram. Each loads on first use."""

import os
import warnings
from importlib import import_module
from pathlib import Path
from typing import Any

_HOMES = {
    "ERNIESageEdge": "erniesage",
    "ERNIESageNeighbour": "erniesage",
    "ERNIESageNode": "erniesage",
    "TextEncoder": "text_encoder",
    "TransformerConv": "transformer_conv",
    "UniMPNetwork": "unimp",
}
__all__ = list(_HOMES)


def _tune_paddle() -> None:
    """Paddle's libraries read these when they load."""
    # Idle OpenMP threads would spin on the cores that our operators need.
    os.environ.setdefault("KMP_BLOCKTIME", "0")
    warnings.filterwarnings("ignore", "No ccache found")  # only C++ extensions would use it
    processor = path.read_text() if (path := Path("/proc/cpuinfo")).exists() else ""
    if "AuthenticAMD" in processor and " avx2 " in processor:
        os.environ.setdefault("MKL_DEBUG_CPU_TYPE", "5")  # or MKL runs at a third of its speed


_tune_paddle()


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pgl_hin.nn' has no attribute {name!r}")
    return getattr(import_module(f"pgl_hin.nn.{_HOMES[name]}"), name)
