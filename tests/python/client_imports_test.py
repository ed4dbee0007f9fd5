"""The modules of the Python client don't import each other in a cycle."""

import ast
import graphlib
import importlib.util

import pytest
from support import ROOT


def import_graph(root):
    """The modules under `root` that each one imports, even in a function or for type checking."""
    files = {
        ".".join(file.relative_to(root).with_suffix("").parts).removesuffix(".__init__"): file
        for file in root.rglob("*.py")
    }
    graph = {}
    for module, file in files.items():
        package = ".".join(file.relative_to(root).parent.parts)
        imported = set()
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                imported.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                # `from weft import v1` needs a submodule, but `from weft import Job` the package.
                names = (f"{base}.{alias.name}" for alias in node.names)
                imported.update(name if name in files else base for name in names)
        graph[module] = imported & files.keys()
    return graph


def check_acyclic(graph):
    graphlib.TopologicalSorter(graph).prepare()


def test_the_client_has_no_import_cycle():
    graph = import_graph(ROOT / "client/python")
    assert {"weft._array", "weft.v1"} <= graph["weft._connection"]
    check_acyclic(graph)


@pytest.mark.parametrize(
    "source",
    [
        "import package.a",
        "from package import A",
        "from . import a",
        "if TYPE_CHECKING:\n    from package.a import A",
        "def later():\n    from .a import A",
    ],
)
def test_a_cycle_is_found_however_it_is_written(tmp_path, source):
    package = tmp_path / "package"
    package.mkdir()
    (package / "__init__.py").write_text("from package.a import A")
    (package / "a.py").write_text("from package import b")
    (package / "b.py").write_text(source)
    with pytest.raises(graphlib.CycleError):
        check_acyclic(import_graph(tmp_path))
