"""A package that only comes along with another may go with that one's next release."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# Several distributions share this top-level name.
OF_LANGGRAPH = {"checkpoint": "langgraph-checkpoint", "store": "langgraph-checkpoint", "prebuilt": "langgraph-prebuilt"}


def normalised(name):
    return re.match(r"[\w.-]+", name)[0].lower().replace("_", "-")


@pytest.fixture(scope="module")
def imported():
    """The dotted names that the package imports from libraries, each as a tuple."""
    names = set()
    for path in (ROOT / "mempage").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                start = getattr(node, "module", None)
                names |= {tuple(".".join(filter(None, [start, alias.name])).split(".")) for alias in node.names}
    return {name for name in names if name[0] not in (*sys.stdlib_module_names, "mempage")}


def test_all_that_is_imported_is_declared(imported):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = [names for extra, names in project["optional-dependencies"].items() if extra not in ("test", "lint")]
    declared = {normalised(name) for names in (project["dependencies"], *extras) for name in names}
    installed = packages_distributions()
    needed = {
        OF_LANGGRAPH.get(name[1], "langgraph") if name[0] == "langgraph" else installed.get(name[0], name)[0]
        for name in imported
    }
    assert set(map(normalised, needed)) - declared == set()


def test_no_private_name_is_imported(imported):
    assert [name for name in imported if any(re.match("_[^_]", part) for part in name)] == []
