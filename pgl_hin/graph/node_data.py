"""Operations on all the data of some nodes at once, whichever kinds of it they have."""

from dataclasses import replace
from typing import TypeAlias, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from pgl_hin.core.errors import BadInputError
from pgl_hin.graph.nodes import Categories, Matrix, Nodes, column_over, scattered

Data: TypeAlias = pa.Array | Matrix | Categories
"""One kind of data, with an entry for each node."""
AllData: TypeAlias = dict[tuple[str, str], Data]
"""By the field of `Nodes` that holds the column, and by its name there."""

GROUPS = ("strings", "features", "attributes", "columns")
"""The fields of `Nodes` that map names to columns."""
_LABELS = ("labels", "labels")


def columns_of(nodes: Nodes) -> AllData:
    columns = {(g, name): each for g in GROUPS for name, each in getattr(nodes, g).items()}
    return columns | ({_LABELS: nodes.labels} if nodes.labels else {})


def _with_columns(nodes: Nodes, ids: pa.Array, columns: AllData) -> Nodes:
    groups = {
        group: {name: column for (own, name), column in columns.items() if own == group}
        for group in GROUPS
    }
    return replace(nodes, ids=ids, labels=columns.get(_LABELS), **groups)  # type: ignore[arg-type]


def taken(nodes: Nodes, rows: np.ndarray) -> Nodes:
    """A copy of these rows. It shares no text with the others, and lists no value of theirs."""

    def take(column: Data) -> Data:
        if isinstance(column, Categories):
            return column.take(rows).compacted()
        return column.take(rows) if isinstance(column, pa.Array) else column[rows]

    columns = {key: take(column) for key, column in columns_of(nodes).items()}
    return _with_columns(nodes, nodes.ids.take(rows), columns)


def overlaid(nodes: Nodes, given: Nodes, node_type: str) -> Nodes:
    """`nodes`, in which the `given` ones take their new data. Other columns stay as they are."""
    rows = nodes.rows_of(given)
    # One blank node stands for all that are not given.
    sources = np.full(len(nodes), len(given))
    sources[rows] = np.arange(len(given))
    spread = taken(given.extended(pa.concat_arrays([given.ids, given.ids[:1]])), sources)
    columns = columns_of(nodes)
    for key, new in columns_of(spread).items():
        old = columns.get(key)
        if old is None:
            columns[key] = new
        elif key[0] == "columns":  # Such a column may change between numbers and categories.
            columns[key] = column_over(new, old, rows)
        elif _form(old) != _form(new):
            raise BadInputError(
                f"{key[1]} of {node_type} held {_form(old)}, and now has {_form(new)}. Give the "
                "same kind of data."
            )
        elif isinstance(new, Categories) and isinstance(old, Categories):
            columns[key] = new.over(old, rows)
        elif isinstance(new, pa.Array):
            columns[key] = pc.if_else(sources < len(given), new, old)
        else:
            columns[key] = scattered(cast(Matrix, new)[rows], rows, len(nodes), old)
    named = replace(nodes, feature_names=given.feature_names | nodes.feature_names)
    return _with_columns(named, nodes.ids, columns)


def has_data(nodes: Nodes) -> np.ndarray:
    """Whether anything is known of each node, besides its id."""
    # Extending by nodes of the same ids gives each a blank twin.
    blank = taken(nodes, np.empty(0, int)).extended(nodes.ids)
    return differing(nodes, blank)


def differing(first: Nodes, second: Nodes) -> np.ndarray:
    """For the same nodes in the same order, whether each has other data in the two."""
    ours, theirs = columns_of(first), columns_of(second)
    differs = np.zeros(len(first), bool)
    for key in ours | theirs:
        if key not in ours or key not in theirs or _form(ours[key]) != _form(theirs[key]):
            return ~np.zeros(len(first), bool)
        differs |= _unequal(ours[key], theirs[key])
    return differs


def _unequal(first: Data, second: Data) -> np.ndarray:
    if isinstance(first, Categories):
        assert isinstance(second, Categories)
        return first.differs_from(second)
    if isinstance(first, pa.Array) and isinstance(second, pa.Array):
        return np.asarray(pc.not_equal(first.fill_null(""), second.fill_null("")))
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        unequal = (first != second) & ((first == first) | (second == second))  # NaN is NaN.
        return np.asarray(unequal.any(axis=tuple(range(1, unequal.ndim))))
    sides = [sparse.csr_array(side, copy=True) for side in (first, second)]
    for side in sides:
        side.data[np.isnan(side.data)] = np.inf  # No feature is infinite.
    return np.diff((sides[0] != sides[1]).indptr) > 0


def _form(column: Data) -> str:
    if isinstance(column, Categories):
        return "categories"
    if isinstance(column, pa.Array):
        return "text"
    return f"{int(np.prod(column.shape[1:]))} number(s) for each node"
