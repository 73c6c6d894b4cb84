"""Fetches a pretrained model's files, from Hugging Face or through PaddleNLP."""

import logging
import warnings
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from pgl_hin.core.errors import BadInputError, InputError
from pgl_hin.core.runtime import prepare_paddle

CONFIGS = ("config.json", "model_config.json")
SAFETENSORS, PDPARAMS = "model.safetensors", "model_state.pdparams"
_DESCRIPTIONS = (
    *CONFIGS,
    "config_sentence_transformers.json",
    "modules.json",
    "sentence_bert_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.txt",
)


def has_paddlenlp() -> bool:
    return find_spec("paddlenlp") is not None


def import_paddlenlp() -> ModuleType:
    if not has_paddlenlp():
        raise BadInputError(
            "ERNIESage and PaddleNLP's own models need paddlenlp. In the pgl_hin clone, on Python "
            '3.10 to 3.12, run: pip install ".[text]"'
        )
    prepare_paddle()
    handlers = logging.root.handlers[:]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It warns about its own dependencies.
        import paddlenlp.transformers

    logging.root.handlers[:] = handlers  # It adds one, which would echo every library's log.
    module: ModuleType = paddlenlp
    return module


def existing(folder: Path, *names: str) -> list[Path]:
    return [folder / name for name in names if (folder / name).is_file()]


def first_of(folder: Path, *names: str) -> Path:
    if not (found := existing(folder, *names)):
        raise BadInputError(f"The backbone {folder} has no {' or '.join(names)}. Add that file.")
    return found[0]


def _not_downloaded(name: str, error: Exception, source: str) -> InputError:
    return BadInputError(
        f"Cannot download the backbone {name} ({type(error).__name__}). Check the name and the "
        f"network, or copy {source} from another machine and give that as ernie_name."
    )


def download_description(name: str) -> Path:
    """Fetch all of a model but its weights into Hugging Face's cache, and return that folder."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import tqdm

    class Silent(tqdm):
        """The count of these small files would show even when all of them are cached."""

        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"disable": True})

    patterns = [*_DESCRIPTIONS, *(f"[0-9]_*/{file}" for file in _DESCRIPTIONS)]
    try:
        return Path(snapshot_download(name, allow_patterns=patterns, tqdm_class=Silent))
    except (OSError, ValueError) as error:
        raise _not_downloaded(name, error, "its folder") from error


def download_weights(name: str, description: Path, module: Path) -> None:
    """Add a module's weights to a description. Paddle's serve if there are no others."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    if existing(module, SAFETENSORS, PDPARAMS):
        return
    for file in (SAFETENSORS, PDPARAMS):
        path = (module / file).relative_to(description).as_posix()
        try:
            hf_hub_download(name, path, revision=description.name)  # The folder names its commit.
            return
        except (EntryNotFoundError, OSError, ValueError) as error:
            failure = error  # Behind a mirror, a missing file looks like a lost connection.
    raise _not_downloaded(f"{name}'s {SAFETENSORS}", failure, "a folder with that file")


def paddlenlp_file(name: str, folder: Path | None, usual_name: str, url: str) -> Path:
    """A file of one of PaddleNLP's own models, from a folder or else through PaddleNLP's cache."""
    paddlenlp = import_paddlenlp()
    cache = Path(paddlenlp.utils.env.MODEL_HOME, name)
    names = usual_name, url.rpartition("/")[2]
    if folder or existing(cache, *names):
        return first_of(folder or cache, *names)
    try:
        return Path(paddlenlp.utils.download.resolve_file_path(name, [url]))
    except (OSError, RuntimeError) as error:
        raise _not_downloaded(name, error, f"the folder {cache}, under that name,") from error
