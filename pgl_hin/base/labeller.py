"""Models that give nodes labels, and the classifiers among them."""

import copy
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, TypeAlias, cast

import numpy as np
from typing_extensions import Self

from pgl_hin.base.checkpoints import Checkpoints
from pgl_hin.base.model import Model
from pgl_hin.core.errors import BadInputError, unknown
from pgl_hin.core.log import report
from pgl_hin.core.runtime import require_memory
from pgl_hin.core.settings import Share, settings
from pgl_hin.graph import GraphLike, HeteroGraph, as_graph

UNUSED, TRAIN, VALID, TEST = range(4)
"""The role of a node's label."""

GivenLabels: TypeAlias = Mapping[str, Mapping[Any, object]]
"""`{node type: {id: label or list of labels}}`. Ids and labels are compared as text."""

# A float32 probability, the logit that it came from, a copy of either, and a boolean label.
_BYTES_PER_NODE_AND_CLASS = 13


class Labeller(Model):
    """After `fit`, `probabilities_` has a matrix of nodes by classes for each node type.

    A row of zeros means that the model can say nothing about that node.
    """

    saved_arrays: ClassVar[tuple[str, ...]] = ("probabilities_",)

    probabilities_: dict[str, np.ndarray]

    @property
    def labels_(self) -> dict[str, np.ndarray]:
        """Per node type, each node's class in row order."""
        return {t: self.labels_for(self.probabilities_[t]) for t in self.answered_types()}

    def probabilities(self, node_type: str) -> np.ndarray:
        """The probability of each class for each node of a type.

        Parameters
        ----------
        node_type
            One of `answered_types()`.

        Returns
        -------
        numpy.ndarray
            Nodes, in row order, by classes.

        Examples
        --------
        >>> import pgl_hin as hin
        >>> g = hin.HeteroGraph.from_edges({("user", "item"): ([1, 2, 3, 4], [7, 7, 8, 8])})
        >>> model = hin.GNetMine().fit(g, labels={"user": {1: "cook", 3: "joiner"}})
        >>> model.probabilities("item").argmax(axis=1).tolist()
        [0, 1]
        """
        if node_type not in self.answered_types():
            raise unknown("labelled node type", node_type, self.answered_types())
        return self.probabilities_[node_type]

    def labels_for(self, probabilities: np.ndarray) -> np.ndarray:
        """Turn probabilities into answers. Every score and every printed label comes from here.

        Parameters
        ----------
        probabilities
            Nodes by classes.

        Returns
        -------
        numpy.ndarray
            The number of each row's likeliest class, or -1 for a row of zeros.

        Examples
        --------
        >>> import pgl_hin as hin
        >>> g = hin.HeteroGraph.from_edges({("user", "item"): ([1, 2, 3, 4], [7, 7, 8, 8])})
        >>> model = hin.GNetMine().fit(g, labels={"user": {1: "cook", 3: "joiner"}})
        >>> model.labels_for(np.array([[0.2, 0.8], [0.0, 0.0]])).tolist()
        ['joiner', None]
        """
        return likeliest(probabilities)


def likeliest(probabilities: np.ndarray) -> np.ndarray:
    """The column of each row's highest probability, or -1 for a row of zeros."""
    return np.where(probabilities.any(axis=1), probabilities.argmax(axis=1), -1)


def above_thresholds(
    probabilities: np.ndarray, thresholds: float | np.ndarray, at_least_one: bool = True
) -> np.ndarray:
    """The classes above their threshold and, where every node has a class, each row's likeliest."""
    chosen = np.asarray(probabilities > thresholds)
    if at_least_one:
        highest = probabilities.max(axis=1, keepdims=True)
        chosen |= (probabilities == highest) & (highest > 0)
    return chosen


@dataclass(frozen=True)
class Known:
    """Some nodes of one type, with their labels as a boolean matrix of nodes by classes."""

    rows: np.ndarray
    labels: np.ndarray


@dataclass(frozen=True)
class NodeSplit:
    """Which labels a classifier may learn from. `evaluation.node_splits.split_nodes` makes it."""

    graph: HeteroGraph
    """A copy of the graph, with the labels that were passed to `fit`."""
    targets: list[str]
    """The types to learn from."""
    roles: dict[str, np.ndarray]
    """For every type, each node's role: UNUSED, TRAIN, VALID or TEST."""
    classes: list[str]
    """The classes among the training labels, sorted."""
    multi_label: bool
    """Whether a training node has several labels, or is known to have none."""


@settings
class Classifier(Labeller):
    """Learns from some labels. `roles_` says which nodes were for training, validation and test.

    A type's `split` attribute gives those roles. Without one, they are drawn within each class.
    A subclass's `fit` calls `self._take_split(split_for(self, self._begin(graph), labels))`,
    reads labels through `known`, and sets `probabilities_`.
    """

    saved_arrays: ClassVar[tuple[str, ...]] = ("probabilities_", "roles_")
    saved_values: ClassVar[tuple[str, ...]] = ("classes_", "multi_label_")
    cross_validates: ClassVar[bool] = False
    """Whether the model validates on its training labels, and so needs no validation part."""
    learns_every_type: ClassVar[bool] = False
    """Whether, without `node_type`, the model takes the labels of all types together."""
    derived_features: ClassVar[tuple[str, ...]] = ()
    """The names of features that `fit` adds to `graph_`, which are not the nodes' own."""
    # An annotation would make this a setting.
    thresholds_ = cast("list[float] | None", None)

    _: KW_ONLY
    node_type: str | None = None
    """The type whose labels to learn. Needed when several types have labels."""
    valid_ratio: Share = 0.1
    """Where no validation part is given, the share of the non-test labels kept for one."""
    test_ratio: Share = 0.0
    """Without a given split, the share kept for the score. In YAML, 0.1 if `valid_ratio` > 0."""

    def fit(
        self,
        graph: GraphLike,
        checkpoints: Checkpoints | None = None,
        *,
        labels: GivenLabels | None = None,
    ) -> Self:
        """Learn from the training labels, and label every node.

        Parameters
        ----------
        graph
            A `HeteroGraph`, a PGL graph or a NetworkX graph.
        checkpoints
            Where a long training keeps its state.
        labels
            `{type: {id: label or list of labels}}`; by default, the graph's own.

        Returns
        -------
        Classifier
            The model itself.

        Examples
        --------
        >>> import pgl_hin as hin
        >>> g = hin.HeteroGraph.from_edges({("user", "item"): ([1, 2, 3, 4], [7, 7, 8, 8])})
        >>> model = hin.GNetMine().fit(g, labels={"user": {1: "cook", 3: "joiner"}})
        >>> model.labels_["item"].tolist()
        ['cook', 'joiner']
        """
        raise NotImplementedError

    def thresholds(self) -> float | np.ndarray:
        """With several labels per node, the probability that a class must pass to be given.

        It is one half, unless the model has chosen one for each class and set `thresholds_`.

        Returns
        -------
        float or numpy.ndarray
            One threshold for all classes, or one for each of `classes_`.

        Examples
        --------
        >>> import pgl_hin as hin
        >>> g = hin.HeteroGraph.from_edges({("user", "item"): ([1, 2, 3, 4], [7, 7, 8, 8])})
        >>> model = hin.GNetMine().fit(g, labels={"user": {1: "cook", 3: "joiner"}})
        >>> model.thresholds()
        0.5
        """
        return 0.5 if self.thresholds_ is None else np.array(self.thresholds_)

    def chosen_classes(self, probabilities: np.ndarray) -> np.ndarray:
        """With several labels per node, which classes each row gets, as a boolean matrix.

        A model with `thresholds_` also gives each row its likeliest class, unless some training
        nodes are known to have none.

        Parameters
        ----------
        probabilities : numpy.ndarray
            A matrix of nodes by classes.

        Returns
        -------
        numpy.ndarray
            It has the same shape, and is true for the classes that are given.
        """
        at_least_one = self.thresholds_ is not None and self._every_node_has_a_class()
        return above_thresholds(probabilities, self.thresholds(), at_least_one)

    def labels_for(self, probabilities: np.ndarray) -> np.ndarray:
        """Turn probabilities into answers. Every score and every printed label comes from here.

        Parameters
        ----------
        probabilities
            Nodes by `classes_`.

        Returns
        -------
        numpy.ndarray
            Each row's class name, or None for a row of zeros. With several labels per node, the
            list of its `chosen_classes`.
        """
        if not self.multi_label_:
            names = np.array([*self.classes_, None], object)
            return np.asarray(names[likeliest(probabilities)])
        names = np.array(self.classes_, object)
        lists = (names[row].tolist() for row in self.chosen_classes(probabilities))
        return np.fromiter(lists, object, len(probabilities))

    def known(self, node_type: str, role: int) -> Known:
        """The nodes in a role (TRAIN, VALID or TEST), with their labels over `classes_`.

        Parameters
        ----------
        node_type : str
            The type of the nodes.
        role : int
            `TRAIN`, `VALID` or `TEST` of `pgl_hin.base.labeller`.

        Returns
        -------
        Known
            It has the `rows` of the nodes, and their `labels` as a boolean matrix.

        Examples
        --------
        >>> import pgl_hin as hin
        >>> g = hin.HeteroGraph.from_edges({("user", "item"): ([1, 2, 3, 4], [7, 7, 8, 8])})
        >>> model = hin.GNetMine().fit(g, labels={"user": {1: "cook", 3: "joiner"}})
        >>> model.known("user", TRAIN).rows.tolist()
        [0, 2]
        """
        rows = np.flatnonzero(self.roles_[node_type] == role)
        return Known(rows, self.labels_of(node_type, rows))

    def labels_of(self, node_type: str, rows: np.ndarray) -> np.ndarray:
        """True labels over `classes_`. A class that training never saw has no column.

        Parameters
        ----------
        node_type : str
            The type of the nodes.
        rows : numpy.ndarray
            The rows of the nodes.

        Returns
        -------
        numpy.ndarray
            A boolean matrix of those nodes by classes.

        Examples
        --------
        >>> import pgl_hin as hin
        >>> g = hin.HeteroGraph.from_edges({("user", "item"): ([1, 2, 3, 4], [7, 7, 8, 8])})
        >>> model = hin.GNetMine().fit(g, labels={"user": {1: "cook", 3: "joiner"}})
        >>> model.labels_of("user", np.array([0, 2])).tolist()
        [[True, False], [False, True]]
        """
        labels = np.zeros((len(rows), len(self.classes_)), bool)
        if not len(rows):
            return labels
        if (truth := self.graph_.labels(node_type)) is None:
            raise BadInputError(f"No {node_type} has a label. Add graph.labels.{node_type}.")
        column_of = {name: column for column, name in enumerate(self.classes_)}
        entries = truth.matrix[rows].tocoo()
        columns = np.array([column_of.get(value, -1) for value in truth.values])[entries.col]
        labels[entries.row[columns >= 0], columns[columns >= 0]] = True
        return labels

    def _every_node_has_a_class(self) -> bool:
        """False if a training node is known to have no class, as an all-zero row of OGB is."""
        for node_type, roles in self.roles_.items():
            truth = self.graph_.labels(node_type)
            if truth and truth.negatives is not None and (roles[truth.negatives] == TRAIN).any():
                return False
        return True

    def _take_split(self, split: NodeSplit) -> list[str]:
        """Set `graph_`, `roles_`, `classes_` and `multi_label_`; return the types to learn from."""
        require_memory(
            self._bytes_per_class(split) * len(split.classes),
            f"The probabilities of {len(split.classes):,} classes",
            "Check that the labels are classes and not ids or numbers, or merge the rare ones.",
        )
        self.graph_ = split.graph
        self.roles_ = split.roles
        self.classes_ = split.classes
        self.multi_label_ = split.multi_label
        return split.targets

    def _bytes_per_class(self, split: NodeSplit) -> int:
        """The memory that each class costs. A model with wider tables overrides this."""
        return _BYTES_PER_NODE_AND_CLASS * sum(map(split.graph.num_nodes, split.targets))

    def updated(self, graph: GraphLike) -> Self:
        """Label a changed graph. It takes training if a label that was learnt no longer holds."""
        graph, moved = as_graph(graph), copy.copy(self)
        moved._move_to(graph)
        taught, unlearnt = np.zeros(len(self.classes_), bool), 0
        for node_type in self.answered_types():
            taught |= moved.known(node_type, TRAIN).labels.any(axis=0)
            used, given = moved.roles_[node_type] != UNUSED, graph.labels(node_type)
            if given and used.any() and (kept := moved.graph_.labels(node_type)):
                if (given.differs_from(kept) & given.known & used).any():
                    report(f"Some {node_type} labels that the model was given have changed.")
                    return self.retrained(graph)
                unlearnt += np.count_nonzero(given.known & ~used)
        if not taught.all():
            report("A class has lost all its training nodes.")
            return self.retrained(graph)
        report(
            f"{unlearnt:,} stored labels have not been learnt. Retrain to use them.", unlearnt > 0
        )
        return super().updated(graph)

    def _untrained(self, graph: HeteroGraph, **changed: object) -> Self:
        # The labels that were passed to `fit` may have been all that named the type.
        learnt = [node_type for node_type in self.answered_types() if self.roles_[node_type].any()]
        if len(learnt) == 1 and sum(nodes.labels is not None for nodes in graph.nodes.values()) > 1:
            changed["node_type"] = learnt[0]
        return super()._untrained(graph, **changed)

    def _move_to(self, graph: HeteroGraph) -> None:
        """Take an updated graph. Its nodes keep their roles and, if they had one, their labels."""
        old_graph, old_roles = self.graph_, self.roles_
        self.graph_ = graph.copy()
        self.roles_ = {t: np.zeros(len(nodes), np.int8) for t, nodes in graph.nodes.items()}
        for node_type in self.answered_types():
            count = graph.num_nodes(node_type)
            nodes = graph.nodes[node_type]
            new_rows = nodes.rows_of(old_graph.nodes[node_type])
            used = np.flatnonzero((old_roles[node_type] != UNUSED) & (new_rows >= 0))
            rows = new_rows[used]
            self.roles_[node_type][rows] = old_roles[node_type][used]
            if (truth := old_graph.labels(node_type)) is not None:
                kept = truth.take(used).compacted().placed(rows, count)
                self.graph_.nodes[node_type] = replace(nodes, labels=kept.over(nodes.labels, rows))
