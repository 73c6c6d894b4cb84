"""Every use of an interface that Paddle does not document, and so may drop in any release."""

from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from paddle.distributed.fleet import DistributedStrategy


class Store(Protocol):
    """Counters that rank 0 keeps for all ranks."""

    def add(self, key: str, step: int) -> int: ...


def set_thread_count(count: int) -> None:
    """Without this, Paddle's CPU operators use one thread."""
    import paddle

    paddle.base.core.set_num_threads(count)


def job_store() -> Store:
    """The store through which fleet's ranks found each other."""
    import paddle

    return paddle.base.core.create_or_get_global_tcp_store()


def strategy_without_subgroups() -> "DistributedStrategy":
    """We use no subgroups, and under gloo making them can fail on the first group's addresses."""
    from paddle.distributed import fleet

    strategy = fleet.DistributedStrategy()
    strategy.heter_ccl_mode = True
    return strategy
