"""Bags of words, given as columns or read from text, as TF-IDF rows of length 1."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import sparse

from pgl_hin.linalg.sparse import inverse, scaled

MAX_VOCABULARY = 50_000
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, kana and Chinese characters
_UNSPACED_RUN = re.compile(f"[{_UNSPACED}]+")
# Python's \w lacks the vowel signs of the Indic scripts.
_WORD = re.compile(r"[\w\u0900-\u0963\u0966-\u0dff]+")


def with_unit_rows(matrix: sparse.csr_array) -> sparse.csr_array:
    lengths = np.sqrt(matrix.power(2).sum(axis=1))
    return scaled(matrix, inverse(lengths)).astype(np.float32)


@dataclass(frozen=True)
class WordWeighting:
    """`log(1 + x / unit) * idf`, where a column's unit is the mean size of its non-zeros."""

    units: list[float]
    idf: list[float]
    words_per_node: float

    @classmethod
    def fit(cls, counts: sparse.csr_array) -> "WordWeighting":
        nodes, width = counts.shape
        frequencies = np.bincount(counts.indices, minlength=width)
        units = np.bincount(counts.indices, np.abs(counts.data), width) * inverse(frequencies)
        idf = 1 + np.log((1 + nodes) / (1 + frequencies))
        described = max(np.count_nonzero(np.diff(counts.indptr)), 1)
        return cls(units.tolist(), idf.tolist(), counts.nnz / described)

    def transform(self, counts: sparse.csr_array) -> sparse.csr_array:
        relative = counts.data * inverse(np.array(self.units))[counts.indices]
        values = np.sign(relative) * np.log1p(np.abs(relative)) * np.take(self.idf, counts.indices)
        return with_unit_rows(
            sparse.csr_array((values, counts.indices, counts.indptr), counts.shape)
        )


def words_of(text: str) -> list[str]:
    """Lower-case words. A script without spaces gives its characters and their pairs.

    >>> words_of("Green TEA, 绿茶")
    ['green', 'tea', '绿', '茶', '绿茶']
    """
    if text.isascii():
        return _WORD.findall(text.lower())
    text = unicodedata.normalize("NFKC", text).casefold()
    words = _WORD.findall(_UNSPACED_RUN.sub(" ", text))
    for run in _UNSPACED_RUN.findall(text):
        words += [*run, *map("".join, pairwise(run))]
    return words


def vocabulary_of(texts: Iterable[str]) -> list[str]:
    """The commonest words of those that occur in two texts or more."""
    frequencies = Counter(word for text in texts for word in set(words_of(text)))
    shared = sorted((-count, word) for word, count in frequencies.items() if count > 1)
    return [word for _, word in shared[:MAX_VOCABULARY]]


def word_counts(
    texts: Iterable[str], vocabulary: Sequence[str] | dict[str, int]
) -> sparse.csr_array:
    """Texts by words. A caller that comes often gives each word's column, instead of a list."""
    columns = vocabulary
    if not isinstance(columns, dict):
        columns = {word: column for column, word in enumerate(vocabulary)}
    indices: list[int] = []
    indptr = [0]
    for text in texts:
        indices += [columns[word] for word in words_of(text) if word in columns]
        indptr.append(len(indices))
    shape = len(indptr) - 1, len(vocabulary)
    parts = np.ones(len(indices), np.float32), np.array(indices, np.int32), indptr
    counts = sparse.csr_array(parts, shape)
    counts.sum_duplicates()
    return counts
