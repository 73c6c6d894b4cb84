"""Directed graphs, scores of zero and weights of zero give useful answers, or name the cause."""

import shutil

import numpy as np
import pytest
from conftest import ROOT
from scipy import sparse

import pgl_hin as hin
from pgl_hin.base import products
from pgl_hin.base.scores import cosines
from pgl_hin.base.search import Search
from pgl_hin.cli import main
from pgl_hin.evaluation.link_baselines import BASELINES, Baseline
from pgl_hin.serving.index import IndexedSearch

BOUGHT = ("user", "item")
ISLANDS = ["ann", "ann", "bo", "cy"], ["tea", "cup", "tea", "saw"]
WHOLE_GRAPH = [hin.PersonalisedPageRank, hin.SimRank]
MEASURES = {
    "pathsim": lambda: hin.PathSim("user-item-user"),
    "two paths": lambda: hin.PathSim("user-item-user; user-item-user-item-user"),
    "pairwise": lambda: hin.PairwiseRandomWalk("user-item-user"),
    "walk": lambda: hin.PathRandomWalk("user-item-user"),
    "pagerank": hin.PersonalisedPageRank,
    "simrank": hin.SimRank,
}
CLUSTERINGS = {
    "rankclus": lambda: hin.RankClus("user-item", n_clusters=2),
    "netclus": lambda: hin.NetClus(center="user", n_clusters=2),
    "netclus with priors": lambda: hin.NetClus(center="user", n_clusters=2, priors={"item": {}}),
    "pathselclus": lambda: hin.PathSelClus("user-item", n_clusters=2),
}


def islands(weights=None, **keys):
    return hin.HeteroGraph.from_edges({BOUGHT: (*ISLANDS, weights)}, **keys)


@pytest.mark.parametrize("kind", WHOLE_GRAPH)
def test_one_way_purchases_give_recommendations_that_beat_popularity(kind):
    users = np.repeat(np.arange(120), 8)
    items = users % 6 * 20 + np.random.default_rng(0).integers(20, size=len(users))
    graph = hin.HeteroGraph.from_edges({BOUGHT: (users, items)}, symmetry=False)
    training, test = hin.hold_out(graph, BOUGHT)
    model = kind().fit(training)
    scores = hin.evaluate_links(model, test)["scores"]
    assert scores["model"]["recall"] > 3 * scores["popularity"]["recall"]
    assert (model.most_similar([7], k=5)[0].astype(int) % 6 == 1).all()


@pytest.mark.parametrize("kind", WHOLE_GRAPH)
def test_the_oldest_and_the_newest_paper_have_similar_ones(kind):
    cites = ["new", "new", "newer", "newer"], ["old", "older", "old", "older"]
    model = kind().fit(hin.HeteroGraph.from_edges({("paper", "paper"): cites}, symmetry=False))
    newest, oldest = model.most_similar(["newer", "older"])[0]
    assert "new" in newest
    assert "old" in oldest


@pytest.mark.parametrize("kind", WHOLE_GRAPH)
def test_keeping_to_directions_that_lead_nowhere_is_refused(kind):
    model = kind(directed=True).fit(islands(symmetry=False))
    with pytest.raises(hin.InputError, match=r"none leads to a user.*directed: false"):
        model.most_similar(["ann"])
    with pytest.raises(hin.InputError, match="directed: false"):
        hin.Recommender(model).recommend(["bo"])


def test_directed_runs_of_version_1_keep_their_answers(tmp_path):
    shutil.unpack_archive(ROOT / "tests/stored/version1_directed.zip", tmp_path)
    answers = {
        "simrank": [0.5084741, 0.271186, 0.271186],
        "personalised_pagerank": [0.19148639, 0.08138172, 0.08138172],
    }
    for name, expected in answers.items():
        hin.load(tmp_path / name).save(tmp_path / "again")
        for folder in (name, "again"):
            scores = hin.load(tmp_path / folder).most_similar([1], k=3)[1][0]
            assert scores == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("name", MEASURES)
def test_nodes_that_nothing_joins_are_no_answers(name, compiled, monkeypatch):
    if compiled:
        monkeypatch.setattr(products, "COMPILED_FROM", 0)
    recommender = hin.Recommender(MEASURES[name]().fit(islands()))
    ids, scores = recommender.most_similar(["bo", "cy"])
    assert ids.tolist() == [["ann", None], [None, None]]
    assert np.array_equal(scores > 0, np.not_equal(ids, None))
    ranking = recommender.recommend(["bo", "cy"], k=2)
    assert ranking.ids.tolist() == [["cup", None], ["tea", "cup"]]
    assert ranking.fallback.tolist() == [False, True]
    strict = hin.Recommender(recommender.model, strict=True)
    assert strict.recommend(["bo", "cy"], k=2)[0].tolist() == [["cup", None], [None, None]]


@pytest.mark.parametrize("name", BASELINES)
def test_a_baseline_earns_no_hit_from_row_order(name):
    seen = sparse.csr_array(np.array([[0, 1, 1], [0, 1, 0]], np.float32))
    found = Baseline(name, seen, False).search(seen).best(np.arange(2), 3)[0]
    assert found.tolist() == [[-1, -1, -1], [2, -1, -1]]


def test_a_vector_of_zeros_has_no_answers_and_is_none():
    vectors = np.array([[1, 0], [-1, 1], [0, 0], [2, 1]], np.float32)
    exact = Search(cosines(vectors, vectors, np.ones(4, bool)), same_type=True)
    for search in (exact, IndexedSearch(exact, np.arange(4), 1, None)):
        assert search.best(np.array([0, 2]), 2)[0].tolist() == [[3, 1], [-1, -1]]


@pytest.mark.parametrize("name", MEASURES | CLUSTERINGS)
def test_zero_weights_are_named_as_the_cause(name):
    make = (MEASURES | CLUSTERINGS)[name]
    with pytest.raises(hin.InputError, match=r"weight zero.*4 of the 4 edges of user2item"):
        make().fit(islands([0, 0, 0, 0]))
    model = make().fit(islands([1, 1, 1, 0]))
    if name in MEASURES:
        with pytest.raises(hin.InputError, match=r"'cy' has.*weight zero"):
            model.most_similar(["cy"])
    else:
        assert not model.probabilities_["user"][2].any()


def test_a_relation_of_zero_weights_neither_votes_nor_disturbs():
    edges = {BOUGHT: ISLANDS, ("user", "shop"): (["ann"], ["mall"], [0])}
    graph = hin.HeteroGraph.from_edges(edges)
    ann, bo, cy = CLUSTERINGS["netclus"]().fit(graph).labels_["user"]
    assert ann == bo != cy
    with pytest.raises(hin.InputError, match="1 of the 1 edges of user2shop"):
        hin.Recommender(MEASURES["pathsim"]().fit(graph), relation=("user", "shop")).recommend()


def test_infer_reads_back_the_ids_that_it_escaped(tmp_path):
    users = ["=ann", "@bo", "-cy", "'+di", "'ed"]
    graph = hin.HeteroGraph.from_edges({BOUGHT: (users, ["tea"] * 5)})
    MEASURES["pathsim"]().fit(graph).save(tmp_path / "run")
    first, second = tmp_path / "first.tsv", tmp_path / "second.tsv"
    infer = ["infer", "-m", str(tmp_path / "run"), "-k", "1"]
    assert main([*infer, "--all", "--output", str(first)]) == 0
    assert "\n'=ann\t" in first.read_text()
    assert main([*infer, "--queries", str(first), "--output", str(second)]) == 0
    assert second.read_text() == first.read_text()


@pytest.mark.parametrize("option", ["--similar", "--keep-seen", "--relation buy", "--index faiss"])
def test_a_labeller_refuses_the_options_of_a_ranking(option, tmp_path, capsys):
    CLUSTERINGS["rankclus"]().fit(islands()).save(tmp_path)
    assert main(["infer", "-m", str(tmp_path), "--for", "user:ann", *option.split()]) == 1
    assert f"Leave out {option.split()[0]}." in capsys.readouterr().err
    with_top = main(["infer", "-m", str(tmp_path), "--top", "user", *option.split()])
    assert with_top == 1
