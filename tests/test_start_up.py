"""What a command may import, and that its quick start and end lose nothing."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet
from sklearn.metrics import normalized_mutual_info_score

from pgl_hin.evaluation.label_metrics import agreement

DEMOS = Path(__file__).parents[1] / "configs" / "demo"
HEAVY = {"paddle", "paddlenlp", "numba", "sklearn", "matplotlib", "scipy.stats"}
HEAVY |= {"onnxruntime", "huggingface_hub", "faiss", "fastapi", "scipy.optimize"}
# Its report is buffered, so it arrives only if the exit calls its handlers and flushes.
PROGRAM = """
import atexit, gc, json, sys
from pgl_hin.cli import program
atexit.register(lambda: print(json.dumps([list(sys.modules), gc.get_freeze_count()])))
program(sys.argv[1:])
"""


def alone(*arguments, error="", path=None):
    """The heavy modules that a command imports, and whether it takes the quick way out."""
    environment = os.environ | {"PYTHONUNBUFFERED": ""}
    if path:
        environment["PYTHONPATH"] = os.pathsep.join([str(path), *sys.path])
    command = [sys.executable, "-c", PROGRAM, *map(str, arguments)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == (1 if error else 0), done.stderr
    assert error in done.stderr
    modules, frozen = json.loads(done.stdout.splitlines()[-1])
    return HEAVY & set(modules), frozen > 10_000


def train(name, folder, **options):
    return alone("train", "-c", DEMOS / f"{name}.yaml", "-o", f"save_dir={folder}", **options)


@pytest.mark.parametrize(
    ("name", "needed"),
    [("path_classifier", set()), ("netclus", {"scipy.optimize"})],
)
def test_training_imports_only_what_the_model_needs(name, needed, tmp_path):
    assert train(name, tmp_path) == (needed, True)


def test_a_query_imports_nothing_heavy_and_its_file_is_whole(tmp_path):
    assert train("pathsim", tmp_path / "run") == (set(), True)
    query = ("--for", "author:7", "-k", 3, "--format", "jsonl", "--output", tmp_path / "answers")
    assert alone("infer", "-m", tmp_path / "run", *query) == (set(), True)
    assert (tmp_path / "answers").read_text().endswith("}\n")


def test_a_refusal_needs_no_pandas_to_quote_nanoseconds(tmp_path):
    edges = {"user": ["ann"], "item": ["tea"], "at": pa.array([10**18 + 1], pa.timestamp("ns"))}
    parquet.write_table(pa.table(edges), tmp_path / "edges.parquet")
    table = {"src": "user", "dst": "item", "path": "edges.parquet", "weight": "at"}
    (config := tmp_path / "config.yaml").write_text(json.dumps({"graph": {"edges": [table]}}))
    said = "row 1: '2001-09-09 01:46:40.000000001' in column at is no number"
    (tmp_path / "pandas.py").write_text("raise ImportError")  # The base installation lacks it.
    assert alone("describe", "-c", config, error=said, path=tmp_path) == (set(), False)


def test_the_models_of_other_packages_get_an_ordinary_process(tmp_path):
    (package := tmp_path / "theirs-1.dist-info").mkdir()
    (package / "METADATA").write_text("Name: theirs\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[pgl_hin.models]\ntheirs = theirs:Model\n")
    assert train("pathsim", tmp_path / "run", path=tmp_path) == (set(), False)


def test_nmi_is_that_of_scikit_learn():
    random = np.random.default_rng(0)
    for _ in range(100):
        nodes, class_count, cluster_count = random.integers(1, [30, 5, 5])
        classes = random.integers(class_count, size=nodes)
        clusters = random.integers(cluster_count, size=nodes) - 1
        expected = normalized_mutual_info_score(classes, clusters)
        assert agreement(classes, clusters)["nmi"] == pytest.approx(expected, abs=1e-12)
