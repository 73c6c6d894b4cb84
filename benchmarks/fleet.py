"""Skip-gram on single-thread ranks of one machine.

python benchmarks/fleet.py quality [RANKS ...]   Micro-F1, with whole tables and with shards
python benchmarks/fleet.py speed [NODES]         two ranks against one process
python benchmarks/fleet.py memory [NODES] [RANKS ...]   the peaks of the `train` command
python benchmarks/fleet.py resume [NODES]        one of four ranks is killed, and two resume
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
from common import AUTHOR_PATH, blogcatalog, heading, layout, row, seconds
from pyarrow import csv

import pgl_hin as hin
from pgl_hin.cli import main
from pgl_hin.core.distributed import world
from pgl_hin.io.generate import academic_network

OPTIONS = {"walk_times": 10, "threads": 1, "verbose": False}
REPEATS = 5
SHARDED = 1 / 1000
"""What large tables get by default. The real sets are so small that it must be asked for."""


def generated(nodes):
    return academic_network(authors=nodes // 4, papers=nodes - nodes // 4, venues=nodes // 1000)


def real_sets():
    """Name, graph, model, and the type and share of the labels that train the classifier."""
    four_area = layout("dblp_four_area")
    yield "four-area", four_area, lambda **k: hin.MetaPath2Vec(AUTHOR_PATH, **k), "author", 0.2
    yield "BlogCatalog", blogcatalog(), hin.DeepWalk, "user", 0.5


def report(folder, results):
    Path(folder, f"{world().rank}.json").write_text(json.dumps(results))


def quality_rank(folder):
    results = {}
    for name, graph, make, node_type, ratio in real_sets():
        for share in (None, SHARDED)[: world().size]:
            model = make(**OPTIONS, replicated=share).fit(graph)
            if world().leads:
                score = hin.evaluate(model, [ratio])[node_type]["micro_f1"]
                results.setdefault(name, []).append(score)
    report(folder, results)


def speed_rank(folder, nodes):
    jobs = [(name, graph, make(**OPTIONS)) for name, graph, make, *_ in real_sets()]
    if int(nodes):
        graph = generated(int(nodes))
        for tables, share in (("sharded", SHARDED), ("whole", 1))[: world().size]:
            model = hin.MetaPath2Vec(AUTHOR_PATH, **OPTIONS, replicated=share)
            jobs.append((f"Generated, {tables}", graph, model))
    hin.DeepWalk(**OPTIONS, replicated=SHARDED).fit(academic_network())  # loads the kernels
    results = {}
    for name, graph, model in jobs:
        timings = []
        for _ in range(1 if name.startswith("Generated") else REPEATS):
            started = time.process_time()
            taken = seconds(partial(model.fit, graph))
            timings.append((taken, time.process_time() - started))
        results[name] = np.median(timings, axis=0).tolist()
    report(folder, results)


def train_rank(folder, *arguments):
    Path(folder, f"{world().rank}.pid").write_text(str(os.getpid()))
    assert main(["train", "-c", f"{folder}/config.yaml", *arguments]) == 0
    # Unlike `ru_maxrss`, this leaves out what the parent process had.
    status = Path("/proc/self/status").read_text()
    report(folder, 1024 * int(status.split("VmHWM:")[1].split()[0]))


def start(ranks, job, folder, *arguments):
    launch = ["-m", "paddle.distributed.launch", "--nproc_per_node", ranks, "--host", "127.0.0.1"]
    launch = [*launch, "--log_dir", f"{folder}/log"] * (ranks > 1)
    command = [sys.executable, *launch, __file__, job.__name__, folder, *arguments]
    with Path(folder, "output").open("w") as output:
        environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
        return subprocess.Popen(map(str, command), env=environment, stdout=output, stderr=output)


def launched(ranks, job, folder, *arguments):
    """What each rank reported."""
    if start(ranks, job, folder, *arguments).wait():
        sys.exit(Path(folder, "output").read_text())
    return [json.loads(Path(folder, f"{rank}.json").read_text()) for rank in range(ranks)]


def write_run(folder, nodes, checkpoint_seconds, **options):
    """A generated graph as CSV files, and a config that reads them."""
    graph, edges = generated(nodes), []
    for dst in ("author", "conf"):
        papers, others = graph.adjacency(("paper", dst)).nonzero()
        csv.write_csv(pa.table({"paper": papers, dst: others}), f"{folder}/{dst}.csv")
        edges.append({"src": "paper", "dst": dst, "path": f"{dst}.csv", "columns": ["paper", dst]})
    authors, topics = graph.labels("author").matrix.nonzero()
    csv.write_csv(pa.table({"author": authors, "topic": topics}), f"{folder}/labels.csv")
    labels = {"author": {"path": "labels.csv", "columns": ["author", "topic"]}}
    model = {"name": "metapath2vec", "meta_path": AUTHOR_PATH, **options}
    config = {
        "graph": {"edges": edges, "labels": labels},
        "model": model | OPTIONS | {"walk_times": 1},
        "save_dir": "run",
        "checkpoint_seconds": checkpoint_seconds,
    }
    Path(folder, "config.yaml").write_text(json.dumps(config))


def micro_f1(folder):
    return json.loads(Path(folder, "run/metrics.json").read_text())["labels"]["author"]["micro_f1"]


def quality(folder, *counts):
    heading("Data", "Ranks", "Micro-F1", "Micro-F1, sharded")
    for count in counts or (1, 2, 4, 8):
        for name, scores in launched(count, quality_rank, folder)[0].items():
            row(name, count, *(f"{score:.3f}" for score in scores))


def speed(folder, nodes=300_000):
    heading("Data", "One process, s", "Two ranks, s", "Speed-up", "By CPU time")
    alone = launched(1, speed_rank, folder, nodes)[0]
    first, second = launched(2, speed_rank, folder, nodes)
    for name, (taken, cpu) in first.items():
        taken_alone, cpu_alone = alone[name.replace("whole", "sharded")]
        ratios = taken_alone / taken, cpu_alone / max(cpu, second[name][1])
        row(name, f"{taken_alone:.2f}", f"{taken:.2f}", *(f"{ratio:.2f}x" for ratio in ratios))


def memory(folder, nodes=5_000_000, *counts):
    """Reading, training, a checkpoint, saving and scoring all count."""
    write_run(folder, nodes, walk_len=12, checkpoint_seconds=5)
    heading("Ranks", "Peak of each, GB", "Largest, of the first row's", "Micro-F1")
    first = None
    for count in counts or (1, 4):
        peaks = launched(count, train_rank, folder)
        first = first or max(peaks)
        each = ", ".join(f"{peak / 1e9:.2f}" for peak in peaks)
        row(count, each, f"{max(peaks) / first:.1%}", f"{micro_f1(folder):.3f}")


def resume(folder, nodes=100_000):
    write_run(folder, nodes, checkpoint_seconds=2, replicated=SHARDED)
    job, checkpoint = start(4, train_rank, folder), Path(folder, "run/checkpoint/pgl_hin.json")
    while not checkpoint.exists():
        assert job.poll() is None, "the run ended before its first checkpoint"
        time.sleep(0.05)
    psutil.Process(int(Path(folder, "2.pid").read_text())).kill()
    assert job.wait() != 0
    launched(2, train_rank, folder, "-r")
    assert "Resuming" in Path(folder, "output").read_text()
    heading("Run", "Micro-F1")
    row("Killed on four ranks, resumed on two", f"{micro_f1(folder):.3f}")
    launched(1, train_rank, folder)
    row("One process", f"{micro_f1(folder):.3f}")


if __name__ == "__main__":
    part, *given = sys.argv[1:] or [""]
    if part.endswith("_rank"):
        globals()[part](*given)
    elif part in ("quality", "speed", "memory", "resume"):
        with tempfile.TemporaryDirectory() as temporary:
            globals()[part](temporary, *map(int, given))
    else:
        sys.exit(__doc__)
