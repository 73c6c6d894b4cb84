"""A run's scores as lines of text."""

from collections.abc import Iterator

from pgl_hin.core.storage import JsonObject
from pgl_hin.core.text_table import aligned

Scores = JsonObject
"""A part of `metrics.json`."""

_CLASS_TITLES = {"micro_f1": "Micro-F1", "macro_f1": "Macro-F1", "auc": "AUC"}
_LABEL_TITLES = _CLASS_TITLES | {"nmi": "NMI", "purity": "purity", "accuracy": "accuracy"}
_LINK_TITLES = {"recall": "recall", "ndcg": "NDCG", "mrr": "MRR", "hit": "hit"}


def described(metrics: Scores) -> list[str]:
    """The lines that show a run's label scores and link scores."""
    lines: list[str] = []
    for node_type, scores in metrics["labels"].items():
        lines += _label_lines(node_type, scores)
    if links := metrics.get("links"):
        lines += _link_lines(links)
    return lines


def _table(titles: dict[str, str], methods: dict[str, Scores]) -> str:
    rows = [(name, *map(scores.get, titles)) for name, scores in methods.items()]
    return aligned(["", *titles.values()], rows)


def _label_lines(node_type: str, scores: Scores) -> Iterator[str]:
    if "skipped" in scores:
        yield f"{node_type}: {scores['skipped']}"
        return
    figures = [
        f"{title} {scores[key]:.4f}" for key, title in _LABEL_TITLES.items() if key in scores
    ]
    if "part" in scores:
        basis = f"{scores['nodes']:,} {scores['part']} nodes"
    else:
        basis = f"{scores['nodes']:,} labelled, {scores['ratio']:.0%} for training"
    if scores.get("unreached"):
        basis += f"; {scores['unreached']:,} unreached count as wrong"
    yield f"{node_type}: {'  '.join(figures)}  ({basis})"
    if "baselines" in scores:
        titles = {key: title for key, title in _CLASS_TITLES.items() if key in scores}
        yield _table(titles, {"model": scores} | scores["baselines"])
    if len(curve := scores.get("by_ratio", ())) > 1:
        rows = [(f"{point['ratio']:.0%}", point["micro_f1"], point["macro_f1"]) for point in curve]
        yield aligned(["labels", "Micro-F1", "Macro-F1"], rows)


def _link_lines(links: Scores) -> Iterator[str]:
    """The scores of a run in format version 1 have no groups, and no count of all queries."""
    basis = f"{links['test_edges']:,} test edges of {links['queries']:,} queries"
    if links.get("all_queries", 0) > links["queries"]:
        basis += f", a sample of {links['all_queries']:,}"
    if links["unknown_edges"]:
        basis += f"; {links['unknown_edges']:,} with unknown nodes left out"
    yield f"{'-'.join(links['relation'])}: {basis}"
    titles = {key: f"{title}@{links['k']}" for key, title in _LINK_TITLES.items()}
    yield _table(titles | {"auc": "AUC", "coverage": "coverage"}, links["scores"])

    groups = {name: size for name, size in links.get("groups", {}).items() if size}
    if any(name.startswith("new") for name in groups):
        yield f"recall@{links['k']} by group; a new node has no training edge in this relation"
        titles = {f"recall_{g}": f"{size:,} {g.replace('_', ' ')}" for g, size in groups.items()}
        yield _table(titles, links["scores"])
