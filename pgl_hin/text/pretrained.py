"""Finds a pretrained text model, and reads its description and then its weights."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pgl_hin.core import storage
from pgl_hin.core.errors import BadInputError, unknown
from pgl_hin.text.backbone import ACTIVATIONS, Backbone
from pgl_hin.text.languages import require_readable
from pgl_hin.text.sentence_modules import modules_of_version_1, read_modules
from pgl_hin.text.shapes import MPNET_REACH, ernie_config, family, require_supported, unsupported
from pgl_hin.text.sources import (
    CONFIGS,
    PDPARAMS,
    SAFETENSORS,
    download_description,
    download_weights,
    existing,
    first_of,
    has_paddlenlp,
    import_paddlenlp,
    paddlenlp_file,
)
from pgl_hin.text.tokenizer_files import read_lines, require_usable_tokens, token_fields
from pgl_hin.text.weights import as_ernie, complete, is_from_torch, read_weights

Loaded = tuple[Backbone, dict[str, np.ndarray]]
"""A backbone, and its weights under `ErnieModel`'s names."""
_Found = tuple[Backbone, Callable[[], Loaded]]
"""What the small files say, and a function that fetches the rest."""


def load_pretrained(
    name: str,
    pooling: str | None = None,
    texts: Sequence[str] = (),
    version: int = storage.FORMAT_VERSION,
) -> Loaded:
    """Load a pretrained text model. One that will not do is refused before its weights are fetched.

    Parameters
    ----------
    name
        A folder, a PaddleNLP name, or `owner/name` on Hugging Face.
    pooling
        The pooling that it will be run with, if that is known.
    texts
        Texts that it must be able to read.
    version
        The format version of a stored run that names this model without holding it. That run
        needs the vectors that it was trained on.

    Returns
    -------
    The model's description, and its weights under `ErnieModel`'s names.
    """
    described, fetch = _find(name, version)
    require_usable_tokens(described, name)
    if version > 1 and described.config["hidden_act"] not in ACTIVATIONS:
        raise unsupported(name, f"the activation {described.config['hidden_act']}")
    if pooling:
        described.chosen_pooling(pooling)
    require_readable(described, texts, name)
    backbone, weights = fetch()
    if version == 1:
        backbone = Backbone(
            backbone.config, backbone.vocabulary, backbone.lower_case, backbone.pooling
        )
    return backbone, complete(weights, backbone, name)


def _paddlenlp_names() -> list[str]:
    return list(import_paddlenlp().transformers.ErnieModel.pretrained_init_configuration)


def _find(name: str, version: int) -> _Found:
    if (folder := Path(name).expanduser()).is_dir():
        # A copy of a folder of PaddleNLP's cache may have no config, since its name stands for one.
        is_bare = not existing(folder, *CONFIGS, "modules.json")
        if is_bare and has_paddlenlp() and folder.name in _paddlenlp_names():
            return _find_ernie(folder.name, folder)
        return _find_in_folder(folder, name, version, on_hub=False)
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+", name):
        return _find_in_folder(download_description(name), name, version, on_hub=True)
    if "/" in name:
        raise BadInputError(f"ernie_name: there is no folder {name}. Check the path.")
    if name in (known := _paddlenlp_names()):
        return _find_ernie(name, None)
    usual = [each for each in known if each.startswith("ernie-3.0") and "tiny" not in each]
    raise BadInputError(f"{unknown('ernie_name', name, usual)} Or give a folder, or owner/name.")


def _find_ernie(name: str, folder: Path | None) -> _Found:
    """One of PaddleNLP's own models.

    `ErnieModel.from_pretrained` is not used, because it only warns of a missing weight.
    """
    kinds = import_paddlenlp().transformers
    model, tokenizer = kinds.ErnieModel, kinds.ErnieTokenizer
    if name not in tokenizer.pretrained_init_configuration or name == "ernie-tiny":
        raise BadInputError(f"{name} has no WordPiece vocabulary. Use an ERNIE 3.0 model.")
    config = model.pretrained_init_configuration[name]
    vocabulary_url = tokenizer.pretrained_resource_files_map["vocab_file"][name]
    backbone = Backbone(
        ernie_config(config),
        read_lines(paddlenlp_file(name, folder, "vocab.txt", vocabulary_url)),
        tokenizer.pretrained_init_configuration[name].get("do_lower_case", True),
        "cls",
        split_symbols=True,
    )

    def fetch() -> Loaded:
        url = model.pretrained_resource_files_map["model_state"][name]
        return backbone, as_ernie(read_weights(paddlenlp_file(name, folder, PDPARAMS, url)), config)

    return backbone, fetch


def _find_in_folder(folder: Path, name: str, version: int, on_hub: bool) -> _Found:
    """A model in a folder, to be run as the library that saved it would run it."""
    with storage.damage_reported(folder):
        modules = modules_of_version_1(folder) if version == 1 else read_modules(folder, name)
        config = storage.read_json(first_of(modules.transformer, *CONFIGS))
        require_supported(config, name)
        backbone = Backbone(
            ernie_config(config),
            pooling=modules.pooling,
            layer_norm_epsilon=config.get("layer_norm_eps", 1e-12),
            prompts=modules.prompts,
            head=modules.head,
            relative_reach=MPNET_REACH if family(config) == "mpnet" else 0,
            **token_fields(modules, name),
        )

    def fetch() -> Loaded:
        if on_hub:
            for module in (modules.transformer, *modules.dense_folders.values()):
                download_weights(name, folder, module)
        stored = read_weights(first_of(modules.transformer, SAFETENSORS, PDPARAMS))
        with storage.damage_reported(folder):
            weights = as_ernie(stored, config) | modules.head_weights(name)
        if any(map(is_from_torch, stored)):
            return backbone, weights
        if family(config) not in ("bert", "ernie") or not backbone.vocabulary:
            raise unsupported(name, f"the weights of a {family(config)} in PaddleNLP's format")
        # PaddleNLP splits words at symbols, and ignores tokenizer.json and the config's epsilon.
        in_paddlenlp = replace(
            backbone, split_symbols=True, tokenizer_json=None, layer_norm_epsilon=1e-12
        )
        return in_paddlenlp, weights

    return backbone, fetch
