"""Validated keyword settings. A class's fields are both its Python keywords and its YAML keys."""

import copy
import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal, TypeVar

import pydantic
from pydantic import BeforeValidator, ConfigDict, Field
from typing_extensions import dataclass_transform

from pgl_hin.core.errors import BadInputError, InputError, nearest, unknown

T = TypeVar("T")


def _as_list(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


Count = Annotated[int, Field(ge=1, lt=2**31)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, lt=1)]
PathText = Annotated[
    str, BeforeValidator(lambda v: os.fspath(v) if isinstance(v, os.PathLike) else v)
]
Threads = Annotated[int, Field(ge=1, le=1024)] | None
Device = Literal["auto", "cpu", "gpu"]
OneOrMore = Annotated[list[T], BeforeValidator(_as_list)]
_FanOut = Annotated[int, Field(ge=-1, le=100_000)]
FanOuts = Annotated[OneOrMore[_FanOut | dict[str, _FanOut]], Field(max_length=16)]
RelationSpec = Annotated[
    tuple[str, str] | tuple[str, str, str],
    BeforeValidator(lambda value: value.split("-") if isinstance(value, str) else value),
]

INCLUDED_GROUPS = "included_settings"
"""The class attribute in which `including` records its groups."""
_MOST_LISTED_KEYS = 100
_CONFIG = ConfigDict(extra="forbid", defer_build=True, coerce_numbers_to_str=True)


@dataclass_transform(field_specifiers=(dataclasses.field,))
def settings(cls: type[T]) -> type[T]:
    """Turn a class's annotated fields into keywords whose types and ranges are checked.

    The fields of a model are also the keys of `model:` in YAML. A run folder stores them as JSON,
    so they must be text, numbers, booleans, None, or lists and mappings of those.

    Parameters
    ----------
    cls : type
        Its annotations may be any that pydantic understands.

    Returns
    -------
    type
        The class, as a dataclass.

    Examples
    --------
    >>> import pgl_hin as hin
    >>> @hin.settings
    ... class Damped(hin.PathSim):
    ...     damping: float = 0.5
    >>> Damped("user-item-user", damping=0.9).damping
    0.9
    """
    return pydantic.dataclasses.dataclass(cls, config=_CONFIG, eq=False)  # type: ignore[return-value]


def including(*groups: type) -> Callable[[type[T]], type[T]]:
    """Give a class the keywords of some settings classes, without inheriting from them.

    Put it below `@settings`. A keyword that the class declares itself keeps that declaration.
    `group_of` hands a group's values to the part of the model that needs them.
    """

    def include(cls: type[T]) -> type[T]:
        included = {}
        for group in groups:
            for field in dataclasses.fields(group):
                if field.name not in cls.__annotations__:
                    included[field.name] = field.type
                    setattr(cls, field.name, copy.copy(field))
        cls.__annotations__ = included | cls.__annotations__
        setattr(cls, INCLUDED_GROUPS, groups)
        return cls

    return include


def group_of(owner: object, group: type[T]) -> T:
    """The values that `owner` has for the keywords of a settings class, as an instance of it."""
    return group(**{key: getattr(owner, key) for key in keys_of(group)})


@settings
class Seeded:
    _: dataclasses.KW_ONLY
    seed: Seed = 0
    """In YAML, the top-level `seed` by default."""
    threads: Threads = None
    """By default, one per core. Only 1 is reproducible to the bit."""


def keys_of(cls: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(cls)]


def values_of(instance: object) -> dict[str, Any]:
    return {key: getattr(instance, key) for key in keys_of(instance)}


def require_known_keys(given: Iterable[object], known: Sequence[str], where: str) -> None:
    """Refuse all unknown keys in one error, each with the known key that is nearest to it."""
    strange = [key for key in given if key not in known]
    if len(strange) == 1:
        raise unknown("key", strange[0], known, where)
    if strange:
        listed = []
        for key in strange[:_MOST_LISTED_KEYS]:
            close = nearest(key, known)
            listed.append(f"{key!r} (did you mean {close!r}?)" if close else repr(key))
        more = len(strange) - len(listed)
        raise BadInputError(
            f"{f'{where}: ' if where else ''}unknown keys {', '.join(listed)}"
            f"{f' and {more:,} more' if more else ''}. Choose from: {', '.join(known)}."
        )


def build(cls: type[T], values: object, where: str) -> T:
    """Construct `cls` from a mapping; an error names the key as `where.key`."""
    if not isinstance(values, Mapping):
        raise BadInputError(
            f"{where or 'The config'} must hold keys and values, not {values!r:.60}."
        )
    require_known_keys(values, keys_of(cls), where)
    try:
        return cls(**values)
    except pydantic.ValidationError as error:
        raise _first_problem(error, where) from None


def _first_problem(error: pydantic.ValidationError, where: str) -> InputError:
    """Pydantic lists every problem in its own terms. One is enough, under the user's key."""
    first = error.errors()[0]
    if isinstance(cause := first.get("ctx", {}).get("error"), InputError):
        return cause
    key = ".".join(str(part) for part in (where, *first["loc"][:1]) if part)
    if first["type"] == "missing":
        return BadInputError(f"{key} is missing. Add it.")
    reason = first["msg"].removeprefix("Value error, ")
    given = f" (got {first['input']!r:.60})" if first["loc"] else ""
    return BadInputError(f"{key}: {reason}{given}.")
