"""`Recommender`: the k best answers for each query, by id or by name."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, TypeVar

import numpy as np
from typing_extensions import Unpack

from pgl_hin.base import Embedding, Ranker
from pgl_hin.base.chooser import answering
from pgl_hin.base.embedding import Neighbours
from pgl_hin.base.ranker import NodeId
from pgl_hin.base.scores import Factors, pair_scores
from pgl_hin.base.visitors import reads_no_text
from pgl_hin.core.errors import BadInputError, unknown
from pgl_hin.core.storage import PathLike
from pgl_hin.graph import GraphLike, as_graph
from pgl_hin.serving.askers import Events, Query, Weights
from pgl_hin.serving.engine import Engine, ranked, without
from pgl_hin.serving.filters import Filters, Selection
from pgl_hin.serving.lookup import Queries, as_list, type_of
from pgl_hin.serving.ranking import Lists, Ranking
from pgl_hin.serving.relations import own_relation, relation_called
from pgl_hin.serving.requests import RequestHandling, checked_k

T = TypeVar("T")


class Recommender(RequestHandling):
    """Answers queries from a trained model, with the score that is right for that model.

    A query is an id or a name, with or without its type, as in `user:7`. Any number of threads
    may share one recommender.

    Every list can be narrowed by these keywords, which apply before the best k are taken:

    - `where={"genre": ["drama", "war"], "price": {"max": 20}}` keeps the nodes that meet every
      condition. A value or a list stands for `any`; there are also `all`, `not`, `min` and `max`.
    - `candidates=ids` keeps only those nodes, and `exclude=ids` leaves those out.
    - `at_most={"brand": 2}` lets no value of that column come up more than twice in a list.

    Parameters
    ----------
    model : Ranker
        A trained model that has vectors or similarities.
    graph : HeteroGraph, PGL graph or NetworkX graph, optional
        Its edges of `relation` are the items that each node has already seen. By default, it is
        the graph that the model trained on. It may be a newer one, whose columns then serve the
        filters, and whose new users are served as visitors.
    relation : str or tuple of str, optional
        What to recommend: a name, `(src, name, dst)`, or `(src, dst)` for all relations between
        those types. By default, it is the one that the model trained for, or the graph's only one.
    index : {"exact", "faiss"}
        With "faiss", the search is approximate. That needs a model whose score is a dot product.
    recall : float
        The share of the exact answers that the approximate search is tuned to find.
    cache : str or Path, optional
        A folder that keeps FAISS indexes between runs.
    strict : bool
        Whether an unknown user or item is an error, and nobody gets popular items as a fallback.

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
        strict: bool = False,
    ) -> None:
        model = answering(model)
        if not isinstance(model, Ranker):
            raise BadInputError(f"{type(model).__name__} ranks no nodes. Read its labels_ instead.")
        model.require_trained()
        if index not in ("exact", "faiss"):
            raise unknown("index", index, ("exact", "faiss"))
        self.model = model
        self.graph = model.graph_ if graph is None else as_graph(graph)
        given = None if relation is None else relation_called(relation, model, self.graph)
        self.relation = own_relation(model, self.graph) if given is None else given
        self._query_type = (given or model.answered_types())[0]
        self.strict = strict
        wanted, folder = None if index == "exact" else recall, Path(cache) if cache else None
        if folder and index != "exact" and folder != model.run_files_.folder:
            with suppress(OSError):  # The index is then not kept, which only costs time.
                folder.mkdir(parents=True, exist_ok=True)
        self._engine = Engine(model, self.graph, strict, wanted, folder)

    def most_similar(
        self,
        queries: Queries,
        k: int = 10,
        *,
        node_type: str | None = None,
        among: str | None = None,
        **filters: Unpack[Filters],
    ) -> Ranking:
        """Find the nodes that are most like each query.

        Parameters
        ----------
        queries : str, int or iterable of them
            Ids or names. An unknown node, or one that the model never reached, is refused.
        k : int
            How many answers to give for each query.
        node_type : str, optional
            The type of the queries. By default, it is the one that they begin with, or the source
            of the `relation` that was given, or else the model's first type.
        among : str, optional
            The type of the answers. By default, it is that of the queries.
        **filters
            `where`, `candidates`, `exclude` and `at_most`.

        Returns
        -------
        Ranking
            It unpacks as `(ids, scores)`, with one row for each query.

        Example
        -------
        >>> import pgl_hin as hin
        >>> g = hin.HeteroGraph.from_edges({("user", "item"): ([1, 1], ["tea", "cup"])})
        >>> Recommender(hin.SimRank().fit(g)).most_similar("tea", node_type="item").ids.tolist()
        [['cup']]
        """
        given, engine = as_list(queries, "queries"), self._engine
        src = node_type or type_of(self.model.graph_, given, self._query_type)
        dst = among or src
        search, selection = engine.similarity_search(src, dst), engine.selector(dst)(**filters)
        rows = self.model.reached_rows(src, engine.lookup(src)(given, True))
        lists = ranked(search, rows, checked_k(k), [selection] * len(rows))
        return self._ranking(dst, lists, selection)

    def recommend(
        self,
        queries: Queries | None = None,
        k: int = 10,
        *,
        keep_seen: bool = False,
        **filters: Unpack[Filters],
    ) -> Ranking:
        """Find the best new destinations of the relation for each query.

        A user who is unknown, or for whom the model has no answer, gets the popular items.

        Parameters
        ----------
        queries : str, int or iterable of them, optional
            Ids or names of the relation's source type. By default, all its nodes in row order.
        k : int
            How many answers to give for each query.
        keep_seen : bool
            Whether a node that the query already has an edge to may be an answer.
        **filters
            `where`, `candidates`, `exclude` and `at_most`.

        Returns
        -------
        Ranking
            It unpacks as `(ids, scores)`. Its `fallback` marks the lists of popular items.

        Example
        -------
        >>> import pgl_hin as hin
        >>> g = hin.HeteroGraph.from_edges({("user", "item"): ([1, 1, 2], ["tea", "cup", "tea"])})
        >>> Recommender(hin.SimRank().fit(g)).recommend(k=1).ids.tolist()
        [[None], ['cup']]
        """
        relation, engine = self._relation(), self._engine
        selection = engine.selector(relation[-1])(**filters)
        if queries is None:
            users = np.arange(self.model.graph_.num_nodes(relation[0]))
        else:
            given = as_list(queries, "queries")
            users = engine.lookup(relation[0])(given, self.strict)
            if self.graph is not self.model.graph_ and (users < 0).any():
                nothing = [None] * len(given)  # The newer graph may have a history for them.
                return self._for_visitors(nothing, None, None, given, k, keep_seen, filters)
        lists = engine.for_users(relation, users, checked_k(k), [selection] * len(users), keep_seen)
        return self._ranking(relation[-1], lists, selection)

    def for_history(
        self,
        histories: Sequence[Events],
        k: int = 10,
        *,
        weights: Sequence[Weights] | None = None,
        users: Queries | None = None,
        keep_seen: bool = False,
        **filters: Unpack[Filters],
    ) -> Ranking:
        """Recommend for visitors who are not in the graph, from what they have done.

        Parameters
        ----------
        histories : sequence of lists, or of dicts of lists
            Each visitor's items, oldest first. A dict such as `{"buy": [...], "view": [...]}`
            gives several relations. Unknown items are skipped; with none left, the visitor gets
            the popular items.
        weights : sequence, optional
            The ratings or counts of those events, in the same layout.
        users : iterable of str or int, optional
            For each history, a known user whose edges it adds to, or None.
        k, keep_seen, **filters
            As for `recommend`.

        Returns
        -------
        Ranking
            It unpacks as `(ids, scores)`. Its `skipped` lists the unknown items.

        Example
        -------
        >>> import pgl_hin as hin
        >>> g = hin.HeteroGraph.from_edges({("user", "item"): ([1, 1, 2], ["tea", "cup", "saw"])})
        >>> ranking = Recommender(hin.SimRank().fit(g)).for_history([["cup", "gone"]], k=1)
        >>> ranking.ids.tolist(), ranking.skipped
        ([['tea']], [['gone']])
        """
        if isinstance(histories, str | Mapping):
            raise BadInputError('Give a history for each visitor, as in [["tea"], {"view": [7]}].')
        texts = [None] * len(histories)
        return self._for_visitors(texts, histories, weights, users, k, keep_seen, filters)

    def for_text(
        self,
        texts: Sequence[str],
        k: int = 10,
        *,
        histories: Sequence[Events] | None = None,
        users: Queries | None = None,
        neighbours: Neighbours | None = None,
        among: str | None = None,
        **filters: Unpack[Filters],
    ) -> Ranking:
        """Find the best nodes for texts that are not in the graph. The model must read text.

        Parameters
        ----------
        texts : sequence of str
            The queries.
        histories, users : sequence, optional
            For each text, what its asker has done or who they are, as for `for_history`.
        neighbours : sequence of mappings, optional
            In place of those, the nodes of any type that each text is linked to, as
            `{node type: ids}`. They shape its vector, and are left out of its answers.
        among : str, optional
            The type of the answers. By default, it is the destination of the relation. For
            another type, and with `neighbours`, the scores are the cosines of the vectors.
        k, **filters
            As for `recommend`.

        Returns
        -------
        Ranking
            It unpacks as `(ids, scores)`, with one row for each text.

        Example
        -------
        >>> ids, scores = Recommender(erniesage).for_text(["a red mug"], k=3)  # doctest: +SKIP
        """
        texts = [texts] if isinstance(texts, str) else list(texts)
        own_type = self.relation[-1] if self.relation else ""
        if neighbours is None and own_type and among in (None, own_type):
            return self._for_visitors(texts, histories, None, users, k, False, filters)
        if histories is not None or users is not None:
            raise BadInputError("histories and users do not go with neighbours or among. Drop one.")
        return self._for_new_nodes(texts, neighbours, among or own_type, checked_k(k), filters)

    def score(self, users: Queries, items: Queries) -> np.ndarray:
        """Rate given pairs with the score that `recommend` ranks by.

        Parameters
        ----------
        users, items : str, int or iterable of them
            The ids or names of the two ends of each pair. A single one pairs with all the others.

        Returns
        -------
        numpy.ndarray
            The score of each pair. It is -inf where nothing speaks for the item, and NaN where
            the item is unknown or the model knows nothing of the user.

        Example
        -------
        >>> import pgl_hin as hin
        >>> g = hin.HeteroGraph.from_edges({("user", "item"): ([1, 2, 2], ["tea", "tea", "cup"])})
        >>> Recommender(hin.PathRandomWalk("user-item-user-item").fit(g)).score(1, ["cup", "gone"])
        array([0.25,  nan], dtype=float32)
        """
        relation, engine = self._relation(), self._engine
        rows = engine.lookup(relation[0])(as_list(users, "users"), self.strict)
        columns = engine.lookup(relation[-1])(as_list(items, "items"), self.strict)
        if len(rows) != len(columns) and 1 not in (len(rows), len(columns)):
            raise BadInputError(f"There are {len(rows)} users but {len(columns)} items. Pair them.")
        rows, columns = np.broadcast_arrays(rows, columns)
        known = engine.is_personal(relation, rows) & (columns >= 0)
        scores, link_scores = np.full(len(rows), np.nan, np.float32), self.model.shared_link_scores
        scores[known] = pair_scores(link_scores(relation), rows[known], columns[known])
        return scores

    def _for_visitors(
        self,
        texts: Sequence[str | None],
        histories: Sequence[Events] | None,
        weights: Sequence[Weights] | None,
        users: Iterable[object] | NodeId | None,
        k: int,
        keep_seen: bool,
        filters: Filters,
    ) -> Ranking:
        relation, engine, count = self._relation(), self._engine, len(texts)
        k, selection = checked_k(k), engine.selector(relation[-1])(**filters)
        given = _one_each(None if users is None else as_list(users, "users"), count, "users")
        queries = [Query(k=k, keep_seen=keep_seen, selection=selection) for _ in texts]
        if named := [position for position, user in enumerate(given) if user is not None]:
            self._identify([queries[at] for at in named], [given[at] for at in named])
        brought = _one_each(histories, count, "histories"), _one_each(weights, count, "weights")
        for own in zip(queries, *brought, texts, strict=True):
            self._completed(*own)
        return self.answer_together(queries)

    def _for_new_nodes(
        self, texts: list[str], neighbours: Neighbours | None, among: str, k: int, filters: Filters
    ) -> Ranking:
        if not isinstance(self.model, Embedding):
            raise reads_no_text(self.model.name)
        vectors, graph = self.model.embed_text(texts, neighbours), self.model.graph_
        like = self._engine.similarity_search(among, among)
        selection = self._engine.selector(among)(**filters)
        assert isinstance(like.scores, Factors)
        search = self._engine.stranger_search(like.scores.asked_by(vectors), like)
        selections = [
            without(selection, [graph.rows(among, given.get(among, []))])
            for given in neighbours or [{}] * len(texts)
        ]
        return self._ranking(among, ranked(search, np.arange(len(texts)), k, selections), selection)

    def _ranking(self, node_type: str, lists: Lists, selection: Selection) -> Ranking:
        skipped = [list(selection.skipped) for _ in range(len(lists.rows))]
        return Ranking(self.model.graph_.nodes[node_type], lists, skipped)


def _one_each(values: Sequence[T] | None, count: int, what: str) -> Sequence[T | None]:
    if values is not None and len(values) != count:
        raise BadInputError(f"There are {count} visitors but {len(values)} {what}. Give one each.")
    return [None] * count if values is None else values
