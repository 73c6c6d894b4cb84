"""Follows a graph that has gained and lost edges, as well as training afresh would.

The short walks of a warm start place the new nodes. But a window spans several steps, so a new edge
also changes what nodes far from it should predict. On a sparse graph, a warm start alone therefore
gains almost nothing from new edges between old nodes. So once enough has changed, a short pass over
the whole graph lets all vectors settle. They are first shrunk a little, so that what the graph no
longer supports fades.

At the full rate, a node that is visited often would forget its long training, and keep only the
noise of this short one. Its gain therefore falls with the root of its visits, and rises with the
share of its edges that are new.
"""

import numpy as np

from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.joining import PerType, joined
from pgl_hin.graph.nodes import Nodes
from pgl_hin.graph.removing import restricted
from pgl_hin.models.skipgram.job import Job
from pgl_hin.models.skipgram.objective import Objective
from pgl_hin.models.skipgram.pace import needed_pace
from pgl_hin.sampling.walkers import Walker

LEAST_CHANGE = 0.015
"""The share of the edges that must have changed. A shorter pass would mostly add noise."""
LOCAL_EFFORT = 0.2
"""Before such a pass, the short walks need only place the nodes roughly. More would overfit."""
_TRAINING_PER_CHANGE = 4.0
_SHRINKING_PER_TRAINING = 0.5
_FULL_RATE_FROM = 0.2
_VISITS_AT_FULL_GAIN = 30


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
    placed: Job,
    walker: Walker,
    change: float,
    objective: Objective,
    epochs: int | None,
    paced: bool,
) -> Job:
    """Shrink the tables of a finished warm start, and return the pass that settles them.

    `paced` lowers the rate as far as a new training of this graph would.
    """
    share = min(1.0, _TRAINING_PER_CHANGE * change)
    tables = placed.tables[0]
    for array in tables.arrays():
        array *= np.float32(np.exp(-_SHRINKING_PER_TRAINING * share))
    whole = walker.num_walks * (epochs or walker.enough_passes())
    total = max(1, round(share * whole))
    # The counted visits take over from the estimated ones, so that errors do not pile up.
    counted = walker.visits(total)
    visits = counted + placed.visits * ((1 / share - 1) * counted.sum() / placed.visits.sum())
    assert tables.sums is not None
    steadiness = np.sqrt(_VISITS_AT_FULL_GAIN / np.maximum(share * visits, 1))
    gains = np.minimum(1, steadiness + tables.sums.input_gains).astype(np.float32)
    tables.sums = tables.sums._replace(input_gains=gains, output_gains=gains)
    rate = placed.lr * min(1.0, np.sqrt(share / _FULL_RATE_FROM))
    sampling = objective.sampling(walker.graph, visits)
    job = Job(walker, whole, [tables], np.ceil(visits).astype(int), sampling, rate)
    job.lr *= needed_pace(job) if paced else 1
    job.total = total
    job.trained |= placed.trained
    return job
