"""Each family of backbones, in all three ways of running it; and the choice of a backbone."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import assert_same_arrays, gradients
from tiny_backbones import NAMES, TinyBackbone
from tokenizers import Tokenizer

import pgl_hin as hin
from pgl_hin.io.generate import shop
from pgl_hin.text import TextVectors, default_backbone, languages

TEXTS = ["red sofa", "", "naïve 图, isn't it?", "where to find a lamp", "blue mug " * 19]
POOLINGS = {"cls": lambda x: x[0], "mean": lambda x: x.mean(0), "max": lambda x: x.max(0)}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return {family: TinyBackbone(tmp_path_factory.mktemp("tiny"), family) for family in NAMES}


@pytest.mark.parametrize("family", NAMES)
def test_frozen_vectors_match_the_equations(tiny, family):
    model = tiny[family]
    # MPNet's bias is the same for all distances past 128.
    texts = [*TEXTS, "red mug " * 75] if family == "mpnet" else TEXTS
    states = [model.states(text) for text in texts]
    for pooling, pool in POOLINGS.items():
        expected = np.array([pool(each) for each in states])
        for precision, tolerance in (("float32", 1e-5), ("int8", 0.15)):
            reader = TextVectors.from_pretrained(model.name, pooling, 198, precision)
            np.testing.assert_allclose(reader.encode(texts), expected, atol=tolerance)


@pytest.mark.parametrize(("family", "pooling"), [*((f, "mean") for f in NAMES), ("mpnet", "cls")])
def test_tuning_starts_from_the_equations_and_has_paddles_gradients(tiny, family, pooling):
    pytest.importorskip("paddlenlp")
    from pgl_hin.nn import TextEncoder
    from pgl_hin.nn.pretrained import load_backbone

    encoder = TextEncoder(*load_backbone(tiny[family].name, dropout=0), pooling)
    expected = [POOLINGS[pooling](tiny[family].states(text)) for text in TEXTS]
    texts, members = encoder.backbone.tokenize(TEXTS, 16), np.array([[0, 3, 4], [4, 1, -1]])
    results = []
    for encoder.fused in (True, False):
        np.testing.assert_allclose(encoder.embed(TEXTS, 198), expected, atol=1e-4)
        vectors = encoder.encode(texts, members)
        results.append(gradients(encoder, vectors[:, :5].sum()) | {"vectors": vectors.numpy()})
    assert_same_arrays(*results)
    # A network that has not been tuned shares the pretrained model's cache entries.
    assert encoder.frozen()._key("") == TextVectors.from_pretrained(
        tiny[family].name, pooling
    )._key("")


@pytest.mark.parametrize(
    ("family", "variant"), [("mpnet", "neighbour"), ("roberta", "edge"), ("bert", "node")]
)
def test_erniesage_tunes_saves_and_exports_them(tiny, family, variant, tmp_path):
    pytest.importorskip("paddlenlp")
    from paddle import inference

    keys = {"hidden_size": 8, "max_seqlen": 10, "frozen_epochs": 0, "samples": [2], "threads": 1}
    model = hin.ERNIESage(variant, ernie_name=tiny[family].name, epochs=1, verbose=False, **keys)
    model.fit(shop(queries=30), relation=("query", "item")).save(tmp_path / "run")
    asked = ["red mug", "a desk"], [{"item": ["3", "4"]}, {}]
    loaded = hin.load(tmp_path / "run")
    np.testing.assert_allclose(loaded.embed_text(*asked), model.embed_text(*asked), atol=1e-5)
    loaded.export_model(tmp_path)
    config = inference.Config(f"{tmp_path}/model.json", f"{tmp_path}/model.pdiparams")
    config.disable_glog_info()
    predictor = inference.create_predictor(config)
    inputs = loaded.static_inputs(*asked)
    for name, values in zip(predictor.get_input_names(), inputs, strict=True):
        predictor.get_input_handle(name).copy_from_cpu(values)
    predictor.run()
    static = predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()
    np.testing.assert_allclose(static, model.embed_text(*asked), atol=1e-4)
    exported = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    assert exported.encode("red mug").ids == tiny[family].tokenizer.encode("red mug").ids


def test_a_text_past_the_last_position_is_refused(tiny):
    reader = TextVectors.from_pretrained(tiny["xlm-roberta"].name, max_seqlen=199)
    with pytest.raises(hin.InputError, match="reads 198 positions"):
        reader.encode(["red " * 300])


@pytest.mark.parametrize(
    ("family", "change", "keys", "cause"),
    [
        ("bert", {"model_type": "t5"}, {}, "is a t5 model. Give one of these: bert"),
        ("bert", {"position_embedding_type": "alibi"}, {}, "alibi positions"),
        ("bert", {"hidden_act": "silu"}, {}, "activation silu"),
        ("bert", {"is_decoder": True}, {}, "decoder"),
        ("bert", {"auto_map": {"AutoModel": "own.Model"}}, {}, "code of its own"),
        ("bert", {"vocab_size": 5}, {}, "larger than its model's"),
        ("bert", {}, {"pooling": "last"}, "by last"),
        ("bert", {}, {"texts": ["синий диван"]}, "unknown to it.*multilingual"),
        ("mpnet", {}, {"texts": ["蓝色的沙发很便宜"]}, "unknown to it.*such as (ernie|.*multi)"),
        ("roberta", {}, {"texts": ["नीला सोफ़ा"]}, "letter by letter.*multilingual"),
    ],
)
def test_a_refusal_comes_before_the_weights(
    tiny, tmp_path, monkeypatch, family, change, keys, cause
):
    source, fetched = tiny[family].name, []

    def snapshot(_, allow_patterns, tqdm_class):
        for name in set(allow_patterns) & set(os.listdir(source)):
            fetched.append(name)
            shutil.copy(Path(source, name), tmp_path)
        config = json.loads(Path(source, "config.json").read_text())
        (tmp_path / "config.json").write_text(json.dumps(config | change))
        return tmp_path

    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot)
    monkeypatch.setattr(
        "huggingface_hub.hf_hub_download", lambda _, file, **k: fetched.append(file)
    )
    with pytest.raises(hin.InputError, match=cause):
        TextVectors.from_pretrained("owner/name", **keys)
    assert sorted(fetched) == ["config.json", "tokenizer.json"]


ENGLISH = [f"{a} {b}" for a in ("Red", "Cheap", "Wooden") for b in ("sofa", "desk with drawers")]
GOODS = "sofa rug lamp jacket trousers sneakers bicycle backpack phone".split()
CATALOGUE = [f"{colour} {kind}" for colour in ("red", "green", "blue", "black") for kind in GOODS]
CHINESE = ["红色的沙发", "便宜的木头书桌", "Apple 手机的保护壳", "这个杯子多少钱"]


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (ENGLISH, languages.ENGLISH),
        ([*ENGLISH, "Café table", "X-200 45x90", None], languages.ENGLISH),
        *(
            (np.random.default_rng(s).permutation(CATALOGUE).tolist(), languages.ENGLISH)
            for s in range(5)
        ),
        (["", "123"], languages.ENGLISH),
        (CHINESE, languages.CHINESE),
        ([*ENGLISH, *CHINESE], languages.MULTILINGUAL),
        (["赤いソファ", "安い木製の机"], languages.MULTILINGUAL),
        (["Синий диван"], languages.MULTILINGUAL),
        # These have no letter that English lacks.
        (["Meja kayu yang murah", "Kursi merah untuk anak"], languages.MULTILINGUAL),
        (["Goedkope houten tafel", "Rode stoel voor kinderen"], languages.MULTILINGUAL),
        (["MESA DE MADERA BARATA", "SILLA ROJA PARA LA COCINA"], languages.MULTILINGUAL),
    ],
)
def test_the_default_suits_the_language(texts, expected, monkeypatch):
    monkeypatch.setattr(languages, "has_paddlenlp", lambda: True)
    assert default_backbone(texts) == expected


def test_chinese_gets_the_multilingual_model_without_paddlenlp(monkeypatch):
    monkeypatch.setattr(languages, "has_paddlenlp", lambda: False)
    assert default_backbone(CHINESE) == languages.MULTILINGUAL
