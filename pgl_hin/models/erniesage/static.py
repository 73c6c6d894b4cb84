"""An ERNIESage network as a static graph, which `paddle.inference` runs without Python."""

import tempfile
import warnings
from pathlib import Path

import paddle
from paddle.static import InputSpec

from pgl_hin.core.errors import BadInputError
from pgl_hin.nn.erniesage import ERNIESageNode, SageLayer


class _Served(paddle.nn.Layer):
    def __init__(self, network: ERNIESageNode) -> None:
        super().__init__()
        self.network = network

    def forward(self, inputs: list[paddle.Tensor]) -> paddle.Tensor:
        vectors = self.network(*inputs)
        return self.network.logits(vectors) if hasattr(self.network, "classifier") else vectors


def save_static(network: ERNIESageNode, folder: Path) -> None:
    """Write model.json, model.pdiparams and the tokenizer's files into a folder."""
    if not all(isinstance(layer, SageLayer) for layer in network.layers):
        raise BadInputError(
            "PGL's convolutions have no static form. Train with a built-in aggregator."
        )
    tokenizer_files = network.encoder.backbone.tokenizer_files()
    for name in tokenizer_files:
        if (folder / name).exists() and not (folder / "model.pdiparams").exists():
            raise BadInputError(
                f"Exporting would replace your {folder / name}. Choose another folder."
            )
    hops = range(1, 1 + len(network.layers))
    indices = ["rows_0", *(f"rows_{hop}" for hop in hops), *(f"parents_{hop}" for hop in hops)]
    specs = [InputSpec([None, None], "int64", name) for name in ("tokens", "positions", "parts")]
    specs += [InputSpec([None], "int64", name) for name in indices]
    served = _Served(network)
    served.eval()
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as staging, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The tracer comments on Paddle's own layers.
        static = paddle.jit.to_static(served, input_spec=[specs], full_graph=True)
        paddle.jit.save(static, f"{staging}/model")
        static.forward.rollback()
        for name, content in tokenizer_files.items():
            Path(staging, name).write_text(content, "utf-8")
        for name in ("model.pdiparams", "model.json", *tokenizer_files):
            Path(staging, name).replace(folder / name)
