import json
import signal
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from conftest import ROOT

import pgl_hin as hin
from pgl_hin.cli import main

DEMO = str(ROOT / "configs/demo/metapath2vec.yaml")


def train(config, folder, *overrides):
    arguments = ["train", "-c", str(ROOT / "configs" / config), "-o", f"save_dir={folder}"]
    assert main([*arguments, *(["-o", *overrides] if overrides else [])]) == 0
    return json.loads((folder / "metrics.json").read_text())


def test_demo_and_its_saved_config(tmp_path, capsys):
    metrics = train(DEMO, tmp_path / "a", "model.threads=1", "model.embed_size=16")
    output = capsys.readouterr()
    assert "generated" in output.err
    assert f"Micro-F1 {metrics['labels']['author']['micro_f1']:.4f}" in output.out
    assert metrics["labels"]["author"]["nmi"] > 0.7
    train(tmp_path / "a/config.yaml", tmp_path / "b")
    a, b = (hin.load(tmp_path / name).embeddings_["author"] for name in "ab")
    assert a.shape == (800, 16)
    assert np.array_equal(a, b)


def test_a_failed_or_interrupted_run_keeps_earlier_results(tmp_path, capsys):
    before = train(DEMO, tmp_path, "model.embed_size=8")
    arguments = ["-c", DEMO, "-o", f"save_dir={tmp_path}"]
    assert main(["train", *arguments, "model.meta_path=author-conf"]) == 1
    assert "error: Meta-path" in capsys.readouterr().err

    command = [sys.executable, ROOT / "tools/train.py", *arguments, "model.walk_times=2000"]
    interruptible = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # unlike background jobs
    with subprocess.Popen(command, stderr=subprocess.PIPE, preexec_fn=interruptible) as process:
        seen = b""
        while b"loss" not in seen:
            seen += process.stderr.read1()
            assert process.poll() is None
        process.send_signal(signal.SIGINT)
        try:
            assert b"Traceback" not in process.communicate(timeout=30)[1]
        finally:
            process.kill()
        assert process.returncode == 130
    assert json.loads((tmp_path / "metrics.json").read_text()) == before
    assert hin.load(tmp_path).embed_size == 8


def test_walk_writes_the_corpus(tmp_path):
    options = ["model.skip_types=paper", "model.walk_len=5", "model.walk_times=2"]
    assert main(["walk", "-c", DEMO, "--output", str(tmp_path / "w.txt"), "-o", *options]) == 0
    lines = (tmp_path / "w.txt").read_text().splitlines()
    assert len(lines) == 1600
    assert lines[1].startswith("author:1 conf:")
    assert {len(line.split()) for line in lines} == {3}


def test_help_and_loading_import_nothing_heavy(tmp_path):
    train(DEMO, tmp_path, "model.embed_size=8")
    code = (
        "import sys, pgl_hin.cli; assert 'numpy' not in sys.modules;"
        f"import pgl_hin.cli.infer; pgl_hin.load({str(tmp_path)!r});"
        "heavy = {'paddle', 'paddlenlp', 'numba', 'sklearn'};"
        "heavy |= {'pgl_hin.features', 'pgl_hin.io.table'};"
        "print(heavy & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.skipif(sys.version_info >= (3, 13), reason="PaddleNLP does not install there")
def test_the_pinned_paddlenlp_imports():
    code = "import pgl; from paddlenlp.transformers import ErnieModel; print(ErnieModel.__name__)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith("ErnieModel\n")


@pytest.mark.usefixtures("data")
class TestRealData:
    def test_four_area(self, tmp_path):
        scores = train("metapath2vec/four_area.yaml", tmp_path)["labels"]["author"]
        assert scores["micro_f1"] > 0.925
        assert scores["nmi"] > 0.76

    def test_kdd_is_among_the_data_mining_venues(self, tmp_path):
        train("metapath2vec/dbis.yaml", tmp_path)
        model = hin.load(tmp_path)
        g = model.graph_
        papers = g.adjacency(("conf", "paper")).sum(axis=1)
        kdd = g.ids("conf")[np.argmax(papers * (g.names("conf") == "vKDD"))]  # it has a namesake
        nearest = g.names("conf")[g.rows("conf", model.most_similar([kdd], k=10)[0][0])]
        assert (
            len({"vSDM", "vICDM", "vDMKD", "vSIGKDDExplorations", "vPKDD", "vPAKDD"} & set(nearest))
            >= 5
        )

    @pytest.mark.parametrize("config", ["pgl/graph4rec_toy.yaml", "deepwalk/seealso.yaml"])
    def test_every_node_is_reached(self, config, tmp_path):
        assert not any(train(config, tmp_path)["unreached"].values())
