"""A search over packed items finds what sorting all the scores finds."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from pgl_hin.base.limits import Allowed, Limits
from pgl_hin.base.scores import Factors
from pgl_hin.base.search import Search
from pgl_hin.linalg import panels


@given(
    st.integers(0, 1000),
    st.integers(32, 300),
    st.integers(1, 20),
    st.integers(1, 110),
    st.sampled_from([1, 1 << 27]),
    st.booleans(),
)
def test_against_sorting(seed, count, queries, k, products_per_thread, is_filtered):
    random = np.random.default_rng(seed)
    # Whole numbers make the sums exact, and give many ties and some blank queries.
    vectors = random.integers(-1, 2, (queries, 3)).astype(np.float32)
    items = random.integers(-9, 9, (count, 3)).astype(np.float32)
    bias = random.integers(9, size=count).astype(np.float32) if seed % 2 else None
    scale = random.integers(1, 3, count).astype(np.float32) if seed % 3 else None
    eligible, seen = random.random(count) < 0.9, random.random((queries, count)) < 0.2
    limits = [Limits(None, random.integers(count, size=seed % 4)) for _ in range(queries)]
    if is_filtered:
        limits[0] = Limits(Allowed(random.random(count) < 0.9), limits[0].excluded)

    expected = vectors @ items.T * (1 if scale is None else scale) + (0 if bias is None else bias)
    expected[seen | ~eligible] = -np.inf
    expected[~vectors.any(axis=1) & (bias is None)] = -np.inf
    for own, limit in zip(expected, limits, strict=True):
        own[limit.excluded] = -np.inf
        if limit.allowed is not None:
            own[~limit.allowed.mask] = -np.inf

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(panels, "_PACKED_FROM", 0)
        patch.setattr(panels, "_is_fast", lambda: True)
        patch.setattr(panels, "_PRODUCTS_PER_THREAD", products_per_thread)
        factors = Factors(vectors.__getitem__, items, eligible, bias, scale)
        factors.pack()
        assert factors.is_packed_for(1)
        search = Search(factors, sparse.csr_array(seen))
        found, scores = search.best(np.arange(queries), k, limits=limits)
    assert (scores == -np.sort(-expected)[:, : scores.shape[1]]).all()
    assert ((found < 0) == (scores == -np.inf)).all()
    for rows, own, truth in zip(found, scores, expected, strict=True):
        assert len({*rows} - {-1}) == (rows >= 0).sum()
        assert (truth[rows] == own)[rows >= 0].all()
