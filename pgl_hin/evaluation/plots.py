"""Pictures of vectors, of the loss, and of a sweep."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke
from matplotlib.text import Text
from matplotlib.transforms import Bbox

from pgl_hin.base import Embedding
from pgl_hin.core import storage
from pgl_hin.evaluation.colouring import Groups, columns_for, groups_of
from pgl_hin.evaluation.fonts import families_for
from pgl_hin.evaluation.projection import project
from pgl_hin.graph.nodes import has_value
from pgl_hin.linalg.pagerank import pagerank

_OTHER = "(other)"
_LONGEST_NAME = 30
# Where a name may stand, in points from its node.
_PLACES = [(x, y * sign) for y in (3, 14, 25, 36, 47) for sign in (1, -1) for x in (5, -5)]


@contextmanager
def style() -> Iterator[None]:
    """Make and save figures in here. A `$` in a name is then just a `$`."""
    with rc_context({"text.parse_math": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # `families_for` says it once
        yield


@contextmanager
def _fonts_for(texts: Iterable[str]) -> Iterator[None]:
    """A text keeps the fonts that were set when it was made."""
    with rc_context({"font.family": families_for(texts)}):
        yield


def save(figure: Figure, path: storage.PathLike) -> None:
    with storage.replacing(path) as temporary:
        figure.savefig(temporary, dpi=140)


def plot_vectors(
    model: Embedding,
    method: str = "pca",
    node_types: Sequence[str] = (),
    color: str | None = None,
    names: int = 20,
    max_nodes: int = 2000,
    seed: int = 0,
) -> Figure:
    """A sample of nodes by `method`, which is "pca" or "tsne".

    `color` is "type", "label", or the name of an attribute or a numeric column. The sample is drawn
    from the nodes that have a value in it. The `names` nodes with the highest PageRank are always
    shown, and named.
    """
    graph = model.graph_
    for node_type in node_types:
        model.vectors(node_type)
    possible = node_types or list(model.embeddings_)
    color = color or ("label" if any(map(graph.labels, possible)) else "type")
    columns = {} if color == "type" else columns_for(graph, possible, color)
    node_types = node_types or list(columns) or possible
    shown = np.flatnonzero(graph.by_index({t: model.reached_[t] for t in node_types}))
    leaders = shown[np.argsort(-pagerank(graph)[shown], kind="stable")[:names]]
    if columns:
        known = {node_type: has_value(column) for node_type, column in columns.items()}
        shown = shown[graph.by_index(known)[shown]]
    chosen = np.union1d(leaders, np.random.default_rng(seed).permutation(shown)[:max_nodes])

    rows, titles = {}, []
    for node_type in filter(node_types.__contains__, graph.nodes):
        span = graph.span(node_type)
        rows[node_type] = chosen[(span.start <= chosen) & (chosen < span.stop)] - span.start
        titles += graph.nodes[node_type].names().take(rows[node_type]).to_pylist()
    vectors = np.vstack([model.embeddings_[node_type][own] for node_type, own in rows.items()])
    points, groups = project(vectors, method, seed), groups_of(graph, rows, color)

    named = np.searchsorted(chosen, leaders)
    captions = [" ".join(titles[at].split()) for at in named]
    method_name = {"pca": "PCA", "tsne": "t-SNE"}[method]
    title = f"{method_name} of {model.name}: {len(points):,} nodes ({', '.join(node_types)})"
    with _fonts_for([title, color, *captions, *groups.names]):
        figure = Figure((9, 7), layout="constrained")
        axes = figure.subplots()
        _scatter(axes, points, groups, color)
        axes.set(xticks=[], yticks=[], title=title)
        _annotate(figure, axes, points[named], captions)
    return figure


def _scatter(axes: Axes, points: np.ndarray, groups: Groups, title: str) -> None:
    """The groups get a colour each, and are drawn over the other nodes, which are grey."""
    count = len(groups.names)
    if groups.is_ordered:
        colours = colormaps["viridis"](np.linspace(0, 0.95, count))
    else:
        colours = colormaps["tab10"](np.arange(count))
    dot_size = np.clip(20_000 / len(points), 8, 40)
    handles, labels = [], []
    for group, name in [(-1, _OTHER), *enumerate(groups.names)]:
        if (groups.members == group).any():
            colour = "0.75" if group < 0 else colours[group]
            x, y = points[groups.members == group].T
            handles.append(axes.scatter(x, y, dot_size, color=colour, alpha=0.7, linewidths=0))
            labels.append(name[:_LONGEST_NAME])
    axes.legend(
        handles, labels, title=title, loc="upper left", bbox_to_anchor=(1, 1), markerscale=2
    )


def _annotate(figure: Figure, axes: Axes, points: np.ndarray, names: list[str]) -> None:
    """Each name takes the first place near its node that no earlier name covers."""
    axes.scatter(
        points[:, 0], points[:, 1], 18, facecolors="none", edgecolors="black", linewidths=0.7
    )
    axes.margins(0.08)
    figure.draw_without_rendering()
    renderer = FigureCanvasAgg(figure).get_renderer()
    taken: list[Bbox] = []
    for point, name in zip(points, names, strict=True):
        text = axes.annotate(
            name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…",
            point,
            _PLACES[0],
            textcoords="offset points",
            fontsize=8,
            path_effects=[withStroke(linewidth=2, foreground="white")],
            arrowprops={"arrowstyle": "-", "linewidth": 0.4, "shrinkA": 0},
            in_layout=False,
        )
        for x, y in _PLACES:
            text.set(
                position=(x, y), ha="left" if x > 0 else "right", va="bottom" if y > 0 else "top"
            )
            text.update_positions(renderer)
            box = Text.get_window_extent(text)
            inside = axes.bbox.contains(*box.p0) and axes.bbox.contains(*box.p1)
            if inside and not box.count_overlaps(taken):
                break
        taken.append(box)


def plot_loss(losses: Sequence[float]) -> Figure:
    figure = Figure((6, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(np.linspace(0, 100, len(losses) + 1)[1:], losses)
    axes.set(xlabel="Share of training (%)", ylabel="Loss", title="Training loss")
    return figure


def plot_sensitivity(
    grid: Mapping[str, Sequence[str]],
    scores: np.ndarray,
    metric: str,
    unused: Mapping[str, Sequence[bool]] | None = None,
) -> Figure:
    """A panel per key. `scores` has an axis per key; runs are dots, and lines join the means.

    `unused` marks, for each key, the runs whose model does not have it. Its panel leaves them out.
    """
    with _fonts_for([metric, *grid, *chain(*grid.values())]):
        figure = Figure((1 + 3.2 * len(grid), 3.6), layout="constrained")
        panels = figure.subplots(1, len(grid), sharey=True, squeeze=False)[0]
        for axis, (key, values) in enumerate(grid.items()):
            own = (
                np.where(np.reshape(unused[key], scores.shape), np.nan, scores)
                if unused
                else scores
            )
            runs = np.ma.masked_invalid(np.moveaxis(own, axis, 0).reshape(len(values), -1))
            panel = panels[axis]
            panel.plot(runs, ".", color="0.65")
            panel.plot(runs.mean(axis=1), "o-")
            is_crowded = max(map(len, values)) > 8
            panel.set_xticks(range(len(values)), values, rotation=25 if is_crowded else 0)
            panel.set(xlabel=key, ylabel="" if axis else metric)
    return figure
