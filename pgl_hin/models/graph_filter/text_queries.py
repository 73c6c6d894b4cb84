"""Scores for a free text, alone or together with what its asker has done."""

from collections.abc import Mapping, Sequence

import numpy as np

from pgl_hin.base.visitors import Part
from pgl_hin.features.encoder import TEXT
from pgl_hin.features.words import WordWeighting, word_counts, words_of
from pgl_hin.graph.nodes import Nodes
from pgl_hin.linalg.sparse import inverse
from pgl_hin.models.graph_filter.meaning import Meaning
from pgl_hin.models.graph_filter.routes import EVERYONE
from pgl_hin.models.graph_filter.scores import Filter
from pgl_hin.models.graph_filter.sources import Edges

_HISTORY_WEIGHT = 0.3


class Matcher:
    """The cosines of a text with every item's, by meaning and by words."""

    def __init__(self, nodes: Nodes, meaning: Meaning | None) -> None:
        texts = nodes.strings[TEXT].fill_null("").to_pylist()
        self._meaning = meaning if meaning and meaning.reader else None
        # Unlike a path between items, a search needs the words that only one item has.
        words = sorted({word for text in texts for word in words_of(text)})
        self._columns = {word: column for column, word in enumerate(words)}
        counts = word_counts(texts, self._columns)
        self._weighting = WordWeighting.fit(counts)
        self._holders = self._weighting.transform(counts).T.tocsr()
        self.has_text = np.array([bool(text.strip()) for text in texts])

    def matches(self, texts: Sequence[str]) -> dict[str, np.ndarray]:
        """The cosines of each kind, as texts by items."""
        words = self._weighting.transform(word_counts(texts, self._columns))
        by_words = (words @ self._holders).toarray()
        if self._meaning is None:
            return {"words of the text": by_words}
        by_meaning = self._meaning.of_queries(texts) @ self._meaning.vectors.T
        return {"meaning of the text": by_meaning, "words of the text": by_words}


class TextScores:
    """The text decides what is relevant, and the history orders what is about as relevant.

    The best match counts 1. The filter's scores have heavy tails, so they enter by their inverse
    hyperbolic sine, or the asker's favourites would come first whatever was asked for.
    """

    def __init__(
        self,
        matcher: Matcher,
        texts: Sequence[str | None],
        built: Filter,
        sources: Mapping[str, Edges],
    ) -> None:
        self._matcher, self._texts = matcher, [text or "" for text in texts]
        self._history = built.scores(sources)
        counts = [edges.counts for name, edges in sources.items() if name != EVERYONE]
        self._has_history = np.any([np.zeros(len(texts)), *counts], axis=0)
        self.eligible = matcher.has_text

    def _matches(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        matches = self._matcher.matches([self._texts[row] for row in rows])
        factors = inverse(sum(matches.values(), np.float32(0)).max(axis=1, keepdims=True))
        return {kind: own * factors.astype(np.float32) for kind, own in matches.items()}

    def _tastes(self, rows: np.ndarray) -> np.ndarray:
        tastes = np.zeros((len(rows), len(self.eligible)), np.float32)
        if (personal := self._has_history[rows]).any():
            scores = np.nan_to_num(self._history.block(rows[personal]), neginf=0)
            sizes = np.abs(scores).mean(axis=1, keepdims=True)
            bent = np.arcsinh(scores * inverse(sizes).astype(np.float32))
            tastes[personal] = _HISTORY_WEIGHT * bent
        return tastes

    def block(self, rows: np.ndarray) -> np.ndarray:
        match = sum(self._matches(rows).values(), np.float32(0))
        return np.where(match > 0, match * (1 + self._tastes(rows)), np.float32(-np.inf))

    def parts(self, item: int, of_history: Sequence[Part]) -> list[Part]:
        """The parts of the first asker's score, given those that the filter alone would have."""
        first = np.zeros(1, int)
        parts = [Part(kind, float(own[0, item])) for kind, own in self._matches(first).items()]
        added = sum(part.score for part in parts) * float(self._tastes(first)[0, item])
        if total := sum(part.score for part in of_history):
            parts += [part._replace(score=part.score * added / total) for part in of_history]
        return [part for part in parts if part.score]
