"""The run folder of a config that has no `save_dir`.

It is `output/<the config's name>`. Several configs may have one name, so a folder records which of
them it belongs to, and the others get a longer name.
"""

import os
import zlib
from collections.abc import Mapping
from pathlib import Path

from pgl_hin.base.run_folder import CONFIG
from pgl_hin.config.files import Tree, read_config
from pgl_hin.core.errors import BadInputError, InputError
from pgl_hin.core.log import report

_OUTPUT = "output"
_MARK = ".pgl_hin.source"
_MAPPING = "a mapping with the checksum "


def source_of(config: Path | Tree) -> str:
    """What tells one config from another: a file's place, or a mapping's contents.

    The place is relative to the working directory, so that a project keeps its folders when it
    moves.
    """
    if isinstance(config, Mapping):
        return _MAPPING + _short_hash(repr(config))
    try:
        return Path(os.path.relpath(config.resolve())).as_posix()
    except ValueError:  # on Windows, it lies on another drive
        return config.resolve().as_posix()


def choose(config: Path | Tree, graph: Tree, model_name: str) -> Path:
    """The folder that this config has used before, or else the first name that is free."""
    source = source_of(config)
    if isinstance(config, Mapping):
        return Path(_OUTPUT, f"{model_name}_{_short_hash(source)}").absolute()
    names = (
        config.stem,
        f"{config.resolve().parent.name}_{config.stem}",
        f"{config.stem}_{_short_hash(source)}",
    )
    folders = [Path(_OUTPUT, name).absolute() for name in names]
    own = [folder for folder in folders if _marked_source(folder) == source]
    free = [folder for folder in folders if _is_free(folder, graph, model_name)]
    return (own or free or folders[-1:])[0]


def mark(folder: Path, source: str, is_default: bool) -> None:
    """Record whose folder this is. The first config that uses a folder keeps it."""
    folder.mkdir(parents=True, exist_ok=True)
    if (owner := _marked_source(folder)) is None:
        (folder / _MARK).write_bytes(os.fsencode(source))
        if is_default and not source.startswith(_MAPPING) and Path(source).stem != folder.name:
            taken = Path(_OUTPUT, Path(source).stem)
            report(f"{taken} belongs to another config, so this one uses {folder}.")
    elif is_default and owner != source:
        raise BadInputError(
            f"{folder} has been taken by another config ({owner}). Start again, or set save_dir."
        )


def _marked_source(folder: Path) -> str | None:
    path = folder / _MARK
    return os.fsdecode(path.read_bytes()) if path.is_file() else None


def _is_free(folder: Path, graph: Tree, model_name: str) -> bool:
    """An unmarked run, such as one of format version 1, is ours if its data and model are."""
    if _marked_source(folder) is not None:
        return False
    if not (folder / CONFIG).exists():
        return True
    try:
        saved = read_config(folder / CONFIG)
        return saved["graph"] == graph and saved["model"]["name"] == model_name
    except (InputError, KeyError, TypeError):
        return False


def _short_hash(text: str) -> str:
    return f"{zlib.crc32(os.fsencode(text)):08x}"
