"""The bare graph: checkpointers, forks, resent history and ownership."""

import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver

from mempage import build_graph, errors
from mempage.testing import FakeModel, call, say
from tests.support.embeddings import WordEmbeddings

ADA = {"agent_id": "ada"}
THREAD = {"configurable": {"thread_id": "t"}}


@pytest.fixture
def model():
    return FakeModel(lambda request: say(f"Reply {len(request.messages)}"))


@pytest.fixture
def make_graph(storage, model):
    return lambda checkpointer=None, **options: build_graph(
        learn=False, checkpointer=checkpointer, **{"model": model, "embeddings": WordEmbeddings(), **storage, **options}
    )


@pytest.fixture(params=["ours", "in memory", "stock sqlite"])
def saver(request, memory):
    if request.param == "stock sqlite":
        return SqliteSaver(sqlite3.connect(":memory:", check_same_thread=False))
    return memory.checkpointer if request.param == "ours" else InMemorySaver()


@pytest.fixture
def graph(make_graph, saver):
    return make_graph(saver, context_window=4096)


def tell(graph, *messages, config=THREAD, context=ADA):
    return graph.invoke({"messages": list(messages)}, config, context=context)["messages"]


def heard(memory, thread="t"):
    return [message.text for message in memory.recall.messages(thread) if message.role == "user"]


def test_a_long_conversation_keeps_a_bounded_public_tail_and_all_of_recall(graph, memory, model):
    for number in range(45):
        output = graph.invoke({"messages": [("user", f"Message {number} " + "word " * 20)]}, THREAD, context=ADA)
    assert list(output) == ["messages"]
    assert 30 <= len(output["messages"]) <= 42
    assert all(type(message) in (HumanMessage, AIMessage) for message in output["messages"])
    assert not output["messages"][-1].tool_calls
    assert len(heard(memory)) == 45
    assert model.summary_requests
    state = graph.get_state(THREAD).values
    assert state["prompt"]["system"] == model.requests[-1].system
    assert set(state["blocks"]) == {"human", "agent"}
    assert sum(state["tokens"].values()) <= 4096


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_the_checkpoints_alone_hold_every_message(graph, model, durability):
    for number in range(15):
        model.then(call("conversation_search", query="x"))
        graph.invoke({"messages": [f"Message {number} " + "word " * 40]}, THREAD, context=ADA, durability=durability)
    journals = [state.values.get("journal", []) for state in graph.get_state_history(THREAD)]
    entries = {entry["key"]: entry["role"] for journal in journals for entry in journal}
    assert [list(entries.values()).count(role) for role in ("user", "assistant", "tool")] == [15, 30, 15]


def test_the_message_stream_has_only_the_reply(graph, model):
    model.then(call("core_memory_save", inner_thoughts="Private", section="human", memory="x"), say("A longer reply"))
    for _ in range(12):
        stream = graph.stream({"messages": ["word " * 150]}, THREAD, context=ADA, stream_mode="messages")
        chunks = [chunk for chunk, _ in stream]
        state = graph.get_state(THREAD).values
        assert "".join(chunk.text for chunk in chunks) == state["messages"][-1].text
        assert {chunk.id for chunk in chunks} == {state["messages"][-1].id}
    assert model.summary_requests


@pytest.mark.parametrize("with_ids", [True, False])
def test_resent_history_is_taken_once_and_yes_is_heard_each_time(graph, memory, with_ids):
    history = [("system", "Be brief.")]
    said = ["Hello", "yes", "yes", *(f"Message {number}" for number in range(25)), "yes"]
    for number, text in enumerate(said):
        history.append(HumanMessage(text, id=str(number)) if with_ids else ("user", text))
        output = tell(graph, *history)
        history.append(output[-1] if with_ids else ("assistant", output[-1].text))
    assert heard(memory) == said
    assert len([m for m in memory.recall.messages("t") if m.role == "assistant"]) == len(said)
    assert [message.text for message in output[-4::2]] == said[-2:]


def test_a_resent_window_of_history_and_a_lone_repeat(graph, memory):
    first = tell(graph, "yes")[-1].text
    second = tell(graph, "yes")[-1].text
    tell(graph, ("assistant", first), "yes", ("assistant", second), "yes")
    assert heard(memory) == ["yes"] * 3


def test_a_history_that_is_resent_after_a_failure_is_not_doubled(graph, memory, model):
    history = ["Hello", ("assistant", tell(graph, "Hello")[-1].text), "Second"]
    model.then(RuntimeError("down"))
    with pytest.raises(errors.ProviderError):
        tell(graph, *history)
    tell(graph, *history)
    assert heard(memory) == ["Hello", "Second"]


def test_history_from_before_mempage_is_taken_in(graph, memory, model):
    tell(graph, ("assistant", "Welcome"), "I keep bees", ("assistant", "Lovely"), "What do I keep?")
    assert [m.text for m in memory.recall.messages("t")][:3] == ["Welcome", "I keep bees", "Lovely"]
    assert [m.type for m in model.requests[0].messages] == [
        "system",
        "human",
        "ai",
        "tool",
        "human",
        "ai",
        "tool",
        "human",
    ]


@pytest.mark.parametrize("turn", [0, 1])
@pytest.mark.parametrize("before", ["receive", "compile_context", "call_model"])
def test_editing_a_message_forks_and_recall_follows(graph, memory, model, before, turn):
    said = ["I like apples", "I live in Rome", "Goodbye"]
    for text in said:
        tell(graph, text)
    old_end = graph.get_state(THREAD).config
    past = next(
        state
        for state in graph.get_state_history(THREAD)
        if state.next == (before,) and state.values["messages"][-1].text == said[turn]
    )
    fork = graph.update_state(past.config, {"messages": [HumanMessage("Edited", id=past.values["messages"][-1].id)]})
    graph.invoke(None, fork, context=ADA)
    assert heard(memory) == [*said[:turn], "Edited"]
    assert said[turn] not in model.requests[-1].text
    assert not [hit for hit in memory.recall.search("Rome Goodbye") if hit.text in said[1:]]

    tell(graph, "Back again", config=old_end)
    assert heard(memory) == [*said, "Back again"]
    assert memory.recall.search("Rome")[0].text == "I live in Rome"


def test_editing_an_earlier_message_in_place_keeps_what_follows(graph, memory, model):
    first = tell(graph, "I like apples")[0]
    tell(graph, "I live in Rome")
    graph.update_state(THREAD, {"messages": [HumanMessage("I like pears", id=first.id)]})
    tell(graph, "Well?")
    assert heard(memory) == ["I like pears", "I live in Rome", "Well?"]
    assert "apples" not in model.requests[-1].text


def test_trimming_the_public_messages_forgets_nothing(graph, memory):
    output = tell(graph, "I like apples")
    graph.update_state(THREAD, {"messages": [RemoveMessage(id=message.id) for message in output]})
    tell(graph, "Well?")
    assert heard(memory) == ["I like apples", "Well?"]


def test_a_replayed_step_does_not_repeat_its_writes(graph, memory, model):
    model.then(
        [call("core_memory_save", section="human", memory="Once"), call("archival_memory_insert", content="Note")]
    )
    tell(graph, "Go")
    memory.archival.delete(memory.archival.search()[0].id)
    before = [state for state in graph.get_state_history(THREAD) if state.next == ("dispatch_tools",)][-1]
    graph.invoke(None, before.config, context=ADA)
    assert memory.core["human"].value == "Once"
    assert memory.archival.count() == 0


def test_another_agent_id_is_refused_and_leaves_no_trace(graph, memory, make_memory, model):
    first = tell(graph, "Mine")[0]
    with pytest.raises(errors.InputError, match="another agent"):
        tell(graph, "Intruding", HumanMessage("Overwriting", id=first.id), context={"agent_id": "eve"})
    output = tell(graph, "Still mine", context=None)
    assert heard(memory) == [m.text for m in output if m.type == "human"] == ["Mine", "Still mine"]
    assert "Intruding" not in model.requests[-1].text
    assert make_memory("eve").threads() == []


def test_an_oversized_message_does_not_wedge_the_thread(make_graph, memory):
    graph = make_graph(InMemorySaver())
    with pytest.raises(errors.InputError, match="limit is 20,000,000"):
        tell(graph, "x" * 20_000_001)
    tell(graph, "Hello")
    assert heard(memory) == ["Hello"]


def test_a_run_can_choose_persona_and_window_but_no_endpoint_or_path(make_graph, memory, provider, tmp_path):
    graph = make_graph(InMemorySaver(), **provider.options)
    context = ADA | {
        "persona": "I am Sam.",
        "model": "other",
        "base_url": f"{provider.url}/x",
        "data_dir": tmp_path / "x",
    }
    tell(graph, "Hello", context=context | {"context_window": 4096})
    assert provider.requests[-1].body["model"] == "other"
    assert graph.get_state(THREAD).values["tokens"]["reply"] == 512
    memory.core.append("agent", "I learned.")
    tell(graph, "Hello", context=context)
    assert "I am Sam." in provider.requests[-1].system
    assert "I learned." in provider.requests[-1].text
    assert not (tmp_path / "x").exists()


def test_without_a_checkpointer_or_after_losing_it_a_thread_goes_on(make_graph, memory, model):
    for number, checkpointer in enumerate([None, None, InMemorySaver(), InMemorySaver()]):
        tell(make_graph(checkpointer), f"Message {number}")
    assert len(heard(memory)) == 4
    assert "Message 0" in model.requests[-1].text


def test_without_a_thread_resent_history_is_taken_once(make_graph, memory):
    graph, history = make_graph(), []
    for text in ("One", "Two", "Three"):
        history.append(("user", text))
        history.append(("assistant", tell(graph, *history, config=None)[-1].text))
    assert [hit.text for hit in memory.recall.search(roles=["user"])] == ["One", "Two", "Three"]


def test_checkpoints_moved_to_a_new_data_folder_bring_their_tail(make_graph, model, tmp_path):
    saver = InMemorySaver()
    tell(make_graph(saver), "I keep bees")
    tell(make_graph(saver, data_dir=tmp_path / "new"), "Well?")
    assert "I keep bees" in model.requests[-1].text


def test_a_second_run_on_a_busy_thread_is_refused_and_the_first_is_whole(graph, memory, model):
    inside, go_on = threading.Event(), threading.Event()
    model.then(lambda _: inside.set() or (go_on.wait(20) and say("First reply")))
    with ThreadPoolExecutor() as pool:
        first = pool.submit(tell, graph, "First")
        inside.wait(20)
        with pytest.raises(errors.ThreadBusyError):
            tell(graph, "Second")
        tell(graph, "Elsewhere", config={"configurable": {"thread_id": "other"}})
        go_on.set()
    assert first.result()[-1].text == "First reply"
    assert heard(memory) == ["First"]


def test_our_saver_itself_refuses_a_run_that_another_has_overtaken(make_graph, memory, model):
    unguarded = make_graph().builder.compile(memory.checkpointer)

    def overtaken(_):
        with ThreadPoolExecutor() as pool:
            pool.submit(tell, unguarded, "Second").result()
        return say("Too late")

    model.then(overtaken)
    with pytest.raises(errors.ThreadBusyError):
        unguarded.invoke({"messages": ["First"]}, THREAD, context=ADA, durability="sync")
    assert [m.text for m in unguarded.get_state(THREAD).values["messages"]][:2] == ["First", "Second"]


def test_without_a_checkpointer_a_thread_keeps_its_agent_too(make_graph, memory):
    graph = make_graph()
    tell(graph, "Mine")
    tell(graph, "Still mine", context=None)
    with pytest.raises(errors.InputError, match="another agent"):
        tell(graph, "Intruding", context={"agent_id": 7})
    assert heard(memory) == ["Mine", "Still mine"]


def test_without_a_thread_the_trimmed_output_leads_back_to_its_conversation(make_graph, memory):
    graph, history = make_graph(), []
    for number in range(30):
        history = tell(graph, *history, f"Message {number}" if number else "hi", config=None)
    tell(graph, "hi", config=None)
    assert [len(memory.recall.messages(thread)) for thread in memory.threads()] == [60, 2]


def test_an_edit_sent_as_input_is_answered_anew(graph, memory):
    first = tell(graph, "Capital of France?")[0]
    tell(graph, "Thanks")
    output = tell(graph, HumanMessage("Capital of Italy?", id=first.id))
    assert [message.text for message in output] == [message.text for message in memory.recall.messages("t")]
    assert [message.type for message in output] == ["human", "ai"]


def test_a_memorys_checkpointer_brings_its_folder_and_its_threads_can_be_joined(make_agent, model):
    agent = make_agent(model=model)
    tell(build_graph(model=model, checkpointer=agent.memory.checkpointer, embeddings=WordEmbeddings()), "One")
    agent.memory.recall.add([("user", "Two"), ("assistant", "OK")], thread="t")
    agent.send("Three", thread="t")
    assert (agent.memory.threads(), heard(agent.memory)) == (["t"], ["One", "Two", "Three"])
