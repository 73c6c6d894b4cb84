"""The feature layer, and the products and the SVD beneath it."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import pgl_hin as hin
from pgl_hin.features import NodeEncoder, place_in_graph
from pgl_hin.linalg.dense_products import multiply
from pgl_hin.linalg.svd import truncated_svd


def nodes_with(features):
    count = features.shape[0]
    graph = hin.HeteroGraph.from_edges({("n", "n"): (range(count), range(count))})
    return replace(graph.nodes["n"], features={"feat": features})


def encoded(features):
    nodes = nodes_with(features)
    matrix = NodeEncoder.fit("n", nodes).matrix(nodes)
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def mixed_columns(random):
    words = random.integers(1, 4, (60, 50)) * (random.random((60, 50)) < 0.2)
    numbers = [random.normal(size=60), random.lognormal(0, 3, 60), random.integers(1990, 2024, 60)]
    return np.column_stack([words, *numbers]).astype(np.float32)


@given(st.integers(0, 10_000))
def test_scale_and_storage_change_nothing(seed):
    random = np.random.default_rng(seed)
    columns = mixed_columns(random)
    rescaled = columns * 10 ** random.uniform(-6, 6, columns.shape[1]).astype(np.float32)
    np.testing.assert_allclose(encoded(sparse.csr_array(rescaled)), encoded(columns), atol=1e-3)


def test_a_further_column_leaves_the_others_alone():
    columns = mixed_columns(np.random.default_rng(0))
    widened = encoded(np.column_stack([1e6 * np.arange(1, 61), columns]))
    np.testing.assert_allclose(widened[:, 1:], encoded(columns), atol=1e-6)


def test_a_hole_is_the_mean_and_is_flagged():
    result = encoded(np.array([[1], [np.nan], [3], [5]], np.float32))
    np.testing.assert_allclose(result, [[-1.2247, 0], [0, 1], [0, 0], [1.2247, 0]], atol=1e-4)


def test_a_stored_encoder_reads_a_later_graph():
    graph = hin.HeteroGraph.from_edges({("n", "n"): ([1, 2, 3], [2, 3, 4])})
    graph.set_text("n", [1, 2, 3, 4], ["Green tea", "green TEA", "绿茶", "红茶"])
    graph.set_attribute("n", [1, 2, 3, 4], ["b", "b", "c", "c"], "shelf")
    graph.set_attribute("n", [1, 2, 3, 4], ["train", "train", "test", "test"], "split")
    stored = json.dumps(NodeEncoder.fit("n", graph.nodes["n"]).to_json())
    encoder = NodeEncoder.from_json(json.loads(stored))
    assert (encoder.vocabulary, encoder.width) == (["green", "tea", "茶"], 5)
    graph.set_text("n", [5], ["black tea"])
    graph.set_attribute("n", [5], [["a", "c"]], "shelf")
    blocks = encoder.blocks(graph.nodes["n"])
    newest = {name: block.toarray()[-1].tolist() for name, block in blocks.items()}
    assert newest == {"attribute shelf": [0, 1], "text": [0, 1, 0]}
    with pytest.raises(hin.BadInputError, match="lacks the attribute shelf"):
        encoder.blocks(replace(graph.nodes["n"], attributes={}))


def test_nodes_of_one_topic_have_nearby_places(academic):
    places = place_in_graph(academic, 4)["author"]
    similarities = places @ places.T - 2 * np.eye(200)
    assert (similarities.argmax(axis=1) % 4 == np.arange(200) % 4).mean() > 0.8


@pytest.mark.parametrize("width", [15, 37, 64, 130])
def test_the_compiled_product_equals_scipy(width):
    random = np.random.default_rng(0)
    matrix = sparse.csr_array(random.random((900, 500)) * (random.random((900, 1)) < 0.7))
    dense = random.normal(size=(500, width))
    np.testing.assert_allclose(multiply(matrix, dense), matrix @ dense, atol=1e-3)


def test_the_truncated_svd_equals_the_exact_one():
    random = np.random.default_rng(0)
    matrix = random.normal(size=(80, 12)) @ random.normal(size=(12, 60))
    left, values, right = truncated_svd(sparse.csr_array(matrix), 20)
    np.testing.assert_allclose(values, np.linalg.svd(matrix)[1][:12], rtol=1e-3)
    np.testing.assert_allclose((left * values) @ right.T, matrix, atol=1e-2)
