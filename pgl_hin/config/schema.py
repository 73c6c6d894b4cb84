"""A whole config, validated. `graph:` and `model:` take the keywords of their Python classes."""

import os
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import Field

from pgl_hin.base import Checkpoints, Classifier, Model
from pgl_hin.base.registry import model_class
from pgl_hin.config import pgl_flat
from pgl_hin.config.files import FLAT_KEYS, Tree, overridden, read_config
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.settings import (
    Count,
    Device,
    OneOrMore,
    Seed,
    build,
    keys_of,
    settings,
    values_of,
)
from pgl_hin.evaluation.splits import LinkSplit

_NO_GRAPH = "graph is missing. Add graph.edges or graph.layout."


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
    model: dict[str, Any] = field(default_factory=dict)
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
class Data:
    """What a config says apart from its model."""

    graph: Tree
    """Keywords of `read_graph`."""
    scoring: Scoring
    seed: int


@dataclass
class Run(Data):
    model: Model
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


def _top_level(path: str | os.PathLike[str], overrides: list[str]) -> TopLevel:
    tree = without_nulls(overridden(read_config(Path(path)), overrides))
    if FLAT_KEYS & tree.keys():
        exact = any(override.startswith("save_dir=") for override in overrides)
        tree = pgl_flat.translated(tree, keys_of(TopLevel), exact)
    return build(TopLevel, tree, "")


def load_data_config(path: str | os.PathLike[str], overrides: list[str]) -> Data:
    """For the commands that need no model."""
    if not (top := _top_level(path, overrides)).graph:
        raise BadInputError(_NO_GRAPH)
    return Data(top.graph, build(Scoring, top.eval, "eval"), top.seed)


def load_config(path: str | os.PathLike[str], overrides: list[str] | None = None) -> Run:
    top = _top_level(path, overrides or [])
    kind, scoring = (
        model_class(top.model.get("name", ""), "model.name"),
        build(Scoring, top.eval, "eval"),
    )
    offered: dict[str, Any] = {"seed": top.seed, "device": top.device}
    if (split := scoring.link_split()) and top.model.get("meta_path") == "auto":
        offered["auto_for"] = split.relation
    keywords = {key: value for key, value in offered.items() if key in keys_of(kind)}
    if top.device == "gpu" and "device" not in keywords:
        raise BadInputError(f"{kind.name} runs on the CPU only. Set device: cpu or auto.")
    keywords |= without_nulls({"warm_start_from": top.warm_start_from}) | top.model
    model = build(kind, {key: value for key, value in keywords.items() if key != "name"}, "model")
    if model.needs_graph and not top.graph:
        raise BadInputError(_NO_GRAPH)
    if isinstance(model, Classifier):
        top.graph.setdefault("unknown_labels", "error")
    save_dir = Path(top.save_dir or Path("output", Path(path).stem)).absolute()
    return Run(top.graph, scoring, top.seed, model, save_dir, top.checkpoint_seconds)
