"""Known data sets and folder formats, by the name that `layout:` takes."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgl_hin.core.errors import BadInputError, unknown
from pgl_hin.graph import HeteroGraph
from pgl_hin.io import array_formats, hgb, pgl_formats, text_formats
from pgl_hin.io.dialect import Wanted
from pgl_hin.io.generate import academic_network, shop
from pgl_hin.io.sources import read_tables
from pgl_hin.io.specs import EdgeSource, GraphSource, LabelSource, NodeSource, Preset, Source
from pgl_hin.io.table import Table

_GENRES_100K = range(5, 24)


def _form(sep: str, encoding: str) -> dict[str, Any]:
    """A published file is read as it stands, since the user has no key to settle a doubt with."""
    return {"sep": sep, "header": False, "encoding": encoding, "ids": "text", "ragged": True}


def _net_aminer(folder: Path, encoding: str | None) -> Preset:
    """The names and the labels, which are keyed by name, are read in one encoding."""
    encoding = encoding or "utf-8"
    preset = _net_dbis(folder, encoding)
    for node_type, word in (("conf", "venue"), ("author", "author")):
        for parent in (folder.absolute().parent, folder):
            if (path := parent / "label" / f"googlescholar.8area.{word}.label.txt").exists():
                preset.labels[node_type] = LabelSource(path=path, by="name", **_form(" ", encoding))
    return preset


def _net_dbis(folder: Path, encoding: str | None) -> Preset:
    """The files of metapath2vec. Only AMiner has paper.txt."""
    form = _form("\t", encoding or "latin-1")
    nodes = {t: NodeSource(path=folder / f"id_{t}.txt", name=1, **form) for t in ("author", "conf")}
    edges = [EdgeSource(src="paper", dst=t, path=folder / f"paper_{t}.txt", **form) for t in nodes]
    if (folder / "paper.txt").exists():
        nodes["paper"] = NodeSource(path=folder / "paper.txt", text=1, **form)
    return Preset(edges, nodes)


def _four_area(folder: Path, encoding: str | None) -> Preset:
    form = _form("\t", encoding or "gbk")
    others = ("author", "conf", "term")
    nodes = {t: NodeSource(path=folder / f"{t}.txt", name=1, **form) for t in others}
    return Preset(
        [EdgeSource(src="paper", dst=t, path=folder / f"paper_{t}.txt", **form) for t in others],
        {"paper": NodeSource(path=folder / "paper.txt", name=1, text=1, **form)} | nodes,
        {
            t: LabelSource(path=folder / f"{t}_label.txt", columns=(0, 1), **form)
            for t in ("author", "conf", "paper")
        },
    )


def _ratings(path: Path, **form: Any) -> list[EdgeSource]:
    form["columns"] = (0, 1)
    return [EdgeSource(src="user", relation="rate", dst="item", path=path, **form)]


def _films(items: Table) -> NodeSource:
    """MovieLens titles end in the film's year."""
    years = pc.struct_field(pc.extract_regex(items.text(1), r"\((?P<year>\d{4})\)[^\d]*$"), "year")
    table = replace(items, columns=[*items.columns[:2], years])
    return NodeSource(path=table, name=1, attributes={"year": 2})


def _movielens_100k(folder: Path, encoding: str | None) -> Preset:
    form = _form("|", encoding or "latin-1")
    (items,) = read_tables(Source(path=folder / "u.item", **form), Wanted([0]))
    (genres,) = read_tables(Source(path=folder / "u.genre", **form), Wanted([0]))
    flags = np.column_stack([items.numbers(i) for i in _GENRES_100K])
    rows, columns = np.nonzero(flags)
    labels = pa.table({"id": items.ids(0).take(rows), "label": genres.ids(0).take(columns)})
    people = {"age": 1, "gender": 2, "occupation": 3, "zip": 4}
    return Preset(
        _ratings(folder / "u.data", weight=2, time=3, sep="\t", header=False),
        {
            "user": NodeSource(path=folder / "u.user", attributes=dict(people), **form),
            "item": _films(items),
        },
        {"item": LabelSource(path=labels)},
    )


def _movielens_1m(folder: Path, encoding: str | None) -> Preset:
    form = _form("::", encoding or "latin-1")
    people = {"gender": 1, "age": 2, "occupation": 3, "zip": 4}
    (items,) = read_tables(Source(path=folder / "movies.dat", **form), Wanted([0]))
    pairs = folder / "ratings.parquet"  # some copies hold only who rated what
    rated = (folder / "ratings.dat").exists() or not pairs.exists()
    return Preset(
        _ratings(folder / "ratings.dat", weight=2, time=3, **form) if rated else _ratings(pairs),
        {
            "user": NodeSource(path=folder / "users.dat", attributes=dict(people), **form),
            "item": _films(items),
        },
        {"item": LabelSource(path=items, columns=(0, 2), list_sep="|")},
    )


OF_TABLES: dict[str, Callable[[Path, str | None], Preset]] = {
    "net_dbis": _net_dbis,
    "net_aminer": _net_aminer,
    "dblp_four_area": _four_area,
    "ml-100k": _movielens_100k,
    "ml-1m": _movielens_1m,
}
_GRAPHS: dict[str, Callable[[Path, GraphSource], HeteroGraph]] = {
    "saved": lambda folder, _: HeteroGraph.load(folder),
    "pgl_dump": lambda folder, source: pgl_formats.read_dump(folder, source.symmetry),
    "ogb": array_formats.read_ogb,
    "npz": array_formats.read_npz,
    "facebook_pages": text_formats.read_facebook_pages,
    "cane": text_formats.read_cane,
    "tridnr": text_formats.read_tridnr,
    "hgb": hgb.read_hgb,
    "heco": array_formats.read_heco,
}
_GENERATED: dict[str, Callable[[], HeteroGraph]] = {
    "generated_academic": academic_network,
    "generated_shop": shop,
}
NAMES = [*OF_TABLES, *_GRAPHS, *pgl_formats.BUNDLED, *_GENERATED]


def open_layout(source: GraphSource, notes: list[str]) -> Preset | HeteroGraph:
    name = str(source.layout).lower()
    if name not in NAMES:
        raise unknown("layout", source.layout, NAMES, "graph.layout")
    if name in _GENERATED:
        notes.append(f"a {name.replace('_', ' ')} network with planted topics (not real data)")
        return _GENERATED[name]()
    if name in pgl_formats.BUNDLED:
        notes.append(f"PGL's bundled {name.removeprefix('pgl_')}")
        return pgl_formats.bundled(name, source.symmetry)
    folder = Path(str(source.path)).expanduser()
    is_file = name == "npz" or (name == "hgb" and folder.suffix.lower() == ".zip")
    if source.path is None or not (folder.is_file() if is_file else folder.is_dir()):
        kind = "file" if is_file else "folder"
        raise BadInputError(f"The layout {name} needs a {kind}, not {source.path}. Set graph.path.")
    if name in OF_TABLES:
        return OF_TABLES[name](folder, source.encoding)
    notes.append(f"{folder} as {name}")
    return _GRAPHS[name](folder, source)
