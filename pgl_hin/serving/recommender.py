"""`Recommender`: the k best answers for each query, by id or by name."""

import copy
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from scipy import sparse

from pgl_hin.base import Embedding, Ranker
from pgl_hin.base.search import Search
from pgl_hin.core.errors import BadInputError, unknown
from pgl_hin.core.storage import PathLike
from pgl_hin.graph import HeteroGraph, as_graph
from pgl_hin.graph.relation import relation_key
from pgl_hin.serving.lookup import resolve

Answers = tuple[np.ndarray, np.ndarray]
"""Ids and scores, queries by k. Where too few answers remain, the id is None."""


def _default_relation(model: Ranker, graph: HeteroGraph) -> tuple[str, ...] | None:
    """The relation that the model was trained to predict, or else the graph's only one."""
    if own := getattr(model, "relation_", None):
        return tuple(own)
    return next(iter(graph.relations)) if len(graph.relations) == 1 else None


class Recommender:
    """Searches a trained model with the score that is right for it.

    `relation` is `(src, dst)` or `(src, name, dst)`: its edges in `graph` (by default the one that
    the model trained on) are the items that a node has already seen. With `index="faiss"`, search
    is approximate, and tuned to find `recall` of the exact answers. `cache` is a folder that keeps
    such indexes between runs.

    >>> import pgl_hin as hin
    >>> users, items = ["ann", "ann", "bo", "cy"], ["tea", "cup", "tea", "saw"]
    >>> g = hin.HeteroGraph.from_edges({("user", "item"): (users, items)})
    >>> model = hin.MetaPath2Vec("user-item-user", verbose=False).fit(g)
    >>> Recommender(model, g, relation=("user", "item")).recommend(["bo"], k=1)[0].tolist()
    [['cup']]
    """

    def __init__(
        self,
        model: Ranker,
        graph: Any = None,
        relation: tuple[str, ...] | None = None,
        *,
        index: Literal["exact", "faiss"] = "exact",
        recall: float = 0.97,
        cache: PathLike | None = None,
    ) -> None:
        if not isinstance(model, Ranker):
            raise BadInputError(f"{type(model).__name__} ranks no nodes. Read its labels_ instead.")
        model.require_trained()
        if index not in ("exact", "faiss"):
            raise unknown("index", index, ("exact", "faiss"))
        self.model, self.graph = model, model.graph_ if graph is None else as_graph(graph)
        self.relation = (
            _default_relation(model, self.graph) if relation is None else tuple(relation)
        )
        self._query_type = (relation or model.answered_types())[0]
        self._index, self._recall, self._cache = index, recall, Path(cache) if cache else None
        self._searches: dict[tuple[str, ...], Search] = {}

    def most_similar(
        self, queries: Any, k: int = 10, *, node_type: str | None = None, among: str | None = None
    ) -> Answers:
        """The nodes of type `among` most like each query. By default, those of its own type."""
        src = node_type or self._query_type
        search = self.similarity_search(src, among or src)
        rows = self.model.reached_rows(src, resolve(self.model.graph_, src, queries))
        return self._answers(search, rows, k, among or src)

    def recommend(self, queries: Any = None, k: int = 10, *, keep_seen: bool = False) -> Answers:
        """The best new destinations of the relation for each query, or for everyone.

        A node that training never reached gets the generally popular ones.
        """
        search, (src, _, dst) = self.link_search(keep_seen), relation_key(self.relation)
        graph = self.model.graph_
        rows = np.arange(graph.num_nodes(src)) if queries is None else resolve(graph, src, queries)
        return self._answers(search, rows, k, dst)

    def for_text(
        self, texts: Any, k: int = 10, *, neighbours: Any = None, among: str | None = None
    ) -> Answers:
        """Answers for texts that are not in the graph, from a model that reads text.

        `neighbours` has a `{node type: ids}` for each text; those nodes are no answers to it.
        `among` defaults to the relation's destination.
        """
        among = among or (self.relation or [""])[-1]
        search, count = self.text_search(texts, neighbours, among)
        return self._answers(search, np.arange(count), k, among)

    def text_search(self, texts: Any, neighbours: Any, among: str) -> tuple[Search, int]:
        """A search whose query `i` is text `i`, and the number of texts."""
        if not isinstance(self.model, Embedding):
            raise BadInputError(f"{self.model.name} does not read text. Train erniesage for that.")
        vectors, graph = self.model.embed_text(texts, neighbours), self.model.graph_
        search: Any = copy.copy(self.similarity_search(among, among))
        search.scores, search.same_type = replace(search.scores, queries=vectors.__getitem__), False
        seen = sparse.lil_array((len(vectors), graph.num_nodes(among)), dtype=bool)
        for row, given in enumerate(neighbours or []):
            seen[row, graph.rows(among, given.get(among, []))] = True
        search.seen = seen.tocsr()
        return search, len(vectors)

    def _answers(self, search: Search, rows: np.ndarray, k: int, node_type: str) -> Answers:
        found, scores = search.best(rows, k)
        return self.model.graph_.nodes[node_type].ids_at(found), scores

    def similarity_search(self, src: str, dst: str) -> Search:
        if (key := ("similar", src, dst)) not in self._searches:
            exact = self.model.search(self.model.similarity_scores(src, dst), None, src == dst)
            self._searches[key] = self._indexed(exact, key)
        return self._searches[key]

    def link_search(self, keep_seen: bool = False) -> Search:
        if self.relation is None:
            raise BadInputError(
                'Say what to recommend: Recommender(..., relation=("user", "item")).'
            )
        src, _, dst = relation_key(self.relation)
        if (key := ("link", src, dst, str(keep_seen))) not in self._searches:
            seen = self._seen(src, dst)
            exact = self.model.search(
                self.model.link_scores(self.relation), None if keep_seen else seen, src == dst
            )
            self._searches[key] = self._indexed(exact, key)
        return self._searches[key]

    def _seen(self, src: str, dst: str) -> Any:
        """The relation in the model's rows; the graph may be newer, or ordered otherwise."""
        seen, own = self.graph.adjacency(self.relation or ()), self.model.graph_
        if all(own.nodes[t].ids.equals(self.graph.nodes[t].ids) for t in (src, dst)):
            return seen
        entries = seen.tocoo()
        rows, columns = (
            own.nodes[t].rows_of(self.graph.nodes[t])[ends]
            for t, ends in ((src, entries.row), (dst, entries.col))
        )
        kept, shape = (rows >= 0) & (columns >= 0), (own.num_nodes(src), own.num_nodes(dst))
        return type(seen)((entries.data[kept], (rows[kept], columns[kept])), shape=shape)

    def _indexed(self, exact: Search, key: tuple[str, ...]) -> Search:
        if self._index == "exact":
            return exact
        from pgl_hin.serving.index import IndexedSearch

        askers = np.flatnonzero(self.model.reached_[key[1]])
        return IndexedSearch(exact, askers, self._recall, self._cache)
