"""What loading says about the graph that it made."""

import numpy as np
import pyarrow as pa

from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.ids import TEXT, look_alike_pair
from pgl_hin.graph.nodes import Matrix
from pgl_hin.graph.relation import RelationKey

_MOST_COMPARED = 200_000


def look_alikes(graph: HeteroGraph) -> list[str]:
    """A warning for each type whose ids, labels or attribute values are nearly the same."""
    lines = []
    for node_type, nodes in graph.nodes.items():
        lines += _look_alikes(f"{node_type} ids", nodes.ids[:_MOST_COMPARED])
        for name, given in (("labels", nodes.labels), *nodes.attributes.items()):
            values = pa.array(given.values[:_MOST_COMPARED] if given else [], TEXT)
            lines += _look_alikes(f"{node_type} {name}", values)
    return lines


def summary(graph: HeteroGraph, counts: dict[RelationKey, int]) -> list[str]:
    counted = {
        key: relation.count_pairs(key[0] == key[2]) for key, relation in graph.relations.items()
    }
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
    for (src, name, dst), relation in graph.relations.items():
        edges = counted[src, name, dst]
        facts = [f"{edges:,} edges", "both ways" if relation.symmetry else "directed"]
        if relation.weighted:
            facts.append("weighted")
        if repeats := counts.get((src, name, dst), relation.matrix.nnz) - edges:
            facts.append(f"{repeats:,} duplicates merged")
        lines.append(f"  {name} ({src} to {dst}): {', '.join(facts)}")
    return lines


def _holes(matrix: Matrix) -> int:
    values = matrix if isinstance(matrix, np.ndarray) else matrix.data
    return int(np.count_nonzero(values != values))


def _look_alikes(what: str, texts: pa.Array) -> list[str]:
    """They cannot be merged: in some data, case is all that tells two ids apart."""
    if not (pair := look_alike_pair(texts)):
        return []
    return [
        f"Warning: {what} such as {pair[0]!r:.40} and {pair[1]!r:.40} differ only in letter case, "
        "Unicode form, outer spaces or a final stop. They stay apart; if they are the same, spell "
        "them alike."
    ]
