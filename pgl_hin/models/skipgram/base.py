"""What the skip-gram family shares: its keywords, the course of `fit`, and the results."""

import zlib
from collections.abc import Iterator
from dataclasses import KW_ONLY
from typing import TYPE_CHECKING, Annotated, ClassVar, cast

import numpy as np
from pydantic import Field
from typing_extensions import Self

from pgl_hin.base import Embedding
from pgl_hin.base.checkpoints import Checkpoints
from pgl_hin.base.run_folder import StoredModel
from pgl_hin.base.scores import Scores
from pgl_hin.core import mapped
from pgl_hin.core.distributed import world
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.settings import Count, Device, Positive, group_of, keys_of, settings, values_of
from pgl_hin.core.storage import JsonObject
from pgl_hin.graph import GraphLike, HeteroGraph, as_graph
from pgl_hin.graph.digest import checksum
from pgl_hin.models.skipgram.alignment import Alignment, fit_rotations
from pgl_hin.models.skipgram.objective import Objective
from pgl_hin.models.skipgram.pace import FULL_RATE, began_at_full_rate, needed_pace
from pgl_hin.models.skipgram.settings import Windows
from pgl_hin.models.skipgram.vectors import Learnt
from pgl_hin.sampling.walks import Walking

# A model that is only loaded and queried must not wait for numba, so kernels are imported late.
if TYPE_CHECKING:
    from pgl_hin.models.skipgram.job import Job
    from pgl_hin.sampling.corpus import Corpus
    from pgl_hin.sampling.walkers import Walker

_KEPT_IN_A_WARM_START = ("embed_size", "typed_negatives", "neg_num", "hierarchical_softmax")


@settings
class SkipGram(Embedding):
    """The base of the family. A model chooses the corpus, and how its nodes are paired.

    For a node v, a node c that it predicts, and negatives u drawn by count^0.75, training maximises

        log sigmoid(in_v . out_c) + sum_u log sigmoid(-in_v . out_u).

    Attributes
    ----------
    embeddings_ : dict of str to ndarray
        For each node type, `in + out`, which classifies and clusters better than either table.
        Where the two tables disagree, as LINE's do on a two-sided graph, one is rotated first.
    context_ : dict of str to ndarray
        The output table.
    visits_ : dict of str to ndarray
        How often each node occurred in training.
    loss_ : list of float
        The mean loss per pair, at up to 100 points of the run.
    unsettled_ : float
        The share of the edges that updates have changed since the last pass over the whole graph.
    """

    saved_arrays: ClassVar[tuple[str, ...]] = (*Embedding.saved_arrays, "context_", "visits_")
    saved_values: ClassVar[tuple[str, ...]] = (
        "loss_",
        "rotated_",
        "knows_relations_",
        "unsettled_",
    )
    saved_tables: ClassVar[tuple[str, ...]] = ("rotations_",)

    _: KW_ONLY
    embed_size: Count = 128
    """The width of the vectors."""
    neg_num: Annotated[int, Field(ge=1, le=1000)] = 5
    """Negatives per pair."""
    epochs: Count | None = None
    """Passes, each with newly drawn walks or edges. By default 1, or more for a small corpus."""
    lr: Positive | None = None
    """The first SGD rate, which falls linearly. By default 0.025, or less for a long run."""
    device: Device = "auto"
    """In YAML, the top-level `device` by default."""
    replicated: Annotated[float, Field(ge=0, le=1)] | None = None
    """Under fleet, the share of nodes that every rank keeps: all up to 1 GB, else 1 in 1000."""
    verbose: bool = True
    """Show progress and unreached nodes on standard error."""

    def __post_init__(self) -> None:
        self.objective()  # This refuses keywords that contradict each other.

    def corpus(self, graph: HeteroGraph) -> "Corpus":
        """The sequences of nodes that this model trains on: by default, its walks.

        Parameters
        ----------
        graph : HeteroGraph
            The training graph.

        Returns
        -------
        Corpus
            It makes the sequences when they are asked for, and does not store them.
        """
        if not isinstance(self, Walking):
            raise NotImplementedError
        return self.walker(graph)

    def objective(self) -> Objective:
        """How the corpus becomes pairs: by default, through the keywords of `Windows`.

        Returns
        -------
        Objective
            The window, the negatives and the tables that training uses.
        """
        return Objective(self.neg_num, **values_of(group_of(self, Windows)))

    def fit(self, graph: GraphLike, checkpoints: Checkpoints | None = None) -> Self:
        """Learn a vector for each node.

        Parameters
        ----------
        graph : HeteroGraph, PGL graph or NetworkX graph
            The graph to train on. It is not changed.
        checkpoints : Checkpoints, optional
            Where to keep snapshots of the run, and whether to resume from one.

        Returns
        -------
        self

        Examples
        --------
        >>> from pgl_hin import DeepWalk
        >>> g = HeteroGraph.from_edges({("page", "page"): ([1, 2, 3], [2, 3, 1])})
        >>> DeepWalk(embed_size=16, verbose=False).fit(g).embeddings_["page"].shape
        (3, 16)
        """
        from pgl_hin.models.skipgram.sharding import require_disk
        from pgl_hin.models.skipgram.trainer import train

        graph = as_graph(graph).copy()
        identity = self.identity(graph) if checkpoints or world().size > 1 else {}
        world().require_same(identity)
        earlier = self._earlier_model()
        job = self._new_job(graph) if earlier is None else self._update_job(earlier, graph)
        if job.sharding:
            require_disk(job.tables[0], self.results_wanted)
        if checkpoints:
            if job.corpus.graph is not graph:  # A corpus or a warm start has brought more nodes.
                identity = self.identity(job.corpus.graph)
            identity |= {"corpus": zlib.crc32(job.visits.data)}
        if self.lr is None and began_at_full_rate(checkpoints):
            job.lr = identity["lr"] = FULL_RATE
        self.loss_ = train(job, self.device, self.verbose, checkpoints, identity)
        if job.sharding:
            job.tables[0] = job.sharding.assembled(job.tables[0], self.results_wanted)
            if not self.results_wanted:
                return self
        self._collect(job, earlier)
        self._report_unreached(self.verbose)
        return self

    def updated(self, graph: GraphLike) -> Self:
        """Go on from the present vectors, in the same space. Only a model that walks can do so."""
        from pgl_hin.models.skipgram import settling, warm_start
        from pgl_hin.models.skipgram.trainer import train

        if not isinstance(self, Walking) or self.objective().hierarchical_softmax:
            return self.retrained(graph)
        self.require_trained()
        graph, objective = as_graph(graph).copy(), self.objective()
        model = self._untrained(graph)
        walker = model._walker_after(self, graph)
        # Each update draws other walks.
        walker.seed = checksum(self.seed, graph.num_edges(), self.loss_)
        rows, changed, change = settling.differences(self.graph_, graph)
        settles = (unsettled := self.unsettled_ + change) >= settling.LEAST_CHANGE
        effort = settling.LOCAL_EFFORT if settles else 1
        rate = self.lr or FULL_RATE
        job = warm_start.local_job(
            self._learnt(), walker, rows, changed, objective, 1, rate, self.verbose, effort
        )
        # A node that has lost all its edges has no vector, as in a new training.
        job.trained &= graph.by_index({t: graph.degrees(t) > 0 for t in graph.nodes})
        model.loss_ = train(job, self.device, self.verbose, None, {}) if job.total else self.loss_
        if settles:
            job = settling.settling_job(
                job, walker, unsettled, objective, self.epochs, self.lr is None
            )
            model.loss_, unsettled = train(job, self.device, self.verbose, None, {}), 0.0
        model._collect(job, self)
        model.unsettled_, model.knows_relations_ = unsettled, self.knows_relations_
        model._forget_absent()
        return model

    def _walker_after(self, earlier: "SkipGram", graph: HeteroGraph) -> "Walker":
        """The walks of an `earlier` model on a later graph. A path that was chosen is kept."""
        if (choice := getattr(earlier, "choice_", None)) is None:
            return cast(Walking, self).walker(graph)
        self.choice_ = choice.moved(earlier.graph_, graph)
        return cast(Walking, self._untrained(graph, meta_path=choice.path)).walker(graph)

    def _untrained(self, graph: HeteroGraph, **changed: object) -> Self:
        if "warm_start_from" in keys_of(self):
            changed["warm_start_from"] = None  # That run would bring its own nodes along.
        return super()._untrained(graph, **changed)

    def pairs(
        self, graph: GraphLike, batch_size: int = 4096
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """This model's training pairs, for `pgl_hin.nn.SkipGramLayer` or a model of your own.

        Under fleet, each rank gets its share of them.

        Parameters
        ----------
        graph : HeteroGraph, PGL graph or NetworkX graph
            The graph to draw the pairs from.
        batch_size : int
            The most pairs in a batch.

        Returns
        -------
        iterator of (ndarray, ndarray)
            For each batch, the indices of the nodes that predict, and a row for each of them that
            holds its true target and then its negatives.

        Examples
        --------
        >>> from pgl_hin import DeepWalk
        >>> g = HeteroGraph.from_edges({("page", "page"): ([1, 2, 3], [2, 3, 1])})
        >>> nodes, targets = next(DeepWalk(neg_num=2).pairs(g, batch_size=10))
        >>> nodes.shape, targets.shape
        ((10,), (10, 3))
        """
        from pgl_hin.models.skipgram.batches import pair_batches

        corpus = self.corpus(as_graph(graph))
        total = corpus.num_walks * (self.epochs or corpus.enough_passes())
        sampling = self.objective().sampling(corpus.graph, corpus.visits(total))
        return pair_batches(corpus, total, sampling, batch_size)

    def link_scores(self, relation: tuple[str, ...]) -> Scores:
        src, dst = relation[0], relation[-1]
        for node_type in (src, dst):
            self.vectors(node_type)  # This says why, if the type has no vectors.
        name = relation[1] if len(relation) == 3 and self.knows_relations_ else None
        return self._learnt().link_scores(src, dst, name)

    def settings(self) -> JsonObject:
        keywords = super().settings()
        if isinstance(keywords.get("warm_start_from"), Embedding):
            keywords["warm_start_from"] = None  # A model in memory has no name to store.
        return keywords

    def training_summary(self) -> JsonObject:
        tokens = sum(int(visits.sum()) for visits in self.visits_.values())
        loss = {"loss": float(np.mean(self.loss_[-5:]))} if self.loss_ else {}
        return loss | {"tokens": tokens} | super().training_summary()

    def _earlier_model(self) -> Self | None:
        """The model to go on from. Only the models that include `WarmStart` can name one."""
        earlier = getattr(self, "warm_start_from", None)
        if earlier is None:
            return None
        if isinstance(earlier, str):
            earlier = self.load(earlier)
        earlier.require_trained()
        if earlier.name != self.name:
            raise BadInputError(
                f"warm_start_from holds a {earlier.name} model. Set model.name to that."
            )
        for key in _KEPT_IN_A_WARM_START:
            if (value := getattr(earlier, key)) != getattr(self, key):
                raise BadInputError(f"warm_start_from was trained with {key}={value}. Keep that.")
        return earlier

    def _new_job(self, graph: HeteroGraph) -> "Job":
        from pgl_hin.models.skipgram.job import new_job

        corpus, objective = self.corpus(graph), self.objective()
        rate = self.lr or FULL_RATE
        job = new_job(
            corpus, objective, self.embed_size, self.epochs, rate, self.verbose, self.replicated
        )
        pace = needed_pace(job) if self.lr is None else 1
        job.lr *= pace
        random = np.random.default_rng(self.seed)
        self._add_tables(job, random)
        job.randomise(random, pace)
        return job

    def _add_tables(self, job: "Job", random: np.random.Generator) -> None:
        """Give a new job any tables that learn beside those of the nodes."""

    def _update_job(self, earlier: Self, graph: HeteroGraph) -> "Job":
        from pgl_hin.models.skipgram.warm_start import update_job

        assert isinstance(self, Walking)
        return update_job(
            earlier._learnt(),
            graph,
            self.walker,
            self.objective(),
            self.epochs or 1,
            self.lr or FULL_RATE,
            self.verbose,
        )

    def _collect(self, job: "Job", earlier: Self | None) -> None:
        """Turn the tables into results. This happens in place, because a copy might not fit."""
        graph, tables = job.corpus.graph, job.tables[0]

        def by_type(array: np.ndarray) -> dict[str, np.ndarray]:
            return graph.by_type(array, job.corpus.node_types)

        self.graph_, self.reached_, self.visits_ = graph, by_type(job.trained), by_type(job.visits)
        self.embeddings_ = by_type(tables.inputs[:, : tables.width])
        self.context_ = by_type(tables.outputs[:, : tables.width])
        for node_type, reached in self.reached_.items():
            inputs, outputs = self.embeddings_[node_type], self.context_[node_type]
            for block in mapped.blocks(inputs, outputs):
                inputs[block][~reached[block]] = 0
                if job.tree is None:  # With a tree, the output rows belong to its inner nodes.
                    outputs[block][~reached[block]] = 0
        self.rotated_: dict[str, str] = {}
        self.rotations_: np.ndarray = np.empty(0, np.float32)
        if earlier is not None:
            self.rotated_, self.rotations_ = earlier.rotated_, earlier.rotations_
        elif self.objective().adds_tables and job.sampling.win_size == 1:
            # A wider window also pairs the nodes of one side, which keeps the tables in agreement.
            self.rotated_, self.rotations_ = fit_rotations(
                graph, self.embeddings_, self.context_, self.reached_
            )
        for node_type, alignment in self._alignments().items():
            alignment.add_outputs(self.embeddings_[node_type], self.context_[node_type])
        self.knows_relations_ = True
        self.unsettled_ = 0.0

    def _alignments(self) -> dict[str, Alignment]:
        if not self.objective().adds_tables:
            return {}
        alignments = dict.fromkeys(self.embeddings_, Alignment())
        for (node_type, table), matrix in zip(self.rotated_.items(), self.rotations_, strict=True):
            alignments[node_type] = Alignment(table, matrix)
        return alignments

    def _learnt(self) -> Learnt:
        return Learnt(
            self.graph_,
            self.objective(),
            self.embeddings_,
            self.context_,
            self.reached_,
            self.visits_,
            self._alignments(),
        )

    @classmethod
    def _migrate(cls, stored: StoredModel) -> None:
        # Format 1 added the tables as they were, and scored all relations of two types alike.
        stored.results |= {"rotated_": {}, "rotations_": np.empty(0, np.float32)}
        stored.results["knows_relations_"] = False
        stored.results["unsettled_"] = 0.0
