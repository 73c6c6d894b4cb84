"""The five similarity measures, and choosing meta-paths."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pgl_hin as hin
from pgl_hin.base import products
from pgl_hin.cli import main
from pgl_hin.core import runtime
from pgl_hin.linalg import sweeps

PATH = "author-paper-conf-paper-author"
TOY = "author-venue-author"
MEASURES = {
    "pagerank": (
        lambda path: hin.PersonalisedPageRank(damping=0.9),
        [0.3761, 0.0133, 0.0162, 0.0046],
    ),
    "simrank": (lambda path: hin.SimRank(), [0.7156, 0.5724, 0.7125, 0.1844]),
    "walk": (hin.PathRandomWalk, [0.8983, 0.0238, 0.0390, 0]),
    "pairwise": (hin.PairwiseRandomWalk, [0.5714, 0.4444, 0.5556, 0]),
    "pathsim": (hin.PathSim, [0.0826, 0.8, 1, 0]),
}


def toy():
    counts = np.array([[2, 1, 0, 0], [50, 20, 0, 0], [2, 0, 1, 0], [2, 1, 0, 0], [0, 0, 1, 1]])
    authors, venues = counts.nonzero()
    names = np.array(["Mike", "Jim", "Mary", "Bob", "Ann"])
    return hin.HeteroGraph.from_edges(
        {("author", "venue"): (names[authors], venues, counts[authors, venues])}
    )


@pytest.mark.parametrize("name", MEASURES)
def test_the_published_table(name, tmp_path):
    (graph := toy()).add_nodes("author", ["Nobody"])
    MEASURES[name][0](TOY).fit(graph).save(tmp_path)
    (ids,), (scores,) = hin.load(tmp_path).most_similar(["Mike"], k=9)
    expected = dict(zip(["Jim", "Mary", "Bob", "Ann"], MEASURES[name][1], strict=True))
    if not expected["Ann"]:  # No path joins her to Mike, so she is no answer.
        del expected["Ann"]
        expected[None] = -np.inf
    assert dict(zip(ids, scores, strict=True)) == pytest.approx(expected, abs=6e-5)
    with pytest.raises(hin.InputError, match="'Nobody' has no edge"):
        hin.load(tmp_path).most_similar(["Nobody"])


def test_the_published_dbis_lists(data):
    graph = hin.read_graph(layout="net_dbis", path=data / "net_dbis")
    ids, scores = hin.Recommender(hin.PathSim(PATH).fit(graph)).most_similar("aAnHaiDoan", 4)
    names = graph.names("author")[graph.rows("author", ids[0])]
    assert all(map(str.endswith, names, ["Patel", "Deshpande", "JunYang", "Miller"]))
    assert scores[0] == pytest.approx([0.9218, 0.9003, 0.8645, 0.8603], abs=6e-5)
    venues = hin.Recommender(hin.PathSim("conf-paper-author-paper-conf").fit(graph))
    rows = graph.rows("conf", venues.most_similar("vDASFAA", 3)[0][0])
    assert graph.names("conf")[rows].tolist() == ["vDEXA", "vWAIM", "vAPWeb"]


@settings(max_examples=30)
@given(st.integers(0, 999), st.integers(1, 12), st.booleans())
def test_the_compiled_search_matches_dense_matrices(seed, k, two_paths):
    random = np.random.default_rng(seed)
    matrices = {t: random.integers(4, size=(10, 5)) * (random.random((10, 5)) < 0.3) for t in "bc"}
    matrices["b"][0, 0] = matrices["c"][1, 1] = 1
    edges = {("a", t): (*m.nonzero(), m[m.nonzero()]) for t, m in matrices.items()}
    graph = hin.HeteroGraph.from_edges(edges, nodes={"a": range(10)})
    weights = {"b": 0.7, "c": 2} if two_paths else {"b": 1}
    model = hin.PathSim([f"a-{t}-a" for t in weights], path_weights=list(weights.values())).fit(
        graph
    )
    dense = np.zeros((10, 10))
    for node_type, weight in weights.items():
        counts = matrices[node_type] @ matrices[node_type].T
        dense += weight * 2 * counts / np.add.outer(counts.diagonal(), counts.diagonal()).clip(1)
    rows = np.flatnonzero(dense.diagonal())
    dense[dense == 0] = -np.inf
    np.fill_diagonal(dense, -np.inf)
    for least in (0, products.COMPILED_FROM):
        with mock.patch.object(products, "COMPILED_FROM", least):
            ids, scores = model.most_similar(rows, k)
        np.testing.assert_allclose(scores, -np.sort(-dense[rows])[:, : scores.shape[1]], atol=1e-5)
        askers, ranks = np.nonzero(np.not_equal(ids, None))
        assert len(askers) == np.isfinite(scores).sum()
        expected = dense[rows[askers], ids[askers, ranks].astype(int)]
        np.testing.assert_allclose(scores[askers, ranks], expected, atol=1e-5)


@pytest.mark.parametrize("kind", [hin.SimRank, hin.PersonalisedPageRank])
def test_compiled_sweeps_match_single_queries(kind, academic, monkeypatch):
    scores = kind().fit(academic).similarity_scores("author", "paper")
    alone = np.vstack([scores.block(np.array([row])) for row in range(21)])
    monkeypatch.setattr(sweeps, "COMPILED_FROM", 0)
    np.testing.assert_allclose(scores.block(np.arange(21)), alone, atol=1e-6)


def test_pathsim_explains_itself():
    model = hin.PathSim(TOY).fit(toy())
    assert model.explain("Mike", "Bob") == [
        ("venue", "0", pytest.approx(0.8)),
        ("venue", "1", pytest.approx(0.2)),
    ]


def test_sampled_simrank_stays_within_its_stated_error(academic):
    exact, sampled = (hin.SimRank(exact_nodes=n).fit(academic) for n in (10_000, 0))
    truth, found = (
        m.similarity_scores("author", "author").block(np.arange(40)) for m in (exact, sampled)
    )
    np.testing.assert_allclose(truth.diagonal(), 1, atol=1e-4)
    np.testing.assert_allclose(found, truth, rtol=sampled.error, atol=1e-4)
    assert not np.array_equal(exact.corrections_, sampled.corrections_)


def test_pagerank_on_a_directed_graph_solves_its_equation():
    graph = hin.HeteroGraph.from_edges({("n", "n"): ([0, 1, 2, 2], [1, 2, 0, 3])}, symmetry=False)
    steps = np.array([[0, 1, 0, 0], [0, 0, 1, 0], [0.5, 0, 0, 0.5], [0, 0, 0, 0]])
    found = (
        hin.PersonalisedPageRank(directed=True)
        .fit(graph)
        .similarity_scores("n", "n")
        .block(np.arange(4))
    )
    np.testing.assert_allclose(
        found.clip(0), 0.15 * np.linalg.inv(np.eye(4) - 0.85 * steps), atol=1e-5
    )


@pytest.mark.parametrize(
    "model",
    [
        hin.PathSim("query-item-query"),
        hin.PairwiseRandomWalk("item-query-item"),
        hin.PathRandomWalk("query-item-query-item"),
        hin.PersonalisedPageRank(),
        hin.SimRank(),
    ],
    ids=lambda model: model.name,
)
def test_each_measure_recommends(model):
    training, test = hin.hold_out(hin.read_graph(layout="generated_shop"), ("query", "item"))
    scores = hin.evaluate_links(model.fit(training), test)["scores"]
    assert scores["model"]["recall"] > 4 * scores["popularity"]["recall"]
    ids, _ = hin.Recommender(model, relation=("query", "item")).recommend(k=3)
    users, ranks = np.nonzero(np.not_equal(ids, None))
    assert not training.adjacency(("query", "item"))[users, ids[users, ranks].astype(int)].any()


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("author-paper-conf", "does not read the same backwards"),
        ("paper-paper", "has no middle type"),
        ("paper-paper-paper", "comes back over other edges"),
        ("author-paper-author; conf-paper-conf", "share both end types"),
    ],
)
def test_an_unfit_path_is_refused(path, message):
    edges = {("paper", t): ([1], [2]) for t in ("author", "conf", "paper")}
    with pytest.raises(hin.InputError, match=message):
        hin.PathSim(path).fit(hin.HeteroGraph.from_edges(edges, directed=[("paper", "paper")]))


def test_a_product_that_would_not_fit_is_refused(monkeypatch):
    monkeypatch.setattr(runtime, "available_memory", lambda: 10**9)
    star = hin.HeteroGraph.from_edges({("leaf", "hub"): (range(100_000), [0] * 100_000)})
    with pytest.raises(hin.InputError, match="about 10,000,000,000 entries"):
        hin.PathSim("leaf-hub-leaf-hub-leaf").fit(star)


class TestChoosing:
    @pytest.fixture
    def graph(self, academic):
        """The planted topics, and a path through tags that says nothing."""
        tags = hin.HeteroGraph.from_edges({("author", "tag"): (range(200), np.arange(200) // 20)})
        academic.nodes["tag"] = tags.nodes["tag"]
        academic.relations |= tags.relations
        return academic

    @pytest.mark.parametrize("target", ["author", ("author", "paper")])
    def test_a_useless_path_comes_last(self, graph, target):
        candidates = hin.candidate_paths(graph, target)
        assert {c.path for c in candidates[:2]} == {PATH, "author-paper-author"}
        assert candidates[2].path == "author-tag-author"

    def test_the_choice_reads_no_label_that_is_scored(self, graph, tmp_path):
        hin.MetaPath2Vec("auto", embed_size=8).fit(graph).save(tmp_path)
        model, before = hin.load(tmp_path), hin.candidate_paths(graph, "author")
        assert model.chosen_path() == before[0].path
        others = np.setdiff1d(range(200), model.labels_seen("author"))
        assert hin.evaluate(model)["author"]["nodes"] == len(others) == 150
        graph.set_labels("author", others, ["retrieval"] * 150)
        assert hin.candidate_paths(graph, "author") == before

    def test_auto_needs_something_to_judge_by(self):
        with pytest.raises(hin.InputError, match="auto_for"):
            hin.PathSim("auto").fit(toy())

    def test_commands(self, write, tmp_path, capsys):
        config = write(
            "c.yaml", "graph: {layout: generated_shop}\neval: {links: {relation: [query, item]}}"
        )
        assert main(["describe", "-c", str(config)]) == 0
        assert "query-item-query" in capsys.readouterr().out
        options = ["model={name: pathsim, meta_path: auto}", f"save_dir={tmp_path}/run"]
        assert main(["train", "-c", str(config), "-o", *options]) == 0
        assert main(["eval", "-m", f"{tmp_path}/run"]) == 0
        assert main(["infer", "-m", f"{tmp_path}/run", "--for", "3", "--explain"]) == 0
        assert "because" in capsys.readouterr().out
        assert main(["export", "-m", f"{tmp_path}/run"]) == 1
        assert "has no vectors" in capsys.readouterr().err


def test_simrank_looks_at_who_links_to_a_node():
    graph = hin.HeteroGraph.from_edges({("n", "n"): ([0, 0], [1, 2])}, symmetry=False)
    model = hin.SimRank(directed=True).fit(graph)
    assert model.most_similar([1], k=1)[1][0, 0] == pytest.approx(0.8)


def test_a_pairwise_walk_over_items_does_not_recommend_the_rarest():
    """Nine of ten who took tea also took a cup. One of them took an oddity, as no one else did."""
    users, items = [*range(10), *range(9), 0], ["tea"] * 10 + ["cup"] * 9 + ["oddity"]
    users, items = [*users, *range(10, 20), 99], [*items, *["cup"] * 10, "tea"]
    graph = hin.HeteroGraph.from_edges({("user", "item"): (users, items)})

    def recommended(**options):
        model = hin.PairwiseRandomWalk("item-user-item", **options).fit(graph)
        ids, scores = hin.Recommender(model, relation=("user", "item")).recommend([99], k=2)
        return dict(zip(ids[0], scores[0], strict=True))

    assert recommended() == pytest.approx({"cup": 9 / (11 * 19) ** 0.5, "oddity": 1 / 11**0.5})
    assert recommended(cosine_votes=False) == pytest.approx({"cup": 9 / 11 / 19, "oddity": 1 / 11})
