"""What the network starts from at each node: the vector of its text, or one that the user gave."""

from functools import cached_property

import numpy as np
import paddle
from scipy import sparse

from pgl_hin.core.distributed import world
from pgl_hin.core.errors import BadInputError, unknown
from pgl_hin.core.runtime import slices
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.ids import intern
from pgl_hin.models.erniesage.node_texts import NodeTexts
from pgl_hin.models.erniesage.settings import TextSettings
from pgl_hin.nn.cpu import steps
from pgl_hin.nn.text_encoder import TextEncoder
from pgl_hin.text.sequences import Texts
from pgl_hin.text.vectors import TextVectors

_TEXTS_PER_BATCH = 4096


class ReadTexts:
    """The distinct texts of a graph. Each is read when it is first needed, and only once.

    Attributes
    ----------
    numbers
        For each node index, the number of its text. Equal texts share a number.
    present
        For each node index, whether it has a text.
    """

    def __init__(self, node_texts: NodeTexts, encoder: TextEncoder, settings: TextSettings) -> None:
        self._node_texts, self._encoder, self._settings = node_texts, encoder, settings
        everyone = np.arange(node_texts.graph.num_nodes())
        self.strings, (self.numbers,) = intern([node_texts.take(everyone)])
        self.present = node_texts.present
        self.forget()

    def forget(self) -> None:
        """Drop all vectors, since the backbone's weights have changed."""
        self._vectors = np.empty((len(self.strings), self._encoder.width), np.float32)
        self._known = np.zeros(len(self.strings), bool)
        self._reader: TextVectors | None = None

    @cached_property
    def tokens(self) -> Texts:
        return self._node_texts.tokenize(self.strings)

    def hashes(self) -> np.ndarray:
        """A hash for each text number."""
        return np.array([hash(text) for text in self.strings.to_pylist()], np.int64)

    def read_all(self, verbose: bool) -> None:
        """Read every text now. Each rank reads a share, and gets all the vectors."""
        everything = np.arange(len(self.strings))
        own = everything[world().share(len(everything))]
        self._vectors = world().join(self.vectors(own, verbose and world().leads))
        self._known[:] = True

    def vectors(self, numbers: np.ndarray, verbose: bool = False) -> np.ndarray:
        """The backbone's vectors of some text numbers."""
        if len(missing := np.unique(numbers[~self._known[numbers]])):
            self._read(missing, verbose)
            self._known[missing] = True
        return np.asarray(self._vectors[numbers])

    @cached_property
    def _first_nodes(self) -> np.ndarray:
        return np.unique(self.numbers, return_index=True)[1]

    def _read(self, numbers: np.ndarray, verbose: bool) -> None:
        encoder, settings = self._encoder, self._settings
        if paddle.get_device() != "cpu" or not encoder.fused:
            with paddle.no_grad():
                for part in slices(len(numbers), _TEXTS_PER_BATCH):
                    vectors = encoder.encode(self.tokens, numbers[part, None])
                    self._vectors[numbers[part]] = vectors.numpy()
            return
        if self._reader is None:
            self._reader = encoder.frozen(settings.max_seqlen, settings.text_precision)
        for role, places, texts in self._node_texts.by_role(self._first_nodes[numbers]):
            self._vectors[numbers[places]] = self._reader.encode(
                texts, role, cached=settings.text_cache, threads=steps.threads(), verbose=verbose
            )


class GivenVectors:
    """The user's own vectors, from the node features of one name, in place of `ReadTexts`.

    Number 0 stands for every node that has none: a row of zeros, or one with a missing value.
    """

    def __init__(self, graph: HeteroGraph, name: str, width: int | None = None) -> None:
        matrices = {t: n.features[name] for t, n in graph.nodes.items() if name in n.features}
        if not matrices:
            names = {each for nodes in graph.nodes.values() for each in nodes.features}
            raise unknown("node feature", name, sorted(names), "text_vectors")
        self.present, rows = np.zeros(graph.num_nodes(), bool), []
        for node_type, matrix in matrices.items():
            dense = matrix.toarray() if isinstance(matrix, sparse.sparray) else matrix
            dense = dense.reshape(len(dense), int(np.prod(dense.shape[1:]))).astype(np.float32)
            width = width or dense.shape[1]
            if dense.shape[1] != width:
                raise BadInputError(
                    f"The {name} of {node_type} has {dense.shape[1]} columns instead of {width}. "
                    "Make all text_vectors with the same model."
                )
            given = dense.any(axis=1) & ~np.isnan(dense).any(axis=1)
            self.present[graph.span(node_type)] = given
            rows.append(dense[given])
        if not self.present.any():
            raise BadInputError(f"Every row of {name} is zero or has a missing value. Fill them.")
        self.width = rows[0].shape[1]
        self.numbers = np.cumsum(self.present) * self.present
        self._vectors = np.vstack([np.zeros((1, self.width), np.float32), *rows])

    def forget(self) -> None:
        """They never change."""

    def read_all(self, verbose: bool) -> None:
        """They are all there."""

    def hashes(self) -> np.ndarray:
        return np.array([hash(row.tobytes()) for row in self._vectors], np.int64)

    def vectors(self, numbers: np.ndarray) -> np.ndarray:
        return np.asarray(self._vectors[numbers])
