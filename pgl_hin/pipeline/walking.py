"""Writes the walks of a config as a text corpus."""

from pgl_hin.config import Run, default_folder
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.log import report
from pgl_hin.core.storage import PathLike
from pgl_hin.io.corpus import write_corpus
from pgl_hin.pipeline import experiment
from pgl_hin.sampling.walks import Walking


def write_walks(run: Run, path: PathLike | None = None) -> None:
    """Walk the training graph, into `path` or into `walks.txt` in the run folder."""
    if not isinstance(run.model, Walking):
        raise BadInputError(f"{run.model.name} does not walk. Choose another model.name.")
    graph, _ = experiment.training_graph(experiment.graph_of(run), run)
    walker = run.model.walker(graph)
    if not path:
        default_folder.mark(run.save_dir, run.source, run.folder_is_default)
        path = run.save_dir / "walks.txt"
    tokens = write_corpus(path, graph, walker.batches())
    report(f"Wrote {tokens:,} tokens of {walker.num_walks:,} walks to {path}")
