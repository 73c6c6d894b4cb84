"""`pgl-hin export-model`"""

from argparse import Namespace
from pathlib import Path

from pgl_hin.errors import InputError
from pgl_hin.neural.erniesage import TextModel
from pgl_hin.registry import load_model


def run(arguments: Namespace) -> None:
    if not isinstance(model := load_model(arguments.model), TextModel):
        raise InputError(
            f"Only ERNIESage has a static form. For {model.name}, use export or infer."
        )
    model.export_model(folder := arguments.output or Path(arguments.model, "static"))
    print(f"Wrote model.json, model.pdiparams and vocab.txt to {folder}")
