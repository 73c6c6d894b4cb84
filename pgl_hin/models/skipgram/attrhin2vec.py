"""AttrHIN2Vec: meta-path skip-gram on nodes and, beside it, on their attributes."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from scipy import sparse
from typing_extensions import Self

from pgl_hin.base.run_folder import StoredModel
from pgl_hin.core import mapped
from pgl_hin.core.errors import BadInputError, unknown
from pgl_hin.core.settings import Count, OneOrMore, group_of, including, settings
from pgl_hin.evaluation.meta_paths import AutoPath, PathChoice
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.metapath import PathSpec
from pgl_hin.graph.nodes import as_categories
from pgl_hin.models.skipgram.attributes import (
    AttributeVectors,
    attribute_keys,
    attributes_of,
    membership,
)
from pgl_hin.models.skipgram.base import SkipGram
from pgl_hin.models.skipgram.settings import Direction, WarmStart, Windows
from pgl_hin.models.skipgram.walk_models import along_chosen_path
from pgl_hin.sampling.walks import MetaPaths, MetaPathWalks

if TYPE_CHECKING:
    from pgl_hin.models.skipgram.job import Job
    from pgl_hin.sampling.walkers import Walker

_ATTRIBUTE_TABLES = ("attribute_vectors_", "attribute_to_node_", "attribute_weights_")


@settings
@including(MetaPathWalks, AutoPath, Direction, Windows, WarmStart)
class AttrHIN2Vec(SkipGram):
    """Metapath2vec that also learns from the nodes' attributes, after Wen, Li and Xiong.

    Each pair adds one logistic loss on the nodes' vectors, and one on the sums of their
    attributes' rows. A node's embedding joins its own vector to the mean of its attributes' rows.
    An attribute counts for as much as it agrees with the graph, so an irrelevant one does no harm.
    The paper's equations were not available, so this follows its prose.

    Parameters
    ----------
    meta_path : str or list
        The path that walks repeat, such as "user-item-user", or several paths, or "auto".
    embed_size, attr_size : int
        The widths of a node's own part and of its attribute part.
    attributes : str or list of str, optional
        The attributes and feature matrices to use. By default, all attributes.
    **keywords
        The settings of `MetaPath2Vec`.

    Examples
    --------
    >>> g = HeteroGraph.from_edges({("user", "film"): ([1, 2], ["Up", "Big"])})
    >>> g.set_attribute("user", [1, 2], ["cook", "poet"], "job")
    >>> model = AttrHIN2Vec("user-film-user", embed_size=8, attr_size=4, verbose=False).fit(g)
    >>> model.embeddings_["user"].shape
    (2, 12)
    """

    name: ClassVar[str] = "attrhin2vec"
    saved_values: ClassVar[tuple[str, ...]] = (*SkipGram.saved_values, "attribute_keys_")
    saved_tables: ClassVar[tuple[str, ...]] = (*SkipGram.saved_tables, *_ATTRIBUTE_TABLES)

    meta_path: MetaPaths
    _: KW_ONLY
    attr_size: Count = 128
    """The width of the attribute part."""
    attributes: OneOrMore[str] | None = None
    """By default, all attributes. A feature matrix may be named too; its non-zeros are used."""

    def __post_init__(self) -> None:
        if group_of(self, Windows).hierarchical_softmax:
            raise ValueError("attributes need negatives; leave out hierarchical_softmax")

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
        """The meta-path in use: the given one, or the one that `auto` chose.

        Returns
        -------
        str or list
            A value that `meta_path` takes.

        Examples
        --------
        >>> g = HeteroGraph.from_edges({("user", "item"): (["ann", "bo"], [7, 7])})
        >>> g.set_attribute("user", ["ann", "bo"], ["cook", "poet"], "job")
        >>> AttrHIN2Vec("user-item-user", embed_size=8, verbose=False).fit(g).chosen_path()
        'user-item-user'
        """
        return self.choice_.path

    def labels_seen(self, node_type: str) -> list[int]:
        return self.choice_.labels.get(node_type, [])

    def embed(self, node_type: str, nodes: Sequence[Mapping[str, object]]) -> np.ndarray:
        """Vectors for nodes that are not in the graph, from their attributes alone.

        Parameters
        ----------
        node_type : str
            The type of the nodes.
        nodes : sequence of mappings
            Each node as `{attribute: value or list of values}`. Values that training never saw are
            passed over, but a node needs one that it did see.

        Returns
        -------
        ndarray
            A row for each node, in the space of `embeddings_`.

        Examples
        --------
        >>> g = HeteroGraph.from_edges({("user", "film"): ([1, 2], ["Up", "Big"])})
        >>> g.set_attribute("user", [1, 2], ["cook", "poet"], "job")
        >>> model = AttrHIN2Vec("user-film-user", embed_size=8, attr_size=4, verbose=False).fit(g)
        >>> model.embed("user", [{"job": "poet"}]).shape
        (1, 12)
        """
        self.vectors(node_type)  # This says why, if the type has no vectors.
        names = {name for kind, name, _ in self.attribute_keys_ if kind == node_type}
        for name in {name for node in nodes for name in node} - names:
            raise unknown(f"attribute of {node_type}", name, sorted(names))
        given = {
            name: as_categories(np.arange(len(nodes)), [n.get(name) for n in nodes], len(nodes))
            for name in names
        }
        members = membership(self.attribute_keys_, node_type, len(nodes), given)
        vectors, _ = self._attribute_vectors().placed(members)
        if len(blank := np.flatnonzero(~vectors.any(axis=1))):
            raise BadInputError(
                f"Training saw none of the values in {nodes[blank[0]]}. Give others."
            )
        return vectors

    def _attribute_vectors(self) -> AttributeVectors:
        return AttributeVectors(
            self.attribute_vectors_, self.attribute_to_node_, self.attribute_weights_
        )

    def _members(self, graph: HeteroGraph, node_type: str) -> sparse.csr_array:
        attributes = attributes_of(graph, node_type, self.attributes)
        return membership(self.attribute_keys_, node_type, graph.num_nodes(node_type), attributes)

    def _add_tables(self, job: "Job", random: np.random.Generator) -> None:
        from pgl_hin.models.skipgram.tables import check_room, summed_tables

        graph, node_types = job.corpus.graph, job.corpus.node_types
        self.attribute_keys_ = attribute_keys(graph, node_types, self.attributes)
        rows = len(self.attribute_keys_)
        if not job.sharding:  # The embeddings, as wide as both node tables, are still to come.
            rows += sum(map(graph.num_nodes, node_types))
        check_room(rows, max(self.attr_size, self.embed_size))
        members = sparse.vstack([self._members(graph, t) for t in graph.nodes], format="csr")
        job.tables.append(summed_tables(members, job.visits, self.attr_size, random))

    def _collect(self, job: "Job", earlier: Self | None) -> None:
        super()._collect(job, earlier)
        if earlier is not None:  # In a warm start, the attribute part stays as it is.
            for result in ("attribute_keys_", *_ATTRIBUTE_TABLES):
                setattr(self, result, getattr(earlier, result))
        members = {t: self._members(self.graph_, t) for t in self.embeddings_}
        if earlier is None:
            tables = job.tables[1]
            self._collect_attributes((tables.inputs + tables.outputs)[:, : self.attr_size], members)
        self._append_attributes(members)

    def _forget_absent(self) -> None:
        """Drop the values that no node has now. The others' means leave out the nodes that went."""
        present = {
            (node_type, name, value)
            for node_type in self.embeddings_
            for name, own in attributes_of(self.graph_, node_type, self.attributes).items()
            for value in own.compacted().values
        }
        kept = [row for row, key in enumerate(self.attribute_keys_) if tuple(key) in present]
        rows = self.attribute_vectors_[kept] / np.sqrt(self.attribute_weights_[kept, None])
        self.attribute_keys_ = [self.attribute_keys_[row] for row in kept]
        for node_type, vectors in self.embeddings_.items():
            walked = (self.visits_[node_type] > 0) & (self.graph_.degrees(node_type) > 0)
            self.reached_[node_type] &= walked
            self.embeddings_[node_type] = vectors[:, : self.embed_size] * walked[:, None]
        members = {t: self._members(self.graph_, t) for t in self.embeddings_}
        self._collect_attributes(rows, members)
        self._append_attributes(members)

    def _append_attributes(self, members: dict[str, sparse.csr_array]) -> None:
        learnt = self._attribute_vectors()
        for node_type, own in self.embeddings_.items():
            vectors = mapped.empty_like(own, own.shape[1] + learnt.vectors.shape[1])
            outputs, reached = self.context_[node_type], self.reached_[node_type]
            for block in mapped.blocks(vectors, own, outputs):
                attribute_part = learnt.attribute_part(members[node_type][block])
                vectors[block] = np.hstack([own[block], attribute_part])
                # A node without edges is placed by its attributes, as an unseen one is.
                rows = block.start + np.flatnonzero(~reached[block] & attribute_part.any(axis=1))
                vectors[rows], outputs[rows] = learnt.placed(members[node_type][rows])
                reached[rows] = True
            self.embeddings_[node_type] = vectors

    def _collect_attributes(self, rows: np.ndarray, members: dict[str, sparse.csr_array]) -> None:
        learnt = AttributeVectors.fitted(
            self.attribute_keys_,
            rows,
            members,
            self._learnt(),
            np.random.default_rng(self.seed),
        )
        self.attribute_vectors_, self.attribute_to_node_ = learnt.vectors, learnt.to_node
        self.attribute_weights_ = learnt.weights

    @classmethod
    def _migrate(cls, stored: StoredModel) -> None:
        super()._migrate(stored)
        # Format 1 weighed all attributes alike.
        rows = len(stored.results["attribute_keys_"])
        stored.results["attribute_weights_"] = np.ones(rows, np.float32)

    def _write_more(self, folder: Path) -> None:
        self.choice_.write(folder)

    def _read_more(self, folder: Path) -> None:
        self.choice_ = PathChoice.read(folder, self.meta_path)
