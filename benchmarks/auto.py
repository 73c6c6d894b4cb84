"""`Auto` at its defaults, beside each of its candidates alone and a tuned ALS, on the test data.

python benchmarks/auto.py links [--sets NAME ...] [--parts auto singles als] [--budget SECONDS]
python benchmarks/auto.py labels [--sets NAME ...] [--parts auto singles] [--seeds 5]
"""

import argparse
from functools import partial

import labels as labelled
import numpy as np
import recommend
from common import heading, row, seconds

import pgl_hin as hin
from pgl_hin.base.scores import Factors
from pgl_hin.base.search import Search
from pgl_hin.models.auto import candidates
from pgl_hin.models.auto.members import build_model

LINK_SETS = ["gowalla", "tmall-purchases", "citeulike", "ml-1m-thinned"]
LABEL_SETS = ["hgb_dblp", "hgb_acm", "hgb_imdb"]


def alone(candidate, keywords):
    """The candidate as `Auto` would train it in the end."""
    described = {"name": candidate.name, **candidate.keywords}
    return build_model(described, keywords | {"verbose": False}, candidate.name)


def chosen(auto):
    return next(entry["name"] for entry in auto.leaderboard_ if entry["chosen"])


def ratios(results):
    """Auto's score over that of the best single model, and over that of ALS."""
    singles = [score for name, score in results.items() if name not in ("auto", "als")]
    rivals = max(singles, default=None), results.get("als")
    return [f"{results['auto'] / r:.3f}" if r and "auto" in results else "" for r in rivals]


def links_on(name, asked):
    load, k, tunes_als = recommend.SETS[name]
    graph, test = load()
    seen, questions = graph.adjacency(test.relation), test.questions(graph)
    # CiteULike's published figures rank only the articles that have a training edge.
    among, results = "trained" if name.startswith("citeulike") else "all", {}

    def show(key, title, scores, took):
        results[key] = scores["recall"]
        row(name, title, k, f"{scores['recall']:.4f}", f"{scores['ndcg']:.4f}", took, "", "")

    def tested(model):
        options = {"max_queries": "all", "candidates": among, "baselines": False}
        return hin.evaluate_links(model, test, k, **options)["scores"]["model"]

    def measure(users, items):
        eligible = np.bincount(seen.indices, minlength=len(items)) >= (among == "trained")
        return questions.ask(Search(Factors(users.__getitem__, items, eligible), seen), k)

    if "auto" in asked.parts:
        auto = hin.Auto(test.relation, links={"k": k}, time_budget=asked.budget)
        took = seconds(partial(auto.fit, graph))
        show("auto", f"auto: {chosen(auto)}", tested(auto), f"{took:.0f}")
    for candidate in candidates.for_links(graph, test.relation, 0) * ("singles" in asked.parts):
        model = alone(candidate, {"relation": test.relation})
        took = seconds(partial(model.fit, graph))
        show(candidate.name, candidate.name, tested(model), f"{took:.0f}")
    if "als" in asked.parts and tunes_als:
        show("als", *recommend.best_als(recommend.binary(seen), measure), "")
    elif "als" in asked.parts and name == "gowalla":
        als = recommend.fit_als(recommend.binary(seen), **recommend.GOWALLA_ALS)
        show(
            "als", f"ALS, {recommend.GOWALLA_ALS}", measure(als.user_factors, als.item_factors), ""
        )
    row(name, "auto's recall, as a ratio", *[""] * 4, *ratios(results))


def labels_on(name, asked):
    load, node_type, test_ratio = labelled.SETS[name]
    graph, runs, winners = load(), {}, []
    truth = graph.labels(node_type)
    singles = candidates.for_labels(graph, len(truth.values), truth.is_multi)
    for seed in range(asked.seeds):
        keywords = {"node_type": node_type, "test_ratio": test_ratio, "seed": seed}
        models = [hin.Auto(**keywords, time_budget=asked.budget)] * ("auto" in asked.parts)
        models += [alone(candidate, keywords) for candidate in singles if "singles" in asked.parts]
        for model in models:
            took = seconds(partial(model.fit, graph))
            scores = hin.evaluate(model, baselines=False)[node_type]
            runs.setdefault(model.name, []).append([scores["micro_f1"], scores["macro_f1"], took])
            winners += [chosen(model)] if model.name == "auto" else []
    means = {model: np.mean(figures, axis=0) for model, figures in runs.items()}
    for model, (micro, macro, took) in means.items():
        title = f"auto: {', '.join(dict.fromkeys(winners))}" if model == "auto" else model
        row(name, title, f"{micro:.4f}", f"{macro:.4f}", f"{took:.0f}", "")
    ratio, _ = ratios({model: figures[1] for model, figures in means.items()})
    row(name, "auto's Macro-F1, as a ratio", "", "", "", ratio)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["links", "labels"])
    parser.add_argument("--sets", nargs="+", choices=[*recommend.SETS, *labelled.SETS])
    parts = ["auto", "singles", "als"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--budget", type=float, default=hin.Auto.time_budget)
    parser.add_argument("--seeds", type=int, default=5)
    asked = parser.parse_args()
    if asked.task == "links":
        heading("Data", "Model", "k", "Recall", "NDCG", "Seconds", "To best single", "To ALS")
        for name in asked.sets or LINK_SETS:
            links_on(name, asked)
    else:
        heading("Data", "Model", "Micro-F1", "Macro-F1", "Seconds", "To best single")
        for name in asked.sets or LABEL_SETS:
            labels_on(name, asked)
