"""Meta-paths: written by node types or relations, resolved against a graph."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from scipy import sparse

from pgl_hin.core.errors import BadInputError, InputError, unknown
from pgl_hin.graph.hetero import HeteroGraph
from pgl_hin.graph.relation import RelationKey, ends, mirrored_name

Direction = tuple[RelationKey, bool]
PathSpec = str | Sequence[str] | Sequence[tuple[str, str, str]]


@dataclass(frozen=True)
class Hop:
    """One step of a path, over one or more relations between the same two types."""

    src: str
    dst: str
    directions: tuple[Direction, ...]

    def matrix(self, graph: HeteroGraph) -> sparse.csr_array:
        """Boolean if no relation has weights; otherwise their sum, an unweighted edge being 1."""
        first, *others = (graph.follow(*direction) for direction in self.directions)
        return sum(others, first)


@dataclass(frozen=True)
class MetaPath:
    """A chain of hops.

    >>> g = HeteroGraph.from_edges({("paper", "author"): ([1], [2]), ("paper", "conf"): ([1], [3])})
    >>> [str(path) for path in MetaPath.parse("a2p-p2c-c2p-p2a; conf-paper-conf", g)]
    ['author-paper-conf-paper-author', 'conf-paper-conf']
    """

    hops: tuple[Hop, ...]

    @property
    def node_types(self) -> list[str]:
        return [self.hops[0].src, *(hop.dst for hop in self.hops)]

    def __str__(self) -> str:
        return "-".join(self.node_types)

    @classmethod
    def parse(cls, spec: PathSpec, graph: HeteroGraph) -> list["MetaPath"]:
        """Resolve one path, several joined by ";", a list of paths, or PyG's list of triples.

        Parameters
        ----------
        spec : str or list
            The paths, in any of the forms that `meta_path` takes.
        graph : HeteroGraph
            The graph whose types and relations they name.

        Returns
        -------
        list of MetaPath
            One for each path.

        Examples
        --------
        >>> import pgl_hin as hin
        >>> g = hin.HeteroGraph.from_edges({("user", "item"): (["ann", "ann", "bo"], [7, 8, 7])})
        >>> [str(path) for path in MetaPath.parse("user-item-user;item-user-item", g)]
        ['user-item-user', 'item-user-item']
        """
        items = [spec] if isinstance(spec, str) else list(spec)
        if items and not isinstance(items[0], str):
            items = ["-".join([items[0][0], *(f"{name}-{dst}" for _, name, dst in items)])]
        texts = [text.strip() for item in items for text in str(item).split(";") if text.strip()]
        if not texts:
            raise BadInputError('The meta-path is empty. Write one such as "author-paper-author".')
        paths = []
        for text in texts:
            try:
                paths.append(cls(tuple(_hops(text, graph))))
            except InputError as error:
                raise BadInputError(f"Meta-path {text!r}: {error}") from None
        return paths


def round_trips(graph: HeteroGraph, start: str, most_hops: int) -> Iterator[list[str]]:
    """The types of each way out from `start` that can be walked back, shortest first.

    No type comes twice, except as the last one.
    """
    pairs = dict.fromkeys(ends(*direction) for direction in graph.directions())
    ways = deque([[start]])
    while ways:
        way = ways.popleft()
        for src, dst in pairs:
            if src == way[-1] and (dst, src) in pairs and (dst not in way or dst == src):
                yield [*way, dst]
                if dst != src and len(way) < most_hops:
                    ways.append([*way, dst])


def there_and_back(way: Sequence[str]) -> str:
    return "-".join([*way, *way[-2::-1]])


def paths_to_each_type(graph: HeteroGraph, start: str) -> list[str]:
    """The shortest symmetric meta-path from `start` to each type, less those inside another."""
    shortest: dict[str, list[str]] = {}
    for way in islice(round_trips(graph, start, 4), 10_000):
        shortest.setdefault(way[-1], way)
    if not shortest:
        raise BadInputError(f"No relation leads from {start} and back. Set symmetry: true.")
    ways = shortest.values()
    return [there_and_back(w) for w in ways if not any(w == other[:-1] for other in ways)]


def _tokens(text: str, graph: HeteroGraph) -> list[str]:
    """Split at hyphens, except those inside a name that the graph has."""
    names = {*graph.node_types, *(key[1] for key in graph.relations)}
    whole = sorted((name for name in names if "-" in name), key=len, reverse=True)
    pattern = "|".join([*(rf"\s*{re.escape(name)}\s*(?=-|$)" for name in whole), "[^-]*"])
    return [token.strip() for token in re.findall(f"(?:^|-)({pattern})", text)]


def _hops(text: str, graph: HeteroGraph) -> list[Hop]:
    tokens = _tokens(text, graph)
    if "" in tokens:
        raise BadInputError("it has an empty step. Remove the extra hyphen.")
    for token in tokens:
        if token not in graph.nodes and not _named(token, graph):
            names = dict.fromkeys([*graph.nodes, *(key[1] for key in graph.relations)])
            raise _one_way(token, graph) or unknown("node type or relation", token, names)
    return _by_types(tokens, graph) if tokens[0] in graph.nodes else _by_relations(tokens, graph)


def _by_types(tokens: list[str], graph: HeteroGraph) -> list[Hop]:
    """`user-item-user`, where a relation may stand between two types: `user-buy-item`."""
    hops, src, name = [], tokens[0], None
    for token in tokens[1:]:
        if token not in graph.nodes and name is None:
            name = token
            continue
        options = graph.directions() if name is None else _named(name, graph)
        hops.append(_hop(src, token, options, graph))
        src, name = token, None
    if name is not None or not hops:
        raise BadInputError("it must go on to a node type, as in author-paper-author.")
    return hops


def _hop(src: str, dst: str, options: list[Direction], graph: HeteroGraph) -> Hop:
    if directions := tuple(option for option in options if ends(*option) == (src, dst)):
        return Hop(src, dst, directions)
    for key, relation in graph.relations.items():
        if key[::2] == (dst, src) and not relation.symmetry:
            raise _directed(key)
    onward = [f"{ends(*d)[1]} (by {d[0][1]})" for d in graph.directions() if ends(*d)[0] == src]
    raise BadInputError(
        f"it does not chain: no such edges lead from {src} to {dst}. "
        f"From {src} you can go to: {', '.join(onward) or 'nothing'}."
    )


def _by_relations(tokens: list[str], graph: HeteroGraph) -> list[Hop]:
    """`a2p-p2a` or `buy-buy`. A relation is followed backwards where only that chains."""
    failures = []
    for start in dict.fromkeys(ends(*option)[0] for option in _named(tokens[0], graph)):
        hops, src = [], start
        for token in tokens:
            options = _named(token, graph)
            onward = {ends(*option)[1] for option in options if ends(*option)[0] == src}
            if len(onward) != 1:
                problem = "has several destinations" if onward else "does not start"
                failures.append(f"it does not chain: {token} {problem} at {src}.")
                break
            dst = onward.pop()
            hops.append(_hop(src, dst, options, graph))
            src = dst
        else:
            return hops
    raise BadInputError(f"{failures[0]} Each step must start where the one before it ends.")


def _named(token: str, graph: HeteroGraph) -> list[Direction]:
    """The directions that a relation's name, or PGL's `a2p` or `u2buy2i`, can mean."""
    directions = graph.directions()
    exact = [
        (key, backwards)
        for key, backwards in directions
        # PGL's names carry their direction; a plain name such as "buy" serves both.
        if token == (mirrored_name(key[1]) if backwards and "2" in key[1] else key[1])
    ]
    if exact:
        return exact
    found = [direction for direction in directions if _abbreviates(token, direction)]
    if len(meanings := {ends(*direction) for direction in found}) > 1:
        options = " or ".join(sorted("2".join(pair) for pair in meanings))
        raise BadInputError(f"{token} could mean {options}. Write the types in full.")
    return found


def _abbreviates(token: str, direction: Direction) -> bool:
    (src, dst), name = ends(*direction), direction[0][1]
    return any(
        token.startswith(head) and len(token) > len(head) and dst.startswith(token[len(head) :])
        for size in range(1, len(src) + 1)
        for head in (f"{src[:size]}2", f"{src[:size]}2{name}2")
    )


def _one_way(token: str, graph: HeteroGraph) -> InputError | None:
    for key, relation in graph.relations.items():
        backwards = token == mirrored_name(key[1]) or _abbreviates(token, (key, True))
        if backwards and not relation.symmetry:
            return _directed(key)
    return None


def _directed(key: RelationKey) -> InputError:
    return BadInputError(
        f"{key[1]} only leads from {key[0]} to {key[2]}. Set symmetry: true to follow it both ways."
    )
