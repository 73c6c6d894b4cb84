"""The vectors of texts that have been read before, in an SQLite file of the user's own."""

import hashlib
import os
import re
import sqlite3
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from pgl_hin.core.errors import BadInputError
from pgl_hin.core.log import report_once
from pgl_hin.core.runtime import slices

FOLDER_VARIABLE, SIZE_VARIABLE = "PGL_HIN_CACHE_DIR", "PGL_HIN_CACHE_MB"

_DEFAULT_MEGABYTES = 2000
_FILE = "text-vectors-1.sqlite"
_WAIT_SECONDS = 30
_KEYS_PER_STATEMENT = 900
_DIGEST_BYTES = 16
_SECONDS_PER_DAY = 86_400
# The day of an entry's last use has a table of its own, so that a hit rewrites no vector.
_SCHEMA = """
    PRAGMA page_size = 16384;
    PRAGMA auto_vacuum = FULL;
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS entries (
        id INTEGER PRIMARY KEY, text BLOB, reader BLOB, day INTEGER, UNIQUE (text, reader));
    CREATE INDEX IF NOT EXISTS by_age ON entries (day);
    CREATE TABLE IF NOT EXISTS vectors (
        id INTEGER PRIMARY KEY REFERENCES entries ON DELETE CASCADE, sealed BLOB);
    PRAGMA user_version = 1;
    COMMIT;
"""


def cache_file() -> Path:
    """Where the cache is, whether or not it exists."""
    from platformdirs import user_cache_path

    folder = os.environ.get(FOLDER_VARIABLE) or user_cache_path("pgl_hin", appauthor=False)
    return Path(folder).expanduser() / _FILE


def _size_limit() -> int:
    megabytes = os.environ.get(SIZE_VARIABLE, "").strip() or str(_DEFAULT_MEGABYTES)
    if not megabytes.isdecimal():
        raise BadInputError(
            f"{SIZE_VARIABLE} is {megabytes!r}. Give a whole number of megabytes, or 0 for none."
        )
    return int(megabytes) * 10**6


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:_DIGEST_BYTES]


def _text_key(text: str) -> bytes:
    return _digest(text.encode())


def _today() -> int:
    return int(time.time()) // _SECONDS_PER_DAY


def _marks(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))


def _make_private(path: Path) -> None:
    """Create the file for this account alone. Another's file could feed us any vectors."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        # An existing file is left unopened: closing it would drop the locks of other threads.
        path.touch(mode=0o600, exist_ok=False)
    except FileExistsError:
        status = path.lstat()
        if sys.platform != "win32" and status.st_uid != os.geteuid():
            raise PermissionError("it belongs to another account") from None
        if status.st_mode & 0o077:
            path.chmod(status.st_mode & 0o700)


@contextmanager
def _transaction(path: Path) -> Iterator[sqlite3.Connection]:
    """Each use has a connection of its own, which suits threads and forks alike."""
    _make_private(path)
    with closing(sqlite3.connect(path, _WAIT_SECONDS, isolation_level="IMMEDIATE")) as connection:
        connection.executescript("PRAGMA secure_delete = ON; PRAGMA foreign_keys = ON")
        if not connection.execute("PRAGMA user_version").fetchone()[0]:
            connection.executescript(_SCHEMA)
        with connection:
            yield connection


def _is_damage(error: Exception) -> bool:
    """Whether the file's contents are at fault, and not a lock, a permission or a full disk."""
    if isinstance(error, sqlite3.OperationalError):
        return not re.search("locked|readonly|full|I/O|unable to open", str(error))
    return isinstance(error, (sqlite3.DatabaseError, UnicodeDecodeError))


@contextmanager
def _removed_if_damaged(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not _is_damage(error):
            raise
        for each in (path, path.with_name(f"{path.name}-journal")):
            each.unlink(missing_ok=True)
        report_once(f"The cache of text vectors {path} was damaged, and starts anew.")


class VectorCache:
    """The entries of one reader. The cache only ever saves time, so its troubles stop no job.

    Parameters
    ----------
    reader
        A digest of all that shapes a vector besides its text.
    """

    def __init__(self, reader: bytes) -> None:
        self._reader, self._path, self._limit = reader[:_DIGEST_BYTES], cache_file(), _size_limit()
        self._working = self._limit > 0

    @contextmanager
    def _troubles_noted(self) -> Iterator[None]:
        try:
            with _removed_if_damaged(self._path):
                yield
        except (OSError, sqlite3.Error) as error:
            self._working = False
            report_once(
                f"Text vectors are not being kept in {self._path} ({error}). To keep them, set "
                f"{FOLDER_VARIABLE} to a folder of your own."
            )

    def _seal(self, key: bytes, vector: bytes) -> bytes:
        """SQLite does not notice damage within a value, so each one ends in a checksum."""
        return vector + _digest(self._reader + key + vector)

    def fill(self, texts: Sequence[str], vectors: np.ndarray) -> np.ndarray:
        """Write the known vectors of distinct texts into their rows, and return a mask of those."""
        found = np.zeros(len(texts), bool)
        if not self._working:
            return found
        rows = {_text_key(text): row for row, text in enumerate(texts)}
        keys, today, stale = sorted(rows), _today(), []
        with self._troubles_noted(), _transaction(self._path) as connection:
            for part in slices(len(keys), _KEYS_PER_STATEMENT):
                query = (
                    "SELECT id, text, day, CAST(sealed AS BLOB) FROM entries JOIN vectors"
                    f" USING (id) WHERE reader = ? AND text IN ({_marks(keys[part])})"
                )
                for number, key, day, sealed in connection.execute(
                    query, [self._reader, *keys[part]]
                ):
                    vector = (sealed or b"")[:-_DIGEST_BYTES]
                    if key in rows and sealed == self._seal(key, vector):
                        vectors[rows[key]], found[rows[key]] = np.frombuffer(vector, "<f4"), True
                        if day != today:
                            stale.append((today, number))
            if stale:
                connection.executemany("UPDATE entries SET day = ? WHERE id = ?", stale)
        return found

    def keep(self, texts: Sequence[str], vectors: np.ndarray) -> None:
        """Add some vectors, and drop those that were used longest ago if the file is too large."""
        if not self._working:
            return
        with self._troubles_noted(), _transaction(self._path) as connection:
            for text, vector in zip(texts, vectors.astype("<f4", copy=False), strict=True):
                key = _text_key(text)
                entry = connection.execute(
                    "REPLACE INTO entries VALUES (NULL, ?, ?, ?)", (key, self._reader, _today())
                )
                sealed = self._seal(key, vector.tobytes())
                connection.execute("REPLACE INTO vectors VALUES (?, ?)", (entry.lastrowid, sealed))
            self._shrink(connection)

    def _shrink(self, connection: sqlite3.Connection) -> None:
        used = """SELECT (page_count - freelist_count) * page_size
            FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
        oldest = (
            "DELETE FROM entries WHERE id IN (SELECT id FROM entries ORDER BY day, id LIMIT 64)"
        )
        while connection.execute(used).fetchone()[0] > self._limit:
            if not connection.execute(oldest).rowcount:
                break


def forget_texts(texts: str | Iterable[str]) -> int:
    """Erase the cached vectors of some texts, under every backbone and setting.

    Parameters
    ----------
    texts : str or iterable of str
        The texts, exactly as the graph held them.

    Returns
    -------
    int
        How many vectors were erased.

    Examples
    --------
    >>> import pgl_hin as hin
    >>> hin.forget_texts(["A text that its author has withdrawn"])  # doctest: +SKIP
    1
    """
    keys = [(_text_key(text),) for text in ([texts] if isinstance(texts, str) else texts) if text]
    path, erased = cache_file(), 0
    try:
        if keys and path.exists():
            with _removed_if_damaged(path), _transaction(path) as connection:
                erased = connection.executemany("DELETE FROM entries WHERE text = ?", keys).rowcount
    except (OSError, sqlite3.Error) as error:
        raise BadInputError(
            f"Cannot erase from the cache of text vectors ({error}). Delete {path} instead."
        ) from error
    return erased
