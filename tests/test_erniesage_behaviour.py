"""ERNIESage's joined score, its frozen stage, and users' own vectors."""

import numpy as np
import paddle
import pytest
from conftest import assert_same_arrays
from scipy.optimize import approx_fprime

import pgl_hin as hin
from pgl_hin.io.generate import shop
from pgl_hin.models.erniesage import weighing
from pgl_hin.models.erniesage.blend import BLOCKS
from pgl_hin.nn import TextEncoder
from pgl_hin.training.link_pairs import Linking, LinkPairs
from pgl_hin.training.links import LinkTask

RELATION = ("user", "item")
USERS, ITEMS, TOPICS, NEW = 240, 320, 8, 32
SMALL = {"hidden_size": 16, "frozen_epochs": 1, "verbose": False, "threads": 1}


@pytest.fixture(scope="module")
def clicks():
    """A user keeps to two topics, and to one of two cliques. Vectors tell only an item's topic.

    The last items have no edge.
    """
    random, items = np.random.default_rng(0), np.arange(ITEMS - NEW)
    liked = [
        random.choice(items[(items % 4 == user % 4) & (items // 8 % 2 == user // 4 % 2)], 14, False)
        for user in range(USERS)
    ]
    edges = {RELATION: (np.repeat(np.arange(USERS), 14), np.concatenate(liked))}
    graph = hin.HeteroGraph.from_edges(edges, nodes={"user": range(USERS), "item": range(ITEMS)})
    vectors = np.eye(12)[np.arange(ITEMS) % TOPICS] + random.normal(size=(ITEMS, 12)) / 10
    graph.set_features("item", range(ITEMS), vectors)
    return graph


@pytest.fixture(scope="module")
def model(clicks):
    return hin.ERNIESage(text_vectors="feat", **SMALL).fit(clicks)


def test_behaviour_tells_what_vectors_cannot_and_new_items_still_find_their_users(model):
    users, recommender = np.arange(USERS)[:, None], hin.Recommender(model)
    known = recommender.recommend(k=10, candidates=range(ITEMS - NEW)).rows
    assert np.mean((known % 4 == users % 4) & (known // 8 % 2 == users // 4 % 2)) > 0.95
    new = recommender.recommend(k=5, candidates=range(ITEMS - NEW, ITEMS)).rows
    assert np.mean(new % 4 == users % 4) > 0.95
    # Half of a topic's new items may suit a user, so they belong before all other topics' items.
    assert np.mean(recommender.recommend(k=30).rows >= ITEMS - NEW) > 0.15
    visitor = recommender.for_history([[1, 5, 17]], k=10, candidates=range(ITEMS - NEW)).rows
    assert ((visitor % 4 == 1) & (visitor // 8 % 2 == 0)).all()


def test_reasons_add_up_and_a_saved_model_gives_the_same_scores(model, tmp_path):
    model.save(tmp_path)
    recommender = hin.Recommender(hin.load(tmp_path))
    for item in (4, 6, ITEMS - 4):
        score = model.link_scores(RELATION).block(np.array([0]))[0, item]
        explained = recommender.explain(0, item, k=100)
        assert explained.score == pytest.approx(score, abs=1e-5)
        assert sum(reason.score for reason in explained.reasons) == pytest.approx(score, abs=1e-4)
    with pytest.raises(hin.InputError, match="cannot read text"):
        model.embed_text("a mug")


def test_an_update_follows_new_edges_and_nodes_that_left(model, clicks):
    rows, columns = clicks.adjacency(RELATION).nonzero()
    kept = (rows != 0) & (columns != 0)
    edges = np.r_[rows[kept], [USERS] * 3], np.r_[columns[kept], [2, 6, 18]]
    newer = hin.HeteroGraph.from_edges({RELATION: edges})
    newer.set_features("item", range(1, ITEMS + 1), clicks.features("item")[[*range(1, ITEMS), 2]])
    recommender = hin.Recommender(model.applied_to(newer))
    found = recommender.recommend([USERS], k=10).ids.astype(int)
    assert (found % 4 == 2).all()
    assert recommender.score([1, 2, 3], [ITEMS] * 3).argmax() == 1
    unchanged, everyone = model.applied_to(clicks), np.arange(USERS)
    before, after = (m.link_scores(RELATION).block(everyone) for m in (model, unchanged))
    np.testing.assert_allclose(after, before, atol=1e-5)


def test_own_vectors_are_checked(clicks):
    with pytest.raises(hin.InputError, match=r"text_vectors.*'feet'.*feat"):
        hin.ERNIESage(text_vectors="feet").fit(clicks)
    graph = clicks.copy()
    graph.set_features("user", [0], [[1.0, 2.0]])
    with pytest.raises(hin.InputError, match="columns instead of"):
        hin.ERNIESage(text_vectors="feat").fit(graph)
    with pytest.raises(ValueError, match="leave out"):
        hin.ERNIESage("edge", text_vectors="feat")


def test_withheld_destinations_leave_every_relation_between_the_types(clicks):
    ends = clicks.adjacency(RELATION).nonzero()
    graph = hin.HeteroGraph.from_edges({("user", name, "item"): ends for name in ("buy", "view")})
    pairs = LinkPairs(graph, Linking(relation=("user", "buy", "item")), 0)
    pairs.withhold_destinations(0)
    withheld = np.unique(pairs.withheld[:, 1])
    assert len(withheld) == (ITEMS - NEW) // 20
    assert not pairs.graph.adjacency(RELATION)[:, withheld].nnz
    assert len(pairs.train) + len(pairs.valid) + len(pairs.withheld) == len(ends[0])


@pytest.mark.parametrize("aggregator", ["sqrt", "sum", "mean"])
def test_sums_taken_at_once_equal_those_of_the_sampler(clicks, aggregator):
    """The sampler is known to hide the predicted edge, here in both of two relations."""
    users, items = clicks.adjacency(RELATION).nonzero()
    edges = {
        ("user", "buy", "item"): (users, items),
        ("user", "view", "item"): (users[::2], items[::2]),
    }
    graph = hin.HeteroGraph.from_edges(edges)
    for node_type, count in (("user", USERS // 2), ("item", ITEMS)):
        graph.set_features(node_type, range(count), clicks.features("item")[:count])
    settings = SMALL | {"frozen_epochs": 0, "behaviour": False, "relation": "user-buy-item"}
    model = hin.ERNIESage(text_vectors="feat", aggregator=aggregator, **settings).fit(graph)
    at_once, sampled = model._text_graph(graph), model._text_graph(graph)
    sampled._totals = None
    pairs = LinkPairs(graph, Linking(relation="user-buy-item", neg_num=1, valid_ratio=0), 0)
    batch = LinkTask(at_once, pairs, batch_size=200, seed=0).batch(0, 0)
    ours, theirs = (
        each.training_vectors(batch, slice(None)).numpy() for each in (at_once, sampled)
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-4)
    assert_same_arrays(model.embeddings_, sampled.embed_all(list(model.embeddings_)), 1e-4)


def test_the_gradient_of_the_rank_loss_matches_finite_differences():
    random, blocks = np.random.default_rng(0), dict(zip("abcd", [*BLOCKS, BLOCKS[1]], strict=True))
    comparisons = weighing._Comparisons(
        random.normal(size=(40, 9, 4)) / 10,
        random.random((40, 9)) < 0.3,
        random.random((40, 8)) * 9,
    )
    loss = weighing._RankLoss(comparisons, np.full(40, 1 / 40), blocks)
    point, usual = random.random((2, 8))
    expected = approx_fprime(point, lambda each: loss(each, usual)[0], 1e-3)
    np.testing.assert_allclose(loss(point, usual)[1], expected, atol=2e-3)


def test_a_second_run_reads_no_text_again(small_ernie, monkeypatch):
    graph, read, original = shop(queries=40), [], hin.TextVectors._read
    graph.set_text("item", [0], ["red red red mug mug"])
    monkeypatch.setattr(
        hin.TextVectors,
        "_read",
        lambda self, texts, *a: read.extend(texts) or original(self, texts, *a),
    )
    settings = SMALL | {"ernie_name": small_ernie, "epochs": 0}
    first = hin.ERNIESage(**settings).fit(graph)
    assert read.count("red red red mug mug") == 1
    read.clear()
    assert_same_arrays(hin.ERNIESage(**settings).fit(graph).embeddings_, first.embeddings_)
    assert not read
    hin.ERNIESage(text_cache=False, **settings).fit(graph)
    assert len(read) == len(set(read)) > 100


def test_the_classifier_learns_from_links_that_no_vector_explains(clicks, tmp_path):
    cliques = {item: item // 8 % 2 for item in range(ITEMS - NEW)}
    model = hin.ERNIESageClassifier(text_vectors="feat", test_ratio=0.3, **SMALL)
    model.fit(clicks, labels={"item": cliques}).save(tmp_path)
    assert model.path_share_ > 0.5
    assert_same_arrays(model._paths.roles_, model.roles_, 0)
    loaded = hin.load(tmp_path)
    assert hin.evaluate(loaded, baselines=False)["item"]["micro_f1"] > 0.95
    assert_same_arrays(loaded.applied_to(clicks).probabilities_, model.probabilities_, 1e-4)


def test_a_device_with_little_memory_computes_the_same_gradients(small_ernie, monkeypatch):
    """This is the path of a GPU: Paddle's own layers, in buckets that are computed again."""
    encoder = TextEncoder.from_pretrained(small_ernie, "mean", tune_layers=1)
    encoder.fused, reads = False, []
    encoder.register_forward_pre_hook(lambda _, inputs: reads.append(inputs[0].size))
    texts = encoder.backbone.tokenize(shop().text("query")[:60], 12)

    def gradients(memory, training):
        monkeypatch.setattr("pgl_hin.nn.text_encoder.free_memory", lambda: memory)
        encoder.train() if training else encoder.eval()
        encoder.clear_gradients()
        reads.clear()
        paddle.seed(0)
        encoder.encode(texts, np.arange(60)[:, None]).sin().sum().backward()
        return {p.name: p.grad.numpy() for p in encoder.parameters() if not p.stop_gradient}

    assert_same_arrays(gradients(1 << 40, False), gradients(1 << 20, False), 1e-3)
    assert max(reads) < 100
    # The second pass must draw the same dropout masks as the first.
    recomputed, passes = gradients(1 << 20, True), len(reads)
    monkeypatch.setattr(encoder, "_recomputed", lambda matrices: encoder(*matrices))
    assert_same_arrays(gradients(1 << 20, True), recomputed, 1e-4)
    assert passes > len(reads) > 3
