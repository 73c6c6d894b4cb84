"""ERNIESage with all-MiniLM-L6-v2, and otherwise at its defaults.

python benchmarks/erniesage.py quality [--sets NAME ...] [--settings JSON]
python benchmarks/erniesage.py fit
python benchmarks/erniesage.py training [--peer-python PATH] [--steps 20] [--rows NUMBER ...]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from common import DATA, ROOT, heading, layout, row, seconds

import pgl_hin as hin
from pgl_hin.base.scores import Factors, unit_rows
from pgl_hin.config import load_config
from pgl_hin.pipeline.experiment import graph_of, split_graph

BACKBONE = "sentence-transformers/all-MiniLM-L6-v2"
# Each set's config, and the lengths of its lists.
LINK_SETS = {
    "cold": ("citeulike_cold", (20, 100)),
    "warm": ("citeulike_warm", (20, 100)),
    "ml100k": ("ml100k", (10,)),
    "four_area": ("four_area", (10,)),
}
# Texts, variant, layers that learn, and pairs per step.
TRAINING_ROWS = [
    ("Titles", "node", 2, 8),
    ("Titles", "node", -1, 8),
    ("Titles", "edge", -1, 4),
    ("Titles", "neighbour", -1, 8),
    ("Abstracts", "node", -1, 4),
]
MOST_TOKENS = 40


def ernie_sage(**settings):
    return hin.ERNIESage(**{"ernie_name": BACKBONE, "verbose": False} | settings)


def configured(name):
    """A config's training graph, its test edges, and which nodes are ranked."""
    os.environ["PGL_HIN_DATA"] = str(DATA)
    run = load_config(ROOT / f"configs/erniesage/{name}.yaml")
    return *split_graph(graph_of(run, verbose=False), run), run.scoring.link_split().candidates


@hin.settings
class MeanOfTexts(hin.Ranker):
    """The cosine of an item's centred text vector with the mean of those of the user's items."""

    def fit(self, graph, checkpoints=None):
        self.reached_ = {
            t: np.ones(len(nodes), bool) for t, nodes in self._begin(graph).nodes.items()
        }
        return self

    def link_scores(self, relation):
        reader = hin.TextVectors.from_pretrained(BACKBONE)
        items = reader.encode(self.graph_.text(relation[-1]), cached=True)
        items = unit_rows(items - items.mean(axis=0))
        users = unit_rows(self.graph_.adjacency(relation) @ items)
        return Factors(users.__getitem__, items, self.reached_[relation[-1]])


def links(name, settings):
    config, lengths = LINK_SETS[name]
    graph, test, candidates = configured(config)
    model = ernie_sage(relation=test.relation, **settings).fit(graph)
    for k in lengths:
        options = {"k": k, "candidates": candidates, "max_queries": "all"}
        scores = hin.evaluate_links(model, test, **options)["scores"]
        plain = hin.evaluate_links(MeanOfTexts().fit(graph), test, baselines=False, **options)
        found = scores["model"], plain["scores"]["model"], scores["jaccard"], scores["popularity"]
        row(name, f"recall@{k}", *(f"{each['recall']:.3f}" for each in found))


def cora_split():
    """The training graph, and the test edges from both ends."""
    whole = hin.read_graph(layout="cane", path=DATA / "cora_text_cane", verbose=False)
    pairs = np.loadtxt(DATA / "cora_text_cane" / "graph.txt", int)
    pairs = np.unique(np.sort(pairs[pairs[:, 0] != pairs[:, 1]], axis=1), axis=0)
    test = np.random.default_rng(0).permutation(pairs)[:477]
    table = pa.table({"src": test[:, 0], "dst": test[:, 1]})
    return hin.hold_out(whole, ("paper", "paper"), test=table)[0], np.vstack([test, test[:, ::-1]])


def cora(settings):
    """The share of test edges among the top 10 of all nodes less the query's known neighbours."""
    (graph, test), relation = cora_split(), ("paper", "paper")
    edges, (queries, answers), places = graph.adjacency(relation), test.T, np.arange(len(test))

    def hits(scores):
        scores[edges[queries].nonzero()] = scores[places, queries] = -np.inf
        return f"{np.mean((scores >= scores[places, answers, None]).sum(axis=1) <= 10):.3f}"

    model, degrees = ernie_sage(**settings).fit(graph), edges.sum(axis=1)
    shared = (edges[queries] @ edges).toarray()
    jaccard = shared / np.maximum(degrees[queries, None] + degrees - shared, 1)
    learnt, plain = (
        m.link_scores(relation).block(queries) for m in (model, MeanOfTexts().fit(graph))
    )
    popularity = np.tile(degrees.astype(float), (len(test), 1))
    row("cora", "hit@10", *map(hits, (learnt, plain, jaccard, popularity)))


def acm(settings):
    graph = hin.read_graph(layout="hgb", path=DATA / "hgb" / "ACM.zip", verbose=False)
    model = hin.ERNIESageClassifier(ernie_name=BACKBONE, verbose=False, **settings).fit(graph)
    row(
        "acm",
        "Macro-F1",
        f"{hin.evaluate(model, baselines=False)['paper']['macro_f1']:.3f}",
        *"---",
    )


def quality(arguments):
    heading(
        "Set", "Score", "ERNIESage", "Mean of the centred text vectors", "Jaccard", "Popularity"
    )
    for name in arguments.sets:
        if name in LINK_SETS:
            links(name, arguments.settings)
        else:
            {"cora": cora, "acm": acm}[name](arguments.settings)


def one_timing(arguments):
    """The seconds of one job on CiteULike's cold split, with its imports and its backbone."""
    graph = configured("citeulike_cold")[0]
    jobs = {
        "read": lambda: hin.TextVectors.from_pretrained(BACKBONE).encode(graph.text("item")),
        "fit": lambda: ernie_sage().fit(graph),
    }
    print(seconds(jobs[arguments.job]))


def fit(arguments):
    """Each job has a process of its own, and the first fit finds the cache empty."""
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, __file__, "one_timing", "--job"]
        environment = os.environ | {"PGL_HIN_CACHE_DIR": cache}
        read, first, second = (
            float(subprocess.check_output([*command, job], env=environment))
            for job in ("read", "fit", "fit")
        )
    heading("Reading the titles, s", "First fit, s", "Ratio", "Second fit, s")
    row(f"{read:.1f}", f"{first:.1f}", f"{first / read:.2f}x", f"{second:.1f}")


def titles():
    """Four-area's papers, each linked to the next by the same author."""
    whole = layout("dblp_four_area")
    authors, papers = whole.adjacency(("author", "paper")).nonzero()
    same, ids = authors[1:] == authors[:-1], whole.ids("paper")
    edges = {("paper", "paper"): (ids[papers[1:][same]], ids[papers[:-1][same]])}
    (graph := hin.HeteroGraph.from_edges(edges)).set_text("paper", ids, whole.text("paper"))
    return graph


def write_batch(path, text_graph, task, step):
    """What the peer needs of a step: its sequences, its trees, and the offsets of its logits."""
    batch = task.batch(0, step)
    sources, destinations = batch.nodes.T
    forest = text_graph.forest(batch.nodes.ravel(), batch.seed, batch.partners.ravel())
    arrays = text_graph.network.inputs(text_graph.inputs.tokens, forest)
    names = ["tokens", "positions", "parts", "rows_0", "rows_1", "parents_1"]
    corrections = task._corrections[destinations]
    of_negatives = np.where(task._negatives(sources, destinations), corrections, np.float32(-1e4))
    offsets = np.column_stack([corrections, of_negatives])
    np.savez(path, offsets=offsets, **dict(zip(names, arrays, strict=False)))


def our_steps(graph, variant, layers, size, steps, folder):
    """The seconds of so many steps after one that warms up, and the first loss without dropout."""
    import paddle

    from pgl_hin.training.link_pairs import Linking, LinkPairs
    from pgl_hin.training.links import LinkTask
    from pgl_hin.training.loop import Loop
    from pgl_hin.training.settings import Training

    model = ernie_sage(variant=variant, max_seqlen=MOST_TOKENS, epochs=1, isolate_rate=0)
    with model._fitting():
        pairs = LinkPairs(graph, Linking(valid_ratio=0), model.seed)
        model.relation_ = pairs.relation
        text_graph = model._start(pairs.graph)
        text_graph.tune(layers)
        task, network = LinkTask(text_graph, pairs, batch_size=size, seed=0), text_graph.network
        head = {n: v.numpy() for n, v in network.state_dict().items() if "encoder" not in n}
        np.savez(folder / "head.npz", **head)
        for step in range(steps + 1):
            write_batch(folder / f"batch{step}.npz", text_graph, task, step)
        network.eval()
        with paddle.no_grad():
            first_loss = float(task.loss(0, 0))
        learning = [parameter for parameter in network.parameters() if not parameter.stop_gradient]
        loop = Loop(task, Training(), [(learning, 1e-5)], [])
        loop._step(0, 0, 1)
        return seconds(lambda: [loop._step(0, n + 1, 1) for n in range(steps)]), first_loss


def training(arguments):
    """Both sides take the same batches, with dropout and AdamW, on all cores."""
    graphs, steps = {"Titles": titles(), "Abstracts": cora_split()[0]}, arguments.steps
    rows, ours, jobs = [TRAINING_ROWS[number] for number in arguments.rows], [], []
    with tempfile.TemporaryDirectory() as scratch:
        for number, (texts, variant, layers, size) in enumerate(rows):
            (folder := Path(scratch, str(number))).mkdir()
            ours.append(our_steps(graphs[texts], variant, layers, size, steps, folder))
            jobs.append(
                {"backbone": BACKBONE, "folder": str(folder), "tune_layers": layers, "steps": steps}
            )
        peer = [arguments.peer_python, Path(__file__).with_name("erniesage_peer.py")]
        theirs = json.loads(subprocess.check_output([*peer, json.dumps(jobs)]))
    heading(
        "Texts", "Variant", "Layers tuned", "Batch", "pgl_hin, pairs/s", "torch, pairs/s", "Ratio"
    )
    for (texts, variant, layers, size), (own, loss), other in zip(rows, ours, theirs, strict=True):
        if abs(loss - other["first_loss"]) > 1e-3:
            raise RuntimeError(f"The models differ: losses of {loss} and {other['first_loss']}.")
        rates = (f"{size * steps / each:.1f}" for each in (own, other["seconds"]))
        tuned = "all" if layers < 0 else layers
        row(texts, variant, tuned, size, *rates, f"{other['seconds'] / own:.2f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["quality", "fit", "training", "one_timing"])
    parser.add_argument("--sets", nargs="+", default=[*LINK_SETS, "cora", "acm"])
    parser.add_argument("--settings", type=json.loads, default={})
    parser.add_argument("--job", choices=["read", "fit"])
    parser.add_argument("--peer-python", default=sys.executable)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--rows", nargs="+", type=int, default=range(len(TRAINING_ROWS)))
    given = parser.parse_args()
    globals()[given.part](given)
