"""The node classification sets of the Heterogeneous Graph Benchmark (Lv et al., KDD 2021)."""

import json
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from scipy import sparse

from pgl_hin.core.errors import BadInputError, InputError
from pgl_hin.core.storage import JsonObject
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.ids import TEXT
from pgl_hin.graph.nodes import SPLIT, Matrix
from pgl_hin.graph.relation import Relation, RelationKey, relation_key
from pgl_hin.io.specs import GraphSource
from pgl_hin.io.text import for_arrow_threads

_Folder = Path | zipfile.Path
_ROWS_PER_BLOCK = 500
_VALID_SHARE = 0.2


def read_hgb(path: Path, source: GraphSource) -> HeteroGraph:
    """A data set's folder or zip file. `split` seeds the choice of the validation labels."""
    if not (source.split or "0").isdecimal():
        raise BadInputError(f"graph.split: hgb takes a number as its seed, not {source.split!r}.")
    try:
        if path.is_dir():
            return _read(path, source)
        with zipfile.ZipFile(path) as archive:
            top = zipfile.Path(archive)
            folders = (top, *(entry for entry in top.iterdir() if entry.is_dir()))
            return _read(next((f for f in folders if (f / "node.dat").exists()), top), source)
    except InputError:
        raise
    except (OSError, ValueError, LookupError, zipfile.BadZipFile) as error:
        raise BadInputError(
            f"{path} is no readable HGB data set ({error!r:.200}). It must hold info.dat, "
            "node.dat, link.dat and label.dat."
        ) from error


def _read(folder: _Folder, source: GraphSource) -> HeteroGraph:
    info = json.loads((folder / "info.dat").read_bytes())
    types = info["node.dat"]["node type"]
    rows = defaultdict(list)
    for cells in _rows(folder / "node.dat"):
        rows[types[cells[2]]].append(cells)
    ids = {node_type: [cells[0] for cells in group] for node_type, group in rows.items()}
    edges = _edges(folder / "link.dat", info["link.dat"]["link type"], types)
    graph = HeteroGraph.from_edges(edges, nodes=ids, symmetry=source.symmetry)
    if source.symmetry:
        _drop_mirrors(graph)
    for node_type, group in rows.items():
        # An ACM paper's name is its title and abstract, in quotes.
        is_text = node_type == "paper"
        names = [(cells[1].strip("' ") if is_text else cells[1]) or None for cells in group]
        if any(names):
            graph.set_names(node_type, ids[node_type], names)
        if any(names) and is_text:
            graph.set_text(node_type, ids[node_type], names)
        if len(group[0]) > 3:
            graph.set_features(node_type, ids[node_type], _features([row[3] for row in group]))
    for number, classes in info["label.dat"]["node type"].items():
        _add_labels(graph, folder, number, types[number], classes, int(source.split or 0))
    return graph


def _rows(path: _Folder) -> Iterator[list[str]]:
    with path.open(encoding="utf-8") as file:
        yield from (line.rstrip().split("\t") for line in file if line.strip())


def _features(cells: list[str]) -> Matrix:
    """Most are bags of words, so they are parsed in blocks and kept sparse."""
    blocks = []
    for first in range(0, len(cells), _ROWS_PER_BLOCK):
        lists = pc.split_pattern(pa.array(cells[first : first + _ROWS_PER_BLOCK], TEXT), ",")
        if len(pc.unique(lists.value_lengths())) > 1:
            raise ValueError("the nodes of one type differ in their number of features")
        values = np.asarray(lists.flatten().cast(pa.float32()))
        blocks.append(sparse.csr_array(values.reshape(len(lists), -1)))
    matrix = sparse.csr_array(sparse.vstack(blocks))
    return matrix.toarray() if 2 * matrix.nnz > np.prod(matrix.shape) else matrix


def _edges(path: _Folder, kinds: JsonObject, types: dict[str, str]) -> Mapping[RelationKey, object]:
    columns = {"src": TEXT, "dst": TEXT, "kind": TEXT, "weight": pa.float64()}
    links = pyarrow.csv.read_csv(
        for_arrow_threads(path.read_bytes()),
        pyarrow.csv.ReadOptions(column_names=list(columns)),
        pyarrow.csv.ParseOptions(delimiter="\t"),
        pyarrow.csv.ConvertOptions(column_types=columns),
    )
    if not set(pc.unique(links["kind"]).to_pylist()) <= kinds.keys():
        raise ValueError("link.dat has a link type that info.dat lacks")
    edges = {}
    for number, kind in kinds.items():
        src, dst = types[str(kind["start"])], types[str(kind["end"])]
        words = kind["meaning"].split("-")  # Such as "paper-author" or "paper-cite-paper".
        key = relation_key((src, words[1], dst) if len(words) == 3 else (src, dst))
        if key in edges:
            key = (src, f"{key[1]}_{number}", dst)
        own = links.filter(pc.equal(links["kind"], number))
        weights = np.asarray(own["weight"])
        edges[key] = (own["src"], own["dst"], None if np.all(weights == 1) else weights)
    return edges


def _drop_mirrors(graph: HeteroGraph) -> None:
    """HGB lists both directions as link types. A relation here is followed both ways already."""
    kept: dict[RelationKey, Relation] = {}
    for key, relation in graph.relations.items():
        opposite = (other for k, other in kept.items() if (k[2], k[0]) == (key[0], key[2]))
        if all((other.backward != relation.forward).nnz for other in opposite):
            kept[key] = relation
    graph.relations = kept


def _add_labels(
    graph: HeteroGraph,
    folder: _Folder,
    number: str,
    node_type: str,
    classes: Mapping[str, str],
    seed: int,
) -> None:
    for name in ("label.dat", "label.dat.test"):
        if name == "label.dat.test" and not (folder / name).exists():
            continue
        rows = [cells for cells in _rows(folder / name) if cells[2] == number and len(cells) > 3]
        ids = [cells[0] for cells in rows]
        graph.set_labels(node_type, ids, [[classes[c] for c in row[3].split(",")] for row in rows])
        parts = np.full(len(ids), "train" if name == "label.dat" else "test", object)
        if name == "label.dat":
            order = np.random.default_rng(seed).permutation(len(ids))
            parts[order[: int(_VALID_SHARE * len(ids))]] = "valid"
        graph.set_attribute(node_type, ids, parts, SPLIT)
