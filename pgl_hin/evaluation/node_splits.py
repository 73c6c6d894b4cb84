"""Decides which labels are for training, which for validation, and which for the test."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from pgl_hin.base.labeller import (
    TEST,
    TRAIN,
    UNUSED,
    VALID,
    Classifier,
    GivenLabels,
    Known,
    NodeSplit,
)
from pgl_hin.core.errors import BadInputError, unknown
from pgl_hin.graph import GraphLike, HeteroGraph, as_graph
from pgl_hin.graph.nodes import ROLES, SPLIT, Categories

_SPELLINGS = dict(zip(ROLES, (TRAIN, VALID, TEST), strict=True))
_SPELLINGS |= {"training": TRAIN, "val": VALID, "validation": VALID, "dev": VALID}
_CHOOSING_SHARE, _LEAST_CHOOSING, _MOST_CHOOSING = 0.2, 50, 5000
_COMPARING_SHARES = 0.2, 0.5
_FOLDS, _ENOUGH_TO_TUNE = 5, 200


def split_for(model: Classifier, graph: GraphLike, labels: GivenLabels | None = None) -> NodeSplit:
    """The split that a classifier's settings ask for. See `split_nodes`."""
    return split_nodes(
        graph,
        labels,
        node_type=model.node_type,
        valid_ratio=model.valid_ratio,
        test_ratio=model.test_ratio,
        seed=model.seed,
        every_type=model.learns_every_type,
    )


def split_nodes(
    graph: GraphLike,
    labels: GivenLabels | None = None,
    *,
    node_type: str | None = None,
    valid_ratio: float = 0.1,
    test_ratio: float = 0.0,
    seed: int = 0,
    every_type: bool = False,
) -> NodeSplit:
    """Give each labelled node a role, and find the classes among the training labels.

    Parameters
    ----------
    graph
        A `HeteroGraph`, a PGL graph or a NetworkX graph. It is not changed.
    labels
        `{type: {id: label or list of labels}}`; by default, the graph's own.
    node_type
        The type to learn from. Needed where several have labels, unless `every_type` is set.
    valid_ratio, test_ratio, seed
        As for `node_roles`.
    every_type
        Without `node_type`, take the labels of all types.

    Returns
    -------
    NodeSplit

    Examples
    --------
    >>> g = HeteroGraph.from_edges({("user", "item"): (range(10), range(10))})
    >>> split = split_nodes(g, {"user": {n: n % 2 for n in range(10)}}, test_ratio=0.2)
    >>> split.classes, int((split.roles["user"] == TEST).sum())
    (['0', '1'], 2)
    """
    graph = as_graph(graph).copy()
    offered = _set_labels(graph, labels) or graph.node_types
    truths = {t: truth for t in offered if (truth := graph.labels(t)) is not None}
    targets = _target_types(list(truths), node_type, every_type)
    roles = {t: np.zeros(len(nodes), np.int8) for t, nodes in graph.nodes.items()}
    classes: set[str] = set()
    multi_label = False
    for target in targets:
        roles[target] = node_roles(graph, target, valid_ratio, test_ratio, seed)
        truth = truths[target]
        shown = truth.take(roles[target] == TRAIN)
        classes |= {truth.values[column] for column in np.unique(shown.matrix.indices)}
        multi_label |= shown.is_multi
    if len(classes) < 2:
        raise BadInputError(
            f"The training labels have {len(classes)} class(es), and two are needed. Add "
            "labels to the training split, or lower test_ratio."
        )
    return NodeSplit(graph, targets, roles, sorted(classes), multi_label)


def node_roles(
    graph: HeteroGraph,
    node_type: str,
    valid_ratio: float = 0.0,
    test_ratio: float = 0.0,
    seed: int = 0,
) -> np.ndarray:
    """Each node's role: TRAIN, VALID or TEST, and UNUSED for one without a label.

    The type's `split` attribute stands where it has one. Otherwise `test_ratio` of each class is
    drawn for the test. Where that leaves no validation part, `valid_ratio` of each class's
    training labels becomes one. Every class keeps at least one training label.
    """
    if (truth := graph.labels(node_type)) is None:
        raise BadInputError(f"No {node_type} has a label. Add graph.labels.{node_type}.")
    roles = given_roles(graph, node_type)
    if roles is None:
        roles = np.where(truth.known, TRAIN, UNUSED).astype(np.int8)
    else:
        roles *= truth.known
        test_ratio = 0.0
        if (roles == VALID).any():
            return roles
    classes = shuffled_classes(truth, np.flatnonzero(roles == TRAIN), seed)
    sizes = np.array([len(members) for members in classes])
    for members, used in zip(classes, _outside_the_test(sizes, test_ratio), strict=True):
        trained = max(1, round(used * (1 - valid_ratio)))
        roles[members[used:]] = TEST
        roles[members[trained:used]] = VALID
    return roles


def _outside_the_test(sizes: np.ndarray, ratio: float) -> list[int]:
    """How many labels each class keeps when `ratio` of them are drawn for the test.

    Classes whose share rounds to nothing take turns to give one, or none of them would be scored.
    """
    kept = np.maximum(1, np.round(sizes * (1 - ratio)))
    is_small = (kept == sizes) & (sizes > 1)
    owed = np.round(np.cumsum(sizes * ratio * is_small))
    return [int(count) for count in kept - np.diff(owed, prepend=0)]


def scored_rows(roles: np.ndarray, truth: Categories) -> tuple[np.ndarray, str]:
    """The nodes that a reported score comes from, and the name of that part.

    They are the test nodes or, without any, the labelled nodes that have no role. Validation nodes
    never are, because they have chosen an epoch or a setting.
    """
    if len(rows := np.flatnonzero((roles == TEST) & truth.known)):
        return rows, "test"
    return np.flatnonzero((roles == UNUSED) & truth.known), "unseen"


def tuning_folds(train: Known, valid: Known, seed: int) -> list[tuple[Known, Known]]:
    """Pairs of labels to fit on and labels to check on, for a method that is cheap to fit again.

    A validation part of 200 nodes serves as it is. A smaller one joins the training labels, and
    fifths of those are held out in turn until 200 nodes have been checked.
    """
    if len(valid.rows) >= _ENOUGH_TO_TUNE:
        return [(train, valid)]
    rows, labels = np.append(train.rows, valid.rows), np.vstack([train.labels, valid.labels])
    shuffled = np.random.default_rng(seed).permutation(len(rows))
    order = shuffled[np.argsort(labels[shuffled].argmax(axis=1), kind="stable")]
    folds, checked = [], 0
    for fold in range(min(_FOLDS, len(rows)) if len(rows) > 1 else 0):
        held, fit = order[fold::_FOLDS], np.delete(order, np.s_[fold::_FOLDS])
        folds.append((Known(rows[fit], labels[fit]), Known(rows[held], labels[held])))
        if (checked := checked + len(held)) >= _ENOUGH_TO_TUNE:
            break
    return folds


def labels_for_comparing(
    graph: HeteroGraph, test_ratio: float, models_validate: bool, seed: int
) -> HeteroGraph:
    """A copy on which models can be compared and one chosen, without a look at the test labels.

    The test labels are erased, and validation nodes take the test's role. Where no validation part
    is given, a fifth of the training labels becomes one; up to half, where that has under 200.

    Parameters
    ----------
    graph
        The graph, with or without `split` attributes.
    test_ratio, seed
        Those of the classifier that will be scored in the end, so that its test nodes are erased.
    models_validate
        Whether a model chooses its own epoch or settings. It then keeps half of a given validation
        part for that, and is compared on the other half.
    """
    graph = graph.copy()
    for node_type, nodes in graph.nodes.items():
        if (truth := nodes.labels) is None:
            continue
        given = node_roles(graph, node_type)
        share = np.clip(_ENOUGH_TO_TUNE / max((given == TRAIN).sum(), 1), *_COMPARING_SHARES)
        roles = node_roles(graph, node_type, share, test_ratio, seed)
        roles[roles == TEST] = UNUSED
        valid = np.concatenate(shuffled_classes(truth, np.flatnonzero(roles == VALID), seed))
        is_shared = models_validate and (given == VALID).any()
        roles[valid[::2] if is_shared else valid] = TEST

        used = np.flatnonzero(roles)
        labels = truth.take(used).placed(used, len(nodes))
        split = Categories.from_pairs(
            used, np.array(ROLES, object)[roles[used] - TRAIN], len(nodes)
        )
        attributes = nodes.attributes | {SPLIT: split}
        graph.nodes[node_type] = replace(nodes, labels=labels, attributes=attributes)
    return graph


def choosing_rows(graph: HeteroGraph, node_type: str, seed: int) -> np.ndarray:
    """The labelled nodes that may steer an unsupervised model, as they do for `meta_path: auto`.

    They come from the given training split. Without one they are a fifth of the labels, and the
    others remain for the scores.
    """
    if (truth := graph.labels(node_type)) is None:
        return np.empty(0, int)
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(truth.known))
    if (roles := given_roles(graph, node_type)) is not None:
        return np.asarray(rows[roles[rows] == TRAIN][:_MOST_CHOOSING])
    count = max(_CHOOSING_SHARE * len(rows), min(_LEAST_CHOOSING, len(rows) / 2))
    return rows[: min(_MOST_CHOOSING, round(count))]


def shuffled_classes(truth: Categories, rows: np.ndarray, seed: int) -> list[np.ndarray]:
    """These labelled rows in random order, grouped by each one's first label, or by having none."""
    rows = np.random.default_rng(seed).permutation(rows)
    has_label = np.diff(truth.matrix.indptr)[rows] > 0
    first_labels = np.full(len(rows), len(truth.values))
    first_labels[has_label] = truth.matrix.indices[truth.matrix.indptr[rows[has_label]]]
    grouped = rows[np.argsort(first_labels, kind="stable")]
    return np.split(grouped, np.cumsum(np.bincount(first_labels))[:-1])


def given_roles(graph: HeteroGraph, node_type: str) -> np.ndarray | None:
    """The roles that the type's `split` attribute gives, or None if it has none."""
    if (split := graph.attributes(node_type).get(SPLIT)) is None:
        return None
    if split.is_multi:
        row = int(np.diff(split.matrix.indptr).argmax())
        both = " and ".join(split.values[c] for c in split.matrix[[row]].indices)
        raise BadInputError(
            f"The splits overlap: {node_type} {graph.nodes[node_type].ids[row].as_py()!r} is in "
            f"{both}. Keep each node in one."
        )
    for value in split.values:
        if value.lower() not in _SPELLINGS:
            raise unknown("split", value, ROLES, node_type)
    codes = np.array([_SPELLINGS[value.lower()] for value in split.values], np.int8)
    return np.asarray(split.matrix @ codes, np.int8)


def _target_types(labelled: list[str], node_type: str | None, every_type: bool) -> list[str]:
    if not labelled:
        raise BadInputError("A classifier needs labels. Add graph.labels, or pass labels= to fit.")
    if node_type is not None:
        if node_type not in labelled:
            raise unknown("labelled node type", node_type, labelled, "node_type")
        return [node_type]
    if len(labelled) > 1 and not every_type:
        raise BadInputError(f"{', '.join(labelled)} all have labels. Choose one as node_type.")
    return labelled


def _set_labels(graph: HeteroGraph, labels: GivenLabels | None) -> list[str]:
    """Replace the graph's labels of the given types, and return those types."""
    if labels is None:
        return []
    if not isinstance(labels, Mapping) or not all(hasattr(v, "items") for v in labels.values()):
        raise BadInputError(
            'Give labels as {node type: {id: label}}, such as {"author": {7: "DB"}}.'
        )
    for node_type, given in labels.items():
        graph.num_nodes(node_type)
        graph.nodes[node_type] = replace(graph.nodes[node_type], labels=None)
        pairs = dict(given.items())
        if any(isinstance(v, list | np.ndarray) and len(set(v)) < len(v) for v in pairs.values()):
            raise BadInputError(
                "A node lists a label twice. Give its labels' names, not a 0/1 row."
            )
        graph.set_labels(node_type, list(pairs), list(pairs.values()))
    return list(labels)
