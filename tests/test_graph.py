import networkx as nx
import numpy as np
import pytest
from conftest import edge_weights
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import pgl_hin as hin
from pgl_hin import HeteroGraph, InputError, MetaPath
from pgl_hin.graph.ids import as_text, find
from pgl_hin.graph.interning import intern_chunks


def test_ids_are_text_and_per_type():
    users = [7, "7", "007", 7.0, 2**63 + 1, "NA"]
    g = HeteroGraph.from_edges({("user", "item"): (users, np.full(6, 2**64 - 1, np.uint64))})
    assert g.ids("user").tolist() == ["7", "007", "9223372036854775809", "NA"]
    assert g.ids("item").tolist() == ["18446744073709551615"]
    assert g.rows("user", ["NA", 7]).tolist() == [3, 0]
    assert g.decode([4, 1, -1]) == [("item", "18446744073709551615"), ("user", "007")]


@given(st.lists(st.tuples(st.integers(0, 6), st.integers(0, 6), st.integers(1, 9)), min_size=1))
def test_adjacency_matches_a_dictionary(triples):
    expected = {}
    for a, b, weight in triples:
        expected[str(a), str(b)] = expected.get((str(a), str(b)), 0) + weight
    columns = tuple(zip(*triples, strict=True))
    edges = {("a", "b"): columns, ("c", "c"): columns, ("d", "d"): columns, ("e", "f"): columns[:2]}
    g = HeteroGraph.from_edges(edges, directed=[("d", "d")])
    mirrored = {(b, a): weight for (a, b), weight in expected.items()}
    assert edge_weights(g, ("a", "b")) == edge_weights(g, ("d", "d")) == expected
    assert edge_weights(g, ("b", "a")) == mirrored
    assert edge_weights(g, ("e", "f")) == dict.fromkeys(expected, 1)
    assert edge_weights(g, ("c", "c")) == {
        pair: max(expected.get(pair, 0), mirrored.get(pair, 0)) for pair in expected | mirrored
    }


@given(st.lists(st.text("ab\0é", min_size=1, max_size=20), min_size=1), st.integers(0, 3))
def test_compiled_interning_matches_a_dictionary(words, skipped):
    words = words * 2
    distinct, rows = intern_chunks(as_text(["x"] * skipped + words)[skipped:], 10**9)
    assert distinct.to_pylist() == list(dict.fromkeys(words))
    assert distinct.take(rows).to_pylist() == words


def test_interning_survives_growth():
    numbers = np.random.default_rng(0).integers(0, 2_000_000, 1_500_000) * 1_000_003
    g = HeteroGraph.from_edges({}, nodes={"n": numbers})
    firsts = np.sort(np.unique(numbers, return_index=True)[1])
    assert np.array_equal(np.asarray(g.nodes["n"].ids.cast("int64")), numbers[firsts])


@pytest.mark.parametrize("known", [3, 100])
def test_find_marks_unknown_ids(known):
    ids = as_text(range(known)).combine_chunks()
    assert find(ids, as_text([2, "x", 0, 2])).tolist() == [2, -1, 0, 2]


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        (([1, 2], [1]), "2 sources but 1 destinations"),
        (([1, None], [1, 2]), "position 1 is missing"),
        (([1.0, np.nan], [1, 2]), "position 1 is missing"),
        (([1], [1], [-1]), "Edge 0 has weight -1"),
        (([1], [1], [np.nan]), "weight nan"),
        (([1], [1], [1, 2]), "1 edges but 2 weights"),
        ([("ann", "tea"), ("bo", "cup")], "edges or columns"),
        ("edges.tsv", "go to read_graph"),
    ],
)
def test_bad_edges_are_refused(edges, message):
    with pytest.raises(InputError, match=message):
        HeteroGraph.from_edges({("a", "b"): edges})


@pytest.fixture
def rich():
    edges = {
        ("user", "buy", "item"): ([1, 2], ["x", "y"], [2, 3]),
        ("user", "see", "item"): ([1], ["y"]),
    }
    g = HeteroGraph.from_edges(edges, directed=[("user", "see", "item")])
    g.set_features("item", ["y", "z"], [[1, 2], [3, 4]])
    g.set_features("user", [2], sparse.csr_array([[0, 5.0]]))
    g.set_text("item", ["w", "x"], ["新", "old"])
    g.set_names("user", [2], ["Bo"])
    g.set_attribute("item", ["x", "z"], [["red", "big"], "red"], "look")
    g.set_labels("user", [1, 1, 2], ["a", "b", "a"])
    g.set_labels("user", [2], ["c"])
    g.set_features("item", ["x"], [[9, 9]])
    return g


@pytest.mark.parametrize("saved", [False, True])
def test_node_data_follows_the_ids(rich, saved, tmp_path):
    if saved:
        rich.save(tmp_path / "g")
        rich = hin.load(tmp_path / "g")
        assert not rich.relations["user", "buy", "item"].matrix.indices.flags.owndata
    assert rich.ids("item").tolist() == ["x", "y", "z", "w"]
    assert rich.features("item").tolist() == [[9, 9], [1, 2], [3, 4], [0, 0]]
    assert rich.features("user").toarray().tolist() == [[0, 0], [0, 5]]
    assert rich.text("item").tolist() == ["old", "", "", "新"]
    assert rich.names("user").tolist() == ["1", "Bo"]
    assert rich.attributes("item")["look"].to_lists() == [["big", "red"], [], ["red"], []]
    assert rich.labels("user").to_lists() == [["a", "b"], ["c"]]
    assert rich.degrees("item").tolist() == [1, 2, 0, 0]
    assert edge_weights(rich, ("user", "item")) == {("1", "x"): 2, ("2", "y"): 3, ("1", "y"): 1}
    assert edge_weights(rich, ("item", "user")) == {("x", "1"): 2, ("y", "2"): 3}


def test_a_refused_change_leaves_the_graph_alone(rich):
    for change, message in [
        (lambda: rich.set_features("item", ["new"], [[1, np.inf]]), "infinity"),
        (lambda: rich.set_features("item", ["new"], [[1, 2, 3]]), "width 2"),
        (lambda: rich.set_text("item", ["new", "new"], ["a", "b"]), "more than one text"),
        (lambda: rich.set_labels("item", ["new"], ["a"]), "No item has the id 'new'"),
        (lambda: rich.ids("iten"), "Did you mean 'item'"),
    ]:
        with pytest.raises(InputError, match=message):
            change()
    assert rich.num_nodes("item") == 4


def test_scipy_and_networkx():
    g = HeteroGraph.from_edges({("a", "b"): sparse.csr_matrix([[0, 2, 0], [0, 0, 0]])})
    assert g.adjacency(("a", "b")).toarray().tolist() == [[0, 2, 0], [0, 0, 0]]
    club = nx.karate_club_graph()
    converted = HeteroGraph.from_networkx(club).adjacency(("node", "node"))
    assert np.array_equal(converted.toarray(), nx.to_numpy_array(club))
    typed = nx.DiGraph([("ann", "tea")])
    nx.set_node_attributes(typed, {"ann": "user", "tea": "item"}, "type")
    assert HeteroGraph.from_networkx(typed).directions() == [(("user", "user2item", "item"), False)]


@pytest.fixture(scope="module")
def schema():
    keys = [("paper", "author"), ("paper", "conf"), ("paper", "cites", "paper")]
    keys += [("user", "buy", "item"), ("user", "click", "item"), ("paper", "field-of-study")]
    return HeteroGraph.from_edges(dict.fromkeys(keys, ([1], [1])), directed=[("paper", "conf")])


@pytest.mark.parametrize(
    ("spec", "types", "relations"),
    [
        ("a2p-p2a", "author-paper-author", [["paper2author"]] * 2),
        (" author - paper -author; ", "author-paper-author", [["paper2author"]] * 2),
        ("user-item-user", "user-item-user", [["buy", "click"]] * 2),
        ("user-buy-item-click-user", "user-item-user", [["buy"], ["click"]]),
        ("u2buy2i-i2click2u", "user-item-user", [["buy"], ["click"]]),
        ("buy-buy", "user-item-user", [["buy"]] * 2),
        ("cites-paper2conf", "paper-paper-conf", [["cites"], ["paper2conf"]]),
        ([("item", "buy", "user"), ("user", "buy", "item")], "item-user-item", [["buy"]] * 2),
        ("paper-field-of-study", "paper-field-of-study", [["paper2field-of-study"]]),
    ],
)
def test_meta_path_forms(schema, spec, types, relations):
    (path,) = MetaPath.parse(spec, schema)
    assert str(path) == types
    assert [[key[1] for key, _ in hop.directions] for hop in path.hops] == relations


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("author-conf-author", "does not chain.*From author you can go to: paper"),
        ("a2p-a2p", "does not chain"),
        ("autor-paper", "Did you mean 'author'"),
        ("conf-paper", "Set symmetry: true"),
        ("c2p-p2c", "Set symmetry: true"),
        ("author", "must go on"),
        ("author--paper", "empty step"),
        (" ; ", "is empty"),
    ],
)
def test_bad_meta_paths(schema, spec, message):
    with pytest.raises(InputError, match=message):
        MetaPath.parse(spec, schema)


@given(
    st.lists(st.sampled_from(["-", "-", ";", "2", "p", "a", "paper", "author", "buy", "user", " "]))
)
def test_any_text_is_a_chain_or_a_clear_error(schema, pieces):
    try:
        paths = MetaPath.parse("".join(pieces), schema)
    except InputError:
        return
    assert all(a.dst == b.src for p in paths for a, b in zip(p.hops, p.hops[1:], strict=False))
