"""Lists candidate meta-paths, and picks the best of them for `meta_path: auto`."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from pgl_hin.base import Ranker
from pgl_hin.core import storage
from pgl_hin.core.errors import BadInputError, InputError
from pgl_hin.core.log import report
from pgl_hin.core.settings import RelationSpec, settings
from pgl_hin.evaluation.marks import Marks
from pgl_hin.evaluation.node_splits import choosing_rows
from pgl_hin.evaluation.path_judges import Judge, Mixture, Target, judge_for, pull, steps_along
from pgl_hin.graph import GraphLike, HeteroGraph, as_graph
from pgl_hin.graph.metapath import PathSpec, round_trips, there_and_back

AUTO = "auto"
MOST_CANDIDATES = 60
_HOPS_OUT = 3
_PARTNERS, _MOST_PATHS = 3, 3
# These are the weights of an added path, where the best one has 1. A measure's scores differ in
# scale from path to path, so it gets a wide range. Each unit of a walk's weight costs training.
_MEASURE_WEIGHTS, _WALK_WEIGHTS = (0.1, 1.0, 10.0), (0.5, 1.0)
_CHOICE = "choice.json"


@dataclass
class Candidate:
    """A meta-path, and how well it serves."""

    path: str
    coverage: float
    """The share of the first type's nodes from which the path can be walked."""
    score: float | None = None
    """Accuracy for a labelled type, recall at 10 for a relation, and None without a target."""


def default_target(graph: HeteroGraph) -> str | None:
    """The type with the most labels."""
    counts = {t: nodes.labels.known.sum() for t, nodes in graph.nodes.items() if nodes.labels}
    return max(counts, key=counts.__getitem__, default=None)


def candidate_paths(graph: GraphLike, target: Target = None, seed: int = 0) -> list[Candidate]:
    """List the symmetric meta-paths from the target's type, best first.

    Parameters
    ----------
    graph
        A `HeteroGraph`, a PGL graph or a NetworkX graph.
    target
        A labelled type, or a relation to predict. Without one, the paths of every type are listed
        without scores. No test label is read.
    seed
        Chooses the labels or the edges that judge.

    Returns
    -------
    list of Candidate

    Examples
    --------
    >>> g = HeteroGraph.from_edges({("paper", "author"): ([1], [2]), ("paper", "conf"): ([1], [3])})
    >>> [candidate.path for candidate in candidate_paths(g, "author")]
    ['author-paper-author', 'author-paper-conf-paper-author']
    """
    graph = as_graph(graph)
    return _ranked(graph, target, judge_for(graph, target, seed))


def _ranked(graph: HeteroGraph, target: Target, judge: Judge | None) -> list[Candidate]:
    graph = judge.graph if judge else graph
    if target is None:
        starts = graph.node_types
    else:
        starts = [target if isinstance(target, str) else target[0]]
    candidates = []
    for start in starts:
        for way in islice(round_trips(graph, start, _HOPS_OUT), 1 + MOST_CANDIDATES // len(starts)):
            path = there_and_back(way)
            walkable = pull(steps_along(path, graph), np.ones(graph.num_nodes(start), np.float32))
            score = float(judge.of_walks({path: 1}).mean()) if judge else None
            candidates.append(Candidate(path, float((walkable > 0).mean()), score))
    return sorted(candidates, key=lambda candidate: -(candidate.score or 0))


@settings
class AutoPath:
    """The keyword of the models whose `meta_path` may be `auto`."""

    _: KW_ONLY
    auto_for: Annotated[RelationSpec | str | None, Field(union_mode="left_to_right")] = None
    """What `meta_path: auto` is for: a labelled type, or a relation (in YAML, `eval.links`')."""


@dataclass(frozen=True)
class PathChoice:
    """The meta-paths that a model uses: the given ones, or those that `auto` chose."""

    path: PathSpec
    labels: dict[str, list[int]] = field(default_factory=dict)
    """Per node type, the rows whose labels chose the path. They are left out of the scores."""
    automatic: bool = False
    weights: list[float] | None = None
    """Where `auto` chose several paths for a measure, their weights."""

    def moved(self, old: HeteroGraph, graph: HeteroGraph) -> "PathChoice":
        """The same choice for a later graph, in which the labelled nodes have other rows."""
        rows = {t: graph.nodes[t].rows_of(old.nodes[t])[own] for t, own in self.labels.items()}
        return replace(self, labels={t: own[own >= 0].tolist() for t, own in rows.items()})

    def write(self, folder: Path) -> None:
        """Store an automatic choice in a run folder. A given path is among the settings."""
        if self.automatic:
            stored = {"path": self.path, "labels": self.labels, "weights": self.weights}
            storage.write_json(folder / _CHOICE, stored)

    @classmethod
    def read(cls, folder: Path, meta_path: PathSpec) -> "PathChoice":
        """The choice of a stored model that has this `meta_path` setting."""
        if meta_path != AUTO:
            return cls(meta_path)
        stored = storage.read_json(folder / _CHOICE)
        # Format version 1 always has a single path, and no weights.
        return cls(stored["path"], stored["labels"], automatic=True, weights=stored.get("weights"))


def choose_path(
    graph: HeteroGraph,
    meta_path: PathSpec,
    auto: AutoPath,
    seed: int,
    verbose: bool = True,
    measure: Callable[[Mixture], Ranker] | None = None,
) -> PathChoice:
    """Keep a given `meta_path`, or replace `auto` by the best path, and others that help it.

    Parameters
    ----------
    graph, meta_path, auto, seed, verbose
        The model's own.
    measure
        For a model without training, builds it on some weighted paths, so that it can be judged
        by its own answers. Without it, the paths are for walks, and one that has twice the weight
        of another is listed twice.
    """
    if meta_path != AUTO:
        return PathChoice(meta_path)
    target = auto.auto_for or default_target(graph)
    judge = judge_for(graph, target, seed)
    if judge is None or not (candidates := _ranked(graph, target, judge)):
        raise BadInputError(
            "meta_path: auto needs a path that leads back, and ten labels or a relation to "
            "judge by. Add labels, or set auto_for: [src, dst]."
        )

    def merits(mixture: Mixture) -> np.ndarray:
        if measure is None:
            return judge.of_walks(mixture)
        return judge.of_measure(measure(mixture).fit(judge.graph))

    leading = [candidate.path for candidate in candidates[: 1 + _PARTNERS]]
    mixture = _mixed(leading, merits, _MEASURE_WEIGHTS if measure else _WALK_WEIGHTS)
    labels = {}
    if isinstance(target, str):
        labels[target] = choosing_rows(graph, target, seed).tolist()
    if len(mixture) == 1:
        report(f"meta_path: auto chose {leading[0]} (score {candidates[0].score:.3f})", verbose)
        return PathChoice(leading[0], labels, automatic=True)
    shares = {path: weight / sum(mixture.values()) for path, weight in mixture.items()}
    parts = (f"{path} (weight {share:.2f})" for path, share in shares.items())
    report(f"meta_path: auto chose {' and '.join(parts)}", verbose)
    if measure:
        return PathChoice(list(shares), labels, automatic=True, weights=list(shares.values()))
    least = min(mixture.values())
    repeated = [path for path, weight in mixture.items() for _ in range(round(weight / least))]
    return PathChoice(repeated, labels, automatic=True)


def _mixed(
    paths: Sequence[str], merits: Callable[[Mixture], np.ndarray], weights: Sequence[float]
) -> Mixture:
    """Start from the first path, and add another while that gains more than the noise."""

    def marks(mixture: Mixture) -> Marks | None:
        try:
            own = merits(mixture)
        except InputError:  # A measure may refuse a path, such as one too dense for the memory.
            return None
        if len(own) < 2:
            return None
        return Marks.of(lambda kept: {"merit": own[kept].mean()}, len(own))

    mixture: Mixture = {paths[0]: 1.0}
    best = marks(mixture) if len(paths) > 1 else None
    while best and len(mixture) < _MOST_PATHS:
        trials = [{**mixture, path: w} for path in paths if path not in mixture for w in weights]
        better = [(own, trial) for trial in trials if (own := marks(trial)) and own.beats(best)]
        if not better:
            break
        best, mixture = max(better, key=lambda pair: pair[0].score)
    return mixture
