"""Loading pretrained text models, and the fused encoder."""

import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import assert_same_arrays, gradients
from scipy.special import erf, softmax

pytest.importorskip("paddlenlp")

import paddle
import paddlenlp
from paddlenlp.transformers import BertTokenizer, ErnieModel, ErnieTokenizer
from safetensors.numpy import load_file, save_file

import pgl_hin as hin
from pgl_hin.nn import TextEncoder, backbones, text_encoder

TEXTS = [
    "Red sofa",
    "",
    "cheap blue mug " * 4,
    "naïve 图 [SEP]-ish, isn't it?",
    "where to find a lamp",
]


@pytest.fixture(scope="module")
def tiny_bert():
    try:
        return backbones._download_from_hub("google/bert_uncased_L-2_H-128_A-2")
    except hin.InputError as error:
        pytest.skip(str(error))


def plain_bert(w, ids, layers=2, heads=2):
    """The paper's equations, on the checkpoint's own names."""

    def dense(name, x):
        return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]

    def norm(name, x):
        return (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True) * w[f"{name}.weight"] + w[
            f"{name}.bias"
        ]

    rows = {"word": ids, "position": range(len(ids)), "token_type": [0]}
    x = norm(
        "embeddings.LayerNorm",
        sum(w[f"embeddings.{k}_embeddings.weight"][list(v)] for k, v in rows.items()),
    )
    for name in (f"encoder.layer.{number}" for number in range(layers)):
        q, k, v = (
            np.split(dense(f"{name}.attention.self.{p}", x), heads, 1)
            for p in ("query", "key", "value")
        )
        mixed = np.hstack(
            [softmax(a @ b.T / a.shape[1] ** 0.5, 1) @ c for a, b, c in zip(q, k, v, strict=True)]
        )
        x = norm(
            f"{name}.attention.output.LayerNorm", x + dense(f"{name}.attention.output.dense", mixed)
        )
        wide = dense(f"{name}.intermediate.dense", x)
        x = norm(
            f"{name}.output.LayerNorm",
            x + dense(f"{name}.output.dense", wide * (1 + erf(wide / 2**0.5)) / 2),
        )
    return x


@pytest.mark.parametrize("pooling", ["cls", "mean"])
def test_a_hugging_face_bert_matches_its_equations(tiny_bert, pooling):
    stored = load_file(tiny_bert / "model.safetensors")
    weights = {name.removeprefix("bert."): array.astype(float) for name, array in stored.items()}
    tokenizer = BertTokenizer(str(tiny_bert / "vocab.txt"))
    texts = [text.replace("[SEP]", "[ SEP ]") for text in TEXTS]  # to us, the two are the same
    states = [plain_bert(weights, tokenizer(text)["input_ids"]) for text in texts]
    expected = [each[0] if pooling == "cls" else each.mean(axis=0) for each in states]
    encoder = TextEncoder.from_pretrained(str(tiny_bert), pooling=pooling)
    for encoder.fused in (True, False):
        np.testing.assert_allclose(encoder.embed(TEXTS), expected, atol=1e-4)


def test_an_ernie_folder_matches_paddlenlp(small_ernie):
    (model := ErnieModel.from_pretrained(small_ernie)).eval()
    tokenizer, texts = ErnieTokenizer.from_pretrained(small_ernie), [*TEXTS[:3], "lamp " * 10**5]
    ids = [tokenizer(text[:999], max_length=64, truncation=True)["input_ids"] for text in texts]
    expected = [model(paddle.to_tensor([each]))[0][0, 0].numpy() for each in ids]
    np.testing.assert_allclose(
        TextEncoder.from_pretrained(small_ernie).embed(texts), expected, atol=1e-4
    )


MEMBERS = np.array([[0, 2, 4, 1], [1, -1, -1, -1], [4, 0, -1, -1], [0, 4, -1, -1], [2, 3, 3, -1]])


@pytest.mark.parametrize(
    ("pooling", "layers", "memory"), [("cls", -1, 0.1), ("mean", 1, 0.1), ("mean", 2, 0)]
)
def test_fused_gradients_match_paddles(small_ernie, pooling, layers, memory, monkeypatch):
    monkeypatch.setattr(text_encoder, "_MEMORY_SHARE", memory)  # 0 forces a second forward pass
    encoder = TextEncoder(*backbones.load_backbone(small_ernie, 0), pooling, layers)
    texts, results = encoder.backbone.tokenize(TEXTS, 16), []
    pull = paddle.to_tensor(np.random.default_rng(0).normal(size=(5, 24)), "float32")
    for encoder.fused in (True, True, False):  # the second run reads the cache
        vectors = encoder.encode(texts, MEMBERS)
        results.append(gradients(encoder, (vectors * pull).sum()) | {"vectors": vectors.numpy()})
    assert len(results[0]) == 1 + {-1: 38, 1: 16, 2: 32}[layers]
    for fused in results[:2]:
        assert_same_arrays(fused, results[2])


def test_gradients_under_dropout_match_finite_differences(small_ernie):
    encoder = TextEncoder(*backbones.load_backbone(small_ernie, 0.3), "mean", -1)
    texts = encoder.backbone.tokenize(TEXTS, 16)

    def loss(seed=1):
        paddle.seed(seed)
        return encoder.encode(texts, MEMBERS)[:, :5].sum()

    assert float(loss()) != float(loss(2))
    name = "ernie.encoder.layers.0.self_attn.q_proj.weight"
    slope, weight = gradients(encoder, loss())[name], encoder.state_dict()[name]
    start, values = weight.numpy(), []
    for step in (0.01, -0.01):
        weight.set_value(start + np.float32(step) * slope / np.linalg.norm(slope))
        values.append(float(loss()))
    assert (values[0] - values[1]) / 0.02 == pytest.approx(np.linalg.norm(slope), rel=0.01)


def test_old_layer_norm_names_load_and_a_missing_weight_is_an_error(tiny_bert, tmp_path):
    shutil.copytree(tiny_bert, tmp_path, dirs_exist_ok=True)
    stored = load_file(path := tmp_path / "model.safetensors")
    old = {
        k.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): v
        for k, v in stored.items()
    }
    save_file(old, path)
    renamed, original = (
        TextEncoder.from_pretrained(str(f)).embed(TEXTS) for f in (tmp_path, tiny_bert)
    )
    np.testing.assert_allclose(renamed, original, atol=1e-6)
    save_file({k: v for k, v in old.items() if "1.output.LayerNorm.beta" not in k}, path)
    with pytest.raises(hin.InputError, match=r"lacks the weight encoder\.layers\.1\.norm2\.bias"):
        TextEncoder.from_pretrained(str(tmp_path))


def test_a_checkpoint_cannot_run_code(small_ernie, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    shutil.copytree(small_ernie, tmp_path, dirs_exist_ok=True)
    (tmp_path / "model_state.pdparams").write_bytes(pickle.dumps({"weight": Trap()}))
    with pytest.raises(hin.InputError, match="not just arrays"):
        TextEncoder.from_pretrained(str(tmp_path))
    assert not (tmp_path / "ran").exists()


def test_a_paddlenlp_name_is_downloaded_or_gets_a_remedy(small_ernie, monkeypatch):
    def fetch(url, _):
        return Path(small_ernie, "vocab.txt" if url.endswith(".txt") else "model_state.pdparams")

    def fail(*_):
        raise ConnectionError

    name, downloader = "ernie-3.0-nano-zh", paddlenlp.utils.downloader
    shape = backbones.load_backbone(small_ernie)[0].config
    monkeypatch.setitem(ErnieModel.pretrained_init_configuration, name, shape)
    monkeypatch.setattr(downloader, "get_path_from_url_with_filelock", fetch)
    named, local = (TextEncoder.from_pretrained(each).embed(TEXTS) for each in (name, small_ernie))
    np.testing.assert_allclose(named, local, atol=1e-6)
    monkeypatch.setattr(downloader, "get_path_from_url_with_filelock", fail)
    with pytest.raises(hin.InputError, match=r"Cannot download.*give that as ernie_name"):
        TextEncoder.from_pretrained(name)
    with pytest.raises(hin.InputError, match=f"Did you mean '{name}'"):
        TextEncoder.from_pretrained("ernie-3.0-nano")
    monkeypatch.setattr(backbones, "find_spec", lambda _: None)
    with pytest.raises(hin.InputError, match=r'pip install "\.\[text\]"'):
        TextEncoder.from_pretrained(name)
