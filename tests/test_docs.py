"""The manual's examples run, and its reference is current."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest
from conftest import ROOT

from pgl_hin.cli import main


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/data.md",
        "docs/models.md",
        "docs/using.md",
        "docs/evaluation.md",
        "docs/pgl.md",
        "docs/unimp.md",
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
    if page in ("docs/using.md", "docs/evaluation.md"):
        assert main(["train", "-c", "configs/demo/metapath2vec.yaml"]) == 0
    blocks = re.findall(r"```(python|sh)\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert blocks
    names = {}
    for language, code in blocks:
        if language == "python":
            exec(code, names)
            continue
        for tool, arguments in re.findall(r"^python tools/(\w+)\.py (.*)", code, re.MULTILINE):
            assert main([tool.replace("_", "-"), *shlex.split(arguments, comments=True)]) == 0


def test_the_config_reference_is_current():
    generated = subprocess.check_output(
        [sys.executable, ROOT / "docs/make_reference.py"], text=True
    )
    assert (ROOT / "docs/config.md").read_text("utf-8") == generated, "run `make docs`"
