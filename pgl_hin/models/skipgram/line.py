"""Skip-gram on edges drawn by weight: LINE and PTE."""

from dataclasses import KW_ONLY
from typing import TYPE_CHECKING, ClassVar, Literal

from pgl_hin.core.settings import group_of, including, settings
from pgl_hin.graph import HeteroGraph
from pgl_hin.models.skipgram.base import SkipGram
from pgl_hin.models.skipgram.objective import Objective
from pgl_hin.models.skipgram.settings import EdgeSamples

if TYPE_CHECKING:
    from pgl_hin.sampling.corpus import Corpus


@settings
@including(EdgeSamples)
class LINE(SkipGram):
    """An edge's source predicts its destination (Tang et al., WWW 2015).

    Parameters
    ----------
    order : {1, 2}
        First order uses one table, so that neighbours come close. Second order uses two, so that
        nodes with the same neighbours do.
    samples : int, optional
        The number of edges to draw.
    embed_size : int
        The width of the vectors.
    **keywords
        The other settings, which the config reference lists.

    Examples
    --------
    >>> g = HeteroGraph.from_edges({("page", "page"): ([1, 3], [2, 4])})
    >>> LINE(order=1, embed_size=8, verbose=False).fit(g).most_similar([1], k=1)[0].tolist()
    [['2']]
    """

    name: ClassVar[str] = "line"

    _: KW_ONLY
    order: Literal[1, 2] = 2
    """1 brings neighbours close; 2, nodes with the same neighbours."""

    def corpus(self, graph: HeteroGraph) -> "Corpus":
        from pgl_hin.sampling.edges import EdgeDraws

        draws = group_of(self, EdgeSamples).samples
        return EdgeDraws(graph, draws, in_turn=False, seed=self.seed, threads=self.threads)

    def objective(self) -> Objective:
        return Objective(self.neg_num, one_way=True, single_table=self.order == 1)


@settings
@including(EdgeSamples)
class PTE(SkipGram):
    """Second-order LINE over each relation in turn (Tang, Qu and Mei, KDD 2015).

    A small relation is drawn as often as a large one, and negatives have the destination's type.

    Parameters
    ----------
    samples : int, optional
        The number of edges to draw, over all relations.
    embed_size : int
        The width of the vectors.
    **keywords
        The other settings, which the config reference lists.

    Examples
    --------
    >>> g = HeteroGraph.from_edges({("doc", "word"): ([1, 2, 3], ["a", "a", "b"])})
    >>> PTE(embed_size=8, verbose=False).fit(g).most_similar([1], k=1)[0].tolist()
    [['2']]
    """

    name: ClassVar[str] = "pte"

    def corpus(self, graph: HeteroGraph) -> "Corpus":
        from pgl_hin.sampling.edges import EdgeDraws

        draws = group_of(self, EdgeSamples).samples
        return EdgeDraws(graph, draws, in_turn=True, seed=self.seed, threads=self.threads)

    def objective(self) -> Objective:
        return Objective(self.neg_num, typed_negatives=True, one_way=True)
