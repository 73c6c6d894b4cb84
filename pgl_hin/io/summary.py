"""What loading says about the graph that it made."""

import numpy as np
import pyarrow as pa

from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.ids import TEXT, folded
from pgl_hin.graph.nodes import Matrix
from pgl_hin.graph.relation import RelationKey

_MOST_COMPARED = 200_000


def summary(graph: HeteroGraph, counts: dict[RelationKey, int]) -> list[str]:
    counted = {key: _distinct_edges(graph, key) for key in graph.relations}
    lines = [f"Graph: {graph.num_nodes():,} nodes, {sum(counted.values()):,} edges"]
    for node_type, nodes in graph.nodes.items():
        facts = [f"{len(nodes):,} nodes", f"{(graph.degrees(node_type) == 0).sum():,} isolated"]
        facts += [*nodes.strings, *(f"{k} {v.shape[1:]}" for k, v in nodes.features.items())]
        if holes := sum(map(_holes, nodes.features.values())):
            facts.append(f"{holes:,} feature values missing")
        facts += [f"attribute {name}" for name in nodes.attributes]
        if labels := nodes.labels:
            kind = " (multi-label)" if labels.is_multi else ""
            facts.append(f"{labels.known.sum():,} labelled in {len(labels.values):,} classes{kind}")
        lines.append(f"  {node_type}: {', '.join(facts)}")
        lines += _look_alikes("ids", nodes.ids[:_MOST_COMPARED])
        lines += _look_alikes("labels", pa.array(labels.values if labels else [], TEXT))
    for (src, name, dst), relation in graph.relations.items():
        edges = counted[src, name, dst]
        facts = [f"{edges:,} edges", "both ways" if relation.symmetry else "directed"]
        facts += ["weighted"] * relation.weighted
        if repeats := counts.get((src, name, dst), relation.matrix.nnz) - edges:
            facts.append(f"{repeats:,} duplicates merged")
        lines.append(f"  {name} ({src} to {dst}): {', '.join(facts)}")
    return lines


def _holes(matrix: Matrix) -> int:
    values = matrix if isinstance(matrix, np.ndarray) else matrix.data
    return int(np.count_nonzero(values != values))


def _distinct_edges(graph: HeteroGraph, key: RelationKey) -> int:
    """A pair counts once, at however many times and in whichever direction it was given."""
    relation = graph.relations[key]
    if key[0] != key[2] or not relation.symmetry:
        return int(relation.forward.nnz)
    # Edges of weight zero count, so only the pattern of the matrix is looked at.
    pattern = relation.forward.astype(bool)
    pattern.data[:] = True
    both_ways = pattern + pattern.T if relation.weighted else relation.undirected
    return int(both_ways.nnz + np.count_nonzero(pattern.diagonal())) // 2


def _look_alikes(what: str, texts: pa.Array) -> list[str]:
    """They cannot be merged: in some data, case is all that tells two ids apart."""
    if (plain := folded(texts)).equals(texts):
        return []
    groups = np.asarray(plain.dictionary_encode().indices)
    if not len(shared := np.flatnonzero(np.bincount(groups) > 1)):
        return []
    first, second = texts.filter(groups == shared[0])[:2].to_pylist()
    return [
        f"    {what} such as {first!r:.40} and {second!r:.40} differ only in letter case, Unicode "
        f"form or a final stop ({len(shared):,} such groups). They stay apart; if they are the "
        "same, spell them alike."
    ]
