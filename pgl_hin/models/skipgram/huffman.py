"""The Huffman tree of hierarchical softmax."""

import numpy as np
from scipy import sparse

from pgl_hin.core.compiled import kernel
from pgl_hin.models.skipgram.kernel import Tree


@kernel
def _merge(counts: np.ndarray, leaves: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """Join the two lightest subtrees until one is left. `leaves` must ascend by count.

    Inner nodes are made in order of weight, so the lightest subtree is always the next leaf or the
    next inner node. The i-th inner node uses the output row that belongs to the i-th leaf.
    """
    from_leaf, from_inner = np.full(len(counts), -1, np.int64), np.full(len(counts), -1, np.int64)
    weights, heights = np.zeros(len(leaves), np.int64), np.zeros(len(leaves), np.int64)
    leaf = inner = 0
    for made in range(len(leaves) - 1):
        for side in range(2):
            step = 2 * leaves[made] + side
            if leaf < len(leaves) and (inner == made or counts[leaves[leaf]] <= weights[inner]):
                from_leaf[leaves[leaf]] = step
                weights[made] += counts[leaves[leaf]]
                leaf += 1
            else:
                from_inner[leaves[inner]] = step
                weights[made] += weights[inner]
                heights[made] = max(heights[made], heights[inner] + 1)
                inner += 1
    return from_leaf, from_inner, heights.max() + 1


def huffman_tree(counts: np.ndarray) -> Tree:
    """A tree over the nodes with a count above zero."""
    leaves = np.flatnonzero(counts)
    return Tree(*_merge(counts, leaves[np.argsort(counts[leaves], kind="stable")]))


def paths(tree: Tree, leaves: np.ndarray) -> sparse.csr_array:
    """Leaves by steps (see `Tree`): 1 where the leaf's path takes that step."""
    rows, steps = np.arange(len(leaves)), tree.from_leaf[leaves]
    pairs = []
    for _ in range(tree.depth):
        rows, steps = rows[steps >= 0], steps[steps >= 0]
        pairs.append(np.stack([rows, steps]))
        steps = tree.from_inner[steps >> 1]
    entries = np.hstack(pairs)
    shape = (len(leaves), 2 * len(tree.from_leaf))
    return sparse.csr_array((np.ones(entries.shape[1], np.float32), tuple(entries)), shape=shape)
