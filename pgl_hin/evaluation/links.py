"""Link prediction and recommendation on held-out edges, with baselines beside the model."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import sparse

from pgl_hin.base import Ranker
from pgl_hin.base.chooser import answering
from pgl_hin.base.scores import Scores
from pgl_hin.base.search import Probes, Search
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.settings import build
from pgl_hin.core.storage import JsonObject
from pgl_hin.evaluation.hiding import Target
from pgl_hin.evaluation.link_baselines import baseline_searches
from pgl_hin.evaluation.ranking import Questions, area_under_roc
from pgl_hin.evaluation.splits import Candidates, HeldOut, LinkSplit
from pgl_hin.graph import HeteroGraph

_NEGATIVE_TRIES = 30


def evaluate_links(
    model: Ranker,
    test: HeldOut,
    k: int = LinkSplit.k,
    *,
    max_queries: int | Literal["all"] = LinkSplit.max_queries,
    candidates: Candidates = LinkSplit.candidates,
    baselines: bool = True,
    seed: int = 0,
) -> JsonObject:
    """Score a model's best unseen candidates against held-out edges.

    Parameters
    ----------
    model
        A model that was trained without these edges.
    test
        The edges, from `hold_out`. Those of an undirected relation are asked from both ends.
    k
        How many answers are scored.
    max_queries
        Beyond this many queries, a random sample is scored. "all" scores every one.
    candidates
        What is ranked: "all" nodes, those among the "test" edges, or those "trained" with an edge.
    baselines
        Whether to score the methods that need no training beside the model.
    seed
        Draws the sample of queries, and the non-edges for AUC.

    Returns
    -------
    dict
        `scores` has, for the model and each baseline, `recall`, `ndcg`, `mrr`, `hit`, `auc`,
        `coverage`, and `recall_<group>` for each of the `groups` that has members. `groups` counts
        the new and the established users and items; a new one has no training edge in the relation.

    Examples
    --------
    >>> import pgl_hin as hin
    >>> users, items = np.repeat(range(20), 3), np.tile(range(6), 10)
    >>> g = hin.HeteroGraph.from_edges({("user", "item"): (users, items)})
    >>> training, test = hin.hold_out(g, ("user", "item"), per_node=1)
    >>> model = hin.PathSim("user-item-user").fit(training)
    >>> evaluate_links(model, test, k=1)["scores"]["model"]["recall"]
    1.0
    """
    options = {"k": k, "max_queries": max_queries, "candidates": candidates}
    build(LinkSplit, options | {"relation": test.relation}, "")
    model = answering(model)
    graph, same_type = model.graph_, test.relation[0] == test.relation[-1]
    seen = graph.adjacency(test.relation)
    everyone = test.questions(graph)
    if not len(everyone.queries):
        raise BadInputError("No test edge joins two nodes of the graph. Check the test table.")
    _refuse_leaks(graph, test, everyone.truth.multiply(_pattern(seen)[everyone.queries]).nnz)

    random = np.random.default_rng(seed)
    questions = everyone.sample(None if max_queries == "all" else max_queries, random)
    allowed = np.ones(seen.shape[1], bool)
    if candidates != "all":
        listed = everyone.truth if candidates == "test" else seen
        allowed = np.bincount(listed.indices, minlength=len(allowed)) > 0
    negatives = _non_edges(questions, seen, allowed, same_type, random)
    exam = _Exam(questions, negatives, allowed, _groups(questions, seen), k)

    searches = {"model": model.search(model.link_scores(test.relation), seen, same_type)}
    if baselines:
        searches |= baseline_searches(graph, test.relation)
    return {
        "relation": list(test.relation),
        "k": k,
        "queries": len(questions.queries),
        "all_queries": len(everyone.queries),
        "candidates": int(allowed.sum()),
        "test_edges": int(questions.truth.nnz),
        "unknown_edges": len(test.edges) - len(test.rows_in(graph)[0]),
        "groups": exam.group_sizes(),
        "scores": {name: exam.scores_of(search) for name, search in searches.items()},
    }


def _refuse_leaks(graph: HeteroGraph, test: HeldOut, leaked: int) -> None:
    """`leaked` counts the test edges in their own relation. Late ones may also be in its copies."""
    if not leaked and (split := test.named_by):
        target, pairs = Target(graph, test.relation), test.rows_in(graph)
        copies = target.copies(*pairs, split.hide, split.keep)
        leaked = sum(int(target.holds(key, *pairs).sum()) for key in copies)
    if leaked:
        raise BadInputError(
            f"{leaked:,} test edges are in the graph that this model trained on, so the scores "
            "would be too good. Train with eval.links in the config, which holds them out."
        )


def _pattern(matrix: sparse.csr_array) -> sparse.csr_array:
    ones = np.ones(matrix.nnz, bool)
    return sparse.csr_array((ones, matrix.indices, matrix.indptr), matrix.shape)


def _non_edges(
    questions: Questions,
    seen: sparse.csr_array,
    allowed: np.ndarray,
    same_type: bool,
    random: np.random.Generator,
) -> np.ndarray:
    """For each test edge, a candidate that its query has no edge to; -1 if none turned up."""
    owners, pool = questions.truth.tocoo().row, np.flatnonzero(allowed)
    edges = questions.truth + _pattern(seen)[questions.queries]
    negatives = np.full(len(owners), -1)
    for _ in range(_NEGATIVE_TRIES):
        missing = np.flatnonzero(negatives < 0)
        if not len(missing) or not len(pool):
            break
        drawn = pool[random.integers(len(pool), size=len(missing))]
        taken = edges[owners[missing], drawn]
        if same_type:
            taken |= drawn == questions.queries[owners[missing]]
        negatives[missing] = np.where(taken, -1, drawn)
    return negatives


def _groups(questions: Questions, seen: sparse.csr_array) -> dict[str, np.ndarray]:
    """For each group of users or items, which test edges belong to it."""
    edges = questions.truth.tocoo()
    new_user = np.diff(seen.indptr)[questions.queries[edges.row]] == 0
    new_item = np.bincount(seen.indices, minlength=seen.shape[1])[edges.col] == 0
    return {
        "new_users": new_user,
        "established_users": ~new_user,
        "new_items": new_item,
        "established_items": ~new_item,
    }


@dataclass
class _Among:
    """Scores for some of the candidates only."""

    scores: Scores
    eligible: np.ndarray

    def block(self, rows: np.ndarray) -> np.ndarray:
        return np.where(self.eligible, self.scores.block(rows), np.float32(-np.inf))


@dataclass
class _Exam:
    """The same questions, candidates and non-edges for the model and for every baseline."""

    questions: Questions
    negatives: np.ndarray
    allowed: np.ndarray
    groups: dict[str, np.ndarray]
    k: int

    def group_sizes(self) -> dict[str, int]:
        edges = self.questions.truth.tocoo()
        return {
            name: len(np.unique((edges.row if name.endswith("users") else edges.col)[members]))
            for name, members in self.groups.items()
        }

    def scores_of(self, search: Search) -> dict[str, float]:
        if not self.allowed.all():
            among = _Among(search.scores, search.scores.eligible & self.allowed)
            search = Search(among, search.seen, search.same_type)
        truth = self.questions.truth
        probed = np.column_stack([truth.indices, self.negatives.clip(0)]).ravel().astype(np.int64)
        probes = Probes(2 * truth.indptr.astype(np.int64), probed, np.empty(len(probed), "f4"))
        found, _ = search.best(self.questions.queries, self.k, probes)

        result = self.questions.metrics(found, min(self.k, truth.shape[1]))
        if len(compared := probes.scores.reshape(-1, 2)[self.negatives >= 0]):
            result["auc"] = area_under_roc(compared[:, 0], compared[:, 1])
        result["coverage"] = len(np.unique(found[found >= 0])) / max(int(self.allowed.sum()), 1)
        return result | self._recall_by_group(found)

    def _recall_by_group(self, found: np.ndarray) -> dict[str, float]:
        """Recall as if only one group's test edges existed."""
        edges, width = self.questions.truth.tocoo(), np.int64(len(self.allowed))
        owners, ranks = np.nonzero(self.questions.hits(found))
        was_found = np.isin(edges.row * width + edges.col, owners * width + found[owners, ranks])
        recalls = {}
        for name, members in self.groups.items():
            if members.any():
                wanted = np.bincount(edges.row[members])
                got = np.bincount(edges.row[members], was_found[members])
                recalls[f"recall_{name}"] = float(np.mean(got[wanted > 0] / wanted[wanted > 0]))
        return recalls
