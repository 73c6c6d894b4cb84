"""The lists that a `Recommender` gives."""

from dataclasses import dataclass

import numpy as np

from pgl_hin.graph.nodes import Nodes


@dataclass
class Lists:
    """Answers as rows, while they are being put together."""

    rows: np.ndarray
    scores: np.ndarray
    fallback: np.ndarray

    @classmethod
    def empty(cls, count: int, k: int = 0) -> "Lists":
        scores = np.full((count, k), -np.inf, np.float32)
        return cls(np.full((count, k), -1), scores, np.zeros(count, bool))

    def put(self, positions: np.ndarray, other: "Lists") -> None:
        """Take the other's lists for some queries that have none yet."""
        k, own_k = other.rows.shape[1], self.rows.shape[1]
        if k > own_k:
            wider = Lists.empty(len(self.rows), k)
            wider.rows[:, :own_k], wider.scores[:, :own_k] = self.rows, self.scores
            self.rows, self.scores = wider.rows, wider.scores
        self.rows[positions, :k], self.scores[positions, :k] = other.rows, other.scores
        self.fallback[positions] = other.fallback


class Ranking(tuple[np.ndarray, np.ndarray]):
    """The answers to some queries. It unpacks as `(ids, scores)`.

    Attributes
    ----------
    ids, scores : numpy.ndarray
        One row for each query, with the best answer first. A list that is too short ends in ids
        of None, with scores of -inf.
    rows : numpy.ndarray
        The rows of those nodes in the model's graph, and -1 for None.
    fallback : numpy.ndarray
        Whether each query got popular items, because the model had nothing for it. Their score
        is the share of all users who have the item.
    skipped : list of list of str
        For each query, the items in its history, `candidates` or `exclude` that name no node.

    Example
    -------
    >>> import pgl_hin as hin
    >>> g = hin.HeteroGraph.from_edges({("user", "item"): ([1, 1, 2], ["tea", "cup", "tea"])})
    >>> ranking = hin.Recommender(hin.SimRank().fit(g)).recommend([2, "nobody"], k=1)
    >>> ranking.ids.tolist(), ranking.fallback.tolist()
    ([['cup'], ['tea']], [False, True])
    """

    def __new__(cls, nodes: Nodes, lists: Lists, skipped: list[list[str]]) -> "Ranking":
        return super().__new__(cls, (nodes.ids_at(lists.rows), lists.scores))

    def __init__(self, nodes: Nodes, lists: Lists, skipped: list[list[str]]) -> None:
        self.ids, self.scores = self
        self.rows, self.fallback, self.skipped = lists.rows, lists.fallback, skipped
        self._nodes = nodes

    def __reduce__(self) -> tuple[type[tuple[object, ...]], tuple[object, ...]]:
        """A pickled ranking is the plain pair, since it would otherwise take the graph along."""
        return tuple, ((self.ids, self.scores),)

    @property
    def names(self) -> np.ndarray:
        """The names of the answers, in the layout of `ids`. The id stands in for a missing name."""
        return self._names(self.rows, self.ids)

    def _names(self, rows: np.ndarray, ids: np.ndarray) -> np.ndarray:
        if "name" not in self._nodes.strings:
            return ids
        names = Nodes(self._nodes.strings["name"]).ids_at(rows)
        return np.where(np.equal(names, None), ids, names)  # type: ignore[call-overload]

    def items(self, query: int = 0) -> list[dict[str, str | float]]:
        """The answers to one query as plain values, without the padding.

        Parameters
        ----------
        query : int
            The position of the query.

        Returns
        -------
        list of dict
            Each answer's `id`, `name` and `score`.

        Example
        -------
        >>> import pgl_hin as hin
        >>> g = hin.HeteroGraph.from_edges({("user", "item"): ([1, 2], ["tea", "tea"])})
        >>> hin.Recommender(hin.SimRank().fit(g)).recommend(["nobody"]).items()
        [{'id': 'tea', 'name': 'tea', 'score': 1.0}]
        """
        ids, scores = self.ids[query], self.scores[query].tolist()
        names = self._names(self.rows[query], ids)
        answers = zip(ids.tolist(), names.tolist(), scores, strict=True)
        return [{"id": i, "name": name, "score": s} for i, name, s in answers if i is not None]
