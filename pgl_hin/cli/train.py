"""`pgl-hin train`"""

import json
import time
from argparse import Namespace
from typing import Any

from pgl_hin import storage
from pgl_hin.config import load_config
from pgl_hin.evaluation import evaluate
from pgl_hin.io import read_graph
from pgl_hin.settings import values_of

_CONFIG, _METRICS = "config.yaml", "metrics.json"


def run(arguments: Namespace) -> None:
    config = load_config(arguments.config, arguments.opt)
    storage.check_writable(config.save_dir, "model", (_CONFIG, _METRICS))
    graph = read_graph(**config.graph)
    started = time.perf_counter()
    model = config.model.fit(graph)
    metrics: dict[str, Any] = {"train_seconds": round(time.perf_counter() - started, 3)}
    metrics |= model.training_summary()
    metrics["labels"] = evaluate(model, seed=config.seed, **values_of(config.scoring))
    files = {_CONFIG: config.as_yaml(), _METRICS: json.dumps(metrics, indent=2) + "\n"}
    model.save(config.save_dir, {name: text.encode() for name, text in files.items()})

    print(f"Trained {model.name} in {metrics['train_seconds']:.1f} s; loss {metrics['loss']:.3f}")
    for node_type, scores in metrics["labels"].items():
        print(f"{node_type}: {_described(scores)}")
    print(f"Saved to {config.save_dir}")


def _described(scores: dict[str, Any]) -> str:
    if "skipped" in scores:
        return str(scores["skipped"])
    titles = {"micro_f1": "Micro-F1", "macro_f1": "Macro-F1", "nmi": "NMI"}
    figures = "  ".join(
        f"{title} {scores[key]:.4f}" for key, title in titles.items() if key in scores
    )
    left_out = f"; {scores['unreached']:,} unreached left out" if scores["unreached"] else ""
    return (
        f"{figures}  ({scores['nodes']:,} labelled, {scores['ratio']:.0%} for training{left_out})"
    )
