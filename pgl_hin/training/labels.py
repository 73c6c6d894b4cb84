"""The label task: batches, hidden labels, the loss and validation, for any encoder."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import paddle

from pgl_hin.base.labeller import Known
from pgl_hin.training import classification
from pgl_hin.training.loop import Batches, step_seed
from pgl_hin.training.ranks import shared_out


@dataclass(frozen=True)
class LabelBatch:
    """One training step. Every rank gets the same batch."""

    epoch: int
    seed: int
    """For whatever the encoder draws in this step, such as neighbours."""
    rows: np.ndarray
    """The nodes to predict, as rows of their type."""
    visible: np.ndarray
    """For each training node, whether its label may be input. It never may for one of `rows`."""


class LabelEncoder(Protocol):
    """Gives class scores to the nodes of one type."""

    network: paddle.nn.Layer

    def training_logits(self, batch: LabelBatch, part: slice) -> paddle.Tensor:
        """The scores of `batch.rows[part]`, which is this rank's share, with gradients."""

    def logits(self, rows: np.ndarray) -> np.ndarray:
        """The scores of some nodes in evaluation. Every rank calls it, and gets all of them."""


class LabelTask:
    """Teaches an encoder the labels of the training nodes.

    Parameters
    ----------
    encoder
        What learns.
    train, valid
        The labelled nodes. There may be no validation nodes.
    multi_label
        Whether a node may have several labels.
    batch_size
        Nodes per step over all ranks together. With None, an epoch is one step that predicts
        every training node whose label is hidden.
    seed
        Governs the batches.
    label_rate
        The share of the training labels that an encoder may read in a step.
    score
        Judges the validation nodes, from their logits, their labels and `multi_label`.
    """

    def __init__(
        self,
        encoder: LabelEncoder,
        train: Known,
        valid: Known,
        *,
        multi_label: bool,
        batch_size: int | None,
        seed: int,
        label_rate: float = 0.0,
        score: Callable[[np.ndarray, np.ndarray, bool], float] = classification.score_of,
    ) -> None:
        self._encoder, self._train, self._valid = encoder, train, valid
        self._multi_label, self._seed, self._label_rate = multi_label, seed, label_rate
        self._in_batches, self._score = batch_size is not None, score
        self._batches = Batches(len(train.rows), batch_size or len(train.rows), seed)
        self.network, self.steps = encoder.network, self._batches.steps

    def batch(self, epoch: int, step: int) -> tuple[LabelBatch, np.ndarray]:
        """A step's batch, and the labels to predict."""
        chosen, count = self._batches.at(epoch, step), len(self._train.rows)
        if self._in_batches:
            random = np.random.default_rng([self._seed, epoch, step])
            visible = random.random(count, np.float32) < self._label_rate
        else:
            chosen = chosen[: max(1, round(count * (1 - self._label_rate)))]
            visible = np.ones(count, bool)
        visible[chosen] = False
        seed = step_seed(self._seed, epoch, step)
        return LabelBatch(epoch, seed, self._train.rows[chosen], visible), self._train.labels[
            chosen
        ]

    def loss(self, epoch: int, step: int) -> paddle.Tensor:
        batch, labels = self.batch(epoch, step)
        logits = shared_out(lambda part: self._encoder.training_logits(batch, part), len(labels))
        return classification.loss_of(logits, labels, self._multi_label)

    def validate(self) -> float | None:
        if not len(self._valid.rows):
            return None
        logits = self._encoder.logits(self._valid.rows)
        return self._score(logits, self._valid.labels, self._multi_label)
