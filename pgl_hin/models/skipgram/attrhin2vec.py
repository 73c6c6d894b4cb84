"""AttrHIN2Vec: meta-path skip-gram on nodes and, beside it, on their attributes."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from scipy import sparse

from pgl_hin.core.errors import BadInputError, unknown
from pgl_hin.core.settings import Count, OneOrMore, settings
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.nodes import Categories, as_categories
from pgl_hin.models.skipgram.walk_models import MetaPath2Vec

if TYPE_CHECKING:
    from pgl_hin.models.skipgram.trainer import Tables, Training
    from pgl_hin.sampling.corpus import Corpus


@settings
class AttrHIN2Vec(MetaPath2Vec):
    """After Wen, Li and Xiong. Each pair adds one logistic loss on the nodes' vectors, and one on
    the sums of their attributes' rows. A node's result joins its own vector to the mean of its
    attributes' rows, each part scaled to the same typical length.

    The paper's equations were not available: this follows its prose.

    >>> from pgl_hin import HeteroGraph
    >>> g = HeteroGraph.from_edges({("user", "film"): ([1, 2], ["Up", "Big"])})
    >>> g.set_attribute("user", [1, 2], ["cook", "poet"], "job")
    >>> model = AttrHIN2Vec("user-film-user", embed_size=8, attr_size=4, verbose=False).fit(g)
    >>> model.embed("user", [{"job": "poet"}]).shape
    (1, 12)
    """

    name: ClassVar[str] = "attrhin2vec"
    saved_values: ClassVar[tuple[str, ...]] = (*MetaPath2Vec.saved_values, "attribute_keys_")
    saved_tables: ClassVar[tuple[str, ...]] = ("attribute_vectors_", "attribute_to_node_")

    _: KW_ONLY
    attr_size: Count = 128
    """The width of the attribute part."""
    attributes: OneOrMore[str] | None = None
    """By default, all attributes. A feature matrix may be named too; its non-zeros are used."""

    def __post_init__(self) -> None:
        if self.hierarchical_softmax:
            raise ValueError("attributes need negatives; leave out hierarchical_softmax")

    def _attributes(self, graph: HeteroGraph, node_type: str) -> dict[str, Categories]:
        attributes = graph.nodes[node_type].input_attributes
        for name, matrix in graph.nodes[node_type].features.items():
            if name in (self.attributes or ()):
                present = sparse.csr_array(matrix.reshape(matrix.shape[0], -1) != 0)
                attributes[name] = Categories(tuple(map(str, range(present.shape[1]))), present)
        return attributes

    def _keys(self, graph: HeteroGraph, node_types: Sequence[str]) -> list[list[str]]:
        """[type, attribute, value] for each attribute row."""
        present = [name for node_type in node_types for name in self._attributes(graph, node_type)]
        for name in set(self.attributes or ()) - set(present):
            raise unknown("attribute", name, present, "model.attributes")
        keys = [
            [node_type, name, value]
            for node_type in node_types
            for name, categories in self._attributes(graph, node_type).items()
            if self.attributes is None or name in self.attributes
            for value in categories.values
        ]
        if not keys:
            raise BadInputError(
                "No node type of the walks has attributes. Give some under "
                "graph.nodes.<type>.attributes, or use metapath2vec."
            )
        return keys

    def _membership(self, node_type: str, count: int, attributes: Mapping[str, Any]) -> Any:
        """Nodes by attribute rows. Values that have no row are passed over."""
        row_of = {(n, v): i for i, (t, n, v) in enumerate(self.attribute_keys_) if t == node_type}
        total = sparse.csr_array((count, len(self.attribute_keys_)), dtype=np.float32)
        for name, categories in attributes.items():
            entries = categories.matrix.tocoo()
            rows = np.array([row_of.get((name, v), -1) for v in categories.values], int)[
                entries.col
            ]
            ends = entries.row[rows >= 0], rows[rows >= 0]
            total += sparse.csr_array((np.ones(len(ends[0]), np.float32), ends), total.shape)
        return total

    def _of_graph(self, graph: HeteroGraph, node_type: str) -> Any:
        return self._membership(
            node_type, graph.num_nodes(node_type), self._attributes(graph, node_type)
        )

    def _new_tables(self, corpus: "Corpus", visits: np.ndarray, random: Any) -> list["Tables"]:
        from pgl_hin.models.skipgram.kernel import Sums
        from pgl_hin.models.skipgram.trainer import Tables, check_room

        graph = corpus.graph
        self.attribute_keys_ = self._keys(graph, corpus.node_types)
        nodes = sum(map(graph.num_nodes, corpus.node_types))
        check_room(len(self.attribute_keys_) + 2 * nodes, max(self.attr_size, self.embed_size), 2)
        members = sparse.vstack([self._of_graph(graph, t) for t in graph.nodes], format="csr")
        counts = np.maximum(np.diff(members.indptr), 1)
        tables = Tables.zeros(members.shape[1], self.attr_size)
        tables.randomise(np.flatnonzero(members.T @ visits), random, counts.mean() ** -0.5)
        # Shared among its rows, a step moves a sum as far as it moves a node's own vector.
        gains = (1 / counts).astype(np.float32)
        tables.sums = Sums(members.indptr.astype(int), members.indices.astype(int), gains, gains)
        # A row serves many nodes, so a sample of the walks visits it as often as a node's row.
        tables.every = round(counts @ visits / visits.sum())
        return [*super()._new_tables(corpus, visits, random), tables]

    def _prepare_update(self, old: Any, graph: HeteroGraph) -> "Training":
        training = super()._prepare_update(old, graph)
        for result in ("attribute_keys_", *self.saved_tables):  # the attribute part stays as it is
            setattr(self, result, getattr(old, result))
        return training

    def _collect(self, training: "Training") -> None:
        super()._collect(training)
        members = {t: self._of_graph(self.graph_, t) for t in self.embeddings_}
        if len(training.tables) > 1:
            self._collect_attributes(training.tables[1], members)
        for node_type, own in self.embeddings_.items():
            shared = _mean(members[node_type], self.attribute_vectors_)
            self.embeddings_[node_type] = vectors = np.hstack([own, shared])
            # A node without edges is placed by its attributes, as an unseen one is.
            placed = ~self.reached_[node_type] & shared.any(axis=1)
            vectors[placed] = self._placed(members[node_type][np.flatnonzero(placed)])
            self.context_[node_type][placed] = self._guess(
                members[node_type][np.flatnonzero(placed)]
            )[1]
            self.reached_[node_type] |= placed

    def _collect_attributes(self, tables: "Tables", members: dict[str, Any]) -> None:
        rows = (tables.inputs + tables.outputs)[:, : self.attr_size]
        described = {t: self.reached_[t] & (np.diff(m.indptr) > 0) for t, m in members.items()}
        known = sparse.vstack([members[t][np.flatnonzero(described[t])] for t in members], "csr")
        own = np.vstack(
            [np.hstack([self.embeddings_[t][d], self.context_[t][d]]) for t, d in described.items()]
        )
        lengths = [
            float(np.linalg.norm(v)) for v in (own[:, : self.embed_size], _mean(known, rows))
        ]
        self.attribute_vectors_ = rows * np.float32(lengths[0] / max(lengths[1], 1e-30))
        self.attribute_to_node_ = _mean(known.T.tocsr(), own)

    def _guess(self, members: Any) -> list[np.ndarray]:
        """The own and the output vector of the nodes that share these attributes, on average."""
        return np.hsplit(_mean(members, self.attribute_to_node_), 2)

    def _placed(self, members: Any) -> np.ndarray:
        return np.hstack([self._guess(members)[0], _mean(members, self.attribute_vectors_)])

    def embed(self, node_type: str, nodes: Sequence[Mapping[str, Any]]) -> np.ndarray:
        """Vectors for nodes outside the graph, each given as `{attribute: value or list}`."""
        self.vectors(node_type)
        names = {name for kind, name, _ in self.attribute_keys_ if kind == node_type}
        for name in {name for node in nodes for name in node} - names:
            raise unknown(f"attribute of {node_type}", name, sorted(names))
        rows = np.arange(len(nodes))
        given = {n: as_categories(rows, [node.get(n) for node in nodes], len(nodes)) for n in names}
        vectors = self._placed(self._membership(node_type, len(nodes), given))
        if len(blank := np.flatnonzero(~vectors.any(axis=1))):
            raise BadInputError(
                f"Training saw none of the values in {nodes[blank[0]]}. Give others."
            )
        return vectors


def _mean(members: Any, rows: np.ndarray) -> np.ndarray:
    return np.asarray(members @ rows / np.maximum(np.diff(members.indptr), 1)[:, None], np.float32)
