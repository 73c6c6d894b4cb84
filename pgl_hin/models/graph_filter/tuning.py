"""Chooses the normalisation, the side information, the rank and the weights on held-out edges.

The costly thing is a path's scores, so they are computed once, on a shortlist for each validation
user. The weights are then fitted on those small arrays. Whatever makes the filter larger must earn
its place by more than the noise of the sample.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pgl_hin.core.deadline import current_deadline, now
from pgl_hin.core.log import report
from pgl_hin.evaluation.ranking import ranking_metrics
from pgl_hin.models.graph_filter.paths import Family, FilterPath
from pgl_hin.models.graph_filter.routes import BANDED, POPULARITY, SPECTRAL, Shape
from pgl_hin.models.graph_filter.steps import WIDTH, band_edges
from pgl_hin.models.graph_filter.validation import (
    Fold,
    NothingToLearnError,
    Shortlists,
    first_queries,
    shortlists_of,
)
from pgl_hin.models.graph_filter.weights import Fit, fit_weights

K = 20
_MAIN_LIST, _SIDE_LIST, _POPULAR_LIST = 128, 64, 32
_SHORTLIST, _WIDE_SHORTLIST = 144, 192
_TIMED_QUERIES, _HURRIED_QUERIES = 512, 1000
_SEARCHES_PER_TUNING = 16  # All the stages take about as long as so many searches.
_LEAST_SHARE_SHORTLISTED = 0.98
_NORM_STEP = 0.15
_MOST_EDGES_TO_DECOMPOSE_AGAIN = 4_000_000
_LEAST_RANK = 16
_CHEAP_PAIRS = 100_000_000
_LEAST_Z_TO_MOVE, LEAST_Z_TO_GROW, _LEAST_Z_TO_TRIPLE = 1.0, 2.0, 4.0
_LEAST_Z_OVER_POPULARITY, _FEW_USERS, _USER_GROUPS = 1.0, 30, 5
_CLEAR_Z = 10.0  # more than fitting the weights to the same edges can explain


@dataclass(frozen=True)
class Choice:
    shape: Shape
    paths: list[FilterPath]
    scores: dict[str, dict[str, float]]
    """The metrics at `K` of the filter and of popularity, on the edges that chose the filter."""


def z_score(better: Fit, worse: Fit, users: np.ndarray) -> float:
    """The gain of one fit over another, in standard errors over the users."""
    differences = np.bincount(np.unique(users, return_inverse=True)[1], better.gains - worse.gains)
    error = differences.std() * np.sqrt(len(differences))
    # Gains sum to about 5, and a change of less than a thousandth is not worth its cost.
    return float(differences.sum() / max(error, 2.5e-3))


def lead_on_other_users(lists: Shortlists, fit: Callable[..., Fit], rival: np.ndarray) -> float:
    """The lead over a rival's scores in standard errors, if users are scored by fits to others."""
    numbers = np.unique(lists.users, return_inverse=True)[1]
    scores = np.empty_like(rival)
    for group in range(_USER_GROUPS):
        counted = numbers % _USER_GROUPS != group
        scores[~counted] = fit(counted=counted).scores[~counted]

    def gains(scores: np.ndarray) -> np.ndarray:
        """Discounted hits over the whole shortlist, which are less noisy than its top."""
        best = np.argsort(np.where(lists.present, -scores, np.inf), axis=1)
        discounts = 1 / np.log2(np.arange(best.shape[1]) + 2)
        return np.asarray(np.take_along_axis(lists.hits, best, 1) @ discounts / lists.answers)

    by_user = np.bincount(numbers, gains(scores) - gains(rival))
    return float(by_user.sum() / (np.linalg.norm(by_user) or 1))


def at_rest(paths: Sequence[FilterPath], counts: Sequence[str]) -> list[FilterPath]:
    """The paths with weights of 0, and with an exponent of 0 for each of these item counts."""
    return [
        replace(
            path,
            weights=[0.0] * len(path.weights),
            popularity=path.popularity | dict.fromkeys(counts, 0.0),
        )
        for path in paths
    ]


def _cut_to_rank(paths: Sequence[FilterPath], rank: int) -> list[FilterPath]:
    bands = len(band_edges(rank)) - 1
    return [
        replace(path, weights=path.weights[:bands]) if path.step.startswith("spectrum ") else path
        for path in paths
    ]


class Tuner:
    """Holds the best shape and fit so far, and improves them one stage after the other.

    A stage that the deadline stops leaves them as they were after its last whole trial.
    """

    def __init__(self, folds: Sequence[Fold], main: Family, verbose: bool) -> None:
        self.folds, self.shape, self.verbose = list(folds), folds[0].routes.shape, verbose
        users, items = folds[0].routes.seen.shape
        # A simpler filter may lose a little only where it saves time that anyone would notice.
        is_slow = users * items > _CHEAP_PAIRS
        self._most_z_to_save = LEAST_Z_TO_GROW if is_slow else _LEAST_Z_TO_MOVE
        self._most_z_for_powers = _LEAST_Z_TO_TRIPLE if is_slow else _LEAST_Z_TO_MOVE
        self.popularity = [path for path in main.paths if path.step == POPULARITY]
        # Without the second powers, whose weights start at 0, the first lists cost a third.
        self.untuned = [
            replace(p, weights=p.weights[:1]) if 0 in p.weights else p for p in main.paths
        ]
        self.folds = self._affordable_folds()
        self.popular = self._best(self.popularity, _POPULAR_LIST)
        untuned = self._best(self.untuned, _MAIN_LIST)
        self.fit = fit_weights(self._shortlists([untuned], _SHORTLIST), main.paths)
        # A fit may lift items that its lists lacked. The next one has those on them too.
        self.lists = self._shortlists([self._best(self.fit.paths, _MAIN_LIST), untuned], _SHORTLIST)
        self.fit = self._refit(self.fit.paths)

    def _affordable_folds(self) -> list[Fold]:
        """Nearly all the work grows with the queries, so a near deadline leaves fewer of them."""
        deadline, random = current_deadline(), np.random.default_rng(self.folds[0].routes.seed)
        queries = sum(len(fold.questions.queries) for fold in self.folds)
        if deadline.left == np.inf or queries <= _HURRIED_QUERIES:
            return self.folds
        # The first search builds the steps, and may compile.
        self.folds[0].sample(WIDTH, random).best(self.untuned, _MAIN_LIST)
        started = now()
        timed = len(self.folds[0].sample(_TIMED_QUERIES, random).best(self.untuned, _MAIN_LIST))
        seconds_per_query = _SEARCHES_PER_TUNING * (now() - started) / timed
        if queries * seconds_per_query <= deadline.left:
            return self.folds
        count = max(_HURRIED_QUERIES, int(deadline.left / max(seconds_per_query, 1e-9)))
        deadline.cut_short.append("the sample of users")
        return first_queries(self.folds, count, random)

    def _best(self, paths: Sequence[FilterPath], count: int) -> list[np.ndarray]:
        return [fold.best(paths, count) for fold in self.folds]

    def _shortlists(self, rankings: Sequence[Sequence[np.ndarray]], length: int) -> Shortlists:
        return shortlists_of(self.folds, [*rankings, self.popular], length)

    def _refit(self, paths: Sequence[FilterPath], lists: Shortlists | None = None) -> Fit:
        return fit_weights(lists or self.lists, paths, self.fit.sharpness)

    def _gain(self, fit: Fit, trial: str) -> float:
        gain = z_score(fit, self.fit, self.lists.users)
        report(f"{trial}: {gain:+.1f} standard errors", verbose=False)
        return gain

    def choose_norms(self, names: Collection[str]) -> None:
        """Move each exponent down, or else up, for as long as that helps."""
        large = self.folds[0].routes.seen.nnz > _MOST_EDGES_TO_DECOMPOSE_AGAIN
        same_steps = (POPULARITY, *SPECTRAL) if large else (POPULARITY,)
        for name in names:
            start, gain = getattr(self.shape, name), 0.0
            for step in (-_NORM_STEP, _NORM_STEP):
                while 0 <= (value := round(getattr(self.shape, name) + step, 2)) <= 1:
                    shape = replace(self.shape, **{name: value})
                    folds = [fold.reshaped(shape) for fold in self.folds]
                    lists = self.lists.on(folds, same_steps)
                    fit = self._refit(self.fit.paths, lists)
                    if (gain := self._gain(fit, f"{name} {value}")) < _LEAST_Z_TO_MOVE:
                        break
                    self.shape, self.folds, self.lists, self.fit = shape, folds, lists, fit
                # Where a step down changes nothing, the best value is not above either.
                if getattr(self.shape, name) != start or gain > 0:
                    break

    def choose_families(self, families: Sequence[Family]) -> None:
        """Try each kind of side information in turn, on lists that hold the favourites of all."""
        if not families:
            return
        rankings = [self._best(self.fit.paths, _MAIN_LIST)]
        # A trace of popularity orders the items that the path itself leaves tied.
        trace = replace(self.popularity[0], weights=[1e-9])
        with current_deadline().optional("the shortlists", share=0.4):
            for lead in (family.paths[0] for family in families):
                if not lead.step.startswith(SPECTRAL):
                    paths = [replace(lead, weights=lead.weights[:1]), trace]
                    rankings.append(self._best(paths, _SIDE_LIST))
        lists = self._shortlists(rankings, _WIDE_SHORTLIST)
        self.lists, self.fit = lists, self._refit(self.fit.paths, lists)
        taken: set[str | None] = {None}
        for family in families:
            if family.needs not in taken:
                continue
            fit = self._refit([*self.fit.paths, *at_rest(family.paths, family.counts)])
            if self._gain(fit, family.name) >= LEAST_Z_TO_GROW:
                self.fit = fit
                taken.add(family.name)
            self.lists.keep_only(self.fit.paths)

    def choose_powers(self) -> None:
        """Drop the second powers, which triple the cost of a step, unless they clearly help."""
        paths = [
            path if path.step.startswith(BANDED) else replace(path, weights=path.weights[:1])
            for path in self.fit.paths
        ]
        if all(
            len(a.weights) == len(b.weights) for a, b in zip(paths, self.fit.paths, strict=True)
        ):
            return
        fit = self._refit(paths)
        if -self._gain(fit, "no second powers") < self._most_z_for_powers:
            self.fit = fit

    def choose_rank(self) -> None:
        """Drop the last bands of the spectra, unless they clearly help."""
        lower_ranks = [r for r in band_edges(self.shape.rank)[:-1] if r >= _LEAST_RANK]
        chosen, shape = self.fit, self.shape
        for rank in reversed(lower_ranks):
            fit = self._refit(_cut_to_rank(chosen.paths, rank))
            if -self._gain(fit, f"rank {rank}") >= self._most_z_to_save:
                break
            chosen, shape = fit, replace(shape, rank=rank)
        self.fit, self.shape = chosen, shape
        self.folds = [fold.reshaped(shape) for fold in self.folds]

    def _hits(self, rankings: Sequence[np.ndarray]) -> np.ndarray:
        lists = zip(self.folds, rankings, strict=True)
        return np.concatenate([fold.questions.hits(found[:, :K]) for fold, found in lists])

    def _metrics(self, rankings: Sequence[np.ndarray]) -> dict[str, float]:
        answers = np.concatenate([np.diff(fold.questions.truth.indptr) for fold in self.folds])
        return ranking_metrics(self._hits(rankings), answers)

    def _refitted(self, rankings: list[np.ndarray]) -> tuple[list[FilterPath], list[np.ndarray]]:
        """The paths and their rankings, after a fit on their own favourites if that is better."""
        paths = self.fit.paths
        lists = self._shortlists([rankings], _SHORTLIST)
        self.lists, self.fit = lists, self._refit(paths, lists)
        refitted = self._best(self.fit.paths, K)
        before, after = self._metrics(rankings), self._metrics(refitted)
        report(f"NDCG {before['ndcg']:.4f}, and fitted again {after['ndcg']:.4f}", verbose=False)
        return (self.fit.paths, refitted) if after["ndcg"] >= before["ndcg"] else (paths, rankings)

    def finish(self) -> Choice:
        """Check the filter on all items, and against popularity."""
        paths, rankings = self.fit.paths, self._best(self.fit.paths, _MAIN_LIST)
        if self.lists.share_of([found[:, :K] for found in rankings]) < _LEAST_SHARE_SHORTLISTED:
            with current_deadline().optional("the last fit", share=0.6):
                paths, rankings = self._refitted(rankings)
        more_hits = self._hits(rankings).sum(axis=1) - self._hits(self.popular).sum(axis=1)
        is_clear = more_hits.sum() > _CLEAR_Z * np.linalg.norm(more_hits)
        scores = {"filter": self._metrics(rankings), "popularity": self._metrics(self.popular)}
        if not any(own["hit"] for own in scores.values()):
            raise NothingToLearnError
        is_ahead = scores["filter"]["ndcg"] > scores["popularity"]["ndcg"]
        if is_ahead and (is_clear or self._beats_popularity_on_other_users()):
            return Choice(self.shape, paths, scores)
        report("No filter beats popularity on held-out edges, so that is used.", self.verbose)
        return Choice(self.shape, self.popularity, scores | {"filter": scores["popularity"]})

    def _beats_popularity_on_other_users(self) -> bool:
        """With few users, a fit can win by chance. So each is scored by a fit to others."""
        lists, users = self.lists, np.unique(self.lists.users)
        if len(users) < _USER_GROUPS:
            return False
        fit = partial(fit_weights, lists, self.fit.paths, self.fit.sharpness)
        lead = lead_on_other_users(lists, fit, lists.parts(self.popularity[0])[:, 0])
        # A few users are predicted from each other's edges, so their errors are not independent.
        return lead > _LEAST_Z_OVER_POPULARITY + _FEW_USERS / len(users)
