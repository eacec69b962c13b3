"""Approval, events, shared memory and consolidation."""

import gc
import threading
import time

import pytest
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from mempage import build_graph, errors
from mempage.testing import FakeModel, call, say

FILLER = "We walked along the river and talked about nothing much, until the light began to fade. "


@pytest.fixture
def ran():
    return []


@pytest.fixture
def tools(ran):
    @tool
    def pay(amount: int) -> str:
        """Pays."""
        ran.append(amount)
        return f"Paid {amount}"

    @tool
    def log() -> str:
        """Logs."""
        ran.append("log")
        return "Logged"

    return [pay, log]


@pytest.mark.parametrize(
    ("decision", "paid", "result"),
    [
        ("approve", [90], "Paid 90"),
        ({"type": "edit", "args": {"amount": 9}}, [9], 'changed the arguments to {"amount": 9}.) Paid 9'),
        ({"type": "reject", "message": "Too much"}, [], "rejected this call. Too much"),
    ],
)
def test_a_call_waits_for_its_decision_across_a_restart(make_agent, tools, ran, decision, paid, result):
    step = [say("One moment"), call("log"), call("pay", amount=90)]
    agent = make_agent(model=FakeModel([step]), tools=tools, require_approval=["pay"])
    paused = agent.send("Pay the bill")
    assert (paused.stop_reason, paused.text, ran) == ("interrupted", "One moment", [])
    assert [(c.name, c.args) for c in paused.pending] == [("pay", {"amount": 90})]
    agent.close()

    model = FakeModel([say("Done")])
    agent = make_agent(model=model, tools=tools)
    assert agent.pending() == paused.pending
    assert agent.resume(decision).text == "One moment\n\nDone"
    assert sorted(ran, key=str) == [*paid, "log"]
    assert result in model.requests[0].last.text
    with pytest.raises(errors.InputError, match="Nothing is waiting"):
        agent.resume("approve")


async def test_memory_edits_can_each_be_approved_or_rejected(make_agent):
    saves = [call("core_memory_save", section="human", memory=fact) for fact in ("Tall", "Secret")]
    agent = make_agent(model=FakeModel([saves, say("OK")]), require_approval=["core_memory_save"])
    events = [event async for event in agent.astream("Hello")]
    assert len(events[-1].pending) == 2
    for wrong in ("maybe", ["approve"], {"type": "edit"}):
        with pytest.raises(errors.InputError):
            agent.resume(wrong)
    assert (await agent.aresume(["approve", "reject"])).text == "OK"
    assert agent.memory.core["human"].value == "Tall"


def test_a_new_message_drops_the_calls_that_wait(make_agent, tools, ran):
    agent = make_agent(model=FakeModel([call("pay", amount=1), say("OK")]), tools=tools, require_approval=["pay"])
    agent.send("Pay")
    with pytest.raises(errors.ConflictError, match="approval"):
        agent.memory.recall.add([("user", "Old")], thread="main")
    with pytest.raises(errors.InputError, match="without the tool 'pay'"):
        make_agent().resume("approve")
    assert agent.send("Never mind").text == "OK"
    assert (ran, agent.pending()) == ([], [])


def test_on_the_bare_graph_a_bad_decision_asks_again(storage, tools, ran):
    model, config = FakeModel([call("pay", amount=1), say("OK")]), {"configurable": {"thread_id": "t"}}
    graph = build_graph(
        "ada",
        model=model,
        tools=tools,
        require_approval=["pay"],
        checkpointer=InMemorySaver(),
        embeddings=False,
        **storage,
    )
    graph.invoke({"messages": ["Pay"]}, config)
    assert "A decision is" in graph.invoke(Command(resume="perhaps"), config)["__interrupt__"][0].value["error"]
    edit = {"type": "edit", "edited_action": {"name": "pay", "args": {"amount": 2}}}
    assert graph.invoke(Command(resume={"decisions": [edit]}), config)["messages"][-1].text == "OK"
    assert ran == [2]


def test_a_tool_can_interrupt_by_itself(make_agent):
    @tool
    def ask() -> str:
        """Asks."""
        return interrupt("Which colour?")

    step = [call("core_memory_save", section="human", memory="Once"), call("ask")]
    agent = make_agent(model=FakeModel([step, lambda request: say(request.last.text)]), tools=[ask])
    assert agent.send("Go").interrupts == ["Which colour?"]
    assert agent.resume("green").text == "green"
    assert agent.memory.core["human"].value == "Once"


async def test_an_event_may_be_answered_or_passed_over(make_agent):
    model = FakeModel([say("Your upload is in"), say("", "Nothing due."), ""])
    agent = make_agent(model=model)
    assert agent.notify("the upload finished").text == "Your upload is in"
    assert model.requests[0].last.text.startswith("[EVENT]\nthe upload finished\n[/EVENT]")
    for reply in (agent.notify("timer"), await agent.anotify("timer")):
        assert (reply.stop_reason, reply.text, reply.steps) == ("silent", "", 1)
    assert [m.role for m in agent.memory.recall.messages()] == ["event", "assistant", "event", "event"]


def test_an_edit_of_a_shared_block_is_in_the_others_next_prompt(make_agent):
    reader = FakeModel([call("core_memory_save", section="tasks", memory="Mine")], default=say("OK"))
    ann = make_agent("ann", model=FakeModel([[call("core_memory_save", section="tasks", memory="Buy wax"), say("OK")]]))
    bob = make_agent("bob", model=reader)
    ann.memory.core.attach("tasks", shared="team")
    bob.memory.core.attach("tasks", shared="team", read_only=True)
    ann.send("Add a task")
    bob.send("What is there?")
    assert "Buy wax" in reader.requests[0].system
    assert "read-only" in reader.requests[1].last.text
    with pytest.raises(errors.InputError, match="read-only"):
        bob.memory.core.set("tasks", "")
    assert [version.author for version in bob.memory.core.history("tasks")] == ["app", "ann"]
    bob.memory.core.detach("tasks")
    assert "Buy wax" not in bob.context().system


def test_a_rewrite_from_a_stale_view_is_refused_and_shows_the_new_value(make_agent, make_memory):
    other = make_memory("bob")
    other.core.attach("tasks", shared="team")

    def overtaken(_):
        other.core.append("tasks", "Buy wax")
        return [call("core_memory_save", section="tasks", memory="Mine"), rewrite]

    rewrite = call("core_memory_rewrite", section="tasks", memory="Condensed")
    model = FakeModel([overtaken, rewrite, say("OK")])
    agent = make_agent(model=model)
    agent.memory.core.attach("tasks", shared="team")
    agent.send("Tidy up")
    assert "changed since you saw it. It now says:\nBuy wax\nMine" in model.requests[1].last.text
    assert [version.value for version in other.core.history("tasks")] == ["", "Buy wax", "Buy wax\nMine", "Condensed"]


def test_a_shared_archive_takes_only_what_is_shared_on_purpose(make_agent, make_memory):
    notes = [
        call("archival_memory_insert", content="Wax is in the shed", tags=["shared:team", "stock"]),
        call("archival_memory_insert", content="Wax is my private worry"),
    ]
    model = FakeModel([[*notes, say("OK")]])
    agent, bob = make_agent(model=model), make_memory("bob")
    agent.memory.archival.attach("team")
    bob.archival.attach("team", read_only=True)
    agent.send("File these")
    assert "tag it shared:team" in model.requests[0].last.text
    (found,) = bob.archival.search("wax")
    assert (found.text, found.shared, found.tags) == ("Wax is in the shed", "team", ("stock",))
    for change in (lambda: bob.archival.delete(found.id), lambda: bob.archival.add("x", shared="team")):
        with pytest.raises(errors.InputError, match="read-only"):
            change()
    bob.archival.detach("team")
    assert bob.archival.search("wax") == []


def test_an_agent_cannot_read_anothers_ids(make_agent):
    ann = make_agent("ann")
    ann.send("My secret is plums")
    note = ann.memory.archival.add("plums")
    reads = [call("memory_read", id=ref) for ref in ("m1", note)] + [call("archival_memory_edit", id=note, content="")]
    model = FakeModel([[*reads, call("conversation_search", query="secret")], say("OK")])
    make_agent("bob", model=model).send("What is the secret?")
    assert "plums" not in model.requests[-1].text
    assert ann.memory.archival.count() == 1


def test_consolidation_turns_imported_history_into_core_memory_once(make_agent):
    agent = make_agent(context_window=4096)
    history = [("user", FILLER)] * 30 + [("user", "I live in Oslo.")] + [("user", FILLER)] * 30
    agent.memory.recall.add([("user", "My name is Ada."), *history])
    report = agent.consolidate()
    assert (report.messages, len(report.edits)) == (62, 2)
    assert agent.memory.core["human"].value == "Name: Ada\nI live in Oslo."
    assert agent.memory.core.history("human")[-1].author == "ada (consolidation)"
    assert agent.consolidate().messages == 0
    assert agent.memory.threads() == ["import"]
    assert len(agent.memory.recall.search("Oslo", roles=["event", "tool"])) == 0
    assert agent.memory.core.revert("human", 1).value == ""


def test_consolidation_uses_its_own_model_memory_tools_only_and_pieces_that_fit(make_agent, provider, tools):
    from langchain_openai import ChatOpenAI

    provider.policy = "Nothing to save."
    agent = make_agent(tools=tools, consolidation_model=ChatOpenAI(**provider.options))
    agent.memory.recall.add([("user", f"Marker-{number}. {FILLER}") for number in range(150)])
    agent.consolidate()
    names = {schema["function"]["name"] for request in provider.requests for schema in request.body["tools"]}
    assert names.isdisjoint({"send_message", "pay"})
    assert "core_memory_rewrite" in names
    assert all(f"Marker-{n}." in "".join(request.text for request in provider.requests) for n in range(150))
    assert len(provider.refused) == 1


def test_consolidation_resumes_after_a_crash_without_repeating_a_write(make_agent):
    save = call("core_memory_save", section="human", memory="Keeps bees", request_heartbeat=True)
    agent = make_agent(model=FakeModel([save, KeyboardInterrupt()]))
    agent.memory.recall.add([("user", "I keep bees")])
    with pytest.raises(KeyboardInterrupt):
        agent.consolidate()
    agent.close()

    model = FakeModel([""])
    agent = make_agent(model=model)
    agent.consolidate()
    assert model.requests[0].last.text.startswith("Saved")
    assert agent.memory.core["human"].value == "Keeps bees"
    assert agent.consolidate().messages == 0


def test_background_consolidation_delays_no_reply_and_overwrites_no_newer_edit(make_agent):
    reading, go_on, finished = threading.Event(), threading.Event(), threading.Event()

    def slowly(_):
        reading.set()
        go_on.wait(30)
        return [
            call("core_memory_rewrite", section="human", memory="Stale"),
            call("archival_memory_edit", id=note, content="Stale"),
        ]

    sleeper = FakeModel([slowly, lambda _: finished.set() or ""], default="")
    agent = make_agent(consolidate_every=3, consolidation_model=sleeper)
    note = agent.memory.archival.add("Old note")
    agent.send("One")
    agent.send("Two")
    time.sleep(0.3)
    assert not reading.is_set()
    agent.send("Three")
    assert reading.wait(30)
    agent.send("My name is Ada")
    agent.memory.archival.update(note, "Newer note")
    go_on.set()
    assert finished.wait(30)
    assert agent.memory.core["human"].value == "Name: Ada"
    assert agent.memory.archival.get(note).text == "Newer note"


@pytest.mark.parametrize("mode", ["sync", "async"])
async def test_parallel_tools_that_interrupt_each_get_their_own_answer(make_agent, ran, mode, caplog):
    @tool
    def ask(question: str, delay: float) -> str:
        """Asks."""
        time.sleep(delay)
        ran.append((question, interrupt(question)))
        return "Asked"

    step = [call("ask", question="mail?", delay=0.2), call("ask", question="delete?", delay=0)]
    agent = make_agent(model=FakeModel([step, say("Done")]), tools=[ask])
    reply = agent.send("Go") if mode == "sync" else await agent.asend("Go")
    while reply.interrupts:
        answer = f"about {reply.interrupts[0]}"
        reply = agent.resume(answer) if mode == "sync" else await agent.aresume(answer)
    assert (reply.text, sorted(ran)) == ("Done", [("delete?", "about delete?"), ("mail?", "about mail?")])
    # asyncio logs an exception that nobody read once its future is collected.
    gc.collect()
    assert "never retrieved" not in caplog.text


def test_a_pause_outlives_an_event_and_a_redaction(make_agent, tools, ran):
    model = FakeModel([[say("One moment"), call("pay", amount=1)], say("Paid")])
    agent = make_agent(model=model, tools=tools, require_approval="pay")
    agent.send("Pay with card 4071-zebra")
    with pytest.raises(errors.ConflictError, match="approval"):
        agent.notify("timer")
    agent.memory.redact("4071-zebra")
    assert (agent.resume("approve").text, ran) == ("One moment\n\nPaid", [1])
