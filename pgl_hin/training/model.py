"""What the models that Paddle trains share: a network that is built only when it must compute."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from typing_extensions import Self

from pgl_hin.base import Model
from pgl_hin.core import storage
from pgl_hin.core.distributed import world
from pgl_hin.core.settings import settings
from pgl_hin.training.settings import Training

_WEIGHTS = "weight_names.json"


@settings
class NeuralModel(Training, Model):
    """After `fit`, `history_` has each epoch's `loss` and `validation` score."""

    def _new_network(self) -> Any:
        """A network of the trained one's shape."""
        raise NotImplementedError

    @property
    def network(self) -> Any:
        """The trained `paddle.nn.Layer`."""
        if not hasattr(self, "_network"):
            self.require_trained()
        if self._network is None:
            from pgl_hin.nn.weights import assign

            assign(network := self._new_network(), self._weights, "The run folder")
            network.eval()
            self._network: Any = network
        return self._network

    @property
    def loss_(self) -> list[float]:
        return list(self.history_["loss"])

    @contextmanager
    def _computing(self) -> Iterator[None]:
        from pgl_hin.nn.devices import computing_on

        world()  # joining the job chooses each rank's GPU
        with computing_on(self.device, self.threads):
            yield

    def _adopt(self, network: Any, history: Any) -> None:
        self._network, self.history_ = network, history

    def _copy(self) -> Self:
        self.require_trained()
        return copy.copy(self)

    def training_summary(self) -> dict[str, Any]:
        losses, scores = self.history_["loss"], self.history_["validation"]
        summary = {"epochs": len(losses)} | ({"loss": losses[-1]} if losses else {})
        return summary | ({"validation": max(scores)} if scores else {})

    def _write_more(self, folder: Path) -> None:
        weights: Mapping[str, Any] = (
            self._weights if self._network is None else self._network.state_dict()
        )
        storage.write_json(folder / _WEIGHTS, list(weights))
        for number, values in enumerate(weights.values()):
            np.save(folder / f"weight{number}.npy", np.asarray(values))

    def _read_more(self, folder: Path) -> None:
        names = enumerate(storage.read_json(folder / _WEIGHTS))
        self._weights = {name: storage.map_array(folder / f"weight{n}.npy") for n, name in names}
        self._network, self.device = None, "auto"  # this machine may lack the one that trained it
