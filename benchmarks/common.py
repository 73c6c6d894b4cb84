"""What the benchmark scripts share: data, timing and Markdown rows."""

import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import pgl_hin as hin

ROOT = Path(__file__).resolve().parents[1]
DATA = Path(os.environ.get("PGL_HIN_DATA", ROOT.parent / "shared" / "data"))
AUTHOR_PATH = "author-paper-conf-paper-author"


def layout(name: str) -> hin.HeteroGraph:
    return hin.read_graph(layout=name, path=DATA / name, verbose=False)


def blogcatalog() -> hin.HeteroGraph:
    folder = DATA / "blogcatalog"
    edges, labels = {("user", "user"): folder / "edges.csv"}, {"user": folder / "group-edges.csv"}
    return hin.read_graph(edges, labels=labels, verbose=False)


def seconds(job: Callable[[], object]) -> float:
    started = time.perf_counter()
    job()
    return time.perf_counter() - started


def median_seconds(job: Callable[[], object], repeats: int = 5) -> float:
    """The median of several runs, after one that warms up."""
    job()
    return statistics.median(seconds(job) for _ in range(repeats))


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells: str) -> None:
    row(*cells)
    row(*["---"] * len(cells))
