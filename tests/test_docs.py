"""The manual's examples run, and its references are current."""

import json
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from conftest import ROOT
from tiny_backbones import TinyBackbone

from pgl_hin.cli import main


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/auto.md",
        "docs/backbones.md",
        "docs/data.md",
        "docs/models.md",
        "docs/using.md",
        "docs/serving.md",
        "docs/updating.md",
        "docs/evaluation.md",
        "docs/own_model.md",
        "docs/pgl.md",
        "docs/recommending.md",
        "docs/unimp.md",
        "docs/graphsage.md",
        "docs/path_classifier.md",
        "docs/erniesage.md",
        "docs/mining.md",
        "docs/distributed.md",
        "docs/quickstart_zh.md",
    ],
)
def test_examples_run(page, tmp_path, monkeypatch):
    if page == "docs/erniesage.md":
        pytest.importorskip("paddlenlp")
    shutil.copytree(ROOT / "configs", tmp_path / "configs")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("pgl_hin.base.registry._registered", {})
    if page in ("docs/using.md", "docs/evaluation.md"):
        assert main(["train", "-c", "configs/demo/metapath2vec.yaml"]) == 0
    run_examples(page)


def test_the_worked_example_gives_the_answers_that_it_describes(tmp_path, monkeypatch):
    pytest.importorskip("paddlenlp")
    backbone = TinyBackbone(tmp_path / "backbone", "distilbert").name
    (tmp_path / "backbone/pool").mkdir()
    (tmp_path / "backbone/pool/config.json").write_text('{"pooling_mode": "mean"}')
    modules = [{"path": "", "type": "Transformer"}, {"path": "pool", "type": "Pooling"}]
    (tmp_path / "backbone/modules.json").write_text(json.dumps(modules))
    monkeypatch.setattr("pgl_hin.text.default_backbone", lambda texts: backbone)
    monkeypatch.chdir(tmp_path)
    names = run_examples("docs/worked_example.md")
    assert (names["model"].ernie_name_, names["model"].chosen_["epochs"]) == (backbone, 0)
    assert set(names["for_user"].names[0]) <= set(names["goods"][0])
    assert set(names["for_visitor"].names[0]) <= set(names["goods"][1])
    # A random backbone cannot tell that the new item's kind matters more than its colour.
    assert len(set(names["for_new_item"].round(3))) == 3
    assert names["recommender"].for_text(["white jacket"], k=1).ids[0, 0] == "i44"
    assert "green" in names["for_search"].names[0][0]


def run_examples(page):
    """Returns the variables that the page's Python leaves."""
    blocks = re.findall(r"```(python|sh)\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert blocks
    names = {"__name__": "__main__"}
    for language, code in blocks:
        if language == "python":
            exec(code, names)
            continue
        for tool, arguments in re.findall(r"^python tools/(\w+)\.py (.*)", code, re.MULTILINE):
            assert main([tool.replace("_", "-"), *shlex.split(arguments, comments=True)]) == 0
    return names


@pytest.mark.parametrize(
    ("page", "script"),
    [("config.md", "make_reference.py"), ("python.md", "make_python_reference.py")],
)
def test_the_reference_is_current(page, script):
    command = [sys.executable, "-X", "utf8", ROOT / "docs" / script]
    generated = subprocess.check_output(command, encoding="utf-8")
    assert (ROOT / "docs" / page).read_text("utf-8") == generated, "run `make docs`"
