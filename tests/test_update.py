"""`update` takes new rows in, and replaces a run all at once or not at all."""

import json
from collections import Counter
from dataclasses import fields

import numpy as np
import pytest
from conftest import edge_weights
from hypothesis import given
from hypothesis import strategies as st
from small_shop import ERASED, WORDS, snapshot, write_shop

import pgl_hin as hin
from pgl_hin.cli import main
from pgl_hin.core import storage
from pgl_hin.graph.changes import changes
from pgl_hin.graph.node_data import GROUPS
from pgl_hin.graph.nodes import Nodes
from pgl_hin.graph.removing import without_nodes

Graph = hin.HeteroGraph.from_edges
BUY = ("user", "buy", "item")
PATHSIM = {"name": "pathsim", "meta_path": "user-item-user"}
TODAY = "day,thing,shopper\n900,i1,new\n901,i2,u0\n"


@pytest.fixture
def train(tmp_path):
    def train(model=PATHSIM, **config):
        config = {"graph": write_shop(tmp_path), "model": model, **config}
        hin.train(config, {"save_dir": tmp_path / "run"})
        return tmp_path / "run"

    return train


@pytest.fixture
def command(capsys):
    def command(run, *arguments):
        capsys.readouterr()
        status = main(["update", "-m", str(run), *map(str, arguments)])
        return status, "".join(capsys.readouterr())

    return command


def test_new_rows_give_the_graph_that_the_whole_files_would(train, command, write, tmp_path):
    run = train()
    people = "id,name,bio,town,age\nnew,New,blue,town9,33\nu1,Renamed,,town0,21\n"
    items = "id,title,brand,shelf,price\ni99,cup,b,low,2.5\n"
    arguments = ["--edges", write("day=2/buys.csv", TODAY)]
    arguments += ["--nodes", write("today/users.csv", people), f"item={write('i.csv', items)}"]
    arguments += ["--labels", write("l.csv", "id,label\nnew,kind1\n")]
    status, said = command(run, *arguments)
    assert status == 0
    assert "user nodes: 1 added, 1 changed; 51 now\nitem nodes: 1 added; 26 now" in said
    assert "user-buy-item edges: 2 added; 213 now\nUpdated pathsim in" in said

    graph = write_shop(tmp_path)
    for name, old, new in (
        ("buys.csv", "day\n", "day\nnew,i1,900\nu0,i2,901\n"),
        (
            "users.csv",
            f"u1,User 1,{WORDS[1]},town1,21",
            "new,New,blue,town9,33\nu1,Renamed,,town0,21",
        ),
        ("items.csv", "price\n", "price\ni99,cup,b,low,2.5\n"),
        ("kinds.csv", "label\n", "label\nnew,kind1\n"),
    ):
        write(name, (tmp_path / name).read_text().replace(old, new))
    whole, ours = hin.read_graph(**graph), hin.load(run).graph_
    assert edge_weights(ours, BUY) == edge_weights(whole, BUY)
    for node_type in whole.nodes:
        rows = ours.rows(node_type, whole.ids(node_type))
        assert ours.names(node_type)[rows].tolist() == whole.names(node_type).tolist()
        assert ours.text(node_type)[rows].tolist() == whole.text(node_type).tolist()
        for name, column in whole.nodes[node_type].filterable.items():
            own = ours.nodes[node_type].filterable[name]
            if isinstance(column, np.ndarray):
                np.testing.assert_array_equal(own[rows], column)
            else:
                assert own.take(rows).to_lists() == column.to_lists()

    before = snapshot(run)
    for again in (arguments, ["--graph"]):
        assert command(run, *again)[1].count("already up to date") == 1
    assert snapshot(run) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--edges", "buy=bad.csv"], "bad.csv, line 3"),
        (["--edges", "good.csv"], "Say which relation"),
        (["--edges", "bye=good.csv"], "unknown relation 'bye'"),
        (["--edges", "buy=absent.csv"], "No file at"),
        (["--edges", "buy=good.csv", "-o", "encodng=gbk"], "Did you mean 'encoding'"),
        (["--edges", "buy=good.csv", "-o", "missing_features=error"], "'new', have no features"),
        (["--nodes", "user=good.csv"], "unknown column"),
        (["--remove", "user:u1", "user:v2"], "1 of the ids to remove are unknown: user 'v2'"),
        (["--remove", "user:U2", "--allow-unknown"], "differs from 'u2' only in case"),
        (["--remove", "u1"], "has no node type"),
        (["--remove", "user:u1", "--readmit", "user:u1"], "Choose one"),
        (["--remove-from", "user=good.csv"], "are unknown"),
        (["--graph"], "Check that its files are whole"),
        ([], "Say what changed"),
    ],
)
def test_a_mistake_changes_nothing(arguments, message, train, command, write, monkeypatch):
    run = train()
    write("good.csv", TODAY)
    write("bad.csv", TODAY.replace("901", "soon"))
    write("buys.csv", TODAY)
    monkeypatch.chdir(run.parent)
    before = snapshot(run)
    status, said = command(run, *arguments)
    assert status == 1
    assert message in said
    assert snapshot(run) == before


def test_a_failed_save_and_a_second_update_change_nothing(train, command, monkeypatch):
    before = snapshot(run := train())
    with storage.claimed(run):
        assert "Another run is using" in command(run, "--remove", "user:u1")[1]

    def fail(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(hin.PathSim, "_write_more", fail)
    assert command(run, "--remove", "user:u1")[0] == 1
    assert snapshot(run) == before


@pytest.mark.parametrize(
    ("node_type", "name", "text", "gone"),
    [
        ("user", "a.txt", "7\r\n\r\n007\r\n", ["7", "007"]),
        ("user", "a.csv", "\ufeffUser ID\n7\n", ["7"]),
        ("user", "a.txt", "name\n7\n", ["name", "7"]),
        ("user", "a.csv", "auth0|12\n", ["auth0|12"]),
        ("user", "a.txt", "Li, Na\n7", ["Li, Na", "7"]),
        ("user", "a.csv", "id,user_id,reason\n8,7,asked\n", ["7"]),
        ("user", "a.txt", "", []),
        ("user", "a.csv", "user_id,reason\n", []),
        (None, "a.txt", "user:7\nuser:auth0|12\n", ["7", "auth0|12"]),
        (None, "a.csv", "type;id\nuser;8\n", ["8"]),
        (None, "a.csv", "user\n8\n", ["8"]),
        ("user", "a.csv", "7,8\n", "unknown: user '7,8'"),
        ("user", "a.txt", "7\t8\n", "no header says"),
        ("user", "a.txt", "bob\n7\n8\n", r"unknown: user 'bob' \(.*a.txt, line 1\)"),
        ("user", "a.txt", "7.0\n", "differs from '7'"),
        ("user", "a.csv", "user,reason\n7,asked\n8,left,twice\n", "line 3: 3 cell"),
        ("user", "a.csv", "id,customer\n8,7\n", "no header says"),
        ("user", "a.csv", "item_id\n7\n", "its header names item"),
        (None, "a.txt", "7\n", "line 1: '7' has no node type"),
    ],
)
def test_a_list_of_ids_is_read_whole_or_refused(node_type, name, text, gone, write, tmp_path):
    users = ["7", "007", "8", "name", "auth0|12", "Li, Na", "stays"]
    hin.PathSim("user-item-user").fit(Graph({BUY: (users, [7] * 7)})).save(run := tmp_path / "run")
    listed = [(node_type, write(name, text))]
    if isinstance(gone, str):
        with pytest.raises(hin.BadInputError, match=gone):
            hin.update(run, remove_from=listed)
    else:
        left = hin.update(run, remove_from=listed).model.graph_.ids("user")
        assert left.tolist() == [user for user in users if user not in gone]


def test_an_unknown_id_may_be_kept_out_and_an_empty_day_is_no_error(train, command, write):
    run = train()
    assert "unknown: user 'new'" in command(run, "--remove", "user:new", "--allow-unknown")[1]
    status, said = command(
        run, "--edges", f"buy={write('today.csv', TODAY)}", "--remove", "user:new"
    )
    assert status == 0
    assert "1 added" in said
    assert "user nodes: 1 kept out" in said
    status, said = command(run, "--edges", f"buy={write('today.csv', 'day,thing,shopper')}")
    assert status == 0
    assert "is empty" in said
    assert "already up to date" in said


def test_test_edges_come_back_and_old_scores_are_set_aside(train, tmp_path, capsys):
    run = train(eval={"links": {"relation": BUY, "split": "time"}})
    scores = hin.load(run).metrics_["links"]
    model = hin.update(run, remove=["user:u1"]).model
    whole = edge_weights(hin.read_graph(**write_shop(tmp_path)), BUY)
    assert edge_weights(model.graph_, BUY) == {k: v for k, v in whole.items() if k[0] != "u1"}
    metrics = json.loads((run / "metrics.json").read_text())
    assert "links" not in metrics
    assert metrics["at_training"]["links"] == scores
    assert not list(run.rglob("held_out.arrow"))
    assert hin.update(run, remove=["user:u2"]).model.metrics_["at_training"]["links"] == scores
    with pytest.raises(hin.BadInputError, match="has been updated since its training"):
        hin.train(run / "config.yaml", resume=True)
    assert "links" in hin.train(run / "config.yaml").metrics_


def test_a_run_from_python_takes_tables_by_their_headers(tmp_path):
    graph = Graph({BUY: (["ann", "bo"], [1, 1], [2, 3], {"time": [5, 6]})})
    graph.set_text("item", [1], ["tea"])
    graph.set_features("item", [1], [[1, 2]], "size")
    hin.PathSim("user-item-user").fit(graph).save(tmp_path / "run")
    before = snapshot(tmp_path / "run")
    edges = {"user": ["ann", "ann"], "item": [1, 2], "weight": [4, 1], "time": [5, 7]}
    items = {"path": {"id": [2], "text": ["cup"], "a": [3], "b": [4]}, "features": ["a", "b"]}
    done = hin.update(
        tmp_path / "run", edges={"path": edges}, nodes={"item": items}, output=tmp_path / "new"
    )
    graph = hin.load(tmp_path / "new").graph_
    assert edge_weights(graph, BUY) == {("ann", "1"): 4, ("ann", "2"): 1, ("bo", "1"): 3}
    assert graph.text("item").tolist() == ["tea", "cup"]
    assert graph.features("item", "size").tolist() == [[1, 2], [3, 4]]
    assert done.changes.edges == {"user-buy-item": (1, 0, 1, 3)}
    assert snapshot(tmp_path / "run") == before
    with pytest.raises(hin.BadInputError, match="saved without a config"):
        hin.update(tmp_path / "run", graph=True)


def test_a_filter_keeps_its_choices_until_it_is_retrained(train):
    run = train({"name": "graph_filter", "relation": BUY})
    old = hin.load(run)
    new = hin.update(run, remove=ERASED).model
    assert (new.chosen_, new.settings(), new.validation_) == (old.chosen_, old.settings(), {})
    assert hin.update(run, retrain=True).model.validation_


def test_a_corrected_label_is_learnt(train):
    run = train({"name": "gnetmine"})
    model = hin.update(run, labels={"path": {"id": ["u0", "u3"], "label": ["other"] * 2}}).model
    assert "other" in model.classes_


def test_a_model_of_ones_own_is_trained_again(tmp_path, monkeypatch):
    monkeypatch.setattr("pgl_hin.base.registry._registered", {})

    @hin.register
    class Degrees(hin.Embedding):
        name = "degrees"

        def fit(self, graph, checkpoints=None):
            degrees = self._begin(graph).degrees("user")
            self.embeddings_, self.reached_ = {"user": degrees[:, None]}, {"user": degrees > 0}
            return self

    Degrees().fit(Graph({BUY: (["ann", "bo"], [1, 1])})).save(tmp_path)
    model = hin.update(tmp_path, edges=(["bo"], [2]), remove=["user:ann"]).model
    assert model.embeddings_["user"].tolist() == [[2]]


def test_skip_gram_keeps_its_space_and_settles_once_enough_has_changed(academic, tmp_path):
    old = hin.MetaPath2Vec("author-paper-conf-paper-author", embed_size=16).fit(academic)
    old.save(tmp_path)
    before = np.delete(old.vectors("author"), rarest := academic.degrees("author").argmin(), axis=0)
    model = hin.update(tmp_path, remove={"author": rarest}).model
    np.testing.assert_allclose(model.vectors("author"), before, atol=1e-6)
    assert model.unsettled_ > 0
    papers = np.arange(0, 160, 4)
    model = hin.update(tmp_path, edges={"paper-author": (papers, 200 + papers % 3)}).model
    assert model.unsettled_ == 0
    after = model.vectors("author")[:-3]
    cosines = (
        (before * after).sum(1) / np.linalg.norm(before, axis=1) / np.linalg.norm(after, axis=1)
    )
    assert 0.9 < cosines.mean() < 0.9999
    nearest = model.most_similar([200, 201, 202], k=10, node_type="author")[0].astype(int)
    assert np.mean((nearest % 4 == 0) | (nearest >= 200)) > 0.8


def test_removal_knows_all_that_nodes_hold():
    assert {field.name for field in fields(Nodes)} == {*GROUPS, "ids", "labels", "feature_names"}


EVENTS = st.lists(st.tuples(*[st.integers(0, 5)] * 3), min_size=1, max_size=20)


def graph_of(events):
    users, items, times = zip(*events, strict=True)
    return Graph({BUY: (users, items, None, {"time": np.array(times)})})


@given(EVENTS, st.sets(st.integers(0, 5)))
def test_removal_leaves_the_graph_of_the_other_events(events, gone):
    graph = graph_of(events)
    left = without_nodes(graph, {"user": np.isin(graph.ids("user").astype(int), list(gone))})
    entries = left.relations[BUY].matrix.tocoo()
    ends = left.ids("user")[entries.row].astype(int), left.ids("item")[entries.col].astype(int)
    expected = [event for event in events if event[0] not in gone]
    found = zip(*ends, left.relations[BUY].features["time"], strict=True)
    assert Counter(found) == Counter(expected)
    assert set(left.ids("item")) == {str(event[1]) for event in expected}


@given(EVENTS, EVENTS)
def test_changes_are_the_differences_of_the_events(old, new):
    added, removed = Counter(new) - Counter(old), Counter(old) - Counter(new)
    counts = changes(graph_of(old), graph_of(new)).edges["user-buy-item"]
    assert counts == (added.total(), removed.total(), 0, len(new))


def test_a_table_with_some_of_the_columns_leaves_the_others_alone(write, tmp_path):
    items = write("items.csv", "id,title,kind,price,stock\n007,tea,food,4,1\n008,saw,tool,9,2\n")
    keys = {"name": "title", "attributes": ["kind"], "features": ["price", "stock"]}
    buys = {"src": "user", "dst": "item", "path": write("buys.csv", "user,item\na,007\nb,008\n")}
    graph = {"edges": [buys], "nodes": {"item": {"path": items, **keys}}}
    hin.train({"graph": graph, "model": PATHSIM, "save_dir": tmp_path / "run"})

    hin.update(tmp_path / "run", nodes=write("stock.csv", "id,stock\n008,0\n"))
    after = hin.update(tmp_path / "run", nodes=write("t.csv", "id,Title\n007,mate\n")).model.graph_
    assert after.features("item").tolist() == [[4, 1], [9, 0]]
    assert after.names("item").tolist() == ["mate", "saw"]
    assert after.nodes["item"].attributes["kind"].to_lists() == [["food"], ["tool"]]
    for rows, message in (
        ("id,titel,stock\n007,tea,3\n", "unknown column 'title'"),
        ("id,title\n009,cup\n", "'009', have no features"),
    ):
        with pytest.raises(hin.BadInputError, match=message):
            hin.update(tmp_path / "run", nodes=write("bad.csv", rows))


def test_an_id_that_has_lost_its_zeros_is_refused(tmp_path):
    graph = hin.HeteroGraph.from_edges({("user", "item"): (["ann", "bo"], ["007", "010"])})
    hin.PathSim("user-item-user").fit(graph).save(tmp_path)
    with pytest.raises(hin.BadInputError, match="'7' looks like the known '007'"):
        hin.update(tmp_path, edges=(["bo"], ["7"]))
    done = hin.update(tmp_path, edges=(["bo"], ["7"]), options={"ids": "text"})
    assert done.model.graph_.ids("item").tolist() == ["007", "010", "7"]


def test_a_word_among_new_prices_is_refused_with_its_line(tmp_path, write):
    graph = hin.HeteroGraph.from_edges({("user", "item"): (["ann", "bo"], ["tea", "cup"])})
    graph.set_column("item", ["tea", "cup"], [4, 12], "price")
    hin.PathSim("user-item-user").fit(graph).save(tmp_path / "run")
    with pytest.raises(hin.BadInputError, match="line 3: 'ask' in column price is no number"):
        hin.update(tmp_path / "run", nodes={"item": write("p.csv", "id,price\ntea,5\ncup,ask\n")})


def test_a_column_keeps_its_kind_whatever_the_new_rows_look_like(tmp_path, write):
    graph = hin.HeteroGraph.from_edges({("user", "item"): (["ann", "bo"], ["tea", "cup"])})
    graph.set_column("item", ["tea", "cup"], [4, 12], "price")
    graph.set_column("item", ["tea", "cup"], ["038", "40"], "size", categories=True)
    hin.PathSim("user-item-user").fit(graph).save(tmp_path / "run")
    rows = write("p.csv", "id,price,size\ntea,N/A,042\n")
    columns = hin.update(tmp_path / "run", nodes={"item": rows}).model.graph_.nodes["item"].columns
    np.testing.assert_array_equal(columns["price"], [np.nan, 12])
    assert columns["size"].to_lists() == [["042"], ["40"]]


@pytest.mark.parametrize(("name", "meant"), [("veiw", "view"), ("Buy", "buy")])
def test_a_stray_behaviour_is_no_new_relation(name, meant, command, write, tmp_path):
    log = "user,item,event\nann,tea,view\nann,tea,buy\nbo,tea,view\n"
    edges = {
        "src": "user",
        "dst": "item",
        "path": write("log.csv", log),
        "relation_column": "event",
    }
    hin.train(
        {"graph": {"edges": [edges]}, "model": PATHSIM, "save_dir": (run := tmp_path / "run")}
    )
    today, before = (
        write("today.csv", f"user,item,event\nbo,cup,view\nbo,tea,{name}\n"),
        snapshot(run),
    )
    for flags in ([], ["--retrain"]):
        status, said = command(run, "--edges", today, *flags)
        assert status == 1
        assert f"today.csv, line 3: unknown relation '{name}'. Did you mean '{meant}'?" in said
    write("log.csv", f"{log}bo,tea,biy\n")
    assert "unknown relation 'biy'" in command(run, "--graph")[1]
    assert snapshot(run) == before
    assert command(run, "--edges", today, "--new-relation", name)[0] == 0
    assert ("user", name, "item") in hin.load(run).graph_.relations


@pytest.mark.parametrize("time", ["46043", "1768953600000"])
def test_times_in_another_unit_are_refused(time, write, tmp_path):
    log = write("log.csv", "user,item,time\nann,tea,2026-01-20\nbo,tea,2026-01-21\n")
    edges = {"src": "user", "dst": "item", "path": log, "time": "time"}
    hin.train({"graph": {"edges": [edges]}, "model": PATHSIM, "save_dir": tmp_path / "run"})
    with pytest.raises(hin.BadInputError, match=f"line 2: the time {time} cannot have the unit"):
        hin.update(tmp_path / "run", edges=write("new.csv", f"user,item,time\nbo,cup,{time}\n"))


def test_a_save_links_only_the_weights_that_are_unchanged(tmp_path):
    def save(*pieces, folder=tmp_path / "run"):
        with storage.writing(folder, "model") as data:
            if not (linked := storage.carry_over(path := data / "weights.npy", *pieces)):
                np.save(path, np.concatenate(pieces, axis=None))
        np.testing.assert_array_equal(np.load(path), np.concatenate(pieces, axis=None))
        assert path.stat().st_nlink == 1
        return linked

    matrix, bias = np.arange(6.0).reshape(2, 3).T, np.ones(2)
    assert not save(matrix, bias)
    assert save(matrix, bias)
    assert not save(matrix, bias, folder=tmp_path / "other")
    assert not save(matrix, -bias)
    assert not save(matrix, -bias[:1])
    next(tmp_path.glob("run/data-*/weights.npy")).write_bytes(b"damaged")
    assert not save(matrix, -bias[:1])
