"""What Studio does, through the SDK that it uses, against the real development server."""

import json
import shutil
import sys
import uuid
from pathlib import Path

import pytest

from mempage import Memory
from mempage.models.offline import LABEL
from tests.support.dev_server import DevServer
from tests.support.provider import KEY

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("studio")]

ROOT = Path(__file__).parents[2]
OWN_GRAPHS = """
import asyncio

from langchain_core.embeddings import DeterministicFakeEmbedding
from mempage import build_graph
from mempage.testing import FakeModel, call, say


def lookup(city: str) -> str:
    '''The weather in a city.'''
    with open("weather.txt") as report:
        return report.read()


def forecast(request):
    return say(request.last.text) if request.last.type == "tool" else call("lookup", city="Oslo")


options = {"data_dir": "memory", "embeddings": DeterministicFakeEmbedding(size=8)}
graph = build_graph(model="offline", **options)
careful = build_graph(model="offline", require_approval=["core_memory_save"], **options)


async def weather():
    return await asyncio.to_thread(build_graph, model=FakeModel(forecast), tools=[lookup], **options)
"""


class Chat:
    """One Studio thread."""

    def __init__(self, server, graph, agent_id):
        self.server, self.graph, self.agent_id = server, graph, agent_id
        self.id = server.client.threads.create()["thread_id"]

    def run(self, text=None, *, id=None, context=None, **options):
        given = text and {"messages": [{"type": "human", "content": text, "id": id or str(uuid.uuid4())}]}
        context = {"agent_id": self.agent_id} | (context or {})
        return self.server.client.runs.wait(self.id, self.graph, input=given, context=context, **options)

    def say(self, text=None, **options):
        return self.run(text, **options)["messages"][-1]["content"].removeprefix(f"{LABEL} ")

    @property
    def state(self):
        return self.server.client.threads.get_state(self.id)

    @property
    def said(self):
        return [m["content"] for m in self.state["values"]["messages"] if m["type"] == "human"]

    def first_state_with(self, text):
        history = self.server.client.threads.get_history(self.id, limit=200)
        return next(s for s in history[::-1] if any(m["content"] == text for m in s["values"].get("messages", ())))

    def edit_in_chat(self, old, new):
        """Chat mode sends the new text from the checkpoint before the old one."""
        return self.say(new, checkpoint=self.first_state_with(old)["parent_checkpoint"])

    def edit_in_graph(self, old, new):
        """Graph mode writes the edit into the state under the same id, and runs on from there."""
        state = self.first_state_with(old)
        edited = {**state["values"]["messages"][-1], "content": new}
        fork = self.server.client.threads.update_state(self.id, {"messages": [edited]}, checkpoint=state["checkpoint"])
        return self.say(checkpoint=fork["checkpoint"])

    def edit_input(self, old, new):
        """Or it replaces the run's input, with a message that has no id."""
        before = self.first_state_with(old)["parent_checkpoint"]
        edited = {"messages": [{"type": "human", "content": new}]}
        fork = self.server.client.threads.update_state(self.id, edited, checkpoint=before, as_node="__start__")
        return self.say(checkpoint=fork["checkpoint"])

    def memory(self):
        return Memory(self.agent_id, data_dir=self.server.project / "memory", embeddings=False)

    def recalled(self, query=None):
        with self.memory() as memory:
            return [hit.text for hit in memory.recall.search(query, roles=["user"], limit=100)]

    def block(self, label="human"):
        with self.memory() as memory:
            return memory.core[label].value


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A user's project, with its data folder inside it."""
    project = tmp_path_factory.mktemp("project")
    (project / "graph.py").write_text(OWN_GRAPHS)
    (project / "weather.txt").write_text("Sleet.")
    graphs = {name: f"./graph.py:{name}" for name in ("graph", "careful", "weather")}
    (project / "langgraph.json").write_text(json.dumps({"dependencies": ["."], "graphs": graphs}))
    with DevServer(project) as running:
        yield running
    assert "Blocking call" not in running.log
    assert "Reloading" not in running.log


@pytest.fixture
def new_chat(server, request):
    return lambda graph="graph": Chat(server, graph, request.node.name)


@pytest.fixture
def chat(new_chat):
    return new_chat()


def test_the_schemas_give_chat_mode_and_the_settings_form(server):
    assistant = server.client.assistants.search(graph_id="graph")[0]["assistant_id"]
    schemas = server.client.assistants.get_schemas(assistant)
    assert list(schemas["input_schema"]["properties"]) == ["messages"]
    assert "HumanMessage" in json.dumps(schemas["input_schema"])
    assert list(schemas["output_schema"]["properties"]) == ["messages"]
    assert {"messages", "prompt", "blocks", "tokens"} <= schemas["state_schema"]["properties"].keys()
    assert list(schemas["context_schema"]["properties"]) == ["agent_id", "model", "persona", "context_window"]
    edges = {(edge["source"], edge["target"]) for edge in server.client.assistants.get_graph(assistant)["edges"]}
    assert {("dispatch_tools", "compile_context"), ("compile_context", "compact")} <= edges


def test_the_state_shows_the_prompt_blocks_and_tokens(chat):
    assert chat.say("My name is QuantumForge") == "I will remember that."
    values = chat.state["values"]
    assert "[MEMORY]" in values["prompt"]["system"]
    assert values["blocks"]["human"]["value"] == "Name: QuantumForge"
    assert min(values["tokens"][part] for part in ("instructions", "tools", "core", "messages")) > 0
    assert [message["type"] for message in values["messages"]] == ["human", "ai"]


def test_saved_settings_choose_the_agent_persona_and_window(server, new_chat):
    settings = {"agent_id": "艾达", "model": "offline", "persona": "I am Sam.", "context_window": 4096}
    chat = new_chat(server.client.assistants.create("graph", context=settings)["assistant_id"])
    server.client.runs.wait(chat.id, chat.graph, input={"messages": [{"role": "user", "content": "我叫王小明"}]})
    chat.agent_id = "艾达"
    assert (chat.block("human"), chat.block("agent")) == ("名字叫: 王小明", "I am Sam.")
    assert chat.state["values"]["tokens"]["reply"] == 4096 // 8


def test_a_form_left_blank_means_the_defaults(chat):
    chat.say("Hello", context={"agent_id": "", "model": "", "persona": "", "context_window": 0})
    assert chat.state["values"]["owner"]["agent_id"] == "default"


def test_only_the_words_of_the_reply_are_streamed_even_through_a_compaction(server, chat):
    compacted = False
    for turn in range(4):
        parts = server.client.runs.stream(
            chat.id,
            "graph",
            input={"messages": [{"role": "user", "content": f"I like tea number {turn}. " + "Rain fell. " * 200}]},
            context={"agent_id": chat.agent_id, "context_window": 4096},
            stream_mode=["messages-tuple", "updates"],
        )
        parts = list(parts)
        chunks = [part.data[0] for part in parts if part.event == "messages"]
        reply = chat.state["values"]["messages"][-1]
        assert len(chunks) > 1
        assert "".join(chunk["content"] for chunk in chunks) == reply["content"]
        assert {chunk["id"] for chunk in chunks} == {reply["id"]}
        assert not any(chunk.get("tool_calls") or chunk.get("tool_call_chunks") for chunk in chunks)
        compacted |= any(part.event == "updates" and "compact" in part.data for part in parts)
    assert compacted


def test_memory_is_shared_with_new_threads_and_other_processes(new_chat):
    first = new_chat()
    first.say("My name is QuantumForge")
    assert "QuantumForge" in new_chat().say("What is my name?")
    assert first.recalled("QuantumForge")[0] == "My name is QuantumForge"
    with first.memory() as memory:
        assert first.id in memory.threads()
        memory.core.append("human", "Favourite colour: teal")
    assert "teal" in first.say("What is my favourite colour?")


@pytest.mark.parametrize("at", [0, 1], ids=["first", "later"])
def test_editing_a_message_forks_and_recall_follows(chat, new_chat, at):
    texts = ["The gate code is 1111.", "The boat leaves at noon.", "The key lies under the mat."]
    for text in texts:
        chat.say(text)
    original, old = chat.state["checkpoint"], texts[at]

    for edit, day in [(chat.edit_input, "Monday"), (chat.edit_in_chat, "Friday"), (chat.edit_in_graph, "Sunday")]:
        assert edit(old, f"The ferry leaves on {day}.").startswith("I see.")
        assert chat.said == chat.recalled() == [*texts[:at], f"The ferry leaves on {day}."]
    assert "Sunday" in new_chat().say("When does the ferry leave?")

    chat.say("Back again.", checkpoint=original)
    assert chat.said == [*texts, "Back again."]
    assert set(chat.recalled()) == {*texts, "Back again.", "When does the ferry leave?"}


def test_regenerating_gives_a_new_reply_and_does_not_repeat_the_message(chat):
    first = chat.run("The boat leaves at noon.")["messages"]
    again = chat.run(checkpoint=chat.first_state_with("The boat leaves at noon.")["parent_checkpoint"])["messages"]
    assert [message["type"] for message in again] == ["human", "ai"]
    assert again[1]["id"] != first[1]["id"]
    assert chat.recalled() == ["The boat leaves at noon."]


@pytest.mark.parametrize(
    ("decision", "saved"),
    [
        ("approve", "Name: Ada"),
        ({"decisions": [{"type": "reject"}]}, ""),
        ({"type": "edit", "args": {"section": "human", "memory": "Name: Ada L."}}, "Name: Ada L."),
    ],
    ids=["approve", "reject", "edit"],
)
def test_a_memory_edit_waits_for_approval(new_chat, decision, saved):
    chat = new_chat("careful")
    (pause,) = chat.run("My name is Ada")["__interrupt__"]
    assert pause["value"]["action_requests"][0]["args"] == {"section": "human", "memory": "Name: Ada"}
    assert chat.block() == ""
    assert chat.run(command={"resume": decision})["messages"][-1]["type"] == "ai"
    assert chat.block() == saved


def test_a_breakpoint_shows_the_prompt_before_it_is_sent(chat):
    chat.run("Hello", interrupt_before=["call_model"])
    assert chat.state["next"] == ["call_model"]
    assert "[MEMORY]" in chat.state["values"]["prompt"]["system"]
    assert chat.say().startswith("I see.")


def test_another_agent_id_is_refused_and_leaves_no_trace(chat):
    chat.say("My name is Ada")
    with pytest.raises(Exception, match="belongs to another agent id"):
        chat.run("My name is Mallory", context={"agent_id": "mallory"})
    assert "Ada" in chat.say("What is my name?")
    assert chat.said == chat.recalled() == ["My name is Ada", "What is my name?"]


def test_a_factory_a_blocking_tool_and_archival_memory_do_not_block_the_server(new_chat):
    assert new_chat("weather").say("Weather?") == "Sleet."
    assert new_chat().say("Note: the spare key is in the shed.") == "I will remember that."
    assert "shed" in new_chat().say("Where is the spare key?")


def test_a_copied_thread_goes_on_by_itself(server, chat, new_chat):
    chat.say("The boat leaves at noon.")
    copy = new_chat()
    copy.id = server.client.threads.copy(chat.id)["thread_id"]
    copy.say("Only the copy hears this.")
    assert copy.said == ["The boat leaves at noon.", "Only the copy hears this."]
    assert chat.said == ["The boat leaves at noon."]


@pytest.mark.skipif(sys.platform == "win32", reason="Stopping the server gracefully needs SIGINT.")
def test_a_clone_needs_no_key_reads_dotenv_if_there_and_survives_a_restart(tmp_path, provider):
    clone = tmp_path / "clone"
    clone.mkdir()
    shutil.copy(ROOT / "langgraph.json", clone)
    server = DevServer(clone, MEMPAGE_HOME=str(clone / "memory"), MEMPAGE_EMBEDDINGS="off")
    with server:
        chat = Chat(server, "mempage", "ada")
        assert chat.run("My name is QuantumForge")["messages"][-1]["content"].startswith(LABEL)

    (clone / ".env").write_text(f"MEMPAGE_MODEL=first\nOPENAI_BASE_URL={provider.url}\nOPENAI_API_KEY={KEY}\n")
    provider.personality.window = 32_000
    with server:
        assert chat.say("Hello again") == chat.say("And again", context={"model": "second"}) == "Noted."
        assert chat.said == chat.recalled() == ["My name is QuantumForge", "Hello again", "And again"]
        assert KEY not in str(server.client.threads.get_history(chat.id, limit=100)) + server.log
    assert [request.body["model"] for request in provider.requests] == ["first", "second"]
    assert "Name: QuantumForge" in provider.requests[0].text
    assert "My name is QuantumForge" in provider.requests[0].text
    assert "Blocking call" not in server.log
