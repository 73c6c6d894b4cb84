"""The kind of model whose `fit` picks another model."""

from collections.abc import Mapping
from typing import Any, TypeVar, cast

from pgl_hin.base.model import Model
from pgl_hin.core import storage
from pgl_hin.core.errors import BadInputError
from pgl_hin.graph import GraphLike

M = TypeVar("M", bound=Model)


class Chooser(Model):
    """`fit` returns the model that it chose, which is then saved and served like any other.

    The chooser keeps that model as `best_`, and passes every question on to it.
    """

    best_: Model

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "best_" not in vars(self):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(self.best_, name)

    def require_trained(self) -> None:
        if "best_" not in vars(self):
            raise BadInputError(f"This {type(self).__name__} is not trained. Call fit first.")

    def answered_types(self) -> list[str]:
        self.require_trained()
        return self.best_.answered_types()

    def applied_to(self, graph: GraphLike) -> Any:
        self.require_trained()
        return self.best_.applied_to(graph)

    def updated(self, graph: GraphLike) -> Any:
        self.require_trained()
        return self.best_.updated(graph)

    def save(self, path: storage.PathLike, files: Mapping[str, bytes] | None = None) -> None:
        self.require_trained()
        self.best_.save(path, files)


def answering(model: M) -> M:
    """The model that gives the answers: the one that a `Chooser` chose, or else `model` itself."""
    if isinstance(model, Chooser):
        model.require_trained()
        return cast(M, model.best_)
    return model
