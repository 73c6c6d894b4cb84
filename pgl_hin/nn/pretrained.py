"""A pretrained text model as PaddleNLP's `ErnieModel`, which can be tuned and exported."""

from collections.abc import Sequence

import paddle

from pgl_hin.core import storage
from pgl_hin.nn.functional import normalize
from pgl_hin.nn.weights import assign
from pgl_hin.text.backbone import Backbone
from pgl_hin.text.pretrained import load_pretrained
from pgl_hin.text.sources import import_paddlenlp


def load_backbone(
    name: str,
    dropout: float | None = None,
    version: int = storage.FORMAT_VERSION,
    pooling: str | None = None,
    texts: Sequence[str] = (),
) -> tuple[Backbone, paddle.nn.Layer]:
    """Load a pretrained text model.

    Parameters
    ----------
    name, version, pooling, texts
        As for `pgl_hin.text.pretrained.load_pretrained`.
    dropout
        Replaces the model's own dropout rates.

    Returns
    -------
    The model's description, and its `ErnieModel`.
    """
    import_paddlenlp()  # If it is missing, say so before any download.
    backbone, weights = load_pretrained(name, pooling, texts, version)
    if dropout is not None:
        backbone.config |= {"hidden_dropout_prob": dropout, "attention_probs_dropout_prob": dropout}
    ernie = empty_ernie(backbone)
    assign(ernie, weights, name)
    return backbone, ernie


def empty_ernie(backbone: Backbone) -> paddle.nn.Layer:
    """An `ErnieModel` of a backbone's shape, with a `head`. Its weights are yet to be assigned."""
    kinds = import_paddlenlp().transformers
    with paddle.LazyGuard():  # Random weights would take longer than loading the real ones.
        ernie: paddle.nn.Layer = kinds.ErnieModel(kinds.ErnieConfig(**backbone.config))
    del ernie.pooler
    for layer in ernie.sublayers():
        if isinstance(layer, paddle.nn.LayerNorm):
            layer._epsilon = backbone.layer_norm_epsilon  # PaddleNLP has no setting for it.
    # Paddle would read the padding token as zeros, and some configs give that number to CLS.
    ernie.embeddings.word_embeddings._padding_idx = None
    if backbone.relative_reach:
        heads = backbone.config["num_attention_heads"]
        ernie.relative_bias = _fixed(paddle.nn.Embedding(2 * backbone.relative_reach + 1, heads))
    ernie.head = _fixed(_head(backbone))
    return ernie


class _Normalize(paddle.nn.Layer):
    def forward(self, vectors: paddle.Tensor) -> paddle.Tensor:
        return normalize(vectors)


def _head(backbone: Backbone) -> paddle.nn.Layer:
    layers: list[paddle.nn.Layer] = []
    width = backbone.config["hidden_size"]
    for layer in backbone.head:
        if layer["kind"] == "normalize":
            layers.append(_Normalize())
            continue
        activation = getattr(paddle.nn, layer["activation"])()
        layers.append(paddle.nn.Sequential(paddle.nn.Linear(width, layer["size"]), activation))
        width = layer["size"]
    return paddle.nn.Sequential(*layers)


def _fixed(layer: paddle.nn.Layer) -> paddle.nn.Layer:
    for parameter in layer.parameters():
        parameter.stop_gradient = True
    return layer
