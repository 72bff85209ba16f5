import grimp
import networkx as nx


def test_modules_have_no_import_cycles():
    """Lazy imports count too. import-linter checks only the order of the packages."""
    graph = grimp.build_graph("reviewgraph", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert "reviewgraph.api.reviews" in imports["reviewgraph"]
    components = nx.strongly_connected_components(nx.DiGraph(imports))
    assert [component for component in components if len(component) > 1] == []
