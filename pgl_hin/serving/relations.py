"""Which relation a request is about."""

from collections.abc import Sequence

from pgl_hin.base import Model
from pgl_hin.core.errors import BadInputError, unknown
from pgl_hin.graph import HeteroGraph


def own_relation(model: Model, graph: HeteroGraph) -> tuple[str, ...] | None:
    """The relation that the model was trained or chosen for, or else the graph's only one."""
    if trained_for := getattr(model, "relation_", None) or model.metrics_.get("relation"):
        return tuple(trained_for)
    return next(iter(graph.relations)) if len(graph.relations) == 1 else None


def recommended_by_default(model: Model) -> tuple[str, ...] | None:
    """The relation of a model whose purpose is to recommend. Any other lists similar nodes."""
    was_chosen_for_it = "relation" in model.metrics_
    # ERNIESage is as much a model of similar texts.
    was_made_for_it = getattr(model, "relation_", None) and model.name != "erniesage"
    return own_relation(model, model.graph_) if was_chosen_for_it or was_made_for_it else None


def relation_called(given: Sequence[str], model: Model, graph: HeteroGraph) -> tuple[str, ...]:
    """A relation from its types, or from its name alone, as `view` or `user-view-item`."""
    parts = (given,) if isinstance(given, str) else tuple(given)
    if len(parts) != 1:
        return parts
    name, own = parts[0], own_relation(model, graph)
    keys = [key for key in graph.relations if name in (key[1], "-".join(key))]
    if own and any({key[0], key[2]} == {own[0], own[-1]} and key[1] == name for key in keys):
        return own[0], name, own[-1]
    if not keys:
        raise unknown("relation", name, [key[1] for key in graph.relations])
    if len(keys) > 1:
        options = ", ".join(map("-".join, keys))
        raise BadInputError(f"Several relations are called {name!r}. Choose from: {options}.")
    return keys[0]
