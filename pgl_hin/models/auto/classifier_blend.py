"""The weighted mean of several classifiers' probabilities."""

import copy
from collections.abc import Sequence
from dataclasses import KW_ONLY
from pathlib import Path
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field
from typing_extensions import Self

from pgl_hin.base import Checkpoints, Classifier
from pgl_hin.base.labeller import GivenLabels, NodeSplit
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.settings import Share, group_of, including, settings
from pgl_hin.evaluation.node_splits import split_for
from pgl_hin.graph import GraphLike, as_graph
from pgl_hin.linalg.sparse import inverse
from pgl_hin.models.auto.members import Members, read_members, write_members

_SPLITTING_KEYS = ("node_type", "test_ratio", "seed")


@settings
@including(Members)
class ClassifierBlend(Classifier):
    """Averages the probabilities of several classifiers, which all have the same test nodes.

    Parameters
    ----------
    models : list of dict
        Each member's `name` and keywords.
    weights : list of float, optional
        One weight for each member. By default they are equal.

    Attributes
    ----------
    members_ : list of Classifier
        The trained members.

    Examples
    --------
    >>> from pgl_hin import HeteroGraph
    >>> g = HeteroGraph.from_edges({("user", "item"): ([1, 2, 3, 4], ["tea", "tea", "saw", "saw"])})
    >>> model = ClassifierBlend([{"name": "path_classifier"}, {"name": "gnetmine"}], verbose=False)
    >>> model.fit(g, labels={"user": {1: "cook", 3: "joiner"}}).labels_["user"][[1, 3]].tolist()
    ['cook', 'joiner']
    """

    name: ClassVar[str] = "classifier_blend"
    saved_values: ClassVar[tuple[str, ...]] = (*Classifier.saved_values, "thresholds_")

    _: KW_ONLY
    valid_ratio: Annotated[float, Field(ge=0, le=0)] = 0.0
    """Always 0. A member that needs a validation part draws its own."""
    test_ratio: Share = 0.0
    """Without a given split, the share of the labels kept for the score."""

    def fit(
        self,
        graph: GraphLike,
        checkpoints: Checkpoints | None = None,
        *,
        labels: GivenLabels | None = None,
    ) -> Self:
        split = split_for(self, self._begin(graph), labels)
        settled = group_of(self, Members)
        if any(key in model for model in settled.models for key in _SPLITTING_KEYS):
            raise BadInputError(
                "The members must have the same test nodes. Give node_type, test_ratio and seed "
                "to the blend, and not to its models."
            )
        offered = {key: getattr(self, key) for key in (*_SPLITTING_KEYS, "threads")}
        members = settled.built(Classifier, offered | {"node_type": split.targets[0]})
        return self.joining(split, [member.fit(split.graph) for member in members])

    def joining(self, split: NodeSplit, members: Sequence[Classifier]) -> Self:
        """Take members that have been trained on this split already."""
        (target,) = self._take_split(split)
        self.members_ = list(members)
        self._average(target)
        return self

    def applied_to(self, graph: GraphLike) -> Self:
        model, graph = copy.copy(self), as_graph(graph)
        model._move_to(graph)
        model.members_ = [member.applied_to(graph) for member in self.members_]
        model._average(self.answered_types()[0])
        return model

    def _forget_absent(self) -> None:
        for member in self.members_:
            member._forget_absent()

    def _average(self, target: str) -> None:
        """A member has no vote on a node that it cannot label, or on a class that it never saw."""
        column_of = {name: column for column, name in enumerate(self.classes_)}
        sums = np.zeros((self.graph_.num_nodes(target), len(column_of)), np.float32)
        node_votes = np.zeros((len(sums), 1), np.float32)
        thresholds, class_votes = np.zeros(len(column_of)), np.zeros(len(column_of))
        for member, share in zip(self.members_, group_of(self, Members).shares(), strict=True):
            columns = [column_of[name] for name in member.classes_]
            probabilities = member.probabilities(target)
            sums[:, columns] += share * probabilities
            node_votes += np.float32(share) * probabilities.any(axis=1, keepdims=True)
            if self.multi_label_:
                thresholds[columns] += share * member.thresholds()
                class_votes[columns] += share
        self.probabilities_ = {target: sums * inverse(node_votes).astype(np.float32)}
        self.thresholds_ = (thresholds * inverse(class_votes)).tolist()

    def _write_more(self, folder: Path) -> None:
        write_members(folder, self.members_)

    def _read_more(self, folder: Path) -> None:
        self.members_ = read_members(folder, len(group_of(self, Members).models), Classifier)
