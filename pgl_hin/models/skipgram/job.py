"""A training job: all that a device needs to train, and how its walks divide into tasks."""

from dataclasses import dataclass, field

import numpy as np

from pgl_hin.core.compiled.pairs import Sampling
from pgl_hin.core.distributed import world
from pgl_hin.core.errors import BadInputError, DivergenceError
from pgl_hin.core.log import report
from pgl_hin.models.skipgram.exchange import table_updates
from pgl_hin.models.skipgram.huffman import huffman_tree
from pgl_hin.models.skipgram.kernel import Tree
from pgl_hin.models.skipgram.objective import Objective
from pgl_hin.models.skipgram.sharding import Sharding, replicated_share, set_aside
from pgl_hin.models.skipgram.shards import own_nodes, shard_rows
from pgl_hin.models.skipgram.tables import Tables, check_room
from pgl_hin.sampling.corpus import Corpus

LOSS_POINTS = 100
"""A run reports its loss at so many points, so it has at least so many tasks if it can."""
_FINAL_RATE_SHARE = 0.004
# The loss per target starts at ln 2. A few pairs alone can be unlucky, so they prove nothing.
_WORST_LOSS, _LEAST_PAIRS = 5.0, 64
# So many multiply-adds take about 20 ms, which bounds the wait after Ctrl-C.
_WORK_PER_TASK = 200_000_000


@dataclass
class Job:
    """One run of SGD over a corpus, with a rate that falls linearly."""

    corpus: Corpus
    total: int
    """The number of walks to train on, over all epochs."""
    tables: list[Tables]
    """The nodes' tables, whose loss is reported, and then any others that learn beside them."""
    visits: np.ndarray
    """How often each node occurs."""
    sampling: Sampling
    lr: float
    tree: Tree | None = None
    sharding: Sharding | None = None
    """If this is given, the nodes' tables are this rank's shard."""
    drawn: tuple[int, np.ndarray] | None = None
    """For a working set, the number of its first walk, and its walks."""
    trained: np.ndarray = field(init=False)
    """Whether each node has been part of a pair."""
    order: np.ndarray = field(init=False)
    """The order in which each round of walks takes its starts."""

    def __post_init__(self) -> None:
        self.trained = np.zeros(len(self.visits), bool)
        self.order = self.corpus.order()

    @property
    def targets(self) -> int:
        """The most output rows that one pair updates."""
        return self.tree.depth if self.tree else 1 + self.sampling.neg_num

    def randomise(self, random: np.random.Generator, scale: float = 1) -> None:
        """Give the nodes that occur their random input rows."""
        visits = self.visits
        if self.sharding:
            visits, random = visits[own_nodes()], random.spawn(world().size)[world().rank]
        self.tables[0].randomise(np.flatnonzero(visits), random, scale)

    def walks(self, numbers: range) -> np.ndarray:
        """These walks of the run."""
        if self.drawn:
            first, walks = self.drawn
            return walks[numbers.start - first : numbers.stop - first]
        return self.corpus.shuffled(self.order, numbers.start, numbers.stop)

    def rate(self, walks_done: int) -> float:
        """The learning rate after so many walks."""
        return self.lr * (1 - (1 - _FINAL_RATE_SHARE) * walks_done / self.total)

    def check_loss(self, loss: float, pairs: float) -> None:
        """Stop a run whose summed loss over so many pairs is huge, or is not a number."""
        if not loss / max(pairs, _LEAST_PAIRS) / self.targets < _WORST_LOSS:
            raise DivergenceError(self.lr)


def new_job(
    corpus: Corpus,
    objective: Objective,
    width: int,
    epochs: int | None,
    lr: float,
    verbose: bool = False,
    replicated: float | None = None,
) -> Job:
    """Count the corpus's nodes, and make tables of zeros for them."""
    passes = epochs or corpus.enough_passes()
    if epochs is None and passes > 1:
        report(f"The corpus is small, so training makes {passes} passes over it.", verbose)
    graph, total = corpus.graph, corpus.num_walks * passes
    rows = sum(map(graph.num_nodes, corpus.node_types))
    replicated = replicated_share(replicated, rows, width)
    check_room(rows, width, replicated)
    visits = corpus.visits(total, verbose)
    if np.count_nonzero(visits) < 2:
        raise BadInputError(
            "No walk has two nodes, so there is nothing to train on. "
            "Check walk_len, skip_types and the direction of the edges."
        )
    sampling = objective.sampling(graph, visits)
    spans = [graph.span(node_type) for node_type in corpus.node_types]
    tree = huffman_tree(visits) if objective.hierarchical_softmax else None
    single, held, sharding = objective.single_table, len(visits), None
    if replicated < 1:
        report(
            f"The tables are sharded over {world().size} ranks. If each has room for them twice, "
            "replicated: 1 is faster.",
            verbose and world().leads,
        )
        sharding = Sharding.planned(
            table_updates(visits, sampling, tree, None, corpus.walk_len, single), spans, replicated
        )
        set_aside(graph)
        held, spans = len(visits[own_nodes()]), [shard_rows(span, world().rank) for span in spans]
    tables = Tables.zeros(held, width, spans, single)
    return Job(corpus, total, [tables], visits, sampling, lr, tree, sharding)


class Tasks:
    """Divides a job into `count` tasks of `size` walks. Threads and ranks share out whole tasks."""

    def __init__(self, job: Job) -> None:
        length = job.corpus.walk_len
        pairs_per_walk = length * (min(job.sampling.win_size, length) + 1)
        work_per_target = sum(_work_per_target(tables, len(job.visits)) for tables in job.tables)
        work_per_walk = pairs_per_walk * job.targets * work_per_target
        self.size = max(1, min(_WORK_PER_TASK // work_per_walk, job.total // LOSS_POINTS))
        self.count = -(-job.total // self.size)
        self._total = job.total

    def walks_before(self, task: int) -> int:
        return min(self._total, task * self.size)

    def walks_of(self, tasks: range) -> range:
        return range(self.walks_before(tasks.start), self.walks_before(tasks.stop))


def _work_per_target(tables: Tables, nodes: int) -> int:
    rows_per_node = len(tables.sums.indices) // nodes if tables.sums else 0
    # Below this width, the time goes to finding the rows and not to the arithmetic.
    return max(tables.width, 32) * (1 + rows_per_node // tables.every)
