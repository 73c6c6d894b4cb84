"""ERNIESage: the variants, training, new text, export, and PGL's configs."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from conftest import Interrupting, assert_same_arrays

pytest.importorskip("paddlenlp")

import paddle
from safetensors.numpy import save_file

import pgl_hin as hin
from pgl_hin.cli import main
from pgl_hin.config import load_config
from pgl_hin.io.generate import shop
from pgl_hin.models.erniesage.text_graph import TextGraph
from pgl_hin.nn import erniesage
from pgl_hin.nn.weights import arrays_of
from pgl_hin.sampling.neighbours import Forest
from pgl_hin.training.link_pairs import Linking, LinkPairs
from pgl_hin.training.links import LinkTask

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


@pytest.fixture(scope="module")
def sentence_model(small_ernie, tmp_path_factory):
    """The small ERNIE with prompts, max pooling, a Dense layer and normalisation."""
    folder = shutil.copytree(small_ernie, tmp_path_factory.mktemp("st") / "sentence_model")
    kinds = {"": "Transformer", "1": "Pooling", "2": "Dense", "3": "Normalize"}
    files = {
        "modules.json": [{"path": path, "type": kind} for path, kind in kinds.items()],
        "1/config.json": {"pooling_mode": "max"},
        "2/config.json": {"out_features": 20},
        "config_sentence_transformers.json": {"prompts": {"query": "buy ", "document": "cheap "}},
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    matrix = np.random.default_rng(0).normal(size=(20, 24)) / 10
    save_file({"linear.weight": matrix}, folder / "2/model.safetensors")
    return folder


@pytest.fixture(scope="module", params=[*VARIANTS, "sentence"])
def model(request, make, graph, sentence_model):
    if request.param == "sentence":
        return make(ernie_name=sentence_model, epochs=1).fit(graph)
    return make(**VARIANTS[request.param]).fit(graph)


def test_no_variant_depends_on_order_padding_or_company(model, graph):
    text_graph = model._text_graph(graph)
    forest = text_graph.forest(roots := np.arange(190, 215), 0)
    leaves = np.lexsort(
        (np.random.default_rng(0).random(len(forest.parents[-1])), forest.parents[-1])
    )
    shuffled = Forest([*forest.nodes[:-1], forest.nodes[-1][leaves]], forest.parents)
    assert (shuffled.nodes[-1] != forest.nodes[-1]).any()
    network, inputs = model.network, model.network.inputs(text_graph.inputs.tokens, forest)
    inputs[:3] = (
        np.pad(m, ((0, 0), (0, 7)), constant_values=v)
        for m, v in zip(inputs, (5, 9, -1), strict=False)
    )

    def encode(forest):
        network.encoder.forget()
        return network.encode(text_graph.inputs.tokens, forest).numpy()

    alone = np.vstack([encode(text_graph.forest(root[None], 0)) for root in roots])
    for other in (
        encode(forest),
        encode(shuffled),
        network(*map(paddle.to_tensor, inputs)).numpy(),
    ):
        np.testing.assert_allclose(other, alone, atol=1e-5)
    np.testing.assert_allclose(alone, np.vstack(list(model.embeddings_.values()))[roots], atol=1e-5)


def test_the_predicted_edge_never_reaches_the_encoder(model, graph, monkeypatch):
    text_graph, calls = model._text_graph(graph), []
    task = LinkTask(text_graph, LinkPairs(graph, Linking(), 0), batch_size=256, seed=0)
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
    updated.set_text("query", ["new"], ["white lamp"])
    embed = TextGraph.vectors
    monkeypatch.setattr(
        TextGraph,
        "vectors",
        lambda self, nodes, *a: counts.append(len(nodes)) or embed(self, nodes, *a),
    )
    result = model.applied_to(updated)
    assert 2 <= sum(counts) < 30
    assert_same_arrays(
        result.embeddings_, model._text_graph(updated).embed_all(updated.node_types), 1e-5
    )
    np.testing.assert_allclose(
        result.embeddings_["query"][-1:], model.embed_text("white lamp"), atol=1e-5
    )
    assert len(model.embeddings_["item"]) == graph.num_nodes("item")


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


def test_every_query_gives_its_serial_answer_from_many_threads(make, graph, tmp_path):
    colours = {i: text.split()[0] for i, text in enumerate(graph.text("item")[:-1])}
    make(epochs=0).fit(graph).save(tmp_path / "links")
    classifier = make(hin.ERNIESageClassifier, epochs=0, lr=0.01, threads=2)
    classifier.fit(graph, labels={"item": colours}).save(tmp_path / "labels")

    def questions():
        links, labels = hin.load(tmp_path / "links"), hin.load(tmp_path / "labels")
        recommender = hin.Recommender(links)

        def updated(text):
            changed = graph.copy()
            changed.set_text("item", ["7"], [text])
            return links.applied_to(changed).embeddings_["item"]

        asks = [
            links.embed_text,
            labels.classify_text,
            lambda text: recommender.for_text(text, 3)[1],
            lambda text: links.static_inputs(text, [{"item": [3]}])[0],
            updated,
        ]
        return [(ask, text) for text in graph.text("item")[:60:5] for ask in asks]

    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda job: job[0](job[1]), questions()))
    for answer, (ask, text) in zip(answers, questions(), strict=True):
        np.testing.assert_allclose(answer, ask(text), atol=1e-5)
    assert paddle.is_grad_enabled()


def test_resuming_notices_other_given_negatives(make, tmp_path):
    def graph_with(negatives):
        edges = {("q", "click", "d"): (["red", "blue", "green"], ["mug", "rug", "lamp"])}
        return hin.HeteroGraph.from_edges(edges | {("q", "skip", "d"): (["red"], negatives)})

    model = make(missing_text="id", negative_relation="skip", frozen_epochs=3, epochs=0)
    with pytest.raises(KeyboardInterrupt):
        model.fit(graph_with(["rug"]), Interrupting(tmp_path, 1))
    with pytest.raises(hin.InputError, match="made with another graph"):
        model.fit(graph_with(["lamp"]), hin.Checkpoints(tmp_path, resume=True))
    assert len(model.fit(graph_with(["rug"]), hin.Checkpoints(tmp_path, resume=True)).loss_) == 3


def test_validation_cannot_read_its_pair_from_another_relation(make, graph):
    """As in PGL's configs, `link` repeats `train`. The pairs are random, so none can be told."""
    random = np.random.default_rng(0)
    words = sorted({word for text in graph.text("item")[:-1] for word in text.split()})
    pairs = np.arange(300), np.arange(300, 600)
    noise = hin.HeteroGraph.from_edges({("t", "train", "t"): pairs, ("t", "link", "t"): pairs})
    noise.set_text("t", range(600), [" ".join(random.choice(words, 5)) for _ in range(600)])
    model = make(relation="t-train-t", samples=[{"link": 3}], pooling="mean", valid_ratio=0.2)
    assert max(model.fit(noise).history_["validation"]) < 0.1


def test_where_texts_say_nothing_popularity_decides(make, graph, tmp_path):
    random, rates = np.random.default_rng(0), 1 / np.arange(1, 101)
    items = [random.choice(100, 10, replace=False, p=rates / rates.sum()) for _ in range(150)]
    clicks = hin.HeteroGraph.from_edges({RELATION: (np.arange(1500) // 10, np.concatenate(items))})
    clicks.set_text("item", range(100), random.choice(graph.text("item")[:-1], 100))
    training, test = hin.hold_out(clicks, RELATION, ratio=0.2)
    make(epochs=0).fit(training).save(tmp_path)
    scores = hin.evaluate_links(hin.load(tmp_path), test)["scores"]
    assert scores["model"]["recall"] > 0.98 * scores["popularity"]["recall"]
    weights = dict(hin.load(tmp_path).weights_["parts"])
    assert weights.pop("popularity") > 20 * max(weights[n] for n in weights if n != "own text")
    plain = make(epochs=0, popularity_weight=0, behaviour=False).fit(training)
    cosines = plain.embeddings_["query"][:5] @ plain.embeddings_["item"].T
    np.testing.assert_allclose(plain.link_scores(RELATION).block(np.arange(5)), cosines, atol=1e-5)


@pytest.mark.parametrize(
    ("texts", "better"), [(["沙发", "杯子"], "ernie-3.0"), (["диван", "чашка"], "multilingual")]
)
def test_a_backbone_that_cannot_read_the_texts_is_refused(make, texts, better):
    graph = hin.HeteroGraph.from_edges({("q", "d"): (["red", "red"], texts)})
    with pytest.raises(hin.InputError, match=f"cannot read these texts.*{better}"):
        make(missing_text="id").fit(graph)


def test_the_source_type_is_read_as_queries_and_the_rest_as_documents(model, graph):
    if model.ernie_name.endswith("sentence_model"):
        query, document = "buy ", "cheap "
    else:
        query = document = ""
    read = model._text_graph(graph)
    assert read.inputs.strings[read.inputs.numbers[0]].as_py() == query + graph.text("query")[0]
    first_item = read.inputs.numbers[graph.offsets["item"]]
    assert read.inputs.strings[first_item].as_py() == document + graph.text("item")[0]
    tokens = model.static_inputs("mug")[0][0, 1:-1]
    assert " ".join(model.network.encoder.backbone.vocabulary[t] for t in tokens) == query + "mug"
