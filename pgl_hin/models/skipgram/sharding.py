"""Decides whether a job's tables are sharded, and which rows every rank keeps all the same."""

import socket
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from pgl_hin.core import mapped
from pgl_hin.core.distributed import world
from pgl_hin.graph import HeteroGraph
from pgl_hin.models.skipgram.shards import ShardedSpan, own_nodes
from pgl_hin.models.skipgram.tables import Tables, padded_width

# Whole copies are faster than shards, and up to this size they are no burden.
_MOST_WHOLE_BYTES = 1_000_000_000
_HUB_SHARE, _LEAST_HUBS = 1 / 1000, 16


def replicated_share(wanted: float | None, rows: int, width: int) -> float:
    """The share of the nodes whose rows every rank keeps, for the setting `replicated`."""
    if world().size == 1:
        return 1
    if wanted is not None:
        return wanted
    return 1 if 2 * 4 * rows * padded_width(width) <= _MOST_WHOLE_BYTES else _HUB_SHARE


def set_aside(graph: HeteroGraph) -> None:
    """Training reads only the walk tables, so the graph need not take memory beside a shard."""
    addresses = [
        part.address for nodes in graph.nodes.values() for part in nodes.ids.buffers() if part
    ]
    for relation in graph.relations.values():
        relation.drop_derived()
        matrix = relation.matrix
        addresses += [part.ctypes.data for part in (matrix.data, matrix.indices, matrix.indptr)]
    pa.default_memory_pool().release_unused()
    mapped.release_unused(addresses)


def require_disk(shards: Tables, wanted: bool) -> None:
    """Refuse at the start a run whose results could not be `assembled` at its end."""
    ranks, machine = world(), zlib.crc32(socket.gethostname().encode())
    copies = np.count_nonzero(ranks.join(np.array([machine if wanted else -1])) == machine)
    size = ranks.size * sum(array.nbytes for array in shards.arrays())
    mapped.require_disk(copies * size, "The trained tables")


@dataclass
class Sharding:
    """How a job's node tables are divided. The lists of updates have an array for each table."""

    nodes: int
    spans: Sequence[slice]
    """The nodes that have rows."""
    hubs: np.ndarray
    """The busiest nodes, in ascending order. Every rank keeps a copy of their rows."""
    hub_updates: list[np.ndarray]
    """About how many updates each hub's row gets in the run."""
    shard_updates: list[np.ndarray]
    """The same for each row of this rank's shard."""

    @classmethod
    def planned(cls, updates: list[np.ndarray], spans: Sequence[slice], share: float) -> "Sharding":
        """From the updates that each row of each table gets."""
        total = updates[0] + updates[-1]
        trained = np.count_nonzero(total)
        count = min(trained, max(_LEAST_HUBS, round(share * trained)))
        hubs = np.sort(np.argpartition(total, -count)[-count:])
        world().broadcast(hubs)  # Other processors may round, or break ties, in another way.
        hub_updates = [each[hubs] for each in updates]
        for each in hub_updates:
            world().broadcast(each)
        own = [each[own_nodes()].astype(np.float32) for each in updates]
        return cls(len(total), spans, hubs, hub_updates, own)

    def pieces(self, shards: Tables) -> list[ShardedSpan]:
        """What `Tables.arrays` would be, if the tables were whole."""
        return [ShardedSpan(shard, span) for shard in shards.distinct() for span in self.spans]

    def assembled(self, shards: Tables, wanted: bool) -> Tables:
        """The whole tables, in temporary files. They stay zero where they are not `wanted`."""

        def whole(shard: np.ndarray) -> np.ndarray:
            spans = (ShardedSpan(shard, span) for span in self.spans)
            blocks = (block for span in spans for block in span.gathered(wanted))
            return mapped.table(self.nodes, shard.shape[1], blocks)

        tables = list(map(whole, shards.distinct()))
        return Tables(tables[0], tables[-1], shards.width, self.spans)
