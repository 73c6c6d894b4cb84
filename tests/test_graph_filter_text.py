"""GraphFilter's texts: items without edges, the user's own vectors, and free-text queries."""

import numpy as np
import pytest
from scipy import sparse
from tiny_backbones import TinyBackbone

import pgl_hin as hin
from pgl_hin.core.log import logger
from pgl_hin.linalg import panels
from pgl_hin.models.graph_filter import building, validation
from pgl_hin.text import TextVectors

PAIR = ("user", "item")
USERS, KNOWN, ITEMS, GROUPS = 150, 120, 150, 6
KINDS = ["mug", "desk", "lamp", "shirt", "chair", "book"]
COLOURS = ["red", "blue", "green", "black", "white"]
FEW_TRIALS = {"user_norm": 0.5, "item_norm": 0.5, "rank": 8, "verbose": False, "threads": 1}


def shop(texts=True):
    """Users buy one kind of goods. The last items have no edge, but a title and a vector."""
    random = np.random.default_rng(0)
    users = np.repeat(np.arange(USERS), 6)
    items = GROUPS * random.integers(KNOWN // GROUPS, size=len(users)) + users % GROUPS
    nodes = {"user": range(USERS), "item": range(ITEMS)}
    graph = hin.HeteroGraph.from_edges({PAIR: (users, items)}, nodes=nodes)
    rows = np.arange(ITEMS)
    if texts:
        graph.set_text("item", rows, [f"{COLOURS[i % 5]} {KINDS[i % GROUPS]}" for i in rows])
    else:
        vectors = random.normal(size=(GROUPS, 8))[rows % GROUPS] + random.normal(0, 0.2, (ITEMS, 8))
        vectors[-1] = np.nan
        graph.set_features("item", rows, vectors)
    return graph


@pytest.fixture(scope="module", autouse=True)
def few_folds():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(validation, "_MOST_FOLDS", 2)
        yield


@pytest.fixture(scope="module")
def by_words():
    return hin.GraphFilter(**FEW_TRIALS).fit(shop())


@pytest.fixture(scope="module")
def by_meaning(tmp_path_factory):
    backbone = TinyBackbone(tmp_path_factory.mktemp("backbone"), "xlm-roberta")
    return hin.GraphFilter(ernie_name=backbone.name, **FEW_TRIALS).fit(shop())


@pytest.fixture(scope="module")
def by_vectors():
    return hin.GraphFilter(text_vectors="feat", **FEW_TRIALS).fit(shop(texts=False))


@pytest.fixture(params=["by_words", "by_meaning", "by_vectors"])
def model(request):
    return request.getfixturevalue(request.param)


def scores_of(model):
    return model.link_scores(PAIR).block(np.arange(USERS))


def test_new_items_are_ranked_by_their_text_and_compete_with_known_ones(model):
    scores, kinds = scores_of(model), np.arange(USERS) % GROUPS
    assert ((KNOWN + scores[:, KNOWN:].argmax(axis=1)) % GROUPS == kinds).mean() > 0.95
    assert model.validation_["new items"]["recall"] > 0.9
    found = hin.Recommender(model).recommend(k=20).rows
    # A user has about 15 known and 5 new items of their kind left, and all deserve a place.
    assert 0.1 < (found >= KNOWN).mean() < 0.4
    assert (found % GROUPS == kinds[:, None]).mean() > 0.85


def test_the_reasons_for_a_new_item_add_up(model):
    why = hin.Recommender(model).explain(0, KNOWN, k=1000)
    assert sum(reason.score for reason in why.reasons) == pytest.approx(why.score, rel=1e-3)


def test_a_loaded_and_an_updated_model_need_no_download(model, tmp_path, monkeypatch):
    monkeypatch.delattr(TextVectors, "from_pretrained")
    model.save(tmp_path)
    loaded = hin.load(tmp_path)
    for other in (loaded, loaded.applied_to(model.graph_)):
        np.testing.assert_allclose(scores_of(other), scores_of(model), rtol=1e-3, atol=1e-3)


def test_an_item_that_comes_later_is_recommended_without_tuning(by_meaning, monkeypatch):
    graph, read, reading = shop(), [], TextVectors._read
    graph.add_nodes("item", ["new"])
    graph.set_text("item", ["new"], ["blue red mug"])
    monkeypatch.setattr(TextVectors, "_read", lambda s, t, n: read.extend(t) or reading(s, t, n))
    recommender = hin.Recommender(by_meaning.applied_to(graph))
    assert read == ["blue red mug"]
    for_mugs, for_desks = recommender.score([0, 1], ["new", "new"])
    assert for_mugs > for_desks


def test_a_new_item_is_similar_to_those_of_its_kind(by_vectors):
    ids, _ = by_vectors.most_similar([KNOWN + 1], k=3, node_type="item")
    assert (ids.astype(int) % GROUPS == 1).all()


def test_an_item_without_a_vector_is_no_answer(by_vectors):
    assert np.isneginf(scores_of(by_vectors)[:, -1]).all()
    assert not by_vectors.reads_text


@pytest.mark.parametrize("kind", ["by_words", "by_meaning"])
def test_a_text_chooses_the_items_and_a_history_orders_them(kind, request):
    recommender = hin.Recommender(request.getfixturevalue(kind))
    assert (recommender.for_text(["green lamp"], k=3).rows % 30 == 2).all()
    # A random backbone gives the colours no meaning, so only words can match one alone.
    for user in (0, 1) if kind == "by_words" else ():
        found = recommender.for_text(["green"], k=2, users=[user]).rows
        assert (found % 5 == 2).all()
        assert (found % GROUPS == user).all()
    why = recommender.explain(None, 12, k=1000, history=[0, 6], text="green")
    assert sum(reason.score for reason in why.reasons) == pytest.approx(why.score, rel=1e-3)
    assert {"words of the text", "cosine user2item"} <= {r.path for r in why.reasons}


def test_words_stand_in_for_the_default_backbone_only(monkeypatch, tmp_path):
    notices, graph = [], hin.HeteroGraph.from_edges({PAIR: ([1], ["a"])})
    graph.set_text("item", ["a"], ["red mug"])
    monkeypatch.setattr(logger, "log", lambda level, text, **_: notices.append((level, text)))
    assert "ernie_name" not in hin.GraphFilter(verbose=False).fit(graph).chosen_
    assert any(level >= 20 and "by their words alone" in text for level, text in notices)
    with pytest.raises(hin.InputError, match="no folder"):
        hin.GraphFilter(ernie_name=tmp_path / "absent").fit(graph)
    hin.GraphFilter(ernie_name=tmp_path / "absent", ignore="item meaning").fit(graph)
    with pytest.raises(hin.InputError, match="text_vectors"):
        hin.GraphFilter(text_vectors="feat").fit(graph)


def test_a_blend_asks_only_the_members_that_read_text(by_words):
    graph, members = by_words.graph_, [{"name": "graph_filter"}, {"name": "pathsim"}]
    pathsim = hin.PathSim("user-item-user").fit(graph)
    recommender = hin.Recommender(hin.RankerBlend(members).joining(graph, [by_words, pathsim]))
    assert (recommender.for_text(["green lamp"], k=3).rows % 30 == 2).all()
    assert (recommender.for_history([[1, 7]], k=3).rows % GROUPS == 1).all()
    why = recommender.explain(None, 13, k=1000, history=[1, 7])
    assert {reason.path.split(":")[0] for reason in why.reasons} == {"graph_filter", "pathsim"}


def test_auto_gives_one_backbone_to_both_models_that_read_text(by_meaning):
    options = {
        "graph_filter": dict(by_meaning.chosen_),
        "erniesage": {"frozen_epochs": 1, "hidden_size": 8, "behaviour": False},
    }
    del options["graph_filter"]["ernie_name"]
    keywords = {"options": options, "ernie_name": by_meaning.ernie_name, "verbose": False}
    model = hin.Auto(models=list(options), blend=False, **keywords).fit(shop())
    assert model.ernie_name == by_meaning.ernie_name
    scores = {row["name"]: row["score"] for row in model.leaderboard_}
    assert min(scores["graph_filter"], scores["erniesage"]) > 0


@pytest.mark.parametrize("seed", range(3))
def test_borrowing_equals_its_dense_formula(seed):
    random = np.random.default_rng(seed)
    is_new = np.arange(30) >= 24
    matrix = (random.random((40, 30)) < 0.2) * ~is_new * np.float32(0.2)
    vectors = random.normal(size=(30, 5)).astype(np.float32)
    nearest = building.nearest(vectors, is_new, ~is_new)
    step = building.borrowed(sparse.csr_array(matrix), [nearest.T.tocsr()], is_new, 1)
    columns = matrix @ (vectors @ vectors[is_new].T).clip(0) ** 2
    first = matrix @ matrix.T @ columns / np.linalg.norm(columns, axis=0)
    parts = step.parts(sparse.csr_array(matrix), np.tile(np.flatnonzero(is_new), (40, 1)), 2)
    np.testing.assert_allclose(parts[:, 0], first, rtol=0.15)
    np.testing.assert_allclose(parts[:, 1], matrix @ matrix.T @ first, rtol=0.15)


@pytest.mark.parametrize("queries", [1, 2, 3, 8, 17])
def test_a_packed_table_gives_the_plain_products(queries, monkeypatch):
    monkeypatch.setattr(panels, "_PACKED_FROM", 0)
    monkeypatch.setattr(panels, "_is_fast", lambda: True)
    random = np.random.default_rng(queries)
    vectors = random.normal(size=(31 + 11 * queries, 7)).astype(np.float32)
    asked = random.normal(size=(queries, 7))
    np.testing.assert_allclose(panels.Table(vectors).products(asked), asked @ vectors.T, atol=1e-4)


def test_a_visitor_whose_only_item_is_new_gets_known_items_of_its_kind(model):
    recommender, new = hin.Recommender(model), np.arange(KNOWN, KNOWN + GROUPS)
    found = recommender.for_history(new[:, None].tolist(), k=10).rows
    assert (found % GROUPS == new[:, None] % GROUPS).mean() > 0.9
    assert (found < KNOWN).mean() > 0.5
    why = recommender.explain(None, int(found[0, 0]), k=1000, history=[KNOWN])
    assert sum(reason.score for reason in why.reasons) == pytest.approx(why.score, rel=1e-3)
    assert {str(reason.id) for reason in why.reasons if reason.id is not None} == {str(KNOWN)}
