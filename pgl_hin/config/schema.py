"""A whole config, validated. `graph:` and `model:` take the keywords of their Python classes."""

import os
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import Field

from pgl_hin.config import pgl_flat
from pgl_hin.config.files import FLAT_KEYS, Tree, overridden, read_config
from pgl_hin.errors import InputError
from pgl_hin.evaluation.splits import LinkSplit
from pgl_hin.models import Checkpoints, Classifier, Model
from pgl_hin.registry import model_class
from pgl_hin.settings import Count, Device, OneOrMore, Seed, build, keys_of, settings, values_of


@settings
class Scoring:
    _: KW_ONLY
    ratios: OneOrMore[Annotated[float, Field(gt=0, lt=1)]] | None = None
    """Shares of the labelled nodes to train a classifier on: 0.5, or for `eval` 0.05 to 0.9."""
    repeats: Count = 3
    """Random splits to average over."""
    links: dict[str, Any] | None = None
    """Edges to hold out and predict."""

    def __post_init__(self) -> None:
        self.link_split()

    def link_split(self, encoding: str | None = None) -> LinkSplit | None:
        """`encoding` is the graph's, which a test table has unless it names another."""
        if self.links is None:
            return None
        split = build(LinkSplit, self.links, "eval.links")
        if split.test is not None:
            table = split.test if isinstance(split.test, dict) else {"path": split.test}
            split.test = {"encoding": encoding} | table
        return split


@settings
class _Scored:
    _: KW_ONLY
    eval: dict[str, Any] = field(default_factory=dict)
    """How the result is scored."""
    seed: Seed = 0
    """Seeds the model, the splits and the scoring."""


@settings
class Rescoring(_Scored):
    """What `eval` takes."""

    _: KW_ONLY
    labels: dict[str, Any] = field(default_factory=dict)
    """Label tables per node type, in place of the run's."""


@settings
class TopLevel(_Scored):
    _: KW_ONLY
    graph: dict[str, Any] = field(default_factory=dict)
    """Where the data is."""
    model: dict[str, Any]
    """`name`, and that model's keywords."""
    device: Device = "auto"
    """Where to train. `auto` takes a GPU that passes a self-check; `gpu` never falls back."""
    save_dir: str | None = None
    """The run folder; by default `output/<the config's name>` in the working directory."""
    checkpoint_seconds: Annotated[float, Field(ge=0)] = Checkpoints.every
    """The time between checkpoints."""
    warm_start_from: str | None = None
    """Short for `model.warm_start_from`."""


@dataclass
class Run:
    graph: Tree
    """Keywords of `read_graph`."""
    model: Model
    scoring: Scoring
    seed: int
    save_dir: Path
    checkpoint_seconds: float

    def as_yaml(self) -> str:
        """A config that repeats the run: all settings spelled out, all paths absolute."""
        model = {"name": self.model.name} | self.model.settings()
        if model.get("seed") == self.seed:
            del model["seed"]
        device = model.pop("device", "auto")
        tree = {
            "graph": self.graph,
            "model": model,
            "eval": values_of(self.scoring),
            "seed": self.seed,
            "device": device,
            "save_dir": str(self.save_dir),
        }
        return yaml.safe_dump(tree, sort_keys=False, allow_unicode=True)


def without_nulls(tree: Any) -> Any:
    """null stands for the default, so it can undo a key of a `_BASE_` file."""
    if isinstance(tree, list):
        return [without_nulls(item) for item in tree]
    if isinstance(tree, dict):
        return {key: without_nulls(value) for key, value in tree.items() if value is not None}
    return tree


def load_config(path: str | os.PathLike[str], overrides: list[str] | None = None) -> Run:
    overrides = overrides or []
    tree = without_nulls(overridden(read_config(Path(path)), overrides))
    if FLAT_KEYS & tree.keys():
        exact = any(override.startswith("save_dir=") for override in overrides)
        tree = pgl_flat.translated(tree, keys_of(TopLevel), exact)
    top = build(TopLevel, tree, "")
    kind = model_class(top.model.get("name", ""), "model.name")
    shared = {key: getattr(top, key) for key in ("seed", "device") if key in keys_of(kind)}
    if top.device == "gpu" and "device" not in shared:
        raise InputError(f"{kind.name} runs on the CPU only. Set device: cpu or auto.")
    keywords = shared | without_nulls({"warm_start_from": top.warm_start_from}) | top.model
    model = build(kind, {key: value for key, value in keywords.items() if key != "name"}, "model")
    if isinstance(model, Classifier) and top.graph:
        top.graph.setdefault("unknown_labels", "error")
    if model.needs_graph and not top.graph:
        raise InputError("graph is missing. Add graph.edges or graph.layout.")
    save_dir = Path(top.save_dir or Path("output", Path(path).stem)).absolute()
    return Run(
        top.graph,
        model,
        build(Scoring, top.eval, "eval"),
        top.seed,
        save_dir,
        top.checkpoint_seconds,
    )
