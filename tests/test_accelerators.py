"""Skip-gram as a Paddle layer, and on CUDA."""

import os
import subprocess
import sys
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import cuda_jobs
import numpy as np
import pytest

import pgl_hin as hin
from pgl_hin.evaluation.labels import classify

PATH = "author-paper-conf-paper-author"
needs_numba_cuda = pytest.mark.skipif(find_spec("numba_cuda") is None, reason="no cuda extra")


def run(*arguments, **variables):
    command = [sys.executable, cuda_jobs.__file__, *arguments]
    return subprocess.check_output(command, env=os.environ | variables, text=True)


def test_pairs_are_a_walks_windows_with_negatives_of_the_right_type(academic):
    model = hin.MetaPath2Vec(
        PATH, walk_len=5, walk_times=2, win_size=1, neg_num=7, typed_negatives=True
    )
    nodes, targets = map(np.concatenate, zip(*model.pairs(academic, 100), strict=True))
    walks = hin.walk(academic, PATH, walk_len=5, walk_times=2)
    steps = list(zip(walks[:, :-1].ravel(), walks[:, 1:].ravel(), strict=True))
    assert Counter(zip(nodes, targets[:, 0], strict=True)) == Counter(
        steps + [s[::-1] for s in steps]
    )
    kinds = np.searchsorted(list(academic.offsets.values()), targets, "right")
    assert (kinds == kinds[:, :1]).all()
    assert targets.shape[1] == 8


def test_the_paddle_layer_learns_with_sparse_gradients(academic):
    import paddle

    from pgl_hin.nn import SkipGramLayer

    paddle.seed(0)
    layer = SkipGramLayer(academic.num_nodes(), 16)
    optimiser = paddle.optimizer.Adam(0.03, parameters=layer.parameters(), lazy_mode=True)
    for batch in hin.MetaPath2Vec(PATH, walk_len=30, walk_times=4).pairs(academic, 1024):
        layer(*batch).backward()
        assert layer.inputs.weight.grad.is_selected_rows()
        optimiser.step()
        optimiser.clear_grad()
    vectors = layer.vectors(np.arange(200)).numpy()
    assert classify(vectors, academic.labels("author").matrix.toarray())["micro_f1"] > 0.8


@needs_numba_cuda
def test_the_cuda_kernels_agree_with_the_cpu_in_the_simulator(tmp_path):
    from pgl_hin.models.skipgram.gpu.self_check import on_cpu

    run("simulate", tmp_path / "out.npz", NUMBA_ENABLE_CUDASIM="1", NUMBA_DISABLE_JIT="1")
    held, fed = (np.load(tmp_path / name).values() for name in ("out.npz", "out.npz.fed.npz"))
    expected = (*cuda_jobs.changes(on_cpu), *cuda_jobs.changes(cuda_jobs.fed_to_the_cpu))
    for gpu, cpu in zip((*held, *fed), expected, strict=True):
        assert np.array_equal(gpu != 0, cpu != 0)
        # Where a window holds a node twice, the CPU's second step already sees its first.
        np.testing.assert_allclose(gpu * 1.0, cpu * 1.0, atol=0.01 * np.abs(cpu).max())


@needs_numba_cuda
def test_the_cuda_kernels_compile_for_sm_90_without_paddle():
    ptx = run("compile_for_h100")
    assert ptx.count(".target sm_90") == 3
    assert "atom.global.add.f32" in ptx or "red.global.add.f32" in ptx


@pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="there is a GPU")
def test_asking_for_a_missing_gpu_is_an_error(academic):
    with pytest.raises(hin.InputError, match=r"no NVIDIA GPU was found|numba-cuda is missing"):
        hin.MetaPath2Vec(PATH, device="gpu").fit(academic)
    with pytest.raises(hin.InputError, match="only metapath2vec and DeepWalk"):
        hin.LINE(device="gpu").fit(academic)


@needs_numba_cuda
def test_the_self_check_passes_a_sound_gpu_and_fails_a_wrong_one(monkeypatch):
    from pgl_hin.models.skipgram.gpu import self_check

    def stand_in(slip):
        return lambda training, first, last, _: self_check.on_cpu(training, first + slip, last)

    for slip in (0, 5):
        monkeypatch.setattr(self_check, "on_gpu", stand_in(slip))
        problem = self_check.failure.__wrapped__(8)
        assert "steps differ" in problem if slip else problem is None
