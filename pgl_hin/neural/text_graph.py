"""A graph whose nodes are token sequences, and an ERNIESage network's view of it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import paddle
import pyarrow as pa

from pgl_hin.distributed import world
from pgl_hin.errors import InputError
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.ids import intern
from pgl_hin.graph.nodes import Nodes
from pgl_hin.runtime import progress, slices
from pgl_hin.sampling.neighbours import Forest, NeighbourSampler

if TYPE_CHECKING:
    from pgl_hin.neural.erniesage import TextModel

_NODES_PER_BATCH = 512
_STARTING_SAMPLE = 2048


def texts_of(nodes: Nodes, fall_back_on: str | None) -> pa.Array:
    texts = nodes.strings.get("text", pa.nulls(len(nodes), nodes.ids.type))
    if fall_back_on:
        texts = texts.fill_null(
            nodes.ids if fall_back_on == "id" else nodes.strings.get("name", texts)
        )
    return texts.fill_null("")


class TextGraph:
    """Equal texts share a number, so that each is tokenised and encoded once."""

    def __init__(self, model: "TextModel", network: Any, graph: HeteroGraph) -> None:
        columns = [texts_of(nodes, model.missing_text) for nodes in graph.nodes.values()]
        distinct, (self._numbers,) = intern([pa.chunked_array(columns)])
        if distinct[:2].to_pylist() == [""]:
            raise InputError(
                "No node has text. Name the text column of a node table, call set_text, or set "
                "missing_text: id where the ids are the texts."
            )
        self.model, self.network, self.graph = model, network, graph
        self.texts = network.encoder.backbone.tokenize(distinct.to_pylist(), model.max_seqlen)
        self.use_edges_of(graph)

    def use_edges_of(self, graph: HeteroGraph) -> None:
        self._sampler = NeighbourSampler.of(graph, self.model.weighted)
        self._sampler.check(self.model.fan_outs())

    def forest(
        self, roots: np.ndarray, seed: int, partners: Any = None, alone: Any = None
    ) -> Forest:
        """The sampled neighbourhoods of some node indices, as text numbers."""
        forest = self._sampler.forest(roots, self.model.fan_outs(), seed, partners, alone)
        return Forest([self._numbers[level] for level in forest.nodes], forest.parents)

    def encode(self, roots: np.ndarray, seed: int, partners: Any = None, alone: Any = None) -> Any:
        return self.network.encode(self.texts, self.forest(roots, seed, partners, alone))

    def start_network(self) -> None:
        sample = np.random.default_rng(self.model.seed).permutation(len(self.texts.bounds) - 1)
        self.network.eval()
        with paddle.no_grad():
            vectors = self.network.encoder.encode(self.texts, sample[:_STARTING_SAMPLE, None])
        self.network.start_from(vectors.numpy())

    def embed(self, nodes: np.ndarray, verbose: bool = False) -> np.ndarray:
        """The vectors of some node indices, of which each rank computes a share."""
        own = nodes[world().share(len(nodes))]
        vectors = np.empty((len(own), self.model.hidden_size), np.float32)
        self.network.eval()
        loud = verbose and world().leads
        with paddle.no_grad(), progress("Embedding", len(own), " nodes", loud) as bar:
            for part in slices(len(own), _NODES_PER_BATCH):
                vectors[part] = self.encode(own[part], self.model.seed).numpy()
                bar.update(part.stop - part.start)
        return world().join(vectors)

    def embed_all(self, node_types: Sequence[str]) -> dict[str, np.ndarray]:
        self.network.encoder.tune(0)  # so that a text is encoded once, whoever's neighbour it is
        indices = np.arange(self.graph.num_nodes())
        return {t: self.embed(indices[self.graph.span(t)], self.model.verbose) for t in node_types}
