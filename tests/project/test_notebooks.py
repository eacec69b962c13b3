"""The notebooks, in a live kernel."""

import os
from copy import deepcopy
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from mempage.models.offline import LABEL
from tests.support.provider import KEY, OpenAI, Provider, remembering

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("notebooks")]

NOTEBOOKS = {
    path.stem: nbformat.read(path, as_version=4)
    for path in sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
}
# Only variables that are set for this purpose: a key that is there for other work is never spent.
_LIVE = {"OPENAI_API_KEY": "API_KEY", "OPENAI_BASE_URL": "BASE_URL", "MEMPAGE_MODEL": "MODEL"}
REAL = {name: os.environ.get(f"MEMPAGE_LIVE_{live}", "") for name, live in _LIVE.items()}


class Run:
    """One notebook's executed cells."""

    def __init__(self, notebook, times):
        self.cells = [deepcopy(cell) for cell in notebook.cells if cell.cell_type == "code" for _ in range(times)]

    def shown(self, source, run=0):
        """The output of the cell that has this in its source, as HTML where there is some."""
        cell = [cell for cell in self.cells if source in cell.source][run]
        return "".join(o.get("text") or o.data.get("text/html") or o.data["text/plain"] for o in cell.outputs)

    @property
    def complaints(self):
        outputs = [output for cell in self.cells for output in cell.outputs]
        return [o.get("traceback") or o.text for o in outputs if o.output_type == "error" or o.get("name") == "stderr"]


def run_all(folder, times=1, **environment):
    """In one kernel, to import LangChain once. Each cell is run `times` in a row."""
    runs = {name: Run(notebook, times) for name, notebook in NOTEBOOKS.items()}
    whole = nbformat.v4.new_notebook()
    whole.cells = [cell for run in runs.values() for cell in [nbformat.v4.new_code_cell("%reset -f"), *run.cells]]
    own = ("OPENAI_", "MEMPAGE_", "LANGSMITH_", "LANGCHAIN_")
    env = {name: value for name, value in os.environ.items() if not name.startswith(own)}
    env |= {"TMPDIR": str(folder), "MEMPAGE_HOME": str(folder / "home"), "IPYTHONDIR": str(folder / "ipython")}
    NotebookClient(whole, kernel_name="python3", allow_errors=True, timeout=600).execute(
        cwd=str(folder), env=env | environment
    )
    assert not (folder / "home").exists(), "A notebook used the user's own data folder."
    return runs


def embedding_at(provider):
    """So that no model has to be downloaded."""
    return {"OPENAI_BASE_URL": provider.url, "OPENAI_API_KEY": KEY, "MEMPAGE_EMBEDDINGS": "openai:embedder"}


@pytest.fixture(scope="module")
def offline(tmp_path_factory):
    with Provider() as provider:
        runs = run_all(tmp_path_factory.mktemp("notebooks"), times=2, **embedding_at(provider))
    assert not provider.requests
    return runs


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_it_is_stored_without_outputs_and_every_cell_can_be_run_twice(name, offline):
    nbformat.validate(NOTEBOOKS[name])
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in NOTEBOOKS[name].cells)
    assert offline[name].complaints == []


def test_the_dict_and_then_the_agent_remember_a_name(offline):
    shown = offline["1-from-scratch"].shown
    assert "'name': 'core_memory_save'" in shown("answer = model.bind_tools([core_memory_save]).invoke([(")
    assert "QuantumForge" in shown('chat("What is my name?")')
    assert LABEL in shown('agent.send("My name')
    assert shown("agent.memory", run=1).count("Name: QuantumForge") == 1
    assert 'title="core ' in shown("agent.context()")
    assert "MemoryEdit(" in shown("agent.stream")
    assert all("QuantumForge" in shown("await agent.asend", run) for run in (0, 1))


def test_a_remark_is_paged_out_and_back_in(offline):
    shown = offline["2-paging"].shown
    assert "messages paged out" in shown("for day in")
    assert "The remark is in the window: False" in shown("The remark is in")
    assert "blue flowerpot" in shown("recall.search")
    assert "→ conversation_search" in shown("Where is the spare key?")
    assert "I remember: The spare key is under the blue flowerpot." in shown("Where is the spare key?")


def test_documents_are_asked_about_and_kept_up_to_date(offline):
    shown = offline["3-documents"].shown
    assert "travel.md" in shown("asearch")
    assert "140 euros" in shown("What is the hotel limit?")
    assert "饺子" in shown("食堂周五供应什么")
    assert "165 euros" in shown("delete_thread")
    assert "north gate" in shown("as_retriever")


def test_an_app_remembers_only_with_the_middleware_and_only_for_its_user(offline):
    shown = offline["4-langchain-app"].shown
    assert "I do not know" in shown("def opening_hours")
    assert "QuantumForge" in shown("middleware=[")
    assert "I do not know" in shown('agent_id="grace"')
    assert "I remember: The latest order is an atlas" in shown("What is my latest order?")
    assert "QuantumForge" in shown("await chain.ainvoke")


def test_a_team_hands_work_over(offline):
    shown = offline["5-team"].shown
    assert "draft the announcement" in shown("What is the open writer task?")
    assert "31 hours" in shown("How long does")
    assert "31 hours" in shown("archival.search()")
    assert "marmalade" not in shown("archival.search()")
    assert "[done]" in shown("In tasks, replace")
    assert "read-only" in shown("works on Sunday")
    assert [line.split()[1] for line in shown("core.history").splitlines()] == ["app", "researcher", "writer"]
    assert "31 hours" in shown("memory.erase()")


def test_a_fact_changes_one_is_forgotten_and_a_reminder_fires(offline):
    shown = offline["6-stays-true"].shown
    assert ("Bristol" in shown("agent.learn("), "Leeds" in shown("agent.learn(")) == (True, False)
    assert "held until 2026-07-12" in shown("as_of=")
    assert "outdated" in shown('search("Leeds"')
    assert ("4821" in shown("memory.forget(["), "4821" in shown("memory.forgotten()")) == (False, True)
    assert "Return the keys" in shown("agent.remind(")
    assert "Still due: []" in shown("agent.remind(")
    assert "Lesson for book_taxi: when you book a taxi, give the town too." in shown("3 Mill Lane")
    assert "give the town too" in shown('topic="tool lesson"')


def test_they_use_the_model_that_the_environment_names(tmp_path):
    def policy(request):
        return remembering(request) if "send_message" in str(request.body["tools"]) else "Plain words."

    with Provider(OpenAI(window=32_000), policy) as provider:
        provider.summarise = lambda request: '{"facts": []}' if "JSON" in request.system else "They talked."
        runs = run_all(tmp_path, MEMPAGE_MODEL="test-model", **embedding_at(provider))
    assert {name: run.complaints for name, run in runs.items() if run.complaints} == {}
    assert LABEL not in str([cell.outputs for run in runs.values() for cell in run.cells])
    assert {request.body["model"] for request in provider.requests} == {"test-model"}


@pytest.mark.skipif(not REAL["MEMPAGE_MODEL"], reason="opt-in: set MEMPAGE_LIVE_MODEL and MEMPAGE_LIVE_BASE_URL")
def test_they_run_on_a_real_model(tmp_path):
    runs = run_all(tmp_path, **{name: value for name, value in REAL.items() if value})
    assert not [o.evalue for run in runs.values() for cell in run.cells for o in cell.outputs if "evalue" in o]
    assert "QuantumForge" in runs["1-from-scratch"].shown("await agent.asend")
