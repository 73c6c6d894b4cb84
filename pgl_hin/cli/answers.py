"""What `infer` prints, as batches of rows."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa

from pgl_hin.base import Clusterer, Labeller
from pgl_hin.core.log import report
from pgl_hin.core.runtime import slices
from pgl_hin.graph.ids import TEXT, as_text
from pgl_hin.graph.nodes import Nodes
from pgl_hin.serving.ranking import Ranking

Batches = Iterator[pa.RecordBatch]
Columns = dict[str, pa.Array | np.ndarray]
_CELLS_PER_BATCH = 1 << 18
_MOST_NAMED = 5


def as_nodes(texts: Sequence[str]) -> Nodes:
    return Nodes(pa.array(texts, TEXT))


def as_asked(nodes: Nodes, rows: np.ndarray, typed: pa.Array | None = None) -> Nodes:
    """The nodes in some rows. Row -1 is an unknown query, whose id is what was `typed`."""
    places = pa.array(rows, mask=rows < 0)
    ids = nodes.ids.take(places)
    names = {key: column.take(places) for key, column in nodes.strings.items() if key == "name"}
    return Nodes(ids if typed is None else ids.fill_null(typed), names)


def _parts(rows: np.ndarray, cells_each: int) -> list[np.ndarray]:
    size = max(1, _CELLS_PER_BATCH // max(cells_each, 1))
    return np.split(rows, range(size, len(rows), size))


def _described(nodes: Nodes, rows: np.ndarray, id_title: str, name_title: str) -> Columns:
    """The nodes' ids, and their names if the type has any."""
    columns = {id_title: nodes.ids.take(rows)}
    if "name" in nodes.strings:
        columns[name_title] = nodes.strings["name"].take(rows)
    return columns


def _rounded(numbers: np.ndarray) -> np.ndarray:
    """To the seven digits that a float32 has, however small it is."""
    numbers = numbers.astype(float)
    scale = 10 ** (6 - np.floor(np.log10(np.abs(numbers).clip(1e-16, 1e6))))
    return np.asarray((numbers * scale).round() / scale)


def ranked(
    ask: Callable[[slice], Ranking],
    asking: Nodes,
    answering: Nodes,
    k: int,
    explain: Callable[[int, int], str] | None = None,
    flag_fallbacks: bool = False,
) -> Batches:
    """`ask` answers some of `asking`. `explain` takes a query's position and an answer's row."""
    skipped: dict[str, None] = {}
    for part in slices(len(asking), max(1, _CELLS_PER_BATCH // k)) or [slice(0, 0)]:
        ranking = ask(part)
        askers, ranks = np.nonzero(ranking.rows >= 0)
        queries, rows = part.start + askers, ranking.rows[askers, ranks]
        columns = _described(asking, queries, "query", "query_name") | {"rank": ranks + 1}
        columns |= _described(answering, rows, "id", "name")
        columns["score"] = _rounded(ranking.scores[askers, ranks])
        if explain:
            columns["because"] = pa.array(map(explain, queries.tolist(), rows.tolist()), TEXT)
        if flag_fallbacks:
            columns["fallback"] = ranking.fallback[askers]
        skipped |= dict.fromkeys(chain(*ranking.skipped[:1]))  # All queries have the same ones.
        yield pa.record_batch(columns)
    if skipped:
        some = ", ".join(map(repr, list(skipped)[:_MOST_NAMED]))
        report(f"Skipped {len(skipped):,} unknown item(s), such as {some}.")


def pairs(
    users: list[str], items: list[str], scores: np.ndarray, reasons: list[str | None] | None
) -> Batches:
    """A pair without a finite score gets an empty cell."""
    columns = {"query": pa.array(users, TEXT), "id": pa.array(items, TEXT)}
    missing = ~np.isfinite(scores)
    columns["score"] = pa.array(_rounded(np.where(missing, 0, scores)), mask=missing)
    if reasons is not None:
        columns["because"] = pa.array(reasons, TEXT)
    yield pa.record_batch(columns)


def _label_columns(model: Labeller, probabilities: np.ndarray, every_class: bool) -> Columns:
    given = model.labels_for(probabilities)
    if getattr(model, "multi_label_", False):
        columns = {"label": pa.array(map("|".join, given), TEXT)}
    else:
        names = as_text(pa.array(given, mask=~probabilities.any(axis=1))).combine_chunks()
        columns = {"label": names, "probability": _rounded(probabilities.max(axis=1))}
    if every_class:
        classes = getattr(model, "classes_", range(probabilities.shape[1]))
        for number, name in enumerate(classes):
            columns[f"p({name})"] = _rounded(probabilities[:, number])
    return columns


def labels(model: Labeller, node_type: str, rows: np.ndarray, every_class: bool) -> Batches:
    probabilities = model.probabilities(node_type)
    for part in _parts(rows, probabilities.shape[1]):
        columns = _described(model.graph_.nodes[node_type], part, "id", "name")
        yield pa.record_batch(columns | _label_columns(model, probabilities[part], every_class))


def text_labels(
    model: Labeller, texts: Sequence[str], probabilities: np.ndarray, every_class: bool
) -> Batches:
    yield pa.record_batch(
        {"text": as_nodes(texts).ids} | _label_columns(model, probabilities, every_class)
    )


def top_nodes(model: Clusterer, node_types: Sequence[str], k: int) -> Batches:
    # A node that lies wholly in one cluster gets that cluster's name as its label.
    cluster_count = model.probabilities(node_types[0]).shape[1]
    names = model.labels_for(np.eye(cluster_count))
    tables = []
    for node_type in node_types:
        found, scores = model.top_rows(node_type, k)
        clusters, ranks = np.nonzero(found >= 0)
        nodes, rows = model.graph_.nodes[node_type], found[clusters, ranks]
        columns = {
            "cluster": as_text(names[clusters]) if names.dtype == object else clusters,
            "type": pa.array([node_type] * len(ranks), TEXT),
            "rank": ranks + 1,
        }
        columns |= {"id": nodes.ids.take(rows), "name": nodes.names().take(rows)}
        tables.append(pa.table(columns | {"score": _rounded(scores[clusters, ranks])}))
    yield from pa.concat_tables(tables).sort_by("cluster").combine_chunks().to_batches()
