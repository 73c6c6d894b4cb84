"""`pgl-hin init`"""

import shlex
from argparse import Namespace

from pgl_hin.pipeline.starter import write_starter


def run(arguments: Namespace) -> None:
    paths = write_starter(arguments.folder)
    names = ", ".join(path.name for path in paths)
    print(f"Wrote {names}. Next: pgl-hin train -c {shlex.quote(str(paths[0]))}")
