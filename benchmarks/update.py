"""Recall after ten updates of 2% each, against training afresh on the same edges.

A model is trained on the first 70% of the edges. `hin.update` adds the next 20% in ten steps, and
the last 10% are the test. Usage: update.py [DATA ...] [MODEL ...], by default all of them.
"""

import logging
import sys
import tempfile
import time
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from common import DATA, heading, row

import pgl_hin as hin
from pgl_hin.evaluation.splits import HeldOut

PAIR, K, STEPS = ("user", "item"), 20, 10
MODELS = {
    "graph_filter": lambda: hin.GraphFilter(verbose=False),
    "metapath2vec": lambda: hin.MetaPath2Vec("user-item-user", verbose=False),
}


def movielens_1m():
    """The pairs by time. A copy without ratings.dat has the times of a tenth of them.

    Each other pair then takes the time of a random one of its user's timed pairs. A user without
    any borrows those of the next user by id, since the ids follow the order of joining.
    """
    folder = DATA / "ml-1m"
    is_whole = (folder / "ratings.dat").exists()
    text = (folder / ("ratings.dat" if is_whole else "sample_movielens_rating.dat")).read_text()
    timed = np.array(text.replace("::", " ").split(), np.int64).reshape(-1, 4)
    if is_whole:
        return timed[np.argsort(timed[:, 3], kind="stable"), :2]
    table = pyarrow.parquet.read_table(folder / "ratings.parquet")
    pairs = np.column_stack([column.cast(pa.int64()) for column in table.columns])
    timed = timed[np.lexsort((timed[:, 1], timed[:, 0]))]
    lenders = timed[np.searchsorted(timed[:, 0], pairs[:, 0]).clip(max=len(timed) - 1), 0]
    first, last = (np.searchsorted(timed[:, 0], lenders, side) for side in ("left", "right"))
    times = timed[np.random.default_rng(0).integers(first, last), 3]
    keys, timed_keys = (each[:, 0] * 10_000 + each[:, 1] for each in (pairs, timed))
    _, own, places = np.intersect1d(keys, timed_keys, return_indices=True)
    times[own] = timed[places, 3]
    return pairs[np.argsort(times, kind="stable")]


def movielens_100k():
    ratings = np.loadtxt(DATA / "ml-100k" / "u.data", np.int64)
    return ratings[np.argsort(ratings[:, 3], kind="stable"), :2]


def shuffled(table):
    """These sets have no times, so their pairs come in random order."""
    graph = hin.read_graph({PAIR: table}, verbose=False)
    edges = graph.adjacency(PAIR).tocoo()
    pairs = np.column_stack([graph.ids("user")[edges.row], graph.ids("item")[edges.col]])
    return np.random.default_rng(1).permutation(pairs.astype(np.int64))


SETS = {
    "ml-1m": movielens_1m,
    "ml-100k": movielens_100k,
    "tmall": lambda: shuffled({"path": DATA / "tmall" / "buy.txt.gz", "format": "adjacency"}),
    "citeulike": lambda: shuffled(DATA / "citeulike" / "aldi" / "warm_emb.csv.gz"),
}


def recall(model, test):
    held = HeldOut(PAIR, pa.table({"src": test[:, 0].astype(str), "dst": test[:, 1].astype(str)}))
    return hin.evaluate_links(model, held, K, baselines=False)["scores"]["model"]["recall"]


def compare(title, pairs, name):
    cuts = np.linspace(0.7 * len(pairs), 0.9 * len(pairs), STEPS + 1).astype(int)
    first, whole = (hin.HeteroGraph.from_edges({PAIR: pairs[:cut]}) for cut in cuts[[0, -1]])
    test, old = pairs[cuts[-1] :], MODELS[name]().fit(first)
    started = time.process_time()
    retrained = MODELS[name]().fit(whole)
    to_retrain = time.process_time() - started
    with tempfile.TemporaryDirectory() as folder:
        old.save(folder)
        started = time.process_time()
        for start, end in pairwise(cuts):
            model = hin.update(folder, edges=pairs[start:end]).model
        to_update = (time.process_time() - started) / STEPS
    ours, theirs = recall(model, test), recall(retrained, test)
    scores = f"{ours:.4f}", f"{theirs:.4f}", f"{ours / theirs - 1:+.1%}"
    row(title, name, *scores, f"{to_update:.1f}", f"{to_retrain:.1f}")


def main():
    logging.getLogger("pgl_hin").setLevel(logging.WARNING)
    heading(
        "Data",
        "Model",
        f"Recall@{K}, updated",
        "Retrained",
        "Difference",
        "CPU s per update",
        "CPU s to retrain",
    )
    for title in [name for name in SETS if name in sys.argv] or SETS:
        pairs = SETS[title]()
        for name in [name for name in MODELS if name in sys.argv] or MODELS:
            compare(title, pairs, name)


if __name__ == "__main__":
    main()
