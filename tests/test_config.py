from pathlib import Path

import pytest
from conftest import ROOT
from hypothesis import given
from hypothesis import strategies as st

from pgl_hin import InputError
from pgl_hin.base.registry import BUILT_IN
from pgl_hin.config import load_config

MINIMAL = "graph: {layout: generated_academic}\nmodel: {name: deepwalk}\n"
FLAT = """
task_name: toy
etype2files: "u2click2i:./data/e.txt"
ntype2files: "u:data/n.txt,i:data/n.txt"
symmetry: True
meta_path: "u2click2i-i2click2u"
first_node_type: u
shard_num: 1000
warm_start_from: null
embed_size: 64
lr: 0.001
save_dir: ckpt
"""


def test_bases_merge_and_paths_follow_their_file(write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(
        "base/common.yaml",
        "graph:\n  edges: [{src: a, dst: b, path: e.tsv}]\n  labels: {a: l.tsv}\n"
        "model: {name: metapath2vec, meta_path: a-b-a, win_size: 2, lr: 1e-2}\nseed: 010\n",
    )
    path = write(
        "own/run.yaml", "_BASE_: [../base/common.yaml]\nmodel: {win_size: 3}\nsave_dir: out\n"
    )
    run = load_config(path)
    assert run.graph["edges"][0]["path"] == str(tmp_path / "base/e.tsv")
    assert run.graph["labels"]["a"] == str(tmp_path / "base/l.tsv")
    assert (run.model.win_size, run.model.lr, run.model.seed) == (3, 0.01, 10)
    assert run.save_dir == tmp_path / "own/out"

    run = load_config(
        path,
        ["graph.edges.0.path=x.tsv", "save_dir=007", "model.name=deepwalk", "model.meta_path=null"],
    )
    assert (run.graph["edges"][0]["path"], run.save_dir) == (
        str(tmp_path / "x.tsv"),
        tmp_path / "007",
    )
    assert run.model.name == "deepwalk"
    assert load_config(write("again.yaml", run.as_yaml())).as_yaml() == run.as_yaml()


def test_flat_pgl_config(write, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    path = write("configs/flat.yaml", FLAT)
    run = load_config(path, ["walk_len=9", "model.neg_num=2"])
    assert run.graph["etype2files"] == f"u2click2i:{tmp_path}/data/e.txt"
    assert (run.model.embed_size, run.model.walk_len, run.model.neg_num) == (64, 9, 2)
    assert run.model.lr is None
    assert run.save_dir == tmp_path / "ckpt/toy"
    assert "shard_num, lr" in capsys.readouterr().err
    assert load_config(path, ["save_dir=here"]).save_dir == tmp_path / "here"


BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}, *a{i}]\n" for i in range(25)
)


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        (MINIMAL, ["model.embed_sise=3"], "Did you mean 'embed_size'"),
        (MINIMAL, ["sed=3"], "Did you mean 'seed'"),
        (MINIMAL, ["model.name=node2vek"], "Did you mean 'node2vec'"),
        (MINIMAL, ["model.name=metapath2vec"], "model.meta_path is missing"),
        (MINIMAL, ["model.embed_size=-1"], "model.embed_size: .*greater"),
        (MINIMAL, ["model.lr=.nan"], "model.lr"),
        (MINIMAL, ["model"], "not key=value"),
        (MINIMAL, ["device=gpu", "model.name=netmf"], "runs on the CPU only"),
        (MINIMAL + "model: {}\n", [], "line 3: the key 'model' is given twice"),
        ("graph:\n\tlayout: x\n", [], "line 2"),
        ("graph: !!python/object/apply:os.getcwd []\n", [], "line 1"),
        ("_BASE_: bad.yaml\n", [], "loop"),
        ("", [], "not a config"),
        (BOMB, [], "aliases included"),
        ("a: &a [*a]\n", [], "aliases included"),
        ("a: " + "[" * 2000, [], "32 levels"),
        (FLAT, ["walk_lne=3"], "Did you mean 'walk_len'"),
        (FLAT, ["first_node_type=i"], "starts at u"),
        (FLAT, ["model_type=GNNModel"], "unknown model_type"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_bad_configs(write, text, overrides, message):
    with pytest.raises(InputError, match=message):
        load_config(write("bad.yaml", text), overrides)


@given(
    st.lists(
        st.sampled_from(
            ["model", "graph", "seed", "path", ".", ".", "=", "=", "0", "[", "]", "{", "*", "x"]
        )
    )
)
def test_any_override_applies_or_is_a_clear_error(pieces):
    try:
        run = load_config(ROOT / "configs/demo/metapath2vec.yaml", ["".join(pieces)])
    except InputError:
        return
    assert run.model.name == "metapath2vec"


# Those in configs/data name no model.
SHIPPED = sorted(path for path in ROOT.glob("configs/*/*.yaml") if path.parent.name != "data")


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.stem)
def test_shipped_configs_load_and_save_under_output(path, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert load_config(path).save_dir.parent == Path(ROOT, "output")


def test_every_model_has_a_shipped_config():
    shipped = {load_config(path).model.name for path in SHIPPED}
    assert shipped == set(BUILT_IN)
