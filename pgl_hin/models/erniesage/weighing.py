"""Chooses the weights of ERNIESage's link score on the validation pairs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from pgl_hin.core.runtime import map_tasks, serial_blas, slices
from pgl_hin.models.erniesage.blend import BLOCKS, POPULARITY, Blend, QueryPart, Weights
from pgl_hin.training.link_pairs import LinkPairs

_MOST_CANDIDATES, _MOST_WITHHELD_PAIRS = 10_000, 1000
_RIVALS, _DENSE_TOP, _PAIRS_PER_TASK = 72, 8, 128
_ROUNDS, _ITERATIONS = 2, 25
# The order among new destinations matters too, however rarely one of them leads a list. It counts
# for this share of what the validation pairs do.
_AMONG_NEW = 0.5
# A rival that scores 0.01 more than the answer counts as most of one place.
_SHARPNESS = 100.0
# An answer gains 1 / sqrt(offset + rank), in units of the gain at a typical rank. The offset keeps
# a few lucky pairs from deciding the weights.
_RANK_OFFSET, _TYPICAL_RANK = 10.0, 50.0
# Weights are pulled towards the usual ones as hard as by so many pairs, and by a share of all.
_PRIOR_PAIRS, _PRIOR_SHARE = 0.2, 3e-4
_SOLE_POPULARITY, _STANDARD_ERRORS = 0.05, 2
# No part drops out altogether, since new destinations may need what known ones do not.
_LEAST_WEIGHT, _LOG_SCALE_BOUNDS = 0.02, (-3.0, 5.0)
# Where many destinations have one edge, a few times as many have none simply because they are
# unwanted. Any others without an edge are taken to be new, up to a share of the known ones.
_UNWANTED_PER_SINGLE, _MOST_NEW_SHARE = 3, 0.25


class _Comparisons(NamedTuple):
    """Each validation pair's answer (column 0), and rivals that stand for all other candidates."""

    parts: np.ndarray
    """Pairs by columns by parts of the score, before their weights."""
    is_new: np.ndarray
    """Pairs by columns."""
    counts: np.ndarray
    """Pairs by rivals: how many candidates each stands for."""


def fit_weights(
    blend: Blend, pairs: LinkPairs, popularity: float | None, seed: int, threads: int | None
) -> Weights:
    """The weights that rank the validation pairs highest.

    Parameters
    ----------
    blend
        Of the training edges, with the usual weights.
    pairs
        Their `withheld` pairs show how new destinations compare with known ones.
    popularity
        The weight of popularity, if it is given.
    seed, threads
        The seed draws the samples.
    """
    random = np.random.default_rng(seed)
    withheld = random.permutation(pairs.withheld)[:_MOST_WITHHELD_PAIRS]
    everyone = _Contest(blend, pairs, np.arange(len(blend.items)), random)
    contests = [(everyone, pairs.valid, 1.0)]
    if len(withheld):
        worth = _worth_of_withheld(blend, pairs) * len(pairs.withheld) / len(withheld)
        among_new = _Contest(blend, pairs, np.flatnonzero(blend.is_new), random)
        contests.append((everyone, withheld, worth))
        contests.append((among_new, withheld, _AMONG_NEW * len(pairs.valid) / len(withheld)))
    # A score is a mean over sources, so the pairs of the busy ones count less.
    damping = (1 + np.diff(blend.edges.indptr)) ** -0.5
    importance = np.concatenate([each * damping[asked[:, 0]] for _, asked, each in contests])
    importance = (importance / importance.sum()).astype(np.float32)
    # Where nothing but popularity matters, few pairs could not pull the usual weights that far.
    popular = Weights(dict.fromkeys(blend.weights.parts, 0.0) | {POPULARITY: _SOLE_POPULARITY})
    weights = blend.weights
    for _ in range(_ROUNDS):
        found = _joined(
            [contest.compare(asked, weights, threads) for contest, asked, _ in contests]
        )
        loss = _RankLoss(found, importance, everyone.blocks)
        trials = [loss.minimised(weights, usual, popularity) for usual in (blend.weights, popular)]
        weights = min(trials, key=lambda trial: trial[0])[1]
    if popularity is None and weights is trials[-1][1]:
        # The other parts can always be fitted to the luck of a few pairs.
        plain = loss.with_popularity_alone(weights)
        return weights if loss.clearly_prefers(weights, plain) else plain
    return weights


def _worth_of_withheld(blend: Blend, pairs: LinkPairs) -> float:
    """What a withheld pair counts for, beside a validation pair.

    All edges of a withheld destination are held out, and only a small share of any other's. The
    withheld ones also stand in for those that the graph has no edge for because they are new.
    """
    held_share = len(pairs.valid) / (len(pairs.valid) + blend.edges.nnz)
    counts = np.bincount(blend.edges.indices, minlength=len(blend.items))
    withheld = len(np.unique(pairs.withheld[:, 1]))
    unexplained = np.sum(counts == 0) - withheld - _UNWANTED_PER_SINGLE * np.sum(counts == 1)
    newcomers = np.clip(unexplained, 0, _MOST_NEW_SHARE * np.count_nonzero(counts))
    return float(held_share * (1 + newcomers / withheld))


def _joined(pieces: Sequence[_Comparisons]) -> _Comparisons:
    return _Comparisons(*map(np.concatenate, zip(*pieces, strict=True)))


class _Contest:
    """Sets answers against some destinations, or against a sample that stands for them."""

    def __init__(
        self, blend: Blend, pairs: LinkPairs, destinations: np.ndarray, random: np.random.Generator
    ) -> None:
        self._blend, self._pairs = blend, pairs
        self._candidates = np.sort(random.permutation(destinations)[:_MOST_CANDIDATES])
        self._items = blend.items[self._candidates]
        self._new_items = self._items[blend.is_new[self._candidates]]
        stands_for = len(destinations) / len(self._candidates)
        # The best candidates are all rivals, and ever fewer of the worse ones.
        bounds = np.geomspace(_DENSE_TOP, len(self._candidates) + _DENSE_TOP, _RIVALS + 1)
        bounds = bounds.round().astype(int) - _DENSE_TOP
        self._ranks, self._counts = (
            (bounds[:-1] + bounds[1:] - 1) // 2,
            np.diff(bounds) * stands_for,
        )
        parts = blend.query_parts(blend.askers(np.zeros(1, int)))
        self.blocks = {part.name: part.block for part in parts} | {POPULARITY: BLOCKS[0]}
        """The block of each part, in the order of `_Comparisons.parts`."""

    def compare(self, asked: np.ndarray, weights: Weights, threads: int | None) -> _Comparisons:
        """The rivals of each pair are chosen by their ranks under these weights."""
        tasks = slices(len(asked), _PAIRS_PER_TASK)
        with serial_blas():
            return _joined(
                map_tasks(lambda part: self._compare(asked[part], weights), tasks, threads)
            )

    def _compare(self, asked: np.ndarray, weights: Weights) -> _Comparisons:
        blend, (sources, answers) = self._blend, asked.T
        parts = list(blend.query_parts(blend.askers(sources)))
        scores = self._scores(parts, weights)
        scores[self._pairs.linked(sources, self._candidates).nonzero()] = -np.inf
        scores[self._candidates == answers[:, None]] = -np.inf
        places = np.argsort(-scores, axis=1)[:, self._ranks]
        counts = self._counts * np.isfinite(np.take_along_axis(scores, places, axis=1))
        rows = np.column_stack([answers, self._candidates[places]])
        queries = np.zeros((len(asked), blend.items.shape[1], len(parts) + 1), np.float32)
        for number, (_, block, vectors) in enumerate(parts):
            queries[:, blend.columns[block], number][:, : vectors.shape[1]] = vectors
        values = np.stack(
            [blend.items[own] @ query for own, query in zip(rows, queries, strict=True)]
        )
        values[:, :, -1] = blend.popularity[rows]
        return _Comparisons(values, blend.is_new[rows], counts.astype(np.float32))

    def _scores(self, parts: list[QueryPart], weights: Weights) -> np.ndarray:
        blend, is_new = self._blend, self._blend.is_new[self._candidates]
        queries = blend.weighted_sum(parts, weights)
        scores: np.ndarray = queries @ self._items.T
        for block, scale in weights.new_scales.items():
            queries[:, blend.columns[block]] *= scale
        scores[:, is_new] = queries @ self._new_items.T + weights.new_bias
        scores += weights.parts[POPULARITY] * blend.popularity[self._candidates]
        return scores


class _RankLoss:
    """What the answers lose by their smoothed ranks, as a function of the weights.

    Its argument has the weight of each part, the log of each block's scale, and the bias. Weights
    and the bias are in units that make their effects about equally large.
    """

    def __init__(
        self, comparisons: _Comparisons, importance: np.ndarray, blocks: dict[str, str]
    ) -> None:
        parts, is_new = comparisons.parts, comparisons.is_new[:, :, None]
        self._names, self._counts, self._importance = list(blocks), comparisons.counts, importance
        self._block_of = np.array([BLOCKS.index(block) for block in blocks.values()])
        spreads = (parts - parts[:, :1]).std(axis=(0, 1))
        self._units = 1 / (_SHARPNESS * np.maximum(spreads, 0.01))
        parts = parts * (_SHARPNESS * self._units).astype(np.float32)
        terms = np.concatenate([parts * ~is_new, parts * is_new, is_new], axis=2)
        self._leads = (terms[:, 1:] - terms[:, :1]).reshape(-1, terms.shape[2])
        self._stiffness = np.empty(len(blocks) + len(BLOCKS) + 1)
        for some, those in ((slice(len(blocks)), ~is_new), (slice(len(blocks), None), is_new)):
            shares = importance[those[:, 0, 0]]
            # This is the share of those pairs in the loss, divided by their effective number.
            per_pair = (shares**2).sum() / shares.sum() if len(shares) else 1.0
            self._stiffness[some] = _PRIOR_PAIRS * per_pair + _PRIOR_SHARE * shares.sum()

    def _packed(self, weights: Weights) -> np.ndarray:
        parts = np.array([weights.parts[name] for name in self._names]) / self._units
        scales = np.log([weights.new_scales[block] for block in BLOCKS])
        return np.r_[parts, scales, _SHARPNESS * weights.new_bias]

    def _unpacked(self, packed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weight of each part, and its scale for a new destination."""
        count = len(self._names)
        return packed[:count], np.exp(packed[count:-1])[self._block_of]

    def _ranked(self, packed: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """How far each rival counts as ahead of its answer, and each answer's rank and gain."""
        weights, scales = self._unpacked(packed)
        coefficients = np.r_[weights, weights * scales, packed[-1]].astype(np.float32)
        ahead = expit(self._leads @ coefficients).reshape(self._counts.shape)
        ranks = _RANK_OFFSET + (self._counts * ahead).sum(axis=1)
        return ahead, ranks, 2 * np.sqrt(_TYPICAL_RANK / ranks)

    def with_popularity_alone(self, weights: Weights) -> Weights:
        """The other parts get their least weights, and so only settle ties."""
        least = dict(zip(self._names[:-1], (_LEAST_WEIGHT * self._units).tolist(), strict=False))
        return replace(weights, parts=weights.parts | least)

    def clearly_prefers(self, one: Weights, other: Weights) -> bool:
        """Whether the answers gain more under one set of weights than chance would explain."""
        leads = self._ranked(self._packed(one))[-1] - self._ranked(self._packed(other))[-1]
        mean = self._importance @ leads
        return bool(mean > _STANDARD_ERRORS * np.linalg.norm(self._importance * (leads - mean)))

    def __call__(self, packed: np.ndarray, usual: np.ndarray) -> tuple[float, np.ndarray]:
        count, (weights, scales) = len(self._names), self._unpacked(packed)
        ahead, ranks, gains = self._ranked(packed)
        slopes = (
            self._counts * ahead * (1 - ahead) * (self._importance * gains / (2 * ranks))[:, None]
        )
        by_term = slopes.ravel() @ self._leads
        of_known, of_new = by_term[:count], by_term[count:-1] * scales
        by_scale = np.bincount(self._block_of, of_new * weights, len(BLOCKS))
        away = packed - usual
        loss = self._stiffness @ away**2 - self._importance @ gains.astype(float)
        gradient = np.r_[of_known + of_new, by_scale, by_term[-1]] + 2 * self._stiffness * away
        return float(loss), gradient

    def minimised(
        self, start: Weights, usual: Weights, popularity: float | None
    ) -> tuple[float, Weights]:
        """The least loss and its weights, which are pulled towards `usual`."""
        count, centre = len(self._names), self._packed(usual)
        bounds: list[tuple[float | None, float | None]] = [(_LEAST_WEIGHT, None)] * count
        if popularity is not None:
            bounds[-1] = (popularity / self._units[-1],) * 2
        bounds += [*[_LOG_SCALE_BOUNDS] * len(BLOCKS), (None, None)]
        # Terms that few pairs bear on have small gradients, so they take larger steps.
        stretch = np.sqrt(self._stiffness.max() / self._stiffness)

        def stretched(point: np.ndarray) -> tuple[float, np.ndarray]:
            loss, gradient = self(point * stretch, centre)
            return loss, gradient * stretch

        limits = [
            tuple(None if end is None else end / each for end in ends)
            for ends, each in zip(bounds, stretch, strict=True)
        ]
        options = {"maxiter": _ITERATIONS}
        first = self._packed(start) / stretch
        result = minimize(stretched, first, jac=True, bounds=limits, options=options)
        found = result.x * stretch
        parts = dict(zip(self._names, (found[:count] * self._units).tolist(), strict=True))
        scales = dict(zip(BLOCKS, np.exp(found[count:-1]).tolist(), strict=True))
        return result.fun, Weights(start.parts | parts, scales, float(found[-1] / _SHARPNESS))
