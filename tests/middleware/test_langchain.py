"""mempage inside LangChain apps."""

import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain_core.callbacks import BaseCallbackHandler, UsageMetadataCallbackHandler
from langchain_core.messages import AIMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langchain_tests.integration_tests import RetrieversIntegrationTests
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from mempage import MemoryMiddleware, build_graph, errors
from mempage.memory.retrievers import MemoryRetriever
from mempage.testing import FakeModel, call, say
from tests.support import provider as http
from tests.support.embeddings import WordEmbeddings

THREAD = {"configurable": {"thread_id": "t"}}
FILLER = "We walked along the river and talked about nothing much, until the light began to fade. "


def fifteen_heartbeats(request):
    since_user = [m.type for m in request.messages][::-1].index("human") // 2
    return say("All done here") if since_user == 15 else call("conversation_search", query="x", request_heartbeat=True)


async def test_the_runnable_survives_fifteen_heartbeats_in_a_pipe_in_all_six_forms(make_agent):
    agent = make_agent(model=FakeModel(fifteen_heartbeats))
    prompt = ChatPromptTemplate([("system", "Be brief."), ("user", "About {topic}")])
    chain, given = prompt | agent.as_runnable() | StrOutputParser(), {"topic": "bees"}
    assert chain.invoke(given) == await chain.ainvoke(given) == "All done here"
    assert chain.batch([given] * 2) == await chain.abatch([given] * 2) == ["All done here"] * 2
    for chunks in (list(chain.stream(given)), [chunk async for chunk in chain.astream(given)]):
        assert "".join(chunks) == "All done here"
        assert len([chunk for chunk in chunks if chunk]) > 1
    roles = [message.role for message in agent.memory.recall.messages()]
    assert (roles.count("user"), roles.count("event")) == (8, 0)


def test_the_bare_graph_survives_them_in_a_pipe_too(storage):
    graph = build_graph("ada", model=FakeModel(fifteen_heartbeats), embeddings=False, **storage)
    chain = RunnableLambda(lambda text: {"messages": [text]}) | graph
    assert chain.invoke("Go", THREAD)["messages"][-1].text == "All done here"


def test_a_caller_that_resends_its_history_does_not_duplicate_it(make_agent):
    agent = make_agent(model=FakeModel(default=[say("One"), say("Two")]))
    history = []
    for text in ("Hello", "yes", "yes"):
        history.append({"role": "user", "content": text})
        history.append(agent.as_runnable().invoke(history, {"configurable": {"session_id": "web"}}))
    assert [m.text for m in agent.memory.recall.messages("web")[::2]] == ["Hello", "yes", "yes"]
    assert len(agent.memory.recall.messages("web")) == 6


class Recorder(BaseCallbackHandler):
    def __init__(self):
        self.parents, self.started = {}, []

    def on_chain_start(self, serialized, inputs, *, run_id, parent_run_id=None, **_):
        self.parents[run_id] = parent_run_id

    def on_chat_model_start(self, serialized, messages, *, parent_run_id=None, tags=None, **_):
        self.started.append(("model", parent_run_id, tags))

    def on_tool_start(self, serialized, text, *, parent_run_id=None, tags=None, **_):
        self.started.append(("tool", parent_run_id, tags))


@tool
def clock() -> str:
    """The time."""
    return "noon"


def test_callbacks_and_tags_pass_through_as_one_trace(make_agent, provider):
    provider.script = [http.call("clock")]
    agent, recorder, usage = make_agent(**provider.options, tools=[clock]), Recorder(), UsageMetadataCallbackHandler()
    chain = RunnableLambda(str.strip) | agent.as_runnable()
    answer = chain.invoke("Time?", {"callbacks": [recorder, usage], "tags": ["mine"]})
    assert [kind for kind, _, _ in recorder.started] == ["model", "tool", "model"]
    assert all(parent in recorder.parents and "mine" in tags for _, parent, tags in recorder.started)
    assert list(recorder.parents.values()).count(None) == 1
    assert usage.usage_metadata["test-model"]["total_tokens"] == answer.usage_metadata["total_tokens"]


@dataclass
class AppContext:
    agent_id: str
    model: str = "something of the parent's own"


@pytest.mark.parametrize("form", ["subgraph", "subgraph with its own checkpoints", "agent.graph", "runnable"])
def test_as_a_node_of_a_checkpointed_parent(make_agent, memory, storage, form):
    model = FakeModel(default=say("Noted", "Private thought"))
    options = {"model": model, "context_window": 4096, "embeddings": False}
    if form == "runnable":
        node = make_agent(**options).as_runnable() | (lambda reply: {"messages": [reply]})
    elif form == "agent.graph":
        node = make_agent(**options).graph
    else:
        node = build_graph(checkpointer=form != "subgraph" or None, learn=False, **options, **storage)
    parent = StateGraph(MessagesState, AppContext).add_node("memory", node).add_edge(START, "memory")
    app = parent.compile(InMemorySaver())
    for number in range(30):
        output = app.invoke({"messages": [f"Marker-{number}. {FILLER}"]}, THREAD, context=AppContext("ada"))
    assert [message.type for message in output["messages"]] == ["human", "ai"] * 30
    assert "Private thought" not in repr(output)
    assert len(memory.recall.messages("t")) == 60
    assert "Marker-28." in model.requests[-1].text
    assert "".join(request.text for request in model.summary_requests).count("Marker-0.") == 1


@pytest.mark.parametrize("mode", ["sync", "async"])
async def test_as_a_tool_of_create_agent_and_of_another_mempage_agent(make_agent, mode):
    librarian = make_agent("librarian", model=FakeModel(default=say("Shelf nine", "Inner thought")))
    ask = librarian.as_tool("ask_librarian", "Knows the shelves.")
    outer = FakeModel([call("ask_librarian", message="Where is Dune?"), lambda request: request.last.text])
    app, given = create_agent(outer, [ask], checkpointer=InMemorySaver()), {"messages": ["Find Dune"]}
    output = app.invoke(given, THREAD) if mode == "sync" else await app.ainvoke(given, THREAD)
    assert output["messages"][-1].text == "Shelf nine"

    boss = make_agent("boss", model=FakeModel([call("ask_librarian", message="And Emma?"), say("Found")]), tools=[ask])
    events = list(boss.stream("Find Emma")) if mode == "sync" else [e async for e in boss.astream("Find Emma")]
    assert [event.type for event in events] == ["tool_call", "tool_result", "text", "reply"]
    assert [m.text for m in librarian.memory.recall.messages()[::2]] == ["Where is Dune?", "And Emma?"]


@pytest.fixture
def make_app(provider, storage, closing):
    def make(checkpointer=None, **options):
        middleware = MemoryMiddleware("ada", **{"embeddings": WordEmbeddings(), "learn": False, **storage, **options})
        model = ChatOpenAI(**provider.options)
        return create_agent(
            model, [clock], system_prompt="Be brief.", middleware=[middleware], checkpointer=checkpointer
        )

    def plainly(request):
        answer = http.remembering(request)
        return (f"Done: {request.result}" if request.result else "Noted.") if "send_message" in str(answer) else answer

    provider.policy = plainly
    return make


@pytest.mark.parametrize("mode", ["sync", "async"])
async def test_middleware_gives_core_memory_tools_and_lossless_compaction(make_app, provider, memory, mode):
    app = make_app(InMemorySaver(), context_window=4096)

    async def tell(text, config=THREAD):
        given = {"messages": [text]}
        return app.invoke(given, config) if mode == "sync" else await app.ainvoke(given, config)

    await tell("My name is QuantumForge")
    provider.script = [http.call("clock")]
    await tell("The gate code is 7351.")
    for number in range(40):
        output = await tell(f"Marker-{number}. {FILLER * 2}")
    assert list(output) == ["messages"]
    assert len(output["messages"]) < 2 * 40, "evicted messages leave the state"
    seen = "".join(request.text for request in [*provider.summary_requests, provider.requests[-1]])
    assert all(f"Marker-{number}." in seen for number in range(40))
    assert "7351" in (await tell("Search: gate code"))["messages"][-1].text
    assert len([message for message in memory.recall.messages("t") if message.role == "user"]) == 43
    assert memory.recall.search("clock")[0].text == "clock() → noon"

    await tell("Which gate code did I mention?", {"configurable": {"thread_id": "new"}})
    assert provider.requests[-1].system.startswith("Be brief.")
    assert "Name: QuantumForge" in provider.requests[-1].text
    assert "7351" in provider.requests[-1].text
    assert provider.refused == []


def test_middleware_learns_a_smaller_window_and_takes_resent_history_once(make_app, provider, memory):
    app, history = make_app(), []
    for number in range(25):
        history.append(("user", f"Marker-{number}. {FILLER * 8}"))
        history.append(("assistant", app.invoke({"messages": history})["messages"][-1].text))
    assert len(provider.refused) == 1
    assert len(memory.recall.search(limit=100)) == 50


def test_middleware_without_a_thread_keeps_its_summary(make_app, provider, memory):
    app, history = make_app(context_window=4096), []
    for number in range(25):
        history = app.invoke({"messages": [*history, f"Marker-{number}. {FILLER * 4}"]})["messages"]
    assert (len(memory.threads()), len(memory.recall.search(limit=100))) == (1, 50)
    assert "[SUMMARY]" in provider.requests[-1].system


def test_middleware_passes_on_reasoning_and_images_from_tools(storage):
    picture = {"type": "image", "base64": "AAAA", "mime_type": "image/png"}
    thinking = {"type": "thinking", "thinking": "Deep.", "signature": "sig"}

    @tool
    def screenshot() -> list:
        """Looks."""
        return [{"type": "text", "text": "The screen"}, picture]

    look = AIMessage([thinking], tool_calls=call("screenshot").tool_calls)
    model = FakeModel([look, call("core_memory_save", section="human", memory="Saw it"), "Done"])
    app = create_agent(model, [screenshot], middleware=[MemoryMiddleware("ada", embeddings=False, **storage)])
    app.invoke({"messages": ["Look"]})
    step, result = model.requests[1].messages[-2:]
    assert (step.content, result.content[-1]) == ([thinking], picture)
    # The memory edit changed the prefix, behind which Claude would refuse the block.
    assert "Deep." not in repr([message.content for message in model.requests[2].messages])


def test_middleware_keeps_users_apart(make_app, make_memory):
    app = make_app(InMemorySaver())
    app.invoke({"messages": ["My name is Bo"]}, {"configurable": {"thread_id": "t", "agent_id": "bo"}})
    assert [make_memory(name).core["human"].value for name in ("bo", "ada")] == ["Name: Bo", ""]
    with pytest.raises(errors.InputError, match="another agent"):
        app.invoke({"messages": ["My name is Evangeline"]}, {"configurable": {"thread_id": "t", "agent_id": "eve"}})
    app.invoke({"messages": ["Hello"]}, THREAD)
    assert "Evangeline" not in repr(make_memory("bo").recall.messages("t"))


class RetrieverSuite(RetrieversIntegrationTests):
    __test__ = False
    retriever_constructor = MemoryRetriever
    retriever_query_example = "bees"

    @pytest.fixture(autouse=True)
    def _filled(self, memory):
        texts = [f"Hive {number} has calm bees." for number in range(6)]
        memory.archival.add(texts, tags=["garden"])
        memory.recall.add([("user", text) for text in texts])
        self.memory = memory


class TestRecallRetriever(RetrieverSuite):
    __test__ = True

    @property
    def retriever_constructor_params(self):
        return {"search": self.memory.recall.search}


class TestArchivalRetriever(RetrieverSuite):
    __test__ = True

    @property
    def retriever_constructor_params(self):
        return {"search": self.memory.archival.search}


def test_a_retriever_takes_filters_and_gives_metadata(memory):
    note = memory.archival.add("Bees like thyme.", tags=["garden"])
    memory.archival.add("Bees sting.")
    (found,) = memory.archival.as_retriever(tags=["garden"]).invoke("bees")
    assert (found.id, found.page_content, found.metadata["tags"]) == (note, "Bees like thyme.", ["garden"])


@pytest.mark.filterwarnings("ignore:`langchain.mcp` is in beta")
async def test_mcp_tools_work_as_the_agents_tools(make_agent, tmp_path):
    from langchain.mcp import MCPAdapter

    server = Path(tmp_path, "server.py")
    server.write_text(
        textwrap.dedent('''
            from fastmcp import FastMCP

            server = FastMCP("sums")

            @server.tool
            def add(a: int, b: int) -> int:
                """Add two numbers."""
                return a + b

            server.run(show_banner=False)
        ''')
    )
    steps = [call("add", inner_thoughts="Sum.", a=2, b=40), lambda request: AIMessage(request.last.text)]
    config = {"mcpServers": {"sums": {"command": sys.executable, "args": [str(server)]}}}
    async with MCPAdapter(config) as adapter:
        agent = make_agent(model=FakeModel([*steps, call("add", a="two"), steps[1]]), tools=await adapter.list_tools())
        assert (await agent.asend("Add them")).text == "42"
        assert "validation error" in (await agent.asend("Again")).text
