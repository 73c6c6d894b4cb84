"""The ranks of a job that `paddle.distributed.launch` or `fleetrun` started."""

import atexit
import json
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from pgl_hin.core import launch, paddle_private
from pgl_hin.core.errors import BadInputError, InputError, RankLostError
from pgl_hin.core.runtime import prepare_paddle

if TYPE_CHECKING:
    from paddle import Tensor

SILENCE_SECONDS = 30.0
"""A rank whose heartbeat stops for this long is dead. One that is merely busy keeps beating."""
_ALONE = ContextVar("alone", default=False)


class World:
    """The ranks of a job and their collectives. This class itself is a job of a single process.

    Every rank must make the same calls in the same order.
    """

    rank, size = 0, 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share(self, count: int) -> slice:
        """This rank's part of so many items."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    @contextmanager
    def in_step(self) -> Iterator[None]:
        """Wait for all ranks once, for several collectives with little work between them."""
        yield

    def all_reduce_tensor(self, tensor: "Tensor") -> None:
        """Replace a Paddle tensor by its sum over all ranks."""

    def all_reduce(self, array: np.ndarray) -> np.ndarray:
        """The sum over all ranks, which may overwrite `array`."""
        return array

    def all_gather(self, array: np.ndarray) -> list[np.ndarray]:
        """Every rank's array. They may differ in their number of rows."""
        return [array]

    def join(self, array: np.ndarray) -> np.ndarray:
        """The ranks' rows, one after the other."""
        return array if self.size == 1 else np.concatenate(self.all_gather(array))

    def broadcast(self, array: np.ndarray) -> None:
        """Overwrite an array with that of rank 0."""

    def all_to_all(self, parts: Sequence[np.ndarray], counts: np.ndarray) -> list[np.ndarray]:
        """Send `parts[j]` to rank j, and return what each rank sent to this one.

        Rank i sends `counts[i, j]` rows to rank j, and every rank must know all of those numbers.
        """
        return list(parts)

    def require_same(self, facts: Mapping[str, object]) -> None:
        """Stop every rank if any of them has other values than rank 0."""
        encoded = np.frombuffer(json.dumps(facts).encode(), np.uint8)
        first, *others = (json.loads(each.tobytes()) for each in self.all_gather(encoded))
        for rank, other in enumerate(others, 1):
            if differing := [key for key in first | other if first.get(key) != other.get(key)]:
                raise BadInputError(
                    f"Ranks 0 and {rank} disagree on {', '.join(differing)}. Give every rank the "
                    "same data and config."
                )


class _Fleet(World):
    def __init__(self) -> None:
        prepare_paddle()
        import paddle
        from paddle.distributed import fleet

        if paddle.is_compiled_with_cuda():
            launch.claim_gpu(paddle.device.cuda.device_count())
        fleet.init(is_collective=True, strategy=paddle_private.strategy_without_subgroups())
        self._paddle, self.rank, self.size = paddle, fleet.worker_index(), fleet.worker_num()
        self._place = paddle.get_device()  # where the backend wants its tensors
        self._store = paddle_private.job_store()
        self._lock, self._meetings = threading.Lock(), 0
        self._in_step = False
        _send_without_delay()
        self._ending, self._heart = (
            threading.Event(),
            threading.Thread(target=self._beat, daemon=True),
        )
        self._heart.start()
        atexit.register(self._stop_beating)

    def _count(self, key: str, step: int) -> int:
        with self._lock:
            return int(self._store.add(f"pgl_hin/{key}", step))

    def _beat(self) -> None:
        with suppress(Exception):  # the store goes with rank 0, which the next collective reports
            while not self._ending.is_set():
                self._count(f"beats/{self.rank}", 1)
                self._ending.wait(1)

    def _stop_beating(self) -> None:
        """A thread that is inside Paddle while Python ends aborts the rank, and so the job."""
        self._ending.set()
        self._heart.join(SILENCE_SECONDS)

    def _meet(self) -> None:
        """Wait for every living rank, however long. A gloo collective gives up after 30 s."""
        self._meetings += 1
        arrived, started = self._count("arrivals", 1), time.monotonic()
        heard: dict[int, tuple[int, float]] = {}
        while arrived < self._meetings * self.size:
            waited = time.monotonic() - started
            time.sleep(min(waited / 10, 0.5))
            if waited > 1:
                self._require_heartbeats(heard)
            arrived = self._count("arrivals", 0)

    def _require_heartbeats(self, heard: dict[int, tuple[int, float]]) -> None:
        """`heard` keeps each rank's number of beats, and the time when that last changed."""
        now = time.monotonic()
        for rank in range(self.size):
            beats = self._count(f"beats/{rank}", 0)
            if rank not in heard or heard[rank][0] != beats:
                heard[rank] = beats, now
            elif now - heard[rank][1] > SILENCE_SECONDS:
                raise RankLostError(f"Rank {rank} has stopped; its own log says why.")

    @contextmanager
    def in_step(self) -> Iterator[None]:
        outer, self._in_step = self._in_step, True
        try:
            if not outer:
                self._meet()
            yield
        except InputError:
            raise
        except (RuntimeError, OSError, ValueError) as error:
            cause = " ".join(str(error).split())
            raise RankLostError(
                f"A collective failed on rank {self.rank} with {type(error).__name__}: {cause}\n"
                "If a connection was closed, another rank has stopped, and its own log says why."
            ) from error
        finally:
            self._in_step = outer

    def _words(self, array: np.ndarray, size: int) -> "Tensor":
        """Bytes travel as int64, which every backend carries unchanged."""
        words = np.zeros(size // 8 + 1, np.int64)
        words.view(np.uint8)[: array.nbytes] = array.reshape(-1).view(np.uint8)
        return self._paddle.from_dlpack(words).to(self._place)

    def all_reduce_tensor(self, tensor: "Tensor") -> None:
        # NCCL takes only tensors on the GPU, also where a model computes on the CPU.
        must_move = tensor.place.is_cpu_place() != (self._place == "cpu")
        sent = self._paddle.to_tensor(tensor, place=self._place) if must_move else tensor
        with self.in_step():
            self._paddle.distributed.all_reduce(sent)
        if must_move:
            tensor.set_value(sent.numpy())

    def all_reduce(self, array: np.ndarray) -> np.ndarray:
        if not array.size:
            return array
        tensor = self._paddle.from_dlpack(array)
        self.all_reduce_tensor(tensor)
        return array if self._place == "cpu" else np.asarray(tensor.numpy())

    def all_gather(self, array: np.ndarray) -> list[np.ndarray]:
        array = np.ascontiguousarray(array)
        counts: list[Tensor] = []
        parts: list[Tensor] = []
        with self.in_step():  # `all_gather` needs equal sizes
            self._paddle.distributed.all_gather(counts, self._words(np.array([array.nbytes]), 8))
            sizes = [int(count[0]) for count in counts]
            self._paddle.distributed.all_gather(parts, self._words(array, max(sizes)))
        return [
            part.numpy().view(np.uint8)[:size].view(array.dtype).reshape(-1, *array.shape[1:])
            for part, size in zip(parts, sizes, strict=True)
        ]

    def broadcast(self, array: np.ndarray) -> None:
        words = self._words(array, array.nbytes)
        with self.in_step():
            self._paddle.distributed.broadcast(words, 0)
        received = words.numpy().view(np.uint8)[: array.nbytes]
        array[...] = received.view(array.dtype).reshape(array.shape)

    def all_to_all(self, parts: Sequence[np.ndarray], counts: np.ndarray) -> list[np.ndarray]:
        # gloo has no all-to-all. It matches a send to a receive by the number of calls that their
        # ranks have made, so no rank may sit out, and with an odd number one would have to.
        received = list(parts)
        with self.in_step():
            if self.size % 2:
                for source in range(self.size):
                    received[source] = self._scatter(parts, counts[source], source)
            else:
                for turn in range(self.size - 1):
                    peer = _opponent(self.rank, turn, self.size)
                    received[peer] = self._swap(parts[peer], counts[peer, self.rank], peer)
        return received

    def _tensor(self, rows: np.ndarray, length: int) -> "Tensor":
        """The rows, padded to this length. On the CPU, they are not copied unless they must be."""
        if len(rows) < length:
            rows = np.pad(rows, [(0, length - len(rows))] + [(0, 0)] * (rows.ndim - 1))
        tensor = self._paddle.from_dlpack(np.ascontiguousarray(rows))
        return tensor if self._place == "cpu" else tensor.to(self._place)

    def _receive(
        self, like: np.ndarray, length: int, call: Callable[["Tensor"], object]
    ) -> np.ndarray:
        """So many rows, which `call` fills."""
        rows = np.empty((length, *like.shape[1:]), like.dtype)
        call(tensor := self._tensor(rows, length))
        return rows if self._place == "cpu" else np.asarray(tensor.numpy())

    def _swap(self, sent: np.ndarray, count: int, peer: int) -> np.ndarray:
        """A send waits for its receive, so the lower rank goes first. No message may be empty."""
        collectives, tensor = self._paddle.distributed, self._tensor(sent, 1)
        if self.rank < peer:
            collectives.send(tensor, peer)
        rows = self._receive(sent, max(count, 1), lambda room: collectives.recv(room, peer))
        if self.rank > peer:
            collectives.send(tensor, peer)
        return rows[:count]

    def _scatter(self, parts: Sequence[np.ndarray], counts: np.ndarray, source: int) -> np.ndarray:
        """This rank's part of those that `source` has. They must travel with equal sizes."""
        length, scatter = max(counts.max(), 1), self._paddle.distributed.scatter
        sent = [self._tensor(part, length) for part in parts] if self.rank == source else None
        rows = self._receive(parts[0], length, lambda room: scatter(room, sent, source))
        return rows[: counts[self.rank]]


def _opponent(rank: int, turn: int, size: int) -> int:
    """A round-robin tournament: in `size - 1` turns, each of an even number meets every other."""
    last = size - 1
    if rank == last:
        return turn
    return last if rank == turn else (2 * turn - rank) % last


def _send_without_delay() -> None:
    """Paddle's store sends a request in pieces, so Nagle's algorithm makes each take 45 ms."""
    import psutil

    for link in psutil.Process().net_connections("tcp"):
        if link.raddr and link.raddr.port == launch.store_port():
            with socket.fromfd(link.fd, link.family, link.type) as copy:
                copy.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


@cache
def _job() -> World:
    return _Fleet() if launch.rank_count() > 1 else World()


def world() -> World:
    return World() if _ALONE.get() else _job()


@contextmanager
def alone() -> Iterator[None]:
    """For work that this rank does by itself, whether or not the others do."""
    token = _ALONE.set(True)
    try:
        yield
    finally:
        _ALONE.reset(token)
