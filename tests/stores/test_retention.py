"""Old messages go from everywhere, and threads go on."""

from datetime import UTC, datetime
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from mempage import MemoryMiddleware, build_graph
from mempage.cli import main
from mempage.stores.checkpoints import pruning
from mempage.testing import FakeModel, call, say
from tests.stores.test_contract import holders, sql, storage  # noqa: F401 - fixtures, for both back ends
from tests.support.clocks import Clock
from tests.support.embeddings import WordEmbeddings
from tests.support.stored import every_byte

OLD = "zq7xkestrel"
FILLER = "We walked along the river and talked about nothing much, until the light began to fade. " * 2
folder_only = pytest.mark.parametrize("either_storage", ["folder"], indirect=True)


@pytest.fixture
def clock():
    return Clock(datetime(2025, 1, 1, tzinfo=UTC))


def echoing():
    return FakeModel(default=say("OK"), summary=lambda request: f"Of {OLD}." if OLD in request.text else "Of walks.")


def test_old_messages_leave_every_store_and_newer_ones_stay(make_agent, make_memory, clock, holders, storage, tmp_path):  # noqa: F811
    agent = make_agent(model=(model := echoing()), clock=clock, context_window=4096)
    memory = agent.memory
    make_memory("bob").recall.add([{"role": "user", "content": "Bob's is as old", "time": "2020-01-01"}])
    model.then(call("core_memory_save", inner_thoughts=OLD, section="human", memory="Walks"), say(f"Yes, {OLD}"))
    agent.send(f"My bird is {OLD}")
    agent.send(f"Only {OLD} here", "finished")
    cutoff = clock.advance(days=10)
    for number in range(14):
        agent.send(f"{number}: {FILLER}")
    memory.recall.add([{"role": "user", "content": f"Late import of {OLD}", "time": "2020-01-01"}], "main")
    model.then(call("conversation_search", query="bird"), say("Found"))
    agent.send("Look it up", "other")
    assert OLD in agent.context().summary and OLD in model.requests[-1].text
    newer = [message for message in memory.recall.messages() if message.time >= cutoff]

    assert memory.delete_messages(before=cutoff, dry_run=True) == (report := memory.delete_messages(before=cutoff))
    assert (report.threads, report.messages, report.unreachable_threads) == (2, 6, ())
    assert not holders(OLD)
    if "data_dir" in storage:
        assert OLD.encode() not in every_byte(storage["data_dir"])
    assert (memory.threads(), memory.agents(), memory.core["human"].value) == (
        ["main", "other"],
        ["ada", "bob"],
        "Walks",
    )
    assert make_memory("bob").recall.search("old")
    assert memory.recall.messages() == newer and all(m.text for m in memory.recall.messages(internal=True))
    size = memory._store.scope().size
    assert size == len(memory.recall.search(limit=1000)) == memory.reindex().messages
    assert len(next(memory._store.storage.vectors.pages(memory._store.scope()))["ids"]) == size
    memory.export(tmp_path / "ada.jsonl")
    (copy := make_agent("copy", model=model, clock=clock, context_window=4096)).memory.load(tmp_path / "ada.jsonl")
    for reader in (agent, copy):
        assert reader.memory.recall.messages() == newer
        for thread in ("finished", "other", "main"):
            assert reader.send("What was my bird?", thread).text == "OK"
            assert OLD not in model.requests[-1].text
        assert "13: We walked" in model.requests[-1].text


def test_the_checkpoints_are_still_the_record(make_agent, clock, sql):  # noqa: F811
    agent = make_agent(model=echoing(), clock=clock)
    agent.send(OLD)
    cutoff = clock.advance(days=1)
    agent.memory.recall.add([("user", f"Line {number}") for number in range(520)], "main")
    agent.send("Last")
    agent.memory.delete_messages(before=cutoff)
    kept = agent.memory.recall.messages()
    sql("DELETE FROM messages RETURNING 1")
    agent.memory.reindex()
    assert agent.memory.recall.messages() == kept and len(kept) == 522


@folder_only
def test_a_summary_of_newer_messages_alone_stays(make_agent, clock):
    agent = make_agent(model=echoing(), clock=clock, context_window=4096, prefetch=False)
    times = [clock.advance(days=1) for number in range(16) if agent.send(f"{number}: {FILLER}")]
    agent.memory.delete_messages(before=times[0])
    while not agent.context().summary:
        agent.send(FILLER)
    assert agent.memory.delete_messages(before=times[1]).messages == 2
    assert agent.context().summary == "Of walks."
    agent.memory.delete_messages(before=times[-1])
    assert not agent.context().summary


def ask(question: str) -> str:
    """Asks a person."""
    return interrupt(question)


def test_a_newer_pause_still_waits_and_an_older_one_goes(make_agent, clock, holders):  # noqa: F811
    agent = make_agent(model=(model := echoing()), clock=clock, require_approval=["core_memory_save"], tools=[ask])
    for thread in ("main", "asking"):
        agent.send(OLD, thread)
    model.then(call("core_memory_save", section="human", memory=OLD))
    assert agent.send("Save it", "stale").pending
    cutoff = clock.advance(days=1)
    model.then(call("core_memory_save", section="human", memory="Likes tea"), call("ask", question="Milk?"))
    pending = agent.send("I like tea").pending
    assert agent.send("Make some", "asking").interrupts == ["Milk?"]
    agent.memory.delete_messages(before=cutoff)
    assert not holders(OLD) and not agent.pending("stale")
    assert agent.pending() == pending
    assert agent.resume("approve").text == "OK" and agent.memory.core["human"].value == "Likes tea"
    assert agent.resume("No milk", "asking").text == "OK" and model.requests[-1].last.text == "No milk"


@folder_only
@pytest.mark.parametrize("ours", [True, False])
@pytest.mark.parametrize("kind", ["graph", "middleware", "subgraph"])
def test_an_apps_thread_goes_on(kind, ours, memory, storage, clock, holders, closing):  # noqa: F811
    saver, model = memory.checkpointer if ours else InMemorySaver(), FakeModel(default=AIMessage("OK"))
    options = {"embeddings": WordEmbeddings(), "clock": clock, **storage}
    if kind == "middleware":
        app = create_agent(model, middleware=[middleware := MemoryMiddleware("ada", **options)], checkpointer=saver)
    elif kind == "graph":
        app = build_graph(model=model, checkpointer=saver, **options)
    else:
        parent = StateGraph(MessagesState).add_node("agent", build_graph(model=model, **options))
        app = parent.add_edge(START, "agent").compile(saver)
    config = {"configurable": {"thread_id": "t", "agent_id": "ada"}}
    app.invoke({"messages": [first := HumanMessage(OLD, id="first")]}, config)
    cutoff = clock.advance(days=1)
    app.invoke({"messages": ["I like tea"]}, config)
    assert memory.delete_messages(before=cutoff).unreachable_threads == (() if ours else ("t",))
    assert not holders(OLD)
    for sent in (["Go on"], [first, "And on"]):
        assert app.invoke({"messages": sent}, config)["messages"][-1].text == "OK"
        assert OLD not in model.requests[-1].text and "I like tea" in model.requests[-1].text
    assert [m.text for m in memory.recall.messages("t")] == ["I like tea", "OK", "Go on", "OK", "And on", "OK"]
    if kind == "middleware":
        middleware.close()


def test_a_pause_inside_a_parent_graph_still_waits(memory, storage, clock):  # noqa: F811
    model = FakeModel([say("OK"), call("ask", question="Milk?"), say("Done")])
    inner = build_graph(model=model, tools=[ask], embeddings=WordEmbeddings(), clock=clock, **storage)
    app = StateGraph(MessagesState).add_node("agent", inner).add_edge(START, "agent").compile(memory.checkpointer)
    config = {"configurable": {"thread_id": "t", "agent_id": "ada"}}
    app.invoke({"messages": [OLD]}, config)
    cutoff = clock.advance(days=1)
    app.invoke({"messages": ["Tea"]}, config)
    memory.delete_messages(before=cutoff)
    assert [m.text for m in app.invoke(Command(resume="No"), config)["messages"]] == ["Tea", "Done"]


@folder_only
def test_an_apps_delta_channel_keeps_its_history(memory, storage, clock):  # noqa: F811
    class State(MessagesState):
        visits: Annotated[list, DeltaChannel(lambda old, writes: [*old, *(item for w in writes for item in w)])]

    inner = build_graph(model=echoing(), embeddings=WordEmbeddings(), clock=clock, **storage)
    app = StateGraph(State).add_node("agent", inner).add_edge(START, "agent").compile(memory.checkpointer)
    config = {"configurable": {"thread_id": "t", "agent_id": "ada"}}
    app.invoke({"messages": [OLD], "visits": [1]}, config)
    assert memory.delete_messages(before=clock.advance(days=1)).unreachable_threads == ("t",)
    assert app.get_state(config).values["visits"] == [1] and not memory.recall.search(OLD)


def test_an_interrupted_run_loses_nothing_and_is_finished_on_opening(make_agent, clock, holders, monkeypatch):  # noqa: F811
    agent = make_agent(model=echoing(), clock=clock)
    agent.send(OLD)
    cutoff = clock.advance(days=1)
    agent.send("I like tea")

    def dying(*args, real=pruning._put_record):
        real(*args)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(pruning, "_put_record", dying)
        agent.memory.delete_messages(before=cutoff)
    assert agent.send("Still there?").text == "OK"
    agent = make_agent(model=echoing(), clock=clock)
    assert not holders(OLD)
    agent.memory.reindex()
    assert [m.text for m in agent.memory.recall.messages()] == ["I like tea", "OK", "Still there?", "OK"]


@folder_only
def test_in_a_shell(make_memory, data_dir, capsys):
    memory = make_memory(embeddings=False)
    memory.recall.add([{"role": "user", "content": day, "time": day} for day in ("2024-12-31", "2025-01-01")])
    command = ["expire", "--agent", "ada", "--data-dir", str(data_dir), "--embeddings", "off", "--yes", "--before"]
    assert main([*command, "a while ago"]) == 1 and "ISO 8601" in capsys.readouterr().err
    assert main([*command, "2025-01-01"]) == 0 and "1 message" in capsys.readouterr().out
    assert [message.text for message in memory.recall.search()] == ["2025-01-01"]
    assert main(["expire", "--all-agents", *command[3:], "2026-01-01"]) == 0 and not memory.recall.search()


@folder_only
def test_a_forgotten_message_is_deleted_too_and_cannot_be_restored(make_agent, clock, holders):  # noqa: F811
    agent = make_agent(model=echoing(), clock=clock)
    agent.send(OLD)
    cutoff = clock.advance(days=1)
    agent.send("I like tea")
    agent.memory.forget(hits := agent.memory.recall.search(OLD, limit=1))
    agent.memory.delete_messages(before=cutoff)
    assert hits and not holders(OLD) and not agent.memory.forgotten()
