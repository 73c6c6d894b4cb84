"""What one column seems to hold, judging by its name and its cells."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgl_hin.core.errors import InputError
from pgl_hin.graph.ids import TEXT, as_text
from pgl_hin.graph.nodes import meant_as_numbers
from pgl_hin.io.dates import read_times
from pgl_hin.io.dialect import MISSING_MARKS, Column
from pgl_hin.io.table import Table, all_match, floats

ASKERS = {"user", "customer", "buyer", "visitor", "member", "reviewer", "client", "account", "uid"}
ASKERS |= {"shopper", "reader", "listener", "player", "student", "用户"}
OFFERS = {"item", "product", "sku", "asin", "isbn", "movie", "film", "book", "article", "song"}
OFFERS |= {"track", "video", "game", "business", "goods", "iid", "doi", "物品", "商品"}
PEERS = {"source", "target", "src", "dst", "from", "to", "head", "tail", "destination", "friend"}
PEERS |= {"follower", "followee", "followed", "citing", "cited", "sender", "receiver", "recipient"}
"""Names for one end of an edge between two nodes of the same type."""
NOUNS = ASKERS | OFFERS | PEERS | {"id", "node", "paper", "author", "page"}

_WEIGHTS = {"weight", "rating", "ratings", "stars", "score", "overall", "count", "plays", "times"}
_WEIGHTS |= {"quantity", "qty", "clicks", "views", "frequency", "playcount", "评分"}
_TIMES = {"time", "timestamp", "date", "datetime", "ts", "when", "day", "时间", "日期"}
_EVENTS = {"event", "action", "behavior", "behaviour", "relation", "type", "interaction", "行为"}
_OUTCOMES = {"label", "click", "clicked", "bought", "purchased", "liked", "converted"}
_LABELS = {"label", "labels", "class", "target", "y", "标签"}
_CODES = {"zip", "zipcode", "postcode", "code", "id", "category", "type", "group"}
_MOST_EVENTS = 20
_YEAR_1985, _YEAR_2096 = 5e8, 4e9


def words_of(name: str) -> list[str]:
    """The lower-case words of a column's or a file's name, without digits or RecBole's `:type`.

    >>> words_of("movieId"), words_of("User-ID:token"), words_of("clicks_2024")
    (['movie', 'id'], ['user', 'id'], ['clicks'])
    """
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|:(token|float)(_seq)?$", " ", name)
    words = re.findall(r"[^\W\d_]+", spaced.lower())
    if len(words) == 1 and words[0].removesuffix("id") in NOUNS and words[0] not in NOUNS:
        return [words[0].removesuffix("id"), "id"]
    return words


@dataclass(eq=False)
class Profile:
    """One column of a table, and what the draft makes of it."""

    table: Table
    position: int
    role: str = ""
    """What it was taken for, in words."""
    holds_labels: bool = False
    """Whether the user has said so."""

    @property
    def key(self) -> Column:
        """How a config names it."""
        names = self.table.names or []
        title = names[self.position] if names else ""
        return title if title and names.count(title) == 1 else self.position

    @cached_property
    def words(self) -> list[str]:
        return words_of(self.table.title(self.position)) if self.table.names else []

    @property
    def noun(self) -> str:
        """The name without its `id`, as `user` for `user_id`."""
        return "_".join(word for word in self.words if word != "id")

    @cached_property
    def is_nested(self) -> bool:
        return bool(pa.types.is_nested(self.table.columns[self.position].type))

    @cached_property
    def _counted(self) -> tuple[pa.Array, np.ndarray]:
        """Each different filled cell as text, and its count. Some columns cannot be text."""
        column = self.table.columns[self.position]
        try:
            counted = pc.value_counts(
                as_text(pc.list_flatten(column) if self.is_nested else column)
            )
        except (InputError, pa.ArrowException):
            return pa.array([], TEXT), np.zeros(0, int)
        counted = counted.filter(pc.not_equal(counted.field("values"), "").fill_null(False))
        return counted.field("values"), np.asarray(counted.field("counts"))

    @cached_property
    def _is_mark(self) -> np.ndarray:
        lowered = pc.utf8_lower(self._counted[0])
        return np.asarray(pc.is_in(lowered, pa.array(MISSING_MARKS, TEXT)))

    @property
    def first_cell(self) -> str:
        return "".join(self._counted[0][:1].to_pylist())

    @property
    def marks(self) -> list[str]:
        """The cells, such as `NA`, that usually stand for a missing value."""
        return list(self._counted[0].filter(self._is_mark).to_pylist())

    @cached_property
    def distinct(self) -> pa.Array:
        """The different values, in order of appearance."""
        return self._counted[0].filter(~self._is_mark)

    @cached_property
    def count(self) -> int:
        """The number of values, with their repeats."""
        return int(self._counted[1][~self._is_mark].sum())

    @cached_property
    def numbers(self) -> np.ndarray | None:
        """The `distinct` values, if all are numbers."""
        numbers = floats(pa.chunked_array([self.distinct])) if self.count else None
        return numbers if numbers is not None and np.isfinite(numbers).all() else None

    @property
    def has_stray_cells(self) -> bool:
        """Whether it is meant as numbers, but has cells such as `$12` that the reader refuses."""
        if self.numbers is not None or self.is_list or not self.count:
            return False
        return meant_as_numbers(as_text(self.table.unmarked(self.position)))

    @property
    def is_full(self) -> bool:
        return self.count == len(self.table) and not self.is_nested

    @property
    def has_fractions(self) -> bool:
        return self.numbers is not None and bool((self.numbers % 1).any())

    @property
    def is_list(self) -> bool:
        return self.is_nested or self.list_sep is not None

    @cached_property
    def list_sep(self) -> str | None:
        if self.is_nested or not len(self.distinct):
            return None
        if all_match(self.distinct, r"^\[.*\]$"):
            return ","
        for mark in "|;":
            items = pc.list_flatten(pc.split_pattern(self.distinct, mark))
            if len(items) > len(self.distinct) and len(pc.unique(items)) < 0.8 * len(items):
                return mark
        return None

    @cached_property
    def is_prose(self) -> bool:
        """Whether the cells are mostly different, and have several words or a line of Chinese."""
        if self.numbers is not None or self.is_list or 2 * len(self.distinct) <= self.count:
            return False
        pattern = r"\S+\s+\S|\p{Han}{4}"
        return bool(len(self.distinct)) and _share(self.distinct, pattern) > 0.5

    @property
    def numbers_the_rows(self) -> bool:
        """As pandas and R write them, under no name."""
        is_unnamed = self.table.names is not None and self.words in ([], ["unnamed"])
        counts = self.numbers is not None and len(self.numbers) == len(self.table)
        return self.position == 0 and is_unnamed and counts and len(self.table.columns) > 2

    @property
    def is_named_as_id(self) -> bool:
        if self.holds_labels:
            return False
        if self.words == ["target"]:  # Without a source, it is what to predict.
            return any(
                words_of(name)[:1] in (["source"], ["src"]) for name in self.table.names or []
            )
        return self.words[-1:] == ["id"] or (self.noun in NOUNS and not self.is_prose)

    @property
    def is_named_as_label(self) -> bool:
        return self.holds_labels or (bool(self.words) and self.words[-1] in _LABELS)

    @property
    def is_code(self) -> bool:
        """Whether its numbers only tell categories apart."""
        return bool(self.words) and self.words[-1] in _CODES and not self.has_fractions

    @property
    def is_weight(self) -> bool:
        return self.numbers is not None and bool(_WEIGHTS & {"".join(self.words), *self.words[-1:]})

    @property
    def is_outcome(self) -> bool:
        """Whether it says, as 0 or 1, if the row's edge came about."""
        is_binary = self.numbers is not None and set(np.unique(self.numbers)) == {0, 1}
        return is_binary and bool(_OUTCOMES & {*self.words})

    @property
    def is_event(self) -> bool:
        few = 1 < len(self.distinct) <= _MOST_EVENTS
        return few and self.is_full and bool(self.words) and {*self.words} <= {*_EVENTS, "name"}

    @cached_property
    def is_time(self) -> bool:
        if self.is_named_as_id or self.is_nested or not self.count:
            return False
        if _TIMES & {*self.words} or self.words[-1:] == ["at"]:
            return True
        if self.numbers is not None:
            scales = (self.numbers / unit for unit in (1, 1000))
            in_range = any(each.min() > _YEAR_1985 and each.max() < _YEAR_2096 for each in scales)
            return in_range and self.position > 1 and not self.words
        return _share(self.distinct, r"^\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}\b") == 1

    def times(self, time_format: str | None) -> np.ndarray:
        """The times as the reader will see them, or its error."""
        return read_times(self.table, self.position, time_format)

    def share_in(self, others: pa.Array) -> float:
        """The share of its distinct values that are among some others."""
        return float(pc.mean(pc.is_in(self.distinct, others)).as_py() or 0)


def _share(cells: pa.Array, pattern: str) -> float:
    return float(pc.mean(pc.match_substring_regex(cells, pattern)).as_py() or 0)
