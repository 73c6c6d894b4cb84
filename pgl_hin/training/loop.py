"""AdamW with warm-up, validation, early stopping and checkpoints, on any number of ranks."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import paddle

from pgl_hin.base.checkpoints import Checkpoints, starting_point
from pgl_hin.core.deadline import current_deadline
from pgl_hin.core.distributed import world
from pgl_hin.core.errors import BadInputError, DivergenceError, RankLostError
from pgl_hin.core.log import progress
from pgl_hin.training.network import History
from pgl_hin.training.ranks import all_reduce_gradients
from pgl_hin.training.settings import Training

_FINAL_RATE_SHARE = 0.1
# These govern a stage that runs until it has converged.
_WARMUP_SPAN = 100
_LEAST_GAIN = 5e-4
_LEAST_PATIENT_STEPS, _LEAST_PATIENT_EPOCHS = 20, 4

ScalarLog = Callable[[str, float, int], object]
"""Records a named value at a step."""


class Task(Protocol):
    """What to learn. A batch follows from its epoch and step alone, so that a run can resume."""

    network: paddle.nn.Layer
    steps: int
    """Per epoch."""

    def loss(self, epoch: int, step: int) -> paddle.Tensor: ...

    def validate(self) -> float | None:
        """Higher is better; None without validation data."""


@dataclass
class Stage:
    """Epochs with a schedule of their own, which start from the best weights so far."""

    title: str
    epochs: int
    begin: Callable[[], object] | None = None
    until_converged: bool = False
    """Whether `epochs` is only a limit. The rate then stays at its peak."""


def has_converged(scores: np.ndarray, steps_per_epoch: int) -> bool:
    """Whether the latest validation scores have brought no gain worth waiting for.

    The wait grows with the training, since a score that rose slowly pauses for longer too.

    >>> has_converged(np.minimum(np.arange(60), 30) / 100, 1)
    True
    >>> has_converged(np.arange(60) / 10_000, 1)
    False
    """
    wait = max(_LEAST_PATIENT_EPOCHS, _LEAST_PATIENT_STEPS // steps_per_epoch, len(scores) // 5)
    return len(scores) >= 2 * wait and bool(scores.max() < scores[:-wait].max() + _LEAST_GAIN)


def step_seed(seed: int, *numbers: int) -> int:
    return int(np.random.SeedSequence([seed, *numbers]).generate_state(1)[0])


class Batches:
    """So many examples, in a new order each epoch."""

    def __init__(self, count: int, size: int, seed: int) -> None:
        self._count, self._size, self._seed = count, max(size, 1), seed
        self.steps, self._epoch = -(-count // self._size), -1

    def at(self, epoch: int, step: int) -> np.ndarray:
        if self._epoch != epoch:
            self._epoch = epoch
            self._order = np.random.default_rng([self._seed, epoch]).permutation(self._count)
        return self._order[step * self._size : (step + 1) * self._size]


class Loop:
    """Trains a task's network.

    Parameters
    ----------
    task
        What to learn.
    settings
        All but `epochs` and `lr`, which `stages` and `groups` hold.
    groups
        The parameters that may learn in any stage, each group with its peak rate.
    stages
        They run one after another.
    averaging
        Above 0, what is validated and kept is a moving average of the weights. Each step retains
        this share of it.
    """

    def __init__(
        self,
        task: Task,
        settings: Training,
        groups: Sequence[tuple[Sequence[paddle.Tensor], float]],
        stages: Sequence[Stage],
        averaging: float = 0.0,
    ) -> None:
        self._task, self._settings, self._stages = task, settings, stages
        self._parameters = [parameter for members, _ in groups for parameter in members]
        matrices = {parameter.name for parameter in self._parameters if parameter.ndim > 1}
        self._optimiser = paddle.optimizer.AdamW(
            0.0,
            parameters=[{"params": list(m), "learning_rate": rate} for m, rate in groups if m],
            epsilon=1e-6,  # Or rounding noise moves the weights whose true gradient is zero.
            weight_decay=settings.weight_decay,
            apply_decay_param_fun=matrices.__contains__,
        )
        self._create_moments()
        moments = [v for v in self._optimiser.state_dict().values() if paddle.is_tensor(v)]
        self._averaging = averaging
        self._averages = [paddle.zeros_like(p) for p in self._parameters] if averaging else []
        self._tensors = [*self._parameters, *moments, *self._averages]
        self._best = [parameter.numpy() for parameter in self._parameters]
        epochs = sum(stage.epochs for stage in stages)
        self._losses, self._scores = np.zeros((epochs, 2)), np.full(epochs, -np.inf)
        self._mixed = settings.amp and paddle.get_device() != "cpu"
        self._half = self._mixed and not paddle.amp.is_bfloat16_supported()
        self._scaler = paddle.amp.GradScaler(enable=self._half) if self._half else None
        self._done, self._loud = 0, settings.verbose and world().leads

    def _create_moments(self) -> None:
        """Paddle makes them in the first step, so take one of zero: snapshots need them."""
        frozen = [parameter.stop_gradient for parameter in self._parameters]
        for parameter in self._parameters:
            parameter.stop_gradient = False
            parameter.grad = paddle.zeros_like(parameter)
        self._optimiser.step()
        self._optimiser.clear_grad(set_to_zero=False)
        for parameter, was_frozen in zip(self._parameters, frozen, strict=True):
            parameter.stop_gradient = was_frozen

    def run(self, checkpoints: Checkpoints | None, run: dict[str, Any]) -> History:
        """Leave the network with its best weights, and return the history. `run` identifies it."""
        self._restore(checkpoints, run)
        first = 0
        with _scalars(self._settings.log_dir if world().leads else None) as log:
            try:
                for stage in self._stages:
                    for _ in self._run_stage(stage, range(first, first + stage.epochs), log):
                        current_deadline().check()
                        if checkpoints and world().leads and checkpoints.is_due():
                            checkpoints.save(run, self._state(), self._done)
                    first += stage.epochs
            except RankLostError:
                if checkpoints and world().leads:
                    checkpoints.save(run, self._state(), self._done)
                raise
        self._task.network.eval()
        ran = self._losses[:, 1] > 0
        return {
            "loss": (self._losses[ran, 0] / self._losses[ran, 1]).tolist(),
            "validation": self._scores[np.isfinite(self._scores)].tolist(),
        }

    def _state(self) -> list[np.ndarray]:
        tensors = [np.atleast_1d(tensor.numpy()) for tensor in self._tensors]
        return [*tensors, *self._best, self._losses, self._scores]

    def _restore(self, checkpoints: Checkpoints | None, run: dict[str, Any]) -> None:
        """Other ranks take the leader's state, whether it is new or resumed."""
        state = self._state()
        self._done = starting_point(checkpoints, run, state)
        for values in () if self._done else state[: len(self._parameters)]:
            world().broadcast(values)
        for tensor, values in zip(self._tensors, state, strict=False):
            tensor.set_value(values.reshape(tensor.shape))

    def _run_stage(self, stage: Stage, epochs: range, log: ScalarLog) -> Iterator[None]:
        """Yields whenever the state may be saved."""
        steps = self._task.steps
        start, end = epochs.start * steps, epochs.stop * steps
        if self._done >= end:
            return
        if stage.begin:
            stage.begin()
        total, done = None if stage.until_converged else end - start, self._done - start
        with progress(stage.title, total, " steps", self._loud, initial=done) as bar:
            while self._done < end:
                epoch, step = divmod(self._done, steps)
                if self._losses[epoch, 1] == step:  # Otherwise only its validation was interrupted.
                    loss = self._step(epoch, step, self._rate(stage, self._done - start))
                    self._losses[epoch] += (loss, 1)
                    log("train/loss", loss, self._done)
                    bar.update()
                if step == steps - 1 and (score := self._validate(epoch)) is not None:
                    log("valid/score", score, self._done)
                    mean = self._losses[epoch, 0] / steps
                    bar.set_postfix_str(f"loss {mean:.3f}, validation {score:.4f}", refresh=False)
                    if self._ends_with(epoch, stage, epochs):
                        self._done = end - 1
                        self._assign(self._best)
                elif self._done == end - 1 and self._averaging:
                    self._assign(self._averages)
                self._done += 1
                yield

    def _ends_with(self, epoch: int, stage: Stage, epochs: range) -> bool:
        if epoch == epochs[-1]:
            return True
        if self._settings.patience:
            best_epoch = max(int(self._scores.argmax()), epochs.start - 1)
            return epoch - best_epoch >= self._settings.patience
        scores = self._scores[epochs.start : epoch + 1]
        return stage.until_converged and has_converged(scores, self._task.steps)

    def _rate(self, stage: Stage, step: int) -> float:
        """As a share of the peak."""
        steps, warmup = stage.epochs * self._task.steps, self._settings.warmup
        if stage.until_converged:
            return min((step + 1) / (warmup * _WARMUP_SPAN + 1), 1)
        return min((step + 1) / (warmup * steps + 1), 1 - (1 - _FINAL_RATE_SHARE) * step / steps)

    def _assign(self, weights: Sequence[np.ndarray | paddle.Tensor]) -> None:
        for parameter, values in zip(self._parameters, weights, strict=True):
            parameter.set_value(values)

    def _step(self, epoch: int, step: int, rate: float) -> float:
        paddle.seed(step_seed(self._settings.seed, self._done, world().rank))
        self._task.network.train()
        self._optimiser.set_lr(rate)
        kind = "float16" if self._half else "bfloat16"
        with paddle.amp.auto_cast(dtype=kind) if self._mixed else nullcontext():
            loss = self._task.loss(epoch, step)
        if not math.isfinite(value := float(loss.detach())):
            raise DivergenceError(self._settings.lr)
        (self._scaler.scale(loss) if self._scaler else loss).backward()
        all_reduce_gradients([p for p in self._parameters if not p.stop_gradient])
        if self._scaler:
            self._scaler.step(self._optimiser)
            self._scaler.update()
        else:
            self._optimiser.step()
        self._optimiser.clear_grad(set_to_zero=False)
        # The first steps retain less, or the random start would linger in the average.
        retained = min(self._averaging, self._done / (self._done + 3))
        for average, parameter in zip(self._averages, self._parameters, strict=False):
            average.scale_(retained).add_(parameter.detach().scale(1 - retained))
        return value

    def _validate(self, epoch: int) -> float | None:
        self._task.network.eval()
        with paddle.no_grad(), self._averaged():
            if (score := self._task.validate()) is None:
                return None
            if score > self._scores.max():
                self._best = [parameter.numpy() for parameter in self._parameters]
        self._scores[epoch] = score
        return score

    @contextmanager
    def _averaged(self) -> Iterator[None]:
        """A context in which the network has the averaged weights, if there are any."""
        if not self._averaging:
            yield
            return
        current = [parameter.numpy() for parameter in self._parameters]
        self._assign(self._averages)
        try:
            yield
        finally:
            self._assign(current)


@contextmanager
def _scalars(folder: str | None) -> Iterator[ScalarLog]:
    if folder is None:
        yield lambda *_: None
        return
    try:
        from visualdl import LogWriter
    except ImportError as error:
        raise BadInputError("log_dir needs VisualDL. Run: pip install visualdl") from error
    with LogWriter(folder) as writer:
        yield writer.add_scalar
