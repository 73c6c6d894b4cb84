from urllib.parse import unquote

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats

import pgl_hin as hin
from pgl_hin.io.corpus import write_corpus
from pgl_hin.sampling.alias import alias_table


def assert_distributed(contexts, outcomes, probabilities):
    """Chi-square of the outcomes in each context against that row of `probabilities`."""
    observed = np.zeros(probabilities.shape)
    np.add.at(observed, (contexts.ravel(), outcomes.ravel()), 1)
    expected = observed.sum(axis=1, keepdims=True) * probabilities
    assert not observed[expected == 0].any()
    tested = expected >= 5
    freedom = tested.sum() - tested.any(axis=1).sum()
    statistic = ((observed - expected)[tested] ** 2 / expected[tested]).sum()
    assert freedom > 5
    assert stats.chi2.sf(statistic, freedom) > 1e-4


def normalised(matrix):
    return matrix / np.maximum(matrix.sum(axis=-1, keepdims=True), 1e-300)


def random_weights(rows, columns, seed):
    random = np.random.default_rng(seed)
    weights = random.integers(1, 9, (rows, columns)) * (random.random((rows, columns)) < 0.5)
    weights[0], weights[:, 0] = 1, 2  # no dead ends
    return weights


@pytest.mark.parametrize("weighted", [False, True])
def test_meta_path_steps(weighted):
    pa, pc = random_weights(7, 6, 0), random_weights(7, 3, 1)
    g = hin.HeteroGraph.from_edges(
        {("p", "a"): sparse.csr_array(pa), ("p", "c"): sparse.csr_array(pc)}
    )
    walks = hin.walk(g, "a-p-c-p-a", walk_len=9, walk_times=5000, weighted=weighted)
    assert (walks[:12, 0] - g.offsets["a"]).tolist() == [*range(6)] * 2
    hops = [("a", pa.T, "p"), ("p", pc, "c"), ("c", pc.T, "p"), ("p", pa, "a")] * 2
    for step, (src, weights, dst) in enumerate(hops):
        before, after = walks[:, step] - g.offsets[src], walks[:, step + 1] - g.offsets[dst]
        assert_distributed(before, after, normalised(weights if weighted else weights > 0))


@pytest.mark.parametrize("restart", [0, 0.3])
def test_uniform_steps_cross_all_relations(restart):
    ab, aa = random_weights(4, 3, 2), random_weights(4, 4, 3)
    edges = {("a", "b"): sparse.csr_array(ab), ("a", "a"): sparse.csr_array(aa)}
    g = hin.HeteroGraph.from_edges(edges, directed=[("a", "a")])
    step = normalised(np.block([[aa, ab], [ab.T, np.zeros((3, 3))]]))
    walks = hin.walk(g, walk_len=10, walk_times=3000, restart=restart)
    given_start = (1 - restart) * step[None] + restart * np.eye(7)[:, None]
    assert_distributed(walks[:, :1] * 7 + walks[:, :-1], walks[:, 1:], given_start.reshape(49, 7))


@pytest.mark.parametrize(("p", "q"), [(0.25, 0.25), (0.1, 4), (4, 0.5), (200, 100), (2, 0.001)])
@pytest.mark.parametrize(("weighted", "symmetry"), [(False, True), (True, True), (True, False)])
def test_node2vec_steps(p, q, weighted, symmetry):
    weights = random_weights(8, 8, 4)
    g = hin.HeteroGraph.from_edges({("n", "n"): sparse.csr_array(weights)}, symmetry=symmetry)
    weights = np.maximum(weights, weights.T) if symmetry else weights
    weights = weights if weighted else (weights > 0) * 1.0
    bias = np.where(np.eye(8), 1 / p, np.where(weights > 0, 1, 1 / q))
    walks = hin.walk(g, p=p, q=q, walk_len=20, walk_times=2000, weighted=weighted)
    assert_distributed(walks[:, 0], walks[:, 1], normalised(weights))
    second_order = normalised(bias[:, None, :] * weights[None]).reshape(64, 8)
    assert_distributed(walks[:, :-2] * 8 + walks[:, 1:-1], walks[:, 2:], second_order)


@given(st.lists(st.sampled_from([0, 1e-6, 0.3, 1, 7, 1e6]), min_size=1).filter(any))
def test_alias_table_holds_the_exact_distribution(weights):
    table = alias_table(np.array([0, len(weights)]), np.array(weights, float))
    keep = (table & np.uint64(2**32 - 1)) / 2**32
    mass = keep + np.bincount((table >> np.uint64(32)).astype(int), 1 - keep, len(weights))
    np.testing.assert_allclose(mass / len(weights), normalised(np.array(weights)), atol=1e-9)
    assert not mass[np.array(weights) == 0].any()


@pytest.mark.parametrize("kind", [{}, {"restart": 0.0}, {"p": 0.5}, {"meta_path": "n-n"}])
def test_dead_ends_and_zero_weights_end_a_walk(kind):
    g = hin.HeteroGraph.from_edges({("n", "n"): ([0, 1, 2], [1, 2, 0], [1, 1, 0])}, symmetry=False)
    walks = hin.walk(g, walk_len=4, walk_times=1, **kind)
    assert walks.tolist() == [[0, 1, 2, -1], [1, 2, -1, -1], [2, -1, -1, -1]]


@pytest.mark.parametrize("kind", [{"restart": 0.1}, {"q": 2}, {"meta_path": "a2p-p2a;c2p-p2c"}])
def test_one_seed_gives_the_same_walks_on_any_threads(academic, kind):
    one, three = (hin.walk(academic, walk_times=80, threads=n, **kind) for n in (1, 3))
    assert np.array_equal(one, three)
    assert not np.array_equal(one, hin.walk(academic, walk_times=80, seed=1, **kind))


def test_several_paths_and_skipped_types(academic):
    paths = ["author-paper-author", "conf-paper-conf"]
    full = hin.walk(academic, paths, walk_len=5, walk_times=2)
    assert len(full) == 2 * (200 + 8)
    assert [kind for kind, _ in academic.decode(full[200])] == ["conf", "paper"] * 2 + ["conf"]
    short = hin.walk(academic, paths, walk_len=5, walk_times=2, skip_types="paper")
    assert np.array_equal(short[:, :3], full[:, ::2])
    assert (short[:, 3:] == -1).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"meta_path": "author-paper"}, "Try author-paper-author"),
        ({"skip_types": ["papre"]}, "Did you mean 'paper'"),
        ({"walk_len": 0}, "walk_len"),
        ({"walk_times": 10**9}, "GB of memory"),
        ({"p": 2, "restart": 0.1}, "Only uniform walks restart"),
    ],
)
def test_bad_settings(academic, options, message):
    with pytest.raises(hin.InputError, match=message):
        hin.walk(academic, **options)


def test_relations_that_share_no_ids_are_refused():
    g = hin.HeteroGraph.from_edges({("p", "a"): (["p1"], [1]), ("p", "c"): (["P1"], [1])})
    with pytest.raises(hin.InputError, match="spell the p ids alike"):
        hin.walk(g, "a-p-c-p-a")


def test_corpus_tokens_give_back_the_ids(tmp_path):
    g = hin.HeteroGraph.from_edges(
        {("u", "i"): (["a b", "50%20"], ["x\u3000y", "z\n"])}, nodes={"u": ["alone"]}
    )
    walks = hin.walk(g, walk_len=3, walk_times=2)
    write_corpus(tmp_path / "walks.txt", g, [walks[:3], walks[3:]])
    lines = (tmp_path / "walks.txt").read_text("utf-8").splitlines()
    parsed = [[tuple(unquote(token).split(":", 1)) for token in line.split()] for line in lines]
    assert parsed == [g.decode(walk) for walk in walks]
