"""What `infer` prints, as batches of rows."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from pgl_hin.base import Clusterer, Labeller
from pgl_hin.base.search import Search
from pgl_hin.graph.ids import TEXT, as_text
from pgl_hin.graph.nodes import Nodes

Batches = Iterator[pa.RecordBatch]
_CELLS_PER_BATCH = 1 << 18


def as_nodes(texts: Sequence[str]) -> Nodes:
    return Nodes(pa.array(texts, TEXT))


def _parts(rows: np.ndarray, cells_each: int) -> list[np.ndarray]:
    size = max(1, _CELLS_PER_BATCH // max(cells_each, 1))
    return np.split(rows, range(size, len(rows), size))


def _described(nodes: Nodes, rows: np.ndarray, id_title: str, name_title: str) -> dict[str, Any]:
    named = {name_title: nodes.strings["name"].take(rows)} if "name" in nodes.strings else {}
    return {id_title: nodes.ids.take(rows)} | named


def _rounded(numbers: np.ndarray) -> np.ndarray:
    """To the seven digits that a float32 has, however small it is."""
    numbers = numbers.astype(float)
    scale = 10 ** (6 - np.floor(np.log10(np.abs(numbers).clip(1e-16, 1e6))))
    return np.asarray((numbers * scale).round() / scale)


def ranked(
    search: Search,
    asking: Nodes,
    answering: Nodes,
    rows: np.ndarray,
    k: int,
    explain: Callable[[int, int], str] | None = None,
) -> Batches:
    for part in _parts(rows, k):
        found, scores = search.best(part, k)
        askers, ranks = np.nonzero(found >= 0)
        pairs = part[askers], found[askers, ranks]
        columns = _described(asking, pairs[0], "query", "query_name") | {"rank": ranks + 1}
        columns |= _described(answering, pairs[1], "id", "name")
        columns["score"] = _rounded(scores[askers, ranks])
        if explain:
            columns["because"] = pa.array(map(explain, *pairs), TEXT)
        yield pa.record_batch(columns)


def _label_columns(model: Labeller, chances: np.ndarray, every_class: bool) -> dict[str, Any]:
    given = model.labels_for(chances)
    if getattr(model, "multi_label_", False):
        columns = {"label": pa.array(map("|".join, given), TEXT)}
    else:
        names = as_text(pa.array(given, mask=~chances.any(axis=1))).combine_chunks()
        columns = {"label": names, "probability": _rounded(chances.max(axis=1))}
    classes = getattr(model, "classes_", range(chances.shape[1])) if every_class else []
    return columns | {f"p({name})": _rounded(chances[:, i]) for i, name in enumerate(classes)}


def labels(model: Labeller, node_type: str, rows: np.ndarray, every_class: bool) -> Batches:
    chances = model.probabilities(node_type)
    for part in _parts(rows, chances.shape[1]):
        columns = _described(model.graph_.nodes[node_type], part, "id", "name")
        yield pa.record_batch(columns | _label_columns(model, chances[part], every_class))


def text_labels(model: Labeller, texts: Any, chances: np.ndarray, every_class: bool) -> Batches:
    yield pa.record_batch(
        {"text": as_nodes(texts).ids} | _label_columns(model, chances, every_class)
    )


def top_nodes(model: Clusterer, node_types: Sequence[str], k: int) -> Batches:
    tables, names = [], model.labels_for(np.eye(model.probabilities(node_types[0]).shape[1]))
    for node_type in node_types:
        found, scores = model.top_rows(node_type, k)
        (clusters, ranks), nodes = np.nonzero(found >= 0), model.graph_.nodes[node_type]
        rows, kinds = found[clusters, ranks], pa.array([node_type] * len(ranks), TEXT)
        columns = {
            "cluster": as_text(names[clusters]) if names.dtype == object else clusters,
            "type": kinds,
            "rank": ranks + 1,
        }
        columns |= {"id": nodes.ids.take(rows), "name": nodes.names().take(rows)}
        tables.append(pa.table(columns | {"score": _rounded(scores[clusters, ranks])}))
    yield from pa.concat_tables(tables).sort_by("cluster").combine_chunks().to_batches()
