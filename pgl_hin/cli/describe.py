"""`pgl-hin describe`"""

from argparse import Namespace

import numpy as np

from pgl_hin.config.schema import load_data_config
from pgl_hin.core.text_table import aligned
from pgl_hin.evaluation.meta_paths import candidate_paths, default_target
from pgl_hin.evaluation.node_splits import choosing_rows
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.relation import ends
from pgl_hin.pipeline import experiment


def run(arguments: Namespace) -> None:
    config = load_data_config(arguments.config, arguments.opt)
    graph, held = experiment.split_graph(experiment.graph_of(config, verbose=False), config)
    target = arguments.target or (held.relation if held else default_target(graph))
    if isinstance(target, str) and target not in graph.nodes and "-" in target:
        target = target.split("-")
    candidates = candidate_paths(graph, target, config.seed)
    print(_types(graph), _relations(graph), sep="\n\n", end="\n\n")
    scored = any(candidate.score is not None for candidate in candidates)
    titles = ["meta-path", "coverage", "score"] if scored else ["meta-path", "coverage"]
    rows = [(each.path, f"{each.coverage:.1%}", each.score)[: len(titles)] for each in candidates]
    print(aligned(titles, rows))
    if not scored:
        print("\nFor scores, add labels, or name a relation as --target user-item.")
    elif isinstance(target, str):
        count = len(choosing_rows(graph, target, config.seed))
        print(
            f"\nScore: cross-validated accuracy of a vote along it, on {count:,} {target} labels."
        )
    else:
        print("\nScore: the path's recall@10 on some held-out training edges.")


def _types(graph: HeteroGraph) -> str:
    rows = []
    for node_type, nodes in graph.nodes.items():
        labelled = int(nodes.labels.known.sum()) if nodes.labels else 0
        data = ", ".join([*nodes.strings, *nodes.features, *nodes.attributes])
        isolated = int((graph.degrees(node_type) == 0).sum())
        rows.append((node_type, f"{len(nodes):,}", f"{isolated:,}", f"{labelled:,}", data))
    return aligned(["type", "nodes", "isolated", "labelled", "data"], rows)


def _relations(graph: HeteroGraph) -> str:
    rows = []
    for key, backwards in graph.directions():
        if len(degrees := np.diff(graph.follow(key, backwards).indptr)):
            spread = f"{degrees.mean():,.1f}", f"{np.median(degrees):,.0f}", f"{degrees.max():,}"
            edges = graph.relations[key].count_pairs(key[0] == key[2])
            rows.append((key[1], *ends(key, backwards), f"{edges:,}", *spread))
    return aligned(["relation", "from", "to", "edges", "mean degree", "median", "most"], rows)
