"""Which paths are worth trying on a graph, and their weights before any tuning."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from pgl_hin.core.errors import unknown
from pgl_hin.features.encoder import TEXT
from pgl_hin.models.graph_filter.building import COSINE_BANDS
from pgl_hin.models.graph_filter.contents import meaning_name
from pgl_hin.models.graph_filter.paths import Family, FilterPath
from pgl_hin.models.graph_filter.routes import BANDED, EVERYONE, POPULARITY, SPECTRAL, Routes
from pgl_hin.models.graph_filter.sources import Emphasis
from pgl_hin.models.graph_filter.steps import LowRank, band_edges

USUAL_POPULARITY, USUAL_ACTIVITY = 0.25, -0.5
"""The exponents that tuning starts from, and leaves only as far as the data asks."""
_SIDE_WEIGHT, _SPECTRUM_WEIGHT, _COSINE_WEIGHT, _POPULARITY_WEIGHT = 0.3, 0.2, 1e-4, 1e-4
_UNTUNED_POPULARITY = 0.1
_REPEATABLE = ("co-occurrence ", "link ", "agreement ", "borrowed ")
_MOST_PAIRS_PER_EDGE, _MOST_PAIRS = 16, 30_000_000


def _paths(
    routes: Routes, source: str, emphases: Sequence[Emphasis], steps: Sequence[str], weight: float
) -> list[FilterPath]:
    paths = []
    for step in steps:
        if step.startswith("spectrum "):
            weights = [weight * _SPECTRUM_WEIGHT] * (len(band_edges(routes.shape.rank)) - 1)
        elif step.startswith("cosine "):
            weights = [weight * _COSINE_WEIGHT] * (len(COSINE_BANDS) - 1)
        elif step.startswith(_REPEATABLE) and source in routes.behaviours:
            weights = [weight, 0.0]
        else:
            weights = [weight]
        paths += [
            FilterPath(
                source,
                step,
                emphasis=emphasis,
                weights=weights,
                activity=USUAL_ACTIVITY,
                popularity={routes.target: USUAL_POPULARITY},
            )
            for emphasis in emphases
        ]
    return paths


def _filters(behaviour: str) -> list[str]:
    return [f"co-occurrence {behaviour}", f"spectrum {behaviour}"]


def _main_family(routes: Routes) -> Family:
    target = routes.target
    steps = [*_filters(target), f"cosine {target}"]
    if routes.same_type:
        steps.append(f"link {target}")
    paths = _paths(routes, target, ("plain", "rare"), steps, 1.0)
    paths += _paths(routes, EVERYONE, ("plain",), [POPULARITY], _POPULARITY_WEIGHT)
    return Family(target, paths)


def _emphasis_families(routes: Routes, name: str, steps: list[str]) -> Iterator[Family]:
    """What a behaviour's weights and times may add."""
    source, needs = routes.sources[name], None if name == routes.target else name
    if source.is_weighted:
        paths = _paths(routes, name, ("weighted",), steps, _SIDE_WEIGHT)
        yield Family(f"{name} weights", paths, (f"{name} weighted",), needs)
    if source.is_timed:
        sequence = f"sequence {name}"
        paths = _paths(routes, name, ("latest", "recent"), [sequence, *steps], _SIDE_WEIGHT)
        paths += _paths(routes, name, ("plain",), [sequence], _SIDE_WEIGHT)
        yield Family(f"{name} times", paths, (f"{name} recent",), needs)


def _other_behaviours(routes: Routes) -> list[str]:
    """The largest first, and without those that only list the pairs of another one again."""
    distinct = {routes.target: routes.sources[routes.target].pattern}
    for name in routes.behaviours[1:]:
        own = routes.sources[name].pattern
        if own.nnz and all(
            own.nnz != other.nnz or (own != other).nnz for other in distinct.values()
        ):
            distinct[name] = own
    return sorted(list(distinct)[1:], key=lambda name: -distinct[name].nnz)


def _behaviour_families(routes: Routes, name: str) -> Iterator[Family]:
    target, (co_occurrence, spectrum) = routes.target, _filters(name)
    # A held-out pair is gone in both directions, so validation could only mislearn reciprocity.
    holds_reverse = name in (f"{target} reversed", f"{target} undirected")
    direct = [] if holds_reverse else [f"direct {name}"]
    links = [f"link {name}", f"link {target}"] if routes.same_type else []
    own_steps = [*direct, *links, co_occurrence, f"co-occurrence {target}"]
    paths = _paths(routes, name, ("plain",), own_steps, _SIDE_WEIGHT)
    paths += _paths(routes, target, ("plain",), [co_occurrence, *links[:1]], _SIDE_WEIGHT)
    yield Family(name, paths, (name,))
    steps = [spectrum, f"cosine {name}"]
    paths = _paths(routes, name, ("rare",), steps, _SIDE_WEIGHT)
    paths += _paths(routes, target, ("rare",), steps, _SIDE_WEIGHT)
    yield Family(f"{name} spectrum", paths, (name,))
    if not holds_reverse:
        yield from _emphasis_families(routes, name, [*direct, co_occurrence])


def _side_families(routes: Routes) -> Iterator[Family]:
    target = routes.target
    yield from _emphasis_families(routes, target, _filters(target))
    # Only in a sparse graph are most pairs seen once, and few enough to be listed.
    pairs = np.square(routes.sources[target].edges.counts, dtype=float).sum()
    if pairs <= min(_MOST_PAIRS_PER_EDGE * routes.seen.nnz, _MOST_PAIRS):
        step = f"agreement {target}"
        yield Family(step, _paths(routes, target, ("plain", "rare"), [step], _SIDE_WEIGHT))
    for name in _other_behaviours(routes):
        yield from _behaviour_families(routes, name)
    for name in {**routes.item_steps, **routes.profile_paths}:
        paths = []
        if name in routes.item_steps:
            steps = [routes.item_steps[name]]
            paths += _paths(routes, target, ("plain", "rare"), steps, _SIDE_WEIGHT)
        for source, step in routes.profile_paths.get(name, []):
            paths += _paths(routes, source, ("plain",), [step], _SIDE_WEIGHT)
        yield Family(name, paths)


def families_of(routes: Routes, ignore: Sequence[str], dot_product: bool) -> list[Family]:
    """The main family, and then the others in the order in which they are tried."""
    families = list(_side_families(routes))
    names = [family.name for family in families]
    if TEXT in routes.graph.nodes[routes.relation[-1]].strings:
        names.append(meaning_name(routes.relation[-1]))  # The texts are not read if it is ignored.
    for name in ignore:
        if name not in names:
            raise unknown("side information", name, names, "ignore")
    ignored = {*ignore, *(f"{name} spectrum" for name in ignore)}
    families = [f for f in families if f.name not in ignored and f.needs not in ignored]
    families.insert(0, _main_family(routes))
    return _low_rank_only(routes, families) if dot_product else families


def families_for_new_items(
    routes: Routes, ignore: Sequence[str], dot_product: bool
) -> list[Family]:
    """The paths that can reach an item without an edge, with those by meaning first."""
    families, target = [], routes.target
    for name in {**routes.item_steps, **routes.profile_paths}:
        paths = []
        if name in routes.item_steps:
            paths += _paths(routes, target, ("rare",), [f"borrowed {name}"], 1.0)
            paths += _paths(routes, target, ("plain", "rare"), [routes.item_steps[name]], 1.0)
        for source, step in routes.profile_paths.get(name, []):
            if not step.startswith("peers "):
                paths += _paths(routes, source, ("plain",), [step], 1.0)
        if paths and name not in ignore:
            families.append(Family(name, [replace(path, items="new") for path in paths]))
    families.sort(key=lambda family: family.name != meaning_name(routes.relation[-1]))
    return _low_rank_only(routes, families) if dot_product else families


def _low_rank_only(routes: Routes, families: Sequence[Family]) -> list[Family]:
    def is_low_rank(path: FilterPath) -> bool:
        if path.step.startswith("shared "):
            return isinstance(routes.step(path.step), LowRank)
        return path.step == POPULARITY or path.step.startswith(BANDED)

    narrowed = (replace(f, paths=list(filter(is_low_rank, f.paths))) for f in families)
    return [family for family in narrowed if family.paths]


def untuned_paths(families: Sequence[Family], dot_product: bool) -> list[FilterPath]:
    """For a graph too small to validate on, where a spectrum would only repeat the history."""
    return [
        replace(
            path, weights=[_UNTUNED_POPULARITY] if path.step == POPULARITY else path.weights[:1]
        )
        for family in families
        for path in family.paths
        if dot_product or not path.step.startswith(SPECTRAL)
    ]
