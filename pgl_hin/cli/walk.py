"""`pgl-hin walk`"""

from argparse import Namespace

from pgl_hin.config import load_config
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.log import report
from pgl_hin.io.corpus import write_corpus
from pgl_hin.pipeline.experiment import graph_of, training_graph
from pgl_hin.sampling.walks import Walks


def run(arguments: Namespace) -> None:
    config = load_config(arguments.config, arguments.opt)
    if not isinstance(config.model, Walks):
        raise BadInputError(f"{config.model.name} does not walk. Choose another model.name.")
    graph = training_graph(graph_of(config), config)[0]
    walker = config.model.walker(graph)
    path = arguments.output or config.save_dir / "walks.txt"
    tokens = write_corpus(path, graph, walker.batches())
    report(f"Wrote {tokens:,} tokens of {walker.num_walks:,} walks to {path}")
