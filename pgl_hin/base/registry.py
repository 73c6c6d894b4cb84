"""Models by their `model.name`, and loading whatever was saved.

A name is looked up among the built-in models, then among those given to `register`, and last among
the entry points of installed packages. A config or a run folder holds only the name, so it can
never choose what is imported.
"""

import pkgutil
import re
from typing import TYPE_CHECKING, TypeVar

from pgl_hin.base.embedding import Embedding
from pgl_hin.base.labeller import Labeller
from pgl_hin.base.model import Model
from pgl_hin.base.ranker import Ranker
from pgl_hin.base.run_folder import StoredModel
from pgl_hin.core import storage
from pgl_hin.core.errors import BadInputError, unknown
from pgl_hin.graph import HeteroGraph

if TYPE_CHECKING:
    from importlib.metadata import EntryPoints

ENTRY_POINT_GROUP = "pgl_hin.models"

BUILT_IN = {
    "attrhin2vec": "skipgram.attrhin2vec:AttrHIN2Vec",
    "auto": "auto.model:Auto",
    "classifier_blend": "auto.classifier_blend:ClassifierBlend",
    "corpus": "skipgram.corpus_model:CorpusSkipGram",
    "deepwalk": "skipgram.walk_models:DeepWalk",
    "erniesage": "erniesage.model:ERNIESage",
    "erniesage_classifier": "erniesage.classifier:ERNIESageClassifier",
    "gnetmine": "gnetmine:GNetMine",
    "graph_filter": "graph_filter.model:GraphFilter",
    "graphsage": "graphsage.model:GraphSage",
    "line": "skipgram.line:LINE",
    "metapath2vec": "skipgram.walk_models:MetaPath2Vec",
    "netclus": "clustering.netclus:NetClus",
    "netmf": "netmf:NetMF",
    "node2vec": "skipgram.walk_models:Node2Vec",
    "pairwise_random_walk": "similarity.path_similarity:PairwiseRandomWalk",
    "path_classifier": "path_classifier.model:PathClassifier",
    "path_random_walk": "similarity.path_similarity:PathRandomWalk",
    "pathselclus": "clustering.pathselclus:PathSelClus",
    "pathsim": "similarity.path_similarity:PathSim",
    "personalised_pagerank": "similarity.pagerank:PersonalisedPageRank",
    "pte": "skipgram.line:PTE",
    "rankclus": "clustering.rankclus:RankClus",
    "ranker_blend": "auto.ranker_blend:RankerBlend",
    "simrank": "similarity.simrank:SimRank",
    "unimp": "unimp.model:UniMP",
}
"""Where each class lives below `pgl_hin.models`. Only the one that is asked for is imported."""

_registered: dict[str, type[Model]] = {}

M = TypeVar("M", bound=Model)


def register(kind: type[M]) -> type[M]:
    """Admit a model class to configs, to `load` and to every command, under its `name`.

    This lasts as long as the process. An installed package declares an entry point in the group
    `pgl_hin.models` instead, which the commands find by themselves.

    Parameters
    ----------
    kind : type
        A subclass of `Ranker` or `Labeller`. Its `name` is made of lower-case letters, digits and
        underscores, and no other model has it.

    Returns
    -------
    type
        The same class, so that this works as a decorator.

    Examples
    --------
    >>> import pgl_hin as hin
    >>> @hin.register
    ... class Mine(hin.PathSim):
    ...     name = "mine"
    """
    if not (isinstance(kind, type) and issubclass(kind, Ranker | Labeller)):
        raise BadInputError(
            f"{kind!r:.80} is not a model class that the commands can use. Derive it from "
            "pgl_hin's Embedding, Ranker, Classifier or Clusterer."
        )
    name = getattr(kind, "name", None)
    if not (isinstance(name, str) and re.fullmatch(r"[a-z][a-z0-9_]*", name)):
        raise BadInputError(
            f'{kind.__name__} needs a name in lower case. Add a line such as name = "my_model".'
        )
    # A notebook cell that runs again defines the same class anew, and may replace the old one.
    holder = _registered.get(name, kind)
    if name in BUILT_IN or _full_name(holder) != _full_name(kind):
        raise BadInputError(f"The model name {name!r} is taken. Give {kind.__name__} its own name.")
    _registered[name] = kind
    return kind


def _full_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def offered_models() -> "EntryPoints":
    """The entry points by which installed packages offer their models."""
    from importlib.metadata import entry_points  # importing and scanning would slow every start

    return entry_points(group=ENTRY_POINT_GROUP)


def _installed(name: str) -> type[Model] | None:
    """The class that an installed package offers under this name."""
    offers = {entry.value: entry for entry in offered_models().select(name=name)}
    if not offers:
        return None
    if len(offers) > 1:
        raise BadInputError(
            f"Several packages offer the model {name!r}: {', '.join(offers)}. Keep only one."
        )
    [(target, entry)] = offers.items()
    try:
        kind = entry.load()
    except (ImportError, AttributeError) as error:
        raise BadInputError(
            f"The model {name!r} cannot be imported from {target} ({error}). Install its package "
            "again."
        ) from error
    if getattr(kind, "name", None) != name:
        raise BadInputError(
            f'The entry point {name} leads to {target}, which lacks name = "{name}". Make the two '
            "names agree."
        )
    return register(kind)


def _find(name: str) -> type[Model] | None:
    if name in BUILT_IN:
        return pkgutil.resolve_name(f"pgl_hin.models.{BUILT_IN[name]}")
    return _registered.get(name) or _installed(name)


def model_class(name: object, where: str) -> type[Model]:
    """The class of a config's `model.name`. `where` opens the error for an unknown name."""
    if (kind := _find(str(name).lower())) is None:
        raise unknown("model", name, [*BUILT_IN, *_registered, *offered_models().names], where)
    return kind


def built_in_models() -> dict[str, type[Model]]:
    """Import every model of this package."""
    return {name: model_class(name, "") for name in BUILT_IN}


def _read_model(contents: storage.Contents) -> Model:
    stored = StoredModel.read(contents)
    if (kind := _find(stored.name)) is None:
        raise BadInputError(
            f"{contents.folder.parent} holds a model named {stored.name!r:.80}, which is unknown "
            "here. Install the package that offers it, or pass its class to pgl_hin.register."
        )
    return kind.from_stored(stored)


def load_model(path: storage.PathLike) -> Model:
    return storage.read(path, _read_model)


def load_embedding(path: storage.PathLike) -> Embedding:
    return require_embedding(load_model(path), path)


def require_embedding(model: Model, path: storage.PathLike) -> Embedding:
    if not isinstance(model, Embedding):
        raise BadInputError(f"{path} holds a {model.name} model, which has no vectors. Use infer.")
    return model


def load(path: storage.PathLike) -> Model | HeteroGraph:
    """Open a run folder as its trained model, or a saved graph as a graph.

    Arrays are memory-mapped. While another process saves to the same folder, this returns either
    the old contents or the new ones.

    Parameters
    ----------
    path : str or Path
        A folder that `train`, `Model.save` or `HeteroGraph.save` wrote.

    Returns
    -------
    Model or HeteroGraph

    Examples
    --------
    >>> import tempfile, pgl_hin as hin
    >>> folder = tempfile.TemporaryDirectory()
    >>> hin.HeteroGraph.from_edges({("user", "item"): (["ann"], ["tea"])}).save(folder.name)
    >>> hin.load(folder.name).node_types
    ['user', 'item']
    """
    return HeteroGraph.load(path) if storage.stored_kind(path) == "graph" else load_model(path)
