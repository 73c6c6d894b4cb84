"""PGL's files: `etype2files` and `ntype2files`, dump folders, and the data sets that it bundles."""

import pickle
import re
from collections import defaultdict
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow.compute as pc

from pgl_hin.core.errors import BadInputError, unknown
from pgl_hin.graph import HeteroGraph, pgl_bridge
from pgl_hin.graph.ids import as_text, chained
from pgl_hin.io.dialect import Wanted
from pgl_hin.io.sources import read_tables
from pgl_hin.io.specs import EdgeSource, GraphSource, NodeSource, Preset, Source
from pgl_hin.io.table import Table

BUNDLED = ("pgl_cora", "pgl_citeseer", "pgl_pubmed", "pgl_blogcatalog", "pgl_arxiv")
_NUMPY_NAMES = ("_reconstruct", "ndarray", "dtype", "scalar")


def named_paths(text: str | None, key: str) -> dict[str, list[str]]:
    """Parse `"name:path,name:path"`."""
    paths = defaultdict(list)
    for item in filter(str.strip, (text or "").split(",")):
        name, _, path = (part.strip() for part in item.partition(":"))
        if not name or not path:
            raise BadInputError(f"{key}: {item!r} is not name:path. Join such items with commas.")
        paths[name].append(path)
    return dict(paths)


def typed_files(source: GraphSource, notes: list[str]) -> Preset:
    """Rows `src, dst[, weight]` and `type, id[, slots]`."""
    form: dict[str, Any] = {"encoding": source.encoding, "ragged": True, "ids": "text"}
    members = {}
    files: dict[tuple[str, ...], list[Table]] = {}
    for node_type, paths in named_paths(source.ntype2files, "ntype2files").items():
        if (key := tuple(paths)) not in files:
            spec = Source(path=paths, **form)
            files[key] = read_tables(spec, Wanted([0, 1]))
        members[node_type] = _nodes_of(node_type, files[key])
    edges = []
    for name, paths in named_paths(source.etype2files, "etype2files").items():
        src, *_, dst = parts = name.split("2") if "2" in name else ("", "")
        if not all(parts):
            raise BadInputError(
                f"etype2files: {name!r} must read like p2a or u2click2i. Rename it."
            )
        tables = read_tables(Source(path=paths, **form), Wanted([0, 1]))
        if members:
            src, dst = (_type_of(t, tables, i, members) for i, t in enumerate((src, dst)))
        relation = "2".join([src, *parts[1:-1], dst])
        if relation != name:
            notes.append(f"{name} as {relation}, by the types that ntype2files gives its ids")
        weighted = any(len(table.columns) > 2 and _filled(table, 2) for table in tables)
        columns: dict[str, Any] = {"columns": (0, 1), "weight": 2 if weighted else None}
        edges.append(EdgeSource(src=src, relation=relation, dst=dst, path=tables, **columns))
    nodes = {
        node_type: NodeSource(path=table, id=0, attributes=[*(table.names or [])[1:]], list_sep=" ")
        for node_type, table in members.items()
    }
    return Preset(edges, nodes)


def _filled(table: Table, column: int) -> bool:
    return bool(pc.any(pc.not_equal(table.text(column), "")).as_py())


def _nodes_of(node_type: str, tables: list[Table]) -> Table:
    """The ids of one type, and a column of space-separated values for each feature slot."""
    own = [t.take(np.flatnonzero(np.asarray(pc.equal(t.ids(0), node_type)))) for t in tables]
    if not any(map(len, own)):
        present = pc.unique(tables[0].ids(0))[:20].to_pylist()
        raise unknown("node type", node_type, present, tables[0].source)
    ids = chained([table.ids(1) for table in own])
    slots: defaultdict[str, list[str]] = defaultdict(lambda: [""] * len(ids))
    first = 0
    for table in own:
        for column in range(2, len(table.columns)):
            for row, cell in enumerate(table.text(column).to_pylist(), first):
                for slot, value in re.findall(r"([^\s,:]+):([^\s,]+)", cell or ""):
                    slots[f"slot_{slot}"][row] += f" {value}"
        first += len(table)
    columns = [ids, *map(as_text, slots.values())]
    return Table(own[0].source, ["id", *slots], columns, f"type {node_type}")


def _type_of(stated: str, tables: list[Table], column: int, members: dict[str, Table]) -> str:
    """The type of an edge column. PGL's ids are global, so the node files can check it."""
    ids = chained([table.ids(column) for table in tables])
    for node_type in sorted(members, key=lambda node_type: node_type != stated):
        inside = pc.is_in(ids, members[node_type].columns[0].combine_chunks())
        if pc.any(inside).as_py() if node_type == stated else pc.all(inside).as_py():
            if node_type == stated or stated not in members:
                return node_type
            raise tables[0].error(
                0,
                f"column {column} should hold {stated} ids, but ntype2files lists them as "
                f"{node_type}. Swap the columns or rename the edge type.",
            )
    return stated


class _Inert:
    """Takes the place of NumPy's classes while unpickling, and only remembers their state."""

    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: object) -> None:
        self.state = state


class _NamesOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[_Inert]:
        if module.split(".")[0] == "numpy" and name in _NUMPY_NAMES:
            return _Inert
        raise pickle.UnpicklingError(f"it holds {module}.{name}, not just names")


def _unpickle_names(file: IO[bytes]) -> list[str]:
    """A pickled list or object array of names, read without running any of its code."""
    content = _NamesOnly(file).load()
    items = content.state[-1] if isinstance(content, _Inert) else content
    names = [i.arguments[1].decode("utf-32-le") if isinstance(i, _Inert) else i for i in items]
    if not isinstance(items, list) or not all(isinstance(name, str | int) for name in names):
        raise pickle.UnpicklingError("it holds more than a list of names")
    return [str(name) for name in names]


def _node_types(path: Path) -> np.ndarray:
    with path.open("rb") as file:
        np.lib.format.read_magic(file)
        if np.lib.format.read_array_header_1_0(file)[2].hasobject:
            return np.array(_unpickle_names(file), object)
    return np.asarray(np.load(path))


def read_dump(folder: Path, symmetry: bool) -> HeteroGraph:
    """What `HeterGraph.dump` or `Graph.dump` wrote. PGL itself is not needed."""

    def features(path: Path) -> dict[str, np.ndarray]:
        return {file.stem: np.load(file, mmap_mode="r") for file in sorted(path.glob("*.npy"))}

    try:
        names = [""]
        if typed := (folder / "edge_types.pkl").exists():
            with (folder / "edge_types.pkl").open("rb") as file:
                names = _unpickle_names(file)
        count = np.load(folder / names[0] / "num_nodes.npy").item()
        arrays = pgl_bridge.PglArrays(
            _node_types(folder / "node_types.npy") if typed else np.full(count, "node"),
            features(folder / names[0] / "node_feat"),
            {
                n: (np.load(folder / n / "edges.npy"), features(folder / n / "edge_feat"))
                for n in names
            },
        )
    except (
        OSError,
        ValueError,
        EOFError,
        LookupError,
        TypeError,
        AttributeError,
        pickle.PickleError,
    ) as error:
        raise BadInputError(
            f"{folder} is not a readable PGL dump: {error}. Dump it again."
        ) from error
    return HeteroGraph(*pgl_bridge.from_arrays(arrays, symmetry, "weight"))


def bundled(name: str, symmetry: bool) -> HeteroGraph:
    """A data set that ships inside PGL, with PGL's node numbers and without added self-loops."""
    dataset = pgl_bridge.import_pgl().dataset
    if name == "pgl_arxiv":  # PGL's class holds back half of the edges, so read its file
        path = Path(dataset.get_default_data_dir("arXiv")) / "ca-AstroPh.txt"
        (table,) = read_tables(Source(path=path), Wanted([0, 1]))
        return HeteroGraph.from_edges({("node", "node"): table.columns}, symmetry=symmetry)
    plain = {"symmetry_edges": False, "self_loop": False}
    if name == "pgl_blogcatalog":
        data = dataset.BlogCatalogDataset(**plain)
        nodes, labels = np.nonzero(data.graph.node_feat.pop("group_id"))
    else:
        kind = name.removeprefix("pgl_")
        data = (
            dataset.CoraDataset(**plain)
            if kind == "cora"
            else dataset.CitationDataset(kind, **plain)
        )
        nodes, labels = np.arange(len(data.y)), data.y
    graph = HeteroGraph.from_pgl(data.graph, symmetry=symmetry)
    graph.set_labels("node", nodes, labels)
    return graph
