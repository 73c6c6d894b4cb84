"""The one error that users are meant to see."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Bad data or settings. The message gives the cause and the remedy."""


def unknown(kind: str, name: object, known: Iterable[str], where: str = "") -> InputError:
    """An error for a name that is not among the known ones, with the nearest of them."""
    options = {option.lower(): option for option in known}
    message = f"{where}: " if where else ""
    message += f"unknown {kind} {name!r}." if name != "" else f"the {kind} is missing."
    if close := difflib.get_close_matches(str(name).lower(), options, n=1):
        message += f" Did you mean {options[close[0]]!r}?"
    return InputError(f"{message} Choose from: {', '.join(options.values()) or '(none)'}.")
