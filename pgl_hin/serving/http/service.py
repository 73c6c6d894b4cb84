"""Puts requests to one model. All ranking is done by `Recommender`."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from pgl_hin.base import Embedding, Labeller, Model, Ranker
from pgl_hin.base.cache import Cache
from pgl_hin.core.errors import BadInputError, DamagedFolderError, InputError
from pgl_hin.core.storage import JsonObject
from pgl_hin.graph.relation import ends
from pgl_hin.serving.http import schemas
from pgl_hin.serving.lookup import resolve, type_of
from pgl_hin.serving.ranking import Ranking
from pgl_hin.serving.recommender import Recommender
from pgl_hin.serving.relations import own_relation, relation_called

Index = Literal["exact", "faiss"]
Relation = tuple[str, ...]


def class_names(model: Labeller) -> list[str]:
    """The name of each column of the probabilities. Most clusterings only number theirs."""
    count = model.probabilities(model.answered_types()[0]).shape[1]
    return [str(name) for name in getattr(model, "classes_", range(count))]


def _works(attempt: Callable[..., object], *arguments: object) -> bool:
    try:
        attempt(*arguments)
    except InputError:
        return False
    return True


def _items(ranking: Ranking, query: int, k: int | None = None) -> JsonObject:
    return {
        "items": ranking.items(query)[:k],
        "fallback": bool(ranking.fallback[query]),
        "skipped": ranking.skipped[query],
    }


class Service:
    """Answers are plain values in the form of `schemas`, since validating them would be slow.

    A method that takes a list gets requests of one kind, as `app` defines it for that route.
    """

    def __init__(
        self, model: Model, data: Path, relation: Sequence[str] | None, index: Index
    ) -> None:
        self.model, self._data, self._index = model, data, index
        self._given_relation = self._relation = self._called(relation)
        if self._relation is None and isinstance(model, Ranker):
            self._relation = own_relation(model, model.graph_)
        self._first_type = (self._given_relation or model.answered_types())[0]
        self._recommenders = Cache()

    @property
    def reads_text(self) -> bool:
        if isinstance(self.model, Ranker):
            return self.model.reads_text
        return hasattr(self.model, "classify_text")

    def _called(self, relation: Sequence[str] | None) -> Relation | None:
        return relation_called(relation, self.model, self.model.graph_) if relation else None

    def type_in(self, request: schemas.AboutNode) -> str:
        """The type of a request's node."""
        return request.type or type_of(self.model.graph_, [request.node], self._first_type)

    def _recommender(self, relation: Sequence[str] | None, strict: bool = False) -> Recommender:
        chosen = self._called(relation) or self._relation

        def build() -> Recommender:
            if not isinstance(self.model, Ranker):
                raise BadInputError(
                    f"{self.model.name} gives labels and ranks nothing. Use /labels."
                )
            if chosen:
                self.model.graph_.adjacency(chosen)  # So only relations that exist are kept.
            return Recommender(
                self.model, relation=chosen, index=self._index, cache=self._data, strict=strict
            )

        return self._recommenders.get((chosen, strict), build)

    def _link_recommender(self, request: schemas.AboutLinks) -> Recommender:
        recommender = self._recommender(request.relation, request.strict)
        if recommender.relation is None:
            choices = ", ".join(str(list(relation)) for relation in self.relations)
            raise BadInputError(
                'Say what to recommend with "relation", or start the server with --relation. '
                f"Choose from: {choices or '(none)'}."
            )
        return recommender

    @cached_property
    def relations(self) -> list[Relation]:
        """What the model can recommend, with the server's own choice first."""
        if not isinstance(model := self.model, Ranker):
            return []
        own = self._relation
        found = [own] if own and (self._given_relation or self._can_recommend(model, own)) else []
        if hasattr(model, "relation_"):
            return found
        ways = [(*ends(key, backwards), key[1]) for key, backwards in model.graph_.directions()]
        for node_type in model.answered_types():
            for src, dst, name in ways:
                is_only_way = sum(way[:2] == (src, dst) for way in ways) == 1
                relation = (src, dst) if is_only_way else (src, name, dst)
                is_new = relation not in found and (src, name, dst) not in found
                if src == node_type and is_new and self._can_recommend(model, relation):
                    found.append(relation)
        return found

    @staticmethod
    def _can_recommend(model: Ranker, relation: Relation) -> bool:
        if isinstance(model, Embedding):  # Building the scores might copy the vectors.
            return relation[0] in model.embeddings_ and relation[-1] in model.embeddings_
        return _works(model.link_scores, relation)

    def similar_among(self, node_type: str) -> list[str]:
        """The types whose nodes can be compared with this one's, starting with itself."""
        if not isinstance(model := self.model, Ranker) or node_type not in model.answered_types():
            return []
        others = sorted(model.answered_types(), key=lambda other: other != node_type)
        if isinstance(model, Embedding):
            return others
        return [other for other in others if _works(model.similarity_scores, node_type, other)]

    def warm(self) -> None:
        """Check the results, and do now what the first requests would have to wait for."""
        for result in ("embeddings_", "probabilities_"):
            for table in getattr(self.model, result, {}).values():
                if not np.isfinite(table.sum(dtype=float)):
                    raise DamagedFolderError(
                        f"{self._data.parent} is damaged (its results are not all numbers). "
                        "Restore it or save it again."
                    )
        if isinstance(self.model, Ranker):
            self._warm_ranker(self.model)
        elif self._relation or self._index != "exact":
            raise BadInputError(f"{self.model.name} ranks nothing. Omit --relation and --index.")
        elif self.reads_text:
            self.labels(schemas.LabelsRequest.model_validate({"text": "a"}))

    def _warm_ranker(self, model: Ranker) -> None:
        node_types = {self._first_type}
        for relation in self.relations[:1]:
            self._recommender(relation).warm()
            node_types.add(relation[-1])
        for node_type in node_types & model.reached_.keys():
            row = np.flatnonzero(model.reached_[node_type])[:1]
            ids = model.graph_.nodes[node_type].ids_at(row)
            with suppress(InputError):  # A path may lead to another type only.
                self._recommender(None).most_similar(ids, node_type=node_type)

    def recommend(self, requests: list[schemas.RecommendRequest]) -> list[JsonObject | Exception]:
        recommender = self._link_recommender(requests[0])
        queries, refusals = [], dict[int, Exception]()
        for position, request in enumerate(requests):
            try:
                query = recommender.prepare(
                    request.user,
                    history=request.history,
                    weights=request.weights,
                    text=request.text,
                    k=request.k,
                    keep_seen=request.keep_seen,
                    **request.filters(),
                )
                queries.append(query)
            except InputError as error:
                refusals[position] = error
        ranking = recommender.answer_together(queries)
        answers = (_items(ranking, position, query.k) for position, query in enumerate(queries))
        return [refusals.get(position) or next(answers) for position in range(len(requests))]

    def similar(self, requests: list[schemas.SimilarRequest]) -> list[JsonObject]:
        first = requests[0]
        recommender = self._recommender(None, first.strict)
        among, filters = first.among or first.type, first.filters()
        if first.text is None:
            nodes = [str(request.node) for request in requests]
            ranking = recommender.most_similar(
                nodes, first.k, node_type=self.type_in(first), among=among, **filters
            )
        else:
            texts = [str(request.text) for request in requests]
            linked = None if first.neighbours is None else [r.neighbours or {} for r in requests]
            ranking = recommender.for_text(
                texts, first.k, neighbours=linked, among=among, **filters
            )
        return [_items(ranking, position) for position in range(len(requests))]

    def score(self, request: schemas.ScoreRequest) -> JsonObject:
        scores = self._link_recommender(request).score(request.users, request.items)
        return {"scores": scores.tolist()}

    def explain(self, request: schemas.ExplainRequest) -> JsonObject:
        explanation = self._link_recommender(request).explain(
            request.user,
            request.item,
            request.k,
            history=request.history,
            weights=request.weights,
            text=request.text,
        )
        return asdict(explanation)

    def labels(self, request: schemas.LabelsRequest) -> JsonObject:
        if not isinstance(model := self.model, Labeller):
            raise BadInputError(f"{model.name} gives no labels. Use /recommend or /similar.")
        if request.text is None:
            node_type = self.type_in(request)
            table = model.probabilities(node_type)
            probabilities = table[resolve(model.graph_, node_type, [request.node])]
        elif hasattr(model, "classify_text"):
            linked = [request.neighbours] if request.neighbours else None
            probabilities = model.classify_text([request.text], linked)
        else:
            raise BadInputError(f"{model.name} does not read text. Use erniesage_classifier.")
        if not probabilities.any():
            return {"labels": [], "probabilities": {}}
        [given] = model.labels_for(probabilities)
        return {
            "labels": given if isinstance(given, list) else [str(given)],
            "probabilities": dict(zip(class_names(model), probabilities[0].tolist(), strict=True)),
        }
