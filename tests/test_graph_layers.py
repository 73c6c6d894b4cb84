"""Message passing and its layers: fused against plain, against dense algebra, and against PGL."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, special

pytest.importorskip("paddle")

import paddle
from conftest import assert_same_arrays, gradients

from pgl_hin.nn import graph_convs, messages
from pgl_hin.nn.messages import Messages, attend, propagate, smooth


def random_matrix(receivers, senders, density, seed):
    return sparse.csr_array(sparse.random(receivers, senders, density, random_state=seed))


def outcome(operator, arrays, dtype):
    """The result and the inputs' gradients. Only float32 takes the fused operators."""
    tensors = [paddle.to_tensor(array.astype(dtype), stop_gradient=False) for array in arrays]
    result = operator(*tensors)
    probe = np.random.default_rng(1).normal(size=result.shape).astype(dtype)
    (result * paddle.to_tensor(probe)).sum().backward()
    return {"result": result.numpy()} | {n: t.grad.numpy() for n, t in enumerate(tensors)}


def assert_twins(operator, arrays, expected):
    fused, plain = (outcome(operator, arrays, dtype) for dtype in ("float32", "float64"))
    assert_same_arrays(fused, plain, 1e-5)
    np.testing.assert_allclose(fused["result"], expected, 1e-4, 1e-4)


@settings(max_examples=15)
@given(st.sampled_from([1, 7, 64, 70, 128]), st.integers(1, 20), st.integers(0, 99))
def test_operators_follow_dense_algebra_and_their_plain_twins(width, receivers, seed):
    random = np.random.default_rng(seed)
    values, scores = random.normal(size=(20, width)), 3 * random.normal(size=(20, 2))
    block, square = random_matrix(receivers, 20, 0.1, seed), random_matrix(20, 20, 0.1, seed)
    assert_twins(lambda x: propagate(Messages(block), x), [values], block @ values)

    shares, rows = random.uniform(0.1, 1, 4).tolist(), random.integers(20, size=30)
    powers = sum(s * np.linalg.matrix_power(square.toarray(), k) for k, s in enumerate(shares))
    assert_twins(
        lambda x: smooth(Messages(square), x, shares, rows), [values], powers[rows] @ values
    )

    sums, linked = scores[:receivers, 1:] + scores[:, 0], block.toarray() > 0
    weights = special.softmax(np.where(linked, np.maximum(sums, 0.2 * sums), -1e9), 1) * linked
    assert_twins(lambda x, s: attend(Messages(block), x, s), [values, scores], weights @ values)


def test_a_product_may_be_split_into_more_tasks_than_rows(monkeypatch):
    monkeypatch.setattr(messages, "_WORK_PER_TASK", 50)
    matrix, values = random_matrix(30, 30, 0.05, 0), np.random.default_rng(0).normal(size=(30, 65))
    expected = matrix @ values + 2 * values
    assert_twins(lambda x: smooth(Messages(matrix), x, [2, 1], np.arange(30)), [values], expected)


@pytest.mark.parametrize("name", ["GraphSageConv", "GATConv", "GINConv"])
def test_a_convolution_has_the_outputs_and_gradients_of_pgls(name):
    pgl = pytest.importorskip("pgl")
    paddle.seed(0)
    matrix = random_matrix(25, 25, 0.1, 0).astype(bool)
    graph = pgl.Graph(np.column_stack(matrix.nonzero()[::-1]).astype(np.int64), 25).tensor()
    options = {
        "GraphSageConv": {},
        "GATConv": {"feat_drop": 0, "attn_drop": 0, "activation": "tanh"},
        "GINConv": {"activation": "tanh"},
    }
    theirs, ours = (
        getattr(pgl.nn, name)(8, 8, **options[name]),
        getattr(graph_convs, name)(8, "tanh"),
    )
    assert ours.set_state_dict(theirs.state_dict()) == ([], [])
    values, probe = paddle.randn([25, 8]), paddle.randn([25, 8])
    expected = theirs(graph, values, *["tanh"] * (name == "GraphSageConv"))
    found = ours(Messages(matrix), values)
    np.testing.assert_allclose(found.numpy(), expected.numpy(), 0, 1e-5)
    assert_same_arrays(
        gradients(ours, (found * probe).sum()), gradients(theirs, (expected * probe).sum())
    )


def test_relation_attention_is_gatnes_formula_over_the_relations_that_a_node_has():
    random, layer = np.random.default_rng(0), graph_convs.RelationAttention(4)
    layer.projection.set_value(random.normal(size=(4, 4)).astype(np.float32))
    heard = random.normal(size=(3, 2, 4)).astype(np.float32)
    present = np.array([[True, True, True], [True, False, True]])
    found = layer(list(map(paddle.to_tensor, heard)), present).numpy()
    keys, query, projection = (p.numpy() for p in (layer.keys, layer.query, layer.projection))
    for node in range(2):
        own = heard[present[node], node]
        weights = special.softmax(np.tanh(own @ keys) @ query[:, 0])
        np.testing.assert_allclose(found[node], weights @ own @ projection, 0, 1e-5)
