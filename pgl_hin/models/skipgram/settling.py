"""Follows a graph that has gained and lost edges, as well as training afresh would.

The short walks of a warm start place the new nodes. But a window spans several steps, so a new edge
also changes what nodes far from it should predict, and vectors that have already grown long take in
little. On a sparse graph, a warm start alone therefore gains almost nothing from new edges between
old nodes. So once enough has changed, all vectors are shrunk, and walks over the whole graph let
them settle again. What the graph still supports grows back, and the rest fades.
"""

from dataclasses import replace

import numpy as np

from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.joining import PerType, joined
from pgl_hin.graph.nodes import Nodes
from pgl_hin.graph.removing import restricted
from pgl_hin.models.skipgram.job import Job
from pgl_hin.models.skipgram.objective import Objective
from pgl_hin.sampling.walkers import Walker

LEAST_CHANGE = 0.015
"""The share of the edges that must have changed. A shorter pass would mostly add noise."""
LOCAL_EFFORT = 0.2
"""Before such a pass, the short walks need only place the nodes roughly. More would overfit."""
_TRAINING_PER_CHANGE = 4.0
_SHRINKING_PER_TRAINING = 2.0
_FULL_RATE_FROM = 0.4


def differences(old: HeteroGraph, graph: HeteroGraph) -> tuple[PerType, np.ndarray, float]:
    """Each old node's new row or -1, each node's changed edges, and the share that changed."""
    rows = {
        node_type: graph.nodes[node_type].rows_of(nodes)
        if node_type in graph.nodes
        else np.full(len(nodes), -1)
        for node_type, nodes in old.nodes.items()
    }
    staying = restricted(old, {node_type: own >= 0 for node_type, own in rows.items()})
    # Only the edges are compared, and joining the nodes' data would be wasted.
    bare = [
        HeteroGraph({t: Nodes(n.ids) for t, n in g.nodes.items()}, g.relations)
        for g in (graph, staying)
    ]
    union, _, changed = joined(*bare)
    lost = old.num_edges() - staying.num_edges() + union.num_edges() - graph.num_edges()
    counts = graph.by_index({node_type: changed[node_type] for node_type in graph.nodes})
    return rows, counts, float(counts.sum() / 2 + lost) / max(graph.num_edges(), 1)


def settling_job(
    placed: Job, walker: Walker, change: float, objective: Objective, epochs: int | None
) -> Job:
    """Shrink the tables of a finished warm start, and return the pass that settles them."""
    share = min(1.0, _TRAINING_PER_CHANGE * change)
    tables = replace(placed.tables[0], sums=None)
    for array in tables.arrays():
        array *= np.float32(np.exp(-_SHRINKING_PER_TRAINING * share))
    total = max(1, round(share * walker.num_walks * (epochs or walker.enough_passes())))
    # The counted visits take over from the estimated ones, so that errors do not pile up.
    counted = walker.visits(total)
    visits = counted + placed.visits * ((1 / share - 1) * counted.sum() / placed.visits.sum())
    rate = placed.lr * min(1.0, np.sqrt(share / _FULL_RATE_FROM))
    sampling = objective.sampling(walker.graph, visits)
    job = Job(walker, total, [tables], np.ceil(visits).astype(int), sampling, rate)
    job.trained |= placed.trained
    return job
