"""The fitted parts of a PathClassifier, how they are fitted, and how they label a graph."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pgl_hin.base.labeller import Known
from pgl_hin.core.runtime import require_memory, slices
from pgl_hin.features.paths import Blocks, Propagator
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.nodes import scattered
from pgl_hin.models.path_classifier.correction import Correction, fit_correction
from pgl_hin.models.path_classifier.ridge import Regression, regress
from pgl_hin.models.path_classifier.views import IDENTITY
from pgl_hin.models.path_classifier.votes import VIEW, Ballot, Voter, round_trips, voters_of
from pgl_hin.models.path_classifier.weighing import calibrate, weigh

_FOLDS, _FOLDS_WITH_MANY_LABELS, _MANY_LABELS = 10, 5, 3000
_CELLS_PER_PASS = 1 << 24  # of nodes by folds by classes
_CORRECTED_VOTERS, _CORRECTED_STEPS = 6, 8
_MOST_CONTEXT_COLUMNS, _MOST_CATEGORY_COLUMNS = 320, 64


@dataclass
class Predictor:
    """Everything that was learnt, apart from the feature encoders."""

    voters: list[Voter]
    coefficients: list[np.ndarray]
    """For each view, its columns by the classes."""
    view_means: np.ndarray
    class_shares: np.ndarray
    weights: np.ndarray
    biases: np.ndarray
    scaling: np.ndarray
    offsets: np.ndarray
    correction: Correction | None

    def logits(self, propagator: Propagator, blocks: Blocks, train: Known) -> np.ndarray:
        """For every node, with all training labels visible."""
        ballot = Ballot(propagator, blocks, self.voters, train, self.class_shares)
        parts = ballot.view_scores(self.coefficients), self.view_means, ballot.has_views()
        scores = ((own - mean) * has_view for own, mean, has_view in zip(*parts, strict=True))
        logits = np.tile(self.biases, (propagator.count, 1))
        wanted, kept = _corrected_voters(self.voters), {}
        for voter, votes in ballot.votes(scores, np.ones((len(train.rows), 1), bool)):
            logits += self.weights[voter] * votes[:, 0]
            if self.correction and voter in wanted:
                kept[voter] = votes[:, 0]
        logits = logits @ self.scaling + self.offsets
        if self.correction:
            context = _context(propagator, blocks, self.voters)
            logits += self.correction([logits, *(kept[voter] for voter in wanted), *context])
        return logits

    def moved(self, old: HeteroGraph, propagator: Propagator) -> "Predictor":
        """For an updated graph, in which the coefficients of identities follow their nodes."""
        coefficients = list(self.coefficients)
        for number, view in enumerate(voter for voter in self.voters if voter.kind == VIEW):
            if view.source == IDENTITY:
                node_type = propagator.end(view.path)
                nodes = propagator.graph.nodes[node_type]
                rows = nodes.rows_of(old.nodes[node_type])
                known = coefficients[number][rows >= 0]
                coefficients[number] = scattered(known, rows[rows >= 0], len(nodes))
        return replace(self, coefficients=coefficients)


@dataclass
class Fitted:
    predictor: Predictor
    held_out_logits: np.ndarray
    """Of the training nodes and then the validation nodes, each without its own label."""
    importances: np.ndarray
    """Each voter's share in the variance of the weighed votes."""


def fit_predictor(
    propagator: Propagator, blocks: Blocks, train: Known, valid: Known, multi_label: bool, seed: int
) -> Fitted:
    """Each fold hides some training labels, and the votes on their nodes teach the weights."""
    folds = _stratified_folds(train.labels, seed)
    # A last fold hides nothing. It judges the validation nodes, and is the one that is kept.
    visible = folds[:, None] != np.arange(folds.max() + 2)
    regression = regress(propagator, blocks, train, valid, visible, seed)
    trips = round_trips(propagator, [view.path for view in regression.views])
    voters = voters_of(regression.views, trips)
    class_shares = train.labels.mean(axis=0).astype(np.float32)
    ballot = Ballot(propagator, blocks, voters, train, class_shares)

    rows, labels = np.append(train.rows, valid.rows), np.vstack([train.labels, valid.labels])
    folds = np.append(folds, np.full(len(valid.rows), visible.shape[1] - 1))
    votes, coefficients, view_means = _held_out_votes(ballot, regression, visible, rows, folds)
    # Hiding the only label of a class would teach that the votes are always wrong.
    telling = ~(labels & (train.labels.sum(axis=0) == 1)).any(axis=1) | multi_label
    telling[len(train.rows) :] = valid.labels.any(axis=1) | multi_label
    examples = slice(None) if telling.all() else telling
    weights, biases = weigh(votes[examples], labels[examples], voters, class_shares, multi_label)
    logits = votes @ weights + biases
    importances = _importances(votes, weights, logits, voters, multi_label)
    scaling, offsets = calibrate(logits[examples], labels[examples], multi_label)
    logits = logits @ scaling + offsets

    inputs = [logits.copy(), *(votes[:, :, voter] for voter in _corrected_voters(voters))]
    inputs += [columns[rows] for columns in _context(propagator, blocks, voters)]
    own, others = slice(len(train.rows)), slice(len(train.rows), None)
    correction, held_out = fit_correction(
        [part[own] for part in inputs],
        logits[own],
        train.labels,
        multi_label,
        seed,
        propagator.threads,
    )
    logits[own] += held_out
    if correction:
        logits[others] += correction([part[others] for part in inputs])
    predictor = Predictor(
        voters,
        coefficients,
        view_means,
        class_shares,
        weights,
        biases,
        scaling,
        offsets,
        correction,
    )
    return Fitted(predictor, logits, importances)


def _stratified_folds(labels: np.ndarray, seed: int) -> np.ndarray:
    count = _FOLDS if len(labels) < _MANY_LABELS else _FOLDS_WITH_MANY_LABELS
    order = np.lexsort((np.random.default_rng(seed).random(len(labels)), labels.argmax(axis=1)))
    return np.argsort(order) % count


def _held_out_votes(
    ballot: Ballot, regression: Regression, visible: np.ndarray, rows: np.ndarray, folds: np.ndarray
) -> tuple[np.ndarray, list[np.ndarray], np.ndarray]:
    """The votes on each row in its own fold; and the last fold's coefficients and views' means."""
    propagator, classes = ballot.propagator, len(ballot.class_shares)
    require_memory(
        8 * len(rows) * classes * len(ballot.voters),
        f"The votes of {len(ballot.voters)} paths on {len(rows):,} labels in {classes:,} classes",
        "Merge the rare classes, or train on fewer labels.",
    )
    votes = np.empty((len(rows), classes, len(ballot.voters)), np.float32)
    learnt_from = visible[np.searchsorted(ballot.train.rows, regression.rows)]
    shares = (learnt_from / learnt_from.sum(axis=0)).astype(np.float32)
    view_means = np.empty((len(regression.views), visible.shape[1], classes), np.float32)
    has_views = list(ballot.has_views())

    def centred(view_scores: Iterator[np.ndarray], part: slice) -> Iterator[np.ndarray]:
        for means, scores, has_view in zip(view_means, view_scores, has_views, strict=True):
            scores = scores.reshape(propagator.count, -1, classes)
            means[part] = np.einsum("nf,nfc->fc", shares[:, part], scores[regression.rows])
            yield (scores - means[part]) * has_view[:, None]

    per_pass = max(1, _CELLS_PER_PASS // (propagator.graph.num_nodes() * classes))
    for part in slices(visible.shape[1], per_pass):
        coefficients = regression.coefficients(propagator, ballot.blocks, part)
        own = np.flatnonzero((folds >= part.start) & (folds < part.stop))
        scores = centred(ballot.view_scores(coefficients), part)
        for voter, cast in ballot.votes(scores, visible[:, part]):
            votes[own, :, voter] = cast[rows[own], folds[own] - part.start]
    return votes, [each[:, -classes:].copy() for each in coefficients], view_means[:, -1]


def _importances(
    votes: np.ndarray,
    weights: np.ndarray,
    logits: np.ndarray,
    voters: Sequence[Voter],
    multi_label: bool,
) -> np.ndarray:
    """The regression's share goes to its views, of which it is the sum."""
    varying = logits - logits.mean(axis=0)
    if not multi_label:
        varying -= varying.mean(axis=1, keepdims=True)
    direct = weights + weights[0] * np.array([voter.kind == VIEW for voter in voters])
    direct[0] = 0
    shares = (direct * (varying.ravel() @ votes.reshape(-1, len(voters)))).clip(0)
    return np.asarray(shares / max(shares.sum(), 1e-30))


def _corrected_voters(voters: Sequence[Voter]) -> list[int]:
    """The regression, the diffusion and the shortest round trips."""
    return [n for n, voter in enumerate(voters) if voter.kind != VIEW][:_CORRECTED_VOTERS]


def _context(propagator: Propagator, blocks: Blocks, voters: Sequence[Voter]) -> list[np.ndarray]:
    """What the correction reads beside the votes: degrees, and the node's and its neighbours' data.

    The relations that the views found useful come first, and wide data is left out.
    """
    useful = [voter.path[:1] for voter in voters if voter.path]
    first_hops = list(dict.fromkeys([*useful, *propagator.onward(())]))[:_CORRECTED_STEPS]
    degrees = [np.diff(propagator.matrix(number).indptr) for (number,) in first_hops]
    context = [np.log1p(each, dtype=np.float32)[:, None] for each in degrees]
    room = _MOST_CONTEXT_COLUMNS
    for path in [(), *first_hops]:
        for data in blocks[propagator.end(path)].values():
            is_dense = isinstance(data, np.ndarray)
            if data.shape[1] <= (room if is_dense else min(room, _MOST_CATEGORY_COLUMNS)):
                dense = data if isinstance(data, np.ndarray) else data.toarray()
                context.append(propagator.pull(path, dense))
                room -= data.shape[1]
    return context
