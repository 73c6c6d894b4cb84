"""Hostile surroundings and odd text: each ends in a right result or a clear refusal."""

import csv
import json
import os
import re
import signal
import subprocess
import sys
from itertools import pairwise

import numba
import numpy as np
import pyarrow.parquet
import pytest
from conftest import ROOT
from hypothesis import example, given, settings
from hypothesis import strategies as st

import pgl_hin as hin
from pgl_hin.cli import doctor, main
from pgl_hin.config.files import overridden
from pgl_hin.core import storage
from pgl_hin.core.compiled import kernel
from pgl_hin.graph import MetaPath
from pgl_hin.io.generate import academic_network
from pgl_hin.io.pgl_formats import named_paths

ODD = ["007", "7", "1e5", "NA", "null", str(2**63 + 1), "two words", 'say "hi"', "a,b", "中文"]


def phrases(*pieces):
    return st.lists(st.sampled_from(pieces) | st.text(max_size=2), max_size=9).map("".join)


TYPES, NEXT = ("author", "paper", "conf"), {"author": "paper", "conf": "paper"}
SPELLINGS = st.lists(st.sampled_from([*TYPES, "editor", ""]), min_size=1, max_size=5)


@pytest.fixture(scope="module")
def three_nodes():
    return hin.HeteroGraph.from_edges(
        {("paper", "author"): ([1], [2]), ("paper", "conf"): ([1], [3])}
    )


@settings(max_examples=300)
@given(SPELLINGS)
@example(["author", "paper", "conf", "paper", "author"])
def test_a_meta_path_is_accepted_exactly_if_its_types_chain(three_nodes, types):
    chains = all(NEXT.get(a) == b or NEXT.get(b) == a for a, b in pairwise(types))
    if len(types) > 1 and chains:
        (path,) = MetaPath.parse("-".join(types), three_nodes)
        assert path.node_types == types
    else:
        with pytest.raises(hin.InputError, match=r"(?i)meta-path"):
            MetaPath.parse("-".join(types), three_nodes)


@settings(max_examples=300)
@given(phrases("author", "paper", "conf", "a2p", "p2a", "paper2conf", "-", "-", "-", ";", "2", " "))
@example("a2p-p2a")
@example("author-paper-author; conf-paper-conf")
def test_any_meta_path_is_walked_along_edges_or_refused(three_nodes, text):
    try:
        walks = hin.walk(three_nodes, text, walk_len=6, walk_times=1)
    except hin.InputError:
        assert text not in ("a2p-p2a", "author-paper-author; conf-paper-conf")
        return
    edges = three_nodes.square_matrix().toarray()
    assert all(edges[a, b] for walk in walks for a, b in pairwise(walk[walk >= 0]))


TREE = {"a": [{"b": 1}], "b": 2}
VALUES = st.recursive(st.integers(0, 99) | st.booleans() | st.none(), st.lists, max_leaves=4)


@given(VALUES)
def test_an_override_sets_its_key_and_no_other(value):
    text = json.dumps(value)
    assert overridden(TREE, [f"b={text}"]) == {"a": [{"b": 1}], "b": value}
    assert overridden(TREE, [f"a.0.b={text}"]) == {"a": [{"b": value}], "b": 2}
    assert overridden(TREE, [f"c.d={text}"]) == TREE | {"c": {"d": value}}


@settings(max_examples=300)
@given(phrases(*"a b 0 path . . = = [ ] { } *x !! ~ <<".split(), ": ", "&x "))
@example("b=3")
def test_any_override_is_applied_or_refused(text):
    try:
        result = overridden(TREE, [text])
    except hin.InputError:
        assert not re.fullmatch(r"[ab]=\d+", text)
        return
    head = text.partition("=")[0].strip().split(".")[0]
    assert head in result
    assert all(result[key] == TREE[key] for key in TREE if key != head)


@given(st.lists(st.tuples(st.sampled_from(["p2a", "u2buy2i"]), st.text("x.:/é", min_size=1))))
def test_pgl_key_strings_are_split_into_what_they_were_joined_from(items):
    expected = {name: [path for own, path in items if own == name] for name, _ in items}
    text = ", ".join(f"{name}:{path}" for name, path in items)
    assert named_paths(text, "etype2files") == expected
    for faulty in ("p2a", "p2a:", ":x.txt"):
        with pytest.raises(hin.InputError, match="is not name:path"):
            named_paths(f"{text},{faulty}", "etype2files")


@pytest.mark.parametrize(
    "model",
    [
        {"name": "deepwalk", "embed_size": 4},
        {"name": "pathsim", "meta_path": "user-item-user"},
        {"name": "gnetmine"},
        {"name": "unimp", "epochs": 1},
        {"name": "netclus", "center": "item", "n_clusters": 2},
    ],
    ids=lambda model: model["name"],
)
def test_odd_ids_survive_to_every_output(model, tmp_path, write, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with open("edges.csv", "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(
            [("user", "item"), *((user, i % 2) for i, user in enumerate(ODD))]
        )
    write("labels.csv", "user,label\n007,a\n7,b\n")
    graph = {
        "edges": [{"src": "user", "dst": "item", "path": "edges.csv"}],
        "labels": {"user": "labels.csv"},
    }
    config = write("c.yaml", json.dumps({"graph": graph, "model": model, "save_dir": "run"}))
    assert main(["train", "-c", str(config)]) == 0
    for name in ("out.tsv", "out.jsonl"):
        assert main(["infer", "-m", "run", "--all", "user", "-k", "1", "--output", name]) == 0
        with open(name, encoding="utf-8", newline="") as file:
            rows = (
                csv.DictReader(file, delimiter="\t")
                if name.endswith("tsv")
                else map(json.loads, file)
            )
            assert [next(iter(row.values())) for row in rows] == ODD
    if model["name"] == "deepwalk":
        assert (
            main(["export", "-m", "run", "--format", "parquet", "--types", "user", "--output", "v"])
            == 0
        )
        assert pyarrow.parquet.read_table("v")["id"].to_pylist() == ODD


def test_a_kill_during_a_save_leaves_the_earlier_one(tmp_path):
    academic_network(authors=40).save(tmp_path)
    script = (
        "import os, sys, numpy, pgl_hin as hin; graph = hin.load(sys.argv[1]);"
        "graph.add_nodes('author', ['new']); save = numpy.save;"
        "numpy.save = lambda *a, **k: (save(*a, **k), os.kill(os.getpid(), 9));"
        "graph.save(sys.argv[1])"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode == -signal.SIGKILL
    graph = hin.load(tmp_path)
    assert graph.num_nodes("author") == 40
    graph.save(tmp_path)
    assert len(list(tmp_path.glob("data-*"))) == 1


def test_init_trains_and_a_second_run_on_its_folder_is_refused(tmp_path, capsys):
    train = ["train", "-c", str(tmp_path / "config.yaml"), "-o", "model.embed_size=8"]
    assert [main(["init", str(tmp_path)]) for _ in range(2)] == [0, 1]
    with storage.claimed(tmp_path / "run"):
        assert main(train) == 1
    assert "Another run is using" in capsys.readouterr().err
    assert main(train) == 0
    assert hin.evaluate(hin.load(tmp_path / "run"))["author"]["micro_f1"] > 0.8


def test_kernels_run_where_no_cache_can_be_written(monkeypatch):
    def read_only(_):
        raise PermissionError

    monkeypatch.setattr(numba.core.caching._CacheLocator, "ensure_cache_path", read_only)
    assert kernel(lambda x: x + 1)(1) == 2


def test_a_stored_edge_that_points_outside_the_graph_is_refused(tmp_path):
    academic_network(authors=40).save(tmp_path)
    (folder,) = tmp_path.glob("data-*")
    number = storage.read_json(folder / "graph.json")["relations"][0]["matrix"]["indices"]
    path = folder / f"graph-{number}.npy"
    np.save(path, np.load(path) + 10**6)
    with pytest.raises(hin.InputError, match="damaged"):
        hin.walk(hin.load(tmp_path))


def test_no_graph_makes_a_kernel_read_out_of_bounds(tmp_path):
    checked = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, ROOT / "tests/odd_graphs.py", "25"]
    assert int(subprocess.check_output(command, env=checked)) >= 5


def test_stored_labels_that_do_not_fit_their_nodes_are_refused(tmp_path):
    academic_network(authors=40).save(tmp_path)
    (path,) = tmp_path.glob("data-*/graph.json")
    described = storage.read_json(path)
    described["nodes"]["author"]["labels"]["values"].pop()
    storage.write_json(path, described)
    with pytest.raises(hin.InputError, match="damaged"):
        hin.load(tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="needs ulimit -v")
def test_a_job_past_a_memory_cap_is_refused_at_once(tmp_path):
    assert main(["init", str(tmp_path)]) == 0
    command = (
        'ulimit -v 6000000; exec "$0" -m pgl_hin train -c config.yaml -o model.embed_size=300000'
    )
    result = subprocess.run(
        ["sh", "-c", command, sys.executable], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.stderr.splitlines()[-1].startswith("error: 2 tables of 3,220 x 300,000 numbers")


def test_the_doctor_tells_working_missing_and_broken_apart(monkeypatch, capsys):
    checks = [
        doctor.Check("numpy", "", "print('fine')", ""),
        doctor.Check("no-such-package", "", "", "get it"),
        doctor.Check("scipy", "", "import no_such_module", "mend it"),
    ]
    monkeypatch.setattr(doctor, "CHECKS", checks)
    assert main(["doctor"]) == 1
    lines = capsys.readouterr().out.splitlines()[-3:]
    assert all(
        map(
            str.endswith,
            lines,
            ["works, fine", "not installed; get it", "'no_such_module'); mend it"],
        )
    )
