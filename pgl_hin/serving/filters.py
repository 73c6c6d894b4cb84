"""From `where`, `candidates`, `exclude` and `at_most` to the limits of a search."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import TypedDict

import numpy as np

from pgl_hin.base.cache import Cache
from pgl_hin.base.limits import Allowed, Limits
from pgl_hin.core.errors import BadInputError, unknown
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.nodes import Categories, Column, categories_of, placed_column
from pgl_hin.graph.relation import ends
from pgl_hin.serving.conditions import meeting, operators_of
from pgl_hin.serving.lookup import Lookup, Queries, as_list
from pgl_hin.serving.variety import Cap

_KEPT_SETS = 32


class Filters(TypedDict, total=False):
    """The keywords that narrow a list of answers. `Recommender` describes them."""

    where: Mapping[str, object] | None
    candidates: Queries | None
    exclude: Queries | None
    at_most: Mapping[str, int] | None


@dataclass(frozen=True, eq=False)
class Selection(Limits):
    """Filters that have been checked, and turned into rows."""

    caps: tuple[Cap, ...] = ()
    skipped: tuple[str, ...] = ()
    """The candidates and exclusions that name no node."""


EVERYTHING = Selection()


class Selector:
    """Reads the filters for answers of one type. Conditions that come again are remembered.

    The answers are rows of `graph`. A column that `newer` has too is taken from there.
    """

    def __init__(
        self, graph: HeteroGraph, newer: HeteroGraph, node_type: str, lookup: Lookup, strict: bool
    ) -> None:
        self._graph, self._type, self._lookup, self._strict = graph, node_type, lookup, strict
        self._newer = newer if node_type in newer.nodes else graph
        self._sources = graph.nodes[node_type], self._newer.nodes[node_type]
        self._cache = Cache()
        self._recent: dict[str, Allowed] = {}

    @property
    def is_current(self) -> bool:
        """Whether nobody has set a column since. That would have replaced the graph's `Nodes`."""
        return self._sources == (self._graph.nodes[self._type], self._newer.nodes[self._type])

    def __call__(
        self,
        where: Mapping[str, object] | None = None,
        candidates: Queries | None = None,
        exclude: Queries | None = None,
        at_most: Mapping[str, int] | None = None,
    ) -> Selection:
        if where is None and candidates is None and exclude is None and at_most is None:
            return EVERYTHING
        allowed, excluded = self._allowed(_mapping(where, "where")), EVERYTHING.excluded
        skipped: list[str] = []
        if candidates is not None:
            mask = np.zeros(self._graph.num_nodes(self._type), bool)
            mask[self._rows(candidates, "candidates", skipped)] = True
            allowed = Allowed(mask if allowed is None else mask & allowed.mask)
        if exclude is not None:
            excluded = self._rows(exclude, "exclude", skipped)
        caps = tuple(self._cap(name, most) for name, most in _mapping(at_most, "at_most").items())
        return Selection(allowed, excluded, caps, tuple(skipped))

    def _rows(self, queries: Queries, what: str, skipped: list[str]) -> np.ndarray:
        given = as_list(queries, what)
        rows = self._lookup(given, self._strict)
        skipped += [str(given[position]) for position in np.flatnonzero(rows < 0)]
        return rows[rows >= 0]

    def _allowed(self, where: Mapping[str, object]) -> Allowed | None:
        if not where:
            return None
        conditions = {name: operators_of(name, condition) for name, condition in where.items()}
        if (allowed := self._recent.get(key := repr(conditions))) is None:
            mask = np.ones(self._graph.num_nodes(self._type), bool)
            for name, operators in conditions.items():
                column = self._column(name, "where")
                for operator, values in operators.items():
                    mask &= meeting(name, column, operator, self._as_stored(name, values))
            if len(self._recent) >= _KEPT_SETS:
                self._recent = {}
            allowed = self._recent[key] = Allowed(mask)
        return allowed

    def _cap(self, name: str, most: object) -> Cap:
        column = self._column(name, "at_most")
        if isinstance(most, bool) or not isinstance(most, int | np.integer) or most < 1:
            raise BadInputError(f"at_most.{name} must be a whole number from 1, not {most!r:.60}.")
        return Cap(self._cache.get(("cap", name), lambda: categories_of(column)).matrix, int(most))

    def _column(self, name: str, keyword: str) -> Column:
        """A column of the answers' own, or else the nodes of another type that they link to."""
        own = self._cache.get("columns", self._own_columns)
        if name in own:
            return own[name]
        pairs = [ends(*direction) for direction in self._graph.directions()]
        linked = [dst for src, dst in pairs if src == self._type != dst]
        if name not in linked:
            raise unknown(f"{self._type} column", name, [*own, *linked], keyword)
        return self._cache.get(("linked", name), partial(self._links_to, name))

    def _own_columns(self) -> dict[str, Column]:
        known, newer = self._sources
        columns = dict(known.filterable)
        if newer is not known:
            rows = known.rows_of(newer)
            shared = np.flatnonzero(rows >= 0)
            for name, column in newer.filterable.items():
                values = column.take(shared) if isinstance(column, Categories) else column[shared]
                columns[name] = placed_column(values, rows[shared], len(known))
        return columns

    def _links_to(self, node_type: str) -> Categories:
        links = self._graph.adjacency((self._type, node_type)) > 0
        return Categories(tuple(self._graph.ids(node_type)), links)

    def _as_stored(self, name: str, values: list[object]) -> list[object]:
        """A linked node may be given by its name, and is stored by its id."""
        if name in self._cache.get("columns", self._own_columns):
            return values
        rows = self._cache.get(("lookup", name), partial(Lookup, self._graph, name))(values, False)
        ids = self._graph.nodes[name].ids_at(rows)
        return [value if node is None else node for value, node in zip(values, ids, strict=True)]


def _mapping(given: object, keyword: str) -> Mapping[str, object]:
    if given is not None and not isinstance(given, Mapping):
        raise BadInputError(f"{keyword} must map the names of columns to values: {given!r:.60}.")
    return given or {}
