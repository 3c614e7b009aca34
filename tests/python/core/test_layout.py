"""The package's own modules, and what they take from other packages."""

import ast
import graphlib


def modules(root):
    for path in (root / "python").rglob("*.py*"):
        if path.suffix in (".py", ".pyi"):
            name = ".".join(path.relative_to(root / "python").with_suffix("").parts)
            yield name.removesuffix(".__init__"), ast.parse(path.read_text())


def imports(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_make_no_circle(root):
    trees = dict(modules(root))
    graph = {
        name: {each if each in trees else each.rpartition(".")[0] for each in imports(tree)}
        for name, tree in trees.items()
    }
    assert "tidegate.adapters.context" in graph["tidegate.adapters.web"]
    graphlib.TopologicalSorter(graph).prepare()


def test_no_private_name_of_another_package_is_imported(root):
    names = {each for _, tree in modules(root) for each in imports(tree)}
    assert "aiohttp" in names
    assert [name for name in names if "._" in name and not name.startswith("tidegate.")] == []
