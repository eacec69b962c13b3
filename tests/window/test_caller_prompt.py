"""A caller's system messages, by each way in."""

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver

from mempage import MemoryMiddleware, build_graph, errors
from mempage.testing import FakeModel, call

THREAD = {"configurable": {"thread_id": "main"}}


@pytest.fixture
def model():
    return FakeModel(default="ok")


@pytest.fixture
def talker(storage, model, make_agent):
    def make(form, **options):
        options |= {"embeddings": False, "learn": False, **storage}
        if form == "agent":
            agent = make_agent(model=model, **options)
            return lambda *messages: agent.send(list(messages))
        if form == "graph":
            app = build_graph("ada", model=model, checkpointer=InMemorySaver(), **options)
        else:
            middleware = MemoryMiddleware("ada", paging=form != "light", **options)
            app = create_agent(model, middleware=[middleware], checkpointer=InMemorySaver())
        return lambda *messages: app.invoke({"messages": list(messages)}, THREAD)

    return make


def recorded(memory):
    return [(message.role, message.text) for message in memory.recall.messages("main")]


@pytest.mark.parametrize("form", ["agent", "graph", "middleware", "light"])
def test_it_instructs_every_step_and_is_not_recorded(talker, model, memory, form):
    tell = talker(form)
    model.then(call("conversation_search", query="bees"))
    tell(("system", "Speak like a pirate."), "Hello")
    tell(("system", "Speak like a pirate."), "Again", ("developer", "Be brief."))
    for request in model.requests:
        assert any(m.type == "system" and "pirate" in m.text for m in request.messages)
        assert form == "light" or request.text.count("pirate") == request.system.count("pirate") == 1
    assert "Be brief." in model.requests[-1].text
    assert [text for role, text in recorded(memory) if role in ("user", "event")] == ["Hello", "Again"]


@pytest.mark.parametrize("form", ["agent", "graph"])
def test_it_holds_for_one_turn_and_starts_none(talker, model, form):
    tell = talker(form)
    tell(("system", "Speak like a pirate."), "Hello")
    with pytest.raises(errors.InputError, match="system_events=True"):
        tell(("system", "The upload finished."))
    with pytest.raises(errors.InputError, match="system message is too long"):
        tell(("system", "word " * 40_000), "Hello")
    tell("Again")
    assert "pirate" not in model.requests[-1].text and "upload" not in model.requests[-1].text


@pytest.mark.parametrize("form", ["agent", "graph", "middleware"])
def test_an_app_can_allow_them_as_events(talker, model, memory, form):
    talker(form, system_events=True)(("system", "The upload finished."))
    assert recorded(memory)[0] == ("event", "The upload finished.")
    assert "upload" not in model.requests[-1].system


@pytest.mark.parametrize("is_first_run", [True, False])
def test_one_that_was_too_long_for_the_middleware_gives_way_to_the_next(talker, model, is_first_run):
    tell = talker("middleware")
    if not is_first_run:
        tell("Hello")
    with pytest.raises(errors.InputError, match=r"too long\. Send a shorter one"):
        tell(("system", "word " * 40_000), "Hello")
    tell(("system", "Be brief."), "Again")
    assert "Be brief." in model.requests[-1].system and "word word" not in model.requests[-1].text


def test_it_has_to_fit_the_window_that_its_run_chose(storage, model):
    graph = build_graph(
        "ada", model=model, context_window=8000, checkpointer=InMemorySaver(), embeddings=False, **storage
    )

    def tell(window, *messages):
        graph.invoke({"messages": list(messages)}, THREAD, context={"context_window": window})

    tell(32_000, ("system", "word " * 9000), "Hello")
    assert model.requests[-1].system.count("word") >= 9000
    with pytest.raises(errors.InputError, match="system message is too long"):
        tell(4000, ("system", "word " * 2500), "Hello")
    tell(4000, "Again")
    assert "word word" not in model.requests[-1].text


def test_it_outlasts_a_pause(make_agent, model):
    model.then(call("core_memory_save", section="human", memory="Keeps bees"))
    make_agent(model=model, require_approval=["core_memory_save"]).send([("system", "Be a pirate."), "I keep bees"])
    make_agent(model=model).resume("approve")
    assert "pirate" in model.requests[1].system


def test_the_system_messages_that_pile_up_in_an_apps_state_stay_bounded(talker, model):
    tell = talker("middleware", context_window=8000)
    for number in range(12):
        tell(("system", f"Rule {number}: " + "word " * 600), "Hello")
    assert [n for n in range(12) if f"Rule {n}:" in model.requests[-1].system] == [0, 11]
