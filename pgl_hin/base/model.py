"""What every model offers: settings, `fit`, and a run folder."""

import json
from collections.abc import Mapping
from dataclasses import KW_ONLY
from pathlib import Path
from typing import ClassVar

import numpy as np
from typing_extensions import Self

from pgl_hin.base.checkpoints import Checkpoints
from pgl_hin.base.identity import identity_of
from pgl_hin.base.removed import Removed
from pgl_hin.base.run_folder import DESCRIPTION, METRICS, RunFiles, StoredModel
from pgl_hin.core import mapped, storage
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.log import report
from pgl_hin.core.settings import Seed, Threads, build, settings, values_of
from pgl_hin.core.storage import JsonObject
from pgl_hin.graph import GraphLike, HeteroGraph, as_graph, store


@settings
class Model:
    """The base of every model: validated keywords, `fit`, and saving to a run folder.

    `fit` sets `graph_` and the results, whose names end in an underscore. A subclass lists them in
    `saved_arrays`, `saved_tables` and `saved_values`, and they are then saved and loaded for it.

    Parameters
    ----------
    seed : int
        Seeds everything that is random in training.
    threads : int, optional
        By default, one per core. Only 1 is reproducible to the bit.

    Examples
    --------
    >>> import tempfile, pgl_hin as hin
    >>> graph = hin.HeteroGraph.from_edges({("user", "item"): (["ann", "bo"], ["tea", "tea"])})
    >>> folder = tempfile.TemporaryDirectory()
    >>> hin.PathSim("user-item-user").fit(graph).save(folder.name)
    >>> hin.load(folder.name).answered_types()
    ['user']
    """

    name: ClassVar[str]
    """What a config's `model.name` and a run folder call this model."""
    needs_graph: ClassVar[bool] = True
    """False for a model that can make its graph from other input, such as a corpus."""
    saved_arrays: ClassVar[tuple[str, ...]] = ()
    """Results that map a node type to an array with a row per node."""
    saved_tables: ClassVar[tuple[str, ...]] = ()
    """Results that are one array each."""
    saved_values: ClassVar[tuple[str, ...]] = ()
    """Results that are stored as JSON."""
    results_wanted = True
    """`train` clears this on all ranks but the first, which lets `fit` leave out large results."""

    _: KW_ONLY
    seed: Seed = 0
    """In YAML, the top-level `seed` by default."""
    threads: Threads = None
    """By default, one per core. Only 1 is reproducible to the bit."""

    @property
    def graph_(self) -> HeteroGraph:
        """The graph that the results are for."""
        return self._graph_of_results

    @graph_.setter
    def graph_(self, graph: HeteroGraph) -> None:
        # Every `fit` and `applied_to` comes by here, and outdates the earlier config and scores.
        self._graph_of_results = graph
        self.run_files_ = RunFiles()

    def fit(self, graph: GraphLike, checkpoints: Checkpoints | None = None) -> Self:
        """Train on a graph, in place of any earlier training.

        Parameters
        ----------
        graph : HeteroGraph, PGL graph or NetworkX graph
            It is not changed.
        checkpoints : Checkpoints, optional
            Where a long training keeps its state, so that it can be resumed.

        Returns
        -------
        Model
            The model itself.

        Examples
        --------
        >>> import pgl_hin as hin
        >>> g = hin.HeteroGraph.from_edges({("user", "item"): (["ann", "ann", "bo"], [7, 8, 7])})
        >>> hin.PathSim("user-item-user").fit(g).most_similar(["ann"], k=1)[0].tolist()
        [['bo']]
        """
        raise NotImplementedError

    def applied_to(self, graph: GraphLike) -> Self:
        """Compute the results for an updated graph, without training again.

        Only a model that has learned weights, rather than a vector for each node, can do this.

        Parameters
        ----------
        graph : HeteroGraph, PGL graph or NetworkX graph
            It has the same kinds of nodes and data as the training graph.

        Returns
        -------
        Model
            A copy with the new results. This model keeps its own.

        Examples
        --------
        >>> import pgl_hin as hin
        >>> g = hin.HeteroGraph.from_edges({("user", "item"): ([1, 2, 3, 4], [7, 7, 8, 8])})
        >>> model = hin.GNetMine().fit(g, labels={"user": {1: "cook", 3: "joiner"}})
        >>> newer = hin.HeteroGraph.from_edges({("user", "item"): ([1, 3, 5], [7, 8, 8])})
        >>> model.applied_to(newer).labels_["user"].tolist()
        ['cook', 'joiner', 'joiner']
        """
        raise BadInputError(f"{self.name} only knows the graph that it trained on. Train it again.")

    def updated(self, graph: GraphLike) -> Self:
        """Follow a changed graph in this model's cheapest sound way, as `pgl_hin.update` does.

        By default that is `applied_to` where a model has it, and otherwise `retrained`.

        Parameters
        ----------
        graph : HeteroGraph, PGL graph or NetworkX graph
            The whole graph as it is now. It may have gained and lost nodes and edges.

        Returns
        -------
        Model
            A new model with the same settings. It holds nothing of a node that `graph` lacks.

        Examples
        --------
        >>> import pgl_hin as hin
        >>> g = hin.HeteroGraph.from_edges({("user", "item"): (["ann", "bo"], [7, 7])})
        >>> newer = hin.HeteroGraph.from_edges({("user", "item"): (["bo", "cy"], [7, 7])})
        >>> hin.PathSim("user-item-user").fit(g).updated(newer).graph_.ids("user").tolist()
        ['bo', 'cy']
        """
        if type(self).applied_to is Model.applied_to:
            return self.retrained(graph)
        model = self.applied_to(graph)
        # `applied_to` may have fixed what training chose, which `retrained` must choose anew.
        vars(model).update(values_of(self))
        model._forget_absent()
        return model

    def retrained(self, graph: GraphLike) -> Self:
        """Train a new model with the same settings, from nothing, on a changed graph."""
        self.require_trained()
        report(f"Training {self.name} afresh")
        graph = as_graph(graph)
        return self._untrained(graph).fit(graph)

    def _untrained(self, graph: HeteroGraph, **changed: object) -> Self:
        """A model like this one, to be fitted on `graph`. Overrides pass on `changed` settings."""
        return build(type(self), self.settings() | changed, "model")

    def _forget_absent(self) -> None:
        """Drop the words and values that `applied_to` carried over, and that `graph_` lacks."""

    def _keep_out(self, removed: Removed) -> None:
        """Tell a model that finds nodes outside its graph, as in a corpus, which to pass over."""

    def _begin(self, graph: GraphLike) -> HeteroGraph:
        """Take the graph and drop earlier results, so that a failed `fit` leaves no mixture."""
        for result in self.saved_arrays:
            vars(self).pop(result, None)
        self.graph_ = as_graph(graph).copy()
        return self.graph_

    def require_trained(self) -> None:
        if not all(hasattr(self, result) for result in ("graph_", *self.saved_arrays)):
            raise BadInputError(f"This {type(self).__name__} is not trained. Call fit first.")

    def answered_types(self) -> list[str]:
        """The node types that can be asked about, the likeliest first.

        Returns
        -------
        list of str
            The names of those types.

        Examples
        --------
        >>> import pgl_hin as hin
        >>> g = hin.HeteroGraph.from_edges({("user", "item"): (["ann", "ann", "bo"], [7, 8, 7])})
        >>> model = hin.PathSim("user-item-user").fit(g)
        >>> model.answered_types()
        ['user']
        """
        self.require_trained()
        return list(getattr(self, self.saved_arrays[0]))

    def labels_seen(self, node_type: str) -> list[int]:
        """The rows whose labels influenced an unsupervised model. Scoring leaves them out.

        Parameters
        ----------
        node_type : str
            The type of the nodes.

        Returns
        -------
        list of int
            It is empty unless labels served as seeds or chose the meta-path.

        Examples
        --------
        >>> import pgl_hin as hin
        >>> g = hin.HeteroGraph.from_edges({("user", "item"): (["ann", "ann", "bo"], [7, 8, 7])})
        >>> model = hin.PathSim("user-item-user").fit(g)
        >>> model.labels_seen("user")
        []
        """
        return []

    def settings(self) -> JsonObject:
        """The constructor's keywords, as plain values.

        Returns
        -------
        dict
            Every keyword, including those that were left at their default.

        Examples
        --------
        >>> import pgl_hin as hin
        >>> hin.NetMF(embed_size=16).settings()["embed_size"]
        16
        """
        return values_of(self)

    def identity(self, graph: HeteroGraph) -> JsonObject:
        """All that the result of training on `graph` depends on, to compare runs and ranks by.

        Parameters
        ----------
        graph : HeteroGraph
            The training graph.

        Returns
        -------
        dict
            The model's name, its settings, and checksums of the graph and of the files it reads.

        Examples
        --------
        >>> import pgl_hin as hin
        >>> g = hin.HeteroGraph.from_edges({("user", "item"): (["ann", "ann", "bo"], [7, 8, 7])})
        >>> hin.NetMF(threads=1).identity(g) == hin.NetMF(threads=2).identity(g)
        True
        """
        return identity_of(self.name, self.settings(), graph)

    @property
    def metrics_(self) -> JsonObject:
        """The contents of `metrics.json`, for a model that `train` or `Auto` made; else empty."""
        self.require_trained()
        with self.run_files_.damage_reported():
            return json.loads(bytes(self.run_files_.contents.get(METRICS, b"{}")))

    @property
    def leaderboard_(self) -> list[JsonObject]:
        """For a model that `Auto` chose, how all that it tried did. Otherwise it is empty."""
        return list(self.metrics_.get("leaderboard", ()))

    def training_summary(self) -> JsonObject:
        """Figures about the finished training, for `metrics.json`.

        Returns
        -------
        dict
            Values that JSON can hold. It is empty for a model that has nothing to report.

        Examples
        --------
        >>> import pgl_hin as hin
        >>> g = hin.HeteroGraph.from_edges({("user", "item"): (["ann", "ann", "bo"], [7, 8, 7])})
        >>> model = hin.PathSim("user-item-user").fit(g)
        >>> model.training_summary()
        {'unreached': {'user': 0}}
        """
        return {}

    def save(self, path: storage.PathLike, files: Mapping[str, bytes] | None = None) -> None:
        """Write a run folder with the graph and the results. It changes all at once or not at all.

        A model that came from `load` or `train` takes its config, metrics and test edges along,
        unless it has since been fitted again or applied to another graph.

        Parameters
        ----------
        path : str or Path
            The folder. An earlier model in it is replaced, and your own files are left alone.
        files : mapping of str to bytes, optional
            More files to keep with the model, by name.

        Examples
        --------
        >>> import tempfile, pgl_hin as hin
        >>> g = hin.HeteroGraph.from_edges({("user", "item"): (["ann", "ann", "bo"], [7, 8, 7])})
        >>> model = hin.PathSim("user-item-user").fit(g)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     model.save(folder)
        ...     print(hin.load(folder).name)
        pathsim
        """
        self.require_trained()
        files = self.run_files_.saved_with(files or {}, path, self.graph_)
        with storage.writing(path, "model", files) as folder:
            store.write_graph(folder, self.graph_.nodes, self.graph_.relations)
            node_types = self.answered_types()
            for result in self.saved_arrays:
                for number, node_type in enumerate(node_types):
                    mapped.save(folder / f"{result}{number}.npy", getattr(self, result)[node_type])
            for result in self.saved_tables:
                np.save(folder / f"{result}.npy", getattr(self, result))
            described = {
                "name": self.name,
                "settings": self.settings(),
                "node_types": node_types,
                "results": {result: getattr(self, result) for result in self.saved_values},
            }
            storage.write_json(folder / DESCRIPTION, described)
            self._write_more(folder)
        self.run_files_ = RunFiles(files, folder.absolute())

    @classmethod
    def load(cls, path: storage.PathLike) -> Self:
        """Open a run folder of this very model. `pgl_hin.load` opens that of any model.

        Parameters
        ----------
        path : str or Path
            A folder that `train` or `save` wrote.

        Returns
        -------
        Model
            The trained model, with its arrays memory-mapped.

        Examples
        --------
        >>> import pgl_hin as hin
        >>> model = hin.MetaPath2Vec.load("output/demo")  # doctest: +SKIP
        """
        return storage.read(path, lambda contents: cls.from_stored(StoredModel.read(contents)))

    @classmethod
    def from_stored(cls, stored: StoredModel) -> Self:
        if stored.name != cls.name:
            raise BadInputError(
                f"{stored.folder.parent} holds a {stored.name} model, not {cls.name}. "
                "Use that model."
            )
        if stored.version < storage.FORMAT_VERSION:
            cls._migrate(stored)
        model = build(cls, stored.settings, str(stored.folder))
        model.graph_ = stored.graph
        results = stored.results
        for name in cls.saved_arrays:
            setattr(model, name, results[name] if name in results else stored.arrays(name))
        for name in cls.saved_tables:
            setattr(model, name, results[name] if name in results else stored.table(name))
        for name in cls.saved_values:
            setattr(model, name, results[name])
        model._read_more(stored.folder)
        if stored.version < storage.FORMAT_VERSION:
            model._finish_migration(stored)
        model.run_files_ = stored.files
        return model

    @classmethod
    def _migrate(cls, stored: StoredModel) -> None:
        """Edit the `settings` and `results` of an older format, before the model is built."""

    def _finish_migration(self, stored: StoredModel) -> None:
        """Complete a model of an older format, once all that it stored has been read."""

    def _write_more(self, folder: Path) -> None:
        """Store whatever the `saved_*` lists cannot name."""

    def _read_more(self, folder: Path) -> None:
        """The counterpart of `_write_more`."""
