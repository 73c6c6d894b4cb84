"""The half of `Recommender` that works one request at a time, as a server does."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from typing_extensions import Unpack

from pgl_hin.base import Ranker
from pgl_hin.base.ranker import NodeId
from pgl_hin.base.scores import Factors
from pgl_hin.base.visitors import reads_no_text
from pgl_hin.core.errors import BadInputError
from pgl_hin.graph.relation import relation_key
from pgl_hin.serving.askers import MAIN, Events, Query, Weights
from pgl_hin.serving.engine import Engine
from pgl_hin.serving.explaining import Explanation, explanation
from pgl_hin.serving.filters import Filters
from pgl_hin.serving.ranking import Lists, Ranking


class RequestHandling:
    """The methods of `Recommender` for single requests, which each have their own options."""

    model: Ranker
    relation: tuple[str, ...] | None
    strict: bool
    _engine: Engine

    def prepare(
        self,
        user: NodeId | None = None,
        history: Events | None = None,
        *,
        weights: Weights | None = None,
        text: str | None = None,
        k: int = 10,
        keep_seen: bool = False,
        **filters: Unpack[Filters],
    ) -> Query:
        """Check one request for `answer`. Bad input raises here, and so never spoils a batch.

        Parameters
        ----------
        user : str or int, optional
            The id or name of the asker.
        history, weights : list or dict, optional
            One visitor's part of the arguments of `for_history`. It adds to a known user's edges.
        text : str, optional
            What the asker typed. The model must read text.
        k, keep_seen, **filters
            As for `recommend`.

        Returns
        -------
        Query
            Only this recommender can answer it.

        Example
        -------
        >>> import pgl_hin as hin
        >>> g = hin.HeteroGraph.from_edges({("user", "item"): ([1, 1, 2], ["tea", "cup", "tea"])})
        >>> hin.Recommender(hin.SimRank().fit(g)).prepare(history=["tea", "gone"]).skipped
        ['gone']
        """
        relation = self._relation()
        query = Query(k=checked_k(k), keep_seen=keep_seen)
        query.selection = self._engine.selector(relation[-1])(**filters)
        if user is not None:
            self._identify([query], [user])
        return self._completed(query, history, weights, text)

    def _identify(self, queries: Sequence[Query], users: Sequence[object]) -> None:
        """Say who asks each query. A user whom only the newer graph has brings their edges."""
        relation = self._relation()
        rows = self._engine.lookup(relation[0])(users, self.strict).tolist()
        for query, row in zip(queries, rows, strict=True):
            query.user = row
        if not (unknown := [position for position, row in enumerate(rows) if row < 0]):
            return
        for at, edges in self._engine.newcomers(relation, [users[at] for at in unknown]).items():
            queries[unknown[at]].events[MAIN] = edges

    def _completed(
        self, query: Query, history: Events | None, weights: Weights | None, text: str | None
    ) -> Query:
        if history is not None:
            self._engine.reader(self._relation()).read(query, history, weights)
        elif weights is not None:
            raise BadInputError("The weights are those of a history. Give that too.")
        if text is not None:
            if not isinstance(text, str):
                raise BadInputError(f"A text must be a string, not {text!r:.60}.")
            if not self.model.reads_text:
                raise reads_no_text(self.model.name)
            query.text = text if text.strip() else None
        query.skipped += query.selection.skipped
        return query

    def answer(self, queries: Sequence[Query]) -> list[Ranking]:
        """Answer prepared requests together, which costs far less than one by one.

        Parameters
        ----------
        queries : sequence of Query
            What `prepare` gave. They may differ in everything.

        Returns
        -------
        list of Ranking
            One for each query, with a single row.

        Example
        -------
        >>> import pgl_hin as hin
        >>> g = hin.HeteroGraph.from_edges({("user", "item"): ([1, 1, 2], ["tea", "cup", "tea"])})
        >>> r = hin.Recommender(hin.SimRank().fit(g))
        >>> [each.ids.tolist() for each in r.answer([r.prepare(2, k=1), r.prepare(exclude="cup")])]
        [[['cup']], [['tea', None]]]
        """
        relation = self._relation()
        lists = self._engine.for_queries(relation, queries)
        nodes, rankings = self.model.graph_.nodes[relation[-1]], []
        for position, query in enumerate(queries):
            own = slice(position, position + 1)
            rows, scores = lists.rows[own, : query.k], lists.scores[own, : query.k]
            rankings.append(
                Ranking(nodes, Lists(rows, scores, lists.fallback[own]), [query.skipped])
            )
        return rankings

    def answer_together(self, queries: Sequence[Query]) -> Ranking:
        """Like `answer`, but as one `Ranking`. Every list has the largest `k` of the queries."""
        relation = self._relation()
        lists, nodes = self._engine.for_queries(relation, queries), self.model.graph_.nodes
        return Ranking(nodes[relation[-1]], lists, [query.skipped for query in queries])

    def explain(
        self,
        user: NodeId | None,
        item: NodeId,
        k: int | None = 5,
        *,
        history: Events | None = None,
        weights: Weights | None = None,
        text: str | None = None,
    ) -> Explanation:
        """Say which of the asker's own items, and which paths, speak most for an item.

        Parameters
        ----------
        user : str, int or None
            The id or name of the asker, or None for a visitor.
        item : str or int
            The id or name of the item. An unknown one is an error.
        k : int or None
            The most reasons to list. None lists all.
        history, weights, text : optional
            As for `prepare`.

        Returns
        -------
        Explanation
            Its `additive` says whether the reasons add up to the score, or are only evidence.

        Example
        -------
        >>> import pgl_hin as hin
        >>> g = hin.HeteroGraph.from_edges({("user", "item"): ([1, 1, 2], ["tea", "cup", "tea"])})
        >>> why = hin.Recommender(hin.PathSim("user-item-user").fit(g)).explain(2, "cup")
        >>> why.additive, why.reasons[0].name, round(why.score, 3)
        (True, 'tea', 0.667)
        """
        relation, k = self._relation(), None if k is None else checked_k(k)
        query = self.prepare(user, history, weights=weights, text=text)
        (row,) = self._engine.lookup(relation[-1])([item], True)
        return replace(explanation(self._engine, relation, query, row, k), skipped=query.skipped)

    def warm(self) -> None:
        """Build all that recommendations need now, so that the first requests are fast too.

        Example
        -------
        >>> import pgl_hin as hin
        >>> g = hin.HeteroGraph.from_edges({("user", "item"): ([1, 1, 2], ["tea", "cup", "tea"])})
        >>> hin.Recommender(hin.SimRank().fit(g)).warm()
        """
        relation, engine = self._relation(), self._engine
        for node_type in {relation[0], relation[-1]}:
            engine.lookup(node_type).warm()
        scores = engine.link_search(relation).scores
        if isinstance(scores, Factors) and engine.recall is None:
            scores.pack()
        user, popular = int(np.argmax(engine.personal(relation))), self.answer([Query(k=1)])[0]
        history = [item["id"] for item in popular.items()]
        self.answer([Query(user), self.prepare(history=history)])  # type: ignore[arg-type]

    def _relation(self) -> tuple[str, ...]:
        if self.relation is None:
            raise BadInputError(
                'Say what to recommend: Recommender(..., relation=("user", "item")).'
            )
        relation_key(self.relation)  # This refuses what is no relation.
        return self.relation


def checked_k(k: object) -> int:
    if isinstance(k, bool) or not isinstance(k, int | np.integer):
        raise BadInputError(f"k must be a whole number, not {k!r:.60}.")
    if k < 1:
        raise BadInputError(f"k must be 1 or more, not {k}.")
    return int(k)
