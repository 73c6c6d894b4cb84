"""`fit`, walking included, against gensim's training alone, on the same walks and settings."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from common import AUTHOR_PATH, blogcatalog, heading, layout, row, seconds
from gensim.models import Word2Vec

import pgl_hin as hin
from pgl_hin.core.runtime import thread_count
from pgl_hin.evaluation.labels import classify, cluster
from pgl_hin.io.corpus import node_tokens, write_corpus

SETTINGS = {"walk_len": 100, "walk_times": 10, "win_size": 7, "neg_num": 5, "verbose": False}


def train_gensim(model, graph, node_type):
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
        )
        peer.build_vocab(corpus_file=corpus)
        took = seconds(lambda: peer.train(corpus_file=corpus, total_words=tokens, epochs=1))
    words = node_tokens(graph)[graph.span(node_type)].to_pylist()
    return took, peer.wv[words]


def quality(vectors, labels, ratio):
    known = vectors[labels.known], labels.matrix.toarray()[labels.known]
    return np.array([classify(*known, ratio, repeats=5)["micro_f1"], cluster(*known)["nmi"]])


def compare(name, graph, node_type, ratio, model):
    model.fit(graph)  # loads the compiled code
    before = seconds(lambda: model.fit(graph))
    peer_took, peer_vectors = train_gensim(model, graph, node_type)
    took = (before + seconds(lambda: model.fit(graph))) / 2
    ours = quality(model.embeddings_[node_type], graph.labels(node_type), ratio)
    theirs = quality(peer_vectors, graph.labels(node_type), ratio)
    row(
        name,
        model.embed_size,
        model.subsample,
        f"{took:.1f} / {peer_took:.1f}",
        f"{peer_took / took:.1f}x",
        *(f"{a:.3f} / {b:.3f}" for a, b in zip(ours, theirs, strict=True)),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--widths", type=int, nargs="+", default=[128, 32, 64, 100, 256])
    parser.add_argument("--subsample", type=float, default=0.0)
    arguments = parser.parse_args()
    heading("Data", "Width", "Subsample", "Seconds, ours / gensim", "Ratio", "Micro-F1", "NMI")
    four_area, blog = layout("dblp_four_area"), blogcatalog()
    for width in arguments.widths:
        settings = SETTINGS | {"embed_size": width, "subsample": arguments.subsample}
        compare("four-area", four_area, "author", 0.2, hin.MetaPath2Vec(AUTHOR_PATH, **settings))
        compare("BlogCatalog", blog, "user", 0.5, hin.DeepWalk(**settings))
