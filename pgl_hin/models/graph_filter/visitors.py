"""What visitors have done, as the rows that a user of the graph would have."""

from collections.abc import Iterable

import numpy as np

from pgl_hin.base.visitors import History, Visitors
from pgl_hin.models.graph_filter.routes import EVERYONE, Routes
from pgl_hin.models.graph_filter.sources import Edges


def _histories_in(routes: Routes, visitors: Visitors, source: str) -> list[History]:
    if source in (routes.target, f"{routes.target} undirected"):
        return [visitors.main]
    history = visitors.others.get(source)
    return [history] if history and history.node_type == routes.spaces[source] else []


def _rows_of(own: Edges, users: np.ndarray, histories: list[History]) -> Edges:
    """Each known user's edges, followed in time by the events that they bring."""
    known = np.flatnonzero(users >= 0)
    earlier = own.take(users[known])
    owners, columns = [known[earlier.owners]], [earlier.matrix.indices]
    weights = [earlier.matrix.data]
    # Only the order of the times matters, so their ranks leave room for later ones.
    times = np.zeros(earlier.matrix.nnz) if earlier.times is None else earlier.times
    order = [np.unique(times, return_inverse=True)[1].astype(float)]
    for history in histories:
        owners.append(history.owners)
        columns.append(history.rows)
        weights.append(history.weights)
        order.append(len(times) + np.arange(len(history.rows), dtype=float))
    shape = len(users), own.matrix.shape[1]
    return Edges.merged(
        np.concatenate(owners),
        np.concatenate(columns),
        np.concatenate(weights),
        np.concatenate(order),
        shape,
    )


def visitor_rows(routes: Routes, visitors: Visitors, sources: Iterable[str]) -> dict[str, Edges]:
    """The visitors' rows of some sources."""
    rows = {}
    for name in sources:
        if name == EVERYONE:
            rows[name] = routes.sources[name].edges.take(np.zeros(len(visitors), int))
        else:
            histories = _histories_in(routes, visitors, name)
            rows[name] = _rows_of(routes.sources[name].edges, visitors.users, histories)
    return rows
