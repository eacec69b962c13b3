"""Every Python example in the README and docs/ runs, a page at a time."""

import re
import runpy
from pathlib import Path

import pytest

import mempage
from mempage import errors, events, records, testing
from mempage.settings import AgentOptions

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.filterwarnings("ignore:`langchain.mcp` is in beta")
@pytest.mark.parametrize("page", [p for p in PAGES if EXAMPLE.search(p.read_text("utf-8"))], ids=lambda p: p.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = tmp_path / "examples.py"
    script.write_text("\n".join(EXAMPLE.findall(page.read_text("utf-8"))), encoding="utf-8")
    runpy.run_path(str(script), run_name="__main__")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", EXAMPLE.sub("", page.read_text("utf-8"))):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_reference_has_every_public_name():
    names = {*mempage.__all__, *testing.__all__, *AgentOptions.__annotations__}
    for module in (errors, events, records):
        for name, value in vars(module).items():
            if isinstance(value, type) and value.__module__ == module.__name__:
                names |= {name, *getattr(value, "model_fields", ())}
    with mempage.Agent(model="offline", embeddings=False) as agent:
        memory = agent.memory
        for part in (agent, memory, memory.core, memory.recall, memory.archival, memory.facts):
            names |= {name for name in vars(type(part)) if name.isidentifier() and not name.startswith("_")}
    code = re.findall(r"`([^`\n]+)`", (ROOT / "docs/reference.md").read_text("utf-8"))
    assert names - set(re.findall(r"\w+", " ".join(code))) == set()
