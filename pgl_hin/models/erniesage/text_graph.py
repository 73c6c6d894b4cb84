"""An ERNIESage network's view of a graph."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np
import paddle

from pgl_hin.base.scores import unit_rows
from pgl_hin.core.distributed import world
from pgl_hin.core.log import progress
from pgl_hin.core.runtime import slices
from pgl_hin.graph import HeteroGraph
from pgl_hin.linalg.whitening import half_whitening, whiten
from pgl_hin.models.erniesage.node_inputs import GivenVectors, ReadTexts
from pgl_hin.models.erniesage.node_texts import sampler_of
from pgl_hin.models.erniesage.settings import SUMS, TextSettings
from pgl_hin.models.erniesage.totals import NeighbourTotals, takes_all
from pgl_hin.nn.erniesage import ERNIESageNode
from pgl_hin.sampling.neighbours import Forest
from pgl_hin.training.labels import LabelBatch
from pgl_hin.training.links import LinkBatch

_NODES_PER_BATCH = 512
_STARTING_SAMPLE = 4096

Earlier = tuple["TextGraph", Mapping[str, np.ndarray]]
"""Another graph, and the vectors that it has for some node types."""


class TextGraph:
    """Encodes the nodes of a graph. It is the link task's encoder.

    Parameters
    ----------
    network, graph, inputs, settings, seed
        `inputs` has the text or the vector of each node of the graph.
    textless
        Whether a node without text counts as a neighbour.
    """

    def __init__(
        self,
        network: ERNIESageNode,
        graph: HeteroGraph,
        inputs: ReadTexts | GivenVectors,
        settings: TextSettings,
        seed: int,
        textless: bool,
    ) -> None:
        self.network, self.graph, self.inputs = network, graph, inputs
        self._settings, self._seed, self._textless = settings, seed, textless
        self._tuning = False
        self.use_edges_of(graph)

    def use_edges_of(self, graph: HeteroGraph) -> None:
        """Take neighbours from another graph with the same nodes, and keep the encoded texts."""
        settings, wanted = self._settings, None if self._textless else self.inputs.present
        self._sampler = sampler_of(graph, settings.weighted, wanted)
        self._sampler.check(fan_outs := settings.fan_outs())
        self._totals = None
        if settings.variant == "node" and settings.aggregator in SUMS and takes_all(fan_outs):
            count = graph.num_nodes()
            self._totals = NeighbourTotals(self._sampler, fan_outs[0], count, self._centred)

    def tune(self, layers: int) -> None:
        """Let so many of the backbone's top layers learn. With 0, each text is read once again."""
        self.network.encoder.tune(layers)
        self._tuning = layers != 0
        self.inputs.forget()

    def forest(
        self,
        roots: np.ndarray,
        seed: int,
        partners: np.ndarray | None = None,
        alone: np.ndarray | None = None,
    ) -> Forest:
        """The sampled neighbourhoods of some node indices, as text numbers."""
        forest = self._sampler.forest(roots, self._settings.fan_outs(), seed, partners, alone)
        return Forest([self.inputs.numbers[level] for level in forest.nodes], forest.parents)

    def sample_of_inputs(self) -> np.ndarray:
        """The backbone's vectors for a sample of the distinct texts."""
        numbers = np.unique(self.inputs.numbers[self.inputs.present])
        sample = np.random.default_rng(self._seed).permutation(numbers)[:_STARTING_SAMPLE]
        return self.inputs.vectors(sample)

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
        settings, own = self._settings, nodes[part].ravel()
        # The draw covers the whole batch, so that it does not depend on the number of ranks.
        draws = np.random.default_rng(batch.seed).random(nodes.shape)
        alone = draws[part].ravel() < settings.isolate_rate
        if self._totals and not self._tuning:
            totals = self._totals.in_training(own, partners, alone)
            return self.network.from_totals(self._centred(own), *totals)
        # While the backbone is frozen, sequences that hold neighbours must recur to be cached.
        recurring = not self._tuning and settings.variant != "node"
        seed = self._seed if recurring else batch.seed
        return self._encode(self.forest(own, seed, partners, alone))

    def _encode(self, forest: Forest) -> paddle.Tensor:
        if isinstance(self.inputs, ReadTexts) and (
            self._tuning or self._settings.variant != "node"
        ):
            return self.network.encode(self.inputs.tokens, forest)
        members, indices = self.network.plan(forest)
        return self.network.combine(paddle.to_tensor(self.inputs.vectors(members[:, 0])), indices)

    def _centred(self, nodes: np.ndarray) -> np.ndarray:
        """What the network's first layer gets for some node indices."""
        vectors = self.inputs.vectors(self.inputs.numbers[nodes])
        return unit_rows(vectors - self.network.centre.numpy())

    def vectors(self, nodes: np.ndarray, verbose: bool = False) -> np.ndarray:
        """The vectors of some node indices, of which each rank computes a share."""
        own = nodes[world().share(len(nodes))]
        vectors = np.empty((len(own), self._settings.hidden_size), np.float32)
        self.network.eval()
        loud = verbose and world().leads
        with paddle.no_grad(), progress("Embedding", len(own), " nodes", loud) as bar:
            for part in slices(len(own), _NODES_PER_BATCH):
                some = own[part]
                if self._totals and not self._tuning:
                    encoded = self.network.from_totals(self._centred(some), *self._totals.of(some))
                else:
                    encoded = self._encode(self.forest(some, self._seed))
                vectors[part] = encoded.numpy()
                bar.update(part.stop - part.start)
        return world().join(vectors)

    def embed_all(
        self, node_types: Sequence[str], verbose: bool = False, earlier: Earlier | None = None
    ) -> dict[str, np.ndarray]:
        """The vectors of some node types. Those whose neighbourhoods are as `earlier` stay."""

        def compute(nodes: np.ndarray) -> np.ndarray:
            return self.vectors(nodes, verbose)

        return {t: self._renewed(t, compute, earlier, hops=-1) for t in node_types}

    def whitening(self) -> np.ndarray:
        """What `whiten` needs for this graph's texts."""
        return np.vstack(half_whitening(self.sample_of_inputs()))

    def whitened(
        self, node_types: Sequence[str], whitening: np.ndarray, earlier: Earlier | None = None
    ) -> dict[str, np.ndarray]:
        """The nodes' own text vectors, with length 1 or 0, for those types that have any."""

        def compute(nodes: np.ndarray) -> np.ndarray:
            vectors = whiten(self.inputs.vectors(self.inputs.numbers[nodes]), whitening)
            return np.asarray(vectors * self.inputs.present[nodes, None])

        with_text = [t for t in node_types if self.inputs.present[self.graph.span(t)].any()]
        return {t: self._renewed(t, compute, earlier, hops=0) for t in with_text}

    def _renewed(
        self,
        node_type: str,
        compute: Callable[[np.ndarray], np.ndarray],
        earlier: Earlier | None,
        hops: int,
    ) -> np.ndarray:
        """A type's vectors, computed only where something within so many hops has changed."""
        nodes = np.arange(self.graph.num_nodes())[self.graph.span(node_type)]
        if not earlier or not len(earlier[1].get(node_type, ())):
            return compute(nodes)
        old, old_vectors = earlier
        rows = old.graph.nodes[node_type].rows_of(self.graph.nodes[node_type])
        before = old._fingerprints[hops][rows.clip(0) + old.graph.offsets[node_type]]
        stale = (rows < 0) | (before != self._fingerprints[hops][nodes])
        vectors: np.ndarray = old_vectors[node_type][rows]
        vectors[stale] = compute(nodes[stale])
        return vectors

    @cached_property
    def _fingerprints(self) -> list[np.ndarray]:
        """For 0 hops and each further one, a hash of the texts and edges that a node may sample.

        Each hop adds up a hash of every edge, since a sum does not depend on the order of the rows.
        """
        prints = [self.inputs.hashes()[self.inputs.numbers].view(np.uint64)]
        for _ in self._settings.fan_outs():
            totals = prints[0].copy()
            for links in self._sampler.links:
                matrix, salt = links.matrix, np.int64(hash(links.name)).view(np.uint64)
                weights = matrix.data.astype(np.float32).view(np.uint32)
                of_edges = _scrambled(prints[-1][links.columns][matrix.indices] + salt + weights)
                running = np.append(np.uint64(0), np.cumsum(of_edges))
                totals[links.rows] += np.diff(running[matrix.indptr])
            prints.append(_scrambled(totals))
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
