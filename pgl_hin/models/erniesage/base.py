"""What ERNIESage and its classifier share: the network, its two stages, and new texts."""

import zlib
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import KW_ONLY, asdict
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pgl_hin.base import Checkpoints, Model
from pgl_hin.core import storage
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.log import report
from pgl_hin.core.settings import Count, Positive, group_of, including, settings
from pgl_hin.core.storage import JsonObject
from pgl_hin.graph import HeteroGraph
from pgl_hin.models.erniesage.settings import TextSettings
from pgl_hin.training.network import TrainedNetwork, computing
from pgl_hin.training.settings import Epochs, Training

if TYPE_CHECKING:
    from paddle import Tensor
    from paddle.nn import Layer

    from pgl_hin.models.erniesage.node_texts import Neighbours, NodeTexts
    from pgl_hin.models.erniesage.text_graph import TextGraph
    from pgl_hin.nn.erniesage import ERNIESageNode
    from pgl_hin.text.backbone import Backbone
    from pgl_hin.training.loop import Task

_BACKBONE = "backbone.json"


@settings
@including(TextSettings, Training)
class TextModel(Model):
    """First the layers above ERNIE learn, on cached vectors. Then its top layers join in.

    After `fit`, `history_` has each epoch's `loss` and `validation` score. Any number of threads
    may put questions to a trained model.
    """

    _: KW_ONLY
    epochs: Epochs = 1
    """Further epochs, in which the backbone learns too."""
    lr: Positive = 3e-4
    """AdamW's rate at its peak, for the layers above the backbone."""
    patience: Count | None = 5

    def __post_init__(self) -> None:
        text = group_of(self, TextSettings)
        if text.variant != "node" and len(text.fan_outs()) != 1:
            raise ValueError(
                f"the {text.variant} variant reads one hop; give one number in samples"
            )

    @property
    def network(self) -> "ERNIESageNode":
        """The trained `paddle.nn.Layer`."""
        self.require_trained()
        return self._trained.layer(self._new_network)

    @property
    def loss_(self) -> list[float]:
        """The mean loss of each epoch."""
        return list(self.history_["loss"])

    def training_summary(self) -> JsonObject:
        return self._trained.summary()

    def embed_text(
        self, texts: str | Iterable[str], neighbours: "Neighbours | None" = None
    ) -> np.ndarray:
        """Encode texts that are not in the graph.

        Parameters
        ----------
        texts
            One text, or several.
        neighbours
            For each text, the nodes of the graph that it is linked to, as `{node type: ids}`.

        Returns
        -------
        A matrix with a row of length 1 for each text.

        Example
        -------
        >>> model.embed_text(["a blue couch"], [{"item": ["6"]}]).shape  # doctest: +SKIP
        (1, 256)
        """
        with self._in_use():
            import paddle

            new = self._node_texts(self.network, self.graph_).new_forest(
                texts, neighbours, self.seed
            )
            with paddle.no_grad():
                return np.asarray(self.network.encode(*new).numpy())

    def static_inputs(
        self, texts: str | Iterable[str], neighbours: "Neighbours | None" = None
    ) -> list[np.ndarray]:
        """Prepare new texts for the exported model.

        Parameters
        ----------
        texts, neighbours
            As for `embed_text`.

        Returns
        -------
        The int64 arrays that the model of `export_model` takes, in the order of its inputs.

        Examples
        --------
        >>> import pgl_hin as hin
        >>> inputs = hin.load("output/demo_erniesage").static_inputs(["a mug"])  # doctest: +SKIP
        """
        with self._in_use():
            node_texts = self._node_texts(self.network, self.graph_)
            return self.network.inputs(*node_texts.new_forest(texts, neighbours, self.seed))

    def export_model(self, folder: storage.PathLike) -> None:
        """Write the network for `paddle.inference`.

        Parameters
        ----------
        folder
            Where to put model.json, model.pdiparams and vocab.txt.

        Examples
        --------
        >>> import pgl_hin as hin
        >>> hin.load("output/demo_erniesage").export_model("output/static")  # doctest: +SKIP
        """
        with self._in_use():
            from pgl_hin.models.erniesage.static import save_static

            save_static(self.network, Path(folder))

    def _fitting(self) -> AbstractContextManager[None]:
        return computing(group_of(self, Training).device, self.threads)

    def _in_use(self) -> AbstractContextManager[None]:
        self.require_trained()
        return self._trained.in_use(group_of(self, Training).device, self.threads)

    def _query_type(self) -> str | None:
        """The node type whose texts ask for those of another type, if there is one."""
        return None

    def _assemble(self, backbone: "Backbone", ernie: "Layer") -> "ERNIESageNode":
        from pgl_hin import nn

        text = group_of(self, TextSettings)
        encoder = nn.TextEncoder(backbone, ernie, text.pooling, tune_layers=0)
        if text.variant == "neighbour":
            return nn.ERNIESageNeighbour(encoder, text.hidden_size)
        if text.variant == "edge":
            return nn.ERNIESageEdge(encoder, text.hidden_size, text.aggregator)
        return nn.ERNIESageNode(encoder, text.hidden_size, len(text.fan_outs()), text.aggregator)

    def _new_network(self) -> "ERNIESageNode":
        from pgl_hin.nn.pretrained import empty_ernie
        from pgl_hin.text.backbone import Backbone

        backbone = Backbone(**self._backbone)
        return self._assemble(backbone, empty_ernie(backbone))

    def _node_texts(self, network: "ERNIESageNode", graph: HeteroGraph) -> "NodeTexts":
        from pgl_hin.models.erniesage.node_texts import NodeTexts

        text = group_of(self, TextSettings)
        return NodeTexts(graph, text, network.encoder.backbone, self._query_type())

    def _text_graph(self, graph: HeteroGraph) -> "TextGraph":
        """The trained network's view of a graph."""
        from pgl_hin.models.erniesage.text_graph import TextGraph

        for node_type, nodes in graph.nodes.items():
            old = self.graph_.nodes.get(node_type, nodes)
            if "text" in old.strings and "text" not in nodes.strings:
                raise BadInputError(f"{node_type} had text in training, and has none now. Add it.")
        node_texts = self._node_texts(self.network, graph)
        node_texts.require_text()
        return TextGraph(self.network, node_texts, group_of(self, TextSettings), self.seed)

    def _start(self, graph: HeteroGraph) -> "TextGraph":
        """Load the backbone, and return an untrained network's view of a graph."""
        import paddle

        from pgl_hin.models.erniesage.text_graph import TextGraph
        from pgl_hin.nn.pretrained import load_backbone

        text = group_of(self, TextSettings)
        backbone, ernie = load_backbone(text.ernie_name, text.backbone_dropout)
        self._backbone = asdict(backbone)
        paddle.seed(self.seed % 2**31)
        network = self._assemble(backbone, ernie)
        node_texts = self._node_texts(network, graph)
        node_texts.require_text()
        node_texts.require_readable()
        return TextGraph(network, node_texts, text, self.seed)

    def _train(
        self,
        text_graph: "TextGraph",
        task: "Task",
        checkpoints: Checkpoints | None,
        run: Mapping[str, object],
    ) -> None:
        from pgl_hin.training.loop import Loop, Stage

        text, training = group_of(self, TextSettings), group_of(self, Training)
        network, encoder = text_graph.network, text_graph.network.encoder
        head = _learning(network)
        encoder.tune(text.tune_layers if training.epochs else 0)
        tuned = _learning(encoder)
        encoder.tune(0)
        report(f"Reading the texts with {text.ernie_name}", training.verbose)
        text_graph.start_network()
        stages = [
            Stage("Frozen backbone", text.frozen_epochs),
            Stage(
                "Tuning", training.epochs if tuned else 0, lambda: encoder.tune(text.tune_layers)
            ),
        ]
        loop = Loop(task, training, [(head, training.lr), (tuned, text.backbone_lr)], stages)
        # The files behind `ernie_name` may change between a checkpoint and its resumption.
        checksum = zlib.crc32(repr(self._backbone).encode())
        for parameter in encoder.parameters():
            checksum = zlib.crc32(parameter.numpy().data, checksum)
        self.history_ = loop.run(checkpoints, {**run, "backbone": checksum})
        encoder.tune(0)  # From now on a text is encoded once, whoever's neighbour it is.
        self._trained = TrainedNetwork(self.history_, network)

    def _write_more(self, folder: Path) -> None:
        self._trained.write(folder)
        storage.write_json(folder / _BACKBONE, self._backbone)

    def _read_more(self, folder: Path) -> None:
        self._trained = TrainedNetwork.read(folder, self.history_)
        self._backbone = storage.read_json(folder / _BACKBONE)
        self.device = "auto"  # This machine may lack the device that trained the model.


def _learning(layer: "Layer") -> list["Tensor"]:
    return [parameter for parameter in layer.parameters() if not parameter.stop_gradient]
