"""OGB folders, npz files, and the published data sets that have layouts of their own."""

import gzip

import numpy as np
import pytest
from conftest import ROOT, edge_weights

import pgl_hin as hin
from pgl_hin.config import load_config


@pytest.fixture
def ogb(write, tmp_path):
    def read(files):
        for name, rows in files.items():
            write(f"{name}.csv.gz", gzip.compress(rows.replace(" ", "\n").encode() + b"\n"))
        return hin.read_graph(layout="ogb", path=tmp_path)

    return read


ONE_TYPE = {
    "raw/num-node-list": "4",
    "raw/edge": "2,0 0,1",
    "raw/edge-feat": "0.5,1 0.25,2",
    "raw/node-feat": "1,2 3,4 5,6 7,8.5",
    "raw/node-label": "3 0 nan 3",
    "split/time/train": "0 1",
    "split/time/valid": "3",
    "split/time/test": "2",
}


def test_an_ogb_folder_with_one_type(ogb):
    graph = ogb(ONE_TYPE)
    assert set(edge_weights(graph, ("node", "node"))) == {
        ("2", "0"),
        ("0", "2"),
        ("0", "1"),
        ("1", "0"),
    }
    assert next(iter(graph.relations.values())).features["feat"].tolist() == [[0.25, 2], [0.5, 1]]
    assert graph.features("node")[3].tolist() == [7, 8.5]
    assert graph.labels("node").to_lists() == [["3"], ["0"], [], ["3"]]
    assert graph.attributes("node")["split"].to_lists() == [
        ["train"],
        ["train"],
        ["test"],
        ["valid"],
    ]
    tasks = ogb({"raw/node-label": "1,1 0,1 0,0 1,0"}).labels("node")
    assert tasks.to_lists() == [["0", "1"], ["1"], [], ["0"]]


def test_an_ogb_folder_with_several_types(ogb):
    files = {
        "raw/num-node-dict": "author,paper 3,2",
        "raw/triplet-type-list": "author,writes,paper",
    }
    files |= {
        "raw/relations/author___writes___paper/edge": "2,1",
        "raw/node-feat/paper/node-feat": "1 2",
    }
    graph = ogb(files | {"raw/node-label/paper/node-label": "5 6", "split/time/paper/train": "1"})
    assert edge_weights(graph, ("author", "writes", "paper")) == {("2", "1"): 1}
    assert graph.attributes("paper")["split"].to_lists() == [[], ["train"]]
    assert not graph.nodes["author"].features


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"raw/edge": "0,4 1,2"}, "names node 4"),
        ({"raw/edge": "src,dst 1,2"}, "Remove any header"),
        ({"raw/node-feat": "1 2 3"}, "3 feature rows for 4 nodes"),
        ({"raw/node-feat": "1 2 inf 4"}, "infinity"),
    ],
)
def test_a_faulty_ogb_folder_is_refused(ogb, change, message):
    with pytest.raises(hin.InputError, match=message):
        ogb(ONE_TYPE | change)


def test_an_npz_file_with_masks(tmp_path):
    path, masks = tmp_path / "g.npz", np.eye(3, dtype=bool)
    np.savez(path, edge_index=[[0, 1], [1, 2]], x=np.eye(3), y=[1, -1, 0], train_masks=masks)
    graph = hin.read_graph(layout="npz", path=path, split=2)
    assert graph.labels("node").to_lists() == [["1"], [], ["0"]]
    assert graph.attributes("node")["split"].to_lists() == [[], [], ["train"]]
    np.savez(path, edges=np.array([{}], object))
    with pytest.raises(hin.InputError, match="no readable npz graph"):
        hin.read_graph(layout="npz", path=path)


@pytest.mark.parametrize(
    ("layout", "path", "edges", "labelled", "classes"),
    [
        ("facebook_pages", "facebook_pages", 171_002, 22_470, 4),
        ("npz", "citation_npz/cora.npz", 5429, 2708, 7),
        ("npz", "tolokers/tolokers.npz", 519_000, 11_758, 2),
        ("cane", "cora_text_cane", 5214, 2277 - 66, 7),
        ("tridnr", "citeseer_m10", 76_739, 10_310, 10),
    ],
)
def test_published_data_has_its_published_size(data, layout, path, edges, labelled, classes):
    graph = hin.read_graph(layout=layout, path=data / path)
    labels = graph.labels(graph.node_types[0])
    assert (graph.num_edges(), labels.known.sum(), len(labels.values)) == (edges, labelled, classes)


def test_where_keeps_only_some_rows(write):
    table = {"path": write("e.csv", "user,item,kind\na,x,buy\nb,y,view\nc,z,gift\n")}
    graph = hin.read_graph({("user", "item"): table | {"where": ["kind", ["buy", "gift"]]}})
    assert set(edge_weights(graph, ("user", "item"))) == {("a", "x"), ("c", "z")}
    with pytest.raises(hin.InputError, match="no row has sell"):
        hin.read_graph({("user", "item"): table | {"where": [2, "sell"]}})


@pytest.mark.parametrize(
    ("config", "nodes", "labelled"),
    [
        ("deepwalk/blogcatalog", 10_312, 10_312),
        ("unimp/cora", 2708, 2708),
        ("unimp/citeseer", 3312, 3312),
        ("erniesage/citeseer_m10", 38_996, 10_310),
        ("erniesage/cora", 2277, 2277 - 66),
        ("metapath2vec/four_area", 14_376 + 14_475 + 20 + 8920, 4057 + 20 + 100),
        ("unimp/facebook_pages", 22_470, 22_470),
        ("pgl/graph4rec_toy", 299, 0),
        ("attrhin2vec/ml100k", 943 + 1682, 1682),
        ("attrhin2vec/ml1m", 6040 + 3883, 3883),
        ("metapath2vec/dbis", 464 + 72_902 + 60_694, 0),
        ("erniesage/dbqa", 698 + 978, 0),
        ("deepwalk/seealso", 8714, 0),
        ("unimp/tolokers", 11_758, 11_758),
    ],
)
def test_each_published_folder_loads_through_a_config(data, config, nodes, labelled):
    graph = hin.read_graph(**load_config(ROOT / f"configs/{config}.yaml").graph)
    labels = filter(None, map(graph.labels, graph.nodes))
    assert (graph.num_nodes(), sum(each.known.sum() for each in labels)) == (nodes, labelled)


def test_aminer_labels_find_their_venues_by_name(data):
    on_dbis = [f"graph.path={data / 'net_dbis'}", "graph.encoding=latin-1"]
    graph = hin.read_graph(**load_config(ROOT / "configs/metapath2vec/aminer.yaml", on_dbis).graph)
    lines = (data / "net_aminer_labels/googlescholar_conference_labels.txt").read_text()
    listed = dict(map(str.split, lines.splitlines()))
    expected = [[listed[name]] if name in listed else [] for name in graph.names("conf")]
    assert graph.labels("conf").to_lists() == expected
    assert any(expected)
