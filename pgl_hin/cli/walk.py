"""`pgl-hin walk`"""

from argparse import Namespace

from pgl_hin.config import load_config
from pgl_hin.pipeline.walking import write_walks


def run(arguments: Namespace) -> None:
    write_walks(load_config(arguments.config, arguments.opt), arguments.output)
