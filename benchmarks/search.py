"""Exact top-k against implicit, the FAISS index in bulk and on a million items, and start-up.

Name some of `implicit`, `everyone` and `million` to run only those. `--scale 0.1` shrinks the
shops of `everyone`.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial

import numpy as np
from common import ROOT, heading, layout, median_seconds, row, seconds
from scipy import sparse
from threadpoolctl import threadpool_limits

import pgl_hin as hin
from pgl_hin.base.scores import unit_rows
from pgl_hin.serving.index import BULK_FROM

RELATION = ("user", "item")


def shop(users, items, edges, tastes=500):
    """A generated shop: users mostly buy within three tastes, and every item sells."""
    random = np.random.default_rng(0)
    likes = random.integers(tastes, size=(users, 3))
    buyers = (random.random(edges) ** 1.5 * users).astype(int)
    taste = likes[buyers, random.integers(3, size=edges)]
    taste = np.where(random.random(edges) < 0.1, random.integers(tastes, size=edges), taste)
    bought = (random.random(edges) ** 2 * (items // tastes)).astype(int) * tastes + taste
    unsold = np.setdiff1d(np.arange(items), bought)
    by_taste = np.argsort(likes[:, 0])
    fans = by_taste[
        np.searchsorted(likes[by_taste, 0], unsold % tastes) + random.integers(20, size=len(unsold))
    ]
    return hin.HeteroGraph.from_edges({RELATION: (np.r_[buyers, fans], np.r_[bought, unsold])})


def smooth_shop(users, items, edges, traits=8):
    """A shop without clusters: tastes and items are points on a sphere, and near items sell.

    Each purchase is the item nearest to a noisy copy of its user's taste, or one time in five an
    item drawn by popularity alone.
    """
    import faiss

    random = np.random.default_rng(0)
    tastes, goods = (unit_rows(random.normal(size=(n, traits))) for n in (users, items))
    buyers = (random.random(edges) ** 1.5 * users).astype(int)
    wishes = unit_rows(tastes[buyers] + 0.12 * random.normal(size=(edges, traits)))
    shelves = faiss.index_factory(traits, "IVF1024,Flat")
    shelves.train(goods)
    shelves.add(goods)
    bought = shelves.search(wishes, 1)[1][:, 0]
    popular = (random.random(edges) ** 4 * items).astype(int)
    bought = np.where(random.random(edges) < 0.2, popular, bought)
    nodes = {"user": range(users), "item": range(items)}
    return hin.HeteroGraph.from_edges({RELATION: (buyers, bought)}, nodes=nodes)


def train(graph, width, **options):
    return hin.MetaPath2Vec("user-item-user", embed_size=width, verbose=False, **options).fit(graph)


def against_implicit(name, graph, width):
    from implicit.cpu.als import AlternatingLeastSquares

    model = train(graph, width, walk_times=10)
    ours = median_seconds(lambda: hin.Recommender(model, graph, RELATION).recommend(k=10))
    seen = sparse.csr_matrix(graph.adjacency(RELATION))
    with threadpool_limits(1, "blas"):
        peer = AlternatingLeastSquares(width, iterations=2, random_state=0)
        peer.fit(seen, show_progress=False)
    job = partial(peer.recommend, np.arange(seen.shape[0]), seen, N=10)
    with threadpool_limits(1, "blas"):
        theirs = median_seconds(job, 3)
    theirs = min(theirs, median_seconds(job, 3))  # the better of its two thread settings
    row(name, width, f"{ours:.3f}", f"{theirs:.3f}", f"{theirs / ours:.1f}x")


def command_seconds(model, *flags):
    with tempfile.TemporaryDirectory() as folder:
        model.save(folder)
        user = model.graph_.ids("user")[0]
        command = [sys.executable, ROOT / "tools/infer.py", "-m", folder, "--recommend", "item"]
        command += ["--for", f"user:{user}", *flags]
        return median_seconds(partial(subprocess.run, command, check=True, capture_output=True), 3)


def index_row(name, search, exact, askers, build):
    times = [seconds(partial(search, [user])) for user in askers]
    found, truth = search(askers)[0], exact(askers)[0]
    recall = np.mean([len(set(a) & set(b)) / 10 for a, b in zip(found, truth, strict=True)])
    plain = statistics.median(seconds(partial(exact, [user])) for user in askers[:20])
    row(
        name,
        f"{build:.0f}",
        f"{1e3 * statistics.median(times):.2f}",
        f"{recall:.3f}",
        f"{1e3 * plain:.1f}",
    )


def everyone(scale):
    """Each search answers all users once. The index's build includes choosing how far it scans."""
    users, items, edges = (int(size * scale) for size in (200_000, 100_000, 3_000_000))
    titles = "Exact, s", "Build, s", "Index, s", "Recall@10", "Ratio", "Ratio with the build"
    heading(f"Top 10 for {users:,} users, {items:,} items, width 64", *titles)
    for name, make in (("500 tastes", shop), ("No clusters", smooth_shop)):
        model = train(make(users, items, edges), 64, walk_times=10)
        exact, indexed = (hin.Recommender(model, index=kind) for kind in ("exact", "faiss"))
        first = model.graph_.ids("user")[:1]
        exact.warm()
        build = seconds(partial(indexed.recommend, first))
        indexed.recommend(model.graph_.ids("user")[:BULK_FROM])  # This compiles its kernels.
        (truth, plain), (found, fast) = timed(exact.recommend), timed(indexed.recommend)
        personal = ~truth.fallback
        hits = found.rows[personal, :, None] == truth.rows[personal, None, :]
        times = (f"{each:.1f}" for each in (plain, build, fast))
        ratios = f"{plain / fast:.1f}x", f"{plain / (fast + build):.1f}x"
        row(name, *times, f"{hits.any(axis=1).mean():.3f}", *ratios)


def timed(job):
    started = time.perf_counter()
    return job(), time.perf_counter() - started


def exact_search():
    heading("Top 10 for all users", "Width", "pgl_hin, s", "implicit, s", "Ratio")
    movies = layout("ml-1m")
    for name, graph in (
        ("MovieLens 1M", movies),
        ("20,000 x 50,000", shop(20_000, 50_000, 600_000)),
    ):
        for width in (32, 128):
            against_implicit(name, graph, width)


def million():
    heading("1 M items, width 64", "Build, s", "Query, ms", "Recall@10", "Exact query, ms")
    large = train(shop(200_000, 1_000_000, 6_000_000), 64, walk_times=10)
    exact, indexed = (
        hin.Recommender(large, relation=RELATION, index=i) for i in ("exact", "faiss")
    )
    random = np.random.default_rng(1)
    for name, node_type, verb in (
        ("Recommend", "user", "recommend"),
        ("Similar items", "item", "most_similar"),
    ):
        options = {"node_type": "item"} if node_type == "item" else {}
        search, truth = (partial(getattr(each, verb), **options) for each in (indexed, exact))
        askers = random.choice(large.graph_.ids(node_type)[large.reached_[node_type]], 500).tolist()
        index_row(name, search, truth, askers, seconds(partial(search, askers[:1])))

    print()
    heading("One tools/infer.py query", "Seconds")
    row("MovieLens 1M", f"{command_seconds(train(layout('ml-1m'), 128, walk_times=10)):.2f}")
    row("1 M items, exact", f"{command_seconds(large):.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=["implicit", "everyone", "million"])
    parser.add_argument("--scale", type=float, default=1)
    options = parser.parse_args()
    tables = {"implicit": exact_search, "everyone": partial(everyone, options.scale)}
    for name in options.tables:
        (tables | {"million": million})[name]()
        print()


if __name__ == "__main__":
    main()
