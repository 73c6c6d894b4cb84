"""Each GPU path on generated data, checked against the CPU and timed, for `pgl-hin doctor --gpu`.

A trial returns a line about its speed, or raises an error that says what differed.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from pgl_hin.base import Model
from pgl_hin.base.registry import load_model, model_class
from pgl_hin.core.distributed import world
from pgl_hin.core.errors import BadInputError
from pgl_hin.evaluation import hold_out
from pgl_hin.evaluation.labels import evaluate
from pgl_hin.evaluation.links import evaluate_links
from pgl_hin.graph import HeteroGraph
from pgl_hin.io.generate import academic_network, shop

AUTHORS = 20_000
"""The size of the generated graphs."""
BACKBONE = "google/bert_uncased_L-2_H-128_A-2"
_MOST_DIFFERENCE = 0.02
"""Between the outputs of the same weights, relative to their size. GPUs multiply in TF32."""
_MOST_LOST_SCORE = 0.05
_NUMBERS_TO_REDUCE = 1 << 24
_MOST_SECONDS_FOR_RANKS = 300

Make = Callable[..., Model]


def skip_gram(device: str = "gpu") -> str:
    """The fit begins with the kernels' own check, which repeats the CPU's steps."""

    def score(model: Model) -> float:
        return float(evaluate(model)["author"]["micro_f1"])

    make = _maker("metapath2vec", meta_path="author-paper-conf-paper-author", walk_times=10)
    return _train_on_both(make, _academic(), score, device)[1]


def unimp(device: str = "gpu", amp: bool = False) -> str:
    from pgl_hin.models.unimp.model import UniMP

    def outputs(model: UniMP) -> np.ndarray:
        return model.applied_to(graph).probabilities_["author"]

    def score(model: UniMP) -> float:
        return max(model.history_["validation"])

    graph, make = _academic(), _maker("unimp", node_type="author", epochs=20, amp=amp)
    model, speed = _train_on_both(make, graph, score, device)
    _require_same_outputs(model, outputs, device)
    return speed


def graphsage(device: str = "gpu", layer: str = "lightgcn") -> str:
    from pgl_hin.models.graphsage.model import GraphSage

    def outputs(model: GraphSage) -> np.ndarray:
        return model.applied_to(graph).embeddings_["author"]

    relation = ("paper", "author")
    graph, score = _link_trial(_academic(), relation)
    make = _maker("graphsage", layer=layer, relation=relation, epochs=2)
    model, speed = _train_on_both(make, graph, score, device)
    _require_same_outputs(model, outputs, device)
    return speed


def erniesage(device: str = "gpu") -> str:
    from pgl_hin.models.erniesage.model import ERNIESage

    def outputs(model: ERNIESage) -> np.ndarray:
        return model.embed_text(["a red mug", "cheap green carpet"])

    graph, score = _link_trial(shop(AUTHORS // 10), ("query", "item"))
    make = _maker("erniesage", ernie_name=BACKBONE, epochs=1)
    model, speed = _train_on_both(make, graph, score, device)
    _require_same_outputs(model, outputs, device)
    return speed


def collectives(device: str = "gpu") -> str:
    """Two ranks on this machine, which fleet joins through NCCL if Paddle is a GPU build."""
    import paddle

    if device == "gpu" and paddle.device.cuda.device_count() < 2:
        return "not tried, since that takes two GPUs"
    with tempfile.TemporaryDirectory() as folder:
        launch = [sys.executable, "-m", "paddle.distributed.launch", "--nproc_per_node", "2"]
        job = subprocess.run(
            [*launch, "--host", "127.0.0.1", "--log_dir", folder, __file__, f"{folder}/speed"],
            env={"GLOO_SOCKET_IFNAME": "lo", **os.environ},
            capture_output=True,
            timeout=_MOST_SECONDS_FOR_RANKS,
        )
        if job.returncode:
            logs = "".join(log.read_text() for log in sorted(Path(folder).glob("workerlog.*")))
            errors = [line for line in logs.splitlines() if "Error" in line]
            raise BadInputError(errors[0] if errors else "The launcher could not start two ranks.")
        return Path(folder, "speed").read_text()


def _try_collectives(result: Path) -> None:
    """What each of the two ranks runs."""
    ranks, own = world(), np.full(_NUMBERS_TO_REDUCE, world().rank + 1, np.float32)
    gathered, first = ranks.join(own[: ranks.rank + 1]), own[:3].copy()
    ranks.broadcast(first)
    started = time.perf_counter()
    total = ranks.all_reduce(own)
    speed = own.nbytes / (time.perf_counter() - started) / 1e9
    if gathered.tolist() != [1, 2, 2] or (first != 1).any() or (total != 3).any():
        raise BadInputError("A collective gave wrong numbers.")
    if ranks.leads:
        result.write_text(f"an all-reduce from main memory moves {speed:.1f} GB/s")


def _academic() -> HeteroGraph:
    return academic_network(authors=AUTHORS, papers=3 * AUTHORS)


def _maker(name: str, **settings: object) -> Make:
    make: Make = model_class(name, "doctor")
    return partial(make, verbose=False, **settings)


def _link_trial(
    graph: HeteroGraph, relation: tuple[str, str]
) -> tuple[HeteroGraph, Callable[[Model], float]]:
    """A training graph, and what scores a model on the edges that were taken from it."""
    training, held = hold_out(graph, relation, ratio=0.1)
    return training, lambda model: evaluate_links(model, held)["scores"]["model"]["auc"]


def _train_on_both(
    make: Make, graph: HeteroGraph, score: Callable[..., float], device: str
) -> tuple[Model, str]:
    """The model from the GPU, and its speed. The devices draw differently, so scores are compared.

    Each device trains twice, and the first time compiles.
    """
    models, seconds = {}, {}
    for name in [device] * 2 + ["cpu"] * 2:
        started = time.perf_counter()
        models[name] = make(device=name).fit(graph)
        seconds[name] = time.perf_counter() - started
    found, expected = score(models[device]), score(models["cpu"])
    if not found > expected - _MOST_LOST_SCORE:
        raise BadInputError(f"It scores {found:.3f} on the GPU and {expected:.3f} on the CPU.")
    ratio = seconds["cpu"] / seconds[device]
    return models[device], f"a fit takes {seconds[device]:.1f} s, {ratio:.1f}x the CPU's speed"


def _require_same_outputs(model: Model, outputs: Callable[..., np.ndarray], device: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        model.save(folder)

        def outputs_on(name: str) -> np.ndarray:
            loaded = load_model(folder)
            loaded.device = name  # type: ignore[attr-defined]
            return np.array(outputs(loaded))

        found, expected = outputs_on(device), outputs_on("cpu")
    difference = np.linalg.norm(found - expected) / np.linalg.norm(expected)
    if not difference < _MOST_DIFFERENCE:
        raise BadInputError(f"The same weights give outputs that differ by {difference:.0%}.")


if __name__ == "__main__":
    _try_collectives(Path(sys.argv[1]))
