"""Two real fleet processes on loopback."""

import json
import os
import subprocess
import sys
import time
from importlib.util import find_spec

import fleet_jobs
import numpy as np
import pytest
from conftest import ROOT, assert_same_arrays

import pgl_hin as hin
from pgl_hin.cli import main

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="gloo runs on Linux")


def start(job, folder, *arguments):
    launch = ["-m", "paddle.distributed.launch", "--nproc_per_node", "2", "--host", "127.0.0.1"]
    command = [
        sys.executable,
        *launch,
        "--log_dir",
        folder / "log",
        ROOT / "tests/fleet_jobs.py",
        job,
    ]
    with (folder / "output").open("w") as output:
        environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
        return subprocess.Popen(
            [*command, folder, *arguments], stdout=output, stderr=output, env=environment
        )


def finish(process, folder):
    try:
        code = process.wait(300)
    finally:
        process.terminate()
    return code, (folder / "output").read_text()


@pytest.fixture(scope="module", autouse=True)
def late_job(tmp_path_factory):
    """It mostly sleeps, so it runs beside the other tests."""
    folder = tmp_path_factory.mktemp("late")
    yield (process := start("late", folder)), folder
    process.terminate()


@pytest.fixture(scope="module")
def ernie(request):
    return request.getfixturevalue("small_ernie") if find_spec("paddlenlp") else ""


@pytest.fixture(scope="module")
def results(tmp_path_factory, ernie):
    folder = tmp_path_factory.mktemp("families")
    code, output = finish(start("families", folder, *filter(None, [ernie])), folder)
    assert code == 0, output
    return folder


def test_two_ranks_give_one_process_its_weights(results, ernie):
    for name, model, graph in fleet_jobs.paddle_models(ernie):
        first, second = (dict(np.load(results / f"{name}{rank}.npz")) for rank in (0, 1))
        assert_same_arrays(first, second, 0)
        for key, alone in fleet_jobs.results_of(model.fit(graph)).items():
            np.testing.assert_allclose(first[key], alone, 0, 1e-5, err_msg=f"{name} {key}")


def test_two_ranks_learn_skip_gram_as_well_as_one(results):
    for name, model in fleet_jobs.skip_gram_models():
        first, second = (hin.load(results / f"{name}{rank}") for rank in (0, 1))
        assert_same_arrays(first.embeddings_, second.embeddings_, 1e-5)
        model.fit(fleet_jobs.skip_gram_graph())
        assert_same_arrays(first.visits_, model.visits_, 0)
        assert_same_arrays(first.reached_, model.reached_, 0)
        shared, alone = (hin.evaluate(m, repeats=10)["author"]["micro_f1"] for m in (first, model))
        assert shared > alone - 0.04, name


def test_ranks_that_disagree_are_refused(results):
    for rank in (0, 1):
        assert "Ranks 0 and 1 disagree on seed" in (results / f"deepwalk{rank}.txt").read_text()
        assert "Ranks 0 and 1 disagree on graph" in (results / f"unimp{rank}.txt").read_text()


def test_a_killed_rank_stops_the_job_and_one_process_resumes_it(tmp_path, write, capsys):
    _, model, graph = next(fleet_jobs.paddle_models(""))
    graph.save(tmp_path / "graph")
    model.epochs = 8
    config = {
        "graph": {"layout": "saved", "path": "graph"},
        "model": {"name": "unimp"} | model.settings(),
    }
    config = str(write("c.yaml", json.dumps(config | {"save_dir": "run", "checkpoint_seconds": 0})))
    code, output = finish(start("dying", tmp_path, "-c", config), tmp_path)
    assert code != 0
    assert (tmp_path / "killed").exists(), output
    assert time.time() - (tmp_path / "killed").stat().st_mtime < 30
    assert main(["train", "-c", config, "-r"]) == 0
    assert "Resuming" in capsys.readouterr().err
    resumed, alone = (
        fleet_jobs.results_of(m) for m in (hin.load(tmp_path / "run"), model.fit(graph))
    )
    assert_same_arrays(resumed, alone, 1e-5)


def test_a_rank_may_be_40_seconds_late(late_job):
    code, output = finish(*late_job)
    assert code == 0, output
    assert hin.evaluate(hin.load(late_job[1]))["author"]["micro_f1"] > 0.8
