"""Skip-gram on single-thread ranks of one machine: python benchmarks/fleet.py [RANKS ...]"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from common import AUTHOR_PATH, blogcatalog, heading, layout, row, seconds

import pgl_hin as hin
from pgl_hin.core.distributed import world

OPTIONS = {"walk_times": 10, "threads": 1, "verbose": False}


def work(output):
    results = {}
    for name, graph, make, node_type, ratio in (
        (
            "four-area",
            layout("dblp_four_area"),
            lambda **k: hin.MetaPath2Vec(AUTHOR_PATH, **k),
            "author",
            0.2,
        ),
        ("BlogCatalog", blogcatalog(), hin.DeepWalk, "user", 0.5),
    ):
        make(**OPTIONS | {"walk_times": 1, "walk_len": 5}).fit(graph)  # loads the kernels
        model = make(**OPTIONS)
        taken = seconds(lambda model=model, graph=graph: model.fit(graph))
        if world().leads:
            results[name] = taken, hin.evaluate(model, [ratio])[node_type]["micro_f1"]
    if world().leads:
        Path(output).write_text(json.dumps(results))


def launched(ranks, folder):
    launch = [
        "-m",
        "paddle.distributed.launch",
        "--nproc_per_node",
        str(ranks),
        "--host",
        "127.0.0.1",
    ]
    launch = [*launch, "--log_dir", folder] * (ranks > 1)
    command = [sys.executable, *launch, __file__, "work", f"{folder}/results.json"]
    subprocess.run(
        command, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, check=True, capture_output=True
    )
    return json.loads(Path(folder, "results.json").read_text())


if __name__ == "__main__" and sys.argv[1:2] == ["work"]:
    work(sys.argv[2])
elif __name__ == "__main__":
    heading("Data", "Ranks", "Micro-F1", "Seconds", "Speed-up")
    with tempfile.TemporaryDirectory() as temporary:
        alone = launched(1, temporary)
        for count in [1, *map(int, sys.argv[1:] or (2, 4, 8))]:
            for data, (taken, score) in (
                alone if count == 1 else launched(count, temporary)
            ).items():
                row(data, count, f"{score:.3f}", f"{taken:.1f}", f"{alone[data][0] / taken:.2f}x")
