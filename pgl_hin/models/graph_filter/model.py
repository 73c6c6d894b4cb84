"""`GraphFilter`: recommendation without gradient descent."""

import threading
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, asdict, field
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field
from typing_extensions import Self

from pgl_hin.base import Checkpoints, Embedding
from pgl_hin.base.scores import Scores
from pgl_hin.base.visitors import Reasons, Visitors
from pgl_hin.core.deadline import current_deadline
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.runtime import require_memory
from pgl_hin.core.settings import OneOrMore, PathText, RelationSpec, build, settings
from pgl_hin.features.encoder import TEXT
from pgl_hin.graph import GraphLike, HeteroGraph, as_graph
from pgl_hin.models.graph_filter.building import COSINE_BANDS
from pgl_hin.models.graph_filter.choosing import Wishes, choose
from pgl_hin.models.graph_filter.contents import NodeData, meaning_name, node_data
from pgl_hin.models.graph_filter.learnt import Learnt
from pgl_hin.models.graph_filter.meaning import Meaning, is_readable_in, open_reader
from pgl_hin.models.graph_filter.paths import FilterPath
from pgl_hin.models.graph_filter.routes import EVERYONE, Routes, Shape
from pgl_hin.models.graph_filter.scores import Filter
from pgl_hin.models.graph_filter.stand_ins import StandIns
from pgl_hin.models.graph_filter.text_queries import Matcher, TextScores
from pgl_hin.models.graph_filter.tuning import Choice
from pgl_hin.models.graph_filter.vectors import node_vectors
from pgl_hin.models.graph_filter.visitors import visitor_rows

_Norm = Annotated[float, Field(ge=0, le=1)]
_Width = Annotated[int, Field(ge=1, le=4096)]

_USUAL_USER_NORM, _USUAL_ITEM_NORM, _MOST_RANK = 0.35, 0.35, 256
_EDGES_PER_DIRECTION = 64
_BYTES_PER_NODE_AND_DIRECTION = 12
_READING_SHARE = 0.25  # of the time until a deadline
_BUILDING = threading.Lock()


@settings
class GraphFilter(Embedding):
    """Recommends by passing a user's history through filters on the graph.

    The score is a weighted sum of paths. The main ones follow co-occurrence and the leading
    singular vectors of the relation. Other behaviours, side relations, attributes, texts, weights
    and times each add their own, and an item without edges is recommended from what else it has.
    Settings that are left out are chosen on held-out training edges.

    Attributes
    ----------
    relation_ : list of str
        The relation that it recommends for.
    chosen_ : dict
        The keywords that fit the same filter again without tuning.
    validation_ : dict
        The scores of the filter and of popularity on the edges that chose it; empty without tuning.

    Example
    -------
    >>> import pgl_hin as hin
    >>> users, items = ["ann", "ann", "bo", "cy"], ["tea", "cup", "tea", "saw"]
    >>> g = hin.HeteroGraph.from_edges({("user", "item"): (users, items)})
    >>> model = GraphFilter(verbose=False).fit(g)
    >>> hin.Recommender(model).recommend(["bo"], k=1)[0].tolist()
    [['cup']]
    """

    name: ClassVar[str] = "graph_filter"
    saved_values: ClassVar[tuple[str, ...]] = ("relation_", "chosen_", "validation_")
    unreached_problem: ClassVar[str] = "has no edge that leads to a vector"

    relation: RelationSpec | None = None
    """What to recommend: `[src, dst]` or `[src, name, dst]`. By default, that of `eval.links`, or
    the graph's only one."""
    _: KW_ONLY
    user_norm: _Norm | None = None
    """Each edge is divided by this power of its user's degree. By default, it is chosen."""
    item_norm: _Norm | None = None
    """Each edge is divided by this power of its item's degree. By default, it is chosen."""
    rank: _Width | None = None
    """The number of singular vectors in the score. By default, it is chosen, up to 256."""
    paths: Annotated[list[dict[str, Any]], Field(min_length=1, max_length=1000)] | None = None
    """The paths and their weights, as in `chosen_`. If they are given, nothing is tuned."""
    ignore: OneOrMore[str] = field(default_factory=list)
    """Side information that is not to be tried, such as `view` or `item attribute colour`."""
    ernie_name: PathText | None = None
    """The backbone that reads the items' texts. By default, one that suits their language."""
    text_vectors: str | None = None
    """The items' feature matrix with your own vectors of their texts, in place of a backbone."""
    text_precision: Literal["float32", "int8"] = "float32"
    """`int8` reads the texts sooner, and gives slightly different vectors."""
    text_cache: bool = True
    """Keep the texts' vectors on disk, so that later runs need not read them again."""
    validation: Literal["auto", "random", "time"] = "auto"
    """Which training edges are held out to tune on. `auto` takes both kinds if edges have times."""
    keep: OneOrMore[str] = field(default_factory=list)
    """As in `eval.links`: behaviours that keep the held-out pairs, though they look like copies."""
    dot_product: bool = False
    """Use only paths that are dot products, so that the FAISS index can serve recommendations."""
    embed_size: _Width = 128
    """The width of the vectors for search, plots and export."""
    verbose: bool = True
    """Show what was chosen on standard error."""

    def __post_init__(self) -> None:
        if self.ernie_name and self.text_vectors:
            raise BadInputError(
                "text_vectors takes the place of ernie_name. Give only one of them."
            )

    def fit(self, graph: GraphLike, checkpoints: Checkpoints | None = None) -> Self:
        """Choose the settings that were left out, and then fit on all edges.

        Parameters
        ----------
        graph : HeteroGraph, or a PGL or NetworkX graph
            It must hold `relation`. Whatever else it holds is tried as side information.
        checkpoints : Checkpoints, optional
            Not used, since the fit is short.

        Returns
        -------
        GraphFilter
            This model.
        """
        return self._fit(graph, earlier=None)

    def _fit(self, graph: GraphLike, earlier: "GraphFilter | None") -> Self:
        graph = self._begin(graph)
        relation = self._relation_in(graph)
        shape = self._first_shape(graph, relation)
        self._meaning = self._meaning_of(graph, relation[-1], earlier)
        routes = self._routes(graph, relation, self._node_data(graph, relation), shape)
        if not routes.seen.nnz:
            raise BadInputError(f"{'-'.join(relation)} has no edge of positive weight. Add some.")
        if self.paths is None:
            choice = self._choose(routes)
        else:
            choice = Choice(routes.shape, _parsed(self.paths), {})
        self.relation_, self.validation_ = list(relation), choice.scores
        self.chosen_: dict[str, Any] = asdict(choice.shape)
        if self._meaning and self._meaning.backbone:
            self.chosen_["ernie_name"] = self._meaning.backbone
        self.chosen_["paths"] = [path.rounded() for path in choice.paths]
        routes = routes.reshaped(choice.shape)
        self._filter: Filter | None = self._build(routes)
        vectors = node_vectors(routes, self._filter.paths, self.embed_size)
        self._learnt = Learnt.of(routes, choice.paths)
        self.embeddings_ = vectors
        self.reached_ = {node_type: own.any(axis=1) for node_type, own in vectors.items()}
        return self

    def applied_to(self, graph: GraphLike) -> Self:
        """A copy for an updated graph, fitted with the same choices and without tuning.

        Parameters
        ----------
        graph : HeteroGraph, or a PGL or NetworkX graph
            It must hold the relations and attributes that the paths use.

        Returns
        -------
        GraphFilter
            Its vectors are in a new basis, so they cannot be compared with the earlier ones.
        """
        self.require_trained()
        keywords: dict[str, Any] = self.settings() | self.chosen_ | {"relation": self.relation_}
        keywords["ernie_name"] = self.chosen_.get("ernie_name")
        return type(self)(**keywords)._fit(as_graph(graph), earlier=self)

    def _meaning_of(
        self, graph: HeteroGraph, items: str, earlier: "GraphFilter | None"
    ) -> Meaning | None:
        if self.text_vectors is not None:
            return Meaning.given(items, graph.nodes[items], self.text_vectors)
        name, column = meaning_name(items), graph.nodes[items].strings.get(TEXT)
        is_used = self.paths is None or any(p.step.endswith(name) for p in _parsed(self.paths))
        if column is None or name in self.ignore or not (is_used or self.ernie_name):
            return None
        known = earlier._meaning if earlier else None
        if earlier and known and column.equals(earlier.graph_.nodes[items].strings[TEXT]):
            return known
        reader = known.reader if known else None
        texts, backbone = column.fill_null("").to_pylist(), self.ernie_name
        if not any(map(str.strip, texts)):
            return None
        if reader is None:
            reader, backbone = open_reader(backbone, texts, self.text_precision)
        if reader is None:
            return None
        read = partial(reader.encode, role="document", cached=self.text_cache, threads=self.threads)
        deadline = current_deadline()
        if self.paths is None and not is_readable_in(_READING_SHARE * deadline.left, read, texts):
            deadline.cut_short.append("the texts' meaning")
            return None
        vectors = read(texts, verbose=self.verbose)
        vectors[[not text.strip() for text in texts]] = 0
        return Meaning.of(vectors, reader, backbone)

    def _node_data(self, graph: HeteroGraph, relation: tuple[str, ...]) -> NodeData:
        meanings = self._meaning.vectors if self._meaning else None
        return node_data(graph, relation, meanings, unread_features=[self.text_vectors])

    def _relation_in(self, graph: HeteroGraph) -> tuple[str, ...]:
        if self.relation is not None:
            graph.adjacency(self.relation)  # This refuses a relation that the graph does not have.
            return tuple(self.relation)
        if len(graph.relations) != 1:
            known = ", ".join("-".join(key) for key in graph.relations) or "(none)"
            raise BadInputError(f"Say which relation to recommend for. Choose from: {known}.")
        return next(iter(graph.relations))

    def _first_shape(self, graph: HeteroGraph, relation: tuple[str, ...]) -> Shape:
        users, items = graph.num_nodes(relation[0]), graph.num_nodes(relation[-1])
        # A spectrum that is nearly whole gives back the history and nothing else.
        supported = min(
            users // 2, items // 2, graph.adjacency(relation).nnz // _EDGES_PER_DIRECTION
        )
        rank = self.rank or min(_MOST_RANK, 2 ** int(np.log2(max(supported, 4))))
        width = min(max(rank, self.embed_size, COSINE_BANDS[-1]), users, items)
        require_memory(
            (users + items) * width * _BYTES_PER_NODE_AND_DIRECTION,
            f"A spectrum of {width} directions for {users + items:,} nodes",
            "Lower rank and embed_size.",
        )
        return Shape(
            _USUAL_USER_NORM if self.user_norm is None else self.user_norm,
            _USUAL_ITEM_NORM if self.item_norm is None else self.item_norm,
            rank,
        )

    def _routes(
        self, graph: HeteroGraph, relation: tuple[str, ...], data: NodeData, shape: Shape
    ) -> Routes:
        options = {"least_width": self.embed_size, "seed": self.seed}
        return Routes(graph, relation, data, shape, threads=self.threads, **options)

    def _choose(self, routes: Routes) -> Choice:
        free = [name for name in asdict(routes.shape) if getattr(self, name) is None]
        wishes = Wishes(free, self.ignore, self.dot_product, self.validation, self.keep)
        return choose(routes, wishes, self.verbose)

    def _build(self, routes: Routes) -> Filter:
        paths = _parsed(self.chosen_["paths"])
        for path in paths:
            routes.check(path)
        return Filter(routes, paths)

    def _ready(self) -> Filter:
        """The filter. A loaded model rebuilds its sparse steps when it is first asked."""
        self.require_trained()
        with _BUILDING:
            if self._filter is None:
                graph, relation = self.graph_, tuple(self.relation_)
                shape = Shape(*(self.chosen_[key] for key in ("user_norm", "item_norm", "rank")))
                routes = self._routes(graph, relation, self._node_data(graph, relation), shape)
                self._learnt.give_to(routes)
                self._filter = self._build(routes)
            return self._filter

    def _filter_for(self, relation: tuple[str, ...]) -> Filter:
        built, own = self._ready(), self.relation_
        name = relation[1] if len(relation) == 3 else built.routes.target
        stored_name = own[1] if len(own) == 3 else built.routes.target
        ends_differ = (relation[0], relation[-1]) != (own[0], own[-1])
        if ends_differ or name not in (built.routes.target, stored_name):
            raise BadInputError(
                f"This graph_filter recommends for {'-'.join(own)}, not {'-'.join(relation)}. "
                "Fit another with that relation."
            )
        return built

    def link_scores(self, relation: tuple[str, ...]) -> Scores:
        return self._filter_for(relation).scores()

    @property
    def reads_text(self) -> bool:
        self.require_trained()
        return TEXT in self.graph_.nodes[self.relation_[-1]].strings

    def personal_rows(self, relation: tuple[str, ...]) -> np.ndarray:
        built = self._filter_for(relation)
        counts = [edges.counts for name, edges in built.sources.items() if name != EVERYONE]
        return np.any([built.routes.sources[built.routes.target].edges.counts, *counts], axis=0)

    def visitor_scores(self, relation: tuple[str, ...], visitors: Visitors) -> Scores:
        built = self._filter_for(relation)
        rows = StandIns(built, visitor_rows(built.routes, visitors, built.sources)).rows
        if not visitors.has_text:
            return built.scores(rows)
        return TextScores(self._matcher(), visitors.texts, built, rows)

    def link_reasons(self, relation: tuple[str, ...], visitor: Visitors, item: int) -> Reasons:
        built = self._filter_for(relation)
        stand_ins = StandIns(built, visitor_rows(built.routes, visitor, built.sources))
        rows, parts = stand_ins.rows, stand_ins.credited(built.parts(stand_ins.rows, item))
        if visitor.has_text:
            parts = TextScores(self._matcher(), visitor.texts, built, rows).parts(item, parts)
        return Reasons(parts, additive=True)

    def _matcher(self) -> Matcher:
        items = self.relation_[-1]
        if not self.reads_text:
            raise BadInputError(f"No {items} has a text to match. Give them texts, and fit again.")
        return self._kept("matcher", lambda: Matcher(self.graph_.nodes[items], self._meaning))

    def training_summary(self) -> dict[str, object]:
        return super().training_summary() | {"chosen": self.chosen_, "validation": self.validation_}

    def _write_more(self, folder: Path) -> None:
        self._learnt.write(folder, max(self.chosen_["rank"], COSINE_BANDS[-1]))
        if self._meaning:
            self._meaning.write(folder)

    def _read_more(self, folder: Path) -> None:
        items = self.graph_.num_nodes(self.relation_[-1])
        self._filter, self._learnt = None, Learnt.read(folder, items)
        self._meaning, has_reader = None, "ernie_name" in self.chosen_
        if has_reader or self.text_vectors is not None:
            self._meaning = Meaning.read(folder, items, has_reader)


def _parsed(paths: Iterable[Mapping[str, Any]]) -> list[FilterPath]:
    return [build(FilterPath, path, "model.paths") for path in paths]
