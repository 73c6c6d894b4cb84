"""The flags of `infer` that narrow its lists, and the history of a visitor."""

import re
from argparse import Namespace
from collections import defaultdict

from pgl_hin.cli.queries import listed_in
from pgl_hin.core.errors import BadInputError
from pgl_hin.graph import HeteroGraph
from pgl_hin.serving.askers import MAIN
from pgl_hin.serving.filters import Filters

_CONDITION = re.compile(r"([^<>!=]+?)\s*(<=|>=|!=|=)(?![<>=])\s*(.+)", re.DOTALL)
_OPERATORS = {"=": "any", "!=": "not", ">=": "min", "<=": "max"}
_UNESCAPED_COMMA = re.compile(r"(?<!\\),")


def filters(graph: HeteroGraph, node_type: str, arguments: Namespace) -> Filters:
    """The keywords for answers of a type."""
    return Filters(
        where=_where(arguments.where) or None,
        candidates=_nodes(graph, node_type, arguments.candidates, "--candidates", arguments),
        exclude=_nodes(graph, node_type, arguments.exclude, "--exclude", arguments),
        at_most=dict(map(_cap, arguments.at_most)) or None,
    )


def _where(conditions: list[str]) -> dict[str, object]:
    where: defaultdict[str, dict[str, object]] = defaultdict(dict)
    for condition in conditions:
        if not (match := _CONDITION.fullmatch(condition)):
            raise BadInputError(
                f"--where {condition}: write a column, one of {', '.join(_OPERATORS)} and a "
                "value, as in genre=war,drama or 'price<=20'."
            )
        name, sign, value = match.groups()
        if (operator := _OPERATORS[sign]) in where[name]:
            raise BadInputError(f"--where has {name}{sign} twice. Join the values with commas.")
        values = [each.replace("\\,", ",") for each in _UNESCAPED_COMMA.split(value)]
        where[name][operator] = values if operator in ("any", "not") else value
    return dict(where)


def _cap(given: str) -> tuple[str, int]:
    name, _, most = given.rpartition("=")
    if not (name and most.isdecimal()):
        raise BadInputError(f"--at-most {given}: write a column and a count, as in brand=2.")
    return name, int(most)


def _nodes(
    graph: HeteroGraph, node_type: str, given: list[str], flag: str, arguments: Namespace
) -> list[str] | None:
    nodes = []
    for each in given:
        if each.startswith("@"):
            nodes += listed_in(each[1:], graph, node_type, flag, arguments.encoding)
        else:
            nodes.append(each)
    return nodes if given else None


def history(
    graph: HeteroGraph, arguments: Namespace
) -> tuple[dict[str, list[str]] | None, dict[str, list[str]] | None]:
    """--history and --weights by relation. An item is in the relation asked for, unless it says."""
    if arguments.weights and len(arguments.weights) != len(arguments.history):
        raise BadInputError("--weights are those of --history. Give one for each of its items.")
    names = {name for _, name, _ in graph.relations}
    items: dict[str, list[str]] = {}
    weights: dict[str, list[str]] = {}
    for position, given in enumerate(arguments.history):
        name, colon, item = given.partition(":")
        if not (colon and name in names):
            name, item = MAIN, given
        items.setdefault(name, []).append(item)
        if arguments.weights:
            weights.setdefault(name, []).append(arguments.weights[position])
    return items or None, weights or None
