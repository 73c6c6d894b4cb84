"""What a link task learns from: pairs, their negatives, and pairs kept for validation.

This module does not import Paddle, so that a model can declare the `Linking` settings cheaply.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Annotated, Literal

import numpy as np
from pydantic import Field
from scipy import sparse

from pgl_hin.core.errors import BadInputError
from pgl_hin.core.settings import Positive, RelationSpec, Share, settings
from pgl_hin.evaluation import hold_out
from pgl_hin.evaluation.hiding import Target
from pgl_hin.evaluation.splits import HeldOut
from pgl_hin.graph import HeteroGraph

_LEAST_VALID_PAIRS, _MOST_VALID_PAIRS = 20, 2000
_LEAST_WITHHELD, _MOST_WITHHELD = 10, 1000
_LEAST_LEFT_BY_A_CUT = 0.7


@settings
class Linking:
    """The settings of every model that learns to predict the edges of one relation."""

    _: KW_ONLY
    relation: RelationSpec | None = None
    """The edges to predict, as `[src, dst]` or `[src, name, dst]`. Needed if there are several."""
    loss_type: Literal["softmax", "hinge", "global_hinge"] = "softmax"
    """`hinge` takes negatives from a rank's own part of the batch, the others from all of it."""
    temperature: Positive = 0.1
    """Divides the scores in the softmax."""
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
    popularity_weight: Annotated[float, Field(ge=0, le=1000)] | None = None
    """The weight of log popularity in a link score. By default, the one that validates best."""

    @property
    def shares_a_softmax(self) -> bool:
        """Whether all pairs have the same negatives in a softmax, so that a batch may be large."""
        is_shared = self.in_batch_negatives and not self.negative_relation
        return is_shared and self.loss_type == "softmax"

    def require_negatives(self) -> None:
        """For a model's `__post_init__`."""
        if not (self.in_batch_negatives or self.neg_num or self.negative_relation):
            raise ValueError("there are no negatives; set neg_num or in_batch_negatives")

    def without_negatives(self, graph: HeteroGraph) -> HeteroGraph:
        """The graph less the relation of given negatives."""
        kept = {k: v for k, v in graph.relations.items() if k[1] != self.negative_relation}
        return HeteroGraph(graph.nodes, kept)

    def relation_in(self, graph: HeteroGraph) -> tuple[str, ...]:
        """The `relation` setting, or else the graph's only relation besides the negatives."""
        if self.relation:
            return self.relation
        keys = list(self.without_negatives(graph).relations)
        if not keys:
            raise BadInputError(
                "The graph has no edges to predict. Add some besides the negatives."
            )
        if len(keys) > 1:
            options = " or ".join(f"[{', '.join(key)}]" for key in keys)
            raise BadInputError(f"Say which edges to predict: set relation to {options}.")
        return keys[0]


def log_popularity(edges: sparse.csr_array) -> np.ndarray:
    """For each column, the log of the rate at which it gets edges, up to a constant.

    Counts are taken as Poisson draws from rates with a gamma distribution, whose shape follows
    from their mean and variance. Counts that vary no more than by chance all give 0. A column
    without any edge counts as an average one, or a new item would never be recommended.

    >>> log_popularity(sparse.csr_array(np.eye(3))).tolist()
    [0.0, 0.0, 0.0]
    """
    counts = np.bincount(edges.nonzero()[1], minlength=edges.shape[1])
    if not counts.any():
        return np.zeros(len(counts), np.float32)
    inverse_shape = max(counts.var() - counts.mean(), 0) / counts.mean() ** 2
    evidence = np.where(counts > 0, counts, counts.mean())
    return np.asarray(np.log1p(evidence * inverse_shape), np.float32)


def _cut_by_time(
    graph: HeteroGraph, relation: tuple[str, ...], ratio: float
) -> tuple[HeteroGraph, HeldOut] | None:
    """One cut for everyone, unless it takes too much of some relation, as coarse times may."""
    try:
        training, held = hold_out(graph, relation, ratio=ratio, split="time")
    except BadInputError:  # Nearly all edges have the same time.
        return None
    for key, whole in graph.relations.items():
        if training.relations[key].matrix.nnz < _LEAST_LEFT_BY_A_CUT * whole.matrix.nnz:
            return None
    return training, held


class LinkPairs:
    """A relation's pairs, split for training and validation. Nodes are rows of their type.

    Parameters
    ----------
    graph
        The whole graph, with any given negatives.
    linking
        The settings, which name the relation.
    seed
        Chooses the validation pairs. In a timed log of several behaviours, they are the latest.
    hide_everywhere
        Whether a validation pair leaves every relation between its two types. Otherwise it leaves
        only its own and the copies of that, as a test pair does, and another behaviour is evidence.

    Attributes
    ----------
    graph
        All that an encoder may read in training. It has no given negatives, and nothing that gives
        a validation pair away.
    edges
        The training pairs as a boolean matrix of sources by destinations.
    train, valid
        A row for each pair. `train` has an undirected pair once, and `valid` from both ends.
    """

    def __init__(
        self, graph: HeteroGraph, linking: Linking, seed: int, hide_everywhere: bool = True
    ) -> None:
        self.linking, self.relation = linking, linking.relation_in(graph)
        src, dst = self.relation[0], self.relation[-1]
        self.graph = linking.without_negatives(graph)
        self.edges = self.graph.adjacency(self.relation).astype(bool)
        self.same_type = src == dst
        self.undirected = self.same_type and not (self.edges != self.edges.T).nnz
        self.valid = self._hold_out(seed, hide_everywhere)
        self.withheld = self.valid[:0]
        self._train_on(self.graph)
        if not len(self.train):
            raise BadInputError(
                f"There is no {'-'.join(self.relation)} edge to learn from. Add some."
            )
        self._given = None
        if linking.negative_relation:
            self._given = sparse.csr_array(graph.adjacency((src, linking.negative_relation, dst)))

    @classmethod
    def together(
        cls, graph: HeteroGraph, linkings: Sequence[Linking], seed: int
    ) -> list["LinkPairs"]:
        """The pairs of several relations, with one `graph` that lacks all validation pairs."""
        each = []
        for linking in linkings:
            each.append(cls(graph, linking, seed, hide_everywhere=False))
            graph = each[-1].graph
        for pairs in each[:-1]:
            pairs._train_on(graph)
        return each

    def withhold_destinations(self, seed: int) -> None:
        """Take all pairs of a few destinations out of training, so that these are like new ones.

        Their pairs become `withheld`. Without validation pairs, or with few destinations, none do.
        """
        linked = np.flatnonzero(self._counts)
        count = int(min(self.linking.valid_ratio * len(linked), _MOST_WITHHELD))
        if not len(self.valid) or count < _LEAST_WITHHELD:
            return
        drawn = np.random.default_rng([seed, 2]).permutation(linked)[:count]
        # A hub is no typical newcomer, and training should not lose it.
        drawn = drawn[self._counts[drawn] <= self.linking.valid_ratio * self._counts.sum() / 4]
        rows, columns = self.edges.nonzero()
        chosen = np.isin(columns, drawn)
        hiding = Target(self.graph, self.relation)
        self.withheld = np.column_stack([rows[chosen], columns[chosen]]).astype(np.int64)
        self._train_on(hiding.without(rows[chosen], columns[chosen], hiding.others))
        # Their validation pairs go too, or the network would be judged on what it cannot learn.
        theirs = np.isin(self.valid[:, 1], drawn)
        if not theirs.all():
            self.withheld = np.vstack([self.withheld, self.valid[theirs]])
            self.valid = self.valid[~theirs]

    def _train_on(self, graph: HeteroGraph) -> None:
        self.graph, self.edges = graph, graph.adjacency(self.relation).astype(bool)
        self.train = self._pairs()
        self._count(self.edges.nonzero()[1])

    def _count(self, destinations: np.ndarray) -> None:
        self._counts = np.bincount(destinations, minlength=self.edges.shape[1])
        self._noise = np.sqrt(np.maximum(self._counts, 1))
        self._noise_totals = np.cumsum(self._noise)

    def _pairs(self) -> np.ndarray:
        pairs = np.column_stack(self.edges.nonzero()).astype(np.int64)
        if self.undirected:
            return pairs[pairs[:, 0] < pairs[:, 1]]
        return pairs[pairs[:, 0] != pairs[:, 1]] if self.same_type else pairs

    def _hold_out(self, seed: int, everywhere: bool) -> np.ndarray:
        """Take the validation pairs out of `graph`, and return them."""
        total = len(self._pairs())
        count = min(self.linking.valid_ratio * total, _MOST_VALID_PAIRS)
        if count < _LEAST_VALID_PAIRS:
            return np.empty((0, 2), np.int64)
        target, ratio = Target(self.graph, self.relation), count / total
        split = _cut_by_time(self.graph, self.relation, ratio) if target.is_funnel else None
        # Where a training step hides its pair in every relation, so must validation. So must a
        # funnel that cannot be cut, or each view would give its purchase away.
        others = [key[1] for key in target.others if everywhere or target.is_funnel]
        self.graph, held = split or hold_out(
            self.graph, self.relation, ratio=ratio, hide=others, seed=seed
        )
        pairs = np.column_stack(held.rows_in(self.graph)).astype(np.int64)
        return np.vstack([pairs, pairs[:, ::-1]]) if self.undirected else pairs

    def _chosen_pairs(self, chosen: np.ndarray, random: np.random.Generator) -> np.ndarray:
        pairs = self.train[chosen]
        if self.undirected:
            return np.where(random.random((len(pairs), 1)) < 0.5, pairs, pairs[:, ::-1])
        return np.asarray(pairs)

    def examples(self, chosen: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """A row for each chosen training pair: its source, its destination, then its negatives."""
        pairs = self._chosen_pairs(chosen, random)
        count = self.linking.neg_num + (self._given is not None)
        if len(pairs) == 1:
            count = max(count, 1)  # The batch has no other destination to serve as a negative.
        points = random.random((len(pairs), count)) * self._noise_totals[-1]
        negatives = np.searchsorted(self._noise_totals, points)
        if self._given is not None:
            # A source without a given negative keeps its drawn one.
            starts, ends = self._given.indptr[pairs[:, 0]], self._given.indptr[pairs[:, 0] + 1]
            some = starts < ends
            negatives[some, 0] = self._given.indices[random.integers(starts[some], ends[some])]
        return np.hstack([pairs, negatives])

    def log_sampling_rates(self) -> np.ndarray:
        """For each destination, the log of how often it is a negative, up to a constant."""
        linking = self.linking
        drawn = linking.neg_num + (self._given is not None)
        rates = drawn * self._noise / self._noise.sum()
        if linking.in_batch_negatives:
            rates += np.maximum(self._counts, 1) / self._counts.sum()
        return np.asarray(np.log(rates / rates.min()), np.float32)

    def linked(self, sources: np.ndarray, candidates: np.ndarray) -> sparse.csr_array:
        """Sources by candidates: whether the two are a training pair, or one and the same node."""
        partners = self.edges[sources]
        if self.same_type:
            own = np.ones(len(sources), bool), sources, np.arange(len(sources) + 1)
            partners = partners + sparse.csr_array(own, partners.shape)
        return sparse.csr_array(partners[:, candidates])
