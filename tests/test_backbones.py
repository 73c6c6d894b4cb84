"""Loading pretrained text models, and the fused encoder."""

import json
import os
import pickle
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from conftest import assert_same_arrays, gradients
from huggingface_hub.errors import EntryNotFoundError
from scipy.special import erf, softmax

pytest.importorskip("paddlenlp")

import paddle
import paddlenlp
from paddlenlp.transformers import BertTokenizer, ErnieModel, ErnieTokenizer
from safetensors.numpy import load_file, save_file

import pgl_hin as hin
from pgl_hin.nn import TextEncoder, pretrained, text_encoder
from pgl_hin.text import TextVectors, sources
from pgl_hin.text.backbone import Backbone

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
        folder = sources.download_description(name := "google/bert_uncased_L-2_H-128_A-2")
        sources.download_weights(name, folder, folder)
        return folder
    except hin.InputError as error:
        pytest.skip(str(error))


def plain_bert(w, ids, layers=2, heads=2, epsilon=0):
    """The paper's equations, on the checkpoint's own names."""

    def dense(name, x):
        return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]

    def norm(name, x):
        normal = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + epsilon)
        return normal * w[f"{name}.weight"] + w[f"{name}.bias"]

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
    frozen = TextVectors.from_pretrained(str(tiny_bert), pooling)
    np.testing.assert_allclose(frozen.encode(TEXTS), expected, atol=1e-4)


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
    ("pooling", "layers", "memory"),
    [("cls", -1, 0.1), ("mean", 1, 0.1), ("mean", 2, 0), ("max", 1, 0.1)],
)
def test_fused_gradients_match_paddles(small_ernie, pooling, layers, memory, monkeypatch):
    monkeypatch.setattr(text_encoder, "_MEMORY_SHARE", memory)  # 0 forces a second forward pass
    encoder = TextEncoder(*pretrained.load_backbone(small_ernie, 0), pooling, layers)
    texts, results = encoder.backbone.tokenize(TEXTS, 16), []
    pull = paddle.to_tensor(np.random.default_rng(0).normal(size=(5, 24)), "float32")
    for encoder.fused in (True, True, False):  # the second run reads the cache
        vectors = encoder.encode(texts, MEMBERS)
        results.append(gradients(encoder, (vectors * pull).sum()) | {"vectors": vectors.numpy()})
    assert len(results[0]) == 1 + {-1: 38, 1: 16, 2: 32}[layers]
    for fused in results[:2]:
        assert_same_arrays(fused, results[2])


def test_gradients_under_dropout_match_finite_differences(small_ernie):
    encoder = TextEncoder(*pretrained.load_backbone(small_ernie, 0.3), "mean", -1)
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


@pytest.fixture
def nano(small_ernie, tmp_path, monkeypatch):
    """The name of PaddleNLP's model, made small, with an empty cache and no network."""

    def fail(*_):
        raise ConnectionError

    name, shape = "ernie-3.0-nano-zh", pretrained.load_backbone(small_ernie)[0].config
    monkeypatch.setitem(ErnieModel.pretrained_init_configuration, name, shape)
    monkeypatch.setattr(paddlenlp.utils.env, "MODEL_HOME", str(tmp_path))
    monkeypatch.setattr(paddlenlp.utils.download, "resolve_file_path", fail)
    return name


def test_a_paddlenlp_name_is_downloaded_or_gets_a_remedy(small_ernie, nano, monkeypatch):
    def fetch(_, urls):
        name = "vocab.txt" if urls[0].endswith(".txt") else "model_state.pdparams"
        return Path(small_ernie, name)

    with pytest.raises(hin.InputError, match=r"Cannot download.*give that as ernie_name"):
        TextEncoder.from_pretrained(nano)
    monkeypatch.setattr(paddlenlp.utils.download, "resolve_file_path", fetch)
    named, local = (TextEncoder.from_pretrained(each).embed(TEXTS) for each in (nano, small_ernie))
    np.testing.assert_allclose(named, local, atol=1e-6)
    with pytest.raises(hin.InputError, match=f"Did you mean '{nano}'"):
        TextEncoder.from_pretrained("ernie-3.0-nano")
    monkeypatch.setattr(sources, "find_spec", lambda _: None)
    with pytest.raises(hin.InputError, match=r'pip install "\.\[text\]"'):
        TextEncoder.from_pretrained(nano)


@pytest.mark.parametrize("weights", ["model_state.pdparams", "ernie_3.0_nano_zh.pdparams"])
def test_paddlenlps_cache_serves_in_place_and_as_a_copy(small_ernie, nano, tmp_path, weights):
    (cache := tmp_path / nano).mkdir()
    shutil.copy(Path(small_ernie, "model_state.pdparams"), cache / weights)
    shutil.copy(Path(small_ernie, "vocab.txt"), cache / "ernie_3.0_nano_zh_vocab.txt")
    copy = shutil.copytree(cache, tmp_path / "elsewhere" / nano)
    expected = TextEncoder.from_pretrained(small_ernie).embed(TEXTS)
    for name in (nano, str(copy)):
        np.testing.assert_allclose(TextEncoder.from_pretrained(name).embed(TEXTS), expected)


def test_a_hub_model_with_only_paddles_weights_is_fetched(small_ernie, tmp_path, monkeypatch):
    def snapshot(_, allow_patterns, tqdm_class):
        for name in set(allow_patterns) & set(os.listdir(small_ernie)):
            shutil.copy(Path(small_ernie, name), tmp_path)
        return tmp_path

    def download(_, file, revision):
        if not Path(small_ernie, file).exists():
            raise EntryNotFoundError(file)
        shutil.copy(Path(small_ernie, file), tmp_path)

    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    fetched, local = (TextEncoder.from_pretrained(n).embed(TEXTS) for n in ("a/b", small_ernie))
    np.testing.assert_allclose(fetched, local)


def assert_paddlenlps_tokens(small_ernie, texts, folder):
    """With a vocabulary of every letter, both at the start of a word and within one."""
    letters = sorted({letter for text in texts for letter in text.lower() if letter.strip()})
    vocabulary = ["[PAD]", "[CLS]", "[SEP]", "[MASK]", "[UNK]", *letters]
    vocabulary += [f"##{letter}" for letter in letters]
    (folder / "vocab.txt").write_text("\n".join(vocabulary), "utf-8")
    theirs = ErnieTokenizer(str(folder / "vocab.txt"))
    ours = replace(pretrained.load_backbone(small_ernie)[0], vocabulary=vocabulary)
    for text in texts:
        assert ours.tokenize([text], 8192).tokens.tolist() == theirs(text)["input_ids"][1:], text


def test_ernies_tokens_are_paddlenlps(small_ernie, tmp_path):
    texts = ["25\u2103", "1920\u00d71080", "3m\u00b2 5\u00b5m", "a\u20acb\U0001f600c", "Caf\u00e9"]
    assert_paddlenlps_tokens(small_ernie, texts, tmp_path)


def test_ernies_tokens_are_paddlenlps_on_real_questions(small_ernie, data, tmp_path):
    rows = (data / "nlpcc2016_dbqa_sample/link_predict/graph_data.txt").read_text("utf-8")
    assert_paddlenlps_tokens(small_ernie, sorted(set(re.split("[\t\n]", rows))), tmp_path)


def test_a_backbone_of_format_version_1_keeps_its_tokens(small_ernie):
    backbone = pretrained.load_backbone(small_ernie)[0]
    stored = Backbone(backbone.config, backbone.vocabulary, True, "cls")
    for each, words in ((backbone, ["red", "[UNK]", "mug"]), (stored, ["[UNK]"])):
        tokens = each.tokenize(["red\u00d7mug"], 8).tokens[:-1]
        assert [each.vocabulary[token] for token in tokens] == words


def sentence_model(bert, folder, files):
    """A copy of a BERT with sentence-transformers' files. `files` replaces some of those."""
    shutil.copytree(bert, folder, dirs_exist_ok=True)
    kinds = {"": "Transformer", "1_Pooling": "Pooling", "2_Dense": "Dense", "3": "Normalize"}
    usual = {
        "modules.json": [{"path": p, "type": f"st.models.{kind}"} for p, kind in kinds.items()],
        "1_Pooling/config.json": {"pooling_mode": "mean"},
        "2_Dense/config.json": {"out_features": 6, "activation_function": "torch.nn.Tanh"},
    }
    for name, content in (usual | files).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    random = np.random.default_rng(0)
    dense = {"linear.weight": random.normal(size=(6, 128)) / 20, "linear.bias": random.random(6)}
    save_file(dense, folder / "2_Dense/model.safetensors")
    return dense


@pytest.mark.parametrize(
    ("pooling", "reduce"),
    [({"pooling_mode": "mean"}, np.mean), ({"pooling_mode_max_tokens": True}, np.max)],
)
def test_sentence_transformers_modules_are_followed(tiny_bert, tmp_path, pooling, reduce):
    config = json.loads((tiny_bert / "config.json").read_text())
    files = {
        "config.json": config | {"layer_norm_eps": 1e-3},
        "1_Pooling/config.json": pooling,
        "config_sentence_transformers.json": {"prompts": {"query": "ask: ", "passage": "tell: "}},
    }
    dense = sentence_model(tiny_bert, tmp_path, files)
    stored = load_file(tiny_bert / "model.safetensors")
    weights = {name.removeprefix("bert."): array for name, array in stored.items()}
    tokenizer, texts = BertTokenizer(str(tiny_bert / "vocab.txt")), TEXTS[:3]
    encoder = TextEncoder.from_pretrained(str(tmp_path))
    for role, prompt in {"query": "ask: ", "document": "tell: ", "default": ""}.items():
        states = [
            plain_bert(weights, tokenizer(prompt + t)["input_ids"], epsilon=1e-3) for t in texts
        ]
        pooled = np.array([reduce(each, axis=0) for each in states])
        expected = np.tanh(pooled @ dense["linear.weight"].T + dense["linear.bias"])
        expected /= np.linalg.norm(expected, axis=1, keepdims=True)
        for encoder.fused in (True, False):
            np.testing.assert_allclose(encoder.embed(texts, role=role), expected, atol=1e-4)
        np.testing.assert_allclose(encoder.frozen().encode(texts, role), expected, atol=1e-4)


def test_a_run_of_version_1_gets_the_vectors_that_it_knew(tiny_bert, tmp_path):
    files = {
        "1_Pooling/config.json": {"pooling_mode_mean_tokens": True},
        "config_sentence_transformers.json": {
            "prompts": {"a": "ask: "},
            "default_prompt_name": "a",
        },
    }
    sentence_model(tiny_bert, tmp_path, files)
    old = TextEncoder(*pretrained.load_backbone(str(tmp_path), version=1))
    plain = TextEncoder.from_pretrained(str(tiny_bert), pooling="mean")
    np.testing.assert_allclose(old.embed(TEXTS), plain.embed(TEXTS), atol=1e-6)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"1_Pooling/config.json": {"pooling_mode": "lasttoken"}}, "by lasttoken"),
        ({"modules.json": [{"path": "", "type": "st.Router"}]}, "a Router module"),
        ({"2_Dense/config.json": {"activation_function": "torch.nn.Mish"}}, "activation Mish"),
        ({"tokenizer_config.json": {"tokenizer_class": "BertJapaneseTokenizer"}}, "Japanese"),
        (
            {
                "1_Pooling/config.json": {"include_prompt": False},
                "config_sentence_transformers.json": {"prompts": {"query": "ask: "}},
            },
            "leaves out the prompt",
        ),
    ],
)
def test_what_cannot_be_followed_is_refused(tiny_bert, tmp_path, files, cause):
    sentence_model(tiny_bert, tmp_path, files)
    with pytest.raises(hin.InputError, match=cause):
        TextEncoder.from_pretrained(str(tmp_path))


@pytest.mark.parametrize(
    ("tokenizer", "outer", "word"),
    [
        ({}, False, "cafe"),
        ({"strip_accents": False}, False, "caf\u00e9"),
        ({"do_lower_case": False}, False, "Caf\u00e9"),
        ({"do_lower_case": False}, True, "caf\u00e9"),
        ({"do_lower_case": False, "strip_accents": True}, False, "Cafe"),
    ],
)
def test_case_and_accents_follow_the_configs(small_ernie, tmp_path, tokenizer, outer, word):
    folder = shutil.copytree(small_ernie, tmp_path / "e5-small-v2")
    vocabulary = ["[CLS]", "[SEP]", "[UNK]", "cafe", "Cafe", "caf\u00e9", "Caf\u00e9"]
    numbers = {token: number for number, token in enumerate(vocabulary)}
    (folder / "vocab.txt").unlink()
    files = {
        "tokenizer.json": {"model": {"type": "WordPiece", "vocab": numbers}},
        "tokenizer_config.json": tokenizer,
        "modules.json": [{"path": "", "type": "st.Transformer"}],
        "sentence_bert_config.json": {"do_lower_case": outer},
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    backbone = pretrained.load_backbone(str(folder))[0]
    assert vocabulary[backbone.tokenize(["Caf\u00e9"], 8).tokens[0]] == word
    assert (backbone.prompt("query"), backbone.prompt("document")) == ("query: ", "passage: ")
