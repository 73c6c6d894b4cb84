"""Models by their `model.name`, and loading whatever was saved."""

from pgl_hin import storage
from pgl_hin.embedding import DeepWalk, MetaPath2Vec, Node2Vec
from pgl_hin.embedding.base import Embedding
from pgl_hin.errors import unknown
from pgl_hin.graph import HeteroGraph

MODELS: dict[str, type[Embedding]] = {
    model.name: model for model in (MetaPath2Vec, DeepWalk, Node2Vec)
}


def model_class(name: object, where: str) -> type[Embedding]:
    if (found := MODELS.get(str(name).lower())) is None:
        raise unknown("model", name, MODELS, where)
    return found


def load(path: storage.PathLike) -> Embedding | HeteroGraph:
    """Open a run folder as its trained model, or a saved graph. Arrays are memory-mapped."""
    if storage.stored_kind(path) == "graph":
        return HeteroGraph.load(path)
    with storage.reading(path) as folder:
        described = storage.read_json(folder / "model.json")
        return model_class(described["name"], str(path)).read(folder, described)
