"""Nodes that are known to have no class, as the all-zero rows of OGB's 0/1 labels are."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

import pgl_hin as hin
from pgl_hin.base.labeller import TEST
from pgl_hin.evaluation.node_splits import labels_for_comparing, node_roles
from pgl_hin.graph.joining import joined
from pgl_hin.graph.nodes import Categories

GROUPS = np.arange(120) % 4
NONE = np.flatnonzero(GROUPS >= 2).tolist()


@pytest.fixture
def graph():
    """Two of four groups have a class each. The others, with the last row, have none."""
    graph = hin.HeteroGraph.from_edges({("film", "studio"): (range(120), GROUPS)})
    labels = Categories(("a", "b"), sparse.csr_array(GROUPS[:, None] == [0, 1]))
    graph.nodes["film"] = replace(graph.nodes["film"], labels=labels.with_known(GROUPS >= 0))
    return graph


def test_they_are_split_like_a_class(graph):
    tested = node_roles(graph, "film", test_ratio=0.2) == TEST
    assert np.bincount(GROUPS[tested].clip(max=2)).tolist() == [6, 6, 12]


def test_a_classifier_and_its_baselines_can_answer_with_no_class(graph):
    model = hin.PathClassifier(test_ratio=0.3, verbose=False).fit(graph)
    assert model.labels_["film"][:4].tolist() == [["a"], ["b"], [], []]
    scores = hin.evaluate(model)["film"]
    assert scores["micro_f1"] == scores["baselines"]["label_propagation"]["micro_f1"] == 1
    bare = graph.copy()
    bare.nodes["film"] = replace(graph.nodes["film"], labels=None)
    assert model.applied_to(bare).labels_["film"][:4].tolist() == [["a"], ["b"], [], []]


def test_they_stay_known_in_a_sweep_and_in_a_warm_start(graph):
    assert labels_for_comparing(graph, 0, False, 0).labels("film").negatives.tolist() == NONE
    added = hin.HeteroGraph.from_edges({("film", "studio"): (["new"], [0])})
    assert (joined(added, graph)[0].labels("film").negatives - 1).tolist() == NONE
