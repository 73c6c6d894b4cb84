"""Lists candidate meta-paths, scores them quickly by random walks along each, and picks one."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field
from scipy import sparse

from pgl_hin.core import storage
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.log import report
from pgl_hin.core.runtime import slices
from pgl_hin.core.settings import RelationSpec, settings
from pgl_hin.evaluation.node_splits import choosing_rows
from pgl_hin.evaluation.ranking import Questions
from pgl_hin.evaluation.splits import hold_out
from pgl_hin.graph import HeteroGraph, MetaPath, as_graph
from pgl_hin.graph.metapath import PathSpec, round_trips, there_and_back
from pgl_hin.linalg.sparse import hop_matrices, shares, transitions
from pgl_hin.linalg.top_k import top_k

AUTO = "auto"
MOST_CANDIDATES = 60
_HOPS_OUT = 3
_WINDOW = 6  # A skip-gram window spans so many hops; a shorter path repeats within it.
_FOLDS, _MOST_CLASSES = 5, 64
_QUERIES, _K, _CELLS = 500, 10, 1 << 24
_CHOICE = "choice.json"

Target = str | Sequence[str] | None
"""A node type, whose labels judge the paths, or a relation to predict."""
_Steps = Sequence[sparse.csr_array]
_Judge = Callable[[_Steps], float]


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


def _steps(path: str, graph: HeteroGraph) -> _Steps:
    """The transition matrix of each hop."""
    hops = hop_matrices(MetaPath.parse(path, graph)[0], graph)
    return [transitions(hop).astype(np.float32) for hop in hops]


def _pull(steps: _Steps, values: np.ndarray) -> np.ndarray:
    """For each start, the mean of `values` where its walks end."""
    for step in reversed(steps):
        values = step @ values
    return values


def _label_judge(graph: HeteroGraph, node_type: str, seed: int) -> _Judge | None:
    """Cross-validated accuracy of a vote among the labelled nodes that the walks pass."""
    labels, rows = graph.labels(node_type), choosing_rows(graph, node_type, seed)
    if labels is None or len(rows) < _FOLDS:
        return None
    given = labels.matrix[rows]
    truth = given[:, np.argsort(-given.sum(axis=0))[:_MOST_CLASSES]].toarray()

    def judge(steps: _Steps) -> float:
        right = 0
        for fold in range(_FOLDS):
            asked = np.arange(len(rows)) % _FOLDS == fold
            marks = np.zeros((graph.num_nodes(node_type), truth.shape[1]), np.float32)
            marks[rows[~asked]] = truth[~asked]
            votes = np.zeros_like(marks)
            for _ in range(max(1, _WINDOW // len(steps))):
                marks = _pull(steps, marks)
                votes += marks
            own = shares(votes, axis=0)[rows[asked]]
            winner_is_true = truth[asked][np.arange(len(own)), own.argmax(axis=1)]
            right += (winner_is_true & own.any(axis=1)).sum()
        return float(right / len(rows))

    return judge


def _link_judge(seen: sparse.csr_array, questions: Questions, same_type: bool) -> _Judge:
    """Recall of the held-out edges, for a walk along the path and then along the relation."""
    last_step = transitions(seen).astype(np.float32)

    def judge(steps: _Steps) -> float:
        onward = [step.T for step in reversed([*steps, last_step])]
        size = 1 + _CELLS // max(step.shape[0] for step in onward)
        found = []
        for part in slices(len(questions.queries), size):
            rows = questions.queries[part]
            positions = np.arange(len(rows))
            marks = np.zeros((seen.shape[0], len(rows)), np.float32)
            marks[rows, positions] = 1
            scores = _pull(onward, marks).T.copy()
            scores[scores == 0] = -np.inf
            scores[seen[rows].nonzero()] = -np.inf
            if same_type:
                scores[positions, rows] = -np.inf
            found.append(top_k(scores, min(_K, scores.shape[1]))[0])
        return questions.metrics(np.vstack(found))["recall"]

    return judge


def candidate_paths(graph: Any, target: Target = None, seed: int = 0) -> list[Candidate]:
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
    if target is None:
        starts, judge = graph.node_types, None
    elif isinstance(target, str):
        starts, judge = [target], _label_judge(graph, target, seed)
    else:
        graph, held = hold_out(graph, tuple(target), seed=seed)
        seen = graph.adjacency(tuple(target))
        questions = held.questions(graph, _QUERIES, seed)
        starts, judge = [target[0]], _link_judge(seen, questions, target[0] == target[-1])
    candidates = []
    for start in starts:
        for way in islice(round_trips(graph, start, _HOPS_OUT), 1 + MOST_CANDIDATES // len(starts)):
            path = there_and_back(way)
            steps = _steps(path, graph)
            walkable = _pull(steps, np.ones(graph.num_nodes(start), np.float32)) > 0
            score = judge(steps) if judge else None
            candidates.append(Candidate(path, float(walkable.mean()), score))
    return sorted(candidates, key=lambda candidate: -(candidate.score or 0))


@settings
class AutoPath:
    """The keyword of the models whose `meta_path` may be `auto`."""

    _: KW_ONLY
    auto_for: Annotated[RelationSpec | str | None, Field(union_mode="left_to_right")] = None
    """What `meta_path: auto` is for: a labelled type, or a relation (in YAML, `eval.links`')."""


@dataclass(frozen=True)
class PathChoice:
    """The meta-path that a model uses: the given one, or the one that `auto` chose."""

    path: PathSpec
    labels: dict[str, list[int]] = field(default_factory=dict)
    """Per node type, the rows whose labels chose the path. They are left out of the scores."""
    automatic: bool = False

    def write(self, folder: Path) -> None:
        """Store an automatic choice in a run folder. A given path is among the settings."""
        if self.automatic:
            storage.write_json(folder / _CHOICE, {"path": self.path, "labels": self.labels})

    @classmethod
    def read(cls, folder: Path, meta_path: PathSpec) -> "PathChoice":
        """The choice of a stored model that has this `meta_path` setting."""
        if meta_path != AUTO:
            return cls(meta_path)
        stored = storage.read_json(folder / _CHOICE)
        return cls(stored["path"], stored["labels"], automatic=True)


def choose_path(
    graph: HeteroGraph, meta_path: PathSpec, auto: AutoPath, seed: int, verbose: bool = True
) -> PathChoice:
    """Keep a given `meta_path`, or replace `auto` by the best of `candidate_paths`."""
    if meta_path != AUTO:
        return PathChoice(meta_path)
    target = auto.auto_for or default_target(graph)
    candidates = candidate_paths(graph, target, seed) if target else []
    if not candidates or candidates[0].score is None:
        raise BadInputError(
            "meta_path: auto needs a path that leads back, and ten labels or a relation to "
            "judge by. Add labels, or set auto_for: [src, dst]."
        )
    best = candidates[0]
    report(f"meta_path: auto chose {best.path} (score {best.score:.3f})", verbose)
    labels = {}
    if isinstance(target, str):
        labels[target] = choosing_rows(graph, target, seed).tolist()
    return PathChoice(best.path, labels, automatic=True)
