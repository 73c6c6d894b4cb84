"""What `infer --graph` does: answers for another graph, without changing the run."""

from pathlib import Path

from pgl_hin.base import Model
from pgl_hin.base.registry import load_model
from pgl_hin.base.removed import Removed
from pgl_hin.base.run_folder import CONFIG, METRICS, UPDATES
from pgl_hin.config.schema import Run, Scoring, load_data_config
from pgl_hin.core import storage
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.log import report
from pgl_hin.pipeline import experiment
from pgl_hin.pipeline.current_graph import require_same_features


def apply_run(
    path: storage.PathLike,
    config: storage.PathLike | None = None,
    save_to: storage.PathLike | None = None,
) -> Model:
    """The model of the run in `path`, with its results for the graph that `config` names.

    Without a config, the run's own files are read again. `save_to` keeps the result as a run.
    """
    model = load_model(path)
    if save_to:
        check_destination(Path(save_to))
    # This is the copy beside the manifest, in which the user may have corrected the paths.
    own_config = Path(path, CONFIG)
    data = load_data_config(config or own_config)
    if own_config.exists():
        require_same_features(load_data_config(own_config).graph, data.graph)
    removed = Removed.of_folder(path)
    model = model.applied_to(removed.kept_out_of(experiment.graph_of(data)))
    if save_to:
        run = Run(data.graph, Scoring(), data.seed, model, Path(save_to).absolute())
        model.run_files_.contents |= removed.as_files() if removed else {}
        model.save(run.save_dir, {CONFIG: run.as_yaml().encode()})
        report(f"Saved to {save_to}")
    return model


def check_destination(folder: Path) -> None:
    """Refuse to replace a trained run. One that came from an update can be made again."""
    if (folder / storage.MANIFEST).exists() and (folder / METRICS).exists():
        with storage.damage_reported(folder):
            is_updated = UPDATES in storage.read_json(folder / METRICS)
        if not is_updated:
            raise BadInputError(
                f"{folder} holds a trained run and its scores. Save to a new folder."
            )
    storage.check_writable(folder, "model", (CONFIG,))
