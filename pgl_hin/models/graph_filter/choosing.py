"""The stages of the tuning, in their order, and each one's share of the time until a deadline."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from pgl_hin.core.deadline import current_deadline, now
from pgl_hin.core.log import report
from pgl_hin.evaluation.hiding import Target
from pgl_hin.models.graph_filter.families import families_for_new_items, families_of, untuned_paths
from pgl_hin.models.graph_filter.new_items import with_paths_for_new_items
from pgl_hin.models.graph_filter.paths import Family
from pgl_hin.models.graph_filter.routes import Routes
from pgl_hin.models.graph_filter.short_histories import with_weights_for_short_histories
from pgl_hin.models.graph_filter.tuning import Choice, K, Tuner
from pgl_hin.models.graph_filter.validation import NothingToLearnError, Split, make_folds

_LEAST_EDGES_TO_TUNE, _LEAST_USERS_TO_TUNE = 200, 8
_SPECTRA_PER_FIT = 2.0  # The fit on all edges takes about as long as so many decompositions.
_HOW = {"random": "at random", "time": "by time", "both": "by time and at random"}


@dataclass(frozen=True)
class Wishes:
    """What the keywords of `GraphFilter` say about the tuning."""

    free: Sequence[str]
    """The fields of the `Shape` that are to be chosen."""
    ignore: Sequence[str]
    dot_product: bool
    validation: Literal["auto", "random", "time"]
    keep: list[str]


def choose(routes: Routes, wishes: Wishes, verbose: bool) -> Choice:
    """The best filter that can be found, and then fitted, before the current deadline."""
    families = families_of(routes, wishes.ignore, wishes.dot_product)
    users = np.count_nonzero(np.diff(routes.seen.indptr) > 1)
    try:
        if routes.seen.nnz < _LEAST_EDGES_TO_TUNE or users < _LEAST_USERS_TO_TUNE:
            raise NothingToLearnError
        choice = _tuned(routes, families, wishes, verbose)
    except NothingToLearnError:
        report("There are too few edges to tune on, so the weights are fixed.", verbose)
        return Choice(routes.shape, untuned_paths(families, wishes.dot_product), {})
    shape, labels = choice.shape, dict.fromkeys(path.label for path in choice.paths)
    text = (
        f"Chose user_norm {shape.user_norm}, item_norm {shape.item_norm}, rank {shape.rank} "
        f"and the paths {', '.join(labels)}."
    )
    if "filter" in choice.scores:
        ours, popular = (choice.scores[name]["recall"] for name in ("filter", "popularity"))
        text += f" Validation recall@{K} is {ours:.3f}, and {popular:.3f} by popularity."
    report(text, verbose)
    return choice


def _split(routes: Routes, validation: Literal["auto", "random", "time"]) -> Split:
    target = routes.sources[routes.target]
    all_have_times = target.edges.times is not None and np.isfinite(target.edges.times).all()
    is_timed = all_have_times and target.is_timed
    if is_timed and Target(routes.graph, routes.relation).is_funnel:
        return "time"
    if validation != "auto":
        return validation
    return "both" if is_timed else "random"


def _tuned(routes: Routes, families: Sequence[Family], wishes: Wishes, verbose: bool) -> Choice:
    main, *others = families
    split, tuner = _split(routes, wishes.validation), None
    report(f"Tuning on training edges held out {_HOW[split]}", verbose)
    folds, started = make_folds(routes, split, wishes.keep), now()
    folds[0].routes.spectrum(routes.target)
    decomposing = now() - started
    deadline = current_deadline().earlier_by(_SPECTRA_PER_FIT * decomposing)
    with deadline.optional("the weights"):
        tuner = Tuner(folds, main, verbose)
    del folds  # The tuner may move on to other spectra.
    if tuner is None:
        return Choice(routes.shape, main.paths, {})

    for_new_items = families_for_new_items(routes, wishes.ignore, wishes.dot_product)
    with deadline.optional("the norms", share=0.2 if others else 0.6):
        tuner.choose_powers()
        current_deadline().earlier_by(decomposing).check()  # Not even one trial would end.
        tuner.choose_norms([name for name in wishes.free if name != "rank"])
    with deadline.optional("the side information", share=0.6):
        tuner.choose_families(others)
    with deadline.optional("the rank", share=0.3):
        tuner.choose_powers()
        if "rank" in wishes.free:
            tuner.choose_rank()
    choice = Choice(tuner.shape, tuner.fit.paths, {})
    with deadline.optional("the check on all items"):
        choice = tuner.finish()
    with deadline.optional("short histories", share=0.3 if for_new_items else 1):
        choice = with_weights_for_short_histories(choice, tuner)
    with deadline.optional("new items"):
        return with_paths_for_new_items(choice, tuner.folds, for_new_items)
    return choice
