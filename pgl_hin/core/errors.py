"""The errors that users are meant to see. Catching `InputError` catches all of them."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A fault that the user can mend. The message gives the cause and the remedy.

    Examples
    --------
    >>> import pgl_hin as hin
    >>> try:
    ...     hin.NetMF().answered_types()
    ... except hin.InputError as error:
    ...     print(error)
    This NetMF is not trained. Call fit first.
    """


class BadInputError(InputError):
    """Data, a setting or a query is wrong, or asks for more than this machine has."""


class DamagedFolderError(InputError):
    """A saved graph, run folder or checkpoint cannot be read."""


class DivergenceError(InputError):
    """Training has left the finite numbers."""

    def __init__(self, lr: float) -> None:
        super().__init__(f"Training diverged at lr={lr:g}. Lower lr.")


class RankLostError(InputError):
    """The ranks of a fleet job can no longer work together, mostly because one has stopped."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause} Start the job again with -r to go on from the last checkpoint.")


def nearest(name: object, known: Iterable[str]) -> str | None:
    """The known name that `name` may be a slip for."""
    options = {option.lower(): option for option in known}
    close = difflib.get_close_matches(str(name).lower(), options, n=1)
    return options[close[0]] if close else None


def unknown(kind: str, name: object, known: Iterable[str], where: str = "") -> InputError:
    """An error for a name that is not among the known ones, with the nearest of them."""
    options = {option.lower(): option for option in known}
    message = f"{where}: " if where else ""
    message += f"unknown {kind} {name!r}." if name != "" else f"the {kind} is missing."
    if close := nearest(name, options.values()):
        message += f" Did you mean {close!r}?"
    return BadInputError(f"{message} Choose from: {', '.join(options.values()) or '(none)'}.")
