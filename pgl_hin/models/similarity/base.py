"""What the similarity measures share: no training, and recommendation through similar nodes."""

from dataclasses import KW_ONLY
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse
from typing_extensions import Self

from pgl_hin.base import Checkpoints, Ranker
from pgl_hin.base.cache import Cache
from pgl_hin.base.products import ProductScores, ProductSearch
from pgl_hin.base.scores import Scores
from pgl_hin.base.search import Search
from pgl_hin.base.visitors import Reasons, Visitors
from pgl_hin.base.zero_weights import zero_weights_note
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.settings import Count, settings
from pgl_hin.graph import GraphLike
from pgl_hin.models.similarity.reach import Reach
from pgl_hin.models.similarity.visitors import ByItems, ByReach


@settings
class Similarity(Ranker):
    """Scores are computed when they are asked for, so no n x n matrix is built or stored."""

    _: KW_ONLY
    peers: Count = 50
    """To recommend across two types, how many similar nodes vote."""

    def fit(self, graph: GraphLike, checkpoints: Checkpoints | None = None) -> Self:
        """Check the settings against a graph, and prepare to answer queries about it.

        Parameters
        ----------
        graph : HeteroGraph, PGL graph or NetworkX graph
            The graph to measure. An edge of weight zero counts as absent.
        checkpoints : Checkpoints, optional
            Not used, because there is no training to resume.

        Returns
        -------
        self
        """
        self._begin(graph)
        self._cache = Cache()
        self.reached_ = self._prepare()
        return self

    def applied_to(self, graph: GraphLike) -> Self:
        """The same measure on an updated graph. There is no training to keep.

        Parameters
        ----------
        graph : HeteroGraph, PGL graph or NetworkX graph
            The graph to measure.

        Returns
        -------
        Similarity
            A new model. This one keeps its graph.
        """
        self.require_trained()
        return type(self)(**self.settings()).fit(graph)

    def _prepare(self) -> dict[str, np.ndarray]:
        """Check the settings against `graph_`, and return `reached_`."""
        raise NotImplementedError

    def _read_more(self, folder: Path) -> None:
        super()._read_more(folder)
        self._cache = Cache()

    def _require_types(self, *node_types: str) -> None:
        for node_type in node_types:
            if node_type not in self.answered_types():
                self.graph_.num_nodes(node_type)  # This refuses a type that the graph lacks.
                own = " and ".join(self.answered_types())
                raise BadInputError(
                    f"This {self.name} scores {own} nodes, not {node_type}. Change its path."
                )

    def link_scores(self, relation: tuple[str, ...]) -> Scores:
        """Score edges by the votes of similar nodes, each weighted by its similarity.

        The query's `peers` most similar nodes vote for what they have an edge of `relation` to.
        If the measure does not compare the query's type, each node that the query has such an
        edge to votes for its own peers. Within one type, the score is the similarity itself.

        Parameters
        ----------
        relation : tuple of str
            `(src, name, dst)`, or `(src, dst)` for the edges of every relation between those types.

        Returns
        -------
        Scores
            A candidate without a vote scores -inf.
        """
        src, dst = relation[0], relation[-1]
        if src == dst:
            return self.similarity_scores(src, dst)
        links = self._voting_edges(relation)
        if src in self.answered_types():
            search = self.search(self._peer_scores(src), same_type=True)
            return ProductScores.of(partial(self._peers, search), links)
        search = self.search(self._peer_scores(dst), same_type=True)
        peers = self._peers(search, np.arange(self.graph_.num_nodes(dst)))
        return ProductScores.of(lambda rows: links[rows], peers)

    def visitor_scores(self, relation: tuple[str, ...], visitors: Visitors) -> Scores:
        """A visitor is measured like a node of the graph that had those edges."""
        usual = partial(super().visitor_scores, relation, visitors)
        return usual() if visitors.has_text else self._rule(relation).scores(visitors, usual)

    def link_reasons(self, relation: tuple[str, ...], visitor: Visitors, item: int) -> Reasons:
        """The score is split by the first step of each path, and the parts add up to it."""
        reasons = self._rule(relation).reasons(visitor, item)
        return reasons or super().link_reasons(relation, visitor, item)

    def _rule(self, relation: tuple[str, ...]) -> ByItems | ByReach:
        def build() -> ByItems | ByReach:
            scores, src = self.shared_link_scores(relation), relation[0]
            if not (self._lets_vote(relation) and isinstance(scores, ProductScores)):
                return ByReach(self._reach(relation, voting=False), scores.eligible, None, 0)
            (votes,) = scores.terms
            if src not in self.answered_types():
                return ByItems(self.graph_, relation, votes.right)
            return ByReach(self._reach(relation, voting=True), scores.eligible, votes, self.peers)

        return self._kept(("rule", relation), build)

    def _lets_vote(self, relation: tuple[str, ...]) -> bool:
        """Whether `link_scores` are votes, and not the measure's own scores."""
        return relation[0] != relation[-1]

    def _reach(self, relation: tuple[str, ...], voting: bool) -> Reach:
        """The measure from a visitor to the relation's sources if they vote, else to its ends."""
        raise NotImplementedError

    def _peer_scores(self, node_type: str) -> Scores:
        """The similarities that choose a node's peers and weigh their votes."""
        return self.similarity_scores(node_type, node_type)

    def _voting_edges(self, relation: tuple[str, ...]) -> sparse.csr_array:
        links = self.graph_.adjacency(relation)
        if not links.data.any():
            between = [key for key in self.graph_.relations if {*key[::2]} <= {*relation}]
            if note := zero_weights_note(self.graph_, between):
                raise BadInputError(f"No edge of {'-'.join(relation)} can vote. {note}")
        return links

    def search(
        self, scores: Scores, seen: sparse.csr_array | None = None, same_type: bool = False
    ) -> Search:
        if isinstance(scores, ProductScores):
            return ProductSearch(scores, seen, same_type)
        return super().search(scores, seen, same_type)

    def _peers(self, search: Search, rows: np.ndarray) -> sparse.csr_array:
        """Queries by nodes: the similarity of each query to its peers, and 0 for other nodes."""
        found, scores = search.best(rows, self.peers)
        askers, ranks = np.nonzero(found >= 0)
        entries = scores[askers, ranks], (askers, found[askers, ranks])
        return sparse.csr_array(entries, shape=(len(rows), len(search.scores.eligible)))
