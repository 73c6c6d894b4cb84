"""`pgl-hin plot`"""

from argparse import Namespace
from pathlib import Path

from pgl_hin.base import Embedding
from pgl_hin.base.registry import load_embedding, load_model
from pgl_hin.core.errors import BadInputError
from pgl_hin.evaluation import plots


def run(arguments: Namespace) -> None:
    model = load_model(arguments.model)
    losses = getattr(model, "loss_", None)
    folder = Path(arguments.output or Path(arguments.model, "plots"))
    options = arguments.types, arguments.color, arguments.names, arguments.max_nodes
    kinds = ["pca", "tsne"] * isinstance(model, Embedding) + ["loss"] * bool(losses)
    with plots.style():
        for kind in arguments.kind or kinds or ["pca"]:
            if kind != "loss":
                figure = plots.plot_vectors(load_embedding(arguments.model), kind, *options)
            elif losses:
                figure = plots.plot_loss(losses)
            else:
                raise BadInputError(f"{model.name} has no loss curve. Plot pca or tsne.")
            plots.save(figure, path := folder / f"{kind}.{arguments.format}")
            print(path)
