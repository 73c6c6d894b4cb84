"""Joins the tables into a config for `model: {name: auto}`, with its reasons as comments."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import yaml

from pgl_hin.config import load_config
from pgl_hin.config.files import override_values
from pgl_hin.core.errors import BadInputError, InputError, unknown
from pgl_hin.core.text_table import aligned, printable
from pgl_hin.pipeline import experiment
from pgl_hin.pipeline.drafting import tables
from pgl_hin.pipeline.drafting.files import File, singular
from pgl_hin.pipeline.drafting.node_types import NodeTypes
from pgl_hin.pipeline.drafting.tables import EdgeTable, Keys

_GOALS = ("buy", "purchase", "order", "transaction", "sale", "购买", "rating", "rate", "review")
"""The behaviours that are most worth predicting, in that order."""
_LEAST_TIMES = 20


def write_draft(paths: Sequence[str], output: Path, options: Sequence[str] = ()) -> str:
    """Write a config for some tables, and return the account of how they were understood.

    `options` are `key=value` for every table, or `FILE.key=value` for one. The keys are those
    of any table, `time_format`, and `label`, which names a column of labels.
    """
    if not paths:
        raise BadInputError("Name the tables to draft from: pgl-hin init FILE...")
    if output.exists():
        raise BadInputError(f"{output} exists already. Name another file with --output.")
    given = list(dict.fromkeys(map(Path, paths)))
    keys = _keys_by_file(given, options)
    draft = _Draft([_read(path, keys[path]) for path in given], output.parent)
    account = draft.account()
    output.parent.mkdir(parents=True, exist_ok=True)
    comments = "".join(f"# {line}".rstrip() + "\n" for line in account.splitlines())
    output.write_text(f"{comments}\n{draft.as_yaml(output.stem)}", "utf-8")
    return account


def check_draft(output: Path) -> None:
    """Load and split the graph as `train` will."""
    try:
        run = load_config(output)
        experiment.training_graph(experiment.graph_of(run), run)
    except InputError as error:
        raise BadInputError(f"Wrote {output}, but it needs an edit there. {error}") from error


def _keys_by_file(paths: Sequence[Path], options: Sequence[str]) -> dict[Path, Keys]:
    keys: dict[Path, Keys] = {path: {} for path in paths}
    for option, value in override_values(options):
        name, _, key = option.rpartition(".")
        if not (meant := [path for path in paths if name in ("", path.name, str(path))]):
            raise unknown("file", name, [path.name for path in paths], "-o")
        for path in meant:
            keys[path][key] = value
    return keys


def _read(path: Path, keys: Mapping[str, object]) -> File:
    try:
        return File.read(path, keys)
    except InputError as error:
        hint = f"\nFor init, set a table's key as -o {path.name}.KEY=VALUE." * path.exists()
        raise BadInputError(f"{error}{hint}") from error


@dataclass
class _Draft:
    files: list[File]
    folder: Path
    """Where the config will be, which its paths start from."""
    types: NodeTypes = field(default_factory=NodeTypes)
    edges: list[EdgeTable] = field(default_factory=list)
    tests: list[EdgeTable] = field(default_factory=list)
    nodes: dict[str, Keys] = field(default_factory=dict)
    labels: dict[str, Keys] = field(default_factory=dict)
    job: list[str] = field(default_factory=list)
    """What the config asks for, and why."""

    def __post_init__(self) -> None:
        for file in self.files:
            file.decide_kind([other for other in self.files if other is not file])
        # Tables with named columns go first, since the others can borrow their types.
        for file in sorted(self.files, key=lambda f: ("test" in f.words, not f.key.words)):
            if file.kind == "edges":
                self._describe_edges(file)
        for file in sorted(self.files, key=lambda f: f.kind != "nodes" or f.is_named_as_labels):
            if file.kind != "edges":
                self._describe_nodes(file)
        if not self.edges:
            raise BadInputError(
                f"{self.account()}\nNo table links two things. Add one with a row for each edge, "
                "such as a user and an item."
            )
        self.model, self.links = self._choose_job()

    def _describe_edges(self, file: File) -> None:
        def layout(file: File) -> list[object]:
            return [tables.relation_name(file), *(column.key for column in file.columns)]

        like = next((table for table in self.edges if layout(table.file) == layout(file)), None)
        is_test = "test" in file.words and bool(self.edges)
        (self.tests if is_test else self.edges).append(tables.edge_table(file, self.types, like))
        if like and not is_test:
            file.guesses.append(f"Its edges join those of {printable(like.file.path.name)}.")

    def _describe_nodes(self, file: File) -> None:
        node_type = self.types.of_key(file)
        has_references = any(c.words[-1:] == ["id"] for c in file.free if c is not file.key)
        if node_type is None and has_references:
            node_type = self.types.add(file.key.noun or "_".join(file.nouns) or "node", file.key)
        if node_type is None:
            file.guesses.append("It is left out, since no edge table has its ids.")
            return
        self._add(self.labels, node_type, file, tables.label_table)
        if file.kind == "nodes":
            self.edges += tables.references(file, node_type, self.types)
            self._add(self.nodes, node_type, file, tables.node_table)

    def _add(
        self,
        section: dict[str, Keys],
        node_type: str,
        file: File,
        keys_of: Callable[[File], Keys | None],
    ) -> None:
        """A type has one table of labels and one of data. The first to be offered stays."""
        free, keys = file.free, keys_of(file)
        if keys and node_type not in section:
            section[node_type] = self._path(file) | keys
        elif keys:
            for column in free:
                if column.role:
                    column.role = f"left out: {section[node_type]['path']} has this role already"

    def _path(self, file: File) -> Keys:
        try:
            return {"path": Path(os.path.relpath(file.path, self.folder)).as_posix()}
        except ValueError:  # Windows has no path from one drive to another.
            return {"path": str(file.path.absolute())}

    def _name(self, table: EdgeTable) -> str | None:
        """A relation needs a name only where another table joins the same types."""
        rivals = [each for each in self.edges if {each.src, each.dst} == {table.src, table.dst}]
        if len({tables.relation_name(each.file) for each in rivals}) == 1 or table.events:
            return None
        return tables.relation_name(table.file)

    def _choose_job(self) -> tuple[Keys, Keys | None]:
        for table in self.tests if self.labels else ():
            table.file.guesses.append("It is left out, since the job is to learn labels.")
        if self.labels:
            node_type = next(iter(self.labels))
            self.job.append(f"The job is to learn the labels of {node_type}.")
            return {"name": "auto", "node_type": node_type}, None

        table, name = self._target()
        relation = [table.src, *filter(None, [name]), table.dst]
        self.job.append(f"The job is to recommend for {'-'.join(relation)}.")
        links: Keys = {"relation": list(relation)}
        test = next((t for t in self.tests if (t.src, t.dst) == (table.src, table.dst)), None)
        for other in self.tests:
            use = "holds the test edges" if other is test else "is left out"
            other.file.guesses.append(f"It {use}, since its name says test.")
        if test:
            keys = {key: value for key, value in test.keys.items() if key != "relation_column"}
            if test.events and name:
                keys["where"] = [test.events.key, name]
            links["test"] = self._path(test.file) | keys
        elif self._splits_by_time(table):
            links["split"] = "time"
            self.job.append("The latest tenth of its edges is held out for the score.")
        else:
            self.job.append("A random tenth of its edges is held out for the score.")
        self.job.append("For production, delete `eval`, so that the model learns from every edge.")
        return {"name": "auto", "relation": relation}, links

    def _target(self) -> tuple[EdgeTable, str | None]:
        """A purchase or a rating if one is named, or else the largest table."""
        own = [table for table in self.edges if table.file.kind == "edges"] or self.edges
        for goal in _GOALS:
            for table in own:
                for event in table.events.distinct.to_pylist() if table.events else ():
                    if singular(event.lower()) == goal:
                        return table, event
                if goal in table.file.nouns and not table.events:
                    return table, self._name(table)
        largest = max(own, key=lambda table: table.file.rows)
        return largest, self._name(largest)

    def _splits_by_time(self, target: EdgeTable) -> bool:
        """That cuts every relation that has times, so they must all be in one unit."""
        latest = [abs(table.times.max()) for table in self.edges if table.times is not None]
        if target.times is None or max(latest) > 10 * min(latest):
            return False
        return len(np.unique(target.times)) >= _LEAST_TIMES

    def account(self) -> str:
        parts = []
        for file in self.files:
            rows = []
            for column in file.columns:
                rows.append((f"  {column.key}", column.first_cell[:24], column.role or "left out"))
            title = printable(f"{file.path}: {file.kind}, {file.rows:,} rows ({file.note})")
            columns = aligned(["  column", "first cell", "taken for"], rows)
            parts.append("\n".join([title, columns, *(f"  {guess}" for guess in file.guesses)]))
        return "\n\n".join([*parts, "\n".join(map(printable, self.job))]).rstrip()

    def as_yaml(self, name: str) -> str:
        lines = ["graph:", "  edges:"]
        for table in self.edges:
            ends = {"src": table.src, "relation": self._name(table), "dst": table.dst}
            keys = {key: value for key, value in ends.items() if value} | self._path(table.file)
            lines.append(f"    - {_inline(keys | table.keys)}")
        for title, section in (("nodes", self.nodes), ("labels", self.labels)):
            lines += [f"  {title}:"] if section else []
            lines += [f"    {_inline({t: keys})[1:-1]}" for t, keys in section.items()]
        if self.labels:
            lines.append("  unknown_labels: add   # A labelled id without edges is a node too.")
        lines.append(f"model: {_inline(self.model)}")
        if self.links:
            lines += ["eval:", f"  links: {_inline(self.links)}"]
        return "\n".join([*lines, _inline({"save_dir": f"output/{name}"})[1:-1], ""])


def _inline(keys: Mapping[str, object]) -> str:
    text: str = yaml.safe_dump(
        dict(keys), width=math.inf, sort_keys=False, allow_unicode=True, default_flow_style=True
    )
    return text.strip()
