"""Whose memory a run gets, in the graph and in the middleware."""

from dataclasses import dataclass

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver

from mempage import MemoryMiddleware, build_graph, errors
from mempage.testing import FakeModel, call

HELLO = {"messages": ["Hello"]}


def on(thread, **more):
    return {"configurable": {"thread_id": thread, **more}}


@pytest.fixture(params=["middleware", "graph", "graph with our saver"])
def make(request, storage, memory):
    def make(agent_id=None, *, model=None, tools=(), saves=True, **options):
        options |= {"embeddings": False, "learn": False, **storage}
        model = model or FakeModel(default="ok")
        saver = None if not saves else memory.checkpointer if "saver" in request.param else InMemorySaver()
        if request.param == "middleware":
            return create_agent(model, tools, middleware=[MemoryMiddleware(agent_id, **options)], checkpointer=saver)
        return build_graph(agent_id, model=model, tools=tools, checkpointer=saver, **options)

    return make


@dataclass
class Context:
    agent_id: str | None = None


def test_a_run_with_no_id_is_an_error_that_says_how_to_give_one(make, memory):
    app = make()
    with pytest.raises(errors.InputError, match=r'context=\{"agent_id".*require_agent_id=False'):
        app.invoke({"messages": ["My PIN is 4711"]}, on("1", user_id="ada"), context={"user_id": "ada"})
    for context, config in (({"agent_id": None}, on("2")), (Context(), on("3")), (None, on("4", agent_id=""))):
        with pytest.raises(errors.InputError, match="names nobody"):
            app.invoke(HELLO, config, context=context)
    assert memory.agents() == []


def test_an_id_of_the_constructor_or_of_the_thread_counts_unless_each_run_must_name_one(make, memory):
    make("bo").invoke(HELLO, on("1"))
    (app := make()).invoke(HELLO, on("2", agent_id="ada"), context=Context())
    app.invoke({"messages": ["Again"]}, on("2"))
    assert sorted(memory.agents()) == ["ada", "bo"] and memory.recall.search("Again")
    with pytest.raises(errors.InputError, match="names no agent id"):
        make("bo", require_agent_id=True).invoke(HELLO, on("3"))


def test_the_shared_memory_has_to_be_asked_for_even_on_its_own_threads(make, memory):
    make(require_agent_id=False).invoke(HELLO, on("1"))
    assert memory.agents() == ["default"]
    (app := make()).invoke(HELLO, on("2", agent_id="default"))
    with pytest.raises(errors.InputError, match="names no agent id"):
        app.invoke(HELLO, on("2"))


def asking(inner):
    def ask() -> str:
        """Asks a helper."""
        return inner.invoke({"messages": ["The PIN is 4711"]})["messages"][-1].text

    return {"model": FakeModel([call("ask"), "Done"]), "tools": [ask]}


def user_of(runtime):
    return runtime.context["user"]


@pytest.mark.parametrize(("agent_id", "context"), [(None, {"agent_id": "ada"}), (user_of, {"user": "ada"})])
def test_a_sub_agent_keeps_one_memory_for_many_users_only_on_request(make, make_memory, agent_id, context):
    with pytest.raises(errors.ConfigError, match="one memory for all users"):
        make(agent_id, **asking(make("helper", saves=False))).invoke(HELLO, on("1"), context=context)
    assert not make_memory("helper").recall.search("PIN")
    shared = make("helper", saves=False, require_agent_id=False)
    make(agent_id, **asking(shared)).invoke(HELLO, on("2"), context=context)
    assert make_memory("helper").recall.search("PIN")


@pytest.mark.parametrize("own", [None, "helper"])
def test_one_users_sub_agent_has_its_own_id_or_else_its_callers(make, make_memory, own):
    make("ada", **asking(make(own, saves=False))).invoke(HELLO, on("1"))
    assert make_memory(own or "ada").recall.search("PIN")


def test_an_agent_as_a_tool_serves_many_users_only_on_request(make, make_agent):
    helper = make_agent("helper", model=FakeModel(default="Noted"), learn=False)

    def run(thread, **options):
        model, tool = (
            FakeModel([call("ask", message="The PIN is 4711"), "Done"]),
            helper.as_tool("ask", "Asks.", **options),
        )
        make(model=model, tools=[tool]).invoke(HELLO, on(thread), context={"agent_id": "ada"})

    with pytest.raises(errors.ConfigError, match="agent_id='helper'"):
        run("1")
    assert not helper.memory.threads()
    run("2", agent_id="helper")
    assert helper.memory.recall.search("PIN")
