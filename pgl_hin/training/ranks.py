"""Splits a batch among the ranks, so that together they take one process's step."""

from collections.abc import Callable, Sequence

import numpy as np
import paddle

from pgl_hin.core.distributed import world


def shared_out(compute: Callable[[slice], paddle.Tensor], count: int) -> paddle.Tensor:
    """`compute(slice(0, count))`, of which each rank works out its share of the rows.

    Every rank gets all rows and computes the same loss, whose gradient flows into its own rows
    only. The sum of the ranks' gradients is then the whole one.
    """
    ranks = world()
    share = ranks.share(count)
    if ranks.size == 1:
        return compute(share)
    idle = share.start == share.stop  # It still needs the rows' width, and zero gradients.
    own = compute(slice(0, 1) if idle else share).astype("float32")
    parts = ranks.all_gather(own.numpy()[: share.stop - share.start])
    others = [paddle.to_tensor(part) for part in parts]
    if idle:
        return paddle.concat(others) + 0 * own
    return paddle.concat([*others[: ranks.rank], own, *others[ranks.rank + 1 :]])


def owners(count: int) -> np.ndarray:
    """The rank that `shared_out` gives each row to."""
    bounds = count * np.arange(world().size + 1) // world().size
    return np.repeat(np.arange(world().size), np.diff(bounds))


def all_reduce_gradients(parameters: Sequence[paddle.Tensor]) -> None:
    """In one collective. Paddle's `DataParallel` hooks do not support `PyLayer`s."""
    if world().size == 1:
        return
    grads = [paddle.zeros_like(p) if p.grad is None else p.grad for p in parameters]
    used = paddle.to_tensor([float(p.grad is not None) for p in parameters])
    world().all_reduce_tensor(flat := paddle.concat([*(grad.flatten() for grad in grads), used]))
    *sums, users = paddle.split(flat, [*(int(grad.size) for grad in grads), len(parameters)])
    for parameter, total, count in zip(parameters, sums, users.tolist(), strict=True):
        if count:
            parameter.grad = total.reshape(parameter.shape)
