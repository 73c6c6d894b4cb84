import csv
import gzip
import io

import numpy as np
import pandas as pd
import pytest
from conftest import edge_weights
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import pgl_hin as hin

KEY = ("user", "item")
PAIRS = {("1", "10"): 1, ("2", "10"): 1, ("2", "011"): 1}


def read(path, **options):
    return edge_weights(hin.read_graph({KEY: {"path": path, **options}}, verbose=False), KEY)


@pytest.mark.parametrize(
    "content",
    [
        "1\t10\n2\t10\n2\t011\n",
        "1,10\r\n2,10\r\n2,011",
        "1;10\r2;10\r2;011\r",
        "1::10::5\n2::10::5\n2::011::5\n",
        "1|10\n2|10\n2|011\n",
        "1 10\n2 10\n2 011\n",
        "  1   10 \n2\t10\n2 011\n",
        "1, 10\n 2 ,10\n2,011 \n",
        "\n1,10\n\n,\n2,10\n   \n2,011\n\n",
        "1\t10\t\n2\t10\n2\t011\t\t\n",
        '"1","10"\n"2", "10"\n"2","011"\n',
        "\ufeffUser ID,Item ID\n1,10\n2,10\n2,011\n",
        "who,what\n1,10\n2,10\n2,011\n",
        "item,user\n10,1\n10,2\n011,2\n",
        ",a,b\n0,1,10\n1,2,10\n2,2,011\n",
        "Purchases\n\nuser,item\n1,10\n2,10\n2,011\n",
        "Purchases,\nuser,item\n1,10\n2,10\n2,011\n",
        "# A graph\n# From\tTo\n1\t10\n2\t10\n2\t011\n",
        "Unnamed: 0,who,what\n0,1,10\n1,2,10\n2,2,011\n",
        ",0,1\n0,1,10\n1,2,10\n2,2,011\n",
        '"who" "what"\n"1" 1 10\n"2" 2 10\n"3" 2 011\n',
        "V1,V2\n1,10\n2,10\n2,011\n",
        "user,item\n----,----\n1,10\n2,10\n2,011\n",
        "head,relation,tail\n1,buys,10\n2,buys,10\n2,buys,011\n",
        "\ufeffuser,item\n1,10\n\ufeffuser,item\n2,10\n2,011\n",
        "user;item;w\n1;10;0,5\n2;10;1,5\n2;011;2,5\n",
        "userId,movieId,rating,timestamp\n1,10,4,978300760\n2,10,5,978302109\n2,011,3,978301968\n",
        "item_id:token\tuser_id:token\n10\t1\n10\t2\n011\t2\n",
        "1 10 0.5\n2 10 0.25\n2 011 0.75\n",
        "sep=;\n1;10\n2;10\n2;011\n",
        "user,item\n1,10\nuser,item\n2,10\n2,011\n",
    ],
)
def test_a_file_as_people_save_it(write, content):
    assert read(write("edges.txt", content)) == PAIRS


@pytest.mark.parametrize(
    "rows",
    [
        [("user1", "item1"), ("user2", "item2")],
        [("user_a", "item_x"), ("user_b", "item_y")],
        [("ann", "tea"), ("bo", "cup")],
        [("NA", "null"), ("US", "void")],
        [("#tag", "a"), ("#other", "b")],
        [("1e5", "xy"), ("9223372036854775809", "张 三")],
        [('"Hi', "a, b"), ("cy", 'd"')],
        [("u1", "i1")],
    ],
)
def test_an_edge_is_not_taken_for_a_header(write, rows):
    text = "".join(f"{a}\t{b}\n" for a, b in rows)
    assert set(read(write("edges.tsv", text))) == set(rows)


CELLS = st.text('ab1 ,;"\t|:\n中', min_size=1, max_size=6).filter(lambda cell: cell == cell.strip())


@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=5), st.sampled_from(",;"))
def test_whatever_the_csv_module_writes_is_read_back(tmp_path_factory, rows, sep):
    text = io.StringIO()
    csv.writer(text, delimiter=sep).writerows([("user", "item"), *rows])
    path = tmp_path_factory.mktemp("csv") / "edges.csv"
    path.write_bytes(text.getvalue().encode())
    assert set(read(path, ids="text", missing=[])) == set(rows)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "is empty"),
        ("user,item\n", {}, "is empty"),
        ("1,2\n\n3\n4,5\n", {}, r"line 3: 1 cell\(s\)"),
        ("1\n3,4\n4,5\n", {}, r"line 1: 1 cell\(s\)"),
        ("user,item\n1,\n3,\n", {}, "every row lacks one end"),
        ("1\n2\n", {}, "1 column"),
        ("1,2\n3,4\nLee, Ann,5\n", {}, "line 3: 3 cell"),
        ('1,2\n"3,4\n5,6\n', {}, "line 2: a quoted cell is not closed"),
        ("user,item,w\n1,2,1\n1,3,-2\n", {"weight": "w"}, "line 3: the weight is -2"),
        ("1,2,nan\n", {"weight": 2}, "line 1: the weight is missing"),
        ("1;2;3\n1;3;0,5\n", {"weight": 2}, 'line 2.*decimal: ","'),
        ("user,item\n1,2\n", {"columns": ["user", "iten"]}, "Did you mean 'item'"),
        ("Purchases, March\nuser,item\n1,10\n", {}, "skip_rows"),
        (b"1,2\n3,caf\xe9\n", {}, "line 2: the text is not utf-8.*`encoding:`"),
        ("1,2\n".encode("utf-16-le"), {}, "`encoding:`"),
        ("1,2\n", {"encoding": "nope"}, "no text encoding"),
        ("id,user_id,product\n1,2,3\n", {}, "`columns: "),
        ("user,user_id,item\n1,2,3\n", {}, "two columns are named after user"),
        ("Gene::1,Disease::9\nGene::2,Disease::8\n", {}, "both '::' and ','"),
        ("a;s=1,tea\nb;s=2,cup\n", {}, "both ';' and ','"),
        ("ann@x.org,B00X4\n1,2\n3,4\n", {}, "could be a header or data"),
        ("u,v\nAnn,Bob\nCy,Dee\n", {}, "could be a header or data"),
        ("0,1\n100,200\n100,300\n", {}, "could be a header or data"),
        ("who,what\n4,1,2\n9,1,3\n", {"header": True}, "where the table has 2"),
        ("1,2\n", {"wieght": 2}, "Did you mean 'weight'"),
    ],
)
def test_bad_files_get_cause_and_place(write, content, options, message):
    with pytest.raises(hin.InputError, match=message):
        read(write("edges.csv", content), **options)


BOUGHT = "ann,tea\nbo,cup\nann,cup\ncy,tea\n"


@pytest.mark.parametrize("first", ["buyer,thing", "V1,V2", "0,1", "买家,货品"])
def test_an_unusual_header_above_text_ids_is_never_an_edge(write, first):
    path = write("e.csv", f"{first}\n{BOUGHT}")
    with pytest.raises(hin.InputError, match="could be a header or data"):
        hin.read_graph({KEY: path, ("user", "like", "item"): path})
    assert len(read(path, header=True)) == 4
    assert len(read(path, header=False)) == 5


def test_another_table_settles_a_lone_first_row(write):
    edges = {KEY: write("e.csv", f"dee,saw\n{BOUGHT}")}
    assert hin.read_graph(edges | {("user", "city"): (["dee"], ["Rome"])}).num_edges() == 6
    users = write("u.csv", "id\ndee\n")
    assert hin.read_graph(edges, nodes={"user": users}).num_edges() == 5


@pytest.mark.parametrize(
    ("role", "content", "message"),
    [
        ("nodes", "handle,called\nann,Ann\nbo,Bo\n", "header or data"),
        ("labels", "handle,trade\nann,cook\nbo,poet\n", "header or data"),
        ("nodes", "ann,Ann\n1,Bo\n2,Cy\n", "header or data"),
        ("nodes", "id,name\nann,Ann\nbo,Bo\nTotal,2\n", "line 4: 'Total' looks like a total"),
        ("nodes", "id,name\nann,Ann\n1.23E+17,Bo\n", "line 3: .* a spreadsheet"),
        ("labels", "id,label\nann,a\n#N/A,b\n", "line 3: .* `missing: "),
        ("nodes", "id,name\nu1,Ann\nu2,Bo\n", "none of its ids"),
    ],
)
def test_a_row_that_is_no_node_is_refused(write, role, content, message):
    table = {"path": write("t.csv", content)} | ({"name": 1} if role == "nodes" else {})
    with pytest.raises(hin.InputError, match=message):
        hin.read_graph({KEY: write("e.csv", BOUGHT)}, **{role: {"user": table}})


@pytest.mark.parametrize("twin", ["CAFÉ", "cafe\u0301", "café.", "café "])
def test_ids_that_look_alike_are_named(capsys, twin):
    assert hin.read_graph({KEY: ([1, 2], ["café", twin])}).num_nodes("item") == 2
    assert "differ only in letter case, Unicode form" in capsys.readouterr().err


def test_parts_follow_the_header_of_the_first(write):
    first = write("a.csv", "who,what\n1,10\n2,10\n")
    assert read([first, write("b.csv", "what,who\n011,2\n")]) == PAIRS
    with pytest.raises(hin.InputError, match="is not the header of"):
        read([first, write("c.csv", "2,011\n3,10\n")], header=True)


def test_a_split_file_is_one_list(write):
    def train_ids(content):
        lists = {"user": {"train": write("train.csv", content)}}
        graph = hin.read_graph({KEY: (range(8), range(8))}, splits=lists)
        return graph.ids("user")[graph.attributes("user")["split"].known].tolist()

    assert train_ids("note,user\na,5\nb,6\n") == ["5", "6"]
    assert train_ids(",0\n0,5\n1,6\n") == train_ids("5,cook\n6,poet\n") == ["5", "6"]
    for content in ("id,split\n5,train\n6,test\n", "5,6,7\n", "0,5\n1,6\n"):
        with pytest.raises(hin.InputError, match=r"several splits|may not be its ids"):
            train_ids(content)


def test_a_fault_far_down_a_large_file_has_its_line(write):
    rows = [f"user{i:07},item{i:07}\n" for i in range(400_000)]
    assert len(read(write("large.csv", "".join(rows)))) == len(rows)
    with pytest.raises(hin.InputError, match="line 400001: 1 cell"):
        read(write("large.csv", "".join(rows) + "user\n"))


def test_other_sources(write, tmp_path):
    frame = pd.DataFrame({"user": [1, 2, 2], "item": ["10", 10, "011"]})
    frame.astype({"item": str}).to_parquet(tmp_path / "e.parquet")
    write("parts[1]/a.csv", "user,item\n1,10\n")
    write("parts[1]/b.csv.gz", gzip.compress(b"2\t10\n2\t011\n"))
    write("parts[1]/_SUCCESS", "done")
    lists = pd.DataFrame({"user": [1, 2], "item": [["10"], ["10", "011"]]})
    folder = tmp_path / "parts[1]"
    for source in (
        frame,
        lists,
        tmp_path / "e.parquet",
        folder,
        folder / "*.csv*",
        (frame.user, frame.item),
    ):
        assert read(source) == PAIRS
    assert read(frame.assign(n=1).set_index(["user", "item"])) == PAIRS
    assert read(sparse.csr_array([[0, 3]])) == {("0", "1"): 3}
    assert read(write("g.txt", "1\t中\n".encode("gbk")), encoding="gbk") == {("1", "中"): 1}
    with pytest.raises(hin.InputError, match="No file at"):
        read(tmp_path / "missing.csv")
    with pytest.raises(hin.InputError, match="Cannot read"):
        read(write("cut.gz", gzip.compress(b"1,2\n" * 99)[:-9]))


def test_columns_weights_and_lists(write):
    path = write("e.csv", "Score;Films;Who\n0,5;a|b;x\n2;a;x\n1;;y\n")
    options = {"columns": ["who", 1], "weight": "score", "decimal": ",", "list_sep": "|"}
    assert read(path, **options) == {("x", "a"): 2.5, ("x", "b"): 0.5}


def test_node_tables_labels_and_summary(write, capsys):
    nodes = 'id,name,v,tags\n3,"Lee, Ann",1|2,a|b\n1,Bo,3|4,\n1,Bo,3|4,\n'
    user = {"name": "name", "features": "v", "attributes": "tags", "list_sep": "|"}
    user["missing_features"] = "zero"
    g = hin.read_graph(
        {KEY: write("e.tsv", "user\titem\n1\t10\n1\t10\n2\t10\n")},
        nodes={
            "user": {"path": write("u.csv", nodes), **user},
            "item": {"path": write("i.txt", "10 A long title\n11 Short\n"), "text": 1},
        },
        labels={
            "user": write("l.csv", "1,a\n1,b\n2,\n9,a\n"),
            "item": {"path": write("n.txt", "10 x\n"), "by": "name"},
        },
    )
    assert g.names("user").tolist() == ["Lee, Ann", "Bo", "2", "9"]
    assert g.features("user").tolist() == [[1, 2], [3, 4], [0, 0], [0, 0]]
    assert g.attributes("user")["tags"].to_lists() == [["a", "b"], [], [], []]
    assert g.labels("user").to_lists() == [[], ["a", "b"], [], ["a"]]
    assert g.text("item").tolist() == ["A long title", "Short"]
    assert g.labels("item").to_lists() == [["x"], []]
    summary = capsys.readouterr().err
    for fact in (
        "header user, item",
        "1 duplicates merged",
        "4 nodes, 2 isolated",
        "no known user",
    ):
        assert fact in summary


def test_contradicting_node_rows_and_foreign_labels(write):
    edges = {KEY: ([1], [2])}
    with pytest.raises(hin.InputError, match=r"line 2: the id '1' was given other data on line 1"):
        hin.read_graph(edges, nodes={"user": {"path": write("u.tsv", "1\ta\n1\tb\n"), "name": 1}})
    with pytest.raises(hin.InputError, match="none of its ids"):
        hin.read_graph(edges, labels={"user": write("l.tsv", "2\ta\n")})


def test_pgl_key_strings(write):
    types = write("types.txt", "u\t1\ts 1:583,2:697\ni\t2\nu\t3\n")
    edges, ntype2files = write("e.txt", "1\t2\t0.5\n"), f"u:{types},i:{types}"
    g = hin.read_graph(etype2files=f"u2buy2t:{edges}", ntype2files=ntype2files)
    assert edge_weights(g, ("u", "u2buy2i", "i")) == {("1", "2"): 0.5}
    assert g.attributes("u")["slot_2"].to_lists() == [["697"], []]
    for etype2files, message in [
        (f"i2u:{edges}", "Swap the columns"),
        (f"buy:{edges}", "like p2a"),
        ("u2i", "name:path"),
    ]:
        with pytest.raises(hin.InputError, match=message):
            hin.read_graph(etype2files=etype2files, ntype2files=ntype2files)


@pytest.mark.parametrize(
    ("layout", "nodes", "edges"),
    [
        ("net_dbis", {"author": 60694, "conf": 464, "paper": 72902}, 192421 - 6 + 72902),
        ("dblp_four_area", {"paper": 14376, "author": 14475, "conf": 20, "term": 8920}, 170794),
        ("ml-100k", {"user": 943, "item": 1682}, 100_000),
        ("ml-1m", {"user": 6040, "item": 3883}, 1_000_209),
    ],
)
def test_real_layouts_have_their_published_sizes(data, layout, nodes, edges):
    g = hin.read_graph(layout=layout, path=data / layout)
    assert {node_type: g.num_nodes(node_type) for node_type in g.node_types} == nodes
    assert g.num_edges() == edges
    if layout.startswith("ml"):
        assert g.names("item")[0] == "Toy Story (1995)"
        assert g.labels("item").to_lists()[0] == ["Animation", "Children's", "Comedy"]
    if layout == "dblp_four_area":
        assert "null" in g.names("term")
        assert np.char.startswith(g.text("paper").astype(str), '"').any()
        assert g.labels("author").known.sum() == 4057


def test_movielens_ratings_dat(data, tmp_path):
    for name, original in [
        ("users", "users"),
        ("movies", "movies"),
        ("ratings", "sample_movielens_rating"),
    ]:
        (tmp_path / f"{name}.dat").symlink_to(data / "ml-1m" / f"{original}.dat")
    assert edge_weights(hin.read_graph(layout="ml-1m", path=tmp_path), KEY)["5698", "1682"] == 4
