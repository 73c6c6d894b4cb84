"""What a skip-gram model has learnt, and the link scores that follow from it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from pgl_hin.base.scores import Factors, Scores
from pgl_hin.core import mapped
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.relation import RelationKey, ends
from pgl_hin.models.skipgram.alignment import Alignment, PerType
from pgl_hin.models.skipgram.objective import Objective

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
    alignments: Mapping[str, Alignment]
    """How each type's two rows were added up. A type without one has its input rows alone."""

    @property
    def width(self) -> int:
        """The width of the tables. AttrHIN2Vec's embeddings go on with an attribute part."""
        return int(next(iter(self.outputs.values())).shape[1])

    def inputs(self, node_type: str, rows: np.ndarray | slice) -> np.ndarray:
        """Rows of the input table."""
        own = mapped.take(self.embeddings[node_type][:, : self.width], rows)
        if node_type not in self.alignments:
            return own
        return self.alignments[node_type].inputs(own, mapped.take(self.outputs[node_type], rows))

    def link_scores(self, src: str, dst: str, name: str | None = None) -> Scores:
        """Scores that rank like log P(dst | src), over any relation or the one with this `name`.

        `in . out` is pointwise mutual information, so the negatives' prior is added back.
        """
        shift = (
            0 if name is None else relation_shift(self.graph, (src, name, dst), self.visits[dst])
        )
        if self.objective.hierarchical_softmax:
            return _TreeScores(self, src, dst, shift)
        tokens = sum(visits.sum() for visits in self.visits.values())
        prior = self.objective.log_prior(self.visits[dst], tokens) + shift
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
        outputs = mapped.take(self.outputs[dst], sample).astype(np.float64)
        gram = outputs.T @ outputs
        gram += np.eye(len(gram)) * (1e-6 * np.trace(gram) / len(gram) + 1e-12)
        to_inputs = np.linalg.solve(gram, outputs.T @ self.inputs(dst, sample)).astype(np.float32)
        return lambda rows: (
            (self.inputs(src, rows) + mapped.take(self.outputs[src], rows) @ to_inputs.T) / 2
        )


def relation_shift(graph: HeteroGraph, relation: RelationKey, visits: np.ndarray) -> np.ndarray:
    """For each target, the log of how much more popular it is in this relation than in the corpus.

    It is zero unless several relations join the two types. The ratio of a target's edges to those
    that its visits lead us to expect is shrunk towards 1, by a gamma prior whose variance is what
    the ratios vary by beyond Poisson noise.
    """
    src, _, dst = relation
    no_shift = np.zeros(len(visits), np.float32)
    if sum(ends(*direction) == (src, dst) for direction in graph.directions()) < 2:
        return no_shift
    edges = (graph.adjacency(relation) != 0).sum(axis=0) * (visits > 0)
    expected = visits / max(visits.sum(), 1) * edges.sum()
    excess_variation = ((edges - expected) ** 2).sum() - edges.sum()
    if excess_variation <= 0:
        return no_shift
    strength = (expected**2).sum() / excess_variation
    return np.log((edges + strength) / (expected + strength), dtype=np.float32)


class _TreeScores:
    """Hierarchical softmax gives log P(dst | src) itself, as a sum along the path to each leaf."""

    def __init__(self, learnt: Learnt, src: str, dst: str, shift: np.ndarray | int) -> None:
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
        self._offsets = np.where(self.eligible, shift, -np.inf).astype(np.float32)

    def block(self, rows: np.ndarray) -> np.ndarray:
        log_sigmoids = -np.logaddexp(0, -(self._branches @ self._inputs[rows].T))
        return np.add((self._steps @ log_sigmoids).T, self._offsets, order="C")
