"""Frozen text vectors, and their cache."""

import copy
import os
import shutil
import sqlite3
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from tiny_backbones import TinyBackbone

import pgl_hin as hin
from pgl_hin.io.generate import shop
from pgl_hin.text import TextVectors, cache
from pgl_hin.text.attention import attend
from pgl_hin.text.pretrained import load_pretrained

TEXTS = ["red sofa", "", "a secret lamp", "red sofa", "cheap blue mug " * 4]
MANY = [
    f"{'red ' * (number % 7)}{number:b}".replace("0", "a").replace("1", "b")
    for number in range(900)
]


@pytest.fixture(scope="module")
def name(tmp_path_factory):
    return TinyBackbone(tmp_path_factory.mktemp("tiny"), "xlm-roberta").name


@pytest.fixture(scope="module")
def reader(name):
    return TextVectors.from_pretrained(name, "mean")


@pytest.fixture
def file(tmp_path, monkeypatch):
    """The file of an empty cache."""
    monkeypatch.setenv("PGL_HIN_CACHE_DIR", str(tmp_path / "cache"))
    return cache.cache_file()


@pytest.fixture
def read(monkeypatch):
    """A function that encodes through the cache, checks the vectors, and says what was read."""
    seen, original = [], TextVectors._read

    def noting(self, texts, threads):
        seen.extend(texts)
        return original(self, texts, threads)

    def read(reader, texts=TEXTS, role="default"):
        expected = reader.encode(texts, role)
        seen.clear()
        np.testing.assert_allclose(reader.encode(texts, role, cached=True), expected, atol=1e-5)
        return list(seen)

    monkeypatch.setattr(TextVectors, "_read", noting)
    return read


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_a_vector_does_not_depend_on_its_batch(name, precision):
    reader = TextVectors.from_pretrained(name, "mean", 8, precision)

    @given(st.lists(st.text("red mug图", max_size=9), min_size=1, max_size=6))
    def check(texts):
        alone = np.vstack([reader.encode(text) for text in texts])
        np.testing.assert_allclose(reader.encode(texts, threads=2), alone, atol=1e-5)

    check()


@given(st.lists(st.integers(1, 40), min_size=1, max_size=4), st.integers(1, 3), st.integers(1, 35))
def test_attention_is_right_for_sizes_that_fit_no_tile(lengths, heads, size):
    width = heads * size
    sums = np.random.default_rng(0).normal(size=(sum(lengths), 3 * width)).astype(np.float32)
    steps, ones = np.full(len(sums), 2, np.float32), np.ones(3 * width, np.float32)
    expected = []
    for tokens in np.split(2.0 * sums + 1, np.cumsum(lengths)[:-1]):
        queries, keys, values = tokens.reshape(-1, 3, heads, size).transpose(1, 2, 0, 3)
        mixed = softmax(queries @ keys.swapaxes(1, 2) / size**0.5, axis=2) @ values
        expected.append(np.hstack(mixed))
    no_bias = np.empty((0, 0), np.float32)
    found = attend(sums, steps, ones, ones, np.array(lengths), heads, no_bias)
    np.testing.assert_allclose(found, np.vstack(expected), atol=1e-4)


def test_odd_input(reader):
    assert reader.encode([]).shape == (0, 24)
    assert reader.encode(iter([None])).tolist() == reader.encode("").tolist()
    for text in (float("nan"), "\ud800"):
        with pytest.raises(hin.InputError, match="is not a text"):
            reader.encode(["red", text])
    with pytest.raises(hin.InputError, match="unknown role 'passage'"):
        reader.encode("red", "passage")


def test_a_text_is_read_once_whatever_holds_the_backbone(name, reader, file, read, tmp_path):
    reader.encode(TEXTS)
    assert not file.parent.exists()
    assert len(read(reader)) == 4
    reader.save(tmp_path / "saved")
    loaded = TextVectors.load(tmp_path / "saved")
    moved = TextVectors.from_pretrained(str(shutil.copytree(name, tmp_path / "moved")), "mean")
    with pytest.raises(hin.InputError, match="already holds"):
        reader.save(tmp_path / "saved")
    shutil.rmtree(tmp_path / "saved")
    for each in (loaded, moved, copy.deepcopy(reader)):
        assert read(each) == []
        assert each.encode("new desk").tolist() == reader.encode("new desk").tolist()
    assert read(reader, [*TEXTS, "new desk"], "query") == ["new desk"]


def test_a_filter_and_erniesage_share_their_entries(name, file, monkeypatch):
    pytest.importorskip("paddlenlp")
    graph, keys = shop(queries=30), {"ernie_name": name, "verbose": False, "threads": 1}
    TextVectors.from_pretrained(name, "mean").encode(graph.text("query"), cached=True)
    hin.GraphFilter(relation=("query", "item"), **keys).fit(graph)
    read = []
    monkeypatch.setattr(TextVectors, "_read", lambda _, texts, threads: read.extend(texts) or [])
    model = hin.ERNIESage(hidden_size=8, frozen_epochs=1, epochs=0, pooling="mean", **keys)
    model.fit(graph, relation=("query", "item"))
    assert read == []


def test_all_that_shapes_a_vector_is_in_its_key(name, file, read):
    backbone, weights = load_pretrained(name)
    last = "encoder.layers.1.norm2.bias"
    prompted = TextVectors(replace(backbone, prompts={"query": "ask "}), weights)
    others = [
        TextVectors(backbone, weights),
        TextVectors(backbone, weights, pooling="max"),
        TextVectors(backbone, weights, max_seqlen=4),
        TextVectors(backbone, weights, precision="int8"),
        TextVectors(backbone, weights | {last: weights[last] + 1}),
        TextVectors(replace(backbone, head=[{"kind": "normalize"}]), weights),
        TextVectors(replace(backbone, layer_norm_epsilon=1), weights),
        TextVectors(
            replace(backbone, tokenizer_json=backbone.tokenizer_json.replace("red", "rot")), weights
        ),
    ]
    assert [len(read(each)) for each in others] == [4] * len(others)
    assert (len(read(prompted, role="query")), len(read(prompted, role="document"))) == (4, 0)


def test_the_cache_is_private_and_forgets_for_good(name, reader, file, read):
    assert hin.forget_texts(TEXTS) == 0
    read(reader), read(TextVectors.from_pretrained(name, "max"))
    assert [stat.S_IMODE(each.stat().st_mode) for each in (file.parent, file)] == [0o700, 0o600]
    traces = reader.encode("a secret lamp", cached=True).tobytes(), cache._text_key("a secret lamp")
    assert all(trace in file.read_bytes() for trace in traces)
    assert b"secret" not in file.read_bytes()
    assert hin.forget_texts(["a secret lamp", "never read"]) == 2
    assert not any(trace in each.read_bytes() for trace in traces for each in file.parent.iterdir())
    assert read(reader) == ["a secret lamp"]


def test_another_accounts_cache_is_not_used(reader, file, read, monkeypatch):
    read(reader)
    monkeypatch.setattr(os, "geteuid", lambda: file.stat().st_uid + 1)
    assert len(read(reader)) == 4
    with pytest.raises(hin.InputError, match="another account"):
        hin.forget_texts(TEXTS)


def test_the_cache_can_be_turned_off(reader, file, read, monkeypatch):
    monkeypatch.setenv("PGL_HIN_CACHE_MB", "0")
    assert (len(read(reader)), len(read(reader)), file.parent.exists()) == (4, 4, False)
    monkeypatch.setenv("PGL_HIN_CACHE_MB", "2GB")
    with pytest.raises(hin.InputError, match="whole number of megabytes"):
        read(reader)


def test_a_full_cache_drops_what_was_used_longest_ago(file, monkeypatch):
    monkeypatch.setenv("PGL_HIN_CACHE_MB", "1")
    entries, vectors = cache.VectorCache(b"reader"), np.ones((200, 384), np.float32)
    used, unused, new = ([f"{kind} {number}" for number in range(200)] for kind in "abc")
    entries.keep(used, vectors)
    entries.keep(unused, vectors)
    tomorrow = cache._today() + 1
    monkeypatch.setattr(cache, "_today", lambda: tomorrow)
    assert entries.fill(used, vectors).all()
    entries.keep(new, vectors)
    assert [entries.fill(texts, vectors).all() for texts in (used, unused, new)] == [1, 0, 1]
    assert file.stat().st_size <= 10**6


@pytest.mark.parametrize("seed", range(12))
def test_a_damaged_cache_gives_right_vectors_and_heals(reader, file, read, seed):
    read(reader, MANY)
    content, random = np.fromfile(file, np.uint8), np.random.default_rng(seed)
    # The header and the schema, the heads of all pages, anywhere; and a file that was cut short.
    starts = np.arange(0, len(content), 16384)
    places = [np.r_[:100, 15900:16384], (starts[:, None] + np.arange(16)).ravel(), len(content)]
    if seed % 4 < 3:
        content[random.choice(places[seed % 4], 20)] = random.integers(256, size=20)
    content[: None if seed % 4 < 3 else random.integers(len(content))].tofile(file)
    read(reader, MANY), read(reader, MANY)
    assert read(reader, MANY) == []


def test_a_read_only_cache_still_serves(reader, file, read, monkeypatch):
    read(reader)
    connect, before = sqlite3.connect, file.read_bytes()
    # Permissions would not stop root.
    monkeypatch.setattr(
        sqlite3, "connect", lambda path, *a, **k: connect(f"file:{path}?mode=ro", *a, uri=True, **k)
    )
    monkeypatch.setattr(cache, "_today", lambda: 10**6)
    assert read(reader, [*TEXTS, "new desk"]) == ["new desk"]
    assert file.read_bytes() == before
    with pytest.raises(hin.InputError, match=r"Cannot erase.*Delete"):
        hin.forget_texts(TEXTS)


def test_a_cache_that_cannot_be_made_stops_nothing(reader, file, read):
    file.parent.write_text("A file is in the way.")
    assert len(read(reader)) == 4


_OTHER_PROCESS = """
import os, sys
from pgl_hin.io.generate import shop
from pgl_hin.text import TextVectors
reader = TextVectors.from_pretrained(sys.argv[1], "mean")
reader.encode("red")
heavy = {"paddle", "paddlenlp"} & set(sys.modules)
print(os.environ["ORT_DISABLE_TELEMETRY"], heavy, flush=True)
for number in range(20):
    reader.encode(["red " * number], cached=True)
"""


def test_threads_and_processes_share_the_cache_without_paddle(name, reader, file, read):
    root = str(Path(hin.__file__).parents[1])
    environment = {k: v for k, v in os.environ.items() if k != "ORT_DISABLE_TELEMETRY"}
    command = [sys.executable, "-c", _OTHER_PROCESS, name]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=root, env=environment) as other:
        assert other.stdout.readline().split() == [b"1", b"set()"]
        with ThreadPoolExecutor(4) as pool:
            parts = [MANY[start : start + 90] for start in range(0, len(MANY), 45)]
            results = list(pool.map(lambda texts: reader.encode(texts, cached=True), parts))
    assert other.returncode == 0
    for texts, vectors in zip(parts, results, strict=True):
        np.testing.assert_allclose(vectors, reader.encode(texts), atol=1e-5)
    assert read(reader, [*MANY, *("red " * number for number in range(20))]) == []
