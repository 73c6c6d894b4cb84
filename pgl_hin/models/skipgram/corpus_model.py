"""Skip-gram on walks from a file."""

import copy
from dataclasses import KW_ONLY
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from typing_extensions import Self

from pgl_hin.base.checkpoints import Checkpoints
from pgl_hin.base.removed import Removed
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.log import report
from pgl_hin.core.settings import PathText, including, settings
from pgl_hin.graph import GraphLike, HeteroGraph, as_graph
from pgl_hin.graph.node_data import columns_of
from pgl_hin.graph.nodes import scattered
from pgl_hin.models.skipgram.base import SkipGram
from pgl_hin.models.skipgram.settings import Windows

if TYPE_CHECKING:
    from pgl_hin.sampling.corpus import Corpus


@settings
@including(Windows)
class CorpusSkipGram(SkipGram):
    """Trains on a text file with a walk per line, such as `pgl-hin walk` writes.

    With a graph, tokens must name its nodes. Without one, the tokens become the nodes.

    Parameters
    ----------
    path : str or Path
        The corpus: a file, a folder or a glob.
    typed : bool, optional
        Whether tokens are `type:id`. By default, they are if the graph has several types.
    embed_size : int
        The width of the vectors.
    **keywords
        The other settings, which the config reference lists.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = Path(folder, "sessions.txt").write_text("tea cup\\nsaw nail\\n")
    ...     model = CorpusSkipGram(folder, embed_size=8, verbose=False).fit()
    >>> model.graph_.ids("node").tolist()
    ['tea', 'cup', 'saw', 'nail']
    """

    name: ClassVar[str] = "corpus"
    needs_graph: ClassVar[bool] = False
    _removed = Removed()

    path: PathText
    """The corpus: a file, folder or glob."""
    _: KW_ONLY
    typed: bool | None = None
    """Whether tokens are `type:id`. By default, only if the graph has several types."""
    encoding: str = "utf-8"
    """The encoding of the corpus."""

    def fit(self, graph: GraphLike | None = None, checkpoints: Checkpoints | None = None) -> Self:
        """Learn a vector for each token. Unlike in `SkipGram.fit`, the graph may be left out."""
        return super().fit(HeteroGraph({}, {}) if graph is None else graph, checkpoints)

    def corpus(self, graph: HeteroGraph) -> "Corpus":
        from pgl_hin.io.corpus import read_corpus
        from pgl_hin.sampling.corpus import Recorded

        typed = len(graph.nodes) > 1 if self.typed is None else self.typed
        admitted = self._removed.kept_out_of if self._removed else None
        walks = read_corpus(Path(self.path), graph, typed, self.encoding, admitted)
        return Recorded(*walks, self.seed, self.threads)

    def updated(self, graph: GraphLike) -> Self:
        """Train on the corpus again. If that has been deleted, nodes can still be taken out."""
        from pgl_hin.io.sources import files_of

        try:
            files_of(self.path)
        except BadInputError:
            if self.objective().hierarchical_softmax:
                raise
            report(f"{self.path} is gone, so the vectors stay as they are.")
            return self._moved_to(as_graph(graph))
        return self.retrained(graph)

    def retrained(self, graph: GraphLike) -> Self:
        graph = as_graph(graph)
        is_bare = not graph.relations and not any(map(columns_of, graph.nodes.values()))
        # Where the tokens were all that made the nodes, they do so again.
        model = self._untrained(
            graph, typed=len(graph.nodes) > 1 if self.typed is None else self.typed
        )
        model._keep_out(self._removed)
        report(f"Training {self.name} afresh")
        return model.fit(None if is_bare else graph)

    def _keep_out(self, removed: Removed) -> None:
        self._removed = removed

    def _moved_to(self, graph: HeteroGraph) -> Self:
        """The same vectors at the rows of another graph. A new node has none."""
        model = copy.copy(self)
        model.graph_ = graph.copy()
        rows = {t: self.graph_.nodes[t].rows_of(graph.nodes[t]) for t in self.answered_types()}
        for result in self.saved_arrays:
            old, moved = getattr(self, result), {}
            for node_type, found in rows.items():
                known = np.flatnonzero(found >= 0)
                moved[node_type] = scattered(old[node_type][found[known]], known, len(found))
            setattr(model, result, moved)
        return model
