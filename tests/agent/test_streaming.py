"""A reply in plain text streams, and text that turns out to be a thought does not stay."""

import asyncio
import re
import threading
from contextlib import aclosing, suppress

import pytest
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk

from mempage import errors
from mempage.testing import FakeModel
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
        f"{WORDS}\n<thinking>Private musing, at length.</thinking>",
        Raw({"content": f"{WORDS}\n<thinking>Private musing, at len"}, "length"),
        f"{WORDS}\n<think>Private musing.</think>\n",
        f"\n <think>Private</think><think>musing.</think>{WORDS}",
        f'```xml\n<tool_call>{{"name": "send_message", "arguments": {{"message": "{WORDS}"}}}}</tool_call>\n```',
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
        "Strip it:\n```python\nre.sub(r'<think>.*?</think>', '', out)\n```\nDone.",
        "```\n<thinking>\nPlan here.\n</thinking>\n```",
        "It starts with a `<think>` tag. Show the rest.",
        "Split on `</think>` and keep the last part.",
        "Split on </think> and keep the last part.",
        "DeepSeek 会先输出<think>标签，按</think>切分即可。",
        "It opens with **<think>**.\n<think> is all that you see at first.",
        '{"prompt": "Reason first.\\n<thinking>...</thinking>", "n": 2}',
        "Reason inside <thinking></thinking> tags, then answer.",
        "<think> is the tag that opens its reasoning.",
        "<think> открывает рассуждение.",
        "Use this template.\n\n<thinking>\nList the facts.\n</thinking>\n<answer>\nOne line.\n</answer>",
        "Add this to your prompt:\n\n<thinking>\nList the facts.\n</thinking>",
        "输出如下：\n<think>\n先算总数。\n</think>",
        "<entry><thought>I always fail</thought></entry>",
        'So:\n```\n<tool_call>{"name": "core_memory_save", "arguments": {"section": "human", "memory": "Bob"}}\n```',
        "Each call stands in a <tool_call> tag.",
        "Each call begins with <tool_call>",
        'send_message({"chat_id": 42, "text": "hi"})',
        "    return x + 1",
    ],
)
def test_markup_that_the_reply_only_shows_or_speaks_of_stays(agent, provider, content):
    provider.script = [content]
    assert "".join(texts(agent)) == content
    assert agent.memory.core["human"].value == ""


@pytest.mark.parametrize("method", ["send", "stream"])
@pytest.mark.parametrize(
    "content",
    ["<think>标签里是推理过程。", "<think> Tags stehen vorn.", "It looks like this.\n<think>\nAdd up.\n</think>"],
)
def test_a_tag_that_the_user_asks_about_is_a_word_unless_it_encloses_the_opening(agent, provider, content, method):
    provider.script = [content, f"<think>Private musing.</think>{content}"]
    assert [turn(agent, "And <think>?", method).text for _ in range(2)] == [content] * 2


def test_reasoning_that_is_wedged_between_two_sentences_is_a_thought(agent, provider):
    provider.script = ["好的。<think>Private musing.</think>完成了。"]
    assert turn(agent, "Hello", "stream").text == "好的。完成了。"


@pytest.mark.parametrize(
    "musing",
    [
        *(f"<think>{start}Private musing" for start in ("", "\n", " ", "so, ", "嗯，", "Итак, ", " Итак, ")),
        Raw({"content": "<think> so, Private"}, "length"),
    ],
)
def test_reasoning_that_never_ends_is_no_reply(agent, provider, musing):
    provider.script = [musing, "Four."]
    with suppress(errors.ProviderError):
        agent.send("Hello")
    assert not any("Private" in message.text for message in agent.memory.recall.messages())


@pytest.mark.parametrize("musing", ["Musing. </think> ", 'I will say "it"</think>', "No ``` fences\n</think>\n\n"])
def test_reasoning_without_an_opening_tag_is_no_part_of_the_reply(agent, provider, musing):
    provider.script = [f"{musing}Four."]
    assert agent.send("Hello").text == "Four."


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


def test_a_stop_ends_the_answer_even_if_the_models_client_loses_the_cancel(make_agent):
    written, waits = [], asyncio.Event()

    class Deaf(FakeModel):
        async def _astream(self, *_, **__):
            for number in range(50):
                written.append(number)
                yield ChatGenerationChunk(message=AIMessageChunk("word "))
                if not number:
                    with suppress(asyncio.CancelledError):
                        waits.set()
                        await asyncio.Event().wait()

    async def stop():
        async with aclosing(make_agent(model=Deaf(), embeddings=False).astream("Hello")) as events:
            await anext(events)
            await waits.wait()

    asyncio.run(stop())
    assert written == [0, 1]
