"""Histories of visitors who are not in the graph, as the rows that a user of it would have."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import sparse

from pgl_hin.core.errors import BadInputError, unknown
from pgl_hin.graph.relation import WEIGHT_RULE, first_bad_weight
from pgl_hin.models.graph_filter.routes import EVERYONE, Routes
from pgl_hin.models.graph_filter.sources import Edges

_Lists = Sequence[Sequence[str | int | float]]
Histories = _Lists | Mapping[str, _Lists]
"""A list for each visitor; or, by the name of a relation, such lists."""


def _by_relation(routes: Routes, given: Histories) -> dict[str, _Lists]:
    named = dict(given) if isinstance(given, Mapping) else {routes.target: given}
    relations = [name for name, space in routes.spaces.items() if space in routes.graph.nodes]
    for name, lists in named.items():
        if name not in relations:
            raise unknown("relation", name, relations, "histories")
        if any(isinstance(each, str) or not hasattr(each, "__len__") for each in lists):
            raise BadInputError('Give a list for each visitor, as in [["tea", "cup"], ["saw"]].')
    return named


def _edges(routes: Routes, name: str, lists: _Lists, weights: _Lists | None) -> Edges:
    node_type, lengths = routes.spaces[name], [len(each) for each in lists]
    columns = routes.graph.rows(node_type, [node for each in lists for node in each])
    owners = np.repeat(np.arange(len(lists)), lengths)
    values = np.full(len(columns), np.nan)
    if weights is not None:
        if [len(each) for each in weights] != lengths:
            raise BadInputError(f"The weights of {name} do not match its ids. Give one for each.")
        values = np.array([weight for each in weights for weight in each], float)
        if first_bad_weight(values) is not None:
            raise BadInputError(f"{WEIGHT_RULE}.")
    shape = len(lists), routes.graph.num_nodes(node_type)
    return Edges.merged(owners, columns, values, np.arange(len(columns), dtype=float), shape)


def visitor_rows(
    routes: Routes, histories: Histories, weights: Histories | None
) -> dict[str, Edges]:
    """The visitors' rows of every source. They have nothing of what was not given."""
    lists = _by_relation(routes, histories)
    given_weights = {} if weights is None else _by_relation(routes, weights)
    counts = {len(each) for each in lists.values()}
    if len(counts) != 1:
        raise BadInputError("Give every relation a list for each visitor, even if it is empty.")
    (count,) = counts
    rows = {
        name: Edges(sparse.csr_array((count, source.edges.matrix.shape[1]), dtype=np.float32))
        for name, source in routes.sources.items()
    }
    rows[EVERYONE] = Edges(sparse.csr_array(np.ones((count, 1), np.float32)))
    for name, each in lists.items():
        rows[name] = _edges(routes, name, each, given_weights.get(name))
    if (undirected := f"{routes.target} undirected") in rows:
        incoming = rows[f"{routes.target} reversed"]
        rows[undirected] = Edges(rows[routes.target].matrix + incoming.matrix)
    return rows
