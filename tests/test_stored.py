"""Folders in `stored` were written by earlier code. They must open for ever: never rewrite them."""

from conftest import ROOT, edge_weights

import pgl_hin as hin


def test_format_version_1():
    model = hin.load(ROOT / "tests/stored/version1")
    g = model.graph_
    weights = {("ann", "tea"): 1, ("ann", "cup"): 2, ("007", "tea"): 3}
    assert edge_weights(g, ("user", "item")) == weights
    assert g.relations["user", "buy", "item"].features["time"].tolist() == [5, 6, 7]
    assert (g.names("item").tolist(), g.features("item").tolist()) == (
        ["茶", "cup"],
        [[0, 0], [1, 2]],
    )
    assert g.labels("user").to_lists() == [["a", "b"], []]
    assert (model.embed("user", [{"job": "spy"}])[0, 4:] == model.embeddings_["user"][1, 4:]).all()
    assert hin.Recommender(model, relation=("user", "item")).recommend(["007"], 1)[0] == [["cup"]]
