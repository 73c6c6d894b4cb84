"""The one ranking evaluator. Test scores, validation during training and tuning all use it."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pgl_hin.base.search import Search


def ranking_metrics(hits: np.ndarray, relevant: np.ndarray) -> dict[str, float]:
    """Recall, NDCG, MRR and hit rate, as means over the queries.

    Parameters
    ----------
    hits
        Queries by rank: whether the answer there is a true one.
    relevant
        How many true answers each query has; at least one.
    """
    k = hits.shape[1]
    discounts = 1 / np.log2(np.arange(k) + 2)
    ideal = np.cumsum(discounts)[np.minimum(relevant, k) - 1]
    any_hit = hits.any(axis=1)
    return {
        "recall": float(np.mean(hits.sum(axis=1) / relevant)),
        "ndcg": float(np.mean(hits @ discounts / ideal)),
        "mrr": float(np.mean(any_hit / (hits.argmax(axis=1) + 1))),
        "hit": float(any_hit.mean()),
    }


def area_under_roc(positives: np.ndarray, negatives: np.ndarray) -> float:
    """The probability that a positive outscores a negative. A tie counts half."""
    ordered = np.sort(negatives)
    below = np.searchsorted(ordered, positives, side="left")
    not_above = np.searchsorted(ordered, positives, side="right")
    return float(np.mean(below + not_above) / (2 * len(negatives)))


@dataclass(frozen=True)
class Questions:
    """Queries with their true answers, all as row numbers.

    Examples
    --------
    >>> questions = Questions.of(np.array([0, 0, 2]), np.array([1, 3, 0]), shape=(3, 4))
    >>> questions.queries.tolist()
    [0, 2]
    >>> questions.metrics(np.array([[1, 2], [3, 0]]))["recall"]
    0.75
    """

    queries: np.ndarray
    """The rows to ask about, ascending."""
    truth: sparse.csr_array
    """Boolean, `queries` by candidates."""

    @classmethod
    def of(
        cls,
        rows: np.ndarray,
        columns: np.ndarray,
        shape: tuple[int, int],
        max_queries: int | None = None,
        seed: int = 0,
    ) -> "Questions":
        """Group held-out pairs by query.

        Parameters
        ----------
        rows, columns
            Each pair's query and its answer.
        shape
            The numbers of all possible queries and of all candidates.
        max_queries, seed
            Beyond this many queries, a random sample is kept. By default, all are.
        """
        truth = sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape=shape)
        queries = np.flatnonzero(np.diff(truth.indptr))
        return cls(queries, truth[queries]).sample(max_queries, np.random.default_rng(seed))

    def sample(self, count: int | None, random: np.random.Generator) -> "Questions":
        """At most `count` of the queries, drawn at random."""
        kept = np.sort(random.permutation(len(self.queries))[:count])
        return Questions(self.queries[kept], self.truth[kept])

    def hits(self, found: np.ndarray) -> np.ndarray:
        """Which of `found` (`queries` by rank, with -1 for no answer) are true answers."""
        if not found.size:
            return np.zeros(found.shape, bool)
        owners = np.repeat(np.arange(len(found)), found.shape[1])
        return np.asarray(self.truth[owners, found.ravel()].reshape(found.shape) & (found >= 0))

    def metrics(self, found: np.ndarray, k: int | None = None) -> dict[str, float]:
        """The `ranking_metrics` of these answers. Lists shorter than `k` are filled with misses."""
        missing = max(k or 1, found.shape[1]) - found.shape[1]
        hits = np.pad(self.hits(found), ((0, 0), (0, missing)))
        return ranking_metrics(hits, np.diff(self.truth.indptr))

    def ask(self, search: Search, k: int) -> dict[str, float]:
        """The `ranking_metrics` of the best `k` answers that a search gives."""
        found, _ = search.best(self.queries, k)
        return self.metrics(found, min(k, self.truth.shape[1]))
