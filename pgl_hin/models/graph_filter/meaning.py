"""The meanings of the items' texts, from a backbone or from the user's own vectors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from pgl_hin.base.scores import unit_rows
from pgl_hin.core import storage
from pgl_hin.core.deadline import now
from pgl_hin.core.errors import BadInputError, InputError, unknown
from pgl_hin.core.log import report
from pgl_hin.graph.nodes import Nodes
from pgl_hin.linalg.whitening import half_whitening, whiten
from pgl_hin.text import TextVectors, default_backbone
from pgl_hin.text.pretrained import load_pretrained

_MOST_WIDTH = 384
_MOST_TO_WHITEN_BY = 50_000
_MANY_TEXTS, _TEXTS_TO_WARM_UP, _TEXTS_PER_TIMED = 2000, 16, 40
_ARRAYS = ("vectors", "whitening")
_BACKBONE = "backbone"


def open_reader(
    name: str | None, texts: Sequence[str], precision: Literal["float32", "int8"]
) -> tuple[TextVectors | None, str | None]:
    """A backbone and its name. Only the default one may be missing, since words can stand in."""
    try:
        chosen = name or default_backbone(texts)
        backbone, weights = load_pretrained(chosen, "auto", texts)
        # The CLS token of a plain language model says little until it is tuned.
        pooling = "auto" if backbone.is_made_for_similarity else "mean"
        return TextVectors(backbone, weights, pooling, precision=precision), chosen
    except InputError as error:
        if name:
            raise
        report(f"{error} For now, the texts are compared by their words alone.")
        return None, None


def is_readable_in(seconds: float, read: Callable[[list[str]], object], texts: list[str]) -> bool:
    """Whether all the texts can be read in that time, judged by a sample."""
    if seconds == np.inf or len(texts) < _MANY_TEXTS:
        return True
    read(texts[1 :: len(texts) // _TEXTS_TO_WARM_UP])
    started = now()
    read(texts[::_TEXTS_PER_TIMED])
    return (now() - started) * _TEXTS_PER_TIMED <= seconds


@dataclass(frozen=True)
class Meaning:
    vectors: np.ndarray
    """Of length 1, or 0 for an item without a text."""
    whitening: np.ndarray
    """What takes a backbone's vector among `vectors`."""
    reader: TextVectors | None = None
    backbone: str | None = None

    @classmethod
    def of(
        cls, vectors: np.ndarray, reader: TextVectors | None = None, backbone: str | None = None
    ) -> "Meaning":
        """From vectors as a backbone gives them, with zeros where there is no text."""
        vectors, has_text = unit_rows(vectors), vectors.any(axis=1)
        rows = np.flatnonzero(has_text)
        centre, directions = half_whitening(vectors[rows[:: len(rows) // _MOST_TO_WHITEN_BY + 1]])
        whitening = np.vstack([centre, directions[:, :_MOST_WIDTH]])
        return cls(whiten(vectors, whitening) * has_text[:, None], whitening, reader, backbone)

    @classmethod
    def given(cls, node_type: str, nodes: Nodes, name: str) -> "Meaning":
        """From a feature matrix. A row of zeros, or one with a hole, is an item without a text."""
        if name not in nodes.features:
            raise unknown(f"feature matrix of {node_type}", name, nodes.features, "text_vectors")
        matrix = nodes.features[name].reshape(len(nodes), -1)
        vectors = np.array(matrix if isinstance(matrix, np.ndarray) else matrix.toarray(), float)
        vectors[~np.isfinite(vectors).all(axis=1)] = 0
        if not vectors.any():
            raise BadInputError(f"text_vectors: no {node_type} has a vector in {name}. Add some.")
        return cls.of(unit_rows(vectors).astype(np.float32))

    def of_queries(self, texts: Sequence[str]) -> np.ndarray:
        assert self.reader is not None
        return whiten(unit_rows(self.reader.encode(texts, "query")), self.whitening)

    def write(self, folder: Path) -> None:
        for name in _ARRAYS:
            np.save(folder / f"meaning_{name}.npy", getattr(self, name))
        if self.reader:
            self.reader.save(folder / _BACKBONE)

    @classmethod
    def read(cls, folder: Path, items: int, with_reader: bool) -> "Meaning":
        vectors, whitening = (storage.map_array(folder / f"meaning_{name}.npy") for name in _ARRAYS)
        if vectors.shape != (items, whitening.shape[1]):
            raise ValueError("the texts' vectors do not fit the nodes")
        reader = TextVectors.load(folder / _BACKBONE) if with_reader else None
        return cls(vectors, whitening, reader)
