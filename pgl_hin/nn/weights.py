"""A layer's weights as plain arrays."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from pgl_hin.core.arrays import checked_weight

if TYPE_CHECKING:
    import paddle


def arrays_of(layer: "paddle.nn.Layer") -> dict[str, np.ndarray]:
    return {name: tensor.numpy() for name, tensor in layer.state_dict().items()}


def assign(layer: "paddle.nn.Layer", arrays: Mapping[str, np.ndarray], source: str) -> None:
    """Set every weight of `layer`. One that is missing, misshapen or not finite is an error."""
    for name, tensor in layer.state_dict().items():
        tensor.set_value(checked_weight(arrays, name, tensor.shape, source))
