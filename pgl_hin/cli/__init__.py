"""The `pgl-hin` command. Results go to standard output, progress and errors to standard error."""

import io
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from pgl_hin.cli.arguments import parser
from pgl_hin.cli.process import run_alone
from pgl_hin.core.errors import InputError


def program(argv: Sequence[str] | None = None) -> NoReturn:
    """Run a command as all that this process does."""
    sys.exit(main(argv, alone=True))


def main(argv: Sequence[str] | None = None, *, alone: bool = False) -> int:
    """Run a command and return its exit status. Only `alone` may change the interpreter."""
    arguments = parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # names are printed whatever the locale

    def command() -> None:
        # Each command is the module of its name, imported only when it runs.
        import_module(f"pgl_hin.cli.{arguments.command.replace('-', '_')}").run(arguments)

    try:
        # `doctor` and the like must work where the libraries do not import.
        if alone and ("config" in arguments or "model" in arguments):
            run_alone(command)
        else:
            command()
    except KeyboardInterrupt:
        print("\nInterrupted. Nothing is left half-written.", file=sys.stderr)
        return 130
    except BrokenPipeError:
        sys.stdout = None  # the reader has what it wants; flushing at exit would complain
        return 0
    except MemoryError:
        print("error: out of memory. Use a smaller graph or model.", file=sys.stderr)
        return 1
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0
