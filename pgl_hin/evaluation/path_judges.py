"""Scores meta-paths quickly: by random walks along them, or by a measure that follows them."""

from collections.abc import Mapping, Sequence
from typing import Protocol, TypeAlias

import numpy as np
from scipy import sparse

from pgl_hin.base import Ranker
from pgl_hin.core.runtime import slices
from pgl_hin.evaluation.node_splits import choosing_rows
from pgl_hin.evaluation.ranking import Questions
from pgl_hin.evaluation.splits import hold_out
from pgl_hin.graph import HeteroGraph, MetaPath
from pgl_hin.graph.nodes import Categories
from pgl_hin.linalg.sparse import hop_matrices, shares, transitions
from pgl_hin.linalg.top_k import top_k

Target: TypeAlias = str | Sequence[str] | None
"""A node type, whose labels judge the paths, or a relation to predict."""
Mixture: TypeAlias = Mapping[str, float]
"""Meta-paths with their weights."""
Steps: TypeAlias = Sequence[sparse.csr_array]

_WINDOW = 6  # A skip-gram window spans so many hops; a shorter path repeats within it.
_FOLDS, _MOST_CLASSES = 5, 64
_WALK_QUERIES, _MEASURE_QUERIES = 500, 2000
_K, _CELLS = 10, 1 << 24


class Judge(Protocol):
    """Both methods give the merit of each answer, from 0 to 1. The score is their mean."""

    graph: HeteroGraph
    """What the paths may see."""

    def of_walks(self, mixture: Mixture) -> np.ndarray: ...

    def of_measure(self, measure: Ranker) -> np.ndarray:
        """For a measure that was fitted on `graph`."""


def judge_for(graph: HeteroGraph, target: Target, seed: int) -> Judge | None:
    """None without a target, or for a type with too few labels."""
    if target is None:
        return None
    if not isinstance(target, str):
        return _LinkJudge(graph, tuple(target), seed)
    labels, rows = graph.labels(target), choosing_rows(graph, target, seed)
    if labels is None or len(rows) < _FOLDS:
        return None
    return _LabelJudge(graph, target, labels, rows)


def steps_along(path: str, graph: HeteroGraph) -> Steps:
    """The transition matrix of each hop."""
    hops = hop_matrices(MetaPath.parse(path, graph)[0], graph)
    return [transitions(hop).astype(np.float32) for hop in hops]


def pull(steps: Steps, values: np.ndarray) -> np.ndarray:
    """For each start, the mean of `values` where its walks end."""
    for step in reversed(steps):
        values = step @ values
    return values


class _LabelJudge:
    """Whether a vote among other labelled nodes gives each labelled node one of its classes."""

    def __init__(
        self, graph: HeteroGraph, node_type: str, labels: Categories, rows: np.ndarray
    ) -> None:
        self.graph, self._type, self._rows = graph, node_type, rows
        given = labels.matrix[rows]
        self._truth = given[:, np.argsort(-given.sum(axis=0))[:_MOST_CLASSES]].toarray()
        self._votes: dict[str, np.ndarray] = {}

    def _are_right(self, votes: np.ndarray) -> np.ndarray:
        winner_is_true = self._truth[np.arange(len(votes)), votes.argmax(axis=1)]
        return np.asarray(winner_is_true & votes.any(axis=1), float)

    def _walk_votes(self, path: str) -> np.ndarray:
        """Those of the labelled nodes that the walks pass, by cross-validation."""
        rows, truth, steps = self._rows, self._truth, steps_along(path, self.graph)
        result = np.zeros(truth.shape)
        for fold in range(_FOLDS):
            asked = np.arange(len(rows)) % _FOLDS == fold
            marks = np.zeros((self.graph.num_nodes(self._type), truth.shape[1]), np.float32)
            marks[rows[~asked]] = truth[~asked]
            votes = np.zeros_like(marks)
            for _ in range(max(1, _WINDOW // len(steps))):
                marks = pull(steps, marks)
                votes += marks
            result[asked] = shares(votes, axis=0)[rows[asked]]
        return result

    def of_walks(self, mixture: Mixture) -> np.ndarray:
        for path in mixture.keys() - self._votes.keys():
            self._votes[path] = self._walk_votes(path)
        weighted = [weight * self._votes[path] for path, weight in mixture.items()]
        return self._are_right(np.sum(weighted, axis=0))

    def of_measure(self, measure: Ranker) -> np.ndarray:
        """The most similar of the other labelled nodes vote, each with its similarity."""
        scores, votes = measure.similarity_scores(self._type, self._type), []
        asked = np.arange(min(len(self._rows), _MEASURE_QUERIES))
        for part in slices(len(asked), 1 + _CELLS // len(scores.eligible)):
            block = scores.block(self._rows[asked[part]])[:, self._rows]
            block[np.arange(len(block)), asked[part]] = -np.inf
            found, similarities = top_k(block, min(_K, block.shape[1]))
            votes.append(np.einsum("qk,qkc->qc", similarities.clip(0), self._truth[found]))
        return self._are_right(np.vstack(votes))


class _LinkJudge:
    """Each query's recall of some held-out training edges."""

    def __init__(self, graph: HeteroGraph, relation: tuple[str, ...], seed: int) -> None:
        self.graph, held = hold_out(graph, relation, seed=seed)
        self._relation, self._same_type = relation, relation[0] == relation[-1]
        self._seen = self.graph.adjacency(relation)
        self._last_step = transitions(self._seen).astype(np.float32)
        self._few = held.questions(self.graph, _WALK_QUERIES, seed)
        self._many = held.questions(self.graph, _MEASURE_QUERIES, seed)

    def of_walks(self, mixture: Mixture) -> np.ndarray:
        """A walk follows a path and then the relation, and ranks the nodes where it ends."""
        onward = {
            path: [step.T for step in reversed([*steps_along(path, self.graph), self._last_step])]
            for path in mixture
        }
        widest = max(step.shape[0] for steps in onward.values() for step in steps)
        found = []
        for part in slices(len(self._few.queries), 1 + _CELLS // widest):
            rows = self._few.queries[part]
            positions = np.arange(len(rows))
            marks = np.zeros((self._seen.shape[0], len(rows)), np.float32)
            marks[rows, positions] = 1
            scores = np.zeros((len(rows), self._seen.shape[1]), np.float32)
            for path, weight in mixture.items():
                scores += np.float32(weight) * pull(onward[path], marks).T
            scores[scores == 0] = -np.inf
            scores[self._seen[rows].nonzero()] = -np.inf
            if self._same_type:
                scores[positions, rows] = -np.inf
            found.append(top_k(scores, min(_K, scores.shape[1]))[0])
        return _recalls(self._few, np.vstack(found))

    def of_measure(self, measure: Ranker) -> np.ndarray:
        search = measure.search(measure.link_scores(self._relation), self._seen, self._same_type)
        return _recalls(self._many, search.best(self._many.queries, _K)[0])


def _recalls(questions: Questions, found: np.ndarray) -> np.ndarray:
    return np.asarray(questions.hits(found).sum(axis=1) / np.diff(questions.truth.indptr))
