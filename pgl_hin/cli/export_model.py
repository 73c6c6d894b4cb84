"""`pgl-hin export-model`"""

from argparse import Namespace
from pathlib import Path

from pgl_hin.base.registry import load_model
from pgl_hin.core.errors import BadInputError
from pgl_hin.models.erniesage.base import TextModel


def run(arguments: Namespace) -> None:
    if not isinstance(model := load_model(arguments.model), TextModel):
        raise BadInputError(
            f"Only ERNIESage has a static form. For {model.name}, use export or infer."
        )
    model.export_model(folder := arguments.output or Path(arguments.model, "static"))
    print(f"Wrote model.json, model.pdiparams and the tokenizer's files to {folder}")
