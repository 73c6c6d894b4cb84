"""Scores and reasons for askers who bring a history or a search, and for known sources."""

from dataclasses import dataclass

import numpy as np

from pgl_hin.base.scores import Factors, Scores
from pgl_hin.base.visitors import Part, Reasons, Visitors
from pgl_hin.models.erniesage.blend import BEHAVIOUR, POPULARITY, TEXT, Askers, Blend, ones_of

# The asker's favourite item gains this share of what the search's best match has over the mean.
_PERSONAL_SHARE = 0.25
_PATHS = {TEXT: "similar text", BEHAVIOUR: "similar behaviour"}


def askers_of(blend: Blend, visitors: Visitors) -> Askers:
    """A known source keeps its own vectors, and its edges join the history that it brings."""
    history = visitors.main.after(blend.edges, visitors.users).matrix(None)
    # One who has only viewed items, say, is better served by those than by nothing.
    has_none = np.diff(history.indptr)[:, None] == 0
    for other in visitors.others.values():
        if other.node_type == visitors.main.node_type:
            history = history + other.matrix(None) * has_none
    return blend.askers(visitors.users, ones_of(history))


@dataclass
class PersonalSearch:
    """A search's cosines, among which the asker's history only settles the close calls."""

    search: Factors
    taste: Factors
    eligible: np.ndarray

    def terms(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        matches, tastes = self.search.block(rows), self.taste.block(rows)
        # An asker about whom nothing is known has no taste, and not that of the crowd.
        tastes[~self.taste.queries(rows).any(axis=1)] = 0
        tastes -= tastes.mean(axis=1, keepdims=True)
        real = np.nan_to_num(matches[:, self.eligible], neginf=0)
        reach = _PERSONAL_SHARE * (real.max(axis=1) - real.mean(axis=1))
        return matches, tastes * (reach / np.maximum(tastes.max(axis=1), 1e-12))[:, None]

    def block(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(np.add(*self.terms(rows)))


def search_scores(blend: Blend, searches: np.ndarray, askers: Askers) -> Scores:
    """`searches` has each asker's text in the form of the destinations' own."""
    search, queries = blend.by_text.asked_by(searches), blend.queries(askers)
    if not queries.any():
        return search
    return PersonalSearch(search, blend.factors.asked_by(queries), search.eligible)


def search_reasons(scores: Scores, item: int) -> Reasons:
    """The parts of the first asker's score in `search_scores`."""
    first = np.array([0])
    terms = scores.terms(first) if isinstance(scores, PersonalSearch) else [scores.block(first)]
    named = zip(("text", "history"), terms, strict=False)
    return Reasons([Part(name, float(term[0, item])) for name, term in named], additive=True)


def link_reasons(blend: Blend, asker: Askers, item: int, node_type: str) -> Reasons:
    """The parts of one asker's link score. `node_type` is that of the destinations."""
    own, of_history = blend.shares(asker, item)
    own[POPULARITY] = blend.weights.parts[POPULARITY] * float(blend.popularity[item])
    own["being new"] = blend.weights.new_bias * bool(blend.is_new[item])
    parts = [Part(name, score) for name, score in own.items()]
    for block, scores in of_history.items():
        for row, score in zip(asker.history.indices.tolist(), scores.tolist(), strict=True):
            parts.append(Part(_PATHS[block], score, node_type, row))
    return Reasons([part for part in parts if part.score], additive=True)
