"""Reads a pretrained text model's weights, in Hugging Face's or PaddleNLP's format."""

import pickle
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from pgl_hin.core.arrays import checked_weight
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.storage import JsonObject
from pgl_hin.text.backbone import Backbone
from pgl_hin.text.shapes import MPNET_REACH, RELATIVE_BIAS, family, first_position, weight_shapes

Arrays = Mapping[str, np.ndarray]

# Each pattern has BERT's name first, and then MPNet's and DistilBERT's.
_TO_ERNIE = {
    r"^(bert|ernie|roberta|mpnet|distilbert)\.": "",
    r"\.gamma$": ".weight",
    r"\.beta$": ".bias",
    r"^embeddings\.LayerNorm": "embeddings.layer_norm",
    r"attention\.(?:self\.|attn\.)?([qkv])(?:uery|ey|alue|_lin)?\.": r"self_attn.\1_proj.",
    r"attention\.(output\.dense|attn\.o|out_lin)": "self_attn.out_proj",
    r"attention\.(output\.)?LayerNorm|sa_layer_norm": "norm1",
    r"intermediate\.dense|ffn\.lin1": "linear1",
    r"output\.dense|ffn\.lin2": "linear2",
    r"output\.LayerNorm|output_layer_norm": "norm2",
    r"^(encoder|transformer)\.layer\.": "encoder.layers.",
}
_POSITIONS = "embeddings.position_embeddings.weight"
_TOKEN_TYPES = "embeddings.token_type_embeddings.weight"
_MPNET_BUCKETS = "encoder.relative_attention_bias.weight"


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
    return ".layer." in name


def as_ernie(stored: Arrays, config: JsonObject) -> dict[str, np.ndarray]:
    """The weights with which `ErnieModel` computes what the model of `config` does."""
    weights = {}
    for name, values in stored.items():
        transposed = is_from_torch(name)  # Torch stores a linear layer's matrix the other way.
        for pattern, replacement in _TO_ERNIE.items():
            name = re.sub(pattern, replacement, name)
        weights[name] = values.T if transposed else values
    if _POSITIONS in weights:
        weights[_POSITIONS] = weights[_POSITIONS][first_position(config) :]
        if family(config) in ("mpnet", "distilbert"):
            weights[_TOKEN_TYPES] = np.zeros_like(weights[_POSITIONS][:1])
    if len(weights.get(_TOKEN_TYPES, ())) == 1:
        weights[_TOKEN_TYPES] = weights[_TOKEN_TYPES].repeat(2, axis=0)
    if len(weights.get(_MPNET_BUCKETS, ())) >= 32:
        weights[RELATIVE_BIAS] = weights[_MPNET_BUCKETS][_mpnet_buckets()]
    return weights


def _mpnet_buckets() -> np.ndarray:
    """The bucket of each distance from a query to a key, from the farthest one back onwards.

    Each direction has 16: one for each distance below 8, and then two for each doubling.
    """
    distances = np.arange(-MPNET_REACH, MPNET_REACH + 1)
    far = np.abs(distances)
    logarithmic = 8 + np.log2(np.maximum(far, 8) ** 2 / 64).astype(int)
    return np.where(far < 8, far, np.minimum(logarithmic, 15)) + 16 * (distances > 0)


def complete(weights: Arrays, backbone: Backbone, source: str) -> dict[str, np.ndarray]:
    """Just the weights that a backbone needs. A missing or misshapen one is an error."""
    needed = weight_shapes(backbone)
    return {name: checked_weight(weights, name, shape, source) for name, shape in needed.items()}
