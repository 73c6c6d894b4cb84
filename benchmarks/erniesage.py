"""ERNIESage with MiniLM: python benchmarks/erniesage.py quality [ROW ...] | training | encoding"""

import subprocess
import sys
import time

import numpy as np
import pyarrow as pa
from common import DATA, heading, layout, row, seconds

import pgl_hin as hin
from pgl_hin.core.runtime import prepare_paddle

BACKBONE = "sentence-transformers/all-MiniLM-L6-v2"
ROWS = {
    "text": {"samples": []},
    "edge": {"variant": "edge", "max_seqlen": 32},
    "neighbour": {"variant": "neighbour", "max_seqlen": 32},
    "node": {},
    "frozen": {"epochs": 0},
    "frozen text": {"epochs": 0, "samples": []},
}
BATCH, STEPS, LENGTH = 16, 2, 40


def cora():
    """The training graph, and the test edges from both ends."""
    whole = hin.read_graph(layout="cane", path=DATA / "cora_text_cane", verbose=False)
    pairs = np.loadtxt(DATA / "cora_text_cane" / "graph.txt", int)
    pairs = np.unique(np.sort(pairs[pairs[:, 0] != pairs[:, 1]], axis=1), axis=0)
    test = np.random.default_rng(0).permutation(pairs)[:477]
    table = pa.table({"src": test[:, 0], "dst": test[:, 1]})
    return hin.hold_out(whole, ("paper", "paper"), test=table)[0], np.vstack([test, test[:, ::-1]])


def hits(graph, test, scores):
    """The share of test edges among the top 10 of all nodes less the query's known neighbours."""
    rows = np.arange(len(test))
    scores[graph.adjacency(("paper", "paper"))[test[:, 0]].nonzero()] = -np.inf
    scores[rows, test[:, 0]] = -np.inf
    return f"{np.mean((scores >= scores[rows, test[:, 1], None]).sum(axis=1) <= 10):.3f}"


def quality(*names):
    graph, test = cora()
    heading("Model", "hit@10", "hit@10 from new text", "Minutes")
    for name in names or ROWS:
        model = hin.ERNIESage(ernie_name=BACKBONE, verbose=False, **ROWS[name])
        minutes = seconds(lambda model=model: model.fit(graph)) / 60
        vectors, new = model.embeddings_["paper"], model.embed_text(graph.text("paper")[test[:, 0]])
        scores = [hits(graph, test, model.link_scores(("paper", "paper")).block(test[:, 0]))]
        scores.append(hits(graph, test, new @ vectors.T))
        row(name, *scores, f"{minutes:.1f}")
        print(model.history_["validation"], file=sys.stderr)


def titles():
    """Four-area's papers, each linked to the next by the same author."""
    whole = layout("dblp_four_area")
    authors, papers = whole.adjacency(("author", "paper")).nonzero()
    same, ids = authors[1:] == authors[:-1], whole.ids("paper")
    edges = {("paper", "paper"): (ids[papers[1:][same]], ids[papers[:-1][same]])}
    (graph := hin.HeteroGraph.from_edges(edges)).set_text("paper", ids, whole.text("paper"))
    return graph


def plain_encode(network, texts, forest):
    """PaddleNLP's layers on every occurrence of a text, each padded to its greatest length."""
    import paddle

    levels, parents = network.readings(forest)
    vectors = []
    for members in levels:
        texts_in_row = 6 if type(network).__name__.endswith("Neighbour") else members.shape[1]
        width, matrices = 1 + texts_in_row * (LENGTH - 1), texts.sequences(members).padded()
        padded = (
            np.pad(matrix, ((0, 0), (0, width - matrix.shape[1])), constant_values=filler)
            for matrix, filler in zip(matrices, (0, 0, -1), strict=True)
        )
        vectors.append(network.encoder(*map(paddle.to_tensor, padded)))
    sizes = [len(level) for level in levels]
    rows = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
    indices = [*(np.append(each, 0) for each in rows), *map(np.append, parents, sizes)]  # spares
    return network._combine(paddle.concat(vectors), list(map(paddle.to_tensor, indices)))


def training():
    """Both sides tune every layer, with dropout, on the same batches and both cores."""
    prepare_paddle()  # the peer gets the MKL setting too
    from pgl_hin.core.settings import group_of
    from pgl_hin.training.link_pairs import Linking, LinkPairs
    from pgl_hin.training.links import LinkTask
    from pgl_hin.training.loop import Loop
    from pgl_hin.training.settings import Training

    heading("Texts", "Variant", "pgl_hin, pairs/s", "Plain, pairs/s", "Ratio")
    for title, graph in (("Titles", titles()), ("Abstracts", cora()[0])):
        for variant in ("node", "edge", "neighbour"):
            model = hin.ERNIESage(variant, ernie_name=BACKBONE, max_seqlen=LENGTH, batch_size=BATCH)
            with model._fitting():
                pairs = LinkPairs(graph, Linking(), model.seed)
                model.relation_ = pairs.relation
                text_graph, rates = model._start(pairs.graph), []
                (network := text_graph.network).encoder.tune(-1)
                task = LinkTask(text_graph, pairs, batch_size=BATCH, seed=model.seed)
                loop = Loop(task, group_of(model, Training), [(network.parameters(), 1e-5)], [])
                loop._step(0, STEPS, 1)
                for _ in ("ours", "plain"):
                    started = time.perf_counter()
                    for step in range(STEPS):
                        loop._step(0, step, 1)
                    rates.append(BATCH * STEPS / (time.perf_counter() - started))
                    network.encode = lambda *given, network=network: plain_encode(network, *given)
            row(title, variant, *(f"{rate:.2f}" for rate in rates), f"{rates[0] / rates[1]:.1f}x")


def encode_with(side):
    """Titles per second, tokenising included, at the peer's best batch size."""
    texts = list(dict.fromkeys(layout("dblp_four_area").text("paper")))[:4000]
    if side == "pgl_hin":
        from pgl_hin.nn import TextEncoder

        jobs = [TextEncoder.from_pretrained(BACKBONE).embed]
    else:
        import torch
        from transformers import AutoModel, AutoTokenizer

        model, tokenizer = (
            AutoModel.from_pretrained(BACKBONE),
            AutoTokenizer.from_pretrained(BACKBONE),
        )

        @torch.inference_mode()
        def embed(texts, size):
            ids = sorted(tokenizer(texts, truncation=True, max_length=64)["input_ids"], key=len)
            for first in range(0, len(ids), size):
                model(
                    **tokenizer.pad({"input_ids": ids[first : first + size]}, return_tensors="pt")
                )

        jobs = [lambda texts, size=size: embed(texts, size) for size in (32, 128, 256)]
    jobs[0](texts[:200])
    print(len(texts) / min(seconds(lambda job=job: job(texts)) for job in jobs))


def encoding():
    ours, theirs = (
        float(subprocess.check_output([sys.executable, __file__, "encode_with", side]))
        for side in ("pgl_hin", "torch")
    )
    heading("pgl_hin, titles/s", "transformers, titles/s", "Ratio")
    row(f"{ours:.0f}", f"{theirs:.0f}", f"{ours / theirs:.2f}x")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
