"""The `pgl-hin` command. Results go to standard output, progress and errors to standard error."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module

from pgl_hin import __version__
from pgl_hin.errors import InputError


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="pgl-hin", description="Learn from heterogeneous graphs.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="command")

    def command(name: str, summary: str, config: bool = False) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary)
        if config:
            sub.add_argument("-c", "--config", required=True, help="a YAML file")
            sub.add_argument(
                "-o",
                "--opt",
                nargs="+",
                action="extend",
                default=[],
                metavar="KEY=VALUE",
                help="override config keys, such as model.embed_size=64",
            )
        return sub

    command("train", "Train a model, score it and write its run folder.", config=True)
    walk = command("walk", "Write a config's walks as a text corpus.", config=True)
    walk.add_argument("--output", help="the file to write (default: walks.txt in save_dir)")
    command("install-pgl", "Build and install PGL where it has no wheel (Python 3.11 and later).")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        # Each command is the module of its name, imported only when it runs.
        import_module(f"pgl_hin.cli.{arguments.command.replace('-', '_')}").run(arguments)
    except KeyboardInterrupt:
        print("\nInterrupted. Earlier results are untouched.", file=sys.stderr)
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
