"""The part of a model that holds its trained network. Paddle loads only when it must compute."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

import numpy as np

from pgl_hin.core import storage
from pgl_hin.core.distributed import world

if TYPE_CHECKING:
    from paddle.nn import Layer

_WEIGHT_NAMES = "weight_names.json"
# Paddle's device, threads, lazy initialisation and static mode belong to the whole process, so
# threads take turns even with different networks.
_TURNS = threading.RLock()


class History(TypedDict):
    """The mean loss and the validation score of each epoch."""

    loss: list[float]
    validation: list[float]


@contextmanager
def computing(device: str, threads: int | None) -> Iterator[None]:
    """A context in which Paddle computes on `device`, with so many threads."""
    from pgl_hin.nn.devices import computing_on

    world()  # Joining the job chooses each rank's GPU.
    with computing_on(device, threads):
        yield


class TrainedNetwork:
    """A network's weights and history. The network itself is built when it is first needed.

    Copies of a model share one instance, and any number of threads may use it.

    Parameters
    ----------
    history
        What `Loop.run` returned.
    layer
        The network, where it has just been trained.
    weights
        Otherwise, its weights by name.
    """

    def __init__(
        self,
        history: History,
        layer: "Layer | None" = None,
        weights: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        self.history, self._layer, self._weights = history, layer, weights or {}

    def __reduce__(self) -> tuple[type, tuple[History, None, Mapping[str, np.ndarray]]]:
        """A deep copy starts again from the weights, and so leaves all caches behind."""
        return type(self), (self.history, None, self.weights())

    def layer(self, build: Callable[[], "Layer"]) -> "Layer":
        """The network, in evaluation mode. `build` makes an untrained one of the same shape."""
        with _TURNS:
            if self._layer is None:
                from pgl_hin.nn.weights import assign

                layer = build()
                assign(layer, self._weights, "The run folder")
                layer.eval()
                self._layer = layer
            return self._layer

    @contextmanager
    def in_use(self, device: str, threads: int | None) -> Iterator[None]:
        """Like `computing`, but threads take turns. One thread may enter it more than once."""
        with _TURNS, computing(device, threads):
            yield

    def weights(self) -> Mapping[str, np.ndarray]:
        """Each weight by its name."""
        if self._layer is None:
            return self._weights
        return {name: np.asarray(tensor) for name, tensor in self._layer.state_dict().items()}

    def summary(self) -> dict[str, float]:
        """The number of epochs, the last loss and the best validation score."""
        losses, scores = self.history["loss"], self.history["validation"]
        summary: dict[str, float] = {"epochs": len(losses)}
        if losses:
            summary["loss"] = losses[-1]
        if scores:
            summary["validation"] = max(scores)
        return summary

    def write(self, folder: Path) -> None:
        """Store the weights. The model stores the history among its results, as `history_`."""
        weights = self.weights()
        storage.write_json(folder / _WEIGHT_NAMES, list(weights))
        for number, values in enumerate(weights.values()):
            if not storage.carry_over(path := folder / f"weight{number}.npy", values):
                np.save(path, values)

    @classmethod
    def read(cls, folder: Path, history: History) -> "TrainedNetwork":
        """Memory-map the weights that `write` stored."""
        names = storage.read_json(folder / _WEIGHT_NAMES)
        weights = {
            name: storage.map_array(folder / f"weight{number}.npy")
            for number, name in enumerate(names)
        }
        return cls(history, weights=weights)
