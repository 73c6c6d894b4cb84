"""Skip-gram against gensim, on the same walks and settings.

`speed` times `fit`, walking included, against gensim's training alone. `quality` scores
`embeddings_` against gensim's input table, its output table and their sum.
"""

import argparse
import tempfile
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from common import AUTHOR_PATH, DATA, blogcatalog, heading, layout, row, seconds
from gensim.models import Word2Vec

import pgl_hin as hin
from pgl_hin.core.runtime import thread_count
from pgl_hin.evaluation.labels import classify
from pgl_hin.io.corpus import node_tokens, write_corpus

SETTINGS = {"walk_len": 100, "walk_times": 10, "win_size": 7, "neg_num": 5, "epochs": 1}
SPLITS = 10


def read(name, path):
    return hin.read_graph(layout=name, path=DATA / path, verbose=False)


# Each set has its reader, its model, its labelled type, and the share of labels that train.
SETS = {
    "four-area": (
        partial(layout, "dblp_four_area"),
        partial(hin.MetaPath2Vec, AUTHOR_PATH),
        "author",
        0.2,
    ),
    "BlogCatalog": (blogcatalog, hin.DeepWalk, "user", 0.5),
    "Cora": (partial(read, "npz", "citation_npz/cora.npz"), hin.DeepWalk, "node", 0.5),
    "Citeseer": (partial(read, "npz", "citation_npz/citeseer.npz"), hin.DeepWalk, "node", 0.5),
    "IMDB": (
        partial(read, "hgb", "hgb/IMDB.zip"),
        partial(hin.MetaPath2Vec, "movie-actor-movie"),
        "movie",
        0.5,
    ),
}


def train_gensim(model, graph):
    """The trained peer, and the seconds that its training took."""
    with tempfile.TemporaryDirectory() as folder:
        corpus = str(Path(folder, "walks.txt"))
        tokens = write_corpus(corpus, graph, model.walker(graph).batches())
        peer = Word2Vec(
            vector_size=model.embed_size,
            window=model.win_size,
            negative=model.neg_num,
            sample=model.subsample,
            sg=1,
            min_count=1,
            workers=thread_count(),
            seed=model.seed,
        )
        peer.build_vocab(corpus_file=corpus)
        return peer, seconds(lambda: peer.train(corpus_file=corpus, total_words=tokens, epochs=1))


def gensim_tables(model, graph, node_type, kept):
    """gensim's input and output rows of one type. They are read from `kept` if it exists."""
    if not kept.exists():
        peer, _ = train_gensim(model, graph)
        words = node_tokens(graph)[graph.span(node_type)].to_pylist()
        rows = np.array([peer.wv.key_to_index.get(word, -1) for word in words])
        np.save(kept, np.array([peer.wv.vectors[rows], peer.syn1neg[rows]]) * (rows >= 0)[:, None])
    return np.load(kept)


def micro_f1(vectors, labels, ratio):
    """All tables meet the same splits."""
    known = vectors[labels.known], labels.matrix.toarray()[labels.known]
    return classify(*known, ratio, SPLITS)["micro_f1"]


def speed(arguments):
    heading("Data", "Width", "Seconds, ours / gensim", "Ratio")
    for name in arguments.sets or ("four-area", "BlogCatalog"):
        load, kind, _, _ = SETS[name]
        graph = load()
        for width in arguments.widths or (128, 256):
            model = kind(embed_size=width, verbose=False, **SETTINGS)
            fit = partial(model.fit, graph)
            fit()  # This loads the compiled code.
            before, (_, theirs) = seconds(fit), train_gensim(model, graph)
            ours = (before + seconds(fit)) / 2
            row(name, width, f"{ours:.1f} / {theirs:.1f}", f"{theirs / ours:.1f}x")


def quality(arguments):
    """Our score is the mean of several seeds. gensim is slow, so it runs once."""
    heading("Data", "Width", "pgl_hin", "Range", "gensim's inputs", "Outputs", "Sum", "Our lead")
    with tempfile.TemporaryDirectory() as temporary:
        for name, width in product(arguments.sets or SETS, arguments.widths or (128,)):
            load, kind, node_type, ratio = SETS[name]
            graph, model = load(), partial(kind, embed_size=width, verbose=False, **SETTINGS)
            score = partial(micro_f1, labels=graph.labels(node_type), ratio=ratio)
            kept = Path(arguments.keep or temporary, f"{name}_{width}.npy")
            inputs, outputs = gensim_tables(model(), graph, node_type, kept)
            theirs = [score(table) for table in (inputs, outputs, inputs + outputs)]
            ours = [
                score(model(seed=seed).fit(graph).embeddings_[node_type])
                for seed in range(arguments.seeds)
            ]
            figures = f"{np.mean(ours):.3f}", f"{min(ours):.3f}-{max(ours):.3f}"
            lead = np.mean(ours) - max(theirs)
            row(name, width, *figures, *(f"{each:.3f}" for each in theirs), f"{lead:+.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["speed", "quality"])
    parser.add_argument("--sets", nargs="+", choices=SETS)
    parser.add_argument("--widths", type=int, nargs="+")
    parser.add_argument("--seeds", type=int, default=3, help="how many runs `quality` averages")
    parser.add_argument("--keep", help="a folder that keeps gensim's tables for the next `quality`")
    arguments = parser.parse_args()
    {"speed": speed, "quality": quality}[arguments.part](arguments)
