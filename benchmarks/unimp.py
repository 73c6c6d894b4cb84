"""UniMP against PyG on facebook_pages, and its memory on generated graphs.

python benchmarks/unimp.py speed [--peer-python PATH] | scale [--nodes 1700000]

Each side runs in a process of its own. labels.py measures the quality of the defaults.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import DATA

import pgl_hin as hin

SETTINGS = {"num_layers": 3, "num_heads": 2, "hidden_size": 64, "dropout": 0.3, "lr": 0.005}
SETTINGS["label_rate"] = 0.625


def peak_gigabytes():
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1e6


def ours(folder, options):
    """The median training step: forward, backward and the optimiser."""
    from pgl_hin.training.loop import Loop

    times, step = [], Loop._step

    def timed(*arguments):
        started = time.perf_counter()
        loss = step(*arguments)
        times.append(time.perf_counter() - started)
        return loss

    Loop._step, started = timed, time.perf_counter()
    model = hin.UniMP(**SETTINGS | json.loads(options), verbose=False).fit(hin.load(folder))
    result = {
        "step": np.median(times),
        "peak": peak_gigabytes(),
        "fit": time.perf_counter() - started,
    }
    return result | {
        "accuracy": next(iter(hin.evaluate(model, baselines=False).values()))["micro_f1"]
    }


def apart(*arguments):
    return json.loads(subprocess.check_output([sys.executable, __file__, *map(str, arguments)]))


def speed(folder, arguments):
    from sklearn.decomposition import TruncatedSVD

    graph = hin.read_graph(layout="facebook_pages", path=DATA / "facebook_pages", verbose=False)
    x = TruncatedSVD(128, random_state=0).fit_transform(graph.features("page"))
    graph.set_features("page", graph.ids("page"), x)
    graph.save(folder / "graph")
    edges = np.array(graph.adjacency(("page", "page")).nonzero(), np.int64)
    train = np.array(graph.attributes("page")["split"].to_lists())[:, 0] == "train"
    np.savez(folder / "peer.npz", x, graph.labels("page").matrix.indices.astype(int), edges, train)
    peer = [arguments.peer_python, Path(__file__).with_name("unimp_peer.py"), folder / "peer.npz"]
    theirs = json.loads(subprocess.check_output(peer))
    own = apart("ours", folder / "graph", json.dumps({"epochs": arguments.epochs}))
    print(f"PyG: {theirs}\nours: {own}")
    print(f"{theirs['step'] / own['step']:.1f}x as fast; memory {own['peak'] / theirs['peak']:.2f}")


def generated(nodes, edges, folder):
    """ogbn-arxiv's shape: 128 features, 40 classes, skewed degrees, mostly like joined to like."""
    random = np.random.default_rng(0)
    sources = random.integers(nodes, size=edges // 2)
    classes = (
        np.where(random.random(len(sources)) < 0.65, sources, random.permutation(sources)) % 40
    )
    targets = (random.random(len(sources)) ** 2 * (nodes // 40)).astype(int) * 40 + classes
    graph = hin.HeteroGraph.from_edges(
        {("n", "n"): (sources, targets)}, nodes={"n": np.arange(nodes)}
    )
    x = random.standard_normal((nodes, 128), np.float32)
    x[np.arange(nodes), np.arange(nodes) % 40] += 2
    graph.set_features("n", np.arange(nodes), x)
    graph.set_labels("n", np.arange(nodes), np.arange(nodes) % 40)
    graph.save(folder)
    return folder


def scale(folder, arguments):
    whole = {"epochs": 3, "hidden_size": 128, "test_ratio": 0.4}
    sampled = {"epochs": 1, "samples": [5], "test_ratio": 0.97}
    for nodes, keywords in ((arguments.nodes // 10, whole), (arguments.nodes, sampled)):
        graph = generated(nodes, nodes * 230 // 17, folder)
        print(f"{nodes:,} nodes:", apart("ours", graph, json.dumps(keywords)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["speed", "scale", "ours"])
    parser.add_argument("given", nargs="*", help="For `ours`: a saved graph, and keywords as JSON.")
    parser.add_argument("--peer-python", default=sys.executable)
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--nodes", type=int, default=1_700_000)
    arguments = parser.parse_args()
    if arguments.part == "ours":
        print(json.dumps(ours(*arguments.given)))
    else:
        with tempfile.TemporaryDirectory() as temporary:
            {"speed": speed, "scale": scale}[arguments.part](Path(temporary), arguments)
