"""Notices and progress bars.

Notices go to the logger `pgl_hin`. It has a handler of its own and does not propagate, because
importing PaddleNLP adds a root handler that would print every line a second time.
"""

import logging
import sys
from functools import cache
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from tqdm import tqdm


class _StandardError(logging.StreamHandler):
    """Writes to whatever `sys.stderr` is at the time, so that redirecting it works."""

    def __init__(self) -> None:
        logging.Handler.__init__(self)

    @property
    def stream(self) -> TextIO:
        return sys.stderr


logger = logging.getLogger("pgl_hin")
if not logger.handlers:
    logger.addHandler(_StandardError())
    logger.propagate = False
if logger.level == logging.NOTSET:
    logger.setLevel(logging.INFO)


def report(message: str, verbose: bool = True) -> None:
    """Log a notice: at level INFO, or at DEBUG for a caller that was asked to be quiet."""
    logger.log(logging.INFO if verbose else logging.DEBUG, message, stacklevel=2)


@cache
def report_once(message: str) -> None:
    """Log a notice about the machine, which would otherwise come again with every query or plot."""
    report(message)


def progress(
    title: str, total: int | None, unit: str, verbose: bool, initial: int = 0, delay: float = 0
) -> "tqdm":
    """A progress bar on standard error, shown only while notices are."""
    from tqdm import tqdm

    return tqdm(
        desc=title,
        total=total,
        initial=initial,
        delay=delay,
        unit=unit,
        unit_scale=True,
        disable=not (verbose and logger.isEnabledFor(logging.INFO)),
        mininterval=0.5,
    )
