"""Turns what the nodes of one type have into matrices that any model can read."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import TypeVar

import numpy as np
import pyarrow as pa
from scipy import sparse

from pgl_hin.core.errors import BadInputError, unknown
from pgl_hin.core.storage import JsonObject
from pgl_hin.features.numbers import NumberScaling
from pgl_hin.features.words import WordWeighting, vocabulary_of, with_unit_rows, word_counts
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.nodes import SPLIT, Categories, Matrix, Nodes

E = TypeVar("E")
NUMBERS, WORDS, TEXT = "numbers", "words", "text"
_LEAST_WORD_COLUMNS = 32  # fewer columns that are mostly zero are flags or amounts
_LABEL_NAME = re.compile(r"^y$|label|class|target|mask", re.IGNORECASE)


@dataclass(frozen=True)
class NodeEncoder:
    """What was learnt about one type's data, without its labels.

    Feature columns are told apart by their contents, not by how they are stored. Many columns that
    are mostly zero are words, and all others are numbers.

    Examples
    --------
    >>> g = HeteroGraph.from_edges({("film", "actor"): ([1, 2, 3], ["a", "a", "b"])})
    >>> g.set_features("film", [1, 2, 3], [[1994], [2004], [2024]])
    >>> g.set_attribute("film", [1, 2, 3], ["fr", "fr", "de"], "country")
    >>> blocks = NodeEncoder.fit("film", g.nodes["film"]).blocks(g.nodes["film"])
    >>> {name: block.shape for name, block in blocks.items()}
    {'numbers': (3, 1), 'attribute country': (3, 1)}
    """

    node_type: str
    feature_widths: dict[str, int]
    number_columns: list[int]
    numbers: NumberScaling | None
    word_columns: list[int]
    words: WordWeighting | None
    attributes: dict[str, list[str]]
    """For each attribute, the values that some nodes share and not all."""
    vocabulary: list[str]
    text: WordWeighting | None

    @classmethod
    def fit(
        cls, node_type: str, nodes: Nodes, features: Sequence[str] | None = None
    ) -> "NodeEncoder":
        """Learn the scales and vocabularies. `features` names the feature matrices to read."""
        widths = {
            name: int(np.prod(nodes.features[name].shape[1:]))
            for name in _chosen_features(node_type, nodes, features)
        }
        columns = _feature_columns(node_type, nodes, widths)
        number_columns, word_columns = _column_kinds(columns)
        numbers = NumberScaling.fit(_dense(columns, number_columns)) if number_columns else None
        words = WordWeighting.fit(_sparse(columns, word_columns)) if word_columns else None
        attributes = {
            name: values
            for name, attribute in nodes.attributes.items()
            if name != SPLIT and (values := _shared_values(attribute))
        }
        texts = _texts(nodes)
        vocabulary = vocabulary_of(texts)
        text = WordWeighting.fit(word_counts(texts, vocabulary)) if vocabulary else None
        return cls(
            node_type,
            widths,
            number_columns,
            numbers,
            word_columns,
            words,
            attributes,
            vocabulary,
            text,
        )

    def blocks(self, nodes: Nodes) -> dict[str, Matrix]:
        """A float32 matrix for each kind of data, with a row per node.

        `numbers` is dense and standardised. `words`, `text` and each `attribute NAME` are sparse,
        with rows of length 1, or 0 where a node has nothing. The nodes may be of a later graph.
        """
        columns = _feature_columns(self.node_type, nodes, self.feature_widths)
        blocks: dict[str, Matrix] = {}
        if self.numbers:
            blocks[NUMBERS] = self.numbers.transform(_dense(columns, self.number_columns))
        if self.words:
            blocks[WORDS] = self.words.transform(_sparse(columns, self.word_columns))
        for name, values in self.attributes.items():
            if name not in nodes.attributes:
                raise _lacking(self.node_type, f"attribute {name}")
            blocks[f"attribute {name}"] = _indicators(nodes.attributes[name], values)
        if self.text:
            if TEXT not in nodes.strings:
                raise _lacking(self.node_type, "text")
            blocks[TEXT] = self.text.transform(word_counts(_texts(nodes), self.vocabulary))
        return blocks

    def matrix(self, nodes: Nodes) -> Matrix:
        """The blocks side by side, scaled so that every non-zero entry is of about size 1."""
        blocks = self.blocks(nodes)
        for name, weighting in ((WORDS, self.words), (TEXT, self.text)):
            if weighting:
                blocks[name] = blocks[name] * np.float32(weighting.words_per_node**0.5)
        return _side_by_side(list(blocks.values()), len(nodes))

    @property
    def width(self) -> int:
        """The number of columns of `matrix`; 0 for a type that has nothing."""
        categories = sum(map(len, self.attributes.values()))
        numbers = self.numbers.width if self.numbers else 0
        return numbers + len(self.word_columns) + categories + len(self.vocabulary)

    def forgetting_absent(self, nodes: Nodes) -> "NodeEncoder":
        """A copy that names no word and no value that these nodes lack. Their columns stay."""
        counts = word_counts(_texts(nodes), self.vocabulary) if self.vocabulary else None
        used = set() if counts is None else set(np.unique(counts.indices).tolist())
        vocabulary = [word if n in used else "" for n, word in enumerate(self.vocabulary)]
        attributes = {}
        for name, values in self.attributes.items():
            present = set(nodes.attributes[name].values if name in nodes.attributes else ())
            attributes[name] = [value if value in present else "" for value in values]
        return replace(self, attributes=attributes, vocabulary=vocabulary)

    def to_json(self) -> JsonObject:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: JsonObject) -> "NodeEncoder":
        parts = {"numbers": NumberScaling, "words": WordWeighting, "text": WordWeighting}
        built = {name: stored[name] and part(**stored[name]) for name, part in parts.items()}
        return cls(**stored | built)


def fit_encoders(
    graph: HeteroGraph, features: Sequence[str] | None = None
) -> dict[str, NodeEncoder]:
    """An encoder for each node type. `features` names the feature matrices to read."""
    present = dict.fromkeys(name for nodes in graph.nodes.values() for name in nodes.features)
    for name in features or ():
        if name not in present:
            raise unknown("feature", name, present, "features")
    return {t: NodeEncoder.fit(t, nodes, features) for t, nodes in graph.nodes.items()}


def forgetting_absent(encoders: Mapping[str, E], graph: HeteroGraph) -> dict[str, E | NodeEncoder]:
    """Each type's encoder, without the words and values that have left the graph."""
    none = Nodes(pa.array([], pa.large_string()))
    return {
        node_type: encoder.forgetting_absent(graph.nodes.get(node_type, none))
        if isinstance(encoder, NodeEncoder)
        else encoder
        for node_type, encoder in encoders.items()
    }


def _chosen_features(node_type: str, nodes: Nodes, wanted: Sequence[str] | None) -> list[str]:
    """A PGL graph keeps labels and masks among its features, so none is taken unasked."""
    names = sorted(nodes.features)
    if wanted is not None:
        return [name for name in names if name in wanted]
    if len(names) > 1 or any(map(_LABEL_NAME.search, names)):
        raise BadInputError(
            f"{node_type} has the features {', '.join(names)}, which may include its labels. Name "
            "the ones to learn from, as features: [...]."
        )
    return names


def _lacking(node_type: str, what: str) -> BadInputError:
    return BadInputError(f"{node_type} lacks the {what}, which the model learnt from. Add it.")


def _feature_columns(node_type: str, nodes: Nodes, widths: dict[str, int]) -> Matrix:
    parts = []
    for name, width in widths.items():
        if name not in nodes.features:
            raise _lacking(node_type, f"feature {name}")
        matrix = nodes.features[name]
        if (found := int(np.prod(matrix.shape[1:]))) != width:
            raise BadInputError(
                f"{node_type} has {found} feature column(s), but the model was trained on {width}. "
                "Give the same features."
            )
        if np.isinf(matrix if isinstance(matrix, np.ndarray) else matrix.data).any():
            raise BadInputError(f"Features of {node_type} hold infinity. Leave those cells empty.")
        parts.append(matrix.reshape(len(nodes), width).astype(np.float32, copy=False))
    return _side_by_side(parts, len(nodes))


def _side_by_side(parts: Sequence[Matrix], rows: int) -> Matrix:
    if len(parts) == 1:
        return parts[0]
    if any(map(sparse.issparse, parts)):
        return sparse.hstack([sparse.csr_array(part) for part in parts], format="csr")
    return np.hstack([np.empty((rows, 0), np.float32), *parts])


def _column_kinds(columns: Matrix) -> tuple[list[int], list[int]]:
    """The positions of the numbers, and those of the words. A column of zeros is neither."""
    if isinstance(columns, np.ndarray):
        filled = np.count_nonzero(columns, axis=0)
        described = np.count_nonzero(columns.any(axis=1))
    else:
        filled = np.bincount(columns.indices[columns.data != 0], minlength=columns.shape[1])
        described = np.count_nonzero((columns != 0).sum(axis=1))
    is_word = (filled > 0) & (filled <= described / 2)
    if is_word.sum() < _LEAST_WORD_COLUMNS:
        is_word[:] = False
    return np.flatnonzero((filled > 0) & ~is_word).tolist(), np.flatnonzero(is_word).tolist()


def _dense(columns: Matrix, positions: list[int]) -> np.ndarray:
    chosen = columns if len(positions) == columns.shape[1] else columns[:, positions]
    return chosen if isinstance(chosen, np.ndarray) else chosen.toarray()


def _sparse(columns: Matrix, positions: list[int]) -> sparse.csr_array:
    """A copy, in which a hole is an absent word."""
    chosen = sparse.csr_array(columns)[:, positions]
    chosen.sum_duplicates()
    chosen.data[np.isnan(chosen.data)] = 0
    chosen.eliminate_zeros()
    return chosen


def _shared_values(attribute: Categories) -> list[str]:
    counts = np.bincount(attribute.matrix.indices, minlength=len(attribute.values))
    telling = (counts > 1) & (counts < attribute.matrix.shape[0])
    return [attribute.values[column] for column in np.flatnonzero(telling)]


def _indicators(attribute: Categories, values: list[str]) -> sparse.csr_array:
    """Nodes by `values`. A value that training did not know has no column."""
    known = {value: column for column, value in enumerate(values)}
    entries = attribute.matrix.tocoo()
    columns = np.array([known.get(value, -1) for value in attribute.values], int)[entries.col]
    kept = columns >= 0
    shape = entries.shape[0], len(values)
    ones = np.ones(kept.sum(), np.float32)
    return with_unit_rows(sparse.csr_array((ones, (entries.row[kept], columns[kept])), shape))


def _texts(nodes: Nodes) -> list[str]:
    return nodes.strings[TEXT].fill_null("").to_pylist() if TEXT in nodes.strings else []
