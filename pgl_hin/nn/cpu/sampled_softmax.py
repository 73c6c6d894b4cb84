"""The in-batch softmax loss as one CPU operator, which never holds all the logits at once."""

from collections.abc import Callable

import numpy as np
import paddle

from pgl_hin.core.runtime import map_tasks, slices
from pgl_hin.nn.cpu import link_kernels, steps

_ROWS_PER_TASK = 2048
_LOGITS_IN_CACHE = 1 << 17


def sampled_softmax(
    vectors: paddle.Tensor,
    lenders: int,
    offsets: np.ndarray,
    excluded: Callable[[slice], tuple[np.ndarray, np.ndarray]],
    temperature: float,
) -> paddle.Tensor:
    """The mean cross-entropy of each pair's destination against the shared negatives.

    Parameters
    ----------
    vectors
        Pairs by columns by width. The columns are the source, the destination, and any negatives.
    lenders
        The destinations and negatives of so many first pairs are the candidates, column by column.
    offsets
        What is added to the logit of each vector but the sources.
    excluded
        For some pairs, the rows (ascending, from 0) and the candidates that are no negatives.
    temperature
        Divides the dot products.
    """
    values = steps.as_array(vectors)
    count, _, width = values.shape
    scale = np.float32(1 / temperature)
    candidates = np.ascontiguousarray(values[:lenders, 1:].transpose(1, 0, 2).reshape(-1, width))
    scaled, candidate_offsets = candidates * scale, offsets[:lenders].T.flatten()
    gradient = np.zeros_like(values)

    def run(part: slice) -> tuple[float, np.ndarray]:
        """The summed loss of some pairs, and their share of the candidates' gradient."""
        sources, destinations = values[part, 0], values[part, 1]
        positives = np.einsum("ij,ij->i", sources, destinations) * scale + offsets[part, 0]
        rows, columns = excluded(part)
        loss, of_candidates = 0.0, np.zeros_like(candidates)
        for piece in slices(len(sources), max(_LOGITS_IN_CACHE // len(candidates), 32)):
            odds = sources[piece] @ scaled.T
            within = slice(*np.searchsorted(rows, [piece.start, piece.stop]))
            left_out = rows[within] - piece.start, columns[within]
            odds[left_out] = -np.inf
            ceilings = np.maximum(odds.max(axis=1) + candidate_offsets.max(), positives[piece])
            of_negatives = link_kernels.exponentiate(odds, candidate_offsets, ceilings)
            totals = of_negatives + np.exp(positives[piece] - ceilings)
            loss += float((np.log(totals) + ceilings - positives[piece]).sum())
            # `odds` times `factors` is the gradient with respect to the negatives' dot products.
            odds[left_out] = 0
            factors = (scale / count / totals)[:, None]
            pulls = -factors * of_negatives[:, None]
            gradient[part][piece, 0] = (odds @ candidates) * factors + pulls * destinations[piece]
            gradient[part][piece, 1] = pulls * sources[piece]
            of_candidates += odds.T @ (sources[piece] * factors)
        return loss, of_candidates

    losses, shares = zip(
        *map_tasks(run, slices(count, _ROWS_PER_TASK), steps.threads()), strict=True
    )
    gradient[:lenders, 1:] += np.sum(shares, axis=0).reshape(-1, lenders, width).transpose(1, 0, 2)
    mean = np.array([sum(losses) / count], np.float32)
    loss = steps.recorded(mean, lambda grad: [gradient * grad], [vectors], steps.Weights({}))
    return loss.reshape([])
