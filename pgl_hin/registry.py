"""Models by their `model.name`, and loading whatever was saved."""

import pgl_hin
from pgl_hin import storage
from pgl_hin.errors import InputError, unknown
from pgl_hin.graph import HeteroGraph
from pgl_hin.models import Embedding, Model
from pgl_hin.models.base import stored_name


def model_class(name: object, where: str) -> type[Model]:
    if (found := pgl_hin.MODELS.get(str(name).lower())) is None:
        raise unknown("model", name, pgl_hin.MODELS, where)
    model: type[Model] = getattr(pgl_hin, found.rpartition(".")[2])
    return model


def load_model(path: storage.PathLike) -> Model:
    return model_class(stored_name(path), str(path)).load(path)


def load_embedding(path: storage.PathLike) -> Embedding:
    if not isinstance(model := load_model(path), Embedding):
        raise InputError(f"{path} holds a {model.name} model, which has no vectors. Use infer.")
    return model


def load(path: storage.PathLike) -> Model | HeteroGraph:
    """Open a run folder as its trained model, or a saved graph. Arrays are memory-mapped."""
    return HeteroGraph.load(path) if storage.stored_kind(path) == "graph" else load_model(path)
