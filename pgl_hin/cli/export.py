"""`pgl-hin export`"""

from argparse import Namespace
from pathlib import Path

from pgl_hin.base.registry import load_embedding
from pgl_hin.serving.exporting import FORMATS, export


def run(arguments: Namespace) -> None:
    model = load_embedding(arguments.model)
    path = arguments.output or Path(arguments.model, "export", FORMATS[arguments.format][0])
    count = export(model, path, arguments.format, arguments.types, arguments.names)
    print(f"Wrote {count:,} vectors to {path}")
