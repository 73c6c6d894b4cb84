"""One of the user's files: how it is read, and whether it holds edges, nodes or labels."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from pgl_hin.core.errors import BadInputError
from pgl_hin.core.settings import build
from pgl_hin.io.dialect import Wanted
from pgl_hin.io.sources import read_tables
from pgl_hin.io.specs import Source
from pgl_hin.io.table import Table
from pgl_hin.pipeline.drafting.columns import NOUNS, Profile, words_of

Kind = Literal["edges", "nodes", "labels"]

_SEARCHED_ROWS = 1000
_NEARLY_ALL = 0.98
PARTS = {"train", "training", "test", "valid", "validation", "val", "dev", "part"}
_FILLERS = PARTS | {"label", "labels", "edges", "features", "data", "meta", "metadata", "info", "u"}


def singular(word: str) -> str:
    """The usual English singular, to name a node type after its file.

    >>> [singular(word) for word in ("items", "movies", "categories", "class")]
    ['item', 'movie', 'category', 'class']
    """
    if word[:-1] in NOUNS or not word.endswith("ies"):
        return word.removesuffix("s") if not word.endswith("ss") else word
    return f"{word[:-3]}y"


@dataclass(eq=False)
class File:
    path: Path
    keys: dict[str, object]
    """The keys that the config needs to read it in the same way."""
    rows: int
    note: str
    columns: list[Profile]
    time_format: str | None = None
    kind: Kind = "edges"
    guesses: list[str] = field(default_factory=list)
    """What was decided about the table as a whole, and why."""

    @classmethod
    def read(cls, path: Path, options: Mapping[str, object]) -> "File":
        keys = dict(options)
        time_format, label = keys.pop("time_format", None), keys.pop("label", None)
        table, rows, guesses = *_first_part(path, keys), []
        if table.may_have_header and "header" not in keys and _starts_with_names(table):
            keys["header"] = True
            table, rows = _first_part(path, keys)
            guesses.append("The first row is taken for a header, since it holds only new words.")
        elif table.may_have_header or table.header_may_be_data or not table.names:
            keys.setdefault("header", table.names is not None)
        columns = [Profile(table, position) for position in range(len(table.columns))]
        if isinstance(label, int | str):
            columns[table.position(label)].holds_labels = True
        for column in columns:
            if column.numbers_the_rows:
                column.role = "left out: it numbers the rows"
            elif not column.count:
                column.role = "left out: it is empty, or holds neither numbers nor text"
        spelling = None if time_format is None else str(time_format)
        file = cls(path, keys, rows, table.note, columns, spelling, guesses=guesses)
        if len(file.free) < 2:
            raise BadInputError(
                f"{path} has {len(file.free)} usable column(s) ({table.note}), and two are needed. "
                "Leave it out, or set sep."
            )
        return file

    @property
    def free(self) -> list[Profile]:
        """The columns that have no role yet."""
        return [column for column in self.columns if not column.role]

    @property
    def words(self) -> list[str]:
        """Those of the file's name. In `u.item`, the ending is the one that says something."""
        stem, *endings = self.path.name.split(".")
        return words_of(stem) + [end for end in endings if end in NOUNS]

    @property
    def nouns(self) -> list[str]:
        return [singular(word) for word in self.words if word not in _FILLERS]

    @property
    def is_named_as_labels(self) -> bool:
        return bool({"label", "labels"} & {*self.words})

    @property
    def key(self) -> Profile:
        """In a table of nodes or labels, the column that says which node a row is about."""
        usable = [column for column in self.columns if not column.role.startswith("left out")]
        own = (c for c in usable if c.is_named_as_id and c.noun in ("", *self.nouns[-1:]))
        named = (c for c in usable if c.is_named_as_id)
        return next(own, None) or next(named, usable[0])

    def decide_kind(self, others: Sequence["File"]) -> None:
        key = self.key
        rest = [column for column in self.free if column is not key]
        ids = [column for column in rest if column.is_named_as_id]
        data = [column for column in rest if not column.is_named_as_id]
        has_labels = self.is_named_as_labels or any(column.is_named_as_label for column in data)
        names = {key.noun, *self.nouns[-1:]} - {""}
        is_referred_to = any(c.noun in names for file in others for c in file.columns)
        only_edge_facts = all(c.is_time or c.is_weight or c.is_event or c.is_outcome for c in data)
        unnamed_numbers = not key.words and all(c.numbers is not None for c in rest)

        if len(key.distinct) < _NEARLY_ALL * key.count:
            self.kind = "labels" if has_labels and not ids else "edges"
        elif has_labels and not ids and len(rest) == 1:
            self.kind = "labels"
        elif len(ids) >= 2 and not is_referred_to:
            key.role = "left out: it names each row, and no other table refers to it"
        elif not ((ids and only_edge_facts) or (unnamed_numbers and len(rest) <= 3)):
            is_pairs = len(rest) == 1 and not key.words and rest[0].share_in(key.distinct) > 0.3
            self.kind = "edges" if is_pairs else "nodes"


def _first_part(path: Path, keys: Mapping[str, object]) -> tuple[Table, int]:
    """A partitioned folder is judged by its first file. Also returns the number of all rows."""
    spec = build(Source, {**keys, "path": path}, f"-o {path.name}")
    tables = read_tables(spec, Wanted([0, 1], words=NOUNS))
    return tables[0], sum(map(len, tables))


def _starts_with_names(table: Table) -> bool:
    """Whether a first row that the reader cannot place has plain words that never come again."""
    first = [str(column[0].as_py() or "") for column in table.columns]
    below = table.take(np.arange(1, min(len(table), _SEARCHED_ROWS)))
    cells = {str(cell) for column in below.columns for cell in column.unique().to_pylist()}
    return all(re.fullmatch(r"[^\W\d][\w -]*", cell) for cell in first) and not cells & {*first}
