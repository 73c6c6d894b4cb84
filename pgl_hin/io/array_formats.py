"""Graphs whose nodes are row numbers: OGB's node-property folders, HeCo's, and npz files."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pyarrow as pa
import pyarrow.csv
from numpy.lib.npyio import NpzFile
from scipy import sparse

from pgl_hin.core.errors import BadInputError, InputError, unknown
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.ids import MAX_NODES, as_text
from pgl_hin.graph.nodes import ROLES, SPLIT, Categories, Matrix, Nodes, as_features
from pgl_hin.graph.relation import Relation, relation_key
from pgl_hin.io.dialect import Wanted
from pgl_hin.io.sources import read_tables
from pgl_hin.io.specs import GraphSource, Source

_ONE_TYPE = "node"


def numbered_nodes(
    count: int,
    where: object,
    features: Matrix | None = None,
    labels: np.ndarray | None = None,
    split: Mapping[str, np.ndarray] | None = None,
    class_names: np.ndarray | None = None,
) -> Nodes:
    """`labels` has a class per node (NaN or negative for none), or a 0/1 column per class."""
    if not 0 <= count <= MAX_NODES:
        raise BadInputError(f"{where} has {count:,} nodes, and a graph holds {MAX_NODES:,}.")
    for name, rows in (("feature", features), ("label", labels)):
        if rows is not None and rows.shape[0] != count:
            raise BadInputError(
                f"{where}: {rows.shape[0]:,} {name} rows for {count:,} nodes. Give one each."
            )
    nodes = Nodes(as_text(np.arange(count)).combine_chunks())
    if features is not None:
        nodes = replace(nodes, features={"feat": as_features(features, str(where))})
    if labels is not None:
        nodes = replace(nodes, labels=_categories(labels.reshape(count, -1), class_names))
    if split:
        rows = _within(np.concatenate(list(split.values())), count, where)
        parts = np.repeat(list(split), [len(each) for each in split.values()])
        nodes = replace(nodes, attributes={SPLIT: Categories.from_pairs(rows, parts, count)})
    return nodes


def _categories(labels: np.ndarray, class_names: np.ndarray | None) -> Categories:
    known = (labels >= 0).any(axis=1) if labels.dtype.kind in "iuf" else np.ones(len(labels), bool)
    if labels.shape[1] > 1:
        rows, classes = np.nonzero(labels == 1)
    else:
        rows, classes = np.flatnonzero(known), labels[known, 0]
    names = classes if class_names is None else class_names[classes.astype(int)]
    categories = Categories.from_pairs(rows, names, len(labels))
    # Among several 0/1 tasks, a row of zeros is an answer. In one-hot rows it is a gap.
    return categories.with_known(known) if categories.is_multi else categories


def _within(rows: np.ndarray, count: int, where: object) -> np.ndarray:
    if (wrong := ~((rows >= 0) & (rows < count) & (rows % 1 == 0))).any():
        raise BadInputError(
            f"{where} names node {rows[wrong][0]}, but its nodes are 0 to {count - 1}. Check that "
            "the files belong together."
        )
    return rows.astype(np.int32)


def numbered_relation(
    pairs: np.ndarray,
    shape: tuple[int, int],
    where: object,
    symmetry: bool,
    features: np.ndarray | None = None,
) -> Relation:
    if pairs.ndim != 2 or pairs.shape[1] != 2:
        raise BadInputError(
            f"{where}: edges need two columns, not shape {pairs.shape}. Correct it."
        )
    sources, targets = (_within(pairs[:, end], shape[end], where) for end in (0, 1))
    given = None if features is None else {"feat": as_features(features, str(where))}
    return Relation.from_rows(sources, targets, shape, None, given, symmetry=symmetry)


def _table(path: Path, header: bool = False) -> pa.Table:
    options = pyarrow.csv.ReadOptions(autogenerate_column_names=not header, block_size=1 << 26)
    try:
        return pyarrow.csv.read_csv(path, options)
    except (OSError, pa.ArrowException) as error:
        raise BadInputError(
            f"Cannot read {path}: {error}. Give an unpacked OGB data set."
        ) from error


def _numbers(path: Path, dtype: type | None = None) -> np.ndarray:
    table = _table(path)
    if not all(pa.types.is_primitive(kind) for kind in table.schema.types):
        raise BadInputError(
            f"{path} holds text, but OGB's files hold only numbers. Remove any header."
        )
    return np.column_stack([np.asarray(column, dtype) for column in table.columns])


def _optional(path: Path, dtype: type | None = None) -> np.ndarray | None:
    return _numbers(path, dtype) if path.exists() else None


def read_ogb(folder: Path, source: GraphSource) -> HeteroGraph:
    """The CSV form, with one node type (arxiv, products, proteins) or several (mag)."""
    raw, splits = folder / "raw", sorted(path.name for path in (folder / "split").glob("*/"))
    if source.split not in (None, *splits):
        raise unknown("split", source.split, splits, "graph.split")
    split = folder / "split" / (source.split or next(iter(splits), ""))
    if typed := (raw / "triplet-type-list.csv.gz").exists():
        counts = _table(raw / "num-node-dict.csv.gz", header=True).to_pylist()[0]
        triples = _table(raw / "triplet-type-list.csv.gz").to_pydict().values()
        places = {key: raw / "relations" / "___".join(key) for key in zip(*triples, strict=True)}
    else:
        counts = {_ONE_TYPE: int(_numbers(raw / "num-node-list.csv.gz")[0, 0])}
        places = {relation_key((_ONE_TYPE, _ONE_TYPE)): raw}
    nodes = {}
    for node_type, count in counts.items():
        features = (raw / "node-feat" / node_type if typed else raw) / "node-feat.csv.gz"
        labels = (raw / "node-label" / node_type if typed else raw) / "node-label.csv.gz"
        own_split = split / node_type if typed else split
        lists = {part: _optional(own_split / f"{part}.csv.gz") for part in ROLES}
        given = {part: rows[:, 0] for part, rows in lists.items() if rows is not None}
        nodes[node_type] = numbered_nodes(
            count, folder, _optional(features, np.float32), _optional(labels), given
        )
    relations = {
        key: numbered_relation(
            _numbers(place / "edge.csv.gz"),
            (counts[key[0]], counts[key[2]]),
            place / "edge.csv.gz",
            source.symmetry,
            _optional(place / "edge-feat.csv.gz", np.float32),
        )
        for key, place in places.items()
    }
    graph = HeteroGraph(nodes, relations)
    if not typed and not nodes[_ONE_TYPE].features:
        _add_means_of_edge_features(graph)
    return graph


def _add_means_of_edge_features(graph: HeteroGraph) -> None:
    """ogbn-proteins describes only its edges. A node gets the mean over those that touch it."""
    (relation,) = graph.relations.values()
    if (values := relation.features.get("feat")) is None:
        return
    count, entries = graph.num_nodes(), relation.matrix.tocoo()
    sums, degrees = np.zeros((count, values.shape[1])), np.zeros(count)
    for end in (entries.row, entries.col):
        sums += np.column_stack([np.bincount(end, column, count) for column in values.T])
        degrees += np.bincount(end, minlength=count)
    graph.set_features(_ONE_TYPE, graph.nodes[_ONE_TYPE].ids, sums / degrees.clip(1)[:, None])


def read_heco(folder: Path, source: GraphSource) -> HeteroGraph:
    """HeCo's DBLP. `split` is the number of training labels per class: 20, 40 or 60."""
    sizes = sorted(path.stem.removeprefix("train_") for path in folder.glob("train_*.npy"))
    if (size := source.split or next(iter(sizes), "")) not in sizes:
        raise unknown("split", size, sizes, f"graph.split of {folder}")
    edges = {}
    for other in ("author", "conf", "term"):
        spec = Source(path=folder / f"p{other[0]}.txt*", header=False)
        table = read_tables(spec, Wanted([0, 1]))[0]
        edges["paper", other] = (table.ids(0), table.ids(1))
    try:
        labels, features = np.load(folder / "labels.npy"), sparse.load_npz(folder / "a_feat.npz")
        stems = zip(ROLES, ("train", "val", "test"), strict=True)
        split = {part: np.load(folder / f"{stem}_{size}.npy") for part, stem in stems}
    except (OSError, ValueError, EOFError, BadZipFile) as error:
        raise BadInputError(f"Cannot read {folder}: {error}. Give HeCo's dblp folder.") from error
    authors = numbered_nodes(len(labels), folder, features, labels, split)
    graph = HeteroGraph.from_edges(edges, nodes={"author": authors.ids}, symmetry=source.symmetry)
    graph.nodes["author"] = authors.extended(graph.nodes["author"].ids)
    return graph


def read_npz(path: Path, source: GraphSource) -> HeteroGraph:
    """`adj_*` and `attr_*` CSR parts (Shchur et al.), or `edges` with dense arrays and masks."""
    try:
        with np.load(path) as arrays:
            return _from_arrays(arrays, path, source)
    except InputError:
        raise
    except (OSError, ValueError, LookupError, TypeError, EOFError, BadZipFile) as error:
        raise BadInputError(f"{path} is no readable npz graph: {error}. Save it again.") from error


def _from_arrays(arrays: NpzFile, path: Path, source: GraphSource) -> HeteroGraph:
    def first(*names: str) -> Any:
        return next((arrays[name] for name in names if name in arrays), None)

    def csr(prefix: str) -> sparse.csr_array:
        parts = tuple(arrays[f"{prefix}_{part}"] for part in ("data", "indices", "indptr"))
        matrix = sparse.csr_array(parts, tuple(arrays[f"{prefix}_shape"]))
        matrix.check_format()
        return matrix

    features = csr("attr") if "attr_data" in arrays else first("node_features", "attr_matrix", "x")
    labels = (
        csr("labels").toarray() if "labels_data" in arrays else first("node_labels", "labels", "y")
    )
    if "adj_data" in arrays:
        matrix = csr("adj")
        count, pairs = matrix.shape[0], np.column_stack(matrix.nonzero())
    elif (pairs := arrays["edge_index"].T if "edge_index" in arrays else first("edges")) is None:
        raise BadInputError(f"{path} has no edges. Save them as `edges`, `edge_index` or `adj_*`.")
    else:
        sized = features if features is not None else labels
        count = int(pairs.max(initial=-1)) + 1 if sized is None else sized.shape[0]
    split = {}
    for part, stem in zip(ROLES, ("train", "val", "test"), strict=True):
        if (masks := first(f"{stem}_masks", f"{stem}_mask")) is not None:
            masks = masks.reshape(-1, count)
            options = [str(number) for number in range(len(masks))]
            if source.split not in (None, *options):
                raise unknown("split", source.split, options, "graph.split")
            split[part] = np.flatnonzero(masks[int(source.split or 0)])
    nodes = numbered_nodes(count, path, features, labels, split, _text_array(arrays, "class_names"))
    if (names := _text_array(arrays, "node_names")) is not None and len(names) == count:
        nodes = nodes.with_strings("name", np.arange(count), as_text(names))
    relation = numbered_relation(pairs, (count, count), path, source.symmetry, first("edge_attr"))
    return HeteroGraph({_ONE_TYPE: nodes}, {relation_key((_ONE_TYPE, _ONE_TYPE)): relation})


def _text_array(arrays: NpzFile, name: str) -> np.ndarray | None:
    try:
        return np.asarray(arrays[name])
    except (KeyError, ValueError):  # absent, or pickled; names are not worth running code for
        return None
