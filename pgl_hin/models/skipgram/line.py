"""Skip-gram on edges drawn by weight: LINE and PTE."""

from dataclasses import KW_ONLY
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from pgl_hin.core.settings import settings
from pgl_hin.graph import HeteroGraph
from pgl_hin.models.skipgram.base import SkipGram, node_tables, noise_table

if TYPE_CHECKING:
    from pgl_hin.core.compiled.pairs import Sampling
    from pgl_hin.models.skipgram.trainer import Tables, Training
    from pgl_hin.sampling.corpus import Corpus


@settings
class EdgeSkipGram(SkipGram):
    by_relation: ClassVar[bool] = False

    _: KW_ONLY
    samples: Annotated[int, Field(ge=1, lt=2**62)] | None = None
    """Edges to draw. By default 50 per edge and direction, and at least 1,000 per node."""

    def corpus(self, graph: HeteroGraph) -> "Corpus":
        from pgl_hin.sampling.edges import EdgeDraws

        return EdgeDraws(graph, self.samples, self.by_relation, self.seed, self.threads)

    def _pairing(self, graph: HeteroGraph, visits: np.ndarray, noise: np.ndarray) -> "Sampling":
        from pgl_hin.core.compiled.pairs import Sampling

        table = noise_table(graph, noise, typed=self.by_relation)
        return Sampling(1, True, self.neg_num, np.empty(0, np.float32), *table)


@settings
class LINE(EdgeSkipGram):
    """An edge's source predicts its destination (Tang et al., WWW 2015).

    First order uses one table, so that neighbours come close; second order uses two, so that nodes
    with the same neighbours do.

    >>> from pgl_hin import HeteroGraph
    >>> g = HeteroGraph.from_edges({("page", "page"): ([1, 3], [2, 4])})
    >>> LINE(order=1, embed_size=8, verbose=False).fit(g).most_similar([1], k=1)[0].tolist()
    [['2']]
    """

    name: ClassVar[str] = "line"

    _: KW_ONLY
    order: Literal[1, 2] = 2
    """1 brings neighbours close; 2, nodes with the same neighbours."""

    def _new_tables(self, corpus: "Corpus", visits: np.ndarray, random: Any) -> list["Tables"]:
        return [node_tables(corpus, visits, random, self.embed_size, single=self.order == 1)]

    def _collect(self, training: "Training") -> None:
        if self.order == 2:
            return super()._collect(training)
        self._collect_counts(training)
        vectors = training.tables[0].inputs[:, : self.embed_size]
        self.embeddings_ = self.context_ = self._by_type(vectors, training)
        return None

    def _inputs(self, node_type: str, rows: np.ndarray) -> np.ndarray:
        return (
            self.embeddings_[node_type][rows]
            if self.order == 1
            else super()._inputs(node_type, rows)
        )


@settings
class PTE(EdgeSkipGram):
    """Second-order LINE over each relation in turn (Tang, Qu and Mei, KDD 2015).

    A small relation is drawn as often as a large one, and negatives have the destination's type.

    >>> from pgl_hin import HeteroGraph
    >>> g = HeteroGraph.from_edges({("doc", "word"): ([1, 2, 3], ["a", "a", "b"])})
    >>> PTE(embed_size=8, verbose=False).fit(g).most_similar([1], k=1)[0].tolist()
    [['2']]
    """

    name: ClassVar[str] = "pte"
    by_relation: ClassVar[bool] = True
