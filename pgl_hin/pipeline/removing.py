"""Settles which nodes an update removes, and which it lets back."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgl_hin.base.removed import Removed
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.log import logger
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.ids import TEXT, as_ids, as_text, folded
from pgl_hin.io.id_lists import Listed, typed

NodeIds: TypeAlias = Mapping[str, object] | Sequence[str] | None
"""`{node type: id or ids}`, or a list of `type:id`."""
_MOST_NAMED = 10


def named_nodes(graph: HeteroGraph, given: NodeIds) -> list[Listed]:
    if not isinstance(given, Mapping):
        texts = [given] if isinstance(given, str) else given or ()
        return [typed(graph, str(text)) for text in texts]
    listed = []
    for node_type, ids in given.items():
        graph.num_nodes(node_type)  # This refuses a type that the graph lacks.
        several = [ids] if np.isscalar(ids) else ids
        listed += [Listed(node_type, node) for node in as_ids(several, node_type).to_pylist()]
    return listed


def next_record(
    record: Removed,
    remove: list[Listed],
    readmit: list[Listed],
    graphs: Sequence[HeteroGraph],
    allow_unknown: bool,
) -> Removed:
    """The record after this update. An id to remove must be in it, or in one of the `graphs`."""
    for both in {each[:2] for each in remove} & {each[:2] for each in readmit}:
        raise BadInputError(f"{Listed(*both)} is both removed and let back. Choose one.")
    if strangers := _unknown(remove, record, graphs):
        _refuse_look_alikes(strangers, graphs[0])
        problem = f"{len(strangers):,} of the ids to remove are unknown: {_some(strangers)}."
        if not allow_unknown:
            raise BadInputError(
                f"{problem} Nothing was changed. Check their spelling and their type, or pass "
                "--allow-unknown to remove the others and keep these out."
            )
        logger.warning(f"Warning: {problem} They are kept out from now on.")
    if strangers := _unknown(readmit, record, graphs):
        logger.warning(f"Warning: these were not kept out in any case: {_some(strangers)}.")
    for node_type, own in _by_type(remove).items():
        record = record.adding(node_type, [each.id for each in own])
    for node_type, own in _by_type(readmit).items():
        record = record.dropping(node_type, [each.id for each in own])
    return record


def _by_type(listed: Iterable[Listed]) -> dict[str, list[Listed]]:
    groups: dict[str, list[Listed]] = {}
    for each in listed:
        groups.setdefault(each.node_type, []).append(each)
    return groups


def _unknown(listed: list[Listed], record: Removed, graphs: Sequence[HeteroGraph]) -> list[Listed]:
    strangers = []
    for node_type, own in _by_type(listed).items():
        ids = [each.id for each in own]
        known = record.holds(node_type, ids)
        for graph in graphs:
            if node_type in graph.nodes:
                known |= graph.nodes[node_type].find(as_text(ids)) >= 0
        strangers += [own[position] for position in np.flatnonzero(~known)]
    return strangers


def _refuse_look_alikes(strangers: list[Listed], graph: HeteroGraph) -> None:
    """An unknown id that is all but a known one was surely meant for that node."""
    for node_type, own in _by_type(strangers).items():
        known = graph.nodes[node_type].ids
        spelt = [re.sub(r"(\.0+|[,;\s]+)$", "", each.id).strip() for each in own]
        rows = pc.index_in(folded(pa.array(spelt, TEXT)), folded(known)).to_pylist()
        for each, row in zip(own, rows, strict=True):
            if row is not None:
                raise BadInputError(
                    f"{each} is unknown, and differs from {known[row].as_py()!r} only in case, "
                    "Unicode form or its ending. Nothing was changed. Correct it, or leave it out."
                )


def _some(listed: list[Listed]) -> str:
    more = len(listed) - _MOST_NAMED
    return ", ".join(map(str, listed[:_MOST_NAMED])) + (f" and {more:,} more" if more > 0 else "")
