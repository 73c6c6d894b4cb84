"""What each rank of the sharding tests runs: python sharded_jobs.py JOB FOLDER [ARGUMENTS]"""

import os
import signal
import sys
from pathlib import Path

import numpy as np
from fleet_jobs import PATH, skip_gram_graph

import pgl_hin as hin
from pgl_hin.cli import main
from pgl_hin.core import mapped
from pgl_hin.core.distributed import world
from pgl_hin.io.generate import academic_network
from pgl_hin.models.skipgram.shards import Loan, ShardedSpan, own_nodes

SHARDED = {"embed_size": 12, "replicated": 0, "threads": 1, "verbose": False}


def models(folder):
    short = SHARDED | {"walk_len": 30, "walk_times": 4}
    yield "typed", hin.MetaPath2Vec(PATH, typed_negatives=True, subsample=0.01, **SHARDED)
    yield "tree", hin.Node2Vec(q=0.5, hierarchical_softmax=True, skip_types=["paper"], **short)
    yield "attributes", hin.AttrHIN2Vec(PATH, attr_size=4, **SHARDED)
    yield "line", hin.LINE(order=1, samples=800_000, **SHARDED)
    yield "pte", hin.PTE(samples=800_000, **SHARDED)
    yield "corpus", hin.CorpusSkipGram(f"{folder}/walks.txt", **SHARDED)


def collectives(folder):
    """Loans and spans, against what every rank can work out from a whole table."""
    ranks, whole = world(), np.random.default_rng(0).random((101, 8), np.float32)
    shard, expected = whole[own_nodes()].copy(), whole.copy()
    wanted = [np.arange(0, 101, 2 + rank)[: 40 * rank] for rank in range(ranks.size)]
    for rank, nodes in enumerate(wanted):
        expected[nodes] += rank
    nodes = wanted[ranks.rank]
    loan, table = Loan(nodes, np.arange(len(nodes))[::-1]), np.empty((len(nodes), 8), np.float32)
    loan.pull(shard, table)
    assert np.array_equal(table[::-1], whole[nodes])
    loan.push(table + np.float32(ranks.rank), shard, lambda rows, changes, movers: changes)
    assert np.allclose(shard, expected[own_nodes()], atol=1e-5)

    mapped._BLOCK_BYTES, usual = 7 * 32, mapped._BLOCK_BYTES
    span, path = ShardedSpan(shard, slice(5, 100)), Path(folder, "span")
    with path.open("wb") if ranks.leads else open(os.devnull) as file:
        span.write(file if ranks.leads else None)
    before = shard.copy()
    shard[np.isin(np.arange(101), np.arange(5, 100))[own_nodes()]] = 0
    with path.open("rb") as file:
        span.read(file if ranks.leads else None)
    assert np.allclose(np.fromfile(path, np.float32), expected[5:100].ravel(), atol=1e-5)
    assert np.array_equal(shard, before)
    mapped._BLOCK_BYTES = usual


def family_then_death(folder, config):
    """Every model, and then a `train` in which rank 1 is killed."""
    from pgl_hin.models.skipgram.ranks import Rounds

    collectives(folder)
    for name, model in models(folder):
        model.fit(skip_gram_graph()).save(f"{folder}/{name}{world().rank}")
        assert mapped.is_mapped(model.vectors())
    earlier = hin.MetaPath2Vec(PATH, **SHARDED).fit(academic_network(400, 1100, 8))
    later = hin.MetaPath2Vec(PATH, warm_start_from=earlier, **SHARDED).fit(skip_gram_graph())
    assert later.reached_["paper"].all()
    train = Rounds.train

    def fatal(rounds, done):
        if done > rounds._tasks.count / 2 and world().rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return train(rounds, done)

    Rounds.train = fatal
    main(["train", "-c", config])


def resume(folder, config):
    collectives(folder)
    graph = hin.HeteroGraph.from_edges({("user", "item"): (np.arange(60) % 20, np.arange(60) % 13)})
    model = hin.MetaPath2Vec("user-item-user", embed_size=8, threads=1, replicated=0)
    model.fit(graph, hin.Checkpoints(f"{folder}/version1/checkpoint", resume=True))
    np.save(f"{folder}/version1/{world().rank}.npy", model.vectors("user"))
    sys.exit(main(["train", "-c", config, "-r"]))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
