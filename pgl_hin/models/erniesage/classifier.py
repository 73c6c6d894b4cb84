"""ERNIESage trained on node labels."""

import copy
from collections.abc import Iterable
from dataclasses import KW_ONLY, replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from typing_extensions import Self

from pgl_hin.base import Checkpoints, Classifier
from pgl_hin.base.labeller import TRAIN, VALID, GivenLabels
from pgl_hin.base.run_folder import StoredModel
from pgl_hin.core import storage
from pgl_hin.core.settings import Count, settings
from pgl_hin.core.storage import JsonObject
from pgl_hin.evaluation.node_splits import split_for
from pgl_hin.graph import GraphLike, HeteroGraph, as_graph
from pgl_hin.graph.nodes import SPLIT
from pgl_hin.linalg.logistic import probabilities_of
from pgl_hin.models.erniesage.base import TextModel
from pgl_hin.models.path_classifier.model import PathClassifier
from pgl_hin.training.settings import Training

if TYPE_CHECKING:
    from pgl_hin.models.erniesage.node_texts import Neighbours
    from pgl_hin.models.erniesage.text_graph import TextGraph
    from pgl_hin.nn.erniesage import ERNIESageNode, NoEncoder
    from pgl_hin.nn.text_encoder import TextEncoder

_PATHS, _WHITENING, _VECTORS = "paths", "whitening.npy", "text vectors"
_MOST_COLUMNS = 128
_PATH_SHARES = (0.5, 0.75, 0.25, 1.0, 0.0)


@settings
class ERNIESageClassifier(TextModel, Classifier):
    """Node labels from each node's text and its neighbours'.

    The network's probabilities are averaged with those of a `PathClassifier` on the same text
    vectors, which also follows longer paths and the training labels. `path_share_` is its share.

    Example
    -------
    >>> model = ERNIESageClassifier(ernie_name="sentence-transformers/all-MiniLM-L6-v2")
    >>> model.fit(graph, labels={"item": {"1": "kitchen", "2": "office"}})  # doctest: +SKIP
    >>> model.labels_for(model.classify_text("a red mug")).tolist()  # doctest: +SKIP
    ['kitchen']
    """

    name: ClassVar[str] = "erniesage_classifier"
    saved_values: ClassVar[tuple[str, ...]] = (
        *Classifier.saved_values,
        "history_",
        "chosen_",
        "path_share_",
    )

    _: KW_ONLY
    batch_size: Count = 64

    def fit(
        self,
        graph: GraphLike,
        checkpoints: Checkpoints | None = None,
        *,
        labels: GivenLabels | None = None,
    ) -> Self:
        """Train on the labels of one node type.

        Parameters
        ----------
        graph
            A `HeteroGraph` or a PGL graph, some of whose nodes have text.
        checkpoints
            Where to keep snapshots, and whether to resume from one.
        labels
            `{node type: {id: label or list of labels}}`. By default, the graph's own.

        Returns
        -------
        The model itself, with `probabilities_` for every node of that type.
        """
        (node_type,) = self._take_split(split_for(self, self._begin(graph), labels))
        self._paths: PathClassifier | None = None
        with self._fitting():
            from pgl_hin.models.erniesage.text_graph import TextLabelEncoder
            from pgl_hin.training.labels import LabelTask

            text_graph = self._start(self.graph_)
            task = LabelTask(
                TextLabelEncoder(text_graph, node_type),
                self.known(node_type, TRAIN),
                self.known(node_type, VALID),
                multi_label=self.multi_label_,
                batch_size=self.batch_size,
                seed=self.seed,
            )
            self._train(text_graph, task, checkpoints, self.identity(self.graph_))
            own, self.path_share_ = self._of_network(text_graph, node_type), 0.0
            if self._uses_behaviour() and self.graph_.relations:
                self._fit_paths(text_graph, node_type, own)
            self._join(node_type, own)
        return self

    def classify_text(
        self, texts: str | Iterable[str], neighbours: "Neighbours | None" = None
    ) -> np.ndarray:
        """Classify texts that are not in the graph.

        Parameters
        ----------
        texts, neighbours
            As for `embed_text`.

        Returns
        -------
        A matrix of texts by `classes_`, with probabilities. `labels_for` turns it into labels.

        Examples
        --------
        >>> model = ERNIESageClassifier.load("output/mine")  # doctest: +SKIP
        >>> model.labels_for(model.classify_text(["a red mug", "a desk"]))  # doctest: +SKIP
        """
        with self._in_use():
            return self._probabilities(self.network, self.embed_text(texts, neighbours))

    def applied_to(self, graph: GraphLike) -> Self:
        """Label the nodes of an updated graph, without training again.

        Parameters
        ----------
        graph
            The graph with its new nodes, texts and edges.

        Returns
        -------
        A copy of the model with that graph's probabilities. This model stays as it is.
        """
        with self._in_use():
            model = copy.copy(self)
            model._move_to(as_graph(graph))
            node_type, text_graph = self.answered_types()[0], self._text_graph(model.graph_)
            if self._paths is not None:
                model._paths = self._paths.applied_to(model._with_vectors(text_graph))
            model._join(node_type, model._of_network(text_graph, node_type))
        return model

    def _assemble(self, encoder: "TextEncoder | NoEncoder") -> "ERNIESageNode":
        network = super()._assemble(encoder)
        network.add_classifier(len(self.classes_))
        return network

    def training_summary(self) -> JsonObject:
        return super().training_summary() | {"path_share": self.path_share_}

    def _of_network(self, text_graph: "TextGraph", node_type: str) -> np.ndarray:
        vectors = text_graph.embed_all([node_type], self._group(Training).verbose)[node_type]
        return self._probabilities(text_graph.network, vectors)

    def _with_vectors(self, text_graph: "TextGraph") -> HeteroGraph:
        """The graph with the text vectors as its nodes' only features, and with no attributes."""
        graph = self.graph_.copy()
        vectors = text_graph.whitened(list(graph.nodes), self._whitening)
        for node_type, nodes in graph.nodes.items():
            features = (
                {_VECTORS: vectors[node_type][:, :_MOST_COLUMNS]} if node_type in vectors else {}
            )
            roles = {SPLIT: nodes.attributes[SPLIT]} if SPLIT in nodes.attributes else {}
            graph.nodes[node_type] = replace(nodes, features=features, attributes=roles)
        return graph

    def _fit_paths(self, text_graph: "TextGraph", node_type: str, own: np.ndarray) -> None:
        """The same settings and seed give it the same training, validation and test nodes."""
        self._whitening = text_graph.whitening()
        shared = {
            key: getattr(self, key) for key in ("valid_ratio", "test_ratio", "seed", "threads")
        }
        paths = PathClassifier(node_type=node_type, verbose=False, **shared)
        theirs = paths.fit(self._with_vectors(text_graph)).probabilities(node_type)
        valid = self.known(node_type, VALID)

        def error(share: float) -> float:
            joined = share * theirs[valid.rows] + (1 - share) * own[valid.rows]
            return float(np.square(joined - valid.labels).sum())

        # Without validation nodes all errors are 0, and the first share wins.
        self.path_share_ = min(_PATH_SHARES, key=error)
        self._paths = paths if self.path_share_ else None

    def _join(self, node_type: str, own: np.ndarray) -> None:
        if self._paths is not None:
            own = own + np.float32(self.path_share_) * (self._paths.probabilities(node_type) - own)
        self.probabilities_ = {node_type: own}

    def _forget_absent(self) -> None:
        if self._paths is not None:
            self._paths._forget_absent()

    def _write_more(self, folder: Path) -> None:
        super()._write_more(folder)
        if self._paths is not None:
            self._paths.save(folder / _PATHS)
            np.save(folder / _WHITENING, self._whitening)

    def _read_more(self, folder: Path) -> None:
        super()._read_more(folder)
        self._paths = None
        if self.path_share_:
            self._paths = PathClassifier.load(folder / _PATHS)
            self._whitening = storage.map_array(folder / _WHITENING)

    @classmethod
    def _migrate(cls, stored: StoredModel) -> None:
        super()._migrate(stored)
        stored.results["path_share_"] = 0.0

    def _probabilities(self, network: "ERNIESageNode", vectors: np.ndarray) -> np.ndarray:
        import paddle

        with paddle.no_grad():
            logits = network.logits(paddle.to_tensor(vectors)).numpy()
        return probabilities_of(logits, self.multi_label_)
