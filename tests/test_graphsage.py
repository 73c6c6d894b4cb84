"""GraphSage, and the parts of the link task that only it uses."""

import numpy as np
import pytest
from scipy import sparse

pytest.importorskip("paddle")

import paddle
from conftest import Interrupting, assert_same_arrays, gradients
from test_link_task import IdEncoder, groups

import pgl_hin as hin
from pgl_hin.models.graphsage.encoder import GraphEncoder
from pgl_hin.models.graphsage.fitting import Fitting
from pgl_hin.models.graphsage.neighbourhoods import Neighbourhoods
from pgl_hin.models.graphsage.settings import Architecture
from pgl_hin.nn.cpu import sampled_softmax, steps
from pgl_hin.sampling.walks import MetaPathWalks
from pgl_hin.training.link_pairs import Linking, LinkPairs
from pgl_hin.training.link_walks import walk_pairs
from pgl_hin.training.links import LinkTask

QUICK = {"embed_size": 16, "lr": 0.05, "epochs": 4, "threads": 1, "verbose": False}
BUY, VIEW = ("user", "buy", "item"), ("user", "view", "item")


def two_tastes(count=1200):
    """Users buy within their group of 20, and view the items with their own last digit."""
    random = np.random.default_rng(0)
    users = np.arange(count) % 100
    edges = {
        BUY: (users, users // 20 * 20 + random.integers(20, size=count)),
        VIEW: (users, users % 10 + 10 * random.integers(10, size=count)),
    }
    return hin.HeteroGraph.from_edges(edges, nodes={"user": range(100), "item": range(100)})


def recommended(model, relation, k=5):
    recommender = hin.Recommender(model, relation=relation)
    return recommender.recommend(range(100), k=k, keep_seen=True)[0].astype(int)


def untrained(graph, **architecture):
    targets = LinkPairs.together(graph, [Linking(relation=BUY, valid_ratio=0)], 0)
    return Fitting(Architecture(embed_size=4, **architecture), targets, {}, 0)


@pytest.mark.parametrize(("res_alpha", "input_weight"), [(None, 1), (None, None), (0.6, None)])
def test_lightgcn_is_the_published_formula(res_alpha, input_weight):
    graph = two_tastes(200)
    fitting = untrained(graph, num_layers=2, res_alpha=res_alpha, input_weight=input_weight)
    edges = graph.adjacency(("user", "item"))
    square = sparse.bmat([[None, edges], [edges.T, None]]).toarray()
    roots = square.sum(axis=1).clip(1) ** -0.5
    step, ids = roots[:, None] * square * roots, fitting.network.ids.numpy()
    expected = (input_weight or 0.1) * ids + step @ ids + step @ step @ ids
    if res_alpha:
        expected = 0.6 * ids + 0.4 * step @ (0.6 * ids + 0.4 * step @ ids)
    expected /= np.linalg.norm(expected, axis=1, keepdims=True).clip(1e-9)
    np.testing.assert_allclose(
        GraphEncoder.of(fitting.network, graph, {}).vectors(np.arange(200)), expected, 0, 1e-5
    )


@pytest.mark.parametrize("layer", ["lightgcn", "sage", "gat", "gin"])
@pytest.mark.parametrize("options", [{}, {"combine": "gatne", "res_alpha": 0.5}])
def test_sampling_every_neighbour_gives_the_whole_graphs_vectors_and_gradients(layer, options):
    graph, wanted = two_tastes(150), np.array([5, 150, 5, 0, 199])
    network = untrained(graph, layer=layer, samples=[-1, 99], **options).network
    reader = Neighbourhoods(graph, Architecture(layer=layer, samples=[-1, 99], **options))
    found, probe = [], paddle.randn([5, 4])
    for neighbourhood in (reader.whole(wanted), reader.sampled(wanted, 0)):
        vectors = network(neighbourhood, None, 0)
        found.append({"vectors": vectors.numpy()} | gradients(network, (vectors * probe).sum()))
    assert_same_arrays(*found)


def test_sampled_messages_are_the_whole_graphs_on_average():
    graph, wanted = two_tastes(500), np.arange(3)
    reader = Neighbourhoods(graph, Architecture(samples=[2]))
    total = np.zeros((3, 200))
    for seed in range(200):
        drawn = reader.sampled(wanted, seed)
        assert drawn.layers[0][0].matrix.nnz <= 3 * 2 * 2
        total[:, drawn.nodes] += drawn.layers[0][0].matrix.toarray() / 200
    np.testing.assert_allclose(total, reader.whole(wanted).layers[0][0].matrix[:3].toarray(), 0.3)


@pytest.mark.parametrize(
    ("dst", "most", "drawn"), [("item", 50, 0), ("user", 60, 2), ("item", None, 1)]
)
def test_the_fused_softmax_is_the_plain_one(dst, most, drawn, monkeypatch):
    monkeypatch.setattr(sampled_softmax, "_ROWS_PER_TASK", 100)
    monkeypatch.setattr(sampled_softmax, "_LOGITS_IN_CACHE", 1)
    pairs = LinkPairs(groups(dst, True), Linking(neg_num=drawn, temperature=0.05), 0)
    task = LinkTask(IdEncoder(pairs.graph), pairs, batch_size=250, seed=0, most_negatives=most)
    found = []
    for fused in (True, False):
        monkeypatch.setattr(steps, "applies_to", lambda _, fused=fused: fused)
        loss = task.loss(0, 0)
        found.append({"loss": loss.numpy()} | gradients(task.network, 100 * loss))
    assert_same_arrays(*found, 1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"layer": "sage", "samples": [5]},
        {"layer": "gat"},
        {"layer": "gin"},
        {"meta_path": "user-buy-item-buy-user", "walk_times": 3},
        {"loss_type": "hinge", "margin": 0.5},
    ],
    ids=str,
)
def test_each_layer_and_way_of_training_finds_the_groups(options):
    training, test = hin.hold_out(two_tastes(), BUY, ratio=0.2)
    model = hin.GraphSage(relation=BUY, **QUICK | {"epochs": 8} | options).fit(training)
    scores = hin.evaluate_links(model, test, k=15)["scores"]
    assert scores["model"]["recall"] > 0.7 > 2 * scores["popularity"]["recall"]


@pytest.mark.parametrize("meta_path", [None, "user-buy-item-buy-user; user-view-item-view-user"])
def test_gatne_scores_each_relation_by_its_own_vectors_also_when_loaded(meta_path, tmp_path):
    options = {"combine": "gatne", "meta_path": meta_path, "walk_times": 2, "epochs": 12}
    model = hin.GraphSage(**QUICK | options).fit(two_tastes())
    model.save(tmp_path)
    users, loaded = np.arange(100)[:, None], hin.load(tmp_path)
    assert (recommended(loaded, BUY) // 20 == users // 20).mean() > 0.9
    assert (recommended(loaded, VIEW) % 10 == users % 10).mean() > 0.9
    for relation in (BUY, VIEW, ("user", "item"), ("item", "user")):
        np.testing.assert_array_equal(recommended(loaded, relation), recommended(model, relation))


def test_features_place_an_item_without_edges_and_nothing_else_does():
    graph = two_tastes()
    graph.set_attribute("item", range(101), [*np.arange(100) // 20, 3], "shelf")
    graph.add_nodes("item", ["bare"])
    model = hin.GraphSage(relation=BUY, **QUICK).fit(graph)
    assert set(model.most_similar([100], 5, "item")[0].astype(int).ravel() // 20) == {3}
    assert model.reached_["item"][-2:].tolist() == [True, False]
    blind = hin.GraphSage(layer="gin", relation=BUY, attributes=[], **QUICK).fit(graph)
    assert not blind.reached_["item"][-2:].any()
    assert not blind.vectors("item")[-2:].any()


def test_what_was_viewed_is_recommended_where_purchases_follow_views(tmp_path):
    views = np.random.default_rng(0).integers(200, size=(2, 3000))
    graph = hin.HeteroGraph.from_edges({BUY: tuple(views[:, :900]), VIEW: tuple(views)})
    training, test = hin.hold_out(graph, BUY, ratio=0.2)
    hin.GraphSage(relation=BUY, **QUICK).fit(training).save(tmp_path)
    assert hin.evaluate_links(hin.load(tmp_path), test, 25)["scores"]["model"]["recall"] == 1
    plain = hin.GraphSage(relation=BUY, use_other_links=False, **QUICK).fit(training)
    assert hin.evaluate_links(plain, test, 25)["scores"]["model"]["recall"] < 0.9


@pytest.mark.parametrize("options", [{}, {"layer": "sage", "combine": "gatne"}])
def test_a_loaded_model_serves_a_reordered_graph_and_a_new_user(options, tmp_path):
    def shop(edges, order):
        graph = hin.HeteroGraph.from_edges(edges, nodes={"item": order, "user": order})
        graph.set_features("item", range(100), np.arange(100)[:, None] // 20)
        return graph

    edges = {key: two_tastes().adjacency(key).nonzero() for key in (BUY, VIEW)}
    hin.GraphSage(relation=BUY, **QUICK | options).fit(shop(edges, range(100))).save(tmp_path)
    model, backwards = hin.load(tmp_path), range(99, -1, -1)
    same = model.applied_to(shop(dict(reversed(edges.items())), backwards))
    assert_same_arrays({t: v[::-1] for t, v in same.embeddings_.items()}, model.embeddings_)
    edges[BUY] = np.hstack([edges[BUY], [[100] * 4, [41, 45, 50, 58]]]).T
    items = hin.Recommender(model.applied_to(shop(edges, backwards))).recommend([100], k=3)[0]
    assert set(items.astype(int).ravel() // 20) == {2}
    with pytest.raises(hin.InputError, match="view"):
        model.applied_to(shop({BUY: edges[BUY]}, backwards))


def test_defaults_keep_up_with_popularity_where_nothing_else_matters():
    random = np.random.default_rng(0)
    edges = random.integers(300, size=3000), (300 * random.random(3000) ** 3).astype(int)
    graph = hin.HeteroGraph.from_edges({("user", "item"): edges}, symmetry=False)
    training, test = hin.hold_out(graph, ("user", "item"), ratio=0.3)
    scores = hin.evaluate_links(
        hin.GraphSage(embed_size=16, verbose=False).fit(training), test, 20
    )["scores"]
    assert scores["model"]["ndcg"] > 0.95 * scores["popularity"]["ndcg"]


def test_the_unit_of_the_weights_does_not_matter_and_zero_is_no_edge():
    random = np.random.default_rng(0)
    pairs, weights = random.integers(30, size=(2, 200)), random.integers(4, size=200)
    ids, some = {"a": range(30), "b": range(30)}, weights > 0
    found = []
    for edges in ((*pairs, weights), (*pairs[:, some], 1e6 * weights[some])):
        graph = hin.HeteroGraph.from_edges({("a", "b"): edges}, nodes=ids)
        found.append(hin.GraphSage(**QUICK).fit(graph).embeddings_)
    assert_same_arrays(*found)


def test_no_training_pair_or_message_holds_a_validation_pair():
    edges = np.random.default_rng(0).integers(40, size=(2, 600))
    graph = hin.HeteroGraph.from_edges({BUY: tuple(edges), VIEW: tuple(edges[:, 50:])})
    targets = LinkPairs.together(
        graph, [Linking(relation=r, valid_ratio=0.1) for r in (BUY, VIEW)], 0
    )
    held = {tuple(pair) for pairs in targets for pair in pairs.valid}
    assert len(held) > 80
    for pairs in targets:
        assert not held & set(map(tuple, pairs.train))
        assert not held & set(zip(*pairs.graph.adjacency(("user", "item")).nonzero(), strict=True))


def test_walk_pairs_are_those_within_the_window_and_pass_over_dead_ends():
    edges = {("a", "b"): ([0, 1, 2], [0, 1, 2]), ("b", "a"): ([0, 1], [1, 2])}
    graph = hin.HeteroGraph.from_edges(edges, symmetry=False)
    targets = LinkPairs.together(graph, [Linking(relation=("a", "b"))], 0)
    found = {}
    for _, pairs in walk_pairs(targets, MetaPathWalks("a-b-a", walk_len=4, walk_times=20), 2):
        drawn = pairs.examples(np.arange(len(pairs.train)), np.random.default_rng(0))
        found[pairs.relation] = set(map(tuple, drawn.tolist()))
    onward = {(0, 1), (1, 2)}
    same = {(0, 0), (1, 1), (2, 2)}
    assert found == {("a", "b"): same, ("a", "a"): onward, ("b", "a"): onward, ("b", "b"): onward}


def test_a_resumed_run_ends_where_an_unbroken_one_does(tmp_path):
    options = QUICK | {"layer": "sage", "samples": [3], "combine": "gatne", "epochs": 2}
    options |= {"meta_path": "user-item-user", "walk_times": 2, "win_size": 1}
    graph = two_tastes()
    with pytest.raises(KeyboardInterrupt):
        hin.GraphSage(**options).fit(graph, Interrupting(tmp_path / "state", 5))
    resumed = hin.GraphSage(**options).fit(graph, hin.Checkpoints(tmp_path / "state", resume=True))
    unbroken = hin.GraphSage(**options).fit(graph)
    assert resumed.history_ == unbroken.history_
    np.testing.assert_array_equal(resumed.relation_vectors_, unbroken.relation_vectors_)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"samples": [{"buys": 3}]}, "Did you mean 'buy'"),
        ({"samples": [3], "num_layers": 2}, "leave out num_layers"),
        ({"relation": ("user", "shop")}, "unknown relation"),
        ({"attributes": "colour"}, "unknown attribute"),
        ({"meta_path": "user-item"}, "must end at the type where it starts"),
        ({"in_batch_negatives": False}, "no negatives"),
    ],
)
def test_slips_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        hin.GraphSage(**QUICK | options).fit(two_tastes(100))


def test_an_update_takes_the_given_negatives_for_a_known_behaviour(write, tmp_path):
    log = write("log.csv", "user,item,event\nann,tea,buy\nbo,cup,buy\nbo,tea,skip\n")
    edges = {"src": "user", "dst": "item", "path": log, "relation_column": "event"}
    model = {"name": "graphsage", "negative_relation": "skip", "epochs": 1}
    hin.train({"graph": {"edges": [edges]}, "model": model, "save_dir": tmp_path / "run"})
    today = write("today.csv", "user,item,event\nann,cup,skip\ncy,tea,buy\n")
    assert hin.update(tmp_path / "run", edges=today).model.graph_.num_edges() == 3
    assert hin.update(tmp_path / "run", graph=True).model.graph_.num_edges() == 2
