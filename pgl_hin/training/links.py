"""The link task: batches of pairs, negatives, the loss and validation, for any encoder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import paddle
from paddle.nn import functional
from scipy import sparse

from pgl_hin.nn.cpu import steps
from pgl_hin.nn.cpu.sampled_softmax import sampled_softmax
from pgl_hin.training.link_pairs import LinkPairs, log_popularity
from pgl_hin.training.link_validation import LinkValidation
from pgl_hin.training.loop import Batches, step_seed
from pgl_hin.training.ranks import owners, shared_out

# The weights of popularity that validation tries, as multiples of the temperature. By Bayes' rule
# 1 would be right for a perfect fit. The last one ranks by little else than popularity.
_POPULARITY_WEIGHTS = (0, 0.25, 0.5, 0.75, 1, 1.5, 2, 4, 32)
# The same for a link of another relation. It must raise the validation score by this factor.
_LINK_WEIGHTS, _LEAST_LINK_GAIN = (1, 2, 4, 8, 16), 1.03
_ROUGH_POPULARITY_WEIGHTS = (0.25, 1)
_LEFT_OUT = -1e4


@dataclass(frozen=True)
class LinkBatch:
    """One training step. Every rank gets the same batch."""

    epoch: int
    seed: int
    """For whatever the encoder draws in this step, such as neighbours."""
    nodes: np.ndarray
    """Node indices with a row for each pair: its source, its destination, then its negatives."""

    @property
    def partners(self) -> np.ndarray:
        """For each of `nodes`, the other end of the edge to predict, and -1 for a negative.

        An encoder that samples neighbours should hide that edge.
        """
        partners = np.full_like(self.nodes, -1)
        partners[:, 0], partners[:, 1] = self.nodes[:, 1], self.nodes[:, 0]
        return partners


class LinkEncoder(Protocol):
    """Gives nodes vectors whose dot products score links. It reads only `LinkPairs.graph`.

    Nodes are indices into the whole graph: a type's offset plus a row.
    """

    network: paddle.nn.Layer

    def training_vectors(self, batch: LinkBatch, part: slice) -> paddle.Tensor:
        """A vector for each of `batch.nodes[part].ravel()`, this rank's share, with gradients."""

    def vectors(self, nodes: np.ndarray) -> np.ndarray:
        """The vectors of some nodes in evaluation. Every rank calls it, and gets all of them."""


class LinkTask:
    """Teaches an encoder to score a relation's pairs above their negatives.

    A link's score is the dot product of its two vectors, plus `popularity_weight()` times the
    destination's `log_popularity`. The vectors therefore need not learn what is popular.

    Parameters
    ----------
    encoder
        What learns.
    pairs
        The training and validation pairs, with the settings of the loss.
    batch_size
        Pairs per step over all ranks together.
    seed
        Governs the batches and the negatives.
    most_negatives
        In a shared softmax, only about so many of a batch's nodes serve as negatives. The cost of a
        step then grows with its pairs, and not with their square.
    rough_popularity
        Try only two weights of popularity in validation, for a model that chooses its own later.
    """

    def __init__(
        self,
        encoder: LinkEncoder,
        pairs: LinkPairs,
        *,
        batch_size: int,
        seed: int,
        most_negatives: int | None = None,
        rough_popularity: bool = False,
    ) -> None:
        self._multiples = _ROUGH_POPULARITY_WEIGHTS if rough_popularity else _POPULARITY_WEIGHTS
        self._most_negatives = most_negatives if pairs.linking.shares_a_softmax else None
        self._encoder, self._pairs, self._linking, self._seed = encoder, pairs, pairs.linking, seed
        self._batches = Batches(len(pairs.train), batch_size, seed)
        self.network, self.steps = encoder.network, self._batches.steps
        self._source_offset = pairs.graph.offsets[pairs.relation[0]]
        self._destination_offset = pairs.graph.offsets[pairs.relation[-1]]
        self._validation = LinkValidation(pairs, seed) if len(pairs.valid) else None
        self._popularity = log_popularity(pairs.edges)
        # The softmax sees the prior that the vectors will get, less how often a negative is drawn.
        # It then estimates a softmax over all destinations (the log-Q correction).
        self._corrections = self._popularity - pairs.log_sampling_rates()

    def batch(self, epoch: int, step: int) -> LinkBatch:
        """A step's batch. It follows from the seed, the epoch and the step alone."""
        random = np.random.default_rng([self._seed, epoch, step, 1])
        nodes = self._pairs.examples(self._batches.at(epoch, step), random)
        nodes[:, 0] += self._source_offset
        nodes[:, 1:] += self._destination_offset
        return LinkBatch(epoch, step_seed(self._seed, epoch, step), nodes)

    def loss(self, epoch: int, step: int) -> paddle.Tensor:
        batch = self.batch(epoch, step)
        count, columns = batch.nodes.shape

        def encode(part: slice) -> paddle.Tensor:
            vectors = self._encoder.training_vectors(batch, part)
            return vectors.reshape([-1, columns, vectors.shape[1]])

        vectors = shared_out(encode, count).astype("float32")
        sources = batch.nodes[:, 0] - self._source_offset
        rows = batch.nodes[:, 1:] - self._destination_offset
        # The first pairs lend their destinations, and then each further column, as candidates.
        lenders = count
        if self._most_negatives:
            lenders = min(max(self._most_negatives // (columns - 1), 2), count)
        candidates = rows[:lenders].T.ravel()
        if self._linking.shares_a_softmax and steps.applies_to(vectors):
            return sampled_softmax(
                vectors,
                lenders,
                self._corrections[rows],
                lambda part: self._pairs.linked(sources[part], candidates).nonzero(),
                self._linking.temperature,
            )
        scores = vectors[:, 0] @ vectors[:lenders, 1:].transpose([1, 0, 2]).flatten(0, 1).T
        positives = (vectors[:, 0] * vectors[:, 1]).sum(axis=1, keepdim=True)
        allowed = self._negatives(sources, candidates)
        if self._linking.loss_type == "softmax":
            of_negatives = np.where(allowed, self._corrections[candidates], np.float32(_LEFT_OUT))
            offsets = paddle.to_tensor(np.hstack([self._corrections[rows[:, :1]], of_negatives]))
            logits = paddle.concat([positives, scores], 1) / self._linking.temperature + offsets
            return functional.cross_entropy(logits, paddle.zeros([count], "int64"))
        hinges = functional.relu(self._linking.margin - positives + scores)
        total = (hinges * paddle.to_tensor(allowed.astype(np.float32))).sum()
        return total / max(int(allowed.sum()), 1)

    def _negatives(self, sources: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """Sources by candidates: which may serve as a negative. A true partner never may."""
        allowed, count = ~self._pairs.linked(sources, candidates).toarray(), len(sources)
        drawn_for = np.arange(len(candidates)) % count
        if not self._linking.in_batch_negatives:
            allowed &= drawn_for == np.arange(count)[:, None]
        if self._linking.loss_type == "hinge":
            ranks = owners(count)
            allowed &= ranks[drawn_for] == ranks[:, None]
        return np.asarray(allowed)

    def validate(self) -> float | None:
        """The NDCG of the validation pairs, at the best weight of popularity."""
        return max(self._scores_by_weight().values(), default=None)

    def popularity_weight(self, bonus: sparse.csr_array | None = None) -> float:
        """The given weight, or else the one that validates best with the encoder as it is now.

        Without validation pairs, it is what the loss assumes. `bonus` is added to the scores.
        """
        if self._linking.popularity_weight is not None:
            return self._linking.popularity_weight
        if scores := self._scores_by_weight(bonus):
            return max(scores, key=scores.__getitem__)
        return self._linking.temperature if self._linking.loss_type == "softmax" else 0.0

    def score_weights(
        self, links: Mapping[str, sparse.csr_array]
    ) -> tuple[float, dict[str, float]]:
        """The `popularity_weight`, and a weight for each of the matrices that is worth adding.

        Each matrix is sources by destinations. Their weights are chosen in turn, twice over.
        """
        popularity = self.popularity_weight()
        if (validation := self._validation) is None or not links:
            return popularity, {}
        vectors, biases = self._validation_vectors(validation), [popularity * self._popularity]

        def bonus_of(weights: Mapping[str, float]) -> sparse.csr_array:
            empty = sparse.csr_array(self._pairs.edges.shape, dtype=np.float32)
            return sum((weight * links[name] for name, weight in weights.items()), empty)

        weights: dict[str, float] = {}
        (best,) = validation.scores(*vectors, biases)
        for name in [*links] * min(len(links), 2):
            trials = [weights | {name: each * self._linking.temperature} for each in _LINK_WEIGHTS]
            scores = [validation.scores(*vectors, biases, bonus_of(trial))[0] for trial in trials]
            if max(scores) > best * (1 if name in weights else _LEAST_LINK_GAIN):
                best, weights = max(scores), trials[int(np.argmax(scores))]
        return self.popularity_weight(bonus_of(weights)) if weights else popularity, weights

    def _validation_vectors(self, validation: LinkValidation) -> tuple[np.ndarray, np.ndarray]:
        sources = validation.sources + self._source_offset
        candidates = validation.candidates + self._destination_offset
        nodes, places = np.unique(np.concatenate([sources, candidates]), return_inverse=True)
        vectors = self._encoder.vectors(nodes)[places]
        return vectors[: len(sources)], vectors[len(sources) :]

    def _scores_by_weight(self, bonus: sparse.csr_array | None = None) -> dict[float, float]:
        if (validation := self._validation) is None:
            return {}
        weights = [multiple * self._linking.temperature for multiple in self._multiples]
        if self._linking.popularity_weight is not None:
            weights = [self._linking.popularity_weight]
        biases = [weight * self._popularity for weight in weights]
        scores = validation.scores(*self._validation_vectors(validation), biases, bonus)
        return dict(zip(weights, scores, strict=True))


class JointLinkTask:
    """Several link tasks on one network. Their steps are spread evenly over an epoch.

    Parameters
    ----------
    learning
        The tasks whose steps are taken.
    judged
        The tasks whose validation scores are averaged.
    """

    def __init__(self, learning: Sequence[LinkTask], judged: Sequence[LinkTask]) -> None:
        self.judged, self.network = judged, learning[0].network
        turns = [(task, step) for task in learning for step in range(task.steps)]
        self._turns = sorted(turns, key=lambda turn: (turn[1] + 0.5) / turn[0].steps)
        self.steps = len(turns)

    def loss(self, epoch: int, step: int) -> paddle.Tensor:
        task, own_step = self._turns[step]
        return task.loss(epoch, own_step)

    def validate(self) -> float | None:
        scores = [score for task in self.judged if (score := task.validate()) is not None]
        return float(np.mean(scores)) if scores else None
