import numpy as np
import paddle
import pytest
from scipy import stats

from pgl_hin.core.compiled.pairs import Sampling
from pgl_hin.core.compiled.simd import HAS_BFLOAT16
from pgl_hin.models.skipgram.kernel import Sums, train_walks
from pgl_hin.models.skipgram.tables import new_table
from pgl_hin.sampling.alias import alias_table


def run(
    walks, inputs, outputs, noise, rate, *, win_size=1, neg_num=5, pools=None, keep=(), sums=None
):
    """The tables after one call of the kernel, and the loss that it reports."""
    count, width = inputs.shape
    tables = new_table(count, width), new_table(count, width)
    tables[0][:, :width], tables[1][:, :width] = inputs, outputs
    pools = np.array(pools or [0, count])
    table = alias_table(pools, np.array(noise, float))
    sampling = Sampling(win_size, False, neg_num, np.array(keep, np.float32), table, pools)
    hubs = new_table(0, width), np.full(count, -1, np.int16)
    walks, trained = np.array(walks, np.int32), np.zeros(count, bool)
    loss = train_walks(walks, *tables, *hubs, trained, sampling, None, sums, (rate, rate), 0, 0)
    assert not any(table[:, width:].any() for table in tables)
    return tables[0][:, :width], tables[1][:, :width], loss


@pytest.mark.parametrize("width", [1, 8, 20, 48, 100, 128])
@pytest.mark.parametrize("neg_num", [1, 5, 13])
def test_steps_match_autograd(width, neg_num):
    walk, negative, rate = [0, 1, 2, 3], 4, 0.05
    start = np.random.default_rng(width).normal(size=(2, 5, width)) / width**0.25
    *ours, (loss, pairs) = run([[*walk, -1]], *start, np.eye(5)[negative], rate, neg_num=neg_num)

    tables, targets, expected_loss = list(start), [None] + [negative] * neg_num, 0
    for position, targets[0] in enumerate(walk):
        window = [walk[i] for i in (position - 1, position + 1) if 0 <= i < len(walk)]
        for first in range(0, len(targets), 6):  # the kernel steps after every six targets
            x, y = (paddle.to_tensor(table, stop_gradient=False) for table in tables)
            objective = sum(
                -paddle.nn.functional.log_sigmoid(
                    (x[v] * y[u]).sum() * (-1 if u == negative else 1)
                )
                for v in window
                for u in targets[first : first + 6]
            )
            gradients = paddle.grad(objective, [x, y])
            tables = [t - rate * g.numpy() for t, g in zip(tables, gradients, strict=True)]
            if position == 0:
                expected_loss += objective.item()
    if HAS_BFLOAT16 and width >= 32:
        # Each of two factors may lose one part in 128.
        assert np.linalg.norm(ours - np.array(tables)) < np.linalg.norm(tables - start) / 64
        assert loss == pytest.approx(expected_loss, rel=1 / 64)
    else:
        np.testing.assert_allclose(ours, tables, atol=1e-5)
        assert loss == pytest.approx(expected_loss, abs=1e-4)
    assert pairs == 1


def pair_counts(walks, count, noise, **options):
    """Positive minus negative pairs, inputs by outputs, read off tiny steps from one-hot inputs."""
    rate = 2.0**-40
    _, outputs, _ = run(walks, np.eye(count), np.zeros((count, count)), noise, rate, **options)
    return outputs.T * 2 / rate


@pytest.mark.parametrize(("length", "win_size"), [(9, 4), (23, 20)])
def test_the_window_is_symmetric_and_shrinks_at_random(length, win_size):
    repeats = 4000
    noise = np.eye(length + 1)[length]
    counts = pair_counts([range(length)] * repeats, length + 1, noise, win_size=win_size)
    distance = abs(np.subtract.outer(range(length), range(length)))
    expected = np.clip(win_size + 1 - distance, 0, None) / win_size * (distance > 0)
    np.testing.assert_allclose(counts[:length, :length] / repeats, expected, atol=0.03)


def test_negatives_come_from_the_pool_of_the_predicted_node():
    repeats, noise = 5000, [0, 1, 3, 0, 2, 2, 6]
    counts = pair_counts([[0, 3]] * repeats, 7, noise, pools=[0, 3, 7])
    for source, predicted, pool in ((3, 0, [1, 2]), (0, 3, [4, 5, 6])):
        assert counts[source, predicted] == repeats
        drawn, weights = -counts[source, pool], np.take(noise, pool)
        assert stats.chisquare(drawn, 5 * repeats * weights / weights.sum()).pvalue > 1e-4


def test_subsampling_closes_the_gap():
    counts = pair_counts([[0, 1, 2]] * 8000, 4, [0, 0, 0, 1], keep=[1, 0.25, 1, 1]) / 8000
    np.testing.assert_allclose([counts[0, 1], counts[0, 2]], [0.25, 0.75], atol=0.02)


def test_steps_on_summed_rows_match_autograd():
    members = np.array([[1, 1, 0], [0, 1, 1], [1, 0, 0]], float)  # nodes by rows
    gains, rate = np.array([0.5, 0.25, 0], np.float32), 0.1
    start = np.random.default_rng(0).normal(size=(2, 3, 12)) / 2
    sums = Sums(np.array([0, 2, 4, 5]), np.nonzero(members)[1], gains, gains)
    *ours, _ = run([[0, 1]], *start, [0, 0, 1], rate, neg_num=2, sums=sums)
    tables, log_sigmoid = list(start), paddle.nn.functional.log_sigmoid
    for source, target in ((1, 0), (0, 1)):
        x, y = (paddle.to_tensor(members @ table, stop_gradient=False) for table in tables)
        objective = log_sigmoid(x[source] @ y[target]) + 2 * log_sigmoid(-x[source] @ y[2])
        gradients = paddle.grad(objective, [x, y])
        tables = [
            t + rate * (members.T * gains) @ g.numpy()
            for t, g in zip(tables, gradients, strict=True)
        ]
    np.testing.assert_allclose(ours, tables, atol=1e-5)
