"""A link score knows its relation."""

import pytest

import pgl_hin as hin

BUY, CLICK = ("user", "buy", "item"), ("user", "click", "item")
EDGES = {
    BUY: (["ann", "bo", "bo"], ["tea", "tea", "cup"]),
    CLICK: (["ann", "bo", "bo"], ["tea", "tea", "saw"]),
}


@pytest.mark.parametrize("model", [hin.PathSim("user-item-user"), hin.SimRank()])
def test_peers_vote_with_the_edges_of_the_relation_asked_for(model):
    model.fit(hin.HeteroGraph.from_edges(EDGES))
    for relation, expected in {BUY: ["cup"], CLICK: ["saw"], BUY[::2]: ["cup", "saw"]}.items():
        ids = hin.Recommender(model, relation=relation).recommend(["ann"])[0][0]
        assert list(filter(None, ids)) == expected


def test_the_relation_defaults_to_the_models_own_or_the_only_one():
    model = hin.PathSim("user-item-user").fit(hin.HeteroGraph.from_edges({BUY: EDGES[BUY]}))
    assert hin.Recommender(model).recommend(["ann"], k=1)[0].tolist() == [["cup"]]
    model.fit(hin.HeteroGraph.from_edges(EDGES))
    with pytest.raises(hin.InputError, match="Say what to recommend"):
        hin.Recommender(model).recommend(["ann"])
    model.relation_ = list(CLICK)
    assert hin.Recommender(model).recommend(["ann"], k=1)[0].tolist() == [["saw"]]
