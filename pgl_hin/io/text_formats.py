"""Published data sets whose files are no plain tables."""

import json
from pathlib import Path

import numpy as np
from scipy import sparse

from pgl_hin.core.errors import BadInputError
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.ids import Values
from pgl_hin.graph.nodes import ROLES, SPLIT
from pgl_hin.io.dialect import Wanted
from pgl_hin.io.sources import read_tables
from pgl_hin.io.specs import GraphSource, Source
from pgl_hin.io.table import Table


def _table(path: Path, source: GraphSource, header: bool) -> Table:
    spec = Source(path=path, header=header, encoding=source.encoding, ids="text")
    return read_tables(spec, Wanted([0, 1]))[0]


def _text(path: Path, source: GraphSource) -> str:
    try:
        return path.read_text(source.encoding or "utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise BadInputError(
            f"Cannot read {path}: {error}. Check graph.path and encoding."
        ) from error


def _lines(path: Path, source: GraphSource) -> list[str]:
    return [line.strip() for line in _text(path, source).removesuffix("\n").split("\n")]


def _linked(name: str, ids: Values, edges: object, source: GraphSource) -> HeteroGraph:
    return HeteroGraph.from_edges(
        {(name, name): edges}, nodes={name: ids}, symmetry=source.symmetry
    )


def read_cane(folder: Path, source: GraphSource) -> HeteroGraph:
    """A node's id is its line in data.txt and group.txt, counting from 0."""
    texts, edges = _lines(folder / "data.txt", source), _table(folder / "graph.txt", source, False)
    ids = range(len(texts))
    graph = _linked("paper", ids, (edges.ids(0), edges.ids(1)), source)
    graph.set_text("paper", ids, texts)
    if (folder / "group.txt").exists():
        groups = _lines(folder / "group.txt", source)
        graph.set_labels("paper", range(len(groups)), groups)
    return graph


def read_tridnr(folder: Path, source: GraphSource) -> HeteroGraph:
    """Each line is an id and then its text, its label or its neighbours."""

    def rows(name: str) -> dict[str, str]:
        return dict(
            [*line.split(None, 1), ""][:2] for line in _lines(folder / name, source) if line
        )

    texts, labels = rows("docs.txt"), rows("labels.txt")
    pairs = [
        (node, other) for node, others in rows("adjedges.txt").items() for other in others.split()
    ]
    graph = _linked("paper", list(texts), np.array(pairs, object).reshape(-1, 2), source)
    graph.set_text("paper", list(texts), list(texts.values()))
    graph.set_labels("paper", list(labels), list(labels.values()))
    return graph


def read_facebook_pages(folder: Path, source: GraphSource) -> HeteroGraph:
    """MUSAE's files. The split goes by an id's last digit: 0-5 train, 6-7 valid, 8-9 test."""

    def find(*patterns: str) -> Path:
        return next((p for pattern in patterns for p in folder.glob(pattern)), folder / patterns[0])

    pages, edges = (_table(find(f"*{part}.csv"), source, True) for part in ("target", "edges"))
    ids = pages.ids("id")
    graph = _linked("page", ids, (edges.ids(0), edges.ids(1)), source)
    graph.set_names("page", ids, pages.text("page_name"))
    graph.set_labels("page", ids, pages.text("page_type"))
    parts = np.repeat(ROLES, [6, 2, 2])
    graph.set_attribute("page", ids, parts[pages.numbers("id").astype(int) % 10], SPLIT)
    path = find("*.json")
    try:
        words = json.loads(_text(path, source))
        rows = np.repeat(np.arange(len(words)), [len(each) for each in words.values()])
        columns = np.array([word for each in words.values() for word in each], int)
        shape = len(words), columns.max() + 1
        present = sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape=shape)
    except (json.JSONDecodeError, AttributeError, TypeError) as error:
        raise BadInputError(f"{path} must map ids to lists of word numbers: {error}.") from error
    graph.set_features("page", list(words), present)
    return graph
