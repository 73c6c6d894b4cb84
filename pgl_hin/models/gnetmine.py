"""GNetMine (Ji, Sun, Danilevsky, Han and Gao, ECML PKDD 2010)."""

from dataclasses import KW_ONLY, field
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field
from scipy import sparse
from typing_extensions import Self

from pgl_hin.base import Checkpoints, Classifier
from pgl_hin.base.labeller import TRAIN, NodeSplit
from pgl_hin.core.errors import BadInputError, unknown
from pgl_hin.core.settings import Share, settings
from pgl_hin.evaluation.node_splits import split_for
from pgl_hin.linalg.sparse import inverse, scaled, shares
from pgl_hin.linalg.sweeps import Sweep

Weight = Annotated[float, Field(ge=0, le=100)]
_DEFAULT_WEIGHT = 0.2
# The marks, three iterates of the solver and a normalised copy are float64; the result is float32.
_BYTES_PER_NODE_AND_CLASS = 44


@settings
class GNetMine(Classifier):
    """Spreads a few labels over every relation, to the nodes of every type.

    With S_ij a relation's symmetrically normalised matrix, lambda its weight and y the labels,

        f_i = (sum_j lambda_ij S_ij f_j + alpha y_i) / (sum_j lambda_ij + alpha),

    where a relation within one type counts twice. Edges are followed both ways.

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
    alpha: Annotated[float, Field(ge=1e-4, le=1e4)] = 0.02
    """How firmly the given labels hold. The paper's 0.1 carries a few labels less far."""
    balance: bool = True
    """Scale each class's scores to equal mass, so that one with more labels does not take over."""

    def _bytes_per_class(self, split: NodeSplit) -> int:
        return _BYTES_PER_NODE_AND_CLASS * split.graph.num_nodes()

    def fit(
        self, graph: Any, checkpoints: Checkpoints | None = None, *, labels: Any = None
    ) -> Self:
        targets = self._take_split(split_for(self, self._begin(graph), labels))
        known = {t: self.known(t, TRAIN) for t in targets}
        if self.multi_label_:
            raise BadInputError(
                "GNetMine gives one label per node, and some have several. Use unimp."
            )
        graph = self.graph_
        spread, totals = self._spread()
        marks = np.zeros((graph.num_nodes(), len(self.classes_)))
        for node_type, given in known.items():
            marks[given.rows + graph.offsets[node_type]] = given.labels
        radius = 1 - self.alpha / totals.max()
        marks *= self.alpha / totals[:, None]
        scores = Sweep(spread).fixed_point(marks, radius, 1e-10, real=True)
        self.probabilities_ = {}
        for node_type in dict.fromkeys([*known, *graph.nodes]):
            own = scores[graph.span(node_type)]
            own = shares(shares(own, axis=0) if self.balance else own, axis=1)
            if node_type in known:
                own[known[node_type].rows] = known[node_type].labels
            self.probabilities_[node_type] = own.astype(np.float32)
        return self

    def _spread(self) -> tuple[sparse.csr_array, np.ndarray]:
        """The update as one matrix over node indices, and each node's denominator."""
        graph, names = self.graph_, [key[1] for key in self.graph_.relations]
        for name in self.relation_weights.keys() - set(names):
            raise unknown("relation", name, names, "relation_weights")
        count = graph.num_nodes()
        total, totals = sparse.csr_array((count, count)), np.full(count, self.alpha)
        for (src, name, dst), relation in graph.relations.items():
            weight = self.relation_weights.get(name, _DEFAULT_WEIGHT)
            matrix = relation.undirected if src == dst else relation.forward
            roots = (np.sqrt(inverse(matrix.sum(axis=axis, dtype=float))) for axis in (1, 0))
            entries = scaled(matrix, *roots).tocoo()
            places = entries.row + graph.offsets[src], entries.col + graph.offsets[dst]
            total += sparse.csr_array((weight * entries.data, places), total.shape)
            for node_type in (src, dst):
                totals[graph.span(node_type)] += weight
        return scaled(sparse.csr_array(total + total.T), 1 / totals), totals
