"""Walking speed against DGL and ensmallen. Our time includes laying the graph out for walking."""

import itertools
from functools import partial

import numpy as np
from common import AUTHOR_PATH, DATA, blogcatalog, heading, layout, median_seconds, row

import pgl_hin as hin

WALK_LEN, WALK_TIMES = 101, 10


def report(job, ours, peer, theirs, count_steps):
    our_rate = (ours()[:, 1:] >= 0).sum() / median_seconds(ours) / 1e6
    their_rate = count_steps(theirs()) / median_seconds(theirs, 3) / 1e6
    row(job, f"{our_rate:.0f}", f"{peer} {their_rate:.1f}", f"{our_rate / their_rate:.1f}x")


def meta_path():
    import dgl
    import torch

    graph = layout("net_dbis")
    types = AUTHOR_PATH.split("-")
    hops = [(src, f"{src}2{dst}", dst) for src, dst in itertools.pairwise(types)]
    matrices = {hop: graph.adjacency(hop[::2]).tocoo() for hop in hops}
    peer = dgl.heterograph({hop: (m.row, m.col) for hop, m in matrices.items()}, idtype=torch.int32)
    starts = torch.arange(graph.num_nodes("author"), dtype=torch.int32).repeat(WALK_TIMES)
    path = hops * (WALK_LEN // len(hops))
    report(
        "Meta-path, DBIS",
        partial(hin.walk, graph, AUTHOR_PATH, walk_len=WALK_LEN, walk_times=WALK_TIMES),
        "DGL",
        lambda: dgl.sampling.random_walk(peer, starts, metapath=path)[0],
        lambda walks: int((walks[:, 1:] >= 0).sum()),
    )


def homogeneous():
    import ensmallen

    graph = blogcatalog()
    peer = ensmallen.Graph.from_csv(
        edge_path=str(DATA / "blogcatalog" / "edges.csv"),
        directed=False,
        edge_list_separator=",",
        edge_list_header=False,
        sources_column_number=0,
        destinations_column_number=1,
        verbose=False,
    )
    peer.enable()  # its faster, less compact layout
    for p, q in ((1, 1), (0.25, 0.25), (0.25, 4), (4, 0.25)):
        biases = {"return_weight": 1 / p, "explore_weight": 1 / q}
        report(
            "Uniform, BlogCatalog" if p == q == 1 else f"node2vec p={p} q={q}, BlogCatalog",
            partial(hin.walk, graph, p=p, q=q, walk_len=WALK_LEN, walk_times=WALK_TIMES),
            "ensmallen",
            partial(peer.complete_walks, walk_length=WALK_LEN, iterations=WALK_TIMES, **biases),
            lambda walks: np.asarray(walks)[:, 1:].size,
        )


if __name__ == "__main__":
    heading("Walks", "pgl_hin, M steps/s", "Peer, M steps/s", "Ratio")
    meta_path()
    homogeneous()
