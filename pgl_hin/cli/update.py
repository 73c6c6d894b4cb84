"""`pgl-hin update`"""

import os
from argparse import Namespace

from pgl_hin.config.files import override_values
from pgl_hin.pipeline.updating import update


def run(arguments: Namespace) -> None:
    done = update(
        arguments.model,
        edges=_tables(arguments.edges),
        nodes=_tables(arguments.nodes),
        labels=_tables(arguments.labels),
        graph=arguments.graph,
        remove=arguments.remove or None,
        remove_from=_tables(arguments.remove_from) or None,
        readmit=arguments.readmit or None,
        allow_unknown=arguments.allow_unknown,
        new_relations=arguments.new_relation,
        options=dict(override_values(arguments.opt)),
        retrain=arguments.retrain,
        output=arguments.output,
    )
    print(done)


def _tables(given: list[str]) -> list[tuple[str | None, str]]:
    """Split `NAME=FILE`. A path may hold the sign too, as `logs/day=2024-03-01` does."""
    tables: list[tuple[str | None, str]] = []
    for text in given:
        name, sign, path = text.partition("=")
        is_path = not sign or os.path.dirname(name) or os.path.exists(text)
        tables.append((None, text) if is_path else (name, path))
    return tables
