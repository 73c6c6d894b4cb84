"""A graph whose nodes are token sequences, and an ERNIESage network's view of it."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import paddle
import pyarrow as pa

from pgl_hin.core.distributed import world
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.log import progress
from pgl_hin.core.runtime import slices
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.ids import as_text, intern
from pgl_hin.graph.nodes import Nodes
from pgl_hin.graph.relation import ends
from pgl_hin.nn.backbones import Backbone
from pgl_hin.nn.sequences import Texts
from pgl_hin.sampling.neighbours import Forest, NeighbourSampler

if TYPE_CHECKING:
    from pgl_hin.models.erniesage.model import TextModel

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
            raise BadInputError(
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
        """A node whose neighbourhood is as it was in an `earlier` graph keeps its vector."""
        self.network.encoder.tune(0)  # so that a text is encoded once, whoever's neighbour it is
        result = {}
        for node_type in node_types:
            nodes = np.arange(self.graph.num_nodes())[self.graph.span(node_type)]
            vectors = np.empty((len(nodes), self.model.hidden_size), np.float32)
            stale = np.ones(len(nodes), bool)
            if earlier and len(known := earlier[1].get(node_type, vectors[:0])):
                old = earlier[0]
                rows = old.graph.nodes[node_type].rows_of(self.graph.nodes[node_type])
                before = old._fingerprints[rows.clip(0) + old.graph.offsets[node_type]]
                stale, vectors = (rows < 0) | (before != self._fingerprints[nodes]), known[rows]
            vectors[stale] = self.embed(nodes[stale], self.model.verbose)
            result[node_type] = vectors
        return result

    @cached_property
    def _fingerprints(self) -> np.ndarray:
        """For each node, a hash of the texts and edges that it may sample, whatever their rows."""
        own = np.array([hash(text) for text in self._strings.to_pylist()], np.int64)[self._numbers]
        prints = own = own.view(np.uint64)
        for _ in self.model.fan_outs():
            totals = own.copy()
            for links in self._sampler.links:
                matrix, salt = links.matrix, np.int64(hash(links.name)).view(np.uint64)
                weights = matrix.data.astype(np.float32).view(np.uint32)
                heard = _scrambled(prints[links.columns][matrix.indices] + salt + weights)
                totals[links.rows] += np.diff(
                    np.append(np.uint64(0), np.cumsum(heard))[matrix.indptr]
                )
            prints = _scrambled(totals)
        return prints


def _scrambled(numbers: np.ndarray) -> np.ndarray:
    numbers = (numbers ^ (numbers >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
    return np.asarray(numbers ^ (numbers >> np.uint64(29)))


def _sampled(model: "TextModel", given: np.ndarray) -> np.ndarray:
    """As many of a new text's neighbours of each type as training would have drawn."""
    graph, fan_out, chosen = model.graph_, next(iter(model.fan_outs()), 0), [given[:0]]
    for node_type in graph.nodes:
        span = graph.span(node_type)
        own = np.unique(given[(given >= span.start) & (given < span.stop)])
        names = {key[1] for key, back in graph.directions() if ends(key, back)[1] == node_type}
        limits = [fan_out.get(name, 0) if isinstance(fan_out, dict) else fan_out for name in names]
        if len(own) and not any(limits):
            raise BadInputError(
                f"This model never had {node_type} nodes as neighbours. Leave them out."
            )
        most = None if -1 in limits else max(limits, default=0)
        chosen.append(np.random.default_rng(model.seed).permutation(own)[:most])
    return np.concatenate(chosen)


def new_text_forest(
    model: "TextModel", texts: Sequence[str], neighbours: Sequence[np.ndarray]
) -> tuple[Texts, Forest]:
    """Trees for texts that are not in the graph, with some of its node indices as neighbours."""
    graph, fan_outs = model.graph_, model.fan_outs()
    forest = Forest([], [])
    chosen = [_sampled(model, given) for given in neighbours]
    if fan_outs:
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
