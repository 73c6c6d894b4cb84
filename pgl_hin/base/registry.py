"""Models by their `model.name`, and loading whatever was saved."""

from collections.abc import Iterable

import pgl_hin
from pgl_hin.base import Embedding, Model
from pgl_hin.base.model import stored_name
from pgl_hin.core import storage
from pgl_hin.core.errors import BadInputError, unknown
from pgl_hin.graph import HeteroGraph


def models(public_names: Iterable[str] = pgl_hin.__all__) -> dict[str, type[Model]]:
    found = (getattr(pgl_hin, name) for name in public_names if name[0].isupper())
    return {kind.name: kind for kind in found if issubclass(kind, Model)}


def model_class(name: object, where: str) -> type[Model]:
    wanted = str(name).lower()
    # Trying the classes of that name first saves importing all the others.
    likely = (n for n in pgl_hin.__all__ if n.lower().startswith(wanted.replace("_", "")))
    if (kind := models(likely).get(wanted) or models().get(wanted)) is None:
        raise unknown("model", name, models(), where)
    return kind


def load_model(path: storage.PathLike) -> Model:
    return model_class(stored_name(path), str(path)).load(path)


def load_embedding(path: storage.PathLike) -> Embedding:
    if not isinstance(model := load_model(path), Embedding):
        raise BadInputError(f"{path} holds a {model.name} model, which has no vectors. Use infer.")
    return model


def load(path: storage.PathLike) -> Model | HeteroGraph:
    """Open a run folder as its trained model, or a saved graph. Arrays are memory-mapped."""
    return HeteroGraph.load(path) if storage.stored_kind(path) == "graph" else load_model(path)
