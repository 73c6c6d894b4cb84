"""The two jobs that `Auto` can do. Each makes one validation split and marks models on it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

import numpy as np

from pgl_hin.base import Classifier, Model, Ranker
from pgl_hin.base.labeller import TEST, VALID, NodeSplit
from pgl_hin.base.search import Search
from pgl_hin.core.deadline import current_deadline, now
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.settings import build
from pgl_hin.evaluation.hiding import Target, times_of
from pgl_hin.evaluation.label_metrics import Answers, classification_scores
from pgl_hin.evaluation.link_baselines import baseline_searches
from pgl_hin.evaluation.marks import Marks
from pgl_hin.evaluation.node_splits import labels_for_comparing, split_nodes
from pgl_hin.evaluation.predictions import answers_of, baseline_answers, truth_over
from pgl_hin.evaluation.ranking import ranking_metrics
from pgl_hin.evaluation.splits import VALIDATION_KEYS, LinkSplit, hold_out
from pgl_hin.graph import HeteroGraph
from pgl_hin.models.auto import candidates
from pgl_hin.models.auto.candidates import Candidate
from pgl_hin.models.auto.classifier_blend import ClassifierBlend
from pgl_hin.models.auto.ranker_blend import RankerBlend

_ENOUGH_TO_SHARE = 400
_MOST_NODES = 20_000
_LEAST_QUERIES, _MOST_QUERIES = 1_000, 10_000
_QUERIES_TIMES_EDGES = 4e9  # A query may sweep all edges, so a large graph gets fewer queries.
_ASKING_SHARE = 0.05  # of the time budget, for one model's answers
_CUTS = (32, 192)
_LEAST_EDGES = 10


class Task(Protocol):
    """What to predict, and the questions that compare the models."""

    title: str
    """What is predicted, and what the questions are."""
    whole: HeteroGraph
    """All the training data."""
    trial: HeteroGraph
    """The same without the answers to the questions."""
    count: int
    """The number of questions."""
    keywords: dict[str, object]
    """What tells a model the task. A model takes those that it has."""
    candidates: list[Candidate]

    def baselines(self) -> Iterator[tuple[str, Marks]]: ...

    def marks(self, model: Model) -> Marks:
        """The marks of a model that was trained on `trial`."""

    def full_marks(self) -> Marks: ...

    def blend(self, keywords: Mapping[str, object], members: Sequence[Model], trial: bool) -> Model:
        """Join models that were trained on `trial`, or else on `whole`."""


class _Untrained(Classifier):
    """Only a split, which is all that the baselines need of a model."""

    def __init__(self, split: NodeSplit) -> None:
        self._take_split(split)


class LabelTask:
    """Labels one node type. `split` has the test nodes of the final model, which are erased."""

    def __init__(self, split: NodeSplit, test_ratio: float, seed: int) -> None:
        (self._target,), self.whole = split.targets, split.graph
        self._whole_split, self._seed = split, seed
        # Half of a small validation part would compare poorly, so models then draw their own.
        is_shared = np.count_nonzero(split.roles[self._target] == VALID) >= _ENOUGH_TO_SHARE
        self.trial = labels_for_comparing(self.whole, test_ratio, bool(is_shared), seed)
        self._split = split_nodes(self.trial, node_type=self._target, valid_ratio=0)
        rows = np.flatnonzero(self._split.roles[self._target] == TEST)
        self._rows = np.sort(np.random.default_rng(seed).permutation(rows)[:_MOST_NODES])
        self.count = len(self._rows)
        self.title = f"the labels of {self._target}, on {self.count:,} validation nodes"
        self.keywords: dict[str, object] = {"node_type": self._target, "test_ratio": test_ratio}
        self.candidates = candidates.for_labels(self.whole, len(split.classes), split.multi_label)

    def _truth(self, classes: list[str]) -> np.ndarray:
        labels = self.trial.labels(self._target)
        assert labels is not None
        return truth_over(labels, self._rows, classes)

    def _marks(self, answers: Answers, classes: list[str]) -> Marks:
        truth, multi_label = self._truth(classes), self._split.multi_label

        def measure(kept: np.ndarray) -> dict[str, float]:
            own = Answers(answers.chosen[kept], answers.scores[kept])
            return classification_scores(truth[kept], own, multi_label)

        return Marks.of(measure, self.count)

    def baselines(self) -> Iterator[tuple[str, Marks]]:
        model = _Untrained(self._split)
        for name, answers in baseline_answers(model, self._target, self._rows, self._seed):
            yield name, self._marks(answers, model.classes_)

    def marks(self, model: Model) -> Marks:
        assert isinstance(model, Classifier)
        return self._marks(answers_of(model, self._target, self._rows), model.classes_)

    def full_marks(self) -> Marks:
        classes = self._split.classes
        truth = self._truth(classes)[:, : len(classes)]
        return self._marks(Answers(truth, truth.astype(np.float32)), classes)

    def blend(self, keywords: Mapping[str, object], members: Sequence[Model], trial: bool) -> Model:
        blend = build(ClassifierBlend, {**keywords, **self.keywords}, "model")
        classifiers = [member for member in members if isinstance(member, Classifier)]
        return blend.joining(self._split if trial else self._whole_split, classifiers)


class LinkTask:
    """Recommends for one relation. `options` are keys of `eval.links`."""

    def __init__(
        self,
        graph: HeteroGraph,
        relation: tuple[str, ...],
        options: Mapping[str, object],
        seed: int,
        time_budget: float,
    ) -> None:
        self.whole = self.trial = graph
        self._relation, self._same_type = relation, relation[0] == relation[-1]
        options = _with_split(graph, relation, options)
        split = build(LinkSplit, {**options, "relation": relation}, "model.links")
        self._k, self.count = split.k, 0
        self.keywords: dict[str, object] = {
            "relation": relation,
            "validation": split.split,
            "keep": split.keep,
        }
        if graph.adjacency(relation).nnz >= _LEAST_EDGES:
            self.trial, held = hold_out(graph, relation, seed=seed, **options)
            each = candidates.filter_query(graph, relation)
            most = min(
                _QUERIES_TIMES_EDGES // graph.num_edges(), _ASKING_SHARE * time_budget / each
            )
            most = np.clip(most, _LEAST_QUERIES, _MOST_QUERIES)
            self._questions = held.questions(self.trial, int(most), seed)
            self._seen = self.trial.adjacency(relation)
            self.count = len(self._questions.queries)
        self.title = (
            f"{'-'.join(relation)}, on {self.count:,} queries with {_HELD_OUT[split.split]}"
        )
        self.candidates = candidates.for_links(graph, relation, self.count)

    def _marks(self, hits: np.ndarray) -> Marks:
        relevant = np.diff(self._questions.truth.indptr)

        def measure(kept: np.ndarray) -> dict[str, float]:
            figures = ranking_metrics(hits[kept], relevant[kept])
            return {f"{name}@{self._k}": figures[name] for name in ("recall", "ndcg")}

        return Marks.of(measure, self.count)

    def _ask(self, search: Search) -> Marks:
        """Gives up as soon as the answers so far show that the rest would come too late."""
        queries, deadline, parts = self._questions.queries, current_deadline(), []
        # The first part may compile, so its time says nothing about the others.
        for number, some in enumerate(np.split(queries, [c for c in _CUTS if c < len(queries)])):
            started = now()
            parts.append(search.best(some, self._k)[0])
            if left := len(queries) - sum(map(len, parts)):
                deadline.earlier_by(bool(number) * (now() - started) * left / len(some)).check()
        found = np.vstack(parts)
        width = min(self._k, self._seen.shape[1])
        found = np.pad(found, ((0, 0), (0, width - found.shape[1])), constant_values=-1)
        return self._marks(self._questions.hits(found))

    def baselines(self) -> Iterator[tuple[str, Marks]]:
        for name, search in baseline_searches(self.trial, self._relation):
            yield name, self._ask(search)

    def marks(self, model: Model) -> Marks:
        assert isinstance(model, Ranker)
        scores = model.link_scores(self._relation)
        return self._ask(model.search(scores, self._seen, self._same_type))

    def full_marks(self) -> Marks:
        relevant = np.diff(self._questions.truth.indptr)
        return self._marks(np.arange(min(self._k, relevant.max())) < relevant[:, None])

    def blend(self, keywords: Mapping[str, object], members: Sequence[Model], trial: bool) -> Model:
        blend = build(RankerBlend, {**keywords, "relation": self._relation}, "model")
        rankers = [member for member in members if isinstance(member, Ranker)]
        return blend.joining(self.trial if trial else self.whole, rankers)


_HELD_OUT = {"random": "random edges held out", "time": "their latest edges held out"}


def _with_split(
    graph: HeteroGraph, relation: tuple[str, ...], options: Mapping[str, object]
) -> dict[str, object]:
    """Where nothing is said and the edges have times, each query's latest ones are held out."""
    for key in options.keys() - set(VALIDATION_KEYS):
        raise BadInputError(f"model.links takes {', '.join(VALIDATION_KEYS)}. Leave out {key}.")
    times = [times_of(graph.relations[key]) for key in Target(graph, relation).own]
    degrees = np.diff(graph.adjacency(relation).indptr)
    is_timed = all(each is not None and np.isfinite(each).all() for each in times)
    if Target(graph, relation).is_funnel and options.get("split") != "time":
        return {key: options[key] for key in options.keys() - {"per_node"}} | {"split": "time"}
    if "split" in options or not is_timed or degrees.max(initial=0) < 2:
        return dict(options)
    per_node = max(1, round(LinkSplit.ratio * float(np.median(degrees[degrees > 0]))))
    return {"split": "time", "per_node": per_node, **options}
