"""Skip-gram on random walks: one trainer behind three kinds of walk."""

from dataclasses import KW_ONLY
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field
from typing_extensions import Self

from pgl_hin.embedding.base import Embedding
from pgl_hin.graph import as_graph
from pgl_hin.runtime import report
from pgl_hin.sampling.walks import MetaPathWalks, Node2VecWalks, UniformWalks, Walks
from pgl_hin.settings import Count, Positive, Share, settings


@settings
class SkipGram(Embedding, Walks):
    """For a node v, a node c in its window and negatives u drawn by count^0.75, maximises

        log sigmoid(in_v . out_c) + sum_u log sigmoid(-in_v . out_u).

    `embeddings_` is `in + out`, which classifies and clusters better than either table. The other
    results are `context_` (`out`), `visits_` (occurrences in the corpus) and `loss_` (the mean
    loss per pair at up to 100 points of the run).
    """

    saved_arrays: ClassVar[tuple[str, ...]] = (*Embedding.saved_arrays, "context_", "visits_")
    saved_values: ClassVar[tuple[str, ...]] = ("loss_", "walk_times_")

    _: KW_ONLY
    embed_size: Count = 128
    """The width of the vectors."""
    win_size: Annotated[int, Field(ge=1, le=1000)] = 7
    """The window's radius is drawn from 1 to this."""
    neg_num: Annotated[int, Field(ge=1, le=1000)] = 5
    """Negatives per pair."""
    subsample: Share = 0.0
    """Thin out nodes that make up more than this share of the corpus, as word2vec does."""
    epochs: Count = 1
    """Passes, each over new walks."""
    lr: Positive = 0.025
    """The first SGD rate; it falls linearly over the whole run."""
    typed_negatives: bool = False
    """Draw negatives from the type of the predicted node (metapath2vec++)."""
    verbose: bool = True
    """Show progress and unreached nodes on standard error."""

    def fit(self, graph: Any) -> Self:
        """Train on a `HeteroGraph`, a PGL graph or a NetworkX graph."""
        from pgl_hin.embedding.trainer import train

        graph = as_graph(graph).copy()
        walker = self.walker(graph)
        tables = train(walker, self)

        def by_type(array: np.ndarray) -> dict[str, np.ndarray]:
            return {node_type: array[graph.span(node_type)] for node_type in walker.node_types}

        self.graph_, self.loss_, self.walk_times_ = graph, tables.losses, walker.walk_times
        self.reached_, self.visits_ = by_type(tables.trained), by_type(tables.visits)
        self.context_ = by_type(tables.outputs[:, : self.embed_size])
        self.embeddings_ = by_type(tables.inputs[:, : self.embed_size])
        for node_type, vectors in self.embeddings_.items():
            vectors += self.context_[node_type]
        self._report_unreached()
        return self

    def training_summary(self) -> dict[str, Any]:
        tokens = sum(int(visits.sum()) for visits in self.visits_.values())
        own = {
            "loss": float(np.mean(self.loss_[-5:])),
            "walk_times": self.walk_times_,
            "tokens": tokens,
        }
        return own | super().training_summary()

    def _report_unreached(self) -> None:
        for node_type, nodes in self.graph_.nodes.items():
            if node_type not in self.reached_:
                message = (
                    f"{node_type}: not in the corpus, so its {len(nodes):,} nodes have no vectors."
                )
                report(message, self.verbose)
            elif len(rows := np.flatnonzero(~self.reached_[node_type])):
                examples = ", ".join(map(repr, nodes.ids.take(rows[:3]).to_pylist()))
                report(
                    f"{node_type}: no walk reached {len(rows):,} of {len(nodes):,} nodes (such as "
                    f"{examples}). Their vectors are zero, and searches and scores leave them out.",
                    self.verbose,
                )


@settings
class MetaPath2Vec(SkipGram, MetaPathWalks):
    """Skip-gram on walks that repeat a meta-path (Dong, Chawla and Swami, KDD 2017).

    >>> from pgl_hin import HeteroGraph
    >>> users, items = ["ann", "ann", "bo", "bo", "cy"], ["tea", "cup", "tea", "cup", "saw"]
    >>> g = HeteroGraph.from_edges({("user", "item"): (users, items)})
    >>> model = MetaPath2Vec("user-item-user", embed_size=16, verbose=False).fit(g)
    >>> model.most_similar(["ann"], k=1)[0].tolist()
    [['bo']]
    """

    name: ClassVar[str] = "metapath2vec"


@settings
class DeepWalk(SkipGram, UniformWalks):
    """Skip-gram on uniform walks over all relations (Perozzi, Al-Rfou and Skiena, KDD 2014).

    >>> from pgl_hin import HeteroGraph
    >>> g = HeteroGraph.from_edges({("page", "page"): ([1, 2, 3], [2, 3, 1])})
    >>> DeepWalk(embed_size=16, verbose=False).fit(g).embeddings_["page"].shape
    (3, 16)
    """

    name: ClassVar[str] = "deepwalk"


@settings
class Node2Vec(SkipGram, Node2VecWalks):
    """Skip-gram on second-order walks (Grover and Leskovec, KDD 2016).

    After t -> v, the edge (v, x) weighs 1/p if x is t, 1 if x neighbours t, and 1/q otherwise.

    >>> from pgl_hin import HeteroGraph
    >>> g = HeteroGraph.from_edges({("page", "page"): ([1, 2, 3], [2, 3, 1])})
    >>> Node2Vec(p=0.25, q=4, embed_size=16, verbose=False).fit(g).reached_["page"].tolist()
    [True, True, True]
    """

    name: ClassVar[str] = "node2vec"
