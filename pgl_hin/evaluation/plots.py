"""Pictures of vectors, of the loss, and of a sweep."""

import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, pairwise

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke
from matplotlib.text import Text
from matplotlib.transforms import Bbox

from pgl_hin.base import Embedding
from pgl_hin.base.scores import unit_rows
from pgl_hin.core import storage
from pgl_hin.core.errors import BadInputError
from pgl_hin.evaluation.fonts import families_for
from pgl_hin.linalg.pagerank import pagerank

_MOST_GROUPS = 10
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


def _project(vectors: np.ndarray, method: str, seed: int) -> np.ndarray:
    from sklearn.decomposition import PCA
    from sklearn.manifold import TSNE

    if min(vectors.shape) < 2 or len(vectors) < 4:
        raise BadInputError("A plot needs four nodes or more, with vectors of two numbers or more.")
    unit = unit_rows(vectors)
    reduced = PCA(min(50, *unit.shape), random_state=seed).fit_transform(unit)
    if method == "pca":
        return np.asarray(reduced[:, :2])
    perplexity = min(30, (len(unit) - 1) / 3)
    return np.asarray(
        TSNE(perplexity=perplexity, max_iter=500, random_state=seed).fit_transform(reduced)
    )


def _groups(model: Embedding, node_type: str, rows: np.ndarray, color: str) -> list[str]:
    if color == "type":
        return [node_type] * len(rows)
    if (labels := model.graph_.labels(node_type)) is None:
        return [_OTHER] * len(rows)
    own = labels.matrix[rows]
    return [
        labels.values[own.indices[at]] if at < end else _OTHER for at, end in pairwise(own.indptr)
    ]


def plot_vectors(
    model: Embedding,
    method: str = "pca",
    node_types: Sequence[str] = (),
    color: str | None = None,
    names: int = 20,
    max_nodes: int = 2000,
    seed: int = 0,
) -> Figure:
    """A sample of nodes by `method` ("pca" or "tsne"), coloured by "type" or by (first) "label".

    The `names` nodes with the highest PageRank are always shown, and named.
    """
    graph = model.graph_
    labelled = [t for t in node_types or model.embeddings_ if t in graph.nodes and graph.labels(t)]
    color = color or ("label" if labelled else "type")
    if color == "label" and not labelled:
        raise BadInputError("These node types have no labels. Colour by type instead.")
    node_types = node_types or (labelled if color == "label" else list(model.embeddings_))
    for node_type in node_types:
        model.vectors(node_type)
    shown = np.flatnonzero(graph.by_index({t: model.reached_[t] for t in node_types}))
    leaders = shown[np.argsort(-pagerank(graph)[shown], kind="stable")[:names]]
    if color == "label":
        known = {t: labels.known for t in labelled if (labels := graph.labels(t))}
        shown = shown[graph.by_index(known)[shown]]
    chosen = np.union1d(leaders, np.random.default_rng(seed).permutation(shown)[:max_nodes])

    vectors, groups, titles = [], [], []
    for node_type in graph.nodes:
        span = graph.span(node_type)
        if len(rows := chosen[(span.start <= chosen) & (chosen < span.stop)] - span.start):
            vectors.append(model.embeddings_[node_type][rows])
            groups += _groups(model, node_type, rows, color)
            titles += graph.nodes[node_type].names().take(rows).to_pylist()
    points = _project(np.vstack(vectors), method, seed)

    named = np.searchsorted(chosen, leaders)
    captions = [" ".join(titles[at].split()) for at in named]
    method_name = {"pca": "PCA", "tsne": "t-SNE"}[method]
    title = f"{method_name} of {model.name}: {len(points):,} nodes ({', '.join(node_types)})"
    with _fonts_for([title, *captions, *groups]):
        figure = Figure((9, 7), layout="constrained")
        axes = figure.subplots()
        _scatter(axes, points, groups, color)
        axes.set(xticks=[], yticks=[], title=title)
        _annotate(figure, axes, points[named], captions)
    return figure


def _scatter(axes: Axes, points: np.ndarray, groups: list[str], title: str) -> None:
    """The largest groups get a colour each, and are drawn over the others, which are grey."""
    sizes = Counter(group for group in groups if group != _OTHER)
    largest = sorted(group for group, _ in sizes.most_common(_MOST_GROUPS))
    kinds = np.array([largest.index(group) if group in largest else -1 for group in groups])
    dot_size = np.clip(20_000 / len(points), 8, 40)
    handles, labels = [], []
    for kind, group in [(-1, _OTHER), *enumerate(largest)]:
        if (kinds == kind).any():
            colour = "0.75" if kind < 0 else colormaps["tab10"](kind)
            x, y = points[kinds == kind].T
            handles.append(axes.scatter(x, y, dot_size, color=colour, alpha=0.7, linewidths=0))
            labels.append(group[:_LONGEST_NAME])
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
