"""`Recommender`: the k best answers for each query, by id or by name."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
from scipy import sparse

from pgl_hin.base import Embedding, Ranker
from pgl_hin.base.cache import Cache
from pgl_hin.base.chooser import answering
from pgl_hin.base.embedding import Neighbours
from pgl_hin.base.ranker import Answers
from pgl_hin.base.scores import Factors
from pgl_hin.base.search import Search
from pgl_hin.core.errors import BadInputError, unknown
from pgl_hin.core.storage import PathLike
from pgl_hin.graph import GraphLike, HeteroGraph, as_graph
from pgl_hin.graph.relation import relation_key
from pgl_hin.serving.lookup import Queries, resolve


class Recommender:
    """Answers queries from a trained model, with the score that is right for that model.

    A query is an id or a name. Any number of threads may share one recommender.

    Parameters
    ----------
    model : Ranker
        A trained model that has vectors or similarities.
    graph : HeteroGraph, PGL graph or NetworkX graph, optional
        Its edges of `relation` are the items that each node has already seen. By default, it is
        the graph that the model trained on. It may be a newer one.
    relation : tuple of str, optional
        What to recommend: `(src, name, dst)`, or `(src, dst)` for all relations between those
        types. By default, it is the relation that the model trained for, or the graph's only one.
    index : {"exact", "faiss"}
        With "faiss", the search is approximate. That needs a model whose score is a dot product.
    recall : float
        The share of the exact answers that the approximate search is tuned to find.
    cache : str or Path, optional
        A folder that keeps FAISS indexes between runs.

    Example
    -------
    >>> import pgl_hin as hin
    >>> users, items = ["ann", "ann", "bo", "cy"], ["tea", "cup", "tea", "saw"]
    >>> g = hin.HeteroGraph.from_edges({("user", "item"): (users, items)})
    >>> model = hin.PathSim("user-item-user").fit(g)
    >>> ids, scores = Recommender(model).recommend(["bo"], k=1)
    >>> ids.tolist()
    [['cup']]
    """

    def __init__(
        self,
        model: Ranker,
        graph: GraphLike | None = None,
        relation: Sequence[str] | None = None,
        *,
        index: Literal["exact", "faiss"] = "exact",
        recall: float = 0.97,
        cache: PathLike | None = None,
    ) -> None:
        model = answering(model)
        if not isinstance(model, Ranker):
            raise BadInputError(f"{type(model).__name__} ranks no nodes. Read its labels_ instead.")
        model.require_trained()
        if index not in ("exact", "faiss"):
            raise unknown("index", index, ("exact", "faiss"))
        self.model = model
        self.graph = model.graph_ if graph is None else as_graph(graph)
        self.relation = _own_relation(model, self.graph) if relation is None else tuple(relation)
        self._query_type = (relation or model.answered_types())[0]
        self._index, self._recall = index, recall
        self._index_folder = Path(cache) if cache else None
        self._searches = Cache()

    def most_similar(
        self,
        queries: Queries,
        k: int = 10,
        *,
        node_type: str | None = None,
        among: str | None = None,
    ) -> Answers:
        """Find the nodes that are most like each query.

        Parameters
        ----------
        queries : str, int or iterable of them
            Ids or names. A node that the model never reached is refused.
        k : int
            How many answers to give for each query.
        node_type : str, optional
            The type of the queries. By default, it is the source of the `relation` that was
            given, or else the model's first type.
        among : str, optional
            The type of the answers. By default, it is that of the queries.

        Returns
        -------
        ids, scores : numpy.ndarray
            One row for each query, with the best answer first. A list that is too short ends in
            ids of None, with scores of -inf.

        Example
        -------
        >>> import pgl_hin as hin
        >>> g = hin.HeteroGraph.from_edges({("user", "item"): ([1, 1], ["tea", "cup"])})
        >>> Recommender(hin.SimRank().fit(g)).most_similar("tea", node_type="item")[0].tolist()
        [['cup']]
        """
        src = node_type or self._query_type
        dst = among or src
        search = self.similarity_search(src, dst)
        rows = self.model.reached_rows(src, resolve(self.model.graph_, src, queries))
        return self._answers(search, rows, k, dst)

    def recommend(
        self, queries: Queries | None = None, k: int = 10, *, keep_seen: bool = False
    ) -> Answers:
        """Find the best new destinations of the relation for each query.

        For a node that training never reached, the skip-gram models and NetMF give the generally
        popular destinations. A similarity measure gives it no answers.

        Parameters
        ----------
        queries : str, int or iterable of them, optional
            Ids or names of the relation's source type. By default, all its nodes in row order.
        k : int
            How many answers to give for each query.
        keep_seen : bool
            Whether a node that the query already has an edge to may be an answer.

        Returns
        -------
        ids, scores : numpy.ndarray
            One row for each query, with the best answer first. A list that is too short ends in
            ids of None, with scores of -inf.

        Example
        -------
        >>> import pgl_hin as hin
        >>> g = hin.HeteroGraph.from_edges({("user", "item"): ([1, 1, 2], ["tea", "cup", "tea"])})
        >>> Recommender(hin.SimRank().fit(g)).recommend(k=1)[0].tolist()
        [[None], ['cup']]
        """
        search = self.link_search(keep_seen)
        src, _, dst = relation_key(self.relation)
        graph = self.model.graph_
        rows = np.arange(graph.num_nodes(src)) if queries is None else resolve(graph, src, queries)
        return self._answers(search, rows, k, dst)

    def for_text(
        self,
        texts: Sequence[str],
        k: int = 10,
        *,
        neighbours: Neighbours | None = None,
        among: str | None = None,
    ) -> Answers:
        """Find the best nodes for texts that are not in the graph. The model must read text.

        Parameters
        ----------
        texts : sequence of str
            The queries.
        k : int
            How many answers to give for each text.
        neighbours : sequence of mappings, optional
            For each text, the nodes that it is linked to, as `{node type: ids}`. They shape its
            vector, and are left out of its answers.
        among : str, optional
            The type of the answers. By default, it is the destination of the relation.

        Returns
        -------
        ids, scores : numpy.ndarray
            One row for each text, with the best answer first. The scores are cosines.

        Example
        -------
        >>> ids, scores = Recommender(erniesage).for_text(["a red mug"], k=3)  # doctest: +SKIP
        """
        among = among or (self.relation[-1] if self.relation else "")
        search, count = self.text_search(texts, neighbours, among)
        return self._answers(search, np.arange(count), k, among)

    def text_search(
        self, texts: Sequence[str], neighbours: Neighbours | None, among: str
    ) -> tuple[Search, int]:
        """The search behind `for_text`, whose query `i` is text `i`, and the number of texts.

        Parameters
        ----------
        texts : sequence of str
            The new texts.
        neighbours : list of dict or None
            For each text, the ids of its neighbours by node type.
        among : str
            The type of the answers.

        Returns
        -------
        search : Search
            It takes and gives rows instead of ids.
        count : int
            The number of texts.
        """
        if not isinstance(self.model, Embedding):
            raise BadInputError(f"{self.model.name} does not read text. Train erniesage for that.")
        vectors, graph = self.model.embed_text(texts, neighbours), self.model.graph_
        seen = sparse.lil_array((len(vectors), graph.num_nodes(among)), dtype=bool)
        for row, given in enumerate(neighbours or []):
            seen[row, graph.rows(among, given.get(among, []))] = True
        # The copy shares the items and any index with other callers, but has its own queries.
        search = copy.copy(self.similarity_search(among, among))
        assert isinstance(search.scores, Factors)
        search.scores = replace(search.scores, queries=vectors.__getitem__)
        search.seen, search.same_type = seen.tocsr(), False
        return search, len(vectors)

    def similarity_search(self, src: str, dst: str) -> Search:
        """The search behind `most_similar`, which takes and gives rows instead of ids.

        Parameters
        ----------
        src, dst : str
            The type of the queries, and that of the answers.

        Returns
        -------
        Search
            It is exact, or uses the index that the recommender was given.

        Examples
        --------
        >>> import pgl_hin as hin
        >>> g = hin.HeteroGraph.from_edges({("user", "item"): (["ann", "ann", "bo"], [7, 8, 7])})
        >>> model = hin.PathSim("user-item-user").fit(g)
        >>> search = hin.Recommender(model).similarity_search("user", "user")
        >>> search.best(np.array([0]), 1)[0].tolist()
        [[1]]
        """

        def build() -> Search:
            scores = self.model.similarity_scores(src, dst)
            return self._indexed(self.model.search(scores, None, src == dst), src)

        return self._searches.get(("similar", src, dst), build)

    def link_search(self, keep_seen: bool = False) -> Search:
        """The search behind `recommend`, which takes and gives rows instead of ids.

        Parameters
        ----------
        keep_seen : bool
            Whether a node that the query already has an edge to may be an answer.

        Returns
        -------
        Search
            It is exact, or uses the index that the recommender was given.

        Examples
        --------
        >>> import pgl_hin as hin
        >>> g = hin.HeteroGraph.from_edges({("user", "item"): (["ann", "ann", "bo"], [7, 8, 7])})
        >>> model = hin.PathSim("user-item-user").fit(g)
        >>> search = hin.Recommender(model, relation=("user", "item")).link_search()
        >>> search.best(np.array([1]), 1)[0].tolist()
        [[1]]
        """
        if (relation := self.relation) is None:
            raise BadInputError(
                'Say what to recommend: Recommender(..., relation=("user", "item")).'
            )

        def build() -> Search:
            src, _, dst = relation_key(relation)
            seen, scores = self._seen(relation), self.model.link_scores(relation)
            exact = self.model.search(scores, None if keep_seen else seen, src == dst)
            return self._indexed(exact, src)

        return self._searches.get(("link", relation, keep_seen), build)

    def _answers(self, search: Search, rows: np.ndarray, k: int, node_type: str) -> Answers:
        found, scores = search.best(rows, k)
        return self.model.graph_.nodes[node_type].ids_at(found), scores

    def _seen(self, relation: tuple[str, ...]) -> sparse.csr_array:
        """The relation's edges in the model's rows. The graph may have others, in another order."""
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

    def _indexed(self, exact: Search, query_type: str) -> Search:
        if self._index == "exact":
            return exact
        from pgl_hin.serving.index import IndexedSearch

        askers = np.flatnonzero(self.model.reached_[query_type])
        return IndexedSearch(exact, askers, self._recall, self._index_folder)


def _own_relation(model: Ranker, graph: HeteroGraph) -> tuple[str, ...] | None:
    """The relation that the model was trained or chosen for, or else the graph's only one."""
    if trained_for := getattr(model, "relation_", None) or model.metrics_.get("relation"):
        return tuple(trained_for)
    return next(iter(graph.relations)) if len(graph.relations) == 1 else None
