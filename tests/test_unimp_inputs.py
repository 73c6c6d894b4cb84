"""What UniMP reads, how it weighs relations, and when it stops."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import paddle
import pytest
from scipy import sparse
from scipy.special import softmax

import pgl_hin as hin
from pgl_hin.base.labeller import Known
from pgl_hin.features.directions import directions_of
from pgl_hin.features.paths import Propagator
from pgl_hin.models.unimp.linear import LinearModel
from pgl_hin.models.unimp.propagation import Block, averages, short_paths, steps_against
from pgl_hin.models.unimp.ridge import ridge
from pgl_hin.models.unimp.votes import round_trips, votes
from pgl_hin.nn import TransformerConv
from pgl_hin.nn.edges import Edges

COUNT, KNOWN = 400, 100
CLASSES = np.arange(COUNT) % 4


def fitted(graph, known=KNOWN, **keys):
    model = hin.UniMP(**{"hidden_size": 8, "verbose": False, "threads": 1} | keys)
    return model.fit(graph, labels={"n": dict(enumerate(CLASSES[:known].tolist()))})


def accuracy(model):
    return np.mean(model.labels_["n"][KNOWN:COUNT].astype(int) == CLASSES[KNOWN:])


def graph_of(edges, **keys):
    return hin.HeteroGraph.from_edges(edges, nodes={"n": range(COUNT)}, **keys)


def with_telling_items(**keys):
    """Only the one item that a node points at says what its class is."""
    graph = graph_of({("n", "item"): (range(COUNT), range(COUNT))}, **keys)
    noise = np.random.default_rng(0).normal(size=(COUNT, 4))
    graph.set_features("item", range(COUNT), np.eye(4)[CLASSES] + noise / 5)
    return graph


@pytest.mark.parametrize("fused", [True, False])
def test_attention_runs_within_and_then_across_relations(fused):
    random = np.random.default_rng(0)
    targets, sources = np.sort(random.integers(4, size=60)), random.integers(9, size=60)
    kinds = random.choice(3, 60, p=[0.8, 0.15, 0.05])
    bare = {"skip_feat": False, "layer_norm": False, "activation": None}
    layer = TransformerConv(6, 4, 1, 0, 0, edge_size=3, relation_attention=True, **bare)
    layer.fused, x = fused, paddle.to_tensor(random.normal(size=(9, 6)), "float32")
    q, k, v = (linear(x).numpy() for linear in (layer.q, layer.k, layer.v))
    found = layer(Edges.of(targets, sources, (4, 9), kinds), x).numpy()
    for node in range(4):
        messages, relation_scores = [], []
        for kind in np.unique(kinds[targets == node]):
            heard, term = sources[(targets == node) & (kinds == kind)], layer.edge_weight[kind, 0]
            scores = (k[heard] + term.numpy()) @ q[node] / 2
            messages.append(softmax(scores) @ (v[heard] + term.numpy()))
            relation_scores.append(np.log(np.exp(scores).mean()))
        np.testing.assert_allclose(found[node], softmax(relation_scores) @ messages, atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_held_out_predictions_are_those_of_a_regression_without_the_row(seed):
    random = np.random.default_rng(seed)
    rows = random.normal(size=(30, 5)).astype(np.float32)
    labels = rows[:, :2] + random.normal(size=(30, 2)) / 2 > 0
    found = ridge(rows, labels)
    centred = rows - rows.mean(axis=0)
    residuals = labels - labels.mean(axis=0) - centred @ found.weights
    penalty = (centred.T @ residuals / found.weights).mean()
    for row in range(30):
        x, y = np.delete(rows, row, 0), np.delete(labels, row, 0)
        others = x - x.mean(axis=0)
        weights = np.linalg.solve(others.T @ others + penalty * np.eye(5), others.T @ y)
        expected = (rows[row] - x.mean(axis=0)) @ weights + y.mean(axis=0)
        np.testing.assert_allclose(found.held_out[row] + labels.mean(axis=0), expected, atol=2e-3)


def test_without_inputs_the_linear_scores_are_the_class_frequencies():
    train = Known(np.arange(COUNT), np.eye(3, dtype=bool)[np.repeat([0, 1, 2], [280, 80, 40])])
    propagator, nothing = Propagator(graph_of({}), "n", [], 1), np.empty((COUNT, 0), np.float32)
    model, _ = LinearModel.fit(propagator, nothing, train, multi_label=False, vote=True)
    found = softmax(model.logits(propagator, nothing, train)[0])
    np.testing.assert_allclose(found, [0.7, 0.2, 0.1], atol=5e-3)


@pytest.mark.parametrize("seed", range(3))
def test_no_held_out_vote_hears_the_nodes_own_label(seed):
    random = np.random.default_rng(seed)
    edges = {key: random.integers(30, size=(150, 2)) for key in (("n", "n"), ("n", "m"))}
    graph = hin.HeteroGraph.from_edges(edges, nodes={"n": range(31)})
    propagator = Propagator(graph, "n", steps_against(graph, directions_of(graph, True)), 1)
    rows, results = np.append(range(19), 30), []
    # Node 0 swaps labels with the isolated node 30, so the class frequencies stay as they are.
    for classes in (np.arange(20) % 2, [1, *np.arange(1, 19) % 2, 0]):
        train = Known(rows, np.eye(2, dtype=bool)[classes])
        results.append(list(votes(propagator, train, round_trips(propagator), 5, held_out=True)))
    changes = np.abs(np.subtract(*results)).max(axis=2)
    assert changes[:, 0].max() < 1e-5
    assert (changes.max(axis=1) > 0.01).all()


def test_labels_spread_farther_than_the_layers_reach():
    count, random = 3000, np.random.default_rng(0)
    graph = hin.HeteroGraph.from_edges({("n", "n"): (range(count - 1), range(1, count))})
    truth, known = np.arange(count) // 60 % 3, random.permutation(count)[:300]
    model = hin.UniMP(epochs=3, fill_features="none", verbose=False)
    model.fit(graph, labels={"n": dict(zip(known.tolist(), truth[known].tolist(), strict=True))})
    assert np.mean(model.labels_["n"].astype(int) == truth[graph.ids("n").astype(int)]) > 0.85


def test_averages_are_products_of_the_row_normalised_matrices():
    random = np.random.default_rng(0)
    edges = {key: random.integers(12, size=(40, 2)) for key in (("n", "n"), ("n", "m"))}
    graph = hin.HeteroGraph.from_edges(edges, directed=[("n", "n")])
    within, across = (graph.adjacency(key).toarray() for key in edges)
    matrices = {"n-n2n-n": within.T, "n-n2n-n backwards": within}
    matrices |= {"n-n2m-m": across.T, "n-n2m-m backwards": across}
    data = {t: {"x": random.normal(size=(graph.num_nodes(t), 2))} for t in "nm"}
    propagator = Propagator(graph, "n", steps_against(graph, directions_of(graph, True)), 1)
    blocks = [Block(path, propagator.end(path), "x") for path in short_paths(propagator)]
    consumed = {node_type: dict(kinds) for node_type, kinds in data.items()}
    found = dict(averages(propagator, blocks, consumed, {(t, "x"): np.eye(3, 2) for t in "nm"}))
    assert len(found) == 1 + 3 + 7
    for block, rows in found.items():
        expected = data[block.node_type]["x"]
        for number in block.path[::-1]:
            title = propagator.steps[number].opposite.title
            expected = matrices[title] @ expected / matrices[title].sum(1, keepdims=True).clip(1)
        np.testing.assert_allclose(rows, expected, atol=1e-5)


def test_messages_go_against_a_directed_relation_too():
    graph, plain = with_telling_items(symmetry=False), {"propagated_size": 0, "epochs": 30}
    assert accuracy(fitted(graph, **plain)) > 0.9
    assert accuracy(fitted(graph, **plain, reverse_messages=False)) < 0.4


def test_a_few_labels_and_no_features_are_enough():
    random = np.random.default_rng(0)
    groups = random.integers(20, size=(COUNT, 4)) * 4 + CLASSES[:, None]
    graph = graph_of({("n", "group"): (np.repeat(range(COUNT), 4), groups.ravel())})
    assert accuracy(fitted(graph, known=40)) > 0.95


def test_one_telling_relation_is_found_among_many_larger_ones():
    random = np.random.default_rng(0)
    edges = {("n", f"t{k}"): random.integers([COUNT, 30], size=(500, 2)) for k in range(60)}
    graph = graph_of(edges | {("n", "shelf"): (range(COUNT), np.arange(COUNT) % 12)})
    assert accuracy(fitted(graph, epochs=1)) > 0.95


def test_the_scale_and_storage_of_a_column_do_not_matter():
    random = np.random.default_rng(0)
    graph = graph_of({("n", "n"): random.integers(COUNT, size=(800, 2))})
    x, results = np.eye(4)[CLASSES] + random.normal(size=(COUNT, 4)) / 3, []
    for features in (x, sparse.csr_array(x * [1e-4, 1, 1e5, 1] + [0, 2000, 0, 0])):
        graph.set_features("n", range(COUNT), features)
        results.append(fitted(graph, epochs=5).probabilities_["n"])
    np.testing.assert_allclose(*results, atol=0.01)


def test_training_goes_on_while_the_network_still_learns():
    """The class is a product of two signs, of which the linear start sees nothing."""
    x = np.random.default_rng(0).normal(size=(COUNT, 2))
    truth = (x.prod(axis=1) > 0).astype(int)
    graph = graph_of({("n", "n"): (range(COUNT), range(COUNT))})
    graph.set_features("n", range(COUNT), x)
    model = hin.UniMP(test_ratio=0.3, valid_ratio=0.2, verbose=False, threads=1)
    model.fit(graph, labels={"n": dict(enumerate(truth.tolist()))})
    assert hin.evaluate(model)["n"]["micro_f1"] > 0.9
    assert 40 < len(model.loss_) < 500


def test_with_several_labels_every_node_gets_one():
    graph = with_telling_items()
    labels = {i: [f"a{i % 4}", f"b{i % 7}"] for i in range(KNOWN)}
    model = hin.UniMP(epochs=3, valid_ratio=0.3, verbose=False).fit(graph, labels={"n": labels})
    assert len(model.thresholds_) == 11
    assert all(model.labels_["n"])


def test_samples_set_the_number_of_layers():
    assert len(fitted(with_telling_items(), samples=[2, 2, 2], epochs=1).network.layers) == 3


def test_a_loaded_model_labels_new_nodes_from_several_threads(tmp_path):
    graph = with_telling_items()
    (model := fitted(graph, epochs=5)).save(tmp_path)
    updated = hin.HeteroGraph.from_edges(
        {("n", "item"): (["new", *range(COUNT)], ["fresh", *range(COUNT)])}
    )
    features = np.vstack([[0, 0, 1, 0], graph.features("item")])
    updated.set_features("item", ["fresh", *range(COUNT)], features)
    loaded = hin.load(tmp_path)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(loaded.applied_to, [updated] * 4))
    for result in (*results, copy.deepcopy(model).applied_to(updated)):
        assert result.labels_["n"][0] == "2"
        np.testing.assert_allclose(
            result.probabilities_["n"][1:], model.probabilities_["n"], atol=1e-5
        )
