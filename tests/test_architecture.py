"""The rules of the layout that import-linter cannot state."""

from graphlib import TopologicalSorter

import grimp

from pgl_hin.base.registry import built_in_models


def test_no_model_is_more_than_five_classes_deep():
    lineages = {name: kind.__mro__[:-1] for name, kind in built_in_models().items()}
    assert {name: classes for name, classes in lineages.items() if len(classes) > 5} == {}


def test_no_circle_of_imports_passes_through_an_init_file():
    """import-linter compares only the members of a package, and not the package's own file."""
    graph = grimp.build_graph("pgl_hin", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())  # a circle raises, and is listed
    assert order.index("pgl_hin.base.model") < order.index("pgl_hin.base")
