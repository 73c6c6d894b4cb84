"""Makes a process that runs one command start and end quickly.

All of this changes the whole interpreter, so none of it is done to a program that imports pgl_hin.
"""

import gc
import inspect
import sys
import traceback
from collections.abc import Callable
from functools import partial
from importlib.abc import MetaPathFinder

_STACK_WORDS = 2**16
_MIDDLE_COLLECTIONS_PER_FULL_ONE = 100  # Python's own number is 10.
# Arrow's compiled functions have no frames, so their imports look like ours.
_WORK_WITHOUT_PANDAS = ("pyarrow", "sklearn", "pgl_hin")


def run_alone(command: Callable[[], None]) -> None:
    """Call a command that works on a model or a config. The process must end after it."""
    # Imports make up to a million objects that live for ever, and each full collection visits them
    # all. The younger generations, where the cycles of a training step die, are collected as usual.
    gc.set_threshold(*gc.get_threshold()[:2], _MIDDLE_COLLECTIONS_PER_FULL_ONE)
    _on_a_roomy_stack(partial(_run_lightly, command))


def _run_lightly(command: Callable[[], None]) -> None:
    from pgl_hin.base.registry import offered_models

    # A model of another package may use pandas, or leave it to the collector to close a file.
    if offered_models():
        command()
        return
    sys.meta_path.insert(0, _PandasOnlyIfNeeded())
    command()
    # The exit still joins threads, calls its handlers and flushes, but no longer searches the
    # objects of every library for cycles.
    gc.freeze()


def _on_a_roomy_stack(command: Callable[[], None]) -> None:
    """Call from a frame so large that all later frames fit in the rest of its block of memory.

    From 3.11 on, Python keeps frames in blocks of 16 KB, and unmaps a block as soon as it is empty.
    A loop at the end of a block thus maps memory for each call, and deep imports meet many.
    """

    def call() -> None:
        command()

    call.__code__ = call.__code__.replace(co_stacksize=_STACK_WORDS)
    call()


class _PandasOnlyIfNeeded(MetaPathFinder):
    """Arrow and scikit-learn import pandas wherever it is installed, in case they get its frames.

    A command has none, so they are told that it is missing. Any other package gets it.
    """

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == "pandas" and _importing_package() in _WORK_WITHOUT_PANDAS:
            raise ModuleNotFoundError("A command does not load pandas.", name=name)


def _importing_package() -> str | None:
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        module = frame.f_globals.get("__name__", "")
        if module != __name__ and not module.startswith("importlib"):
            return str(module.partition(".")[0])
    return None
