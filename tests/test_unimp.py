"""UniMP, its layer, and the training loop."""

import json
import tracemalloc
from dataclasses import replace

import numpy as np
import paddle
import pgl
import pytest
from conftest import Interrupting, assert_same_arrays, gradients
from scipy import sparse

import pgl_hin as hin
from pgl_hin.base.labeller import TRAIN, VALID
from pgl_hin.cli import main
from pgl_hin.nn import TransformerConv
from pgl_hin.nn.cpu import graph_transformer
from pgl_hin.nn.edges import Edges
from pgl_hin.nn.weights import arrays_of
from pgl_hin.training.classification import score_of


def tensor(random, *shape):
    return paddle.to_tensor(random.normal(size=shape), "float32", stop_gradient=False)


def make(**keys):
    return hin.UniMP(
        **{"hidden_size": 8, "epochs": 5, "lr": 0.02, "verbose": False, "threads": 1} | keys
    )


def encoder_of(model):
    propagated = model._inputs.propagated(model.graph_, model._propagator("author"))
    encoder = model._encoder(model.network, "author", propagated)
    encoder.held_out = np.zeros(model.known("author", TRAIN).labels.shape, np.float32)
    return encoder


@pytest.fixture
def graph(academic):
    random = np.random.default_rng(0)
    academic.set_features(
        "paper", range(600), np.eye(4)[np.arange(600) % 4] + random.normal(size=(600, 4)) / 2
    )
    academic.set_features("conf", range(8), sparse.eye_array(8))
    academic.nodes["conf"] = replace(academic.nodes["conf"], labels=None)
    key = ("paper", "paper2author", "author")
    extra = {"feat": random.normal(size=(academic.num_edges(key), 2)).astype(np.float32)}
    academic.relations[key] = replace(academic.relations[key], features=extra)
    return academic


@pytest.mark.parametrize("with_edge_features", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"gate": True},
        {"gate": True, "concat": False, "layer_norm": False, "activation": None},
        {},
        {"skip_feat": False, "activation": "tanh"},
    ],
)
def test_both_paths_match_pgls_layer(options, with_edge_features, monkeypatch):
    monkeypatch.setattr(graph_transformer, "NODES_PER_BLOCK", 7)
    random = np.random.default_rng(0)
    edges = np.vstack(
        [random.integers(25, size=(150, 2)), [[3, 3], [3, 3]]]
    )  # 25 to 29 are isolated
    graph = pgl.Graph(edges, num_nodes=30).tensor()
    theirs, ours = (
        kind(6, 5, 3, 0, 0, **options) for kind in (pgl.nn.TransformerConv, TransformerConv)
    )
    ours.set_state_dict(theirs.state_dict())
    results = []
    for layer, fused in ((theirs, True), (ours, True), (ours, False)):
        random, ours.fused = np.random.default_rng(1), fused
        inputs = [tensor(random, 30, 6), tensor(random, 152, 15)][: 1 + with_edge_features]
        output = layer(graph, *inputs)
        result = gradients(layer, (output * tensor(random, *output.shape)).sum()) | {
            "output": output.numpy()
        }
        results.append(result | {f"input {i}": each.grad.numpy() for i, each in enumerate(inputs)})
    for result in results[1:]:
        assert_same_arrays(result, results[0], 2e-5)


def test_projected_edge_features_follow_the_papers_equations():
    random = np.random.default_rng(0)
    targets, sources, kinds = (
        np.sort(random.integers(5, size=40)),
        *random.integers([[9], [3]], size=(2, 40)),
    )
    features, x = random.normal(size=(40, 2)).astype(np.float32), tensor(random, 9, 6)
    layer = TransformerConv(
        6, 4, 2, 0, 0, skip_feat=False, layer_norm=False, activation=None, edge_size=5
    )
    q, k, v = (linear(x).numpy().reshape(9, 2, 4) for linear in (layer.q, layer.k, layer.v))
    e = np.einsum("ec,chd->ehd", np.hstack([features, np.eye(3)[kinds]]), layer.edge_weight.numpy())
    powers = np.exp((q[targets] * (k[sources] + e)).sum(axis=2, keepdims=True) / 2)
    expected = [
        (powers * (v[sources] + e))[targets == i].sum(0) / powers[targets == i].sum(0)
        for i in range(5)
    ]
    found = layer(Edges.of(targets, sources, (5, 9), kinds, features), x).numpy()
    np.testing.assert_allclose(found, np.reshape(expected, (5, 8)), atol=1e-5)


def test_gradients_under_dropout_match_finite_differences():
    random = np.random.default_rng(0)
    edges = Edges.of(np.sort(random.integers(10, size=80)), random.integers(20, size=80), (10, 20))
    layer, x = TransformerConv(6, 4, 2, 0.3, 0.3, gate=True, activation=None), tensor(random, 20, 6)

    def loss(x, seed=1):
        paddle.seed(seed)
        return layer(edges, x)[:, :3].sum()

    loss(x).backward()
    step = 0.01 * x.grad / x.grad.norm()
    assert float(loss(x + step) - loss(x - step)) / 0.02 == pytest.approx(
        float(x.grad.norm()), rel=0.01
    )
    assert float(loss(x)) != float(loss(x, 2))


@pytest.mark.parametrize("samples", [None, [3, {"paper2conf": 1, "paper2author": 2}, 2]])
def test_the_fused_network_matches_the_plain_one_on_typed_edges(graph, samples):
    model, results = make(dropout=0, samples=samples, batch_size=40).fit(graph), []
    for fused in (True, False):
        for layer in (model.network.input, *model.network.layers):
            layer.fused = fused
        task = model._task(encoder_of(model), "author")
        results.append(gradients(model.network, task.loss(0, 0)))
    assert np.abs(results[0]["layers.0.edge_weight"]).max() > 0
    assert_same_arrays(*results, 2e-5)


@pytest.mark.parametrize("samples", [None, 5])
def test_only_training_labels_are_read_and_never_a_nodes_own(graph, samples):
    model = make(test_ratio=0.3, samples=samples, batch_size=32).fit(graph)
    encoder, train = encoder_of(model), model.known("author", TRAIN)
    batch = model._task(encoder, "author").batch(0, 0)[0]
    before = encoder.training_logits(batch, slice(None)).numpy()
    for changed, same in ((np.isin(train.rows, batch.rows), True), (batch.visible, False)):
        encoder._inputs.train.labels[changed] = np.roll(train.labels[changed], 1, axis=1)
        assert np.array_equal(encoder.training_logits(batch, slice(None)).numpy(), before) == same

    held = np.flatnonzero(model.roles_["author"] != TRAIN)
    model.graph_.set_labels("author", held, ["retrieval"] * len(held))
    assert np.array_equal(
        model.applied_to(model.graph_).probabilities_["author"], model.probabilities_["author"]
    )
    model.graph_.set_labels("author", train.rows, ["retrieval"] * len(train.rows))
    assert not np.allclose(
        model.applied_to(model.graph_).probabilities_["author"], model.probabilities_["author"]
    )


@pytest.mark.parametrize("samples", [None, 4])
def test_it_learns_and_layer_wise_inference_is_exact(graph, samples, monkeypatch):
    monkeypatch.setattr("pgl_hin.models.unimp.neighbourhoods._EDGES_PER_BATCH", 500)
    model = make(epochs=30, test_ratio=0.4, valid_ratio=0.2, samples=samples, batch_size=50).fit(
        graph
    )
    assert hin.evaluate(model)["author"]["micro_f1"] > 0.8
    model.samples = None if samples else [1]
    assert_same_arrays(model.applied_to(graph).probabilities_, model.probabilities_, 1e-5)


@pytest.mark.parametrize("samples", [None, 4])
def test_inputs_that_are_read_in_place_give_the_same_answers(graph, samples, monkeypatch):
    copied = make(epochs=2, samples=samples).fit(graph)
    monkeypatch.setattr("pgl_hin.models.unimp.encoder._MOST_COPIED_NODES", 70)
    in_place = make(epochs=2, samples=samples).fit(graph)
    assert_same_arrays(in_place.probabilities_, copied.probabilities_, 1e-5)


def test_several_labels_per_node():
    x = np.random.default_rng(0).normal(size=(300, 3))
    (graph := hin.HeteroGraph.from_edges({("n", "n"): (range(300), range(300))})).set_features(
        "n", range(300), x
    )
    labels = {
        i: [name for name, value in zip("abc", row, strict=True) if value > 0]
        for i, row in enumerate(x)
    }
    model = make(epochs=40, dropout=0, test_ratio=0.3, label_rate=0).fit(
        graph, labels={"n": labels}
    )
    assert hin.evaluate(model)["n"]["auc"] > 0.95
    assert np.mean([given == labels[i] for i, given in enumerate(model.labels_["n"])]) > 0.6


def test_the_validation_score_is_scikit_learns_auc():
    from sklearn.metrics import roc_auc_score

    random = np.random.default_rng(0)
    logits, labels = random.integers(5, size=(50, 3)).astype(float), random.random((50, 3)) < 0.4
    assert score_of(logits, labels, True) == pytest.approx(roc_auc_score(labels, logits), abs=1e-5)


def test_a_hub_with_a_million_neighbours_takes_no_memory_per_edge_and_width():
    count, layer = (
        1_000_000,
        TransformerConv(4, 64, 2, 0, 0, skip_feat=False, layer_norm=False, activation=None),
    )
    x = tensor(np.random.default_rng(0), 1000, 4)
    once, often = (
        Edges.of(np.zeros(n, int), np.arange(n) % 1000, (2, 1000)) for n in (1000, count)
    )
    expected = layer(once, x).numpy()
    tracemalloc.start()
    (output := layer(often, x)).sum().backward()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < count * 128 * 4 / 8
    np.testing.assert_allclose(output.numpy(), expected, atol=2e-3)


def test_early_stopping_keeps_the_best_epoch_and_a_run_resumes(graph, tmp_path):
    options = {
        "epochs": 200,
        "patience": 3,
        "lr": 0.2,
        "valid_ratio": 0.3,
        "fill_features": "metapath2vec",
    }
    reader = pytest.importorskip("visualdl").LogReader
    whole = make(**options, log_dir=tmp_path / "log").fit(graph)
    scores = whole.history_["validation"]
    assert len(scores) == np.argmax(scores) + 4 < 200
    valid = whole.known("author", VALID)
    errors = whole.probabilities_["author"][valid.rows] - valid.labels
    assert 1 - (errors**2).sum(axis=1).mean() == pytest.approx(max(scores), abs=1e-5)
    with pytest.raises(KeyboardInterrupt):
        make(**options).fit(graph, Interrupting(tmp_path / "snapshot", 3))
    resumed = make(**options).fit(graph, hin.Checkpoints(tmp_path / "snapshot", resume=True))
    assert_same_arrays(arrays_of(resumed.network), arrays_of(whole.network), 0)

    (log,) = (tmp_path / "log").iterdir()
    logged = reader(file_path=str(log)).get_data("scalar", "valid/score")
    assert [point.value for point in logged] == pytest.approx(scores)


def test_text_can_stand_in_for_features(small_ernie):
    from pgl_hin.io.generate import shop

    graph = shop(queries=100)
    labels = {"item": {i: text.split()[0] for i, text in enumerate(graph.text("item"))}}
    model = make(fill_features="ernie", ernie_name=small_ernie).fit(graph, labels=labels)
    graph.set_text("item", ["twin"], graph.text("item")[:1])
    vectors = model.applied_to(graph).graph_.features("item")
    assert vectors.shape == (181, 24)
    assert np.array_equal(vectors[0], vectors[-1])
    # Format version 1 did not split at symbols, so this was one unknown word.
    graph.set_text("item", ["twin", "other"], ["red\u00d7mug", "unheard"])
    for model.text_version_ in (1, 2):
        vectors = model.applied_to(graph).graph_.features("item")
        assert np.allclose(vectors[-2], vectors[-1], atol=1e-5) == (model.text_version_ == 1)


class TestCommands:
    @pytest.fixture
    def train(self, write, tmp_path, capsys):
        write("edges.tsv", "".join(f"p{i}\tp{i + 2}\n" for i in range(38)))
        write("nodes.tsv", "".join(f"p{i}\t{i % 2}\n" for i in range(40)))
        write("labels.tsv", "".join(f"p{i}\t{['=even', 'odd'][i % 2]}\n" for i in range(30)))
        write("train.txt", "".join(f"p{i}\n" for i in range(20)))
        write("test.txt", "".join(f"p{i}\n" for i in range(20, 30)))
        graph = {
            "edges": [{"src": "page", "dst": "page", "path": "edges.tsv"}],
            "labels": {"page": "labels.tsv"},
        }
        graph |= {"nodes": {"page": {"path": "nodes.tsv", "features": 1}}}
        graph |= {"splits": {"page": {"train": "train.txt", "test": "test.txt"}}}
        model = {
            "name": "unimp",
            "epochs": 20,
            "hidden_size": 8,
            "fill_features": {"page": "metapath2vec"},
        }
        config = write(
            "c.yaml",
            json.dumps(
                {"graph": graph, "model": model | {"threads": 1, "lr": 0.02}, "save_dir": "run"}
            ),
        )
        return lambda *more: (main(["train", "-c", str(config), *more]), capsys.readouterr())

    def test_labels_come_by_id_also_for_new_nodes(self, train, tmp_path, capsys):
        assert "Micro-F1 1.0000  Macro-F1 1.0000  AUC 1.0000  (10 test nodes)" in train()[1].out
        assert "already holds" in train("-r")[1].out
        for name, line in (("edges.tsv", "fresh\tp3\n"), ("nodes.tsv", "fresh\t1\n")):
            (tmp_path / name).write_text(line + (tmp_path / name).read_text())
        assert main(["infer", "-m", f"{tmp_path}/run", "--graph", "--save", f"{tmp_path}/new"]) == 0
        assert (
            main(["infer", "-m", f"{tmp_path}/new", "--for", "fresh", "p4", "--format", "tsv"]) == 0
        )
        rows = [line.split("\t") for line in capsys.readouterr().out.splitlines()]
        assert [row[:2] for row in rows] == [["id", "label"], ["fresh", "odd"], ["p4", "'=even"]]
        assert float(rows[1][3]) + float(rows[1][4]) == pytest.approx(1)

    @pytest.mark.parametrize(
        ("name", "line", "message"),
        [
            (
                "labels.tsv",
                "ghost\todd",
                "labels.tsv, line 31: no page of the graph has the id 'ghost'",
            ),
            ("test.txt", "p3", "The splits overlap: page 'p3' is in test and train"),
            ("test.txt", "ghost", "test.txt, line 11: no page has the id 'ghost'"),
            ("nodes.tsv", "p40\tinf", "nodes.tsv, line 41: the feature is inf"),
            ("edges.tsv", "p1\tp99", "nodes.tsv has no features for 1 page nodes, such as 'p99'"),
        ],
    )
    def test_bad_data_gets_a_clear_error(self, train, tmp_path, name, line, message):
        (tmp_path / name).write_text(f"{(tmp_path / name).read_text()}{line}\n")
        code, output = train()
        assert code == 1
        assert message in output.err

    @pytest.mark.skipif(paddle.is_compiled_with_cuda(), reason="there may be a GPU")
    def test_asking_for_a_missing_gpu_is_an_error(self, train):
        assert "finds no working GPU" in train("-o", "device=gpu")[1].err


def test_labels_among_a_pgl_graphs_features_are_never_read_unasked():
    random = np.random.default_rng(0)
    y, x = random.integers(2, size=300), random.normal(size=(300, 4)).astype(np.float32)
    graph, labels = (
        pgl.Graph(random.integers(300, size=(900, 2)), 300, {"x": x, "label": y}),
        {"node": dict(enumerate(y))},
    )
    with pytest.raises(hin.InputError, match="may include its labels"):
        make().fit(graph, labels=labels)
    model = make(features="x", epochs=20, test_ratio=0.5).fit(graph, labels=labels)
    assert hin.evaluate(model)["node"]["auc"] < 0.7

    (updated := model.graph_.copy()).set_features("node", range(300), sparse.csr_array(x), "x")
    assert_same_arrays(model.applied_to(updated).probabilities_, model.probabilities_, 1e-5)
    with pytest.raises(hin.InputError, match="lacks the feature x"):
        model.applied_to(pgl.Graph([(0, 1)]))
    with pytest.raises(hin.InputError, match="1 class"):
        model.fit(graph, labels={"node": {0: "a"}})
    with pytest.raises(hin.InputError, match="not trained"):
        model.answered_types()
