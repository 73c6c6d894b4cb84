"""Adds nodes and edges to a trained model, with work in proportion to the change.

Short walks start at the nodes whose edges changed. Each node has a gain, by which its learning rate
is multiplied: the share of its edges that are new. So a new node learns at the full rate, a hub
with a few more edges hardly moves, and every other node stays where it is. This keeps the old and
the new vectors in one space.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from pgl_hin.core.errors import BadInputError
from pgl_hin.core.log import report
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.joining import PerType, joined
from pgl_hin.models.skipgram.job import Job
from pgl_hin.models.skipgram.kernel import Sums
from pgl_hin.models.skipgram.objective import NOISE_POWER, Objective
from pgl_hin.models.skipgram.tables import Tables, check_room
from pgl_hin.models.skipgram.vectors import Learnt
from pgl_hin.sampling.walkers import Walker

_WALKS_PER_NEW_NODE = 20
_PROBES = 32


def update_job(
    earlier: Learnt,
    given: HeteroGraph,
    walker_of: Callable[[HeteroGraph], Walker],
    objective: Objective,
    epochs: int,
    lr: float,
    verbose: bool,
) -> Job:
    """The job that brings what was learnt `earlier` up to date with the `given` graph."""
    if objective.hierarchical_softmax:
        raise BadInputError("A Huffman tree cannot take new nodes. Train afresh, or use negatives.")
    graph, earlier_rows, changed_by_type = joined(given, earlier.graph)
    changed = graph.by_index(changed_by_type)
    return local_job(
        earlier, walker_of(graph), earlier_rows, changed, objective, epochs, lr, verbose
    )


def local_job(
    earlier: Learnt,
    walker: Walker,
    earlier_rows: PerType,
    changed: np.ndarray,
    objective: Objective,
    epochs: int,
    lr: float,
    verbose: bool,
    effort: float = 1.0,
) -> Job:
    """Short walks around the nodes that have `changed` edges, which are counted by node index.

    `earlier_rows` has the row of each earlier node in the walker's graph, or -1 if it has gone.
    `effort` scales the number of walks.
    """
    graph = walker.graph
    if lost := set(earlier.embeddings) - set(walker.node_types):
        raise BadInputError(
            f"These walks leave out {', '.join(sorted(lost))}. Keep the earlier walks."
        )
    walker.node_types = list(dict.fromkeys([*earlier.embeddings, *walker.node_types]))
    tables, known, visits = _carried_over(earlier, graph, earlier_rows, walker.node_types)

    degrees = graph.by_index({node_type: graph.degrees(node_type) for node_type in graph.nodes})
    gains = np.where(known, changed / np.maximum(degrees, 1), changed > 0).astype(np.float32)
    for span in map(graph.span, walker.node_types):
        # A node is visited about as often as it has edges, so new edges bring new visits.
        earlier_edges = (degrees - changed)[span][known[span]].sum()
        visits_per_edge = visits[span].sum() / max(earlier_edges, 1)
        visits[span] += changed[span] * max(visits_per_edge, 1)
    report(f"Warm start: {np.count_nonzero(gains):,} nodes are new or have new edges", verbose)

    length = _short_length(walker, objective.win_size)
    moving = np.flatnonzero((gains > 0) & (visits > 0))
    fresh = moving[~known[moving]]
    tables.randomise(fresh, np.random.default_rng(walker.seed))
    probes = walker.around(fresh, np.full(len(fresh), _PROBES), length)
    _start_among_neighbours(tables, probes, known)
    # Each node's vector is the "sum" of its own row alone, which lets the kernel apply its gain.
    tables.sums = Sums(np.arange(len(gains) + 1), np.arange(len(gains)), gains, gains)

    # A node with many new edges has more to learn.
    times = effort * _WALKS_PER_NEW_NODE * np.sqrt(changed[moving] * gains[moving])
    corpus = walker.around(moving, np.ceil(times).astype(int), length)
    total = corpus.num_walks * epochs
    sampling = objective.sampling(graph, visits, _noise(visits, corpus.visits(total), gains))
    job = Job(corpus, total, [tables], np.ceil(visits).astype(int), sampling, lr)
    job.trained |= known
    return job


def _carried_over(
    earlier: Learnt, graph: HeteroGraph, earlier_rows: PerType, node_types: list[str]
) -> tuple[Tables, np.ndarray, np.ndarray]:
    """The earlier tables, reached nodes and visits, over the node indices of the joined graph."""
    count, width = graph.num_nodes(), earlier.width
    check_room(sum(map(graph.num_nodes, node_types)), width)
    tables = Tables.zeros(count, width, [graph.span(node_type) for node_type in node_types])
    known, visits = np.zeros(count, bool), np.zeros(count)
    for node_type, outputs in earlier.outputs.items():
        stays = earlier_rows[node_type] >= 0
        rows = slice(None) if stays.all() else np.flatnonzero(stays)
        indices = earlier_rows[node_type][rows] + graph.offsets[node_type]
        tables.inputs[indices, :width] = earlier.inputs(node_type, rows)
        tables.outputs[indices, :width] = outputs[rows]
        known[indices] = earlier.reached[node_type][rows]
        visits[indices] = earlier.visits[node_type][rows]
    return tables, known, visits


def _noise(visits: np.ndarray, local_visits: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """The negatives' weights.

    The short walks make the changed nodes targets more often than full walks would. To balance
    that, those nodes are drawn as negatives more often by the same factor.
    """
    local_shares = local_visits / max(local_visits.sum(), 1)
    excess = local_shares / np.maximum(visits / visits.sum(), 1e-30)
    return visits**NOISE_POWER * np.where(gains > 0, 1 + gains * np.maximum(excess - 1, 0), 1)


def _short_length(walker: Walker, win_size: int) -> int:
    """Enough steps to fill the start's window, also where skipped types take every other one."""
    return min(walker.walk_len, 1 + win_size * (2 if walker.skips else 1))


def _start_among_neighbours(tables: Tables, probes: Walker, known: np.ndarray) -> None:
    """Give each new node the mean rows of the known nodes of its type that its walks meet."""
    type_sizes = [len(nodes) for nodes in probes.graph.nodes.values()]
    types = np.repeat(np.arange(len(type_sizes)), type_sizes)
    for walks in probes.batches():
        has_type_of_start = types[walks] == types[walks[:, :1]]
        rows, steps = np.nonzero((walks >= 0) & known[walks] & has_type_of_start)
        starts, owners = np.unique(walks[rows, 0], return_inverse=True)
        met, columns = np.unique(walks[rows, steps], return_inverse=True)
        weights = 1 / np.maximum(steps, 1) ** 2  # A node that is met sooner counts for more.
        weights /= np.bincount(owners, weights)[owners]
        mean = sparse.csr_array((weights, (owners, columns)), shape=(len(starts), len(met)))
        for table in (tables.inputs, tables.outputs):
            table[starts] = mean @ table[met]
