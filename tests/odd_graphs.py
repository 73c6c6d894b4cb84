"""Runs the models on seeded, degenerate graphs, and prints how many gave a result.

`test_faults.py` starts it with numba's bounds checks on, which must be set before numba loads.
"""

import contextlib
import sys

import numpy as np

import pgl_hin as hin
from pgl_hin.base import products
from pgl_hin.linalg import sweeps

products.COMPILED_FROM = sweeps.COMPILED_FROM = 0

WALKS = {"embed_size": 3, "walk_times": 2, "walk_len": 5, "verbose": False}
EDGES = {"embed_size": 9, "samples": 50, "verbose": False}
MODELS = [
    lambda: hin.MetaPath2Vec("a-b-a; b-a-b", typed_negatives=True, subsample=0.1, **WALKS),
    lambda: hin.MetaPath2Vec("a-b-a-a", skip_types=["b"], neg_num=7, **WALKS),
    lambda: hin.DeepWalk(restart=0.3, hierarchical_softmax=True, **WALKS),
    lambda: hin.Node2Vec(p=1e-6, q=1e6, **WALKS),
    lambda: hin.AttrHIN2Vec("a-b-a", attr_size=1, **WALKS),
    lambda: hin.PTE(**EDGES),
    lambda: hin.LINE(order=1, **EDGES),
    lambda: hin.NetMF(embed_size=2, verbose=False),
    lambda: hin.PathSim("a-b-a"),
    lambda: hin.PathRandomWalk(["a-b-a", "a-a"]),
    lambda: hin.PersonalisedPageRank(),
    lambda: hin.SimRank(exact_nodes=0, error=1),
    lambda: hin.RankClus("a-b", n_clusters=2),
    lambda: hin.PathSelClus("a-b", seeds={0: "x", 1: "y"}),
    lambda: hin.GNetMine(),
    lambda: hin.UniMP(epochs=1, hidden_size=3, samples=1, fill_features="none", verbose=False),
]


def odd_graph(random):
    """Empty relations, self-loops, dead ends, isolated nodes, and weights from 0 to 1e30."""
    sizes = {"a": random.integers(2, 7), "b": random.integers(1, 5)}

    def edges(src, dst):
        count = random.choice([0, 1, 4, 12])
        ends = (random.integers(sizes[t], size=count) for t in (src, dst))
        return (*ends, random.choice([0, 1e-30, 1, 1e30], count) if random.random() < 0.5 else None)

    graph = hin.HeteroGraph.from_edges(
        {key: edges(*key) for key in (("a", "b"), ("a", "a"))},
        nodes={t: range(size) for t, size in sizes.items()},
        directed=[("a", "a")] * random.integers(2),
    )
    graph.set_labels("a", [0, 1], ["x", "y"])
    graph.set_attribute("a", [1], ["z"], "kind")
    return graph


def is_sound(model):
    if not hasattr(model, "reached_"):
        return all(
            np.isfinite(probabilities).all() for probabilities in model.probabilities_.values()
        )
    asked = np.repeat(model.graph_.ids("a")[model.reached_["a"]], 5)
    return not np.isnan(model.most_similar(asked, node_type="a")[1]).any()


if __name__ == "__main__":
    results = np.zeros(len(MODELS), int)
    for seed in range(int(sys.argv[1])):
        graph = odd_graph(np.random.default_rng(seed))
        for number, make in enumerate(MODELS):
            with contextlib.suppress(hin.InputError):
                assert is_sound(make().fit(graph)), (seed, number)
                results[number] += 1
    print(results.min())
