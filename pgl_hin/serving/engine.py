"""The searches behind a `Recommender`, which take and give rows instead of ids."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse

from pgl_hin.base import Ranker
from pgl_hin.base.cache import Cache
from pgl_hin.base.scores import Factors, Scores
from pgl_hin.base.search import Search
from pgl_hin.graph import HeteroGraph
from pgl_hin.serving.askers import HistoryReader, Query, Visited
from pgl_hin.serving.filters import Selection, Selector
from pgl_hin.serving.lookup import Lookup
from pgl_hin.serving.popular import Popularity, PopularSearch
from pgl_hin.serving.ranking import Lists
from pgl_hin.serving.variety import SURPLUS, VariedList


def ranked(search: Search, rows: np.ndarray, k: int, selections: Sequence[Selection]) -> Lists:
    """The best answers of each query, within its own selection."""
    capped = [position for position, own in enumerate(selections) if own.caps]
    found, scores = search.best(rows, k * SURPLUS if capped else k, limits=selections)
    for position in capped:
        varied = VariedList(selections[position].caps, k)
        if varied.offer(found[position], scores[position]):
            varied.complete(search, rows[position], selections[position])
        found[position], scores[position], count = -1, -np.inf, len(varied.rows)
        found[position, :count], scores[position, :count] = varied.rows, varied.scores
    return Lists(found[:, :k], scores[:, :k], np.zeros(len(rows), bool))


def without(selection: Selection, rows: Sequence[np.ndarray]) -> Selection:
    """The selection, with more rows excluded."""
    if not any(map(len, rows)):
        return selection
    return replace(selection, excluded=np.concatenate([selection.excluded, *rows]))


@dataclass
class Engine:
    """Builds each search, look-up and selector when it is first needed, and then keeps it."""

    model: Ranker
    graph: HeteroGraph
    """Its edges are the ones that count as seen. It may be newer than the model's."""
    strict: bool
    recall: float | None
    """What an index is tuned to find, or None for the exact search."""
    index_folder: Path | None
    _cache: Cache = field(default_factory=Cache)
    _selectors: dict[str, Selector] = field(default_factory=dict)

    def lookup(self, node_type: str) -> Lookup:
        return self._cache.get(("lookup", node_type), partial(Lookup, self.model.graph_, node_type))

    def selector(self, node_type: str) -> Selector:
        if not ((selector := self._selectors.get(node_type)) and selector.is_current):
            own = self.model.graph_, self.graph, node_type, self.lookup(node_type), self.strict
            selector = self._selectors[node_type] = Selector(*own)
        return selector

    def reader(self, relation: tuple[str, ...]) -> HistoryReader:
        build = partial(HistoryReader, self.model.graph_, relation, self.lookup, self.strict)
        return self._cache.get(("reader", relation), build)

    def similarity_search(self, src: str, dst: str) -> Search:
        def build() -> Search:
            exact = self.model.search(self.model.similarity_scores(src, dst), None, src == dst)
            return self._indexed(exact, self.model.reached_[src])

        return self._cache.get(("similar", src, dst), build)

    def link_search(self, relation: tuple[str, ...], keep_seen: bool = False) -> Search:
        def build() -> Search:
            if keep_seen:
                search = copy.copy(self.link_search(relation))
                search.seen = None
                return search
            seen, scores = self.seen(relation), self.model.shared_link_scores(relation)
            exact = self.model.search(scores, seen, relation[0] == relation[-1])
            return self._indexed(exact, self.personal(relation))

        return self._cache.get(("link", relation, keep_seen), build)

    def stranger_search(self, scores: Scores, like: Search) -> Search:
        """A search for queries that are no nodes. It shares the index of `like` if it can."""
        own = like.scores
        if not (
            isinstance(scores, Factors) and isinstance(own, Factors) and scores.has_items_of(own)
        ):
            return self.model.search(scores)
        search = copy.copy(like)
        search.scores, search.seen, search.same_type = scores, None, False
        return search

    def personal(self, relation: tuple[str, ...]) -> np.ndarray:
        return self._cache.get(("personal", relation), partial(self.model.personal_rows, relation))

    def popular(self, relation: tuple[str, ...]) -> Search:
        def build() -> Search:
            return PopularSearch(Popularity.of(self.seen(relation)))

        return self._cache.get(("popular", relation), build)

    def seen(self, relation: tuple[str, ...]) -> sparse.csr_array:
        """The relation's edges in the model's rows. The graph may have others, in another order."""

        def build() -> sparse.csr_array:
            seen, src, dst = self.graph.adjacency(relation), relation[0], relation[-1]
            known, given = self.model.graph_.nodes, self.graph.nodes
            shape = self.model.graph_.num_nodes(src), self.model.graph_.num_nodes(dst)
            if known[src].ids.equals(given[src].ids) and known[dst].ids.equals(given[dst].ids):
                return seen
            edges = seen.tocoo()
            rows = known[src].rows_of(given[src])[edges.row]
            columns = known[dst].rows_of(given[dst])[edges.col]
            kept = (rows >= 0) & (columns >= 0)
            return sparse.csr_array((edges.data[kept], (rows[kept], columns[kept])), shape=shape)

        return self._cache.get(("seen", relation), build)

    def newcomers(self, relation: tuple[str, ...], users: Sequence[object]) -> dict[int, Visited]:
        """By position, the edges that the newer graph has for users whom the model lacks."""
        if self.graph is self.model.graph_ or not users:
            return {}

        def build() -> tuple[Lookup, sparse.csr_array, np.ndarray]:
            known, given = (graph.nodes[relation[-1]] for graph in (self.model.graph_, self.graph))
            edges = self.graph.adjacency(relation)
            return Lookup(self.graph, relation[0]), edges, known.rows_of(given).astype(np.int64)

        lookup, edges, items = self._cache.get(("newer", relation), build)
        found, rows = {}, lookup(users, False)
        for position in np.flatnonzero(rows >= 0).tolist():
            own = slice(*edges.indptr[rows[position] : rows[position] + 2])
            if (kept := items[edges.indices[own]] >= 0).any():
                found[position] = Visited(items[edges.indices[own]][kept], edges.data[own][kept])
        return found

    def _indexed(self, exact: Search, askers: np.ndarray) -> Search:
        if self.recall is None:
            return exact
        from pgl_hin.serving.index import IndexedSearch

        return IndexedSearch(exact, np.flatnonzero(askers), self.recall, self.index_folder)

    def is_personal(self, relation: tuple[str, ...], users: np.ndarray) -> np.ndarray:
        """Whether the model itself is asked about each user. An unknown one has the row -1."""
        known = users >= 0
        return known if self.strict else known & self.personal(relation)[users]

    def for_users(
        self,
        relation: tuple[str, ...],
        users: np.ndarray,
        k: int,
        selections: Sequence[Selection],
        keep_seen: bool,
    ) -> Lists:
        """Recommend for the users in some rows, of which -1 stands for an unknown one."""
        search = self.link_search(relation, keep_seen)
        if (personal := self.is_personal(relation, users)).all():
            lists = ranked(search, users, k, selections)
        else:
            lists, chosen = Lists.empty(len(users)), np.flatnonzero(personal)
            lists.put(chosen, ranked(search, users[chosen], k, [selections[at] for at in chosen]))
        if len(empty := self._unanswered(lists)):
            own = [
                without(selections[at], self._had(relation, users[at], keep_seen)) for at in empty
            ]
            self._fall_back(relation, lists, empty, k, own)
        return lists

    def for_visitors(self, relation: tuple[str, ...], queries: Sequence[Query], k: int) -> Lists:
        """Recommend for queries of which all have a text or none has."""
        reader, selections = self.reader(relation), []
        for query in queries:
            had = self._had(relation, query.user, query.keep_seen)
            had += [] if query.keep_seen else reader.seen(query)
            selections.append(without(query.selection, had))
        scores = self.model.visitor_scores(relation, reader.visitors(queries))
        search = self.stranger_search(scores, self.link_search(relation))
        lists = ranked(search, np.arange(len(queries)), k, selections)
        if len(empty := self._unanswered(lists)):
            self._fall_back(relation, lists, empty, k, [selections[at] for at in empty])
        return lists

    def for_queries(self, relation: tuple[str, ...], queries: Sequence[Query]) -> Lists:
        """Answer any mix of queries, with one search for each kind, to the largest k among them."""
        kinds: dict[tuple[bool, bool], list[int]] = {}
        for position, query in enumerate(queries):
            variant = query.text is not None if query.is_visitor else query.keep_seen
            kinds.setdefault((query.is_visitor, variant), []).append(position)
        lists = Lists.empty(len(queries))
        for (are_visitors, variant), positions in kinds.items():
            own = [queries[position] for position in positions]
            k = max(query.k for query in own)
            if are_visitors:
                found = self.for_visitors(relation, own, k)
            else:
                users = np.array([query.user for query in own])
                found = self.for_users(relation, users, k, [q.selection for q in own], variant)
            if len(kinds) == 1:
                return found
            lists.put(np.array(positions), found)
        return lists

    def _had(self, relation: tuple[str, ...], user: int, keep_seen: bool) -> list[np.ndarray]:
        """The items that are no news to a user."""
        if user < 0:
            return []
        seen, had = self.seen(relation), [np.array([user])] if relation[0] == relation[-1] else []
        return had if keep_seen else [*had, seen.indices[seen.indptr[user] : seen.indptr[user + 1]]]

    def _unanswered(self, lists: Lists) -> np.ndarray:
        return np.flatnonzero((lists.rows[:, :1] < 0).all(axis=1) & (not self.strict))

    def _fall_back(
        self,
        relation: tuple[str, ...],
        lists: Lists,
        positions: np.ndarray,
        k: int,
        selections: Sequence[Selection],
    ) -> None:
        popular = ranked(self.popular(relation), positions, k, selections)
        popular.fallback[:] = True
        lists.put(positions, popular)
