"""Models that rank nodes for a query."""

from collections.abc import Callable, Hashable, Iterable
from typing import ClassVar, TypeVar

import numpy as np
from scipy import sparse

from pgl_hin.base import zero_weights
from pgl_hin.base.cache import Cache
from pgl_hin.base.fold_in import FoldIn
from pgl_hin.base.like_users import LikeUsers
from pgl_hin.base.model import Model
from pgl_hin.base.scores import Factors, Scores
from pgl_hin.base.search import Search
from pgl_hin.base.visitors import Reasons, Visitors, reads_no_text
from pgl_hin.core.errors import BadInputError

T = TypeVar("T")

NodeId = str | int
"""Ids are compared as text, so 7 and "7" are the same node."""

Answers = tuple[np.ndarray, np.ndarray]
"""Ids and scores, queries by k. Where too few answers remain, the id is None and the score -inf."""


class Ranker(Model):
    """A model that scores pairs of nodes, and so finds similar nodes and recommends.

    A subclass sets `reached_` in `fit` and implements `similarity_scores`. Once the model is
    fitted or loaded, any number of threads may query it at the same time.

    Attributes
    ----------
    reached_ : dict of str to numpy.ndarray
        For each node type, whether each node can be asked about and can be an answer.

    Example
    -------
    >>> import pgl_hin as hin
    >>> g = hin.HeteroGraph.from_edges({("user", "item"): (["ann", "bo"], ["tea", "tea"])})
    >>> model = hin.PathSim("user-item-user").fit(g)
    >>> isinstance(model, Ranker), model.reached_["user"].tolist()
    (True, [True, True])
    """

    saved_arrays: ClassVar[tuple[str, ...]] = ("reached_",)
    unreached_problem: ClassVar[str] = "has no edge on the path, so nothing is like it"
    """Completes the error "The user 'ann' ..." for a query that is false in `reached_`."""

    reached_: dict[str, np.ndarray]

    def similarity_scores(self, src: str, dst: str) -> Scores:
        """How alike the nodes of two types are.

        Parameters
        ----------
        src, dst : str
            The node types of the queries and of the candidates. They may be the same.

        Returns
        -------
        Scores
            Its `block(rows)` scores some queries against all candidates. A candidate that the
            model has no evidence for scores -inf, and is never an answer.

        Examples
        --------
        >>> import pgl_hin as hin
        >>> g = hin.HeteroGraph.from_edges({("user", "item"): (["ann", "ann", "bo"], [7, 8, 7])})
        >>> model = hin.PathSim("user-item-user").fit(g)
        >>> model.similarity_scores("user", "user").block(np.array([0])).shape
        (1, 2)
        """
        raise NotImplementedError

    def link_scores(self, relation: tuple[str, ...]) -> Scores:
        """How likely an edge of a relation is. By default, this is the similarity of its ends.

        Parameters
        ----------
        relation : tuple of str
            `(src, name, dst)`, or `(src, dst)` for an edge of any relation between those types.

        Returns
        -------
        Scores
            The queries are the `src` nodes, and the candidates are the `dst` nodes.

        Examples
        --------
        >>> import pgl_hin as hin
        >>> g = hin.HeteroGraph.from_edges({("user", "item"): (["ann", "ann", "bo"], [7, 8, 7])})
        >>> model = hin.PathSim("user-item-user").fit(g)
        >>> model.link_scores(("user", "item")).block(np.array([1])).shape
        (1, 2)
        """
        return self.similarity_scores(relation[0], relation[-1])

    @property
    def reads_text(self) -> bool:
        """Whether `visitor_scores` takes visitors who bring a text."""
        return False

    def personal_rows(self, relation: tuple[str, ...]) -> np.ndarray:
        """Which sources the model knows something of. `Recommender` gives the others popular items.

        Parameters
        ----------
        relation : tuple of str
            As for `link_scores`.

        Returns
        -------
        numpy.ndarray
            A boolean for each source node. By default, whether training reached it.

        Examples
        --------
        >>> import pgl_hin as hin
        >>> g = hin.HeteroGraph.from_edges({("user", "item"): ([1], [7])}, nodes={"user": [2]})
        >>> hin.PathSim("user-item-user").fit(g).personal_rows(("user", "item")).tolist()
        [False, True]
        """
        if relation[0] in self.reached_:
            return self.reached_[relation[0]]
        return zero_weights.has_positive_edge(self.graph_, relation[0])

    def visitor_scores(self, relation: tuple[str, ...], visitors: Visitors) -> Scores:
        """How likely an edge of a relation is for askers who bring a history or a text.

        By default, a history is folded in where `link_scores` are `Factors`. Otherwise the users
        with the most similar histories lend their scores.

        Parameters
        ----------
        relation : tuple of str
            As for `link_scores`.
        visitors : Visitors
            All of them have a text, or none has. Each has a text or at least one event.

        Returns
        -------
        Scores
            Query i is visitor i. `Factors` that share `items` with `link_scores` can use its index.

        Examples
        --------
        >>> import pgl_hin as hin
        >>> from pgl_hin.base.visitors import History
        >>> g = hin.HeteroGraph.from_edges({("user", "item"): (["ann", "ann", "bo"], [7, 8, 7])})
        >>> visitor = Visitors(History.of("item", 2, [np.array([0])]), np.array([-1]), [None])
        >>> model = hin.NetMF(embed_size=2).fit(g)
        >>> model.visitor_scores(("user", "item"), visitor).block(np.array([0])).shape
        (1, 2)
        """
        strangers = self._as_strangers(relation, visitors)
        return self._stand_in(relation).scores(strangers)

    def link_reasons(self, relation: tuple[str, ...], visitor: Visitors, item: int) -> Reasons:
        """Why an asker gets an item. `Recommender.explain` sorts these parts and names their nodes.

        By default they are the parts of the score that the asker's history would get from
        `visitor_scores`. For a known user, that is only evidence.

        Parameters
        ----------
        relation : tuple of str
            As for `link_scores`.
        visitor : Visitors
            One asker, who may be a known user and nothing else.
        item : int
            The row of the item.

        Returns
        -------
        Reasons
            Its `parts`, and whether they add up to the score.

        Examples
        --------
        >>> import pgl_hin as hin
        >>> from pgl_hin.base.visitors import History
        >>> g = hin.HeteroGraph.from_edges({("user", "item"): (["ann", "ann", "bo"], [7, 8, 7])})
        >>> bo = Visitors(History.of("item", 2, [np.array([], int)]), np.array([1]), [None])
        >>> hin.NetMF(embed_size=2).fit(g).link_reasons(("user", "item"), bo, 1).additive
        False
        """
        reasons = self._stand_in(relation).reasons(self._as_strangers(relation, visitor), item)
        return Reasons(reasons.parts, reasons.additive and visitor.has_events)

    def _as_strangers(self, relation: tuple[str, ...], visitors: Visitors) -> Visitors:
        if visitors.has_text:
            raise reads_no_text(self.name)
        return visitors.with_own_edges(self.graph_, relation)

    def _stand_in(self, relation: tuple[str, ...]) -> FoldIn | LikeUsers:
        def build() -> FoldIn | LikeUsers:
            scores, known = self._scores_to_imitate(relation), self.personal_rows(relation)
            if isinstance(scores, Factors):
                return FoldIn(self.graph_, relation, scores, known)
            return LikeUsers(self.graph_, relation, scores, known)

        return self._kept(("stand-in", relation), build)

    def _scores_to_imitate(self, relation: tuple[str, ...]) -> Scores:
        """The known users' scores from which the default `visitor_scores` learns."""
        return self.shared_link_scores(relation)

    def shared_link_scores(self, relation: tuple[str, ...]) -> Scores:
        """`link_scores`, computed once for all who ask."""
        return self._kept(("link scores", relation), lambda: self.link_scores(relation))

    def _kept(self, key: Hashable, build: Callable[[], T]) -> T:
        """What `build` gives, kept until the model is fitted again or applied to another graph."""
        kept: tuple[object, Cache] | None = vars(self).get("_kept_for_graph")
        if kept is None or kept[0] is not self.graph_:
            kept = self._kept_for_graph = self.graph_, Cache()
        return kept[1].get(key, build)

    def search(
        self, scores: Scores, seen: sparse.csr_array | None = None, same_type: bool = False
    ) -> Search:
        """The exact search over some scores. A model that knows a faster one returns that.

        Parameters
        ----------
        scores : Scores
            The result of `similarity_scores` or `link_scores`.
        seen : scipy.sparse.csr_array, optional
            Queries by candidates. Its entries are the pairs to leave out.
        same_type : bool
            Whether queries and candidates are the same nodes, so that each query is left out of
            its own answers.

        Returns
        -------
        Search
            Its `best(rows, k)` gives the rows and the scores of the best candidates.

        Examples
        --------
        >>> import pgl_hin as hin
        >>> g = hin.HeteroGraph.from_edges({("user", "item"): (["ann", "ann", "bo"], [7, 8, 7])})
        >>> model = hin.PathSim("user-item-user").fit(g)
        >>> search = model.search(model.similarity_scores("user", "user"), same_type=True)
        >>> search.best(np.array([0]), 1)[0].tolist()
        [[1]]
        """
        return Search(scores, seen, same_type)

    def reasons(self, query: int, answer: int) -> str:
        """Why the node in row `answer` is like the node in row `query`, in words.

        Parameters
        ----------
        query, answer : int
            The rows of the two nodes.

        Returns
        -------
        str
            What `infer --explain` prints.

        Examples
        --------
        >>> import pgl_hin as hin
        >>> g = hin.HeteroGraph.from_edges({("user", "item"): (["ann", "ann", "bo"], [7, 8, 7])})
        >>> model = hin.PathSim("user-item-user").fit(g)
        >>> model.reasons(0, 1)
        '7 0.667'
        """
        raise BadInputError(
            f"{self.name} cannot explain why two nodes are alike. Use pathsim for that, or add "
            "--recommend TYPE to have recommendations explained."
        )

    def most_similar(
        self, ids: Iterable[NodeId], k: int = 10, node_type: str | None = None
    ) -> Answers:
        """Find the other nodes of its own type that are most like each query.

        Parameters
        ----------
        ids : iterable of str or int
            The queries. `Recommender.most_similar` takes names as well.
        k : int
            How many answers to give for each query. It is cut to the number of candidates.
        node_type : str, optional
            The type of the queries. By default, it is the type at which the model's path starts,
            or else the graph's first type.

        Returns
        -------
        ids, scores : numpy.ndarray
            One row for each query, with the best answer first. Unreached nodes are never answers.
            A list that is too short ends in ids of None, with scores of -inf.

        Example
        -------
        >>> import pgl_hin as hin
        >>> bought = ["ann", "bo", "cy"], ["tea", "tea", "saw"]
        >>> g = hin.HeteroGraph.from_edges({("user", "item"): bought})
        >>> ids, scores = hin.PathSim("user-item-user").fit(g).most_similar(["ann"], k=2)
        >>> ids.tolist(), scores.tolist()
        ([['bo', None]], [[1.0, -inf]])
        """
        self.require_trained()
        node_type = node_type or self.answered_types()[0]
        search = self.search(self.similarity_scores(node_type, node_type), same_type=True)
        rows = self.reached_rows(node_type, self.graph_.rows(node_type, ids))
        found, scores = search.best(rows, k)
        return self.graph_.nodes[node_type].ids_at(found), scores

    def reached_rows(self, node_type: str, rows: np.ndarray) -> np.ndarray:
        """Return the rows if all can be asked about, and otherwise raise an error that says why.

        Parameters
        ----------
        node_type : str
            The type of the nodes.
        rows : numpy.ndarray
            The rows of the queries.

        Returns
        -------
        numpy.ndarray
            The same rows.

        Examples
        --------
        >>> import pgl_hin as hin
        >>> g = hin.HeteroGraph.from_edges({("user", "item"): (["ann", "ann", "bo"], [7, 8, 7])})
        >>> model = hin.PathSim("user-item-user").fit(g)
        >>> model.reached_rows("user", np.array([1])).tolist()
        [1]
        """
        unreached = rows[~self.reached_[node_type][rows]]
        if len(unreached):
            node_id = self.graph_.nodes[node_type].ids_at(unreached[:1])[0]
            problem = self._why_unreached(node_type, unreached[0])
            raise BadInputError(f"The {node_type} {node_id!r} {problem}")
        return rows

    def _why_unreached(self, node_type: str, row: int) -> str:
        has_edge = self.graph_.degrees(node_type)[row] > 0
        if has_edge and not zero_weights.has_positive_edge(self.graph_, node_type)[row]:
            return f"has only edges of weight zero, which count as absent. {zero_weights.REMEDY}"
        return f"{self.unreached_problem}."

    def training_summary(self) -> dict[str, object]:
        counts = {node_type: int((~reached).sum()) for node_type, reached in self.reached_.items()}
        return {"unreached": counts}
