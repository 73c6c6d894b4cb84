"""Lists candidate meta-paths, and scores them quickly by random walks along each."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import reduce
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from pgl_hin.base import Model
from pgl_hin.base.labeller import TRAIN
from pgl_hin.core import storage
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.log import report
from pgl_hin.core.runtime import slices
from pgl_hin.core.settings import RelationSpec, settings
from pgl_hin.evaluation.node_splits import given_roles
from pgl_hin.evaluation.splits import hold_out
from pgl_hin.graph import HeteroGraph, MetaPath, as_graph
from pgl_hin.graph.metapath import round_trips, there_and_back
from pgl_hin.linalg.sparse import hop_matrices, shares, transitions
from pgl_hin.linalg.top_k import top_k

AUTO = "auto"
MOST_CANDIDATES = 60
_HOPS_OUT = 3
_WINDOW = 6  # hops that a skip-gram window spans; a shorter path repeats within it
_LABEL_SHARE, _LEAST_LABELS, _MOST_LABELS, _FOLDS, _MOST_CLASSES = 0.2, 50, 5000, 5, 64
_QUERIES, _K, _CELLS = 500, 10, 1 << 24
_CHOICE = "choice.json"

Target = str | Sequence[str] | None
"""A node type, whose labels judge the paths, or a relation to predict."""


@dataclass
class Candidate:
    path: str
    coverage: float
    """The share of the first type's nodes from which the path can be walked."""
    score: float | None = None


def default_target(graph: HeteroGraph) -> str | None:
    """The type with the most labels."""
    counts = {t: nodes.labels.known.sum() for t, nodes in graph.nodes.items() if nodes.labels}
    return max(counts, key=counts.__getitem__, default=None)


def choosing_rows(graph: HeteroGraph, node_type: str, seed: int) -> np.ndarray:
    """The labelled nodes that may judge a path: the training split, or else a fifth."""
    if (labels := graph.labels(node_type)) is None:
        return np.empty(0, int)
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(labels.known))
    if (roles := given_roles(graph, node_type)) is not None:
        return np.asarray(rows[roles[rows] == TRAIN][:_MOST_LABELS])
    count = max(_LABEL_SHARE * len(rows), min(_LEAST_LABELS, len(rows) / 2))
    return rows[: min(_MOST_LABELS, round(count))]


def _steps(path: str, graph: HeteroGraph) -> list[Any]:
    return [
        transitions(m).astype(np.float32)
        for m in hop_matrices(MetaPath.parse(path, graph)[0], graph)
    ]


def _pull(steps: Sequence[Any], values: np.ndarray) -> np.ndarray:
    """For each start, the mean of `values` where its walks end."""
    return np.asarray(reduce(lambda pulled, step: step @ pulled, steps[::-1], values))


def _label_score(steps: list[Any], graph: HeteroGraph, node_type: str, rows: np.ndarray) -> float:
    """Cross-validated accuracy of a vote among the labelled nodes that the walks pass."""
    labels: Any = graph.labels(node_type)
    truth = labels.matrix[rows]
    truth = truth[:, np.argsort(-truth.sum(axis=0))[:_MOST_CLASSES]].toarray()
    right = 0
    for fold in range(_FOLDS):
        asked = np.arange(len(rows)) % _FOLDS == fold
        marks = np.zeros((graph.num_nodes(node_type), truth.shape[1]), np.float32)
        marks[rows[~asked]], votes = truth[~asked], np.zeros_like(marks)
        for _ in range(max(1, _WINDOW // len(steps))):
            votes += (marks := _pull(steps, marks))
        own = shares(votes, axis=0)[rows[asked]]
        right += (truth[asked][np.arange(len(own)), own.argmax(axis=1)] & own.any(axis=1)).sum()
    return float(right / len(rows))


def _link_score(steps: list[Any], seen: Any, sources: Any, targets: Any, same_type: bool) -> float:
    """The share of held-out edges in the top 10 of a walk along the path and then the relation."""
    onward = [step.T for step in (*steps, transitions(seen).astype(np.float32))][::-1]
    hits = 0
    for part in slices(len(sources), 1 + _CELLS // max(step.shape[0] for step in onward)):
        rows, queries = sources[part], np.arange(part.stop - part.start)
        marks = np.zeros((seen.shape[0], len(rows)), np.float32)
        marks[rows, queries] = 1
        scores = _pull(onward, marks).T.copy()
        scores[scores == 0] = scores[seen[rows].nonzero()] = -np.inf
        if same_type:
            scores[queries, rows] = -np.inf
        hits += (top_k(scores, min(_K, scores.shape[1]))[0] == targets[part, None]).sum()
    return float(hits / len(sources))


def candidate_paths(graph: Any, target: Target = None, seed: int = 0) -> list[Candidate]:
    """Symmetric meta-paths from the target's type, best first; from every type without a target.

    >>> g = HeteroGraph.from_edges({("paper", "author"): ([1], [2]), ("paper", "conf"): ([1], [3])})
    >>> [candidate.path for candidate in candidate_paths(g, "author")]
    ['author-paper-author', 'author-paper-conf-paper-author']
    """
    graph, judge = as_graph(graph), None
    starts = (
        graph.node_types if target is None else [target if isinstance(target, str) else target[0]]
    )
    if isinstance(target, str) and len(rows := choosing_rows(graph, target, seed)) >= _FOLDS:
        judge = lambda steps: _label_score(steps, graph, target, rows)  # noqa: E731
    elif not isinstance(target, str | None):
        graph, held = hold_out(graph, tuple(target), seed=seed)
        pairs = np.random.default_rng(seed).permutation(np.column_stack(held.rows_in(graph)))
        given = graph.adjacency(tuple(target)), *pairs[:_QUERIES].T, target[0] == target[-1]
        judge = lambda steps: _link_score(steps, *given)  # noqa: E731
    candidates = []
    for start in starts:
        for way in islice(round_trips(graph, start, _HOPS_OUT), 1 + MOST_CANDIDATES // len(starts)):
            steps = _steps(path := there_and_back(way), graph)
            coverage = float(np.mean(_pull(steps, np.ones(graph.num_nodes(start), np.float32)) > 0))
            candidates.append(Candidate(path, coverage, judge(steps) if judge else None))
    return sorted(candidates, key=lambda candidate: -(candidate.score or 0))


@settings
class AutoPath(Model):
    """Lets `meta_path` be `auto`. `choice_` then has the path, and the labels that chose it."""

    _: KW_ONLY
    auto_for: Annotated[RelationSpec | str | None, Field(union_mode="left_to_right")] = None
    """What `meta_path: auto` is for: a labelled type, or a relation (in YAML, `eval.links`')."""

    def _is_auto(self) -> bool:
        return bool(getattr(self, "meta_path", None) == AUTO)

    def choose_path(self, graph: HeteroGraph) -> None:
        if not self._is_auto():
            return
        target = self.auto_for or default_target(graph)
        best = next(iter(candidate_paths(graph, target, self.seed) if target else []), None)
        if best is None or best.score is None:
            raise BadInputError(
                "meta_path: auto needs a path that leads back, and ten labels or a relation to "
                "judge by. Add labels, or set auto_for: [src, dst]."
            )
        report(
            f"meta_path: auto chose {best.path} (score {best.score:.3f})",
            getattr(self, "verbose", True),
        )
        used = (
            {target: choosing_rows(graph, target, self.seed).tolist()}
            if isinstance(target, str)
            else {}
        )
        self.choice_: dict[str, Any] = {"path": best.path, "labels": used}

    def chosen_path(self) -> Any:
        return self.choice_["path"] if self._is_auto() else getattr(self, "meta_path", None)

    def labels_seen(self, node_type: str) -> list[int]:
        return list(self.choice_["labels"].get(node_type, [])) if self._is_auto() else []

    def _write_more(self, folder: Path) -> None:
        if self._is_auto():
            storage.write_json(folder / _CHOICE, self.choice_)

    def _read_more(self, folder: Path) -> None:
        if self._is_auto():
            self.choice_ = storage.read_json(folder / _CHOICE)
