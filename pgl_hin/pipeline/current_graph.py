"""The graph that an update starts from: the stored one, or the one that files hold now."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pgl_hin.base import Model
from pgl_hin.config.files import Tree
from pgl_hin.core.errors import BadInputError, InputError
from pgl_hin.core.log import logger, report
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.joining import joined
from pgl_hin.graph.removing import restricted
from pgl_hin.io import read_graph
from pgl_hin.io.additions import unknown_relation


def stored_graph(model: Model) -> HeteroGraph:
    """A model's graph, without the features that the model made itself."""
    derived = getattr(model, "derived_features", ())
    nodes = {
        node_type: replace(
            own, features={k: v for k, v in own.features.items() if k not in derived}
        )
        for node_type, own in model.graph_.nodes.items()
    }
    return HeteroGraph(nodes, model.graph_.relations)


def with_test_edges(stored: HeteroGraph, section: Tree) -> HeteroGraph:
    """The stored graph and the edges that training held out, which happened like any others.

    They come from the files that `section` names, because the run keeps neither their weights and
    times nor the edges of other relations that were hidden with them.
    """
    try:
        whole = read_graph(**section, verbose=False)
    except InputError as error:
        logger.warning(
            "Warning: the edges that were held out for testing stay missing until --graph reads "
            f"the run's files, which fails now. {error}"
        )
        return stored
    known = {t: np.zeros(len(nodes), bool) for t, nodes in whole.nodes.items()}
    for node_type in known.keys() & stored.nodes.keys():
        known[node_type] = stored.nodes[node_type].rows_of(whole.nodes[node_type]) >= 0
    union = joined(stored, restricted(whole, known))[0]
    graph = HeteroGraph(stored.nodes, {key: union.relations[key] for key in stored.relations})
    count = graph.num_edges() - stored.num_edges()
    report(f"Took back {count:,} edges that were held out for testing", count > 0)
    return graph


def require_most_edges(stored: HeteroGraph, whole: HeteroGraph) -> None:
    """An export that broke off would otherwise replace a sound run."""
    for key in stored.relations:
        before, now = stored.num_edges(key), whole.num_edges(key) if key in whole.relations else 0
        if 2 * now < before:
            raise BadInputError(
                f"The run has {before:,} {key[1]} edges, and the new graph only {now:,}. Check "
                "that its files are whole, or pass --retrain if that is meant."
            )


def require_known_relations(stored: HeteroGraph, whole: HeteroGraph, new: Sequence[str]) -> None:
    """A misspelt behaviour in the run's own files would otherwise become a relation."""
    known = [*(key[1] for key in stored.relations), *new]
    for _, name, _ in whole.relations:
        if name not in known:
            raise BadInputError(f"The run's files: {unknown_relation(name, known)}")


def require_same_features(before: Tree, after: Tree) -> None:
    """Refuse a `graph:` section whose feature columns are not those that a model learnt from."""
    for node_type in before.get("nodes", {}).keys() & after.get("nodes", {}).keys():
        _require_same_columns(node_type, _features(before, node_type), _features(after, node_type))


def _require_same_columns(node_type: str, old: list[str | int], new: list[str | int]) -> None:
    """Only the configs can show that features changed places."""
    changed = [(was, now) for was, now in zip(old, new, strict=False) if was != now]
    # Positions may shift with the file, but a name that the model knows must keep its place.
    has_moved = any(isinstance(now, str) and now in old for _, now in changed)
    if changed and (has_moved or set(old) == set(new)):
        raise BadInputError(
            f"The model read the features of {node_type} as {old}. Keep that order."
        )
    for was, now in changed:
        report(f"The model reads the {node_type} column {now} where it learnt from {was}.")


def _features(graph: Tree, node_type: str) -> list[str | int]:
    table = graph["nodes"][node_type]
    columns = table.get("features") if isinstance(table, dict) else None
    return columns if isinstance(columns, list) else []
