"""What `train`, `eval` and `sweep` share: reading the graph, splitting it, and scoring."""

import io
from collections.abc import Sequence

import pyarrow as pa

from pgl_hin.base import Model, Ranker
from pgl_hin.base.chooser import Chooser
from pgl_hin.base.removed import Removed
from pgl_hin.config.schema import Data, Run, Scoring
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.log import report
from pgl_hin.core.settings import values_of
from pgl_hin.core.storage import JsonObject
from pgl_hin.evaluation import evaluate, evaluate_links, hold_out
from pgl_hin.evaluation.splits import HeldOut
from pgl_hin.graph import HeteroGraph
from pgl_hin.io import read_graph


def graph_of(run: Data, verbose: bool = True) -> HeteroGraph:
    """The graph that a config names, without the nodes that were removed from its run folder."""
    graph = read_graph(**run.graph, verbose=verbose) if run.graph else HeteroGraph({}, {})
    return removed_from(run).kept_out_of(graph) if isinstance(run, Run) else graph


def removed_from(run: Run) -> Removed:
    """The nodes that updates took out of the run's folder, or out of the run it goes on from."""
    earlier = run.model.settings().get("warm_start_from")
    return Removed.of_folder(run.save_dir) | Removed.of_folder(earlier or run.save_dir)


def training_graph(graph: HeteroGraph, run: Run) -> tuple[HeteroGraph, HeldOut | None]:
    require_scorable(run)
    return split_graph(graph, run)


def require_scorable(run: Run) -> None:
    """Refuse test edges for a model that cannot be scored on them."""
    chooses_a_ranker = isinstance(run.model, Chooser) and run.model.settings().get("relation")
    if run.scoring.links and not (isinstance(run.model, Ranker) or chooses_a_ranker):
        raise BadInputError(f"{run.model.name} predicts no edges. Leave out eval.links.")
    if run.scoring.links and not run.model.needs_graph:
        raise BadInputError("eval.links cannot take edges out of a corpus. Score it with `eval`.")


def split_graph(graph: HeteroGraph, run: Data) -> tuple[HeteroGraph, HeldOut | None]:
    if (split := run.scoring.link_split(run.graph.get("encoding"))) is None:
        return graph, None
    graph, held = hold_out(graph, seed=run.seed, **values_of(split))
    report(f"Held out {len(held.edges):,} {'-'.join(held.relation)} edges for testing")
    if held.copies:
        report(f"Their pairs also leave the relations that repeat them: {', '.join(held.copies)}")
    return graph, held


def held_out_bytes(held: HeldOut) -> bytes:
    schema = held.edges.schema.with_metadata({"relation": "\t".join(held.relation)})
    with pa.ipc.new_file(sink := io.BytesIO(), schema) as writer:
        writer.write_table(held.edges)
    return sink.getvalue()


def read_held_out(content: bytes | pa.Buffer) -> HeldOut:
    edges = pa.ipc.open_file(content).read_all()
    return HeldOut(tuple(edges.schema.metadata[b"relation"].decode().split("\t")), edges)


def score(
    model: Model,
    held: HeldOut | None,
    scoring: Scoring,
    seed: int,
    ratios: Sequence[float] = (0.5,),
    baselines: bool = True,
) -> JsonObject:
    """`ratios` serve where the config gives none."""
    metrics: JsonObject = {
        "labels": evaluate(
            model, scoring.ratios or ratios, scoring.repeats, seed, baselines=baselines
        )
    }
    if held and isinstance(model, Ranker) and (split := scoring.link_split()):
        metrics["links"] = evaluate_links(
            model,
            held,
            split.k,
            max_queries=split.max_queries,
            candidates=split.candidates,
            baselines=baselines,
            seed=seed,
        )
    return metrics
