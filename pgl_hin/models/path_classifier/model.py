"""PathClassifier as an estimator."""

import copy
from collections import Counter
from dataclasses import KW_ONLY, fields
from pathlib import Path
from typing import ClassVar

import numpy as np
from typing_extensions import Self

from pgl_hin.base import Checkpoints, Classifier
from pgl_hin.base.labeller import TRAIN, VALID, GivenLabels, NodeSplit
from pgl_hin.core import storage
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.log import report
from pgl_hin.core.settings import OneOrMore, Share, settings
from pgl_hin.core.storage import JsonObject
from pgl_hin.evaluation.node_splits import split_for
from pgl_hin.evaluation.thresholds import choose_thresholds
from pgl_hin.features import NodeEncoder, fit_encoders
from pgl_hin.features.directions import directions_from_json, distinct_directions
from pgl_hin.features.encoder import forgetting_absent
from pgl_hin.features.paths import Blocks, Propagator
from pgl_hin.graph import GraphLike, as_graph
from pgl_hin.linalg.logistic import probabilities_of
from pgl_hin.models.path_classifier.correction import Correction
from pgl_hin.models.path_classifier.predictor import Predictor, fit_predictor
from pgl_hin.models.path_classifier.views import MAX_VIEWS
from pgl_hin.models.path_classifier.votes import DIFFUSED, VIEW, Voter

_DESCRIPTION = "path_classifier.json"
_TABLES = ("view_means", "class_shares", "weights", "biases", "scaling", "offsets")
_LEAST_IMPORTANCE, _REPORTED_PATHS = 0.005, 5


@settings
class PathClassifier(Classifier):
    """Labels nodes from the data, the identities and the labels along every short meta-path.

    It needs no meta-path and no tuning. A ridge regression joins what the paths lead to, its
    predictions and the training labels travel along the paths that lead back, and a small model
    weighs the results on nodes whose own labels were hidden.

    Attributes
    ----------
    probabilities_ : dict of str to numpy.ndarray
        Nodes by `classes_`. A training node's row is what the model says without that node's label.
    path_importances_ : dict of str to float
        Which paths mattered, as shares of the predictions' variance, largest first.
    thresholds_ : list of float or None
        With several labels per node, the probability that each class must pass.

    Examples
    --------
    >>> from pgl_hin import HeteroGraph
    >>> g = HeteroGraph.from_edges({("user", "item"): ([1, 2, 3, 4], ["tea", "tea", "saw", "saw"])})
    >>> model = PathClassifier(verbose=False).fit(g, labels={"user": {1: "cook", 3: "joiner"}})
    >>> model.labels_["user"][[1, 3]].tolist()
    ['cook', 'joiner']
    """

    name: ClassVar[str] = "path_classifier"
    cross_validates: ClassVar[bool] = True
    saved_values: ClassVar[tuple[str, ...]] = (
        *Classifier.saved_values,
        "path_importances_",
        "thresholds_",
    )

    _: KW_ONLY
    valid_ratio: Share = 0.0
    """As for any classifier. It needs no validation part, because it cross-validates."""
    features: OneOrMore[str] | None = None
    """The node features to read, by name. Needed where a type has several, as PGL graphs do."""
    verbose: bool = True
    """Report the paths that mattered most."""

    def fit(
        self,
        graph: GraphLike,
        checkpoints: Checkpoints | None = None,
        *,
        labels: GivenLabels | None = None,
    ) -> Self:
        """Learn from the training labels, and label every node of their type.

        Parameters
        ----------
        graph
            A `HeteroGraph`, a PGL graph or a NetworkX graph.
        checkpoints
            Not used, since a fit is short.
        labels
            `{type: {id: label or list of labels}}`; by default, the graph's own.

        Returns
        -------
        PathClassifier
            The model itself.
        """
        (target,) = self._take_split(split_for(self, self._begin(graph), labels))
        self._steps = distinct_directions(self.graph_)
        self._encoders = fit_encoders(self.graph_, self.features)
        propagator, blocks = self._inputs(target)
        train, valid = self.known(target, TRAIN), self.known(target, VALID)
        fitted = fit_predictor(propagator, blocks, train, valid, self.multi_label_, self.seed)
        self._predictor = fitted.predictor

        held_out = probabilities_of(fitted.held_out_logits, self.multi_label_)
        self.thresholds_ = None
        if self.multi_label_:
            truth = np.vstack([train.labels, valid.labels])
            self.thresholds_ = choose_thresholds(held_out, truth).tolist()
        self.path_importances_ = _by_title(propagator, fitted.predictor.voters, fitted.importances)
        probabilities = self._predict(propagator, blocks)
        probabilities[train.rows] = held_out[: len(train.rows)]
        self.probabilities_ = {target: probabilities}
        leading = list(self.path_importances_.items())[:_REPORTED_PATHS]
        lines = (f"  {share:4.0%}  {title}" for title, share in leading)
        report("\n".join(["The paths that mattered most:", *lines]), self.verbose and bool(leading))
        return self

    def applied_to(self, graph: GraphLike) -> Self:
        """Label the nodes of an updated graph, without training again.

        Parameters
        ----------
        graph
            It has the relations and the kinds of data that the model learnt from. Its known nodes
            keep their roles and labels, and the training nodes their probabilities.

        Returns
        -------
        PathClassifier
            A copy of the model, with `probabilities_` for that graph.
        """
        (target,), model = self.answered_types(), copy.copy(self)
        model._move_to(as_graph(graph))
        propagator, blocks = model._inputs(target)
        model._predictor = self._predictor.moved(self.graph_, propagator)
        probabilities = model._predict(propagator, blocks)
        trained = model.roles_[target] == TRAIN
        old_rows = self.graph_.nodes[target].rows_of(model.graph_.nodes[target])[trained]
        probabilities[trained] = self.probabilities_[target][old_rows]
        model.probabilities_ = {target: probabilities}
        return model

    def training_summary(self) -> JsonObject:
        return {"paths": self.path_importances_}

    def _inputs(self, target: str) -> tuple[Propagator, Blocks]:
        graph = self.graph_
        for step in self._steps:
            if step.key not in graph.relations:
                raise BadInputError(
                    f"The graph lacks the relation {'-'.join(step.key)}, which the model learnt "
                    "from. Add it."
                )
        propagator = Propagator(graph, target, self._steps, self.threads)
        linked = {target, *(step.dst for step in self._steps)}
        return propagator, {t: self._encoders[t].blocks(graph.nodes[t]) for t in linked}

    def _predict(self, propagator: Propagator, blocks: Blocks) -> np.ndarray:
        logits = self._predictor.logits(propagator, blocks, self.known(propagator.target, TRAIN))
        return probabilities_of(logits, self.multi_label_)

    def _bytes_per_class(self, split: NodeSplit) -> int:
        """The coefficients of identities, and the tables that one fold has in flight."""
        return 4 * (MAX_VIEWS // 2 + 10) * split.graph.num_nodes()

    def _forget_absent(self) -> None:
        self._encoders = forgetting_absent(self._encoders, self.graph_)

    def _write_more(self, folder: Path) -> None:
        predictor = self._predictor
        described = {
            "steps": self._steps,
            "encoders": {t: encoder.to_json() for t, encoder in self._encoders.items()},
            "voters": predictor.voters,
            "corrected": predictor.correction is not None,
        }
        storage.write_json(folder / _DESCRIPTION, described)
        arrays = {name: getattr(predictor, name) for name in _TABLES}
        arrays |= {f"coefficients{n}": each for n, each in enumerate(predictor.coefficients)}
        arrays |= vars(predictor.correction) if predictor.correction else {}
        for name, array in arrays.items():
            np.save(folder / f"predictor_{name}.npy", array)

    def _read_more(self, folder: Path) -> None:
        def array(name: str) -> np.ndarray:
            return storage.map_array(folder / f"predictor_{name}.npy")

        described = storage.read_json(folder / _DESCRIPTION)
        self._steps = directions_from_json(described["steps"])
        self._encoders = {t: NodeEncoder.from_json(e) for t, e in described["encoders"].items()}
        voters = [Voter(kind, tuple(path), source) for kind, path, source in described["voters"]]
        views = sum(voter.kind == VIEW for voter in voters)
        correction = None
        if described["corrected"]:
            correction = Correction(*(array(field.name) for field in fields(Correction)))
        self._predictor = Predictor(
            voters=voters,
            coefficients=[array(f"coefficients{number}") for number in range(views)],
            correction=correction,
            **{name: array(name) for name in _TABLES},
        )


def _by_title(propagator: Propagator, voters: list[Voter], shares: np.ndarray) -> dict[str, float]:
    totals: Counter[str] = Counter()
    for voter, share in zip(voters, shares.tolist(), strict=True):
        where = "all relations" if voter.kind == DIFFUSED else propagator.title(voter.path)
        totals[f"{where}: {voter.source or 'labels'}"] += share
    return {
        title: round(share, 4)
        for title, share in totals.most_common()
        if share >= _LEAST_IMPORTANCE
    }
