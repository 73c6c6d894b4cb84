"""The classifiers at their defaults: quality beside the baselines, speed against HGT, and scale.

python benchmarks/labels.py quality [--models NAME ...] [--sets NAME ...] [--seeds 5]
python benchmarks/labels.py speed [--peer-python PATH] | scale [--nodes 1000000]
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from common import DATA, blogcatalog, heading, median_seconds, row, seconds
from scipy import sparse

import pgl_hin as hin
from pgl_hin.base.registry import model_class
from pgl_hin.features import fit_encoders


def read(layout, path, **keys):
    return hin.read_graph(layout=layout, path=DATA / path, verbose=False, **keys)


def hgb(name):
    """Without ACM's abstracts, which the published models do not read."""
    graph = read("hgb", f"hgb/{name}.zip")
    graph.nodes = {t: replace(nodes, strings={}) for t, nodes in graph.nodes.items()}
    return graph


def movielens_1m():
    folder = DATA / "ml-1m"
    films = {"path": folder / "movies.dat", "sep": "::", "header": False, "encoding": "latin-1"}
    return hin.read_graph(
        {("user", "item"): {"path": folder / "ratings.parquet", "columns": [0, 1]}},
        nodes={"item": films | {"id": 0, "text": 1}},
        labels={"item": films | {"columns": [0, 2], "list_sep": "|"}},
        verbose=False,
    )


# Each set, its labelled type and, where it has no split of its own, the share kept for the test.
SETS = {
    "hgb_dblp": (partial(hgb, "DBLP"), "author", 0),
    "hgb_acm": (partial(hgb, "ACM"), "paper", 0),
    "hgb_imdb": (partial(hgb, "IMDB"), "movie", 0),
    "heco_dblp": (partial(read, "heco", "heco_dblp", split=20), "author", 0),
    "facebook_pages": (partial(read, "facebook_pages", "facebook_pages"), "page", 0),
    "cora": (partial(read, "npz", "citation_npz/cora.npz"), "node", 0.8),
    "citeseer": (partial(read, "npz", "citation_npz/citeseer.npz"), "node", 0.8),
    "tolokers": (partial(read, "npz", "tolokers/tolokers.npz", split=0), "node", 0),
    "four_area": (partial(read, "dblp_four_area", "dblp_four_area"), "author", 0.8),
    "blogcatalog": (blogcatalog, "user", 0.5),
    "cora_text": (partial(read, "cane", "cora_text_cane"), "paper", 0.8),
    "citeseer_m10": (partial(read, "tridnr", "citeseer_m10"), "paper", 0.8),
    "ml_100k": (partial(read, "ml-100k", "ml-100k"), "item", 0.5),
    "ml_1m": (movielens_1m, "item", 0.5),
}


def quality(arguments):
    """Means over the seeds. A baseline is scored on the very split of the model in its row."""
    heading("Set", "Model", "Micro-F1", "Macro-F1", "AUC", "Best baselines", "Seconds")
    for name in arguments.sets:
        load, node_type, test_ratio = SETS[name]
        graph = load()
        for kind in arguments.models:
            runs, times = [], []
            for seed in range(arguments.seeds):
                keys = {"node_type": node_type, "test_ratio": test_ratio, "seed": seed}
                model = model_class(kind, "--models")(**keys, verbose=False)
                times.append(seconds(partial(model.fit, graph)))
                scores = hin.evaluate(model, seed=seed)[node_type]
                runs.append({"model": scores} | scores["baselines"])
            ours, rivals = [], []
            for metric in ("micro_f1", "macro_f1", "auc"):
                if metric not in runs[0]["model"]:
                    ours.append("")
                    continue
                means = {who: np.mean([run[who][metric] for run in runs]) for who in runs[0]}
                ours.append(f"{means.pop('model'):.4f}")
                best = max(means, key=means.get)
                rivals.append(f"{means[best]:.4f} {best}")
            row(name, kind, *ours, ", ".join(rivals), f"{np.median(times):.1f}")


def speed(arguments):
    """A whole warmed fit, against HGT's training up to the epoch with its best validation score."""
    heading("Set", "PathClassifier", "HGT", "Its epoch", "Its Macro-F1", "Ratio")
    for name in (name for name in arguments.sets if name.startswith("hgb")):
        load, target, _ = SETS[name]
        graph, model = load(), hin.PathClassifier(verbose=False)
        ours = median_seconds(partial(model.fit, graph))
        arrays = {"labels": graph.labels(target).matrix.toarray(), "roles": model.roles_[target]}
        for node_type, encoder in fit_encoders(graph).items():
            arrays[node_type] = sparse.csr_array(encoder.matrix(graph.nodes[node_type])).toarray()
        for number, (key, backwards) in enumerate(graph.directions()):
            src, dst = key[::-2] if backwards else key[::2]
            edges = np.array(graph.follow(key, backwards).nonzero(), np.int64)
            arrays[f"{src} r{number} {dst}"] = edges
        with tempfile.TemporaryDirectory() as folder:
            np.savez(path := Path(folder, "graph.npz"), **arrays)
            command = [arguments.peer_python, Path(__file__).with_name("hgt_peer.py"), path, target]
            peer = json.loads(subprocess.check_output(command))
        figures = f"{peer['seconds']:.1f} s", peer["epoch"], f"{peer['test']:.3f}"
        row(name, f"{ours:.2f} s", *figures, f"{peer['seconds'] / ours:.0f}x")


def scale(arguments):
    """Papers and authors with skewed degrees, ten edges per node, 128 features and ten classes."""
    random, classes = np.random.default_rng(0), 10
    papers, authors = arguments.nodes * 7 // 10, arguments.nodes * 3 // 10

    def edges(count):
        sources = random.integers(papers, size=5 * arguments.nodes)
        ranks = (random.random(len(sources)) ** 3 * (count // classes)).astype(int)
        stray = random.random(len(sources)) < 0.7
        topics = np.where(stray, random.integers(classes, size=len(sources)), sources % classes)
        return sparse.coo_array(
            (np.ones(len(sources), bool), (sources, ranks * classes + topics)), (papers, count)
        )

    graph = hin.HeteroGraph.from_edges(
        {("paper", "paper"): edges(papers), ("paper", "author"): edges(authors)}
    )
    centres = 0.1 * random.standard_normal((classes, 128), np.float32)
    for node_type, count in (("paper", papers), ("author", authors)):
        features = random.standard_normal((count // classes, classes, 128), np.float32)
        features += centres
        graph.set_features(node_type, np.arange(count), features.reshape(count, 128))
    del features
    labelled = random.permutation(papers)[: papers // 2]
    graph.set_labels("paper", labelled, labelled % classes)
    model = hin.PathClassifier(test_ratio=0.2, verbose=False)
    took = seconds(partial(model.fit, graph))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    test = model.known("paper", 3)
    right = model.probabilities_["paper"][test.rows].argmax(axis=1) == test.labels.argmax(axis=1)
    heading("Nodes", "Edges", "Fit", "Peak memory, graph included", "Accuracy")
    row(
        f"{graph.num_nodes():,}",
        f"{graph.num_edges():,}",
        f"{took:.0f} s",
        f"{peak:.1f} GB",
        f"{right.mean():.3f}",
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (quality, speed, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--models", nargs="+", default=["path_classifier", "unimp"])
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--peer-python", default=sys.executable)
    parser.add_argument("--nodes", type=int, default=1_000_000)
    arguments = parser.parse_args()
    parts[arguments.part](arguments)
