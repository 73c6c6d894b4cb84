"""The neighbour sampler."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pgl_hin as hin
from pgl_hin.sampling.neighbours import NeighbourSampler

EDGES = st.sets(st.tuples(st.integers(0, 8), st.integers(0, 8)), min_size=2, max_size=40)


def graph_of(edges, weighted=False):
    sources, targets = np.array(sorted(edges)).T
    weights = [1.0 + np.maximum(sources, targets)] * weighted
    return hin.HeteroGraph.from_edges(
        {("n", "n"): (sources, targets, *weights)}, nodes={"n": range(9)}
    )


@given(EDGES, st.integers(-1, 5), st.booleans(), st.integers(0, 99))
def test_draws_are_distinct_true_neighbours_whatever_the_company(edges, fan_out, weighted, seed):
    sampler = NeighbourSampler.of(graph := graph_of(edges, weighted))
    together, truth = sampler.sample(np.arange(9), fan_out, seed), graph.adjacency(("n", "n"))
    for node in range(9):
        own, true = (
            together.neighbours[together.owners == node].tolist(),
            set(truth[[node]].indices),
        )
        assert set(own) <= true
        assert len(set(own)) == len(own) == (len(true) if fan_out < 0 else min(fan_out, len(true)))
        assert sampler.sample(np.array([node]), fan_out, seed).neighbours.tolist() == own


@given(EDGES, st.booleans(), st.integers(0, 99))
def test_a_banned_edge_might_as_well_not_exist(edges, weighted, seed):
    u, v = min(edges)
    if not (others := edges - {(u, v), (v, u)}):
        return
    roots = np.array([u, v])
    banned = NeighbourSampler.of(graph_of(edges, weighted)).forest(
        roots, [2, 2, 2], seed, roots[::-1]
    )
    absent = NeighbourSampler.of(graph_of(others, weighted)).forest(roots, [2, 2, 2], seed)
    assert [level.tolist() for level in banned.nodes] == [level.tolist() for level in absent.nodes]


def test_weighted_draws_follow_successive_sampling():
    weights = np.array([1, 2, 7, 0, 10])
    graph = hin.HeteroGraph.from_edges({("a", "b"): ([0] * 5, range(5), weights)})
    sampler, probabilities = NeighbourSampler.of(graph), weights / weights.sum()
    draws = Counter(
        tuple(sampler.sample(np.array([0]), 2, seed).neighbours - 1) for seed in range(3000)
    )
    for i, j in np.ndindex(5, 5):
        expected = probabilities[i] * probabilities[j] / (1 - probabilities[i]) * (i != j)
        assert draws[i, j] / 3000 == pytest.approx(expected, abs=0.025 * (expected > 0))


def test_each_relation_has_its_own_fan_out(academic):
    sampler, paper = NeighbourSampler.of(academic), np.array([academic.offsets["paper"]])
    found = sampler.sample(paper, {"paper2conf": 3}, 0).neighbours
    assert [node_type for node_type, _ in academic.decode(found)] == ["conf"]
    with pytest.raises(hin.InputError, match="Did you mean 'paper2conf'"):
        sampler.check([{"paper2con": 1}])
