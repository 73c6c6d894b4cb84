"""What describes a pretrained text model: its shape, its tokens and how it makes one vector."""

import logging
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING, Literal

import numpy as np
import paddle

from pgl_hin.core.errors import BadInputError
from pgl_hin.core.runtime import slices
from pgl_hin.core.storage import JsonObject
from pgl_hin.nn.functional import normalize
from pgl_hin.nn.sequences import Texts

if TYPE_CHECKING:
    from tokenizers import Tokenizer

TextRole = Literal["query", "document", "default"]
"""A text asks, or is asked for, or is compared with others of its own kind."""

SPECIAL_TOKENS = ("[CLS]", "[SEP]", "[UNK]")
HEAD_ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU")
"""Torch and Paddle give these layers the same names."""

# PaddleNLP makes a token of every Unicode symbol, and of these few letters and digits.
_SYMBOL = "[\\p{S}\u00b2\u00b5\u00ba\u00d8\u014b\u01b1\u3007]"
_TEXTS_PER_BATCH = 1 << 14
# A token longer than 100 letters is unknown, so this much of a text is rarely too little.
_LETTERS_PER_TOKEN = 128
_TOKENS_TO_JUDGE = 64


def require_text_extra() -> None:
    if missing := [name for name in ("paddlenlp", "tokenizers") if find_spec(name) is None]:
        raise BadInputError(
            f"Text models need {' and '.join(missing)}. In the pgl_hin clone, on Python 3.10 to "
            '3.12, run: pip install ".[text]"'
        )


def import_paddlenlp() -> ModuleType:
    require_text_extra()
    handlers = logging.root.handlers[:]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It warns about its own dependencies.
        import paddlenlp.transformers

    logging.root.handlers[:] = handlers  # It adds one, which would echo every library's log.
    module: ModuleType = paddlenlp
    return module


class _Normalize(paddle.nn.Layer):
    def forward(self, vectors: paddle.Tensor) -> paddle.Tensor:
        return normalize(vectors)


@dataclass
class Backbone:
    """All of a pretrained model but its weights. A run folder stores these fields as JSON.

    A folder of format version 1 has only the first four. The defaults of the others therefore
    describe how that version read every text, and must not change.
    """

    config: JsonObject
    """The keywords of PaddleNLP's `ErnieConfig`."""
    vocabulary: list[str]
    lower_case: bool
    pooling: str
    """How its makers turn tokens into one vector, such as `cls`, `mean` or `max`."""
    strip_accents: bool | None = None
    """By default, accents go if the text is put into lower case."""
    split_chinese: bool = True
    """Whether each Chinese character is a word."""
    split_symbols: bool = False
    """Whether each symbol is a word, as in PaddleNLP."""
    layer_norm_epsilon: float = 1e-12
    prompts: dict[str, str] = field(default_factory=dict)
    """What to put before a text, by its `TextRole`."""
    head: list[JsonObject] = field(default_factory=list)
    """The layers after the pooling: `{kind: dense, size, activation}` or `{kind: normalize}`."""

    @property
    def width(self) -> int:
        """The length of a text's vector."""
        sizes = [layer["size"] for layer in self.head if layer["kind"] == "dense"]
        return int(sizes[-1] if sizes else self.config["hidden_size"])

    def network(self) -> paddle.nn.Layer:
        """An `ErnieModel` of this shape, with a `head`. Its weights are yet to be assigned."""
        kinds = import_paddlenlp().transformers
        with paddle.LazyGuard():  # Random weights would take longer than loading the real ones.
            ernie: paddle.nn.Layer = kinds.ErnieModel(kinds.ErnieConfig(**self.config))
        del ernie.pooler
        for layer in ernie.sublayers():
            if isinstance(layer, paddle.nn.LayerNorm):
                layer._epsilon = self.layer_norm_epsilon  # PaddleNLP has no setting for it.
        ernie.head = self._head()
        return ernie

    def _head(self) -> paddle.nn.Layer:
        layers: list[paddle.nn.Layer] = []
        width = self.config["hidden_size"]
        for layer in self.head:
            if layer["kind"] == "normalize":
                layers.append(_Normalize())
                continue
            activation = getattr(paddle.nn, layer["activation"])()
            layers.append(paddle.nn.Sequential(paddle.nn.Linear(width, layer["size"]), activation))
            width = layer["size"]
        head = paddle.nn.Sequential(*layers)
        for parameter in head.parameters():
            parameter.stop_gradient = True
        return head

    @cached_property
    def _tokenizer(self) -> "Tokenizer":
        """BERT's WordPiece. It knows no special tokens, so a "[SEP]" in a text stays text."""
        from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

        numbers = {token: number for number, token in enumerate(self.vocabulary)}
        tokenizer = Tokenizer(models.WordPiece(numbers, unk_token="[UNK]"))
        tokenizer.normalizer = normalizers.BertNormalizer(
            lowercase=self.lower_case,
            strip_accents=self.strip_accents,
            handle_chinese_chars=self.split_chinese,
        )
        splitters: list[pre_tokenizers.PreTokenizer] = [pre_tokenizers.BertPreTokenizer()]
        if self.split_symbols:
            splitters.append(pre_tokenizers.Split(Regex(_SYMBOL), "isolated"))
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(splitters)
        return tokenizer

    def prompt(self, role: TextRole) -> str:
        """What this model expects before a text in some role."""
        return self.prompts.get(role, "")

    def tokenize(self, texts: Sequence[str], max_seqlen: int) -> Texts:
        """The token ids of some texts. With CLS and SEP, each has at most `max_seqlen`."""
        cls_token, sep_token = map(self.vocabulary.index, ("[CLS]", "[SEP]"))
        pieces, lengths = [np.empty(0, np.int32)], [0]
        for part in slices(len(texts), _TEXTS_PER_BATCH):
            heads = [text[: max_seqlen * _LETTERS_PER_TOKEN] for text in texts[part]]
            encoded = self._tokenizer.encode_batch_fast(heads, add_special_tokens=False)
            ids = [[*each.ids[: max_seqlen - 2], sep_token] for each in encoded]
            pieces.append(np.array([token for each in ids for token in each], np.int32))
            lengths += map(len, ids)
        return Texts(np.concatenate(pieces), np.cumsum(lengths), cls_token)

    def require_readable(self, texts: Sequence[str], name: str) -> None:
        """Refuse texts whose tokens are mostly unknown, since all their vectors would be alike."""
        tokens = self.tokenize(texts, _TOKENS_TO_JUDGE).tokens
        unknown = int((tokens == self._tokenizer.token_to_id("[UNK]")).sum())
        total = len(tokens) - len(texts)  # Each text ends in a SEP.
        if 2 * unknown <= total:
            return
        letters = "".join(text[:_TOKENS_TO_JUDGE] for text in texts)
        if 2 * len(re.findall("[\u4e00-\u9fff]", letters)) > len(letters):
            better = "ernie-3.0-nano-zh or google-bert/bert-base-chinese"
        else:
            better = "google-bert/bert-base-multilingual-cased"
        raise BadInputError(
            f"The backbone {name} cannot read these texts: {unknown / total:.0%} of their tokens "
            f"are unknown to it. Set ernie_name to a model for their language, such as {better}."
        )
