"""`Auto`: the model for those who do not want to choose one."""

import json
from dataclasses import KW_ONLY, field, replace
from typing import Any, ClassVar

from pgl_hin.base import Checkpoints, Model
from pgl_hin.base.chooser import Chooser
from pgl_hin.base.labeller import GivenLabels
from pgl_hin.base.run_folder import METRICS
from pgl_hin.core.deadline import now
from pgl_hin.core.distributed import world
from pgl_hin.core.errors import BadInputError, unknown
from pgl_hin.core.log import report
from pgl_hin.core.settings import (
    Device,
    OneOrMore,
    PathText,
    Positive,
    RelationSpec,
    Share,
    settings,
)
from pgl_hin.evaluation.node_splits import split_nodes
from pgl_hin.graph import GraphLike, HeteroGraph, as_graph
from pgl_hin.models.auto import contest, leaderboard
from pgl_hin.models.auto.candidates import Candidate
from pgl_hin.models.auto.ranker_blend import relation_in
from pgl_hin.models.auto.tasks import LabelTask, LinkTask, Task


@settings
class Auto(Chooser):
    """Tries the models that suit the data on one validation split, and returns the best.

    The task is to recommend for `relation`, if that is given. Otherwise it is to label the type
    that has labels or, without labels, to recommend for the graph's only relation. A lead that is
    within the noise of the validation goes to the model that is usually better.

    Parameters
    ----------
    relation : tuple of str, optional
        What to recommend: `(src, dst)` or `(src, name, dst)`.
    node_type : str, optional
        The type whose labels to learn. Needed when several types have labels.
    time_budget : float
        The most seconds to spend, the final training included.

    Attributes
    ----------
    best_ : Model
        The winner, trained on all the training data. It is what `fit` returns.
    leaderboard_ : list of dict
        Every baseline, model and blend with its validation scores and seconds, best first.

    Examples
    --------
    >>> import pgl_hin as hin
    >>> graph = hin.read_graph(layout="generated_academic", verbose=False)
    >>> auto = Auto(node_type="author", models=["path_classifier", "gnetmine"], verbose=False)
    >>> model = auto.fit(graph)
    >>> model.name, [row["name"] for row in model.leaderboard_ if row["chosen"]]
    ('path_classifier', ['path_classifier'])
    """

    name: ClassVar[str] = "auto"

    relation: RelationSpec | None = None
    """What to recommend: `[src, dst]` or `[src, name, dst]`. In YAML, that of `eval.links`."""
    _: KW_ONLY
    node_type: str | None = None
    """The type whose labels to learn. Needed when several types have labels."""
    time_budget: Positive = 300.0
    """The most seconds to spend, the final training included."""
    models: OneOrMore[str] | None = None
    """Try only these of the candidates."""
    options: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Keywords for some candidates, such as `{unimp: {samples: 10}}`."""
    blend: bool = True
    """Whether a blend of two models may win."""
    links: dict[str, Any] = field(default_factory=dict)
    """How validation edges are held out and scored. In YAML, as in `eval.links` by default."""
    ernie_name: PathText | None = None
    """The backbone for the models that read text. By default, one that suits the language."""
    text_vectors: str | None = None
    """The feature matrix with your own vectors of the texts, in place of a backbone."""
    test_ratio: Share = 0.0
    """Without a given split, the share of the labels kept for the score. In YAML, 0.1."""
    device: Device = "auto"
    """For the models that can use a GPU. In YAML, the top-level `device` by default."""
    verbose: bool = True
    """Show each trial and the leaderboard on standard error."""

    def __post_init__(self) -> None:
        if self.relation and self.node_type:
            raise BadInputError("auto does one job. Give it a relation or a node_type, not both.")
        for name, keywords in self.options.items():
            for key in keywords.keys() & {"name", "relation", "node_type", "test_ratio", "seed"}:
                raise BadInputError(f"model.options.{name}: all models share {key}. Leave it out.")

    def fit(  # type: ignore[override]
        self,
        graph: GraphLike,
        checkpoints: Checkpoints | None = None,
        *,
        labels: GivenLabels | None = None,
    ) -> Model:
        """Compare the candidates, and train the winner on all the training data.

        Parameters
        ----------
        graph : HeteroGraph, PGL graph or NetworkX graph
            It is not changed, and its test labels are not read.
        checkpoints : Checkpoints, optional
            Not used. An interrupted comparison starts again.
        labels : mapping, optional
            `{type: {id: label or list of labels}}`; by default, the graph's own.

        Returns
        -------
        Model
            The winner: an ordinary model, or a blend of two, with its `leaderboard_`.
        """
        deadline = now() + self.time_budget
        vars(self).pop("best_", None)
        if world().size > 1:
            raise BadInputError("auto runs in one process. Start it without the launcher.")
        task = self._task(as_graph(graph), labels)
        report(f"Comparing models for {task.title}", self.verbose)
        shared = {key: getattr(self, key) for key in ("seed", "threads", "device")}
        shared |= {key: getattr(self, key) for key in contest.TEXT_KEYS if getattr(self, key)}
        trials = contest.Contest(
            task, self._candidates(task), shared | {"verbose": False}, deadline, self.verbose
        )
        winner, model = trials.run(self.blend)

        rows, verdict = leaderboard.rows_of(trials, winner), leaderboard.verdict(trials, winner)
        outcome: dict[str, object] = {"leaderboard": rows, "verdict": verdict}
        if isinstance(task, LinkTask):
            outcome["relation"] = task.keywords["relation"]
        model.run_files_.contents[METRICS] = json.dumps(outcome, indent=2).encode()
        report(f"{leaderboard.as_text(rows)}\n{verdict}", self.verbose)
        self.best_ = model
        return model

    def _task(self, graph: HeteroGraph, labels: GivenLabels | None) -> Task:
        has_labels = any(graph.labels(node_type) is not None for node_type in graph.nodes)
        if self.relation and labels is not None:
            raise BadInputError("auto does one job. Give it a relation or labels, not both.")
        if self.relation or not (has_labels or self.node_type or labels is not None):
            relation = relation_in(graph, self.relation)
            return LinkTask(graph, relation, self.links, self.seed, self.time_budget)
        split = split_nodes(
            graph,
            labels,
            node_type=self.node_type,
            valid_ratio=0,
            test_ratio=self.test_ratio,
            seed=self.seed,
        )
        return LabelTask(split, self.test_ratio, self.seed)

    def _candidates(self, task: Task) -> list[Candidate]:
        names = [candidate.name for candidate in task.candidates]
        for key, given in (("models", self.models or ()), ("options", self.options)):
            for name in given:
                if name not in names:
                    raise unknown("candidate for this task", name, names, f"model.{key}")
        return [
            replace(candidate, keywords=candidate.keywords | self.options.get(candidate.name, {}))
            for candidate in task.candidates
            if candidate.name in (self.models or names)
        ]
