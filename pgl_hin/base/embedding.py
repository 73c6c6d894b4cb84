"""What every model that yields vectors offers."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from pgl_hin.base.ranker import NodeId, Ranker
from pgl_hin.base.scores import Factors, Scores, cosines, unit_rows
from pgl_hin.base.visitors import Part, Reasons, Visitors, reads_no_text
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.log import report

if TYPE_CHECKING:
    import paddle

Neighbours = Sequence[Mapping[str, Iterable[NodeId]]]
"""For each new text, the nodes that it is linked to, as `{node type: ids}`."""


class Embedding(Ranker):
    """A model that gives each node a vector. Similar nodes are found by cosine.

    Attributes
    ----------
    embeddings_ : dict of str to numpy.ndarray
        For each node type, a float32 matrix with one row for each node of `graph_.ids(type)`.
    reached_ : dict of str to numpy.ndarray
        Whether training reached each node. One that it never reached has a vector of zeros.

    Example
    -------
    >>> import pgl_hin as hin
    >>> g = hin.HeteroGraph.from_edges({("user", "item"): ([1, 1, 2], ["tea", "cup", "tea"])})
    >>> model = hin.NetMF(embed_size=2, verbose=False).fit(g)
    >>> model.vectors("item").shape
    (2, 2)
    """

    saved_arrays: ClassVar[tuple[str, ...]] = ("embeddings_", "reached_")
    unreached_problem: ClassVar[str] = "was never reached in training, so it has no vector"

    embeddings_: dict[str, np.ndarray]

    def _report_unreached(self, verbose: bool) -> None:
        for node_type, nodes in self.graph_.nodes.items():
            if node_type not in self.reached_:
                report(f"{node_type}: not in the corpus, so it has no vectors.", verbose)
            elif len(rows := np.flatnonzero(~self.reached_[node_type])):
                examples = ", ".join(map(repr, nodes.ids.take(rows[:3]).to_pylist()))
                report(
                    f"{node_type}: training did not reach {len(rows):,} of {len(nodes):,} nodes "
                    f"(such as {examples}). Their vectors are zero, and searches leave them out.",
                    verbose,
                )

    def vectors(self, node_type: str | None = None) -> np.ndarray:
        """The vectors of one node type, or an error that says why it has none.

        Parameters
        ----------
        node_type : str, optional
            By default, the first type that has vectors.

        Returns
        -------
        numpy.ndarray
            `embeddings_[node_type]`, whose rows are in the order of `graph_.ids(node_type)`.

        Examples
        --------
        >>> import pgl_hin as hin
        >>> g = hin.HeteroGraph.from_edges({("user", "item"): (["ann", "ann", "bo"], [7, 8, 7])})
        >>> model = hin.DeepWalk(embed_size=8, verbose=False).fit(g)
        >>> model.vectors("item").shape
        (2, 8)
        """
        self.require_trained()
        node_type = node_type or next(iter(self.embeddings_))
        self.graph_.num_nodes(node_type)  # This refuses a type that the graph does not have.
        if node_type not in self.embeddings_:
            raise BadInputError(
                f"No {node_type} has a vector. Train with walks that keep that type."
            )
        return self.embeddings_[node_type]

    def similarity_scores(self, src: str, dst: str) -> Scores:
        return cosines(self.vectors(src), self.vectors(dst), self.reached_[dst])

    @property
    def reads_text(self) -> bool:
        return type(self).embed_text is not Embedding.embed_text

    def visitor_scores(self, relation: tuple[str, ...], visitors: Visitors) -> Scores:
        """By default, a text is embedded with the visitor's nodes as its neighbours."""
        if not visitors.has_text:
            return super().visitor_scores(relation, visitors)
        neighbours = visitors.with_own_edges(self.graph_, relation).neighbours(self.graph_)
        vectors = self.embed_text([text or "" for text in visitors.texts], neighbours)
        dst = relation[-1]
        items = self._kept(("cosines", dst), lambda: self.similarity_scores(dst, dst))
        assert isinstance(items, Factors)
        return items.asked_by(unit_rows(vectors))

    def link_reasons(self, relation: tuple[str, ...], visitor: Visitors, item: int) -> Reasons:
        """By default, the evidence for a text is the item's score for that text alone."""
        if not visitor.has_text:
            return super().link_reasons(relation, visitor, item)
        score = self.visitor_scores(relation, visitor.texts_alone()).block(np.array([0]))[0, item]
        parts = super().link_reasons(relation, replace(visitor, texts=[None]), item).parts
        own_parts = [part for part in parts if part.node_type]
        alone = not visitor.has_events and visitor.users[0] < 0
        return Reasons([Part("text", float(score)), *own_parts], bool(alone))

    def embed_text(self, texts: Sequence[str], neighbours: Neighbours | None = None) -> np.ndarray:
        """Give vectors to texts that are not in the graph. Only a model that reads text can.

        Parameters
        ----------
        texts : sequence of str
            The text of each new node.
        neighbours : sequence of mappings, optional
            For each text, the known nodes that it is linked to, as `{node type: ids}`.

        Returns
        -------
        numpy.ndarray
            One vector for each text, comparable with those in `embeddings_`.

        Examples
        --------
        >>> import pgl_hin as hin
        >>> vectors = hin.load("output/demo_erniesage").embed_text(["a red mug"])  # doctest: +SKIP
        """
        raise reads_no_text(self.name)

    def to_paddle(self, node_type: str | None = None) -> "paddle.nn.Embedding":
        """Copy the vectors of one node type into a Paddle layer, for use in your own network.

        Parameters
        ----------
        node_type : str, optional
            By default, the first type that has vectors.

        Returns
        -------
        paddle.nn.Embedding
            A trainable layer. `graph_.rows(node_type, ids)` gives the indices to look up.

        Examples
        --------
        >>> import pgl_hin as hin
        >>> g = hin.HeteroGraph.from_edges({("user", "item"): (["ann", "ann", "bo"], [7, 8, 7])})
        >>> model = hin.DeepWalk(embed_size=8, verbose=False).fit(g)
        >>> list(model.to_paddle("item").weight.shape)
        [2, 8]
        """
        import paddle

        vectors = self.vectors(node_type)
        start = paddle.nn.initializer.Constant(0)
        layer = paddle.nn.Embedding(*vectors.shape, weight_attr=paddle.ParamAttr(initializer=start))
        layer.weight.set_value(np.ascontiguousarray(vectors))
        return layer
