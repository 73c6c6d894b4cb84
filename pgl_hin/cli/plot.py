"""`pgl-hin plot`"""

from argparse import Namespace
from pathlib import Path

from pgl_hin.errors import InputError
from pgl_hin.evaluation import plots
from pgl_hin.registry import load_embedding


def run(arguments: Namespace) -> None:
    model = load_embedding(arguments.model)
    losses = getattr(model, "loss_", None)
    folder = Path(arguments.output or Path(arguments.model, "plots"))
    options = arguments.types, arguments.color, arguments.names, arguments.max_nodes
    with plots.style():
        for kind in arguments.kind or ["pca", "tsne", *["loss"] * bool(losses)]:
            if kind != "loss":
                figure = plots.plot_vectors(model, kind, *options)
            elif losses:
                figure = plots.plot_loss(losses)
            else:
                raise InputError(f"{model.name} has no loss curve. Plot pca or tsne.")
            plots.save(figure, path := folder / f"{kind}.{arguments.format}")
            print(path)
