"""A run's scores as lines of text."""

from typing import Any

from pgl_hin.cli.output import aligned

_LABEL_TITLES = {"micro_f1": "Micro-F1", "macro_f1": "Macro-F1", "auc": "AUC"}
_LABEL_TITLES |= {"nmi": "NMI", "purity": "purity", "accuracy": "accuracy"}
_LINK_TITLES = {"recall": "recall", "ndcg": "NDCG", "mrr": "MRR", "hit": "hit"}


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
