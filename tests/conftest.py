import os
import shutil
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

from pgl_hin.base import Checkpoints
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.runtime import prepare_paddle
from pgl_hin.io.generate import academic_network, shop

ROOT = Path(__file__).resolve().parents[1]

# This is set on import, so that doctests and subprocesses keep out of the user's cache too.
_TEXT_CACHE = tempfile.TemporaryDirectory(prefix="pgl_hin_cache_")
os.environ["PGL_HIN_CACHE_DIR"] = _TEXT_CACHE.name
os.environ.pop("PGL_HIN_CACHE_MB", None)

prepare_paddle()
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def reproducible_skip_gram(monkeypatch):
    """Threads race, so a test gets one unless it asks for more."""
    monkeypatch.setattr("pgl_hin.models.skipgram.threads.thread_count", lambda asked: asked or 1)


@pytest.fixture(autouse=True, scope="session")
def no_default_backbone_for_filters():
    """GraphFilter reads any texts that it finds, and a test should not download for that."""

    def refuse(texts):
        raise BadInputError("Tests have no default backbone.")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pgl_hin.models.graph_filter.meaning.default_backbone", refuse)
        yield


@pytest.fixture(scope="session")
def data():
    folder = Path(os.environ.get("PGL_HIN_DATA", ROOT.parent / "shared" / "data")).resolve()
    if not folder.is_dir():
        pytest.skip(f"no real data at {folder}; set PGL_HIN_DATA")
    os.environ["PGL_HIN_DATA"] = str(folder)
    return folder


@pytest.fixture
def academic():
    return academic_network(authors=200, papers=600, venues=8)


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


def edge_weights(graph, relation):
    """{(source id, destination id): weight}"""
    entries = graph.adjacency(relation).tocoo()
    pairs = zip(
        graph.ids(relation[0])[entries.row], graph.ids(relation[-1])[entries.col], strict=True
    )
    return dict(zip(pairs, entries.data.tolist(), strict=True))


@pytest.fixture(scope="session")
def small_ernie(tmp_path_factory):
    """A folder in PaddleNLP's own format, with random weights and the generated shop's words."""
    pytest.importorskip("paddlenlp")
    import paddle
    from paddlenlp.transformers import ErnieConfig, ErnieModel, ErnieTokenizer

    folder, graph = tmp_path_factory.mktemp("ernie"), shop()
    words = sorted({word for t in graph.nodes for text in graph.text(t) for word in text.split()})
    tokens = ["[PAD]", "[CLS]", "[SEP]", "[MASK]", "[UNK]", *words]
    (vocabulary := tmp_path_factory.mktemp("words") / "vocab.txt").write_text(
        "\n".join(tokens) + "\n"
    )
    paddle.seed(0)
    sizes = {
        "hidden_size": 24,
        "num_hidden_layers": 2,
        "num_attention_heads": 3,
        "intermediate_size": 40,
    }
    config = ErnieConfig(
        len(tokens), **sizes, use_task_id=True, max_position_embeddings=300, initializer_range=0.2
    )
    ErnieModel(config).save_pretrained(str(folder))
    ErnieTokenizer(str(vocabulary)).save_pretrained(str(folder))
    return str(folder)


def gradients(layer, loss):
    layer.clear_gradients(set_to_zero=False)
    loss.backward()
    return {name: p.grad.numpy() for name, p in layer.named_parameters() if p.grad is not None}


def assert_same_arrays(ours, theirs, tolerance=1e-4):
    """Relative to the largest value of all, since some gradients are zero but for rounding."""
    assert ours.keys() == theirs.keys()
    largest = max(1, *(np.abs(array).max(initial=0) for array in theirs.values()))
    for name in theirs:
        np.testing.assert_allclose(ours[name], theirs[name], 0, tolerance * largest, err_msg=name)


class Interrupting(Checkpoints):
    """Stops the run right after its nth snapshot."""

    def __init__(self, folder, after):
        super().__init__(folder)
        self.left = after

    def is_due(self):
        self.left -= 1
        return self.left == 0

    def save(self, *state):
        super().save(*state)
        raise KeyboardInterrupt


with zipfile.ZipFile(ARCHIVE := ROOT / "tests/stored/version1_models.zip") as archive:
    VERSION1_RUNS = sorted(
        name[: -len(".npz")] for name in archive.namelist() if name.endswith(".npz")
    )


@pytest.fixture(scope="module")
def version1(tmp_path_factory):
    """A run folder of every model, and beside each the answers that it gave when it was written."""
    shutil.unpack_archive(ARCHIVE, folder := tmp_path_factory.mktemp("version1"))
    return folder
