"""The contract that every embedding model keeps, and what is particular to skip-gram."""

import json
import tracemalloc

import networkx as nx
import numpy as np
import pytest

import pgl_hin as hin
from pgl_hin.evaluation.labels import classify
from pgl_hin.evaluation.predictions import agreement

PATH = "author-paper-conf-paper-author"
MODELS = {
    "metapath2vec": lambda **keys: hin.MetaPath2Vec(PATH, **keys),
    "metapath2vec++": lambda **keys: hin.MetaPath2Vec(PATH, typed_negatives=True, **keys),
    "subsampled": lambda **keys: hin.MetaPath2Vec(PATH, subsample=1e-3, epochs=2, **keys),
    "deepwalk": hin.DeepWalk,
    "hierarchical": lambda **keys: hin.MetaPath2Vec(PATH, hierarchical_softmax=True, **keys),
    "attributes": lambda **keys: hin.AttrHIN2Vec(PATH, attr_size=4, **keys),
    "line-1": lambda **keys: hin.LINE(order=1, **keys),
    "line-2": hin.LINE,
    "pte": hin.PTE,
    "netmf": hin.NetMF,
    "node2vec": lambda **keys: hin.Node2Vec(p=2, q=0.5, **keys),
}


@pytest.fixture(params=MODELS)
def make(request, academic):
    academic.set_attribute("author", range(200), np.arange(200) % 7, "noise")
    return lambda **keys: MODELS[request.param](embed_size=20, **keys)


def test_finds_the_planted_topics(make, academic):
    model = make().fit(academic)
    assert hin.evaluate(model)["author"]["micro_f1"] > (0.5 if model.name == "line" else 0.8)
    if model.name != "netmf":
        assert np.mean(model.loss_[-10:]) < np.mean(model.loss_[:3])


def test_one_thread_is_reproducible(make, academic):
    a, b, c = (make(threads=1, seed=seed).fit(academic).embeddings_["author"] for seed in (1, 1, 2))
    assert np.array_equal(a, b)
    assert not np.array_equal(a, c)


def test_an_unreached_node_is_reported_and_never_an_answer(make, academic, capsys):
    academic.add_nodes("author", ["loner"])
    model = make().fit(academic)
    assert "'loner'" in capsys.readouterr().err
    assert not model.reached_["author"][-1]
    assert not model.embeddings_["author"][-1].any()
    ids, scores = model.most_similar(["0"], k=1000, node_type="author")
    assert sorted(ids[0], key=int) == [str(i) for i in range(1, 200)]
    unit = model.embeddings_["author"][:-1]
    unit = unit / np.linalg.norm(unit, axis=1, keepdims=True)
    np.testing.assert_allclose(scores[0], np.sort(unit[1:] @ unit[0])[::-1], atol=1e-5)
    with pytest.raises(hin.InputError, match="no vector"):
        model.most_similar(["loner"], node_type="author")


def test_save_and_load(make, academic, tmp_path):
    model = make().fit(academic)
    academic.add_nodes("author", ["later"])
    model.save(tmp_path)
    loaded = hin.load(tmp_path)
    assert repr(loaded) == repr(model)
    assert loaded.graph_.ids("author").tolist() == academic.ids("author")[:-1].tolist()
    for attribute in model.saved_arrays:
        for node_type, array in getattr(model, attribute).items():
            assert np.array_equal(getattr(loaded, attribute)[node_type], array)
    ours, theirs = (
        hin.Recommender(m, relation=("author", "paper")).recommend() for m in (model, loaded)
    )
    np.testing.assert_allclose(ours[1], theirs[1], atol=1e-4)
    loaded.save(tmp_path)
    assert np.array_equal(hin.load(tmp_path).embeddings_["conf"], model.embeddings_["conf"])


def test_defaults_serve_a_tiny_graph():
    club = nx.karate_club_graph()
    model = hin.DeepWalk().fit(club)
    sides = np.array([side for _, side in club.nodes(data="club")])
    nearest = model.most_similar(range(34), k=1)[0][:, 0].astype(int)
    assert (sides[nearest] == sides).mean() > 0.85


@pytest.mark.parametrize("leaves", [1, 3, 2000])
@pytest.mark.parametrize(
    "options", [{}, {"typed_negatives": True}, {"threads": 8, "neg_num": 20, "win_size": 20}]
)
def test_a_hub_does_not_diverge(leaves, options):
    star = hin.HeteroGraph.from_edges({("leaf", "hub"): (range(leaves), [0] * leaves)})
    model = hin.MetaPath2Vec("leaf-hub-leaf", **options).fit(star)
    # Racing threads add noise to the hub's row in directions that no score depends on. So bound
    # the scores, whose optimum here is near -log(neg_num), and not the coordinates.
    inputs = np.vstack([model.embeddings_[t] - model.context_[t] for t in star.nodes])
    assert np.abs(inputs @ np.vstack(list(model.context_.values())).T).max() < 10
    assert max(model.loss_) < np.log(2) * (1 + model.neg_num)


def test_many_threads_keep_the_quality(academic):
    scores = [
        hin.evaluate(hin.MetaPath2Vec(PATH, walk_times=60, threads=n).fit(academic))["author"]
        for n in (1, 16)
    ]
    assert scores[1]["micro_f1"] > scores[0]["micro_f1"] - 0.04


def test_memory_does_not_grow_with_the_corpus(academic):
    def peak(walk_times):
        tracemalloc.start()
        hin.MetaPath2Vec(PATH, embed_size=8, walk_times=walk_times, threads=1).fit(academic)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(400) < peak(100) + 1_000_000  # the larger corpus alone is 32 MB


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"embed_size": 10**9}, "GB of memory"),
        ({"lr": 50}, "Lower lr"),
        ({"walk_len": 1}, "nothing to train on"),
    ],
)
def test_hopeless_settings_are_refused(academic, options, message):
    with pytest.raises(hin.InputError, match=message):
        hin.MetaPath2Vec(PATH, **options).fit(academic)


def test_clustering_scores_match_the_textbook():
    truth = [1, 2, 1, 1, 1, 1, 1, 2, 2, 2, 2, 3, 1, 1, 3, 3, 3]
    scores = agreement(np.array(truth), np.repeat([1, 2, 3], [6, 6, 5]))
    assert scores == pytest.approx({"purity": 12 / 17, "nmi": 0.36456}, abs=1e-5)


def test_classification_of_telling_and_of_random_vectors():
    random = np.random.default_rng(0)
    several = random.random((400, 5)) < 0.3
    assert classify(several * 4.0, several) == {"micro_f1": 1, "macro_f1": 1}
    single = np.eye(4, dtype=bool)[random.integers(4, size=2000)]
    assert classify(random.normal(size=(2000, 8)), single)["micro_f1"] == pytest.approx(
        0.25, abs=0.03
    )


class TestRunFolder:
    @pytest.fixture
    def saved(self, academic, tmp_path):
        model = hin.MetaPath2Vec(PATH, embed_size=8).fit(academic)
        model.save(tmp_path, {"metrics.json": b"{}"})
        return model

    def test_a_failed_save_keeps_the_earlier_one(self, saved, tmp_path, monkeypatch):
        def full_disk(*_, **__):
            raise OSError(28, "No space left on device")

        before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
        monkeypatch.setattr(np, "save", full_disk)
        with pytest.raises(OSError, match=r"No space.* MB free"):
            saved.save(tmp_path, {"metrics.json": b"new"})
        assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    def test_other_files_are_never_replaced(self, saved, tmp_path):
        (tmp_path / "config.yaml").write_text("mine")
        saved.save(tmp_path)
        assert len(list(tmp_path.glob("data-*"))) == 1
        assert (tmp_path / "metrics.json").read_bytes() == b"{}"
        with pytest.raises(hin.InputError, match="would replace your"):
            saved.save(tmp_path, {"config.yaml": b""})
        with pytest.raises(hin.InputError, match="holds a saved model"):
            saved.graph_.save(tmp_path)
        assert (tmp_path / "config.yaml").read_text() == "mine"

    def test_any_truncated_file_is_noticed(self, saved, tmp_path):
        (data,) = tmp_path.glob("data-*")
        for path in {*data.iterdir(), tmp_path / "pgl_hin.json"} - {data / "metrics.json"}:
            whole = path.read_bytes()
            path.write_bytes(whole[:-5])
            with pytest.raises(hin.InputError, match="damaged"):
                hin.load(tmp_path)
            path.write_bytes(whole)

    def test_a_later_format_is_refused(self, saved, tmp_path):
        manifest = tmp_path / "pgl_hin.json"
        manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 99}))
        with pytest.raises(hin.InputError, match="Upgrade"):
            hin.load(tmp_path)
