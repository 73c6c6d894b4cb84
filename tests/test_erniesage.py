"""ERNIESage: the variants, training, new text, export, and PGL's configs."""

import json

import numpy as np
import pytest
from conftest import Interrupting, assert_same_arrays

pytest.importorskip("paddlenlp")

import paddle

import pgl_hin as hin
from pgl_hin.cli import main
from pgl_hin.config import load_config
from pgl_hin.io.generate import shop
from pgl_hin.models.erniesage.tasks import LinkTask
from pgl_hin.models.erniesage.text_graph import TextGraph
from pgl_hin.nn import erniesage
from pgl_hin.nn.weights import arrays_of
from pgl_hin.sampling.neighbours import Forest

RELATION = ("query", "item")
VARIANTS = {
    "node": {"samples": [3, 2]},
    "max": {"aggregator": "max"},
    "edge": {"variant": "edge", "aggregator": "sum"},
    "neighbour": {"variant": "neighbour"},
}


@pytest.fixture(scope="module")
def graph():
    graph = shop(queries=200)
    graph.set_text("query", ["lonely", "long"], ["", "red " * 1000])
    graph.add_nodes("item", ["blank"])
    return graph


@pytest.fixture(scope="module")
def make(small_ernie):
    usual = {
        "ernie_name": small_ernie,
        "hidden_size": 16,
        "frozen_epochs": 1,
        "verbose": False,
        "threads": 1,
    }
    return lambda kind=hin.ERNIESage, **keys: kind(**usual | {"max_seqlen": 12} | keys)


@pytest.fixture(scope="module", params=VARIANTS)
def model(request, make, graph):
    return make(**VARIANTS[request.param]).fit(graph)


def test_no_variant_depends_on_order_padding_or_company(model, graph):
    text_graph = model.text_graph(graph)
    forest = text_graph.forest(roots := np.arange(190, 215), 0)
    leaves = np.lexsort(
        (np.random.default_rng(0).random(len(forest.parents[-1])), forest.parents[-1])
    )
    shuffled = Forest([*forest.nodes[:-1], forest.nodes[-1][leaves]], forest.parents)
    assert (shuffled.nodes[-1] != forest.nodes[-1]).any()
    network, inputs = model.network, model.network.inputs(text_graph.texts, forest)
    inputs[:3] = (
        np.pad(m, ((0, 0), (0, 7)), constant_values=v)
        for m, v in zip(inputs, (5, 9, -1), strict=False)
    )

    def encode(forest):
        network.encoder.forget()
        return network.encode(text_graph.texts, forest).numpy()

    alone = np.vstack([encode(text_graph.forest(root[None], 0)) for root in roots])
    for other in (
        encode(forest),
        encode(shuffled),
        network(*map(paddle.to_tensor, inputs)).numpy(),
    ):
        np.testing.assert_allclose(other, alone, atol=1e-5)
    np.testing.assert_allclose(alone, np.vstack(list(model.embeddings_.values()))[roots], atol=1e-5)


def test_the_predicted_edge_never_reaches_the_encoder(model, graph, monkeypatch):
    task, calls = LinkTask(model, text_graph := model.text_graph(graph), RELATION, None), []
    sample = text_graph._sampler.forest
    monkeypatch.setattr(
        text_graph._sampler, "forest", lambda *a: calls.append(sample(*a)) or calls[-1]
    )
    task.loss(0, 0)
    (forest,) = calls
    pairs, trees = np.sort(forest.nodes[0].reshape(-1, 2)), np.arange(len(forest.nodes[0])) // 2
    for above, level, parents in zip(forest.nodes, forest.nodes[1:], forest.parents, strict=False):
        trees = trees[parents]
        assert len(level) > 100
        assert (
            not (np.sort(np.column_stack([above[parents], level])) == pairs[trees])
            .all(axis=1)
            .any()
        )


def test_in_one_sequence_neighbours_do_not_see_each_other(make, graph):
    encoder = make().fit(graph).network.encoder
    texts = encoder.backbone.tokenize(["red sofa", "mug", "blue lamp", "green rug"], 12)
    assert texts.sequences(np.array([[0, 1, 2]])).positions.tolist() == [0, 1, 2, 3, 4, 5, 4, 5, 6]
    states = []
    hook = encoder.ernie.encoder.layers[0].register_forward_post_hook(
        lambda _, __, out: states.append(out)
    )
    encoder(*map(paddle.to_tensor, texts.sequences(np.array([[0, 1, 2], [0, 1, 3]])).padded()))
    hook.remove()
    differs = np.abs(np.diff(states[0].numpy(), axis=0)[0]).max(axis=1) > 1e-5
    assert differs.tolist() == [True] * 4 + [False] * 2 + [True] * 3


def test_the_exported_model_matches_the_trained_one(model, tmp_path):
    from paddle import inference

    model.save(tmp_path / "run")
    assert main(["export-model", "-m", str(tmp_path / "run"), "--output", str(tmp_path)]) == 0
    config = inference.Config(str(tmp_path / "model.json"), str(tmp_path / "model.pdiparams"))
    config.disable_glog_info()
    predictor = inference.create_predictor(config)
    for given in [(["red sofa", ""], [{"item": [1, 2, 9]}, {}]), (["cheap mug"],)]:
        for name, values in zip(
            predictor.get_input_names(), model.static_inputs(*given), strict=True
        ):
            predictor.get_input_handle(name).copy_from_cpu(values)
        predictor.run()
        found = predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()
        np.testing.assert_allclose(found, model.embed_text(*given), atol=1e-5)


def test_an_update_encodes_only_what_changed(model, graph, monkeypatch):
    updated, counts = graph.copy(), []
    updated.set_text("item", ["new", "7"], ["white lamp", "black desk"])
    embed = TextGraph.embed
    monkeypatch.setattr(
        TextGraph,
        "embed",
        lambda self, nodes, *a: counts.append(len(nodes)) or embed(self, nodes, *a),
    )
    result = model.applied_to(updated)
    assert 2 <= sum(counts) < 30
    assert_same_arrays(
        result.embeddings_, model.text_graph(updated).embed_all(updated.node_types), 1e-5
    )
    np.testing.assert_allclose(
        result.embeddings_["item"][-1:], model.embed_text("white lamp"), atol=1e-5
    )
    assert len(model.embeddings_["item"]) == graph.num_nodes("item")


@pytest.mark.parametrize("loss_type", ["softmax", "hinge"])
def test_the_loss_follows_its_definition_and_spares_true_partners(make, loss_type, monkeypatch):
    clicks = {("q", "click", "d"): ([0, 0, 1, 1, 2], [0, 1, 1, 2, 3])}
    (graph := hin.HeteroGraph.from_edges(clicks)).set_text("q", [0], ["red"])
    model = make(loss_type=loss_type, neg_num=2, margin=0.5)
    task, table = (
        LinkTask(model, model._start(graph), ("q", "d"), None),
        np.random.default_rng(0).normal(size=(7, 16)) / 4,
    )
    monkeypatch.setattr(
        TextGraph, "encode", lambda _, roots, *a: paddle.to_tensor(table[roots], "float32")
    )
    examples, true = (
        task.examples(*task._batch(0, 0)[:2]),
        set(zip(*clicks["q", "click", "d"], strict=True)),
    )
    terms = []
    for q, d, *_ in examples:
        rivals = [
            table[q] @ (table[3 + n] - table[3 + d])
            for n in examples[:, 1:].ravel()
            if (q, n) not in true
        ]
        softmax = np.log1p(np.exp(np.array(rivals) / 0.1).sum())
        terms += [softmax] if loss_type == "softmax" else [max(0, 0.5 + rival) for rival in rivals]
    assert float(task.loss(0, 0)) == pytest.approx(np.mean(terms), rel=1e-4)


def test_training_learns_the_links_and_answers_new_text(make, tmp_path, capsys):
    training, test = hin.hold_out(shop(), RELATION)
    options = {
        "pooling": "mean",
        "hidden_size": 32,
        "tune_layers": -1,
        "isolate_rate": 0.5,
        "batch_size": 64,
    }
    before, after = (
        make(**options, epochs=n, lr=3e-3, backbone_lr=5e-3).fit(training) for n in (0, 8)
    )
    recalls = [
        hin.evaluate_links(m, test, baselines=False)["scores"]["model"]["recall"]
        for m in (before, after)
    ]
    assert recalls[1] > max(0.8, recalls[0] + 0.1)
    for index in ("exact", "faiss"):
        recommender = hin.Recommender(after, index=index)
        ids, _ = recommender.for_text(["buy red couch"], 3, neighbours=[{"item": [0]}])
        assert "0" not in ids[0]
        assert {"1", "2"} & set(ids[0])
    after.save(tmp_path)
    assert (
        main(
            [
                "infer",
                "-m",
                str(tmp_path),
                "--text",
                "buy red couch",
                "--format",
                "jsonl",
                "-k",
                "1",
            ]
        )
        == 0
    )
    expected = hin.Recommender(after).for_text("buy red couch", 1)[0][0, 0]
    assert json.loads(capsys.readouterr().out)["id"] == expected


@pytest.mark.parametrize("after", [2, 5])
def test_a_resumed_run_ends_like_an_unbroken_one(make, graph, tmp_path, after):
    options = {"batch_size": 100, "epochs": 2, "valid_ratio": 0.2}
    with pytest.raises(KeyboardInterrupt):
        make(**options).fit(graph, Interrupting(tmp_path, after))
    resumed, whole = (
        make(**options).fit(graph, hin.Checkpoints(tmp_path, resume=True)),
        make(**options).fit(graph),
    )
    assert resumed.history_["loss"] == pytest.approx(whole.history_["loss"], rel=1e-5)
    assert_same_arrays(resumed.embeddings_, whole.embeddings_)


@pytest.mark.parametrize("aggregator", erniesage.CONVOLUTIONS)
def test_a_pgl_convolution_can_aggregate(make, graph, aggregator, tmp_path):
    model = make(aggregator=aggregator, epochs=0, frozen_epochs=4, lr=0.01, valid_ratio=0).fit(
        graph
    )
    assert model.loss_[-1] < model.loss_[0]
    model.save(tmp_path)
    with_two, alone = hin.load(tmp_path).embed_text(["red", "red"], [{"item": [1, 50]}, {}])
    np.testing.assert_allclose(alone, model.embed_text("red")[0], atol=1e-5)
    assert np.abs(with_two - alone).max() > 0.01


@pytest.mark.parametrize("variant", ["node", "edge", "neighbour"])
def test_a_single_pair_trains(make, variant):
    graph = hin.HeteroGraph.from_edges({("q", "d"): (["red"], ["mug"])})
    model = make(variant=variant, missing_text="id", batch_size=1).fit(graph)
    assert np.linalg.norm(model.embeddings_["d"]) == pytest.approx(1, abs=1e-3)
    with pytest.raises(hin.InputError, match="No node has text"):
        make(variant=variant).fit(graph)


def test_nodes_are_classified(make, graph, tmp_path):
    colours = {i: text.split()[0] for i, text in enumerate(graph.text("item")[:-1])}
    model = make(
        hin.ERNIESageClassifier,
        pooling="mean",
        lr=0.01,
        frozen_epochs=15,
        test_ratio=0.2,
        isolate_rate=0.5,
    )
    model.fit(graph, labels={"item": colours}).save(tmp_path)
    loaded = hin.load(tmp_path)
    assert hin.evaluate(loaded)["item"]["micro_f1"] > 0.7
    assert loaded.labels_for(loaded.classify_text(["green rug small"])).tolist() == ["green"]
    assert_same_arrays(arrays_of(loaded.network), arrays_of(model.network), 0)


@pytest.mark.parametrize(
    ("task", "rows"),
    [
        ("link_prediction", "red sofa\tred couch\tblue mug\ncheap mug\tblue mug\tred couch\n"),
        (
            "link_predict",
            "0\tred sofa\tred couch\t1\n1\tred sofa\tblue mug\t0\n2\tcheap mug\tblue mug\t1\n",
        ),
        ("node_classification", "red sofa\t0\nblue mug\t1\nlamp\t1\n"),
    ],
)
def test_pgls_flat_configs_train(small_ernie, write, tmp_path, monkeypatch, task, rows):
    monkeypatch.chdir(tmp_path)
    write("graph.txt", "red sofa\tred couch\nbest cup\tblue mug\n")
    write("train.txt", rows)
    flat = {
        "task": task,
        "model_type": "ErnieSageV2",
        "graph_data": "graph.txt",
        "train_data": "./train.txt",
    }
    flat |= {
        "model_name_or_path": small_ernie,
        "epoch": 1,
        "lr": 1e-4,
        "output_path": "out",
        "samples": [3],
    }
    flat |= {"loss_type": "hinge", "neg_type": "batch_neg", "CPU_NUM": 10, "encoding": "utf8"}
    assert main(["train", "-c", str(write("configs/flat.yaml", json.dumps(flat)))]) == 0
    model = hin.load("out")
    assert (model.variant, model.backbone_lr, model.max_seqlen) == ("edge", 1e-4, 40)
    assert load_config("out/config.yaml").model.settings() == model.settings()
    if task == "node_classification":
        assert model.classes_ == ["0", "1"]
    else:
        assert {key[1]: model.graph_.num_edges(key) for key in model.graph_.relations} == {
            "link": 2,
            "train": 2,
        }
    assert main(["train", "-c", "configs/flat.yaml", "-r"]) == 0
    assert main(["infer", "-m", "out", "--text", "green rug", "--neighbours", "blue mug"]) == 0


def test_vectors_stay_when_an_update_only_reorders_the_rows(make):
    edges = np.array([["red", f"mug {i}"] for i in range(30)] + [["blue", "lamp"]], object)
    before, after = (
        hin.HeteroGraph.from_edges({("q", "d"): each}) for each in (edges, edges[::-1])
    )
    model = make(missing_text="id", samples=2).fit(before, relation="q-d")
    assert np.array_equal(model.applied_to(after).embeddings_["q"], model.embeddings_["q"][::-1])
