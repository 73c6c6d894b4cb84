"""A graph whose nodes are token sequences, and an ERNIESage network's view of it."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import paddle
import pyarrow as pa

from pgl_hin.distributed import world
from pgl_hin.errors import InputError
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.ids import as_text, intern
from pgl_hin.graph.nodes import Nodes
from pgl_hin.nn.backbones import Backbone
from pgl_hin.nn.sequences import Texts
from pgl_hin.runtime import progress, slices
from pgl_hin.sampling.neighbours import Forest, NeighbourSampler

if TYPE_CHECKING:
    from pgl_hin.neural.erniesage import TextModel

_NODES_PER_BATCH = 512
_STARTING_SAMPLE = 2048


def _texts_of(nodes: Nodes, fall_back_on: str | None) -> pa.Array:
    texts = nodes.strings.get("text", pa.nulls(len(nodes), nodes.ids.type))
    if fall_back_on:
        texts = texts.fill_null(
            nodes.ids if fall_back_on == "id" else nodes.strings.get("name", texts)
        )
    return texts.fill_null("")


def _all_texts(graph: HeteroGraph, model: "TextModel") -> pa.ChunkedArray:
    return pa.chunked_array(
        [_texts_of(nodes, model.missing_text) for nodes in graph.nodes.values()]
    )


class TextGraph:
    """Equal texts share a number, so that each is tokenised and encoded once."""

    def __init__(self, model: "TextModel", network: Any, graph: HeteroGraph) -> None:
        self._strings, (self._numbers,) = intern([_all_texts(graph, model)])
        if self._strings[:2].to_pylist() == [""]:
            raise InputError(
                "No node has text. Name the text column of a node table, call set_text, or set "
                "missing_text: id where the ids are the texts."
            )
        self.model, self.network, self.graph = model, network, graph
        self.use_edges_of(graph)

    @cached_property
    def texts(self) -> Texts:
        backbone: Backbone = self.network.encoder.backbone
        return backbone.tokenize(self._strings.to_pylist(), self.model.max_seqlen)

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

    def embed_all(
        self,
        node_types: Sequence[str],
        earlier: "tuple[TextGraph, dict[str, np.ndarray]] | None" = None,
    ) -> dict[str, np.ndarray]:
        """A node that reads the same texts as it did in an `earlier` graph keeps its vector."""
        self.network.encoder.tune(0)  # so that a text is encoded once, whoever's neighbour it is
        result = {}
        for node_type in node_types:
            nodes = np.arange(self.graph.num_nodes())[self.graph.span(node_type)]
            vectors = np.empty((len(nodes), self.model.hidden_size), np.float32)
            stale = np.ones(len(nodes), bool)
            if earlier and len(known := earlier[1].get(node_type, vectors[:0])):
                old = earlier[0]
                rows = old.graph.nodes[node_type].find(as_text(self.graph.nodes[node_type].ids))
                before = old._fingerprints(rows.clip(0) + old.graph.offsets[node_type])
                stale, vectors = (rows < 0) | (before != self._fingerprints(nodes)), known[rows]
            vectors[stale] = self.embed(nodes[stale], self.model.verbose)
            result[node_type] = vectors
        return result

    def _fingerprints(self, nodes: np.ndarray) -> np.ndarray:
        """A hash of the texts in each node's tree, and of their places in it."""
        prints = np.empty(len(nodes), np.int64)
        for part in slices(len(nodes), 1 << 14):
            forest, below = self.forest(nodes[part], self.model.seed), np.zeros(1, np.int64)
            for depth in reversed(range(len(forest.nodes))):
                totals = np.zeros(len(forest.nodes[depth]), np.int64)
                if depth < len(forest.parents):
                    np.add.at(totals, forest.parents[depth], below)
                pairs = zip(
                    self._strings.take(forest.nodes[depth]).to_pylist(),
                    totals.tolist(),
                    strict=True,
                )
                below = np.array([hash(pair) for pair in pairs], np.int64)
            prints[part] = below
        return prints


def new_text_forest(
    model: "TextModel", texts: Sequence[str], neighbours: Sequence[np.ndarray]
) -> tuple[Texts, Forest]:
    """Trees for texts that are not in the graph, with some of its node indices as neighbours."""
    graph, fan_outs = model.graph_, model.fan_outs()
    forest = Forest([], [])
    if fan_outs:
        most = (
            max(fan_outs[0].values(), default=0) if isinstance(fan_outs[0], dict) else fan_outs[0]
        )
        shuffled = (np.random.default_rng(model.seed).permutation(np.unique(n)) for n in neighbours)
        chosen = [each[: None if most < 0 else most] for each in shuffled]
        sampler = (
            NeighbourSampler.of(graph, model.weighted) if fan_outs[1:] else NeighbourSampler([])
        )
        below = sampler.forest(np.concatenate(chosen).astype(np.int64), fan_outs[1:], model.seed)
        parents = np.repeat(np.arange(len(texts)), [len(each) for each in chosen])
        forest = Forest(below.nodes, [parents, *below.parents])
    known = _all_texts(graph, model)
    distinct, levels = intern([as_text(texts).fill_null(""), *map(known.take, forest.nodes)])
    tokens = model.network.encoder.backbone.tokenize(distinct.to_pylist(), model.max_seqlen)
    return tokens, Forest(levels, forest.parents)
