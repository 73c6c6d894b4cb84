"""What describes a pretrained text model: its shape, its tokens and how it makes one vector."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Literal

import numpy as np

from pgl_hin.core.errors import BadInputError
from pgl_hin.core.runtime import slices
from pgl_hin.core.storage import JsonObject
from pgl_hin.text.sequences import Texts

if TYPE_CHECKING:
    from tokenizers import Tokenizer

TextRole = Literal["query", "document", "default"]
"""A text asks, or is asked for, or is compared with others of its own kind."""
Precision = Literal["float32", "int8"]

POOLINGS = ("cls", "mean", "max")
ACTIVATIONS = ("gelu", "relu")
HEAD_ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU")
"""Torch and Paddle give these layers the same names."""

# PaddleNLP makes a token of every Unicode symbol, and of these few letters and digits.
_SYMBOL = "[\\p{S}\u00b2\u00b5\u00ba\u00d8\u014b\u01b1\u3007]"
_TEXTS_PER_BATCH = 1 << 14
# A token longer than 100 letters is unknown, so this much of a text is rarely too little.
_LETTERS_PER_TOKEN = 128


@dataclass
class Backbone:
    """All of a pretrained model but its weights. A run folder stores these fields as JSON.

    A folder of format version 1 has only the first four. The defaults of the others therefore
    describe how that version read every text, and must not change.
    """

    config: JsonObject
    """The keywords of PaddleNLP's `ErnieConfig`."""
    vocabulary: list[str]
    """The WordPiece tokens, in order. It is empty for any other kind of tokenizer."""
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
    tokenizer_json: str | None = field(default=None, repr=False)
    """The model's own tokenizer. Without one, the vocabulary and the rules above make BERT's."""
    relative_reach: int = 0
    """Attention has a bias for each distance between two tokens up to this one, as in MPNet."""

    @property
    def width(self) -> int:
        """The length of a text's vector."""
        sizes = [layer["size"] for layer in self.head if layer["kind"] == "dense"]
        return int(sizes[-1] if sizes else self.config["hidden_size"])

    @property
    def is_made_for_similarity(self) -> bool:
        """Only a sentence-transformers model says how to pool or to normalise its vectors."""
        return self.pooling != "cls" or bool(self.head)

    def chosen_pooling(self, pooling: str) -> str:
        """`pooling`, or for `auto` the makers' choice. One that we cannot do is refused."""
        chosen = self.pooling if pooling == "auto" else pooling
        if chosen not in POOLINGS:
            raise BadInputError(
                f"This backbone pools its tokens by {chosen}, which pgl_hin cannot do. "
                "Choose another model, or set pooling to cls, mean or max."
            )
        return chosen

    def require_positions(self, count: int) -> None:
        """Refuse a sequence that is longer than the model's table of positions."""
        if count > (limit := self.config["max_position_embeddings"]):
            raise BadInputError(f"This backbone reads {limit} positions. Lower max_seqlen.")

    @cached_property
    def tokenizer(self) -> "Tokenizer":
        """It neither cuts nor pads, and a "[SEP]" in a text stays text."""
        from tokenizers import Tokenizer

        if self.tokenizer_json is None:
            return self._word_piece()
        tokenizer = Tokenizer.from_str(self.tokenizer_json)
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.encode_special_tokens = True
        return tokenizer

    def _word_piece(self) -> "Tokenizer":
        from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors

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
        ends = [(token, self.vocabulary.index(token)) for token in ("[SEP]", "[CLS]")]
        tokenizer.post_processor = processors.BertProcessing(*ends)
        return tokenizer

    def prompt(self, role: TextRole) -> str:
        """What this model expects before a text in some role."""
        return self.prompts.get(role, "")

    def tokenize(self, texts: Sequence[str], max_seqlen: int) -> Texts:
        """The token ids of some texts. With CLS and SEP, each has at most `max_seqlen`."""
        cls_token, sep_token = self.tokenizer.encode("").ids
        pieces, lengths = [np.empty(0, np.int32)], [0]
        for part in slices(len(texts), _TEXTS_PER_BATCH):
            heads = [text[: max_seqlen * _LETTERS_PER_TOKEN] for text in texts[part]]
            encoded = self.tokenizer.encode_batch_fast(heads, add_special_tokens=False)
            ids = [[*each.ids[: max_seqlen - 2], sep_token] for each in encoded]
            pieces.append(np.fromiter(chain.from_iterable(ids), np.int32))
            lengths += map(len, ids)
        return Texts(np.concatenate(pieces), np.cumsum(lengths), cls_token)

    def tokenizer_files(self) -> dict[str, str]:
        """What another program needs to make the same tokens, by the usual file names."""
        files = {"tokenizer.json": self.tokenizer.to_str()}
        if self.vocabulary:
            files["vocab.txt"] = "".join(f"{token}\n" for token in self.vocabulary)
        return files
