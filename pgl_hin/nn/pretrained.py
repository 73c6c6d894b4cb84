"""Finds a pretrained text model, and loads it as PaddleNLP's `ErnieModel`."""

import re
from pathlib import Path

import numpy as np
import paddle

from pgl_hin.core import storage
from pgl_hin.core.errors import BadInputError, InputError, unknown
from pgl_hin.core.storage import JsonObject
from pgl_hin.nn.backbone_weights import is_from_torch, read_weights, renamed
from pgl_hin.nn.backbones import SPECIAL_TOKENS, Backbone, import_paddlenlp
from pgl_hin.nn.sentence_modules import (
    SentenceModules,
    modules_of_version_1,
    optional_json,
    read_modules,
)
from pgl_hin.nn.weights import assign

Loaded = tuple[Backbone, dict[str, np.ndarray]]
"""A backbone, and its weights under `ErnieModel`'s names."""

_CONFIG_KEYS = """
    vocab_size hidden_size num_hidden_layers num_attention_heads intermediate_size hidden_act
    hidden_dropout_prob attention_probs_dropout_prob max_position_embeddings type_vocab_size
    task_type_vocab_size use_task_id task_id pad_token_id
""".split()
_CONFIGS = ("config.json", "model_config.json")
_SAFETENSORS, _PDPARAMS = "model.safetensors", "model_state.pdparams"
_HUB_FILES = [
    *_CONFIGS,
    _SAFETENSORS,
    "config_sentence_transformers.json",
    "modules.json",
    "sentence_bert_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.txt",
]
# The tokenizer classes that may stand for plain WordPiece. Others first cut words in their own way.
_WORD_PIECE = re.compile(r"(Bert|Ernie|Electra|PreTrained)(Fast)?Tokenizer|TokenizersBackend")


def load_backbone(
    name: str, dropout: float | None = None, version: int = storage.FORMAT_VERSION
) -> tuple[Backbone, paddle.nn.Layer]:
    """Load a pretrained text model.

    Parameters
    ----------
    name
        A folder, a PaddleNLP name, or `owner/name` on Hugging Face.
    dropout
        Replaces the model's own dropout rates.
    version
        The format version of a stored run that names this model without holding it. That run
        needs the vectors that it was trained on.

    Returns
    -------
    The model's description, and its `ErnieModel`.
    """
    backbone, weights = _find(name, version)
    if version == 1:
        backbone = Backbone(
            backbone.config, backbone.vocabulary, backbone.lower_case, backbone.pooling
        )
    if missing := set(SPECIAL_TOKENS) - set(backbone.vocabulary):
        raise BadInputError(
            f"The vocabulary of {name} lacks {min(missing)}. Use a WordPiece model."
        )
    if len(backbone.vocabulary) > backbone.config["vocab_size"]:
        raise BadInputError(
            f"The vocab.txt of {name} is larger than its model's. Use the right one."
        )
    if dropout is not None:
        backbone.config |= {"hidden_dropout_prob": dropout, "attention_probs_dropout_prob": dropout}
    ernie = backbone.network()
    assign(ernie, weights, name)
    return backbone, ernie


def _find(name: str, version: int) -> Loaded:
    known = import_paddlenlp().transformers.ErnieModel.pretrained_init_configuration
    if (folder := Path(name).expanduser()).is_dir():
        # A copy of a folder of PaddleNLP's cache may have no config, since its name stands for one.
        if folder.name in known and not _existing(folder, *_CONFIGS):
            return _read_ernie(folder.name, folder)
        return _read_folder(folder, name, version)
    if name in known:
        return _read_ernie(name, None)
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+", name):
        return _read_folder(download_from_hub(name), name, version)
    if "/" in name:
        raise BadInputError(f"ernie_name: there is no folder {name}. Check the path.")
    usual = [each for each in known if each.startswith("ernie-3.0") and "tiny" not in each]
    raise BadInputError(f"{unknown('ernie_name', name, usual)} Or give a folder, or owner/name.")


def _existing(folder: Path, *names: str) -> list[Path]:
    return [folder / name for name in names if (folder / name).is_file()]


def _first_of(folder: Path, *names: str) -> Path:
    if not (found := _existing(folder, *names)):
        raise BadInputError(f"The backbone {folder} has no {' or '.join(names)}. Add that file.")
    return found[0]


def _not_downloaded(name: str, error: Exception, source: str) -> InputError:
    return BadInputError(
        f"Cannot download the backbone {name} ({type(error).__name__}). Check the name and the "
        f"network, or copy {source} from another machine and give that as ernie_name."
    )


def download_from_hub(name: str) -> Path:
    """Fetch a model into Hugging Face's cache. Paddle's weights serve if there are no others."""
    from huggingface_hub import snapshot_download

    in_modules = [f"[0-9]_*/{file}" for file in _HUB_FILES]
    try:
        folder = Path(snapshot_download(name, allow_patterns=[*_HUB_FILES, *in_modules]))
        if not any(folder.rglob(_SAFETENSORS)):
            snapshot_download(name, allow_patterns=[_PDPARAMS])
    except (OSError, ValueError) as error:
        raise _not_downloaded(name, error, "its folder") from error
    return folder


def _read_ernie(name: str, folder: Path | None) -> Loaded:
    """One of PaddleNLP's own models, from a folder or else through PaddleNLP's cache.

    `ErnieModel.from_pretrained` is not used, because it only warns of a missing weight.
    """
    paddlenlp = import_paddlenlp()
    model, tokenizer = paddlenlp.transformers.ErnieModel, paddlenlp.transformers.ErnieTokenizer
    if name not in tokenizer.pretrained_init_configuration or name == "ernie-tiny":
        raise BadInputError(f"{name} has no WordPiece vocabulary. Use an ERNIE 3.0 model.")
    cache = Path(paddlenlp.utils.env.MODEL_HOME, name)

    def fetch(usual_name: str, url: str) -> Path:
        names = usual_name, url.rpartition("/")[2]
        if folder or _existing(cache, *names):
            return _first_of(folder or cache, *names)
        try:
            return Path(paddlenlp.utils.download.resolve_file_path(name, [url]))
        except (OSError, RuntimeError) as error:
            raise _not_downloaded(name, error, f"the folder {cache}, under that name,") from error

    vocabulary = fetch("vocab.txt", tokenizer.pretrained_resource_files_map["vocab_file"][name])
    weights = fetch(_PDPARAMS, model.pretrained_resource_files_map["model_state"][name])
    backbone = Backbone(
        _shape(model.pretrained_init_configuration[name]),
        _lines(vocabulary),
        tokenizer.pretrained_init_configuration[name].get("do_lower_case", True),
        "cls",
        split_symbols=True,
    )
    return backbone, renamed(read_weights(weights))


def _read_folder(folder: Path, name: str, version: int) -> Loaded:
    """A model in a folder, to be run as the library that saved it would run it."""
    with storage.damage_reported(folder):
        modules = modules_of_version_1(folder) if version == 1 else read_modules(folder, name)
        folder = modules.transformer
        config = storage.read_json(_first_of(folder, *_CONFIGS))
        if (kind := config.get("model_type", "ernie")) not in ("bert", "ernie"):
            raise BadInputError(f"{name} is a {kind} model. Give a BERT or an ERNIE.")
        if config.get("position_embedding_type", "absolute") != "absolute":
            raise BadInputError(f"{name} has relative positions. Give a plain BERT or an ERNIE.")
        backbone = Backbone(
            _shape(config),
            _vocabulary(folder),
            pooling=modules.pooling,
            prompts=modules.prompts,
            head=modules.head,
            **_text_rules(modules, name),
        )
    weights = read_weights(_first_of(folder, _SAFETENSORS, _PDPARAMS))
    if any(map(is_from_torch, weights)):
        backbone.layer_norm_epsilon = config.get("layer_norm_eps", backbone.layer_norm_epsilon)
    else:
        # PaddleNLP splits words at symbols, and ignores the config's epsilon.
        backbone.split_symbols = True
    return backbone, renamed(weights) | modules.head_weights


def _text_rules(modules: SentenceModules, name: str) -> JsonObject:
    """The fields of `Backbone` that say how a text is cut into words."""
    config = optional_json(modules.transformer / "tokenizer_config.json")
    if (kind := config.get("tokenizer_class")) and not _WORD_PIECE.search(kind):
        raise BadInputError(f"{name} needs a {kind}. Use a model with BERT's WordPiece tokens.")
    lower_case, strip_accents = config.get("do_lower_case", True), config.get("strip_accents")
    if strip_accents is None:
        strip_accents = lower_case
    return {
        "lower_case": lower_case or modules.lower_case,
        "strip_accents": strip_accents,
        "split_chinese": config.get("tokenize_chinese_chars", True),
    }


def _vocabulary(folder: Path) -> list[str]:
    """From version 5 on, transformers writes only tokenizer.json."""
    path = _first_of(folder, "vocab.txt", "tokenizer.json")
    if path.suffix == ".txt":
        return _lines(path)
    model = storage.read_json(path)["model"]
    if model.get("type") != "WordPiece":
        raise BadInputError(f"{path} holds no WordPiece vocabulary. Use a WordPiece model.")
    vocabulary = [""] * (max(model["vocab"].values()) + 1)
    for token, number in model["vocab"].items():
        vocabulary[number] = token
    return vocabulary


def _shape(config: JsonObject) -> JsonObject:
    defaults = import_paddlenlp().transformers.ErnieConfig()
    return {key: config.get(key, getattr(defaults, key)) for key in _CONFIG_KEYS}


def _lines(path: Path) -> list[str]:
    """`splitlines` would also cut at U+2028, which is a token."""
    return path.read_text("utf-8").removesuffix("\n").split("\n")
