"""Test scores and times of the shipped configs, and of a warm start against a full retrain.

python benchmarks/quality.py [links] [labels] [tuned] [attributes] [warm_start]
"""

import sys

import numpy as np
from common import AUTHOR_PATH, DATA, ROOT, blogcatalog, heading, layout, row, seconds
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import pgl_hin as hin
from pgl_hin.config import load_config
from pgl_hin.evaluation.labels import classify
from pgl_hin.pipeline import experiment

SEEDS = (0, 1, 2)
WITHOUT_ATTRIBUTES = ("model.name=metapath2vec", "model.attributes=null")
SPLITS = 5
# The tuned configs, and the settings that each must beat on a split's training labels.
RIVALS = {
    "deepwalk/blogcatalog_published": [["model.lr=0.025"]],
    "deepwalk/blogcatalog_tuned": [["model.lr=0.025"], ["model.subsample=0.00001"]],
}


def trials(config, *overrides, seeds=SEEDS, graph=None):
    """The mean seconds of `fit`, and each seed's metrics."""
    times, results = [], []
    for seed in seeds:
        settings = [*overrides, f"seed={seed}", "model.verbose=false"]
        run = load_config(ROOT / "configs" / f"{config}.yaml", settings)
        whole = graph or hin.read_graph(**run.graph, verbose=False)
        training, held = experiment.training_graph(whole, run)
        times.append(seconds(lambda run=run, training=training: run.model.fit(training)))
        results.append(experiment.score(run.model, held, run.scoring, seed))
    return f"{np.median(times):.1f}", results


def means(results, keys):
    return [f"{np.mean([result[key] for result in results]):.3f}" for key in keys]


def classification(title, node_type, config, *overrides, **options):
    took, results = trials(config, *overrides, **options)
    scores = [result["labels"][node_type] for result in results]
    row(title, took, *means(scores, ("micro_f1", "macro_f1", "nmi")))


def recommendation(title, config, *overrides, baselines=True, **options):
    took, results = trials(config, *overrides, **options)
    for name in list(results[0]["links"]["scores"])[: None if baselines else 1]:
        scores = means([r["links"]["scores"][name] for r in results], ("recall", "ndcg", "auc"))
        row(*((title, took) if name == "model" else (name, "")), *scores)


def citeseer():
    stored = np.load(DATA / "citation_npz" / "citeseer.npz")
    links, words = (
        sparse.csr_array(
            tuple(stored[f"{name}_{part}"] for part in ("data", "indices", "indptr")),
            shape=stored[f"{name}_shape"],
        )
        for name in ("adj", "attr")
    )
    graph = hin.HeteroGraph.from_edges({("node", "node"): links != 0})
    graph.set_features("node", graph.ids("node"), words, "words")
    graph.set_labels("node", graph.ids("node"), stored["labels"])
    return graph


def warm_start():
    """Take 5% of four-area's authors out, train, and bring them back."""
    heading("5% new authors", "Seconds", "Their accuracy")
    graph, rows = layout("dblp_four_area"), []
    labels = graph.labels("author")
    classes = labels.matrix.toarray().argmax(axis=1)
    wrote, held = (graph.adjacency(("paper", t)).tocoo() for t in ("author", "conf"))
    papers, authors, venues = map(graph.ids, ("paper", "author", "conf"))
    del graph.relations["paper", "paper2term", "term"]
    for seed in SEEDS:
        new = np.random.default_rng(100 + seed).random(len(authors)) < 0.05
        kept = ~new[wrote.col]
        edges = {
            ("paper", "author"): (papers[wrote.row[kept]], authors[wrote.col[kept]]),
            ("paper", "conf"): (papers[held.row], venues[held.col]),
        }
        options = {"seed": seed, "verbose": False}
        old = hin.MetaPath2Vec(AUTHOR_PATH, **options).fit(hin.HeteroGraph.from_edges(edges))
        for start in (None, old):
            model = hin.MetaPath2Vec(AUTHOR_PATH, warm_start_from=start, **options)
            took = seconds(lambda model=model: model.fit(graph))
            vectors, known, asked = (
                model.embeddings_["author"],
                labels.known & ~new,
                labels.known & new,
            )
            classifier = LogisticRegression(max_iter=300).fit(vectors[known], classes[known])
            rows.append([took, classifier.score(vectors[asked], classes[asked])])
    for title, own in (("Full retrain", rows[::2]), ("Warm start", rows[1::2])):
        row(title, f"{np.median(own, axis=0)[0]:.2f}", f"{np.mean(own, axis=0)[1]:.3f}")


def links():
    heading("Recommendation", "Seconds", "Recall@10", "NDCG@10", "AUC")
    untuned = [
        f"model.{key}=null" for key in ("embed_size", "win_size", "neg_num", "walk_times", "lr")
    ]
    recommendation("MovieLens 100K, defaults", "metapath2vec/ml100k", *untuned, baselines=False)
    recommendation("MovieLens 100K, tuned", "metapath2vec/ml100k", baselines=False)
    recommendation("MovieLens 100K, NetMF", "netmf/ml100k")
    recommendation("MovieLens 1M", "metapath2vec/ml1m", seeds=[0])


def labels():
    heading("Classification", "Seconds", "Micro-F1", "Macro-F1", "NMI")
    for config in ("metapath2vec/four_area", "metapath2vec/four_area_plus_plus", "pte/four_area"):
        classification(config, "author", config, seeds=[0])
    for model in ("deepwalk", "node2vec", "line", "netmf"):
        classification(f"{model}/blogcatalog", "user", f"{model}/blogcatalog", seeds=[0])


def tuned():
    """Each split chooses among the settings on its training half, and scores the other half."""
    graph = blogcatalog()
    truth = graph.labels("user").matrix.toarray()
    heading("Classification", "Seconds", "Micro-F1", "Macro-F1", "Splits that chose the config")
    for config, rivals in RIVALS.items():
        times, tables = [], []
        for overrides in [[], *rivals]:
            path = ROOT / "configs" / f"{config}.yaml"
            model = load_config(path, [*overrides, "model.verbose=false"]).model
            times.append(seconds(lambda model=model: model.fit(graph)))
            tables.append(model.embeddings_["user"])
        choices, results = [], []
        for seed in range(SPLITS):
            # This is the half that `classify` trains on for this seed.
            half = np.random.default_rng(seed).permutation(len(truth))[: round(len(truth) / 2)]
            inner = [classify(table[half], truth[half], 0.5, 1)["micro_f1"] for table in tables]
            choices.append(np.argmax(inner))
            results.append(classify(tables[choices[-1]], truth, 0.5, 1, seed))
        scores = means(results, ("micro_f1", "macro_f1"))
        row(config, f"{times[0]:.1f}", *scores, f"{choices.count(0)} of {SPLITS}")


def attributes():
    heading("AttrHIN2Vec", "Seconds", "Micro-F1", "Macro-F1", "NMI")
    config, graph = "attrhin2vec/citeseer", citeseer()
    classification("Citeseer, with words", "node", config, graph=graph)
    classification("Citeseer, walks alone", "node", config, *WITHOUT_ATTRIBUTES, graph=graph)
    for title, overrides in {
        "weights and attributes": (),
        "weights only": WITHOUT_ATTRIBUTES,
        "attributes only": ("model.weighted=false",),
        "neither": (*WITHOUT_ATTRIBUTES, "model.weighted=false"),
    }.items():
        classification(f"MovieLens 100K genres, {title}", "item", "attrhin2vec/ml100k", *overrides)


if __name__ == "__main__":
    for job in sys.argv[1:] or ("links", "labels", "tuned", "attributes", "warm_start"):
        globals()[job]()
        print()
