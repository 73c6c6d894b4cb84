"""A whole config, validated. `graph:` and `model:` take the keywords of their Python classes."""

import os
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import Field

from pgl_hin.config import pgl_flat
from pgl_hin.config.files import Tree, overridden, read_config
from pgl_hin.embedding.base import Embedding
from pgl_hin.errors import InputError
from pgl_hin.registry import model_class
from pgl_hin.settings import Count, Seed, build, keys_of, settings, values_of


@settings
class Scoring:
    _: KW_ONLY
    ratio: Annotated[float, Field(gt=0, lt=1)] = 0.5
    """The share of labelled nodes that trains the classifier."""
    repeats: Count = 3
    """Random splits to average over."""


@settings
class TopLevel:
    _: KW_ONLY
    graph: dict[str, Any]
    """Where the data is."""
    model: dict[str, Any]
    """`name`, and that model's keywords."""
    eval: dict[str, Any] = field(default_factory=dict)
    """How the result is scored."""
    device: Literal["auto", "cpu", "gpu"] = "auto"
    """Where to train. The skip-gram models run on the CPU only."""
    seed: Seed = 0
    """Seeds the model and the scoring."""
    save_dir: str | None = None
    """The run folder; by default `output/<the config's name>` in the working directory."""


@dataclass
class Run:
    graph: Tree
    """Keywords of `read_graph`."""
    model: Embedding
    scoring: Scoring
    seed: int
    save_dir: Path

    def as_yaml(self) -> str:
        """A config that repeats the run: all settings spelled out, all paths absolute."""
        model = {"name": self.model.name} | values_of(self.model)
        if model.get("seed") == self.seed:
            del model["seed"]
        tree = {
            "graph": self.graph,
            "model": model,
            "eval": values_of(self.scoring),
            "seed": self.seed,
            "save_dir": str(self.save_dir),
        }
        return yaml.safe_dump(tree, sort_keys=False, allow_unicode=True)


def _without_nulls(tree: Any) -> Any:
    """null stands for the default, so it can undo a key of a `_BASE_` file."""
    if isinstance(tree, list):
        return [_without_nulls(item) for item in tree]
    if isinstance(tree, dict):
        return {key: _without_nulls(value) for key, value in tree.items() if value is not None}
    return tree


def load_config(path: str | os.PathLike[str], overrides: list[str] | None = None) -> Run:
    overrides = overrides or []
    tree = _without_nulls(overridden(read_config(Path(path)), overrides))
    if "etype2files" in tree:
        exact = any(override.startswith("save_dir=") for override in overrides)
        tree = pgl_flat.translated(tree, keys_of(TopLevel), exact)
    top = build(TopLevel, tree, "")
    if top.device == "gpu":
        raise InputError("device: gpu is not available for this model. Set device: cpu or auto.")
    keywords = {"seed": top.seed} | top.model
    model = build(model_class(keywords.pop("name", ""), "model.name"), keywords, "model")
    save_dir = Path(top.save_dir or Path("output", Path(path).stem)).absolute()
    return Run(top.graph, model, build(Scoring, top.eval, "eval"), top.seed, save_dir)
