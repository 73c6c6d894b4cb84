"""Skip-gram's sharded tables: working sets, mapped results, and real ranks on loopback."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import psutil
import pytest
import sharded_jobs
from conftest import ROOT, assert_same_arrays
from fleet_jobs import PATH, skip_gram_graph

import pgl_hin as hin
from pgl_hin.core import mapped
from pgl_hin.core.compiled import bfloat16
from pgl_hin.models.skipgram.exchange import Damping, _probabilities
from pgl_hin.models.skipgram.huffman import paths
from pgl_hin.models.skipgram.job import new_job
from pgl_hin.models.skipgram.working_set import WorkingSets

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="gloo runs on Linux")


def job_of(model, graph):
    return new_job(model.corpus(graph), model.objective(), 8, 1, 0.025)


def test_a_working_set_has_the_walks_and_the_paths_of_its_job(academic):
    job = job_of(hin.DeepWalk(hierarchical_softmax=True, walk_len=5), academic)
    nodes, part = WorkingSets(job).cut(range(10, 17))
    walks, renumbered = job.walks(range(12, 15)), part.walks(range(12, 15))
    assert len(nodes) < academic.num_nodes() / 2
    assert np.array_equal(nodes[renumbered], walks)
    steps = paths(part.tree, renumbered.ravel()).tocoo()
    found = zip(steps.row, 2 * nodes[steps.col // 2] + steps.col % 2, strict=True)
    assert set(found) == set(zip(*paths(job.tree, walks.ravel()).nonzero(), strict=True))


def test_working_sets_draw_the_jobs_negatives_on_average(academic):
    job = job_of(hin.MetaPath2Vec(PATH, typed_negatives=True, walk_len=20), academic)

    def probabilities(sampling):
        return np.concatenate(
            [*map(_probabilities, np.split(sampling.noise, sampling.pools[1:-1]))]
        )

    sets, total, firsts = WorkingSets(job), np.zeros(len(job.visits)), range(0, job.total - 49, 50)
    for first in firsts:
        nodes, part = sets.cut(range(first, first + 50))
        total[nodes] += probabilities(part.sampling)
    assert np.abs(total / len(firsts) - probabilities(job.sampling)).sum() < 0.03


def test_a_mapped_table_is_read_and_saved_without_staying_in_memory(tmp_path):
    part = np.random.default_rng(0).random((1000, 128), np.float32)
    table = mapped.table(130_000, 128, ((first, part) for first in range(1000, 130_000, 1000)))
    before, rows = psutil.Process().memory_info().shared, np.arange(129_999, 0, -50)
    table[1001] = 7
    taken = mapped.take(table[:, :100], rows)
    products = mapped.products(part[:2], table)
    mapped.save(tmp_path / "saved.npy", table[1000:, :100])
    assert psutil.Process().memory_info().shared - before < table.nbytes / 4
    assert np.array_equal(taken, part[rows % 1000, :100] * (rows[:, None] >= 1000))
    assert np.array_equal(np.load(tmp_path / "saved.npy"), table[1000:, :100])
    np.testing.assert_allclose(products, part[:2] @ table.T, 1e-5)
    assert (table[1001] == 7).all()


def test_releasing_a_mapped_file_keeps_what_was_changed(tmp_path):
    np.save(tmp_path / "ones.npy", np.ones(1 << 21))
    read, changed = (np.load(tmp_path / "ones.npy", mmap_mode="c") for _ in range(2))
    changed[5], in_memory = 7, np.array(read)
    before = psutil.Process().memory_info().shared
    mapped.release_unused([array.ctypes.data for array in (read, changed, in_memory)])
    assert psutil.Process().memory_info().shared < before - read.nbytes / 2
    assert read.sum() == in_memory.sum() == changed.sum() - 6 == len(read)


def launch(ranks, job, folder):
    options = ["--nproc_per_node", str(ranks), "--host", "127.0.0.1", "--log_dir", folder / job]
    script = [sharded_jobs.__file__, job, folder, folder / "c.yaml"]
    return subprocess.run(
        [sys.executable, "-m", "paddle.distributed.launch", *options, *script],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=300,
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sharded")
    skip_gram_graph().save(folder / "graph")
    walks = hin.walk(skip_gram_graph(), "author-paper-author", walk_len=20, walk_times=5)
    authors = walks[:, ::2] - skip_gram_graph().offsets["author"]
    np.savetxt(folder / "walks.txt", authors, "author:%d")
    model = {"name": "metapath2vec", "meta_path": PATH} | sharded_jobs.SHARDED
    config = {"graph": {"layout": "saved", "path": "graph"}, "model": model}
    (folder / "c.yaml").write_text(
        json.dumps(config | {"save_dir": "run", "checkpoint_seconds": 0})
    )
    ended = launch(2, "family_then_death", folder)
    assert ended.returncode != 0
    assert (folder / "run/checkpoint/pgl_hin.json").exists(), ended.stdout + ended.stderr
    return folder


def score(model):
    return hin.evaluate(model, repeats=5)["author"]["micro_f1"]


def test_sharded_models_learn_as_well_as_one_process(folder):
    for name, model in sharded_jobs.models(folder):
        first, second = (hin.load(folder / f"{name}{rank}") for rank in (0, 1))
        assert_same_arrays(first.embeddings_, second.embeddings_, 1e-5)
        model.fit(skip_gram_graph())
        assert_same_arrays(first.visits_, model.visits_, 0)
        assert_same_arrays(first.reached_, model.reached_, 0)
        assert score(first) > score(model) - 0.04, name


def test_a_killed_run_and_a_checkpoint_of_version_1_resume_on_three_ranks(folder):
    shutil.copytree(folder / "run/checkpoint", folder / "alone/checkpoint")
    alone = hin.train(folder / "c.yaml", {"save_dir": str(folder / "alone")}, resume=True)
    shutil.unpack_archive(ROOT / "tests/stored/version1_checkpoint.zip", folder / "version1")
    ended = launch(3, "resume", folder)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    assert ended.stdout.count("Resuming") == 2
    unbroken, on_ranks = (np.load(folder / "version1" / name) for name in ("unbroken.npy", "2.npy"))
    assert np.corrcoef(unbroken.ravel(), on_ranks.ravel())[0, 1] > 0.9
    resumed = hin.load(folder / "run")
    assert resumed.metrics_["labels"]["author"]["micro_f1"] > 0.8
    # Runs from different random starts would not be correlated at all.
    assert np.corrcoef(resumed.vectors().ravel(), alone.vectors().ravel())[0, 1] > 0.9


def test_quiet_rows_add_their_changes_and_hubs_average_them_even_along_flat_axes():
    variances = np.append(np.zeros(60, np.float32), np.ones(4, np.float32))
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(64, 64)))[0].astype(np.float32)
    changes = np.tile(axes[:, [0, -1]].T, (3, 1))
    updates = np.repeat(np.float32([0, 1600, 1e7]), 2)
    steps = Damping.of(variances, axes, 0.025).steps(changes, updates, np.full(6, 8, np.float32))
    gains = (steps * changes).sum(axis=1)
    np.testing.assert_allclose(gains[[0, 1, 3, 4, 5]], [1, 1, 2.25 / 11, 1 / 8, 1 / 8], 0.01)
    assert gains[2] > 0.9


def test_bfloat16_keeps_eight_bits_and_rounds_without_bias():
    random = np.random.default_rng(0)
    values = (random.normal(size=(200, 64)) * 10.0 ** random.integers(-9, 9, (200, 1))).astype("f4")
    restored = np.zeros_like(values)
    bfloat16.add_to(restored, bfloat16.rounded(values))
    errors = restored.astype(float) / values - 1
    assert np.abs(errors).max() <= 2**-8
    assert abs(errors.mean()) < 1e-4
    broken = np.zeros((1, 2), np.float32)
    bfloat16.add_to(broken, bfloat16.rounded(np.array([[np.nan, -np.inf]], np.float32)))
    assert not np.isfinite(broken).any()  # A divergence must still be seen.
