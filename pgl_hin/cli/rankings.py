"""What `infer` asks of a model that ranks."""

from argparse import Namespace
from collections.abc import Callable

import numpy as np

from pgl_hin.base import Ranker
from pgl_hin.base.visitors import reads_no_text
from pgl_hin.cli import answers, queries
from pgl_hin.cli.answers import Batches
from pgl_hin.cli.filters import filters, history
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.log import report
from pgl_hin.graph.nodes import Nodes
from pgl_hin.serving import Recommender
from pgl_hin.serving.lookup import resolve
from pgl_hin.serving.ranking import Ranking
from pgl_hin.serving.relations import own_relation

_REASONS = 3


def run(model: Ranker, arguments: Namespace, form: str) -> Batches:
    if arguments.score or arguments.pairs:
        return _pairs(model, arguments)
    if arguments.weights and not arguments.history:
        raise BadInputError("--weights are those of a visitor's items. Add --history.")
    if arguments.history or arguments.text:
        return _visitors(model, arguments, form)
    own = queries.default_relation(model, arguments)
    may_recommend = arguments.recommend or own
    asked = queries.queries(model, arguments, strict=arguments.strict or not may_recommend)
    if own and asked.node_type == own[0] and arguments.recommend in (None, own[-1]):
        relation = _relation(model, arguments, own[-1])
    elif arguments.recommend:
        relation = (asked.node_type, *filter(None, [arguments.relation]), arguments.recommend)
    else:
        return _similar(model, asked, arguments)
    return _recommendations(model, asked, relation, arguments, form)


def _recommender_for(
    model: Ranker, arguments: Namespace, relation: tuple[str, ...] | None
) -> Recommender:
    cache, index = model.run_files_.folder, arguments.index
    return Recommender(model, relation=relation, index=index, cache=cache, strict=arguments.strict)


def _relation(model: Ranker, arguments: Namespace, dst: str | None) -> tuple[str, ...]:
    """The relation that the flags name, where no query has to give its source type."""
    own = own_relation(model, model.graph_)
    if own and dst in (None, own[-1]) and arguments.type in (None, own[0]):
        return (own[0], arguments.relation, own[-1]) if arguments.relation else own
    if dst is None:
        raise BadInputError("Say which type the answers have: --recommend TYPE.")
    src = queries.default_type(model, arguments, dst)
    return (src, *filter(None, [arguments.relation]), dst)


def _own_type(model: Ranker) -> str:
    """The type that the model recommends unless it is told otherwise, or else nothing."""
    return (own_relation(model, model.graph_) or [""])[-1]


def _similar(model: Ranker, asked: queries.Asked, arguments: Namespace) -> Batches:
    src, rows, typed = asked
    if (rows < 0).any():
        resolve(model.graph_, src, typed)  # This refuses the unknown query.
    dst, nodes = arguments.similar or src, model.graph_.nodes
    if arguments.explain and dst != src:
        raise BadInputError(
            f"--explain says why two {src} nodes are alike. Leave out the type {dst}, or use "
            "--recommend."
        )
    recommender = _recommender_for(model, arguments, (src, dst))
    narrowing = filters(model.graph_, dst, arguments)
    recommender.most_similar([], arguments.k, among=dst)  # This refuses types without an answer.
    rows = model.reached_rows(src, rows[model.reached_[src]] if arguments.all else rows)

    def ask(part: slice) -> Ranking:
        ids = nodes[src].ids.take(rows[part])
        return recommender.most_similar(ids, arguments.k, among=dst, **narrowing)

    def because(query: int, answer: int) -> str:
        return model.reasons(rows[query], answer)

    asking = answers.as_asked(nodes[src], rows)
    return answers.ranked(
        ask, asking, nodes[dst], arguments.k, because if arguments.explain else None
    )


def _recommendations(
    model: Ranker, asked: queries.Asked, relation: tuple[str, ...], arguments: Namespace, form: str
) -> Batches:
    (src, rows, typed), graph, dst = asked, model.graph_, relation[-1]
    recommender = _recommender_for(model, arguments, relation)
    narrowing = filters(graph, dst, arguments)
    asking = answers.as_asked(graph.nodes[src], rows, typed)

    def ask(part: slice) -> Ranking:
        users = asking.ids[part]
        return recommender.recommend(users, arguments.k, keep_seen=arguments.keep_seen, **narrowing)

    def because(query: int, answer: int) -> str:
        item = graph.nodes[dst].ids[answer].as_py()
        return str(recommender.explain(asking.ids[query].as_py(), item, _REASONS))

    return _recommended(ask, because, asking, recommender, arguments, form)


def _visitors(model: Ranker, arguments: Namespace, form: str) -> Batches:
    """One query for each text, or else for each user. They all have the same history."""
    graph, texts = model.graph_, arguments.text
    if texts and (arguments.neighbours or arguments.similar is not None):
        return _new_nodes(model, arguments)
    if arguments.similar is not None:
        raise BadInputError("--history asks for recommendations. Leave out --similar.")
    if texts and not model.reads_text:
        raise reads_no_text(model.name)
    users: list[str | None] = [None]
    asking = answers.as_nodes(texts or ["visitor"])
    if arguments.nodes or arguments.queries or arguments.all:
        arguments.type, rows, typed = queries.queries(model, arguments, arguments.strict)
        named = answers.as_asked(graph.nodes[arguments.type], rows, typed)
        users, asking = named.ids.to_pylist(), asking if texts else named
        if texts and len(users) != 1:
            raise BadInputError("--text goes with one user. Ask for each by themselves.")
    elif not arguments.history and arguments.recommend not in (None, _own_type(model)):
        return _new_nodes(model, arguments)
    relation = _relation(model, arguments, arguments.recommend)
    recommender, dst = _recommender_for(model, arguments, relation), relation[-1]
    narrowing, (events, weights) = filters(graph, dst, arguments), history(graph, arguments)
    askers = [(user, text) for user in users for text in texts or [None]]

    def ask(part: slice) -> Ranking:
        options = {"k": arguments.k, "keep_seen": arguments.keep_seen, "weights": weights}
        return recommender.answer_together(
            [
                recommender.prepare(user, events, text=text, **options, **narrowing)
                for user, text in askers[part]
            ]
        )

    def because(query: int, answer: int) -> str:
        (user, text), item = askers[query], graph.nodes[dst].ids[answer].as_py()
        brought = {"history": events, "weights": weights, "text": text}
        return str(recommender.explain(user, item, _REASONS, **brought))

    return _recommended(ask, because, asking, recommender, arguments, form)


def _recommended(
    ask: Callable[[slice], Ranking],
    because: Callable[[int, int], str],
    asking: Nodes,
    recommender: Recommender,
    arguments: Namespace,
    form: str,
) -> Batches:
    """The lists, with a column that flags the fallbacks. A table has it only if there are any."""
    assert recommender.relation is not None
    nodes, fallbacks = recommender.model.graph_.nodes[recommender.relation[-1]], 0
    explain = because if arguments.explain else None
    for batch in answers.ranked(ask, asking, nodes, arguments.k, explain, not arguments.strict):
        if not arguments.strict:
            flagged = np.asarray(batch["fallback"]) & (np.asarray(batch["rank"]) == 1)
            fallbacks += int(flagged.sum())
            if form == "table" and not flagged.any():
                batch = batch.drop_columns("fallback")
        yield batch
    if fallbacks:
        report(f"The model has nothing for {fallbacks:,} of the queries, which got popular items.")


def _new_nodes(model: Ranker, arguments: Namespace) -> Batches:
    """The texts as nodes of their own, and the nodes whose vectors are nearest to theirs."""
    if arguments.history or arguments.explain or arguments.nodes or arguments.queries:
        raise BadInputError(
            "--neighbours and --similar compare vectors. Leave out --history, --for and --explain."
        )
    graph, texts = model.graph_, arguments.text
    dst = arguments.recommend or arguments.similar or _own_type(model)
    recommender, linked = (
        _recommender_for(model, arguments, None),
        queries.neighbours(graph, arguments),
    )
    narrowing = filters(graph, dst, arguments)

    def ask(part: slice) -> Ranking:
        return recommender.for_text(
            texts[part], arguments.k, neighbours=linked[part], among=dst, **narrowing
        )

    ask(slice(0, 1))  # This refuses a model that reads no text, and an unknown type.
    return answers.ranked(ask, answers.as_nodes(texts), graph.nodes[dst], arguments.k)


def _pairs(model: Ranker, arguments: Namespace) -> Batches:
    """The scores of --pairs, or those of --score for each query."""
    lists = arguments.where, arguments.candidates, arguments.exclude, arguments.at_most
    if any(lists) or arguments.history or arguments.text or (arguments.score and arguments.pairs):
        raise BadInputError(
            "Given pairs take no filter, history or text. Use --recommend with --candidates."
        )
    graph = model.graph_
    if arguments.pairs:
        relation = _relation(model, arguments, arguments.recommend)
        users, items = queries.pairs(graph, relation[0], relation[-1], arguments)
    else:
        dst, given = queries.without_type(graph, arguments.score)
        arguments.recommend = dst or _relation(model, arguments, None)[-1]
        arguments.type, rows, typed = queries.queries(model, arguments, arguments.strict)
        relation = _relation(model, arguments, arguments.recommend)
        named = answers.as_asked(graph.nodes[arguments.type], rows, typed).ids.to_pylist()
        users, items = [user for user in named for _ in given], given * len(named)
    recommender = _recommender_for(model, arguments, relation)
    scores = recommender.score(users, items)
    if unknown := int(np.isnan(scores).sum()):
        report(f"{unknown:,} of the pairs have an end that the model does not know, and no score.")
    reasons = [
        str(recommender.explain(user, item, _REASONS)) if np.isfinite(score) else None
        for user, item, score in (
            zip(users, items, scores, strict=True) if arguments.explain else ()
        )
    ]
    return answers.pairs(users, items, scores, reasons if arguments.explain else None)
