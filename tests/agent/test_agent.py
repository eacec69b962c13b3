"""The loop: speaking, thinking, heartbeats and tools."""

import asyncio
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from langchain.tools import ToolRuntime
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import BaseTool, tool

from mempage import Agent, Block, errors
from mempage.testing import FakeModel, call, say
from tests.support.embeddings import BrokenEmbeddings
from tests.support.provider import KEY


@tool
def weather(city: str) -> str:
    """The weather in a city."""
    if city == "Atlantis":
        raise LookupError("no such city")
    return f"Sleet in {city}"


@pytest.mark.parametrize(
    ("message", "name"), [("My name is QuantumForge", "QuantumForge"), ("我叫量子熔炉", "量子熔炉")]
)
def test_a_name_is_saved_and_is_in_the_prompt_of_a_new_process(make_agent, provider, data_dir, message, name):
    agent = make_agent(**provider.options, context_window=4096, embeddings=False)
    reply = agent.send(message)
    assert (reply.steps, reply.stop_reason) == (2, "reply")
    assert agent.memory.core["human"].value == f"Name: {name}"
    agent.close()

    program = "import mempage, sys; mempage.Agent('ada', data_dir=sys.argv[1], embeddings=False).send('Hi', 'new')"
    env = os.environ | {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": provider.url, "MEMPAGE_MODEL": "test-model"}
    subprocess.run([sys.executable, "-c", program, data_dir], env=env, check=True)
    assert name in provider.requests[-1].system.split("[MEMORY]")[1].split("[/MEMORY]")[0]
    assert len(provider.requests[-1].messages) == 2


@pytest.mark.slow
def test_the_first_message_is_found_after_300_turns_in_a_small_window(make_agent, provider):
    agent = make_agent(**provider.options, context_window=4096, prefetch=False)
    agent.send("The lighthouse keeper is called Brannock.")
    for number in range(299):
        agent.send(f"This is message {number}, and it is about nothing.")
    assert "Brannock" not in provider.requests[-1].text
    assert "Brannock" in agent.send("Search: lighthouse keeper").text
    assert provider.refused == []


def test_instructions_and_schemas_are_small_and_match_the_snapshot(make_agent):
    model = FakeModel([say("Hi")])
    make_agent(model=model).send("Hello")
    (request,) = model.requests
    assert (len(request.system) + len(json.dumps(request.tools))) / 4 <= 1100
    snapshot = Path(__file__).parents[1] / "data" / "prompt.txt"
    current = "\n".join([request.system, *map(json.dumps, request.tools), ""])
    if os.environ.get("UPDATE_SNAPSHOTS"):
        snapshot.write_text(current, encoding="utf-8")
    assert current == snapshot.read_text(encoding="utf-8")


def test_thoughts_are_kept_and_never_the_reply(make_agent):
    beside = AIMessage("Beside the call.", tool_calls=say("Hi", "Inside the call.").tool_calls)
    agent = make_agent(model=FakeModel([beside]))
    reply = agent.send("Hello")
    assert (reply.text, reply.thoughts) == ("Hi", ["Beside the call.", "Inside the call."])
    assert agent.memory.recall.messages()[-1].thoughts == tuple(reply.thoughts)


def test_plain_text_is_the_reply_and_is_in_the_prompt_once_as_a_call(make_agent):
    model = FakeModel(["Plain words.", say("Next")])
    agent = make_agent(model=model)
    assert agent.send("Hello").text == "Plain words."
    agent.send("And?")
    assert model.requests[-1].text.count("Plain words.") == 1
    assert model.requests[-1].messages[2].tool_calls[0]["name"] == "send_message"


def test_several_messages_in_a_turn_join_in_reply_and_stream(make_agent):
    model = FakeModel([[say("One"), say("Two", request_heartbeat=True)], say("Three")])
    *events, reply = make_agent(model=model).stream("Hello")
    assert reply.text == "One\n\nTwo\n\nThree" == "".join(event.text for event in events if event.type == "text")


def test_a_stream_has_typed_events_and_no_summariser_words(make_agent):
    script = [call("core_memory_save", inner_thoughts="Keep.", section="human", memory="Tall"), say("OK")]
    agent = make_agent(model=FakeModel(script, default=say("OK"), summary="SUMMARISED"), context_window=4096)
    events = list(agent.stream("I am tall"))
    assert [e.type for e in events] == ["thought", "tool_call", "memory_edit", "tool_result", "text", "reply"]
    assert (events[2].target, events[2].before, events[2].after) == ("human", "", "Tall")
    events = [event for _ in range(12) for event in agent.stream("word " * 150)]
    assert "compaction" in {event.type for event in events}
    assert {event.text for event in events if event.type in ("text", "thought", "reply")} == {"OK"}


def test_a_model_that_edits_and_says_nothing_is_asked_again(make_agent):
    model = FakeModel([call("core_memory_save", section="human", memory="Tall"), "", say(" "), say("Hi")])
    reply = make_agent(model=model).send("Hello")
    assert (reply.text, reply.steps) == ("Hi", 4)
    assert "still waiting" in model.requests[-1].last.text


@pytest.mark.parametrize("step", [call("conversation_search", query="x", request_heartbeat=True), ""])
def test_a_model_that_never_answers_ends_at_max_steps(make_agent, step):
    model = FakeModel(default=step)
    agent = make_agent(model=model, max_steps=5)
    reply = agent.send("Hello")
    assert (reply.stop_reason, reply.steps, reply.text) == ("max_steps", 5, "")
    assert [len(request.tools) for request in model.requests] == [10, 10, 10, 10, 1]
    model.then(say("Sorry"))
    assert agent.send("Well?").text == "Sorry"


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (call("teleport"), "no tool 'teleport'. The tools are: send_message"),
        (call("core_memory_save", section="human"), "memory: Field required"),
        (call("core_memory_save", section="user", memory="x"), "The blocks are: human, agent"),
        (call("core_memory_replace", section="human", old="likes teas", new="x"), "closest line is: Likes tea"),
        (call("core_memory_replace", section="human", old="Likes", new="x"), "occurs 2 times"),
        (call("core_memory_rewrite", section="rules", memory="x"), "read-only"),
        (call("core_memory_rewrite", section="human", memory="x" * 2001), "limit is 2000"),
        (call("conversation_search", start="last spring"), "ISO 8601"),
        (call("archival_memory_edit", id="p0", content="x"), "no passage 'p0'"),
        (call("memory_read", id="m999"), "Nothing has the id"),
        (call("send_message", text="Hi"), "`message` must be"),
        (call("weather"), "city: Field required"),
        (call("weather", city="Atlantis"), "LookupError: no such city"),
    ],
)
def test_a_mistake_comes_back_as_a_result_to_act_on(make_agent, mistake, advice):
    model = FakeModel([[say("One moment"), mistake], say("Done")])
    blocks = {"human": "Likes tea\nLikes cats", "rules": Block(value="Be kind", read_only=True)}
    agent = make_agent(model=model, tools=[weather], blocks=blocks)
    assert agent.send("Hello").steps == 2
    assert advice in model.requests[-1].last.text
    assert model.requests[-1].last.status == "error"
    assert agent.memory.core["human"].version == 1


def test_parallel_memory_edits_apply_in_order(make_agent):
    edits = [
        call("core_memory_save", section="human", memory="Lives in Rome"),
        call("core_memory_replace", section="human", old="Rome", new="Oslo"),
        call("core_memory_rewrite", section="human", memory="Oslo"),
        say("OK"),
    ]
    agent = make_agent(model=FakeModel([edits]))
    assert agent.send("I moved").steps == 1
    history = agent.memory.core.history("human")
    assert [version.value for version in history] == ["", "Lives in Rome", "Lives in Oslo", "Oslo"]
    assert (history[-1].author, history[-1].message) == ("ada", agent.memory.recall.messages()[1].id)


def test_a_full_block_overflows_into_archival_memory(make_agent):
    model = FakeModel([[call("core_memory_save", section="human", memory="Keeps bees"), say("OK")], say("Done")])
    agent = make_agent(model=model, blocks={"human": Block(value="0123456789", limit=12)})
    agent.send("I keep bees")
    assert "archival memory" in model.requests[-1].text
    assert "Condense" in model.requests[-1].text
    assert agent.memory.archival.search("bees")[0].text == "Keeps bees"
    assert "1 passages" in model.requests[-1].text
    assert "Top tags: human" in model.requests[-1].text


def test_the_model_files_finds_corrects_and_deletes_a_passage(make_agent):
    def edit(content):
        return lambda request: call("archival_memory_edit", id=found[0], content=content, request_heartbeat=True)

    def note_id(request):
        found.append(request.last.text.splitlines()[1].split()[0])
        return edit("The gate code is 2222")(request)

    found = []
    model = FakeModel([call("archival_memory_insert", content="The gate code is 1111", tags="home")])
    model.then(call("archival_memory_search", query="gate code", tags=["home"]), note_id, say("OK"))
    agent = make_agent(model=model)
    agent.send("Go")
    assert agent.memory.archival.get(found[0]).text == "The gate code is 2222"
    model.then(edit(""), say("OK"))
    agent.send("Forget it")
    assert agent.memory.archival.count() == 0


def test_recall_has_what_was_sent_and_what_tools_did_but_not_searches(make_agent):
    model = FakeModel([call("weather", city="Tromsø"), call("conversation_search", query="Tromsø"), say("Wear boots")])
    agent = make_agent(model=model, tools=[weather])
    agent.send("Should I go out?")
    assert [hit.text for hit in agent.memory.recall.search("Tromsø", roles=["tool"])] == [
        "weather(city: Tromsø) → Sleet in Tromsø"
    ]
    assert agent.memory.recall.search("boots")[0].role == "assistant"


def test_users_tools_get_the_two_extra_arguments_and_never_see_them(make_agent):
    def lookup(word: str) -> str:
        """Look a word up."""
        return word.upper()

    model = FakeModel([call("lookup", inner_thoughts="Hm.", word="a", request_heartbeat=True), say("OK")])
    make_agent(model=model, tools=[lookup]).send("Go")
    assert list(model.requests[0].tools[-1]["function"]["parameters"]["properties"]) == [
        "inner_thoughts",
        "word",
        "request_heartbeat",
    ]
    assert model.requests[1].last.text == "A"


class AsyncOnly(BaseTool):
    name: str = "subclassed"
    description: str = "Async only."

    def _run(self):
        raise NotImplementedError

    async def _arun(self):
        return "from a subclass"


@pytest.mark.parametrize("mode", ["sync", "async", "sync under a running loop"])
def test_sync_and_async_only_tools_run_side_by_side(make_agent, mode):
    both = threading.Barrier(2, timeout=20)

    @tool
    def blocking() -> str:
        """Blocks."""
        both.wait()
        return "from sync"

    @tool
    async def waiting(runtime: ToolRuntime) -> str:
        """Waits."""
        await asyncio.to_thread(both.wait)
        return f"from async, after {runtime.state['messages'][0].text}"

    async def in_a_notebook():
        agent.send("Go")

    model = FakeModel([[call("blocking"), call("waiting"), call("subclassed")], say("OK")])
    agent = make_agent(model=model, tools=[blocking, waiting, AsyncOnly()])
    if mode == "sync":
        agent.send("Go")
    else:
        asyncio.run(agent.asend("Go") if mode == "async" else in_a_notebook())
    assert [m.text for m in model.requests[-1].messages[-3:]] == [
        "from sync",
        "from async, after Go",
        "from a subclass",
    ]


def test_an_interrupted_tool_leaves_a_thread_that_works(make_agent):
    @tool
    def slow() -> str:
        """Is interrupted."""
        raise KeyboardInterrupt

    model = FakeModel([[call("core_memory_save", section="human", memory="Once"), call("slow")], say("Back")])
    agent = make_agent(model=model, tools=[slow])
    with pytest.raises(KeyboardInterrupt):
        agent.send("First")
    assert agent.send("Second").text == "Back"
    saved, interrupted = [m.text for m in model.requests[-1].messages if m.type == "tool"]
    assert saved.startswith("Saved")
    assert "interrupted" in interrupted
    assert agent.memory.core["human"].value == "Once"


def test_a_stream_that_is_abandoned_frees_its_thread(make_agent):
    agent = make_agent(model=FakeModel(default=say("A reply of some length")))
    for _ in agent.stream("First"):
        break
    assert agent.send("Second").stop_reason == "reply"


def test_a_message_sent_again_under_its_id_is_answered_once(make_agent):
    agent = make_agent(model=FakeModel([say("First answer"), say("Second answer")]))
    agent.send("Pay the bill", id="request-1")
    agent.send("Thanks")
    again = agent.send("Pay the bill", id="request-1")
    assert (again.text, again.steps) == ("First answer", 0)
    with pytest.raises(errors.ConflictError, match="request-1"):
        agent.send("Something else", id="request-1")
    assert [message.text for message in agent.memory.recall.messages()[::2]] == ["Pay the bill", "Thanks"]


def test_waiting_for_ones_own_turn_is_an_error_and_no_hang(make_agent):
    @tool
    def again() -> str:
        """Talks to itself."""
        return agent.send("Hello?").text

    model = FakeModel([call("again")], default=say("A reply of some length"))
    agent = make_agent(model=model, tools=[again])
    agent.send("Go")
    assert "cannot use the thread whose turn called it" in model.requests[-1].last.text

    events = agent.stream("First")
    next(events)
    with pytest.raises(errors.ThreadBusyError, match="close its stream"):
        agent.send("Second")
    events.close()
    assert agent.send("Second").stop_reason == "reply"


def test_resent_history_is_not_stored_with_each_input(make_agent):
    agent, history = make_agent(model=FakeModel(default=[say("One", request_heartbeat=True)]), max_steps=2), []
    for number in range(12):
        history.append({"role": "user", "content": "yes", "id": f"u{number}" if number < 6 else None})
        history.append({"role": "assistant", "content": agent.send(history).text})
    assert len(agent.memory.recall.messages()) == 12 * 3
    inputs = [saved.checkpoint["channel_values"].get("__start__") for saved in agent.memory.checkpointer.list(None)]
    assert max(len(given["messages"]) for given in inputs if given) == 3


def test_blocks_give_first_values_and_instructions_add(make_agent):
    make_agent().send("Hello")
    model = FakeModel([[call("core_memory_save", section="agent", memory="I learned."), say("OK")]])
    make_agent(model=model, blocks={"agent": "I am Sam."}, instructions="Speak like a pirate.").send("Hello")
    assert "send_message" in model.requests[0].system.split("Speak like a pirate.")[0]
    assert make_agent(blocks={"agent": "I am Max."}).memory.core["agent"].value == "I am Sam.\nI learned."


def test_context_is_the_next_prompt_with_its_tokens(make_agent):
    model = FakeModel(default=say("Hi"))
    agent = make_agent(model=model, context_window=8000)
    agent.send("Hello")
    context = agent.context()
    agent.send("Again")
    assert context.system == model.requests[-1].system
    assert [message.type for message in context.messages] == ["human", "ai", "tool"]
    assert 0 < context.tokens["messages"] < context.total < context.window == 8000
    assert agent.context("unused").tokens["messages"] == 0
    assert agent.memory.threads() == ["main"]


def test_without_an_embedder_chat_and_keywords_go_on_with_one_warning(make_agent, caplog):
    model = FakeModel([call("archival_memory_insert", content="A note")], default=say("OK"))
    agent = make_agent(model=model, embeddings=BrokenEmbeddings())
    agent.send("My parrot is called Gus")
    agent.send("Tell me about my parrot", "other")
    assert "Gus" in model.requests[-1].text
    assert "Gus" in agent.memory.recall.search("parrot called")[0].text
    assert agent.memory.archival.search("note")[0].text == "A note"
    assert "pass embeddings=" in caplog.text
    assert len([record for record in caplog.records if record.name == "mempage"]) == 1


def test_a_model_without_tools_can_still_talk(make_agent, caplog):
    assert make_agent(model=FakeListChatModel(responses=["Hi"])).send("Hello").text == "Hi"
    assert "cannot call tools" in caplog.text


def test_the_offline_model_forgets_when_memory_fails(make_agent):
    agent = make_agent()
    agent.send("我叫小明。我住在杭州。")
    assert "杭州" in agent.send("我住在哪里？", "second").text
    agent.memory.erase()
    reply = agent.send("我住在哪里？", "third").text
    assert "杭州" not in reply
    assert "offline stand-in" in reply


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"context_window": 2000}, r"2000 tokens is too small: instructions and tools take about \d+"),
        ({"instructions": "word " * 40_000}, "too small"),
        ({"context_windw": 1}, "Unknown option 'context_windw'"),
        ({"max_steps": 0}, "max_steps"),
        ({"timezone": "Mars/Olympus"}, "IANA"),
        ({"tools": [weather, weather]}, "Two tools"),
        ({"tools": ["weather"]}, "cannot be used as a tool"),
        ({"tools": [42]}, "cannot be used as a tool"),
        ({"require_approval": ["wether"]}, "wether"),
        ({"blocks": {"human": "x" * 3000}}, "limit of 2000"),
        ({"model": "gpt-5"}, "OPENAI_API_KEY.*offline"),
        ({"model": "m", "base_url": "localhost:8080"}, "http://"),
    ],
)
def test_a_bad_option_fails_at_set_up_with_its_cause(make_agent, options, cause):
    with pytest.raises(errors.ConfigError, match=cause):
        make_agent(**options)


@pytest.mark.parametrize(
    "message", ["", "  ", None, 42, [], AIMessage("hi"), "x" * 20_000_001], ids=lambda value: repr(value)[:8]
)
def test_a_bad_message_is_refused_and_leaves_nothing(make_agent, message):
    agent = make_agent()
    with pytest.raises(errors.InputError):
        agent.send(message)
    assert agent.memory.threads() == []


def test_odd_text_and_odd_ids_are_stored(make_agent):
    agent = make_agent("../用户 😀'; --", model=FakeModel(default=say("half \ud83d")))
    assert agent.send("nul \0 and half \udc00", "线程/../x").text == "half \ufffd"
    assert agent.memory.recall.search("nul")[0].text == "nul \0 and half \ufffd"
    assert agent.memory.threads() == ["线程/../x"]


def test_no_model_and_a_closed_agent_are_clear_errors(data_dir):
    with Agent("ada", data_dir=data_dir) as agent, pytest.raises(errors.ConfigError, match="offline"):
        agent.send("Hello")
    with pytest.raises(errors.StorageError, match="closed"):
        agent.send("Hello")
