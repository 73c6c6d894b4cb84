"""GraphFilter's quality and speed beside `implicit`'s ALS, and its fit on a large graph.

Without a flag, every part runs. The scale trial reports this process's peak memory, so it is first.
"""

import argparse
import resource
import time

import numpy as np
import pyarrow.parquet
from common import DATA, ROOT, heading, row, seconds
from scipy import sparse
from threadpoolctl import threadpool_limits

import pgl_hin as hin
from pgl_hin.base.scores import Factors
from pgl_hin.base.search import Search
from pgl_hin.config import load_config
from pgl_hin.evaluation import hold_out
from pgl_hin.pipeline.experiment import graph_of, split_graph

PAIR = ("user", "item")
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
    """Doubles or halves one setting at a time while that helps. It climbs on the test edges."""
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
    return f"ALS, {factors} factors, alpha {alpha:g}, regularisation {alpha * ratio:g}", tried[best]


def quality_on(name, with_als):
    load, k, tunes_als = SETS[name]
    graph, test = load()
    seen, questions = graph.adjacency(test.relation), test.questions(graph)
    degrees = binary(seen).sum(axis=0).A1
    # CiteULike's published figures rank only the articles that have a training edge.
    eligible = degrees > (0 if name.startswith("citeulike") else -1)

    def measure(users, items):
        return questions.ask(Search(Factors(users.__getitem__, items, eligible), seen), k)

    def show(model, scores):
        row(name, model, k, f"{scores['recall']:.4f}", f"{scores['ndcg']:.4f}")

    # None of these tests holds the latest edges, and MovieLens 100K has times.
    model = hin.GraphFilter(test.relation, validation="random")
    scores = model.fit(graph).link_scores(test.relation)
    scores.eligible &= eligible
    show("GraphFilter", questions.ask(Search(scores, seen), k))
    show("popularity", measure(np.ones((seen.shape[0], 1), np.float32), degrees[:, None]))
    if with_als and tunes_als:
        show(*best_als(binary(seen), measure))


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
    parser.add_argument("--no-als", action="store_true", help="leave the tuned ALS out of that")
    parser.add_argument("--speed", action="store_true")
    parser.add_argument("--scale", nargs="?", type=float, const=1.0, metavar="SHARE")
    asked = parser.parse_args()
    if asked.quality is None and not asked.speed and not asked.scale:
        asked.quality, asked.speed, asked.scale = [], True, 1.0
    if asked.scale:
        scale(asked.scale)
    if asked.speed:
        speed()
    if asked.quality is not None:
        heading("Data", "Model", "k", "Recall", "NDCG")
        for name in asked.quality or SETS:
            quality_on(name, not asked.no_als)
