"""Every query gives its serial answer from any number of threads."""

import copy
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl

import pgl_hin as hin
from pgl_hin.base import products, search
from pgl_hin.base.cache import Cache
from pgl_hin.core.runtime import map_tasks, serial_blas
from pgl_hin.io.generate import academic_network
from pgl_hin.linalg import sweeps

THREADS = 8
PATH, WROTE = "author-paper-conf-paper-author", ("author", "paper")
SMALL = {"embed_size": 8, "verbose": False}
WALKS = SMALL | {"walk_times": 2, "walk_len": 10}
MODELS = {
    "pathsim": lambda: hin.PathSim([PATH, "author-paper-author"]),
    "pairwise_random_walk": lambda: hin.PairwiseRandomWalk("paper-author-paper"),
    "path_random_walk": lambda: hin.PathRandomWalk(PATH),
    "personalised_pagerank": hin.PersonalisedPageRank,
    "simrank": lambda: hin.SimRank(decay=0.4),
    "metapath2vec": lambda: hin.MetaPath2Vec(PATH, **WALKS),
    "attrhin2vec": lambda: hin.AttrHIN2Vec(PATH, **WALKS),
    "deepwalk": lambda: hin.DeepWalk(hierarchical_softmax=True, **WALKS),
    "node2vec": lambda: hin.Node2Vec(**WALKS),
    "line": lambda: hin.LINE(samples=5000, **SMALL),
    "pte": lambda: hin.PTE(samples=5000, **SMALL),
    "graphsage": lambda: hin.GraphSage(combine="gatne", epochs=1, **SMALL),
    "netmf": lambda: hin.NetMF(**SMALL),
}


@pytest.fixture(autouse=True)
def eager_switches():
    """Python then changes threads inside even the shortest stretch of code."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def together(task):
    """`task(number)` on each of several threads, all released at the same moment."""
    barrier = threading.Barrier(THREADS)

    def run(number):
        barrier.wait()
        return task(number)

    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(run, range(THREADS)))


def questions(folder):
    """A function that puts each thread's own queries to one freshly loaded model."""
    model = hin.load(folder)
    node_type = model.answered_types()[0]
    reached = model.graph_.ids(node_type)[model.reached_[node_type]]
    recommenders = [hin.Recommender(model, relation=WROTE)]
    if hasattr(model, "embeddings_") and not getattr(model, "hierarchical_softmax", False):
        recommenders.append(hin.Recommender(model, relation=WROTE, index="faiss", cache=folder))

    def ask(number):
        ids, authors = reached[number : 5 * number + 1], range(number, 5 * number + 1)
        answers = [*model.most_similar(ids)]
        for recommender in recommenders:
            answers += recommender.most_similar(ids, node_type=node_type)
            answers += recommender.recommend(authors, keep_seen=number % 2 == 1)
        if model.name == "pathsim":
            answers.append(np.array(model.explain(ids[0], answers[0][0, 0]), object))
        return answers

    return ask


@pytest.mark.parametrize("name", MODELS)
def test_threads_get_the_serial_answers_from_a_fresh_model(name, tmp_path, monkeypatch):
    # The threads with few queries take the plain code, and the others the compiled, in blocks.
    monkeypatch.setattr(products, "COMPILED_FROM", 1000)
    monkeypatch.setattr(sweeps, "COMPILED_FROM", 0)
    monkeypatch.setattr(search, "_MOST_SCORES", 400)
    graph = academic_network(authors=60, papers=180, venues=4)
    graph.set_attribute("author", range(60), np.arange(60) % 3, "rank")
    model = MODELS[name]().fit(graph)
    for folder in ("serial", "racing"):
        model.save(tmp_path / folder)
    racing = together(questions(tmp_path / "racing"))
    serial = map(questions(tmp_path / "serial"), range(THREADS))
    for found, expected in zip(racing, serial, strict=True):
        for one, other in zip(found, expected, strict=True):
            np.testing.assert_array_equal(one, other)


def test_overlapping_callers_keep_blas_serial_and_the_last_restores_it():
    def blas_threads():
        libraries = threadpoolctl.threadpool_info()
        return [each["num_threads"] for each in libraries if "numpy" in each["filepath"]]

    before, first, second = blas_threads(), serial_blas(), serial_blas()
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        one.submit(first.__enter__).result()
        other.submit(second.__enter__).result()
        one.submit(first.__exit__, None, None, None).result()
        during = blas_threads()
        other.submit(second.__exit__, None, None, None).result()
    assert during == [1] * len(before)
    assert blas_threads() == before


def test_tasks_may_start_tasks_from_many_threads():
    def total(number):
        return sum(map_tasks(lambda n: sum(map_tasks(abs, [n, -number], 2)), range(4), 2))

    assert together(total) == [6 + 4 * number for number in range(THREADS)]


def test_a_cache_builds_each_value_once_and_can_be_copied():
    cache, built = Cache(), []

    def build():
        built.append(sum(range(100_000)))
        return len(built)

    assert together(lambda _: cache.get("key", build)) == [1] * THREADS
    assert copy.deepcopy(cache).get("key", build) == 2
