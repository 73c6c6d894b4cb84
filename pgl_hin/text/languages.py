"""Chooses a backbone for the language of some texts, and refuses one that cannot read them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from pgl_hin.core.errors import BadInputError
from pgl_hin.core.runtime import slices
from pgl_hin.text.backbone import Backbone
from pgl_hin.text.sources import has_paddlenlp

CHINESE = "ernie-3.0-nano-zh"
ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

_TEXTS_TO_JUDGE = 600
_LETTERS_TO_JUDGE = 200
# A title alone is too short to show its language, so several are joined into one passage.
_BYTES_PER_PASSAGE = 120
# Names and loan words make some English passages look foreign. Another script leaves no doubt.
_MOST_FOREIGN, _MOST_IN_OTHER_SCRIPTS = 0.2, 0.05
# Titles lack the small words that mark English, so another language must lead by this log
# probability for each letter.
_LEAD_OVER_ENGLISH = 0.12
_LEAST_CHINESE = 0.7
_LATIN = re.compile("[A-Za-z\u00c0-\u024f\u1e00-\u1eff]")
_SYLLABLE = re.compile("[\u3040-\u9fff\uac00-\ud7af]")  # Kana, Chinese characters and Hangul
_UNKNOWN_TOKENS = ("[UNK]", "<unk>")


def _words_by_script(texts: Sequence[str]) -> tuple[str, str]:
    """The words of an even sample of the distinct texts: those in Latin letters, and the others."""
    distinct = [text for text in dict.fromkeys(texts) if text]
    sample = distinct[:: len(distinct) // _TEXTS_TO_JUDGE + 1]
    joined = " ".join(text[:_LETTERS_TO_JUDGE] for text in sample)
    # Marks count as letters, because they are the vowels of Hindi, Thai and others.
    spaces = {ord(each): " " for each in set(joined) if unicodedata.category(each)[0] not in "LM"}
    words = joined.translate(spaces).split()
    latin = [word for word in words if _LATIN.match(word) and _LATIN.match(word[-1])]
    in_latin = set(latin)
    return " ".join(latin), " ".join(word for word in words if word not in in_latin)


def _bytes_by_language(words: str) -> Counter[str]:
    from py3langid import rank

    sizes: Counter[str] = Counter()
    count = max(1, round(len(words.encode()) / _BYTES_PER_PASSAGE))
    for part in slices(len(words), len(words) // count + 1):
        # A catalogue repeats its words, and each repetition would count as new evidence.
        passage = " ".join(dict.fromkeys(words[part].lower().split()))
        scores = dict(rank(passage))
        scores["en"] += _LEAD_OVER_ENGLISH * len(passage)
        sizes[max(scores, key=scores.__getitem__)] += len(words[part].encode())
    return sizes


def default_backbone(texts: Sequence[str]) -> str:
    """The name of the backbone that suits the language of some texts.

    Parameters
    ----------
    texts : sequence of str
        All the texts that the backbone is to read. Only a sample is looked at.

    Returns
    -------
    str
        ERNIE for Chinese, an English model for English, and otherwise a multilingual one.

    Examples
    --------
    >>> default_backbone(["A red mug for hot drinks", "The desk with two drawers"])
    'sentence-transformers/all-MiniLM-L6-v2'
    >>> default_backbone(["Ein roter Becher mit Henkel", "Der Tisch mit zwei Schubladen"])
    'sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2'
    """
    latin, others = map(_bytes_by_language, _words_by_script(texts))
    total = latin.total() + others.total()
    foreign = total - latin["en"] - latin["zxx"]  # `zxx` is no language at all.
    if foreign <= _MOST_FOREIGN * total and others.total() <= _MOST_IN_OTHER_SCRIPTS * total:
        return ENGLISH
    is_chinese = sum(others[code] for code in ("zh", "wuu", "yue")) >= _LEAST_CHINESE * total
    return CHINESE if is_chinese and has_paddlenlp() else MULTILINGUAL


def require_readable(backbone: Backbone, texts: Sequence[str], name: str) -> None:
    """Refuse texts that a backbone does not know the words of, since its vectors would be noise."""
    if fault := _reading_fault(backbone, *_words_by_script(texts)):
        better = default_backbone(texts)
        raise BadInputError(
            f"The backbone {name} cannot read these texts: {fault}. Set ernie_name to a model for "
            f"their language, such as {MULTILINGUAL if better == name else better}."
        )


def _reading_fault(backbone: Backbone, latin: str, others: str) -> str | None:
    """Why a backbone cannot read the script that most of the texts are in, if it cannot."""
    is_latin = len(latin) >= len(others.encode())
    words = latin if is_latin else others
    if not (letters := len(words) - words.count(" ")):
        return None
    encoded = backbone.tokenizer.encode(words, add_special_tokens=False)
    unknown_ids = {backbone.tokenizer.token_to_id(token) for token in _UNKNOWN_TOKENS}
    spans = zip(encoded.ids, encoded.offsets, strict=True)
    unknown = sum(end - start for token, (start, end) in spans if token in unknown_ids) / letters
    if unknown > (0.5 if is_latin else 0.2):
        return f"{unknown:.0%} of their letters are in words that are unknown to it"
    # A model has only single letters or bytes for a script that it never learnt. One that knows a
    # script needs at most a token for a syllable sign, and half of one for a letter.
    syllables = len(_SYLLABLE.findall(words))
    if not is_latin and len(encoded) > 1.3 * syllables + 0.7 * (letters - syllables):
        return "it has no tokens for their words, and spells them letter by letter"
    return None
