"""One vector per token sequence, from PaddleNLP's ERNIE."""

import math
from collections.abc import Sequence

import numpy as np
import paddle

from pgl_hin.core.runtime import available_memory, map_tasks
from pgl_hin.nn.cpu import ernie as fused
from pgl_hin.nn.cpu import steps
from pgl_hin.nn.devices import free_memory
from pgl_hin.nn.pretrained import load_backbone
from pgl_hin.nn.weights import arrays_of
from pgl_hin.text.backbone import ACTIVATIONS, Backbone, Precision, TextRole
from pgl_hin.text.sequences import Texts, buckets
from pgl_hin.text.vectors import TextVectors

_TOKENS_PER_THREAD = 768
_TOKENS_PER_BUCKET = 16_384
_KEPT_FLOATS_PER_WIDTH = 24  # what one token leaves in one layer for the backward pass
_MEMORY_SHARE = 0.15  # of what is free, for each of the cache and the kept activations


class TextEncoder(paddle.nn.Layer):
    """Turns token sequences into vectors with an `ErnieModel`, of which the top layers learn.

    The other levels run without dropout, so what they give for a sequence is computed once, and
    kept while memory allows.

    Parameters
    ----------
    backbone, ernie
        What `pgl_hin.nn.pretrained.load_backbone` returns.
    pooling
        `cls`, `mean` or `max`. `auto` is what the backbone's makers chose.
    tune_layers
        How many of the top layers learn. -1 is all of them, and the embeddings too.

    Example
    -------
    >>> encoder = TextEncoder.from_pretrained("intfloat/e5-small-v2")  # doctest: +SKIP
    >>> encoder.embed(["a red mug"], role="document").shape  # doctest: +SKIP
    (1, 384)
    """

    def __init__(
        self,
        backbone: Backbone,
        ernie: paddle.nn.Layer,
        pooling: str = "auto",
        tune_layers: int = -1,
    ) -> None:
        super().__init__()
        self.backbone, self.ernie = backbone, ernie
        self.pooling = backbone.chosen_pooling(pooling)
        self.width = backbone.width
        self._levels: int = backbone.config["num_hidden_layers"] + 1
        self.fused = backbone.config["hidden_act"] in ACTIVATIONS
        self._frozen = -1
        self.tune(tune_layers)

    @classmethod
    def from_pretrained(
        cls, name: str, pooling: str = "auto", tune_layers: int = -1
    ) -> "TextEncoder":
        """Load a folder, a PaddleNLP name, or `owner/name` from Hugging Face.

        Parameters
        ----------
        name : str
            The backbone, as in `ernie_name`.
        pooling : str
            How a text's tokens become one vector. `auto` follows the backbone's own files.
        tune_layers : int
            How many top layers learn. -1 stands for the whole backbone.

        Returns
        -------
        TextEncoder
            The encoder, with the pretrained weights.
        """
        return cls(*load_backbone(name, pooling=pooling), pooling, tune_layers)

    def frozen(self, max_seqlen: int = 128, precision: Precision = "float32") -> TextVectors:
        """A copy of the present weights that reads single texts fast, and through the disk cache.

        Parameters
        ----------
        max_seqlen, precision
            As for `TextVectors`.

        Returns
        -------
        TextVectors
            Before any tuning, it shares its cache entries with the pretrained model.
        """
        weights = arrays_of(self.ernie)
        return TextVectors(self.backbone, weights, self.pooling, max_seqlen, precision)

    def tune(self, layers: int) -> None:
        """Choose how many top layers learn from now on.

        Parameters
        ----------
        layers : int
            0 freezes the backbone, and -1 lets all of it learn.
        """
        frozen = 0 if layers < 0 else max(1, self._levels - layers)
        if frozen == self._frozen:
            return
        self._frozen = frozen
        for number, level in enumerate([self.ernie.embeddings, *self.ernie.encoder.layers]):
            for parameter in level.parameters():
                parameter.stop_gradient = number < self._frozen
        self.forget()

    def forget(self) -> None:
        """Empty the cache."""
        self._cache: dict[bytes, np.ndarray] = {}
        self._cached_texts: Texts | None = None
        self._room = _MEMORY_SHARE * available_memory()

    def forward(
        self, tokens: paddle.Tensor, positions: paddle.Tensor, parts: paddle.Tensor
    ) -> paddle.Tensor:
        """Pool the matrices of `Sequences.padded`, with Paddle's operators alone.

        Parameters
        ----------
        tokens, positions, parts : paddle.Tensor
            Matrices with a row for each sequence, as the static model takes them.

        Returns
        -------
        paddle.Tensor
            A vector for each sequence.
        """
        levels = [self.ernie.embeddings, *self.ernie.encoder.layers]
        for number, level in enumerate(levels):
            if self.training and number >= self._frozen:
                level.train()
            else:
                level.eval()
        # The first text sees all tokens. Each later text sees the first one and itself.
        asking, asked = parts.unsqueeze(2), parts.unsqueeze(1)
        seen = (asked >= 0) & ((asking <= 0) | (asked == 0) | (asking == asked))
        mask = (seen.astype("float32").unsqueeze(1) - 1) * 1e4
        if reach := self.backbone.relative_reach:
            distances = (positions.unsqueeze(1) - positions.unsqueeze(2)).clip(-reach, reach)
            mask = mask + self.ernie.relative_bias(distances + reach).transpose([0, 3, 1, 2])
        states = levels[0](tokens, (parts > 0).astype("int64"), positions)
        for layer in levels[1:]:
            states = layer(states, mask)
        real = (parts >= 0).astype(states.dtype).unsqueeze(2)
        if self.pooling == "cls":
            pooled = states[:, 0]
        elif self.pooling == "mean":
            pooled = (states * real).sum(axis=1) / real.sum(axis=1)
        else:
            pooled = (states + (real - 1) * 1e4).amax(axis=1)
        return self.ernie.head(pooled)

    def embed(
        self, texts: Sequence[str], max_seqlen: int = 64, role: TextRole = "default"
    ) -> np.ndarray:
        """Encode each text on its own.

        Parameters
        ----------
        texts
            The texts. Equal ones are encoded once.
        max_seqlen
            The tokens to read of each, with the prompt, CLS and SEP.
        role
            `query`, `document` or `default`. It chooses the prompt, if the backbone has any.

        Returns
        -------
        A matrix with a row for each text.

        Examples
        --------
        >>> encoder = TextEncoder.from_pretrained("ernie-3.0-nano-zh")  # doctest: +SKIP
        >>> vectors = encoder.embed(["a red mug", "a desk"])  # doctest: +SKIP
        """
        distinct = {text: number for number, text in enumerate(dict.fromkeys(texts))}
        prompt = self.backbone.prompt(role)
        tokens = self.backbone.tokenize([prompt + text for text in distinct], max_seqlen)
        self.eval()
        with paddle.no_grad():
            vectors = self._run(tokens, np.arange(len(distinct))[:, None], cached=False).numpy()
        return np.asarray(vectors[[distinct[text] for text in texts]])

    def encode(self, texts: Texts, members: np.ndarray) -> paddle.Tensor:
        """A vector for each row of text numbers (see `Texts.sequences`). Give each row once.

        Parameters
        ----------
        texts : Texts
            The tokenised texts.
        members : numpy.ndarray
            For each sequence, the numbers of the texts that it joins.

        Returns
        -------
        paddle.Tensor
            A vector for each sequence.
        """
        if texts is not self._cached_texts:
            self.forget()
            self._cached_texts = texts
        if self._frozen < self._levels:
            return self._run(texts, members, cached=True)
        keys = list(map(_key, members))
        vectors = [self._cache.get(key) for key in keys]
        if missing := [number for number, vector in enumerate(vectors) if vector is None]:
            fresh = self._run(texts, members[missing], cached=False).astype("float32").numpy()
            for number, vector in zip(missing, fresh, strict=True):
                vectors[number] = self._keep(keys[number], vector)
        return paddle.to_tensor(np.array(vectors))

    def _keep(self, key: bytes, values: np.ndarray) -> np.ndarray:
        if self._room > 0:
            self._room -= values.nbytes + 200
            self._cache[key] = values
        return values

    def _run(self, texts: Texts, members: np.ndarray, cached: bool) -> paddle.Tensor:
        lengths = texts.lengths(members)
        last = (lengths[:, 0] + lengths[:, 1:].max(axis=1, initial=0)).max(initial=0)
        self.backbone.require_positions(last + 1)
        totals = 1 + lengths.sum(axis=1)
        if self.fused and steps.applies_to(self.ernie.embeddings.word_embeddings.weight):
            return self.ernie.head(self._run_fused(texts, members, totals, cached))
        # Paddle's own layers keep each bucket's activations until the backward pass. Buckets beyond
        # the device's memory for those keep none, and run again then.
        layers = max(self._levels - self._frozen, 1)
        token_bytes = 4 * self.backbone.config["hidden_size"] * _KEPT_FLOATS_PER_WIDTH * layers
        room = int(_MEMORY_SHARE * free_memory() / token_bytes)
        groups = buckets(totals, int(np.clip(room, 1, _TOKENS_PER_BUCKET)))
        learning, pieces = self._frozen < self._levels and paddle.is_grad_enabled(), []
        for group in groups:
            matrices = [paddle.to_tensor(m) for m in texts.sequences(members[group]).padded()]
            room -= matrices[0].size
            pieces.append(self._recomputed(matrices) if learning and room < 0 else self(*matrices))
        order = paddle.to_tensor(np.argsort(np.concatenate(groups)))
        return paddle.gather(paddle.concat(pieces), order)

    def _recomputed(self, matrices: Sequence[paddle.Tensor]) -> paddle.Tensor:
        from paddle.distributed.fleet.utils import recompute

        # Paddle runs the backward pass only if some input asks for a gradient, and tokens cannot.
        anchor = paddle.to_tensor(0.0, stop_gradient=False)
        return recompute(lambda zero: self(*matrices) + zero, anchor)

    def _run_fused(
        self, texts: Texts, members: np.ndarray, totals: np.ndarray, cached: bool
    ) -> paddle.Tensor:
        weights, threads = steps.Weights(dict(self.ernie.named_parameters())), steps.threads()
        # Every thread gets the same number of pieces, each small enough for its cache.
        tokens, width = int(totals.sum()), self.backbone.config["hidden_size"]
        pieces = threads * max(1, math.ceil(tokens / (threads * _TOKENS_PER_THREAD)))
        groups = buckets(totals, max(64, math.ceil(tokens / pieces)))
        frozen, learning = min(self._frozen, self._levels - 1), bool(weights.learning)
        seed = steps.draw_seed() if self.training and self._frozen < self._levels else None
        # Pieces beyond the memory for activations run again in the backward pass.
        token_bytes = 4 * width * _KEPT_FLOATS_PER_WIDTH * (self._levels - frozen)
        kept = _MEMORY_SHARE * available_memory() / token_bytes / _TOKENS_PER_THREAD
        result = np.empty((len(members), width), np.float32)

        def start(rows: np.ndarray) -> fused.Pass:
            config, epsilon = self.backbone.config, self.backbone.layer_norm_epsilon
            return fused.Pass(weights, config, epsilon, self.pooling, texts.sequences(rows))

        def lower_states(group: np.ndarray) -> np.ndarray:
            if not cached:
                return start(members[group]).frozen(frozen)
            keys = [_key(row) for row in members[group]]
            states = {key: self._cache[key] for key in keys if key in self._cache}
            if missing := [number for number, key in enumerate(keys) if key not in states]:
                fresh = start(members[group[missing]]).frozen(frozen)
                pieces = np.split(fresh, np.cumsum(totals[group[missing]])[:-1])
                for number, piece in zip(missing, pieces, strict=True):
                    states[keys[number]] = self._keep(keys[number], piece)
            return np.concatenate([states[key] for key in keys])

        def forward(number: int, keep: bool) -> steps.Back:
            group = groups[number]
            keys = None if seed is None else steps.dropout_keys(seed, number)
            states = lower_states(group) if frozen else np.empty(0)
            result[group], back = start(members[group]).pooled(states, frozen, keys, keep)
            return back

        def first_pass(number: int) -> steps.Back | None:
            keep = learning and number < kept
            back = forward(number, keep)
            return back if keep else None

        numbers = range(len(groups))
        backs = map_tasks(first_pass, numbers, threads)

        def back(grad: np.ndarray) -> list[np.ndarray]:
            def task(number: int) -> None:
                own = backs[number] or forward(number, True)
                backs[number] = None
                own(grad[groups[number]])

            map_tasks(task, numbers, threads)
            return []

        return steps.recorded(result, back, [], weights)


def _key(members: np.ndarray) -> bytes:
    """The same however many -1 follow. A text number's last byte is never 0xFF."""
    return members.tobytes().rstrip(b"\xff")
