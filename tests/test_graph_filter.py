"""GraphFilter against a slow dense version, and its tuning on graphs with a planted structure."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import yaml
from scipy import sparse

import pgl_hin as hin
from pgl_hin.evaluation import evaluate_links, hold_out
from pgl_hin.linalg import sweeps
from pgl_hin.linalg.top_k import compiled_top_k
from pgl_hin.models.graph_filter import validation
from pgl_hin.models.graph_filter.contents import node_data
from pgl_hin.models.graph_filter.families import families_of
from pgl_hin.models.graph_filter.paths import FilterPath
from pgl_hin.models.graph_filter.routes import Routes, Shape
from pgl_hin.models.graph_filter.scores import Filter
from pgl_hin.models.graph_filter.weights import Objective

BUY = ("user", "buy", "item")
USERS, ITEMS = 37, 20


@pytest.fixture(autouse=True)
def few_folds(monkeypatch):
    monkeypatch.setattr(validation, "_MOST_FOLDS", 2)


def quiet(relation=BUY, **keywords):
    return hin.GraphFilter(relation, verbose=False, threads=1, **keywords)


def all_scores(model, relation=BUY):
    return model.link_scores(relation).block(np.arange(model.graph_.num_nodes(relation[0])))


def shop(seed=0):
    """A graph with every kind of side information, and the same as dense matrices."""
    random = np.random.default_rng(seed)
    dense = {
        "buy": random.random((USERS, ITEMS)) < 0.25,
        "view": random.random((USERS, ITEMS)) < 0.3,
        "follows": random.random((USERS, USERS)) < 0.1,
        "in": random.random((ITEMS, 4)) < 0.4,
        "cites": random.random((ITEMS, ITEMS)) < 0.15,
    }
    dense["buy"][0], dense["buy"][1] = False, np.arange(ITEMS) % 2
    dense["buy"][2] = ~dense["buy"][1]
    dense["stars"] = random.integers(1, 6, (USERS, ITEMS)) * dense["buy"]
    dense["time"] = random.permutation(USERS * ITEMS).reshape(USERS, ITEMS)
    bought = dense["buy"].nonzero()
    graph = hin.HeteroGraph.from_edges(
        {
            BUY: (*bought, dense["stars"][bought], {"time": dense["time"][bought]}),
            ("user", "view", "item"): dense["view"].nonzero(),
            ("user", "follows", "user"): dense["follows"].nonzero(),
            ("item", "in", "shelf"): dense["in"].nonzero(),
            ("item", "cites", "item"): dense["cites"].nonzero(),
        },
        nodes={"user": range(USERS), "item": range(ITEMS), "shelf": range(4)},
        directed=[("user", "follows", "user"), ("item", "cites", "item")],
    )
    graph.set_attribute("user", range(USERS), [f"t{u % 3}" for u in range(USERS)], "town")
    return graph, {name: matrix.astype(float) for name, matrix in dense.items()}


def divided(matrix, row_power, column_power):
    rows, columns = matrix.sum(1, keepdims=True), matrix.sum(0)
    rows[rows == 0], columns[columns == 0] = 1, 1
    return matrix / rows**row_power / columns**column_power


def unit(rows):
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30)


def slow_paths(dense):
    """Paths of every kind, each with its scores by the manual's formulas."""
    buy, view, stars, time = (dense[name] for name in ("buy", "view", "stars", "time"))
    n = divided(buy, 0.3, 0.4)
    _, values, right = np.linalg.svd(n)
    p = n.T @ n / values[0] ** 2
    spectrum = 2 * right[:4].T @ right[:4] - right[4:6].T @ right[4:6]
    directions = unit(buy.T @ unit(n @ right.T * values**2))
    agreeing = p * np.exp(2 * (directions @ directions.T - 1)) * (1 - np.eye(ITEMS))
    ratings = stars[buy > 0]
    quantiles = ((ratings < stars[..., None]).mean(2) + (ratings <= stars[..., None]).mean(2)) / 2
    ages = ((time[:, None, :] > time[:, :, None]) * buy[:, None, :]).sum(2)
    after = np.zeros((ITEMS, ITEMS))
    for lag in (1, 2, 3):
        after += np.einsum("ui,uj,uij->ij", buy, buy, ages[:, :, None] - ages[:, None] == lag) / lag
    shelves, cites = divided(dense["in"] / 2, 0.5, 0.5), divided(dense["cites"], 0.5, 0.5)
    towns, votes = np.eye(3)[np.arange(USERS) % 3], divided(buy, 0.5, 0.5)
    factors = np.maximum(buy.sum(1, keepdims=True), 1) ** -0.5 * (1 + view.sum(0)) ** 0.25

    def path(source, step, weights=1, **more):
        return {"source": source, "step": step, "weights": weights, **more}

    co = "co-occurrence buy"
    return [
        (path("buy", co, [1, -0.5, 2]), buy @ (p - 0.5 * p @ p + 2 * p @ p @ p)),
        (path("buy", co, emphasis="rare"), buy / np.sqrt(buy.sum(0)) @ p),
        (path("buy", co, emphasis="weighted"), buy * quantiles @ p),
        (path("buy", co, activity=-0.5, popularity={"view": 0.25}), buy @ p * factors),
        (path("buy", "spectrum buy", [2, -1]), buy @ spectrum),
        (
            path("buy", "sequence buy", emphasis="latest"),
            buy * 0.5 ** (ages / 2) @ divided(after + after.T / 2, 0.5, 0.5),
        ),
        (path("buy", "cosine buy"), buy @ directions @ directions.T),
        (path("buy", "agreement buy"), buy @ agreeing),
        (path("view", "direct view", 3), 3 * view),
        (path("view", co), view @ p),
        (path("buy", "shared in"), buy @ shelves @ shelves.T),
        (path("buy", "link cites"), buy @ cites),
        (path("buy", "link cites reversed"), buy @ cites.T),
        (path("follows", "peers follows"), dense["follows"] @ votes),
        (
            path("user attribute town", "peers user attribute town"),
            towns @ divided(towns.T, 1, 0) @ votes,
        ),
        (path("everyone", "popularity", 0.1), np.tile(0.1 * np.log1p(buy.sum(0)), (USERS, 1))),
    ]


def given(paths, **keywords):
    return quiet(user_norm=0.3, item_norm=0.4, rank=6, paths=paths, **keywords)


@pytest.fixture(scope="module")
def whole():
    graph, dense = shop()
    return given([path for path, _ in slow_paths(dense)]).fit(graph), dense


@pytest.mark.parametrize("seed", range(2))
def test_each_path_equals_its_dense_formula(seed):
    graph, dense = shop(seed)
    for path, expected in slow_paths(dense):
        scores = all_scores(given([path]).fit(graph))
        scores[np.isinf(scores)] = 0
        np.testing.assert_allclose(scores, expected, atol=2e-3, err_msg=str(path))


@pytest.mark.parametrize("compiled_from", [0, sweeps.COMPILED_FROM])
def test_paths_add_up_for_one_query_and_for_many(compiled_from, monkeypatch):
    monkeypatch.setattr(sweeps, "COMPILED_FROM", compiled_from)
    graph, dense = shop()
    model = given([path for path, _ in slow_paths(dense)]).fit(graph)
    expected = sum(scores for _, scores in slow_paths(dense))
    np.testing.assert_allclose(all_scores(model), expected, atol=5e-3)
    for rows in ([5], [0], [9, 3, 9, 4, 1, 2], [9, 3]):
        block = model.link_scores(BUY).block(np.array(rows))
        np.testing.assert_allclose(block, expected[rows], atol=5e-3)


def test_the_reasons_add_up_and_name_the_users_own_items(whole):
    model, dense = whole
    why = hin.Recommender(model).explain(5, 7, k=1000)
    assert why.additive
    assert sum(r.score for r in why.reasons) == pytest.approx(all_scores(model)[5, 7], abs=1e-4)
    named = {int(r.id) for r in why.reasons if r.path == "co-occurrence buy"}
    assert named == set(np.flatnonzero(dense["buy"][5]))


def test_a_visitor_is_scored_like_a_user_with_the_same_history():
    graph, dense = shop()
    model = given([p for p, _ in slow_paths(dense) if "town" not in p["source"]]).fit(graph)
    histories, weights = [], []
    for user in range(1, USERS):
        own = {name: np.flatnonzero(dense[name][user]) for name in ("buy", "view", "follows")}
        own["buy"] = own["buy"][np.argsort(dense["time"][user, own["buy"]])]
        histories.append({name: nodes.tolist() for name, nodes in own.items()})
        weights.append({"buy": dense["stars"][user, own["buy"]].tolist()})
    recommender = hin.Recommender(model)
    ids, scores = recommender.for_history(histories, 5, weights=weights)
    expected_ids, expected_scores = recommender.recommend(range(1, USERS), k=5)
    assert ids.tolist() == expected_ids.tolist()
    np.testing.assert_allclose(scores, expected_scores, atol=1e-5)


def test_a_known_user_keeps_their_edges_and_attributes_before_new_events(whole):
    model, dense = whole
    added = int(np.flatnonzero(dense["buy"][5] == 0)[0])
    why = hin.Recommender(model).explain(5, 7, k=1000, history=[added])
    named = {int(r.id) for r in why.reasons if r.path == "co-occurrence buy"}
    assert named == {added, *np.flatnonzero(dense["buy"][5])}
    assert any("town" in r.path for r in why.reasons)
    assert sum(r.score for r in why.reasons) == pytest.approx(why.score, abs=1e-4)


def test_a_loaded_model_gives_the_same_answers_to_many_threads(whole, tmp_path):
    model, _ = whole
    model.save(tmp_path / "run")
    loaded = hin.load(tmp_path / "run")
    with ThreadPoolExecutor(4) as pool:
        for scores in pool.map(lambda _: all_scores(loaded), range(8)):
            np.testing.assert_allclose(scores, all_scores(model), atol=1e-5)
    loaded.save(tmp_path / "again")
    assert hin.load(tmp_path / "again").vectors("shelf").tolist() == model.vectors("shelf").tolist()


def objective_on_a_shop():
    graph, _ = shop()
    routes = Routes(graph, BUY, node_data(graph, BUY), Shape(0.3, 0.4, 6), threads=1)
    (fold, _) = validation.make_folds(routes, "random", [])
    paths = [path for family in families_of(routes, [], False) for path in family.paths]
    paths[-1].popularity["view"] = 0.1
    lists = validation.Shortlists([fold], [fold.best(paths, ITEMS)])
    objective = Objective(lists, paths)
    start = objective.start(None)
    return objective, start + np.random.default_rng(0).normal(0, 0.1, len(start))


def test_the_gradient_equals_finite_differences():
    objective, x = objective_on_a_shop()
    gradient = objective(x)[1].gradient
    for direction in np.random.default_rng(1).normal(size=(8, len(x))):
        slope = (objective(x + 1e-3 * direction)[0] - objective(x - 1e-3 * direction)[0]) / 2e-3
        assert slope == pytest.approx(gradient @ direction, rel=0.02, abs=2e-3)


@pytest.mark.parametrize("compiled_from", [0, sweeps.COMPILED_FROM])
def test_tuning_sees_the_scores_that_are_served(compiled_from, monkeypatch):
    monkeypatch.setattr(sweeps, "COMPILED_FROM", compiled_from)
    objective, x = objective_on_a_shop()
    fit, lists = objective.result(x, objective(x)[1]), objective.lists
    served = Filter(lists.folds[0].routes, fit.paths).scores().block(lists.users)
    served = np.take_along_axis(served, lists.candidates[0], axis=1)
    np.testing.assert_allclose(served[lists.present], fit.scores[lists.present], atol=1e-3)


def planted(seed=0, users=120, items=60, each=6):
    """Users buy within their own one of six groups of items."""
    random = np.random.default_rng(seed)
    buyers = np.repeat(np.arange(users), each)
    return buyers, 6 * random.integers(items // 6, size=len(buyers)) + buyers % 6, random


def recalls(graph, relation=BUY, k=5, split=None, **keywords):
    training, test = hold_out(graph, relation, **(split or {"per_node": 1}))
    model = quiet(relation, **keywords).fit(training)
    scores = evaluate_links(model, test, k)["scores"]
    return model, {name: each["recall"] for name, each in scores.items()}


FEW_TRIALS = {"user_norm": 0.5, "item_norm": 0.5, "rank": 8}


@pytest.fixture(scope="module")
def tuned():
    graph = hin.HeteroGraph.from_edges({BUY: planted()[:2]})
    return recalls(graph, embed_size=6)


def test_tuning_finds_groups_and_its_choice_fits_the_same_filter(tuned):
    model, recall = tuned
    assert recall["model"] > 0.6 > 0.2 > recall["popularity"]
    again = quiet(embed_size=6, **yaml.safe_load(yaml.safe_dump(model.chosen_))).fit(model.graph_)
    np.testing.assert_allclose(all_scores(again), all_scores(model), rtol=1e-4, atol=1e-4)
    assert again.validation_ == {} != model.validation_


def test_vectors_keep_the_groups(tuned):
    model, _ = tuned
    for node_type in ("user", "item"):
        ids, _ = model.most_similar(range(12), k=3, node_type=node_type)
        assert (ids.astype(int) % 6 == np.arange(12)[:, None] % 6).all()


def test_an_updated_graph_keeps_the_choices(tuned):
    model, _ = tuned
    users, items, _ = planted()
    newer = hin.HeteroGraph.from_edges({BUY: ([*users, 900, 900], [*items, 1, 7])})
    ids, _ = hin.Recommender(model.applied_to(newer)).recommend([900], k=3)
    assert (ids.astype(int) % 6 == 1).all()


def test_a_telling_behaviour_is_taken_and_a_useless_relation_is_not():
    users, items, random = planted()
    viewed = random.random(len(users)) < 0.8
    views = np.append(users[viewed], users), np.append(items[viewed], random.permutation(items))
    noise = np.arange(60), random.integers(5, size=60)
    edges = {BUY: (users, items), ("user", "view", "item"): views, ("item", "on", "shelf"): noise}
    model, recall = recalls(hin.HeteroGraph.from_edges(edges), k=5, **FEW_TRIALS)
    steps = {path["step"] for path in model.chosen_["paths"]}
    assert "direct view" in steps
    assert "shared on" not in steps
    assert recall["model"] > 0.8


def test_edges_with_times_are_validated_by_time_and_reveal_their_order():
    users = np.repeat(np.arange(120), 8)
    steps = np.tile(np.arange(8), 120)
    items = (users * 7 + steps) % 50
    graph = hin.HeteroGraph.from_edges({BUY: (users, items, None, {"time": steps})})
    latest = {"per_node": 1, "split": "time"}
    _, recall = recalls(graph, k=1, split=latest, validation="time", **FEW_TRIALS)
    assert recall["model"] > 0.95
    # The default also tunes for gaps in a history, so an item from before it may come first.
    _, recall = recalls(graph, k=3, split=latest, **FEW_TRIALS)
    assert recall["model"] > 0.95


def test_the_unit_of_the_weights_changes_nothing():
    users, items, random = planted(users=12, items=12)
    pairs = np.unique([users, items], axis=1)
    weights = random.integers(1, 6, pairs.shape[1])
    graphs = (hin.HeteroGraph.from_edges({BUY: (*pairs, weights * u)}) for u in (1e-20, 1e20))
    small, large = (all_scores(quiet().fit(graph)) for graph in graphs)
    np.testing.assert_allclose(small, large, rtol=1e-4, atol=1e-6)


def test_without_a_structure_it_is_as_good_as_popularity():
    random = np.random.default_rng(0)
    pairs = np.repeat(np.arange(300), 5), random.zipf(1.3, 1500) % 80
    _, recall = recalls(hin.HeteroGraph.from_edges({BUY: pairs}), k=10, **FEW_TRIALS)
    assert recall["model"] > 0.95 * recall["popularity"]


@pytest.mark.parametrize("symmetry", [True, False])
def test_one_node_type_beats_the_neighbourhood_scores(symmetry, monkeypatch):
    monkeypatch.undo()  # So few edges need all the folds.
    relation = ("page", "links", "page")
    edges = {relation: planted(users=90, items=90, each=5)[:2]}
    graph = hin.HeteroGraph.from_edges(edges, symmetry=symmetry)
    _, recall = recalls(graph, relation, k=10, **FEW_TRIALS)
    assert recall.pop("model") > max(0.5, *recall.values())


def test_the_index_serves_a_dot_product_filter():
    pytest.importorskip("faiss")
    graph = hin.HeteroGraph.from_edges({BUY: planted()[:2]})
    model, recall = recalls(graph, dot_product=True, **FEW_TRIALS)
    exact = hin.Recommender(model).recommend(k=3)[1]
    indexed = hin.Recommender(model, index="faiss", recall=1).recommend(k=3)[1]
    assert recall["model"] > 0.6
    np.testing.assert_allclose(indexed, exact, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("seed", range(12))
def test_degenerate_graphs_give_finite_scores(seed):
    random = np.random.default_rng(seed)
    sizes = {"user": random.integers(1, 14), "item": random.integers(1, 14)}

    def edges(src, dst):
        count = random.choice([1, 4, 150])
        weights = np.append(1, random.choice([0, 1e-30, 1, 1e30], count - 1))
        times = [{"time": random.integers(2, size=count)}] * random.integers(2)
        return *(random.integers(sizes[t], size=count) for t in (src, dst)), weights, *times

    keys = BUY, ("item", "seen_by", "user"), ("item", "near", "item"), ("user", "knows", "user")
    graph = hin.HeteroGraph.from_edges(
        {key: edges(key[0], key[2]) for key in keys[: 1 + seed % 4]},
        nodes={node_type: range(size) for node_type, size in sizes.items()},
        symmetry=bool(seed % 3),
    )
    graph.set_features("item", range(sizes["item"]), random.random((sizes["item"], 1 + seed * 2)))
    model = quiet().fit(graph)
    scores = all_scores(model)
    bought = sparse.csr_array(graph.adjacency(BUY)).sum(axis=0) > 0
    assert np.isfinite(scores[:, bought]).all()
    assert all(np.isfinite(vectors).all() for vectors in model.embeddings_.values())


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"relation": None}, "Say which relation.*user-buy-item"),
        ({"ignore": "veiw"}, "Did you mean 'view'"),
        ({"paths": [{"source": "buy", "step": "spectrum by"}]}, "Did you mean 'spectrum buy'"),
        ({"paths": [{"source": "follows", "step": "spectrum buy"}]}, "Choose from: peers follows"),
        (
            {"paths": [{"source": "buy", "step": "shared in", "weight": 1}]},
            "Did you mean 'weights'",
        ),
        (
            {"paths": [{"source": "follows", "step": "peers follows", "weights": [1, 1]}]},
            "one weight",
        ),
    ],
)
def test_bad_settings_are_named(keywords, message):
    with pytest.raises(hin.InputError, match=message):
        quiet(**keywords).fit(shop()[0])


def test_bad_questions_are_named(whole):
    model, _ = whole
    with pytest.raises(hin.InputError, match="recommends for user-buy-item"):
        model.link_scores(("user", "view", "item"))
    with pytest.raises(hin.InputError, match="text"):
        hin.Recommender(model).for_text(["red mug"])


@pytest.mark.parametrize("validation", ["auto", "random", "time"])
def test_the_view_that_leads_to_a_purchase_does_not_mislead_the_tuning(validation):
    """Users view a few items of their kind in a minute, and sometimes buy the last of them."""
    random, views, buys = np.random.default_rng(0), [], []
    for start in range(0, 150_000, 100):
        user = random.integers(200)
        items = 5 * random.integers(30, size=3) + user % 5
        views += [(user, item, start + step) for step, item in enumerate(items)]
        buys += [(user, items[-1], start + 5)] * (random.random() < 0.6)
    columns = ["user", "item", "time"]
    tables = {
        ("user", name, "item"): {"path": pd.DataFrame(rows, columns=columns), "time": "time"}
        for name, rows in (("view", views), ("buy", buys))
    }
    relation = ("user", "buy", "item")
    training, test = hin.hold_out(hin.read_graph(tables, verbose=False), relation, split="time")
    model = hin.GraphFilter(relation, validation=validation, verbose=False).fit(training)
    # A user's kind has 30 items, and chance would find a fifth of the purchases.
    assert hin.evaluate_links(model, test, k=30)["scores"]["model"]["recall"] > 0.8


def test_a_short_history_takes_its_own_weights_in_scores_and_in_reasons():
    graph, dense = shop()
    paths = slow_paths(dense)
    short = [
        path | {"short_history": 6, "short_weights": np.multiply(path["weights"], -2).tolist()}
        for path, _ in paths
    ]
    model = given(short).fit(graph)
    lengths = np.maximum(dense["buy"].sum(axis=1), dense["view"].sum(axis=1))
    expected = sum(scores for _, scores in paths) * np.where(lengths <= 6, -2, 1)[:, None]
    np.testing.assert_allclose(all_scores(model), expected, atol=1e-2)
    for user in (int(lengths.argmin()), int(lengths.argmax())):
        why = hin.Recommender(model).explain(user, 7, k=1000)
        assert sum(r.score for r in why.reasons) == pytest.approx(expected[user, 7], abs=1e-2)


def test_visitors_with_one_item_get_weights_of_their_own(monkeypatch):
    """Tastes lie on a circle. One item says little about where, so popularity should count more."""
    monkeypatch.undo()  # So few users need all the folds.
    random, appeal = np.random.default_rng(0), np.random.default_rng(1).lognormal(size=200)
    closeness = np.cos(2 * np.pi * (random.random((900, 1)) - np.arange(200) / 200))
    draws = np.log(appeal) + closeness + random.gumbel(size=closeness.shape)
    liked = random.permuted(np.argsort(-draws)[:, :30], axis=1)
    edges = np.repeat(np.arange(400), 30), liked[:400].ravel()
    graph = hin.HeteroGraph.from_edges({BUY: edges}, nodes={"item": range(200)})
    model = quiet(**FEW_TRIALS).fit(graph)
    usual = [
        {key: value for key, value in path.items() if not key.startswith("short")}
        for path in model.chosen_["paths"]
    ]
    without = quiet(**model.chosen_ | {"paths": usual}).fit(graph)

    def hits(model):
        found = hin.Recommender(model).for_history(liked[400:, :1].tolist(), k=20).rows
        return (found[:, :, None] == liked[400:, None]).sum()

    assert hits(model) > 1.08 * hits(without)
    np.testing.assert_allclose(all_scores(model), all_scores(without), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("seed", range(20))
def test_the_compiled_selection_equals_a_sort(seed):
    random = np.random.default_rng(seed)
    width, k = int(random.choice([1, 7, 100, 3001])), int(random.choice([1, 20, 128]))
    scores = random.normal(size=(5, width)).round(seed % 4).astype(np.float32)
    scores[random.random(scores.shape) < random.choice([0, 0.5, 0.99])] = -np.inf
    found, values = compiled_top_k(scores, k)
    np.testing.assert_array_equal(values, -np.sort(-scores)[:, :k])
    for row, own, best in zip(scores, found, values, strict=True):
        assert row[own[own >= 0]].tolist() == best[np.isfinite(best)].tolist()
        assert len(set(own[own >= 0])) == np.count_nonzero(own >= 0)


def test_the_compiled_gains_equal_their_formula():
    objective, x = objective_on_a_shop()
    at, lists = objective(x)[1], objective.lists
    fit = objective.result(x, at)
    odds = np.exp(fit.sharpness * np.arcsinh(fit.scores.astype(float)))
    relative = odds / odds.mean(axis=1, keepdims=True)
    expected = (objective.shares * lists.present * relative**0.3).sum(axis=1) / 0.3
    np.testing.assert_allclose(fit.gains, expected, rtol=1e-4)


def test_paths_to_new_items_score_them_as_paths_to_all_items_do():
    graph, _ = shop()
    routes = Routes(graph, BUY, node_data(graph, BUY), Shape(0.3, 0.4, 6), threads=1)
    routes.is_new = np.arange(ITEMS) % 3 == 0
    steps = {"link cites": [1, 2], "shared in": [1], "direct view": [1], "cosine buy": [1]}
    paths = [FilterPath("buy", step, weights=weights) for step, weights in steps.items()]
    for some in (paths, paths[-1:]):
        rows, built = np.arange(1, USERS), Filter(routes, [replace(p, items="new") for p in some])
        expected = Filter(routes, some).scores().block(rows)[:, routes.is_new]
        np.testing.assert_allclose(built.scores_of_new().block(rows), expected, atol=1e-5)
        np.testing.assert_allclose(built.scores().block(rows)[:, ::3], expected, atol=1e-5)
