"""What a skip-gram model has learnt, and the link scores that follow from it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from pgl_hin.base.scores import Factors, Scores
from pgl_hin.graph import HeteroGraph
from pgl_hin.models.skipgram.objective import Objective

PerType = dict[str, np.ndarray]
_REGRESSION_NODES = 10_000


@dataclass(frozen=True)
class Learnt:
    """A trained model's results. Nothing here changes them, so any thread may ask."""

    graph: HeteroGraph
    objective: Objective
    embeddings: PerType
    outputs: PerType
    reached: PerType
    visits: PerType
    summed: bool
    """Whether an embedding is the sum of a node's input and output row, or its input row alone."""

    def inputs(self, node_type: str, rows: np.ndarray | slice) -> np.ndarray:
        """Rows of the input table."""
        outputs = self.outputs[node_type]
        # AttrHIN2Vec's embeddings go on with an attribute part.
        own = self.embeddings[node_type][rows, : outputs.shape[1]]
        return np.asarray(own - outputs[rows] if self.summed else own)

    def link_scores(self, src: str, dst: str) -> Scores:
        """Scores that rank like log P(dst | src).

        `in . out` is pointwise mutual information, so the negatives' prior is added back.
        """
        if self.objective.hierarchical_softmax:
            return _TreeScores(self, src, dst)
        tokens = sum(visits.sum() for visits in self.visits.values())
        prior = self.objective.log_prior(self.visits[dst], tokens)
        return Factors(self._queries(src, dst), self.outputs[dst], self.reached[dst], bias=prior)

    def _queries(self, src: str, dst: str) -> Callable[[np.ndarray], np.ndarray]:
        """The function from source rows to the vectors that multiply the output table.

        Where windows are symmetric, `out_u . in_i` is a second estimate of `in_u . out_i`, and the
        mean of the two ranks better than either. We regress `in_i` on `out_i`, so that this mean is
        still one dot product of the same width.
        """
        if self.objective.one_way:
            return partial(self.inputs, src)
        sample = np.flatnonzero(self.reached[dst])
        sample = sample[:: 1 + len(sample) // _REGRESSION_NODES]
        outputs = self.outputs[dst][sample].astype(np.float64)
        gram = outputs.T @ outputs
        gram += np.eye(len(gram)) * (1e-6 * np.trace(gram) / len(gram) + 1e-12)
        to_inputs = np.linalg.solve(gram, outputs.T @ self.inputs(dst, sample)).astype(np.float32)
        return lambda rows: (self.inputs(src, rows) + self.outputs[src][rows] @ to_inputs.T) / 2


class _TreeScores:
    """Hierarchical softmax gives log P(dst | src) itself, as a sum along the path to each leaf."""

    def __init__(self, learnt: Learnt, src: str, dst: str) -> None:
        from pgl_hin.models.skipgram.huffman import huffman_tree, paths

        graph = learnt.graph
        tree = huffman_tree(graph.by_index(learnt.visits))
        steps = paths(tree, np.arange(graph.num_nodes())[graph.span(dst)])
        used = np.unique(steps.indices)
        inner_nodes, sides = np.divmod(used, 2)
        signs = (2 * sides - 1).astype(np.float32)
        self._branches = graph.by_index(learnt.outputs)[inner_nodes] * signs[:, None]
        self._inputs, self._steps = learnt.embeddings[src], steps[:, used]
        self.eligible = learnt.reached[dst]

    def block(self, rows: np.ndarray) -> np.ndarray:
        log_sigmoids = -np.logaddexp(0, -(self._branches @ self._inputs[rows].T))
        return np.where(self.eligible, (self._steps @ log_sigmoids).T, np.float32(-np.inf))
