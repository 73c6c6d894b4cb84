"""Reads what sentence-transformers stores around a BERT: pooling, further layers and prompts."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from pgl_hin.core import storage
from pgl_hin.core.storage import JsonObject
from pgl_hin.text.backbone import HEAD_ACTIVATIONS
from pgl_hin.text.shapes import unsupported
from pgl_hin.text.weights import read_weights

# Before version 5.4, the pooling's config had a flag for each mode.
_POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
# E5 was trained with these prompts, but only its model card says so.
_E5_NAME = re.compile(r"\be5-(small|base|large)\b", re.IGNORECASE)
_E5_PROMPTS = {"query": "query: ", "document": "passage: ", "default": "query: "}


@dataclass
class SentenceModules:
    """The defaults describe a plain BERT. Most fields are those of `Backbone`."""

    transformer: Path
    """The folder of the BERT itself."""
    prompts: dict[str, str]
    pooling: str = "cls"
    lower_case: bool = False
    """Whether a text is put into lower case before the tokenizer sees it."""
    head: list[JsonObject] = field(default_factory=list)
    dense_folders: dict[int, Path] = field(default_factory=dict)
    """Where each dense layer's weights are, by its place in `head`."""

    def head_weights(self, name: str) -> dict[str, np.ndarray]:
        """Read the dense layers' weights of the model `name`."""
        weights = {}
        for number, folder in self.dense_folders.items():
            if not (path := folder / "model.safetensors").exists():
                raise unsupported(name, f"no model.safetensors for its layer {folder.name}")
            stored, size = read_weights(path), self.head[number]["size"]
            weights[f"head.{number}.0.weight"] = stored["linear.weight"].T
            weights[f"head.{number}.0.bias"] = stored.get("linear.bias", np.zeros(size))
        return weights


def optional_json(path: Path) -> JsonObject:
    return dict(storage.read_json(path)) if path.exists() else {}


def read_modules(folder: Path, name: str) -> SentenceModules:
    """Read the folder of the model `name`, and refuse any module that cannot be followed."""
    modules = SentenceModules(folder, _prompts(folder, name))
    for number, (kind, path) in enumerate(_listed_modules(folder)):
        if (number, kind) == (0, "Transformer"):
            modules.transformer = path
            config = optional_json(path / "sentence_bert_config.json")
            modules.lower_case = bool(config.get("do_lower_case"))
        elif (number, kind) == (1, "Pooling"):
            modules.pooling = _pooling(path, bool(modules.prompts), name)
        elif number > 1 and kind == "Dense":
            _add_dense(modules, path, name)
        elif number > 1 and kind == "Normalize":
            modules.head.append({"kind": "normalize"})
        elif kind != "Dropout":  # It does nothing outside training.
            raise unsupported(name, f"a {kind} module at place {number} of its modules.json")
    return modules


def modules_of_version_1(folder: Path) -> SentenceModules:
    """The little that format version 1 took from these files."""
    is_mean = optional_json(folder / "1_Pooling/config.json").get("pooling_mode_mean_tokens")
    return SentenceModules(folder, {}, "mean" if is_mean else "cls")


def _listed_modules(folder: Path) -> list[tuple[str, Path]]:
    """The class name and the folder of each module, in order."""
    if (listing := folder / "modules.json").exists():
        listed = storage.read_json(listing)
        return [(each["type"].rpartition(".")[2], folder / each["path"]) for each in listed]
    if (folder / "1_Pooling").is_dir():
        return [("Transformer", folder), ("Pooling", folder / "1_Pooling")]
    return []


def _prompts(folder: Path, name: str) -> dict[str, str]:
    config = optional_json(folder / "config_sentence_transformers.json")
    given = {key: text for key, text in (config.get("prompts") or {}).items() if text}
    if not given:
        return dict(_E5_PROMPTS) if _E5_NAME.search(name) else {}
    default = given.get(config.get("default_prompt_name", ""), "")
    documents = [given[key] for key in ("document", "passage", "corpus") if key in given]
    prompts = {
        "query": given.get("query", default),
        "document": documents[0] if documents else default,
        "default": default,
    }
    return {role: text for role, text in prompts.items() if text}


def _pooling(path: Path, has_prompts: bool, name: str) -> str:
    """The mode, or several joined by `+`. `Backbone` refuses those that we lack."""
    config = storage.read_json(path / "config.json")
    if has_prompts and not config.get("include_prompt", True):
        raise unsupported(name, "a pooling that leaves out the prompt's tokens")
    flagged = [mode for flag, mode in _POOLING_FLAGS.items() if config.get(flag)]
    modes = config.get("pooling_mode") or flagged or "mean"
    return modes if isinstance(modes, str) else "+".join(modes)


def _add_dense(modules: SentenceModules, path: Path, name: str) -> None:
    config = storage.read_json(path / "config.json")
    activation = config.get("activation_function", "Tanh").rpartition(".")[2]
    if activation not in HEAD_ACTIVATIONS:
        raise unsupported(name, f"a Dense layer with the activation {activation}")
    if config.get("use_residual"):
        raise unsupported(name, "a Dense layer with a residual connection")
    if config.get("module_input_name", "sentence_embedding") != "sentence_embedding":
        raise unsupported(name, "a Dense layer on each token")
    modules.dense_folders[len(modules.head)] = path
    modules.head.append({"kind": "dense", "size": config["out_features"], "activation": activation})
