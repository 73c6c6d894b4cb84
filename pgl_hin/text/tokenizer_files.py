"""Reads the files that say how a pretrained model cuts a text into tokens."""

import json
import re
from pathlib import Path

from pgl_hin.core.errors import BadInputError
from pgl_hin.core.storage import JsonObject
from pgl_hin.text.backbone import Backbone
from pgl_hin.text.sentence_modules import SentenceModules, optional_json

# The classes that their files describe in full. Others first cut words in a way of their own.
_PLAIN_CLASS = re.compile(
    r"(Bert|Ernie|Electra|Roberta|Camembert|MPNet|PreTrained)(Fast)?Tokenizer|TokenizersBackend"
)
# What tokenizer_config.json calls the settings of BERT's normalizer, which it overrides.
_NORMALIZER_KEYS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}


def read_lines(path: Path) -> list[str]:
    """`splitlines` would also cut at U+2028, which is a token."""
    return path.read_text("utf-8").removesuffix("\n").split("\n")


def token_fields(modules: SentenceModules, name: str) -> JsonObject:
    """The fields of `Backbone` that make tokens, for the model `name`."""
    folder = modules.transformer
    config = optional_json(folder / "tokenizer_config.json")
    if (kind := config.get("tokenizer_class")) and not _PLAIN_CLASS.search(kind):
        raise BadInputError(
            f"{name} needs a {kind}, which pgl_hin cannot run. Choose a model whose tokens are "
            "described by its tokenizer.json or vocab.txt alone."
        )
    own = optional_json(folder / "tokenizer.json")
    if not own and not (folder / "vocab.txt").exists():
        raise BadInputError(
            f"The backbone {name} has no tokenizer.json or vocab.txt. Add that file."
        )
    lower_case, strip_accents = config.get("do_lower_case", True), config.get("strip_accents")
    # Without a post-processor, the file does not say which tokens open and close a text.
    is_whole = bool(own.get("post_processor"))
    return {
        "vocabulary": _word_pieces(folder, own),
        "lower_case": lower_case or modules.lower_case,
        "strip_accents": lower_case if strip_accents is None else strip_accents,
        "split_chinese": config.get("tokenize_chinese_chars", True),
        "tokenizer_json": _configured(own, config, modules.lower_case) if is_whole else None,
    }


def _word_pieces(folder: Path, tokenizer: JsonObject) -> list[str]:
    """From version 5 on, transformers writes only tokenizer.json."""
    if (folder / "vocab.txt").exists():
        return read_lines(folder / "vocab.txt")
    model = tokenizer["model"]
    if "max_input_chars_per_word" not in model and model.get("type") != "WordPiece":
        return []
    vocabulary = [""] * (max(model["vocab"].values()) + 1)
    for token, number in model["vocab"].items():
        vocabulary[number] = token
    return vocabulary


def _configured(tokenizer: JsonObject, config: JsonObject, lower_case: bool) -> str:
    """tokenizer.json, after the settings that transformers and sentence-transformers lay on it."""
    normalizer = tokenizer.get("normalizer")
    if normalizer and normalizer["type"] == "BertNormalizer":
        normalizer |= {ours: config[key] for key, ours in _NORMALIZER_KEYS.items() if key in config}
    if lower_case:
        steps = [{"type": "Lowercase"}, *([normalizer] if normalizer else [])]
        tokenizer["normalizer"] = {"type": "Sequence", "normalizers": steps}
    return json.dumps(tokenizer, ensure_ascii=False, separators=(",", ":"))


def require_usable_tokens(backbone: Backbone, name: str) -> None:
    """Refuse a tokenizer that does not load, or whose tokens do not fit the model."""
    missing = {"[CLS]", "[SEP]", "[UNK]"} - set(backbone.vocabulary)
    if missing and backbone.tokenizer_json is None:
        raise BadInputError(
            f"The vocabulary of {name} lacks {min(missing)}. Add the model's own tokenizer.json."
        )
    try:
        tokenizer = backbone.tokenizer
    except Exception as error:  # The library raises nothing narrower.
        raise BadInputError(
            f"Cannot read the tokenizer.json of {name} ({error}). Download it again."
        ) from error
    if len(tokenizer.encode("").ids) != 2:
        raise BadInputError(
            f"The tokenizer of {name} does not put one token before a text and one after it, as "
            "BERT's does. Choose another model."
        )
    # Special tokens that were added past the model's table never arise from a text.
    added = tokenizer.get_added_tokens_decoder()
    ends = [number + 1 for number, token in added.items() if not token.special]
    size = max(len(backbone.vocabulary), tokenizer.get_vocab_size(with_added_tokens=False), *ends)
    if size > backbone.config["vocab_size"]:
        raise BadInputError(
            f"The vocabulary of {name} is larger than its model's. Use the right one."
        )
