"""One copy of the graph for the ranks of a machine."""

import socket
import tempfile
import zlib
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from pgl_hin.config import Run
from pgl_hin.core.distributed import world
from pgl_hin.evaluation.splits import HeldOut
from pgl_hin.graph import HeteroGraph
from pgl_hin.pipeline import experiment


def training_graph(config: Run) -> tuple[HeteroGraph, HeldOut | None]:
    """The first rank of each machine reads the files, and all of them map what it saved.

    Only the ranks that read get the held-out edges. Rank 0 is one of them.
    """
    ranks, held = world(), None
    if ranks.size == 1:
        return experiment.training_graph(experiment.graph_of(config), config)
    wanted = repr((socket.gethostname(), config.graph, config.scoring.links, config.seed))
    groups = ranks.join(np.array([zlib.crc32(wanted.encode())])).tolist()
    reader, folder = groups.index(groups[ranks.rank]), ""
    with ExitStack() as cleanup:  # a mapped file outlives its name
        if ranks.rank == reader:
            folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="pgl_hin-"))
            graph, held = experiment.training_graph(experiment.graph_of(config), config)
            graph.save(folder)
        folder = (
            ranks.all_gather(np.frombuffer(folder.encode(), np.uint8))[reader].tobytes().decode()
        )
        if Path(folder).exists():
            graph = HeteroGraph.load(folder)
        else:  # containers may share a host name but no files
            graph = experiment.training_graph(experiment.graph_of(config), config)[0]
        ranks.all_reduce(np.zeros(1, np.float32))
    return graph, held
