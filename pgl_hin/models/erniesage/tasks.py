"""What ERNIESage learns from: links, or node labels."""

from typing import TYPE_CHECKING, Any

import numpy as np
import paddle
from paddle.nn import functional
from scipy import sparse

from pgl_hin.base.labeller import TRAIN, VALID
from pgl_hin.core.errors import BadInputError
from pgl_hin.evaluation import hold_out
from pgl_hin.graph import HeteroGraph
from pgl_hin.models.erniesage.text_graph import TextGraph
from pgl_hin.training import classification
from pgl_hin.training.loop import Batches, step_seed
from pgl_hin.training.ranks import owners, shared_out

if TYPE_CHECKING:
    from pgl_hin.models.erniesage.model import ERNIESage, ERNIESageClassifier

_LEAST_VALID_PAIRS, _MOST_VALID_PAIRS = 20, 2000


class _TextTask:
    def __init__(self, text_graph: TextGraph, examples: int) -> None:
        self._text_graph, model = text_graph, text_graph.model
        self._batches = Batches(examples, model.batch_size, model.seed)
        self.network, self.steps = text_graph.network, self._batches.steps

    def _batch(self, epoch: int, step: int) -> tuple[np.ndarray, np.random.Generator, int]:
        """The examples of a step, its random numbers, and the seed for its neighbours."""
        model = self._text_graph.model
        seed = step_seed(model.seed, epoch, step)
        # While the backbone is frozen, sequences that hold neighbours must recur to be cached.
        fixed = epoch < model.frozen_epochs and model.variant != "node"
        return (
            self._batches.at(epoch, step),
            np.random.default_rng(seed),
            model.seed if fixed else seed,
        )


class LinkTask(_TextTask):
    def __init__(
        self,
        model: "ERNIESage",
        text_graph: TextGraph,
        relation: tuple[str, ...],
        given: sparse.csr_array | None,
    ) -> None:
        self._model, graph = model, text_graph.graph
        self._true = graph.adjacency(relation).astype(bool)
        self._offsets = graph.offsets[relation[0]], graph.offsets[relation[-1]]
        self._same_type = relation[0] == relation[-1]
        self._undirected = self._same_type and not (self._true != self._true.T).nnz
        self._valid = np.empty((0, 2), int)
        total = len(self._pairs_of(graph, relation))
        if (count := min(model.valid_ratio * total, _MOST_VALID_PAIRS)) >= _LEAST_VALID_PAIRS:
            graph, held = hold_out(graph, relation, ratio=count / total, seed=model.seed)
            self._valid = np.column_stack(held.rows_in(graph))
            text_graph.use_edges_of(graph)
        self._pairs = self._pairs_of(graph, relation)
        if not len(self._pairs):
            raise BadInputError(f"There is no {'-'.join(relation)} edge to learn from. Add some.")
        counts = np.bincount(
            self._pairs[:, 1 - self._undirected :].ravel(), minlength=self._true.shape[1]
        )
        self._noise = np.cumsum(np.sqrt(np.maximum(counts, 1)))
        self._given = given
        super().__init__(text_graph, len(self._pairs))

    def _pairs_of(self, graph: HeteroGraph, relation: tuple[str, ...]) -> np.ndarray:
        rows, columns = graph.adjacency(relation).nonzero()
        kept = rows < columns if self._undirected else (rows != columns) | (not self._same_type)
        return np.column_stack([rows[kept], columns[kept]]).astype(np.int64)

    def examples(self, chosen: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """A row for each pair: its source, its destination, then its own negatives."""
        pairs = self._pairs[chosen]
        if self._undirected:
            pairs = np.where(random.random((len(pairs), 1)) < 0.5, pairs, pairs[:, ::-1])
        own = self._model.neg_num + (self._given is not None)
        shape = len(pairs), max(own, int(len(pairs) == 1))  # a batch of one has no other negative
        negatives = np.searchsorted(self._noise, random.random(shape) * self._noise[-1])
        if self._given is not None:
            bounds = self._given.indptr[pairs[:, :1] + [0, 1]]
            some = bounds[:, 0] < bounds[:, 1]
            negatives[some, 0] = self._given.indices[random.integers(*bounds[some].T)]
        return np.hstack([pairs, negatives])

    def negatives(self, examples: np.ndarray) -> np.ndarray:
        """Sources by all candidates (column by column): which may serve as its negatives."""
        count, sources, candidates = len(examples), examples[:, 0], examples[:, 1:].T.ravel()
        allowed = ~self._linked(sources, candidates)
        rows = np.tile(np.arange(count), examples.shape[1] - 1)
        if not self._model.in_batch_negatives:
            allowed &= rows == np.arange(count)[:, None]
        if self._model.loss_type == "hinge":
            allowed &= owners(count)[rows] == owners(count)[:, None]
        return np.asarray(allowed)

    def _linked(self, sources: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        linked = sparse.csr_array(self._true[sources][:, candidates]).toarray()
        return np.asarray(linked | (self._same_type & (sources[:, None] == candidates)))

    def loss(self, epoch: int, step: int) -> Any:
        model = self._model
        chosen, random, seed = self._batch(epoch, step)
        examples = self.examples(chosen, random)
        roots = examples + np.where(np.arange(examples.shape[1]) == 0, *self._offsets)
        partners = np.full_like(roots, -1)
        partners[:, :2] = roots[:, 1::-1]
        alone = random.random(roots.shape) < model.isolate_rate

        def own(part: slice) -> Any:
            flat = (each[part].ravel() for each in (partners, alone))
            vectors = self._text_graph.encode(roots[part].ravel(), seed, *flat)
            return vectors.reshape([-1, roots.shape[1], model.hidden_size])

        vectors = shared_out(own, len(roots)).astype("float32")
        sources, candidates = vectors[:, 0], vectors[:, 1:].transpose([1, 0, 2]).flatten(0, 1)
        positive = (sources * vectors[:, 1]).sum(axis=1, keepdim=True)
        scores, allowed = sources @ candidates.T, self.negatives(examples)
        mask = paddle.to_tensor(allowed.astype(np.float32))
        if model.loss_type != "softmax":
            hinge = functional.relu(model.margin - positive + scores) * mask
            return hinge.sum() / max(int(allowed.sum()), 1)
        logits = paddle.concat([positive, scores], axis=1) / model.temperature
        logits += paddle.concat([paddle.zeros_like(positive), (mask - 1) * 1e4], axis=1)
        return functional.cross_entropy(logits, paddle.zeros([len(examples)], "int64"))

    def validate(self) -> float | None:
        """The mean reciprocal rank of each held-out pair among the others' destinations."""
        if not len(pairs := self._valid):
            return None
        pairs = np.vstack([pairs, pairs[:, ::-1]]) if self._undirected else pairs
        nodes, places = np.unique((pairs + self._offsets).ravel(), return_inverse=True)
        sources, targets = self._text_graph.embed(nodes)[places.reshape(-1, 2).T]
        candidates, firsts = np.unique(pairs[:, 1], return_index=True)
        better = sources @ targets[firsts].T >= (sources * targets).sum(axis=1, keepdims=True)
        rivals = (better & ~self._linked(pairs[:, 0], candidates)).sum(axis=1)
        return float(np.mean(1 / (1 + rivals)))


class LabelTask(_TextTask):
    def __init__(self, model: "ERNIESageClassifier", text_graph: TextGraph, node_type: str) -> None:
        self._model, self._offset = model, text_graph.graph.offsets[node_type]
        self._train, self._valid = model.known(node_type, TRAIN), model.known(node_type, VALID)
        super().__init__(text_graph, len(self._train.rows))

    def loss(self, epoch: int, step: int) -> Any:
        chosen, random, seed = self._batch(epoch, step)
        roots = self._train.rows[chosen, None] + self._offset
        alone = random.random(roots.shape) < self._model.isolate_rate

        def own(part: slice) -> Any:
            vectors = self._text_graph.encode(roots[part, 0], seed, None, alone[part, 0])
            return self.network.logits(vectors)

        logits = shared_out(own, len(roots))
        return classification.loss_of(logits, self._train.labels[chosen], self._model.multi_label_)

    def validate(self) -> float | None:
        if not len(self._valid.rows):
            return None
        vectors = self._text_graph.embed(self._valid.rows + self._offset)
        logits = self.network.logits(paddle.to_tensor(vectors)).numpy()
        return classification.score_of(logits, self._valid.labels, self._model.multi_label_)
