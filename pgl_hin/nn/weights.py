"""A layer's weights as plain arrays."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from pgl_hin.core.errors import BadInputError

if TYPE_CHECKING:
    import paddle


def arrays_of(layer: "paddle.nn.Layer") -> dict[str, np.ndarray]:
    return {name: tensor.numpy() for name, tensor in layer.state_dict().items()}


def assign(layer: "paddle.nn.Layer", arrays: Mapping[str, np.ndarray], source: str) -> None:
    """Set every weight of `layer`. One that is missing, misshapen or not finite is an error."""
    for name, tensor in layer.state_dict().items():
        if name not in arrays:
            raise BadInputError(f"{source} lacks the weight {name}. Give a complete checkpoint.")
        values = np.ascontiguousarray(arrays[name], np.float32)
        if list(values.shape) != list(tensor.shape) or not np.isfinite(values.sum()):
            raise BadInputError(
                f"{source}: the weight {name} has shape {list(values.shape)}, and must be finite "
                f"with shape {list(tensor.shape)}. Check that the config belongs to the weights."
            )
        tensor.set_value(values)
