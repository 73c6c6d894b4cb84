"""What is particular to each relative of metapath2vec, to warm starts and to checkpoints."""

import heapq

import networkx as nx
import numpy as np
import pytest
from conftest import edge_weights
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats

import pgl_hin as hin
from pgl_hin.io.corpus import write_corpus
from pgl_hin.models import netmf
from pgl_hin.models.skipgram.huffman import huffman_tree, paths
from pgl_hin.sampling.edges import EdgeDraws

PATH = "author-paper-conf-paper-author"


@given(st.lists(st.integers(0, 1000)).filter(lambda counts: np.count_nonzero(counts) > 1))
def test_huffman_codes_are_optimal(counts):
    heap, cost = sorted(filter(None, counts)), 0
    while len(heap) > 1:
        heapq.heappush(heap, merged := heapq.heappop(heap) + heapq.heappop(heap))
        cost += merged
    tree = huffman_tree(np.array(counts))
    lengths = paths(tree, np.arange(len(counts))).sum(axis=1)
    assert (lengths @ counts, lengths.max()) == (cost, tree.depth)


def test_hierarchical_softmax_learns_the_transition_probabilities():
    club = nx.karate_club_graph()
    model = hin.DeepWalk(hierarchical_softmax=True, win_size=1, walk_times=600).fit(club)
    learnt = np.exp(model.link_scores(("node", "node")).block(np.arange(34)))
    weights = nx.to_numpy_array(club)
    np.testing.assert_allclose(learnt.sum(axis=1), 1, atol=1e-4)
    np.testing.assert_allclose(learnt, weights / weights.sum(axis=1, keepdims=True), atol=0.05)


@pytest.mark.parametrize("in_turn", [False, True])
def test_edges_are_drawn_by_weight(in_turn):
    edges = {("a", "b"): ([0, 1, 1], [0, 0, 1], [1, 3, 0]), ("a", "c"): ([0], [0], [12])}
    draws = EdgeDraws(hin.HeteroGraph.from_edges(edges, symmetry=False), 16_000, in_turn, 0, 1)
    pairs, counts = np.unique(draws.all_walks(), axis=0, return_counts=True)
    assert pairs.tolist() == [[0, 2], [0, 4], [1, 2]]
    assert (
        stats.chisquare(counts, [2000, 8000, 6000] if in_turn else [1000, 12000, 3000]).pvalue
        > 1e-4
    )


def test_netmf_matches_the_formula(monkeypatch):
    weights = nx.to_numpy_array(nx.karate_club_graph())
    inverse = np.diag(1 / weights.sum(axis=1))
    total = sum(np.linalg.matrix_power(inverse @ weights, r) for r in (1, 2, 3)) @ inverse
    expected = np.log(np.maximum(1, weights.sum() / (2 * 3) * total))
    model = hin.NetMF(embed_size=40, win_size=3, neg_num=2).fit(nx.karate_club_graph())
    np.testing.assert_allclose(
        model.embeddings_["node"] @ model.context_["node"].T, expected, atol=1e-4
    )
    huge = hin.HeteroGraph.from_edges({("n", "n"): ([1, 2, 4], [2, 3, 5], [1e38, 3e38, 1e-30])})
    assert np.isfinite(model.fit(huge).embeddings_["n"]).all()
    monkeypatch.setattr(netmf, "MAX_NODES", 33)
    with pytest.raises(hin.InputError, match="at most 33 nodes"):
        model.fit(nx.karate_club_graph())


class TestCorpus:
    def test_a_written_corpus_trains_with_or_without_its_graph(self, academic, tmp_path):
        walks = hin.walk(academic, PATH, skip_types="paper", walk_times=20)
        write_corpus(path := tmp_path / "walks.txt.gz", academic, [walks])
        model = hin.CorpusSkipGram(path, embed_size=16).fit(academic)
        assert np.array_equal(academic.by_index(model.visits_), np.bincount(walks[walks >= 0]))
        assert hin.evaluate(model)["author"]["micro_f1"] > 0.8
        alone = hin.CorpusSkipGram(path, typed=True, embed_size=4).fit()
        assert sorted(alone.graph_.ids("conf")) == sorted(academic.ids("conf"))

    def test_plain_tokens(self, write):
        path = write("w.txt", "\ufeffa  b\tNew%20York\r\n\n007 a \n" + "a b " * 1200)
        model = hin.CorpusSkipGram(path, embed_size=4, epochs=1).fit()
        visits = dict(zip(model.graph_.ids("node"), model.visits_["node"], strict=True))
        assert visits == {"a": 1202, "b": 1201, "New York": 1, "007": 1}

    @pytest.mark.parametrize(
        ("content", "message"),
        [
            ("\n", "is empty"),
            ("author:1 conf:1\n\nauthor:x", "line 3.*no node"),
            ("1 2", "line 1.*not type:id"),
            (b"\xff", "encoding"),
        ],
    )
    def test_bad_corpus(self, academic, write, content, message):
        with pytest.raises(hin.InputError, match=message):
            hin.CorpusSkipGram(write("w.txt", content)).fit(academic)


def test_attributes_place_nodes_that_have_no_edges(academic):
    authors = np.arange(204)
    academic.set_attribute(
        "author", authors, [[f"dept{i % 4}", f"floor{i % 3}"] for i in authors], "room"
    )
    model = hin.AttrHIN2Vec(PATH, embed_size=16, attr_size=8).fit(academic)
    vectors = model.embeddings_["author"]
    rows = [model.attribute_keys_.index(["author", "room", value]) for value in ("dept1", "floor2")]
    np.testing.assert_allclose(
        vectors[5, 16:], model.attribute_vectors_[rows].mean(axis=0), atol=1e-6
    )
    nearest = model.most_similar(authors[200:], k=20)[0].astype(int)
    assert (nearest % 4 == np.arange(4)[:, None]).mean() > 0.9
    unseen = model.embed("author", [{"room": ["dept0", "floor2", "attic"]}])
    np.testing.assert_allclose(unseen[0], vectors[200], atol=1e-6)
    with pytest.raises(hin.InputError, match="saw none"):
        model.embed("author", [{"room": "attic"}])
    with pytest.raises(hin.InputError, match="Did you mean 'room'"):
        hin.AttrHIN2Vec(PATH, attributes="rom").fit(academic)


class TestWarmStart:
    @pytest.fixture
    def parts(self, academic):
        """The graph without its last 20 authors, and their edges alone."""
        wrote, held = (
            academic.adjacency(("paper", "author")).tocoo(),
            academic.adjacency(("paper", "conf")),
        )
        old, new = (
            {("paper", "author"): (wrote.row[k], wrote.col[k])}
            for k in (wrote.col < 180, wrote.col >= 180)
        )
        before = hin.HeteroGraph.from_edges(old | {("paper", "conf"): held})
        before.set_names("author", [7], ["Ada"])
        before.set_labels("author", [7], ["x"])
        before.set_features("author", [7], sparse.csr_array([[1.0, 2]]))
        before.set_attribute("author", range(180), np.arange(180) % 4, "dept")
        return before, hin.HeteroGraph.from_edges(new)

    @pytest.mark.parametrize("whole", [False, True])
    @pytest.mark.parametrize(
        "make",
        [
            lambda **keys: hin.MetaPath2Vec(PATH, **keys),
            lambda **keys: hin.MetaPath2Vec(PATH, skip_types="paper", typed_negatives=True, **keys),
            lambda **keys: hin.AttrHIN2Vec(PATH, attr_size=4, **keys),
            lambda **keys: hin.Node2Vec(q=2, **keys),
        ],
    )
    def test_new_nodes_join_the_old_space(self, academic, parts, make, whole, tmp_path):
        before, added = parts
        old = make(embed_size=16).fit(before)
        old.save(tmp_path)
        model = make(embed_size=16, warm_start_from=tmp_path if whole else old).fit(
            academic if whole else added
        )
        graph = model.graph_
        assert edge_weights(graph, ("paper", "author")) == edge_weights(
            academic, ("paper", "author")
        )
        (ada,) = graph.rows("author", [7])
        assert (graph.names("author")[ada], graph.features("author")[[ada]].sum()) == ("Ada", 3)
        assert graph.labels("author").to_lists()[ada] == (["retrieval"] if whole else ["x"])
        kept = model.embeddings_["author"][graph.rows("author", before.ids("author"))]
        np.testing.assert_allclose(kept, old.embeddings_["author"], atol=1e-6)
        nearest = model.most_similar(range(180, 200), k=10, node_type="author")[0].astype(int)
        assert (nearest % 4 == np.arange(180, 200)[:, None] % 4).mean() > 0.55

    def test_an_update_keeps_weights_directions_and_the_default_type(self):
        edges = {("u", "i"): ([0, 1], [0, 0], [2, 3])}
        old = hin.DeepWalk(embed_size=4).fit(hin.HeteroGraph.from_edges(edges, nodes={"i": [0]}))
        update, added = (
            hin.DeepWalk(embed_size=4, warm_start_from=old),
            {("u", "i"): ([0, 2], [0, 0])},
        )
        update.fit(hin.HeteroGraph.from_edges(added))
        assert edge_weights(update.graph_, ("u", "i")) == {
            ("0", "0"): 2,
            ("1", "0"): 3,
            ("2", "0"): 1,
        }
        assert list(update.embeddings_) == ["i", "u"]
        with pytest.raises(hin.InputError, match="had symmetry: True"):
            update.fit(hin.HeteroGraph.from_edges(added, symmetry=False))

    def test_no_change_and_wrong_settings(self, parts):
        old = hin.MetaPath2Vec(PATH, embed_size=8).fit(parts[0])
        same = hin.MetaPath2Vec(PATH, embed_size=8, warm_start_from=old).fit(parts[0])
        np.testing.assert_allclose(same.embeddings_["conf"], old.embeddings_["conf"], atol=1e-6)
        with pytest.raises(hin.InputError, match="embed_size=8"):
            hin.MetaPath2Vec(PATH, warm_start_from=old).fit(parts[1])


@pytest.mark.parametrize(
    "make",
    [
        lambda **keys: hin.AttrHIN2Vec(PATH, attr_size=4, subsample=0.01, epochs=2, **keys),
        lambda **keys: hin.DeepWalk(hierarchical_softmax=True, **keys),
        lambda **keys: hin.LINE(order=1, samples=50_000, **keys),
    ],
)
def test_a_resumed_fit_equals_an_unbroken_one(make, academic, tmp_path):
    class Breaking(hin.Checkpoints):
        def is_due(self):
            return next(calls) % 20 == 19

        def save(self, run, arrays, done):
            super().save(run, arrays, done)
            if done > 30:
                raise KeyboardInterrupt

    calls, options = iter(range(10_000)), {"embed_size": 12, "threads": 1}
    academic.set_attribute("author", range(200), np.arange(200) % 7, "dept")
    with pytest.raises(KeyboardInterrupt):
        make(**options).fit(academic, Breaking(tmp_path))
    resumed = make(**options).fit(academic, hin.Checkpoints(tmp_path, resume=True))
    unbroken = make(**options).fit(academic)
    assert np.array_equal(resumed.embeddings_["author"], unbroken.embeddings_["author"])
    assert resumed.loss_ == unbroken.loss_
    academic.add_nodes("author", ["late"])
    with pytest.raises(hin.InputError, match="another graph, lr"):
        make(lr=0.01, **options).fit(academic, hin.Checkpoints(tmp_path, resume=True))
