"""What a training graph must lose, so that it gives no held-out pair away.

A pair leaves its own relation and every copy of it. Another behaviour between the same types, such
as the views before a purchase, is fair evidence and stays, unless its times say that it came later.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from pgl_hin.core.errors import unknown
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.relation import Relation, RelationKey, mirrored_name

TIME = "time"
_MOSTLY, _NEARLY_ALL = 0.5, 0.9


def times_of(relation: Relation) -> np.ndarray | None:
    """The time of each stored edge, as a number; dates count in seconds."""
    times = relation.features.get(TIME)
    if times is None or times.dtype.kind not in "iufM" or times.size != len(times):
        return None
    if times.dtype.kind == "M":
        times = (times - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    return np.asarray(times).ravel()


def keeping(relation: Relation, kept: np.ndarray) -> Relation:
    """The relation with only those of its stored edges that are marked in `kept`."""
    if kept.all():
        return relation
    old = relation.matrix
    indptr = np.concatenate([[0], np.cumsum(kept)])[old.indptr].astype(old.indptr.dtype)
    matrix = sparse.csr_array((old.data[kept], old.indices[kept], indptr), old.shape)
    features = {name: values[kept] for name, values in relation.features.items()}
    return replace(relation, matrix=matrix, features=features)


def _places(ordered: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Where each wanted number stands among sorted ones, or -1."""
    if not len(ordered):
        return np.full(len(wanted), -1)
    places = np.searchsorted(ordered, wanted).clip(max=len(ordered) - 1)
    return np.where(ordered[places] == wanted, places, -1)


@dataclass(frozen=True)
class _Firsts:
    """Distinct pairs, sorted, with the time of each one's first edge."""

    pairs: np.ndarray
    times: np.ndarray

    @classmethod
    def of(cls, pairs: np.ndarray, times: np.ndarray) -> "_Firsts":
        order = np.lexsort((times, pairs))
        distinct, starts = np.unique(pairs[order], return_index=True)
        return cls(distinct, times[order[starts]])

    def at(self, pairs: np.ndarray) -> np.ndarray:
        """The times of these pairs; NaN for a pair that has none."""
        return np.asarray(np.append(self.times, np.nan)[_places(self.pairs, pairs)])


class Target:
    """The relation to predict, and how the graph's other relations stand to it.

    Parameters
    ----------
    graph
        The graph before anything is hidden. It is not changed.
    relation
        `(src, name, dst)`, or `(src, dst)` for all relations between two types.
    """

    def __init__(self, graph: HeteroGraph, relation: tuple[str, ...]) -> None:
        self.graph, self.src, self.dst = graph, relation[0], relation[-1]
        joining = [key for key in graph.relations if {key[0], key[2]} == {self.src, self.dst}]
        names = (relation[1], mirrored_name(relation[1]))
        self.own = [key for key in joining if len(relation) == 2 or key[1] in names]
        """The stored relations that hold the target's edges."""
        self.others = [key for key in joining if key not in self.own]
        """The other relations between the same types, in either direction."""

    @cached_property
    def is_funnel(self) -> bool:
        """Whether the edges have times, as has another relation of the two types, such as views.

        Only one cut for everyone is then a fair validation. Any other split leaves the view that
        led to a held-out purchase in the graph, which real use seldom does.
        """
        if self.src == self.dst or not any(self._timed(self.others)):
            return False
        own = dict(self._timed(self.own))
        times = np.concatenate([np.empty(0), *own.values()])
        all_have_times = len(own) == len(self.own) and np.isfinite(times).all()
        return bool(all_have_times and (times != times[:1]).any())

    def ends(self, key: RelationKey) -> tuple[np.ndarray, np.ndarray]:
        """The src and the dst row of each stored edge, whichever way the relation runs."""
        entries = self.graph.relations[key].matrix.tocoo()
        return (entries.row, entries.col) if key[0] == self.src else (entries.col, entries.row)

    def links(self, key: RelationKey) -> sparse.csr_array:
        """A relation as a matrix of src by dst nodes, whichever way it runs."""
        relation = self.graph.relations[key]
        if self.src == self.dst:
            return relation.undirected
        return relation.forward if key[0] == self.src else relation.backward

    def pairs(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """One number for each pair. Within one type, both directions get the same."""
        if self.src == self.dst:
            rows, columns = np.minimum(rows, columns), np.maximum(rows, columns)
        return np.asarray(rows.astype(np.int64) * self.graph.num_nodes(self.dst) + columns)

    def _stored_pairs(self, key: RelationKey) -> np.ndarray:
        return self.pairs(*self.ends(key))

    def _timed(self, keys: Collection[RelationKey]) -> Iterator[tuple[RelationKey, np.ndarray]]:
        for key in keys:
            if (times := times_of(self.graph.relations[key])) is not None:
                yield key, times

    def _firsts_in(self, keys: Collection[RelationKey]) -> _Firsts:
        timed = dict(self._timed(keys))
        pairs = np.concatenate([np.empty(0, np.int64), *map(self._stored_pairs, timed)])
        return _Firsts.of(pairs, np.concatenate([np.empty(0), *timed.values()]))

    @cached_property
    def _firsts(self) -> _Firsts:
        return self._firsts_in(self.own)

    def first_times(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """When each pair first had an edge of the target; NaN where that is not known."""
        return self._firsts.at(self.pairs(rows, columns))

    def copies(
        self,
        rows: np.ndarray,
        columns: np.ndarray,
        hide: Collection[str] = (),
        keep: Collection[str] = (),
    ) -> list[RelationKey]:
        """The other relations that mirror or repeat the target, given its held-out pairs.

        `hide` and `keep` name relations that are, or are not, copies whatever the data says.
        """
        names = [key[1] for key in self.others]
        for name in {*hide, *keep} - set(names):
            raise unknown("other relation between these types", name, names, "eval.links")
        if not self.others:
            return []
        known = [self.pairs(rows, columns), *map(self._stored_pairs, self.own)]
        target = np.unique(np.concatenate(known))
        return [
            key
            for key in self.others
            if key[1] in hide or (key[1] not in keep and self._is_copy(key, target))
        ]

    def _is_copy(self, key: RelationKey, target: np.ndarray) -> bool:
        pairs = np.unique(self._stored_pairs(key))
        shared = pairs[_places(target, pairs) >= 0]
        mostly_the_target = len(shared) >= _MOSTLY * len(pairs)
        # Across two types, a far larger relation that holds every pair is a step of a funnel.
        holds_the_target = self.src == self.dst and len(shared) >= _NEARLY_ALL * len(target)
        if not len(shared) or not (mostly_the_target or holds_the_target):
            return False
        # A mirror may have its times in another unit or zone, or only the day, and so seem earlier.
        if len(shared) >= _NEARLY_ALL * len(pairs):
            return True
        came_first = self._firsts_in([key]).at(shared) < self._firsts.at(shared)
        return bool(came_first.mean() <= _MOSTLY)

    def holds(self, key: RelationKey, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Whether each stored edge of a relation joins one of these pairs."""
        return _places(np.unique(self.pairs(rows, columns)), self._stored_pairs(key)) >= 0

    def without(
        self,
        rows: np.ndarray,
        columns: np.ndarray,
        copies: Collection[RelationKey],
        cut: float | np.ndarray | None = None,
    ) -> HeteroGraph:
        """The training graph: this one without the held-out pairs and what would give them away.

        `cut` is the time of a split by time: one number, or one for each src node.
        """
        kept = {key: np.ones(each.matrix.nnz, bool) for key, each in self.graph.relations.items()}
        for key in (*self.own, *copies):
            kept[key] &= ~self.holds(key, rows, columns)
        for key, times in self._timed(self.others):
            follows_the_pair = times >= self._firsts.at(self._stored_pairs(key))
            kept[key] &= ~(self.holds(key, rows, columns) & follows_the_pair)
        if cut is not None:
            for key, times in self._timed(kept):
                kept[key] &= ~self._too_late(key, times, cut)
        relations = {key: keeping(self.graph.relations[key], kept[key]) for key in kept}
        return HeteroGraph(self.graph.nodes, relations)

    def _too_late(self, key: RelationKey, times: np.ndarray, cut: float | np.ndarray) -> np.ndarray:
        if not isinstance(cut, np.ndarray):
            return np.asarray(times >= cut)
        if key in self.own:
            # An edge that ties with a node's held-out one was left for training on purpose.
            return np.asarray(times > cut[self.ends(key)[0]])
        entries = self.graph.relations[key].matrix.tocoo()
        late = np.zeros(len(times), bool)
        for node_type, rows in ((key[0], entries.row), (key[2], entries.col)):
            if node_type == self.src:
                late |= times >= cut[rows]
        return late
