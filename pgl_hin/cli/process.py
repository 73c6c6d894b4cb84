"""Makes a process that runs one command start and end quickly.

All of this changes the whole interpreter, so none of it is done to a program that imports pgl_hin.
"""

import gc
from collections.abc import Callable

_STACK_WORDS = 2**16
_MIDDLE_COLLECTIONS_PER_FULL_ONE = 100  # Python's own number is 10.


def run_alone(command: Callable[[], None]) -> None:
    """Call a command that works on a model or a config. The process must end after it."""
    # Imports make up to a million objects that live for ever, and each full collection visits them
    # all. The younger generations, where the cycles of a training step die, are collected as usual.
    gc.set_threshold(*gc.get_threshold()[:2], _MIDDLE_COLLECTIONS_PER_FULL_ONE)
    _on_a_roomy_stack(command)
    from pgl_hin.base.registry import offered_models

    # The exit still joins threads, calls its handlers and flushes, but no longer searches every
    # library's objects for cycles. Another package's model may need that search to close a file.
    if not offered_models():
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
