import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import pgl_hin as hin
from pgl_hin.base.scores import Factors
from pgl_hin.base.search import Search
from pgl_hin.graph.ids import Finder, as_text
from pgl_hin.io.generate import academic_network
from pgl_hin.linalg.top_k import top_k

WROTE = ("author", "paper")


@given(st.integers(1, 700), st.integers(0, 12), st.integers(2, 1000))
def test_top_k_matches_a_full_sort(width, k, levels):
    random, k = np.random.default_rng(width), min(k, width)
    scores = random.integers(levels, size=(5, width)).astype(np.float32)
    scores[random.random(scores.shape) < np.array([[0], [0], [0.5], [0.99], [1]])] = -np.inf
    columns, values = top_k(scores, k)
    assert np.array_equal(values, -np.sort(-scores)[:, :k])
    assert np.array_equal(
        np.where(columns < 0, -np.inf, np.take_along_axis(scores, columns, 1)), values
    )
    assert all(len(set(row[row >= 0])) == (row >= 0).sum() for row in columns)


def test_blocked_search_matches_the_plain_product():
    random = np.random.default_rng(0)
    vectors, bias = random.normal(size=(2, 3000, 6)).astype(np.float32), random.normal(size=3000)
    eligible, seen = random.random(3000) < 0.9, random.random((3000, 3000)) < 0.1
    search = Search(
        Factors(vectors[0].__getitem__, vectors[1], eligible, bias), sparse.csr_array(seen), True
    )
    plain = np.where(
        eligible & ~seen & ~np.eye(3000, dtype=bool), vectors[0] @ vectors[1].T + bias, -np.inf
    )
    found, scores = search.best(np.arange(3000), 7)
    np.testing.assert_allclose(scores, -np.sort(-plain)[:, :7], atol=1e-4)
    np.testing.assert_allclose(scores, np.take_along_axis(plain, found, 1), atol=1e-4)


def test_repeated_lookups_stay_right():
    ids = [f"{i}é中"[: 1 + i % 7] + str(i) for i in range(12_000)]
    finder = Finder(as_text(ids).combine_chunks())
    for row in range(0, 12_000, 150):
        assert finder(as_text([ids[row], "中" if row % 300 else "!"])).tolist() == [row, -1]


@pytest.fixture(scope="module")
def model():
    graph = academic_network(authors=400, papers=3000, venues=8)
    graph.set_names("author", [0, 1, 2, "idle"], ["Wei Wang", "Wei Wang", "Ada Byron", "3"])
    return hin.MetaPath2Vec("author-paper-conf-paper-author", embed_size=16).fit(graph)


def test_recommendations_are_new_and_on_topic(model):
    ids, scores = hin.Recommender(model, relation=WROTE).recommend(k=10)
    graph = model.graph_
    assert not np.take_along_axis(graph.adjacency(WROTE).toarray(), ids.astype(int), 1).any()
    assert (ids[:400].astype(int) % 4 == np.arange(400)[:, None] % 4).mean() > 0.6
    assert (np.diff(scores) <= 0).all()
    authors = graph.adjacency(WROTE).sum(axis=0)
    assert authors[int(ids[400, 0])] == authors.max()  # an author without papers gets popular ones


def test_seen_items_may_come_from_a_newer_graph(model):
    first = hin.Recommender(model, relation=WROTE).recommend(["5"], k=2, keep_seen=True)[0][0]
    newer = hin.HeteroGraph.from_edges({WROTE: (["stranger", "5"], ["new", first[0]])})
    assert hin.Recommender(model, newer, WROTE).recommend(["5"], k=1)[0][0, 0] == first[1]


def test_too_few_answers_are_padded():
    graph = hin.HeteroGraph.from_edges({("u", "i"): ([1, 1, 2], ["a", "b", "b"])})
    fitted = hin.MetaPath2Vec("u-i-u", embed_size=4).fit(graph)
    assert hin.Recommender(fitted, relation=("u", "i")).recommend(k=5)[0].tolist() == [
        [None, None],
        ["a", None],
    ]


def test_queries_by_id_or_name(model):
    similar = hin.Recommender(model).most_similar
    assert np.array_equal(
        similar(["Ada Byron", "ada byron", "3"])[0], model.most_similar([2, 2, 3])[0]
    )
    assert int(similar(2, k=1, among="conf")[0][0, 0]) % 4 == 2
    for query, message in [
        ("Wei Wang", r"2 author nodes are named 'Wei Wang'.*0 \(\d+ edges\), 1 \("),
        ("Ada Biron", "Close matches: 'Ada Byron'"),
        ("idle", "no vector"),
    ]:
        with pytest.raises(hin.InputError, match=message):
            similar([query])
    with pytest.raises(hin.InputError, match="Close matches: '2999'"):
        similar(["2999x"], node_type="paper")


def test_the_index_finds_the_exact_answers_and_is_kept(model, tmp_path):
    def answers(recommender):
        return recommender.recommend()[0], recommender.most_similar(range(300), node_type="paper")[
            0
        ]

    exact = answers(hin.Recommender(model, relation=WROTE))
    built, reread = (
        answers(hin.Recommender(model, relation=WROTE, index="faiss", cache=tmp_path))
        for _ in range(2)
    )
    assert len(list(tmp_path.iterdir())) == 2
    for truth, found, again in zip(exact, built, reread, strict=True):
        assert (found[:, :, None] == truth[:, None]).any(axis=1).mean() > 0.95
        assert np.array_equal(found, again)
    assert not np.take_along_axis(
        model.graph_.adjacency(WROTE).toarray(), built[0].astype(int), 1
    ).any()
