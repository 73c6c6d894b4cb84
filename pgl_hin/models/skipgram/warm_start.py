"""Adds nodes and edges to a trained model, with work in proportion to the change.

Short walks start at the nodes whose edges changed. Every node's rows move at the share of its
edges that are new: a new node at the full rate, a hub with a few more edges hardly, and all others
not at all. So old and new vectors stay in one space.
"""

from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from pgl_hin.core.errors import BadInputError
from pgl_hin.core.log import report
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.joining import joined
from pgl_hin.models.skipgram.base import NOISE_POWER
from pgl_hin.models.skipgram.kernel import Sums
from pgl_hin.models.skipgram.trainer import Tables, Training, check_room
from pgl_hin.sampling.walkers import Walker

if TYPE_CHECKING:
    from pgl_hin.models.skipgram.walk_models import WalkSkipGram

_WALKS_PER_NEW_NODE = 20
_PROBES = 32


def prepare(model: "WalkSkipGram", old: "WalkSkipGram", given: HeteroGraph) -> Training:
    _check_compatible(model, old)
    graph, moved_to, change = joined(given, old.graph_)
    walker = model.walker(graph)
    if lost := set(old.embeddings_) - set(walker.node_types):
        raise BadInputError(
            f"These walks leave out {', '.join(sorted(lost))}. Keep the earlier walks."
        )
    walker.node_types = list(dict.fromkeys([*old.embeddings_, *walker.node_types]))
    check_room(sum(map(graph.num_nodes, walker.node_types)), model.embed_size, 2)
    count, width = graph.num_nodes(), model.embed_size
    tables = Tables.zeros(count, width, [graph.span(t) for t in walker.node_types])
    known, visits = np.zeros(count, bool), np.zeros(count)
    for node_type, outputs in old.context_.items():
        rows = moved_to[node_type] + graph.offsets[node_type]
        tables.outputs[rows, :width] = outputs
        tables.inputs[rows, :width] = old.embeddings_[node_type][:, :width] - outputs
        known[rows], visits[rows] = old.reached_[node_type], old.visits_[node_type]

    degrees = graph.by_index({t: graph.degrees(t) for t in graph.nodes})
    changed = graph.by_index(change)
    gains = np.where(known, changed / np.maximum(degrees, 1), changed > 0).astype(np.float32)
    for node_type in walker.node_types:  # a node is visited about as often as it has edges
        span = graph.span(node_type)
        per_edge = visits[span].sum() / max((degrees - changed)[span][known[span]].sum(), 1)
        visits[span] += changed[span] * max(per_edge, 1)
    report(
        f"Warm start: {np.count_nonzero(gains):,} nodes are new or have new edges", model.verbose
    )

    random = np.random.default_rng(model.seed)
    length = _short_length(walker, model.win_size)
    fresh = np.flatnonzero((gains > 0) & ~known & (visits > 0))
    tables.randomise(fresh, random)
    _start_among_neighbours(
        tables, walker.around(fresh, np.full(len(fresh), _PROBES), length), known
    )
    starts = np.flatnonzero((gains > 0) & (visits > 0))
    # A node with many new edges has more to learn.
    times = np.ceil(_WALKS_PER_NEW_NODE * np.sqrt(changed[starts] * gains[starts])).astype(int)
    corpus = walker.around(starts, times, length)
    total = corpus.num_walks * model.epochs
    local = corpus.visits(total)

    # The short walks overstate the changed nodes as targets, so they are negatives as much more.
    excess = (local / max(local.sum(), 1)) / np.maximum(visits / visits.sum(), 1e-30)
    noise = visits**NOISE_POWER * np.where(gains > 0, 1 + gains * np.maximum(excess - 1, 0), 1)
    tables.sums = Sums(np.arange(count + 1), np.arange(count), gains, gains)
    sampling = model._pairing(graph, visits, noise)
    training = Training(corpus, total, [tables], np.ceil(visits).astype(int), sampling, model.lr)
    training.trained |= known
    return training


def _check_compatible(model: "WalkSkipGram", old: "WalkSkipGram") -> None:
    if old.name != model.name:
        raise BadInputError(f"warm_start_from holds a {old.name} model. Set model.name to that.")
    for key in ("embed_size", "typed_negatives", "neg_num", "hierarchical_softmax"):
        if getattr(old, key) != getattr(model, key):
            raise BadInputError(
                f"warm_start_from was trained with {key}={getattr(old, key)}. Keep that."
            )
    if model.hierarchical_softmax:
        raise BadInputError("A Huffman tree cannot take new nodes. Train afresh, or use negatives.")


def _short_length(walker: Walker, win_size: int) -> int:
    """Enough steps to fill the start's window, also where skipped types take every other one."""
    return min(walker.walk_len, 1 + win_size * (2 if walker.skips else 1))


def _start_among_neighbours(tables: Tables, probes: Walker, known: np.ndarray) -> None:
    """Give each new node the mean rows of the known nodes of its type that its walks meet."""
    graph = probes.graph
    kinds = np.repeat(np.arange(len(graph.nodes)), [len(nodes) for nodes in graph.nodes.values()])
    for walks in probes.batches():
        rows, steps = np.nonzero(
            (walks >= 0) & known[walks] & (kinds[walks] == kinds[walks[:, :1]])
        )
        starts, owners = np.unique(walks[rows, 0], return_inverse=True)
        met, columns = np.unique(walks[rows, steps], return_inverse=True)
        near = 1 / np.maximum(steps, 1) ** 2
        near /= np.bincount(owners, near)[owners]
        mean = sparse.csr_array((near, (owners, columns)), shape=(len(starts), len(met)))
        for table in (tables.inputs, tables.outputs):
            table[starts] = mean @ table[met]
