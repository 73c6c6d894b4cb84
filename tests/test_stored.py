"""Folders in `stored` were written by earlier code. They must open for ever: never rewrite them."""

import json
import shutil

import numpy as np
import pytest
from conftest import ROOT, VERSION1_RUNS, edge_weights
from stored_answers import answers_of

import pgl_hin as hin
from pgl_hin.cli import main


def test_format_version_1():
    model = hin.load(ROOT / "tests/stored/version1")
    g = model.graph_
    weights = {("ann", "tea"): 1, ("ann", "cup"): 2, ("007", "tea"): 3}
    assert edge_weights(g, ("user", "item")) == weights
    assert g.relations["user", "buy", "item"].features["time"].tolist() == [5, 6, 7]
    assert (g.names("item").tolist(), g.features("item").tolist()) == (
        ["茶", "cup"],
        [[0, 0], [1, 2]],
    )
    assert g.labels("user").to_lists() == [["a", "b"], []]
    assert (model.embed("user", [{"job": "spy"}])[0, 4:] == model.embeddings_["user"][1, 4:]).all()
    assert hin.Recommender(model, relation=("user", "item")).recommend(["007"], 1)[0] == [["cup"]]


@pytest.mark.parametrize("run", VERSION1_RUNS)
def test_every_model_of_version_1_gives_its_answers(run, version1, tmp_path):
    if run.startswith("erniesage"):
        pytest.importorskip("paddlenlp")
    hin.load(version1 / run).save(tmp_path)
    for folder in (version1 / run, tmp_path):
        answers = answers_of(hin.load(folder))
        for question, expected in np.load(version1 / f"{run}.npz").items():
            if expected.dtype.kind == "U":
                assert answers[question].tolist() == expected.tolist()
            else:
                np.testing.assert_allclose(
                    answers[question], expected, 1e-4, 1e-5, err_msg=question
                )


def test_a_run_of_version_1_gives_its_scores(version1, capsys):
    assert main(["eval", "-m", str(version1 / "scored"), "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)["links"]["scores"]["model"]
    stored = json.loads((version1 / "scored/metrics.json").read_text())["links"]["scores"]["model"]
    assert {name: scores[name] for name in stored} == pytest.approx(stored)


def test_a_skip_gram_checkpoint_of_version_1_resumes(tmp_path, capsys):
    shutil.unpack_archive(ROOT / "tests/stored/version1_checkpoint.zip", tmp_path)
    checkpoints = hin.Checkpoints(tmp_path / "checkpoint", resume=True)
    model = hin.MetaPath2Vec("user-item-user", embed_size=8, threads=1)

    def graph(items):
        edges = np.arange(60) % 20, np.arange(60) % items
        return hin.HeteroGraph.from_edges({("user", "item"): edges})

    with pytest.raises(hin.BadInputError, match="another corpus"):
        model.fit(graph(11), checkpoints)
    vectors = model.fit(graph(13), checkpoints).embeddings_["user"]
    assert "Resuming" in capsys.readouterr().err
    np.testing.assert_allclose(vectors, np.load(tmp_path / "unbroken.npy"), atol=1e-3)
