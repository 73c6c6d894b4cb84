"""`Auto` at its defaults, beside each of its candidates alone and a tuned ALS, on the test data.

python benchmarks/auto.py links [--sets NAME ...] [--parts auto singles als-validation als-test]
python benchmarks/auto.py labels [--sets NAME ...] [--parts auto singles] [--seeds 5]
"""

import argparse
from functools import partial

import labels as labelled
import numpy as np
import recommend
from common import heading, row, seconds

import pgl_hin as hin
from pgl_hin.models.auto import candidates
from pgl_hin.models.auto.members import build_model

LINK_SETS = ["gowalla", "tmall-purchases", "citeulike", "ml-1m-thinned"]
ALS_PARTS = ("als-validation", "als-test")
LABEL_SETS = ["hgb_dblp", "hgb_acm", "hgb_imdb"]


def alone(candidate, keywords):
    """The candidate as `Auto` would train it in the end."""
    described = {"name": candidate.name, **candidate.keywords}
    return build_model(described, keywords | {"verbose": False}, candidate.name)


def chosen(auto):
    return next(entry["name"] for entry in auto.leaderboard_ if entry["chosen"])


def ratios(results):
    """Auto's score over that of the best single model, and over that of each ALS."""
    singles = [score for name, score in results.items() if name not in ("auto", *ALS_PARTS)]
    rivals = max(singles, default=None), *map(results.get, ALS_PARTS)
    return [f"{results['auto'] / r:.3f}" if r and "auto" in results else "" for r in rivals]


def links_on(name, asked):
    load, k, tunes_als = recommend.SETS[name]
    (graph, test), among, results = load(), recommend.ranked_in(name), {}

    def show(key, title, scores, took):
        results[key] = scores["recall"]
        row(name, title, k, f"{scores['recall']:.4f}", f"{scores['ndcg']:.4f}", took, "", "", "")

    def run(model):
        took = seconds(partial(model.fit, graph))
        title = f"auto: {chosen(model)}" if model.name == "auto" else model.name
        show(model.name, title, recommend.tested(model, test, k, among), f"{took:.0f}")

    reading = {"ernie_name": recommend.MINILM}
    if "auto" in asked.parts:
        run(hin.Auto(test.relation, links={"k": k}, time_budget=asked.budget, **reading))
    for candidate in candidates.for_links(graph, test.relation, 0) * ("singles" in asked.parts):
        if candidate.name in (asked.models or [candidate.name]):
            run(alone(candidate, {"relation": test.relation, **reading}))
    for part in ALS_PARTS:
        if part in asked.parts and tunes_als:
            show(part, *recommend.tuned_als(graph, test, k, among, part.removeprefix("als-")), "")
    if "als-test" in asked.parts and name == "gowalla":
        matrix = recommend.binary(graph.adjacency(test.relation))
        als = recommend.fit_als(matrix, **recommend.GOWALLA_ALS)
        scores = recommend.als_measure(graph, test, k, among)(als.user_factors, als.item_factors)
        show("als-test", f"ALS, {recommend.GOWALLA_ALS}", scores, "")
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
    ratio, *_ = ratios({model: figures[1] for model, figures in means.items()})
    row(name, "auto's Macro-F1, as a ratio", "", "", "", ratio)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["links", "labels"])
    parser.add_argument("--sets", nargs="+", choices=[*recommend.SETS, *labelled.SETS])
    parts = ["auto", "singles", *ALS_PARTS]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--models", nargs="+", help="only these of the single recommenders")
    parser.add_argument("--budget", type=float, default=hin.Auto.time_budget)
    parser.add_argument("--seeds", type=int, default=5)
    asked = parser.parse_args()
    if asked.task == "links":
        rivals = "To best single", "To ALS tuned on validation", "To ALS tuned on the test"
        heading("Data", "Model", "k", "Recall", "NDCG", "Seconds", *rivals)
        for name in asked.sets or LINK_SETS:
            links_on(name, asked)
    else:
        heading("Data", "Model", "Micro-F1", "Macro-F1", "Seconds", "To best single")
        for name in asked.sets or LABEL_SETS:
            labels_on(name, asked)
