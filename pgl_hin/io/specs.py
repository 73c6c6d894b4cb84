"""The keys that describe where a graph's tables are, in Python and under `graph:` in YAML."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from pgl_hin.core.settings import OneOrMore, settings


def _known_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise ValueError("this is no text encoding; try utf-8, gbk or latin-1") from None
    return name


def _separator(sep: str) -> str:
    sep = {"\\t": "\t", "tab": "\t", "space": " "}.get(sep, sep)
    if not sep or set(sep) & set('"\r\n'):
        raise ValueError("a separator cannot be empty, a quote or a line end")
    return sep


def _conditions(value: object) -> object:
    """One condition may stand without a list around it."""
    if isinstance(value, list | tuple) and value and not isinstance(value[0], list | tuple):
        return [value]
    return value or []


Encoding = Annotated[str, AfterValidator(_known_encoding)]
Separator = Annotated[str, AfterValidator(_separator)]
Column = Annotated[int, Field(ge=0, strict=True)] | Annotated[str, Field(strict=True)]
Name = Annotated[str, Field(min_length=1)]
Columns = Annotated[OneOrMore[Column], Field(min_length=1)]
Conditions = Annotated[list[tuple[Column, OneOrMore[str]]], BeforeValidator(_conditions)]
Format = Literal[
    "delimited", "parquet", "feather", "jsonl", "xlsx", "mtx", "adjacency", "counted", "lines"
]


@settings
class Source:
    _: KW_ONLY
    path: Any
    """A file, folder, glob or list of them. In Python also a data frame."""
    format: Format | None = None
    """By default, as the file's ending says. `adjacency`, `counted` and `lines` must be named."""
    sheet: str | None = None
    """The name of the sheet, in a workbook that has several."""
    sep: Separator | None = None
    """What separates cells. By default tab, `::`, semicolon, comma, `|` or spaces, as fits."""
    header: bool | None = None
    """Whether the first row names the columns. Needed where the rows do not settle it."""
    ragged: bool = False
    """True lets rows differ in length. Their columns are counted from the left."""
    missing: OneOrMore[str] | None = None
    """Marks that stand for an empty cell, such as `[NA]`. With `[]`, every cell is a value."""
    ids: Literal["text", "number"] | None = None
    """`number` reads `7.0` and `7e+00` as the id `7`. `text` keeps every id as it is written."""
    skip_rows: Annotated[int, Field(ge=0)] = 0
    """Lines to pass over at the top."""
    encoding: Encoding | None = None
    """The text encoding, if it differs from the graph's."""
    decimal: Literal[".", ","] = "."
    """The decimal mark of weights and features."""
    list_sep: Separator | None = None
    """Splits a cell such as `a|b|c` into several destinations, labels or attribute values."""
    list_columns: OneOrMore[Column] = field(default_factory=list)
    """The columns that `list_sep` splits, where others hold that mark too. By default, all."""
    where: Conditions = field(default_factory=list)
    """`[column, value or values]`, or a list of such pairs: read only the rows that meet all."""


@settings
class EdgeSource(Source):
    _: KW_ONLY
    src: Name
    """The node type in the first column."""
    dst: Name
    """The node type in the second column."""
    relation: Name | None = None
    """The relation's name; `src2dst` by default."""
    relation_column: Column | None = None
    """A column that names each row's relation. `relation`, if given, prefixes those names."""
    columns: tuple[Columns, Columns] | None = None
    """The two ends, by name or position from 0. An end may be a list of columns."""
    weight: Column | None = None
    """The column of edge weights."""
    time: Column | None = None
    """The column of times, as numbers or dates, for a split by time."""
    time_format: str | None = None
    """The spelling of those dates, such as `"%d/%m/%Y"`, where more than one fits."""
    symmetry: bool | None = None
    """False makes this relation directed. By default, as the graph."""


@settings
class NodeSource(Source):
    _: KW_ONLY
    id: Column | None = None
    """The id column. By default, one named `id` or after the type, or the first."""
    name: Column | None = None
    """The column of display names."""
    text: Column | None = None
    """The column of texts."""
    features: OneOrMore[Column] = field(default_factory=list)
    """Columns of numbers; or one column of lists of numbers."""
    missing_features: Literal["error", "impute", "zero"] = "error"
    """What to do when a node of the graph has no row in this table of features."""
    attributes: OneOrMore[Column] | dict[str, Column] = field(default_factory=list)
    """Categorical columns: a list, or a mapping from the attribute's name to its column."""
    columns: OneOrMore[Column] | dict[str, Column] = field(default_factory=list)
    """Numbers or categories to filter answers by and to show, which no model reads. As above."""
    categories: OneOrMore[Column] | dict[str, Column] = field(default_factory=list)
    """Further such columns, which hold categories even if they look like numbers, as sizes may."""


@settings
class LabelSource(Source):
    _: KW_ONLY
    columns: tuple[Column, Column] | None = None
    """The node's column and the label's. A node may have several rows."""
    by: Literal["id", "name"] = "id"
    """Whether the first of those columns holds ids or display names."""


@settings
class GraphSource:
    _: KW_ONLY
    edges: Any = None
    """A list of edge tables. In Python also `{(src, dst) or (src, relation, dst): table}`."""
    nodes: dict[str, Any] = field(default_factory=dict)
    """A table per node type."""
    labels: dict[str, Any] = field(default_factory=dict)
    """A label table per node type."""
    splits: dict[str, dict[Literal["train", "valid", "test"], Any]] = field(default_factory=dict)
    """Per node type, a list of ids for each of `train`, `valid` and `test`."""
    unknown_labels: Literal["add", "skip", "error"] = "add"
    """For a label whose node the graph lacks. A classifier's config defaults to `error`."""
    layout: str | None = None
    """A known data set or folder format, to which the keys above may add."""
    path: Any = None
    """The layout's folder or file."""
    split: str | None = None
    """Which of a layout's own splits to use, by name or number. By default, the first."""
    etype2files: str | None = None
    """PGL's `"p2a:path,u2click2i:path"`."""
    ntype2files: str | None = None
    """PGL's `"p:path,a:path"`."""
    symmetry: bool = True
    """Whether edges can be followed both ways."""
    encoding: Encoding | None = None
    """The encoding of text files; UTF-8 by default."""


@dataclass
class Preset:
    """The tables of a known layout."""

    edges: list[EdgeSource]
    nodes: dict[str, NodeSource]
    labels: dict[str, LabelSource] = field(default_factory=dict)
