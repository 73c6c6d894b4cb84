"""One contract for every model that ranks: its lists, visitors, pair scores and reasons."""

from collections import Counter
from dataclasses import dataclass
from functools import cache

import numpy as np
import pytest

import pgl_hin as hin
from pgl_hin.base.registry import built_in_models
from pgl_hin.base.visitors import History, Visitors

BUY, VIEW = ("user", "buy", "item"), ("user", "view", "item")
USERS, ITEMS, TASTES = 48, 60, 3
ITEM_IDS = [f"i{item}" for item in range(ITEMS)]
GENRES = [{"abc"[item % TASTES]} | ({"d"} if item % 5 == 0 else set()) for item in range(ITEMS)]
PRICES = [np.nan if item == 7 else item + 0.99 for item in range(ITEMS)]
BRANDS = [f"b{item // 10}" for item in range(ITEMS)]


@cache
def shop():
    """Each user keeps to one of three tastes, but for one purchase. `idle` has done nothing."""
    random, edges = np.random.default_rng(0), {BUY: [], VIEW: []}
    for user in range(USERS):
        own = random.permutation(np.arange(user % TASTES, ITEMS, TASTES))
        bought = {*own[: 5 + user % 4], random.integers(ITEMS)}
        edges[BUY] += [(f"u{user}", f"i{item}") for item in sorted(bought)]
        edges[VIEW] += [(f"u{user}", f"i{item}") for item in own[3:11]]
    edges["item", "by", "brand"] = list(zip(ITEM_IDS, BRANDS, strict=True))
    nodes = {"user": [*(f"u{user}" for user in range(USERS)), "idle"], "item": ITEM_IDS}
    columns = {key: tuple(zip(*pairs, strict=True)) for key, pairs in edges.items()}
    graph = hin.HeteroGraph.from_edges(columns, nodes=nodes)
    graph.set_names("item", ITEM_IDS, [f"Item {item}" for item in range(ITEMS)])
    graph.set_attribute("item", ITEM_IDS, [sorted(own) for own in GENRES], "genre")
    graph.set_column("item", ITEM_IDS, PRICES, "price")
    return graph


@dataclass
class Table:
    values: np.ndarray
    eligible: np.ndarray

    def block(self, rows):
        return self.values[rows].astype(np.float32)


@hin.settings
class OwnRanker(hin.Ranker):
    """A user's model that has nothing but the least that the manual asks for."""

    name = "own_ranker"

    def fit(self, graph, checkpoints=None):
        graph = self._begin(graph)
        self.reached_ = {t: graph.degrees(t) > 0 for t in ("user", "item")}
        return self

    def similarity_scores(self, src, dst):
        bought = self.graph_.adjacency(BUY).toarray()
        sides = {"user": bought @ bought.T, "item": bought.T}
        return Table(sides[src] @ (bought if dst == "item" else bought.T), self.reached_[dst])


QUIET = {"verbose": False, "threads": 1}
WALKS = QUIET | {"embed_size": 12}
BY_USERS, BY_ITEMS = "user-buy-item-buy-user", "item-buy-user-buy-item"
PEERS = {"name": "pathsim", "meta_path": BY_USERS}


def erniesage(graph, backbone):
    graph = graph.copy()
    words = ["red mug", "blue sofa", "green carpet"]
    graph.set_text("item", ITEM_IDS, [f"{words[item % TASTES]} {item}" for item in range(ITEMS)])
    return hin.ERNIESage(relation=BUY, ernie_name=backbone, epochs=1, **QUIET).fit(graph)


MODELS = {
    "metapath2vec": lambda g: hin.MetaPath2Vec("user-item-user", **WALKS).fit(g),
    "deepwalk": lambda g: hin.DeepWalk(hierarchical_softmax=True, **WALKS).fit(g),
    "node2vec": lambda g: hin.Node2Vec(**WALKS).fit(g),
    "line": lambda g: hin.LINE(**WALKS).fit(g),
    "pte": lambda g: hin.PTE(**WALKS).fit(g),
    "attrhin2vec": lambda g: hin.AttrHIN2Vec("user-item-user", **WALKS).fit(g),
    "netmf": lambda g: hin.NetMF(embed_size=4, **QUIET).fit(g),
    "pathsim": lambda g: hin.PathSim(
        [BY_USERS, "user-item-brand-item-user"], path_weights=[9, 1]
    ).fit(g),
    "pathsim by items": lambda g: hin.PathSim(BY_ITEMS).fit(g),
    "pairwise_random_walk": lambda g: hin.PairwiseRandomWalk(BY_USERS).fit(g),
    "path_random_walk": lambda g: hin.PathRandomWalk(f"{BY_USERS}-buy-item").fit(g),
    "personalised_pagerank": lambda g: hin.PersonalisedPageRank().fit(g),
    "simrank": lambda g: hin.SimRank(peers=10).fit(g),
    "graph_filter": lambda g: hin.GraphFilter(BUY, **QUIET).fit(g),
    "graphsage": lambda g: hin.GraphSage(layer="lightgcn", relation=BUY, epochs=8, **QUIET).fit(g),
    "erniesage": erniesage,
    "ranker_blend": lambda g: hin.RankerBlend(
        [PEERS, {"name": "netmf", **WALKS}], relation=BUY
    ).fit(g),
    "auto": lambda g: hin.Auto(relation=BUY, models="graph_filter", **QUIET).fit(g),
    "own_ranker": lambda g: OwnRanker().fit(g),
}
# The score of these is linear in a known user's edges.
LINEAR = {name for name in MODELS if name.startswith(("path", "pair", "personal", "simrank"))}


@cache
def fitted(name, *backbone):
    return MODELS[name](shop(), *backbone)


@pytest.fixture(params=MODELS)
def name(request):
    return request.param


@pytest.fixture
def recommender(name, request):
    backbone = [request.getfixturevalue("small_ernie")] if name == "erniesage" else []
    return hin.Recommender(fitted(name, *backbone), relation=BUY)


def test_every_built_in_ranker_is_under_the_contract():
    rankers = {name for name, kind in built_in_models().items() if issubclass(kind, hin.Ranker)}
    assert rankers - set(MODELS) == {"corpus"}  # It is skip-gram on given walks.


FILTERS = [
    ({}, lambda item: True),
    ({"where": {"genre": ["a", "d"]}}, lambda item: GENRES[item] & {"a", "d"}),
    (
        {"where": {"genre": {"not": "d"}, "price": {"min": 6, "max": 40.99}}, "exclude": ["i9"]},
        lambda item: "d" not in GENRES[item] and 6 <= PRICES[item] <= 40.99 and item != 9,
    ),
    ({"candidates": ["i3", "Item 4", "i50", "i51"]}, lambda item: item in (3, 4, 50, 51)),
    (
        {"where": {"brand": "b2"}, "candidates": ITEM_IDS[::2]},
        lambda i: i % 2 == 0 and i // 10 == 2,
    ),
    ({"at_most": {"brand": 1}}, lambda item: True),
    ({"at_most": {"genre": 1}, "exclude": ITEM_IDS[:9]}, lambda item: item >= 9),
]
VALUES = {"brand": [{brand} for brand in BRANDS], "genre": GENRES}
K = 5


def check(ranking, query, scores, banned, filters, keeps):
    """Walk down the list. Each answer must be the best item that the rules still admit."""
    left = {i for i in range(ITEMS) if scores[i] > -np.inf and i not in banned and keeps(i)}
    counts = Counter()
    assert len(ranking.ids[query]) == K
    for item_id, score in zip(ranking.ids[query], ranking.scores[query], strict=True):
        if not left:
            assert (item_id, score) == (None, -np.inf)
            continue
        item = ITEM_IDS.index(item_id)
        assert item in left
        assert [score, scores[item]] == pytest.approx([max(scores[list(left)])] * 2, abs=1e-4)
        left.remove(item)
        for column, most in filters.get("at_most", {}).items():
            counts.update(VALUES[column][item])
            left = {i for i in left if all(counts[value] < most for value in VALUES[column][i])}


def check_or_popular(ranking, query, scores, banned, filters, keeps):
    has_answer = any(scores[i] > -np.inf and i not in banned and keeps(i) for i in range(ITEMS))
    assert ranking.fallback[query] == (not has_answer)
    popularity = shop().adjacency(BUY).toarray().mean(axis=0)
    check(ranking, query, scores if has_answer else popularity, banned, filters, keeps)


def bought(user, relation=BUY):
    return shop().adjacency(relation)[[user]].indices.tolist()


def link_scores(recommender):
    return recommender.model.link_scores(BUY).block(np.arange(USERS + 1))


NOTHING = np.full(ITEMS, -np.inf)


def test_lists_are_the_best_that_the_filters_admit(recommender):
    scores = link_scores(recommender)
    for filters, keeps in FILTERS:
        ranking = recommender.recommend(["u0", "nobody", "u13", "idle"], K, **filters)
        idle = scores[USERS] if recommender.model.personal_rows(BUY)[USERS] else NOTHING
        own = [scores[0], NOTHING, scores[13], idle]
        for query, banned in enumerate([bought(0), [], bought(13), []]):
            check_or_popular(ranking, query, own[query], banned, filters, keeps)


def test_similar_nodes_take_the_same_filters(recommender):
    try:
        scores = recommender.model.similarity_scores("item", "item").block(np.array([4]))[0]
    except hin.InputError:  # The measure compares only users.
        ids, _ = recommender.most_similar(["u0"], among=recommender.model.answered_types()[-1])
        assert ids[0, 0] is not None
        return
    for filters, keeps in FILTERS:
        ranking = recommender.most_similar(["i4"], K, node_type="item", **filters)
        check(ranking, 0, scores, [4], filters, keeps)


def test_visitors_are_ranked_by_their_own_scores(recommender):
    items = np.array([0, 3, 6])
    visitor = Visitors(History.of("item", ITEMS, [items]), np.array([-1]), [None])
    scores = recommender.model.visitor_scores(BUY, visitor).block(np.array([0]))[0]
    for filters, keeps in FILTERS:
        histories = [["gone"], ["i0", "withdrawn", "Item 3", "i6"], {"buy": ["i0", "i3", "i6"]}]
        ranking = recommender.for_history(histories, K, **filters)
        assert ranking.skipped == [["gone"], ["withdrawn"], []]
        check_or_popular(ranking, 0, NOTHING, [], filters, keeps)
        for query in (1, 2):
            check_or_popular(ranking, query, scores, items, filters, keeps)


def test_a_history_finds_its_taste_about_as_well_as_its_user(recommender):
    def on_taste(ranking):
        return (ranking.rows[:USERS] % TASTES == np.arange(USERS)[:, None] % TASTES).mean()

    def ids(user, relation):
        return [ITEM_IDS[item] for item in bought(user, relation)]

    known = on_taste(recommender.recommend(k=K))
    histories = [{"buy": ids(user, BUY), "view": ids(user, VIEW)} for user in range(USERS)]
    assert on_taste(recommender.for_history(histories, K)) > known - 0.1


def test_a_batch_of_different_requests_equals_single_ones(recommender):
    askers = [
        {"user": "u1"},
        {"user": "nobody"},
        {"history": ["i1", "i4"], "weights": [2, 1]},
        {"user": "u2", "history": {"view": ["i0"]}},
        {"user": "u1", "keep_seen": True},
        {"history": {"view": ["i2", "i5"]}},
    ]
    queries = [
        recommender.prepare(**asker, k=1 + number % 6, **FILTERS[number % len(FILTERS)][0])
        for number, asker in enumerate(askers * 3)
    ]
    for query, together in zip(queries, recommender.answer(queries), strict=True):
        (alone,) = recommender.answer([query])
        np.testing.assert_allclose(together.scores, alone.scores, atol=1e-4)
        assert together.fallback == alone.fallback


def test_pairs_get_the_scores_of_the_lists(recommender):
    users, items = [5, 0, 5, 40], [9, 1, 2, 59]
    scores = recommender.score(
        [*(f"u{u}" for u in users), "nobody", "u0"], [*(f"i{i}" for i in items), "i0", "gone"]
    )
    expected = [*link_scores(recommender)[users, items], np.nan, np.nan]
    np.testing.assert_allclose(scores, expected, atol=1e-4)


@pytest.mark.parametrize("visiting", [False, True])
def test_reasons_are_the_askers_own_and_add_up_where_they_say_so(name, recommender, visiting):
    own = {ITEM_IDS[item] for item in bought(4) + bought(4, VIEW)}
    user, history = (None, sorted(own)) if visiting else ("u4", None)
    (ranking,) = recommender.answer([recommender.prepare(user, history, k=2)])
    for item, score in zip(ranking.ids[0], ranking.scores[0], strict=True):
        why = recommender.explain(user, item, None, history=history)
        assert why.score == pytest.approx(score, abs=1e-4)
        parts = [reason.score for reason in why.reasons]
        assert parts == sorted(parts, reverse=True)
        named = [reason for reason in why.reasons if reason.node_type == "item"]
        assert named
        assert all(reason.path.rstrip() == reason.path != "" for reason in why.reasons)
        assert {reason.id for reason in named} <= own
        assert named[0].name == f"Item {named[0].id[1:]}"
        assert str(why).startswith("evidence") != why.additive
        if name in LINEAR | {"graph_filter"} or (
            visiting and name in ("netmf", "line", "graphsage")
        ):
            assert why.additive
        if why.additive:
            short = recommender.explain(user, item, 2, history=history)
            total = sum(reason.score for reason in short.reasons) + short.rest
            assert [sum(parts) + why.rest, total] == pytest.approx([score] * 2, rel=1e-3, abs=1e-5)


def test_a_fallback_is_explained_as_one(recommender):
    why = recommender.explain("nobody", "i3")
    assert (why.fallback, [reason.path for reason in why.reasons]) == (True, ["popularity"])


def test_strictness_restores_the_errors(recommender):
    strict = hin.Recommender(recommender.model, relation=BUY, strict=True)
    for ask in (
        lambda: strict.recommend(["u0", "gone"]),
        lambda: strict.for_history([["i0", "gone"]]),
        lambda: strict.recommend(["u0"], exclude=["gone"]),
        lambda: strict.score("u0", "gone"),
    ):
        with pytest.raises(hin.InputError, match="has the id or name 'gone'"):
            ask()


@pytest.mark.parametrize("name", sorted(LINEAR - {"personalised_pagerank", "simrank"}))
def test_a_path_measure_scores_a_history_exactly_as_it_scores_its_user(name):
    """A user among the visitors is not their own peer, so their known edges must change nothing."""
    model, empty = fitted(name), np.empty(0, int)
    scores = model.link_scores(BUY).block(np.array([7]))
    repeated = History.of("item", ITEMS, [np.array(bought(7)[:1])])
    for history in (repeated, History.of("item", ITEMS, [empty])):
        if name == "pathsim" and history is repeated:
            continue  # Its second path counts a purchase and a view apart.
        visitor = Visitors(history, np.array([7]), [None])
        found = model.visitor_scores(BUY, visitor).block(np.array([0]))
        np.testing.assert_allclose(found, scores, rtol=1e-4)
