"""Tables that can be read in several ways, wide tables, dates, and the other file formats."""

import json
import lzma
import uuid
import zipfile
from datetime import datetime, timezone

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest
import scipy.io
from conftest import edge_weights
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import pgl_hin as hin

KEY = ("user", "item")


def pairs(path, **options):
    """The edges, as "source-destination" in order and joined by spaces."""
    graph = hin.read_graph({KEY: {"path": path, **options}}, verbose=False)
    return " ".join(sorted(map("-".join, edge_weights(graph, KEY))))


NUMBERS = "user,item\na,1\nb,2\nc,3\nd,4\n"


@pytest.mark.parametrize(
    ("content", "keys", "expected"),
    [
        ("1 2 3 4\n5 6\n7 2 8\n", {"format": "adjacency"}, "1-2 1-3 1-4 5-6 7-2 7-8"),
        ("1 2 3 4\n5 6\n7 2 8\n", {"ragged": True, "columns": [0, 1]}, "1-2 5-6 7-2"),
        ("id,buyer,sku\n0,7,8\n1,7,9\n", {"columns": [1, 2]}, "7-8 7-9"),
        ("id,buyer,rating,sku\n0,7,5,8\n1,7,5,9\n", {"columns": [1, 3]}, "7-8 7-9"),
        ("user,sku,target\n7,8,0\n6,9,1\n", {"columns": [0, 1]}, "6-9 7-8"),
        ("a1\tlikes\tb1\na2\tlikes\tb1\n", {"columns": [0, 2]}, "a1-b1 a2-b1"),
        ("1 10 20\n1 11 21\n2 10 22\n", {"columns": [1, 2]}, "10-20 10-22 11-21"),
        ("1 2 1\t99\n3 4 1\t98\n", {"sep": " ", "columns": [0, 1]}, "1-2 3-4"),
        (
            "1 2 {'a': 1, 'b': 2}\n3 4 {'a': 1, 'b': 2}\n",
            {"sep": " ", "columns": [0, 1]},
            "1-2 3-4",
        ),
        ("1;2;0,5\n3;4;1,5\n", {"sep": ";", "columns": [0, 1]}, "1-2 3-4"),
        ("1.000e+01 4.000e+00\n8.000e+00 1.000e+00\n", {"ids": "number"}, "10-4 8-1"),
        ("user,item\n1,2.0\n3,\n4,5.0\n", {"ids": "number"}, "1-2 4-5"),
        ("user,item\n1,2.0\n4,5.0\n", {"ids": "text"}, "1-2.0 4-5.0"),
        (NUMBERS + "e,[masked]\n", {"missing": "[masked]"}, "a-1 b-2 c-3 d-4"),
        (NUMBERS + "e,None\n", {"missing": []}, "a-1 b-2 c-3 d-4 e-None"),
        ("user,item\na,tea\nb,\\N\n", {"missing": ["\\N"]}, "a-tea"),
        ("user,item\na,x|y\nb,x\n", {"list_sep": "|"}, "a-x a-y b-x"),
        ("user,item\na,\"['x, y', 'z']\"\nb,[]\n", {"list_sep": ","}, "a-x, y a-z"),
        ("user,item\na,caf\xe9\nb,cafe\u0301\n", {"ids": "text"}, "a-caf\xe9 b-cafe\u0301"),
        ("a,b\nc,d\ne,f\ng,h\ni,j\nk,l\n", {"header": True}, "c-d e-f g-h i-j k-l"),
        ("order,buyer,sku\n1,7,8\n1,6,8\n2,5,9\n3,7,9\n", {"columns": [1, 2]}, "5-9 6-8 7-8 7-9"),
        ("order,buyer,price,sku\n1,7,0.5,8\n1,7,1.5,9\n", {"columns": [1, 3]}, "7-8 7-9"),
        ("user,item\na,x;y\nb,x\nb,y\n", {"list_sep": ";"}, "a-x a-y b-x b-y"),
        ("Sales,March\nuser,item\n1,2\n", {"skip_rows": 1}, "1-2"),
    ],
)
def test_a_doubt_stops_the_load_and_names_the_key_that_settles_it(write, content, keys, expected):
    path = write("edges.txt", content)
    with pytest.raises(hin.InputError, match=rf"(?s)edges\.txt.*\b{next(iter(keys))}\b"):
        pairs(path)
    assert pairs(path, **keys) == expected


def test_a_doubt_shows_the_first_rows(write):
    with pytest.raises(hin.InputError, match=r"begins:\s+id \| who \| what\s+0 \| 7 \| 8"):
        pairs(write("e.csv", "id,who,what\n0,7,8\n"))


def test_a_word_far_down_among_numbers_is_found(write):
    rows = "".join(f"{i},{i % 50}\n" for i in range(3000))
    with pytest.raises(hin.InputError, match="line 3001: 'NULL'"):
        pairs(write("e.csv", rows + "5,NULL\n"))


@pytest.mark.parametrize("mark", ["NA", "null", "?", "\\N"])
def test_a_mark_among_labels_is_no_class_until_the_user_says_so(write, mark):
    def labels(**keys):
        table = {"path": write("l.csv", f"user,label\n1,EU\n2,{mark}\n"), **keys}
        return hin.read_graph({KEY: ([1, 2], [3, 3])}, labels={"user": table}).labels("user")

    with pytest.raises(hin.InputError, match=r"line 3: .*`missing: \["):
        labels()
    assert labels(missing=[mark]).to_lists() == [["EU"], []]
    assert labels(missing=[]).to_lists() == [["EU"], [mark]]


@pytest.mark.parametrize("twin", ["COOK", "cook.", "\uff43ook"])
def test_labels_that_look_alike_are_not_two_classes_by_default(write, twin):
    edges, table = {KEY: ([1, 2], [3, 3])}, {"path": write("l.csv", f"1,cook\n2,{twin}\n")}
    with pytest.raises(hin.InputError, match="could be one class"):
        hin.read_graph(edges, labels={"user": table})
    graph = hin.read_graph(edges, labels={"user": table | {"ids": "text"}})
    assert graph.labels("user").to_lists() == [["cook"], [twin]]


def test_whole_number_ids_leave_labels_alone(write):
    table = {"path": write("l.csv", "user,label\n1.0,a\n2.0,b\n"), "ids": "number"}
    graph = hin.read_graph({KEY: ([1, 2], [3, 3])}, labels={"user": table})
    assert graph.labels("user").to_lists() == [["a"], ["b"]]


def test_a_column_that_is_empty_at_the_top_is_still_a_column(write):
    rows = "".join(f"{i},{i % 7},\n" for i in range(300))
    assert pairs(write("e.csv", rows + "5,9,gift\n"), where=[2, "gift"], columns=[0, 1]) == "5-9"
    assert len(pairs(write("e.csv", "user,item\n" + rows)).split()) == 300


def test_a_label_table_of_three_columns(write):
    def labels(content):
        table = write("l.tsv", content)
        return hin.read_graph({KEY: (range(4), range(4))}, labels={"user": table}).labels("user")

    assert labels("0\ta\tAnn\n1\tb\tBo\n2\ta\tCy\n3\tb\tDi\n").values == ("a", "b")
    with pytest.raises(hin.InputError, match="`columns: "):
        labels("0\tAnn\ta\n1\tBo\tb\n2\tCy\ta\n3\tDi\tb\n")


IDS = st.sampled_from(["1", "1.0", "2.0", "2.5", "007", "7", "x", "NA", "1e5"])


@given(st.lists(st.tuples(IDS, IDS), min_size=1, max_size=8))
def test_an_id_is_read_as_written_whatever_its_neighbours(tmp_path_factory, rows):
    path = tmp_path_factory.mktemp("ids") / "e.csv"
    path.write_text("".join(f"{a},{b}\n" for a, b in [KEY, *rows]))
    expected = " ".join(sorted(set(map("-".join, rows))))
    assert pairs(path, ids="text") == expected
    try:
        assert pairs(path) == expected
    except hin.InputError:
        assert {"1.0", "2.0", "x", "NA"} & {cell for row in rows for cell in row}


FILMS = """film,lead,second,budget,colour,vector
f1,Bo,Cy,10,True,1|2
f2,Bo,,,FALSE,
f1,Bo,Cy,10,True,1|2
f3,,Ed,n/a,,3|
"""


def test_a_wide_table(write, capsys):
    path = write("films.csv", FILMS)
    edges = {("film", "actor"): {"path": path, "columns": ["film", ["lead", "second"]]}}
    films = {"path": path, "features": ["budget", "colour", "vector"], "list_sep": "|"}
    with pytest.raises(hin.InputError, match=r"line 5: 'n/a' in column budget .* `missing`"):
        hin.read_graph(edges, nodes={"film": films | {"missing": []}})
    graph = hin.read_graph(edges, nodes={"film": films | {"missing": "n/a"}})
    linked = {("f1", "Bo"), ("f1", "Cy"), ("f2", "Bo"), ("f3", "Ed")}
    assert set(edge_weights(graph, ("film", "actor"))) == linked
    hole = np.nan
    expected = [[10, 1, 1, 2], [hole, 0, hole, hole], [hole, hole, 3, hole]]
    np.testing.assert_array_equal(graph.features("film"), expected)
    summary = capsys.readouterr().err
    assert "2 empty cell(s) gave no edge" in summary
    assert "6 feature values missing" in summary


def test_a_node_without_a_row_of_features_can_have_holes():
    users = {"path": {"id": [1], "age": [30]}, "features": "age", "missing_features": "impute"}
    graph = hin.read_graph({KEY: ([1, 2], [3, 3])}, nodes={"user": users})
    np.testing.assert_array_equal(graph.features("user"), [[30], [np.nan]])


def test_a_column_can_name_the_relation(write):
    path = write("e.tsv", "a1\tbuy\tb1\t2\na1\tview\tb2\t3\na2\tbuy\tb2\t4\n")
    graph = hin.read_graph({KEY: {"path": path, "relation_column": 1, "weight": 3}})
    assert edge_weights(graph, ("user", "buy", "item")) == {("a1", "b1"): 2, ("a2", "b2"): 4}
    assert edge_weights(graph, ("user", "view", "item")) == {("a1", "b2"): 3}
    table = {"path": write("t.txt", "1 5 6\n2 5 7\n"), "relation_column": 0}
    graph = hin.read_graph({("node", "link", "node"): table})
    assert [key[1] for key in graph.relations] == ["link_1", "link_2"]


def test_several_conditions_on_rows(write):
    path = write("e.txt", "1 5 6 1\n1 5 7 0\n2 5 8 1\n")
    assert pairs(path, columns=[1, 2], where=[[0, 1], [3, 1]]) == "5-6"


@pytest.mark.parametrize(
    ("value", "count"),
    [
        (([1, 2, 1, 3], [2, 1, 2, 3]), 2),
        (([1, 2, 3], [2, 1, 1], [1, 5, 0]), 2),
        (([1, 1, 2], [2, 2, 1], None, {"time": [1, 2, 3]}), 1),
    ],
)
def test_the_summary_counts_a_pair_once(capsys, value, count):
    hin.read_graph({("n", "n"): value})
    assert f"(n to n): {count} edges, both ways" in capsys.readouterr().err


def times(path, **keys):
    graph = hin.read_graph({KEY: {"path": path, "time": "t", **keys}}, verbose=False)
    return next(iter(graph.relations.values())).features["time"].tolist()


@pytest.mark.parametrize(
    "spelling",
    [
        *"%Y-%m-%d %Y/%m/%d %d/%m/%Y %m/%d/%Y %d.%m.%Y %d-%b-%Y %Y年%m月%d日".split(),
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y-%m-%d %H:%M:%S %z",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%d %B %Y",
        "%b %d, %Y",
        "%m/%d/%Y %I:%M %p",
        "%Y/%m/%d %H:%M:%S",
    ],
)
def test_usual_spellings_of_dates(write, spelling):
    days = [datetime(2024, month, day, tzinfo=timezone.utc) for month, day in ((3, 1), (1, 25))]
    rows = "".join(f"{i}\t{i}\t{day.strftime(spelling)}\n" for i, day in enumerate(days))
    assert times(write("e.tsv", "user\titem\tt\n" + rows)) == [day.timestamp() for day in days]


def test_a_date_that_fits_two_spellings_is_not_guessed(write):
    path = write("e.csv", "user,item,t\n1,1,03/01/1970\n2,2,02/01/1970\n")
    with pytest.raises(hin.InputError, match=r"fit both %d/%m/%Y and %m/%d/%Y\. Set time_"):
        times(path)
    assert times(path, time_format="%d/%m/%Y") == [2 * 86_400, 86_400]
    for second in ("soon", "31/02/1972", ""):
        with pytest.raises(hin.InputError, match="line 3"):
            times(write("e.csv", f"user,item,t\n1,1,25/01/1970\n2,2,{second}\n"))


TABLE = pa.table({"item": ["2024-03-01", "2024-03-02"], "user": [1, 2]})


def write_workbook(path, sheets):
    """The least that a spreadsheet program accepts as a workbook."""
    schemas = "http://schemas.openxmlformats.org"
    office = f"{schemas}/officeDocument/2006/relationships"

    def cell(value):
        if isinstance(value, str):
            return f'<c t="inlineStr"><is><t>{value}</t></is></c>'
        return f"<c><v>{value}</v></c>"

    def links(kind, targets):
        listed = (f'<Relationship Id="{t}" Type="{office}/{kind}" Target="{t}"/>' for t in targets)
        return f"<Relationships>{''.join(listed)}</Relationships>"

    with zipfile.ZipFile(path, "w") as book:
        book.writestr("_rels/.rels", links("officeDocument", ["xl/workbook.xml"]))
        parts = {name: f"worksheets/{name}.xml" for name in sheets}
        book.writestr("xl/_rels/workbook.xml.rels", links("worksheet", parts.values()))
        listed = "".join(f'<sheet name="{name}" r:id="{part}"/>' for name, part in parts.items())
        book.writestr(
            "xl/workbook.xml", f'<workbook xmlns:r="{office}"><sheets>{listed}</sheets></workbook>'
        )
        for name, rows in sheets.items():
            body = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
            book.writestr(
                f"xl/{parts[name]}", f"<worksheet><sheetData>{body}</sheetData></worksheet>"
            )
    return path


def test_each_format_gives_the_same_edges(write, tmp_path):
    pyarrow.feather.write_feather(TABLE, tmp_path / "e.feather")
    lines = "".join(json.dumps(row) + "\n" for row in TABLE.to_pylist())
    rows = [["Purchases"], ["item", "user"], *(list(row.values()) for row in TABLE.to_pylist())]
    for path in (
        tmp_path / "e.feather",
        write("e.jsonl", lines),
        write("e.JSONL.xz", lzma.compress(lines.encode())),
        write("e.csv.xz", lzma.compress(b"1,2024-03-01\n2,2024-03-02\n")),
        write_workbook(tmp_path / "e.xlsx", {"one": rows}),
    ):
        assert pairs(path) == "1-2024-03-01 2-2024-03-02"


@pytest.mark.parametrize("name", ["e.feather", "e.jsonl", "e.xlsx", "e.xz", "e.mtx", "e.parquet"])
def test_a_damaged_file_of_any_format_is_named(write, name):
    with pytest.raises(hin.InputError, match=f"Cannot read .*{name}"):
        pairs(write(name, "user,item\n1,2\n"))


def test_a_workbook_with_several_sheets_needs_the_name_of_one(tmp_path):
    path = write_workbook(tmp_path / "e.xlsx", {"old": [[1, 2]], "new": [[12345678901234, "007"]]})
    with pytest.raises(hin.InputError, match=r"sheets old, new\. Set `sheet`"):
        pairs(path)
    assert pairs(path, sheet="new") == "12345678901234-007"


def test_matrix_market(tmp_path):
    scipy.io.mmwrite(tmp_path / "m.mtx", sparse.coo_array([[0, 2.5], [2.5, 1]]))
    graph = hin.read_graph({KEY: {"path": tmp_path / "m.mtx", "weight": "weight"}})
    assert edge_weights(graph, KEY) == {("1", "2"): 2.5, ("2", "1"): 2.5, ("2", "2"): 1}


def test_a_partitioned_folder_has_its_partition_columns(write, tmp_path):
    table = pa.table({"user": [1, 2, 3], "item": ["a/b", "007", "007"], "act": list("xxy")})
    pyarrow.parquet.write_to_dataset(table, tmp_path / "log", ["item", "act"])
    write("log/_SUCCESS", "")
    assert pairs(tmp_path / "log") == "1-a/b 2-007 3-007"
    assert pairs(tmp_path / "log", where=["act", "x"]) == "1-a/b 2-007"
    write("log/backup/old.csv", "user,item\n9,9\n")
    with pytest.raises(hin.InputError, match="holds the folder backup"):
        pairs(tmp_path / "log")


@pytest.mark.parametrize("kind", [pa.uuid(), pa.binary(16), pa.binary()])
def test_binary_ids_are_spelled_as_uuids(kind):
    value = uuid.UUID(int=2**127 + 255)
    assert pairs(pa.table({"user": pa.array([value.bytes], kind), "item": [1]})) == f"{value}-1"


def test_ids_that_have_lost_digits_are_refused(write):
    with pytest.raises(hin.InputError, match="row 1: this id has lost digits"):
        pairs({"user": [float(2**60 + 1)], "item": [1]})
    with pytest.raises(hin.InputError, match="line 1: this id has lost digits"):
        pairs(write("e.csv", "1.23457E+12,5\n"), ids="number")


def test_files_whose_line_numbers_are_the_ids(write):
    assert pairs(write("c.dat", "2 7 8\n0\n1 7\n"), format="counted") == "0-7 0-8 2-7"
    with pytest.raises(hin.InputError, match="line 2: it does not begin with the number"):
        pairs(write("c.dat", "1 7\n5 7\n"), format="counted")
    titles = {"path": write("t.txt", '"Up", at last\n\nBig\n'), "format": "lines", "text": 1}
    graph = hin.read_graph({KEY: (["ann"], [2])}, nodes={"item": titles})
    assert graph.text("item").tolist() == ['"Up", at last', "", "Big"]


def test_adjacency_lists_with_commas(write):
    assert (
        pairs(write("a.txt", "user items\nu a b\n"), format="adjacency", header=True) == "u-a u-b"
    )
    path = write("a.csv", "# Friends\n1, 2,3\n\n4\n5,2,\n")
    with pytest.raises(hin.InputError, match="Set sep"):
        pairs(path, format="adjacency")
    assert pairs(path, format="adjacency", sep=",") == "1-2 1-3 5-2"


@pytest.mark.parametrize(
    ("header", "ending", "keys"),
    [
        ("", "{}", {}),
        ("", "1", {}),
        ("", "17000000{n}0", {}),
        ("", "2024-01-0{n}", {}),
        ("", "0.{n}\t1/{n}/2024", {}),
        ("citing\tcited\tyear\n", "200{n}", {}),
        ("citing\tcited\tkind\n", "k{n}", {"where": ["kind", [f"k{n}" for n in range(1, 9)]]}),
    ],
)
def test_columns_that_cannot_hold_ids_leave_no_doubt(write, header, ending, keys):
    rows = [f"p{n}\tq{n}\t{ending.replace('{n}', str(n))}\n" for n in range(1, 9)]
    path = write("e.tsv", header + "".join(rows))
    assert pairs(path, **keys) == " ".join(f"p{n}-q{n}" for n in range(1, 9))


def test_words_above_codes_are_a_header_unless_they_are_ids_elsewhere(write):
    path = write("e.csv", "citing,cited\n" + "".join(f"10.1/{n},10.2/a\n" for n in range(9)))
    assert "citing" not in pairs(path)
    with pytest.raises(hin.InputError, match="header or data"):
        hin.read_graph({KEY: path, ("user", "tag"): (["citing"], ["x"])})


def test_a_title_is_not_split_with_the_genres(write):
    path = write("e.tsv", "user\titem\nFly, The\thorror,drama\nUp\tdrama\n")
    with pytest.raises(hin.InputError, match="list_columns"):
        pairs(path, list_sep=",")
    assert pairs(path, list_sep=",", list_columns=1) == "Fly, The-drama Fly, The-horror Up-drama"
    assert "The-drama The-horror" in pairs(path, list_sep=",", list_columns=["user", "item"])


def test_lists_among_attribute_values_are_not_taken_for_values():
    def genres(**keys):
        films = {"path": {"id": [1, 2, 3], "g": ["a|b", "a", None]}, "attributes": "g", **keys}
        graph = hin.read_graph({KEY: ([1], [1])}, nodes={"item": films})
        return graph.attributes("item")["g"].to_lists()

    with pytest.raises(hin.InputError, match="list_sep"):
        genres()
    assert genres(list_sep="|") == [["a", "b"], ["a"], []]
    assert genres(ids="text") == [["a|b"], ["a"], []]


def test_a_column_headed_split_gives_the_split_in_any_letter_case():
    users = {"path": {"id": [1, 2], "Split": ["train", "test"]}, "attributes": "Split"}
    graph = hin.read_graph({KEY: ([1], [1])}, nodes={"user": users})
    assert list(graph.attributes("user")) == ["split"]


def test_where_finds_5_as_5_point_0_and_names_a_value_that_it_misses(write, capsys):
    path = write("e.csv", "user,item,rating\n1,1,4\n2,2,5.0\n3,3,4.5\n")
    assert pairs(path, where=["rating", [4, 5]]) == "1-1 2-2"
    assert not capsys.readouterr().err
    assert pairs(path, where=["rating", [4, 6]]) == "1-1"
    assert "has '6'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "sep"),
    [
        ("1: 2 3\n4:\n5: 2\n", None),
        ("1\t2 3\n4\n5\t2\n", None),
        ("1\t2\t3\n4\n5\t2\n", None),
        ("1\t2,3\n4\n5\t2\n", ","),
        ("1: 2, 3\n4:\n5: 2\n", ","),
    ],
)
def test_an_adjacency_list_may_set_its_node_apart(write, content, sep):
    assert pairs(write("a.txt", content), format="adjacency", sep=sep) == "1-2 1-3 5-2"


def test_names_in_an_adjacency_list_are_not_cut_at_their_spaces(write):
    path = write("a.tsv", "ann\tgreen tea\tcup\n")
    with pytest.raises(hin.InputError, match="Set sep"):
        pairs(path, format="adjacency")
    assert pairs(path, format="adjacency", sep="\t") == "ann-cup ann-green tea"


def test_the_parts_of_a_node_table_may_repeat_a_row_but_not_contradict_it(write):
    def items(second):
        parts = [write("a.csv", "id,name,x\n1,tea,5\n2,cup,\n"), write("b.csv", second)]
        table = {"path": parts, "name": "name", "features": "x"}
        return hin.read_graph({KEY: ([1], [1])}, nodes={"item": table}, verbose=False)

    np.testing.assert_array_equal(items("id,name,x\n2,cup,\n").features("item"), [[5], [np.nan]])
    with pytest.raises(hin.InputError, match=r"b\.csv, line 2: .* on line 3 of .*a\.csv"):
        items("id,name,x\n2,mug,\n")


@pytest.mark.parametrize("title", ["Citations,\n", "Citations\n", "Citations,\n,\nExported,\n"])
def test_a_header_of_unusual_names_below_a_title_never_becomes_an_edge(write, title):
    codes = "".join(f"p{n},q{n % 2}\n" for n in range(8))
    assert pairs(write("e.csv", f"{title}citing,cited\n{codes}")) == pairs(write("c.csv", codes))
    words = write("w.csv", f"{title}who,whom\n" + "ann,bo\nbo,cy\n" * 4)
    with pytest.raises(hin.InputError, match="skip_rows"):
        pairs(words)


def test_relation_names_that_look_alike_are_not_two_relations_by_default():
    table = {"path": {"user": [1, 2], "item": [3, 3], "act": ["buy", "Buy"]}, "relation_column": 2}
    with pytest.raises(hin.InputError, match="could be one relation"):
        hin.read_graph({KEY: table})
    assert len(hin.read_graph({KEY: table | {"ids": "text"}}).relations) == 2
