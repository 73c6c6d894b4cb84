"""`pgl-hin eval`"""

import json
from argparse import Namespace

from pgl_hin.cli.scores import described
from pgl_hin.pipeline.rescoring import rescore


def run(arguments: Namespace) -> None:
    metrics = rescore(arguments.model, arguments.opt)
    print(json.dumps(metrics, indent=2) if arguments.json else "\n".join(described(metrics)))
