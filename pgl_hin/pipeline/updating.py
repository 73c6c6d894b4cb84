"""Keeps a run current: takes new rows in, takes nodes out, and replaces the run all at once."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from pgl_hin.base import Model
from pgl_hin.base.registry import load_model
from pgl_hin.base.removed import Removed
from pgl_hin.base.run_folder import CONFIG, HELD_OUT, METRICS, UPDATES
from pgl_hin.config.files import Tree, read_config
from pgl_hin.config.schema import load_data_config, without_nulls
from pgl_hin.core import storage
from pgl_hin.core.distributed import world
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.log import logger, report
from pgl_hin.core.storage import JsonObject, PathLike
from pgl_hin.graph import HeteroGraph, as_graph
from pgl_hin.graph.changes import Changes, changes
from pgl_hin.graph.removing import without_nodes
from pgl_hin.io import read_graph
from pgl_hin.io.additions import Additions, Given
from pgl_hin.io.id_lists import read_ids
from pgl_hin.pipeline import current_graph, erasing
from pgl_hin.pipeline.applying import check_destination
from pgl_hin.pipeline.removing import NodeIds, named_nodes, next_record
from pgl_hin.pipeline.scrubbing import scrubbed_config

_CHOICE_OF_AUTO = ("relation", "leaderboard", "verdict")
_SCORES = ("labels", "links")
_AT_TRAINING = "at_training"


@dataclass(frozen=True)
class Update:
    """What `update` did. `str` of it is the summary that the command prints."""

    model: Model
    changes: Changes
    kept_out: dict[str, int]
    """By type, the nodes that were removed earlier and that the new rows named again."""
    saved_to: Path | None
    """None if there was nothing to change."""

    def __str__(self) -> str:
        lines = []
        for kind, groups in zip(("nodes", "edges"), self.changes, strict=True):
            for name, counts in groups.items():
                numbers = zip(counts[:3], counts._fields, strict=False)
                if parts := [f"{count:,} {verb}" for count, verb in numbers if count]:
                    lines.append(f"{name} {kind}: {', '.join(parts)}; {counts.total:,} now")
        lines += [
            f"{t} nodes: {n:,} kept out, as removed earlier" for t, n in self.kept_out.items()
        ]
        saved = f"Updated {self.model.name} in {self.saved_to}"
        return "\n".join([*lines, saved if self.saved_to else "The run is already up to date."])


def update(
    run: PathLike,
    *,
    edges: Any = None,
    nodes: Any = None,
    labels: Any = None,
    graph: Any = None,
    remove: NodeIds = None,
    remove_from: Any = None,
    readmit: NodeIds = None,
    allow_unknown: bool = False,
    new_relations: str | Sequence[str] = (),
    options: Mapping[str, object] | None = None,
    retrain: bool = False,
    output: PathLike | None = None,
) -> Update:
    """Do what `pgl-hin update` does: bring a run folder up to date, all at once or not at all.

    Parameters
    ----------
    run : str or Path
        A run folder.
    edges, nodes, labels : table, or dict of tables, optional
        New rows, laid out like the run's own tables, as `{relation: table}` or `{type: table}`.
        A table is a path, a data frame, or a dict with `path` and options. Edges may also be a
        tuple of columns. Where only one relation or type can be meant, give the table alone.
    graph : True, config or graph, optional
        The whole graph as it is now, in place of the stored one. True reads the run's files again.
    remove : dict or list, optional
        The nodes to erase and to keep out, as `{type: ids}` or as a list of `type:id`.
    remove_from : table, or dict of tables, optional
        The same from files, as `{type: table}`, or as a table that gives the types itself.
    readmit : dict or list, optional
        Removed nodes that new rows may bring back.
    allow_unknown : bool
        Whether an unknown id to remove is only a warning.
    new_relations : str or list of str, optional
        Behaviours that a `relation_column` may now name. Any other that the run lacks is an error.
    options : dict, optional
        Keys for reading the new tables, such as `{"encoding": "gbk"}`.
    retrain : bool
        Whether to train afresh with the run's settings, instead of taking the cheapest way.
    output : str or Path, optional
        Another folder for the result. The run itself then stays as it is.

    Returns
    -------
    Update
        It has the new `model`, the `changes` by type and by relation, and prints as a summary.

    Examples
    --------
    >>> import tempfile, pgl_hin as hin
    >>> g = hin.HeteroGraph.from_edges({("user", "item"): (["ann", "bo"], [7, 7])})
    >>> folder = tempfile.TemporaryDirectory()
    >>> hin.PathSim("user-item-user").fit(g).save(folder.name)
    >>> done = hin.update(folder.name, edges=(["cy"], [7]), remove={"user": ["ann"]})
    >>> done.model.graph_.ids("user").tolist()
    ['bo', 'cy']
    """
    folder, destination, options = Path(run), Path(output or run), options or {}
    tables = [_pairs(each) for each in (edges, nodes, labels)]
    brings_data = any(tables) or graph is not None
    if not (brings_data or retrain) and remove is None and remove_from is None and readmit is None:
        raise BadInputError("Say what changed: --edges, --nodes, --labels, --graph or --remove.")
    if world().size > 1:
        raise BadInputError("update runs in one process. Start it without the launcher.")
    storage.stored_kind(folder)  # This refuses a mistyped folder before the claim creates it.
    if not (in_place := destination.resolve() == folder.resolve()):
        check_destination(destination)
    storage.check_writable(destination, "model", (METRICS,))
    with storage.claimed(destination):
        old = _Run.load(folder)
        start = old.starting_graph(graph, retrain)
        admitted = [new_relations] if isinstance(new_relations, str) else [*new_relations]
        if negatives := old.model.settings().get("negative_relation"):
            admitted.append(str(negatives))  # The run knows it, though its graph does not keep it.
        if graph is True and not retrain:
            current_graph.require_known_relations(old.graph, start, admitted)
        additions = Additions(start, old.config.get("graph", {}), options, admitted)
        current = additions.graph_with(*tables)

        listed = named_nodes(current, remove)
        for node_type, table in _pairs(remove_from):
            listed += read_ids(
                current, str(node_type) if node_type else None, table, additions.encoding
            )
        earlier, let_back = (
            old.removed | Removed.of_folder(destination),
            named_nodes(current, readmit),
        )
        removed = next_record(earlier, listed, let_back, [current, old.graph], allow_unknown)
        marks = removed.marks(current)
        kept_out = _count_kept_out(current, marks, earlier)
        current = without_nodes(current, marks)
        additions.require_features(current)

        model, changed = old.model, changes(old.graph, current)
        model._keep_out(removed)
        if retrain or (graph is not None and not model.needs_graph):
            model = model.retrained(current)
        elif changed.any():
            model = _updated(model, current, brings_data)
        if not model.needs_graph:  # A corpus brings its own nodes.
            changed = changes(old.graph, model.graph_)
        if saves := model is not old.model or removed != old.removed or not in_place:
            old.replace(model, changed, removed, destination)
        # This comes even if nothing changed, so that a second try finishes an interrupted erasure.
        if listed or any(counts.removed for counts in changed.nodes.values()):
            erasing.clear_folder(destination, model)
            if not in_place:
                logger.warning(f"Warning: {folder} is unchanged, and still has the removed nodes.")
    return Update(model, changed, kept_out, destination if saves else None)


def _pairs(given: Any) -> Given:
    """Tables with their targets, from a dict of them, a list of such pairs, or a single table."""
    if isinstance(given, Mapping) and "path" not in given:
        return list(given.items())
    if isinstance(given, list):
        return [each if isinstance(each, tuple) else (None, each) for each in given]
    return [] if given is None else [(None, given)]


def _count_kept_out(
    graph: HeteroGraph, marks: Mapping[str, np.ndarray], earlier: Removed
) -> dict[str, int]:
    counts = {
        node_type: int(
            earlier.holds(node_type, graph.nodes[node_type].ids.filter(own).to_pylist()).sum()
        )
        for node_type, own in marks.items()
    }
    return {node_type: count for node_type, count in counts.items() if count}


def _updated(model: Model, graph: HeteroGraph, brings_data: bool) -> Model:
    """New data that a model cannot take may be a bad file. A removal alone must go through."""
    try:
        return model.updated(graph)
    except BadInputError as error:
        if brings_data:
            raise BadInputError(f"{error} To train afresh instead, pass --retrain.") from error
        report(f"The model cannot follow this removal without training. {error}")
        return model.retrained(graph)


@dataclass
class _Run:
    """A run as it was before the update."""

    model: Model
    graph: HeteroGraph
    config: Tree
    """It is empty for a model that was saved from Python."""
    metrics: JsonObject
    removed: Removed

    @classmethod
    def load(cls, folder: Path) -> "_Run":
        model = load_model(folder)
        files = model.run_files_.contents
        with model.run_files_.damage_reported():
            removed = Removed.in_files(files)
        # This is the copy beside the manifest, in which the user may have corrected the paths.
        config = without_nulls(read_config(folder / CONFIG)) if CONFIG in files else {}
        return cls(model, current_graph.stored_graph(model), config, model.metrics_, removed)

    def starting_graph(self, whole: Any, retrain: bool) -> HeteroGraph:
        """The graph that new rows are added to. A config that is given becomes the run's own."""
        section = self.config.get("graph", {})
        if whole is None and HELD_OUT in self.model.run_files_.contents:
            return current_graph.with_test_edges(self.graph, section)
        if whole is None or (whole is True and not (section or self.model.needs_graph)):
            return self.graph
        if is_config := isinstance(whole, str | Path | Mapping):
            own, section = section, load_data_config(whole).graph
            if not retrain:
                current_graph.require_same_features(own, section)
            described = {"name": self.model.name} | self.model.settings()
            self.config = {"graph": section, "model": described} | self.config | {"graph": section}
        elif whole is True and not section:
            raise BadInputError(
                "This run was saved without a config, so it has no files to read again. Give "
                "--graph CONFIG, or the new rows as --edges."
            )
        graph = read_graph(**section) if whole is True or is_config else as_graph(whole)
        if not retrain:
            current_graph.require_most_edges(self.graph, graph)
        return graph

    def replace(self, model: Model, changed: Changes, removed: Removed, folder: Path) -> None:
        files = removed.as_files()
        files[METRICS] = (json.dumps(self._next_metrics(changed), indent=2) + "\n").encode()
        if self.config:
            before, now = self.model.settings(), model.settings()
            section = self.config.get("model", {})
            section |= {key: now[key] for key in section if now.get(key) != before.get(key)}
            self.config["save_dir"] = str(folder.absolute())
            text = yaml.safe_dump(self.config, sort_keys=False)
            files[CONFIG] = scrubbed_config(text, removed)
        # Once the run is replaced, nothing knows these texts any more.
        erasing.forget_lost_texts(self.graph, model.graph_)
        model.run_files_.contents.pop(HELD_OUT, None)
        model.save(folder, files)

    def _next_metrics(self, changed: Changes) -> JsonObject:
        """The scores were those of another model on another graph, and are set aside as such."""
        old = self.metrics
        metrics = {key: old[key] for key in _CHOICE_OF_AUTO if key in old}
        metrics[UPDATES] = old.get(UPDATES, 0) + 1
        metrics["last_update"] = {
            "time": datetime.now(timezone.utc).isoformat(timespec="seconds"),
            "nodes": {name: counts._asdict() for name, counts in changed.nodes.items()},
            "edges": {name: counts._asdict() for name, counts in changed.edges.items()},
        }
        if scores := old.get(_AT_TRAINING) or {key: old[key] for key in _SCORES if old.get(key)}:
            metrics[_AT_TRAINING] = scores
        return metrics
