"""What the two kinds of blend share: building, storing and loading their members."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY
from pathlib import Path
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import Field

from pgl_hin.base import Model
from pgl_hin.base.registry import load_model, model_class
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.settings import Device, Positive, build, keys_of, settings

M = TypeVar("M", bound=Model)


@settings
class Members:
    """The keywords of a blend."""

    models: Annotated[list[dict[str, Any]], Field(min_length=2, max_length=16)]
    """The members, each as the `name` and the keywords of a model."""
    _: KW_ONLY
    weights: list[Positive] | None = None
    """One weight for each member. By default they are equal."""
    device: Device = "auto"
    """For the members that can use a GPU. In YAML, the top-level `device` by default."""
    verbose: bool = True
    """Let the members show their progress."""

    def shares(self) -> list[float]:
        """The weights, scaled to a sum of 1."""
        weights = np.array(self.weights or [1.0] * len(self.models))
        if len(weights) != len(self.models):
            raise BadInputError(f"There are {len(self.models)} models. Give one weight for each.")
        return [float(share) for share in weights / weights.sum()]

    def built(self, kind: type[M], offered: Mapping[str, object]) -> list[M]:
        """The untrained members, which must all be of one kind."""
        self.shares()
        offered = {"device": self.device, "verbose": self.verbose, **offered}
        members = []
        for number, described in enumerate(self.models):
            member = build_model(described, offered, where := f"model.models.{number}")
            if not isinstance(member, kind) or "models" in keys_of(member):
                raise BadInputError(f"{where}: {member.name} cannot be a member of this blend.")
            members.append(member)
        return members


def build_model(
    described: Mapping[str, object], offered: Mapping[str, object], where: str
) -> Model:
    """The model of a `name` and keywords. It also takes those `offered` keywords that it has."""
    kind = model_class(described.get("name", ""), f"{where}.name")
    keywords = {key: value for key, value in offered.items() if key in keys_of(kind)}
    keywords |= {key: value for key, value in described.items() if key != "name"}
    return build(kind, keywords, where)


def write_members(folder: Path, members: Sequence[Model]) -> None:
    """Each member is a run folder of its own."""
    for number, member in enumerate(members):
        member.save(folder / f"member{number}")


def read_members(folder: Path, count: int, kind: type[M]) -> list[M]:
    members = []
    for number in range(count):
        if not isinstance(member := load_model(folder / f"member{number}"), kind):
            raise ValueError(f"member{number} is no {kind.__name__}")
        members.append(member)
    return members
