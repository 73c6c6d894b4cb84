"""GNetMine (Ji, Sun, Danilevsky, Han and Gao, ECML PKDD 2010)."""

import copy
import itertools
from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field
from scipy import sparse
from typing_extensions import Self

from pgl_hin.base import Checkpoints, Classifier
from pgl_hin.base.labeller import TRAIN, VALID, GivenLabels, Known, NodeSplit
from pgl_hin.base.zero_weights import has_positive_edge, zero_weights_note
from pgl_hin.core.errors import BadInputError, unknown
from pgl_hin.core.settings import Share, settings
from pgl_hin.evaluation.label_metrics import top_class
from pgl_hin.evaluation.node_splits import split_for, tuning_folds
from pgl_hin.evaluation.propagation import (
    PRIOR_POWERS,
    known_by_index,
    spreading_matrix,
    with_equal_mass,
    with_prior,
)
from pgl_hin.graph import GraphLike, as_graph
from pgl_hin.linalg.sparse import scaled
from pgl_hin.linalg.sweeps import Sweep

Weight = Annotated[float, Field(ge=0, le=100)]
_DEFAULT_WEIGHT = 0.2
_ALPHAS = (0.02, 0.1, 0.5)
# The marks, three iterates of the solver and a normalised copy are float64; the result is float32.
_BYTES_PER_NODE_AND_CLASS = 44
_TOLERANCE, _TUNING_TOLERANCE = 1e-10, 1e-4


@dataclass(frozen=True)
class _Spreader:
    """The two results of `spreading_matrix`."""

    matrix: sparse.csr_array
    totals: np.ndarray

    def scores(self, known: Known, alpha: float, tolerance: float) -> np.ndarray:
        """The fixed point for all nodes, from labels by node index."""
        denominators = self.totals + alpha
        marks = np.zeros((len(denominators), known.labels.shape[1]))
        marks[known.rows] = known.labels * (alpha / denominators[known.rows, None])
        sweep = Sweep(scaled(self.matrix, 1 / denominators))
        return sweep.fixed_point(marks, 1 - alpha / denominators.max(), tolerance, real=True)


@settings
class GNetMine(Classifier):
    """Spreads a few labels over every relation, to the nodes of every type.

    With S_ij a relation's symmetrically normalised matrix, lambda its weight and y the labels,

        f_i = (sum_j lambda_ij S_ij f_j + alpha y_i) / (sum_j lambda_ij + alpha),

    where a relation within one type counts twice. Edges are followed both ways.

    Parameters
    ----------
    node_type
        Use only this type's labels. By default, those of every type.
    relation_weights
        Lambda, by relation name.
    alpha
        How firmly the given labels hold. By default it is chosen on held-out labels.
    balance
        Whether to correct the scores for the sizes of the classes.

    Examples
    --------
    >>> from pgl_hin import HeteroGraph
    >>> g = HeteroGraph.from_edges({("user", "item"): ([1, 2, 3, 4], ["tea", "tea", "saw", "saw"])})
    >>> GNetMine().fit(g, labels={"user": {1: "cook", 3: "joiner"}}).labels_["user"].tolist()
    ['cook', 'cook', 'joiner', 'joiner']
    """

    name: ClassVar[str] = "gnetmine"
    learns_every_type: ClassVar[bool] = True

    _: KW_ONLY
    node_type: str | None = None
    """Use only this type's labels. By default, those of every type."""
    valid_ratio: Share = 0.0
    relation_weights: dict[str, Weight] = field(default_factory=dict)
    """Lambda, by relation name; 0.2 for any other."""
    alpha: Annotated[float, Field(ge=1e-4, le=1e4)] | None = None
    """How firmly the given labels hold. By default 0.02, 0.1 or 0.5, chosen on held-out labels."""
    balance: bool = True
    """Give the classes equal mass, then as much of their sizes back as held-out labels support."""

    def fit(
        self,
        graph: GraphLike,
        checkpoints: Checkpoints | None = None,
        *,
        labels: GivenLabels | None = None,
    ) -> Self:
        targets = self._take_split(split_for(self, self._begin(graph), labels))
        if self.multi_label_:
            raise BadInputError(
                "GNetMine gives one label per node, and some have several. Use path_classifier."
            )
        self._require_edges(targets)
        return self._label_all(targets)

    def applied_to(self, graph: GraphLike) -> Self:
        """Spread the same training labels over an updated graph.

        Parameters
        ----------
        graph
            Its known nodes keep their roles and labels.

        Returns
        -------
        GNetMine
            A copy of the model, with `probabilities_` for that graph.
        """
        targets = [t for t in self.answered_types() if self.roles_[t].any()]
        model = copy.copy(self)
        model._move_to(as_graph(graph))
        return model._label_all(targets)

    def _label_all(self, targets: list[str]) -> Self:
        train, spreader = known_by_index(self, TRAIN), self._spreader()
        alpha, power = self._choose(spreader, train)
        scores = self._corrected(spreader.scores(train, alpha, _TOLERANCE))
        probabilities = with_prior(scores, train.labels, power).astype(np.float32)
        probabilities[train.rows] = train.labels
        node_types = dict.fromkeys([*targets, *self.graph_.nodes])
        self.probabilities_ = self.graph_.by_type(probabilities, node_types)
        return self

    def _require_edges(self, targets: list[str]) -> None:
        graph = self.graph_
        if not any(has_positive_edge(graph, t)[self.roles_[t] == TRAIN].any() for t in targets):
            remedy = zero_weights_note(graph, graph.relations) or "Check the ids of the labels."
            raise BadInputError(f"No training label has an edge to spread along. {remedy}")

    def _bytes_per_class(self, split: NodeSplit) -> int:
        return _BYTES_PER_NODE_AND_CLASS * split.graph.num_nodes()

    def _spreader(self) -> _Spreader:
        keys = self.graph_.relations
        names = [name for _, name, _ in keys]
        for name in self.relation_weights.keys() - set(names):
            raise unknown("relation", name, names, "relation_weights")
        weights = {key: self.relation_weights.get(key[1], _DEFAULT_WEIGHT) for key in keys}
        return _Spreader(*spreading_matrix(self.graph_, weights))

    def _corrected(self, scores: np.ndarray) -> np.ndarray:
        return with_equal_mass(scores, self.graph_) if self.balance else scores

    def _choose(self, spreader: _Spreader, train: Known) -> tuple[float, float]:
        """Alpha, and the power of the classes' sizes, by the accuracy on held-out labels."""
        alphas = _ALPHAS if self.alpha is None else [self.alpha]
        powers = PRIOR_POWERS if self.balance else [0]
        # Where most classes have a single label, the labels are seeds and not a sample.
        are_seeds = np.median(train.labels.sum(axis=0)) <= 1
        if are_seeds or len(alphas) == len(powers) == 1:
            return alphas[0], 0
        right = dict.fromkeys(itertools.product(alphas, powers), 0)
        for fit, held in tuning_folds(train, known_by_index(self, VALID), self.seed):
            for alpha in alphas:
                scores = self._corrected(spreader.scores(fit, alpha, _TUNING_TOLERANCE))[held.rows]
                for power in powers:
                    answers = top_class(with_prior(scores, train.labels, power))
                    right[alpha, power] += (answers & held.labels).sum()
        return max(right, key=right.__getitem__)
