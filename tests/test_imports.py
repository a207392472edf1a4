"""import-linter keeps the subpackages in layers. This keeps circles out of each of them."""

import graphlib

import grimp


def test_no_files_import_each_other_in_a_circle():
    """Imports inside functions count, and so do those under `TYPE_CHECKING`."""
    graph = grimp.build_graph("mava_like", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(graphlib.TopologicalSorter(imports).static_order())  # Its error names the circle.
    assert order.index("mava_like.report.curves") < order.index("mava_like.report.writing")
