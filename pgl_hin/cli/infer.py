"""`pgl-hin infer`"""

from argparse import Namespace
from pathlib import Path

import numpy as np

from pgl_hin.base import Clusterer, Labeller, Ranker
from pgl_hin.base.registry import load_model
from pgl_hin.cli import answers, queries
from pgl_hin.cli.answers import Batches
from pgl_hin.cli.output import write_rows
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.log import report
from pgl_hin.serving import Recommender


def run(arguments: Namespace) -> None:
    if arguments.neighbours and not arguments.text:
        raise BadInputError("--neighbours are those of new text. Add --text.")
    if arguments.save and arguments.graph is None:
        raise BadInputError("--save keeps the results for an updated graph. Add --graph.")
    if arguments.graph is None:
        model = load_model(arguments.model)
    else:
        from pgl_hin.pipeline.updating import apply_run  # a plain query starts faster without it

        model = apply_run(arguments.model, arguments.graph, arguments.save)
        asked = arguments.nodes or arguments.queries or arguments.all or arguments.text
        if arguments.save and not asked and arguments.top is None:
            return
    if isinstance(model, Labeller):
        _refuse_ranking_options(model, arguments)
    form = arguments.format or _default_format(arguments.output)
    if arguments.top is not None:
        if not isinstance(model, Clusterer):
            raise BadInputError(
                f"--top lists clusters, and {model.name} makes none. Use --for or --all."
            )
        batches = answers.top_nodes(model, arguments.top or model.answered_types(), arguments.k)
    elif isinstance(model, Labeller):
        batches = _labels(model, arguments, every_class=form != "table")
    else:
        assert isinstance(model, Ranker)
        batches = _ranked(model, arguments)
    write_rows(batches, form, arguments.output)


def _default_format(output: str | None) -> str:
    if not output:
        return "table"
    return "jsonl" if Path(output).suffix == ".jsonl" else "tsv"


def _refuse_ranking_options(model: Labeller, arguments: Namespace) -> None:
    given = {
        "--recommend": arguments.recommend is not None,
        "--similar": arguments.similar is not None,
        "--explain": arguments.explain,
        "--relation": arguments.relation is not None,
        "--keep-seen": arguments.keep_seen,
        "--index": arguments.index != "exact",
    }
    if options := [option for option, is_given in given.items() if is_given]:
        raise BadInputError(
            f"{model.name} gives labels and ranks nothing for a query. "
            f"Leave out {' and '.join(options)}."
        )


def _labels(model: Labeller, arguments: Namespace, every_class: bool) -> Batches:
    if not arguments.text:
        return answers.labels(model, *queries.queries(model, arguments), every_class)
    if not hasattr(model, "classify_text"):
        raise BadInputError(
            f"{model.name} does not read text. Train erniesage_classifier for that."
        )
    probabilities = model.classify_text(arguments.text, queries.neighbours(model.graph_, arguments))
    return answers.text_labels(model, arguments.text, probabilities, every_class)


def _ranked(model: Ranker, arguments: Namespace) -> Batches:
    cache = model.run_files_.folder
    if arguments.text:
        dst = arguments.recommend or arguments.similar or getattr(model, "relation_", [""])[-1]
        neighbours = queries.neighbours(model.graph_, arguments)
        recommender = Recommender(model, index=arguments.index, cache=cache)
        search, count = recommender.text_search(arguments.text, neighbours, dst)
        asking, dst_nodes = answers.as_nodes(arguments.text), model.graph_.nodes[dst]
        return answers.ranked(search, asking, dst_nodes, np.arange(count), arguments.k)
    src, rows = queries.queries(model, arguments)
    dst = arguments.recommend or arguments.similar or src
    if arguments.explain and dst != src:
        raise BadInputError(
            f"--explain says why two {src} nodes are alike. Leave out the type {dst}."
        )
    relation = (src, *filter(None, [arguments.relation]), dst)
    recommender = Recommender(model, relation=relation, index=arguments.index, cache=cache)
    if arguments.recommend:
        search = recommender.link_search(arguments.keep_seen)
        if lost := int((~model.reached_[src][rows]).sum()):
            report(
                f"{lost:,} of the queries are unknown to the model, and get no personal answers."
            )
    else:
        search = recommender.similarity_search(src, dst)
        if arguments.all:
            rows = rows[model.reached_[src]]
        model.reached_rows(src, rows)
    nodes, explain = model.graph_.nodes, model.reasons if arguments.explain else None
    return answers.ranked(search, nodes[src], nodes[dst], rows, arguments.k, explain)
