"""Which nodes meet one condition of `where`."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

import numpy as np

from pgl_hin.core.errors import BadInputError, unknown
from pgl_hin.graph.ids import as_text
from pgl_hin.graph.nodes import Categories, Column

OPERATORS = ("any", "all", "not", "min", "max")


def operators_of(name: str, condition: object) -> dict[str, list[object]]:
    """A condition as the values of each operator. A plain value or list stands for `any`."""
    given = condition if isinstance(condition, Mapping) else {"any": condition}
    operators = {}
    for operator, operand in given.items():
        if operator not in OPERATORS:
            raise unknown("operator", operator, OPERATORS, f"where.{name}")
        values = [operand]
        single = operator in ("min", "max") or isinstance(operand, str | bytes | Mapping)
        if isinstance(operand, Iterable) and not single:
            values = list(operand)
        for value in values:
            if not isinstance(value, str | int | float | np.generic):
                raise BadInputError(f"where.{name}: {value!r:.60} is neither text nor a number.")
        operators[operator] = values
    return operators


def meeting(name: str, column: Column, operator: str, values: list[object]) -> np.ndarray:
    """Whether each node meets the condition. One without a value meets only `not`."""
    if operator == "not":
        return ~meeting(name, column, "any", values)
    if operator == "all":
        everyone = ~meeting(name, column, "any", [])
        return np.all([everyone, *(meeting(name, column, "any", [v]) for v in values)], axis=0)
    if not isinstance(column, Categories):
        return _numbers_meeting(name, column, operator, values)
    if operator == "any":
        chosen = _named(column, values)
    else:
        chosen = _numbers_meeting(name, _as_numbers(name, column), operator, values)
    return np.asarray(column.matrix @ chosen, bool)


def _named(column: Categories, values: list[object]) -> np.ndarray:
    """Which of the column's values are meant: the same text, or else in any letter case."""
    wanted = {str(as_text([value])[0]) for value in values if value == value}
    loosely = {text.lower() for text in wanted.difference(column.values)}
    return np.array([text in wanted or text.lower() in loosely for text in column.values], bool)


def _as_numbers(name: str, column: Categories) -> np.ndarray:
    """The values of an attribute such as a year."""
    try:
        return np.array([float(value) for value in column.values])
    except ValueError as error:
        raise BadInputError(
            f"where.{name}: min and max need a column of numbers ({error}). Give a list of "
            "values, or mend the column."
        ) from None


def _numbers_meeting(
    name: str, numbers: np.ndarray, operator: str, values: list[object]
) -> np.ndarray:
    # In the column's own precision, a price of 19.99 is at most 19.99.
    with np.errstate(over="ignore"):
        given = np.array([_number(name, value) for value in values], numbers.dtype)
    if operator == "any":
        return np.isin(numbers, given)
    return np.asarray(numbers >= given[0] if operator == "min" else numbers <= given[0])


def _number(name: str, value: object) -> float:
    with suppress(ValueError, OverflowError):
        if not np.isnan(number := float(value)):  # type: ignore[arg-type]
            return number
    raise BadInputError(f"where.{name}: {value!r:.60} is not a number. Give one.")
