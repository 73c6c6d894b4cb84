"""GraphFilter's quality and speed beside `implicit`'s ALS, and its fit on a large graph.

Without a flag, every part runs. The scale trial reports this process's peak memory, so it is first.
"""

import argparse
import os
import resource
import tempfile
import time
from functools import partial

import numpy as np
import pyarrow.parquet
from common import DATA, ROOT, heading, median_seconds, row, seconds
from scipy import sparse
from threadpoolctl import threadpool_limits

import pgl_hin as hin
from pgl_hin.base.scores import Factors
from pgl_hin.base.search import Search
from pgl_hin.config import load_config
from pgl_hin.evaluation import hold_out
from pgl_hin.pipeline.experiment import graph_of, split_graph
from pgl_hin.text import TextVectors

PAIR = ("user", "item")
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
GOWALLA_ALS = {"factors": 256, "alpha": 20, "regularization": 60}


def from_config(name):
    run = load_config(ROOT / "configs" / "graph_filter" / f"{name}.yaml")
    return split_graph(graph_of(run, verbose=False), run)


def only_edges(graph, test):
    """The graph without any side information."""
    edges = graph.adjacency(test.relation).tocoo()
    users, items = graph.ids("user"), graph.ids("item")
    relation = {test.relation: (users[edges.row], items[edges.col])}
    return hin.HeteroGraph.from_edges(relation, nodes={"user": users, "item": items}), test


def thinned_movielens():
    """A tenth of the ratings are the test, and of the rest a dozen per user stay, on average."""
    table = pyarrow.parquet.read_table(DATA / "ml-1m" / "ratings.parquet")
    graph = hin.HeteroGraph.from_edges({PAIR: (table["userID"], table["movieID"])})
    training, test = hold_out(graph, PAIR, ratio=0.1)
    kept = 12 * graph.num_nodes("user") / training.num_edges()
    return hold_out(training, PAIR, ratio=1 - kept, seed=1)[0], test


SETS = {  # how to load it, k, and whether ALS is tuned on it
    "gowalla": (lambda: from_config("gowalla"), 20, False),
    "tmall": (lambda: from_config("tmall"), 10, False),
    "ml-100k": (lambda: from_config("ml100k"), 10, True),
    "tmall-purchases": (lambda: only_edges(*from_config("tmall")), 10, True),
    "citeulike": (lambda: from_config("citeulike"), 20, True),
    "citeulike-edges": (lambda: only_edges(*from_config("citeulike")), 20, False),
    "citeulike-cold": (lambda: from_config("citeulike_cold"), 20, False),
    "ml-1m-thinned": (thinned_movielens, 20, True),
}


def binary(matrix):
    return sparse.csr_matrix(matrix > 0, dtype=np.float32)


def fit_als(matrix, **settings):
    from implicit.als import AlternatingLeastSquares

    with threadpool_limits(1, "blas"):  # as implicit asks, since it has threads of its own
        model = AlternatingLeastSquares(**settings, random_state=0, use_gpu=False)
        model.fit(matrix, show_progress=False)
    return model


def best_als(matrix, measure):
    """Doubles or halves one setting at a time while that helps `measure`."""
    tried = {}

    def recall(setting):
        if setting not in tried:
            factors, alpha, ratio = setting
            model = fit_als(matrix, factors=factors, alpha=alpha, regularization=alpha * ratio)
            tried[setting] = measure(model.user_factors, model.item_factors)
        return tried[setting]["recall"]

    best, improved = (64, 40, 3), True
    while improved:
        improved = False
        for axis in (2, 1, 0):
            for factor in (2, 0.5):
                while True:
                    moved = [value * factor if n == axis else value for n, value in enumerate(best)]
                    moved = (int(np.clip(moved[0], 8, 1024)), *moved[1:])
                    if recall(moved) <= 1.003 * recall(best):
                        break
                    best, improved = moved, True
    factors, alpha, ratio = best
    return {"factors": factors, "alpha": alpha, "regularization": alpha * ratio}, tried[best]


def als_measure(graph, held, k, among):
    """What scores some factors on these held-out edges."""
    seen, questions = graph.adjacency(held.relation), held.questions(graph)
    eligible = np.bincount(seen.indices, minlength=seen.shape[1]) >= (among == "trained")

    def measure(users, items):
        return questions.ask(Search(Factors(users.__getitem__, items, eligible), seen), k)

    return measure


def tuned_als(graph, test, k, among, on):
    """A title and the test scores of ALS, tuned `on` the test edges or on a validation part."""
    matrix, measure = binary(graph.adjacency(test.relation)), als_measure(graph, test, k, among)
    if on == "test":
        settings, scores = best_als(matrix, measure)
    else:
        training, held = hold_out(graph, test.relation, ratio=0.1, seed=1)
        validate = als_measure(training, held, k, among)
        settings, _ = best_als(binary(training.adjacency(test.relation)), validate)
        model = fit_als(matrix, **settings)
        scores = measure(model.user_factors, model.item_factors)
    described = ", ".join(f"{name} {value:g}" for name, value in settings.items())
    return f"ALS tuned on the {on} edges: {described}", scores


def ranked_in(name):
    """CiteULike's published figures rank only the articles of training, or else of the test."""
    if name == "citeulike-cold":
        return "test"
    return "trained" if name.startswith("citeulike") else "all"


def tested(model, test, k, among):
    options = {"max_queries": "all", "candidates": among, "baselines": False}
    return hin.evaluate_links(model, test, k, **options)["scores"]["model"]


def quality_on(name, parts):
    load, k, tunes_als = SETS[name]
    (graph, test), among = load(), ranked_in(name)

    def show(model, scores, k=k):
        row(name, model, k, f"{scores['recall']:.4f}", f"{scores['ndcg']:.4f}")

    if "filter" in parts:
        # None of these tests holds the latest edges, and MovieLens 100K has times.
        model = hin.GraphFilter(test.relation, validation="random", ernie_name=MINILM).fit(graph)
        for depth in (k, 100) if among == "test" else (k,):
            show("GraphFilter", tested(model, test, depth, among), depth)
    if "filter" in parts and among != "test":
        degrees = binary(graph.adjacency(test.relation)).sum(axis=0).A1[:, None]
        users = np.ones((graph.num_nodes("user"), 1), np.float32)
        show("popularity", als_measure(graph, test, k, among)(users, degrees))
    for on in ("validation", "test"):
        if f"als-{on}" in parts and tunes_als:
            show(*tuned_als(graph, test, k, among, on))


def text_speed():
    """CiteULike's cold split: reading the titles once, a fit with an empty cache, and another."""
    graph, _ = from_config("citeulike_cold")
    titles, reader = graph.text("item"), TextVectors.from_pretrained(MINILM)
    reader.encode(titles[:200])
    hin.GraphFilter(verbose=False, **warm_settings()).fit(only_edges(*from_config("citeulike"))[0])
    heading("CiteULike", "Seconds", "CPU seconds", "Times the reading")
    model, reading = hin.GraphFilter(ernie_name=MINILM, verbose=False), None
    jobs = {
        "Reading the titles": partial(reader.encode, titles, "document"),
        "The whole fit": partial(model.fit, graph),
        "A second fit": partial(model.fit, graph),
    }
    with tempfile.TemporaryDirectory() as os.environ["PGL_HIN_CACHE_DIR"]:
        for name, job in jobs.items():
            cpu_started, wall = time.process_time(), seconds(job)
            reading, cpu = reading or wall, time.process_time() - cpu_started
            row(name, f"{wall:.1f}", f"{cpu:.1f}", f"{wall / reading:.2f}")
    del os.environ["PGL_HIN_CACHE_DIR"]


def small_batches(model):
    """What a server asks for: the top 10 of one user, or of a few."""
    recommender, users = hin.Recommender(model), model.graph_.ids("user")
    heading("Users in a call", "Milliseconds", "Users per second")
    for count in (1, 8, 32):
        batches = np.random.default_rng(0).choice(users, (50, count))
        took = median_seconds(lambda b=batches: [recommender.recommend(own, k=10) for own in b])
        row(count, f"{1e3 * took / len(batches):.1f}", f"{batches.size / took:,.0f}")


def speed():
    """Fit and everyone's top 20 on Gowalla. A run on 2,000 users warms each tool."""
    graph, test = from_config("gowalla")
    matrix, questions, kept = binary(graph.adjacency(PAIR)), test.questions(graph), {}

    def als(matrix):
        model = fit_als(matrix, **GOWALLA_ALS)
        return model.recommend(np.arange(matrix.shape[0]), matrix, N=20)[0]

    def ours(graph, **settings):
        model = hin.GraphFilter(PAIR, verbose=False, **settings).fit(graph)
        kept.update(model.chosen_)
        search = model.search(model.link_scores(PAIR), graph.adjacency(PAIR))
        return search.best(np.arange(graph.num_nodes("user")), 20)[0]

    als(matrix[:2000])
    ours(hin.HeteroGraph.from_edges({PAIR: matrix[:2000].astype(bool)}), **warm_settings())
    heading("Gowalla", "Seconds", "CPU seconds", "Times ALS's seconds", "Recall@20", "NDCG@20")
    jobs = {
        "implicit's ALS": lambda: als(matrix),
        "GraphFilter, with its tuning": lambda: ours(graph),
        "GraphFilter, with the settings given": lambda: ours(graph, **kept),
    }
    peer = None
    for name, job in jobs.items():
        started, cpu_started = time.perf_counter(), time.process_time()
        found = job()
        wall, cpu = time.perf_counter() - started, time.process_time() - cpu_started
        peer, scores = peer or wall, questions.metrics(found[questions.queries])
        figures = f"{scores['recall']:.4f}", f"{scores['ndcg']:.4f}"
        row(name, f"{wall:.1f}", f"{cpu:.1f}", f"{wall / peer:.2f}", *figures)
    small_batches(hin.GraphFilter(PAIR, verbose=False, **kept).fit(graph))


def warm_settings():
    steps = "co-occurrence user2item", "spectrum user2item"
    return {"paths": [{"source": "user2item", "step": step} for step in steps]}


def generated_shop(users, items, edges):
    """Both ends have heavy tails, and four edges in five stay within the user's group of items."""
    random, groups = np.random.default_rng(0), max(1, items // 500)
    drawn = int(1.1 * edges)  # Repeated pairs merge.
    buyers = (users * random.random(drawn) ** 1.5).astype(np.int32)
    group = np.where(
        random.random(drawn) < 0.8, buyers % groups, random.integers(groups, size=drawn)
    )
    bought = (items // groups * random.random(drawn) ** 2).astype(np.int32) * groups + group
    matrix = sparse.csr_array((np.ones(drawn, bool), (buyers, bought)), (users, items))
    return hin.HeteroGraph.from_edges({PAIR: matrix})


def scale(share):
    graph = generated_shop(*(int(share * size) for size in (1e6, 5e5, 2e7)))
    model, cpu_started = hin.GraphFilter(), time.process_time()
    wall = seconds(lambda: model.fit(graph))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    sizes = graph.num_nodes("user"), graph.num_nodes("item"), graph.num_edges()
    heading("Users", "Items", "Edges", "Seconds, with tuning", "CPU seconds", "Peak GB")
    figures = f"{wall:.0f}", f"{time.process_time() - cpu_started:.0f}", f"{peak:.2f}"
    row(*(f"{size:,}" for size in sizes), *figures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quality", nargs="*", choices=SETS, help="on these sets, or on all")
    parts = ["filter", "als-validation", "als-test"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts, help="of --quality")
    parser.add_argument("--text-speed", action="store_true")
    parser.add_argument("--speed", action="store_true")
    parser.add_argument("--scale", nargs="?", type=float, const=1.0, metavar="SHARE")
    asked = parser.parse_args()
    if asked.quality is None and not (asked.speed or asked.text_speed or asked.scale):
        asked.quality, asked.speed, asked.text_speed, asked.scale = [], True, True, 1.0
    if asked.scale:
        scale(asked.scale)
    if asked.speed:
        speed()
    if asked.text_speed:
        text_speed()
    if asked.quality is not None:
        heading("Data", "Model", "k", "Recall", "NDCG")
        for name in asked.quality or SETS:
            quality_on(name, asked.parts)
