"""OGB folders, npz files, and the published data sets that have layouts of their own."""

import gzip
import json
import shutil

import numpy as np
import pytest
from conftest import ROOT, edge_weights

import pgl_hin as hin
from pgl_hin.config import load_config
from pgl_hin.config.schema import load_data_config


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


def test_an_ogb_row_of_zeros_is_a_label(ogb, tmp_path):
    graph = ogb(ONE_TYPE | {"raw/node-label": "1,1 nan,nan 0,0 1,0"})
    graph.set_labels("node", [3], ["1"])
    graph.add_nodes("node", ["new"])
    graph.save(tmp_path / "saved")
    tasks = hin.load(tmp_path / "saved").labels("node")
    assert tasks.to_lists() == [["0", "1"], [], [], ["1"], []]
    assert tasks.known.tolist() == [True, False, True, True, False]


def test_ogb_nodes_without_features_get_the_mean_of_their_edges(ogb):
    graph = ogb({name: rows for name, rows in ONE_TYPE.items() if name != "raw/node-feat"})
    assert graph.features("node").tolist() == [[0.375, 1.5], [0.25, 2], [0.5, 1], [0, 0]]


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


@pytest.mark.parametrize("encoding", [None, "latin-1"])
def test_aminer_names_and_labels_share_their_encoding(write, tmp_path, encoding):
    files = {
        "net_aminer/id_author.txt": "1\taJosé\n2\taBo\n",
        "net_aminer/id_conf.txt": "5\tvKDD\n",
        "net_aminer/paper_author.txt": "9\t1\n9\t2\n",
        "net_aminer/paper_conf.txt": "9\t5\n",
        "label/googlescholar.8area.author.label.txt": "aJosé 3\n",
        "label/googlescholar.8area.venue.label.txt": "vKDD 7\n",
    }
    for name, text in files.items():
        write(name, text.encode(encoding or "utf-8"))
    graph = hin.read_graph(layout="net_aminer", path=tmp_path / "net_aminer", encoding=encoding)
    assert graph.names("author").tolist() == ["aJosé", "aBo"]
    assert graph.labels("author").to_lists() == [["3"], []]
    assert graph.labels("conf").to_lists() == [["7"]]


def test_an_hgb_folder_and_its_zip(write, tmp_path):
    kinds = [(0, 1, "paper-author"), (1, 0, "author-paper"), (0, 0, "paper-cite-paper")]
    links = {i: {"start": a, "end": b, "meaning": name} for i, (a, b, name) in enumerate(kinds)}
    info = {
        "node.dat": {"node type": {0: "paper", 1: "author"}},
        "link.dat": {"link type": links},
        "label.dat": {"node type": {0: {0: "db", 1: "ml"}}},
    }
    write("Toy/info.dat", json.dumps(info))
    papers = "".join(f"{i}\t'On \"{i}\"'\t0\t{i},0\n" for i in range(7))
    write("Toy/node.dat", papers + "7\tAnn\t1\n")
    write("Toy/link.dat", "0\t7\t0\t1.0\r\n7\t0\t1\t1.0\r\n1\t2\t2\t0.5\r\n")
    write("Toy/label.dat", "".join(f"{i}\t\t0\t0\n" for i in range(5)))
    write("Toy/label.dat.test", "5\t\t0\t1,0\n")
    archive = shutil.make_archive(tmp_path / "Toy", "zip", tmp_path, "Toy")
    for path in (tmp_path / "Toy", archive):
        graph = hin.read_graph(layout="hgb", path=path)
        assert [key[1] for key in graph.relations] == ["paper2author", "cite"]
        assert edge_weights(graph, ("paper", "paper")) == {("1", "2"): 0.5, ("2", "1"): 0.5}
        assert graph.text("paper")[3] == 'On "3"'
        assert graph.features("paper").sum() == 21
        assert graph.labels("paper").to_lists()[4:] == [["db"], ["db", "ml"], []]
        parts = graph.attributes("paper")["split"].to_lists()
        assert sorted(parts[:5]) == [["train"]] * 4 + [["valid"]]
        assert parts[5:] == [["test"], []]
    assert len(hin.read_graph(layout="hgb", path=archive, symmetry=False).relations) == 3
    write("Toy/label.dat", "0\t\t0\t9\n")
    with pytest.raises(hin.InputError, match="no readable HGB data set"):
        hin.read_graph(layout="hgb", path=tmp_path / "Toy")


@pytest.mark.parametrize(
    ("name", "nodes", "tested"),
    [
        ("gowalla", 29_858 + 40_981, 217_242),
        ("tmall", 15_449 + 11_953, 15_449),
        ("citeulike_heater", 5551 + 16_980, 27_739),
        ("citeulike_aldi", 5551 + 16_980, 16_482),
        ("citeulike_tags", 16_980 + 46_391, 0),
        ("gatne_amazon", 10_099, 7609),
        ("gatne_amazon_2", 10_099, 7137),
        ("heco_dblp", 26_128, 1000),
        ("hgb_acm", 10_942, 2118),
        ("hgb_dblp", 26_128, 2840),
        ("hgb_imdb", 21_420, 3202),
    ],
)
def test_each_data_config_gives_its_graph_and_test_set(data, name, nodes, tested):
    config = load_data_config(ROOT / f"configs/data/{name}.yaml", [])
    graph = hin.read_graph(**config.graph, verbose=False)
    if links := config.scoring.links:
        ends = links["relation"][0], links["relation"][-1]
        found = hin.read_graph({ends: links["test"]}, verbose=False).num_edges()
    else:
        split = graph.attributes(graph.node_types[0]).get("split")
        found = split.to_lists().count(["test"]) if split else 0
    assert (graph.num_nodes(), found) == (nodes, tested)
