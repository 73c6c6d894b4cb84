"""Ranks the validation pairs of a link task, and finds the best weight for popularity."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pgl_hin.base.search import Search
from pgl_hin.evaluation.ranking import Questions
from pgl_hin.training.link_pairs import LinkPairs

_MOST_QUERIES, _MOST_RIVALS = 2000, 10_000
# Long lists give a steadier score than those of a test, since more of the few pairs count.
_LIST_LENGTH = 100


@dataclass
class _ScoreTable:
    """`Scores` that are already computed, with a bias for each candidate."""

    table: np.ndarray
    bias: np.ndarray
    eligible: np.ndarray

    def block(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self.table[rows] + self.bias)


class LinkValidation:
    """Sets each validation pair against all destinations, or against a uniform sample of them.

    Attributes
    ----------
    sources, candidates
        The rows, within their types, whose vectors `scores` needs.
    """

    def __init__(self, pairs: LinkPairs, seed: int) -> None:
        rows, columns = pairs.valid.T
        asked = Questions.of(rows, columns, pairs.edges.shape, _MOST_QUERIES, seed)
        rivals = np.random.default_rng(seed).permutation(pairs.edges.shape[1])[:_MOST_RIVALS]
        self.sources, self.candidates = asked.queries, np.union1d(rivals, asked.truth.indices)
        truth = asked.truth[:, self.candidates]
        self._questions = Questions(np.arange(len(self.sources)), truth)
        # True answers tend to be popular, so one outside the sample is no rival to any other.
        self._left_out = pairs.linked(self.sources, self.candidates).toarray()
        self._left_out |= ~np.isin(self.candidates, rivals)
        self._left_out[truth.nonzero()] = False

    def scores(
        self,
        sources: np.ndarray,
        candidates: np.ndarray,
        biases: Sequence[np.ndarray],
        bonus: sparse.csr_array | None = None,
    ) -> list[float]:
        """The NDCG of these vectors' dot products, plus each bias of all destinations in turn.

        `bonus` is all sources by all destinations, and is added too.
        """
        table = sources @ candidates.T
        if bonus is not None:
            table += bonus[self.sources][:, self.candidates].toarray()
        table[self._left_out] = -np.inf
        eligible = np.ones(len(candidates), bool)
        searches = (Search(_ScoreTable(table, b[self.candidates], eligible)) for b in biases)
        return [self._questions.ask(search, _LIST_LENGTH)["ndcg"] for search in searches]
