"""A whole config, validated. `graph:` and `model:` take the keywords of their Python classes."""

import os
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import Field

from pgl_hin.base import Checkpoints, Classifier, Model
from pgl_hin.base.chooser import Chooser
from pgl_hin.base.registry import model_class
from pgl_hin.config import default_folder, files, pgl_flat
from pgl_hin.config.files import FLAT_KEYS, Overrides, Tree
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
from pgl_hin.evaluation.splits import VALIDATION_KEYS, LinkSplit

_TEST_RATIO = 0.1
_NO_GRAPH = "graph is missing. Add graph.edges or graph.layout."

Config = str | os.PathLike[str] | Mapping[str, object]
"""A YAML file, or its keys and values."""


@settings
class Scoring:
    _: KW_ONLY
    ratios: OneOrMore[Annotated[float, Field(gt=0, lt=1)]] | None = None
    """Shares of the labelled nodes to train a classifier on: 0.5, or for `eval` 0.05 to 0.9."""
    repeats: Count = 3
    """Random splits to average over."""
    links: Tree | None = None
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
    eval: Tree = field(default_factory=dict)
    """How the result is scored."""
    seed: Seed = 0
    """Seeds the model, the splits and the scoring."""


@settings
class Rescoring(_Scored):
    """What `eval` takes."""

    _: KW_ONLY
    labels: Tree = field(default_factory=dict)
    """Label tables per node type, in place of the run's."""


@settings
class TopLevel(_Scored):
    _: KW_ONLY
    graph: Tree = field(default_factory=dict)
    """Where the data is."""
    model: Tree = field(default_factory=dict)
    """`name`, and that model's keywords."""
    device: Device = "auto"
    """Where to train. `auto` takes a GPU that passes a self-check; `gpu` never falls back."""
    save_dir: str | None = None
    """The run folder; by default `output/<the config's name>`, unless another config has that."""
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
    """A whole config, with its model built and its run folder chosen."""

    model: Model
    save_dir: Path
    checkpoint_seconds: float = Checkpoints.every
    source: str = ""
    """Which config this is, for `default_folder.mark`."""
    folder_is_default: bool = False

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


def without_nulls(tree: object) -> Any:
    """null stands for the default, so it can undo a key of a `_BASE_` file."""
    if isinstance(tree, list):
        return [without_nulls(item) for item in tree]
    if isinstance(tree, dict):
        return {key: without_nulls(value) for key, value in tree.items() if value is not None}
    return tree


def _given(config: Config) -> Path | Tree:
    return files.plain(config) if isinstance(config, Mapping) else Path(config)


def _top_level(config: Path | Tree, overrides: Overrides) -> TopLevel:
    if isinstance(config, Path):
        tree = files.read_config(config)
    else:
        tree = files.with_bases(config, Path(), (), {})
    tree = without_nulls(files.overridden(tree, overrides))
    if FLAT_KEYS & tree.keys():
        is_exact = "save_dir" in dict(files.override_values(overrides))
        tree = pgl_flat.translated(tree, keys_of(TopLevel), is_exact)
    return build(TopLevel, tree, "")


def model_section(config: Config, overrides: Overrides = ()) -> Tree:
    """What a config has under `model`, before any model has checked it."""
    return _top_level(_given(config), overrides).model


def load_data_config(config: Config, overrides: Overrides = ()) -> Data:
    """For the commands that need no model."""
    top = _top_level(_given(config), overrides)
    if not top.graph:
        raise BadInputError(_NO_GRAPH)
    return Data(top.graph, build(Scoring, top.eval, "eval"), top.seed)


def load_config(config: Config, overrides: Overrides | None = None) -> Run:
    """Validate a config with its overrides, and build its model."""
    given = _given(config)
    top = _top_level(given, overrides or ())
    kind = model_class(top.model.get("name", ""), "model.name")
    scoring = build(Scoring, top.eval, "eval")
    model = _model(kind, top, scoring)
    if model.needs_graph and not top.graph:
        raise BadInputError(_NO_GRAPH)
    if learns_labels(model):
        top.graph.setdefault("unknown_labels", "error")
    if top.save_dir:
        save_dir = Path(top.save_dir).absolute()
    else:
        save_dir = default_folder.choose(given, top.graph, model.name)
    return Run(
        top.graph,
        scoring,
        top.seed,
        model,
        save_dir,
        top.checkpoint_seconds,
        source=default_folder.source_of(given),
        folder_is_default=not top.save_dir,
    )


def learns_labels(model: Model) -> bool:
    """Whether the model is a classifier, or will choose one if the graph has labels."""
    if isinstance(model, Chooser):
        return not model.settings().get("relation")
    return isinstance(model, Classifier)


def _model(kind: type[Model], top: TopLevel, scoring: Scoring) -> Model:
    """The top level offers some keywords, which a model takes if it has them and sets no others."""
    offered: Tree = {"seed": top.seed, "device": top.device}
    if (split := scoring.link_split()) and top.model.get("meta_path") == "auto":
        offered["auto_for"] = split.relation
    if split and "validation" in keys_of(kind):
        # A model that tunes itself on held-out edges should hold them out as its test does.
        offered |= {"relation": split.relation, "keep": split.keep}
        if split.test is None or split.split == "time":
            offered["validation"] = split.split
    if issubclass(kind, Classifier) and (
        kind.cross_validates or top.model.get("valid_ratio", kind.valid_ratio)
    ):
        # A run is expected to end with a score, which its validation nodes may not give.
        offered["test_ratio"] = _TEST_RATIO
    if issubclass(kind, Chooser):
        offered["test_ratio"] = _TEST_RATIO
        if split and scoring.links and "node_type" not in top.model:
            links = {key: scoring.links[key] for key in VALIDATION_KEYS if key in scoring.links}
            if split.test is None:
                links["split"] = split.split
            offered |= {"relation": split.relation, "links": links}
    keywords = {key: value for key, value in offered.items() if key in keys_of(kind)}
    if top.device == "gpu" and "device" not in keywords:
        raise BadInputError(f"{kind.name} runs on the CPU only. Set device: cpu or auto.")
    if top.warm_start_from is not None:
        keywords["warm_start_from"] = top.warm_start_from
    keywords |= {key: value for key, value in top.model.items() if key != "name"}
    return build(kind, keywords, "model")
