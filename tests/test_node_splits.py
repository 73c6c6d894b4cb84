"""What a split of the labels hides, the label scores with their baselines, and sweeps."""

from typing import ClassVar

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

import pgl_hin as hin
from pgl_hin.base.labeller import TEST, TRAIN, VALID, Classifier
from pgl_hin.cli.scores import described
from pgl_hin.config import load_config
from pgl_hin.core.settings import settings as model_settings
from pgl_hin.evaluation.label_metrics import f1_scores
from pgl_hin.evaluation.node_splits import labels_for_comparing, node_roles, split_for
from pgl_hin.pipeline.sweep import Sweep

PATH = "author-paper-conf-paper-author"
PARTS = np.array(["train", "train", "valid", "test", "test"])[np.arange(200) % 5]


@model_settings
class Constant(Classifier):
    """Gives every class 0.3, and shows what a classifier gets from its base."""

    name: ClassVar[str] = "constant"

    def fit(self, graph, checkpoints=None, *, labels=None):
        (node_type,) = self._take_split(split_for(self, self._begin(graph), labels))
        shape = self.graph_.num_nodes(node_type), len(self.classes_)
        self.probabilities_ = {node_type: np.full(shape, 0.3, np.float32)}
        return self


@pytest.fixture
def split(academic):
    academic.set_attribute("author", range(200), PARTS, "split")
    return academic


def noisy_graph(classes, seed=0, alike=0.3):
    """Nodes of these classes. A share of the edges joins equal classes, and the rest are random."""
    random = np.random.default_rng(seed)
    a, b = random.integers(len(classes), size=(2, 12 * len(classes)))
    kept = (classes[a] == classes[b]) | (random.random(len(a)) > alike)
    graph = hin.HeteroGraph.from_edges(
        {("n", "n"): (a[kept], b[kept])}, nodes={"n": range(len(classes))}
    )
    graph.set_labels("n", range(len(classes)), classes)
    return graph


def test_a_given_split_without_validation_gets_one_from_its_training_part(academic):
    academic.set_attribute("author", range(200), ["train"] * 160 + ["test"] * 40, "split")
    roles = node_roles(academic, "author", valid_ratio=0.25, test_ratio=0.5)
    assert np.bincount(roles[:160]).tolist() == [0, 120, 40]
    assert (roles[160:] == TEST).all()


def test_validation_nodes_give_no_score(academic):
    model = Constant(node_type="author").fit(academic)
    assert (model.roles_["author"] == VALID).any()
    assert "test_ratio" in hin.evaluate(model)["author"]["skipped"]
    config = {"graph": {"layout": "generated_academic"}, "model": {"name": "unimp"}}
    assert load_config(config).model.test_ratio == 0.1
    assert load_config(config, {"model.test_ratio": 0}).model.test_ratio == 0


def test_every_kind_of_model_is_scored_on_the_given_test_nodes(split):
    for model in (
        hin.NetMF(embed_size=8, verbose=False),
        hin.NetClus(center="paper", n_clusters=4),
        hin.GNetMine(),
        hin.GNetMine(node_type="conf"),
    ):
        scores = hin.evaluate(model.fit(split))["author"]
        assert (scores["nodes"], scores["part"]) == (80, "test")


def test_a_regression_on_vectors_learns_from_no_test_label(split):
    model = hin.NetMF(embed_size=8, verbose=False).fit(split)
    assert hin.evaluate(model)["author"]["micro_f1"] > 0.7
    labels, test = split.labels("author"), np.flatnonzero(PARTS == "test")
    model.graph_.set_labels("author", test, np.roll(labels.values, 1)[labels.matrix[test].indices])
    assert hin.evaluate(model)["author"]["micro_f1"] < 0.2


@pytest.mark.parametrize("is_given", [False, True])
def test_an_unreached_node_counts_as_wrong(academic, is_given):
    if is_given:
        academic.set_attribute("author", range(200), PARTS, "split")
    model = hin.NetMF(embed_size=8, verbose=False).fit(academic)
    whole = hin.evaluate(model)["author"]
    model.reached_["author"] = np.arange(200) < 100
    half = hin.evaluate(model)["author"]
    assert half["nodes"] == whole["nodes"] == 2 * half["unreached"]
    assert half["micro_f1"] < 0.55 < whole["micro_f1"]


def test_the_split_is_no_input(split):
    split.set_attribute("author", range(200), np.arange(200) % 3, "shift")
    model = hin.AttrHIN2Vec(PATH, embed_size=8, walk_times=1, epochs=1, verbose=False).fit(split)
    names = {name for _, name, _ in model.attribute_keys_}
    assert "shift" in names
    assert "split" not in names


def test_scores_follow_a_models_own_thresholds(academic, monkeypatch):
    labels = {"author": {n: ["a", "b"] for n in range(50)}}
    model = Constant(test_ratio=0.5).fit(academic, labels=labels)
    assert hin.evaluate(model)["author"]["micro_f1"] == 0
    monkeypatch.setattr(Constant, "thresholds", lambda self: np.array([0.2, 0.4]))
    assert model.labels_["author"][0] == ["a"]
    assert hin.evaluate(model)["author"]["micro_f1"] == pytest.approx(2 / 3)


@pytest.mark.parametrize("make", [Constant, hin.GNetMine])
def test_too_many_classes_are_refused_before_any_work(make, monkeypatch):
    monkeypatch.setattr("pgl_hin.core.runtime.available_memory", lambda: 10**9)
    graph = noisy_graph(np.arange(20_000) % 10_000, alike=1)
    with pytest.raises(hin.InputError, match="10,000 classes would take"):
        make().fit(graph)


@given(st.integers(0, 999), st.booleans())
@settings(max_examples=20)
def test_f1_matches_scikit_learn(seed, multi_label):
    random = np.random.default_rng(seed)
    if multi_label:
        truth, chosen = pair = random.random((2, 30, 4)) < 0.4
        present = None
    else:
        pair = random.integers(4, size=(2, 9))
        truth, chosen = np.eye(4, dtype=bool)[pair]
        present = np.unique(pair[0])
    assert f1_scores(truth, chosen, multi_label) == pytest.approx(
        {
            "micro_f1": f1_score(*pair, average="micro"),
            "macro_f1": f1_score(*pair, labels=present, average="macro"),
        }
    )


class TestBaselines:
    @pytest.fixture
    def graph(self):
        random = np.random.default_rng(0)
        classes = random.choice(3, 600, p=[0.5, 0.3, 0.2])
        graph = noisy_graph(classes, alike=0.9)
        graph.set_features("n", range(600), 2 * np.eye(3)[classes] + random.normal(size=(600, 3)))
        return graph

    def test_they_match_the_obvious_versions(self, graph):
        model = Constant(test_ratio=0.5).fit(graph)
        scores = hin.evaluate(model)
        baselines = scores["n"]["baselines"]
        x, y = graph.features("n"), graph.labels("n").matrix.indices
        train, test = model.roles_["n"] == TRAIN, model.roles_["n"] == TEST
        assert baselines["majority"]["micro_f1"] == np.mean(y[test] == 0)
        plain = LogisticRegression().fit(x[train], y[train]).score(x[test], y[test])
        assert baselines["logistic_regression"]["micro_f1"] == pytest.approx(plain, abs=0.02)
        votes = graph.adjacency(("n", "n")) @ (np.eye(3)[y] * train[:, None])
        assert baselines["label_propagation"]["micro_f1"] > np.mean(
            votes.argmax(1)[test] == y[test]
        )
        assert "label_propagation" in "\n".join(described({"labels": scores}))

    def test_they_read_no_test_label(self, graph):
        model = Constant(test_ratio=0.5).fit(graph)
        test = np.flatnonzero(model.roles_["n"] == TEST)
        model.graph_.set_labels("n", test, (graph.labels("n").matrix.indices[test] + 1) % 3)
        for name, scores in hin.evaluate(model)["n"]["baselines"].items():
            assert scores["micro_f1"] < 0.25, name

    def test_several_labels_and_a_rescaled_column(self, graph):
        x = graph.features("n")
        graph.set_labels("n", range(600), [["any", *np.flatnonzero(row > 1)] for row in x])
        graph.set_features("n", range(600), x * [1e6, 1, 1e-6])
        scores = hin.evaluate(Constant(test_ratio=0.5).fit(graph))["n"]["baselines"]
        assert scores["logistic_regression"]["macro_f1"] > 0.95 > scores["majority"]["macro_f1"]


@pytest.mark.parametrize("known", [0.05, 0.5])
@pytest.mark.parametrize("shares", [[0.9, 0.1], [0.8, 0.1, 0.05, 0.05]])
def test_gnetmine_is_not_below_the_majority_on_skewed_labels(shares, known):
    graph = noisy_graph(np.random.default_rng(1).choice(len(shares), 1200, p=shares))
    scores = hin.evaluate(hin.GNetMine(test_ratio=1 - known).fit(graph))["n"]
    assert scores["micro_f1"] >= scores["baselines"]["majority"]["micro_f1"] - 0.01


class TestSweep:
    @pytest.mark.parametrize("models_validate", [False, True])
    def test_runs_are_compared_on_validation_labels(self, split, models_validate):
        graph = labels_for_comparing(split, 0, models_validate, seed=0)
        roles = node_roles(graph, "author")
        assert (graph.labels("author").known == (PARTS != "test")).all()
        assert ((roles == TRAIN) == (PARTS == "train")).all()
        assert (PARTS[roles == TEST] == "valid").sum() == (20 if models_validate else 40)

    def test_a_drawn_test_part_is_erased_too(self, academic):
        roles = hin.GNetMine(test_ratio=0.3, seed=5).fit(academic).roles_["author"]
        graph = labels_for_comparing(academic, 0.3, False, seed=5)
        assert (graph.labels("author").known == (roles != TEST)).all()

    def test_the_test_edges_have_no_say(self, write, tmp_path):
        random = np.random.default_rng(0)
        rows = [f"u{u},i{i}" for u, i in random.integers(30, size=(300, 2))]
        table = {
            "src": "user",
            "dst": "item",
            "path": str(write("e.csv", "\n".join(["user,item", *rows]))),
        }
        unseen = [row for i in range(30) if (row := f"u1,i{i}") not in rows]
        results = []
        for test in (unseen[:3], unseen[3:], None):
            config = {"graph": {"edges": [table]}, "model": {"name": "personalised_pagerank"}}
            if test:
                path = str(write("t.csv", "\n".join(["user,item", *test])))
                config["eval"] = {"links": {"relation": ["user", "item"], "test": path}}
            sweep = Sweep(config, {"seed": ["0", "1"]}, folder=tmp_path / "sweep")
            results += [scores["ndcg"] for scores in sweep.train()]
        assert len(set(results)) == 1
        assert results[0] > 0

    def test_different_kinds_of_model_share_one_table(self, tmp_path):
        config = {"graph": {"layout": "generated_academic"}, "model": {"name": "gnetmine"}}
        sweep = Sweep(config, {"model.name": ["gnetmine", "netmf"]}, folder=tmp_path)
        list(sweep.train())
        assert sweep.metric() == "author.micro_f1"
        assert (sweep.scores("author.micro_f1") > 0.7).all()


@given(st.lists(st.integers(1, 5), min_size=2, max_size=40), st.sampled_from([0.05, 0.1, 0.3]))
def test_small_classes_take_turns_to_give_a_test_label(sizes, ratio):
    classes = np.repeat(np.arange(len(sizes)), sizes)
    graph = hin.HeteroGraph.from_edges({("user", "item"): (range(len(classes)), classes)})
    graph.set_labels("user", range(len(classes)), classes)
    roles = node_roles(graph, "user", valid_ratio=ratio, test_ratio=ratio)
    assert set(classes[roles == TRAIN]) == set(classes)
    divisible = sum(size for size in sizes if size > 1)
    assert (roles == TEST).sum() >= 0.6 * ratio * divisible - 0.5


def test_gnetmine_names_zero_weights_when_no_label_can_spread():
    graph = hin.HeteroGraph.from_edges({("user", "item"): ([1, 2, 3], [1, 1, 2], [0, 1, 0])})
    with pytest.raises(hin.BadInputError, match="weight zero"):
        hin.GNetMine().fit(graph, labels={"user": {1: "a", 3: "b"}})
