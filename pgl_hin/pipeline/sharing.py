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
    ranks = world()
    if ranks.size == 1:
        return _read(config)
    # Ranks can share a graph if they are on one machine and would read the same thing.
    wanted = repr((socket.gethostname(), config.graph, config.scoring.links, config.seed))
    groups = ranks.join(np.array([zlib.crc32(wanted.encode())])).tolist()
    reader = groups.index(groups[ranks.rank])
    folder, held = "", None
    with ExitStack() as cleanup:
        if ranks.rank == reader:
            folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="pgl_hin-"))
            graph, held = _read(config)
            graph.save(folder)
        folders = ranks.all_gather(np.frombuffer(folder.encode(), np.uint8))
        shared = Path(folders[reader].tobytes().decode())
        # Containers may have the same host name without sharing any files.
        graph = HeteroGraph.load(shared) if shared.exists() else _read(config)[0]
        # The folder is deleted once every rank has mapped it. Mapped files outlive their names.
        ranks.all_reduce(np.zeros(1, np.float32))
    return graph, held


def _read(config: Run) -> tuple[HeteroGraph, HeldOut | None]:
    return experiment.training_graph(experiment.graph_of(config), config)
