"""Test scores and times of the shipped configs, and of a warm start against a full retrain."""

import numpy as np
from common import AUTHOR_PATH, DATA, ROOT, heading, layout, row, seconds
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import pgl_hin as hin
from pgl_hin.config import load_config
from pgl_hin.pipeline import experiment

SEEDS = (0, 1, 2)
WITHOUT_ATTRIBUTES = ("model.name=metapath2vec", "model.attributes=null")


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


def main():
    heading("Recommendation", "Seconds", "Recall@10", "NDCG@10", "AUC")
    untuned = [
        f"model.{key}=null" for key in ("embed_size", "win_size", "neg_num", "walk_times", "lr")
    ]
    recommendation("MovieLens 100K, defaults", "metapath2vec/ml100k", *untuned, baselines=False)
    recommendation("MovieLens 100K, tuned", "metapath2vec/ml100k", baselines=False)
    recommendation("MovieLens 100K, NetMF", "netmf/ml100k")
    recommendation("MovieLens 1M", "metapath2vec/ml1m", seeds=[0])

    print()
    heading("Classification", "Seconds", "Micro-F1", "Macro-F1", "NMI")
    for config in ("metapath2vec/four_area", "metapath2vec/four_area_plus_plus", "pte/four_area"):
        classification(config, "author", config, seeds=[0])
    for model in ("deepwalk", "node2vec", "line", "netmf"):
        classification(f"{model}/blogcatalog", "user", f"{model}/blogcatalog", seeds=[0])
    for config in ("deepwalk/blogcatalog_published", "deepwalk/blogcatalog_tuned"):
        classification(config, "user", config, "eval.repeats=10", seeds=[0])

    print()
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

    print()
    heading("5% new authors", "Seconds", "Their accuracy")
    warm_start()


if __name__ == "__main__":
    main()
