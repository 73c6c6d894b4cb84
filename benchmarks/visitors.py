"""How well a visitor's history ranks, beside the same user as a node of the graph.

A fifth of the edges are held out at random, and a quarter of the users are the visitors. Each
model is trained twice: with those users' other edges, and without those users at all.
"""

import argparse

import numpy as np
from common import DATA, heading, layout, row
from scipy import sparse

import pgl_hin as hin

RELATION, K = ("user", "item"), 20
MODELS = {
    "metapath2vec": lambda: hin.MetaPath2Vec("user-item-user", verbose=False),
    "netmf": lambda: hin.NetMF(verbose=False),
    "lightgcn": lambda: hin.GraphSage(layer="lightgcn", relation=RELATION, verbose=False),
    "pathsim": lambda: hin.PathSim("user-item-user"),
    "graph_filter": lambda: hin.GraphFilter(verbose=False),
}


def edges_of(name):
    if name == "citeulike":
        table = DATA / "citeulike/aldi/warm_emb.csv.gz"
        graph = hin.read_graph({RELATION: table}, verbose=False)
    else:
        graph = layout(name)
    return (graph.adjacency(RELATION) > 0).tocoo()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="ml-100k", choices=["ml-100k", "ml-1m", "citeulike"])
    parser.add_argument("--models", nargs="+", default=list(MODELS), choices=list(MODELS))
    options = parser.parse_args()
    edges, random = edges_of(options.data), np.random.default_rng(1)
    held_out, visiting = random.random(edges.nnz) < 0.2, random.random(edges.shape[0]) < 0.25

    def part(kept):
        return sparse.csr_array((edges.data[kept], (edges.row[kept], edges.col[kept])), edges.shape)

    def graph_of(kept):
        pairs = edges.row[kept], edges.col[kept]
        return hin.HeteroGraph.from_edges({RELATION: pairs}, nodes={"item": range(edges.shape[1])})

    known, test = part(~held_out), part(held_out)
    users = np.flatnonzero(visiting & (test.sum(axis=1) > 0) & (known.sum(axis=1) > 0))
    histories = [random.permutation(known[[user]].indices).tolist() for user in users]
    wanted = test[users].toarray()

    def recall(recommender, requests):
        """Every method leaves out all of a user's known items, however few of them it is told."""
        queries = [
            recommender.prepare(**request, k=K, exclude=history)
            for request, history in zip(requests, histories, strict=True)
        ]
        rows = recommender.answer_together(queries).rows
        hits = np.take_along_axis(wanted, rows, axis=1) & (rows >= 0)
        return f"{(hits.sum(axis=1) / wanted.sum(axis=1)).mean():.3f}"

    titles = "In the graph", "Whole history", "3 items", "1 item", "Popularity"
    heading(f"Recall@{K}, {options.data}", *titles)
    for name in options.models:
        inside = hin.Recommender(MODELS[name]().fit(graph_of(~held_out)))
        outside = hin.Recommender(MODELS[name]().fit(graph_of(~held_out & ~visiting[edges.row])))
        visitors = [
            recall(outside, [{"history": history[:size]} for history in histories])
            for size in (None, 3, 1, 0)
        ]
        row(name, recall(inside, [{"user": int(user)} for user in users]), *visitors)


if __name__ == "__main__":
    main()
