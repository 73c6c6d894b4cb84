"""`pgl-hin infer`"""

from argparse import Namespace
from pathlib import Path

from pgl_hin.base import Clusterer, Labeller, Ranker
from pgl_hin.base.registry import load_model
from pgl_hin.cli import answers, queries, rankings
from pgl_hin.cli.answers import Batches
from pgl_hin.cli.output import write_rows
from pgl_hin.core.errors import BadInputError


def run(arguments: Namespace) -> None:
    if arguments.neighbours and not arguments.text:
        raise BadInputError("--neighbours are those of new text. Add --text.")
    if arguments.save and arguments.graph is None:
        raise BadInputError("--save keeps the results for an updated graph. Add --graph.")
    if arguments.graph is None:
        model = load_model(arguments.model)
    else:
        from pgl_hin.pipeline.applying import apply_run  # a plain query starts faster without it

        model = apply_run(arguments.model, arguments.graph, arguments.save)
        asked = arguments.nodes or arguments.queries or arguments.all or arguments.text
        asked = asked or arguments.history or arguments.pairs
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
        batches = rankings.run(model, arguments, form)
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
    for name in ("history", "where", "candidates", "exclude", "at_most", "score", "pairs"):
        given[f"--{name.replace('_', '-')}"] = getattr(arguments, name)
    if options := [option for option, is_given in given.items() if is_given]:
        raise BadInputError(
            f"{model.name} gives labels and ranks nothing for a query. "
            f"Leave out {' and '.join(options)}."
        )


def _labels(model: Labeller, arguments: Namespace, every_class: bool) -> Batches:
    if arguments.text and (arguments.nodes or arguments.queries or arguments.all):
        raise BadInputError("Label either new --text or nodes of the graph. Leave one out.")
    if not arguments.text:
        node_type, rows, _ = queries.queries(model, arguments)
        return answers.labels(model, node_type, rows, every_class)
    if not hasattr(model, "classify_text"):
        raise BadInputError(
            f"{model.name} does not read text. Train erniesage_classifier for that."
        )
    probabilities = model.classify_text(arguments.text, queries.neighbours(model.graph_, arguments))
    return answers.text_labels(model, arguments.text, probabilities, every_class)
