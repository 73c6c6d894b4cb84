"""The link task, with an encoder that has nothing but a vector for each node."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

pytest.importorskip("paddle")

import paddle
from scipy import sparse

import pgl_hin as hin
from pgl_hin.nn.functional import normalize
from pgl_hin.training import link_validation
from pgl_hin.training.link_pairs import Linking, LinkPairs, log_popularity
from pgl_hin.training.links import LinkTask
from pgl_hin.training.loop import Loop, Stage
from pgl_hin.training.settings import Training


class IdEncoder:
    def __init__(self, graph):
        paddle.seed(0)
        self.network = paddle.nn.Embedding(graph.num_nodes(), 8)

    def training_vectors(self, batch, part):
        return normalize(self.network(paddle.to_tensor(batch.nodes[part].ravel())))

    def vectors(self, nodes):
        return normalize(self.network(paddle.to_tensor(nodes))).numpy()


def task_for(graph, **linking):
    pairs, encoder = LinkPairs(graph, Linking(**linking), 0), IdEncoder(graph)
    return LinkTask(encoder, pairs, batch_size=256, seed=0), pairs, encoder


def best_validation(task):
    training = Training(verbose=False, device="cpu")
    loop = Loop(task, training, [(task.network.parameters(), 0.05)], [Stage("Training", 12)])
    return max(loop.run(None, {})["validation"])


def groups(dst, within):
    """200 users with 10 edges each, to their own group of 20 or to any of 200."""
    users, random = np.arange(2000) // 10, np.random.default_rng(0)
    own = users // 20 * 20 + random.integers(20, size=2000)
    items = own if within else random.integers(200, size=2000)
    return hin.HeteroGraph.from_edges({("user", dst): (users, items)})


@pytest.mark.parametrize(
    ("dst", "linking"),
    [
        ("item", {}),
        ("user", {}),
        ("item", {"loss_type": "hinge", "margin": 0.5, "neg_num": 5, "in_batch_negatives": False}),
    ],
)
def test_id_vectors_learn_the_groups_and_nothing_from_noise(dst, linking):
    assert best_validation(task_for(groups(dst, True), **linking)[0]) > 0.38
    assert best_validation(task_for(groups(dst, False), **linking)[0]) < 0.17


@pytest.mark.parametrize("loss_type", ["softmax", "hinge"])
def test_the_loss_follows_its_definition_and_spares_true_partners(loss_type):
    clicks = [0, 1, 2, 3, 4, 5, 0, 1, 2], [0, 0, 0, 0, 0, 0, 1, 2, 3]
    graph = hin.HeteroGraph.from_edges({("q", "d"): clicks})
    task, _, encoder = task_for(graph, loss_type=loss_type, neg_num=2, margin=0.5)
    sources, items = np.split(encoder.vectors(np.arange(10)), [6])
    counts = np.array([6, 1, 1, 1])
    shape = counts.mean() ** 2 / (counts.var() - counts.mean())
    drawn = counts / counts.sum() + 2 * counts**0.5 / (counts**0.5).sum()
    nodes, terms = task.batch(0, 0).nodes, []
    for q, d in nodes[:, :2] - [0, 6]:
        rivals = [n for n in nodes[:, 1:].ravel() - 6 if (q, n) not in zip(*clicks, strict=True)]
        cosines = items @ sources[q]
        if loss_type == "softmax":
            odds = np.exp(cosines / 0.1) * (counts + shape) / drawn
            terms.append(np.log1p(odds[rivals].sum() / odds[d]))
        else:
            terms += [max(0, 0.5 - cosines[d] + cosines[n]) for n in rivals]
    assert float(task.loss(0, 0)) == pytest.approx(np.mean(terms), rel=1e-4)


@pytest.mark.parametrize("most_rivals", [10_000, 30])
def test_validation_is_the_ndcg_among_unseen_destinations(most_rivals, monkeypatch):
    monkeypatch.setattr(link_validation, "_MOST_RIVALS", most_rivals)
    task, pairs, encoder = task_for(groups("item", True), popularity_weight=0)
    users, items = np.split(encoder.vectors(np.arange(pairs.graph.num_nodes())), [200])
    sample, gains = set(np.random.default_rng(0).permutation(len(items))[:most_rivals]), []
    for user in np.unique(pairs.valid[:, 0]):
        true = set(pairs.valid[pairs.valid[:, 0] == user, 1])
        unseen = (sample | true) - set(pairs.train[pairs.train[:, 0] == user, 1])
        ranked = sorted(unseen, key=lambda item, user=user: -items[item] @ users[user])[:100]
        found = sum(1 / np.log2(rank + 2) for rank, item in enumerate(ranked) if item in true)
        gains.append(found / sum(1 / np.log2(rank + 2) for rank in range(len(true))))
    assert task.validate() == pytest.approx(np.mean(gains))


@given(st.booleans(), st.booleans(), st.booleans(), st.sampled_from([0.2, 1]), st.integers(0, 9))
def test_no_relation_joins_a_validation_pair(same_type, symmetry, backwards, overlap, seed):
    random, dst = np.random.default_rng(seed), "a" if same_type else "b"
    edges = random.integers(40, size=(2, 150))
    other = np.hstack([edges[:, : int(overlap * 150)], random.integers(40, size=(2, 300))])
    key = (dst, "other", "a") if backwards else ("a", "other", dst)
    relations = {("a", "own", dst): tuple(edges), key: tuple(other[::-1] if backwards else other)}
    graph = hin.HeteroGraph.from_edges(relations, symmetry=symmetry)
    pairs = LinkPairs(graph, Linking(relation=("a", "own", dst), valid_ratio=0.3), seed)
    assert len(pairs.valid) >= 20
    for (src, _, _), relation in pairs.graph.relations.items():
        matrix = relation.matrix.toarray() if src == "a" else relation.matrix.toarray().T
        assert not (matrix + matrix.T if same_type else matrix)[tuple(pairs.valid.T)].any()
    assert not pairs.edges.toarray()[tuple(pairs.valid.T)].any()


def funnel(distinct_times):
    """2,000 views, of which every other one is followed at once by its purchase."""
    users, items = np.random.default_rng(0).integers(200, size=(2, 2000))
    times = np.arange(2000) * distinct_times // 2000
    views = users, items, None, {"time": times}
    buys = users[::2], items[::2], None, {"time": times[::2] + 0.1}
    return hin.HeteroGraph.from_edges({("u", "view", "i"): views, ("u", "buy", "i"): buys})


@pytest.mark.parametrize("names", [["buy"], ["view", "buy"]])
@pytest.mark.parametrize("distinct_times", [2000, 2])
def test_no_view_gives_a_validation_purchase_away(names, distinct_times):
    linkings = [Linking(relation=("u", name, "i")) for name in names]
    pairs = LinkPairs.together(funnel(distinct_times), linkings, 0)[-1]
    views = pairs.graph.adjacency(("u", "view", "i"))
    assert len(pairs.valid) > 40
    assert views[tuple(pairs.valid.T)].mean() < 0.1
    assert views.sum() > 1700
    if distinct_times > 2:
        assert pairs.graph.relations["u", "view", "i"].features["time"].max() < 1910


def test_a_given_negative_is_used_and_is_no_edge_of_the_graph():
    edges = {("q", "click", "d"): ([0, 1, 2], [0, 1, 2]), ("q", "skip", "d"): ([0, 1], [2, 0])}
    pairs = LinkPairs(hin.HeteroGraph.from_edges(edges), Linking(negative_relation="skip"), 0)
    assert list(pairs.graph.relations) == [("q", "click", "d")]
    assert pairs.examples(np.arange(2), np.random.default_rng(0)).tolist() == [[0, 0, 2], [1, 1, 0]]


def test_an_item_without_edges_is_as_popular_as_an_average_one():
    edges = sparse.csr_array(np.arange(8)[:, None] < [8, 3, 1, 0])
    popular, average, rare, new = log_popularity(edges)
    assert popular > average == new > rare
