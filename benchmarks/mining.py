"""The mining methods: python benchmarks/mining.py [pathsim] [directed] [clustering] [auto]"""

import statistics
import sys
from itertools import product

import numpy as np
from common import AUTHOR_PATH, DATA, heading, layout, median_seconds, row, seconds

import pgl_hin as hin
from pgl_hin.evaluation.labels import classify

SEEDS = range(10)


def blocked_scipy(graph, k=10, size=512):
    half = graph.adjacency(("author", "paper")) @ graph.adjacency(("paper", "conf"))
    own, back, best = half.multiply(half).sum(axis=1), half.T.tocsr(), []
    for first in range(0, half.shape[0], size):
        rows = np.arange(first, min(first + size, half.shape[0]))
        scores = 2 * (half[rows] @ back).toarray() / (own[rows, None] + own).clip(1e-9)
        scores[np.arange(len(rows)), rows] = -1
        best.append(np.sort(np.partition(scores, -k, axis=1)[:, -k:], axis=1)[:, ::-1])
    return np.vstack(best)


def pathsim():
    graph, results = layout("net_dbis"), []
    ids, model = graph.ids("author"), hin.PathSim(AUTHOR_PATH).fit(graph)
    ours = median_seconds(lambda: hin.PathSim(AUTHOR_PATH).fit(graph).most_similar(ids), 3)
    theirs = seconds(lambda: results.append(blocked_scipy(graph)))
    np.testing.assert_allclose(model.most_similar(ids)[1].clip(0), results[0], atol=1e-5)
    single = statistics.median(seconds(lambda i=i: model.most_similar([i])) for i in ids[::300])
    heading("pgl_hin, s", "Blocked SciPy, s", "Ratio", "One query, ms")
    row(f"{ours:.2f}", f"{theirs:.1f}", f"{theirs / ours:.0f}x", f"{1000 * single:.1f}")


def one_way_edges():
    """{title: (relation, sources, destinations)}"""
    ratings = np.loadtxt(DATA / "ml-100k/u.data", dtype=int)
    found = {"MovieLens 100K, user to item": (("user", "item"), ratings[:, 0], ratings[:, 1])}
    for name in ("cora", "citeseer"):
        parts = np.load(DATA / f"citation_npz/{name}.npz")
        sources = np.repeat(np.arange(parts["adj_shape"][0]), np.diff(parts["adj_indptr"]))
        found[f"{name.title()} citations"] = ("paper", "paper"), sources, parts["adj_indices"]
    lines = (DATA / "seealsology/seealsology-data.tsv").read_text("utf-8").splitlines()[1:]
    sources, destinations, _ = zip(*(line.split("\t") for line in lines), strict=True)
    return found | {"Wikipedia see-also links": (("page", "page"), sources, destinations)}


def directed():
    heading(
        "Graph",
        "PageRank",
        "with `directed`",
        "SimRank",
        "with `directed`",
        "Popularity",
        "Adamic-Adar",
    )
    for title, (relation, *edges) in one_way_edges().items():
        graph = hin.HeteroGraph.from_edges({relation: tuple(edges)}, symmetry=False)
        training, test = hin.hold_out(graph, relation)
        cells = []
        for kind, one_way in product((hin.PersonalisedPageRank, hin.SimRank), (False, True)):
            model = kind(directed=one_way).fit(training)
            try:
                scores = hin.evaluate_links(model, test, max_queries=500)["scores"]
                cells.append(f"{scores['model']['recall']:.3f}")
            except hin.InputError:
                cells.append("refused")
        baselines = (f"{scores[name]['recall']:.3f}" for name in ("popularity", "adamic_adar"))
        row(title, *cells, *baselines)


def ten_times(graph):
    """Ten copies of the papers, authors and terms, in the same venues. Some links cross."""
    random, edges = np.random.default_rng(0), {}
    for key, relation in graph.relations.items():
        copies = np.repeat(np.arange(10), relation.matrix.nnz)
        others = np.where(random.random(len(copies)) < 0.1, random.permutation(copies), copies)
        ends = [
            np.tile(graph.ids(t)[r].astype(int), 10)
            for t, r in zip(key[::2], relation.matrix.nonzero(), strict=True)
        ]
        edges[key] = ends[0] + 10**6 * copies, ends[1] + 10**6 * others * (key[2] != "conf")
    return hin.HeteroGraph.from_edges(edges)


def clustering():
    graph = layout("dblp_four_area")
    venues, authors = (
        {i: own[0] for i, own in zip(graph.ids(t), graph.labels(t).to_lists(), strict=True) if own}
        for t in ("conf", "author")
    )

    def seeded(paths):
        def fit(graph, seed):
            order = np.random.default_rng(seed).permutation(list(venues))
            seeds = {i: area for area, i in {venues[i]: i for i in order}.items()}
            return hin.PathSelClus(paths, seeds=seeds, seed=seed).fit(graph)

        return fit

    def gnetmine(graph, seed):
        shown = np.random.default_rng(seed).choice(
            list(authors), round(0.005 * len(authors)), False
        )
        return hin.GNetMine().fit(graph, labels={"author": {i: authors[i] for i in shown}})

    def accuracy(node_type, truth):
        rows = graph.rows(node_type, list(truth))
        return lambda model: np.mean(
            model.labels_[node_type][rows] == np.array(list(truth.values()))
        )

    def nmi(model):
        return hin.evaluate(model)["conf"]["nmi"]

    long_paths = "conf-paper-author-paper-conf; conf-paper-term-paper-conf"
    jobs = {
        "NetClus, venue NMI": (
            lambda g, s: hin.NetClus(n_clusters=4, center="paper", seed=s).fit(g),
            nmi,
        ),
        "RankClus, venue NMI": (
            lambda g, s: hin.RankClus("conf-paper-author", n_clusters=4, seed=s).fit(g),
            nmi,
        ),
        "PathSelClus, venue accuracy": (
            seeded("conf-paper-author; conf-paper-term"),
            accuracy("conf", venues),
        ),
        "The same on venue-to-venue paths": (seeded(long_paths), accuracy("conf", venues)),
        "GNetMine, author accuracy": (gnetmine, accuracy("author", authors)),
    }
    large = ten_times(graph)
    heading("Method", "Mean of ten seeds", "Seconds", "Ten times the graph")
    for title, (fit, score) in jobs.items():
        mean = np.mean([score(fit(graph, seed)) for seed in SEEDS])
        small, big = (median_seconds(lambda g=g, fit=fit: fit(g, 0), 3) for g in (graph, large))
        row(title, f"{mean:.3f}", f"{small:.2f}", f"{big / small:.1f}x")


def auto():
    """Every path is scored on the labels that had no say in the choice."""
    graph = layout("dblp_four_area")
    chosen, labels = hin.MetaPath2Vec("auto").fit(graph), graph.labels("author")
    rows = np.setdiff1d(np.flatnonzero(labels.known), chosen.labels_seen("author"))
    models = {f"auto: {chosen.chosen_path()}": chosen}
    for path in (AUTHOR_PATH, "author-paper-term-paper-author", "author-paper-author"):
        models[path] = hin.MetaPath2Vec(path, seed=1, verbose=False).fit(graph)
    heading("Path", "Micro-F1")
    for title, model in models.items():
        score = classify(model.embeddings_["author"][rows], labels.matrix[rows].toarray(), 0.2)
        row(title, f"{score['micro_f1']:.3f}")


if __name__ == "__main__":
    for job in sys.argv[1:] or ("pathsim", "directed", "clustering", "auto"):
        globals()[job]()
