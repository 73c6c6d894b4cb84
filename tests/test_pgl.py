import os
import pickle

import numpy as np
import pgl
import pytest
from conftest import edge_weights

import pgl_hin as hin

TYPES = ["p", "a", "p", "a", "c"]
EDGES = {"p2a": [(0, 1), (2, 3), (0, 3), (0, 1)], "a2p": [(1, 0)], "mixed": [(0, 4), (1, 3)]}


@pytest.fixture(params=[list(enumerate(TYPES)), np.array(TYPES), list(enumerate(np.array(TYPES)))])
def heter(request):
    return pgl.HeterGraph(
        EDGES,
        node_types=request.param,
        node_feat={"x": np.arange(10.0).reshape(5, 2), "slot": np.arange(5)},
        edge_feat={name: {"time": np.arange(len(pairs))} for name, pairs in EDGES.items()},
    )


def assert_same(result, original):
    assert list(result.node_types) == list(original.node_types)
    for name, value in original.node_feat.items():
        np.testing.assert_array_equal(result.node_feat[name], value, strict=True)
    assert set(result.edge_types) == set(original.edge_types)
    for name in original.edge_types:
        rows = [
            np.column_stack([g[name].edges, g[name].edge_feat["time"]]) for g in (result, original)
        ]
        assert sorted(rows[0].tolist()) == sorted(rows[1].tolist())


def test_round_trip_keeps_numbers_edges_and_features(heter, tmp_path):
    g = hin.HeteroGraph.from_pgl(heter)
    assert g.ids("a").tolist() == ["1", "3"]
    assert g.features("a", "x").tolist() == [[2, 3], [6, 7]]
    assert_same(g.to_pgl(), heter)
    g.save(tmp_path / "g")
    assert_same(hin.load(tmp_path / "g").to_pgl(), heter)


def test_dump_folder(heter, tmp_path):
    heter.dump(str(tmp_path), indegree=True)
    assert_same(hin.read_graph(layout="pgl_dump", path=tmp_path).to_pgl(), heter)


def test_a_dump_cannot_run_code(heter, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    heter.dump(str(tmp_path))
    (tmp_path / "edge_types.pkl").write_bytes(pickle.dumps([MakesFolder()]))
    with pytest.raises(hin.InputError, match="not just names"):
        hin.read_graph(layout="pgl_dump", path=tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("as_tensor", [False, True])
def test_plain_graph(as_tensor, tmp_path):
    weights = {"weight": np.array([2.0, 3.0])}
    graph = pgl.Graph([(0, 1), (1, 2)], 4, {"x": np.eye(4, dtype="float32")}, weights)
    graph = graph.tensor() if as_tensor else graph
    graph.dump(str(tmp_path))
    dumped = hin.read_graph(layout="pgl_dump", path=tmp_path, symmetry=False)
    assert edge_weights(dumped, ("node", "node")) == {("0", "1"): 2, ("1", "2"): 3}
    back = hin.HeteroGraph.from_pgl(graph).to_pgl()
    assert isinstance(back, pgl.Graph)
    assert back.edges.tolist() == [[0, 1], [1, 2]]
    assert np.array_equal(back.node_feat["x"], np.eye(4))
    assert hin.DeepWalk(embed_size=8).fit(graph).reached_["node"].tolist() == [True] * 3 + [False]


def test_own_graph_serves_pgl_in_both_directions():
    g = hin.HeteroGraph.from_edges({("user", "buy", "item"): (["u", "v"], ["x", "x"], [2, 3])})
    g.set_features("item", ["x"], [[1, 2]])
    heter = g.to_pgl()
    assert sorted(heter.successor("item2buy2user", [2])[0].tolist()) == [0, 1]
    assert heter["user2buy2item"].edge_feat["weight"].tolist() == [2, 3]
    assert heter.node_feat["feat"].tolist() == [[0, 0], [0, 0], [1, 2]]


def test_fit_takes_a_heter_graph(heter):
    assert hin.MetaPath2Vec("a2p-p2a", embed_size=8).fit(heter).embeddings_["a"].shape == (2, 8)


@pytest.mark.parametrize(
    ("name", "nodes", "classes"),
    [
        ("cora", 2708, 7),
        ("citeseer", 3327, 6),
        ("pubmed", 19717, 3),
        ("blogcatalog", 10312, 39),
        ("arxiv", 18772, 0),
    ],
)
def test_bundled_data_has_its_published_size(name, nodes, classes):
    g = hin.read_graph(layout=f"pgl_{name}")
    assert g.num_nodes() == nodes
    assert len(g.labels("node").values if g.labels("node") else ()) == classes
