"""A graph's files: `graph.json` describes numbered `.npy` and Arrow files, which are mapped."""

from collections.abc import Mapping
from itertools import count
from pathlib import Path

import numpy as np
import pyarrow as pa
from scipy import sparse

from pgl_hin.core.storage import JsonObject, map_array, read_json, write_json
from pgl_hin.graph.building import Parts
from pgl_hin.graph.nodes import Categories, Column, Matrix, Nodes
from pgl_hin.graph.relation import Relation, RelationKey

_CSR_PARTS = ("data", "indices", "indptr")


def write_graph(
    folder: Path, nodes: Mapping[str, Nodes], relations: Mapping[RelationKey, Relation]
) -> None:
    numbers = count()  # users' names never become file names

    def matrix(value: Matrix) -> int | JsonObject:
        if sparse.issparse(value):
            parts = {part: matrix(getattr(value, part)) for part in _CSR_PARTS}
            return parts | {"shape": [int(size) for size in value.shape]}
        np.save(folder / f"graph-{(number := next(numbers))}.npy", value, allow_pickle=False)
        return number

    def categories(value: Categories) -> JsonObject:
        negatives = {} if value.negatives is None else {"negatives": matrix(value.negatives)}
        return {"values": value.values, "matrix": matrix(value.matrix)} | negatives

    def column(value: Column) -> int | JsonObject:
        return categories(value) if isinstance(value, Categories) else matrix(value)

    def strings(group: Nodes) -> int:
        batch = pa.record_batch({"id": group.ids, **group.strings})
        path = folder / f"graph-{(number := next(numbers))}.arrow"
        with path.open("wb") as file, pa.ipc.new_file(file, batch.schema) as writer:
            writer.write_batch(batch)
        return number

    described_nodes = {
        node_type: {
            "strings": strings(group),
            "features": {name: matrix(value) for name, value in group.features.items()},
            "attributes": {name: categories(value) for name, value in group.attributes.items()},
            "labels": group.labels and categories(group.labels),
            "columns": {name: column(value) for name, value in group.columns.items()},
            "feature_names": group.feature_names,
        }
        for node_type, group in nodes.items()
    }
    described_relations = [
        {
            "key": key,
            "matrix": matrix(relation.matrix),
            "symmetry": relation.symmetry,
            "features": {name: matrix(value) for name, value in relation.features.items()},
            "pgl_name": relation.pgl_name,
        }
        for key, relation in relations.items()
    ]
    write_json(folder / "graph.json", {"nodes": described_nodes, "relations": described_relations})


def read_graph(folder: Path) -> Parts:
    def matrix(entry: int | JsonObject) -> Matrix:
        if not isinstance(entry, dict):
            return map_array(folder / f"graph-{entry:d}.npy")
        parts = tuple(matrix(entry[part]) for part in _CSR_PARTS)
        result = sparse.csr_array(parts, shape=tuple(entry["shape"]))
        result.check_format(full_check=True)  # compiled code trusts these indices
        return result

    def categories(entry: JsonObject) -> Categories:
        negatives = matrix(entry["negatives"]) if "negatives" in entry else None
        return Categories(tuple(entry["values"]), matrix(entry["matrix"]), negatives)

    def column(entry: int | JsonObject) -> Column:
        return categories(entry) if isinstance(entry, dict) else matrix(entry)

    described = read_json(folder / "graph.json")
    nodes, relations = {}, {}
    for node_type, entry in described["nodes"].items():
        source = pa.memory_map(str(folder / f"graph-{entry['strings']:d}.arrow"))
        batch = pa.ipc.open_file(source).get_batch(0)
        batch.validate(full=True)
        strings = dict(zip(batch.schema.names, batch.columns, strict=True))
        nodes[node_type] = Nodes(
            strings.pop("id"),
            strings,
            {name: matrix(value) for name, value in entry["features"].items()},
            {name: categories(value) for name, value in entry["attributes"].items()},
            entry["labels"] and categories(entry["labels"]),
            # A graph of format 1 has neither of these.
            {name: column(value) for name, value in entry.get("columns", {}).items()},
            {name: tuple(titles) for name, titles in entry.get("feature_names", {}).items()},
        )
        if not _fits(nodes[node_type]):
            raise ValueError(f"the data of {node_type} does not fit its nodes")
    for entry in described["relations"]:
        src, name, dst = entry["key"]
        features = {key: matrix(value) for key, value in entry["features"].items()}
        relation = Relation(matrix(entry["matrix"]), entry["symmetry"], features, entry["pgl_name"])
        if relation.matrix.shape != (len(nodes[src]), len(nodes[dst])):
            raise ValueError(f"{name} does not fit its nodes")
        relations[src, name, dst] = relation
    return nodes, relations


def _fits(nodes: Nodes) -> bool:
    data = *nodes.features.values(), *nodes.attributes.values(), *nodes.columns.values()
    return all(
        each.matrix.shape == (len(nodes), len(each.values))
        if isinstance(each, Categories)
        else each.shape[0] == len(nodes)
        for each in (*data, *filter(None, [nodes.labels]))
    )
