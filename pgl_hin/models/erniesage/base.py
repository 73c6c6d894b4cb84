"""What ERNIESage and its classifier share: the network, its two stages, and new texts."""

import zlib
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import KW_ONLY, asdict
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from pgl_hin.base import Checkpoints, Model
from pgl_hin.base.run_folder import StoredModel
from pgl_hin.core import storage
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.log import report
from pgl_hin.core.settings import Count, Positive, including, keys_of, settings
from pgl_hin.core.storage import JsonObject
from pgl_hin.graph import HeteroGraph
from pgl_hin.models.erniesage.settings import DEFAULT_SAMPLES, SUMS, TextSettings
from pgl_hin.training.network import TrainedNetwork, computing
from pgl_hin.training.settings import Epochs, Training

if TYPE_CHECKING:
    from paddle import Tensor
    from paddle.nn import Layer

    from pgl_hin.models.erniesage.node_texts import Neighbours, NodeTexts
    from pgl_hin.models.erniesage.text_graph import TextGraph
    from pgl_hin.nn.erniesage import ERNIESageNode, NoEncoder
    from pgl_hin.nn.text_encoder import TextEncoder
    from pgl_hin.sampling.neighbours import Forest
    from pgl_hin.text.sequences import Texts
    from pgl_hin.text.vectors import TextVectors
    from pgl_hin.training.loop import Task

T = TypeVar("T")

_BACKBONE = "backbone.json"
# By default, the frozen stage takes a step for every so many nodes, within these limits. It then
# takes less time than reading the texts.
_NODES_PER_STEP, _LEAST_STEPS, _MOST_EPOCHS, _LEAST_VALIDATIONS = 75, 300, 20, 3


@settings
@including(TextSettings, Training)
class TextModel(Model):
    """First the layers above ERNIE learn, on cached vectors. Then its top layers join in.

    After `fit`, `history_` has each epoch's `loss` and `validation` score, and `chosen_` has what
    became of the settings that were left open. Any number of threads may question a trained model.
    """

    _: KW_ONLY
    epochs: Epochs | None = None
    """Further epochs, in which the backbone learns too: 1, or 0 if it was made for similarity."""
    lr: Positive = 3e-4
    """AdamW's rate at its peak, for the layers above the backbone."""
    patience: Count | None = 5

    def __post_init__(self) -> None:
        self.chosen_: JsonObject = {}
        text = self._group(TextSettings)
        if text.variant != "node" and len(text.fan_outs()) != 1:
            raise ValueError(
                f"the {text.variant} variant reads one hop; give one number in samples"
            )
        if text.text_vectors and (text.variant != "node" or text.ernie_name or self.epochs):
            raise ValueError(
                "text_vectors replace the backbone; leave out ernie_name, variant and epochs"
            )

    @property
    def ernie_name_(self) -> str | None:
        """The backbone that was named or chosen, or None with `text_vectors`."""
        self.require_trained()
        return self._group(TextSettings).ernie_name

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
        chosen = {key: self.chosen_[key] for key in ("ernie_name", "samples")}
        return self._trained.summary() | chosen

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

            new = self._new_forest(texts, neighbours)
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
            return self.network.inputs(*self._new_forest(texts, neighbours))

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

            self._require_backbone()
            save_static(self.network, Path(folder))

    def _group(self, group: type[T]) -> T:
        """A settings class with this model's values, and with those that `fit` chose."""
        values = {key: self.chosen_.get(key, getattr(self, key)) for key in keys_of(group)}
        if "epochs" in values:
            values["epochs"] = (
                values["epochs"] or 0
            )  # It is open until `fit` has seen the backbone.
        return group(**values)

    def _fitting(self) -> AbstractContextManager[None]:
        return computing(self._group(Training).device, self.threads)

    def _in_use(self) -> AbstractContextManager[None]:
        self.require_trained()
        return self._trained.in_use(self._group(Training).device, self.threads)

    def _query_type(self) -> str | None:
        """The node type whose texts ask for those of another type, if there is one."""
        return None

    def _uses_behaviour(self) -> bool:
        """`samples: []` asks for a model that ignores the graph."""
        text = self._group(TextSettings)
        return text.behaviour and bool(text.fan_outs())

    def _require_backbone(self) -> None:
        if self._group(TextSettings).text_vectors:
            raise BadInputError(
                "This model learnt from your own vectors, so it cannot read text. Add the new "
                "nodes and their vectors to the graph, and use applied_to."
            )

    def _new_forest(
        self, texts: str | Iterable[str], neighbours: "Neighbours | None"
    ) -> tuple["Texts", "Forest"]:
        self._require_backbone()
        # Gathering the graph's texts takes as long as the graph is large, so it is done once.
        known: NodeTexts | None = vars(self).get("_known_texts")
        if known is None or known.graph is not self.graph_:
            known = self._known_texts = self._node_texts(self.network, self.graph_)
        return known.new_forest(texts, neighbours, self.seed, self.chosen_["textless_neighbours"])

    def _assemble(self, encoder: "TextEncoder | NoEncoder") -> "ERNIESageNode":
        from pgl_hin import nn

        text = self._group(TextSettings)
        if text.variant == "neighbour":
            return nn.ERNIESageNeighbour(encoder, text.hidden_size)
        if text.variant == "edge":
            return nn.ERNIESageEdge(encoder, text.hidden_size, text.aggregator)
        return nn.ERNIESageNode(encoder, text.hidden_size, len(text.fan_outs()), text.aggregator)

    def _new_network(self) -> "ERNIESageNode":
        from pgl_hin.nn.erniesage import NoEncoder
        from pgl_hin.nn.pretrained import empty_ernie
        from pgl_hin.nn.text_encoder import TextEncoder
        from pgl_hin.text.backbone import Backbone

        text = self._group(TextSettings)
        if text.text_vectors:
            return self._assemble(NoEncoder(self._backbone["width"]))
        backbone = Backbone(**self._backbone)
        return self._assemble(TextEncoder(backbone, empty_ernie(backbone), text.pooling, 0))

    def _node_texts(self, network: "ERNIESageNode", graph: HeteroGraph) -> "NodeTexts":
        from pgl_hin.models.erniesage.node_texts import NodeTexts

        text = self._group(TextSettings)
        return NodeTexts(graph, text, network.encoder.backbone, self._query_type())

    def _view(self, network: "ERNIESageNode", graph: HeteroGraph) -> "TextGraph":
        from pgl_hin.models.erniesage.node_inputs import GivenVectors, ReadTexts
        from pgl_hin.models.erniesage.text_graph import TextGraph

        text, textless = self._group(TextSettings), self.chosen_["textless_neighbours"]
        inputs = (
            GivenVectors(graph, text.text_vectors, network.encoder.width)
            if text.text_vectors
            else ReadTexts(self._node_texts(network, graph), network.encoder, text)
        )
        return TextGraph(network, graph, inputs, text, self.seed, textless)

    def _text_graph(self, graph: HeteroGraph) -> "TextGraph":
        """The trained network's view of a graph."""
        name = self._group(TextSettings).text_vectors
        for node_type, nodes in graph.nodes.items():
            old = self.graph_.nodes.get(node_type, nodes)
            had, has = (name in n.features if name else "text" in n.strings for n in (old, nodes))
            if had and not has:
                raise BadInputError(
                    f"{node_type} had {name or 'text'} in training, and has none now. Add it."
                )
        return self._view(self.network, graph)

    def _start(self, graph: HeteroGraph) -> "TextGraph":
        """Load the backbone, and return an untrained network's view of a graph."""
        import paddle

        self.chosen_ = {}
        encoder = self._load_encoder(graph)
        text = self._group(TextSettings)
        samples = text.fan_outs()
        is_frozen = not (self.chosen_["epochs"] and text.tune_layers)
        if (
            text.samples is None
            and text.variant == "node"
            and text.aggregator in SUMS
            and is_frozen
        ):
            samples = [-1]
        # A neighbour without text adds only noise, unless a further hop gives it something to say.
        self.chosen_ |= {"samples": list(samples), "textless_neighbours": len(samples) > 1}
        paddle.seed(self.seed % 2**31)
        return self._view(self._assemble(encoder), graph)

    def _load_encoder(self, graph: HeteroGraph) -> "TextEncoder | NoEncoder":
        """This also settles `ernie_name` and `epochs`."""
        from pgl_hin.models.erniesage.node_inputs import GivenVectors
        from pgl_hin.models.erniesage.node_texts import sample_of_texts
        from pgl_hin.nn.erniesage import NoEncoder
        from pgl_hin.nn.pretrained import load_backbone
        from pgl_hin.nn.text_encoder import TextEncoder
        from pgl_hin.text import default_backbone

        text = self._group(TextSettings)
        if text.text_vectors:
            self._backbone = {"width": GivenVectors(graph, text.text_vectors).width}
            self.chosen_ |= {"ernie_name": None, "epochs": 0}
            return NoEncoder(self._backbone["width"])
        texts = sample_of_texts(graph, text.missing_text)
        name = text.ernie_name or default_backbone(texts)
        report(f"Reading the texts with {name}", self._group(Training).verbose)
        backbone, ernie = load_backbone(
            name, text.backbone_dropout, pooling=text.pooling, texts=texts
        )
        self._backbone = asdict(backbone)
        epochs = self.epochs
        if epochs is None:
            epochs = int(text.frozen_epochs == 0 or not backbone.is_made_for_similarity)
        self.chosen_ |= {"ernie_name": name, "epochs": epochs}
        return TextEncoder(backbone, ernie, text.pooling, tune_layers=0)

    def _frozen_epochs(self, task: "Task", tunes: bool) -> int:
        """Where there is time for few passes over the examples, this shortens the task's epochs."""
        if (given := self._group(TextSettings).frozen_epochs) is not None:
            return given
        steps = max(self.graph_.num_nodes() // _NODES_PER_STEP, _LEAST_STEPS)
        if not tunes:
            task.steps = min(task.steps, steps // _LEAST_VALIDATIONS)
        return int(np.clip(steps // task.steps, 1, _MOST_EPOCHS))

    def _train(
        self,
        text_graph: "TextGraph",
        task: "Task",
        checkpoints: Checkpoints | None,
        run: Mapping[str, object],
    ) -> None:
        from pgl_hin.training.loop import Loop, Stage

        text, training = self._group(TextSettings), self._group(Training)
        network, encoder = text_graph.network, text_graph.network.encoder
        head, tuned = _learning(network), []
        if training.epochs:
            encoder.tune(text.tune_layers)
            tuned = _learning(encoder)
            encoder.tune(0)
        stages = [Stage("Frozen backbone", self._frozen_epochs(task, bool(tuned)))]
        if tuned:
            stages.append(
                Stage("Tuning", training.epochs, lambda: text_graph.tune(text.tune_layers))
            )
        network.eval()
        if text.variant == "node" and (stages[0].epochs or not tuned):
            text_graph.inputs.read_all(training.verbose)
        network.start_from(text_graph.sample_of_inputs())
        loop = Loop(task, training, [(head, training.lr), (tuned, text.backbone_lr)], stages)
        # The files behind `ernie_name` may change between a checkpoint and its resumption.
        checksum = zlib.crc32(repr(self._backbone).encode())
        for parameter in encoder.parameters() if checkpoints else ():
            checksum = zlib.crc32(parameter.numpy().data, checksum)
        self.history_ = loop.run(checkpoints, {**run, "backbone": checksum})
        if tuned:
            text_graph.tune(0)
        if text.variant == "node" or self._uses_behaviour():
            text_graph.inputs.read_all(training.verbose)
        self._trained = TrainedNetwork(self.history_, network)

    def _reader(self) -> "TextVectors":
        """The backbone as training left it. It needs no Paddle, and threads need not take turns."""
        from pgl_hin.text import TextVectors
        from pgl_hin.text.backbone import Backbone

        text, stored = self._group(TextSettings), self._trained.weights()
        weights = {name.removeprefix("encoder.ernie."): each for name, each in stored.items()}
        return TextVectors(Backbone(**self._backbone), weights, text.pooling, text.max_seqlen)

    def _write_more(self, folder: Path) -> None:
        self._trained.write(folder)
        storage.write_json(folder / _BACKBONE, self._backbone)

    def _read_more(self, folder: Path) -> None:
        self._trained = TrainedNetwork.read(folder, self.history_)
        self._backbone = storage.read_json(folder / _BACKBONE)
        self.device = "auto"  # This machine may lack the device that trained the model.

    @classmethod
    def _migrate(cls, stored: StoredModel) -> None:
        """Version 1 left no setting open, and answered from its network alone."""
        super()._migrate(stored)
        given = stored.settings
        given["behaviour"] = False
        samples = (
            DEFAULT_SAMPLES[given["variant"]] if given["samples"] is None else given["samples"]
        )
        stored.results["chosen_"] = {
            "ernie_name": given["ernie_name"],
            "samples": samples,
            "textless_neighbours": True,
        }


def _learning(layer: "Layer") -> list["Tensor"]:
    return [parameter for parameter in layer.parameters() if not parameter.stop_gradient]
