"""Tunes the weights for histories that are shorter than nearly all users', as visitors' are.

The best weights for a long history cancel much of each other, which leaves mostly noise if it has
one or two items. So some validation users are asked again, with a few of their items each. They
leave the graph first, or an item's vectors would give away the whole taste of its few users.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from pgl_hin.core.log import report
from pgl_hin.models.graph_filter.paths import FilterPath
from pgl_hin.models.graph_filter.scores import history_lengths
from pgl_hin.models.graph_filter.tuning import (
    Choice,
    K,
    Tuner,
    lead_on_other_users,
)
from pgl_hin.models.graph_filter.validation import (
    Fold,
    NothingToLearnError,
    first_queries,
    shortlists_of,
)
from pgl_hin.models.graph_filter.weights import Fit, fit_weights

_LONGEST = 8
_MOST_SHARE_OF_USERS = 0.01  # Where more users are that short, the usual weights suit them better.
_LEAST_Z = 3.0  # The users share their items, so a lead is less sure than it looks.
_MOST_SHARE_LEAVING, _MOST_HISTORIES = 0.2, 3
_QUERIES, _LEAST_USERS, _SHORTLIST = 2000, 30, 128


def with_weights_for_short_histories(choice: Choice, tuner: Tuner) -> Choice:
    """The choice with `short_weights`, if those rank better."""
    paths = choice.paths
    lengths = np.concatenate([_lengths(fold, paths) for fold in tuner.folds])
    if not lengths.any():
        return choice
    longest = min(_LONGEST, int(np.quantile(lengths[lengths > 0], _MOST_SHARE_OF_USERS)) - 1)
    if longest < 1:
        return choice
    random = np.random.default_rng(tuner.folds[0].routes.seed)
    folds = _of_visitors(tuner.folds, paths, longest, random)
    rankings = [
        [fold.best(own, count) for fold in folds]
        for own, count in ((paths, _SHORTLIST), (tuner.untuned, _SHORTLIST), (tuner.popularity, 32))
    ]
    try:
        lists = shortlists_of(folds, rankings, _SHORTLIST)
    except NothingToLearnError:
        return choice
    if len(np.unique(lists.users)) < _LEAST_USERS:
        return choice
    usual = fit_weights(lists, paths, tuner.fit.sharpness, iterations=0)
    # With the same exponents, both kinds of history take one pass over each step together.
    fitted = partial(fit_weights, lists, paths, keep_exponents=True)
    gain = lead_on_other_users(lists, fitted, usual.scores)
    report(f"Weights for up to {longest} items: {gain:+.1f} standard errors", verbose=False)
    if gain < _LEAST_Z:
        return choice
    fit = fitted()
    # Scores of the usual size leave new items their usual share of a list.
    factor = _bar(usual) / _bar(fit)
    paths = [
        replace(path, short_history=longest, short_weights=[factor * w for w in own.weights])
        for path, own in zip(paths, fit.paths, strict=True)
    ]
    return replace(choice, paths=paths)


def _lengths(fold: Fold, paths: Sequence[FilterPath]) -> np.ndarray:
    rows = {path.source: fold.rows(path.source) for path in paths}
    return history_lengths(fold.routes, rows)[fold.questions.queries]


def _of_visitors(
    folds: Sequence[Fold], paths: Sequence[FilterPath], longest: int, random: np.random.Generator
) -> list[Fold]:
    """Few users may leave a graph, so each may be asked with several histories."""
    routes = folds[0].routes
    most = int(np.ceil(_MOST_SHARE_LEAVING * np.count_nonzero(np.diff(routes.seen.indptr))))
    leaving = first_queries([fold.sample(most, random) for fold in folds], _QUERIES, random)
    count = sum(len(fold.questions.queries) for fold in leaving)
    shortened = []
    for fold in leaving:
        is_leaving = np.isin(np.arange(routes.seen.shape[0]), fold.questions.queries)
        others = fold.routes.without_users(is_leaving)
        for _ in range(int(np.clip(round(_QUERIES / count), 1, _MOST_HISTORIES))):
            own = _shortened(fold, paths, longest, random)
            shortened.append(replace(own, routes=others, seen=fold.routes.seen))
    return shortened


def _shortened(
    fold: Fold, paths: Sequence[FilterPath], longest: int, random: np.random.Generator
) -> Fold:
    """Each query keeps a few of its items: the latest if the next are asked for, or else any."""
    routes, queries = fold.routes, fold.questions.queries
    users, items = routes.seen.shape
    wanted, shares = np.zeros(users), np.zeros(users)
    wanted[queries] = np.floor((longest + 1) ** random.random(len(queries)))
    shares[queries] = wanted[queries] / np.maximum(_lengths(fold, paths), 1)
    # An item that is kept in one of a user's behaviours is kept in all.
    of_users, of_items = random.random(users), random.random(items)
    histories = {}
    for name in {path.source for path in paths}.intersection(routes.behaviours):
        edges = fold.rows(name).where(wanted[fold.rows(name).owners] > 0)
        if fold.is_by_time and edges.times is not None:
            # The draws order the edges of one moment.
            order = np.lexsort((of_items[edges.matrix.indices], -edges.times, edges.owners))
            places = np.argsort(order) - edges.matrix.indptr[edges.owners]
            histories[name] = edges.where(places < wanted[edges.owners])
        else:
            draws = (of_users[edges.owners] + of_items[edges.matrix.indices]) % 1
            histories[name] = edges.where(draws < shares[edges.owners])
    fold = replace(fold, histories=histories)
    return fold.asking(np.flatnonzero(_lengths(fold, paths)))


def _bar(fit: Fit) -> float:
    """The typical size of the scores at the top of a list."""
    top = np.sort(fit.scores, axis=1)[:, -K:]
    return float(np.median(np.abs(top[np.isfinite(top)]))) or 1.0
