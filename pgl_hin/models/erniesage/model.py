"""ERNIESage as an estimator: vectors for link prediction, or node labels."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field
from scipy import sparse
from typing_extensions import Self

from pgl_hin.base import Checkpoints, Classifier, Embedding
from pgl_hin.core import storage
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.log import report
from pgl_hin.core.settings import Count, FanOuts, PathText, Positive, RelationSpec, Share, settings
from pgl_hin.evaluation.node_splits import split_for
from pgl_hin.graph import HeteroGraph, as_graph
from pgl_hin.training.model import NeuralModel
from pgl_hin.training.settings import Epochs

if TYPE_CHECKING:
    from pgl_hin.models.erniesage.text_graph import TextGraph
    from pgl_hin.nn.backbones import Backbone

_BACKBONE = "backbone.json"
_DEFAULT_SAMPLES = {"node": [10], "edge": [10], "neighbour": [5]}


@settings
class TextModel(NeuralModel):
    """First the layers above ERNIE learn, on cached vectors. Then its top layers join in."""

    variant: Literal["node", "edge", "neighbour"] = "node"
    """What ERNIE reads at once: a node, an edge, or a node with all its sampled neighbours."""
    _: KW_ONLY
    ernie_name: PathText = "ernie-3.0-nano-zh"
    """The backbone: a PaddleNLP name, a folder, or a BERT on Hugging Face as `owner/name`."""
    pooling: Literal["auto", "cls", "mean"] = "auto"
    """`auto` is the mean for a sentence-transformers model that asks for it, else CLS."""
    max_seqlen: Annotated[int, Field(ge=3, le=8192)] = 128
    """Tokens read of each text, CLS and SEP included."""
    missing_text: Literal["name", "id"] | None = None
    """What to read for a node without text. By default, the empty text."""
    samples: FanOuts | None = None
    """For each hop, neighbours per relation or `{relation: count}`: [10], or [5] for neighbour."""
    weighted: bool = True
    """Sample neighbours in proportion to edge weights, where the graph has them."""
    aggregator: str = "sqrt"
    """`sqrt` (sum / root of the count), `sum`, `mean`, `max`, or a `pgl.nn` convolution's name."""
    hidden_size: Annotated[int, Field(ge=1, le=8192)] = 256
    """The width of the vectors."""
    isolate_rate: Share = 0.1
    """The chance that a training node is shown without neighbours, as new text will be."""
    batch_size: Count = 256
    """Examples per step, over all ranks together."""
    frozen_epochs: Epochs = 20
    """Epochs with a frozen backbone, which reads each sequence once."""
    epochs: Epochs = 1
    """Further epochs, in which the backbone learns too."""
    tune_layers: Annotated[int, Field(ge=-1)] = 2
    """How many of the backbone's top layers learn. -1 is all and the embeddings; 0 none."""
    lr: Positive = 3e-4
    backbone_lr: Positive = 5e-5
    """The peak rate of the backbone."""
    backbone_dropout: Share | None = None
    """In the layers that learn. By default, the backbone's own."""
    patience: Count | None = 5

    def __post_init__(self) -> None:
        if self.variant != "node" and len(self.fan_outs()) != 1:
            raise ValueError(
                f"the {self.variant} variant reads one hop; give one number in samples"
            )

    def fan_outs(self) -> Sequence[Any]:
        return _DEFAULT_SAMPLES[self.variant] if self.samples is None else self.samples

    def _assemble(self, backbone: "Backbone", ernie: Any) -> Any:
        from pgl_hin import nn

        encoder = nn.TextEncoder(backbone, ernie, self.pooling, 0)
        if self.variant == "neighbour":
            return nn.ERNIESageNeighbour(encoder, self.hidden_size)
        if self.variant == "edge":
            return nn.ERNIESageEdge(encoder, self.hidden_size, self.aggregator)
        return nn.ERNIESageNode(encoder, self.hidden_size, len(self.fan_outs()), self.aggregator)

    def _new_network(self) -> Any:
        from pgl_hin.nn.backbones import Backbone

        backbone = Backbone(**self._backbone)
        return self._assemble(backbone, backbone.network())

    def _start(self, graph: HeteroGraph) -> "TextGraph":
        import paddle

        from pgl_hin.models.erniesage.text_graph import TextGraph
        from pgl_hin.nn.pretrained import load_backbone

        backbone, ernie = load_backbone(self.ernie_name, self.backbone_dropout)
        self._backbone = asdict(backbone)
        paddle.seed(self.seed % 2**31)
        return TextGraph(self, self._assemble(backbone, ernie), graph)

    def _train(self, text_graph: "TextGraph", task: Any, checkpoints: Any, run: Any) -> None:
        from pgl_hin.training.loop import Loop, Stage

        network, encoder = text_graph.network, text_graph.network.encoder
        head = [parameter for parameter in network.parameters() if not parameter.stop_gradient]
        encoder.tune(self.tune_layers if self.epochs else 0)
        tuned = [parameter for parameter in encoder.parameters() if not parameter.stop_gradient]
        encoder.tune(0)
        report(f"Reading the texts with {self.ernie_name}", self.verbose)
        text_graph.start_network()
        stages = [
            Stage("Frozen backbone", self.frozen_epochs),
            Stage("Tuning", self.epochs * bool(tuned), lambda: encoder.tune(self.tune_layers)),
        ]
        loop = Loop(task, self, [(head, self.lr), (tuned, self.backbone_lr)], stages)
        self._adopt(network, loop.run(checkpoints, run))

    def text_graph(self, graph: HeteroGraph) -> "TextGraph":
        from pgl_hin.models.erniesage.text_graph import TextGraph

        for node_type, nodes in graph.nodes.items():
            old = self.graph_.nodes.get(node_type, nodes)
            if "text" in old.strings and "text" not in nodes.strings:
                raise BadInputError(f"{node_type} had text in training, and has none now. Add it.")
        return TextGraph(self, self.network, graph)

    def _new_texts(self, texts: Any, neighbours: Any) -> tuple[Any, Any]:
        from pgl_hin.models.erniesage.text_graph import new_text_forest

        texts = [texts] if isinstance(texts, str) else list(texts)
        neighbours = [{}] * len(texts) if neighbours is None else list(neighbours)
        if (
            not texts
            or len(neighbours) != len(texts)
            or not all(isinstance(n, Mapping) for n in neighbours)
        ):
            raise BadInputError(
                'Give some texts, and for each its neighbours, such as {"item": ["7"]}.'
            )
        graph, none = self.graph_, np.empty(0, np.int64)
        indices = [
            np.concatenate(
                [none, *(graph.rows(t, ids) + graph.offsets[t] for t, ids in each.items())]
            )
            for each in neighbours
        ]
        return new_text_forest(self, texts, indices)

    def embed_text(self, texts: Any, neighbours: Any = None) -> np.ndarray:
        """Vectors for new texts. `neighbours` has a `{node type: ids}` for each, if given."""
        with self._computing():
            import paddle

            with paddle.no_grad():
                return np.asarray(self.network.encode(*self._new_texts(texts, neighbours)).numpy())

    def static_inputs(self, texts: Any, neighbours: Any = None) -> list[np.ndarray]:
        """What the exported model takes, for the arguments of `embed_text`."""
        return list(self.network.inputs(*self._new_texts(texts, neighbours)))

    def export_model(self, folder: storage.PathLike) -> None:
        """Write model.json, model.pdiparams and vocab.txt, for `paddle.inference`."""
        from pgl_hin.models.erniesage.static import save_static

        with self._computing():
            save_static(self.network, Path(folder))

    def _write_more(self, folder: Path) -> None:
        super()._write_more(folder)
        storage.write_json(folder / _BACKBONE, self._backbone)

    def _read_more(self, folder: Path) -> None:
        super()._read_more(folder)
        self._backbone = storage.read_json(folder / _BACKBONE)


@settings
class ERNIESage(TextModel, Embedding):
    """Vectors from each node's text and its neighbours', trained so that linked nodes are close.

    The edge that a step predicts is kept out of both neighbourhoods, and a source's true partners
    are never its negatives. Every vector has length 1.
    """

    name: ClassVar[str] = "erniesage"
    saved_values: ClassVar[tuple[str, ...]] = ("history_", "relation_")

    _: KW_ONLY
    relation: RelationSpec | None = None
    """The edges to predict, as `[src, dst]` or `[src, name, dst]`. Needed if there are several."""
    loss_type: Literal["softmax", "hinge", "global_hinge"] = "softmax"
    """`hinge` takes negatives from a rank's own part of the batch, the others from all of it."""
    temperature: Positive = 0.1
    """Divides the cosines in the softmax."""
    margin: Positive = 0.1
    """The hinge's margin."""
    in_batch_negatives: bool = True
    """Whether the other pairs' destinations and negatives are negatives too."""
    neg_num: Annotated[int, Field(ge=0, le=1000)] = 0
    """Further negatives per pair, drawn by the square root of their count."""
    negative_relation: str | None = None
    """The name of a relation whose edges are given negatives. They are no neighbours."""
    valid_ratio: Share = 0.05
    """The share of the pairs kept for validation: at most 2,000, and none if under 20."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.in_batch_negatives or self.neg_num or self.negative_relation):
            raise ValueError("there are no negatives; set neg_num or in_batch_negatives")

    def fit(
        self, graph: Any, checkpoints: Checkpoints | None = None, *, relation: Any = None
    ) -> Self:
        whole = self._begin(graph)
        graph = self._without_negatives(whole)
        self.relation_ = list(_only_relation(graph) if not (r := relation or self.relation) else r)
        if isinstance(relation, str):
            self.relation_ = relation.split("-")
        graph.adjacency(key := tuple(self.relation_))
        given = None
        if self.negative_relation:
            given = sparse.csr_array(whole.adjacency((key[0], self.negative_relation, key[-1])))
        with self._computing():
            from pgl_hin.models.erniesage.tasks import LinkTask

            text_graph = self._start(graph)
            task = LinkTask(self, text_graph, key, given)
            self._train(
                text_graph, task, checkpoints, self.identity(whole) | {"edges": self.relation_}
            )
            text_graph.use_edges_of(graph)
            self._embed(text_graph)
        return self

    def _without_negatives(self, graph: HeteroGraph) -> HeteroGraph:
        kept = {k: v for k, v in graph.relations.items() if k[1] != self.negative_relation}
        return HeteroGraph(graph.nodes, kept)

    def identity(self, graph: HeteroGraph) -> dict[str, Any]:
        return super().identity(self._without_negatives(graph))

    def _embed(self, text_graph: "TextGraph", earlier: Any = None) -> None:
        self.graph_ = text_graph.graph
        node_types = list(dict.fromkeys([self.relation_[0], *self.graph_.nodes]))
        self.embeddings_ = text_graph.embed_all(node_types, earlier)
        self.reached_ = {t: np.ones(len(v), bool) for t, v in self.embeddings_.items()}

    def applied_to(self, graph: Any) -> Self:
        """Only the nodes whose texts or neighbours have changed are encoded again."""
        model = self._copy()
        with self._computing():
            earlier = self.text_graph(self.graph_), self.embeddings_
            model._embed(self.text_graph(self._without_negatives(as_graph(graph))), earlier)
        return model


@settings
class ERNIESageClassifier(TextModel, Classifier):
    """Node labels from each node's text and its neighbours'."""

    name: ClassVar[str] = "erniesage_classifier"
    saved_values: ClassVar[tuple[str, ...]] = (*Classifier.saved_values, "history_")

    _: KW_ONLY
    batch_size: Count = 64

    def fit(
        self, graph: Any, checkpoints: Checkpoints | None = None, *, labels: Any = None
    ) -> Self:
        (node_type,) = self._take_split(split_for(self, self._begin(graph), labels))
        with self._computing():
            from pgl_hin.models.erniesage.tasks import LabelTask

            text_graph = self._start(self.graph_)
            task = LabelTask(self, text_graph, node_type)
            self._train(text_graph, task, checkpoints, self.identity(self.graph_))
            self._label(text_graph, node_type)
        return self

    def _assemble(self, backbone: "Backbone", ernie: Any) -> Any:
        network = super()._assemble(backbone, ernie)
        network.add_classifier(len(self.classes_))
        return network

    def _label(self, text_graph: "TextGraph", node_type: str) -> None:
        vectors = text_graph.embed_all([node_type])[node_type]
        self.probabilities_ = {node_type: self._classify(vectors)}

    def classify_text(self, texts: Any, neighbours: Any = None) -> np.ndarray:
        """The probabilities of `classes_`, for the arguments of `embed_text`."""
        return self._classify(self.embed_text(texts, neighbours))

    def _classify(self, vectors: np.ndarray) -> np.ndarray:
        import paddle

        from pgl_hin.training.classification import probabilities

        return probabilities(
            self.network.logits(paddle.to_tensor(vectors)).numpy(), self.multi_label_
        )

    def applied_to(self, graph: Any) -> Self:
        model = self._copy()
        model._move_to(as_graph(graph))
        with self._computing():
            model._label(self.text_graph(model.graph_), self.answered_types()[0])
        return model


def _only_relation(graph: HeteroGraph) -> tuple[str, ...]:
    if not graph.relations:
        raise BadInputError("The graph has no edges to predict. Add some besides the negatives.")
    if len(graph.relations) != 1:
        options = " or ".join(f"[{', '.join(key)}]" for key in graph.relations)
        raise BadInputError(f"Say which edges to predict: set relation to {options}.")
    return next(iter(graph.relations))
