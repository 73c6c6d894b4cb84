"""Models by their `model.name`, and loading whatever was saved."""

from pgl_hin import embedding, storage
from pgl_hin.embedding.base import Embedding, stored_name
from pgl_hin.errors import unknown
from pgl_hin.graph import HeteroGraph

MODELS: dict[str, type[Embedding]] = {
    model.name: model
    for model in (
        embedding.MetaPath2Vec,
        embedding.DeepWalk,
        embedding.Node2Vec,
        embedding.AttrHIN2Vec,
        embedding.LINE,
        embedding.PTE,
        embedding.CorpusSkipGram,
        embedding.NetMF,
    )
}


def model_class(name: object, where: str) -> type[Embedding]:
    if (found := MODELS.get(str(name).lower())) is None:
        raise unknown("model", name, MODELS, where)
    return found


def load_model(path: storage.PathLike) -> Embedding:
    return model_class(stored_name(path), str(path)).load(path)


def load(path: storage.PathLike) -> Embedding | HeteroGraph:
    """Open a run folder as its trained model, or a saved graph. Arrays are memory-mapped."""
    return HeteroGraph.load(path) if storage.stored_kind(path) == "graph" else load_model(path)
