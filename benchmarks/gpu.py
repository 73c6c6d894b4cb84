"""The CUDA skip-gram against the CPU and PyG, on one GPU: python benchmarks/gpu.py

It needs the cuda extra, and for the peer torch with torch_geometric. It needs no Paddle.
"""

import time
from importlib.util import find_spec

import numpy as np
from common import AUTHOR_PATH, DATA, heading, layout, row, seconds

import pgl_hin as hin
from pgl_hin.io.generate import academic_network

PEER_SECONDS = 10


def peer_tokens_per_second(graph):
    import torch
    from torch_geometric.nn import MetaPath2Vec

    types = AUTHOR_PATH.split("-")
    hops = [(src, "to", dst) for src, dst in zip(types[:-1], types[1:], strict=True)]  # noqa: RUF007
    edges = {
        hop: torch.from_numpy(np.array(graph.adjacency(hop[::2]).nonzero(), np.int64))
        for hop in hops
    }
    model = MetaPath2Vec(edges, 128, hops, 99, 7, num_negative_samples=5, sparse=True).cuda()
    optimiser, walks, started = torch.optim.SparseAdam(list(model.parameters())), -1, 0
    for positive, negative in model.loader(batch_size=512, shuffle=True, num_workers=8):
        optimiser.zero_grad()
        model.loss(positive.cuda(), negative.cuda()).backward()
        optimiser.step()
        torch.cuda.synchronize()
        walks, started = (0, time.perf_counter()) if walks < 0 else (walks + 512, started)
        if time.perf_counter() - started > PEER_SECONDS:
            break
    return 100 * walks / (time.perf_counter() - started)


if __name__ == "__main__":
    graphs = {"Generated, 1.2 M nodes": academic_network(300_000, 900_000, 2000)}
    if (DATA / "dblp_four_area").exists():
        graphs["four-area"] = layout("dblp_four_area")
    hin.MetaPath2Vec(AUTHOR_PATH, device="gpu").fit(academic_network())  # compiles, and self-checks
    heading("Data", "Trainer", "M tokens/s", "Micro-F1")
    for name, graph in graphs.items():
        for device in ("gpu", "cpu"):
            model = hin.MetaPath2Vec(AUTHOR_PATH, walk_times=10, device=device, verbose=False)
            taken = seconds(lambda model=model, graph=graph: model.fit(graph))
            score = hin.evaluate(model, [0.2])["author"]["micro_f1"]
            row(
                name,
                device,
                f"{model.training_summary()['tokens'] / taken / 1e6:.1f}",
                f"{score:.3f}",
            )
        if find_spec("torch_geometric"):
            row(name, "PyG", f"{peer_tokens_per_second(graph) / 1e6:.2f}", "")
