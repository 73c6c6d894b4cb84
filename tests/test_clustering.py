"""RankClus, NetClus, PathSelClus and GNetMine."""

import numpy as np
import pytest
from conftest import ROOT

import pgl_hin as hin
from pgl_hin.cli import main
from pgl_hin.io.generate import TOPICS
from pgl_hin.models.clustering.partitions import LinkFit

SEEDS = dict(enumerate(TOPICS))
MODELS = {
    "rankclus": lambda **keys: hin.RankClus("conf-paper-author", **{"n_clusters": 4} | keys),
    "simple": lambda **keys: hin.RankClus(
        "conf-paper-author", ranking="simple", **{"n_clusters": 4} | keys
    ),
    "netclus": lambda **keys: hin.NetClus(center="paper", **{"n_clusters": 4} | keys),
    "authority": lambda **keys: hin.NetClus(
        center="paper", authority=("conf", "author"), **{"n_clusters": 4} | keys
    ),
    "pathselclus": lambda **keys: hin.PathSelClus("conf-paper-author", seeds=SEEDS, **keys),
    "unseeded": lambda **keys: hin.PathSelClus("conf-paper-author", **{"n_clusters": 4} | keys),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_contract_of_a_clustering(name, academic, tmp_path):
    for node_type in academic.nodes:
        academic.add_nodes(node_type, ["loner"])
    MODELS[name]().fit(academic).save(tmp_path)
    model, again = hin.load(tmp_path), MODELS[name]().fit(academic)
    scores = hin.evaluate(model)
    assert scores["conf"]["nmi"] == pytest.approx(1)
    assert scores["author"]["accuracy"] > 0.75
    for node_type, probabilities in model.probabilities_.items():
        assert np.array_equal(probabilities, again.probabilities_[node_type])
        np.testing.assert_allclose(
            probabilities.sum(axis=1), academic.degrees(node_type) > 0, atol=1e-5
        )
        np.testing.assert_allclose(model.rankings_[node_type].sum(axis=0), 1, atol=1e-4)
        assert model.labels_[node_type][-1] in (-1, None)
    assert sorted(top[0][:-2] for top in model.top_nodes("conf", 1)) == sorted(TOPICS)
    with pytest.raises(hin.InputError, match="1,000 clusters were asked for"):
        MODELS[name](n_clusters=1000).fit(academic)


def test_link_fit_is_networkxs_modularity():
    import networkx as nx
    from scipy import sparse

    links = np.random.default_rng(0).integers(1, 4, (12, 5)) * 1.0
    rows, clusters = links / links.sum(axis=1, keepdims=True), np.arange(12) % 3
    network = nx.DiGraph(rows / rows.sum(axis=0) @ rows.T)
    expected = nx.community.modularity(network, [np.flatnonzero(clusters == k) for k in range(3)])
    assert LinkFit([sparse.csr_array(links)], 3)(clusters) == pytest.approx(expected)


def test_priors_number_the_clusters(academic):
    model = MODELS["netclus"](priors={"conf": {0: 3, 1: 2, 2: 1, 3: 0}}).fit(academic)
    assert model.labels_["conf"].tolist() == [3, 2, 1, 0] * 2


def test_netclus_needs_a_star(academic):
    with pytest.raises(hin.InputError, match="but paper2conf joins paper to conf"):
        hin.NetClus(n_clusters=4, center="author").fit(academic)


def test_seeds_choose_between_two_true_clusterings():
    nodes, random = np.repeat(np.arange(40), 30), np.random.default_rng(0)
    edges = {
        t: (nodes, group * 10 + random.integers(10, size=1200))
        for t, group in (("b", nodes % 2), ("c", nodes // 20))
    }
    graph = hin.HeteroGraph.from_edges({("a", t): pairs for t, pairs in edges.items()})
    for trusted, truth in enumerate([np.arange(40) % 2, np.arange(40) // 20]):
        model = hin.PathSelClus(
            "a-b; a-c", seeds={i: truth[i].item() for i in (0, 1, 2, 3, 20, 21, 22, 23)}
        ).fit(graph)
        assert model.labels_["a"].astype(int).tolist() == truth.tolist()
        assert np.argmax([weight for _, weight in model.path_weights_]) == trusted


def test_gnetmine_matches_the_papers_iteration():
    random = np.random.default_rng(0)
    across, within = (
        random.random(shape) * (random.random(shape) < 0.4) for shape in ((8, 5), (8, 8))
    )
    within = np.triu(within, 1)
    edges = {("a", t): (*m.nonzero(), m[m.nonzero()]) for t, m in (("b", across), ("a", within))}
    graph = hin.HeteroGraph.from_edges(edges, nodes={"a": range(8), "b": range(6)})
    model = hin.GNetMine(alpha=0.1, relation_weights={"a2a": 0.5}, balance=False)
    model.fit(graph, labels={"a": {0: "x"}, "b": {1: "y"}})
    s, t = (
        m / np.sqrt(np.outer(m.sum(1), m.sum(0)).clip(1e-12)) for m in (across, within + within.T)
    )
    y_a, y_b = np.zeros((8, 2)), np.zeros((5, 2))
    y_a[0, 0] = y_b[1, 1] = 1
    a, b = y_a, y_b
    for _ in range(1000):
        a, b = (0.2 * s @ b + t @ a + 0.1 * y_a) / 1.3, (0.2 * s.T @ a + 0.1 * y_b) / 0.3
    np.testing.assert_allclose(
        model.probabilities_["a"][1:], (a / a.sum(1, keepdims=True))[1:], atol=1e-5
    )
    assert model.labels_["b"][[1, 5]].tolist() == ["y", None]


def test_gnetmine_survives_unbalanced_labels(academic):
    labels = {"author": {i: TOPICS[i % 4] for i in (1, 2, 3, *range(0, 80, 4))}}
    balanced, raw = (
        hin.evaluate(hin.GNetMine(balance=b).fit(academic, labels=labels)) for b in (True, False)
    )
    assert balanced["conf"]["micro_f1"] == 1 > raw["conf"]["micro_f1"]


@pytest.mark.parametrize(
    ("name", "node_type", "key", "least"),
    [
        ("netclus", "conf", "nmi", 0.9),
        ("rankclus", "conf", "nmi", 0.84),
        ("pathselclus", "conf", "accuracy", 0.99),
        ("gnetmine", "author", "micro_f1", 0.86),
    ],
)
def test_the_four_area_configs(data, tmp_path, capsys, name, node_type, key, least):
    assert (
        main(["train", "-c", f"{ROOT}/configs/{name}/four_area.yaml", "-o", f"save_dir={tmp_path}"])
        == 0
    )
    assert hin.evaluate(hin.load(tmp_path))[node_type][key] >= least
    assert main(["eval", "-m", str(tmp_path)]) == 0
    capsys.readouterr()
    assert (
        main(
            [
                "infer",
                "-m",
                str(tmp_path),
                *(["--for", "conf:SIGIR"] if name == "gnetmine" else ["--top"]),
            ]
        )
        == 0
    )
    assert "SIGIR" in capsys.readouterr().out


def test_seeds_are_not_scored_and_their_names_must_be_right(academic):
    swapped = dict(enumerate(TOPICS[::-1]))
    scores = hin.evaluate(hin.PathSelClus("conf-paper-author", seeds=swapped).fit(academic))["conf"]
    assert (scores["nodes"], scores["accuracy"]) == (4, 0)
