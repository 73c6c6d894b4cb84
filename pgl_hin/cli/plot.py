"""`pgl-hin plot`"""

from argparse import Namespace
from pathlib import Path

from pgl_hin.base import Embedding
from pgl_hin.base.registry import load_model, require_embedding
from pgl_hin.core.errors import BadInputError
from pgl_hin.evaluation import plots


def run(arguments: Namespace) -> None:
    model = load_model(arguments.model)
    losses = getattr(model, "loss_", None)
    folder = Path(arguments.output or Path(arguments.model, "plots"))
    options = arguments.types, arguments.color, arguments.names, arguments.max_nodes
    possible = ["pca", "tsne"] if isinstance(model, Embedding) else []
    if losses:
        possible.append("loss")
    with plots.style():
        # Where nothing is possible, asking for PCA gives the message that says why.
        for kind in arguments.kind or possible or ["pca"]:
            if kind != "loss":
                figure = plots.plot_vectors(
                    require_embedding(model, arguments.model), kind, *options
                )
            elif losses:
                figure = plots.plot_loss(losses)
            else:
                raise BadInputError(f"{model.name} has no loss curve. Plot pca or tsne.")
            path = folder / f"{kind}.{arguments.format}"
            plots.save(figure, path)
            print(path)
