"""The kinds of walk, as settings that models and commands share."""

from dataclasses import KW_ONLY, field
from typing import TYPE_CHECKING, Annotated, Protocol, runtime_checkable

import numpy as np
from pydantic import Field

from pgl_hin.core.errors import BadInputError
from pgl_hin.core.settings import Count, OneOrMore, Seeded, Share, build, settings
from pgl_hin.graph import GraphLike, HeteroGraph, as_graph
from pgl_hin.graph.metapath import PathSpec

if TYPE_CHECKING:
    from pgl_hin.sampling.walkers import Walker

Bias = Annotated[float, Field(ge=1e-6, le=1e6)]
MetaPaths = str | list[str] | list[tuple[str, str, str]]


@runtime_checkable
class Walking(Protocol):
    """Whatever can lay a graph out for walks: a kind of walk, or a model that trains on one."""

    def walker(self, graph: HeteroGraph) -> "Walker": ...


@settings
class Walks(Seeded):
    """The keywords that all kinds of walk have."""

    _: KW_ONLY
    walk_len: Annotated[int, Field(ge=1, le=100_000)] = 100
    """Nodes in a walk, the start and any skipped ones included."""
    walk_times: Count | None = None
    """Walks from each start. By default 10, or more where that would make too small a corpus."""
    weighted: bool = True
    """Step in proportion to edge weights, where the graph has them."""
    skip_types: OneOrMore[str] = field(default_factory=list)
    """Node types that walks pass through but the corpus leaves out."""


@settings
class MetaPathWalks(Walks):
    """Walks that repeat a meta-path."""

    meta_path: MetaPaths
    """Node types or relations joined by "-"; a list, or ";", gives several paths. Or `auto`."""

    def walker(self, graph: HeteroGraph) -> "Walker":
        from pgl_hin.sampling.walkers import meta_path_walker

        return meta_path_walker(graph, self, self.meta_path)


@settings
class UniformWalks(Walks):
    """First-order walks over all relations."""

    _: KW_ONLY
    restart: Share = 0.0
    """The probability, at each step, of jumping back to the start."""

    def walker(self, graph: HeteroGraph) -> "Walker":
        from pgl_hin.sampling.walkers import uniform_walker

        return uniform_walker(graph, self, self.restart)


@settings
class Node2VecWalks(Walks):
    """Second-order walks over all relations."""

    _: KW_ONLY
    p: Bias = 1.0
    """A step back to the previous node weighs 1/p."""
    q: Bias = 1.0
    """A step away from the previous node's neighbours weighs 1/q."""

    def walker(self, graph: HeteroGraph) -> "Walker":
        from pgl_hin.sampling.walkers import node2vec_walker

        return node2vec_walker(graph, self, self.p, self.q)


def walk(graph: GraphLike, meta_path: PathSpec | None = None, **options: object) -> np.ndarray:
    """Random walks on a graph. They keep to the direction of directed relations.

    Parameters
    ----------
    graph : HeteroGraph, PGL graph or NetworkX graph
        The graph to walk on.
    meta_path : str or list, optional
        The path that walks repeat, or several. Without one, walks cross all relations: as in
        node2vec if `p` or `q` is given, and otherwise uniformly.
    **options
        `walk_len`, `walk_times`, `weighted`, `skip_types`, `seed` and `threads`, as for the walk
        models; and `restart` for uniform walks, or `p` and `q`.

    Returns
    -------
    ndarray of int32
        A row of node indices for each walk, with -1 after a dead end. The rows come in `walk_times`
        rounds. A round has one walk from each start of each path, in the order of the nodes' rows.

    Examples
    --------
    >>> g = HeteroGraph.from_edges({("user", "item"): (["ann"], ["tea"])})
    >>> g.decode(walk(g, "user-item-user", walk_len=3, walk_times=1)[0])
    [('user', 'ann'), ('item', 'tea'), ('user', 'ann')]
    """
    kind: type[Walking] = Node2VecWalks if {"p", "q"} & set(options) else UniformWalks
    if meta_path is not None:
        kind, options = MetaPathWalks, options | {"meta_path": meta_path}
    if kind is not UniformWalks and "restart" in options:
        raise BadInputError("Only uniform walks restart. Leave out restart, or meta_path, p and q.")
    return build(kind, options, "walk").walker(as_graph(graph)).all_walks()
