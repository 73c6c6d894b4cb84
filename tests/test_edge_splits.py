"""What a split of the edges hides, and the link scores on it."""

from dataclasses import replace

import numpy as np
import pytest
from conftest import edge_weights
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

import pgl_hin as hin
from pgl_hin.cli.scores import described
from pgl_hin.evaluation.ranking import area_under_roc
from pgl_hin.evaluation.splits import LinkSplit, given_edges

BUY, VIEW = ("user", "buy", "item"), ("user", "view", "item")


def pairs_of(held):
    return set(zip(*held.edges.to_pydict().values(), strict=True))


def stored_pairs(graph, key):
    entries = graph.relations[key].matrix.tocoo()
    return set(zip(graph.ids(key[0])[entries.row], graph.ids(key[2])[entries.col], strict=True))


def with_a_copy(dst, backwards, share, extra, symmetry, seed):
    """A random relation, and another with a share of its pairs and some pairs of its own."""
    random = np.random.default_rng(seed)
    pairs = random.integers(300, size=(2, 1500))
    count = int(share * 1500)
    copy = np.hstack([pairs[:, :count], random.integers(300, size=(2, int(extra * count)))])
    key = (dst, "other", "a") if backwards else ("a", "other", dst)
    edges = {("a", "link", dst): tuple(pairs), key: tuple(copy[::-1] if backwards else copy)}
    return hin.HeteroGraph.from_edges(edges, symmetry=symmetry), key


COPIES = st.builds(
    with_a_copy,
    dst=st.sampled_from("ab"),
    backwards=st.booleans(),
    share=st.sampled_from([0.3, 0.8, 1]),
    extra=st.sampled_from([0, 0.3, 0.9]),
    symmetry=st.booleans(),
    seed=st.integers(0, 99),
)


@given(COPIES, st.sampled_from([{"ratio": 0.2}, {"per_node": 1}]))
def test_a_copy_loses_the_held_out_pairs_and_no_others(case, how):
    graph, key = case
    target = next(iter(graph.relations))
    training, held = hin.hold_out(graph, target, **how)
    test, mirrored = pairs_of(held), {(v, u) for u, v in pairs_of(held)}
    gone = test | mirrored if key[0] == key[2] else test if key[0] == "a" else mirrored
    assert stored_pairs(training, key) == stored_pairs(graph, key) - gone


@pytest.mark.parametrize(
    "make",
    [
        hin.PersonalisedPageRank,
        lambda: hin.DeepWalk(embed_size=16, walk_times=5, epochs=1, verbose=False),
        hin.SimRank,
        lambda: hin.NetMF(embed_size=64, verbose=False),
    ],
    ids=["pagerank", "deepwalk", "simrank", "netmf"],
)
@settings(max_examples=5)
@given(COPIES)
def test_no_model_beats_chance_on_a_random_graph(make, case):
    graph, _ = case
    graph.relations = {key: replace(each, symmetry=True) for key, each in graph.relations.items()}
    training, held = hin.hold_out(graph, next(iter(graph.relations)), ratio=0.2)
    for name, scores in hin.evaluate_links(make().fit(training), held)["scores"].items():
        assert scores["auc"] < 0.6, name
        assert scores["recall"] < 0.09, name


def test_the_same_test_sees_a_copy_that_is_kept():
    graph, _ = with_a_copy("a", True, 1, 0, True, 0)
    training, held = hin.hold_out(graph, ("a", "link", "a"), keep="other")
    assert (
        hin.evaluate_links(hin.PersonalisedPageRank().fit(training), held)["scores"]["model"]["auc"]
        > 0.9
    )
    with pytest.raises(hin.InputError, match="Did you mean 'other'"):
        hin.hold_out(graph, ("a", "link", "a"), keep="otter")


def test_a_larger_graph_that_holds_the_training_pairs_loses_them():
    graph, key = with_a_copy("a", False, 1, 8, True, 0)
    training, held = hin.hold_out(graph, ("a", "link", "a"))
    assert not pairs_of(held) & set(edge_weights(training, key))


@pytest.fixture
def funnel():
    """Every purchase was viewed, and a fifth of the views were bought."""
    random = np.random.default_rng(0)
    views = np.unique(random.integers(200, size=(2, 2000)), axis=1)
    return hin.HeteroGraph.from_edges({BUY: tuple(views[:, ::5]), VIEW: tuple(views)})


def test_another_behaviour_stays_and_is_a_baseline(funnel):
    training, held = hin.hold_out(funnel, BUY)
    assert stored_pairs(training, VIEW) == stored_pairs(funnel, VIEW)
    scores = hin.evaluate_links(hin.PersonalisedPageRank().fit(training), held, k=20)["scores"]
    assert scores["linked_by_view"]["recall"] == 1
    training, held = hin.hold_out(funnel, BUY, hide="view")
    assert stored_pairs(training, VIEW) == stored_pairs(funnel, VIEW) - pairs_of(held)


@pytest.mark.parametrize(("delay", "stays"), [(-1, True), (0, False), (1, False)])
def test_times_tell_an_earlier_step_from_a_copy(delay, stays):
    ends, times = (range(20), range(20)), np.arange(20.0)
    views = range(30), range(30), None, {"time": np.arange(30.0) + delay}
    edges = {BUY: (*ends, None, {"time": times}), VIEW: views}
    training, held = hin.hold_out(hin.HeteroGraph.from_edges(edges), BUY, ratio=0.5)
    assert stored_pairs(training, VIEW) & pairs_of(held) == (pairs_of(held) if stays else set())


@given(st.integers(0, 99), st.sampled_from([{"ratio": 0.3}, {"per_node": 2}]), st.booleans())
@settings(max_examples=20)
def test_a_split_by_time_cuts_every_timed_relation(seed, how, as_dates):
    random = np.random.default_rng(seed)
    keys = BUY, VIEW, ("shop", "mails", "user"), ("item", "in", "shop")
    rows = {key: random.integers([[8], [8], [1000]], size=(3, 60)) for key in keys}
    unit = "datetime64[D]" if as_dates else float
    edges = {k: (a, b, None, {"time": t.astype(unit)}) for k, (a, b, t) in rows.items()}
    training, held = hin.hold_out(hin.HeteroGraph.from_edges(edges), BUY, split="time", **how)

    first = {}
    for user, item, time in sorted(rows[BUY].T.tolist(), key=lambda row: row[2]):
        first.setdefault((str(user), str(item)), time)
    for key in keys[1:]:
        expected = []
        for edge in rows[key].T.tolist():
            user = {"user": str(edge[0])}.get(key[0]) or {"user": str(edge[1])}.get(key[2])
            tests = [first[pair] for pair in pairs_of(held) if "ratio" in how or pair[0] == user]
            expected += [edge[2]] * (edge[2] < min(tests, default=np.inf))
        left = training.relations[key].features["time"].astype(int).tolist()
        assert set(left) <= set(expected)
        assert key == VIEW or sorted(left) == sorted(expected)
    if "ratio" in how:
        latest = training.relations[BUY].features["time"].astype(int).max()
        assert latest < min(first[pair] for pair in pairs_of(held))


def test_a_given_test_table_cuts_at_its_first_time(write):
    graph = hin.HeteroGraph.from_edges({BUY: (list("aab"), list("xyx"), None, {"time": [1, 9, 2]})})
    table = {"path": write("t.csv", "user,item,when\nb,y,5\n"), "time": "when"}
    training, _ = hin.hold_out(graph, BUY, test=table, split="time")
    assert stored_pairs(training, BUY) == {("a", "x"), ("b", "x")}


def test_new_test_edges_that_a_mirror_holds_are_refused(write):
    edges = {
        BUY: (range(9), range(9)),
        ("item", "sold_to", "user"): ([*range(9), 1], [*range(9), 0]),
    }
    model = hin.PersonalisedPageRank().fit(hin.HeteroGraph.from_edges(edges))
    test = given_edges(LinkSplit(BUY, test=str(write("t.csv", "user,item\n0,1\n"))))
    with pytest.raises(hin.InputError, match="would be too good"):
        hin.evaluate_links(model, test)


@pytest.mark.parametrize("candidates", ["all", "test", "trained"])
def test_coverage_groups_and_candidates_match_a_slow_count(candidates):
    random = np.random.default_rng(0)
    edges = {k: tuple(random.integers(60, size=(2, n))) for k, n in ((BUY, 120), (VIEW, 600))}
    training, held = hin.hold_out(hin.HeteroGraph.from_edges(edges), BUY, ratio=0.4)
    model = hin.NetMF(embed_size=8, verbose=False).fit(training)
    result = hin.evaluate_links(model, held, 5, candidates=candidates, max_queries="all")

    test, seen = pairs_of(held), stored_pairs(training, BUY)
    pool = {
        "all": training.ids("item"),
        "test": [i for _, i in test],
        "trained": [i for _, i in seen],
    }
    users = sorted({user for user, _ in test})
    lists = hin.Recommender(model, relation=BUY).recommend(users, k=60)[0]
    top = {
        u: [i for i in own if i in set(pool[candidates])][:5]
        for u, own in zip(users, lists, strict=True)
    }

    def recall(wanted):
        found = {}
        for user, item in filter(lambda pair: wanted(*pair), test):
            found.setdefault(user, []).append(item in top[user])
        return np.mean([np.mean(each) for each in found.values()])

    old_users, old_items = (set(each) for each in zip(*seen, strict=True))
    expected = {
        "recall": recall(lambda u, i: True),
        "coverage": len(set().union(*top.values())) / len(set(pool[candidates])),
        "recall_new_users": recall(lambda u, i: u not in old_users),
        "recall_established_users": recall(lambda u, i: u in old_users),
        "recall_new_items": recall(lambda u, i: i not in old_items),
        "recall_established_items": recall(lambda u, i: i in old_items),
    }
    assert {key: result["scores"]["model"][key] for key in expected} == pytest.approx(expected)
    printed = "\n".join(described({"labels": {}, "links": result}))
    assert f"{len(set(users) - old_users)} new users" in printed
    assert hin.evaluate_links(model, held, max_queries=7, baselines=False)["queries"] == 7


@given(*[st.lists(st.integers(0, 5), min_size=1)] * 2)
def test_auc_matches_scikit_learn(positives, negatives):
    expected = roc_auc_score([1] * len(positives) + [0] * len(negatives), positives + negatives)
    assert area_under_roc(np.array(positives), np.array(negatives)) == pytest.approx(expected)


@pytest.mark.parametrize("clock", [lambda t: t // 86_400 * 86_400, lambda t: t / 1000])
def test_a_mirror_with_another_clock_is_still_a_copy(clock):
    users, items, times = range(20), range(100, 120), 1000.0 * np.arange(1, 21)
    sold = ("item", "sold_to", "user")
    edges = {BUY: (users, items, None, {"time": times})}
    edges[sold] = items, users, None, {"time": clock(times)}
    training, held = hin.hold_out(hin.HeteroGraph.from_edges(edges), BUY, ratio=0.25)
    assert held.copies == ("sold_to",)
    assert training.adjacency(sold).nnz == 15


def test_a_test_table_that_leaves_nothing_to_train_on_is_refused():
    table = {"user": ["a", "b"], "item": ["x", "y"]}
    graph = hin.read_graph({BUY: {"path": table}}, verbose=False)
    with pytest.raises(hin.BadInputError, match="left to train on"):
        hin.hold_out(graph, BUY, test={"path": table})


def test_holding_out_edges_prints_nothing(funnel, capsys):
    hin.hold_out(funnel, BUY, hide="view")
    assert capsys.readouterr() == ("", "")
