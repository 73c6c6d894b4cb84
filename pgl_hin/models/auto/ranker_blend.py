"""The weighted sum of several recommenders' scores."""

import copy
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
from typing_extensions import Self

from pgl_hin.base import Checkpoints, Model, Ranker
from pgl_hin.base.scores import Scores
from pgl_hin.base.search import Search
from pgl_hin.base.visitors import Reasons, Visitors
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.log import report
from pgl_hin.core.settings import RelationSpec, group_of, including, settings
from pgl_hin.graph import GraphLike, HeteroGraph
from pgl_hin.linalg.top_k import top_k
from pgl_hin.models.auto.members import Members, read_members, write_members

_LEADING = 100
_FLOOR = np.float32(-2)


def on_common_scale(scores: np.ndarray, leading: np.ndarray) -> np.ndarray:
    """Rescale each row in place, so that the last of its `leading` scores is 0 and their mean 1.

    Models differ most in how they score bad candidates, which matters least. So the scale comes
    from the good ones, and the scores below those bend towards a floor, keeping their order.

    >>> scores = np.array([[7, 5, 3, 1, -np.inf]], np.float32)
    >>> on_common_scale(scores, scores[:, :3].copy()).astype(float).round(2).tolist()
    [[2.0, 1.0, 0.0, -0.67, -2.0]]
    """
    found = np.isfinite(leading)
    counts = found.sum(axis=1, keepdims=True)
    last = np.take_along_axis(leading, np.maximum(counts - 1, 0), axis=1)
    last = np.where(counts > 0, last, 0)
    spread = np.where(found, leading - last, 0).sum(axis=1, keepdims=True) / np.maximum(counts, 1)
    scores -= last
    scores /= np.where(spread > 0, spread, np.where(last != 0, np.abs(last), 1)).astype(np.float32)
    bent = _FLOOR - _FLOOR**2 / (np.minimum(scores, 0) + _FLOOR)
    np.maximum(scores, 0, out=scores)
    scores += bent
    return scores


@dataclass
class _BlendedScores:
    searches: list[Search]
    """Each member's scores, with the pairs that have no say in their scale."""
    shares: list[float]
    eligible: np.ndarray

    def block(self, rows: np.ndarray) -> np.ndarray:
        total = np.zeros((len(rows), len(self.eligible)), np.float32)
        answered = np.zeros(total.shape, bool)
        seen = self.searches[0].left_out(rows)
        for search, share in zip(self.searches, self.shares, strict=True):
            scores = search.scores.block(rows)
            answered |= scores > -np.inf
            of_seen, scores[seen] = scores[seen], -np.inf
            _, leading = top_k(scores, min(_LEADING, scores.shape[1]))
            scores[seen] = of_seen
            total += np.float32(share) * on_common_scale(scores, leading)
        return np.where(answered, total, np.float32(-np.inf))


def _blended(searches: list[Search], shares: list[float]) -> Scores:
    eligible = np.any([search.scores.eligible for search in searches], axis=0)
    return _BlendedScores(searches, shares, eligible)


@settings
@including(Members)
class RankerBlend(Ranker):
    """Recommends by the weighted sum of several models' scores, each on the scale of its top 100.

    Similar nodes come from the first member that has the type.

    Parameters
    ----------
    models : list of dict
        Each member's `name` and keywords.
    weights : list of float, optional
        One weight for each member. By default they are equal.
    relation : tuple of str, optional
        What to recommend. By default, the graph's only relation.

    Attributes
    ----------
    members_ : list of Ranker
        The trained members.

    Examples
    --------
    >>> import pgl_hin as hin
    >>> users, items = ["ann", "ann", "bo", "cy"], ["tea", "cup", "tea", "saw"]
    >>> g = hin.HeteroGraph.from_edges({("user", "item"): (users, items)})
    >>> models = [{"name": "pathsim", "meta_path": "user-item-user"}, {"name": "simrank"}]
    >>> hin.Recommender(RankerBlend(models).fit(g)).recommend(["bo"], k=1)[0].tolist()
    [['cup']]
    """

    name: ClassVar[str] = "ranker_blend"
    saved_values: ClassVar[tuple[str, ...]] = ("relation_",)
    unreached_problem: ClassVar[str] = "was reached by none of the blended models"

    _: KW_ONLY
    relation: RelationSpec | None = None
    """What to recommend: `[src, dst]` or `[src, name, dst]`; by default, the only relation."""

    def fit(self, graph: GraphLike, checkpoints: Checkpoints | None = None) -> Self:
        graph = self._begin(graph)
        relation = relation_in(graph, self.relation)
        offered = {"seed": self.seed, "threads": self.threads, "relation": relation}
        members = group_of(self, Members).built(Ranker, offered)
        return self.joining(graph, [member.fit(graph) for member in members])

    def joining(self, graph: GraphLike, members: Sequence[Ranker]) -> Self:
        """Take members that have been trained on `graph` already."""
        graph = self._begin(graph)
        self.relation_, self.members_ = list(relation_in(graph, self.relation)), list(members)
        reached: dict[str, np.ndarray] = {}
        for member in members:
            for node_type, own in member.reached_.items():
                if len(own) != graph.num_nodes(node_type):
                    raise BadInputError(f"{member.name} has other nodes than the graph.")
                reached[node_type] = reached.get(node_type, False) | own
        self.reached_ = reached
        return self

    def applied_to(self, graph: GraphLike) -> Self:
        """A copy for an updated graph. A member that has a vector for each node is trained again.

        Parameters
        ----------
        graph : HeteroGraph, PGL graph or NetworkX graph
            It has the relations that the members use.

        Returns
        -------
        RankerBlend
            It has the same weights.
        """
        self.require_trained()
        members = []
        for member in self.members_:
            if type(member).applied_to is Model.applied_to:
                report(f"{member.name} only knows its training graph, so it is trained again.")
                members.append(type(member)(**member.settings()).fit(graph))
            else:
                members.append(member.applied_to(graph))
        return copy.copy(self).joining(graph, members)

    def updated(self, graph: GraphLike) -> Self:
        self.require_trained()
        return copy.copy(self).joining(graph, [member.updated(graph) for member in self.members_])

    def link_scores(self, relation: tuple[str, ...]) -> Scores:
        self.require_trained()
        seen, same_type = self.graph_.adjacency(relation), relation[0] == relation[-1]
        searches = [Search(m.link_scores(relation), seen, same_type) for m in self.members_]
        return _blended(searches, group_of(self, Members).shares())

    @property
    def reads_text(self) -> bool:
        self.require_trained()
        return any(member.reads_text for member in self.members_)

    def personal_rows(self, relation: tuple[str, ...]) -> np.ndarray:
        self.require_trained()
        return np.any([member.personal_rows(relation) for member in self.members_], axis=0)

    def _answering(self, visitors: Visitors) -> dict[int, float]:
        """The members that can answer, by their numbers, with their shares among themselves."""
        self.require_trained()
        shares = self._kept("shares", group_of(self, Members).shares)
        able = [n for n, m in enumerate(self.members_) if m.reads_text or not visitors.has_text]
        if not able:
            raise BadInputError(
                "No member of this blend reads text. Add one, such as graph_filter."
            )
        return {number: shares[number] / sum(shares[n] for n in able) for number in able}

    def visitor_scores(self, relation: tuple[str, ...], visitors: Visitors) -> Scores:
        shares = self._answering(visitors)
        seen = visitors.with_own_edges(self.graph_, relation).main.matrix()
        scores = [self.members_[number].visitor_scores(relation, visitors) for number in shares]
        return _blended([Search(own, seen) for own in scores], list(shares.values()))

    def link_reasons(self, relation: tuple[str, ...], visitor: Visitors, item: int) -> Reasons:
        """Each member's reasons, scaled to its share. The common scale bends, so none add up."""
        parts = []
        for number, share in self._answering(visitor).items():
            member = self.members_[number]
            own = [part for part in member.link_reasons(relation, visitor, item).parts if part.path]
            if size := sum(abs(part.score) for part in own):
                parts += [
                    part._replace(
                        path=f"{member.name}: {part.path}", score=share * part.score / size
                    )
                    for part in own
                ]
        return Reasons(parts, additive=False)

    def similarity_scores(self, src: str, dst: str) -> Scores:
        self.require_trained()
        able = [member for member in self.members_ if {src, dst} <= {*member.answered_types()}]
        return (able or self.members_)[0].similarity_scores(src, dst)

    def _write_more(self, folder: Path) -> None:
        write_members(folder, self.members_)

    def _read_more(self, folder: Path) -> None:
        self.members_ = read_members(folder, len(group_of(self, Members).models), Ranker)


def relation_in(graph: HeteroGraph, relation: Sequence[str] | None) -> tuple[str, ...]:
    """The given relation, if the graph has it, or else the graph's only one."""
    if relation is not None:
        graph.adjacency(tuple(relation))  # This refuses a relation that the graph does not have.
        return tuple(relation)
    if len(graph.relations) != 1:
        known = ", ".join("-".join(key) for key in graph.relations) or "(none)"
        raise BadInputError(f"Say which relation to recommend for. Choose from: {known}.")
    return next(iter(graph.relations))
