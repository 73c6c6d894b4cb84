"""ERNIESage: vectors from texts and neighbourhoods, trained to predict links."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np
from typing_extensions import Self

from pgl_hin.base import Checkpoints, Embedding
from pgl_hin.base.run_folder import StoredModel
from pgl_hin.base.scores import Scores, cosines
from pgl_hin.core.settings import build, group_of, including, settings, values_of
from pgl_hin.core.storage import JsonObject
from pgl_hin.graph import GraphLike, HeteroGraph, as_graph
from pgl_hin.models.erniesage.base import TextModel
from pgl_hin.models.erniesage.settings import TextSettings
from pgl_hin.training.link_pairs import Linking, LinkPairs, log_popularity
from pgl_hin.training.settings import Training


@settings
@including(Linking)
class ERNIESage(TextModel, Embedding):
    """Vectors from each node's text and its neighbours', trained so that linked nodes are close.

    The edge that a step predicts is kept out of both neighbourhoods, and a source's true partners
    are never its negatives. Every vector has length 1. A link's score is the cosine of its two
    vectors, plus `popularity_weight_` times the log popularity of its destination.

    Example
    -------
    >>> import pgl_hin as hin
    >>> g = hin.HeteroGraph.from_edges({("query", "item"): (["cup", "couch"], ["mug", "sofa"])})
    >>> model = ERNIESage(ernie_name="sentence-transformers/all-MiniLM-L6-v2", missing_text="id")
    >>> hin.Recommender(model.fit(g)).for_text("a tea cup", k=1)[0].tolist()  # doctest: +SKIP
    [['mug']]
    """

    name: ClassVar[str] = "erniesage"
    saved_values: ClassVar[tuple[str, ...]] = ("history_", "relation_", "popularity_weight_")

    def __post_init__(self) -> None:
        super().__post_init__()
        group_of(self, Linking).require_negatives()

    def fit(
        self,
        graph: GraphLike,
        checkpoints: Checkpoints | None = None,
        *,
        relation: str | Sequence[str] | None = None,
    ) -> Self:
        """Train on the edges of one relation.

        Parameters
        ----------
        graph
            A `HeteroGraph` or a PGL graph, some of whose nodes have text.
        checkpoints
            Where to keep snapshots, and whether to resume from one.
        relation
            The edges to predict, in place of the `relation` setting.

        Returns
        -------
        The model itself, with `embeddings_` for every node type.
        """
        whole, linking = self._begin(graph), group_of(self, Linking)
        if relation:
            linking = build(Linking, values_of(linking) | {"relation": relation}, "")
        pairs = LinkPairs(whole, linking, self.seed)
        self.graph_, self.relation_ = linking.without_negatives(whole), list(pairs.relation)
        with self._fitting():
            from pgl_hin.training.links import LinkTask

            text_graph = self._start(self.graph_)
            text_graph.use_edges_of(pairs.graph)
            batch_size = group_of(self, TextSettings).batch_size
            task = LinkTask(text_graph, pairs, batch_size=batch_size, seed=self.seed)
            run = self.identity(whole) | {"edges": self.relation_}
            self._train(text_graph, task, checkpoints, run)
            self.popularity_weight_ = task.popularity_weight()
            text_graph.use_edges_of(self.graph_)
            self._keep(text_graph.embed_all(self._node_types(), group_of(self, Training).verbose))
        return self

    def applied_to(self, graph: GraphLike) -> Self:
        """Answer for an updated graph, without training again.

        Only the nodes whose texts or neighbours have changed are encoded again.

        Parameters
        ----------
        graph
            The graph with its new nodes, texts and edges.

        Returns
        -------
        A copy of the model with that graph's vectors. This model stays as it is.
        """
        with self._in_use():
            model = copy.copy(self)
            model.graph_ = group_of(self, Linking).without_negatives(as_graph(graph).copy())
            earlier = self._text_graph(self.graph_), self.embeddings_
            text_graph, verbose = self._text_graph(model.graph_), group_of(self, Training).verbose
            model._keep(text_graph.embed_all(model._node_types(), verbose, earlier))
        return model

    def link_scores(self, relation: tuple[str, ...]) -> Scores:
        """Cosines. For the relation that the model learnt, popularity counts too."""
        src, dst = relation[0], relation[-1]
        scores = cosines(self.vectors(src), self.vectors(dst), self.reached_[dst])
        own = tuple(self.relation_)
        same_name = len(relation) == 2 or len(own) == 2 or relation[1] == own[1]
        if not (self.popularity_weight_ and same_name and (src, dst) == (own[0], own[-1])):
            return scores
        popularity = log_popularity(self.graph_.adjacency(own))
        return replace(scores, bias=self.popularity_weight_ * popularity)

    def training_summary(self) -> JsonObject:
        return super().training_summary() | {"popularity_weight": self.popularity_weight_}

    def _untrained(self, graph: HeteroGraph, **changed: object) -> Self:
        # The relation may have been given to `fit` alone.
        return super()._untrained(graph, relation=self.relation_, **changed)

    def _query_type(self) -> str | None:
        src, dst = self.relation_[0], self.relation_[-1]
        return src if src != dst else None

    def _node_types(self) -> list[str]:
        """The relation's source comes first, since the first type is the default in queries."""
        return list(dict.fromkeys([self.relation_[0], *self.graph_.nodes]))

    def _keep(self, embeddings: dict[str, np.ndarray]) -> None:
        self.embeddings_ = embeddings
        self.reached_ = {t: np.ones(len(vectors), bool) for t, vectors in embeddings.items()}

    @classmethod
    def _migrate(cls, stored: StoredModel) -> None:
        """Version 1 ranked by the plain cosine."""
        super()._migrate(stored)
        stored.results.setdefault("popularity_weight_", 0.0)
