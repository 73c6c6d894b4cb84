"""The parts of one score, by the names that users know."""

from typing import NamedTuple

from pgl_hin.models.graph_filter.scores import Filter


class Reason(NamedTuple):
    source: str
    """The relation or attribute of the user that the path starts from."""
    step: str
    """How the path goes on to the item."""
    node: str | None
    """The id of the user's own item, friend or group; None for an attribute or for popularity."""
    score: float


def reasons_for(built: Filter, user: int, item: int) -> list[Reason]:
    """The parts of the score of two rows, with the largest first."""
    nodes = built.routes.graph.nodes
    totals: dict[tuple[str, str, str | None], float] = {}
    for (source, step, column), share in built.contributions(user, item).items():
        columns = nodes.get(built.routes.spaces[source])
        key = source, step, None if columns is None else columns.ids[column].as_py()
        totals[key] = totals.get(key, 0) + share
    reasons = [Reason(*key, score) for key, score in totals.items() if score]
    return sorted(reasons, key=lambda reason: -reason.score)
