"""Tunes the paths to items that have no edge, on items whose edges are all held out.

Held-out edges mostly lead to items that have other edges, so they say little about new ones. Here
the weights are first fitted to rank new items among themselves. They are then scaled so that a new
item enters a list where it is as likely to be a hit as the known item that it pushes out.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pgl_hin.core.log import report
from pgl_hin.evaluation.ranking import Questions, ranking_metrics
from pgl_hin.models.graph_filter.paths import Family, FilterPath
from pgl_hin.models.graph_filter.tuning import LEAST_Z_TO_GROW, Choice, K, at_rest, z_score
from pgl_hin.models.graph_filter.validation import (
    Fold,
    NothingToLearnError,
    Shortlists,
    first_queries,
    merged_lists,
)
from pgl_hin.models.graph_filter.weights import USUAL_SHARPNESS, Fit, fit_weights

_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.2, 3000
_QUERIES = 3000
_SHORTLIST = 192
_LEAST_PLACES_PER_LIST = 0.2


def with_paths_for_new_items(
    choice: Choice, folds: Sequence[Fold], families: Sequence[Family]
) -> Choice:
    """The choice with paths of their own for new items, if any of the families can rank those."""
    if not families:
        return choice
    random = np.random.default_rng(folds[0].routes.seed)
    known_folds = first_queries(folds, _QUERIES, random)
    new_folds = [_without_some_items(fold, random) for fold in known_folds]
    try:
        paths = _ranking_new_items(new_folds, families)
    except NothingToLearnError:
        return choice
    found = [fold.ranked(paths, K) for fold in new_folds]
    factor = _fair_factor(choice.paths, known_folds, new_folds, found)
    for_known = [replace(path, items="known") for path in choice.paths]
    for_new = [
        replace(path, weights=[factor * weight for weight in path.weights], popularity={})
        for path in paths
    ]
    scores = choice.scores | {"new items": _metrics(new_folds, [items for items, _ in found])}
    return Choice(choice.shape, for_known + for_new, scores)


def _without_some_items(fold: Fold, random: np.random.Generator) -> Fold:
    """The same queries, whose answers are now their edges to some items that have lost them all."""
    routes, queries = fold.routes, fold.questions.queries
    known = np.flatnonzero(routes.sources[routes.target].degrees)
    held = np.zeros(routes.seen.shape[1], bool)
    count = min(int(np.ceil(_HELD_OUT_SHARE * len(known))), _MOST_HELD_OUT)
    held[random.choice(known, count, replace=False)] = True
    truth = routes.seen[queries].astype(bool)
    truth.data &= held[truth.indices]
    truth.eliminate_zeros()
    return Fold(routes.without_items(held), Questions(queries, truth))


def _ranking_new_items(folds: Sequence[Fold], families: Sequence[Family]) -> list[FilterPath]:
    leads = [replace(family.paths[0], weights=[1.0]) for family in families]
    candidates = []
    for fold in folds:
        length = min(_SHORTLIST, np.count_nonzero(fold.routes.is_new))
        candidates.append(merged_lists([fold.best([lead], length) for lead in leads], _SHORTLIST))
    lists = Shortlists(folds, candidates)
    best: Fit = fit_weights(lists, at_rest(leads[:1], ()), USUAL_SHARPNESS, iterations=0)
    paths: list[FilterPath] = []
    for family in families:
        fit = fit_weights(lists, [*paths, *at_rest(family.paths, ())], best.sharpness)
        gain = z_score(fit, best, lists.users)
        report(f"{family.name}, for new items: {gain:+.1f} standard errors", verbose=False)
        if gain >= LEAST_Z_TO_GROW:
            best, paths = fit, fit.paths
        lists.keep_only(paths)
    if not paths:
        raise NothingToLearnError
    return paths


def _fair_factor(
    known_paths: Sequence[FilterPath],
    known_folds: Sequence[Fold],
    new_folds: Sequence[Fold],
    found: Sequence[tuple[np.ndarray, np.ndarray]],
) -> float:
    """The factor for the new items' scores that gains the most hits in lists of `K`."""
    ratios, gains = [], []
    for known, new, (items, scores) in zip(known_folds, new_folds, found, strict=True):
        rivals, bars = known.ranked(known_paths, 3 * K // 2)
        rivals = rivals[:, (rivals >= 0).any(axis=0)]
        depth = 2 * rivals.shape[1] // 3
        bars = bars[:, depth - 1 : depth]
        usable = (bars > 0) & (scores > 0)
        ratios.append(scores[usable] / np.broadcast_to(bars, scores.shape)[usable])
        pushed_out = known.questions.hits(rivals)[:, depth // 2 :].mean()
        gains.append(_worth(known) * new.questions.hits(items)[usable] - pushed_out)
    order = np.argsort(-np.concatenate(ratios))
    if not len(order):
        return 1.0
    least = int(_LEAST_PLACES_PER_LIST * sum(len(fold.questions.queries) for fold in new_folds))
    places = min(max(int(np.concatenate(gains)[order].cumsum().argmax()), least), len(order) - 1)
    return float(1 / np.concatenate(ratios)[order[places]])


def _worth(fold: Fold) -> float:
    """What an edge of a held-out item counts for, beside an edge that the fold has held out.

    A new item is expected to draw as many edges as a known one, or more if the fold's own do.
    """
    routes, truth = fold.routes, fold.questions.truth
    share = truth.nnz / max(
        routes.sources[routes.target].edges.counts[fold.questions.queries].sum(), 1
    )
    answers = np.bincount(truth.indices, minlength=truth.shape[1])
    if not routes.is_new.any() or not answers[~routes.is_new].any():
        return float(share)
    return float(share * max(1, answers[routes.is_new].mean() / answers[~routes.is_new].mean()))


def _metrics(folds: Sequence[Fold], found: Sequence[np.ndarray]) -> dict[str, float]:
    hits = [fold.questions.hits(items) for fold, items in zip(folds, found, strict=True)]
    answers = np.concatenate([np.diff(fold.questions.truth.indptr) for fold in folds])
    return ranking_metrics(np.concatenate(hits)[answers > 0], answers[answers > 0])
