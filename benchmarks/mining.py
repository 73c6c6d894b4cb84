"""The mining methods: python benchmarks/mining.py [pathsim] [directed] [clustering] [auto]"""

import statistics
import sys
from functools import partial
from itertools import product

import numpy as np
from common import AUTHOR_PATH, DATA, heading, layout, median_seconds, row, seconds
from scipy import sparse
from sklearn.preprocessing import normalize

import pgl_hin as hin
from pgl_hin.core.runtime import thread_count
from pgl_hin.evaluation.labels import classify

SEEDS = range(10)


def check_pathsim(half, rows, scores):
    """The scores of some queries must be those of the dense formula."""
    own = half.multiply(half).sum(axis=1)
    dense = 2 * (half[rows] @ half.T).toarray() / (own[rows, None] + own).clip(1e-9)
    dense[np.arange(len(rows)), rows] = 0
    best = -np.sort(-dense, axis=1)[:, : scores.shape[1]]
    np.testing.assert_allclose(scores.clip(0), best, atol=1e-5)


def pathsim():
    """The peer gets its matrices ready-made, in float32, and is timed at its best threshold."""
    from sparse_dot_topn import sp_matmul_topn

    graph = layout("net_dbis")
    ids, model = graph.ids("author"), hin.PathSim(AUTHOR_PATH).fit(graph)
    wrote, appeared = graph.adjacency(("author", "paper")), graph.adjacency(("paper", "conf"))
    half = wrote.astype(float) @ appeared
    check_pathsim(half, np.arange(len(ids))[::300], model.most_similar(ids)[1][::300])
    unit = sparse.csr_matrix(normalize(half), dtype=np.float32)
    # The eleventh answer is the query itself.
    peer = partial(sp_matmul_topn, unit, unit.T.tocsr(), 11, sort=True, n_threads=thread_count())
    ours = median_seconds(lambda: hin.PathSim(AUTHOR_PATH).fit(graph).most_similar(ids))
    theirs = min(median_seconds(partial(peer, threshold=least)) for least in (None, 0.0))
    single = statistics.median(seconds(lambda i=i: model.most_similar([i])) for i in ids[::300])
    heading("pgl_hin, s", "sparse_dot_topn, s", "Ratio", "One query, ms")
    row(f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.1f}x", f"{1000 * single:.1f}")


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

    def seed_venues(seed):
        order = np.random.default_rng(seed).permutation(list(venues))
        return {i: area for area, i in {venues[i]: i for i in order}.items()}

    def seed_authors(seed):
        count = round(0.005 * len(authors))
        shown = np.random.default_rng(seed).choice(list(authors), count, replace=False)
        return {i: authors[i] for i in shown}

    def seeded(paths):
        return lambda g, s: hin.PathSelClus(paths, seeds=seed_venues(s), seed=s).fit(g)

    def gnetmine(graph, seed):
        return hin.GNetMine().fit(graph, labels={"author": seed_authors(seed)})

    def accuracy(node_type, truth, shown):
        """The nodes whose labels the model was shown are not scored."""

        def score(model, seed):
            hidden = sorted(truth.keys() - shown(seed).keys())
            answers = model.labels_[node_type][graph.rows(node_type, hidden)]
            return np.mean(answers == np.array([truth[i] for i in hidden]))

        return score

    def nmi(model, seed):
        return hin.evaluate(model)["conf"]["nmi"]

    venue_accuracy = accuracy("conf", venues, seed_venues)
    short_paths = "conf-paper-author; conf-paper-term"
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
        "PathSelClus, venue accuracy": (seeded(short_paths), venue_accuracy),
        "The same on venue-to-venue paths": (seeded(long_paths), venue_accuracy),
        "GNetMine, author accuracy": (gnetmine, accuracy("author", authors, seed_authors)),
    }
    large = ten_times(graph)
    heading("Method", "Mean of ten seeds", "Seconds", "Ten times the graph")
    for title, (fit, score) in jobs.items():
        mean = np.mean([score(fit(graph, seed), seed) for seed in SEEDS])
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
