"""Versioned folders that change atomically.

A save fills a new `data-*` subfolder, then replaces the manifest that points to it, and only then
deletes the previous one. A reader that a save overtakes starts again, so it gets the old contents
or the new, and never a mixture.
"""

import json
import os
import re
import shutil
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from pgl_hin.core.errors import BadInputError, DamagedFolderError, InputError

FORMAT_VERSION = 2
MANIFEST = "pgl_hin.json"
_LOCK, _CLAIM = ".pgl_hin.lock", ".pgl_hin.run.lock"
_DATA_FOLDER = re.compile(r"data-[0-9a-f]{32}")

PathLike = str | os.PathLike[str]
JsonObject = dict[str, Any]
"""A mapping as JSON or YAML holds it. Each key has its own kind of value, so readers check them."""
T = TypeVar("T")


class Contents(NamedTuple):
    """What the manifest says about the last save."""

    version: int
    kind: str
    folder: Path
    """The `data-*` subfolder."""
    files: list[str]
    """The names of the files that also lie beside the manifest."""


def write_json(path: Path, content: object) -> None:
    path.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def read_json(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))


def map_array(path: Path) -> np.ndarray:
    """Memory-map a `.npy` file. Writes stay private to this process."""
    return np.asarray(np.load(path, mmap_mode="c"))


def carry_over(path: Path, *pieces: np.ndarray) -> bool:
    """Link the last save's `.npy` file to `path`, if it holds just these arrays, end to end.

    `path` lies in a folder that `writing` gave. The last save is deleted once that one is complete,
    so no two folders go on sharing the file. Returns False if the caller has to write it.
    """
    data = next((each for each in path.parents if _DATA_FOLDER.fullmatch(each.name)), None)
    if data is None or sys.platform == "win32":  # Windows cannot delete a link to a mapped file.
        return False
    # There may be no last save, or a damaged one, and some disks have no hard links.
    with suppress(InputError, OSError, ValueError, EOFError):
        earlier = _contents(data.parent).folder / path.relative_to(data)
        stored, sizes = map_array(earlier), [piece.size for piece in pieces]
        shape = pieces[0].shape if len(pieces) == 1 else (sum(sizes),)
        if stored.shape == shape and stored.dtype == pieces[0].dtype and not earlier.is_symlink():
            parts = zip(np.split(stored.ravel(), np.cumsum(sizes)[:-1]), pieces, strict=True)
            if all(np.array_equal(part, piece.ravel()) for part, piece in parts):
                path.parent.mkdir(exist_ok=True)
                os.link(earlier, path)
                return True
    return False


def _contents(folder: Path) -> Contents:
    if not (folder / MANIFEST).is_file():
        raise BadInputError(f"{folder} has no {MANIFEST}. Give a folder that pgl_hin saved.")
    with damage_reported(folder):
        manifest = read_json(folder / MANIFEST)
        if manifest["version"] > FORMAT_VERSION:
            raise BadInputError(
                f"{folder} has format version {manifest['version']}, and this pgl_hin reads up to "
                f"{FORMAT_VERSION}. Upgrade pgl_hin."
            )
        plain_names = all(Path(name).name == name for name in manifest["files"])
        if not (plain_names and _DATA_FOLDER.fullmatch(manifest["data"])):
            raise ValueError("its manifest points elsewhere")
        data = folder / manifest["data"]
        return Contents(manifest["version"], manifest["kind"], data, manifest["files"])


@contextmanager
def damage_reported(folder: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, EOFError, KeyError, TypeError) as error:
        raise DamagedFolderError(
            f"{folder} is damaged ({error}). Restore it or save it again."
        ) from error


def stored_kind(path: PathLike) -> str:
    return _contents(Path(path)).kind


def read(path: PathLike, reader: Callable[[Contents], T]) -> T:
    """What `reader` makes of the current contents. A failure to read becomes a clear error.

    Readers take no lock, so they work in a read-only folder and never hold up a save. Instead,
    `reader` is called again whenever a save has replaced the contents in the meantime. That holds
    after a success too, because an optional file may have seemed absent only by being deleted.
    """
    folder = Path(path)
    while True:
        contents = _contents(folder)
        try:
            with damage_reported(folder):
                result = reader(contents)
        except InputError:
            if _contents(folder) == contents:
                raise
        else:
            if _contents(folder) == contents:
                return result


def check_writable(path: PathLike, kind: str, files: tuple[str, ...] = ()) -> None:
    """Refuse a destination that cannot be written, or where a save would replace other things."""
    folder = Path(path)
    ours = []
    if (folder / MANIFEST).exists():
        contents = _contents(folder)
        if contents.kind != kind:
            raise BadInputError(f"{folder} holds a saved {contents.kind}. Choose another folder.")
        ours = contents.files
    for name in files:
        if name not in ours and (folder / name).exists():
            raise BadInputError(
                f"Saving would replace your {folder / name}. Choose another folder."
            )
    try:
        nearest = next(parent for parent in (folder, *folder.absolute().parents) if parent.exists())
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise BadInputError(
            f"Cannot write to {folder}: {error.strerror}. Choose another folder."
        ) from error


def foreign_entries(path: PathLike) -> list[str]:
    """What a folder holds besides its manifest and stored contents."""
    names = [entry.name for entry in Path(path).glob("*")]
    return [n for n in names if n not in (MANIFEST, _LOCK) and not _DATA_FOLDER.fullmatch(n)]


def _flush(path: Path) -> None:
    """Windows cannot open a folder, and flushes only a file that is open for writing."""
    windows = sys.platform == "win32"
    if windows and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if windows else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _failure_reported(folder: Path) -> Iterator[None]:
    """Name the folder and its free space, because NumPy's and Arrow's errors often do not."""
    try:
        yield
    except OSError as error:
        free = shutil.disk_usage(folder).free / 1e6
        raise OSError(
            f"Cannot write in {folder} ({error}). Its disk has {free:,.0f} MB free; make room, or "
            "choose another folder. What was there is intact."
        ) from error


@contextmanager
def writing(path: PathLike, kind: str, files: Mapping[str, bytes] | None = None) -> Iterator[Path]:
    """Yield an empty folder whose contents replace those at `path` when the block ends well.

    `files` are small ones for people to read. They are stored with the contents, and copied beside
    the manifest. Anything else that the user keeps at `path` is left alone.
    """
    from filelock import FileLock

    folder, files = Path(path), files or {}
    check_writable(folder, kind)
    folder.mkdir(parents=True, exist_ok=True)
    with _failure_reported(folder), FileLock(folder / _LOCK):
        # Only under the lock is it certain whose files those beside the manifest are.
        check_writable(folder, kind, tuple(files))
        outdated = _contents(folder).files if (folder / MANIFEST).exists() else []
        data = folder / f"data-{uuid.uuid4().hex}"
        staged = data / "staged"
        try:
            staged.mkdir(parents=True)
            yield data
            for name, content in files.items():
                (data / name).write_bytes(content)
                (staged / name).write_bytes(content)
            manifest = {"version": FORMAT_VERSION, "kind": kind, "data": data.name}
            write_json(staged / MANIFEST, manifest | {"files": list(files)})
            for written in (*data.rglob("*"), data):
                _flush(written)
        except BaseException:
            shutil.rmtree(data, ignore_errors=True)
            raise
        for name in (MANIFEST, *files):
            (staged / name).replace(folder / name)
        staged.rmdir()
        _flush(folder)
        for entry in folder.iterdir():
            if entry != data and _DATA_FOLDER.fullmatch(entry.name):
                shutil.rmtree(entry, ignore_errors=True)
            elif entry.name in outdated and entry.name not in files:
                entry.unlink()


def rewrite_file(data: Path, name: str, content: bytes) -> None:
    """Replace one of the `files` of the save that wrote `data`, unless a newer save has come."""
    from filelock import FileLock

    with FileLock(data.parent / _LOCK):
        if _contents(data.parent).folder != data:
            return
        for folder in (data, data.parent):
            with replacing(folder / name) as temporary:
                temporary.write_bytes(content)
                _flush(temporary)


@contextmanager
def replacing(path: PathLike, make_folder: bool = True) -> Iterator[Path]:
    """Yield a temporary name that becomes the file `path` when the block ends well."""
    target = Path(path)
    if target.exists() and not target.is_file():  # a pipe or device cannot be replaced
        yield target
        return
    target = target.resolve()
    if make_folder:
        target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(f".{uuid.uuid4().hex}-{target.name}")
    try:
        with _failure_reported(target.parent):
            yield temporary
            temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def claimed(path: PathLike) -> Iterator[None]:
    """Keep other runs out of a folder: they would mix their checkpoints with this one's."""
    from filelock import FileLock, Timeout

    Path(path).mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(Path(path, _CLAIM)).acquire(blocking=False)
    except Timeout:
        raise BadInputError(
            f"Another run is using {path}. Wait for it, or set another save_dir."
        ) from None
    with lock:
        yield
