"""What every model that yields vectors offers."""

import json
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from typing_extensions import Self

from pgl_hin import storage
from pgl_hin.embedding.checkpoints import Checkpoints
from pgl_hin.embedding.scores import Scores, cosines
from pgl_hin.embedding.search import Search
from pgl_hin.errors import InputError
from pgl_hin.graph import HeteroGraph, store
from pgl_hin.runtime import report
from pgl_hin.settings import build, values_of

_DESCRIPTION = "model.json"


def stored_name(path: storage.PathLike) -> str:
    """The `name` of the model in a run folder."""
    if (kind := storage.stored_kind(path)) != "model":
        raise InputError(f"{path} holds a {kind}, not a trained model. Give a run folder.")
    with storage.reading(path) as folder:
        return str(storage.read_json(folder / _DESCRIPTION)["name"])


class Embedding:
    """After `fit`: `graph_`, and per node type `embeddings_` and `reached_`, in row order.

    A node that training never reached has a vector of zeros and is false in `reached_`.
    """

    name: ClassVar[str]
    needs_graph: ClassVar[bool] = True
    saved_arrays: ClassVar[tuple[str, ...]] = ("embeddings_", "reached_")
    """Results that map a node type to an array with a row per node."""
    saved_tables: ClassVar[tuple[str, ...]] = ()
    """Results that are one array each."""
    saved_values: ClassVar[tuple[str, ...]] = ()
    """Results that are stored as JSON."""

    graph_: HeteroGraph
    embeddings_: dict[str, np.ndarray]
    reached_: dict[str, np.ndarray]

    def fit(self, graph: Any, checkpoints: Checkpoints | None = None) -> Self:
        raise NotImplementedError

    def settings(self) -> dict[str, Any]:
        """The constructor's keywords, as plain values."""
        return values_of(self)

    def identity(self, graph: HeteroGraph) -> dict[str, Any]:
        """All that the result of training on `graph` depends on."""
        keywords = {k: v for k, v in self.settings().items() if k not in ("threads", "verbose")}
        return {"model": self.name, "graph": graph.digest(), **json.loads(json.dumps(keywords))}

    def training_summary(self) -> dict[str, Any]:
        """Figures about the finished training, for `metrics.json`."""
        return {"unreached": {t: int((~reached).sum()) for t, reached in self.reached_.items()}}

    def _report_unreached(self, verbose: bool) -> None:
        for node_type, nodes in self.graph_.nodes.items():
            if node_type not in self.reached_:
                report(f"{node_type}: not in the corpus, so it has no vectors.", verbose)
            elif len(rows := np.flatnonzero(~self.reached_[node_type])):
                examples = ", ".join(map(repr, nodes.ids.take(rows[:3]).to_pylist()))
                report(
                    f"{node_type}: training did not reach {len(rows):,} of {len(nodes):,} nodes "
                    f"(such as {examples}). Their vectors are zero, and searches leave them out.",
                    verbose,
                )

    def vectors(self, node_type: str | None = None) -> np.ndarray:
        """`embeddings_[node_type]` (by default the first type), or an error that says why not."""
        if not hasattr(self, "embeddings_"):
            raise InputError(f"This {type(self).__name__} is not trained. Call fit first.")
        node_type = node_type or next(iter(self.embeddings_))
        self.graph_.num_nodes(node_type)
        if node_type not in self.embeddings_:
            raise InputError(f"No {node_type} has a vector. Train with walks that keep that type.")
        return self.embeddings_[node_type]

    def similarity_scores(self, src: str, dst: str) -> Scores:
        """How alike nodes are."""
        return cosines(self.vectors(src), self.vectors(dst), self.reached_[dst])

    def link_scores(self, src: str, dst: str) -> Scores:
        """How likely an edge is. A model whose vectors need more than their cosine says so here."""
        return self.similarity_scores(src, dst)

    def most_similar(
        self, ids: Any, k: int = 10, node_type: str | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each id, the `k` most similar other nodes of its type: `(ids, scores)`.

        `node_type` defaults to the type where walks start. Unreached nodes are never answers.
        """
        self.vectors(node_type)
        node_type = node_type or next(iter(self.embeddings_))
        rows = self.reached_rows(node_type, self.graph_.rows(node_type, ids))
        search = Search(self.similarity_scores(node_type, node_type), same_type=True)
        found, scores = search.best(rows, k)
        return self.graph_.nodes[node_type].ids_at(found), scores

    def reached_rows(self, node_type: str, rows: np.ndarray) -> np.ndarray:
        """The rows, if all of them have vectors."""
        if len(lost := rows[~self.reached_[node_type][rows]]):
            missing = self.graph_.nodes[node_type].ids_at(lost[:1])[0]
            raise InputError(
                f"Training never reached {node_type} {missing!r}, so it has no vector."
            )
        return rows

    def to_paddle(self, node_type: str | None = None) -> Any:
        """A type's vectors as a `paddle.nn.Embedding`, in the order of `graph_.ids`."""
        import paddle

        vectors = self.vectors(node_type)
        start = paddle.nn.initializer.Constant(0)
        layer = paddle.nn.Embedding(*vectors.shape, weight_attr=paddle.ParamAttr(initializer=start))
        layer.weight.set_value(np.ascontiguousarray(vectors))
        return layer

    def save(self, path: storage.PathLike, files: Mapping[str, bytes] | None = None) -> None:
        """Write a run folder with the graph and the results; `files` go beside its manifest."""
        self.vectors()
        with storage.writing(path, "model", files) as folder:
            store.write_graph(folder, self.graph_.nodes, self.graph_.relations)
            for result in self.saved_arrays:
                for number, node_type in enumerate(self.embeddings_):
                    np.save(folder / f"{result}{number}.npy", getattr(self, result)[node_type])
            for result in self.saved_tables:
                np.save(folder / f"{result}.npy", getattr(self, result))
            described = {
                "name": self.name,
                "settings": self.settings(),
                "node_types": list(self.embeddings_),
                "results": {result: getattr(self, result) for result in self.saved_values},
            }
            storage.write_json(folder / _DESCRIPTION, described)

    @classmethod
    def load(cls, path: storage.PathLike) -> Self:
        """Memory-map a run folder of this model."""
        if (name := stored_name(path)) != cls.name:
            raise InputError(f"{path} holds a {name} model, not {cls.name}. Use that model.")
        with storage.reading(path) as folder:
            described = storage.read_json(folder / _DESCRIPTION)
            model = build(cls, described["settings"], str(folder))
            model.graph_ = HeteroGraph(*store.read_graph(folder))
            for result in cls.saved_arrays:
                arrays = {}
                for number, node_type in enumerate(described["node_types"]):
                    arrays[node_type] = storage.map_array(folder / f"{result}{number}.npy")
                    if len(arrays[node_type]) != model.graph_.num_nodes(node_type):
                        raise ValueError(f"{result} does not fit the {node_type} nodes")
                setattr(model, result, arrays)
            for result in cls.saved_tables:
                setattr(model, result, storage.map_array(folder / f"{result}.npy"))
            for result in cls.saved_values:
                setattr(model, result, described["results"][result])
        return model
