"""Skip-gram on random walks: one trainer behind three kinds of walk."""

from dataclasses import KW_ONLY
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import InstanceOf

from pgl_hin.base import Embedding
from pgl_hin.core.settings import PathText, group_of, including, settings
from pgl_hin.evaluation.meta_paths import AutoPath, PathChoice, choose_path
from pgl_hin.graph import HeteroGraph
from pgl_hin.models.skipgram.base import WindowSkipGram
from pgl_hin.sampling.walks import MetaPathWalks, Node2VecWalks, UniformWalks, Walks

if TYPE_CHECKING:
    from pgl_hin.models.skipgram.trainer import Training
    from pgl_hin.sampling.corpus import Corpus
    from pgl_hin.sampling.walkers import Walker


@settings
class WalkSkipGram(WindowSkipGram, Walks):
    _: KW_ONLY
    warm_start_from: InstanceOf[Embedding] | PathText | None = None
    """A run folder (in Python also a trained model) that the graph's new nodes and edges join."""

    def corpus(self, graph: HeteroGraph) -> "Corpus":
        return self.walker(graph)

    def settings(self) -> dict[str, Any]:
        folder = self.warm_start_from if isinstance(self.warm_start_from, str) else None
        return super().settings() | {"warm_start_from": folder}

    def _prepare(self, graph: HeteroGraph) -> "Training":
        if (old := self.warm_start_from) is None:
            return super()._prepare(graph)
        return self._prepare_update(self.load(old) if isinstance(old, str) else old, graph)

    def _prepare_update(self, old: Any, graph: HeteroGraph) -> "Training":
        from pgl_hin.models.skipgram import warm_start

        old.vectors()
        return warm_start.prepare(self, old, graph)


@settings
@including(AutoPath)
class MetaPath2Vec(WalkSkipGram, MetaPathWalks):
    """Skip-gram on walks that repeat a meta-path (Dong, Chawla and Swami, KDD 2017).

    >>> from pgl_hin import HeteroGraph
    >>> users, items = ["ann", "ann", "bo", "bo", "cy"], ["tea", "cup", "tea", "cup", "saw"]
    >>> g = HeteroGraph.from_edges({("user", "item"): (users, items)})
    >>> model = MetaPath2Vec("user-item-user", embed_size=16, verbose=False).fit(g)
    >>> model.most_similar(["ann"], k=1)[0].tolist()
    [['bo']]
    """

    name: ClassVar[str] = "metapath2vec"

    def walker(self, graph: HeteroGraph) -> "Walker":
        from pgl_hin.sampling.walkers import meta_path_walker

        auto = group_of(self, AutoPath)
        self.choice_ = choose_path(graph, self.meta_path, auto, self.seed, self.verbose)
        return meta_path_walker(graph, self, self.chosen_path())

    def chosen_path(self) -> str | list[str]:
        """The meta-path in use: the given one, or the one that `auto` chose."""
        return self.choice_.path

    def labels_seen(self, node_type: str) -> list[int]:
        return self.choice_.labels.get(node_type, [])

    def _write_more(self, folder: Path) -> None:
        super()._write_more(folder)
        self.choice_.write(folder)

    def _read_more(self, folder: Path) -> None:
        super()._read_more(folder)
        self.choice_ = PathChoice.read(folder, self.meta_path)


@settings
class DeepWalk(WalkSkipGram, UniformWalks):
    """Skip-gram on uniform walks over all relations (Perozzi, Al-Rfou and Skiena, KDD 2014).

    >>> from pgl_hin import HeteroGraph
    >>> g = HeteroGraph.from_edges({("page", "page"): ([1, 2, 3], [2, 3, 1])})
    >>> DeepWalk(embed_size=16, verbose=False).fit(g).embeddings_["page"].shape
    (3, 16)
    """

    name: ClassVar[str] = "deepwalk"


@settings
class Node2Vec(WalkSkipGram, Node2VecWalks):
    """Skip-gram on second-order walks (Grover and Leskovec, KDD 2016).

    After t -> v, the edge (v, x) weighs 1/p if x is t, 1 if x neighbours t, and 1/q otherwise.

    >>> from pgl_hin import HeteroGraph
    >>> g = HeteroGraph.from_edges({("page", "page"): ([1, 2, 3], [2, 3, 1])})
    >>> Node2Vec(p=0.25, q=4, embed_size=16, verbose=False).fit(g).reached_["page"].tolist()
    [True, True, True]
    """

    name: ClassVar[str] = "node2vec"
