"""Walks as text: a walk per line, a token per node."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgl_hin import storage
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.ids import TEXT

# Everything that `str.split` takes for a space, after the escape character itself.
_ESCAPED = "%" + "".join(chr(code) for code in range(0x3001) if chr(code).isspace())


def _text(value: str) -> pa.Scalar:
    return pa.scalar(value, TEXT)


def escaped(tokens: pa.Array) -> pa.Array:
    """White space and "%" percent-encoded, as `urllib.parse.unquote` undoes."""
    present = bytes(tokens.buffers()[2] or b"")
    for character in _ESCAPED:
        if (code := character.encode()) in present:
            tokens = pc.replace_substring(tokens, character, "".join(f"%{b:02X}" for b in code))
    return tokens


def node_tokens(graph: HeteroGraph) -> pa.Array:
    """Per node index, `type:id`, or just the id in a graph of one type."""
    if len(graph.nodes) == 1:
        return escaped(next(iter(graph.nodes.values())).ids)
    typed = [
        pc.binary_join_element_wise(_text(t), n.ids, _text(":")) for t, n in graph.nodes.items()
    ]
    return escaped(pa.concat_arrays(typed))


def write_corpus(path: storage.PathLike, graph: HeteroGraph, batches: Iterable[np.ndarray]) -> int:
    """Write batches of walks, compressed if the name ends in `.gz`. Returns the token count."""
    tokens = node_tokens(graph)
    spaced, ended = (pc.binary_join_element_wise(tokens, _text(""), _text(end)) for end in " \n")
    tokens, count = pa.concat_arrays([spaced, ended]), 0
    with storage.replacing(path) as temporary, pa.output_stream(temporary) as file:
        for walks in batches:
            present = walks >= 0
            nodes, lengths = walks[present].astype(np.int64), present.sum(axis=1)
            nodes[np.cumsum(lengths[lengths > 0]) - 1] += len(spaced)
            text = tokens.take(nodes)
            file.write(text.buffers()[2][: pc.sum(pc.binary_length(text)).as_py() or 0])
            count += len(nodes)
    return count
