"""What the skip-gram family shares: settings, the course of `fit`, and the results."""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import numpy as np
from pydantic import Field
from typing_extensions import Self

from pgl_hin.base import Embedding
from pgl_hin.base.checkpoints import Checkpoints
from pgl_hin.base.scores import Factors, Scores
from pgl_hin.core.distributed import world
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.settings import Count, Device, Positive, Share, settings
from pgl_hin.graph import HeteroGraph, as_graph

if TYPE_CHECKING:
    from pgl_hin.core.compiled.pairs import Sampling
    from pgl_hin.models.skipgram.kernel import Tree
    from pgl_hin.models.skipgram.trainer import Tables, Training
    from pgl_hin.sampling.corpus import Corpus

NOISE_POWER = 0.75
_REGRESSION_NODES = 10_000


@settings
class SkipGram(Embedding):
    """For a node v, a node c that it predicts, and negatives u drawn by count^0.75, maximises

        log sigmoid(in_v . out_c) + sum_u log sigmoid(-in_v . out_u).

    `embeddings_` is `in + out`, which classifies and clusters better than either table. The other
    results are `context_` (`out`), `visits_` (occurrences in the corpus) and `loss_` (the mean
    loss per pair at up to 100 points of the run).
    """

    saved_arrays: ClassVar[tuple[str, ...]] = (*Embedding.saved_arrays, "context_", "visits_")
    saved_values: ClassVar[tuple[str, ...]] = ("loss_",)

    _: KW_ONLY
    embed_size: Count = 128
    """The width of the vectors."""
    neg_num: Annotated[int, Field(ge=1, le=1000)] = 5
    """Negatives per pair."""
    epochs: Count = 1
    """Passes over the corpus. Walks and edges are drawn anew for each."""
    lr: Positive = 0.025
    """The first SGD rate; it falls linearly over the whole run."""
    device: Device = "auto"
    """In YAML, the top-level `device` by default."""
    verbose: bool = True
    """Show progress and unreached nodes on standard error."""

    def corpus(self, graph: HeteroGraph) -> "Corpus":
        raise NotImplementedError

    def _pairing(self, graph: HeteroGraph, visits: np.ndarray, noise: np.ndarray) -> "Sampling":
        raise NotImplementedError

    def _tree(self, visits: np.ndarray) -> "Tree | None":
        return None

    def fit(self, graph: Any, checkpoints: Checkpoints | None = None) -> Self:
        """Train on a `HeteroGraph`, a PGL graph or a NetworkX graph."""
        graph = as_graph(graph).copy()
        if world().size > 1:
            world().require_same(self.identity(graph))
        training, run = self._prepare(graph), {}
        if checkpoints:
            run = self.identity(training.corpus.graph) | {
                "corpus": zlib.crc32(training.visits.data)
            }
        self.loss_ = training.run(self.device, self.verbose and world().leads, checkpoints, run)
        self.graph_ = training.corpus.graph
        self._collect(training)
        self._report_unreached(self.verbose)
        return self

    def pairs(self, graph: Any, batch_size: int = 4096) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """This model's training pairs, for `pgl_hin.nn.SkipGramLayer` or a model of your own.

        A batch is the node indices that predict, and for each its true target and then negatives.
        Under fleet, each rank gets its share.
        """
        from pgl_hin.models.skipgram.batches import pair_batches

        corpus = self.corpus(as_graph(graph))
        visits = corpus.visits(total := corpus.num_walks * self.epochs)
        sampling = self._pairing(corpus.graph, visits, visits**NOISE_POWER)
        return pair_batches(corpus, total, sampling, batch_size)

    def _prepare(self, graph: HeteroGraph) -> "Training":
        from pgl_hin.models.skipgram.trainer import Training, check_room

        corpus = self.corpus(graph)
        graph, total = corpus.graph, corpus.num_walks * self.epochs
        check_room(sum(map(graph.num_nodes, corpus.node_types)), self.embed_size, 2)
        visits = corpus.visits(total, self.verbose)
        if np.count_nonzero(visits) < 2:
            raise BadInputError(
                "No walk has two nodes, so there is nothing to train on. "
                "Check walk_len, skip_types and the direction of the edges."
            )
        sampling = self._pairing(graph, visits, visits**NOISE_POWER)
        tables = self._new_tables(corpus, visits, np.random.default_rng(self.seed))
        return Training(corpus, total, tables, visits, sampling, self.lr, self._tree(visits))

    def _new_tables(self, corpus: "Corpus", visits: np.ndarray, random: Any) -> list["Tables"]:
        return [node_tables(corpus, visits, random, self.embed_size)]

    def _collect(self, training: "Training") -> None:
        """Turn the tables into results, in place: a copy might not fit."""
        tables = training.tables[0]
        self._collect_counts(training)
        self.context_ = self._by_type(tables.outputs[:, : tables.width], training)
        self.embeddings_ = self._by_type(tables.inputs[:, : tables.width], training)
        for node_type, vectors in self.embeddings_.items():
            if training.tree is None:
                self.context_[node_type][~self.reached_[node_type]] = 0
                vectors += self.context_[node_type]
            vectors[~self.reached_[node_type]] = 0

    def _collect_counts(self, training: "Training") -> None:
        self.reached_ = self._by_type(training.trained, training)
        self.visits_ = self._by_type(training.visits, training)

    def _by_type(self, array: np.ndarray, training: "Training") -> dict[str, np.ndarray]:
        return self.graph_.by_type(array, training.corpus.node_types)

    def link_scores(self, relation: tuple[str, ...]) -> Scores:
        """`in . out` is pointwise mutual information, so the negatives' prior is added back."""
        src, dst = relation[0], relation[-1]
        for node_type in (src, dst):
            self.vectors(node_type)
        queries, prior = self._queries(src, dst), self._log_prior(dst)
        return Factors(queries, self.context_[dst], self.reached_[dst], bias=prior)

    def _inputs(self, node_type: str, rows: np.ndarray) -> np.ndarray:
        own = self.embeddings_[node_type][rows, : self.embed_size]
        return np.asarray(own - self.context_[node_type][rows])

    def _queries(self, src: str, dst: str) -> Callable[[np.ndarray], np.ndarray]:
        return partial(self._inputs, src)

    def _log_prior(self, node_type: str) -> np.ndarray:
        return NOISE_POWER * np.log(np.maximum(self.visits_[node_type], 1), dtype=np.float32)

    def training_summary(self) -> dict[str, Any]:
        tokens = sum(int(visits.sum()) for visits in self.visits_.values())
        loss = {"loss": float(np.mean(self.loss_[-5:]))} if self.loss_ else {}
        return loss | {"tokens": tokens} | super().training_summary()


def node_tables(
    corpus: "Corpus", visits: np.ndarray, random: Any, width: int, single: bool = False
) -> "Tables":
    """Tables with a row per node index, random where the corpus visits."""
    from pgl_hin.models.skipgram.trainer import Tables

    spans = [corpus.graph.span(node_type) for node_type in corpus.node_types]
    tables = Tables.zeros(len(visits), width, spans, single)
    tables.randomise(np.flatnonzero(visits), random)
    return tables


def noise_table(
    graph: HeteroGraph, weights: np.ndarray, typed: bool
) -> tuple[np.ndarray, np.ndarray]:
    """`Sampling.noise` and `Sampling.pools`: one pool of all nodes, or one per type."""
    from pgl_hin.sampling.alias import alias_table

    pools = np.array([*graph.offsets.values(), len(weights)] if typed else [0, len(weights)])
    return alias_table(pools, weights), pools


@settings
class WindowSkipGram(SkipGram):
    """Skip-gram in which a node predicts those near it in a walk."""

    _: KW_ONLY
    win_size: Annotated[int, Field(ge=1, le=1000)] = 7
    """The window's radius is drawn from 1 to this."""
    subsample: Share = 0.0
    """Thin out nodes that make up more than this share of the corpus, as word2vec does."""
    typed_negatives: bool = False
    """Draw negatives from the type of the predicted node (metapath2vec++)."""
    hierarchical_softmax: bool = False
    """Predict along a Huffman tree, without negatives. `embeddings_` is then the input table."""

    def _keep(self, visits: np.ndarray, total: float) -> np.ndarray:
        rarity = self.subsample * total / np.maximum(visits, 1)
        return np.asarray(np.minimum(np.sqrt(rarity) + rarity, 1), np.float32)

    def _pairing(self, graph: HeteroGraph, visits: np.ndarray, noise: np.ndarray) -> "Sampling":
        from pgl_hin.core.compiled.pairs import Sampling

        keep = self._keep(visits, visits.sum()) if self.subsample else np.empty(0, np.float32)
        table = noise_table(graph, noise, self.typed_negatives)
        return Sampling(self.win_size, False, self.neg_num, keep, *table)

    def __post_init__(self) -> None:
        if self.hierarchical_softmax and self.typed_negatives:
            raise ValueError("hierarchical_softmax draws no negatives; leave out typed_negatives")

    def _tree(self, visits: np.ndarray) -> "Tree | None":
        from pgl_hin.models.skipgram.huffman import huffman_tree

        return huffman_tree(visits) if self.hierarchical_softmax else None

    def _log_prior(self, node_type: str) -> np.ndarray:
        prior = super()._log_prior(node_type)
        if self.subsample:  # the corpus understated frequent nodes by their chance of being kept
            total = sum(visits.sum() for visits in self.visits_.values())
            prior -= np.log(self._keep(self.visits_[node_type], total))
        return prior

    def _queries(self, src: str, dst: str) -> Callable[[np.ndarray], np.ndarray]:
        """Windows are symmetric, so `out_u . in_i` is a second estimate of `in_u . out_i`.

        Their mean ranks better than either. With `in_i` regressed on `out_i`, it is still one
        dot product of the same width.
        """
        sample = np.flatnonzero(self.reached_[dst])
        sample = sample[:: 1 + len(sample) // _REGRESSION_NODES]
        outputs = self.context_[dst][sample].astype(np.float64)
        gram = outputs.T @ outputs
        gram += np.eye(len(gram)) * (1e-6 * np.trace(gram) / len(gram) + 1e-12)
        to_inputs = np.linalg.solve(gram, outputs.T @ self._inputs(dst, sample)).astype(np.float32)
        return lambda rows: (self._inputs(src, rows) + self.context_[src][rows] @ to_inputs.T) / 2

    def link_scores(self, relation: tuple[str, ...]) -> Scores:
        return (
            _PathScores(self, relation[0], relation[-1])
            if self.hierarchical_softmax
            else super().link_scores(relation)
        )


class _PathScores:
    """Hierarchical softmax gives log P(dst | src) itself: a sum along the path to each leaf."""

    def __init__(self, model: WindowSkipGram, src: str, dst: str) -> None:
        from pgl_hin.models.skipgram.huffman import huffman_tree, paths

        self._inputs, graph = model.vectors(src), model.graph_
        model.vectors(dst)
        tree = huffman_tree(graph.by_index(model.visits_))
        steps = paths(tree, np.arange(graph.num_nodes())[graph.span(dst)])
        used = np.unique(steps.indices)
        signs = (2 * (used & 1) - 1).astype(np.float32)
        self._inner = graph.by_index(model.context_)[used >> 1] * signs[:, None]
        self._steps, self.eligible = steps[:, used], model.reached_[dst]

    def block(self, rows: np.ndarray) -> np.ndarray:
        surprise = np.logaddexp(0, -(self._inner @ self._inputs[rows].T))
        return np.where(self.eligible, -(self._steps @ surprise).T, np.float32(-np.inf))
