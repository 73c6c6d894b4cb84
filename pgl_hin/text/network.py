"""A frozen backbone, from token ids to vectors. `nn/cpu/ernie.py` has the form that learns."""

import numpy as np

from pgl_hin.text import kernels
from pgl_hin.text.attention import attend
from pgl_hin.text.backbone import Backbone, Precision
from pgl_hin.text.products import Linear, Product
from pgl_hin.text.sequences import Sequences
from pgl_hin.text.shapes import RELATIVE_BIAS
from pgl_hin.text.weights import Arrays


class FrozenNetwork:
    """Reads sequences that are packed end to end, so that nothing is padded.

    A call uses one thread, and any number of threads may call at once.
    """

    def __init__(
        self, backbone: Backbone, weights: Arrays, pooling: str, precision: Precision
    ) -> None:
        self._backbone, self._weights, self._pooling = backbone, weights, pooling
        config = self._config = backbone.config
        self._heads = config["num_attention_heads"]
        self._relative_bias = weights.get(RELATIVE_BIAS, np.empty((0, 0), np.float32)).copy()
        self._layers = [f"encoder.layers.{number}" for number in range(config["num_hidden_layers"])]

        def joined(*names: str) -> Linear:
            matrix = np.hstack([weights[f"{name}.weight"] for name in names])
            return Linear(matrix, np.hstack([weights[f"{name}.bias"] for name in names]), precision)

        self._linears = {}
        for layer in self._layers:
            self._linears[layer, "qkv"] = joined(*(f"{layer}.self_attn.{p}_proj" for p in "qkv"))
            for part in ("self_attn.out_proj", "linear1", "linear2"):
                self._linears[layer, part] = joined(f"{layer}.{part}")

    def __call__(self, sequences: Sequences) -> np.ndarray:
        """A vector for each sequence, of which each is one text."""
        starts, lengths = sequences.starts, sequences.lengths
        states = self._embed(sequences)
        for layer in self._layers:
            projections = self._linears[layer, "qkv"](states)
            mixed = attend(*projections, lengths, self._heads, self._relative_bias)
            if self._pooling == "cls" and layer == self._layers[-1]:
                mixed, states = mixed[starts], states[starts]  # Nothing reads the other tokens.
            states = self._after_attention(layer, mixed, states)
        if self._pooling != "cls":
            states = kernels.pooled(states, lengths, self._pooling == "max")
        return self._head(states)

    def _embed(self, sequences: Sequences) -> np.ndarray:
        """Only the rows of these words are read, so their large table can stay on disk."""

        def table(kind: str) -> np.ndarray:
            return self._weights[f"embeddings.{kind}_embeddings.weight"]

        shared = table("token_type")[0].copy()
        if self._config["use_task_id"]:
            shared += table("task_type")[self._config["task_id"]]
        words = table("word")[sequences.tokens]
        unscaled = Product(words, np.ones(len(words), np.float32), np.ones_like(shared), shared)
        positions = table("position")[sequences.positions]
        return self._normalised("embeddings.layer_norm", unscaled, positions)

    def _after_attention(self, layer: str, mixed: np.ndarray, states: np.ndarray) -> np.ndarray:
        mixture = self._linears[layer, "self_attn.out_proj"](mixed)
        middle = self._normalised(f"{layer}.norm1", mixture, states)
        is_gelu = self._config["hidden_act"] == "gelu"
        wide = kernels.activated(*self._linears[layer, "linear1"](middle), is_gelu)
        return self._normalised(f"{layer}.norm2", self._linears[layer, "linear2"](wide), middle)

    def _normalised(self, name: str, product: Product, residual: np.ndarray) -> np.ndarray:
        # numba would compile anew for read-only weights.
        gain, shift = (self._weights[f"{name}.{part}"].copy() for part in ("weight", "bias"))
        epsilon = float(self._backbone.layer_norm_epsilon)
        return np.asarray(kernels.normalised(*product, residual, gain, shift, epsilon))

    def _head(self, vectors: np.ndarray) -> np.ndarray:
        for number, layer in enumerate(self._backbone.head):
            if layer["kind"] == "normalize":
                vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
                continue
            matrix, shift = (self._weights[f"head.{number}.0.{p}"] for p in ("weight", "bias"))
            vectors = _activated(layer["activation"], vectors @ matrix + shift)
        return vectors


def _activated(name: str, values: np.ndarray) -> np.ndarray:
    if name == "GELU":
        from scipy.special import ndtr

        return np.asarray(values * ndtr(values))
    if name == "ReLU":
        return values.clip(min=0)
    return np.tanh(values) if name == "Tanh" else values
