"""PathClassifier: its parts against slow versions, leaks, awkward data and updated graphs."""

import weakref
from functools import reduce

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, special

import pgl_hin as hin
from pgl_hin.features.directions import distinct_directions
from pgl_hin.features.paths import Propagator
from pgl_hin.models.path_classifier import correction, predictor, ridge, weighing
from pgl_hin.models.path_classifier.views import MAX_VIEWS
from pgl_hin.models.path_classifier.votes import REGRESSION, VIEW, Voter, round_trips

Graph, COUNT = hin.HeteroGraph.from_edges, 900


def planted(seed=0, alike=0.8, classes=4):
    """Classes, five edges from each node of which `alike` stay in its class, and weak features."""
    random = np.random.default_rng(seed)
    y = np.arange(COUNT) % classes
    sources = np.repeat(np.arange(COUNT), 5)
    peers = random.integers(COUNT // classes, size=len(sources)) * classes + y[sources]
    stray = random.integers(COUNT, size=len(sources))
    edges = sources, np.where(random.random(len(sources)) < alike, peers, stray)
    return y, edges, random.normal(size=(classes, 16))[y] * 0.5 + random.normal(size=(COUNT, 16))


def graph_of(edges, features=None, dst="n", **options):
    graph = Graph({("n", dst): edges}, nodes={"n": range(COUNT)}, **options)
    if features is not None:
        graph.set_features("n", range(COUNT), features)
    return graph


def fitted(graph, y, known=200):
    labels = dict(enumerate(list(y[:known])))
    return hin.PathClassifier(verbose=False).fit(graph, labels={"n": labels})


def accuracy(graph, y, known=200):
    return (fitted(graph, y, known).labels_["n"][known:COUNT] == y[known:].astype(str)).mean()


@settings(max_examples=15)
@given(st.integers(0, 1000))
def test_every_fold_is_a_ridge_regression_with_an_intercept(seed):
    random = np.random.default_rng(seed)
    x, labels = random.normal(size=(30, 6)), random.random((30, 2)) < 0.4
    visible = random.random((30, 3)) < 0.8
    duals = ridge.solve_folds((x @ x.T).astype(np.float32).__matmul__, labels, visible)
    for fold, shown in enumerate(visible.T):
        centred = x[shown] - x[shown].mean(axis=0)
        exact = np.linalg.solve(centred.T @ centred + np.eye(6), centred.T @ labels[shown])
        np.testing.assert_allclose(x.T @ duals[:, fold], exact, atol=0.01)


def test_paths_are_products_of_their_steps(academic):
    propagator = Propagator(academic, "author", distinct_directions(academic), 1)
    trips = round_trips(propagator, [(0, 1, 2, 3)])
    assert {"author-paper-author", "author-paper-conf-paper-author"} < set(
        map(propagator.title, trips)
    )
    values = np.random.default_rng(0).normal(size=(200, 3))
    pulled = dict(propagator.pull_each(trips, values))
    for trip in trips:
        whole = reduce(np.matmul, (propagator.matrix(step).toarray() for step in trip))
        np.testing.assert_allclose(pulled[trip], whole @ values, atol=1e-5)
        np.testing.assert_allclose(propagator.push(trip, values), whole.T @ values, atol=1e-5)


@pytest.mark.parametrize("multi_label", [False, True])
def test_the_weights_that_drew_the_labels_are_found(multi_label):
    random = np.random.default_rng(0)
    votes = random.normal(size=(6000, 3, 3)).astype(np.float32)
    noise = (random.logistic if multi_label else random.gumbel)(size=(6000, 3))
    drawn = votes @ [2, 0, -1] + noise
    labels = drawn > 0 if multi_label else drawn == drawn.max(axis=1, keepdims=True)
    voters = [Voter(REGRESSION), Voter(VIEW), Voter(VIEW)]
    weights, _ = weighing.weigh(votes, labels, voters, labels.mean(axis=0), multi_label)
    np.testing.assert_allclose(weights, [2, 0, -1], atol=0.1)


def test_the_corrections_gradient_equals_finite_differences():
    random = np.random.default_rng(0)
    inputs, logits, *layers = (random.normal(size=s) for s in [(9, 4), (9, 3), (4, 5), (5, 3)])
    labels = np.eye(3)[random.integers(3, size=9)]
    slopes = correction.gradients(layers, (inputs, logits, labels), False, np.ones((9, 5)))
    nudges = [1e-6 * random.normal(size=layer.shape) for layer in layers]

    def loss(hidden, output):
        corrected = logits + np.maximum(inputs @ hidden, 0) @ output
        return -(labels * special.log_softmax(corrected, axis=1)).sum() / 9

    change = loss(*map(np.add, layers, nudges)) - loss(*layers)
    assert change == pytest.approx(sum(map(np.vdot, slopes, nudges)), rel=1e-3)


def test_no_node_sees_its_own_label():
    y, edges, x = planted(alike=0)
    y = np.random.default_rng(1).permutation(y)
    model = fitted(graph_of(edges, x), y, COUNT)
    assert (model.labels_["n"] == y.astype(str)).mean() < 0.32
    assert model.probabilities_["n"].max(axis=1).mean() < 0.35


def test_test_labels_have_no_bearing():
    y, edges, x = planted()
    graph = graph_of(edges, x)
    graph.set_attribute(
        "n", range(COUNT), ["train"] * 150 + ["valid"] * 50 + ["test"] * 700, "split"
    )
    scrambled = np.append(y[:200], y[200:][::-1])
    first, second = (fitted(graph, each, COUNT).probabilities_["n"] for each in (y, scrambled))
    np.testing.assert_array_equal(first, second)


def test_probabilities_are_calibrated():
    y, edges, _ = planted(alike=0.4)
    probabilities = fitted(graph_of(edges), y, 400).probabilities_["n"][400:]
    right = probabilities.argmax(axis=1) == y[400:]
    assert 0.5 < right.mean() < 0.95
    assert probabilities.max(axis=1).mean() == pytest.approx(right.mean(), abs=0.06)


def test_scale_storage_and_a_useless_column_change_nothing():
    y, edges, x = planted(alike=0.3)
    years = np.random.default_rng(0).integers(1990, 2024, COUNT)
    awkward = sparse.csr_array(np.column_stack([x * np.logspace(-5, 5, 16), years]))
    plain = accuracy(graph_of(edges, x), y)
    assert plain > 0.8
    assert accuracy(graph_of(edges, awkward), y) == pytest.approx(plain, abs=0.02)


def test_it_reads_attributes_text_and_directed_edges():
    y, edges, x = planted()
    noise = planted(alike=0)[1]
    shelved, titled = graph_of(noise, dst="item"), graph_of(noise, dst="item")
    shelved.set_attribute("n", range(COUNT), y, "shelf")
    titled.set_text("n", range(COUNT), [f"a {'tea cup saw axe'.split()[c]}" for c in y])
    outgoing = graph_of(edges, dst="item", symmetry=False)
    outgoing.set_features("item", range(COUNT), x)
    assert min(accuracy(graph, y) for graph in (shelved, titled)) > 0.99
    assert accuracy(outgoing, y) > 0.88
    assert next(iter(fitted(shelved, y).path_importances_)) == "n: attribute shelf"


def test_it_learns_what_no_linear_model_can():
    _, edges, x = planted(alike=0)
    y = (x[:, 0] - x[:, 0].mean()) * (x[:, 1] - x[:, 1].mean()) > 0
    assert accuracy(graph_of(edges, x[:, :3]), y.astype(int), 600) > 0.85


@pytest.mark.parametrize("known", [4, 8, 12])
def test_a_few_labels_spread(known):
    y, edges, _ = planted(alike=0.95)
    assert accuracy(graph_of(edges), y, known) > 0.8


def test_every_node_gets_a_label_where_nodes_have_several():
    y, edges, x = planted()
    truth = [[f"c{c}", "low"] if c < 2 else [f"c{c}"] for c in y]
    labels = fitted(graph_of(edges, x), truth).labels_["n"]
    assert min(map(len, labels)) == 1
    assert np.mean([ours == theirs for ours, theirs in zip(labels, truth, strict=True)]) > 0.9


def test_one_telling_type_is_found_among_200():
    random, y = np.random.default_rng(0), np.arange(COUNT) % 4
    edges = {("n", f"t{t}"): (range(COUNT), random.integers(40, size=COUNT)) for t in range(200)}
    edges["n", "t150"] = range(COUNT), random.integers(10, size=COUNT) * 4 + y
    model = fitted(Graph(edges), y)
    assert (model.labels_["n"] == y.astype(str)).mean() > 0.95
    assert "t150" in next(iter(model.path_importances_))
    assert len(model._predictor.coefficients) <= MAX_VIEWS


def test_the_ways_for_large_graphs_give_the_same_answers(monkeypatch):
    y, edges, x = planted()
    expected = fitted(graph_of(edges, x), y).probabilities_["n"]
    monkeypatch.setattr(predictor, "_CELLS_PER_PASS", 3 * 4 * COUNT)
    monkeypatch.setattr(ridge, "_SAMPLED_NODES", 199)
    assert np.abs(fitted(graph_of(edges, x), y).probabilities_["n"] - expected).mean() < 0.005


def test_a_stored_model_labels_an_updated_graph(tmp_path):
    _, (sources, peers), x = planted()
    y = np.arange(COUNT) % 4 * 2 + (np.abs(x[:, 0]) > 0.7)
    model = fitted(graph_of((sources, peers), x), y, 700)
    assert model._predictor.correction
    model.save(tmp_path)
    reordered = Graph({("n", "n"): (sources, peers)}, nodes={"n": range(COUNT)[::-1]})
    reordered.set_features("n", range(COUNT), x)
    same = hin.load(tmp_path).applied_to(reordered).probabilities_["n"][::-1]
    np.testing.assert_allclose(same, model.probabilities_["n"], atol=1e-3)

    grown = Graph({("n", "n"): (np.append(sources, [COUNT] * 3), np.append(peers, [1, 5, 9]))})
    grown.set_features("n", range(COUNT + 1), np.vstack([x, x[1]]))
    assert hin.load(tmp_path).applied_to(grown).labels_["n"][grown.rows("n", [COUNT])] == str(y[1])
    with pytest.raises(hin.BadInputError, match="lacks the relation n-n2n-n"):
        model.applied_to(graph_of((sources, peers), x, dst="item"))


def test_a_node_without_edges_or_data_gets_the_class_shares():
    y, edges, _ = planted()
    graph = graph_of(edges, dst="item")
    graph.add_nodes("n", ["alone"])
    np.testing.assert_allclose(fitted(graph, y).probabilities_["n"][-1], 0.25, atol=0.07)


def test_a_graph_that_says_nothing_is_refused():
    y, edges, _ = planted()
    with pytest.raises(hin.BadInputError, match="weight zero"):
        fitted(graph_of((*edges, np.zeros(len(edges[0])))), y)


def test_a_config_without_a_split_ends_with_a_score(tmp_path):
    model = {"name": "path_classifier", "node_type": "author"}
    config = {"graph": {"layout": "generated_academic"}, "model": model, "save_dir": str(tmp_path)}
    scores = hin.train(config).metrics_["labels"]["author"]
    assert (scores["part"], scores["nodes"]) == ("test", 80)
    assert scores["micro_f1"] > 0.9


def test_a_table_is_freed_once_no_path_needs_it(academic):
    propagator = Propagator(academic, "author", distinct_directions(academic), 1)
    there_and_back = round_trips(propagator, [(0, 1, 2, 3)])[0]
    paths = [there_and_back * times for times in range(4)]
    tables = []
    for _, table in propagator.pull_each(paths, np.ones((200, 2), np.float32)):
        tables.append(weakref.ref(table))
        assert sum(each() is not None for each in tables) == 1
    assert len(tables) == 4
