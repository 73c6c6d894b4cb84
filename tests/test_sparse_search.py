from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import pgl_hin as hin
from pgl_hin.base import products
from pgl_hin.base.products import ProductScores, ProductSearch, Term
from pgl_hin.base.search import Probes

NODES = 300


def half_with_twins(random):
    """Small whole numbers, which float32 adds exactly. Rows reach many candidates, few or none."""
    present = random.random((NODES, 40)) < [0.7, 0.5, 0.3, *[0.004] * 37]
    return present * random.integers(1, 3, present.shape)


def brute_force(halves, weights):
    total = np.zeros((NODES, NODES), np.float32)
    for half, weight in zip(halves, weights.astype(np.float32), strict=True):
        counts = (half @ half.T).astype(np.float32)
        sizes = counts.diagonal() / 2
        total += weight * counts / np.add.outer(sizes, sizes).clip(0.1)
    return np.where(total > 0, total, -np.inf)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.integers(0, 9999),
    st.sampled_from([1, 3, 10, 70, 256]),
    st.integers(1, 2),
    st.booleans(),
    st.sampled_from(["nothing", "nothing", "seen", "eligible", "probes"]),
)
def test_the_search_equals_brute_force_with_ties_in_node_order(seed, k, paths, same_type, extra):
    random = np.random.default_rng(seed)
    copied = random.integers(NODES // 2, size=NODES)
    halves, weights = [half_with_twins(random)[copied] for _ in range(paths)], random.random(paths)
    terms = [
        Term(half.__getitem__, half.T.tocsr(), half.multiply(half).sum(axis=1) / 2, half)
        for half in map(sparse.csr_array, halves)
    ]
    eligible = random.random(NODES) < 0.6 if extra == "eligible" else np.hstack(halves).any(axis=1)
    seen = random.random((NODES, NODES)) < 0.3 * (extra == "seen")
    expected = brute_force(halves, weights)
    expected[seen | ~eligible | (np.eye(NODES, dtype=bool) & same_type)] = -np.inf

    rows, probed = random.integers(NODES, size=(2, 200))
    probes = Probes(np.arange(201), probed, np.empty(200, np.float32))
    product = ProductScores(terms, weights, eligible)
    search = ProductSearch(product, sparse.csr_array(seen) if seen.any() else None, same_type)
    with mock.patch.object(products, "COMPILED_FROM", 0):
        found, scores = search.best(rows, k, probes if extra == "probes" else None)

    order = np.argsort(-expected[rows], axis=1, kind="stable")[:, : found.shape[1]]
    np.testing.assert_array_equal(scores, np.take_along_axis(expected[rows], order, axis=1))
    np.testing.assert_array_equal(found, np.where(scores > -np.inf, order, -1))
    if extra == "probes":
        np.testing.assert_array_equal(probes.scores, expected[rows, probed])
    elif extra == "nothing":
        assert product.twins is not None


@pytest.mark.parametrize("kind", [hin.PathSim, hin.PairwiseRandomWalk])
def test_twins_change_no_answer_of_a_model(kind, monkeypatch):
    half = half_with_twins(np.random.default_rng(0))
    graph = hin.HeteroGraph.from_edges({("a", "b"): (*half.nonzero(), half[half.nonzero()])})
    monkeypatch.setattr(products, "COMPILED_FROM", 0)
    model = kind("a-b-a").fit(graph)
    shared = model.most_similar(graph.ids("a"))
    assert model.similarity_scores("a", "a").twins is not None
    monkeypatch.setattr(products, "_MOST_DISTINCT", 0)
    alone = kind("a-b-a").fit(graph).most_similar(graph.ids("a"))
    np.testing.assert_equal(shared, alone)
