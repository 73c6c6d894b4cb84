"""The models that `Auto` tries, the most trusted first, with what each is expected to cost.

The costs are seconds on two cores, fitted roughly to the public data sets. They only have to be
right within a small factor: `Auto` corrects them by the speed that it sees, and stops a training
that runs over.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from pgl_hin.graph import HeteroGraph

_MILLION = 1e6
_MOST_TEXT_BYTES = 600  # A backbone reads about so much of a text.


@dataclass(frozen=True)
class Candidate:
    """A model by its `model.name`, with the keywords that differ from its defaults."""

    name: str
    fitting: float
    """The seconds that one fit is expected to take."""
    keywords: dict[str, object] = field(default_factory=dict)
    asking: float = 0.0
    """The seconds that it is expected to take for the validation queries."""
    keeps_tuning: bool = False
    """Whether it tunes itself for as long as a deadline lets it. Its `applied_to` is then a whole
    fit with the settings that it has tuned, and `fitting` is the time of that."""


def for_labels(graph: HeteroGraph, classes: int, multi_label: bool) -> list[Candidate]:
    """The candidates for a labelled type."""
    edges, nodes = graph.num_edges() / _MILLION, graph.num_nodes() / _MILLION
    numbers = _stored_numbers(graph) / _MILLION
    width = 1 + classes / 20
    candidates = [
        Candidate("path_classifier", 0.2 + (2 * edges + 40 * nodes) * width + 0.2 * numbers),
        Candidate("unimp", 4 + 25 * edges + 600 * nodes + numbers),
    ]
    if not multi_label:
        candidates.append(Candidate("gnetmine", 0.05 + (edges + 5 * nodes) * width))
    return candidates


def for_links(graph: HeteroGraph, relation: tuple[str, ...], queries: int) -> list[Candidate]:
    """The candidates for a relation, of which `queries` nodes will be asked."""
    src, dst = relation[0], relation[-1]
    edges, nodes = graph.num_edges() / _MILLION, graph.num_nodes() / _MILLION
    sweeps, cells = queries * edges, queries * graph.num_nodes(dst) / _MILLION
    walking = 0.5 + max(40 * edges, 300 * nodes)
    walks: dict[str, object] = {"embed_size": 64, "win_size": 3}
    there_and_back: dict[str, object] = {"meta_path": f"{src}-{dst}-{src}"}
    filtering = 0.1 + 1.5 * edges + 12 * nodes
    asking = queries * filter_query(graph, relation)
    candidates = [
        Candidate("graph_filter", filtering, {}, asking, keeps_tuning=True),
        Candidate("graphsage", 6 + 450 * edges + 1500 * nodes, {}, 3e-3 * cells),
    ]
    if reading := _reading(graph, {src, dst}):
        # With the backbone frozen, it finds in the cache the texts that the filter has read.
        frozen = 8 + reading + 100 * edges + 300 * nodes
        candidates.insert(1, Candidate("erniesage", frozen, {"epochs": 0}, 3e-3 * cells))
    if src == dst:
        return [
            *candidates,
            Candidate("personalised_pagerank", 0.05 + edges, {}, 0.02 * sweeps + 0.05 * cells),
            Candidate("deepwalk", walking, walks, 3e-3 * cells),
        ]
    return [
        *candidates,
        Candidate("metapath2vec", walking, there_and_back | walks, 3e-3 * cells),
        Candidate("pathsim", 0.05 + edges, there_and_back, 5e-4 * sweeps),
    ]


def filter_query(graph: HeteroGraph, relation: tuple[str, ...]) -> float:
    """The seconds that the filter takes for one query."""
    return (1e-4 * graph.num_edges() + 4e-3 * graph.num_nodes(relation[-1])) / _MILLION


def _reading(graph: HeteroGraph, node_types: Iterable[str]) -> float:
    """The seconds that a small backbone takes for the texts of some types."""
    columns = [graph.nodes[node_type].strings.get("text") for node_type in node_types]
    sizes = [min(own.nbytes, _MOST_TEXT_BYTES * len(own)) for own in columns if own is not None]
    return 8 * sum(sizes) / _MILLION


def _stored_numbers(graph: HeteroGraph) -> int:
    matrices = [matrix for nodes in graph.nodes.values() for matrix in nodes.features.values()]
    return sum(int(matrix.size) for matrix in matrices)  # A sparse one counts what it stores.
