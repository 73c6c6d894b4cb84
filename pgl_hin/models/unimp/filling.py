"""Vectors for the node types that have no features."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, replace
from typing import Literal

import numpy as np

from pgl_hin.base.checkpoints import Checkpoints, starting_point
from pgl_hin.core.distributed import world
from pgl_hin.core.errors import BadInputError, unknown
from pgl_hin.core.settings import PathText, settings
from pgl_hin.core.storage import FORMAT_VERSION, JsonObject
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.metapath import paths_to_each_type
from pgl_hin.training.settings import Training

FILLED = "filled"
"""The name of the feature."""
Source = Literal["metapath2vec", "ernie"]


@settings
class Filling:
    """The settings for vectors that another model makes, and the code that adds them."""

    _: KW_ONLY
    fill_features: Literal["auto", "none"] | Source | dict[str, Source] = "auto"
    """For types without features, or as `{type: which}`. `auto` is their place in the graph."""
    meta_path: str | list[str] = "auto"
    """For metapath2vec vectors. `auto` goes from the labelled type to each other type and back."""
    ernie_name: PathText = "ernie-3.0-nano-zh"
    """The backbone for those ERNIE vectors."""

    def _types_to_fill(self, graph: HeteroGraph, source: Source) -> list[str]:
        if isinstance(self.fill_features, dict):
            for node_type in self.fill_features.keys() - graph.nodes.keys():
                raise unknown("node type", node_type, graph.nodes, "fill_features")
            return [t for t, wanted in self.fill_features.items() if wanted == source]
        bare = [t for t, nodes in graph.nodes.items() if not nodes.features.keys() - {FILLED}]
        if source == "ernie":
            bare = [t for t in bare if "text" in graph.nodes[t].strings] or bare
        if self.fill_features == "auto":
            # A meta-path asks for metapath2vec, if no type has features.
            asked_for = source == "metapath2vec" and self.meta_path != "auto"
            return bare if asked_for and len(bare) == len(graph.nodes) else []
        return bare if self.fill_features == source else []

    def fill(
        self,
        graph: HeteroGraph,
        target: str,
        training: Training,
        checkpoints: Checkpoints | None,
        run: JsonObject,
    ) -> None:
        self._fill_from_text(graph, FORMAT_VERSION)
        if not (types := self._types_to_fill(graph, "metapath2vec")):
            return
        from pgl_hin.models.skipgram.walk_models import MetaPath2Vec

        # Racing threads would not give a resumed run the same vectors, so they are kept.
        kept = checkpoints and checkpoints.inner()
        vectors = [
            np.zeros((graph.num_nodes(t), MetaPath2Vec.embed_size), np.float32) for t in types
        ]
        if not starting_point(kept, run, vectors):
            # Not metapath2vec's own `auto`, which would read validation and test labels.
            paths = (
                paths_to_each_type(graph, target) if self.meta_path == "auto" else self.meta_path
            )
            model = MetaPath2Vec(
                paths,
                device="cpu" if training.device == "cpu" else "auto",
                seed=training.seed,
                threads=training.threads,
                verbose=training.verbose,
            )
            learnt = model.fit(graph).embeddings_
            vectors = [learnt.get(t, zeros) for t, zeros in zip(types, vectors, strict=True)]
            vectors = list(map(np.ascontiguousarray, vectors))
            if kept and world().leads:
                kept.save(run, vectors, 1)
        for node_type, matrix in zip(types, vectors, strict=True):
            _set(graph, node_type, matrix)

    def _fill_from_text(self, graph: HeteroGraph, version: int) -> None:
        if not (types := self._types_to_fill(graph, "ernie")):
            return
        from pgl_hin.nn import TextEncoder
        from pgl_hin.nn.pretrained import load_backbone

        encoder = TextEncoder(*load_backbone(self.ernie_name, version=version))
        for node_type in types:
            if "text" not in graph.nodes[node_type].strings:
                raise BadInputError(
                    f"fill_features: no {node_type} has text. Name its text column."
                )
            texts = graph.text(node_type)
            own = encoder.embed(texts[world().share(len(texts))].tolist())
            _set(graph, node_type, world().join(own))

    def refill(self, graph: HeteroGraph, old: HeteroGraph, version: int) -> None:
        """Known nodes keep their metapath2vec vectors, and a new one takes its neighbours' mean.

        Texts are read as in the format `version` that the model was trained with.
        """
        self._fill_from_text(graph, version)
        if not (types := [t for t in self._types_to_fill(old, "metapath2vec") if t in graph.nodes]):
            return
        vectors = carried_over({t: old.features(t, FILLED) for t in types}, old, graph)
        for node_type, matrix in vectors.items():
            _set(graph, node_type, matrix)


def carried_over(
    vectors: Mapping[str, np.ndarray], old: HeteroGraph, graph: HeteroGraph
) -> dict[str, np.ndarray]:
    """Move vectors from `old` to `graph`. A new node takes the mean of its known neighbours."""
    rows = {t: old.nodes[t].rows_of(graph.nodes[t]) for t in vectors if t in graph.nodes}
    if not rows:
        return {}
    known = graph.by_index({t: found >= 0 for t, found in rows.items()})
    moved = np.zeros((len(known), next(iter(vectors.values())).shape[1]), np.float32)
    for node_type, found in rows.items():
        moved[graph.span(node_type)][found >= 0] = vectors[node_type][found[found >= 0]]
    links = graph.square_matrix(weighted=False)
    links = (links + links.T)[~known].astype(np.float32)
    moved[~known] = links @ moved / np.maximum(links @ known, 1)[:, None]
    return graph.by_type(moved, rows)


def _set(graph: HeteroGraph, node_type: str, vectors: np.ndarray) -> None:
    nodes = graph.nodes[node_type]
    graph.nodes[node_type] = replace(nodes, features=nodes.features | {FILLED: vectors})


def without_filled(graph: HeteroGraph) -> HeteroGraph:
    nodes = {
        node_type: replace(each, features={k: v for k, v in each.features.items() if k != FILLED})
        for node_type, each in graph.nodes.items()
    }
    return HeteroGraph(nodes, graph.relations)
