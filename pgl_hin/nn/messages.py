"""Message passing along a sparse matrix. Each operator is fused on the CPU, and plain elsewhere."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import paddle
from paddle import geometric
from paddle.nn import functional
from scipy import sparse

from pgl_hin.core.runtime import map_tasks
from pgl_hin.linalg.product_kernel import multiply_rows
from pgl_hin.nn.cpu import link_kernels, steps
from pgl_hin.nn.edge_attention import softmax_by_receiver

_WORK_PER_TASK = 1 << 23
_NEGATIVE_SLOPE = 0.2


class Messages:
    """Weighted edges, as a matrix of receivers by senders.

    Parameters
    ----------
    matrix
        Its entries are the weights.
    symmetric
        Whether the matrix is its own transpose, which saves making that.
    """

    def __init__(self, matrix: sparse.csr_array, symmetric: bool = False) -> None:
        self.matrix, self._symmetric = sparse.csr_array(matrix, dtype=np.float32), symmetric

    @classmethod
    def picking(cls, rows: np.ndarray, count: int) -> "Messages":
        """Receiver `i` gets a copy of the vector of sender `rows[i]`."""
        parts = np.ones(len(rows), np.float32), rows, np.arange(len(rows) + 1)
        return cls(sparse.csr_array(parts, shape=(len(rows), count)))

    @property
    def num_receivers(self) -> int:
        return int(self.matrix.shape[0])

    @cached_property
    def transposed(self) -> sparse.csr_array:
        return self.matrix if self._symmetric else self.matrix.T.tocsr()

    @cached_property
    def receivers(self) -> np.ndarray:
        """The receiver of each edge."""
        return np.repeat(np.arange(self.num_receivers), np.diff(self.matrix.indptr))

    @cached_property
    def tensors(self) -> tuple[paddle.Tensor, paddle.Tensor, paddle.Tensor]:
        """Each edge's sender, receiver and weight. They stay on the device between steps."""
        arrays = self.matrix.indices.astype(np.int64), self.receivers, self.matrix.data[:, None]
        return tuple(map(paddle.to_tensor, arrays))


def _product(
    matrix: sparse.csr_array, values: np.ndarray, own: np.ndarray | None = None, weight: float = 0
) -> np.ndarray:
    """`matrix @ values + weight * own`."""
    out = np.empty((matrix.shape[0], values.shape[1]), np.float32)
    # Numba would compile the kernel anew for each mix of index types and writable arrays.
    values, own = _read_only(values), _read_only(out[:0] if own is None else own)
    indptr, indices = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32, copy=False)
    work = indptr + np.arange(len(indptr))
    tasks = 1 + int(work[-1]) * values.shape[1] // _WORK_PER_TASK
    bounds = np.searchsorted(work, np.linspace(0, work[-1], tasks + 1))

    def run(task: int) -> None:
        first, last = bounds[task : task + 2]
        edges = indptr[first : last + 1], indices, matrix.data
        multiply_rows(*edges, values, own[first:last], float(weight), out[first:last])

    map_tasks(run, range(tasks), steps.threads())
    return out


def _read_only(array: np.ndarray) -> np.ndarray:
    view = np.ascontiguousarray(array, np.float32).view()
    view.flags.writeable = False
    return view


def propagate(messages: Messages, values: paddle.Tensor) -> paddle.Tensor:
    """For each receiver, the weighted sum of its senders' `values`."""
    if not messages.matrix.nnz:
        return paddle.zeros([messages.num_receivers, values.shape[1]], values.dtype)
    if not steps.applies_to(values):
        senders, receivers, weights = messages.tensors
        weights, count = weights.astype(values.dtype).detach(), messages.num_receivers
        weights.stop_gradient = values.stop_gradient  # Paddle's backward pass needs both or none.
        return geometric.send_ue_recv(values, weights, senders, receivers, "mul", "sum", count)
    result = _product(messages.matrix, steps.as_array(values))
    return steps.recorded(
        result, lambda grad: [_product(messages.transposed, grad)], [values], steps.Weights({})
    )


def pick(values: paddle.Tensor, rows: np.ndarray) -> paddle.Tensor:
    """Some rows of a matrix, which may repeat."""
    return propagate(Messages.picking(rows, values.shape[0]), values)


def smooth(
    messages: Messages, values: paddle.Tensor, shares: Sequence[float], rows: np.ndarray
) -> paddle.Tensor:
    """Some rows of the sum of `shares[k]` times `values` propagated k times."""
    if not steps.applies_to(values):
        total = shares[-1] * values
        for share in shares[-2::-1]:
            total = propagate(messages, total) + share * values
        return pick(total, rows)
    picking = Messages(shares[-1] * Messages.picking(rows, values.shape[0]).matrix)

    def polynomial(matrix: sparse.csr_array, start: np.ndarray) -> np.ndarray:
        """By Horner's rule, divided by the last share."""
        total = start
        for share in shares[-2::-1]:
            total = _product(matrix, total, start, share / shares[-1])
        return total

    def back(grad: np.ndarray) -> list[np.ndarray]:
        return [polynomial(messages.transposed, _product(picking.transposed, grad))]

    result = _product(picking.matrix, polynomial(messages.matrix, steps.as_array(values)))
    return steps.recorded(result, back, [values], steps.Weights({}))


def attend(messages: Messages, values: paddle.Tensor, scores: paddle.Tensor) -> paddle.Tensor:
    """GAT's mean of each receiver's senders. The receivers are the first senders.

    `scores` has each node's score as a sender and as a receiver. An edge weighs the softmax, over
    its receiver's edges, of the leaky ReLU of its two scores' sum.
    """
    if not messages.matrix.nnz:
        return propagate(messages, values)
    if steps.applies_to(values):
        return _fused_attend(messages, values, scores)
    senders, receivers, _ = messages.tensors
    sums = geometric.send_uv(scores[:, :1], scores[:, 1:], senders, receivers, "add")
    logits = functional.leaky_relu(sums, _NEGATIVE_SLOPE)
    weights = softmax_by_receiver(logits, receivers).astype(values.dtype)
    count = messages.num_receivers
    return geometric.send_ue_recv(values, weights, senders, receivers, "mul", "sum", count)


def _fused_attend(
    messages: Messages, values: paddle.Tensor, scores: paddle.Tensor
) -> paddle.Tensor:
    matrix, sent, score_table = messages.matrix, steps.as_array(values), steps.as_array(scores)
    senders, receivers, degrees = matrix.indices, messages.receivers, np.diff(matrix.indptr)

    def per_receiver(reduction: np.ufunc, of_edges: np.ndarray) -> np.ndarray:
        reduced = reduction.reduceat(of_edges, matrix.indptr[:-1][degrees > 0])
        return np.repeat(reduced, degrees[degrees > 0])

    logits = score_table[:, 0][senders] + score_table[:, 1][receivers]
    slopes = np.where(logits > 0, np.float32(1), np.float32(_NEGATIVE_SLOPE))
    logits *= slopes
    weights = np.exp(logits - per_receiver(np.maximum, logits))
    weights /= per_receiver(np.add, weights)
    attention = sparse.csr_array((weights, senders, matrix.indptr), matrix.shape)

    def back(grad: np.ndarray) -> list[np.ndarray]:
        of_weights = link_kernels.edge_products(matrix.indptr, senders, grad, sent)
        of_sums = (of_weights - per_receiver(np.add, of_weights * weights)) * weights * slopes
        of_scores = [np.bincount(ends, of_sums, len(sent)) for ends in (senders, receivers)]
        return [_product(attention.T.tocsr(), grad), np.column_stack(of_scores).astype(np.float32)]

    return steps.recorded(_product(attention, sent), back, [values, scores], steps.Weights({}))
