"""Skip-gram's defaults on awkward data: small, directed, two-sided, or with a useless column."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from conftest import edge_weights
from hypothesis import given, settings
from hypothesis import strategies as st

import pgl_hin as hin
from pgl_hin.graph.joining import joined

GROUPS, USERS, ITEMS = 4, 200, 80
SMALL = {"embed_size": 16}
Graph = hin.HeteroGraph.from_edges


def purchases(each=8, noise=0.0, seed=0):
    """Users and items, most of which are in the same group. The group is the id modulo 4."""
    random, users = np.random.default_rng(seed), np.repeat(np.arange(USERS), each)
    items = random.integers(ITEMS // GROUPS, size=len(users)) * GROUPS + users % GROUPS
    strays = random.random(len(users)) < noise
    return users, np.where(strays, random.integers(ITEMS, size=len(users)), items)


def precision(model, node_type, groups=GROUPS):
    """The share of similar nodes that are in the query's group."""
    ids = model.graph_.ids(node_type)
    similar = model.most_similar(ids, k=5, node_type=node_type)[0].astype(int)
    return (similar % groups == ids.astype(int)[:, None] % groups).mean()


def test_a_small_corpus_gets_enough_passes_unless_told_otherwise(write):
    sessions = purchases(each=3)[1].reshape(-1, 3)
    path = write("sessions.txt", "\n".join(" ".join(map(str, items)) for items in sessions))
    assert precision(hin.CorpusSkipGram(path, **SMALL).fit(), "node") > 0.9
    once = hin.CorpusSkipGram(path, epochs=1, **SMALL).fit()
    assert once.training_summary()["tokens"] == sessions.size


def test_walks_that_end_early_get_enough_passes():
    """Only one item in five has a tag, so most walks end at their second node."""
    tagged = np.arange(0, ITEMS, 5)
    graph = Graph({("user", "item"): purchases(), ("item", "tag"): (tagged, tagged % GROUPS)})
    model = hin.MetaPath2Vec("user-item-tag-item-user", **SMALL).fit(graph)
    assert precision(model, "user") > 0.9


class TestDirected:
    @pytest.fixture
    def citations(self):
        """Each paper cites three earlier ones of its group."""
        citing = np.repeat(np.arange(GROUPS, 400), 3)
        cited = np.random.default_rng(0).integers(citing // GROUPS) * GROUPS + citing % GROUPS
        return Graph({("paper", "paper"): (citing, cited)}, symmetry=False)

    @pytest.mark.parametrize("kind", [hin.DeepWalk, hin.Node2Vec, hin.LINE, hin.PTE])
    def test_users_that_point_to_items(self, kind):
        model = kind(**SMALL).fit(Graph({("user", "item"): purchases()}, symmetry=False))
        assert min(precision(model, "user"), precision(model, "item")) > 0.9
        items = hin.Recommender(model, relation=("user", "item")).recommend(range(USERS), k=3)[0]
        assert (np.array(items, int) % GROUPS == np.arange(USERS)[:, None] % GROUPS).mean() > 0.8

    @pytest.mark.parametrize("make", [hin.DeepWalk, lambda **k: hin.MetaPath2Vec("p2p", **k)])
    def test_a_graph_without_cycles(self, make, citations, capsys):
        model = make(**SMALL).fit(citations)
        assert precision(model, "paper") > 0.95
        assert "both ways" in capsys.readouterr().err
        assert not any(relation.symmetry for relation in model.graph_.relations.values())

    def test_the_direction_is_kept_where_it_reaches_all_nodes_or_is_asked_for(self, citations):
        ring = Graph({("n", "n"): (range(30), [*range(1, 30), 0])}, symmetry=False)
        walks = hin.DeepWalk().walker(ring).all_walks()
        assert (np.diff(walks) % 30 == 1).all()
        walks = hin.DeepWalk(directed=True).walker(citations).all_walks()
        assert np.array_equal(walks, hin.walk(citations))

    def test_a_path_against_the_direction_is_refused_unless_that_is_allowed(self):
        graph = Graph({("user", "item"): purchases()}, symmetry=False)
        with pytest.raises(hin.InputError, match="only leads from user to item"):
            hin.MetaPath2Vec("user-item-user").fit(graph)
        model = hin.MetaPath2Vec("user-item-user", directed=False, **SMALL).fit(graph)
        assert precision(model, "user") > 0.9


class TestTwoSides:
    @pytest.mark.parametrize("make", [hin.LINE, hin.PTE, lambda **k: hin.DeepWalk(win_size=1, **k)])
    def test_the_sides_of_one_type_stay_apart(self, make):
        users, items = purchases()
        graph = Graph({("node", "node"): (2 * users, 2 * items + 1)})
        assert precision(make(**SMALL).fit(graph), "node", groups=2) > 0.95

    def test_linked_nodes_of_two_types_stay_close(self):
        graph = Graph({("user", "item"): purchases()}, nodes={"item": range(ITEMS)})
        model = hin.PTE(**SMALL).fit(graph)
        assert set(model.rotated_) == {"user", "item"}
        nearest = model.similarity_scores("user", "item").block(np.arange(USERS)).argmax(axis=1)
        assert (nearest % GROUPS == np.arange(USERS) % GROUPS).mean() > 0.9

    def test_a_warm_start_keeps_the_rotation(self, tmp_path):
        graph = Graph({("user", "item"): purchases()})
        old = hin.DeepWalk(win_size=1, **SMALL).fit(graph)
        old.save(tmp_path)
        new = hin.DeepWalk(win_size=1, warm_start_from=tmp_path, **SMALL).fit(graph)
        for node_type in graph.nodes:
            np.testing.assert_allclose(new.vectors(node_type), old.vectors(node_type), atol=1e-5)


@pytest.mark.parametrize("values", [2, 12, 80])
def test_an_attribute_counts_as_much_as_it_agrees_with_the_graph(values):
    graph = Graph({("user", "item"): purchases(each=5, noise=0.4)})
    noise = np.random.default_rng(1).integers(values, size=USERS)
    graph.set_attribute("user", range(USERS), noise, "noise")
    options = {"meta_path": "user-item-user", "walk_times": 5, **SMALL}
    without = precision(hin.MetaPath2Vec(**options).fit(graph), "user")
    assert precision(hin.AttrHIN2Vec(attr_size=8, **options).fit(graph), "user") > without - 0.04
    graph.set_attribute("user", range(USERS), np.arange(USERS) % GROUPS, "group")
    assert precision(hin.AttrHIN2Vec(attr_size=8, **options).fit(graph), "user") > without + 0.1


@pytest.mark.parametrize(
    "model",
    [
        hin.DeepWalk(),
        hin.Node2Vec(p=2),
        hin.MetaPath2Vec("user-item-user"),
        hin.LINE(),
        hin.PTE(),
        hin.NetMF(),
    ],
    ids=lambda model: model.name,
)
def test_zero_weights_are_named_as_the_cause(model):
    with pytest.raises(hin.InputError, match="weight zero"):
        model.fit(Graph({("user", "item"): ([0, 1], [0, 0], [0, 0])}))


@pytest.mark.parametrize("options", [{}, {"hierarchical_softmax": True}])
def test_a_link_score_knows_which_items_its_relation_leads_to(options):
    """All items are viewed, but only the first half are ever bought."""
    users, items = purchases(each=3, seed=1)
    bought = users, items % (ITEMS // 2)
    graph = Graph({("user", "view", "item"): purchases(each=20), ("user", "buy", "item"): bought})
    model = hin.MetaPath2Vec("user-item-user", walk_times=10, **options, **SMALL).fit(graph)
    best = {
        name: model.link_scores(("user", name, "item")).block(np.arange(USERS)).argmax(axis=1)
        for name in ("buy", "view")
    }
    for_sale = graph.ids("item").astype(int) < ITEMS // 2
    assert for_sale[best["buy"]].all()
    assert for_sale[best["view"]].mean() < 0.8


class TestJoining:
    events = st.lists(st.tuples(*[st.integers(0, 2)] * 3), min_size=1, max_size=8)

    @staticmethod
    def timed(events):
        users, items, times = map(np.array, zip(*events, strict=True))
        features = {"time": times, "price": np.column_stack([users, items, times])}
        return Graph({("user", "item"): (users, items, None, features)})

    @settings(max_examples=30)
    @given(events, events)
    def test_every_event_is_kept_once_with_its_features(self, new, old):
        union = joined(self.timed(new), self.timed(old))[0]
        (relation,) = union.relations.values()
        edges = relation.matrix.tocoo()
        ends = union.ids("user")[edges.row].astype(int), union.ids("item")[edges.col].astype(int)
        found = np.column_stack([*ends, relation.features["time"]])
        assert Counter(map(tuple, found.tolist())) == Counter(new) | Counter(old)
        assert np.array_equal(found, relation.features["price"])

    def test_edges_without_times_take_none_away(self):
        old = Graph({("u", "i"): ([0, 0, 1], [0, 0, 0], [1, 2, 4], {"time": [5, 6, 7]})})
        earlier = hin.DeepWalk(embed_size=4).fit(old)
        update = hin.DeepWalk(embed_size=4, warm_start_from=earlier)
        for weights, expected in ((None, [3, 4, 1]), ([9, 8], [9, 4, 8])):
            graph = update.fit(Graph({("u", "i"): ([0, 2], [0, 0], weights)})).graph_
            times = graph.relations["u", "u2i", "i"].features["time"]
            np.testing.assert_array_equal(np.sort(times), [5, 6, 7, np.nan])
            assert [edge_weights(graph, ("u", "i"))[user, "0"] for user in "012"] == expected


@pytest.mark.parametrize(
    "model",
    [
        hin.AttrHIN2Vec("user-item-user", walk_times=2, attr_size=4, **SMALL),
        hin.DeepWalk(hierarchical_softmax=True, walk_times=2, **SMALL),
        hin.LINE(samples=20_000, **SMALL),
        hin.NetMF(**SMALL),
    ],
    ids=lambda model: model.name,
)
def test_queries_from_many_threads_get_their_serial_answers(model, tmp_path):
    graph = Graph({("user", "item"): purchases()})
    graph.set_attribute("user", range(USERS), np.arange(USERS) % GROUPS, "group")
    model.fit(graph).save(tmp_path)

    def answers(asked, user):
        found = [
            asked.most_similar([user], k=5)[1],
            asked.link_scores(("user", "item")).block([user]),
        ]
        if asked.name == "attrhin2vec":
            found.append(asked.embed("user", [{"group": user % GROUPS}]))
        return np.concatenate(found, axis=None)

    serial, loaded = [answers(model, user) for user in range(40)], hin.load(tmp_path)
    with ThreadPoolExecutor(8) as pool:
        parallel = list(pool.map(lambda user: answers(loaded, user), range(40)))
    np.testing.assert_allclose(parallel, serial, atol=1e-5)
