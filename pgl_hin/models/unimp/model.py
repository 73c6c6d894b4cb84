"""UniMP as an estimator."""

import copy
from collections.abc import Sequence
from dataclasses import KW_ONLY, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar

import numpy as np
from pydantic import Field
from typing_extensions import Self

from pgl_hin.base import Checkpoints, Classifier
from pgl_hin.base.labeller import TRAIN, VALID, GivenLabels
from pgl_hin.base.run_folder import StoredModel
from pgl_hin.core import storage
from pgl_hin.core.runtime import require_memory, serial_blas
from pgl_hin.core.settings import (
    Count,
    FanOuts,
    OneOrMore,
    Positive,
    Share,
    group_of,
    including,
    keys_of,
    settings,
)
from pgl_hin.core.storage import FORMAT_VERSION, JsonObject
from pgl_hin.evaluation.node_splits import split_for
from pgl_hin.evaluation.thresholds import choose_thresholds
from pgl_hin.features.directions import Direction, directions_from_json, directions_of
from pgl_hin.features.encoder import forgetting_absent
from pgl_hin.features.paths import Propagator
from pgl_hin.graph import GraphLike, HeteroGraph, as_graph
from pgl_hin.linalg.logistic import probabilities_of
from pgl_hin.models.unimp import version1
from pgl_hin.models.unimp.filling import FILLED, Filling, without_filled
from pgl_hin.models.unimp.linear import LinearModel
from pgl_hin.models.unimp.node_inputs import NodeInputs
from pgl_hin.models.unimp.propagation import RANK, steps_against
from pgl_hin.training.network import History, TrainedNetwork, computing
from pgl_hin.training.settings import Epochs, Training

if TYPE_CHECKING:
    from pgl_hin.models.unimp.encoder import GraphEncoder
    from pgl_hin.models.unimp.network import UniMPNetwork
    from pgl_hin.sampling.neighbours import FanOut
    from pgl_hin.training.labels import LabelTask

_TABLES_PER_LAYER, _TABLES_TO_PROPAGATE, _TABLES_TO_VOTE = 7, 2, 7
_GPU_TABLES_PER_LAYER, _GPU_NUMBERS_PER_EDGE = 16, 12
_STEPS = "steps.json"
_DEFAULT_LAYERS = 2
_PLACE_SIZE = 64
_MOST_EPOCHS = 2000
_AVERAGING = 0.9


@settings
@including(Training, Filling)
class UniMP(Classifier):
    """A graph transformer that reads features and some labels (Shi et al., IJCAI 2021).

    Each step hides some training labels and predicts them from the rest. Prediction shows all
    training labels, and never a validation or test label. The network corrects a linear model of
    what lies along each node's meta-paths, so a few labels are enough.

    Attributes
    ----------
    history_ : dict
        The `loss` and the `validation` score of each epoch. The score is 1 less the Brier score.
    thresholds_ : list of float or None
        With several labels per node, the probability that each class must pass.

    Examples
    --------
    >>> from pgl_hin import HeteroGraph
    >>> links = {("page", "page"): ([0, 1, 3, 4], [1, 2, 4, 5])}
    >>> g = HeteroGraph.from_edges(links, nodes={"page": range(6)})
    >>> g.set_features("page", range(6), [[0], [0], [0], [1], [1], [1]])
    >>> labels = {"page": {0: "news", 1: "news", 3: "shop", 4: "shop"}}
    >>> UniMP(verbose=False).fit(g, labels=labels).labels_["page"].tolist()
    ['news', 'news', 'news', 'shop', 'shop', 'shop']
    """

    name: ClassVar[str] = "unimp"
    derived_features: ClassVar[tuple[str, ...]] = (FILLED,)
    saved_values: ClassVar[tuple[str, ...]] = (
        *Classifier.saved_values,
        "text_version_",
        "history_",
        "schema_",
        "thresholds_",
    )

    _: KW_ONLY
    features: OneOrMore[str] | None = None
    """The node features to read, by name. Needed where a type has several, as PGL graphs do."""
    num_layers: Annotated[int, Field(ge=1, le=64)] | None = None
    """Graph transformer layers. By default 2, or as many as `samples` lists."""
    hidden_size: Annotated[int, Field(ge=1, le=8192)] = 32
    """The width of each head."""
    num_heads: Annotated[int, Field(ge=1, le=256)] = 2
    """Attention heads."""
    relation_attention: bool = True
    """Attend within each relation and then across them, so that a large one drowns no other."""
    reverse_messages: bool = True
    """Also send messages against a directed relation, as a relation of their own."""
    propagated_size: Annotated[int, Field(ge=0, le=2048)] = 256
    """Input columns that sum up what lies along the meta-paths from a node. 0 turns them off."""
    dropout: Share = 0.5
    """On words and categories, and on each layer's input."""
    attention_dropout: Share = 0.0
    """On the attention weights."""
    label_rate: Share = 0.5
    """The share of the training labels left visible in a step. 0 turns label input off."""
    samples: FanOuts | None = None
    """For each layer, neighbours per relation or `{relation: count}`. By default, all."""
    batch_size: Count = 1024
    """With `samples`, training nodes per step over all ranks together."""
    epochs: Epochs | None = None
    """Passes over the training data. By default, until the validation score has converged."""
    lr: Positive = 0.01
    """AdamW's rate at its peak. Where `epochs` is given, it then falls linearly to a tenth."""

    def __post_init__(self) -> None:
        if self.samples and self.num_layers and len(self.samples) not in (1, self.num_layers):
            raise ValueError(
                f"samples needs one entry, or one for each of {self.num_layers} layers"
            )

    def fan_outs(self) -> Sequence["FanOut"]:
        """For each layer, from the last one back, how many neighbours it reads. -1 is all."""
        given = self.samples or [-1]
        return given if len(given) > 1 else given * (self.num_layers or _DEFAULT_LAYERS)

    def fit(
        self,
        graph: GraphLike,
        checkpoints: Checkpoints | None = None,
        *,
        labels: GivenLabels | None = None,
    ) -> Self:
        (node_type,) = self._take_split(split_for(self, self._begin(graph), labels))
        run, training = self.identity(self.graph_), self._training(node_type)
        self._check_room(node_type)
        with computing(training.device, self.threads):
            import paddle

            from pgl_hin.training.loop import Loop, Stage

            self._check_gpu_room()
            self.text_version_ = FORMAT_VERSION
            group_of(self, Filling).fill(self.graph_, node_type, training, checkpoints, run)
            # Principal axes are sensitive to rounding, which varies with BLAS's threads, and a
            # resumed run must find the same axes.
            with serial_blas():
                propagated, held_out = self._fit_inputs(node_type)
            paddle.seed(self.seed % 2**31)
            network = self._new_network()
            encoder = self._encoder(network, node_type, propagated)
            del propagated  # Only the encoder holds it now, and can free it.
            encoder.held_out = held_out
            open_ended = self.epochs is None and VALID in self.roles_[node_type]
            loop = Loop(
                self._task(encoder, node_type),
                training,
                [(network.parameters(), self.lr)],
                [Stage("Training", training.epochs, until_converged=open_ended)],
                _AVERAGING,
            )
            self.history_: History = loop.run(checkpoints, run)
            self._trained = TrainedNetwork(self.history_, network)
            probabilities = self._predict(encoder, node_type)
        self.thresholds_ = None
        if self.multi_label_:
            valid = self.known(node_type, VALID)
            self.thresholds_ = choose_thresholds(probabilities[valid.rows], valid.labels).tolist()
        self.probabilities_ = {node_type: probabilities}
        return self

    def applied_to(self, graph: GraphLike) -> Self:
        """Label the nodes of an updated graph without training again. Threads may share the model.

        Parameters
        ----------
        graph
            It may have new nodes and edges, but no new node type or relation.

        Returns
        -------
        UniMP
            A copy with that graph's results. It reads the training labels that this model had.
        """
        node_type, model = self.answered_types()[0], copy.copy(self)
        model._move_to(as_graph(graph))
        with self._trained.in_use(self.device, self.threads):
            group_of(self, Filling).refill(model.graph_, self.graph_, self.text_version_)
            model._inputs = self._inputs.moved(model.graph_, self.graph_)
            propagated = model._inputs.propagated(model.graph_, model._propagator(node_type))
            encoder = model._encoder(self.network, node_type, propagated)
            del propagated
            model.probabilities_ = {node_type: model._predict(encoder, node_type)}
        return model

    @property
    def network(self) -> "UniMPNetwork":
        """The trained `paddle.nn.Layer`."""
        self.require_trained()
        network: UniMPNetwork = self._trained.layer(self._new_network)
        return network

    @property
    def loss_(self) -> list[float]:
        """The mean loss of each epoch."""
        return list(self.history_["loss"])

    def training_summary(self) -> JsonObject:
        return self._trained.summary()

    def identity(self, graph: HeteroGraph) -> JsonObject:
        return super().identity(without_filled(graph))

    def _training(self, node_type: str) -> Training:
        """The training settings, with a number of epochs where none was given."""
        epochs, roles = self.epochs, self.roles_[node_type]
        if epochs is None and VALID in roles:
            epochs = _MOST_EPOCHS
        elif epochs is None:
            # Nothing can tell when it has converged. More labels bear more steps.
            per_step = np.count_nonzero(roles == TRAIN)
            per_step = min(per_step, self.batch_size) if self.samples else per_step
            epochs = int(np.clip(1.5 * per_step**0.5, 30, 300))
        values = {key: getattr(self, key) for key in keys_of(Training)}
        values["epochs"] = epochs
        return Training(**values)

    def _check_room(self, node_type: str) -> None:
        """The inputs stay throughout. Propagation, the votes and the layers need room in turn."""
        graph = self.graph_
        tables = 2 if self.samples else _TABLES_PER_LAYER * (len(self.fan_outs()) - 1) + 4
        working_columns = max(
            _TABLES_TO_PROPAGATE * RANK if self.propagated_size else 0,
            _TABLES_TO_VOTE * len(self.classes_) if self.label_rate else 0,
            tables * self.hidden_size * self.num_heads,
        )
        cells = (_PLACE_SIZE + working_columns) * graph.num_nodes()
        cells += self.propagated_size * graph.num_nodes(node_type)
        for nodes in graph.nodes.values():
            cells += sum(matrix.size for matrix in nodes.features.values())
        remedy = "Lower hidden_size or propagated_size"
        require_memory(
            4 * cells,
            "The nodes' states",
            f"{remedy}." if self.samples else f"{remedy}, or train by sampling, with samples: 10.",
        )

    def _check_gpu_room(self) -> None:
        """Without sampling, a step keeps every layer's states and attention for its gradients."""
        from pgl_hin.nn.devices import require_gpu_memory

        if not self.samples:
            cells = _GPU_TABLES_PER_LAYER * self.hidden_size * self.graph_.num_nodes()
            cells += _GPU_NUMBERS_PER_EDGE * 2 * self.graph_.num_edges()  # They pass both ways.
            size = 4 * cells * self.num_heads * len(self.fan_outs())
            require_gpu_memory(size, "A step on the whole graph", "Sample, with samples: 10.")

    def _directions(self) -> list[Direction]:
        return directions_of(self.graph_, self.reverse_messages)

    def _propagator(self, node_type: str) -> Propagator:
        return Propagator(self.graph_, node_type, self._steps, self.threads)

    def _fit_inputs(self, node_type: str) -> tuple[np.ndarray, np.ndarray]:
        """Returns the propagated columns, and the training nodes' held-out linear logits."""
        from pgl_hin.models.unimp.neighbourhoods import edge_schema

        graph, directions = self.graph_, self._directions()
        self._steps = steps_against(graph, directions)
        propagator, train = self._propagator(node_type), self.known(node_type, TRAIN)
        self.schema_ = edge_schema(graph, directions)
        place_size = 0 if group_of(self, Filling).fill_features == "none" else _PLACE_SIZE
        inputs = NodeInputs.fit(
            graph, directions, self.features, place_size, self.seed, self.threads
        )
        if self.propagated_size:
            inputs = inputs.propagating(graph, propagator, train, self.propagated_size, self.seed)
        self._inputs, propagated = inputs, inputs.propagated(graph, propagator)
        self._linear, held_out = LinearModel.fit(
            propagator, propagated, train, self.multi_label_, vote=self.label_rate > 0
        )
        return propagated, held_out

    def _new_network(self) -> "UniMPNetwork":
        from pgl_hin.models.unimp.neighbourhoods import edge_size
        from pgl_hin.models.unimp.network import UniMPNetwork

        return UniMPNetwork(
            self._inputs.widths(),
            len(self.classes_),
            num_layers=len(self.fan_outs()),
            hidden_size=self.hidden_size,
            num_heads=self.num_heads,
            dropout=self.dropout,
            attention_dropout=self.attention_dropout,
            edge_size=edge_size(self.schema_),
            relation_attention=self.relation_attention,
        )

    def _encoder(
        self,
        network: "UniMPNetwork",
        node_type: str,
        propagated: np.ndarray,
    ) -> "GraphEncoder":
        from pgl_hin.models.unimp.encoder import GraphEncoder, InputRows
        from pgl_hin.models.unimp.neighbourhoods import Neighbourhoods

        graph, directions, train = self.graph_, self._directions(), self.known(node_type, TRAIN)
        # In this order, the tables of the votes are gone before the inputs take their room.
        linear = self._linear.logits(self._propagator(node_type), propagated, train)
        matrices = self._inputs.matrices(graph, directions, propagated)
        return GraphEncoder(
            network,
            InputRows(graph, matrices, list(self._inputs.encoders), node_type, train),
            linear,
            Neighbourhoods(graph, directions, self.schema_),
            self.fan_outs(),
            batch_size=self.batch_size if self.samples else None,
            reads_labels=self.label_rate > 0,
            seed=self.seed,
        )

    def _task(self, encoder: "GraphEncoder", node_type: str) -> "LabelTask":
        from pgl_hin.training.classification import quadratic_score
        from pgl_hin.training.labels import LabelTask

        return LabelTask(
            encoder,
            self.known(node_type, TRAIN),
            self.known(node_type, VALID),
            multi_label=self.multi_label_,
            batch_size=self.batch_size if self.samples else None,
            seed=self.seed,
            label_rate=self.label_rate,
            score=quadratic_score,
        )

    def _predict(self, encoder: "GraphEncoder", node_type: str) -> np.ndarray:
        logits = encoder.exact_logits(np.arange(self.graph_.num_nodes(node_type)))
        return probabilities_of(logits, self.multi_label_)

    def _forget_absent(self) -> None:
        encoders = forgetting_absent(self._inputs.encoders, self.graph_)
        self._inputs = replace(self._inputs, encoders=encoders)

    def _write_more(self, folder: Path) -> None:
        self._trained.write(folder)
        self._inputs.write(folder)
        self._linear.write(folder)
        storage.write_json(folder / _STEPS, self._steps)

    def _read_more(self, folder: Path) -> None:
        self._trained = TrainedNetwork.read(folder, self.history_)
        self.device = "auto"  # This machine may lack the device that trained the model.
        if version1.describes_nodes(self.schema_):
            self._inputs, self.schema_ = version1.split_schema(self.schema_)
            self._linear = LinearModel(np.zeros((1, len(self.classes_)), np.float32))
            self._steps = []
        else:
            self._steps = directions_from_json(storage.read_json(folder / _STEPS))
            self._inputs, self._linear = NodeInputs.read(folder), LinearModel.read(folder)

    @classmethod
    def _migrate(cls, stored: StoredModel) -> None:
        super()._migrate(stored)
        version1.migrate(stored)
