"""Walks as text: a walk per line, a token per node."""

import io
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgl_hin.core import storage
from pgl_hin.core.errors import BadInputError, InputError
from pgl_hin.core.log import report
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.ids import TEXT, as_text, find, intern
from pgl_hin.io.sources import files_of
from pgl_hin.io.text import escaped, joined_cells, text_bytes

Admission = Callable[[HeteroGraph], HeteroGraph]
_BLOCK_CHARACTERS = 1 << 25
_LONGEST_WALK = 1000


def node_tokens(graph: HeteroGraph) -> pa.Array:
    """Per node index, `type:id`, or just the id in a graph of one type."""
    if len(graph.nodes) == 1:
        return escaped(next(iter(graph.nodes.values())).ids)
    return escaped(
        pa.concat_arrays([joined_cells([t, n.ids], ":") for t, n in graph.nodes.items()])
    )


def write_corpus(path: storage.PathLike, graph: HeteroGraph, batches: Iterable[np.ndarray]) -> int:
    """Write batches of walks, compressed if the name ends in `.gz`. Returns the token count."""
    words, count = node_tokens(graph), 0
    tokens = pa.concat_arrays([joined_cells([words, end], "") for end in " \n"])
    with storage.replacing(path) as temporary, pa.output_stream(temporary) as file:
        for walks in batches:
            present = walks >= 0
            nodes, lengths = walks[present].astype(np.int64), present.sum(axis=1)
            nodes[np.cumsum(lengths[lengths > 0]) - 1] += len(words)
            file.write(text_bytes(tokens.take(nodes)))
            count += len(nodes)
    return count


def _lines(path: Path, encoding: str) -> Iterator[tuple[int, pa.Array]]:
    """Blocks of lines as lists of tokens, each with the number of its first line."""
    try:
        with io.TextIOWrapper(pa.input_stream(path), encoding) as file:
            first = 1
            while lines := file.readlines(_BLOCK_CHARACTERS):
                trimmed = pc.utf8_trim_whitespace(pc.utf8_ltrim(pa.array(lines, TEXT), "\ufeff"))
                walks = pc.if_else(pc.equal(trimmed, ""), None, trimmed)
                yield first, pc.utf8_split_whitespace(walks)
                first += len(lines)
    except (UnicodeError, LookupError) as error:
        raise BadInputError(
            f"{path} is not {encoding} text. Set the model's `encoding:` key."
        ) from error


def read_corpus(
    pattern: Path,
    graph: HeteroGraph,
    typed: bool,
    encoding: str,
    admitted: Admission | None = None,
) -> tuple[HeteroGraph, np.ndarray, np.ndarray]:
    """The graph, all tokens as its node indices (mapped from a temporary file), and walk bounds.

    An empty graph gets the corpus's tokens as nodes. Walks are cut every 1,000 tokens. With
    `admitted`, which takes nodes out of a graph, the tokens that name no node are passed over.
    """
    words, starts, count = pa.array([], TEXT), [], 0
    places = []  # the first new word and the file of each block, for errors
    with tempfile.TemporaryFile() as spool:
        for path in files_of(pattern):
            for _, lines in _lines(path, encoding):
                places.append((len(words), path))
                words, (_, tokens) = intern([as_text(words), as_text(lines.flatten())])
                spool.write(tokens.tobytes())
                lengths = np.asarray(lines.value_lengths().fill_null(0))
                within = np.arange(len(tokens)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
                starts.append(count + np.flatnonzero(within % _LONGEST_WALK == 0))
                count += len(tokens)
        if not count:
            raise BadInputError(
                f"{pattern} is empty: it has no walks. Check that it is the right one."
            )
        nodes = np.asarray(np.memmap(spool, np.int32, "r+", shape=count))

    def fault(word: int, problem: str) -> BadInputError:
        path, token = [p for first, p in places if first <= word][-1], words[word].as_py()
        for first, lines in _lines(path, encoding):
            if (at := pc.index(lines.flatten(), token).as_py()) >= 0:
                line = first + pc.list_parent_indices(lines)[at].as_py()
                break
        return BadInputError(f"{path}, line {line}: the token {token!r:.60} {problem}")

    graph, indices = _as_nodes(words, graph, typed, fault, admitted)
    for first in range(0, count, _BLOCK_CHARACTERS):
        part = nodes[first : first + _BLOCK_CHARACTERS]
        part[:] = indices[part]
    bounds = np.concatenate([*starts, [count]])
    if (indices < 0).any():
        passed_over = np.flatnonzero(nodes < 0)
        report(f"Passed over {len(passed_over):,} tokens that name removed or unknown nodes")
        if len(passed_over) == count:
            raise BadInputError(f"No token of {pattern} names a node. Check the corpus.")
        nodes, bounds = nodes[nodes >= 0], np.unique(bounds - np.searchsorted(passed_over, bounds))
    return graph, nodes, bounds


def _as_nodes(
    words: pa.Array,
    graph: HeteroGraph,
    typed: bool,
    fault: Callable[[int, str], InputError],
    admitted: Admission | None,
) -> tuple[HeteroGraph, np.ndarray]:
    members: defaultdict[str, dict[int, str]] = defaultdict(dict)
    only_type = next(iter(graph.nodes), "node")
    for number, word in enumerate(words.to_pylist()):
        node_type, _, node = word.partition(":") if typed else (only_type, "", word)
        if not node_type or not node:
            raise fault(number, "is not type:id. Correct it, or set typed: false.")
        members[unquote(node_type)][number] = unquote(node)
    if not graph.nodes:
        graph = HeteroGraph.from_edges({}, nodes={t: list(m.values()) for t, m in members.items()})
    graph = admitted(graph) if admitted else graph
    indices = np.full(len(words), -1, np.int32)
    for node_type in members.keys() & graph.nodes.keys():
        rows = find(graph.nodes[node_type].ids, as_text(members[node_type].values()))
        indices[list(members[node_type])] = np.where(rows < 0, -1, rows + graph.offsets[node_type])
    if (indices < 0).any() and not admitted:
        raise fault(
            int(np.argmax(indices < 0)), "is no node of the graph. Check both, and `typed`."
        )
    return graph, indices
