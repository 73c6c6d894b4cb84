"""A model's reasons for a recommendation, by the names that users know."""

from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from pgl_hin.base.scores import pair_scores
from pgl_hin.base.visitors import Part, Reasons
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.relation import ends
from pgl_hin.serving.askers import Query
from pgl_hin.serving.engine import Engine

_MOST_IN_COMMON = 3
_TOLERANCE = 0.01


@dataclass(frozen=True)
class Reason:
    """One reason for a recommendation.

    Attributes
    ----------
    path : str
        The way that leads to the item, such as the name of a relation, or "popularity".
    score : float
        What it adds to the score, or its strength as evidence.
    node_type, id, name : str or None
        The asker's own item, friend or group that the way starts from, if there is one.
    in_common : list of str
        What that item shares with the recommended one, such as "author: Tolkien". These are facts
        of the graph, which the model need not have used.
    """

    path: str
    score: float
    node_type: str | None = None
    id: str | None = None
    name: str | None = None
    in_common: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        if self.name is None:
            return f"{self.path} {self.score:+.3g}"
        return f"{self.name} ({'; '.join([self.path, *self.in_common])}) {self.score:+.3g}"


@dataclass(frozen=True)
class Explanation:
    """Why an asker gets an item. `str` gives it in one line.

    Attributes
    ----------
    score : float
        The item's score, which is -inf if nothing speaks for it.
    additive : bool
        Whether the reasons and `rest` add up to the score. Otherwise they are only evidence.
    reasons : list of Reason
        The strongest first.
    rest : float
        The sum of the reasons that are not listed, and of any level that all items share.
    fallback : bool
        Whether the model has nothing for this asker, so that the score is the item's popularity.
    skipped : list of str
        The items in the history that name no node.
    """

    score: float
    additive: bool
    reasons: list[Reason]
    rest: float = 0.0
    fallback: bool = False
    skipped: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        if not self.reasons:
            return "no reason is known"
        listed = ", ".join(map(str, self.reasons))
        if not self.additive:
            return f"evidence: {listed}"
        return f"{listed}, the rest {self.rest:+.3g}" if self.rest else listed


def for_fallback(engine: Engine, relation: tuple[str, ...], item: int) -> Explanation:
    share = float(engine.popular(relation).scores.block(np.array([0]))[0, item])
    return Explanation(share, True, [Reason("popularity", share)], fallback=True)


def explanation(
    engine: Engine, relation: tuple[str, ...], query: Query, item: int, k: int | None
) -> Explanation:
    """The `k` strongest reasons why the query gets the item in a row, or all of them."""
    model, visitor = engine.model, engine.reader(relation).visitors([query])
    if query.is_visitor:
        scores, row = model.visitor_scores(relation, visitor), np.array([0])
    elif engine.is_personal(relation, visitor.users)[0]:
        scores, row = model.shared_link_scores(relation), visitor.users
    else:
        return for_fallback(engine, relation, item)
    score = float(pair_scores(scores, row, np.array([item]))[0])
    if score == -np.inf:
        if not engine.strict and not _has_answers(engine, relation, query):
            return for_fallback(engine, relation, item)
        return Explanation(score, False, [])
    given = model.link_reasons(relation, visitor, item)
    parts = _merged(given)
    listed = [part for part in parts if part.path][:k]
    reasons = [_named(model.graph_, relation, part, item) for part in listed]
    rest = float(sum(part.score for part in parts) - sum(part.score for part in listed))
    # A subclass may have changed the score, and kept the reasons of its base.
    shares = np.array([part.score for part in parts])
    adds_up = abs(shares.sum() - score) <= _TOLERANCE * abs(shares).sum()
    return Explanation(score, bool(given.additive and adds_up), reasons, rest)


def _has_answers(engine: Engine, relation: tuple[str, ...], query: Query) -> bool:
    return not engine.for_queries(relation, [query]).fallback[0]


def _merged(reasons: Reasons) -> list[Part]:
    """One part for each path and node, with the largest first."""
    totals: dict[tuple[str, str | None, int], float] = {}
    for path, score, node_type, row in reasons.parts:
        totals[path, node_type, row] = totals.get((path, node_type, row), 0) + float(score)
    parts = [Part(path, score, *node) for (path, *node), score in totals.items() if score]  # type: ignore[arg-type]
    return sorted(parts, key=lambda part: -part.score)


def _named(graph: HeteroGraph, relation: tuple[str, ...], part: Part, item: int) -> Reason:
    if part.node_type is None:
        return Reason(part.path, part.score)
    comparable = part.node_type == relation[-1] and part.row != item
    shared = _in_common(graph, relation, part.row, item) if comparable else []
    node_id = graph.nodes[part.node_type].ids[part.row].as_py()
    name = _name(graph, part.node_type, part.row)
    return Reason(part.path, part.score, part.node_type, node_id, name, shared)


def _name(graph: HeteroGraph, node_type: str, row: int) -> str:
    nodes = graph.nodes[node_type]
    return str(nodes.strings.get("name", nodes.ids)[row].as_py() or nodes.ids[row].as_py())


def _shared(matrix: sparse.csr_array, first: int, second: int) -> list[int]:
    """The first few columns in which two rows both have an entry."""
    rows = (matrix.indices[matrix.indptr[row] : matrix.indptr[row + 1]] for row in (first, second))
    return list(np.intersect1d(*rows)[:_MOST_IN_COMMON].tolist())


def _in_common(graph: HeteroGraph, relation: tuple[str, ...], own: int, item: int) -> list[str]:
    """The neighbours and attribute values of both items. Other users are never named."""
    src, dst, found = relation[0], relation[-1], []
    for key, backwards in graph.directions():
        start, end = ends(key, backwards)
        if start == dst and end not in (src, dst):
            rows = _shared(graph.follow(key, backwards), own, item)
            found += [f"{end}: {_name(graph, end, row)}" for row in rows]
    for name, column in graph.nodes[dst].input_attributes.items():
        found += [f"{name}: {column.values[at]}" for at in _shared(column.matrix, own, item)]
    return list(dict.fromkeys(found))[:_MOST_IN_COMMON]
