"""What the graph knows about the nodes of one type."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike
from scipy import sparse

from pgl_hin.core.errors import BadInputError
from pgl_hin.graph.ids import TEXT, Finder, Values, as_text

Matrix: TypeAlias = np.ndarray | sparse.csr_array
SPLIT, ROLES = "split", ("train", "valid", "test")
"""The attribute that gives nodes a role, and its values."""
_AMOUNT = r"^[-+]?(\p{Sc} ?)?(\d+([,.' ]\d{3})*([.,]\d*)?|\.\d+)([eE][-+]?\d+)?( ?[\p{Sc}%])?$"
_NEARLY_ALL = 0.75


def resized(matrix: sparse.csr_array, rows: int, columns: int) -> sparse.csr_array:
    """The matrix with empty rows and columns added; it shares the entries."""
    if matrix.shape == (rows, columns):
        return matrix
    indptr = np.pad(matrix.indptr, (0, rows - matrix.shape[0]), mode="edge")
    return sparse.csr_array((matrix.data, matrix.indices, indptr), shape=(rows, columns))


def _padded(matrix: Matrix, rows: int) -> Matrix:
    if sparse.issparse(matrix):
        return resized(matrix, rows, matrix.shape[1])
    return np.concatenate([matrix, np.zeros((rows - len(matrix), *matrix.shape[1:]), matrix.dtype)])


def scattered(matrix: Matrix, rows: np.ndarray, count: int, onto: Matrix | None = None) -> Matrix:
    """`count` rows: those of `matrix` at `rows`, and the others from `onto`, or zero."""
    given = len(rows)
    source = np.full(count, given) if onto is None else given + np.arange(count)
    source[rows] = np.arange(given)
    if onto is None:
        return _padded(matrix, given + 1)[source]
    if sparse.issparse(matrix) or sparse.issparse(onto):
        parts = [sparse.csr_array(matrix), sparse.csr_array(onto)]
        return sparse.csr_array(sparse.vstack(parts, format="csr"))[source]
    return np.concatenate([matrix, onto])[source]


@dataclass(frozen=True, eq=False)
class Categories:
    """Labels or a categorical attribute. A node may have any number of the `values`."""

    values: tuple[str, ...]
    matrix: sparse.csr_array
    """Boolean, nodes by values."""
    negatives: np.ndarray | None = None
    """The rows of nodes that are known to have none of the values, as multi-label data may say."""

    @classmethod
    def from_pairs(cls, rows: np.ndarray, values: Values, count: int) -> "Categories":
        """Node `rows[i]` has `values[i]`. A null or empty value says nothing."""
        text = as_text(values).fill_null("")
        given = pc.not_equal(text, "")
        text, rows = text.filter(given), rows[np.asarray(given)]
        distinct = pc.unique(text).sort()
        columns = np.asarray(pc.index_in(text, distinct), np.int32)
        matrix = sparse.csr_array(
            (np.ones(len(rows), bool), (rows, columns)), shape=(count, len(distinct))
        )
        return cls(tuple(distinct.to_pylist()), matrix)

    @property
    def known(self) -> np.ndarray:
        """Whether each node has a value, or is known to have none."""
        known = np.diff(self.matrix.indptr) > 0
        if self.negatives is not None:
            known[self.negatives] = True
        return known

    @property
    def is_multi(self) -> bool:
        """Whether a known node may have any other number of values than one."""
        return bool(np.any(np.diff(self.matrix.indptr)[self.known] != 1))

    def to_lists(self) -> list[list[str]]:
        """The values of each node, in row order."""
        columns = np.split(self.matrix.indices, self.matrix.indptr[1:-1])
        return [[self.values[column] for column in row] for row in columns]

    def take(self, rows: np.ndarray) -> "Categories":
        """The values of some nodes, which `rows` lists or marks."""
        return Categories(self.values, self.matrix[rows]).with_known(self.known[rows])

    def placed(self, rows: np.ndarray, count: int) -> "Categories":
        """These values at `rows` among `count` nodes. Nothing is known of the others."""
        moved = Categories(self.values, scattered(self.matrix, rows, count))
        return moved.with_known(scattered(self.known, rows, count))

    def padded(self, count: int) -> "Categories":
        return replace(self, matrix=_padded(self.matrix, count))

    def over(self, older: "Categories | None", rows: np.ndarray) -> "Categories":
        """These values at `rows`, and the older ones elsewhere."""
        if older is None:
            return self
        new, old = self.matrix.tocoo(), older.matrix.tocoo()
        kept = ~np.isin(old.row, rows)
        values = np.array(self.values + older.values, object)
        merged = Categories.from_pairs(
            np.concatenate([new.row, old.row[kept]]),
            values[np.concatenate([new.col, old.col[kept] + len(self.values)])],
            self.matrix.shape[0],
        )
        known = older.known
        known[rows] = False
        return merged.with_known(known | self.known)

    def compacted(self) -> "Categories":
        """Without the values that no node has."""
        used = np.unique(self.matrix.indices)
        if len(used) == len(self.values):
            return self
        values = tuple(self.values[column] for column in used)
        return replace(self, values=values, matrix=self.matrix[:, used])

    def differs_from(self, other: "Categories") -> np.ndarray:
        """Whether each node has other values here than in `other`, which has the same nodes."""
        column_of = {value: n for n, value in enumerate(dict.fromkeys(self.values + other.values))}

        def widened(own: Categories) -> sparse.csr_array:
            columns = np.array([column_of[value] for value in own.values], np.int32)
            entries = own.matrix.tocoo()
            shape = entries.shape[0], len(column_of)
            return sparse.csr_array((entries.data, (entries.row, columns[entries.col])), shape)

        unequal = np.diff((widened(self) != widened(other)).indptr) > 0
        return np.asarray(unequal | (self.known != other.known))

    def with_known(self, known: np.ndarray) -> "Categories":
        """Count these nodes as known, including those among them that have no value."""
        negatives = np.flatnonzero(known & (np.diff(self.matrix.indptr) == 0))
        return replace(self, negatives=negatives if len(negatives) else None)


def as_categories(rows: np.ndarray, values: Any, count: int) -> Categories:
    if len(values) != len(rows):
        raise BadInputError(
            f"There are {len(rows):,} ids but {len(values):,} values. Give one each."
        )
    several = (list, tuple, set, np.ndarray)
    if getattr(values, "ndim", 1) > 1:
        raise BadInputError("Give each node a value or a list of values, not a row of a matrix.")
    if not isinstance(values, pa.ChunkedArray) and any(isinstance(v, several) for v in values):
        lists = [list(value) if isinstance(value, several) else [value] for value in values]
        rows = np.repeat(rows, [len(items) for items in lists])
        values = [item for items in lists for item in items]
    return Categories.from_pairs(rows, values, count)


Column: TypeAlias = np.ndarray | Categories
"""Numbers, with NaN where a node has none, or categories."""


def placed_column(column: Column, rows: np.ndarray, count: int) -> Column:
    """These values at `rows` among `count` nodes. The others have none."""
    if isinstance(column, Categories):
        return column.placed(rows, count)
    numbers = np.full(count, np.nan, column.dtype)
    numbers[rows] = column
    return numbers


def column_over(column: Column, older: Column | None, rows: np.ndarray) -> Column:
    """The values of `column` at `rows`, and the older ones elsewhere."""
    if older is None:
        return column
    if isinstance(column, Categories) or isinstance(older, Categories):
        return categories_of(column).over(categories_of(older), rows)
    numbers = np.array(older)
    numbers[rows] = column[rows]
    return numbers


def has_value(column: Column) -> np.ndarray:
    return column.known if isinstance(column, Categories) else ~np.isnan(column)


def categories_of(column: Column) -> Categories:
    """The column as categories, of which each distinct number is one."""
    if isinstance(column, Categories):
        return column
    return Categories.from_pairs(np.arange(len(column)), column, len(column))


def meant_as_numbers(cells: pa.Array | pa.ChunkedArray) -> bool:
    """Whether nearly all the filled cells are numbers, or amounts such as `$12` and `1,299.00`."""
    filled = cells.filter(pc.not_equal(cells, ""))
    share = pc.mean(pc.match_substring_regex(filled, _AMOUNT)).as_py()
    return share is None or share >= _NEARLY_ALL


def as_column(rows: np.ndarray, values: Any, count: int) -> Column:
    """Numbers if each node is given at most one, and otherwise categories. A mix is refused."""
    is_floats = isinstance(values, np.ndarray) and values.dtype == np.float64
    if is_floats and values.shape == rows.shape and np.bincount(rows).max(initial=0) <= 1:
        return placed_column(values, rows, count)
    given = as_categories(rows, values, count)
    if np.diff(given.matrix.indptr).max(initial=0) > 1:
        return given
    distinct = pa.array(given.values, TEXT)
    try:
        numbers = np.asarray(distinct.cast(pa.float64()))
    except pa.ArrowInvalid as error:
        if not meant_as_numbers(distinct.take(given.matrix.indices)):
            return given
        raise BadInputError(
            f"The values look like numbers, but not all are plain ones ({error}). Correct them, "
            "give None for a missing one, or pass categories=True."
        ) from None
    return placed_column(numbers[given.matrix.indices], np.flatnonzero(given.known), count)


def as_features(values: ArrayLike | sparse.sparray, node_type: str) -> Matrix:
    try:
        if sparse.issparse(values):
            matrix = sparse.csr_array(values, dtype=np.float32)
        else:
            matrix = np.asarray(values, np.float32)
    except (ValueError, TypeError) as error:
        raise BadInputError(f"Features of {node_type} must be numbers: {error}.") from error
    if np.isinf(matrix.data if sparse.issparse(matrix) else matrix).any():
        raise BadInputError(f"Features of {node_type} hold infinity. Use NaN for a missing value.")
    return matrix[:, None] if matrix.ndim == 1 else matrix


@dataclass(frozen=True, eq=False)
class Nodes:
    """Columns that all follow the order of `ids`. Never changed in place, so graphs share them."""

    ids: pa.Array
    strings: dict[str, pa.Array] = field(default_factory=dict)
    """The columns "name" and "text", null where a node has none."""
    features: dict[str, Matrix] = field(default_factory=dict)
    attributes: dict[str, Categories] = field(default_factory=dict)
    labels: Categories | None = None
    columns: dict[str, Column] = field(default_factory=dict)
    """Data to filter by and to show, which no model reads."""
    feature_names: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """For a feature matrix whose columns have names, those names."""

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def input_attributes(self) -> dict[str, Categories]:
        """The attributes that a model may read: all but `split`, which says who is tested."""
        return {name: values for name, values in self.attributes.items() if name != SPLIT}

    @cached_property
    def filterable(self) -> dict[str, Column]:
        """All that answers can be filtered by: labels, named features, attributes and columns."""
        found: dict[str, Column] = {"label": self.labels} if self.labels else {}
        for matrix, names in self.feature_names.items():
            if matrix in self.features:
                found |= {name: self.features[matrix][:, at] for at, name in enumerate(names)}
        return found | self.attributes | self.columns

    @cached_property
    def id_objects(self) -> np.ndarray:
        ids: np.ndarray = self.ids.to_numpy(zero_copy_only=False)
        ids.flags.writeable = False
        return ids

    @cached_property
    def find(self) -> Finder:
        """Call it with ids to get their rows, or -1."""
        return Finder(self.ids)

    def rows_of(self, other: "Nodes") -> np.ndarray:
        """The row here of each of another graph's nodes, or -1."""
        return self.find(as_text(other.ids))

    def names(self) -> pa.Array:
        """The id stands in for a missing name."""
        return self.strings.get("name", self.ids).fill_null(self.ids)

    def ids_at(self, rows: np.ndarray) -> np.ndarray:
        """The ids of an array of rows, and None for row -1."""
        # Making each id once is cheaper for many rows, and costs nothing if it has been done.
        if rows.size > len(self) // 8 or "id_objects" in vars(self):
            return np.where(rows < 0, None, self.id_objects[rows])  # type: ignore[call-overload]
        ids = self.ids.take(pa.array(rows.ravel(), mask=rows.ravel() < 0))
        return np.asarray(ids.to_numpy(zero_copy_only=False)).reshape(rows.shape)

    def extended(self, ids: pa.Array) -> "Nodes":
        """These nodes and further ones without data; `ids` begins with the present ids."""
        count = len(ids)
        if count == len(self):
            return self
        gap = pa.nulls(count - len(self), TEXT)
        return replace(
            self,
            ids=ids,
            strings={key: pa.concat_arrays([old, gap]) for key, old in self.strings.items()},
            features={key: _padded(old, count) for key, old in self.features.items()},
            attributes={key: old.padded(count) for key, old in self.attributes.items()},
            labels=self.labels and self.labels.padded(count),
            columns={
                key: placed_column(old, np.arange(len(self)), count)
                for key, old in self.columns.items()
            },
        )

    def with_strings(self, key: str, rows: np.ndarray, values: pa.ChunkedArray) -> "Nodes":
        old = self.strings.get(key, pa.nulls(len(self), TEXT))
        source = np.arange(len(self))
        source[rows] = len(self) + np.arange(len(rows))
        column = pa.concat_arrays([old, *values.chunks]).take(source)
        return replace(self, strings=self.strings | {key: column})
