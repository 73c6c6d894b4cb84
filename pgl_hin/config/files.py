"""Reads YAML with its `_BASE_` files, and applies `key=value` overrides."""

import os
import re
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from pgl_hin.core.errors import BadInputError
from pgl_hin.core.storage import JsonObject

MAX_CHARACTERS = 1 << 20
MAX_VALUES = 100_000
MAX_DEPTH = 32
PATH_KEYS = ("path", "save_dir", "log_dir", "train", "valid", "test", "warm_start_from")
FLAT_KEYS = {"etype2files", "graph_data", "train_data", "model_name"}
"""Any of these marks one of PGL's flat configs."""
DATA_VARIABLE = "PGL_HIN_DATA"
_DEFAULT_DATA = "../shared/data"

Tree = JsonObject
"""Keys and values as YAML has them, before they are validated."""
Overrides = Mapping[str, object] | Sequence[str]
"""Either `{"model.lr": 0.1}`, or `["model.lr=0.1"]` as on the command line."""


class _Loader(yaml.SafeLoader):
    """Keys stay as written (a type may be called `no`), and 010 is ten, not eight."""

    def construct_mapping(
        self, node: yaml.MappingNode, deep: bool = False
    ) -> dict[Hashable, object]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    problem = f"the key {key.value!r} is given twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
                key.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)


def _integer(loader: _Loader, node: yaml.ScalarNode) -> int:
    return int(node.value) if node.value.isdigit() else int(loader.construct_yaml_int(node))


_Loader.add_constructor("tag:yaml.org,2002:int", _integer)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def _check_size(root: yaml.Node) -> None:
    """Count values as if aliases were written out, before anything is built from them."""
    pending, count = [(root, 0)], 0
    while pending:
        node, depth = pending.pop()
        if isinstance(node, yaml.CollectionNode):
            is_mapping = isinstance(node, yaml.MappingNode)
            children = [part for pair in node.value for part in pair] if is_mapping else node.value
            pending += [(child, depth + 1) for child in children]
            count += len(children)
        if count > MAX_VALUES or depth > MAX_DEPTH:
            raise RecursionError


def parse_yaml(text: str, source: str) -> Any:
    try:
        loader = _Loader(text)
        if (root := loader.get_single_node()) is None:
            return None
        _check_size(root)
        return loader.construct_document(root)
    except RecursionError:
        raise BadInputError(
            f"{source} has over {MAX_VALUES:,} values or {MAX_DEPTH} levels, aliases included. "
            "Simplify it."
        ) from None
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{source}, line {mark.line + 1}" if mark else source
        raise BadInputError(
            f"{where}: {getattr(error, 'problem', error)}. Correct the YAML: indent with spaces, "
            "and quote values that hold `:`, `#`, `|` or `*`."
        ) from None


def merged(base: Tree, top: Tree) -> Tree:
    """Mappings merge key by key; anything else is replaced."""
    result = dict(base)
    for key, value in top.items():
        both = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value) if both else value
    return result


def absolute(path: object, folder: Path) -> Any:
    if isinstance(path, list):
        return [absolute(item, folder) for item in path]
    if not isinstance(path, str | int):
        return path
    data = os.path.abspath(os.environ.get(DATA_VARIABLE, _DEFAULT_DATA))
    expanded = re.sub(rf"^\$({DATA_VARIABLE}\b|{{{DATA_VARIABLE}}})", lambda _: data, str(path))
    return os.path.abspath(folder / os.path.expanduser(expanded))


def _is_path(key: str, value: Any, parent: str, folder: Path) -> bool:
    if key == "ernie_name":  # a folder, or the name of a model to download
        return os.path.isdir(absolute(str(value), folder))
    if parent in ("samples", "fill_features", "relation_weights", "priors", "seeds"):
        return False  # their keys are the user's own names
    return key in PATH_KEYS or parent in ("nodes", "labels")


def anchored(tree: object, folder: Path, parent: str = "") -> Any:
    """The tree with its paths made absolute from `folder`."""
    if isinstance(tree, list):
        # The mappings in a list of fan-outs still have relations as their keys.
        return [anchored(item, folder, parent if parent == "samples" else "") for item in tree]
    if not isinstance(tree, dict):
        return tree
    return {
        key: absolute(value, folder)
        # `labels: {author: labels.txt}` is short for `{author: {path: labels.txt}}`.
        if not isinstance(value, dict) and _is_path(key, value, parent, folder)
        else anchored(value, folder, key)
        for key, value in tree.items()
    }


def read_config(
    path: Path, _chain: tuple[Path, ...] = (), _read: dict[Path, Tree] | None = None
) -> Tree:
    """A file's keys on top of those of its `_BASE_` files."""
    read = {} if _read is None else _read
    if (real := path.resolve()) in read:
        return read[real]
    if real in _chain or len(_chain) >= MAX_DEPTH:
        names = " -> ".join(link.name for link in (*_chain, real))
        raise BadInputError(
            f"_BASE_ files loop or nest too deep: {names}. Remove one of the links."
        )
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CHARACTERS + 1)
    except OSError as error:
        raise BadInputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise BadInputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    tree = parse_yaml(text, str(path)) if len(text) <= MAX_CHARACTERS else None
    if not isinstance(tree, dict):
        raise BadInputError(
            f"{path} is not a config: it must hold keys and values, in at most 1 MB."
        )
    read[real] = with_bases(tree, path.parent, (*_chain, real), read)
    return read[real]


def with_bases(tree: Tree, folder: Path, chain: tuple[Path, ...], read: dict[Path, Tree]) -> Tree:
    """The keys of a config that lies in `folder`, on top of those of its `_BASE_` files."""
    own = dict(tree)
    bases = absolute(own.pop("_BASE_", None) or [], folder)
    inherited: Tree = {}
    for base in bases if isinstance(bases, list) else [bases]:
        inherited = merged(inherited, read_config(Path(str(base)), chain, read))
    # In PGL's flat configs, paths are relative to the working directory.
    is_flat = FLAT_KEYS & {*own, *inherited}
    return merged(inherited, anchored(own, Path() if is_flat else folder))


def plain(value: object, where: str = "config") -> Any:
    """A Python value as YAML would have given it. The run folder must be able to record it."""
    count = 0

    def convert(value: object, where: str, depth: int) -> object:
        nonlocal count
        count += 1
        if count > MAX_VALUES or depth > MAX_DEPTH:
            raise BadInputError(
                f"The config has over {MAX_VALUES:,} values or {MAX_DEPTH} levels. Simplify it."
            )
        if isinstance(value, np.generic | np.ndarray):
            value = value.tolist()
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, Mapping) and all(isinstance(key, str | int) for key in value):
            return {str(k): convert(v, f"{where}.{k}", depth + 1) for k, v in value.items()}
        if isinstance(value, list | tuple):
            return [convert(item, f"{where}.{at}", depth + 1) for at, item in enumerate(value)]
        if value is None or type(value) in (str, int, float, bool):
            return value
        raise BadInputError(
            f"{where} is a {type(value).__name__} that YAML cannot hold. Use text, numbers, lists "
            "and mappings with text keys. For data in memory, call read_graph and fit instead."
        )

    return convert(value, where, 0)


def override_values(overrides: Overrides) -> list[tuple[str, object]]:
    """Each override's dotted key and its value. In `key=value`, the value is YAML."""
    if isinstance(overrides, Mapping):
        return list(plain(overrides, "overrides").items())
    values = []
    for override in [overrides] if isinstance(overrides, str) else overrides:
        key, equals, text = override.partition("=")
        if not equals:
            raise _not_an_override(override)
        # A path such as `1e3` or `a: b` stays as it was typed.
        is_path = key.strip().rpartition(".")[2] in PATH_KEYS
        is_literal = is_path and text != "null" and not text.startswith("[")
        values.append((key.strip(), text if is_literal else parse_yaml(text, f"-o {key}")))
    return values


def overridden(tree: Tree, overrides: Overrides) -> Tree:
    """Apply `a.b=value` or `list.0.b=value`. Their paths start from the working directory."""
    for key, value in override_values(overrides):
        parts = key.split(".")
        if not all(parts) or len(parts) > MAX_DEPTH:
            raise _not_an_override(f"{key}={value}")
        tree = _with(tree, parts, value, key)
    return anchored(tree, Path())


def _not_an_override(text: str) -> BadInputError:
    return BadInputError(f"-o {text!r:.80} is not key=value. Try model.embed_size=64.")


def _with(tree: object, parts: list[str], value: object, key: str) -> Any:
    if not parts:
        return merged(tree, value) if isinstance(tree, dict) and isinstance(value, dict) else value
    head, *rest = parts
    if isinstance(tree, list):
        if head not in map(str, range(len(tree))):
            raise BadInputError(f"-o {key}: {head!r} must be a position from 0 to {len(tree) - 1}.")
        return [_with(v, rest, value, key) if str(i) == head else v for i, v in enumerate(tree)]
    if not isinstance(tree, dict | None):
        raise BadInputError(f"-o {key}: {tree!r:.40} has no key {head!r}. Set the whole value.")
    return (tree or {}) | {head: _with((tree or {}).get(head), rest, value, key)}
