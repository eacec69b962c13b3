"""Many users, shared memory, structured output, hand-offs and context, and the two examples."""

import operator
from datetime import date
from functools import partial
from typing import Annotated

import pytest
from fastapi.testclient import TestClient
from langchain.agents import create_agent
from langchain.tools import ToolRuntime
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from pydantic import BaseModel, Field

from examples import fastapi_bot, triage
from mempage import Block, MemoryMiddleware, build_graph, errors
from mempage.testing import FakeModel, call, say
from tests.support.embeddings import WordEmbeddings

THREAD = {"configurable": {"thread_id": "t"}}
ADA = {"configurable": {"thread_id": "t", "agent_id": "ada"}}
PICTURE = {"type": "image", "base64": "AAAA", "mime_type": "image/png"}


@pytest.fixture
def options(storage):
    return {"embeddings": WordEmbeddings(), **storage}


def user_of(runtime):
    return runtime.context["user"]


def texts(output):
    return [message.text for message in output["messages"]]


@pytest.fixture(params=["middleware", "graph", "runnable", "tool"])
def serve(request, options, make_agent):
    """Gives a function that takes one user's message, by each way in."""

    def make(model):
        if request.param in ("middleware", "graph"):
            app = (
                create_agent(model, middleware=[MemoryMiddleware(user_of, **options)])
                if request.param == "middleware"
                else build_graph(user_of, model=model, **options)
            )
            return lambda text, context: app.invoke(
                {"messages": [text]}, {"configurable": {"thread_id": text}}, context=context
            )
        agent = make_agent("bot", model=model)
        if request.param == "runnable":
            return lambda text, context: agent.as_runnable(user_of).invoke(text, {"configurable": context})
        ask = agent.as_tool("ask", "Asks.", agent_id=user_of)
        app = StateGraph(MessagesState).add_node("node", lambda state: ask.invoke(state["messages"][0].text) and None)
        return lambda text, context: app.add_edge(START, "node").compile().invoke({"messages": [text]}, context=context)

    return make


def test_a_function_of_the_runtime_keeps_users_apart_and_refuses_nobody(serve, memory):
    tell = serve(model := FakeModel(default="ok"))
    tell("My card ends in 4242", {"user": "ada"})
    tell("What does my card end in?", {"user": 0})
    assert "4242" not in model.requests[-1].text
    tell("What does my card end with?", {"user": "ada"})
    assert "4242" in model.requests[-1].text
    for context in ({"user": None}, {"user": " "}, {"user": object()}, {}):
        with pytest.raises(errors.InputError, match=r"agent.id"):
            tell("Hello", context)
    assert set(memory.agents()) - {"bot"} == {"ada", "0"}


def test_options_attach_shared_blocks_and_archives(make_agent, make_memory):
    admin = make_memory("admin")
    admin.core.attach("policy", "acme", value="No refunds")
    admin.archival.attach("manuals")
    admin.archival.add("The reset code is 7351.", shared="manuals")
    model = FakeModel([call("archival_memory_insert", content="Mine", tags=["shared:manuals"])], default="ok")
    agent = make_agent(model=model, blocks={"policy": Block(shared="acme", read_only=True)}, archives=["manuals"])
    agent.send("What is the reset code?")
    assert all(fact in model.requests[0].text for fact in ("No refunds", "7351"))
    assert len(admin.archival.search()) == 1
    make_agent(archives={"manuals": "write"}).memory.archival.add("Mine", shared="manuals")
    assert len(admin.archival.search()) == 2
    with pytest.raises(errors.ConfigError, match="archives"):
        make_agent(archives={"manuals": "yes"})


@pytest.mark.parametrize("shared", [None, "acme"])
def test_a_read_only_block_follows_the_code_until_someone_changes_it(make_agent, make_memory, shared):
    def opened(rule, name="ada"):
        blocks = {"rules": Block(value=rule, read_only=True, shared=shared), "agent": rule}
        return make_agent(name, blocks=blocks).memory.core

    assert [opened(rule)["rules"].value for rule in ("30 days", "14 days", "7 days")] == [
        "30 days",
        "14 days",
        "7 days",
    ]
    core = opened("7 days")
    assert (core["rules"].version, core["agent"].value) == (3, "30 days")
    if shared:
        core.attach("rules", shared)
    core.set("rules", "By hand")
    assert opened("1 day")["rules"].value == "By hand"
    if not shared:
        make_memory("vip").core.set("rules", "Always", read_only=True)
        assert opened("1 day", "vip")["rules"].value == "Always"


class Trip(BaseModel):
    city: str
    day: date
    nights: int = Field(gt=0)
    stops: list[str] = []


TRIP = {"city": "Oslo", "day": "2027-05-01", "nights": 2}


def test_structured_output_is_validated_and_a_bad_value_goes_back(make_agent):
    model = FakeModel([say("Sure."), call("respond", **TRIP | {"nights": 0}), call("respond", **TRIP, stops='["Ski"]')])
    agent = make_agent(model=model)
    reply = agent.send("Plan it", id="1", response_format=Trip)
    assert (reply.structured, reply.steps, reply.stop_reason) == (Trip(**TRIP, stops=["Ski"]), 3, "reply")
    assert "nights: Input should be greater than 0" in model.requests[-1].last.text
    assert agent.send("Plan it", id="1", response_format=Trip).structured == reply.structured
    model.then(say("Bye"))
    assert (agent.send("Thanks").structured, model.requests[-1].tools[0]["function"]["name"]) == (None, "send_message")


@pytest.mark.parametrize(
    ("wanted", "step", "value"),
    [
        (list[int], call("respond", value=[1, 10**20]), [1, 10**20]),
        (Trip, '```json\n{"city": "Oslo", "day": "2027-05-01", "nights": 2}\n```', Trip(**TRIP)),
        ({"properties": {"n": {"type": "integer"}}, "required": ["n"]}, call("respond", n=3), {"n": 3}),
        ({"properties": {"n": {"type": "integer"}}}, call("respond", n="three"), None),
    ],
)
async def test_the_kinds_of_format_as_an_option(make_agent, wanted, step, value):
    agent = make_agent(model=FakeModel(default=step), response_format=wanted, max_steps=2)
    *events, reply = [event async for event in agent.astream("Go")]
    assert (reply.structured, reply.stop_reason) == (value, "reply" if value else "max_steps")
    assert "".join(event.text for event in events if event.type == "text") == reply.text


def test_a_format_outlasts_a_pause_and_gives_way_to_a_tool_of_its_name(make_agent):
    def respond() -> str:
        """The app's own."""
        return "Mine"

    model = FakeModel([call("respond"), call("respond_", **TRIP), call("respond_", value=True)])
    agent = make_agent(model=model, tools=[respond], require_approval=["respond"])
    assert agent.send("Go", response_format=Trip).stop_reason == "interrupted"
    assert agent.resume("approve").structured == Trip(**TRIP)
    assert agent.send("Sure?", response_format=bool).structured is True
    assert "value" in model.requests[-1].tools[0]["function"]["parameters"]["properties"]
    for wrong in ({"type": "nonsense"}, 7):
        with pytest.raises(errors.ConfigError, match="response_format"):
            agent.send("Go", response_format=wrong)


@tool(return_direct=True)
def receipt() -> str:
    """Prints the receipt."""
    return "Paid: 4 euros"


def test_a_tool_ends_the_turn_with_its_result_unless_there_is_more_to_read(make_agent):
    model = FakeModel([call("receipt"), [call("receipt"), call("conversation_search", query="x")], say("Bye")])
    agent = make_agent(model=model, tools=[receipt])
    reply = agent.send("My receipt, please")
    assert (reply.text, reply.steps, reply.stop_reason) == ("Paid: 4 euros", 1, "reply")
    assert agent.send("And again").text == "Bye"


class Shop(MessagesState):
    basket: Annotated[list[str], operator.add]


def transfer(runtime: ToolRuntime) -> Command:
    """Hands over to billing."""
    added = [ToolMessage("Handed over", tool_call_id=runtime.tool_call_id), AIMessage("A note for billing")]
    update = {"messages": [*runtime.state["messages"], *added], "basket": ["complaint"]}
    return Command(goto="billing", graph=Command.PARENT, update=update)


def confirm() -> str:
    """Asks a person."""
    return interrupt("Sure?")


@pytest.mark.parametrize("own_checkpoints", [None, True])
def test_a_hand_off_leaves_after_a_pause_once_its_result_is_stored(options, own_checkpoints):
    model = FakeModel([[say("One moment."), call("transfer"), call("confirm")], say("Back")])
    front = build_graph(model=model, tools=[transfer, confirm], checkpointer=own_checkpoints, **options)
    parent = StateGraph(Shop).add_node("front", front).add_edge(START, "front")
    app = parent.add_node("billing", lambda _: {"messages": [("ai", "Billing here.")]}).compile(InMemorySaver())
    app.invoke({"messages": ["My bill is wrong"]}, ADA)
    output = app.invoke(Command(resume="Confirmed"), ADA)
    assert texts(output) == ["My bill is wrong", "One moment.", "A note for billing", "Billing here."]
    assert output["basket"] == ["complaint"]
    assert texts(app.invoke({"messages": ["Another thing"]}, ADA))[-1] == "Back"
    assert all(result in model.requests[1].text for result in ("Handed over", "Confirmed"))


def test_a_hand_off_with_no_parent_is_an_error_for_the_model_and_a_warning(make_agent, caplog):
    model = FakeModel([call("transfer"), lambda request: say(request.last.text)])
    assert "not a node" in make_agent(model=model, tools=[transfer]).send("Go").text
    assert "not a node" in caplog.text


def test_a_plain_command_updates_the_apps_state(options, make_agent):
    def buy(item: str, runtime: ToolRuntime) -> Command:
        """Buys."""
        result = ToolMessage(f"Had {runtime.state.get('basket')}", tool_call_id=runtime.tool_call_id)
        return Command(update={"basket": [item], "messages": [result]})

    def leave() -> Command:
        """Ends the turn."""
        return Command(goto=END, update={"messages": [AIMessage("Goodbye")]})

    model = FakeModel([[call("buy", item="tea"), call("buy", item="jam")], call("leave")])
    graph = build_graph("ada", model=model, tools=[buy, leave], state_schema=Shop, **options)
    output = graph.invoke({"messages": ["Shop"], "basket": ["bread"]})
    assert (output["basket"], texts(output)) == (["bread", "tea", "jam"], ["Shop", "Goodbye"])
    assert model.requests[1].last.text == "Had ['bread']"
    model = FakeModel([call("buy", item="tea"), lambda request: say(request.last.text)])
    assert "was not applied" in make_agent(model=model, tools=[buy]).send("Shop").text


def test_as_a_node_it_answers_after_another_has_spoken_and_only_once(options):
    graph = StateGraph(MessagesState).add_node("triage", lambda _: {"messages": [AIMessage("Transferring.", id="a")]})
    for name in ("sales", "billing"):
        graph.add_node(name, build_graph(model=FakeModel([say(f"{name} here.")]), **options))
    app = graph.add_edge(START, "triage").add_edge("triage", "sales").add_edge("sales", "billing").compile()
    output = app.invoke({"messages": [HumanMessage("Refund", id="1")]}, ADA)
    assert texts(output) == ["Refund", "Transferring.", "sales here.", "billing here."]
    again = StateGraph(MessagesState).add_node("billing", graph.nodes["billing"].runnable).add_edge(START, "billing")
    assert texts(again.compile().invoke(output, ADA)) == texts(output)


def test_a_tools_image_reaches_the_model_and_one_that_cannot_see_goes_on_without(make_agent, provider):
    from tests.support import provider as http

    def screenshot() -> list:
        """Looks."""
        return [{"type": "text", "text": "The screen"}, PICTURE]

    model = FakeModel([call("screenshot"), "ok"])
    make_agent(model=model, tools=[screenshot]).send("Look")
    assert [(m.type, PICTURE in m.content_blocks) for m in model.requests[1].messages[-2:]] == [
        ("tool", False),
        ("human", True),
    ]
    provider.script = [http.call("screenshot"), http.Refusal(400, "This model does not support image input"), "Blind"]
    assert make_agent("bo", tools=[screenshot], **provider.options).send("Look").text == "Blind"
    assert ["AAAA" in str(request.body) for request in provider.requests] == [False, True, False]


@pytest.mark.parametrize("form", ["agent", "graph"])
def test_context_and_credentials_reach_tools_and_no_checkpoint(make_agent, memory, options, form):
    got = []

    def whoami(runtime: ToolRuntime[dict], config: RunnableConfig) -> str:
        """Tells."""
        got.extend([runtime.context, config["configurable"]["jwt"]])
        return "ok"

    model, context = FakeModel([call("whoami"), "Done"]), {"token": "sk-secret-1", "agent_id": "ada"}
    config = {"configurable": {"thread_id": "t", "jwt": "sk-secret-2", "user_id": "7"}, "metadata": {"note": "Visible"}}
    if form == "agent":
        context |= {"agent_id": "eve", "model": "the app's own"}
        make_agent(model=model, tools=[whoami]).send("Go", context=context, config=config)
    else:
        graph = build_graph(model=model, tools=[whoami], checkpointer=memory.checkpointer, **options)
        graph.invoke({"messages": ["Go"]}, config, context=context)
    assert got == [context, "sk-secret-2"]
    saved = list(memory.checkpointer.list(None, filter={"user_id": "7"}))
    assert "sk-secret" not in repr(saved)
    assert memory.redact("Visible").checkpoints == len(saved) > 0
    assert memory.redact("Visible").checkpoints == 0


def test_arguments_arrive_as_they_were_sent(make_agent):
    got = []

    def order(what: dict, items: list[str], note: str) -> str:
        """Orders."""
        got.append((what, items, note))
        return "Placed"

    what = {"wei": [10**19, -(10**30)], "text": str(10**19)}
    filing = call("archival_memory_insert", content="Tern", tags='["boats", "home"]')
    model = FakeModel([[call("order", what=what, items='["a"]', note='["b"]'), filing], "ok"])
    agent = make_agent(model=model, tools=[order], require_approval=["order"])
    agent.send("Go")
    agent.resume("approve")
    assert got == [(what, ["a"], '["b"]')]
    assert sorted(agent.memory.archival.search()[0].tags) == ["boats", "home"]


@pytest.mark.parametrize("step", [say("A reply in several pieces"), "A reply in several pieces"])
@pytest.mark.parametrize("form", ["runnable", "chain", "graph"])
async def test_astream_events_carries_the_replys_text_once(make_agent, step, form):
    agent = make_agent(model=FakeModel([call("core_memory_save", section="human", memory="Bees"), step]))
    app = {"runnable": agent.as_runnable(), "chain": agent.as_runnable() | StrOutputParser(), "graph": agent.graph}[
        form
    ]
    events = [event async for event in app.astream_events({"messages": ["Hi"]}, THREAD)]
    words = [event["data"]["chunk"].text for event in events if event["event"] == "on_chat_model_stream"]
    assert "".join(words) == "A reply in several pieces"


def test_the_fastapi_example(monkeypatch):
    def answer(request):
        return say("Two days." if "two days" in request.text else "Noted, thank you very much.")

    model, facts = FakeModel(answer), FakeModel(summary='{"facts": []}')
    for name, more in (("Agent", {"model": model, "learning_model": facts}), ("Memory", {})):
        monkeypatch.setattr(fastapi_bot, name, partial(getattr(fastapi_bot, name), embeddings=False, **more))
    with TestClient(fastapi_bot.app) as client:

        def chat(user, text, thread="main"):
            return client.post("/chat", json={"text": text, "thread": thread}, headers={"X-User": user})

        assert chat("ada", "My card ends in 4242").text == "Noted, thank you very much."
        assert chat("bo", "When do orders ship, and what does my card end in?").text == "Two days."
        assert "4242" not in model.requests[-1].text
        assert "Never promise" in model.requests[-1].system
        chat("ada", "What does my card end in?", "later")
        assert "4242" in model.requests[-1].text
        assert client.delete("/me", headers={"X-User": "ada"}).json()["messages"] == 4
        chat("ada", "What does my card end in?")
        assert "4242" not in model.requests[-1].text
        assert chat("ada", " ").status_code == 422
        chat("bo", "I keep bees in my garden")
    assert "I keep bees" in "".join(request.text for request in facts.summary_requests)


def test_the_fastapi_example_lists_corrects_and_forgets_a_users_facts(monkeypatch):
    for name, more in (("Agent", {"model": "offline"}), ("Memory", {})):
        monkeypatch.setattr(fastapi_bot, name, partial(getattr(fastapi_bot, name), embeddings=False, **more))
    with TestClient(fastapi_bot.app, headers={"X-User": "ada"}) as client:
        with fastapi_bot.Memory("user:ada") as memory:
            memory.core.set("human", "Lives in Leeds")
        (leeds,) = client.get("/me/facts").json()
        assert client.delete(f"/me/facts/{leeds['id']}", headers={"X-User": "bo"}).status_code == 404
        york = client.put(f"/me/facts/{leeds['id']}", json={"text": "Lives in York"}).json()
        assert client.get("/me/facts").json() == [york]
        assert client.put(f"/me/facts/{leeds['id']}", json={"text": "Lives in Bath"}).status_code == 409
        assert client.delete(f"/me/facts/{york['id']}").status_code == 200
        assert client.get("/me/facts").json() == []


def test_the_triage_example(options):
    remember = call("core_memory_save", section="human", memory="Name: Ada")
    steps = [[remember, call("transfer_to_billing")], say("Bea here."), call("transfer_to_sales"), say("Sam here.")]
    model = FakeModel(steps, default=say("Hello"))
    app = triage.build(model=model, **options)
    for text in ("I am Ada, and my bill is wrong", "Now a new plan"):
        output = app.invoke({"messages": [text]}, THREAD, context={"user": "ada"})
    assert (texts(output)[1::2], output["desk"]) == (["Bea here.", "Sam here."], "sales")
    assert [fact in model.requests[1].system for fact in ("Name: Ada", "I am Bea", "I am Sam")] == [True, True, False]
    app.invoke({"messages": ["Hi"]}, {"configurable": {"thread_id": "other"}}, context={"user": "bo"})
    assert "Ada" not in model.requests[-1].text
