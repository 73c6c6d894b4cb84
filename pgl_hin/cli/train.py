"""`pgl-hin train`"""

import json
import time
from argparse import Namespace
from contextlib import nullcontext

import numpy as np

from pgl_hin.base import Checkpoints
from pgl_hin.base.registry import load_model
from pgl_hin.cli.scores import described
from pgl_hin.config import Run, load_config
from pgl_hin.core import storage
from pgl_hin.core.distributed import world
from pgl_hin.core.errors import BadInputError
from pgl_hin.evaluation.splits import HeldOut
from pgl_hin.graph import HeteroGraph
from pgl_hin.pipeline import experiment, sharing
from pgl_hin.pipeline.experiment import CONFIG, HELD_OUT, METRICS

_CHECKPOINT = "checkpoint"


def run(arguments: Namespace) -> None:
    ranks = world()
    folder = [f"save_dir={arguments.resume}"] if arguments.resume else []
    config = load_config(arguments.config, arguments.opt + folder)
    resume, save_dir = arguments.resume is not None, config.save_dir
    checkpoints = Checkpoints(save_dir / _CHECKPOINT, config.checkpoint_seconds, resume)
    if ranks.leads:  # no other rank touches the run folder
        storage.check_writable(save_dir, "model", (CONFIG, METRICS, HELD_OUT))
        checkpoints.check_writable()
    graph, held = sharing.training_graph(config)
    with storage.claimed(save_dir) if ranks.leads else nullcontext():
        _train(config, graph, held, checkpoints)


def _train(config: Run, graph: HeteroGraph, held: HeldOut | None, checkpoints: Checkpoints) -> None:
    ranks, save_dir = world(), config.save_dir
    finished = np.array([checkpoints.resume and ranks.leads and _is_finished(config, graph)])
    ranks.broadcast(finished)
    if finished[0]:
        if ranks.leads:
            checkpoints.clear()
            print(f"{save_dir} already holds the finished run.")
        return

    started = time.perf_counter()
    model = config.model.fit(graph, checkpoints)
    if not ranks.leads:
        return
    metrics = {"train_seconds": round(time.perf_counter() - started, 3)} | model.training_summary()
    files = {CONFIG: config.as_yaml().encode()}
    if held:
        files[HELD_OUT] = experiment.held_out_bytes(held)
    metrics |= experiment.score(model, held, config.scoring, config.seed)
    model.save(save_dir, files | {METRICS: (json.dumps(metrics, indent=2) + "\n").encode()})
    checkpoints.clear()

    loss = f"; loss {metrics['loss']:.3f}" if "loss" in metrics else ""
    print(f"Trained {model.name} in {metrics['train_seconds']:.1f} s{loss}")
    print(*described(metrics), f"Saved to {save_dir}", sep="\n")


def _is_finished(config: Run, graph: HeteroGraph) -> bool:
    """Whether the folder holds this run's result. Resuming never replaces that of another."""
    if not all((config.save_dir / name).exists() for name in (storage.MANIFEST, METRICS)):
        return False
    saved = load_model(config.save_dir)
    if saved.identity(saved.graph_) == config.model.identity(graph):
        return True
    if not (config.save_dir / _CHECKPOINT / storage.MANIFEST).exists():
        raise BadInputError(
            f"{config.save_dir} has nothing to resume: it holds a finished run with another graph "
            "or other settings. To replace that, train without -r."
        )
    return False
