"""A frozen backbone that turns texts into vectors, and reads no text twice."""

import hashlib
import json
import math
import re
import threading
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, get_args

import numpy as np

from pgl_hin.core import storage
from pgl_hin.core.errors import BadInputError, unknown
from pgl_hin.core.log import progress
from pgl_hin.core.runtime import map_tasks, slices, thread_count
from pgl_hin.text.backbone import Backbone, Precision, TextRole
from pgl_hin.text.cache import VectorCache
from pgl_hin.text.pretrained import load_pretrained
from pgl_hin.text.sequences import buckets
from pgl_hin.text.shapes import weight_shapes
from pgl_hin.text.weights import Arrays

if TYPE_CHECKING:
    from pgl_hin.text.network import FrozenNetwork

# Raise this with any change that gives other vectors, so that older cache entries are not found.
_METHOD = 1
_TOKENS_PER_BATCH = 512
_TEXTS_PER_ROUND = 1 << 15
_BATCHES_PER_THREAD = 64  # between two writes to the cache
_HALF_CHARACTER = re.compile(r"[\ud800-\udfff]")
_DESCRIPTION, _WEIGHTS = "backbone.json", "weights.npy"


class TextVectors:
    """Turns texts into vectors with a pretrained model, without Paddle. It is thread-safe.

    Make one with `from_pretrained` or `load`.

    Parameters
    ----------
    backbone, weights
        What `pgl_hin.text.pretrained.load_pretrained` returns.
    pooling : str
        `cls`, `mean` or `max`. `auto` is what the backbone's makers chose.
    max_seqlen : int
        The tokens to read of each text, with its prompt, CLS and SEP.
    precision : str
        `float32`, or `int8`, which is faster and gives slightly different vectors.

    Examples
    --------
    >>> import pgl_hin as hin
    >>> reader = hin.TextVectors.from_pretrained("intfloat/e5-small-v2")  # doctest: +SKIP
    >>> reader.encode(["a red mug", "a desk"], role="document").shape  # doctest: +SKIP
    (2, 384)
    """

    def __init__(
        self,
        backbone: Backbone,
        weights: Arrays,
        pooling: str = "auto",
        max_seqlen: int = 128,
        precision: Precision = "float32",
    ) -> None:
        if precision not in get_args(Precision):
            raise unknown("precision", precision, get_args(Precision))
        if max_seqlen < 3:
            raise BadInputError(f"max_seqlen is {max_seqlen}, which fits no word. Give 3 or more.")
        self.backbone, self.pooling = backbone, backbone.chosen_pooling(pooling)
        self.max_seqlen, self.precision, self.width = max_seqlen, precision, backbone.width
        self._weights = {name: weights[name] for name in weight_shapes(backbone)}
        self._network: FrozenNetwork | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """A copy starts its own session, so that a model that holds this one can be copied."""
        settings = self.pooling, self.max_seqlen, self.precision
        return type(self), (self.backbone, self._weights, *settings)

    @classmethod
    def from_pretrained(
        cls,
        name: str,
        pooling: str = "auto",
        max_seqlen: int = 128,
        precision: Precision = "float32",
        texts: Sequence[str] = (),
    ) -> "TextVectors":
        """Load a folder, a PaddleNLP name, or `owner/name` from Hugging Face.

        Parameters
        ----------
        name : str
            The backbone, as in `ernie_name`.
        pooling, max_seqlen, precision
            As for the class.
        texts : sequence of str
            If the backbone cannot read these, it is refused before its weights are downloaded.

        Returns
        -------
        TextVectors
            The reader.

        Examples
        --------
        >>> reader = TextVectors.from_pretrained("ernie-3.0-nano-zh")  # doctest: +SKIP
        """
        return cls(*load_pretrained(name, pooling, texts), pooling, max_seqlen, precision)

    def save(self, folder: storage.PathLike) -> None:
        """Write the whole backbone and these settings, so that `load` needs no download.

        Parameters
        ----------
        folder : path
            Where to put backbone.json and weights.npy. It must not hold such files yet.

        Examples
        --------
        >>> reader.save("output/backbone")  # doctest: +SKIP
        """
        folder = Path(folder)
        if any((folder / name).exists() for name in (_DESCRIPTION, _WEIGHTS)):
            raise BadInputError(f"{folder} already holds a backbone. Choose another folder.")
        if not storage.carry_over(folder / _WEIGHTS, *self._weights.values()):
            with storage.replacing(folder / _WEIGHTS) as path:
                np.save(path, np.concatenate([each.ravel() for each in self._weights.values()]))
        settings = {name: getattr(self, name) for name in ("pooling", "max_seqlen", "precision")}
        with storage.replacing(folder / _DESCRIPTION) as path:
            storage.write_json(path, {"backbone": asdict(self.backbone), "settings": settings})

    @classmethod
    def load(cls, folder: storage.PathLike) -> "TextVectors":
        """Open what `save` wrote. The weights are memory-mapped, and are read on first use.

        Parameters
        ----------
        folder : path
            The folder that was given to `save`.

        Returns
        -------
        TextVectors
            A reader that gives the same vectors, and shares its cache entries.

        Examples
        --------
        >>> reader = TextVectors.load("output/backbone")  # doctest: +SKIP
        """
        with storage.damage_reported(Path(folder)):
            stored = storage.read_json(Path(folder, _DESCRIPTION))
            backbone = Backbone(**stored["backbone"])
            shapes = weight_shapes(backbone)
            ends = np.cumsum([math.prod(shape) for shape in shapes.values()])
            pieces = np.split(storage.map_array(Path(folder, _WEIGHTS)), ends[:-1])
            weights = {n: each.reshape(shapes[n]) for n, each in zip(shapes, pieces, strict=True)}
            return cls(backbone, weights, **stored["settings"])

    def encode(
        self,
        texts: str | Iterable[str],
        role: TextRole = "default",
        *,
        cached: bool = False,
        threads: int | None = None,
        verbose: bool = False,
    ) -> np.ndarray:
        """Give each text its vector. That does not depend on the other texts of the call.

        Parameters
        ----------
        texts : str or iterable of str
            The texts, without any prompt. Equal ones are read once, and None is the empty text.
        role : str
            `query`, `document` or `default`. It chooses the prompt, if the backbone has any.
        cached : bool
            Look the vectors up in the cache on disk, and keep the new ones there.
        threads : int, optional
            By default, one for each core.
        verbose : bool
            Show a progress bar if the job is long.

        Returns
        -------
        numpy.ndarray
            A float32 matrix with a row for each text.

        Examples
        --------
        >>> vectors = reader.encode(["a red mug"], "document", cached=True)  # doctest: +SKIP
        """
        if role not in get_args(TextRole):
            raise unknown("role", role, get_args(TextRole))
        numbers: dict[str, int] = {}
        given = [texts] if isinstance(texts, str) else texts
        rows = [numbers.setdefault(_checked(text), len(numbers)) for text in given]
        distinct, prompt = list(numbers), self.backbone.prompt(role)
        vectors = np.empty((len(distinct), self.width), np.float32)
        cache = VectorCache(self._key(prompt)) if cached else None
        missing = (
            np.flatnonzero(~cache.fill(distinct, vectors)) if cache else np.arange(len(vectors))
        )
        with progress("Reading texts", len(missing), " texts", verbose, delay=1) as bar:
            for part in slices(len(missing), _TEXTS_PER_ROUND):
                chosen = missing[part]
                for places, fresh in self._read([prompt + distinct[n] for n in chosen], threads):
                    vectors[chosen[places]] = fresh
                    if cache:
                        cache.keep([distinct[n] for n in chosen[places]], fresh)
                    bar.update(len(places))
        return vectors if len(rows) == len(distinct) else vectors[rows]

    @cached_property
    def _content(self) -> bytes:
        """A digest of the backbone itself, whatever its name or the place of its files."""
        shape = {key: value for key, value in self.backbone.config.items() if "dropout" not in key}
        description = vars(replace(self.backbone, config=shape, pooling="", prompts={}))
        digest = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
        for values in self._weights.values():
            digest.update(np.ascontiguousarray(values).data)
        return digest.digest()

    def _key(self, prompt: str) -> bytes:
        settings = [_METHOD, self.pooling, self.max_seqlen, self.precision, prompt]
        return hashlib.sha256(self._content + json.dumps(settings).encode()).digest()

    def _read(
        self, texts: Sequence[str], threads: int | None
    ) -> Iterable[tuple[np.ndarray, np.ndarray]]:
        """Yield the places and vectors of some of the texts at a time, so that none are lost."""
        from pgl_hin.text.network import FrozenNetwork  # Cached vectors need none of its imports.

        with self._lock:
            network = self._network = self._network or FrozenNetwork(
                self.backbone, self._weights, self.pooling, self.precision
            )
        tokens = self.backbone.tokenize(texts, self.max_seqlen)
        lengths = np.diff(tokens.bounds) + 1
        self.backbone.require_positions(lengths.max())

        def read_batch(places: np.ndarray) -> np.ndarray:
            return network(tokens.sequences(places[:, None]))

        batches = buckets(lengths, _TOKENS_PER_BATCH)
        for part in slices(len(batches), _BATCHES_PER_THREAD * thread_count(threads)):
            vectors = map_tasks(read_batch, batches[part], threads)
            yield np.concatenate(batches[part]), np.concatenate(vectors)


def _checked(text: object) -> str:
    if text is None:
        return ""
    if not isinstance(text, str) or _HALF_CHARACTER.search(text):
        raise BadInputError(f"{text!a:.60} is not a text. Give strings of valid Unicode.")
    return text
