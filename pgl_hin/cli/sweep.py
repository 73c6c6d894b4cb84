"""`pgl-hin sweep`"""

import itertools
import math
import time
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import yaml

from pgl_hin.cli.output import aligned, write_rows
from pgl_hin.config import load_config
from pgl_hin.config.files import parse_yaml
from pgl_hin.core import storage
from pgl_hin.core.errors import BadInputError, InputError, unknown
from pgl_hin.core.log import report
from pgl_hin.evaluation import plots
from pgl_hin.graph.ids import TEXT
from pgl_hin.pipeline import experiment

MAX_RUNS = 10_000


def _grid(items: list[str]) -> dict[str, list[str]]:
    """`key=a,b` gives the key's values, each as the text that an override would have."""
    grid = {}
    for item in items:
        key, _, text = item.partition("=")
        if not text or key in grid:
            raise BadInputError(f"--grid {item!r}: give each key once, as model.win_size=3,5,7.")
        values = parse_yaml(f"[{text}]", f"--grid {key}")
        dumped = (
            yaml.safe_dump([v], default_flow_style=True, allow_unicode=True, width=math.inf)
            for v in values
        )
        grid[key] = [text.strip()[1:-1] for text in dumped]
    if not 0 < (runs := math.prod(map(len, grid.values()))) <= MAX_RUNS:
        raise BadInputError(f"The grid has {runs:,} runs. Give it between 1 and {MAX_RUNS:,}.")
    return grid


def _flat(metrics: dict[str, Any]) -> dict[str, float]:
    flat = dict(metrics["links"]["scores"]["model"]) if "links" in metrics else {}
    for node_type, scores in metrics["labels"].items():
        keys = ("micro_f1", "macro_f1", "auc", "nmi", "accuracy")
        flat |= {f"{node_type}.{key}": scores[key] for key in keys if key in scores}
    return flat


def run(arguments: Namespace) -> None:
    grid = _grid(arguments.grid)
    points = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]

    def config_of(point: dict[str, str]) -> Any:
        return load_config(
            arguments.config, [*arguments.opt, *(f"{k}={v}" for k, v in point.items())]
        )

    for point in points:  # a mistake in the last run should not wait for the others
        config_of(point)
    folder = Path(arguments.output or config_of(points[0]).save_dir / "sweep")
    storage.check_writable(folder, "model")
    source = None
    results: list[dict[str, float]] = []
    for number, point in enumerate(points, 1):
        report(f"Run {number} of {len(points)}: {' '.join(f'{k}={v}' for k, v in point.items())}")
        config = config_of(point)
        if config.graph != source:
            source, whole = config.graph, experiment.graph_of(config)
        graph, held = experiment.training_graph(whole, config)
        if not held and not any(map(graph.labels, graph.nodes)):
            raise BadInputError(
                "There is nothing to compare runs by. Give graph.labels or eval.links."
            )
        started = time.perf_counter()
        try:
            model = config.model.fit(graph)
        except InputError as error:
            report(f"This run failed: {error}")
            results.append({})
            continue
        seconds = time.perf_counter() - started
        valid = {k: v for k, v in model.training_summary().items() if k == "validation"}
        metrics = experiment.score(model, held, config.scoring, config.seed, baselines=False)
        results.append(valid | _flat(metrics) | {"seconds": seconds})
        write_rows([_table(points, results)], "tsv", folder / "results.tsv")
    if not any(results):
        raise BadInputError("Every run failed. See the messages above.")

    table = _table(points, results)
    write_rows([table], "tsv", folder / "results.tsv")
    measured = sorted(
        table.schema.names[len(grid) :],
        key=lambda title: (title == "seconds", title != "validation"),
    )
    if measured == ["seconds"] and not arguments.metric:
        raise BadInputError("No run has a score. Set eval.links, or a classifier's test_ratio.")
    if (metric := arguments.metric or measured[0]) not in measured:
        raise unknown("metric", metric, measured, f"--metric (the results are in {folder})")
    scores = np.array([result.get(metric, np.nan) for result in results])
    with plots.style():
        shaped = scores.reshape([len(values) for values in grid.values()])
        plots.save(plots.plot_sensitivity(grid, shaped, metric), folder / "sensitivity.png")
    best_first = table.take(np.argsort(scores if metric == "seconds" else -scores, kind="stable"))
    print(aligned(table.schema.names, (list(row.values()) for row in best_first.to_pylist())))
    report(f"Sorted by {metric}. Wrote results.tsv and sensitivity.png to {folder}")


def _table(points: list[dict[str, str]], results: list[dict[str, float]]) -> pa.RecordBatch:
    settings = {key: pa.array([p[key] for p in points[: len(results)]], TEXT) for key in points[0]}
    titles = dict.fromkeys(title for result in results for title in result)
    return pa.record_batch(settings | {t: [result.get(t) for result in results] for t in titles})
