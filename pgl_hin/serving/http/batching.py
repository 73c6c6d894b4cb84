"""Answers requests that arrive together in one call, and never waits for a batch to fill."""

import asyncio
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Executor
from typing import Any, TypeVar

Q = TypeVar("Q")
A = TypeVar("A")

AnswerAll = Callable[[list[Q]], Sequence[A | Exception]]
"""It gives an answer or an error for each question. If it raises, it is asked again in parts."""

LARGEST_BATCH = 128


def outcomes(answer_all: AnswerAll[Q, A], batch: list[Q]) -> list[A | Exception]:
    """The answer to each question, or its own error.

    A batch that fails is halved until the questions at fault stand alone.
    """
    try:
        return list(answer_all(batch))
    except Exception as error:
        if len(batch) == 1:
            return [error]
    half = len(batch) // 2
    return outcomes(answer_all, batch[:half]) + outcomes(answer_all, batch[half:])


class Batcher:
    """Keeps a queue for each kind of question, and one batch of each kind under way.

    A question that finds no queue is answered at once. Those that arrive in the meantime form the
    next batch, so batches grow with the load. Only the event loop's thread touches the queues.
    """

    def __init__(self, workers: Executor, note_size: Callable[[int], object]) -> None:
        self._workers, self._note_size = workers, note_size
        self._queues: dict[Hashable, list[tuple[Any, asyncio.Future[Any]]]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def answer(self, answer_all: AnswerAll[Q, A], question: Q, kind: Hashable) -> A:
        """Give `question` to `answer_all`, along with any waiting questions of the same `kind`."""
        loop, key = asyncio.get_running_loop(), (answer_all, kind)
        if key not in self._queues:
            self._queues[key] = []
            # The loop holds its tasks only weakly.
            self._tasks.add(task := loop.create_task(self._drain(answer_all, key)))
            task.add_done_callback(self._tasks.discard)
        answered: asyncio.Future[A] = loop.create_future()
        self._queues[key].append((question, answered))
        return await answered

    async def _drain(self, answer_all: AnswerAll[Any, Any], key: Hashable) -> None:
        loop, queue = asyncio.get_running_loop(), self._queues[key]
        try:
            while batch := queue[:LARGEST_BATCH]:
                del queue[:LARGEST_BATCH]
                self._note_size(len(batch))
                questions = [question for question, _ in batch]
                results = await loop.run_in_executor(self._workers, outcomes, answer_all, questions)
                for (_, answered), result in zip(batch, results, strict=True):
                    if answered.cancelled():
                        continue
                    if isinstance(result, Exception):
                        answered.set_exception(result)
                    else:
                        answered.set_result(result)
        finally:
            del self._queues[key]
