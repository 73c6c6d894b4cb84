"""Clears removed nodes out of all that surrounds a model: its folder, test edges and text cache."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import pyarrow.compute as pc

from pgl_hin.base import Checkpoints, Model
from pgl_hin.base.removed import Removed
from pgl_hin.core import storage
from pgl_hin.core.errors import InputError
from pgl_hin.core.log import logger, report
from pgl_hin.evaluation.splits import HeldOut
from pgl_hin.graph import HeteroGraph
from pgl_hin.serving.exporting import FORMATS
from pgl_hin.text import forget_texts

_DERIVED = (
    "walks.txt",
    *(f"export/{name}{keys}" for name, _ in FORMATS.values() for keys in ("", ".keys.txt")),
    *(f"plots/{kind}.{form}" for kind in ("pca", "tsne", "loss") for form in ("png", "svg", "pdf")),
    *(
        f"static/{name}"
        for name in ("model.json", "model.pdiparams", "vocab.txt", "tokenizer.json")
    ),
)
"""What the other commands write into a run folder, unless they are told another place."""
_LEFT_BY_A_KILLED_COMMAND = re.compile(r"\.[0-9a-f]{32}-.*")
_OLD_DATA = re.compile(r"data-[0-9a-f]{32}")
_MOST_NAMED = 10


def clear_folder(folder: Path, model: Model) -> None:
    """Delete all that pgl_hin derived from earlier models. The `model`'s corpus is no such file."""
    corpus = None if model.needs_graph else model.settings().get("path")
    current = storage.read(folder, lambda contents: contents)
    deleted = [name for name in _DERIVED if (folder / name).is_file()]
    deleted = [
        name for name in deleted if (folder / name).resolve() != Path(corpus or "").resolve()
    ]
    for name in deleted:
        (folder / name).unlink()
    checkpoint = folder / "checkpoint"
    if checkpoint.is_dir():
        deleted.append("checkpoint")
        try:
            Checkpoints(checkpoint).clear()
        except InputError:  # The user keeps files of their own in it, which stay.
            (checkpoint / storage.MANIFEST).unlink(missing_ok=True)
    for path in list(folder.rglob("*")):
        is_ours = path.parent == folder or checkpoint in path.parents
        if is_ours and _OLD_DATA.fullmatch(path.name) and path != current.folder:
            shutil.rmtree(path)  # Unlike in a save, a folder that cannot be deleted is an error.
        elif _LEFT_BY_A_KILLED_COMMAND.fullmatch(path.name):
            path.unlink(missing_ok=True)
    if deleted:
        report(f"Deleted what may have held removed nodes: {_listed(deleted)}")
    ours = {storage.MANIFEST, current.folder.name, *current.files}
    others = [
        path.relative_to(folder).as_posix()
        for entry in sorted(folder.iterdir())
        if entry.name not in ours and not entry.name.startswith(".pgl_hin.")
        for path in (entry, *entry.rglob("*"))
        if path.is_file()
    ]
    if others:
        logger.warning(
            f"Warning: these files in {folder} were left alone, and may hold removed nodes: "
            f"{_listed(others)}"
        )


def _listed(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def forget_lost_texts(old: HeteroGraph, new: HeteroGraph) -> None:
    """Take the texts that have gone or changed out of the cache of text vectors.

    A changed text must go now, because a later erasure of its node would no longer know it.
    """
    lost: list[str] = []
    for node_type, nodes in old.nodes.items():
        now = new.nodes.get(node_type)
        present = {"id": now.ids, **now.strings} if now else {}
        # A name or an id is read where a node has no text.
        for key, column in {"id": nodes.ids, **nodes.strings}.items():
            if key in present:
                column = column.filter(pc.invert(pc.is_in(column, present[key])))
            lost += column.drop_null().to_pylist()
    if lost:
        forget_texts(lost)


def without_removed(held: HeldOut, removed: Removed) -> HeldOut:
    """A table of test edges may name nodes that the graph lacks."""
    if not removed:
        return held
    sources = removed.holds(held.relation[0], held.edges["src"].to_pylist())
    destinations = removed.holds(held.relation[-1], held.edges["dst"].to_pylist())
    return replace(held, edges=held.edges.filter(~(sources | destinations)))
