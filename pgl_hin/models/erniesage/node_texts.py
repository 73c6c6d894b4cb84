"""What a backbone reads for the nodes of a graph, and for new texts that stand beside them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from pgl_hin.core.errors import BadInputError
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.ids import as_text, intern
from pgl_hin.graph.nodes import Nodes
from pgl_hin.graph.relation import ends
from pgl_hin.models.erniesage.settings import TextSettings
from pgl_hin.sampling.neighbours import Forest, NeighbourSampler
from pgl_hin.text.backbone import Backbone, TextRole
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


def _all_texts(graph: HeteroGraph, missing_text: str | None) -> pa.ChunkedArray:
    texts = pa.chunked_array([_texts_of(nodes, missing_text) for nodes in graph.nodes.values()])
    if not pc.any(pc.not_equal(texts, "")).as_py():
        raise BadInputError(
            "No node has text. Name the text column of a node table, call set_text, or set "
            "missing_text: id where the ids are the texts."
        )
    return texts


def sample_of_texts(graph: HeteroGraph, missing_text: str | None) -> list[str]:
    """An even sample of the distinct texts, by which to choose and to judge a backbone."""
    distinct = pc.unique(_all_texts(graph, missing_text))
    return list(distinct[:: len(distinct) // _TEXTS_TO_JUDGE + 1].to_pylist())


def sampler_of(graph: HeteroGraph, weighted: bool, wanted: np.ndarray | None) -> NeighbourSampler:
    """A sampler that draws only the node indices that are true in `wanted`, if that is given."""
    sampler = NeighbourSampler.of(graph, weighted)
    for links in sampler.links:
        if wanted is not None and not wanted[links.columns].all():
            matrix, kept = links.matrix, wanted[links.columns][links.matrix.indices]
            indptr = np.append(0, np.cumsum(kept))[matrix.indptr].astype(matrix.indptr.dtype)
            entries = matrix.data[kept], matrix.indices[kept], indptr
            links.matrix = sparse.csr_array(entries, matrix.shape)
    return sampler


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
        self._texts = _all_texts(graph, settings.missing_text)
        self.present: np.ndarray = pc.not_equal(self._texts, "").to_numpy()
        self._roles: tuple[TextRole, TextRole] = ("default", "default")
        if query_type:
            self._roles = ("document", "query")
        self._queries = graph.span(query_type) if query_type in graph.nodes else slice(0, 0)

    def take(self, nodes: np.ndarray) -> pa.Array:
        """The prompted texts of some node indices."""
        return self._prompted(self._texts.take(nodes), self._asks(nodes))

    def by_role(self, nodes: np.ndarray) -> Iterator[tuple[TextRole, np.ndarray, list[str]]]:
        """For each role, the places in `nodes` that have it, and their texts without a prompt."""
        for asks, role in enumerate(self._roles):
            if len(places := np.flatnonzero(self._asks(nodes) == asks)):
                yield role, places, self._texts.take(nodes[places]).to_pylist()

    def _asks(self, nodes: np.ndarray) -> np.ndarray:
        return (nodes >= self._queries.start) & (nodes < self._queries.stop)

    def _prompted(self, texts: pa.Array, asks: np.ndarray) -> pa.Array:
        prompts = pa.array([self._backbone.prompt(role) for role in self._roles], texts.type)
        nothing = pa.scalar("", texts.type)
        return pc.binary_join_element_wise(prompts.take(asks.astype(np.int8)), texts, nothing)

    def tokenize(self, texts: pa.Array) -> Texts:
        return self._backbone.tokenize(texts.to_pylist(), self._settings.max_seqlen)

    def new_forest(
        self, texts: str | Iterable[str], neighbours: Neighbours | None, seed: int, textless: bool
    ) -> tuple[Texts, Forest]:
        """Trees of text numbers for texts that are not in the graph, and those numbers' tokens.

        `textless` says whether a node without text counts as a neighbour.
        """
        texts = [texts] if isinstance(texts, str) else list(texts)
        given = [{}] * len(texts) if neighbours is None else list(neighbours)
        if not texts or len(given) != len(texts) or not all(isinstance(n, Mapping) for n in given):
            raise BadInputError(
                'Give some texts, and for each its neighbours, such as {"item": ["7"]}.'
            )
        below = self._forest_below([self._sampled(each, seed, textless) for each in given], seed)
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

    def _sampled(self, neighbours: Mapping[str, object], seed: int, textless: bool) -> np.ndarray:
        """As many of a new text's neighbours of each type as training would have drawn."""
        graph, chosen = self.graph, [np.empty(0, np.int64)]
        rows = {node_type: graph.rows(node_type, ids) for node_type, ids in neighbours.items()}
        for node_type in graph.nodes:
            if len(rows.get(node_type, ())):
                own = np.unique(rows[node_type]) + graph.offsets[node_type]
                own = own if textless else own[self.present[own]]
                shuffled = np.random.default_rng(seed).permutation(own)
                chosen.append(shuffled[: self._fan_out(node_type)])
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
