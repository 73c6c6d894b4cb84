"""Conditions, columns, the filtered index and the flags of `infer`, each against plain Python."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from test_asking import BUY, fitted

import pgl_hin as hin
from pgl_hin.base.limits import Allowed, Limits
from pgl_hin.base.scores import Factors
from pgl_hin.base.search import Search
from pgl_hin.cli import main
from pgl_hin.serving.index import IndexedSearch

ITEMS = """id,title,weight,price,in_stock,year,tags
tea,Green tea,0.1,19.99,True,2019,hot|drink
cup,Cup,0.3,5,False,2021,drink
saw,Saw,2.5,,True,2023,
pot,Pot,1.1,20.01,True,2023,hot
"""


@pytest.fixture
def graph(write):
    edges = "user,item\nann,tea\nann,cup\nbo,tea\ncy,saw\ncy,pot\ncy,cup\ncy,tea\n"
    items = {
        "path": write("items.csv", ITEMS),
        "name": "title",
        "features": ["weight"],
        "attributes": ["year"],
        "columns": ["price", "in_stock", "tags"],
        "list_sep": "|",
    }
    tables = {("user", "item"): write("edges.csv", edges)}
    return hin.read_graph(tables, nodes={"item": items}, verbose=False)


@pytest.fixture
def saved(graph, tmp_path):
    hin.PathSim("user-item-user").fit(graph).save(tmp_path / "run")
    return hin.Recommender(hin.load(tmp_path / "run"))


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ({"price": {"max": 19.99}}, "cup tea"),
        ({"price": {"not": 5}}, "pot saw tea"),
        ({"price": [5, "20.01"]}, "cup pot"),
        ({"weight": {"min": 0.3, "max": 1.1}}, "cup pot"),
        ({"in_stock": True, "year": {"min": 2020}}, "pot saw"),
        ({"year": 2021}, "cup"),
        ({"tags": {"all": ["hot", "drink"]}}, "tea"),
        ({"tags": {"any": "HOT", "not": ["drink"]}}, "pot"),
        ({"tags": "cold"}, ""),
        ({"tags": []}, ""),
    ],
)
def test_conditions_on_the_columns_of_a_saved_run(saved, where, expected):
    items = saved.recommend("nobody", where=where).items()
    assert sorted(item["id"] for item in items) == expected.split()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": {"prize": 1}}, "Did you mean 'price'. Choose from: weight, year, price, in_st"),
        ({"where": {"price": {"below": 1}}}, "operator 'below'.*any, all, not, min, max"),
        ({"where": {"price": {"max": "cheap"}}}, "'cheap' is not a number"),
        ({"where": {"price": {"max": None}}}, "neither text nor a number"),
        ({"where": {"tags": {"min": 1}}}, "need a column of numbers"),
        ({"where": ["price"]}, "must map"),
        ({"at_most": {"tags": 0}}, "whole number from 1"),
        ({"k": 2.5}, "whole number"),
        ({"history": "tea"}, "list of items"),
        ({"history": {"view": ["tea"]}}, "relation 'view'.*user2item"),
        ({"history": ["tea"], "weights": [1, 2]}, "1 items but 2 weights"),
        ({"history": ["tea"], "weights": [-1]}, "zero or more"),
        ({"text": "a mug"}, "does not read text"),
    ],
)
def test_a_bad_request_is_refused_before_it_joins_a_batch(saved, options, message):
    with pytest.raises(hin.InputError, match=message):
        saved.prepare("ann", **options)


def test_columns_are_no_input_and_follow_their_nodes(graph):
    graph.set_column("item", ["mug", "cup"], [3, None], "price")
    nodes = graph.nodes["item"]
    np.testing.assert_array_equal(nodes.columns["price"], [19.99, np.nan, np.nan, 20.01, 3])
    assert nodes.columns["tags"].to_lists()[-2:] == [["hot"], []]
    assert (list(nodes.attributes), graph.features("item").shape) == (["year"], (5, 1))


def test_filters_read_todays_columns(graph):
    model = hin.PathSim("user-item-user").fit(graph)
    today = hin.HeteroGraph.from_edges({("user", "item"): (["bo", "bo"], ["new", "pot"])})
    today.set_column("item", ["new", "pot", "saw"], [1, 2, 30], "price")

    def cheap(recommender):
        return {
            item["id"] for item in recommender.recommend("?", where={"price": {"max": 9}}).items()
        }

    recommender = hin.Recommender(model)
    assert (cheap(recommender), cheap(hin.Recommender(model, today))) == ({"cup"}, {"pot"})
    model.graph_.set_column("item", ["tea"], [3], "price")
    assert cheap(recommender) == {"cup", "tea"}


def test_a_user_of_only_the_newer_graph_is_a_visitor(graph):
    today = hin.HeteroGraph.from_edges(
        {("user", "item"): (["di", "di", "bo"], ["new", "saw", "tea"])}
    )
    recommender = hin.Recommender(hin.PathSim("user-item-user").fit(graph), today)
    ranking = recommender.recommend(["bo", "di", "nobody"], k=3)
    assert ranking.fallback.tolist() == [False, False, True]
    assert ranking.items(0) == recommender.recommend("bo", k=3).items()
    assert ranking.items(1) == recommender.for_history([["saw"]], k=3).items()
    assert recommender.explain("di", "pot").reasons[0].id == "saw"


def test_the_hash_tables_find_what_the_first_look_up_finds(graph):
    graph.set_names("item", ["saw", "pot"], ["Tool", "tool"])
    recommender = hin.Recommender(hin.PathSim("user-item-user").fit(graph))
    for _ in range(2):
        query = recommender.prepare(exclude=["cup", "GREEN TEA", "tool", "gone", 7])
        assert (query.selection.excluded.tolist(), query.skipped) == ([1, 0, 3], ["gone", "7"])
        with pytest.raises(hin.InputError, match="2 item nodes are named"):
            recommender.prepare(exclude=["TOOL"])
        recommender.warm()


def test_reasons_say_what_two_items_have_in_common():
    why = hin.Recommender(fitted("netmf"), relation=BUY).explain(None, "i5", history=["i0", "i31"])
    shared = {reason.id: reason.in_common for reason in why.reasons}
    assert shared == {"i0": ["brand: b0", "genre: d"], "i31": [], None: []}


def clustered(count=6000):
    random = np.random.default_rng(0)
    centres = random.normal(size=(60, 8))
    users, items = (
        centres[np.arange(count) % 60] + 0.2 * random.normal(size=(2, count, 8))
    ).astype(np.float32)
    seen = sparse.random_array((count, count), density=0.001, format="csr", random_state=0)
    return Search(Factors(users.__getitem__, items, np.arange(count) > 5), seen)


EXACT = clustered()


@given(st.lists(st.sampled_from([None, 0, 0.001, 0.05, 0.9]), min_size=1, max_size=6))
def test_each_query_is_searched_within_its_own_limits(shares):
    random, rows = np.random.default_rng(len(shares)), np.arange(len(shares))
    plain = np.where(EXACT.seen[rows].toarray() > 0, -np.inf, EXACT.scores.block(rows))
    limits = []
    for row, share in enumerate(shares):
        mask = random.random(plain.shape[1]) < (1 if share is None else share)
        excluded = np.argsort(-plain[row])[: 20 * row]
        plain[row, ~mask], plain[row, excluded] = -np.inf, -np.inf
        limits.append(Limits(None if share is None else Allowed(mask), excluded))
    found, scores = EXACT.best(rows, 9, limits=limits)
    np.testing.assert_allclose(scores, -np.sort(-plain)[:, :9], atol=1e-4)
    assert np.array_equal(found < 0, np.isinf(scores))
    np.testing.assert_allclose(
        np.take_along_axis(plain, found, 1)[found >= 0], scores[found >= 0], atol=1e-4
    )


def test_the_index_keeps_filtered_lists_full_and_good(tmp_path):
    index = IndexedSearch(EXACT, np.arange(6000), 0.97, tmp_path / "deleted")
    assert not (tmp_path / "deleted").exists()
    items, rows = np.arange(6000), np.arange(40)
    best = EXACT.best(rows, 2)[0]
    scanned = []
    for mask in (items % 7 > 0, items % 60 >= 30, items % 500 == 9):
        allowed = Allowed(mask)
        limits = [Limits(allowed, own) for own in best]
        found = np.vstack([index.best(rows[[r]], 10, limits=[limits[r]])[0] for r in rows])
        truth = EXACT.best(rows, 10, limits=limits)[0]
        assert (found >= 0).all()
        assert mask[found].all()
        assert not (found[:, :, None] == best[:, None]).any()
        assert (found[:, :, None] == truth[:, None]).any(axis=1).mean() > 0.95
        scanned.append(allowed in index._clusters._known)
    assert scanned == [True, True, False]


def test_the_bulk_search_finds_what_faiss_finds(monkeypatch):
    index, rows = IndexedSearch(EXACT, np.arange(6000), 0.97, None), np.arange(0, 6000, 7)
    limits = [Limits(None, own) for own in EXACT.best(rows, 2)[0]]
    _, expected = index.best(rows, 10, limits=limits)
    monkeypatch.setattr("pgl_hin.serving.index.BULK_FROM", 100)
    found, scores = index.best(rows, 10, limits=limits)
    np.testing.assert_allclose(scores, expected, atol=1e-4)
    plain = np.take_along_axis(EXACT.scores.block(rows), found, axis=1)
    np.testing.assert_allclose(scores, plain, atol=1e-4)


@pytest.fixture
def infer(tmp_path, capsys):
    fitted("netmf").save(tmp_path / "run")

    def infer(flags, *more, status=0):
        command = ["infer", "-m", tmp_path / "run", "--format", "jsonl", *flags.split(), *more]
        capsys.readouterr()
        assert main(list(map(str, command))) == status
        out, err = capsys.readouterr()
        return [json.loads(line) for line in out.splitlines()], err

    return infer


def test_the_command_answers_as_python_does(infer, write):
    recommender, ask = (
        hin.Recommender(fitted("netmf"), relation=BUY),
        "--recommend item --relation buy -k 4",
    )
    filters = {"where": {"genre": ["a", "b"], "price": {"max": 40}}, "at_most": {"brand": 1}}
    flags = f"{ask} --where genre=a,b price<=40 --at-most brand=1 --type user"
    rows, _ = infer(f"{flags} --for u0 nobody --exclude item:i1", f"@{write('out.txt', 'i3')}")
    ranking = recommender.recommend(["u0", "nobody"], 4, exclude=["i1", "i3"], **filters)
    assert [row["id"] for row in rows] == ranking.ids.ravel().tolist()
    assert [(row["query"], row["fallback"]) for row in rows[::4]] == [
        ("u0", False),
        ("nobody", True),
    ]

    rows, notices = infer(f"{flags} --history i0 gone view:i3 --weights 1 2 3 --explain")
    history, weights = {"buy": ["i0"], "view": ["i3"]}, {"buy": [1], "view": [3]}
    ranking = recommender.for_history([history], 4, weights=[weights], **filters)
    assert [row["score"] for row in rows] == pytest.approx(ranking.scores[0].tolist(), abs=1e-5)
    why = recommender.explain(None, rows[0]["id"], 3, history=history, weights=weights)
    assert rows[0]["because"] == str(why)
    assert "Skipped 1 unknown item(s), such as 'gone'" in notices

    rows, _ = infer("--for item:i4 --candidates i5 i4 i6")
    assert sorted(row["id"] for row in rows) == ["i5", "i6"]


def test_the_command_scores_given_pairs(infer, write):
    expected = hin.Recommender(fitted("netmf"), relation=BUY).score("u1", ["i2", "i3"]).tolist()
    table = write("pairs.csv", "item,user\ni2,u1\ni3,u1\ngone,u1\n")
    for flags in (
        ["--pairs", table, "--recommend", "item"],
        ["--score", "item:i2", "i3", "gone", "--for", "u1"],
    ):
        rows, _ = infer("--type user --relation buy", *flags)
        assert [row["score"] for row in rows] == pytest.approx([*expected, None], abs=1e-5)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--where price<3", "one of =, !=, >=, <="),
        ("--at-most brand", "as in brand=2"),
        ("--history i0 --weights 1 2", "one for each"),
        ("--history gone --strict", "No item has the id or name 'gone'"),
        ("--text mug", "does not read text"),
    ],
)
def test_the_command_says_what_is_wrong(infer, flags, message):
    assert message in infer(f"--recommend item --for user:u0 {flags}", status=1)[1]


def test_a_large_exact_search_packs_its_items_and_finds_the_same(monkeypatch):
    rows = np.arange(0, 6000, 9)
    _, expected = EXACT.best(rows, 10)
    monkeypatch.setattr("pgl_hin.base.search._PACKED_FROM", 1)
    monkeypatch.setattr("pgl_hin.linalg.panels._PACKED_FROM", 1)
    np.testing.assert_allclose(clustered().best(rows, 10)[1], expected, atol=1e-4)


def read_column(write, cells, **keys):
    rows = "".join(f'i{n},"{cell}"\n' for n, cell in enumerate(cells))
    items = {"path": write("items.csv", f"id,price\n{rows}"), **(keys or {"columns": ["price"]})}
    edges = {("user", "item"): (["ann"], ["i0"])}
    return (
        hin.read_graph(edges, nodes={"item": items}, verbose=False)
        .nodes["item"]
        .filterable["price"]
    )


@pytest.mark.parametrize("key", ["columns", "features"])
def test_the_usual_marks_among_numbers_are_missing(write, key):
    prices = read_column(write, ["4", "n/a", "NULL", "-", "", "2.5"], **{key: ["price"]})
    np.testing.assert_array_equal(prices, [4, np.nan, np.nan, np.nan, np.nan, 2.5])


@pytest.mark.parametrize("stray", ["$12", "1,299.00", "0,5", "ask"])
def test_a_stray_cell_among_numbers_is_refused_unless_they_are_categories(write, stray):
    cells = ["4", "07", stray, "2.5", "n/a"]
    with pytest.raises(hin.BadInputError, match=r"items\.csv, line 4: .* move it to `categories`"):
        read_column(write, cells)
    assert read_column(write, cells, categories=["price"]).to_lists() == [[c] for c in cells]
    graph = hin.HeteroGraph.from_edges({("user", "item"): ([1], [0])})
    with pytest.raises(hin.BadInputError, match="pass categories=True"):
        graph.set_column("item", range(4), cells[:4], "price")


def test_words_with_some_numbers_are_categories(write):
    assert read_column(write, ["S", "M", "38", "none"]).values == ("38", "M", "S", "none")
