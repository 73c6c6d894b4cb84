"""A graph whose nodes are token sequences, and an ERNIESage network's view of it."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import paddle

from pgl_hin.core.distributed import world
from pgl_hin.core.log import progress
from pgl_hin.core.runtime import slices
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.ids import intern
from pgl_hin.models.erniesage.node_texts import NodeTexts
from pgl_hin.models.erniesage.settings import TextSettings
from pgl_hin.nn.erniesage import ERNIESageNode
from pgl_hin.sampling.neighbours import Forest, NeighbourSampler
from pgl_hin.text.sequences import Texts
from pgl_hin.training.labels import LabelBatch
from pgl_hin.training.links import LinkBatch

_NODES_PER_BATCH = 512
_STARTING_SAMPLE = 2048


class TextGraph:
    """Encodes the nodes of a graph. It is the link task's encoder.

    Equal texts share a number, so that each is tokenised and encoded once.
    """

    def __init__(
        self, network: ERNIESageNode, node_texts: NodeTexts, settings: TextSettings, seed: int
    ) -> None:
        self.network, self.graph = network, node_texts.graph
        self._node_texts, self._settings, self._seed = node_texts, settings, seed
        everyone = np.arange(self.graph.num_nodes())
        self._strings, (self._numbers,) = intern([node_texts.take(everyone)])
        self.use_edges_of(self.graph)

    @cached_property
    def texts(self) -> Texts:
        return self._node_texts.tokenize(self._strings)

    def use_edges_of(self, graph: HeteroGraph) -> None:
        """Sample neighbours from another graph with the same nodes, and keep the encoded texts."""
        self._sampler = NeighbourSampler.of(graph, self._settings.weighted)
        self._sampler.check(self._settings.fan_outs())

    def forest(
        self,
        roots: np.ndarray,
        seed: int,
        partners: np.ndarray | None = None,
        alone: np.ndarray | None = None,
    ) -> Forest:
        """The sampled neighbourhoods of some node indices, as text numbers."""
        forest = self._sampler.forest(roots, self._settings.fan_outs(), seed, partners, alone)
        return Forest([self._numbers[level] for level in forest.nodes], forest.parents)

    def start_network(self) -> None:
        """Start the layers above ERNIE from its vectors for a sample of the texts."""
        sample = np.random.default_rng(self._seed).permutation(len(self._strings))
        self.network.eval()
        with paddle.no_grad():
            vectors = self.network.encoder.encode(self.texts, sample[:_STARTING_SAMPLE, None])
        self.network.start_from(vectors.numpy())

    def training_vectors(self, batch: LinkBatch, part: slice) -> paddle.Tensor:
        return self.encode_in_training(batch, batch.nodes, part, batch.partners[part].ravel())

    def encode_in_training(
        self,
        batch: LinkBatch | LabelBatch,
        nodes: np.ndarray,
        part: slice,
        partners: np.ndarray | None = None,
    ) -> paddle.Tensor:
        """The vectors of `nodes[part].ravel()`, some of which are shown without neighbours."""
        settings = self._settings
        # The draw covers the whole batch, so that it does not depend on the number of ranks.
        alone = np.random.default_rng(batch.seed).random(nodes.shape) < settings.isolate_rate
        # While the backbone is frozen, sequences that hold neighbours must recur to be cached.
        recurring = batch.epoch < settings.frozen_epochs and settings.variant != "node"
        seed = self._seed if recurring else batch.seed
        forest = self.forest(nodes[part].ravel(), seed, partners, alone[part].ravel())
        return self.network.encode(self.texts, forest)

    def vectors(self, nodes: np.ndarray, verbose: bool = False) -> np.ndarray:
        """The vectors of some node indices, of which each rank computes a share."""
        own = nodes[world().share(len(nodes))]
        vectors = np.empty((len(own), self._settings.hidden_size), np.float32)
        self.network.eval()
        loud = verbose and world().leads
        with paddle.no_grad(), progress("Embedding", len(own), " nodes", loud) as bar:
            for part in slices(len(own), _NODES_PER_BATCH):
                forest = self.forest(own[part], self._seed)
                vectors[part] = self.network.encode(self.texts, forest).numpy()
                bar.update(part.stop - part.start)
        return world().join(vectors)

    def embed_all(
        self,
        node_types: Sequence[str],
        verbose: bool = False,
        earlier: "tuple[TextGraph, Mapping[str, np.ndarray]] | None" = None,
    ) -> dict[str, np.ndarray]:
        """The vectors of some node types.

        `earlier` is another graph with its vectors. A node whose neighbourhood is as it was there
        keeps its vector.
        """
        result = {}
        for node_type in node_types:
            nodes = np.arange(self.graph.num_nodes())[self.graph.span(node_type)]
            vectors = np.empty((len(nodes), self._settings.hidden_size), np.float32)
            stale = np.ones(len(nodes), bool)
            if earlier and len(earlier[1].get(node_type, ())):
                old, old_vectors = earlier
                rows = old.graph.nodes[node_type].rows_of(self.graph.nodes[node_type])
                before = old._fingerprints[rows.clip(0) + old.graph.offsets[node_type]]
                stale = (rows < 0) | (before != self._fingerprints[nodes])
                vectors = old_vectors[node_type][rows]
            vectors[stale] = self.vectors(nodes[stale], verbose)
            result[node_type] = vectors
        return result

    @cached_property
    def _fingerprints(self) -> np.ndarray:
        """For each node, a hash of the texts and edges that it may sample, whatever their rows.

        Each hop adds up a hash of every edge, since a sum does not depend on the order.
        """
        hashes = np.array([hash(text) for text in self._strings.to_pylist()], np.int64)
        own = hashes[self._numbers].view(np.uint64)
        prints = own
        for _ in self._settings.fan_outs():
            totals = own.copy()
            for links in self._sampler.links:
                matrix, salt = links.matrix, np.int64(hash(links.name)).view(np.uint64)
                weights = matrix.data.astype(np.float32).view(np.uint32)
                of_edges = _scrambled(prints[links.columns][matrix.indices] + salt + weights)
                running = np.append(np.uint64(0), np.cumsum(of_edges))
                totals[links.rows] += np.diff(running[matrix.indptr])
            prints = _scrambled(totals)
        return prints


def _scrambled(numbers: np.ndarray) -> np.ndarray:
    numbers = (numbers ^ (numbers >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
    return np.asarray(numbers ^ (numbers >> np.uint64(29)))


class TextLabelEncoder:
    """The label task's encoder: the network's classifier on the vectors of one node type."""

    def __init__(self, text_graph: TextGraph, node_type: str) -> None:
        self._text_graph, self.network = text_graph, text_graph.network
        self._offset = text_graph.graph.offsets[node_type]

    def training_logits(self, batch: LabelBatch, part: slice) -> paddle.Tensor:
        vectors = self._text_graph.encode_in_training(batch, batch.rows + self._offset, part)
        return self.network.logits(vectors)

    def logits(self, rows: np.ndarray) -> np.ndarray:
        vectors = self._text_graph.vectors(rows + self._offset)
        return np.asarray(self.network.logits(paddle.to_tensor(vectors)).numpy())
