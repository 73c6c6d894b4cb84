"""Pictures are coloured by any column."""

from itertools import pairwise

import numpy as np
import pytest
import served
from hypothesis import given
from hypothesis import strategies as st

import pgl_hin as hin
from pgl_hin.cli import main
from pgl_hin.evaluation import plots
from pgl_hin.evaluation.colouring import colourings, groups_of


def test_a_plot_is_coloured_by_an_attribute(tmp_path, capsys):
    (model := served.vectors()).save(tmp_path)
    with plots.style():
        (axes,) = plots.plot_vectors(model, color="kind", names=0).axes
    legend = [text.get_text() for text in axes.get_legend().get_texts()]
    sizes = dict(zip(legend, (len(dots.get_offsets()) for dots in axes.collections), strict=False))
    reached = model.reached_["item"]
    assert sizes == {kind: reached[n::4].sum() for n, kind in enumerate(served.KINDS)}

    command = ["plot", "-m", str(tmp_path), "--kind", "pca", "--names", "2", "--color"]
    assert main([*command, "price"]) == 0
    assert (tmp_path / "plots" / "pca.png").exists()
    assert main([*command, "prize"]) == 1
    assert "Did you mean 'price'?" in capsys.readouterr().err


def test_an_attribute_may_be_called_type():
    graph = hin.HeteroGraph.from_edges({("user", "film"): ([1, 1], [7, 8])})
    graph.set_attribute("film", [8], ["series"], "type")
    assert colourings(graph, graph.node_types) == ["type", "attribute:type"]
    groups = groups_of(graph, {"user": np.arange(1), "film": np.arange(2)}, "attribute:type")
    assert (groups.names, groups.members.tolist()) == (["series"], [-1, -1, 0])


@given(st.lists(st.sampled_from([0, 0, 0, np.nan]) | st.integers(-9, 9), min_size=1, max_size=50))
def test_numbers_fall_into_rising_ranges(values):
    graph = hin.HeteroGraph.from_edges({("a", "b"): (range(len(values)), [0] * len(values))})
    graph.set_column("a", range(len(values)), numbers := np.array(values, float), "n")
    groups = groups_of(graph, {"a": np.arange(len(values))}, "n")
    assert ((groups.members < 0) == np.isnan(numbers)).all()
    assert min(2, len(set(numbers[groups.members >= 0]))) <= len(groups.names) <= 5
    members = [numbers[groups.members == group] for group in range(len(groups.names))]
    assert all(lower.max() < higher.min() for lower, higher in pairwise(members))
    for name, own in zip(groups.names, members, strict=True):
        ends = [float(end) for end in name.split(" to ")]
        assert (ends[0], ends[-1]) == pytest.approx((own.min(), own.max()))
