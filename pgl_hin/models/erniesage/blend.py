"""ERNIESage's link score: the network, the texts and the behaviour, joined in one dot product.

A destination's vector has three blocks: the network's vector, its own text's, and its behaviour's.
A source asks each block with a weighted sum of parts, most of which are sums over all its items.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pgl_hin.base.scores import Factors, inverse_lengths, unit_rows
from pgl_hin.models.erniesage.behaviour import DEGREE_POWER
from pgl_hin.training.link_pairs import log_popularity

BLOCKS = NETWORK, TEXT, BEHAVIOUR = "network", "text", "behaviour"
OWN_TEXT, HISTORY_TEXT, OWN_BEHAVIOUR = "own text", "texts of the history", "own behaviour"
POPULARITY = "popularity"

# Behaviour is scored with so many leading singular vectors, and with all. A dense graph is served
# best by a few and a sparse one by many, so validation weighs them.
_CUTS = (4, 8, 16, 32, 64, 128, 256)


def ones_of(matrix: sparse.csr_array) -> sparse.csr_array:
    """A float32 1 for each entry that is not zero."""
    return sparse.csr_array(matrix != 0, dtype=np.float32)


def _behaviour_cuts(rank: int) -> dict[str, int]:
    return {f"{BEHAVIOUR} {cut}": cut for cut in _CUTS if cut < rank} | {BEHAVIOUR: rank}


@dataclass
class Weights:
    """How much each part of the score counts. A run folder stores these fields as JSON."""

    parts: dict[str, float]
    new_scales: dict[str, float] = field(default_factory=lambda: dict.fromkeys(BLOCKS, 1.0))
    """What each block is multiplied by for a new destination, which is one without any edge."""
    new_bias: float = 0.0
    """What is added to the score of a new destination."""

    @classmethod
    def usual(cls, rank: int, same_type: bool) -> "Weights":
        """Where validation starts, and what is used where there is none."""
        parts = {NETWORK: 0.15, OWN_TEXT: 0.1, HISTORY_TEXT: 0.15, POPULARITY: 0.012}
        parts |= dict.fromkeys(_behaviour_cuts(rank), 0.04) | {BEHAVIOUR: 0.25}
        return cls(parts | ({OWN_BEHAVIOUR: 0.05} if same_type else {}))


class Askers(NamedTuple):
    """Some sources. A vector that one of them does not have is zero."""

    history: sparse.csr_array
    """Their edges, as ones."""
    network: np.ndarray
    text: np.ndarray
    behaviour: np.ndarray


class QueryPart(NamedTuple):
    name: str
    block: str
    vectors: np.ndarray
    """What each asker asks the block with. It may be narrower than the block."""


@dataclass
class Blend:
    """Scores the destinations of one graph.

    Attributes
    ----------
    edges
        Sources by destinations, as ones.
    items
        The three blocks of each destination, side by side. `new_scales` are already in them.
    source_vectors, source_texts
        The network's and the text's vector of each source. `source_texts` has no rows where no
        source has a text, or where the sources are the destinations.
    """

    edges: sparse.csr_array
    items: np.ndarray
    source_vectors: np.ndarray
    source_texts: np.ndarray
    same_type: bool
    weights: Weights

    def __post_init__(self) -> None:
        bounds = np.cumsum([0, self.source_vectors.shape[1], self.source_texts.shape[1]]).tolist()
        self.columns = dict(zip(BLOCKS, map(slice, bounds, [*bounds[1:], None]), strict=True))
        counts = np.bincount(self.edges.indices, minlength=self.edges.shape[1])
        self.is_new = counts == 0
        usual = self.edges.nnz / max(np.count_nonzero(counts), 1)
        self._damping = np.where(self.is_new, max(usual, 1), counts) ** -DEGREE_POWER

    def scale_new_items(self) -> None:
        """Multiply `new_scales` into `items`, which must not hold them yet."""
        for block, scale in self.weights.new_scales.items():
            self.items[self.is_new, self.columns[block]] *= scale

    def unscaled(self, block: str, rows: np.ndarray) -> np.ndarray:
        """A block of some destinations, as it was before `scale_new_items`."""
        vectors: np.ndarray = self.items[rows, self.columns[block]]
        vectors[self.is_new[rows]] /= self.weights.new_scales[block]
        return vectors

    @cached_property
    def popularity(self) -> np.ndarray:
        """The log popularity of each destination, less that of a new one."""
        logs = log_popularity(self.edges)
        return np.asarray(logs - (logs[self.is_new][0] if self.is_new.any() else logs.mean()))

    @cached_property
    def factors(self) -> Factors:
        """The scores of the graph's own sources."""
        weights = self.weights
        bias = weights.parts[POPULARITY] * self.popularity + weights.new_bias * self.is_new
        eligible = np.ones(len(self.items), bool)
        return Factors(
            lambda rows: self.queries(self.askers(rows)), self.items, eligible, bias.astype("f4")
        )

    @cached_property
    def by_text(self) -> Factors:
        """The cosines of the destinations' own texts, for `asked_by`."""
        texts = self.items[:, self.columns[TEXT]]
        scale = inverse_lengths(texts)
        return Factors(texts.__getitem__, texts, scale > 0, scale=scale)

    @cached_property
    def source_has_text(self) -> np.ndarray:
        if self.same_type:
            return self.by_text.eligible
        if not len(self.source_texts):
            return np.zeros(self.edges.shape[0], bool)
        return np.asarray(self.source_texts.any(axis=1))

    @cached_property
    def answers_searches(self) -> bool:
        """Whether the destinations have texts, and most sources have none."""
        return bool(self.by_text.eligible.any() and self.source_has_text.mean() < 0.5)

    def texts_by_type(self, src: str, dst: str) -> dict[str, np.ndarray]:
        """The text vectors that this was made from."""
        texts = {src: self.source_texts, dst: self.unscaled(TEXT, np.arange(len(self.items)))}
        return {node_type: each for node_type, each in texts.items() if each.size}

    def askers(self, rows: np.ndarray, history: sparse.csr_array | None = None) -> Askers:
        """Some sources of the graph, or with -1, strangers. `history` replaces their edges."""
        history = self.edges[rows] if history is None else history
        known = (rows >= 0)[:, None]
        network = self.source_vectors[rows.clip(0)]
        if not known.all():
            # Training draws a source to its items, so their mean stands in for the network's
            # vector, and a visitor need not wait for the backbone.
            network = np.where(known, network, unit_rows(self._sums(history, NETWORK)))
        if self.same_type:
            text, behaviour = (self.unscaled(block, rows) * known for block in (TEXT, BEHAVIOUR))
            return Askers(history, network, text, behaviour)
        nothing = np.zeros((len(rows), 0), np.float32)
        text = self.source_texts[rows] * known if len(self.source_texts) else nothing
        return Askers(history, network, text, nothing)

    def query_parts(self, askers: Askers) -> Iterator[QueryPart]:
        """Every part of the score but popularity, before its weight."""
        yield from self._own_parts(askers)
        yield QueryPart(HISTORY_TEXT, TEXT, unit_rows(self._sums(askers.history, TEXT)))
        behaviour = unit_rows(self._sums(askers.history, BEHAVIOUR))
        for name, cut in _behaviour_cuts(behaviour.shape[1]).items():
            yield QueryPart(name, BEHAVIOUR, behaviour[:, :cut])

    def queries(self, askers: Askers) -> np.ndarray:
        """The vectors whose dot products with `items` are the askers' scores, less the bias."""
        return self.weighted_sum(list(self.query_parts(askers)), self.weights)

    def weighted_sum(self, parts: Sequence[QueryPart], weights: Weights) -> np.ndarray:
        queries = np.zeros((len(parts[0].vectors), self.items.shape[1]), np.float32)
        for name, block, vectors in parts:
            columns = queries[:, self.columns[block]][:, : vectors.shape[1]]
            columns += np.float32(weights.parts[name]) * vectors
        return queries

    def shares(self, asker: Askers, item: int) -> tuple[dict[str, float], dict[str, np.ndarray]]:
        """Split one asker's score of one item, less the bias, into terms that add up to it.

        Returns
        -------
        own : dict
            The term of each part that is the asker's own.
        of_history : dict
            For `TEXT` and `BEHAVIOUR`, a term for each entry of the asker's history.
        """
        weights, target = self.weights.parts, self.items[item]
        own = {
            name: weights[name] * float(vectors[0] @ target[self.columns[block]])
            for name, block, vectors in self._own_parts(asker)
        }
        wanted = {block: target[self.columns[block]] for block in (TEXT, BEHAVIOUR)}
        spectrum = np.zeros(len(wanted[BEHAVIOUR]))
        for name, cut in _behaviour_cuts(len(spectrum)).items():
            spectrum[:cut] += weights[name]
        of_history = {}
        for block, weight in ((TEXT, weights[HISTORY_TEXT]), (BEHAVIOUR, spectrum)):
            terms = self._terms(block, asker.history.indices)
            scale = inverse_lengths(terms.sum(axis=0, keepdims=True))
            of_history[block] = scale * (terms @ (weight * wanted[block]))
        return own, of_history

    def _own_parts(self, askers: Askers) -> Iterator[QueryPart]:
        yield QueryPart(NETWORK, NETWORK, askers.network)
        if askers.text.size:
            yield QueryPart(OWN_TEXT, TEXT, askers.text)
        if askers.behaviour.size:
            yield QueryPart(OWN_BEHAVIOUR, BEHAVIOUR, askers.behaviour)

    def _terms(self, block: str, rows: np.ndarray) -> np.ndarray:
        """What some destinations add to the histories that hold them."""
        vectors = self.unscaled(block, rows)
        if block == BEHAVIOUR:
            vectors *= self._damping[rows, None].astype(np.float32)
        return vectors

    def _sums(self, history: sparse.csr_array, block: str) -> np.ndarray:
        rows, columns = np.unique(history.indices, return_inverse=True)
        entries = history.data, columns, history.indptr
        among = sparse.csr_array(entries, (history.shape[0], len(rows)))
        return np.asarray(among @ self._terms(block, rows))
