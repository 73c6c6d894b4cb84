"""Cuts a few tasks out of a job, as a small job that has only the rows which they touch.

Its nodes are renumbered in their old order, so the kernels need not know the difference. Negatives
come from its own nodes, and so bring no further rows.
"""

from copy import copy
from dataclasses import replace

import numpy as np

from pgl_hin.models.skipgram.job import Job
from pgl_hin.models.skipgram.kernel import Sums, Tree
from pgl_hin.models.skipgram.objective import NOISE_POWER
from pgl_hin.models.skipgram.tables import Tables
from pgl_hin.sampling.alias import alias_table
from pgl_hin.sampling.walk_kernels import count_visits


class WorkingSets:
    """Makes a job's working sets. Each reuses the memory of the one before."""

    def __init__(self, job: Job) -> None:
        self._job = job
        # The extra entry turns the -1 that pads a walk into itself.
        self._slots = np.full(len(job.visits) + 1, -1, np.int32)
        self._room = Tables.zeros(0, job.tables[0].width)

    def cut(self, numbers: range) -> tuple[np.ndarray, Job]:
        """The ascending nodes that these walks need, and their job. The caller fills its rows."""
        job, walks = self._job, self._job.walks(numbers)
        nodes = _distinct(walks.ravel())
        if job.tree:
            nodes = _distinct(np.concatenate([nodes, *_ancestors(job.tree, nodes)]))
        self._slots[nodes] = np.arange(len(nodes))
        walks = self._slots.take(walks)
        counts = np.zeros(len(nodes), np.int64)
        count_visits(walks, counts)

        part = copy(job)
        part.drawn, part.sharding = (numbers.start, walks), None
        part.visits, part.trained = counts * job.total // max(len(numbers), 1), job.trained[nodes]
        # A node's count follows its visits, so on average these are the job's own weights.
        noise = counts * np.maximum(job.visits[nodes], 1) ** (NOISE_POWER - 1)
        pools, keep = np.searchsorted(nodes, job.sampling.pools), job.sampling.keep
        part.sampling = job.sampling._replace(
            keep=keep[nodes] if len(keep) else keep, noise=alias_table(pools, noise), pools=pools
        )
        if job.tree:
            from_leaf, from_inner = (self._steps(steps[nodes]) for steps in job.tree[:2])
            part.tree = Tree(np.where(counts, from_leaf, -1), from_inner, job.tree.depth)
        others = [replace(each, sums=_sums_of(each.sums, nodes)) for each in job.tables[1:]]
        part.tables = [self._tables(len(nodes)), *others]
        return nodes, part

    def _steps(self, steps: np.ndarray) -> np.ndarray:
        """Renumber steps of a tree. Those that lead out of the working set are never taken."""
        return np.where(steps < 0, -1, 2 * self._slots[steps >> 1].astype(np.int64) + (steps & 1))

    def _tables(self, rows: int) -> Tables:
        whole = self._job.tables[0]
        if rows >= len(self._room.inputs):
            # Rows take no memory before they are written, so the spare ones cost nothing.
            self._room = Tables.zeros(2 * rows + 1, whole.width, (), whole.single)
        inputs = self._room.inputs[:rows]
        return Tables(inputs, inputs if whole.single else self._room.outputs[:rows], whole.width)


def _distinct(nodes: np.ndarray) -> np.ndarray:
    """The sorted values that are not negative."""
    nodes = np.sort(nodes)
    return np.asarray(nodes[np.diff(nodes, prepend=nodes.dtype.type(-1)) > 0])


def _ancestors(tree: Tree, leaves: np.ndarray) -> list[np.ndarray]:
    """The output rows on the paths from these leaves to the root."""
    levels = [_distinct(tree.from_leaf[leaves] >> 1)]
    while len(levels[-1]):
        levels.append(_distinct(tree.from_inner[levels[-1]] >> 1))
    return levels


def _sums_of(sums: Sums | None, nodes: np.ndarray) -> Sums:
    """The same rows, for these nodes alone."""
    assert sums is not None
    firsts = sums.indptr[nodes]
    lengths = sums.indptr[nodes + 1] - firsts
    indptr = np.concatenate([[0], np.cumsum(lengths)])
    entries = np.arange(indptr[-1]) + np.repeat(firsts - indptr[:-1], lengths)
    return Sums(indptr, sums.indices[entries], sums.input_gains[nodes], sums.output_gains[nodes])
