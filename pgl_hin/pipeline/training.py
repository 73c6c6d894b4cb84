"""The whole job: read the graph, split it, fit the model, save it, and score it."""

import json
import time
from collections.abc import Mapping
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from pgl_hin.base import Checkpoints, Model
from pgl_hin.base.registry import load_model
from pgl_hin.base.run_folder import CONFIG, HELD_OUT, METRICS, UPDATES
from pgl_hin.config import Run, default_folder, load_config
from pgl_hin.config.files import Overrides
from pgl_hin.config.schema import Config
from pgl_hin.core import storage
from pgl_hin.core.distributed import world
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.log import report
from pgl_hin.evaluation.splits import HeldOut
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.digest import checksum
from pgl_hin.pipeline import erasing, experiment, sharing
from pgl_hin.pipeline.scrubbing import scrubbed_config

_CHECKPOINT = "checkpoint"
# Format version 1 stored these for skip-gram, which now works them out if they are not given.
_FORMER_DEFAULTS = {"epochs": 1, "lr": 0.025}
_INPUTS = "inputs_checksum"
"""The key of `metrics.json` by which a resumed run knows its own result."""


class Outcome(NamedTuple):
    model: Model
    trained: bool
    """False where a resumed run found its model already saved."""


def train(
    config: Config,
    overrides: Overrides | None = None,
    *,
    resume: bool = False,
) -> Model:
    """Do what `pgl-hin train` does: read the graph, fit the model, save it and score it.

    Parameters
    ----------
    config : str, Path or mapping
        A YAML file, or the same keys and values as a mapping. Paths in a mapping start from the
        working directory.
    overrides : mapping or sequence of str, optional
        Values to put in place of the config's, as `{"model.embed_size": 64}` or as
        `["model.embed_size=64"]`.
    resume : bool
        Whether to go on from the checkpoint in the run folder. A finished run is only loaded.

    Returns
    -------
    Model
        The trained model, whose `metrics_` holds the scores. In a job with several ranks only
        rank 0 saves, scores and loads, so use the model of that rank.

    Examples
    --------
    >>> import tempfile, pgl_hin as hin
    >>> folder = tempfile.TemporaryDirectory()
    >>> config = {"graph": {"layout": "generated_academic"}, "model": {"name": "gnetmine"}}
    >>> model = hin.train(config, {"save_dir": folder.name})
    >>> list(model.metrics_["labels"])
    ['author', 'conf']
    """
    return carry_out(load_config(config, overrides), resume).model


def carry_out(run: Run, resume: bool = False) -> Outcome:
    """`train`, for a config that has been validated."""
    leads = world().leads  # no other rank touches the run folder
    checkpoints = Checkpoints(run.save_dir / _CHECKPOINT, run.checkpoint_seconds, resume)
    if leads:
        storage.check_writable(run.save_dir, "model", (CONFIG, METRICS, HELD_OUT))
        checkpoints.check_writable()
    graph, held = sharing.training_graph(run)
    with storage.claimed(run.save_dir) if leads else nullcontext():
        if leads:
            default_folder.mark(run.save_dir, run.source, run.folder_is_default)
        outcome = _fit_and_save(run, graph, held, checkpoints)
        if leads:
            checkpoints.clear()
            # A run that stopped between saving and scoring gets its scores when it is resumed.
            if "labels" not in outcome.model.metrics_:
                _score(outcome.model, held, run)
    return outcome


def _fit_and_save(
    run: Run, graph: HeteroGraph, held: HeldOut | None, checkpoints: Checkpoints
) -> Outcome:
    ranks = world()
    inputs = _inputs_checksum(run.model, graph, held) if ranks.leads else 0
    saved = _finished(run, graph, inputs) if checkpoints.resume and ranks.leads else None
    is_finished = np.array([saved is not None])
    ranks.broadcast(is_finished)
    if is_finished[0]:
        return Outcome(saved or run.model, trained=False)

    started = time.perf_counter()
    run.model.results_wanted = ranks.leads
    run.model._keep_out(removed := experiment.removed_from(run))
    model = run.model.fit(graph, checkpoints)
    del run.model.results_wanted
    if ranks.leads:
        seconds = round(time.perf_counter() - started, 3)
        metrics = {"train_seconds": seconds, **model.training_summary(), _INPUTS: inputs}
        files = {CONFIG: run.as_yaml().encode(), METRICS: _as_json(metrics | model.metrics_)}
        if held:
            files[HELD_OUT] = experiment.held_out_bytes(erasing.without_removed(held, removed))
        if removed:
            files[CONFIG] = scrubbed_config(run.as_yaml(), removed)
            model.run_files_.contents |= removed.as_files()
        model.save(run.save_dir, files)
    return Outcome(model, trained=True)


def _inputs_checksum(model: Model, graph: HeteroGraph, held: HeldOut | None) -> int:
    """Taken before `fit`, because the graph that a model keeps need not be the one it was given."""
    identity = json.dumps(model.identity(graph), sort_keys=True)
    test_edges = [column.combine_chunks() for column in held.edges.columns] if held else []
    return checksum(identity, graph.digest(), *test_edges)


def _finished(run: Run, graph: HeteroGraph, inputs: int) -> Model | None:
    """This run's model, if the folder holds it. Resuming never replaces the result of another."""
    if not (run.save_dir / storage.MANIFEST).exists():
        return None
    saved = load_model(run.save_dir)
    if UPDATES in saved.metrics_:
        is_same = False
    elif _INPUTS in saved.metrics_:
        is_same = saved.metrics_[_INPUTS] == inputs
    else:  # format version 1 has no such record, and neither has a model that Python saved
        earlier, wanted = saved.identity(saved.graph_), run.model.identity(graph)
        for key, default in _FORMER_DEFAULTS.items():
            if wanted.get(key, default) is None and earlier.get(key) == default:
                wanted[key] = default
        is_same = bool(saved.metrics_) and earlier == wanted
    if is_same:
        return saved
    if not (run.save_dir / _CHECKPOINT / storage.MANIFEST).exists():
        found = "a finished run with other data or other settings"
        if UPDATES in saved.metrics_:
            found = "a run that has been updated since its training"
        raise BadInputError(
            f"{run.save_dir} has nothing to resume: it holds {found}. To replace that, train "
            "without -r."
        )
    return None


def _score(model: Model, held: HeldOut | None, run: Run) -> None:
    try:
        scores = experiment.score(model, held, run.scoring, run.seed)
    except BaseException:
        report(f"The model is saved in {run.save_dir}, without scores. Train with -r to add them.")
        raise
    model.run_files_.replace(METRICS, _as_json(model.metrics_ | scores))


def _as_json(metrics: Mapping[str, object]) -> bytes:
    return (json.dumps(metrics, indent=2) + "\n").encode()
