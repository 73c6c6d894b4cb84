"""Reads a pretrained text model's weights, in Hugging Face's or PaddleNLP's format."""

import pickle
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from pgl_hin.core.errors import BadInputError

_BERT_TO_ERNIE = {
    r"^(bert|ernie)\.": "",
    r"\.gamma$": ".weight",
    r"\.beta$": ".bias",
    r"^embeddings\.LayerNorm": "embeddings.layer_norm",
    r"attention\.self\.(q|k|v)(uery|ey|alue)": r"self_attn.\1_proj",
    r"attention\.output\.dense": "self_attn.out_proj",
    r"attention\.output\.LayerNorm": "norm1",
    r"intermediate\.dense": "linear1",
    r"output\.dense": "linear2",
    r"output\.LayerNorm": "norm2",
    r"^encoder\.layer\.": "encoder.layers.",
}


class _ArraysOnly(pickle.Unpickler):
    """`paddle.load` would run any code that a .pdparams file holds."""

    def find_class(self, module: str, name: str) -> object:
        plain = ("_reconstruct", "_frombuffer", "ndarray", "dtype", "OrderedDict", "encode")
        if module.split(".")[0] in ("numpy", "collections", "_codecs") and name in plain:
            return super().find_class(module, name)
        if (module, name) == ("builtins", "tuple"):
            return tuple
        raise pickle.UnpicklingError(f"it holds {module}.{name}, not just arrays")


def read_weights(path: Path) -> dict[str, np.ndarray]:
    """The arrays of a .safetensors or a .pdparams file, by name."""
    from safetensors.numpy import load_file

    try:
        if path.suffix == ".safetensors":
            return dict(load_file(path))
        with path.open("rb") as file:
            stored = _ArraysOnly(file, encoding="latin-1").load()
        # Some versions of Paddle store each array in a pair, after its internal name.
        return {name: v[1] if isinstance(v, tuple) else v for name, v in stored.items()}
    except Exception as error:  # each format has errors of its own
        raise BadInputError(f"Cannot read {path} ({error}). Download it again.") from error


def is_from_torch(name: str) -> bool:
    """Torch's layers are `encoder.layer`, and Paddle's are `encoder.layers`."""
    return "encoder.layer." in name


def renamed(weights: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The weights under `ErnieModel`'s names. Torch stores a linear layer's matrix transposed."""
    result = {}
    for name, values in weights.items():
        transposed = is_from_torch(name)
        for pattern, replacement in _BERT_TO_ERNIE.items():
            name = re.sub(pattern, replacement, name)
        result[name] = values.T if transposed else values
    return result
