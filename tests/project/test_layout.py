"""What the layers of import-linter leave open: the files within a package."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[2]
# For `_repr_html_`.
DISPLAYS = {("mempage.records", "mempage.views.notebook"), ("mempage.events", "mempage.views.notebook")}


def imports_by_module():
    """Those within functions and under TYPE_CHECKING count too."""
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in (ROOT / "mempage").rglob("*.py")
    }
    imports = {module: set() for module in paths}
    for module, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                imports[module] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                names = (f"{node.module}.{alias.name}" for alias in node.names)
                imports[module] |= {name if name in paths else node.module for name in names}
    return {module: {name for name in names if name in paths} for module, names in imports.items()}


def test_no_files_import_each_other_even_by_way_of_others():
    imports = imports_by_module()
    for module, display in DISPLAYS:
        imports[module].remove(display)
    # It raises an error that names the circle.
    assert "mempage.agent" in list(TopologicalSorter(imports).static_order())
