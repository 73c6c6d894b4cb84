"""GraphSage at its defaults: Gowalla, an epoch against PyG's LightGCN, GATNE, and awkward data.

python benchmarks/graphsage.py gowalla | gatne | awkward
python benchmarks/graphsage.py epoch [--peer-python PATH] [--batch-sizes 2048 25254] [--steps 8]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
from common import DATA, ROOT, heading, layout, row, seconds

import pgl_hin as hin
from pgl_hin.config import load_config
from pgl_hin.core.runtime import slices
from pgl_hin.evaluation.ranking import area_under_roc

RELATION = ("user", "item")


def graph_of(config):
    return hin.read_graph(**load_config(ROOT / "configs/graphsage" / config).graph, verbose=False)


def gowalla(_):
    """The shipped config, scored over all test users."""
    with tempfile.TemporaryDirectory() as folder:
        metrics = hin.train(ROOT / "configs/graphsage/gowalla.yaml", {"save_dir": folder}).metrics_
    scores = metrics["links"]["scores"]["model"]
    heading("Recall@20", "NDCG@20", "Epochs", "Fit")
    figures = f"{scores['recall']:.4f}", f"{scores['ndcg']:.4f}"
    row(*figures, metrics["epochs"], f"{metrics['train_seconds']:.0f} s")


def step_seconds(graph, batch_size, steps):
    """The median time of a training step within a real fit, after one that warms up."""
    import pgl_hin.nn  # noqa: F401  (This prepares the environment before Paddle loads.)
    from pgl_hin.training.loop import Loop

    step, times = Loop._step, []

    def timed(*arguments):
        if len(times) > steps:
            raise TimeoutError
        started, loss = time.perf_counter(), step(*arguments)
        times.append(time.perf_counter() - started)
        return loss

    try:
        with patch.object(Loop, "_step", timed):
            hin.GraphSage(embed_size=64, batch_size=batch_size, valid_ratio=0, verbose=False).fit(
                graph
            )
    except TimeoutError:
        pass
    return np.median(times[1:])


def epoch(arguments):
    """Both have 3 layers of 64 on all of Gowalla. An epoch is the median step times the steps."""
    graph = graph_of("gowalla.yaml")
    users, items = graph.adjacency(RELATION).nonzero()
    pairs = np.array([users, items + graph.num_nodes("user")], np.int64)
    heading("Batch", "Our epoch", "PyG's graph", "PyG's epoch", "Ratio")
    for batch_size in arguments.batch_sizes:
        steps = len(users) / batch_size
        ours = step_seconds(graph, batch_size, arguments.steps) * steps
        with tempfile.TemporaryDirectory() as folder:
            np.savez(path := Path(folder, "pairs.npz"), pairs=pairs)
            peer = [arguments.peer_python, Path(__file__).with_name("lightgcn_peer.py"), path]
            timed = subprocess.check_output([*peer, str(batch_size), str(arguments.steps)])
        for form, step in json.loads(timed).items():
            theirs = step * steps
            row(batch_size, f"{ours:.1f} s", form, f"{theirs:.1f} s", f"{theirs / ours:.1f}x")


def pair_auc(model, path):
    """GATNE's protocol: the mean over the kinds of link, without pairs that have an unseen node.

    The second figure leaves out the test links that training holds in either direction.
    """
    graph, table = model.graph_, np.loadtxt(path, np.int64)
    table = table[np.isin(table[:, 1:3], graph.ids("product").astype(np.int64)).all(axis=1)]
    found = []
    for kind in np.unique(table[:, 0]):
        relation, own = ("product", f"link_{kind}", "product"), table[table[:, 0] == kind]
        sources, items = (graph.rows("product", own[:, column]) for column in (1, 2))
        scorer, scores = model.link_scores(relation), np.empty(len(own))
        for part in slices(len(own), 1000):
            scores[part] = scorer.block(sources[part])[:, items[part]].diagonal()
        is_link, is_new = own[:, 3] == 1, graph.adjacency(relation)[sources, items] == 0
        wrong = scores[~is_link]
        found.append(
            [area_under_roc(scores[right], wrong) for right in (is_link, is_link & is_new)]
        )
    return np.mean(found, axis=0)


def gatne(_):
    graph = graph_of("gatne_amazon.yaml")
    heading("combine", "ROC-AUC", "Without repeated links", "Epochs", "Fit")
    for combine in ("gatne", "sum"):
        model = hin.GraphSage(combine=combine, verbose=False)
        took = seconds(partial(model.fit, graph))
        figures = (f"{auc:.4f}" for auc in pair_auc(model, DATA / "gatne_amazon/test.txt.gz"))
        row(combine, *figures, len(model.loss_), f"{took:.0f} s")


def awkward_copies():
    """MovieLens 100K with its attributes, and copies of its ratings."""
    graph, random = layout("ml-100k"), np.random.default_rng(0)
    pairs = np.array(graph.adjacency(RELATION).nonzero())
    order = random.permutation(pairs.shape[1])

    def copy(edges, *weights, **keys):
        return hin.HeteroGraph.from_edges({RELATION: (*edges, *weights)}, **keys)

    yield "as published", graph
    yield "12 edges per user", copy(pairs[:, order[: 12 * 943]])
    yield "3 edges per user", copy(pairs[:, order[: 3 * 943]])
    yield "items shuffled", copy([pairs[0], pairs[1, order]])
    yield "directed, wild weights", copy(pairs, random.lognormal(10, 4, len(order)), symmetry=False)
    noisy = copy(pairs[:, order[: 12 * 943]])
    noisy.set_features("item", ids := noisy.ids("item"), 1e6 * random.random((len(ids), 20)))
    yield "12 edges, useless columns", noisy


def awkward(arguments):
    """Recall@20 on a random fifth of the edges."""
    heading("Copy", "Popularity", *arguments.layers)
    for name, graph in awkward_copies():
        training, test = hin.hold_out(graph, RELATION, ratio=0.2)
        models = [hin.GraphSage(layer=layer, verbose=False) for layer in arguments.layers]
        scores = [hin.evaluate_links(model.fit(training), test, 20)["scores"] for model in models]
        found = [scores[0]["popularity"], *(each["model"] for each in scores)]
        row(name, *(f"{each['recall']:.3f}" for each in found))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (gowalla, epoch, gatne, awkward)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--peer-python", default=sys.executable)
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[2048, 25254])
    parser.add_argument("--steps", type=int, default=8)
    parser.add_argument("--layers", nargs="+", default=["lightgcn", "sage", "gat", "gin"])
    arguments = parser.parse_args()
    parts[arguments.part](arguments)
