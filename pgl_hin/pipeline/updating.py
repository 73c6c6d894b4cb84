"""Applies a saved run to an updated graph, without training again."""

from pathlib import Path

from pgl_hin.base import Model
from pgl_hin.base.registry import load_model
from pgl_hin.base.run_folder import CONFIG, METRICS
from pgl_hin.config.files import Tree
from pgl_hin.config.schema import Run, Scoring, load_data_config
from pgl_hin.core import storage
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.log import report
from pgl_hin.pipeline import experiment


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
        _check_destination(Path(save_to))
    # This is the copy beside the manifest, in which the user may have corrected the paths.
    own_config = Path(path, CONFIG)
    data = load_data_config(config or own_config)
    if own_config.exists():
        _require_same_columns(load_data_config(own_config).graph, data.graph)
    model = model.applied_to(experiment.graph_of(data))
    if save_to:
        run = Run(data.graph, Scoring(), data.seed, model, Path(save_to).absolute())
        model.save(run.save_dir, {CONFIG: run.as_yaml().encode()})
        report(f"Saved to {save_to}")
    return model


def _check_destination(folder: Path) -> None:
    if (folder / storage.MANIFEST).exists() and (folder / METRICS).exists():
        raise BadInputError(f"{folder} holds a trained run and its scores. Save to a new folder.")
    storage.check_writable(folder, "model", (CONFIG,))


def _require_same_columns(before: Tree, after: Tree) -> None:
    """A graph keeps no column names, so only the configs can show that features changed places."""
    for node_type in before.get("nodes", {}).keys() & after.get("nodes", {}).keys():
        old, new = _feature_columns(before, node_type), _feature_columns(after, node_type)
        changed = [(was, now) for was, now in zip(old, new, strict=False) if was != now]
        # Positions may shift with the file, but a name that the model knows must keep its place.
        has_moved = any(isinstance(now, str) and now in old for _, now in changed)
        if changed and (has_moved or set(old) == set(new)):
            raise BadInputError(
                f"The model read the features of {node_type} as {old}. Keep that order."
            )
        for was, now in changed:
            report(f"The model reads the {node_type} column {now} where it learnt from {was}.")


def _feature_columns(graph: Tree, node_type: str) -> list[str | int]:
    table = graph["nodes"][node_type]
    columns = table.get("features") if isinstance(table, dict) else None
    return columns if isinstance(columns, list) else []
