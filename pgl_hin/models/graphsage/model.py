"""GraphSage: id vectors and features, passed along the graph and trained to predict links."""

import copy
from collections.abc import Sequence
from dataclasses import KW_ONLY, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import numpy as np
from pydantic import Field
from typing_extensions import Self

from pgl_hin.base import Checkpoints, Embedding
from pgl_hin.base.scores import Factors, Scores, cosines, unit_rows
from pgl_hin.base.visitors import Reasons, Visitors
from pgl_hin.core import storage
from pgl_hin.core.errors import BadInputError, unknown
from pgl_hin.core.runtime import prepare_paddle
from pgl_hin.core.settings import (
    Count,
    OneOrMore,
    Positive,
    RelationSpec,
    group_of,
    including,
    keys_of,
    settings,
)
from pgl_hin.features import NodeEncoder, fit_encoders
from pgl_hin.features.encoder import forgetting_absent
from pgl_hin.graph import GraphLike, HeteroGraph, as_graph
from pgl_hin.models.graphsage.defaults import (
    default_batch_size,
    default_rate,
    default_temperature,
    has_pairs,
)
from pgl_hin.models.graphsage.scores import WithBonus, other_links, with_other_links
from pgl_hin.models.graphsage.settings import Architecture
from pgl_hin.sampling.walks import MetaPaths, MetaPathWalks
from pgl_hin.training.link_pairs import Linking, LinkPairs, log_popularity
from pgl_hin.training.network import TrainedNetwork, computing
from pgl_hin.training.settings import Epochs, Training

if TYPE_CHECKING:
    from pgl_hin.models.graphsage.network import GraphSageNetwork

_ENCODERS = "encoders.json"
_MOST_EPOCHS, _EPOCHS_WITHOUT_VALIDATION = 300, 20


@settings
@including(Architecture, Linking, Training)
class GraphSage(Embedding):
    """A graph neural network that learns to predict edges: LightGCN, GraphSAGE, GAT, GIN or GATNE.

    A node's input is its id vector plus its projected features. Every vector has length 1. A link's
    score is the cosine of its two vectors, plus a weight times its destination's log popularity.
    Any number of threads may query a trained model, and queries do not need Paddle.

    Parameters
    ----------
    layer : {"lightgcn", "sage", "gat", "gin"}
        The convolution.
    relation : tuple of str, optional
        The edges to predict. By default, those of every relation.
    combine : {"sum", "gatne"}
        With "gatne", each predicted relation gets vectors of its own.
    samples : list of int, optional
        Train on so many sampled neighbours at each hop, instead of the whole graph.
    meta_path : str, optional
        Train on pairs from walks, instead of edges. docs/config.md lists the other keywords.

    Attributes
    ----------
    relations_ : list of list of str
        The relations that the model predicts.
    popularity_weights_ : list of float
        For each of them, the weight of log popularity in a link score.
    link_weights_ : list of dict
        For each of them, what a link of each other relation adds to its pair's score.
    history_ : dict
        Each epoch's `loss` and `validation` score.

    Example
    -------
    >>> import pgl_hin as hin
    >>> users, items = ["ann", "ann", "bo", "cy", "cy"], ["tea", "cup", "tea", "saw", "axe"]
    >>> g = hin.HeteroGraph.from_edges({("user", "item"): (users, items)})
    >>> model = hin.GraphSage(layer="lightgcn", verbose=False).fit(g)
    >>> hin.Recommender(model).recommend(["bo"], k=1)[0].tolist()
    [['cup']]
    """

    name: ClassVar[str] = "graphsage"
    unreached_problem: ClassVar[str] = "has no edge and no feature, so it has no vector"
    saved_tables: ClassVar[tuple[str, ...]] = ("relation_vectors_",)
    saved_values: ClassVar[tuple[str, ...]] = (
        "history_",
        "relations_",
        "popularity_weights_",
        "link_weights_",
        "temperatures_",
    )

    _: KW_ONLY
    relation: RelationSpec | None = None
    """The edges to predict, as `[src, dst]` or `[src, name, dst]`. By default, every relation."""
    features: OneOrMore[str] | None = None
    """The feature matrices to read, where a type has several."""
    attributes: OneOrMore[str] | None = None
    """The attributes to read. By default, all."""
    use_features: bool = True
    """Whether features, attributes and the words of texts are part of a node's input."""
    use_other_links: bool = True
    """Whether a link of another relation, such as a view, may add to its pair's score."""
    meta_path: MetaPaths | None = None
    """Learn from nodes that are near each other in walks along these paths, instead of edges."""
    walk_len: Annotated[int, Field(ge=2, le=1000)] = 4
    """Nodes in a walk."""
    walk_times: Count = 10
    """Walks from each start in an epoch."""
    win_size: Annotated[int, Field(ge=1, le=1000)] = 3
    """How many steps apart the two nodes of a pair may be in a walk."""
    temperature: Positive | None = None
    """Divides the scores in the softmax. By default, it follows from each relation's size."""
    batch_size: Count | None = None
    """Pairs per step, over all ranks. By default, a 32nd of them."""
    epochs: Epochs | None = None
    """Passes over the pairs. By default, as many as improve the validation score."""
    patience: Count | None = 8
    lr: Positive | None = None
    """The ids' peak rate, by default 0.02 to 0.05. Features get 0.3 of it, and layers a tenth."""

    def __post_init__(self) -> None:
        group_of(self, Architecture)
        self._linking(self.relation, 1).require_negatives()

    def fit(self, graph: GraphLike, checkpoints: Checkpoints | None = None) -> Self:
        """Train on a graph.

        Parameters
        ----------
        graph : HeteroGraph, PGL graph or NetworkX graph
            It is not changed.
        checkpoints : Checkpoints, optional
            Where to keep snapshots, and whether to resume from one.

        Returns
        -------
        GraphSage
            The model itself, with `embeddings_` for every node type.
        """
        whole = self._begin(graph)
        targets = self._targets(whole)
        self.graph_ = targets[0].linking.without_negatives(whole)
        self.relations_ = [list(pairs.relation) for pairs in targets]
        self.temperatures_ = [pairs.linking.temperature for pairs in targets]
        self._encoders = self._fit_encoders(self.graph_) if self.use_features else {}
        lessons = self._lessons(targets)
        validates = any(len(pairs.valid) for pairs in targets)
        batch_size = self.batch_size or default_batch_size([pairs for _, pairs in lessons])
        training = self._training(validates, batch_size)
        with computing(training.device, self.threads):
            from pgl_hin.models.graphsage.fitting import Fitting

            fitting = Fitting(group_of(self, Architecture), targets, self._encoders, self.seed)
            task = fitting.task(lessons, batch_size)
            open_ended = self.epochs is None and validates
            identity = self.identity(whole)
            self.history_ = fitting.run(task, training, open_ended, checkpoints, identity)
            self._trained = TrainedNetwork(self.history_, fitting.network)
            self.popularity_weights_, self.link_weights_ = [], []
            for pairs, judged in zip(targets, task.judged, strict=True):
                links = other_links(pairs.graph, pairs.relation) if self.use_other_links else {}
                popularity, of_links = judged.score_weights(links)
                self.popularity_weights_.append(popularity)
                self.link_weights_.append(of_links)
            self._embed()
        return self

    def applied_to(self, graph: GraphLike) -> Self:
        """Answer for an updated graph, without training again.

        A known node keeps its id vector. A new one has none, and gets its place from its neighbours
        and its features alone.

        Parameters
        ----------
        graph : HeteroGraph, PGL graph or NetworkX graph
            It has the node types, relations and kinds of features of the training graph.

        Returns
        -------
        GraphSage
            A copy with that graph's vectors. This model stays as it is.
        """
        self.require_trained()
        old, new = self.graph_, self._linking(None, 1).without_negatives(as_graph(graph))
        if differing := [*old.nodes.keys() ^ new.nodes, *old.relations.keys() ^ new.relations]:
            raise BadInputError(
                f"Only one of this graph and the training graph has {differing[0]!r}. Give the "
                "same node types and relations, or train again."
            )
        model = copy.copy(self)
        # The weights follow the order of the types and of the relations.
        nodes = {node_type: new.nodes[node_type] for node_type in old.nodes}
        model.graph_ = HeteroGraph(nodes, {key: new.relations[key] for key in old.relations})
        weights = dict(self._trained.weights())
        ids = []
        for node_type, known in old.by_type(weights["ids"]).items():
            rows = old.nodes[node_type].rows_of(nodes[node_type])
            ids.append(np.pad(known, ((0, 1), (0, 0)))[rows])  # Row -1 is the added zeros.
        model._trained = TrainedNetwork(self.history_, weights=weights | {"ids": np.vstack(ids)})
        model._embed()
        return model

    @property
    def network(self) -> "GraphSageNetwork":
        """The trained `paddle.nn.Layer`."""
        self.require_trained()
        return self._trained.layer(self._new_network)

    @property
    def relation_(self) -> list[str] | None:
        """The relation that the model predicts, if it is only one."""
        return self.relations_[0] if len(self.relations_) == 1 else None

    @property
    def loss_(self) -> list[float]:
        """The mean loss of each epoch."""
        return list(self.history_["loss"])

    def link_scores(self, relation: tuple[str, ...]) -> Scores:
        """Cosines. A relation that the model learnt adds popularity, and has its GATNE vectors."""
        src, dst = relation[0], relation[-1]
        sources, items = self.vectors(src), self.vectors(dst)
        learnt = [n for n, own in enumerate(self.relations_) if _overlap(own, relation)]
        if len(learnt) == 1 and len(self.relation_vectors_):
            view = self.graph_.by_type(self.relation_vectors_[learnt[0]])
            sources, items = view[src], view[dst]
        scores = cosines(sources, items, self.reached_[dst])
        if not learnt:
            return scores
        counted = tuple(self.relations_[learnt[0]]) if len(learnt) == 1 else relation
        weight = float(np.mean([self.popularity_weights_[number] for number in learnt]))
        scores = replace(scores, bias=weight * log_popularity(self.graph_.adjacency(counted)))
        link_weights = self.link_weights_[learnt[0]] if len(learnt) == 1 else {}
        return with_other_links(scores, self.graph_, counted, link_weights)

    def _scores_to_imitate(self, relation: tuple[str, ...]) -> Scores:
        scores = self.shared_link_scores(relation)
        return scores.scores if isinstance(scores, WithBonus) else scores

    def visitor_scores(self, relation: tuple[str, ...], visitors: Visitors) -> Scores:
        own, scores = self.shared_link_scores(relation), super().visitor_scores(relation, visitors)
        if not (isinstance(own, WithBonus) and isinstance(scores, Factors)):
            return scores
        return own.for_visitors(scores, visitors.with_own_edges(self.graph_, relation))

    def link_reasons(self, relation: tuple[str, ...], visitor: Visitors, item: int) -> Reasons:
        reasons = super().link_reasons(relation, visitor, item)
        if isinstance(scores := self.visitor_scores(relation, visitor), WithBonus):
            reasons.parts.extend(scores.parts(0, relation[-1], item))
        return reasons

    def training_summary(self) -> dict[str, Any]:
        chosen = {
            "temperatures": self.temperatures_,
            "popularity_weights": self.popularity_weights_,
            "link_weights": self.link_weights_,
        }
        return super().training_summary() | self._trained.summary() | chosen

    def _new_network(self) -> "GraphSageNetwork":
        prepare_paddle()
        from pgl_hin.models.graphsage.encoder import new_network

        architecture = group_of(self, Architecture)
        return new_network(self.graph_, architecture, self._encoders, len(self.relations_))

    def _embed(self) -> None:
        """Compute the vectors from all edges of `graph_`."""
        training = self._training()
        with self._trained.in_use(training.device, self.threads):
            from pgl_hin.models.graphsage.encoder import GraphEncoder

            network = self._trained.layer(self._new_network)
            vectors, reached = GraphEncoder.of(network, self.graph_, self._encoders).all_vectors()
        # A single view is `embeddings_` itself, and is not stored twice.
        self.relation_vectors_ = vectors if len(vectors) > 1 else vectors[:0].copy()
        # The first type is the default in queries.
        node_types = list(dict.fromkeys([self.relations_[0][0], *self.graph_.nodes]))
        self.embeddings_ = self.graph_.by_type(unit_rows(vectors.sum(axis=0)), node_types)
        self.reached_ = self.graph_.by_type(reached, node_types)
        self._report_unreached(training.verbose)

    def _forget_absent(self) -> None:
        self._encoders = forgetting_absent(self._encoders, self.graph_)

    def _write_more(self, folder: Path) -> None:
        self._trained.write(folder)
        storage.write_json(folder / _ENCODERS, {t: e.to_json() for t, e in self._encoders.items()})

    def _read_more(self, folder: Path) -> None:
        self._trained = TrainedNetwork.read(folder, self.history_)
        stored = storage.read_json(folder / _ENCODERS)
        self._encoders = {t: NodeEncoder.from_json(each) for t, each in stored.items()}
        self.device = "auto"  # This machine may lack the device that trained the model.

    def _linking(self, relation: tuple[str, ...] | None, temperature: float) -> Linking:
        values = {key: getattr(self, key) for key in keys_of(Linking)}
        values |= {"relation": relation, "temperature": temperature}
        return Linking(**values)

    def _training(self, validates: bool = True, batch_size: int = 1) -> Training:
        values = {key: getattr(self, key) for key in keys_of(Training)}
        if self.epochs is None:
            values["epochs"] = _MOST_EPOCHS if validates else _EPOCHS_WITHOUT_VALIDATION
        values["lr"] = self.lr or default_rate(batch_size)
        return Training(**values)

    def _fit_encoders(self, graph: HeteroGraph) -> dict[str, NodeEncoder]:
        encoders = fit_encoders(graph, self.features)
        if self.attributes is None:
            return encoders
        present = [name for nodes in graph.nodes.values() for name in nodes.input_attributes]
        for name in self.attributes:
            if name not in present:
                raise unknown("attribute", name, present, "attributes")
        for node_type, encoder in encoders.items():
            chosen = {k: v for k, v in encoder.attributes.items() if k in self.attributes}
            encoders[node_type] = replace(encoder, attributes=chosen)
        return encoders

    def _targets(self, graph: HeteroGraph) -> list[LinkPairs]:
        """The pairs of each relation to predict."""
        linking = self._linking(self.relation, 1)
        relations: list[tuple[str, ...]]
        if self.relation or linking.negative_relation:
            relations = [linking.relation_in(graph)]
        elif not (relations := [key for key in graph.relations if has_pairs(graph, key)]):
            raise BadInputError(
                "The graph has no edge to learn from, since loops and edges of weight zero do not "
                "count. Add some others."
            )
        linkings = [
            self._linking(relation, self.temperature or default_temperature(graph, relation))
            for relation in relations
        ]
        return LinkPairs.together(graph, linkings, self.seed)

    def _lessons(self, targets: list[LinkPairs]) -> list[tuple[int, LinkPairs]]:
        """The pairs to learn from, each with the number of the target whose vectors they train."""
        if self.meta_path is None:
            return [(number, pairs) for number, pairs in enumerate(targets) if len(pairs.train)]
        from pgl_hin.training.link_walks import walk_pairs

        walks = MetaPathWalks(
            self.meta_path,
            walk_len=self.walk_len,
            walk_times=self.walk_times,
            weighted=group_of(self, Architecture).weighted,
            seed=self.seed,
        )
        return walk_pairs(targets, walks, self.win_size)


def _overlap(one: Sequence[str], other: Sequence[str]) -> bool:
    """Whether two relations have the same ends, and the same name if both have one."""
    same_name = len(one) == 2 or len(other) == 2 or one[1] == other[1]
    return same_name and (one[0], one[-1]) == (other[0], other[-1])
