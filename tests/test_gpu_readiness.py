"""What a GPU job relies on, as far as a machine without one can show it."""

import re
import sys
from importlib.util import find_spec

import numpy as np
import pytest
from conftest import ROOT

import pgl_hin as hin
from pgl_hin.cli import doctor, main
from pgl_hin.core import distributed, launch, paddle_private
from pgl_hin.nn import devices, edge_attention
from pgl_hin.nn.cpu import steps
from pgl_hin.nn.edges import Edges
from pgl_hin.pipeline import gpu_trials


def test_paddle_still_has_the_private_interfaces():
    import paddle
    from paddle.distributed import fleet

    gone = "Paddle has dropped {}. Mend pgl_hin/core/paddle_private.py."
    for name in ("set_num_threads", "create_or_get_global_tcp_store", "TCPStore"):
        assert hasattr(paddle.base.core, name), gone.format(name)
    assert hasattr(paddle.base.core.TCPStore, "add"), gone.format("TCPStore.add")
    assert hasattr(fleet.DistributedStrategy, "heter_ccl_mode"), gone.format("heter_ccl_mode")
    assert paddle_private.strategy_without_subgroups().heter_ccl_mode


def test_no_other_file_uses_paddles_private_interfaces():
    private = re.compile(r"paddle\.(base|framework\.core|_[A-Za-z])|heter_ccl_mode")
    files = [f.name for f in (ROOT / "pgl_hin").rglob("*.py") if private.search(f.read_text())]
    assert files == ["paddle_private.py"]


@pytest.mark.parametrize(
    ("variables", "number"),
    [
        ({}, 0),
        ({"PADDLE_LOCAL_RANK": "1"}, 1),
        ({"PADDLE_LOCAL_RANK": "5"}, 1),
        ({"PADDLE_LOCAL_RANK": "1", "FLAGS_selected_gpus": "3,2"}, 3),
    ],
)
def test_each_rank_takes_its_own_gpu(variables, number, monkeypatch):
    monkeypatch.setattr(launch.os, "environ", variables)
    assert launch.gpu_number(4) == number


def test_master_port_comes_before_the_launchers_address(monkeypatch):
    variables = {"PADDLE_MASTER": "127.0.0.1:7000", "MASTER_PORT": "8000"}
    monkeypatch.setattr(launch.os, "environ", variables)
    assert launch.store_port() == 7000
    variables["MASTER_ADDR"] = "127.0.0.1"
    assert launch.store_port() == 8000


def test_parameter_servers_are_refused_with_the_flag_to_use(monkeypatch):
    monkeypatch.setenv("PADDLE_PSERVERS_IP_PORT_LIST", "127.0.0.1:7000")
    with pytest.raises(hin.BadInputError, match="--nproc_per_node"):
        distributed._job.__wrapped__()


def test_a_failed_collective_shows_its_cause():
    fleet = object.__new__(distributed._Fleet)
    fleet._in_step = True
    with pytest.raises(hin.RankLostError, match="RuntimeError: out of memory"), fleet.in_step():
        raise RuntimeError("out of\n memory")


def test_edges_are_uploaded_once_and_multiplied_in_pieces(monkeypatch):
    import paddle

    monkeypatch.setattr(edge_attention, "_NUMBERS_PER_PIECE", 18)
    random = np.random.default_rng(0)
    targets, sources = np.sort(random.integers(4, size=20)), random.integers(7, size=20)
    edges = Edges.of(targets, sources, (4, 7))
    uploaded = edge_attention.DeviceEdges.of(edges)
    assert edge_attention.DeviceEdges.of(edges) is uploaded
    queries, keys = (random.normal(size=(count, 2, 3)).astype("float32") for count in (4, 7))
    found = edge_attention.edge_products(*map(paddle.to_tensor, (queries, keys)), uploaded)
    np.testing.assert_allclose(found, (queries[targets] * keys[sources]).sum(axis=2), atol=1e-5)


@pytest.mark.parametrize("model", [hin.UniMP(node_type="author"), hin.GraphSage()])
def test_a_job_too_large_for_the_gpu_is_refused(model, academic, monkeypatch):
    monkeypatch.setattr(devices, "free_memory", lambda: 1000)
    monkeypatch.setattr(devices.paddle, "get_device", lambda: "gpu:0")
    monkeypatch.setattr(devices.paddle, "set_device", lambda _: None)
    with pytest.raises(hin.BadInputError, match="GB on the GPU"):
        model.fit(academic)


@pytest.fixture
def plain_operators_as_gpu(monkeypatch):
    """`device: auto` then runs the operators of a GPU on the CPU."""

    def choose(device):
        monkeypatch.setattr(steps, "applies_to", lambda tensor: device == "cpu" and fused(tensor))
        return "cpu"

    fused = steps.applies_to
    monkeypatch.setattr(devices, "choose", choose)
    monkeypatch.setattr(gpu_trials, "AUTHORS", 150)


@pytest.mark.parametrize("trial", ["skip_gram", "unimp", "graphsage", "erniesage"])
@pytest.mark.usefixtures("plain_operators_as_gpu")
def test_the_doctors_trials_pass_a_sound_device(trial, monkeypatch):
    if trial == "erniesage":
        if not find_spec("paddlenlp"):
            pytest.skip("no text extra")
        monkeypatch.setattr(gpu_trials, "AUTHORS", 600)
    assert "x the CPU's speed" in getattr(gpu_trials, trial)("auto")


@pytest.mark.usefixtures("plain_operators_as_gpu")
def test_the_doctors_trials_fail_a_wrong_device(monkeypatch):
    import paddle

    sound = paddle.geometric.send_ue_recv
    monkeypatch.setattr(paddle.geometric, "send_ue_recv", lambda x, *rest: sound(x.flip(0), *rest))
    with pytest.raises(hin.BadInputError, match=r"differ by|on the GPU and"):
        gpu_trials.graphsage("auto")


@pytest.mark.skipif(sys.platform != "linux", reason="gloo runs on Linux")
def test_the_doctors_trial_of_the_collectives_passes_on_gloo():
    assert gpu_trials.collectives("cpu").endswith("GB/s")


def test_the_doctor_says_which_gpu_paths_it_cannot_try(monkeypatch, capsys):
    monkeypatch.setattr(doctor, "CHECKS", [doctor.Check("numpy", "", "print('CPU build')", "")])
    monkeypatch.setattr(doctor, "has_nvidia_driver", lambda: False)
    assert main(["doctor", "--gpu"]) == 1
    assert "No NVIDIA driver" in capsys.readouterr().err
    monkeypatch.setattr(doctor, "has_nvidia_driver", lambda: True)
    monkeypatch.setattr(doctor, "GPU_CHECKS", doctor.GPU_CHECKS[1:])
    assert main(["doctor", "--gpu"]) == 0
    assert capsys.readouterr().out.count("not tried") == len(doctor.GPU_CHECKS)
