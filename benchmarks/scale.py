"""Loading time and training memory on a generated graph of AMiner's size, with text ids."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

AUTHORS, PAPERS, VENUES, WIDTH = 1_700_000, 3_300_000, 4_000, 128
OTHERS = ("author", "conf")


def write_files(folder):
    import numpy as np
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.csv

    from pgl_hin.io.generate import academic_network

    graph, random = academic_network(AUTHORS, PAPERS, VENUES), np.random.default_rng(0)
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    for other in OTHERS:
        edges = graph.adjacency(("paper", other)).tocoo()
        pairs = np.column_stack([edges.row, edges.col]).astype(np.int64)
        if other == "author":  # as many co-authors as AMiner has
            extra = random.integers(0, [PAPERS, AUTHORS], (12_000_000 - PAPERS - len(pairs), 2))
            pairs = np.concatenate([pairs, extra])
        scrambled = random.permutation(pairs) * 2654435761 % 10**9
        columns = {
            name: pc.binary_join_element_wise(name, pa.array(ids).cast(pa.string()), "_")
            for name, ids in zip(("paper", other), scrambled.T, strict=True)
        }
        pyarrow.csv.write_csv(pa.table(columns), folder / f"{other}.tsv", options)


def load_with_pandas(folder, engine):
    import numpy as np
    import pandas as pd
    from scipy import sparse

    started = time.perf_counter()
    frames = [
        pd.read_csv(folder / f"{t}.tsv", sep="\t", header=None, engine=engine) for t in OTHERS
    ]
    papers, known = pd.factorize(pd.concat([frame[0] for frame in frames]))
    edges = 0
    for frame, rows in zip(frames, np.split(papers, [len(frames[0])]), strict=True):
        columns, ids = pd.factorize(frame[1])
        ones = np.ones(len(rows), bool)
        edges += sparse.csr_array((ones, (rows, columns)), shape=(len(known), len(ids))).nnz
    print(json.dumps([time.perf_counter() - started, edges]))


def load_with_pgl_hin(folder):
    from pgl_hin import read_graph

    started = time.perf_counter()
    graph = read_graph({("paper", other): folder / f"{other}.tsv" for other in OTHERS})
    print(json.dumps([time.perf_counter() - started, graph.num_edges()]))


def train(folder):
    """The whole command. Memory does not depend on the corpus, so a short one serves."""
    import resource

    from pgl_hin.cli import main

    edges = [{"src": "paper", "dst": other, "path": f"{other}.tsv"} for other in OTHERS]
    model = {"name": "metapath2vec", "meta_path": "author-paper-conf-paper-author", "walk_times": 1}
    config = {"graph": {"edges": edges}, "model": model | {"embed_size": WIDTH}, "save_dir": "run"}
    (folder / "train.yaml").write_text(json.dumps(config))
    assert main(["train", "-c", str(folder / "train.yaml")]) == 0
    metrics = json.loads((folder / "run" / "metrics.json").read_text())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(json.dumps([peak, metrics["tokens"] / metrics["train_seconds"]]))


def in_new_process(job, *arguments):
    command = [sys.executable, __file__, job.__name__, *map(str, arguments)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    return json.loads(lines[-1]) if lines else None


def main():
    from common import heading, row

    with tempfile.TemporaryDirectory() as folder:
        in_new_process(write_files, folder)
        ours, edges = sorted(in_new_process(load_with_pgl_hin, folder) for _ in range(3))[1]
        heading(f"Loading {edges:,} edges", "Seconds", "Ratio")
        row("pgl_hin", f"{ours:.2f}", "")
        for engine in ("c", "pyarrow"):
            runs = sorted(in_new_process(load_with_pandas, folder, engine) for _ in range(3))
            took, peer_edges = runs[1]
            assert peer_edges == edges
            row(
                f"pandas ({engine} engine) + factorize + SciPy",
                f"{took:.2f}",
                f"{took / ours:.1f}x",
            )
        peak, rate = in_new_process(train, folder)
    tables = 2 * 4 * WIDTH * (AUTHORS + PAPERS + VENUES)
    print(
        f"\nTraining: {rate / 1e6:.2f} M tokens/s; peak {peak / 1e9:.2f} GB, which is the two "
        f"tables ({tables / 1e9:.2f} GB) and {(peak - tables) / 1e9:.2f} GB."
    )


if __name__ == "__main__":
    if len(sys.argv) > 1:
        globals()[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
    else:
        main()
