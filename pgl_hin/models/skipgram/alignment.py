"""How a node's input and output rows are added up to its embedding.

Usually the two tables point the same way, and their sum is better than either. That fails where
nodes predict only their direct neighbours and those are of another kind, as in a two-sided graph.
The tables are then unrelated or even opposed, so their sum would cancel what tells the sides apart.
One table is therefore first rotated onto the other.
"""

from dataclasses import dataclass, field

import numpy as np

from pgl_hin.core import mapped
from pgl_hin.graph import HeteroGraph

PerType = dict[str, np.ndarray]
INPUTS, OUTPUTS = "inputs", "outputs"
# Tables that agree correlate by 0.3 or more, and unrelated ones by at most 0.1.
_LEAST_CORRELATION = 0.15
_SAMPLED_NODES = 20_000


@dataclass(frozen=True)
class Alignment:
    """The way in which one node type's rows are added up."""

    rotated: str | None = None
    """The table that is rotated, if any."""
    rotation: np.ndarray = field(default_factory=lambda: np.empty(0))

    def add_outputs(self, inputs: np.ndarray, outputs: np.ndarray) -> None:
        """Turn `inputs` into embeddings, in place."""
        for block in mapped.blocks(inputs, outputs):
            if self.rotated == INPUTS:
                inputs[block] = inputs[block] @ self.rotation
            inputs[block] += self._aligned_outputs(outputs[block])

    def inputs(self, embeddings: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """The inverse of `add_outputs`."""
        inputs = embeddings - self._aligned_outputs(outputs)
        return inputs @ self.rotation.T if self.rotated == INPUTS else inputs

    def _aligned_outputs(self, outputs: np.ndarray) -> np.ndarray:
        return outputs @ self.rotation if self.rotated == OUTPUTS else outputs


def fit_rotations(
    graph: HeteroGraph, inputs: PerType, outputs: PerType, reached: PerType
) -> tuple[dict[str, str], np.ndarray]:
    """For the node types whose tables disagree, which table is rotated, and by what matrix."""
    choices, rotated, rotations = _tables_to_rotate(graph), {}, []
    linked_within = {src for src, _, dst in graph.relations if src == dst}
    for node_type in inputs:
        sample = np.flatnonzero(reached[node_type])
        sample = sample[:: 1 + len(sample) // _SAMPLED_NODES]
        tables = [mapped.take(t[node_type], sample).astype(np.float64) for t in (inputs, outputs)]
        # Within a type, the plain sum also brings neighbours close, which is worth keeping unless
        # the tables are opposed.
        least = 0 if node_type in linked_within else _LEAST_CORRELATION
        if len(sample) < 2 or _correlation(*tables) >= least:
            continue
        source, target = tables if choices[node_type] == INPUTS else reversed(tables)
        # This is the solution of the orthogonal Procrustes problem.
        left, _, right = np.linalg.svd(source.T @ target)
        rotated[node_type] = choices[node_type]
        rotations.append(left @ right)
    return rotated, np.array(rotations, np.float32)


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    first, second = first - first.mean(axis=0), second - second.mean(axis=0)
    lengths = float(np.linalg.norm(first) * np.linalg.norm(second))
    return float(np.vdot(first, second)) / max(lengths, 1e-30)


def _tables_to_rotate(graph: HeteroGraph) -> dict[str, str]:
    """Which table each node type would rotate. It alternates along the relations.

    A type's input rows share their space with its neighbours' output rows. So if one type keeps
    its inputs and the next its outputs, linked nodes of the two types stay close to each other.
    """
    pairs = [(src, dst) for src, _, dst in graph.relations]
    pairs += [(dst, src) for src, dst in pairs]
    rotated: dict[str, str] = {}

    def assign(node_type: str, table: str) -> None:
        if node_type not in rotated:
            rotated[node_type] = table
            for src, dst in pairs:
                if src == node_type:
                    assign(dst, INPUTS if table == OUTPUTS else OUTPUTS)

    for node_type in [*(src for src, _ in pairs), *graph.nodes]:
        assign(node_type, OUTPUTS)
    return rotated
