"""Skip-gram on random walks: metapath2vec, DeepWalk and node2vec."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, cast

from pgl_hin.core.settings import group_of, including, settings
from pgl_hin.evaluation.meta_paths import AutoPath, PathChoice, choose_path
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.metapath import PathSpec
from pgl_hin.models.skipgram.base import SkipGram
from pgl_hin.models.skipgram.settings import Direction, WarmStart, Windows
from pgl_hin.sampling.walks import MetaPaths, MetaPathWalks, Node2VecWalks, UniformWalks, Walking

if TYPE_CHECKING:
    from pgl_hin.sampling.walkers import Walker


def _walker(graph: HeteroGraph, walks: Walking, direction: Direction, verbose: bool) -> "Walker":
    from pgl_hin.sampling.direction import training_walker

    follows_path = isinstance(walks, MetaPathWalks)
    return training_walker(graph, walks.walker, direction.directed, verbose, follows_path)


def along_chosen_path(
    graph: HeteroGraph, walks: MetaPathWalks, auto: AutoPath, direction: Direction, verbose: bool
) -> tuple[PathChoice, "Walker"]:
    """Settle a `meta_path` that may be `auto`, and lay the graph out for walks along it."""
    choice = choose_path(graph, walks.meta_path, auto, walks.seed, verbose)
    chosen = replace(walks, meta_path=cast(MetaPaths, choice.path))
    return choice, _walker(graph, chosen, direction, verbose)


@settings
@including(MetaPathWalks, AutoPath, Direction, Windows, WarmStart)
class MetaPath2Vec(SkipGram):
    """Skip-gram on walks that repeat a meta-path (Dong, Chawla and Swami, KDD 2017).

    Parameters
    ----------
    meta_path : str or list
        The path that walks repeat, such as "user-item-user", or several paths, or "auto".
    embed_size : int
        The width of the vectors.
    walk_len, walk_times : int
        The nodes in a walk, and the walks from each start.
    win_size : int
        How far apart in a walk two nodes may be and still predict each other.
    typed_negatives : bool
        Whether negatives have the type of the predicted node, as in metapath2vec++.
    warm_start_from : path or model, optional
        An earlier run that the graph's new nodes and edges join.
    **keywords
        The other settings, which the config reference lists.

    Examples
    --------
    >>> users, items = ["ann", "ann", "bo", "bo", "cy"], ["tea", "cup", "tea", "cup", "saw"]
    >>> g = HeteroGraph.from_edges({("user", "item"): (users, items)})
    >>> model = MetaPath2Vec("user-item-user", embed_size=16, verbose=False).fit(g)
    >>> model.most_similar(["ann"], k=1)[0].tolist()
    [['bo']]
    """

    name: ClassVar[str] = "metapath2vec"

    meta_path: MetaPaths

    def walker(self, graph: HeteroGraph) -> "Walker":
        """This model's walks on a graph. A path that is `auto` is chosen here.

        Parameters
        ----------
        graph : HeteroGraph
            The training graph.

        Returns
        -------
        Walker
            It makes the walks when they are asked for.
        """
        walks, auto = group_of(self, MetaPathWalks), group_of(self, AutoPath)
        direction = group_of(self, Direction)
        self.choice_, walker = along_chosen_path(graph, walks, auto, direction, self.verbose)
        return walker

    def chosen_path(self) -> PathSpec:
        """The meta-path in use: the given one, or what `auto` chose, which may be a list.

        Returns
        -------
        str or list
            A value that `meta_path` takes.

        Examples
        --------
        >>> g = HeteroGraph.from_edges({("user", "item"): (["ann", "bo"], [7, 7])})
        >>> MetaPath2Vec("user-item-user", embed_size=8, verbose=False).fit(g).chosen_path()
        'user-item-user'
        """
        return self.choice_.path

    def labels_seen(self, node_type: str) -> list[int]:
        return self.choice_.labels.get(node_type, [])

    def _write_more(self, folder: Path) -> None:
        self.choice_.write(folder)

    def _read_more(self, folder: Path) -> None:
        self.choice_ = PathChoice.read(folder, self.meta_path)


@settings
@including(UniformWalks, Direction, Windows, WarmStart)
class DeepWalk(SkipGram):
    """Skip-gram on uniform walks over all relations (Perozzi, Al-Rfou and Skiena, KDD 2014).

    Parameters
    ----------
    embed_size : int
        The width of the vectors.
    walk_len, walk_times : int
        The nodes in a walk, and the walks from each node.
    restart : float
        The probability, at each step, of jumping back to the start.
    hierarchical_softmax : bool
        Whether to predict along a Huffman tree, as the paper does, instead of drawing negatives.
    **keywords
        The other settings, which the config reference lists.

    Examples
    --------
    >>> g = HeteroGraph.from_edges({("page", "page"): ([1, 2, 3], [2, 3, 1])})
    >>> DeepWalk(embed_size=16, verbose=False).fit(g).embeddings_["page"].shape
    (3, 16)
    """

    name: ClassVar[str] = "deepwalk"

    def walker(self, graph: HeteroGraph) -> "Walker":
        """This model's walks on a graph.

        Parameters
        ----------
        graph : HeteroGraph
            The training graph.

        Returns
        -------
        Walker
            It makes the walks when they are asked for.
        """
        return _walker(graph, group_of(self, UniformWalks), group_of(self, Direction), self.verbose)


@settings
@including(Node2VecWalks, Direction, Windows, WarmStart)
class Node2Vec(SkipGram):
    """Skip-gram on second-order walks (Grover and Leskovec, KDD 2016).

    Parameters
    ----------
    p, q : float
        After a step from t to v, the edge from v to x weighs 1/p if x is t, 1 if x is a neighbour
        of t, and 1/q otherwise.
    embed_size : int
        The width of the vectors.
    walk_len, walk_times : int
        The nodes in a walk, and the walks from each node.
    **keywords
        The other settings, which the config reference lists.

    Examples
    --------
    >>> g = HeteroGraph.from_edges({("page", "page"): ([1, 2, 3], [2, 3, 1])})
    >>> Node2Vec(p=0.25, q=4, embed_size=16, verbose=False).fit(g).reached_["page"].tolist()
    [True, True, True]
    """

    name: ClassVar[str] = "node2vec"

    def walker(self, graph: HeteroGraph) -> "Walker":
        """This model's walks on a graph.

        Parameters
        ----------
        graph : HeteroGraph
            The training graph.

        Returns
        -------
        Walker
            It makes the walks when they are asked for.
        """
        return _walker(
            graph, group_of(self, Node2VecWalks), group_of(self, Direction), self.verbose
        )
