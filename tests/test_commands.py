"""The commands that work from a run folder, the sweep, and resuming."""

import csv
import io
import json
import shutil
import subprocess
import sys
import time
import warnings

import numpy as np
import pytest
from conftest import ROOT

import pgl_hin as hin
from pgl_hin.cli import main
from pgl_hin.evaluation import plots

DEMO = str(ROOT / "configs/demo/metapath2vec.yaml")
NAMES = ["=1+1", "张三", 'say "hi"\tnow', r"$\bad$"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A run folder, moved away from its deleted inputs."""
    home, random = tmp_path_factory.mktemp("inputs"), np.random.default_rng(0)
    rows = [f"u{u},{2 * i + u % 2}" for u in range(60) for i in random.choice(20, 8, False)]
    (home / "e.csv").write_text("\n".join(["user,item", *rows]))
    with (home / "i.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("id", "name"), *enumerate(NAMES)])
    (home / "l.csv").write_text("\n".join(f"{i},{i % 2}" for i in range(40)))
    (home / "c.yaml").write_text(
        "graph:\n  edges: [{src: user, relation: buy, dst: item, path: e.csv}]\n"
        "  nodes: {item: {path: i.csv, name: name}}\n  labels: {item: l.csv}\n"
        "model: {name: metapath2vec, meta_path: user-item-user, embed_size: 8}\n"
        "eval: {links: {relation: [user, item], per_node: 1}}\nsave_dir: run\n"
    )
    assert main(["train", "-c", str(home / "c.yaml")]) == 0
    moved = shutil.move(home / "run", tmp_path_factory.mktemp("moved"))
    shutil.rmtree(home)
    return str(moved)


@pytest.fixture
def output(capsys):
    def of(*arguments, status=0):
        capsys.readouterr()
        assert main(list(map(str, arguments))) == status
        return capsys.readouterr()[bool(status)]

    return of


def test_infer_formats_agree_with_python(run, output, write):
    ids, _ = hin.Recommender(hin.load(run), relation=("user", "item")).recommend(["u1", "u2"], k=3)
    ask = ("infer", "-m", run, "--recommend", "item", "-k", 3)
    lines = output(*ask, "--for", "user:u1", "u2", "--format", "jsonl").splitlines()
    assert [json.loads(line)["id"] for line in lines] == ids.ravel().tolist()
    tsv = output(*ask, "--queries", write("q.txt", "User\r\nu1\r\n\r\nu2"), "--format", "tsv")
    assert [
        row["id"] for row in csv.DictReader(io.StringIO(tsv), delimiter="\t")
    ] == ids.ravel().tolist()
    assert output(*ask, "--for", "u1", "--index", "faiss").splitlines()[1].split()[:2] == [
        "u1",
        "1",
    ]
    assert len(output(*ask, "--all").splitlines()) == 1 + 60 * 3
    assert "line 2: No user has the id or name 'v2'" in output(
        *ask, "--strict", "--queries", write("q.txt", "u1\nv2"), status=1
    )


def test_names_stay_text_in_tsv(run, output, tmp_path):
    output("infer", "-m", run, "--for", "item:张三", "-k", 99, "--output", tmp_path / "o.tsv")
    with (tmp_path / "o.tsv").open(encoding="utf-8", newline="") as file:
        names = {row["id"]: row["name"] for row in csv.DictReader(file, delimiter="\t")}
    assert (len(names), names["0"], names["2"]) == (39, "'=1+1", NAMES[2])


def test_eval_repeats_the_scores_of_training(run, output, write):
    with open(f"{run}/metrics.json") as file:
        trained = json.load(file)
    again = json.loads(output("eval", "-m", run, "--json"))
    assert again["links"] == trained["links"]
    assert (
        again["links"]["scores"]["model"]["recall"]
        > again["links"]["scores"]["popularity"]["recall"]
    )
    assert again["labels"]["item"]["micro_f1"] == trained["labels"]["item"]["micro_f1"]
    assert [point["ratio"] for point in again["labels"]["item"]["by_ratio"]][::9] == [0.05, 0.9]

    labels, test = (
        write("l.txt", "".join(f"u{u} {u % 2}\n" for u in range(70))),
        write("t.txt", "u0 1\nnew 1\n"),
    )
    text = output(
        "eval",
        "-m",
        run,
        "-o",
        f"labels.user={labels}",
        f"eval.links.test={test}",
        "eval.links.k=5",
    )
    for part in (
        "user: Micro-F1 1.0000",
        "1 test edges",
        "1 with unknown nodes",
        "recall@5",
        "adamic_adar",
    ):
        assert part in text
    assert "has seen every edge" in output(
        "eval", "-m", run, "-o", "eval.links.ratio=0.5", status=1
    )


def test_plot_and_export(run, output, tmp_path):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Glyph")
        paths = output(
            "plot", "-m", run, "--names", 40, "--format", "svg", "--output", tmp_path
        ).split()
    assert len(paths) == 3
    with plots.style():
        (axes,) = plots.plot_vectors(hin.load(run), names=40).axes
    assert "张三" in [text.get_text() for text in axes.texts]
    assert "Wrote 40 vectors" in output("export", "-m", run, "--types", "item", "--format", "npy")
    assert np.array_equal(np.load(f"{run}/export/vectors.npy"), hin.load(run).embeddings_["item"])


def test_sweep(output, tmp_path):
    sweep = ("sweep", "-c", DEMO, "--output", tmp_path, "-o", "model.embed_size=8", "--grid")
    paths = "model.meta_path=author-paper-author,a2p-p2c-c2p-p2a"
    table = output(*sweep, paths, "model.lr=0.025,90", "--metric", "author.nmi").splitlines()
    assert table[1].split()[:2] == ["a2p-p2c-c2p-p2a", "0.025"]
    assert len((tmp_path / "results.tsv").read_text().splitlines()) == len(table) == 5
    assert (tmp_path / "sensitivity.png").read_bytes().startswith(b"\x89PNG")
    assert "model.win_size" in output(*sweep, "model.win_size=3,-1", status=1)


def test_a_run_killed_again_and_again_ends_as_an_unbroken_one(output, tmp_path):
    options = ["-c", DEMO, "-o", "model.threads=1", "model.walk_times=30", "checkpoint_seconds=0"]
    output("train", *options, "checkpoint_seconds=60", f"save_dir={tmp_path / 'whole'}")
    broken, last = tmp_path / "broken", None
    manifest = broken / "checkpoint/pgl_hin.json"
    for delay in (0, 0.03, 0.2):
        with subprocess.Popen(
            [sys.executable, ROOT / "tools/train.py", *options, "-r", broken]
        ) as process:
            while process.poll() is None and (
                not manifest.exists() or manifest.read_text() == last
            ):
                time.sleep(0.002)
            time.sleep(delay)
            process.kill()
        if not manifest.exists():
            break
        last = manifest.read_text()
    assert last
    output("train", *options, "-r", broken)
    whole, resumed = hin.load(tmp_path / "whole"), hin.load(broken)
    assert np.array_equal(whole.embeddings_["author"], resumed.embeddings_["author"])
    assert not (broken / "checkpoint").exists()
    assert "already holds" in output("train", *options, "-r", broken)
    assert "nothing to resume" in output("train", *options, "seed=1", "-r", broken, status=1)


def test_warm_start_in_place(run, output, write, tmp_path):
    folder = shutil.copytree(run, tmp_path / "run")
    write("new.csv", "new,1\nnew,3\nnew,5\n")
    config = write(
        "update.yaml",
        "graph: {edges: [{src: user, relation: buy, dst: item, path: new.csv}]}\n"
        "model: {name: metapath2vec, meta_path: user-item-user, embed_size: 8}\n"
        "warm_start_from: run\nsave_dir: run\n",
    )
    output("train", "-c", config)
    ids, _ = hin.Recommender(hin.load(folder), relation=("user", "item")).recommend(["new"])
    assert (ids.astype(int) % 2 == 1).all()
