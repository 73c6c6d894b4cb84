"""`pgl-hin init`"""

import shlex
from argparse import Namespace
from pathlib import Path

from pgl_hin.pipeline.starter import write_starter

_TABLE_ENDINGS = {".csv", ".tsv", ".txt", ".dat", ".gz", ".parquet", ".xlsx", ".json", ".jsonl"}


def run(arguments: Namespace) -> None:
    if _names_tables(arguments):
        from pgl_hin.pipeline.drafting.draft import check_draft, write_draft

        paths = [Path(arguments.output or "config.yaml")]
        print(write_draft(arguments.paths, paths[0], arguments.opt), flush=True)
        check_draft(paths[0])
    else:
        paths = write_starter(arguments.paths[0] if arguments.paths else ".")
    names = ", ".join(path.name for path in paths)
    print(f"Wrote {names}. Next: pgl-hin train -c {shlex.quote(str(paths[0]))}")


def _names_tables(arguments: Namespace) -> bool:
    """A single name that is no file is the starter's folder, unless it is a table's, mistyped."""
    if len(arguments.paths) > 1 or arguments.output or arguments.opt:
        return True
    return any(p.is_file() or p.suffix in _TABLE_ENDINGS for p in map(Path, arguments.paths))
