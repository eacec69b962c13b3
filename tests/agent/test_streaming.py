"""A reply in plain text streams, and text that turns out to be a thought does not stay."""

import re
import threading

import pytest

from tests.support.provider import Raw, call, say
from tests.support.turns import turn

WORDS = "One two three four five six seven eight nine ten"
PREFACED = Raw({"content": "Let me note that down.", "tool_calls": [call("archival_memory_insert", content="Tea")]})


@pytest.fixture
def agent(make_agent, provider):
    return make_agent(**provider.options, embeddings=False)


def texts(agent):
    return [event.text for event in agent.stream("Hello") if event.type == "text"]


def graph_chunks(agent):
    stream = agent.graph.stream({"messages": ["Hello"]}, {"configurable": {"thread_id": "t"}}, stream_mode="messages")
    return [chunk.text for chunk, _ in stream if chunk.text]


def runnable_chunks(agent):
    return [chunk.text for chunk in agent.as_runnable().stream("Hello") if chunk.text]


def test_plain_words_arrive_while_the_model_is_still_writing(agent, provider):
    heard, waited, kinds = threading.Event(), [], []
    message = {"reasoning_content": "Count.", "content": WORDS}
    provider.script = [Raw(message, between_chunks=lambda n: n == 3 and waited.append(heard.wait(20)))]
    for event in agent.stream("Count"):
        kinds.append(event.type)
        if event.type == "text":
            heard.set()
    assert waited == [True]
    assert [kind for kind in kinds if kind != "text"] == [kinds[0], "reply"] == ["thought", "reply"]


def test_text_before_a_call_is_taken_back_as_a_thought_and_not_shown_the_next_time(agent, provider):
    provider.script = [PREFACED, say("Noted"), PREFACED, say("Noted")]
    first, second = ([(e.type, getattr(e, "text", "")) for e in agent.stream("I like tea")] for _ in range(2))
    taken_back = first.index(("retract", "Let me note that down."))
    assert first[taken_back + 1] == ("thought", "Let me note that down.")
    assert "".join(text for kind, text in second if kind in ("text", "retract")) == "Noted"


@pytest.mark.parametrize(
    "content",
    [
        f"<think>\nPrivate musing, at length.\n</think>\n\n{WORDS}\n",
        f"{WORDS}<thinking>Private musing, at length.",
        f'<tool_call>\n{{"name": "send_message", "arguments": {{"message": "{WORDS}"}}}}\n</tool_call>',
    ],
)
def test_tags_and_what_they_hold_are_never_shown(agent, provider, content):
    provider.script = [content]
    assert "".join(texts(agent)) == WORDS


def test_a_copy_of_the_prompts_sections_is_never_shown(agent, provider):
    agent.memory.archival.add("The ferry leaves at noon.")
    provider.script = ["Noon."]
    agent.send("When does the ferry leave?")
    sections = re.findall(
        r"(?ms)^\[(?:MEMORY|RECALLED|STATUS)\]\n.*?\[/(?:MEMORY|RECALLED|STATUS)\]", provider.requests[-1].text
    )
    provider.script = ["\n".join([*sections[:2], WORDS, sections[2]])]
    assert "".join(texts(agent)) == WORDS


@pytest.mark.parametrize(
    "content",
    [
        "[SUMMARY]\nAll green.\n[/SUMMARY]\nNext: deploy",
        "[STATUS]\nATL-1 done\nATL-2 blocked",
        "From memory:\n- Postgres 16\n- Fly.io (id m4)",
        "```\n[MEMORY]\nsize = 4\n```\n[RECALLED]",
    ],
)
def test_brackets_that_are_not_the_prompts_stay(agent, provider, content):
    provider.script = [content]
    assert "".join(texts(agent)) == content


def test_reasoning_without_an_opening_tag_is_taken_back_once_and_then_held(agent, provider):
    provider.policy = f"{'Private musing. ' * 30}</think>{WORDS} <b"
    assert turn(agent, "Hello", "stream").text == "".join(texts(agent)) == f"{WORDS} <b"


@pytest.mark.parametrize("chunks", [graph_chunks, runnable_chunks])
def test_a_stream_that_cannot_take_words_back_gets_no_thought(agent, provider, chunks):
    provider.script = [PREFACED, WORDS, WORDS]
    assert "".join(chunks(agent)) == WORDS
    assert len(pieces := chunks(agent)) > 3
    assert "".join(pieces) == WORDS


def test_plain_text_that_breaks_off_is_taken_back_also_after_an_earlier_message(agent, provider):
    provider.script = [say("Wait.", request_heartbeat=True), Raw({"content": WORDS}, drop_after=4), "Done."]
    assert turn(agent, "Hello", "stream").text == "Wait.\n\nDone."
