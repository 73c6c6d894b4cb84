import networkx as nx
import numpy as np
import pytest
from conftest import edge_weights
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.metrics import ndcg_score

import pgl_hin as hin
from pgl_hin.base import products
from pgl_hin.base.search import Probes, Search
from pgl_hin.evaluation import link_baselines as link_scores
from pgl_hin.evaluation.link_baselines import BASELINES, Baseline
from pgl_hin.evaluation.ranking import ranking_metrics
from pgl_hin.linalg.pagerank import pagerank

KEY = ("user", "item")


def pairs_of(held):
    return set(zip(*held.edges.to_pydict().values(), strict=True))


def test_ranking_metrics():
    truth = np.array([[0, 1, 0, 1, 1, 1], [0, 0, 0, 0, 0, 1], [1, 0, 0, 0, 0, 0]], bool)
    ndcg = ndcg_score(truth, np.tile(-np.arange(6), (3, 1)), k=3)
    expected = {"recall": (1 / 4 + 1) / 3, "ndcg": ndcg, "mrr": (1 / 2 + 1) / 3, "hit": 2 / 3}
    assert ranking_metrics(truth[:, :3], truth.sum(axis=1)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("jaccard", nx.jaccard_coefficient),
        ("adamic_adar", nx.adamic_adar_index),
        (
            "common_neighbours",
            lambda g: [(u, v, len(nx.common_neighbors(g, u, v))) for u, v in nx.non_edges(g)],
        ),
    ],
)
def test_baselines_match_networkx(name, reference):
    club = nx.karate_club_graph()
    scores = Baseline(name, nx.to_scipy_sparse_array(club), True).block(np.arange(34)).clip(0)
    u, v, expected = zip(*reference(club), strict=True)
    np.testing.assert_allclose(scores[u, v], expected, rtol=1e-5)


def test_baselines_across_two_types():
    links = (np.random.default_rng(0).random((6, 9)) < 0.4) * 1.0
    for name, expected in [
        ("popularity", links.sum(axis=0)[None]),
        ("common_neighbours", links @ links.T @ links),
    ]:
        assert (
            Baseline(name, sparse.csr_array(links), False).block(np.arange(6)).clip(0) == expected
        ).all()


def test_pagerank_matches_networkx():
    network = nx.gnp_random_graph(30, 0.06, seed=1, directed=True)
    expected = list(nx.pagerank(network, tol=1e-12).values())
    np.testing.assert_allclose(
        pagerank(hin.HeteroGraph.from_networkx(network)), expected, atol=1e-7
    )


@given(
    st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=12, unique=True),
    st.booleans(),
    st.sampled_from([{"ratio": 0.3}, {"per_node": 1}]),
)
def test_held_out_edges_leave_in_both_directions(pairs, symmetry, how):
    a, b = zip(*pairs, strict=True)
    edges = {("n", "n"): (a, b), ("p", "p2a", "a"): (a, b), ("a", "a2p", "p"): (b, a)}
    graph = hin.HeteroGraph.from_edges(edges, symmetry=symmetry)
    for relation in (("n", "n"), ("p", "p2a", "a")):
        training, held = hin.hold_out(graph, relation, **how)
        ends, test = (relation[0], relation[-1]), pairs_of(held)
        gone = test | {(v, u) for u, v in test if ends[0] == ends[1]}
        assert test <= set(edge_weights(graph, ends))
        assert set(edge_weights(training, ends)) == set(edge_weights(graph, ends)) - gone
        assert not {(v, u) for u, v in test} & set(edge_weights(training, ends[::-1]))


def test_split_by_time(write):
    rows = [
        "a,x,2024-01-01",
        "a,x,2024-09-01",
        "a,y,2024-02-01",
        "b,x,2024-03-01",
        "b,z,2024-04-01 10:00",
    ]
    table = {"path": write("e.csv", "\n".join(["user,item,when", *rows])), "time": "when"}
    graph = hin.read_graph({KEY: table})
    assert pairs_of(hin.hold_out(graph, KEY, split="time", ratio=0.5)[1]) == {
        ("b", "x"),
        ("b", "z"),
    }
    assert pairs_of(hin.hold_out(graph, KEY, split="time", per_node=1)[1]) == {
        ("a", "y"),
        ("b", "z"),
    }
    with pytest.raises(hin.InputError, match="`time` column"):
        hin.hold_out(hin.read_graph({KEY: table["path"]}), KEY, split="time")
    with pytest.raises(hin.InputError, match="line 2: '3/4/2024' in column 2 is no date"):
        hin.read_graph({KEY: {"path": write("f.csv", "1,2,2024-01-01\n1,3,3/4/2024\n"), "time": 2}})


def test_scores_match_a_slow_count_and_a_leak_is_refused(academic):
    relation = ("author", "paper")
    training, held = hin.hold_out(academic, relation, ratio=0.2)
    model = hin.MetaPath2Vec("author-paper-conf-paper-author", embed_size=16).fit(training)
    result = hin.evaluate_links(model, held, k=50)["scores"]["model"]
    truth = {}
    for author, paper in pairs_of(held):
        truth.setdefault(author, set()).add(paper)
    answers = hin.Recommender(model, relation=relation).recommend(list(truth), k=50)[0]
    recalls = [
        len(papers & set(found)) / len(papers)
        for papers, found in zip(truth.values(), answers, strict=True)
    ]
    assert result["recall"] == pytest.approx(np.mean(recalls))
    assert result["auc"] > 0.6
    with pytest.raises(hin.InputError, match="would be too good"):
        hin.evaluate_links(hin.DeepWalk(embed_size=4).fit(academic), held)


def test_default_recommendations_on_movielens(data):
    graph = hin.read_graph(layout="ml-100k", path=data / "ml-100k")
    training, held = hin.hold_out(graph, KEY, test=data / "ml-100k/ua.test")
    assert training.num_edges() == 90_570
    scores = hin.evaluate_links(hin.MetaPath2Vec("user-item-user").fit(training), held)["scores"]
    assert scores["popularity"]["recall"] == pytest.approx(0.121, abs=0.002)
    assert scores["model"]["recall"] > 0.235


@pytest.mark.parametrize("same_type", [False, True])
@pytest.mark.parametrize("name", [*BASELINES, "votes"])
def test_searches_that_skip_candidates_match_the_dense_one(name, same_type, academic, monkeypatch):
    monkeypatch.setattr(products, "COMPILED_FROM", 0)
    seen = academic.adjacency(("author", "paper"))
    seen = seen @ seen.T if same_type else seen
    if name == "votes":
        model = hin.PathSim("author-paper-author").fit(academic)
        scores = model.link_scores(("author", "author" if same_type else "paper"))
        search = model.search(scores, seen, same_type)
    else:
        monkeypatch.setattr(link_scores, "_DENSE_SHARE", 1)
        search = (scores := Baseline(name, seen, same_type)).search(seen)
    rows, results = np.arange(0, 200, 3), []
    probed = np.random.default_rng(0).integers(seen.shape[1], size=40 * len(rows))
    for each in (search, Search(scores, seen, same_type)):
        probes = Probes(40 * np.arange(len(rows) + 1), probed, np.empty(len(probed), np.float32))
        results.append(np.append(each.best(rows, 10, probes)[1], probes.scores))
    assert type(search) is not Search
    np.testing.assert_allclose(*results, rtol=1e-5)
