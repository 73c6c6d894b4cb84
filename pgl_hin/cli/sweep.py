"""`pgl-hin sweep`"""

import math
from argparse import Namespace

import pyarrow as pa
import yaml

from pgl_hin.cli.output import write_rows
from pgl_hin.config.files import parse_yaml
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.log import report
from pgl_hin.core.text_table import aligned
from pgl_hin.evaluation import plots
from pgl_hin.graph.ids import TEXT
from pgl_hin.pipeline.sweep import Sweep


def run(arguments: Namespace) -> None:
    grid = _grid(arguments.grid)
    sweep = Sweep(arguments.config, grid, arguments.opt, arguments.output)
    for _ in sweep.train():
        if any(sweep.results):
            write_rows([_table(sweep)], "tsv", sweep.folder / "results.tsv")

    metric = sweep.metric(arguments.metric)
    scores = sweep.scores(metric).reshape([len(values) for values in grid.values()])
    unused = {key: [key not in point for point in sweep.points] for key in grid}
    with plots.style():
        figure = plots.plot_sensitivity(grid, scores, metric, unused)
        plots.save(figure, sweep.folder / "sensitivity.png")
    table = _table(sweep).take(sweep.best_first(metric))
    print(aligned(table.schema.names, [list(row.values()) for row in table.to_pylist()]))
    report(
        f"Sorted by {metric} on validation data; train the best run for its test score. "
        f"Wrote results.tsv and sensitivity.png to {sweep.folder}"
    )


def _grid(items: list[str]) -> dict[str, list[str]]:
    """`key=a,b` gives the key's values, each as the text that an override would have."""
    grid = {}
    for item in items:
        key, _, text = item.partition("=")
        if not text or key in grid:
            raise BadInputError(f"--grid {item!r}: give each key once, as model.win_size=3,5,7.")
        grid[key] = [_as_override(value) for value in parse_yaml(f"[{text}]", f"--grid {key}")]
    return grid


def _as_override(value: object) -> str:
    # Inside a list, YAML writes any value on one line and without an end marker.
    listed = yaml.safe_dump([value], default_flow_style=True, allow_unicode=True, width=math.inf)
    return listed.strip().removeprefix("[").removesuffix("]")


def _table(sweep: Sweep) -> pa.RecordBatch:
    """A row for each finished run. The cell of a key that its model does not have is empty."""
    finished = [number for number in sweep.distinct() if number < len(sweep.results)]
    points = [sweep.points[number] for number in finished]
    results = [sweep.results[number] for number in finished]
    columns = {key: pa.array([point.get(key) for point in points], TEXT) for key in sweep.grid}
    for title in dict.fromkeys(title for result in results for title in result):
        columns[title] = pa.array([result.get(title) for result in results])
    return pa.record_batch(columns)
