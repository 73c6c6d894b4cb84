"""UniMP against PyG on facebook_pages, and its memory on generated graphs.

python benchmarks/unimp.py speed | scale | quality. Each side runs in a process of its own.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import DATA, ROOT, heading, row

import pgl_hin as hin
from pgl_hin.config import load_config

EPOCHS, PEER_EPOCHS = 100, 8
SETTINGS = {"num_layers": 3, "num_heads": 2, "hidden_size": 64, "dropout": 0.3, "lr": 0.005}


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
    return result | {"accuracy": next(iter(hin.evaluate(model).values()))["micro_f1"]}


def peer(path):
    """PyG's layer in the model of its UniMP example."""
    import torch
    from torch.nn import functional
    from torch_geometric.nn import MaskLabel, TransformerConv

    x, y, edges, train = (torch.from_numpy(array) for array in np.load(path).values())
    layers = [TransformerConv(128, 64, 2, beta=True) for _ in range(2)]
    layers.append(TransformerConv(128, 4, 2, concat=False, beta=True))
    norms, labels = [torch.nn.LayerNorm(128) for _ in range(2)], MaskLabel(4, 128)
    optimiser = torch.optim.Adam(torch.nn.ModuleList([*layers, *norms, labels]).parameters(), 0.005)
    times = []
    for _ in range(PEER_EPOCHS):
        started = time.perf_counter()
        visible = MaskLabel.ratio_mask(train, 0.625)
        states = labels(x, y, visible)
        for layer, norm in zip(layers, [*norms, None], strict=True):
            states = layer(functional.dropout(states, 0.3), edges)
            states = norm(states).relu() if norm else states
        optimiser.zero_grad()
        functional.cross_entropy(states[train ^ visible], y[train ^ visible]).backward()
        optimiser.step()
        times.append(time.perf_counter() - started)
    return {"step": np.median(times), "peak": peak_gigabytes()}


def apart(*arguments):
    return json.loads(subprocess.check_output([sys.executable, __file__, *map(str, arguments)]))


def speed(folder):
    from sklearn.decomposition import TruncatedSVD

    graph = hin.read_graph(layout="facebook_pages", path=DATA / "facebook_pages", verbose=False)
    x = TruncatedSVD(128, random_state=0).fit_transform(graph.features("page"))
    graph.set_features("page", graph.ids("page"), x)
    graph.save(folder / "graph")
    edges = np.array(graph.adjacency(("page", "page")).nonzero(), np.int64)
    train = np.array(graph.attributes("page")["split"].to_lists())[:, 0] == "train"
    np.savez(folder / "peer.npz", x, graph.labels("page").matrix.indices.astype(int), edges, train)
    theirs = apart("peer", folder / "peer.npz")
    own = apart("ours", folder / "graph", json.dumps({"epochs": EPOCHS}))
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


def scale(folder):
    whole = {"epochs": 3, "hidden_size": 128, "test_ratio": 0.4}
    print("170 k nodes:", apart("ours", generated(170_000, 2_300_000, folder), json.dumps(whole)))
    sampled = {"epochs": 1, "samples": [5], "test_ratio": 0.97}
    print(
        "1.7 M nodes:", apart("ours", generated(1_700_000, 23_000_000, folder), json.dumps(sampled))
    )


def quality(_):
    """The shipped configs with seeds 0 to 4. Each pair of runs shares its metapath2vec vectors."""
    heading("Data", "Score", "With labels", "Without")
    for name, key in {
        "four_area": "micro_f1",
        "cora": "micro_f1",
        "facebook_pages": "micro_f1",
        "tolokers": "auc",
    }.items():
        scores = []
        for seed in range(5):
            run = load_config(
                ROOT / f"configs/unimp/{name}.yaml", [f"seed={seed}", "model.verbose=false"]
            )
            graph, model = hin.read_graph(**run.graph, verbose=False), run.model
            for rate in (run.model.label_rate, 0):
                model.label_rate = rate
                graph, model.fill_features = model.fit(graph).graph_, "none"
                scores.append(hin.evaluate(model)[model.answered_types()[0]][key])
        row(
            name,
            key,
            *(f"{np.mean(each):.4f} ± {np.std(each):.4f}" for each in (scores[::2], scores[1::2])),
        )


if __name__ == "__main__":
    job, *given = sys.argv[1:]
    if given:
        print(json.dumps({"ours": ours, "peer": peer}[job](*given)))
    else:
        with tempfile.TemporaryDirectory() as temporary:
            {"speed": speed, "scale": scale, "quality": quality}[job](Path(temporary))
