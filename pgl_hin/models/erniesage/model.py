"""ERNIESage: vectors from texts and neighbourhoods, trained to predict links."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import ClassVar

import numpy as np
from scipy import sparse
from typing_extensions import Self

from pgl_hin.base import Checkpoints, Embedding
from pgl_hin.base.run_folder import StoredModel
from pgl_hin.base.scores import Scores, cosines
from pgl_hin.base.visitors import Reasons, Visitors
from pgl_hin.base.zero_weights import has_positive_edge
from pgl_hin.core import storage
from pgl_hin.core.settings import build, group_of, including, settings, values_of
from pgl_hin.core.storage import JsonObject
from pgl_hin.graph import GraphLike, HeteroGraph, as_graph
from pgl_hin.linalg.whitening import whiten
from pgl_hin.models.erniesage.base import TextModel
from pgl_hin.models.erniesage.behaviour import behaviour_vectors, rank_for
from pgl_hin.models.erniesage.blend import NETWORK, POPULARITY, Blend, Weights, ones_of
from pgl_hin.models.erniesage.settings import TextSettings
from pgl_hin.models.erniesage.visitors import askers_of, link_reasons, search_reasons, search_scores
from pgl_hin.text.backbone import TextRole
from pgl_hin.training.link_pairs import Linking, LinkPairs, log_popularity
from pgl_hin.training.settings import Training

_BLEND_FILES = ("whitening.npy", "blend_items.npy", "source_texts.npy")


@settings
@including(Linking)
class ERNIESage(TextModel, Embedding):
    """Vectors from each node's text and its neighbours', trained so that linked nodes are close.

    The edge that a step predicts is kept out of both neighbourhoods, and a source's true partners
    are never its negatives. Every vector has length 1.

    A link's score joins the cosine of its two vectors with the texts of all the source's items,
    with what the edges themselves say, and with popularity. `weights_` has the weight of each.

    Example
    -------
    >>> import pgl_hin as hin
    >>> g = hin.HeteroGraph.from_edges({("query", "item"): (["cup", "couch"], ["mug", "sofa"])})
    >>> model = ERNIESage(ernie_name="sentence-transformers/all-MiniLM-L6-v2", missing_text="id")
    >>> hin.Recommender(model.fit(g)).for_text("a tea cup", k=1)[0].tolist()  # doctest: +SKIP
    [['mug']]
    """

    name: ClassVar[str] = "erniesage"
    saved_values: ClassVar[tuple[str, ...]] = ("history_", "chosen_", "relation_", "weights_")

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
        self.chosen_ = {}
        if relation:
            linking = build(Linking, values_of(linking) | {"relation": relation}, "")
        pairs = LinkPairs(whole, linking, self.seed)
        if self._uses_behaviour():
            pairs.withhold_destinations(self.seed)
        self.graph_, self.relation_ = linking.without_negatives(whole), list(pairs.relation)
        with self._fitting():
            from pgl_hin.training.links import LinkTask

            text_graph = self._start(self.graph_)
            text_graph.use_edges_of(pairs.graph)
            task = LinkTask(
                text_graph,
                pairs,
                batch_size=self._group(TextSettings).batch_size,
                seed=self.seed,
                rough_popularity=self._uses_behaviour(),
            )
            run = self.identity(whole) | {"edges": self.relation_}
            self._train(text_graph, task, checkpoints, run)
            texts, self._blend = None, None
            if self._uses_behaviour():
                self._whitening = text_graph.whitening()
                texts = text_graph.whitened(self._ends(), self._whitening)
                weights = self._weighed(pairs, text_graph.embed_all(self._ends()), texts)
            else:
                weights = Weights({NETWORK: 1.0, POPULARITY: task.popularity_weight()})
            self.weights_ = asdict(weights)
            text_graph.use_edges_of(self.graph_)
            self._keep(text_graph.embed_all(self._node_types(), self._group(Training).verbose))
            if texts is not None:
                self._blend = self._blended(self._edges(), self.embeddings_, texts, weights)
        return self

    def applied_to(self, graph: GraphLike) -> Self:
        """Answer for an updated graph, without training again.

        Only the nodes whose texts or neighbours have changed are encoded again. The behaviour is
        taken afresh from the new edges, and keeps its weights.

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
            old, text_graph = self._text_graph(self.graph_), self._text_graph(model.graph_)
            verbose = self._group(Training).verbose
            model._keep(text_graph.embed_all(model._node_types(), verbose, (old, self.embeddings_)))
            if self._blend is not None:
                earlier = old, self._blend.texts_by_type(self.relation_[0], self.relation_[-1])
                texts = text_graph.whitened(self._ends(), self._whitening, earlier)
                weights = self._blend.weights
                model._blend = self._blended(model._edges(), model.embeddings_, texts, weights)
        return model

    def link_scores(self, relation: tuple[str, ...]) -> Scores:
        """The joined score for the relation that the model learnt, and cosines for any other."""
        if blend := self._blend_for(relation):
            return blend.factors
        src, dst = relation[0], relation[-1]
        scores = cosines(self.vectors(src), self.vectors(dst), self.reached_[dst])
        weight = self.weights_["parts"][POPULARITY]
        if not (weight and self._is_learnt(relation)):
            return scores
        return replace(scores, bias=weight * log_popularity(self._edges()))

    @property
    def reads_text(self) -> bool:
        return not self._group(TextSettings).text_vectors

    def personal_rows(self, relation: tuple[str, ...]) -> np.ndarray:
        """Of a source without any edge or text, the joined score knows nothing."""
        if (blend := self._blend_for(relation)) is None:
            return super().personal_rows(relation)
        return np.asarray(has_positive_edge(self.graph_, relation[0]) | blend.source_has_text)

    def visitor_scores(self, relation: tuple[str, ...], visitors: Visitors) -> Scores:
        """A history is scored as a source's edges are, and a text by cosines."""
        if (blend := self._blend_answering(relation, visitors)) is None:
            return super().visitor_scores(relation, visitors)
        askers = askers_of(blend, visitors)
        if not visitors.has_text:
            return blend.factors.asked_by(blend.queries(askers))
        reader = self._kept("reader", self._reader)
        role: TextRole = "query" if self._query_type() else "default"
        vectors = reader.encode([text or "" for text in visitors.texts], role, threads=self.threads)
        return search_scores(blend, whiten(vectors, self._whitening), askers)

    def link_reasons(self, relation: tuple[str, ...], visitor: Visitors, item: int) -> Reasons:
        """The parts of the joined score, which add up to it."""
        if (blend := self._blend_answering(relation, visitor)) is None:
            return super().link_reasons(relation, visitor, item)
        if visitor.has_text:
            return search_reasons(self.visitor_scores(relation, visitor), item)
        return link_reasons(blend, askers_of(blend, visitor), item, relation[-1])

    def training_summary(self) -> JsonObject:
        return super().training_summary() | {"weights": self.weights_}

    def _is_learnt(self, relation: tuple[str, ...]) -> bool:
        own = self.relation_
        same_name = len(relation) == 2 or len(own) == 2 or relation[1] == own[1]
        return same_name and (relation[0], relation[-1]) == (own[0], own[-1])

    def _blend_for(self, relation: tuple[str, ...]) -> Blend | None:
        self.require_trained()
        return self._blend if self._is_learnt(relation) else None

    def _blend_answering(self, relation: tuple[str, ...], visitors: Visitors) -> Blend | None:
        """The network answers a text if its sources had texts, since it has then learnt how."""
        blend = self._blend_for(relation)
        if blend is None or not visitors.has_text:
            return blend
        self._require_backbone()
        return blend if blend.answers_searches else None

    def _ends(self) -> list[str]:
        return list(dict.fromkeys([self.relation_[0], self.relation_[-1]]))

    def _edges(self) -> sparse.csr_array:
        return ones_of(self.graph_.adjacency(tuple(self.relation_)))

    def _blended(
        self,
        edges: sparse.csr_array,
        vectors: Mapping[str, np.ndarray],
        texts: Mapping[str, np.ndarray],
        weights: Weights,
    ) -> Blend:
        """The joined score for some edges, from each type's network and text vectors."""
        src, dst = self.relation_[0], self.relation_[-1]
        width = max((each.shape[1] for each in texts.values()), default=0)
        own = texts[dst] if dst in texts else np.zeros((edges.shape[1], width), np.float32)
        behaviour = behaviour_vectors(edges, own, self.chosen_["rank"], self.seed, self.threads)
        items = np.hstack([vectors[dst], own, behaviour])
        source_texts = texts[src] if src in texts and src != dst else own[:0].copy()
        blend = Blend(edges, items, vectors[src], source_texts, src == dst, weights)
        blend.scale_new_items()
        return blend

    def _weighed(
        self, pairs: LinkPairs, vectors: Mapping[str, np.ndarray], texts: Mapping[str, np.ndarray]
    ) -> Weights:
        """The weights of the joined score. `vectors` must know nothing of the held-out pairs."""
        from pgl_hin.models.erniesage.weighing import fit_weights

        edges, popularity = ones_of(pairs.edges), pairs.linking.popularity_weight
        self.chosen_["rank"] = rank_for(edges)
        usual = Weights.usual(self.chosen_["rank"], pairs.same_type)
        if popularity is not None:
            usual.parts[POPULARITY] = popularity
        if not len(pairs.valid):
            return usual
        blend = self._blended(edges, vectors, texts, usual)
        return fit_weights(blend, pairs, popularity, self.seed, self.threads)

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

    def _write_more(self, folder: Path) -> None:
        super()._write_more(folder)
        if self._blend is not None:
            arrays = self._whitening, self._blend.items, self._blend.source_texts
            for name, array in zip(_BLEND_FILES, arrays, strict=True):
                np.save(folder / name, array)

    def _read_more(self, folder: Path) -> None:
        super()._read_more(folder)
        self._blend = None
        if self._uses_behaviour():
            self._whitening, items, texts = (storage.map_array(folder / n) for n in _BLEND_FILES)
            src, dst, edges = self.relation_[0], self.relation_[-1], self._edges()
            if len(items) != edges.shape[1]:
                raise ValueError(f"the link score does not fit the {dst} nodes")
            weights = Weights(**self.weights_)
            self._blend = Blend(edges, items, self.embeddings_[src], texts, src == dst, weights)

    @classmethod
    def _migrate(cls, stored: StoredModel) -> None:
        """Version 1 ranked by the plain cosine."""
        super()._migrate(stored)
        stored.results["weights_"] = asdict(Weights({NETWORK: 1.0, POPULARITY: 0.0}))
