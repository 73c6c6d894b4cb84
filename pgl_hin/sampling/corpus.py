"""A corpus: numbered sequences of node indices, any of which can be made on demand."""

import threading
from collections.abc import Callable, Iterator

import numpy as np

from pgl_hin.core.distributed import world
from pgl_hin.core.log import progress
from pgl_hin.core.runtime import require_memory, run_tasks
from pgl_hin.graph import HeteroGraph
from pgl_hin.sampling import walk_kernels

_STEPS_PER_TASK = 1 << 19
# In a long walk, the default window gives a token about so many pairs.
_FULL_PAIRS = 8
_MOST_PASSES = 300
# A recorded corpus is the same in every pass, so training on it for longer than this overfits.
_RECORDED_TOKENS_PER_NODE, _LEAST_RECORDED_TOKENS = 100, 100_000


def full_tokens(lengths: np.ndarray) -> float:
    """How many tokens of long walks would give as many pairs as walks of these lengths do."""
    return float(lengths @ (np.clip(lengths - 1, 0, _FULL_PAIRS) / _FULL_PAIRS))


def passes_for(wanted_tokens: float, tokens_per_pass: float) -> int:
    """The number of passes that comes nearest to the wanted number of tokens."""
    if not tokens_per_pass:
        return 1
    return int(np.clip(round(wanted_tokens / tokens_per_pass), 1, _MOST_PASSES))


class Corpus:
    """Walk number `round * per_round + start` depends on that number and the seed alone."""

    graph: HeteroGraph
    node_types: list[str]
    """The types that occur, the first being where walks start."""
    walk_len: int
    per_round: int
    """The number of starts. A round has one walk from each."""
    rounds: int
    seed: int
    threads: int | None
    enough_tokens: int | None = None
    """How many tokens would be enough to learn the graph from, if that is known."""

    def walks(self, numbers: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """The walks with these numbers, as rows that are padded with -1."""
        if out is None:
            out = np.empty((len(numbers), self.walk_len), np.int32)
        self._fill(numbers, out)
        return out

    def _fill(self, numbers: np.ndarray, out: np.ndarray) -> None:
        raise NotImplementedError

    @property
    def num_walks(self) -> int:
        return self.per_round * self.rounds

    def enough_passes(self) -> int:
        """The default number of epochs. It is above 1 if one pass would leave nodes untrained."""
        return 1

    def order(self) -> np.ndarray:
        """The order in which training takes the starts of a round."""
        return np.random.default_rng([self.seed, 1]).permutation(self.per_round)

    def shuffled(self, order: np.ndarray, first: int, last: int) -> np.ndarray:
        """The walks from `first` to `last` in the `order` of training."""
        rounds, starts = np.divmod(np.arange(first, last), len(order))
        return self.walks(rounds * len(order) + order[starts])

    def _numbers(self, count: int) -> tuple[int, Callable[[int], np.ndarray]]:
        """How many batches the first `count` walks make, and each batch's walk numbers."""
        size = max(1, _STEPS_PER_TASK // self.walk_len)
        return -(-count // size), lambda i: np.arange(i * size, min(count, (i + 1) * size))

    def batches(self) -> Iterator[np.ndarray]:
        """All walks in order, a few at a time."""
        batches, numbers = self._numbers(self.num_walks)
        return (self.walks(numbers(batch)) for batch in range(batches))

    def all_walks(self) -> np.ndarray:
        """All walks in order, as one array."""
        require_memory(
            4 * self.num_walks * self.walk_len,
            f"{self.num_walks:,} walks of {self.walk_len} nodes",
            "Lower walk_times, or write them to a file with `pgl-hin walk`.",
        )
        out = np.empty((self.num_walks, self.walk_len), np.int32)
        batches, numbers = self._numbers(len(out))

        def fill(batch: int) -> None:
            part = numbers(batch)
            self.walks(part, out[part[0] : part[-1] + 1])

        run_tasks(fill, batches, self.threads)
        return out

    def visits(self, count: int, verbose: bool = False) -> np.ndarray:
        """How often each node occurs in the first `count` walks, not counting walks of one node."""
        counts, lock = np.zeros(self.graph.num_nodes(), np.int64), threading.Lock()
        batches, numbers = self._numbers(count)
        own = range(batches)[world().share(batches)]

        def add(batch: int) -> None:
            walks = self.walks(numbers(own[batch]))
            with lock:
                walk_kernels.count_visits(walks, counts)
                bar.update(len(walks))

        with progress("Counting", count // world().size, " walks", verbose, delay=1) as bar:
            run_tasks(add, len(own), self.threads)
        return world().all_reduce(counts)


class Recorded(Corpus):
    """Walks that already exist: walk i is `nodes[bounds[i]:bounds[i + 1]]`."""

    def __init__(
        self,
        graph: HeteroGraph,
        nodes: np.ndarray,
        bounds: np.ndarray,
        seed: int,
        threads: int | None,
    ) -> None:
        self.graph, self._nodes, self._bounds = graph, nodes, bounds
        self.seed, self.threads = seed, threads
        self.walk_len = int(np.diff(bounds).max())
        self.per_round, self.rounds = len(bounds) - 1, 1
        occurs = np.zeros(graph.num_nodes(), bool)
        occurs[nodes] = True
        first = graph.decode(nodes[:1])[0][0]
        present = [t for t in graph.nodes if occurs[graph.span(t)].any()]
        self.node_types = sorted(present, key=lambda node_type: node_type != first)
        self._distinct_nodes = np.count_nonzero(occurs)

    def enough_passes(self) -> int:
        wanted = max(_RECORDED_TOKENS_PER_NODE * self._distinct_nodes, _LEAST_RECORDED_TOKENS)
        return passes_for(wanted, full_tokens(np.diff(self._bounds)))

    def _fill(self, numbers: np.ndarray, out: np.ndarray) -> None:
        walk_kernels.copy_walks(self._nodes, self._bounds, numbers % self.per_round, out)
