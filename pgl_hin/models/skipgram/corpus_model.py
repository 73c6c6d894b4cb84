"""Skip-gram on walks from a file."""

from dataclasses import KW_ONLY
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from typing_extensions import Self

from pgl_hin.base.checkpoints import Checkpoints
from pgl_hin.core.settings import PathText, including, settings
from pgl_hin.graph import GraphLike, HeteroGraph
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
        walks = read_corpus(Path(self.path), graph, typed, self.encoding)
        return Recorded(*walks, self.seed, self.threads)
