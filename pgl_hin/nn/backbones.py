"""Finds and loads a pretrained text model as PaddleNLP's `ErnieModel`, with its vocabulary."""

import logging
import pickle
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import paddle

from pgl_hin.core import storage
from pgl_hin.core.errors import BadInputError, InputError, unknown
from pgl_hin.core.runtime import slices
from pgl_hin.nn.sequences import Texts
from pgl_hin.nn.weights import assign

_CONFIG_KEYS = """
    vocab_size hidden_size num_hidden_layers num_attention_heads intermediate_size hidden_act
    hidden_dropout_prob attention_probs_dropout_prob max_position_embeddings type_vocab_size
    task_type_vocab_size use_task_id task_id pad_token_id
""".split()
_BERT_TO_ERNIE = {
    r"^(bert|ernie)\.": "",
    r"\.gamma$": ".weight",
    r"\.beta$": ".bias",
    r"^embeddings\.LayerNorm": "embeddings.layer_norm",
    r"attention\.self\.(q|k|v)(uery|ey|alue)": r"self_attn.\1_proj",
    r"attention\.output\.dense": "self_attn.out_proj",
    r"attention\.output\.LayerNorm": "norm1",
    r"intermediate\.dense": "linear1",
    r"output\.dense": "linear2",
    r"output\.LayerNorm": "norm2",
    r"^encoder\.layer\.": "encoder.layers.",
}
_HUB_FILES = [
    "config.json",
    "tokenizer_config.json",
    "vocab.txt",
    "model.safetensors",
    "1_Pooling/*",
]
_SPECIAL = ("[CLS]", "[SEP]", "[UNK]")
_TEXTS_PER_BATCH = 1 << 14
# A token longer than 100 letters is unknown, so this much of a text is rarely too little.
_LETTERS_PER_TOKEN = 128


def require_text_extra() -> None:
    if missing := [name for name in ("paddlenlp", "tokenizers") if find_spec(name) is None]:
        raise BadInputError(
            f"Text models need {' and '.join(missing)}. In the pgl_hin clone, on Python 3.10 to "
            '3.12, run: pip install ".[text]"'
        )


def _paddlenlp() -> Any:
    require_text_extra()
    handlers = logging.root.handlers[:]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about its own dependencies
        import paddlenlp.transformers

    logging.root.handlers[:] = handlers  # it adds one, which would echo every library's log
    return paddlenlp


@dataclass
class Backbone:
    """All of a pretrained model but its weights."""

    config: dict[str, Any]
    vocabulary: list[str]
    lower_case: bool
    pooling: str
    """How its makers turn tokens into one vector: `cls` or `mean`."""

    def network(self) -> Any:
        """An `ErnieModel` of this shape, whose weights are yet to be assigned."""
        kinds = _paddlenlp().transformers
        with paddle.LazyGuard():  # random weights would take longer than loading the real ones
            ernie = kinds.ErnieModel(kinds.ErnieConfig(**self.config))
        del ernie.pooler
        return ernie

    @cached_property
    def _tokenizer(self) -> Any:
        """BERT's WordPiece. It knows no special tokens, so a "[SEP]" in a text stays text."""
        from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

        numbers = {token: number for number, token in enumerate(self.vocabulary)}
        tokenizer = Tokenizer(models.WordPiece(numbers, unk_token="[UNK]"))
        tokenizer.normalizer = normalizers.BertNormalizer(lowercase=self.lower_case)
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        return tokenizer

    def tokenize(self, texts: Sequence[str], max_seqlen: int) -> Texts:
        """With CLS and SEP, a text has at most `max_seqlen` tokens."""
        cls_token, sep_token = map(self._tokenizer.token_to_id, _SPECIAL[:2])
        pieces, lengths = [np.empty(0, np.int32)], [0]
        for part in slices(len(texts), _TEXTS_PER_BATCH):
            heads = [text[: max_seqlen * _LETTERS_PER_TOKEN] for text in texts[part]]
            encoded = self._tokenizer.encode_batch_fast(heads, add_special_tokens=False)
            ids = [[*each.ids[: max_seqlen - 2], sep_token] for each in encoded]
            pieces.append(np.array([token for each in ids for token in each], np.int32))
            lengths += map(len, ids)
        return Texts(np.concatenate(pieces), np.cumsum(lengths), cls_token)


def load_backbone(name: str, dropout: float | None = None) -> tuple[Backbone, Any]:
    """A folder, a PaddleNLP name, or `owner/name` on Hugging Face; and its `ErnieModel`."""
    known = _paddlenlp().transformers.ErnieModel.pretrained_init_configuration
    if (folder := Path(name).expanduser()).is_dir():
        backbone, weights = _read_folder(folder)
    elif name in known:
        backbone, weights = _download_ernie(name, known[name])
    elif re.fullmatch(r"\w[\w.-]*/[\w.-]+", name):
        backbone, weights = _read_folder(_download_from_hub(name))
    elif "/" in name:
        raise BadInputError(f"ernie_name: there is no folder {name}. Check the path.")
    else:
        usual = [each for each in known if each.startswith("ernie-3.0") and "tiny" not in each]
        raise BadInputError(
            f"{unknown('ernie_name', name, usual)} Or give a folder, or owner/name."
        )
    if missing := set(_SPECIAL) - set(backbone.vocabulary):
        raise BadInputError(
            f"The vocabulary of {name} lacks {min(missing)}. Use a WordPiece model."
        )
    if len(backbone.vocabulary) > backbone.config["vocab_size"]:
        raise BadInputError(
            f"The vocab.txt of {name} is larger than its model's. Use the right one."
        )
    if dropout is not None:
        backbone.config |= {"hidden_dropout_prob": dropout, "attention_probs_dropout_prob": dropout}
    assign(ernie := backbone.network(), _renamed(weights), name)
    return backbone, ernie


def _not_downloaded(name: str, error: Exception) -> InputError:
    return BadInputError(
        f"Cannot download the backbone {name} ({type(error).__name__}). Check the name and the "
        "network, or copy its folder from another machine and give that as ernie_name."
    )


def _download_from_hub(name: str) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, allow_patterns=_HUB_FILES))
    except (OSError, ValueError) as error:
        raise _not_downloaded(name, error) from error


def _download_ernie(name: str, config: Mapping[str, Any]) -> tuple[Backbone, dict[str, Any]]:
    """Into PaddleNLP's own cache. Its `from_pretrained` only warns of a missing weight."""
    paddlenlp = _paddlenlp()
    model, tokenizer = paddlenlp.transformers.ErnieModel, paddlenlp.transformers.ErnieTokenizer
    if name not in tokenizer.pretrained_init_configuration or name == "ernie-tiny":
        raise BadInputError(f"{name} has no WordPiece vocabulary. Use an ERNIE 3.0 model.")
    cache = str(Path(paddlenlp.utils.env.MODEL_HOME, name))
    try:
        vocabulary, weights = (
            Path(paddlenlp.utils.downloader.get_path_from_url_with_filelock(files[name], cache))
            for files in (
                tokenizer.pretrained_resource_files_map["vocab_file"],
                model.pretrained_resource_files_map["model_state"],
            )
        )
    except (OSError, RuntimeError) as error:
        raise _not_downloaded(name, error) from error
    lower_case = tokenizer.pretrained_init_configuration[name].get("do_lower_case", True)
    return Backbone(_shape(config), _lines(vocabulary), lower_case, "cls"), _read_weights(weights)


def _read_folder(folder: Path) -> tuple[Backbone, dict[str, Any]]:
    def first_of(*names: str) -> Path:
        if not (found := [folder / name for name in names if (folder / name).is_file()]):
            raise BadInputError(
                f"The backbone {folder} has no {' or '.join(names)}. Add that file."
            )
        return found[0]

    def optional(name: str) -> Any:
        return storage.read_json(folder / name) if (folder / name).exists() else {}

    with storage.damage_reported(folder):
        config = storage.read_json(first_of("config.json", "model_config.json"))
        kind = config.get("model_type", "ernie"), config.get("position_embedding_type", "absolute")
        if kind not in (("bert", "absolute"), ("ernie", "absolute")):
            raise BadInputError(f"{folder} holds a {kind[0]} model. Give a BERT or an ERNIE.")
        backbone = Backbone(
            _shape(config),
            _lines(first_of("vocab.txt")),
            optional("tokenizer_config.json").get("do_lower_case", True),
            "mean" if optional("1_Pooling/config.json").get("pooling_mode_mean_tokens") else "cls",
        )
    return backbone, _read_weights(first_of("model.safetensors", "model_state.pdparams"))


def _shape(config: Mapping[str, Any]) -> dict[str, Any]:
    defaults = _paddlenlp().transformers.ErnieConfig()
    return {key: config.get(key, getattr(defaults, key)) for key in _CONFIG_KEYS}


def _lines(path: Path) -> list[str]:
    return path.read_text("utf-8").removesuffix("\n").split("\n")  # U+2028 is a token


class _ArraysOnly(pickle.Unpickler):
    """`paddle.load` would run any code that a .pdparams file holds."""

    def find_class(self, module: str, name: str) -> Any:
        plain = ("_reconstruct", "_frombuffer", "ndarray", "dtype", "OrderedDict", "encode")
        if module.split(".")[0] in ("numpy", "collections", "_codecs") and name in plain:
            return super().find_class(module, name)
        if (module, name) == ("builtins", "tuple"):
            return tuple
        raise pickle.UnpicklingError(f"it holds {module}.{name}, not just arrays")


def _read_weights(path: Path) -> dict[str, np.ndarray]:
    from safetensors.numpy import load_file

    try:
        if path.suffix == ".safetensors":
            return dict(load_file(path))
        with path.open("rb") as file:
            stored = _ArraysOnly(file, encoding="latin-1").load()
        return {name: v[1] if isinstance(v, tuple) else v for name, v in stored.items()}
    except Exception as error:  # each format has errors of its own
        raise BadInputError(f"Cannot read {path} ({error}). Download it again.") from error


def _renamed(weights: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """In `ErnieModel`'s names. Torch, whose layers are `encoder.layer`, transposes matrices."""
    result = {}
    for name, values in weights.items():
        transposed = "encoder.layer." in name
        for pattern, replacement in _BERT_TO_ERNIE.items():
            name = re.sub(pattern, replacement, name)
        result[name] = values.T if transposed else values
    return result
