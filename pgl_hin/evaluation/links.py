"""Link prediction and recommendation on held-out edges, with baselines beside the model."""

from typing import Any

import numpy as np
from scipy import sparse

from pgl_hin.base import Ranker
from pgl_hin.base.search import Probes, Search
from pgl_hin.core.errors import BadInputError
from pgl_hin.evaluation.link_baselines import BASELINES, Baseline
from pgl_hin.evaluation.ranking import ranking_metrics
from pgl_hin.evaluation.splits import HeldOut, LinkSplit

_NEGATIVE_TRIES = 30


def evaluate_links(
    model: Ranker,
    test: HeldOut,
    k: int = LinkSplit.k,
    *,
    max_queries: int = LinkSplit.max_queries,
    baselines: bool = True,
    seed: int = 0,
) -> dict[str, Any]:
    """Recall, NDCG, MRR and hits among the `k` best unseen candidates, and AUC.

    AUC sets each test edge against a random non-edge from the same query. Test edges of an
    undirected relation are asked from both ends.
    """
    graph, src, dst = model.graph_, test.relation[0], test.relation[-1]
    seen = graph.adjacency(test.relation)
    rows, columns = test.rows_in(graph)
    unknown = len(test.edges) - len(rows)
    stored = [r for key, r in graph.relations.items() if test.relation in (key, key[::2])]
    if src == dst and all(relation.symmetry for relation in stored):
        rows, columns = np.concatenate([rows, columns]), np.concatenate([columns, rows])
    truth = sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape=seen.shape)
    if leaked := truth.multiply(_pattern(seen)).nnz:
        raise BadInputError(
            f"{leaked:,} test edges are in the graph that this model trained on, so the scores "
            "would be too good. Train with eval.links in the config, which holds them out."
        )
    random = np.random.default_rng(seed)
    queries = np.flatnonzero(np.diff(truth.indptr))
    if not len(queries):
        raise BadInputError("No test edge joins two nodes of the graph. Check the test table.")
    queries = np.sort(random.permutation(queries)[:max_queries])
    truth = truth[queries]
    negatives = _non_edges(truth, _pattern(seen)[queries], queries if src == dst else None, random)

    searches = {"model": model.search(model.link_scores(test.relation), seen, src == dst)}
    searches |= {n: Baseline(n, seen, src == dst).search(seen) for n in BASELINES if baselines}
    results = {n: _measure(each, queries, truth, negatives, k) for n, each in searches.items()}
    counts = {"queries": len(queries), "test_edges": int(truth.nnz), "unknown_edges": unknown}
    return {"relation": list(test.relation), "k": k, **counts, "scores": results}


def _pattern(matrix: sparse.csr_array) -> sparse.csr_array:
    return sparse.csr_array(
        (np.ones(matrix.nnz, bool), matrix.indices, matrix.indptr), matrix.shape
    )


def _non_edges(truth: Any, seen: Any, selves: np.ndarray | None, random: Any) -> np.ndarray:
    """For each entry of `truth`, a column that its query has no edge to; -1 if none turned up."""
    owners, edges = truth.tocoo().row, truth + seen
    negatives = np.full(truth.nnz, -1)
    for _ in range(_NEGATIVE_TRIES):
        if not len(missing := np.flatnonzero(negatives < 0)):
            break
        drawn = random.integers(truth.shape[1], size=len(missing))
        taken = edges[owners[missing], drawn]
        if selves is not None:
            taken |= drawn == selves[owners[missing]]
        negatives[missing] = np.where(taken, -1, drawn)
    return negatives


def _measure(search: Search, queries: Any, truth: Any, negatives: Any, k: int) -> dict[str, float]:
    from sklearn.metrics import roc_auc_score

    ends = np.column_stack([truth.indices, negatives.clip(0)]).ravel().astype(np.int64)
    probes = Probes(2 * truth.indptr.astype(np.int64), ends, np.empty(len(ends), np.float32))
    found = search.best(queries, k, probes)[0]
    found = np.pad(
        found, ((0, 0), (0, min(k, truth.shape[1]) - found.shape[1])), constant_values=-1
    )
    owners, pairs = np.repeat(np.arange(len(found)), found.shape[1]), probes.scores.reshape(-1, 2).T
    hits = truth[owners, found.ravel()].reshape(found.shape) & (found >= 0)
    result = ranking_metrics(hits, np.diff(truth.indptr))
    if (compared := np.maximum(pairs[:, negatives >= 0], -1e30)).size:
        is_edge = np.repeat([True, False], compared.shape[1])
        result["auc"] = float(roc_auc_score(is_edge, compared.ravel()))
    return result
