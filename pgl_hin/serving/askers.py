"""One request for recommendations, checked and turned into rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pgl_hin.base.visitors import History, Visitors, names_within
from pgl_hin.core.errors import BadInputError, unknown
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.relation import WEIGHT_RULE, ends, first_bad_weight
from pgl_hin.serving.filters import EVERYTHING, Selection
from pgl_hin.serving.lookup import Lookup, as_list

Events = Sequence[str | int] | Mapping[str, Sequence[str | int]]
"""One visitor's items, oldest first; or such a list for each of some relations, by their names."""
Weights = Sequence[float] | Mapping[str, Sequence[float]]
"""The ratings or counts of those events, in the same layout."""

MAIN = ""
"""In a history, the name of the relation that is asked for."""


class Visited(NamedTuple):
    rows: np.ndarray
    weights: np.ndarray


_NOTHING = Visited(np.empty(0, np.int64), np.empty(0))


@dataclass
class Query:
    """What `Recommender.prepare` gives, and the same recommender's `answer` takes."""

    user: int = -1
    events: dict[str, Visited] = field(default_factory=dict)
    text: str | None = None
    k: int = 10
    keep_seen: bool = False
    selection: Selection = EVERYTHING
    skipped: list[str] = field(default_factory=list)

    @property
    def is_visitor(self) -> bool:
        """Whether it brings more than the id of a user."""
        return bool(self.events) or self.text is not None


class HistoryReader:
    """Reads the histories of those who ask for one relation."""

    def __init__(
        self,
        graph: HeteroGraph,
        relation: tuple[str, ...],
        lookup: Callable[[str], Lookup],
        strict: bool,
    ) -> None:
        self._graph, self._lookup, self._strict = graph, lookup, strict
        leaving = [(key[1], *ends(key, backwards)) for key, backwards in graph.directions()]
        self._types = {name: dst for name, src, dst in leaving if src == relation[0]}
        self._within = names_within(graph, relation)
        self._types |= dict.fromkeys([*self._within, MAIN], relation[-1])

    def read(self, query: Query, history: Events, weights: Weights | None) -> None:
        """Add a history to the query's events, and its unknown items to those that it skipped."""
        lists = history if isinstance(history, Mapping) else {MAIN: history}
        numbers = weights if isinstance(weights, Mapping) else {MAIN: weights}
        if weights is not None and not numbers.keys() <= lists.keys():
            raise BadInputError("The weights must have the layout of the history.")
        events, skipped = query.events, query.skipped
        for name, items in lists.items():
            if name not in self._types:
                raise unknown("relation", name, filter(None, self._types), "history")
            if np.isscalar(items):
                raise BadInputError('A history is a list of items, as in ["tea", "cup"].')
            given = as_list(items, "A history")
            rows = self._lookup(self._types[name])(given, self._strict)
            values = _checked(numbers.get(name), len(rows))
            skipped += [str(given[position]) for position in np.flatnonzero(rows < 0)]
            if (known := rows >= 0).any():
                key = MAIN if [name] == self._within else name
                before = events.get(key, _NOTHING)
                parts = zip(before, (rows[known], values[known]), strict=True)
                events[key] = Visited(*map(np.concatenate, parts))

    def seen(self, query: Query) -> list[np.ndarray]:
        """The items that a query's history has in the relation itself."""
        return [own.rows for name, own in query.events.items() if name in (MAIN, *self._within)]

    def visitors(self, queries: Sequence[Query]) -> Visitors:
        def history(name: str) -> History:
            rows, weights = zip(
                *(query.events.get(name, _NOTHING) for query in queries), strict=True
            )
            node_type = self._types[name]
            return History.of(node_type, self._graph.num_nodes(node_type), rows, weights)

        names = dict.fromkeys(name for query in queries for name in query.events if name != MAIN)
        users, texts = np.array([query.user for query in queries]), [q.text for q in queries]
        return Visitors(history(MAIN), users, texts, {name: history(name) for name in names})


def _checked(weights: Sequence[float] | None, count: int) -> np.ndarray:
    if weights is None:
        return np.full(count, np.nan)
    try:
        values = np.array(weights, float)
    except (TypeError, ValueError, OverflowError):
        raise BadInputError(f"{WEIGHT_RULE}.") from None
    if values.shape != (count,):
        raise BadInputError(
            f"There are {count} items but {values.size} weights. Give one for each."
        )
    if first_bad_weight(values) is not None:
        raise BadInputError(f"{WEIGHT_RULE}.")
    return values
