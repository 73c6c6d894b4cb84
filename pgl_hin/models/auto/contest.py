"""Tries the candidates within a time budget, and picks the winner."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from pgl_hin.base import Model
from pgl_hin.core.deadline import Deadline, OutOfTimeError, now
from pgl_hin.core.errors import BadInputError, InputError
from pgl_hin.core.log import report
from pgl_hin.core.settings import keys_of
from pgl_hin.evaluation.marks import Marks
from pgl_hin.models.auto.candidates import Candidate
from pgl_hin.models.auto.members import build_model
from pgl_hin.models.auto.tasks import Task

TEXT_KEYS = ("ernie_name", "text_vectors")
"""Shared keywords that a blend does not have, so that its members carry them."""
_LEAST_QUESTIONS = 8
_REFIT_FACTOR = 1.25
"""A fit on all the training data takes about this many times as long as the trial."""
_TRUST_SECONDS = 10.0
"""The estimates count for as much as this many seconds of measured work."""
_PARTNERS, _PARTNER_SHARES = 2, (0.3, 0.5)
_BASELINE_SHARE = 0.05
_TUNED_FITS = 2.0
"""A model that tunes itself needs the time of so many plain fits, and uses any more."""
_MOST_COMPARING = 0.25
"""The share of its time that such a model gives up, to be compared with others."""
_NO_COMPARISON = "too little time to compare models in"
_STOPPED = "stopped: it would overrun the time budget"
_NO_TIME = "not tried: it would overrun the time budget"


@dataclass
class Entry:
    """A baseline, a model or a blend, and how it did."""

    name: str
    kind: str
    marks: Marks | None = None
    seconds: float = 0.0
    note: str = ""
    model: Model | None = None
    """As trained for the validation."""
    final: Model | None = None
    """As trained on all the training data, if that came first."""
    members: dict[str, float] = field(default_factory=dict)
    """The candidates that it is made of, with their shares."""
    fitting: float = 0.0
    """The part of `seconds` that training for the validation took."""
    tuning: float = 0.0
    """The part of `seconds` that `final` took."""

    @property
    def score(self) -> float:
        return self.marks.score if self.marks else -np.inf

    def beats(self, other: "Entry", noises: float = 1.0) -> bool:
        """Whether it leads by more than this multiple of the noise."""
        if self.marks is None or other.marks is None:
            return False
        return self.score - other.score > noises * self.marks.noise(other.marks)


def _joined(*notes: str) -> str:
    return "; ".join(filter(None, notes))


class Contest:
    """One comparison of models on one task.

    Parameters
    ----------
    task
        What to predict.
    candidates
        The models to try, the most trusted first.
    shared
        Keywords for every model that has them.
    deadline
        The reading of `now` by which the winner should be trained.
    """

    def __init__(
        self,
        task: Task,
        candidates: Sequence[Candidate],
        shared: Mapping[str, object],
        deadline: float,
        verbose: bool,
    ) -> None:
        self._reading = {key: value for key, value in shared.items() if key in TEXT_KEYS}
        shared = {key: value for key, value in shared.items() if key not in TEXT_KEYS}
        self._task, self._shared, self._deadline, self._verbose = task, shared, deadline, verbose
        self._candidates = {candidate.name: candidate for candidate in candidates}
        self.baselines: list[Entry] = []
        self.models = {name: Entry(name, "model", members={name: 1}) for name in self._candidates}
        self.blends: list[Entry] = []
        self._errors: dict[str, InputError] = {}
        for name in self._candidates:
            self._build(name)  # A wrong keyword should not wait for the other models.

    def run(self, blend: bool) -> tuple[Entry, Model]:
        """The winner, and its model as trained on all the training data."""
        if self._task.count < _LEAST_QUESTIONS:
            return self._unopposed(list(self._candidates), "too little data to compare models on")
        if self._has_time_to_compare():
            self._try_baselines()
            self._try_models()
        winner = self._leader()
        for entry in self.models.values():
            if entry is winner:
                break
            if entry.final and not entry.marks:  # It is more trusted, and nothing has beaten it.
                return entry, entry.final
        if winner is None:
            untried = [name for name in self._candidates if name not in self._errors]
            return self._unopposed(untried, _NO_COMPARISON)
        if blend:
            winner = self._try_blends(winner)
        for name in self.models.keys() - winner.members.keys():
            self.models[name].model = self.models[name].final = None
        report(f"Training {winner.name} on all the training data", self._verbose)
        members = [self._refit(name) for name in winner.members]
        if len(members) == 1:
            return winner, members[0]
        return winner, self._blend(winner.members, members, trial=False)

    def _refit(self, name: str) -> Model:
        self.models[name].model = None  # Two trained models might not fit in memory.
        return self.models[name].final or self._build(name).fit(self._task.whole)

    def _described(self, name: str) -> dict[str, object]:
        return {"name": name, **self._candidates[name].keywords}

    def _build(self, name: str) -> Model:
        offered = {**self._shared, **self._reading, **self._task.keywords}
        return build_model(self._described(name), offered, f"model.options.{name}")

    def _blend(self, shares: Mapping[str, float], members: list[Model], trial: bool) -> Model:
        described = [
            self._described(name) | {k: v for k, v in self._reading.items() if k in keys_of(member)}
            for name, member in zip(shares, members, strict=True)
        ]
        keywords = {"models": described, "weights": list(shares.values())}
        return self._task.blend({**self._shared, **keywords}, members, trial)

    def _leader(self) -> Entry | None:
        """The most trusted model that the best one does not beat by more than the noise."""
        marked = [entry for entry in self.models.values() if entry.marks]
        best = max(marked, key=lambda entry: entry.score, default=None)
        return next((entry for entry in marked if best and not best.beats(entry)), None)

    def _slowness(self) -> float:
        """How much longer than estimated the work has taken so far."""
        tried = [name for name, entry in self.models.items() if entry.marks]
        took = sum(self.models[name].seconds - self.models[name].tuning for name in tried)
        estimated = sum(self._candidates[n].fitting + self._candidates[n].asking for n in tried)
        return (took + _TRUST_SECONDS) / (estimated + _TRUST_SECONDS)

    def _marking_cost(self, name: str) -> float:
        """Of a fit without the validation part, and of its answers."""
        return self._slowness() * (self._candidates[name].fitting + self._candidates[name].asking)

    def _trial_cost(self, name: str) -> float:
        tuning = self._first_fit_cost(name) if self._candidates[name].keeps_tuning else 0.0
        return tuning + self._marking_cost(name)

    def _refit_cost(self, name: str) -> float:
        if self._candidates[name].keeps_tuning:
            return 0.0
        if self.models[name].marks:
            return _REFIT_FACTOR * self.models[name].fitting
        return self._first_fit_cost(name)

    def _first_fit_cost(self, name: str) -> float:
        factor = _TUNED_FITS if self._candidates[name].keeps_tuning else _REFIT_FACTOR
        return factor * self._slowness() * self._candidates[name].fitting

    def _has_time_to_compare(self) -> bool:
        """A trusted model that is trained once is a better bet than the best of the others."""
        names, left = list(self._candidates), self._deadline - now()
        allowed = self._affordable(names)
        first = next((n for n in names if n in allowed or self._first_fit_cost(n) <= left), None)
        if first is None or first not in allowed:
            return False
        is_tuned = self._candidates[first].keeps_tuning
        return not is_tuned or self._marking_cost(first) <= _MOST_COMPARING * left

    def _affordable(self, waiting: Sequence[str]) -> list[str]:
        """Those that the time left allows, with the refit of whichever wins.

        The most trusted claim their time first, so that cheap ones never crowd them out.
        """
        leader = self._leader()
        left, refit = self._deadline - now(), self._refit_cost(leader.name) if leader else 0.0
        allowed = []
        for name in waiting:
            longest_refit = max(refit, self._refit_cost(name))
            if self._trial_cost(name) + longest_refit <= left:
                left, refit = left - self._trial_cost(name), longest_refit
                allowed.append(name)
        return allowed

    def _try_baselines(self) -> None:
        """The first is always scored, and the others as far as their share of the time goes."""
        baselines = self._task.baselines()

        def score(count: int | None) -> None:
            started = now()
            for name, marks in islice(baselines, count):
                self.baselines.append(Entry(name, "baseline", marks, now() - started))
                started = now()

        score(1)
        with Deadline(self._deadline).optional("the baselines", _BASELINE_SHARE):
            score(None)

    def _try_models(self) -> None:
        waiting, order = list(self._candidates), list(self._candidates)
        full_marks = self._task.full_marks()
        while allowed := self._affordable(waiting):
            waiting.remove(name := min(allowed, key=self._trial_cost))
            leader = self._leader()
            is_outranked = leader is not None and order.index(leader.name) < order.index(name)
            if is_outranked and leader and leader.marks and not full_marks.beats(leader.marks):
                self.models[name].note = f"not tried: nothing could beat {leader.name} here"
            else:
                self._try(self.models[name], self._refit_cost(leader.name) if leader else 0.0)
        for name in waiting:
            self.models[name].note = _NO_TIME

    def _try(self, entry: Entry, leaders_refit: float) -> None:
        started = now()
        # Whichever wins must still have the time for its refit.
        own_refit = (self._deadline - started) * _REFIT_FACTOR / (1 + _REFIT_FACTOR)
        deadline = Deadline(self._deadline)
        try:
            if self._candidates[entry.name].keeps_tuning:
                # Settings that were tuned on fewer edges would serve the final model worse.
                final = self._fit_once(entry, deadline.earlier_by(self._marking_cost(entry.name)))
                entry.final, entry.tuning = final, now() - started
                deadline.earlier_by(self._marking_cost(entry.name) / 2).check()
                model = final.applied_to(self._task.trial)
            else:
                with deadline.earlier_by(max(leaders_refit, own_refit)).applied():
                    model = self._build(entry.name).fit(self._task.trial)
            entry.fitting = now() - started - entry.tuning
            with deadline.applied():
                entry.marks, entry.model = self._task.marks(model), model
        except OutOfTimeError:
            entry.note = _joined(_NO_COMPARISON, entry.note) if entry.final else _STOPPED
        except InputError as error:
            entry.note, self._errors[entry.name] = f"failed: {error}", error
        entry.seconds = now() - started
        outcome = f"scores {entry.score:.4f}" if entry.marks else entry.note
        report(f"{entry.name} ({entry.seconds:.1f} s) {outcome}", self._verbose)

    def _fit_once(self, entry: Entry, deadline: Deadline) -> Model:
        """Train on all the training data. A model that tunes itself cuts that short if it must."""
        if not self._candidates[entry.name].keeps_tuning:
            deadline = Deadline()  # A training that was stopped would leave no model at all.
        with deadline.applied():
            model = self._build(entry.name).fit(self._task.whole)
        entry.note = f"cut short: {', '.join(deadline.cut_short)}" if deadline.cut_short else ""
        return model

    def _try_blends(self, leader: Entry) -> Entry:
        """The best blend of the leader with one other model, if it beats the leader."""
        others = [entry for entry in self.models.values() if entry.marks and entry is not leader]
        for partner in sorted(others, key=lambda entry: -entry.score)[:_PARTNERS]:
            members = [entry.model for entry in (leader, partner) if entry.model]
            asking = sum(e.seconds - e.fitting - e.tuning for e in (leader, partner))
            refits = self._refit_cost(leader.name) + self._refit_cost(partner.name)
            trials, previous = [], leader
            for share in _PARTNER_SHARES:
                started = now()
                if started + 2 * asking + refits > self._deadline:
                    break
                shares = {leader.name: 1 - share, partner.name: share}
                name = " + ".join(f"{part:.1f} {member}" for member, part in shares.items())
                try:
                    with Deadline(self._deadline - refits).applied():
                        marks = self._task.marks(self._blend(shares, members, trial=True))
                except OutOfTimeError:
                    break
                trials.append(Entry(name, "blend", marks, now() - started, members=shares))
                if marks.score <= previous.score:
                    break
                previous = trials[-1]
            self.blends += sorted(trials, key=lambda entry: -entry.score)[:1]
        in_time = [
            entry
            for entry in self.blends
            if entry.beats(leader)
            and now() + sum(map(self._refit_cost, entry.members)) <= self._deadline
        ]
        return max(in_time, key=lambda entry: entry.score, default=leader)

    def _unopposed(self, names: list[str], reason: str) -> tuple[Entry, Model]:
        """Train the most trusted model that has the time for one fit, or else the cheapest."""
        left = self._deadline - now()
        stopped = {name for name in names if self.models[name].note == _STOPPED}
        in_time = [n for n in names if n not in stopped and self._first_fit_cost(n) <= left]
        too_slow = sorted((name for name in names if name not in in_time), key=self._first_fit_cost)
        for name in names:
            self.models[name].note = self.models[name].note or f"not tried: {reason}"
        for name in (*in_time, *too_slow):
            entry, started = self.models[name], now()
            try:
                model = self._fit_once(entry, Deadline(self._deadline))
            except InputError as error:
                entry.note, self._errors[name] = f"failed: {error}", error
                continue
            entry.note, entry.seconds = _joined(reason, entry.note), now() - started
            return entry, model
        problems = (f"{name}: {self._errors[name]}" for name in self._candidates)
        raise BadInputError("\n".join(["No model could be trained.", *problems]))
