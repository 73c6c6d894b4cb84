"""Chooses a backbone for the language of some texts, and refuses one that cannot read them."""

import re
from collections.abc import Sequence

from pgl_hin.core.errors import BadInputError
from pgl_hin.text.backbone import Backbone
from pgl_hin.text.sources import has_paddlenlp

CHINESE = "ernie-3.0-nano-zh"
ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

_TEXTS_TO_JUDGE = 2000
_LETTERS_TO_JUDGE = 200


def _sample(texts: Sequence[str]) -> list[str]:
    return [text[:_LETTERS_TO_JUDGE] for text in texts[:: len(texts) // _TEXTS_TO_JUDGE + 1]]


def default_backbone(texts: Sequence[str]) -> str:
    """The name of the backbone that suits some texts."""
    letters = "".join(filter(str.isalpha, "".join(_sample(texts))))
    if 3 * len(re.findall("[\u4e00-\u9fff]", letters)) > len(letters):
        return CHINESE if has_paddlenlp() else MULTILINGUAL
    foreign = len(re.findall("[^a-zA-Z]", letters))
    return MULTILINGUAL if 100 * foreign > len(letters) else ENGLISH


def require_readable(backbone: Backbone, texts: Sequence[str], name: str) -> None:
    """Refuse texts whose tokens are mostly unknown, since all their vectors would be alike."""
    sample = _sample(texts)
    tokens = backbone.tokenize(sample, _LETTERS_TO_JUDGE).tokens
    unknown = int((tokens == backbone.tokenizer.token_to_id("[UNK]")).sum())
    total = len(tokens) - len(sample)  # Each text ends in a SEP.
    if 2 * unknown > total:
        raise BadInputError(
            f"The backbone {name} cannot read these texts: {unknown / total:.0%} of their tokens "
            "are unknown to it. Set ernie_name to a model for their language, such as "
            f"{default_backbone(texts)}."
        )
