"""Models that put nodes into classes or clusters."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar

import numpy as np
from typing_extensions import Self

from pgl_hin.base.checkpoints import Checkpoints
from pgl_hin.base.model import Model
from pgl_hin.core.errors import BadInputError, unknown
from pgl_hin.core.settings import Share, settings
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.nodes import ROLES, SPLIT, Categories, scattered
from pgl_hin.linalg.top_k import top_k

UNUSED, TRAIN, VALID, TEST = range(4)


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
        if node_type not in self.answered_types():
            raise unknown("labelled node type", node_type, self.answered_types())
        return self.probabilities_[node_type]

    def labels_for(self, chances: np.ndarray) -> np.ndarray:
        return likeliest(chances)


def likeliest(chances: np.ndarray) -> np.ndarray:
    """The column of each row's highest probability, or -1 for a row of zeros."""
    return np.where(chances.any(axis=1), chances.argmax(axis=1), -1)


class Clusterer(Labeller):
    """Labels are cluster numbers, or -1. `rankings_` is each node's rank score in each cluster."""

    saved_arrays: ClassVar[tuple[str, ...]] = ("probabilities_", "rankings_")

    rankings_: dict[str, np.ndarray]

    def top_rows(self, node_type: str, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Each cluster's best ranked rows and their scores; -1 where it has too few."""
        self.probabilities(node_type)
        if k < 1:
            raise BadInputError(f"k must be 1 or more, not {k}.")
        ranks = self.rankings_[node_type].T
        return top_k(np.where(ranks > 0, ranks, -np.inf), min(k, ranks.shape[1]))

    def top_nodes(self, node_type: str, k: int = 10) -> list[list[str]]:
        """The names of each cluster's best ranked nodes."""
        found, names = self.top_rows(node_type, k)[0], self.graph_.nodes[node_type].names()
        return [names.take(rows[rows >= 0]).to_pylist() for rows in found]


@dataclass(frozen=True)
class Known:
    """Some nodes of one type, with their labels as a boolean matrix of nodes by classes."""

    rows: np.ndarray
    labels: np.ndarray


@settings
class Classifier(Labeller):
    """Learns from some labels. `roles_` says which nodes were for training, validation and test.

    A type's `split` attribute gives those roles. Without one, they are drawn within each class.
    """

    saved_arrays: ClassVar[tuple[str, ...]] = ("probabilities_", "roles_")
    saved_values: ClassVar[tuple[str, ...]] = ("classes_", "multi_label_")
    reads_node_data: ClassVar[bool] = True

    _: KW_ONLY
    node_type: str | None = None
    """The type whose labels to learn. Needed when several types have labels."""
    valid_ratio: Share = 0.1
    """Without a given split, the share of the non-test labels kept for validation."""
    test_ratio: Share = 0.0
    """Without a given split, the share of the labels kept for the final score."""

    def fit(
        self, graph: Any, checkpoints: Checkpoints | None = None, *, labels: Any = None
    ) -> Self:
        """`labels` is `{type: {id: label or list of labels}}`; by default, the graph's own."""
        raise NotImplementedError

    def labels_for(self, chances: np.ndarray) -> np.ndarray:
        """Class names, or None. With several labels per node, lists of those above one half."""
        names = np.array([*self.classes_, None], object)
        if not self.multi_label_:
            return np.asarray(names[likeliest(chances)])
        chosen = chances > 0.5
        return np.fromiter((names[:-1][row].tolist() for row in chosen), object, len(chosen))

    def _target_types(self, labelled: list[str]) -> list[str]:
        """Which of the labelled types to learn from."""
        if self.node_type is None and len(labelled) > 1:
            raise BadInputError(f"{', '.join(labelled)} all have labels. Choose one as node_type.")
        if self.node_type not in (None, *labelled):
            raise unknown("labelled node type", self.node_type, labelled, "node_type")
        return [self.node_type] if self.node_type else labelled

    def _take_labels(self, graph: Any, labels: Any) -> list[str]:
        """Set `graph_`, `roles_` (for every type), `classes_` and `multi_label_`.

        Returns the types to learn from. Classes come from the training labels alone.
        """
        graph = self._begin(graph)
        given = _with_labels(graph, labels)
        labelled = [t for t in given or graph.nodes if graph.labels(t) is not None]
        if not labelled:
            raise BadInputError(
                f"{self.name} needs labels. Add graph.labels, or pass labels= to fit."
            )
        targets = self._target_types(labelled)
        self.roles_ = {t: np.zeros(len(nodes), np.int8) for t, nodes in graph.nodes.items()}
        classes: set[str] = set()
        self.multi_label_ = False
        for node_type in targets:
            self.roles_[node_type] = self._roles(node_type)
            truth = self._truth(node_type)
            shown = Categories(truth.values, truth.matrix[self.roles_[node_type] == TRAIN])
            classes |= {truth.values[column] for column in np.unique(shown.matrix.indices)}
            self.multi_label_ |= shown.is_multi
        self.classes_ = sorted(classes)
        if len(classes) < 2:
            raise BadInputError(
                f"The training labels have {len(classes)} class(es), and two are needed. Add "
                "labels to the training split, or lower test_ratio."
            )
        return targets

    def _move_to(self, graph: HeteroGraph) -> None:
        """Take an updated graph. Its nodes keep their roles and, if they had one, their labels."""
        old, roles, self.graph_ = self.graph_, self.roles_, graph.copy()
        self.roles_ = {t: np.zeros(len(nodes), np.int8) for t, nodes in graph.nodes.items()}
        for node_type in self.answered_types():
            graph.num_nodes(node_type)
            used = np.flatnonzero(roles[node_type])
            rows = graph.nodes[node_type].rows_of(old.nodes[node_type])[used]
            used, rows = used[rows >= 0], rows[rows >= 0]
            self.roles_[node_type][rows] = roles[node_type][used]
            if (truth := old.labels(node_type)) is not None:
                nodes = graph.nodes[node_type]
                kept = Categories(truth.values, scattered(truth.matrix[used], rows, len(nodes)))
                self.graph_.nodes[node_type] = replace(nodes, labels=kept.over(nodes.labels, rows))

    def _truth(self, node_type: str) -> Categories:
        if (truth := self.graph_.labels(node_type)) is None:
            raise BadInputError(f"No {node_type} has a label. Add graph.labels.{node_type}.")
        return truth

    def known(self, node_type: str, role: int) -> Known:
        """The nodes in a role, with their labels over `classes_`."""
        rows = np.flatnonzero(self.roles_[node_type] == role)
        return Known(rows, self.labels_of(node_type, rows))

    def labels_of(self, node_type: str, rows: np.ndarray) -> np.ndarray:
        """True labels over `classes_`. A class that training never saw has no column."""
        labels = np.zeros((len(rows), len(self.classes_)), bool)
        if len(rows):
            truth, places = self._truth(node_type), {c: i for i, c in enumerate(self.classes_)}
            entries = truth.matrix[rows].tocoo()
            columns = np.array([places.get(value, -1) for value in truth.values])[entries.col]
            labels[entries.row[columns >= 0], columns[columns >= 0]] = True
        return labels

    def _roles(self, node_type: str) -> np.ndarray:
        truth = self._truth(node_type)
        if (split := self.graph_.attributes(node_type).get(SPLIT)) is not None:
            return given_roles(self.graph_, node_type, split) * truth.known
        rows = np.random.default_rng(self.seed).permutation(np.flatnonzero(truth.known))
        strata = truth.matrix.indices[truth.matrix.indptr[rows]]
        rows = rows[np.argsort(strata, kind="stable")]
        roles = np.zeros(len(truth.known), np.int8)
        for members in np.split(rows, np.cumsum(np.bincount(strata))[:-1]):
            used = max(1, round(len(members) * (1 - self.test_ratio)))
            trained = max(1, round(used * (1 - self.valid_ratio)))
            roles[members] = TEST
            roles[members[:used]] = VALID
            roles[members[:trained]] = TRAIN
        return roles


def given_roles(graph: HeteroGraph, node_type: str, split: Categories) -> np.ndarray:
    if split.is_multi:
        row = int(np.diff(split.matrix.indptr).argmax())
        both = " and ".join(split.values[c] for c in split.matrix[[row]].indices)
        raise BadInputError(
            f"The splits overlap: {node_type} {graph.nodes[node_type].ids[row].as_py()!r} is in "
            f"{both}. Keep each node in one."
        )
    spellings = dict(zip(ROLES, (TRAIN, VALID, TEST), strict=True))
    spellings |= {"training": TRAIN, "val": VALID, "validation": VALID, "dev": VALID}
    for value in split.values:
        if value.lower() not in spellings:
            raise unknown("split", value, ROLES, node_type)
    codes = np.array([spellings[value.lower()] for value in split.values], np.int8)
    return np.asarray(split.matrix @ codes, np.int8)


def _with_labels(graph: HeteroGraph, labels: Any) -> list[str]:
    """Replace the graph's labels of the given types, and return those."""
    if labels is None:
        return []
    if not isinstance(labels, Mapping) or not all(hasattr(v, "items") for v in labels.values()):
        raise BadInputError(
            'Give labels as {node type: {id: label}}, such as {"author": {7: "DB"}}.'
        )
    for node_type, given in labels.items():
        graph.num_nodes(node_type)
        graph.nodes[node_type] = replace(graph.nodes[node_type], labels=None)
        pairs = dict(given.items())
        if any(isinstance(v, list | np.ndarray) and len(set(v)) < len(v) for v in pairs.values()):
            raise BadInputError(
                "A node lists a label twice. Give its labels' names, not a 0/1 row."
            )
        graph.set_labels(node_type, list(pairs), list(pairs.values()))
    return list(labels)
