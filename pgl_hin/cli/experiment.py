"""What `train`, `eval` and `sweep` share: getting the graph, scoring, and showing the scores."""

import io
from pathlib import Path
from typing import Any

import pyarrow as pa

from pgl_hin.cli.output import aligned
from pgl_hin.config.schema import Data, Run, Scoring
from pgl_hin.errors import InputError
from pgl_hin.evaluation import evaluate, evaluate_links, hold_out
from pgl_hin.graph import HeteroGraph
from pgl_hin.io import read_graph
from pgl_hin.models import Model, Ranker
from pgl_hin.runtime import report
from pgl_hin.settings import values_of
from pgl_hin.splits import HeldOut

CONFIG, METRICS, HELD_OUT = "config.yaml", "metrics.json", "held_out.arrow"
_LABEL_TITLES = {"micro_f1": "Micro-F1", "macro_f1": "Macro-F1", "auc": "AUC"}
_LABEL_TITLES |= {"nmi": "NMI", "purity": "purity", "accuracy": "accuracy"}
_LINK_TITLES = {"recall": "recall", "ndcg": "NDCG", "mrr": "MRR", "hit": "hit"}


def graph_of(run: Data, verbose: bool = True) -> HeteroGraph:
    return read_graph(**run.graph, verbose=verbose) if run.graph else HeteroGraph({}, {})


def training_graph(graph: HeteroGraph, run: Run) -> tuple[HeteroGraph, HeldOut | None]:
    if run.scoring.links and not isinstance(run.model, Ranker):
        raise InputError(f"{run.model.name} predicts no edges. Leave out eval.links.")
    if run.scoring.links and not run.model.needs_graph:
        raise InputError("eval.links cannot take edges out of a corpus. Score it with `eval`.")
    return split_graph(graph, run)


def split_graph(graph: HeteroGraph, run: Data) -> tuple[HeteroGraph, HeldOut | None]:
    if (split := run.scoring.link_split(run.graph.get("encoding"))) is None:
        return graph, None
    graph, held = hold_out(graph, seed=run.seed, **values_of(split))
    report(f"Held out {len(held.edges):,} {'-'.join(held.relation)} edges for testing")
    return graph, held


def held_out_bytes(held: HeldOut) -> bytes:
    schema = held.edges.schema.with_metadata({"relation": "\t".join(held.relation)})
    with pa.ipc.new_file(sink := io.BytesIO(), schema) as writer:
        writer.write_table(held.edges)
    return sink.getvalue()


def read_held_out(path: Path) -> HeldOut:
    edges = pa.ipc.open_file(path).read_all()
    return HeldOut(tuple(edges.schema.metadata[b"relation"].decode().split("\t")), edges)


def score(
    model: Model,
    held: HeldOut | None,
    scoring: Scoring,
    seed: int,
    ratios: Any = (0.5,),
    baselines: bool = True,
) -> dict[str, Any]:
    """`ratios` serve where the config gives none."""
    metrics: dict[str, Any] = {
        "labels": evaluate(model, scoring.ratios or ratios, scoring.repeats, seed)
    }
    if held and isinstance(model, Ranker) and (split := scoring.link_split()):
        options: dict[str, Any] = {
            "max_queries": split.max_queries,
            "baselines": baselines,
            "seed": seed,
        }
        metrics["links"] = evaluate_links(model, held, split.k, **options)
    return metrics


def described(metrics: dict[str, Any]) -> list[str]:
    lines = []
    for node_type, scores in metrics["labels"].items():
        if "skipped" in scores:
            lines.append(f"{node_type}: {scores['skipped']}")
            continue
        figures = "  ".join(
            f"{title} {scores[key]:.4f}" for key, title in _LABEL_TITLES.items() if key in scores
        )
        if "part" in scores:
            lines.append(f"{node_type}: {figures}  ({scores['nodes']:,} {scores['part']} nodes)")
            continue
        left_out = f"; {scores['unreached']:,} unreached left out" if scores["unreached"] else ""
        lines.append(
            f"{node_type}: {figures}  "
            f"({scores['nodes']:,} labelled, {scores['ratio']:.0%} for "
            f"training{left_out})"
        )
        if len(scores["by_ratio"]) > 1:
            rows = [(f"{r['ratio']:.0%}", r["micro_f1"], r["macro_f1"]) for r in scores["by_ratio"]]
            lines.append(aligned(["labels", "Micro-F1", "Macro-F1"], rows))
    if links := metrics.get("links"):
        left_out = f"; {links['unknown_edges']:,} with unknown nodes left out" * bool(
            links["unknown_edges"]
        )
        lines.append(
            f"{'-'.join(links['relation'])}: "
            f"{links['test_edges']:,} test edges of {links['queries']:,} queries{left_out}"
        )
        titles = [f"{title}@{links['k']}" for title in _LINK_TITLES.values()]
        rows = [(name, *map(s.get, [*_LINK_TITLES, "auc"])) for name, s in links["scores"].items()]
        lines.append(aligned(["", *titles, "AUC"], rows))
    return lines
