"""ERNIE's encoder on packed sequences: no padding, and a piece of the batch for each thread."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import numpy as np
from scipy import sparse

from pgl_hin.core.storage import JsonObject
from pgl_hin.nn.cpu import kernels, steps
from pgl_hin.nn.cpu.steps import Back, Step, Weights
from pgl_hin.text.sequences import Sequences, relative_bias
from pgl_hin.text.shapes import RELATIVE_BIAS

_BranchedStep = tuple[np.ndarray, Callable[[np.ndarray], Sequence[np.ndarray]]]
"""A step with several inputs, whose backward pass returns a gradient for each."""


class Pass:
    """One run over sequences that are sorted by length. Level 0 is the embeddings, then layers."""

    def __init__(
        self,
        weights: Weights,
        config: JsonObject,
        epsilon: float,
        pooling: str,
        sequences: Sequences,
    ) -> None:
        self._weights, self._sequences, self._pooling = weights, sequences, pooling
        self._config, self._epsilon = config, epsilon
        self._keys: Iterator[int] | None = None
        self._learning = False
        lengths, self._starts = sequences.lengths, sequences.starts
        changes = [0, *np.flatnonzero(np.diff(lengths)) + 1, len(lengths)]
        # Each run is the first sequence of some length, the end of those, and that length.
        self._runs = [(a, b, int(lengths[a])) for a, b in pairwise(changes)]

    def frozen(self, levels: int) -> np.ndarray:
        """The tokens' states after the lowest levels, without dropout."""
        states = self._embed()[0]
        for level in range(1, levels):
            states = self._layer(level, states)[0]
        return states

    def pooled(
        self, states: np.ndarray, first_level: int, keys: Iterator[int] | None, learning: bool
    ) -> Step:
        """Go on from a level to a vector per sequence. Level 0 does not read `states`."""
        self._keys, self._learning = keys, learning
        backs = []
        for level in range(first_level, self._config["num_hidden_layers"] + 1):
            states, back = self._layer(level, states) if level else self._embed()
            if learning:
                backs.append(back)
            del back
        if self._pooling != "cls":
            states, back = self._mean(states) if self._pooling == "mean" else self._max(states)
            backs.append(back)

        def back_through_all(grad: np.ndarray) -> np.ndarray:
            while backs:
                grad = backs.pop()(grad)
            return grad

        return states, back_through_all

    def _mean(self, states: np.ndarray) -> Step:
        lengths = self._sequences.lengths
        shares = (1 / lengths[:, None]).astype(np.float32)
        means = np.add.reduceat(states, self._starts) * shares
        return means, lambda grad: np.repeat(grad * shares, lengths, axis=0)

    def _max(self, states: np.ndarray) -> Step:
        lengths, maxima = self._sequences.lengths, np.maximum.reduceat(states, self._starts)

        def back(grad: np.ndarray) -> np.ndarray:
            """Tokens that tie for a maximum share its gradient."""
            winners = (states == np.repeat(maxima, lengths, axis=0)).astype(np.float32)
            shares = grad / np.add.reduceat(winners, self._starts)
            return np.asarray(winners * np.repeat(shares, lengths, axis=0))

        return maxima, back

    def _embed(self) -> Step:
        sequences, weights = self._sequences, self._weights
        rows = {
            "word": sequences.tokens,
            "position": sequences.positions,
            "token_type": np.minimum(sequences.parts, 1),
            "task_type": np.full_like(sequences.parts, self._config["task_id"]),
        }
        named = {f"embeddings.{kind}_embeddings.weight": each for kind, each in rows.items()}
        tables = {name: each for name, each in named.items() if name in weights.arrays}
        total = np.asarray(sum(weights.arrays[name][each] for name, each in tables.items()))
        normal, back_norm = weights.layer_norm("embeddings.layer_norm", total, self._epsilon)
        result, back_dropout = steps.dropout(
            normal, self._config["hidden_dropout_prob"], self._keys
        )

        def back(grad: np.ndarray) -> np.ndarray:
            grad = back_norm(back_dropout(grad))
            for name, each in tables.items():
                distinct, owners = np.unique(each, return_inverse=True)
                ones, columns = np.ones(len(each), np.float32), np.arange(len(each))
                sums = sparse.csr_array((ones, (owners, columns))) @ grad
                weights.add(name, sums.view, distinct)
            return grad

        return result, back

    def _layer(self, level: int, x: np.ndarray) -> Step:
        name, linear = f"encoder.layers.{level - 1}", self._weights.linear
        # Nothing reads the last layer's other tokens when only CLS is pooled.
        first_only = self._pooling == "cls" and level == self._config["num_hidden_layers"]
        asking = x[self._starts] if first_only else x
        queries, back_q = linear(f"{name}.self_attn.q_proj", asking)
        keys, back_k = linear(f"{name}.self_attn.k_proj", x)
        values, back_v = linear(f"{name}.self_attn.v_proj", x)
        mixed, back_attention = self._attend(queries, keys, values, first_only)
        middle, back_middle = self._close(name, "self_attn.out_proj", "norm1", mixed, asking)
        wide, back_wide = linear(f"{name}.linear1", middle)
        wide, back_activation = steps.activation(self._config["hidden_act"], wide, self._learning)
        result, back_result = self._close(name, "linear2", "norm2", wide, middle)

        def back(grad: np.ndarray) -> np.ndarray:
            of_wide, grad = back_result(grad)
            of_mixed, grad = back_middle(grad + back_wide(back_activation(of_wide)))
            of_queries, of_keys, of_values = back_attention(of_mixed)
            onward = back_k(of_keys) + back_v(of_values)
            onward[self._starts if first_only else ...] += grad + back_q(of_queries)
            return np.asarray(onward)

        return result, back

    def _close(
        self, layer: str, linear: str, norm: str, x: np.ndarray, residual: np.ndarray
    ) -> _BranchedStep:
        """LayerNorm(residual + dropout(linear(x))); back come the gradients of both inputs."""
        x, back_linear = self._weights.linear(f"{layer}.{linear}", x)
        x, back_dropout = steps.dropout(x, self._config["hidden_dropout_prob"], self._keys)
        x += residual
        result, back_norm = self._weights.layer_norm(f"{layer}.{norm}", x, self._epsilon)

        def back(grad: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            grad = back_norm(grad)
            return back_linear(back_dropout(grad)), grad

        return result, back

    def _attend(
        self, queries: np.ndarray, keys: np.ndarray, values: np.ndarray, first_only: bool
    ) -> _BranchedStep:
        """Sequences of one length share their matrix products."""
        heads = self._config["num_attention_heads"]
        scale = (keys.shape[1] / heads) ** -0.5

        def by_head(run: tuple[int, int, int], array: np.ndarray, asks: bool = False) -> np.ndarray:
            first, end, length = run
            start, length = (first, 1) if asks and first_only else (self._starts[first], length)
            rows = array[start : start + (end - first) * length]
            return rows.reshape(end - first, length, heads, -1).transpose(0, 2, 1, 3)

        result = np.empty_like(queries)
        kept: list[tuple[np.ndarray, np.ndarray, Back]] = []
        for run in self._runs:
            probabilities = by_head(run, queries, True) @ by_head(run, keys).swapaxes(2, 3)
            start, count = self._starts[run[0]], run[1] - run[0]
            tokens = slice(start, start + count * run[2])
            parts = self._sequences.parts[tokens].reshape(count, -1)
            probabilities = np.ascontiguousarray(probabilities)
            if (table := self._weights.arrays.get(RELATIVE_BIAS)) is not None:
                bias = relative_bias(table, self._sequences.positions[tokens].reshape(count, -1))
                probabilities += bias[:, :, : probabilities.shape[2]] / np.float32(scale)
            kernels.softmax(probabilities, scale, parts if parts.max() > 1 else None)
            rate = self._config["attention_probs_dropout_prob"]
            thinned, back_dropout = steps.dropout(probabilities, rate, self._keys)
            np.matmul(thinned, by_head(run, values), out=by_head(run, result, True))
            if self._learning:
                kept.append((probabilities, thinned, back_dropout))

        def back(grad: np.ndarray) -> list[np.ndarray]:
            of_q, of_k, of_v = results = [np.empty_like(x) for x in (queries, keys, values)]
            for run, (probabilities, thinned, back_dropout) in zip(self._runs, kept, strict=True):
                own = by_head(run, grad, True)
                np.matmul(thinned.swapaxes(2, 3), own, out=by_head(run, of_v))
                slopes = back_dropout(
                    np.ascontiguousarray(own @ by_head(run, values).swapaxes(2, 3))
                )
                kernels.softmax_gradient(
                    *(a.reshape(-1, run[2]) for a in (slopes, probabilities)), scale
                )
                np.matmul(slopes, by_head(run, keys), out=by_head(run, of_q, True))
                np.matmul(
                    slopes.swapaxes(2, 3), by_head(run, queries, True), out=by_head(run, of_k)
                )
            return results

        return result, back
