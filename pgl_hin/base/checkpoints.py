"""Snapshots of a training in progress."""

import shutil
import time
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, Protocol

import numpy as np

from pgl_hin.core import storage
from pgl_hin.core.distributed import world
from pgl_hin.core.errors import BadInputError, InputError
from pgl_hin.core.log import report
from pgl_hin.core.storage import JsonObject

# However large the tables, writing them takes at most a twentieth of the run.
_WORK_PER_WRITE = 20
_INNER = "pgl_hin_prepared"
_BLOCK_BYTES = 1 << 20


class Sharded(Protocol):
    """An array that is divided among the ranks. All call each method, and rank 0 has the file."""

    def write(self, file: BinaryIO | None) -> None: ...

    def read(self, file: BinaryIO | None) -> None: ...

    @property
    def nbytes(self) -> int: ...


State = np.ndarray | Sharded


def files_checksum(pattern: str) -> int:
    """The CRC-32 of a file, or of the files of a folder or glob. It is 0 where there are none."""
    from pgl_hin.io.sources import files_of

    manifest = Path(pattern, storage.MANIFEST)  # it changes with every save of a run folder
    try:
        paths = [manifest] if manifest.is_file() else files_of(pattern)
    except InputError:
        return 0
    checksum = 0
    for path in filter(Path.is_file, paths):  # reading a pipe would use it up
        with path.open("rb") as file:
            while block := file.read(_BLOCK_BYTES):
                checksum = zlib.crc32(block, checksum)
    return checksum


@dataclass
class Checkpoints:
    """Pass one to `fit`, so that a training that is interrupted can go on later.

    Parameters
    ----------
    folder : str or Path
        Holds the latest snapshot, and nothing else.
    every : float
        The seconds between snapshots. Large ones come less often, so that writing them takes at
        most a twentieth of the time.
    resume : bool
        Whether `fit` starts from the snapshot, if there is one. It refuses a snapshot that was
        made with other settings or other data.

    Examples
    --------
    >>> import tempfile, pgl_hin as hin
    >>> graph = hin.HeteroGraph.from_edges({("user", "item"): (["ann", "bo"], ["tea", "tea"])})
    >>> checkpoints = hin.Checkpoints(tempfile.mkdtemp(), resume=True)
    >>> model = hin.DeepWalk(embed_size=8).fit(graph, checkpoints)
    >>> checkpoints.clear()
    """

    folder: storage.PathLike
    every: float = 60.0
    resume: bool = False
    _due: float = field(default=0.0, init=False)

    def check_writable(self) -> None:
        """Refuse a folder that holds anything else, because it is deleted in the end."""
        storage.check_writable(self.folder, "checkpoint")
        if foreign := [n for n in storage.foreign_entries(self.folder) if n != _INNER]:
            raise BadInputError(
                f"{self.folder} is for checkpoints, but holds {foreign[0]}. Move it."
            )

    def restore(self, run: JsonObject, arrays: Sequence[State]) -> int:
        """Fill `arrays` from the snapshot of this same run, and return its progress, or 0.

        Parameters
        ----------
        run : dict
            The model's `identity`.
        arrays : list of numpy.ndarray
            The state of training, always in the same order.

        Returns
        -------
        int
            The `done` of the snapshot, or 0 if there is nothing to resume.

        Examples
        --------
        >>> import tempfile
        >>> folder, weights = tempfile.TemporaryDirectory(), np.zeros(2)
        >>> checkpoints, run = Checkpoints(folder.name, resume=True), {"model": "mine"}
        >>> for epoch in range(checkpoints.restore(run, [weights]), 3):
        ...     weights += 1
        ...     if checkpoints.is_due():
        ...         checkpoints.save(run, [weights], done=epoch + 1)
        >>> folder.cleanup()
        """
        self.check_writable()
        self._due = time.monotonic() + self.every
        if not self.resume or not Path(self.folder, storage.MANIFEST).exists():
            return 0

        def fill(contents: storage.Contents) -> int:
            saved = storage.read_json(contents.folder / "checkpoint.json")
            earlier = saved["run"]
            if contents.version == 1:
                earlier = _migrated_run(earlier, run, self.folder)
            if changed := [key for key in run if earlier.get(key) != run[key]]:
                raise BadInputError(
                    f"The checkpoint in {self.folder} was made with another {', '.join(changed)}. "
                    "Undo that change, or train afresh without resuming."
                )
            for number, array in enumerate(arrays):
                if (path := contents.folder / f"{number}.bin").stat().st_size < array.nbytes:
                    raise ValueError(f"{number}.bin is cut short")
                if isinstance(array, np.ndarray):  # `starting_point` reads the sharded ones.
                    with path.open("rb") as file:
                        file.readinto(array.data)
            return int(saved["done"])

        done = storage.read(self.folder, fill)
        report(f"Resuming from {self.folder}")
        return done

    def inner(self) -> "Checkpoints":
        """A second snapshot, for what a run prepares once. It is cleared with this one.

        Returns
        -------
        Checkpoints
            It lies in a subfolder of this one.
        """
        return Checkpoints(Path(self.folder, _INNER), self.every, self.resume)

    def is_due(self) -> bool:
        """Whether it is time for the next snapshot.

        Returns
        -------
        bool
            If it is true, call `save`.
        """
        return time.monotonic() >= self._due

    def save(self, run: JsonObject, arrays: Sequence[State], done: int) -> None:
        """Write a snapshot of `arrays`. `run` is the model's `identity`; `done` is its progress.

        Parameters
        ----------
        run : dict
            The model's `identity`.
        arrays : list of numpy.ndarray
            The state of training, always in the same order.
        done : int
            How far training has come, such as the number of finished epochs.
        """
        started = time.monotonic()
        with storage.writing(self.folder, "checkpoint") as folder:
            storage.write_json(folder / "checkpoint.json", {"run": run, "done": done})
            for number, array in enumerate(arrays):
                with (folder / f"{number}.bin").open("wb") as file:
                    if isinstance(array, np.ndarray):
                        file.write(array.data)
                    else:
                        array.write(file)
        ended = time.monotonic()
        self._due = ended + max(self.every, _WORK_PER_WRITE * (ended - started))

    def clear(self) -> None:
        """Delete the snapshot, once the finished model is safe."""
        self.check_writable()
        # The manifest goes first, so that a half-deleted snapshot is never read.
        Path(self.folder, storage.MANIFEST).unlink(missing_ok=True)
        shutil.rmtree(self.folder, ignore_errors=True)


def _migrated_run(saved: JsonObject, run: JsonObject, folder: storage.PathLike) -> JsonObject:
    """The identity in a checkpoint of format version 1, in today's terms.

    Its checksum of the graph was of another kind. Skip-gram also stored one of its corpus, which
    changes with the graph and with the number of passes, and so stands in for both.
    """
    if "corpus" not in saved:
        raise BadInputError(
            f"The checkpoint in {folder} is from an older pgl_hin, which trains this model "
            "differently. Finish the run with that one, or train afresh without resuming."
        )
    return run | {key: value for key, value in saved.items() if key not in ("graph", "epochs")}


def saved_run(checkpoints: Checkpoints) -> JsonObject:
    """The identity of the run that would be resumed, as it was stored. It is empty for none."""
    checkpoints.check_writable()
    if not checkpoints.resume or not Path(checkpoints.folder, storage.MANIFEST).exists():
        return {}
    return storage.read(
        checkpoints.folder,
        lambda contents: dict(storage.read_json(contents.folder / "checkpoint.json")["run"]),
    )


def starting_point(
    checkpoints: Checkpoints | None, run: JsonObject, arrays: Sequence[State]
) -> int:
    """Restore on rank 0, the only one that needs the folder, and pass its state to the others."""
    ranks = world()
    ranks.require_same(run)
    done = np.array([checkpoints.restore(run, arrays) if checkpoints and ranks.leads else 0])
    ranks.broadcast(done)
    if not done[0]:
        return 0
    for number, array in enumerate(arrays):
        if isinstance(array, np.ndarray):
            ranks.broadcast(array)
        elif checkpoints and ranks.leads:
            folder = storage.read(checkpoints.folder, lambda contents: contents.folder)
            with (folder / f"{number}.bin").open("rb") as file:
                array.read(file)
        else:
            array.read(None)
    return int(done[0])


def save_together(
    checkpoints: Checkpoints | None, run: JsonObject, arrays: Sequence[State], done: int
) -> None:
    """Save on rank 0, to which the other ranks send their parts of the sharded arrays."""
    if checkpoints and world().leads:
        checkpoints.save(run, arrays, done)
        return
    for array in arrays:
        if not isinstance(array, np.ndarray):
            array.write(None)
