"""What each rank of the tests' jobs runs: python fleet_jobs.py JOB FOLDER [ARGUMENTS]"""

import os
import signal
import sys
import time
from pathlib import Path

import numpy as np

import pgl_hin as hin
from pgl_hin.cli import main
from pgl_hin.core.distributed import world
from pgl_hin.io.generate import academic_network, shop

QUIET = {"threads": 1, "verbose": False}
PATH = "author-paper-conf-paper-author"


def paddle_models(ernie):
    """Name, model and graph. No batch divides evenly, and some hold one example."""
    academic = academic_network(authors=100, papers=300, venues=8)
    academic.set_features("paper", range(300), np.random.default_rng(0).normal(size=(300, 5)))
    unimp = {
        "node_type": "author",
        "hidden_size": 8,
        "dropout": 0,
        "epochs": 3,
        "lr": 1e-3,
        **QUIET,
    }
    yield "whole", hin.UniMP(**unimp), academic
    yield "sampled", hin.UniMP(**unimp, samples=3, batch_size=13), academic
    links = {"embed_size": 8, "epochs": 1, "lr": 1e-3, "batch_size": 299, **QUIET}
    yield "lightgcn", hin.GraphSage(**links), academic
    links |= {"layer": "gat", "samples": 3, "combine": "gatne", "meta_path": PATH, "walk_times": 1}
    yield "gatne", hin.GraphSage(**links), academic
    if ernie:
        text = {
            "ernie_name": ernie,
            "hidden_size": 8,
            "frozen_epochs": 1,
            "backbone_dropout": 0,
            **QUIET,
        }
        text |= {"batch_size": 37, "valid_ratio": 0.2, "tune_layers": -1}
        yield "hinge", hin.ERNIESage("edge", loss_type="global_hinge", neg_num=1, **text), shop(80)
        yield "softmax", hin.ERNIESage("neighbour", **text), shop(80)


def results_of(model):
    weights = {name: tensor.numpy() for name, tensor in model.network.state_dict().items()}
    return weights | getattr(model, "embeddings_", {}) | getattr(model, "probabilities_", {})


def skip_gram_models():
    yield "plain", hin.MetaPath2Vec(PATH, embed_size=16, **QUIET)
    yield (
        "typed",
        hin.MetaPath2Vec(PATH, embed_size=16, typed_negatives=True, subsample=0.01, **QUIET),
    )
    yield "tree", hin.DeepWalk(embed_size=16, hierarchical_softmax=True, walk_times=3, **QUIET)
    yield "attributes", hin.AttrHIN2Vec(PATH, embed_size=16, attr_size=4, **QUIET)
    yield "line", hin.LINE(embed_size=16, order=1, **QUIET)


def skip_gram_graph():
    graph = academic_network(authors=400, papers=1200, venues=8)
    graph.set_attribute("author", range(400), np.arange(400) % 7, "noise")
    return graph


def families(folder, ernie=""):
    rank = world().rank
    for name, model, graph in paddle_models(ernie):
        np.savez(f"{folder}/{name}{rank}", **results_of(model.fit(graph)))
    for name, model in skip_gram_models():
        model.fit(skip_gram_graph()).save(f"{folder}/{name}{rank}")
    for model in (hin.DeepWalk(seed=rank), hin.UniMP(node_type="author", epochs=1)):
        try:
            model.fit(academic_network(seed=rank * (model.name == "unimp")))
        except hin.InputError as error:
            Path(folder, f"{model.name}{rank}.txt").write_text(str(error))


def late(folder):
    time.sleep(40 * world().rank)
    hin.MetaPath2Vec(PATH, embed_size=8, **QUIET).fit(academic_network()).save(folder)


def dying(folder, *arguments):
    """Rank 1 is killed during its fifth step."""
    from pgl_hin.training.loop import Loop

    step = Loop._step

    def fatal(loop, *given):
        assert isinstance(loop._task._encoder._inputs._graph.features("paper").base, np.memmap)
        if loop._done == 4 and world().rank == 1:
            Path(folder, "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return step(loop, *given)

    Loop._step = fatal
    sys.exit(main(["train", *arguments]))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
