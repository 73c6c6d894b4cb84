"""What a backbone reads for the nodes of a graph, and for new texts that stand beside them."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgl_hin.core.errors import BadInputError
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.ids import as_text, intern
from pgl_hin.graph.nodes import Nodes
from pgl_hin.graph.relation import ends
from pgl_hin.models.erniesage.settings import TextSettings
from pgl_hin.sampling.neighbours import Forest, NeighbourSampler
from pgl_hin.text.backbone import Backbone
from pgl_hin.text.languages import require_readable
from pgl_hin.text.sequences import Texts

_TEXTS_TO_JUDGE = 2000

Neighbours = Iterable[Mapping[str, object]]
"""For each new text, `{node type: ids}`."""


def _texts_of(nodes: Nodes, missing_text: str | None) -> pa.Array:
    texts = nodes.strings.get("text", pa.nulls(len(nodes), nodes.ids.type))
    if missing_text == "id":
        texts = texts.fill_null(nodes.ids)
    elif missing_text == "name" and "name" in nodes.strings:
        texts = texts.fill_null(nodes.strings["name"])
    return texts.fill_null("")


class NodeTexts:
    """The text of each node index, after the prompt that the backbone expects.

    Parameters
    ----------
    query_type
        The node type that asks for the others. Its texts and new texts are queries, and all other
        texts are documents. With None, all texts have the backbone's default prompt.
    """

    def __init__(
        self, graph: HeteroGraph, settings: TextSettings, backbone: Backbone, query_type: str | None
    ) -> None:
        self.graph, self._settings, self._backbone = graph, settings, backbone
        columns = [_texts_of(nodes, settings.missing_text) for nodes in graph.nodes.values()]
        self._texts = pa.chunked_array(columns)
        self._query_prompt = backbone.prompt("query" if query_type else "default")
        self._other_prompt = backbone.prompt("document" if query_type else "default")
        self._queries = graph.span(query_type) if query_type in graph.nodes else slice(0, 0)

    def require_text(self) -> None:
        """Refuse a graph without any text."""
        if not pc.any(pc.not_equal(self._texts, "")).as_py():
            raise BadInputError(
                "No node has text. Name the text column of a node table, call set_text, or set "
                "missing_text: id where the ids are the texts."
            )

    def require_readable(self) -> None:
        """Refuse texts that the backbone cannot read, judging by an even sample of them."""
        distinct = pc.unique(self._texts)
        sample = distinct[:: len(distinct) // _TEXTS_TO_JUDGE + 1].to_pylist()
        require_readable(self._backbone, sample, self._settings.ernie_name)

    def take(self, nodes: np.ndarray) -> pa.Array:
        """The prompted texts of some node indices."""
        asks = (nodes >= self._queries.start) & (nodes < self._queries.stop)
        return self._prompted(self._texts.take(nodes), asks)

    def _prompted(self, texts: pa.Array, asks: np.ndarray) -> pa.Array:
        prompts = pa.array([self._other_prompt, self._query_prompt], texts.type)
        nothing = pa.scalar("", texts.type)
        return pc.binary_join_element_wise(prompts.take(asks.astype(np.int8)), texts, nothing)

    def tokenize(self, texts: pa.Array) -> Texts:
        return self._backbone.tokenize(texts.to_pylist(), self._settings.max_seqlen)

    def new_forest(
        self, texts: str | Iterable[str], neighbours: Neighbours | None, seed: int
    ) -> tuple[Texts, Forest]:
        """Trees of text numbers for texts that are not in the graph, and those numbers' tokens."""
        texts = [texts] if isinstance(texts, str) else list(texts)
        given = [{}] * len(texts) if neighbours is None else list(neighbours)
        if not texts or len(given) != len(texts) or not all(isinstance(n, Mapping) for n in given):
            raise BadInputError(
                'Give some texts, and for each its neighbours, such as {"item": ["7"]}.'
            )
        below = self._forest_below([self._sampled(each, seed) for each in given], seed)
        roots = self._prompted(as_text(texts).fill_null(""), np.ones(len(texts), bool))
        distinct, levels = intern([roots, *map(self.take, below.nodes)])
        return self.tokenize(distinct), Forest(levels, below.parents)

    def _forest_below(self, neighbours: Sequence[np.ndarray], seed: int) -> Forest:
        """Every level but the roots, given the first hop of each root."""
        if not (fan_outs := self._settings.fan_outs()):
            return Forest([], [])
        sampler = NeighbourSampler([])
        if len(fan_outs) > 1:
            sampler = NeighbourSampler.of(self.graph, self._settings.weighted)
        below = sampler.forest(np.concatenate(neighbours), fan_outs[1:], seed)
        parents = np.repeat(np.arange(len(neighbours)), [len(each) for each in neighbours])
        return Forest(below.nodes, [parents, *below.parents])

    def _sampled(self, neighbours: Mapping[str, object], seed: int) -> np.ndarray:
        """As many of a new text's neighbours of each type as training would have drawn."""
        graph, chosen = self.graph, [np.empty(0, np.int64)]
        rows = {node_type: graph.rows(node_type, ids) for node_type, ids in neighbours.items()}
        for node_type in graph.nodes:
            if len(rows.get(node_type, ())):
                own = np.unique(rows[node_type])
                drawn = np.random.default_rng(seed).permutation(own)[: self._fan_out(node_type)]
                chosen.append(drawn + graph.offsets[node_type])
        return np.concatenate(chosen)

    def _fan_out(self, node_type: str) -> int | None:
        """The most neighbours of a type that the first hop takes. None is all of them."""
        fan_out = next(iter(self._settings.fan_outs()), 0)
        limits = [
            fan_out.get(key[1], 0) if isinstance(fan_out, Mapping) else fan_out
            for key, backwards in self.graph.directions()
            if ends(key, backwards)[1] == node_type
        ]
        if not any(limits):
            raise BadInputError(
                f"This model never had {node_type} nodes as neighbours. Leave them out."
            )
        return None if -1 in limits else max(limits)
