"""The real ChatOpenAI, over HTTP, against each provider's habits."""

import asyncio
import contextlib
import json
import logging
import socket
import threading
import time
import traceback
from itertools import pairwise

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_openai import ChatOpenAI

from mempage import MemoryMiddleware, errors, testing
from tests.support import personalities
from tests.support.provider import KEY, OpenAI, Provider, Raw, Refusal, call, calls_of, say
from tests.support.turns import turn

FILLER = "We walked along the river and talked about nothing much, until the light began to fade. "


@pytest.fixture(params=["send", "stream"])
def send(request, make_agent, provider):
    agent = make_agent(**provider.options, context_window=4096)

    def take_turn(message="Hello"):
        return turn(agent, message, request.param)

    take_turn.agent = agent
    return take_turn


@pytest.mark.parametrize("mode", ["send", "stream"])
@pytest.mark.parametrize("personality", personalities.ALL)
@pytest.mark.slow
def test_a_conversation_outgrows_a_window_that_is_smaller_than_configured(make_agent, closing, personality, mode):
    provider = closing(Provider(personality(window=4096)))
    agent = make_agent(**provider.options, context_window=16_000)

    assert turn(agent, "My name is QuantumForge", mode).steps == 2
    provider.script = [[call("archival_memory_insert", content="One"), call("archival_memory_insert", content="Two")]]
    turn(agent, "The gate code is 7351.", mode)
    for number in range(22):
        assert turn(agent, f"Day {number}. {FILLER * 10}", mode).text == "Noted."
    found = turn(agent, "Search: gate code", mode)

    assert "7351" in found.text
    assert "Name: QuantumForge" in provider.requests[-1].text
    assert {passage.text for passage in agent.memory.archival.search()} == {"One", "Two"}
    assert provider.summary_requests
    assert len(provider.refused) <= 4
    assert not [refusal for refusal in provider.refused if "Invalid messages" in refusal]


def test_silent_truncation_is_noticed_and_stops(make_agent, closing, caplog):
    provider = closing(Provider(personalities.Ollama(window=4096)))
    agent = make_agent(**provider.options, context_window=32_000)
    for _ in range(40):
        agent.send(FILLER * 10)
    assert [record.levelno for record in caplog.records if "truncates silently" in record.message] == [logging.WARNING]
    assert provider.personality.truncated <= 2
    assert agent.context().window == 4096


@pytest.mark.parametrize("form", ["agent", "middleware"])
def test_an_answer_to_a_prompt_that_was_cut_in_silence_is_asked_for_again(make_agent, storage, closing, form):
    provider = closing(Provider(personalities.Ollama(window=4096)))
    provider.script = list(answers := ["From a cut prompt", "From a whole one"])
    if form == "agent":
        events = list(make_agent(**provider.options).stream(FILLER * 500))
        assert [event.text for event in events if event.type in ("retract", "reply")] == answers
    else:
        memory = closing(contextlib.closing(MemoryMiddleware("ada", embeddings=False, learn=False, **storage)))
        app = create_agent(ChatOpenAI(model="m", base_url=provider.url, api_key=KEY), middleware=[memory])
        assert app.invoke({"messages": [FILLER * 500]})["messages"][-1].text == "From a whole one"
    assert provider.personality.truncated == 1


def test_a_server_that_cuts_every_prompt_is_an_error(make_agent, closing):
    provider = closing(Provider(personalities.Ollama(window=1024)))
    with pytest.raises(errors.ContextWindowError, match="OLLAMA_CONTEXT_LENGTH"):
        make_agent(**provider.options).send(FILLER * 100)


def test_reported_usage_calibrates_the_estimate_before_anything_is_refused(make_agent, closing):
    provider = closing(Provider(type("Dense", (OpenAI,), {"density": 1.9})(window=8192)))
    agent = make_agent(**provider.options, context_window=8192)
    for _ in range(30):
        agent.send(FILLER * 8)
    assert provider.summary_requests
    assert provider.refused == []


def test_a_server_that_counts_max_tokens_gets_room_for_them(make_agent, closing):
    provider = closing(Provider(personalities.Vllm(window=6000)))
    model = ChatOpenAI(model="m", base_url=provider.url, api_key=KEY, max_tokens=2500)
    agent = make_agent(model=model, context_window=6000)
    for _ in range(20):
        agent.send(FILLER * 8)
    assert provider.summary_requests
    assert provider.refused == []


def test_a_window_that_can_never_fit_is_a_typed_error_and_no_wedge(make_agent, provider):
    agent = make_agent(**provider.options)
    provider.personality.window = 900
    with pytest.raises(errors.ContextWindowError, match="900 tokens"):
        agent.send("Hello")
    provider.personality.window = 8000
    assert agent.send("Again").text == "Noted."


def test_overflow_retries_are_bounded(make_agent, provider):
    provider.policy = Refusal(400, "Your input exceeds the context window.")
    with pytest.raises(errors.ContextWindowError):
        make_agent(**provider.options).send("Hello")
    assert len(provider.requests) <= 5


def test_a_call_cut_off_by_length_never_runs(send, provider):
    cut = {"type": "function", "function": {"name": "core_memory_save", "arguments": ""}}
    cut["function"]["arguments"] = '{"section":"human","memory":"Ada is allergic to pea'
    provider.script = [Raw({"tool_calls": [call("core_memory_save", section="agent", memory="Whole"), cut]}, "length")]
    send()
    assert send.agent.memory.core["human"].value == ""
    assert send.agent.memory.core["agent"].value == "Whole"
    assert "length limit" in provider.requests[-1].result


def test_a_cut_off_reply_is_taken_back(send, provider):
    cut = {"type": "function", "function": {"name": "send_message", "arguments": '{"message": "The dose is 1'}}
    provider.script = [Raw({"tool_calls": [cut]}, "length"), say("The dose is 15 mg.")]
    assert send().text == "The dose is 15 mg."


def test_an_answer_that_llama_cpp_cannot_stream_is_asked_for_whole(make_agent, provider):
    broken = Raw({"tool_calls": [say("Hello")]}, stream_error="Invalid diff: now finding less tool calls!")
    provider.policy = lambda request: broken
    agent = make_agent(**provider.options, max_retries=0)
    for _ in range(2):
        *events, reply = agent.stream("Hi")
        assert reply.text == "Hello"
        assert [(event.type, event.text) for event in events[-2:]] == [("retract", "Hello"), ("text", "Hello")]
    assert [request.body["stream"] for request in provider.requests] == [True, False, True, False]


@pytest.mark.parametrize(
    ("written", "reply"),
    [
        ('send_message {"inner_thoughts": "They are dull.", "message": "Hi"}', "Hi"),
        ('[send_message]\n{"inner_thoughts": "They are dull.", "message": "Hi"}\n[END]', "Hi"),
        ('"Hi"\n\n[send_message]\n{"inner_thoughts": "They are dull.", "message": "Hi"}\n[send_message]', "Hi"),
        2 * ('So:\n```\n[send_message]\n{"inner_thoughts": "Hm.", "message": "Hi"}\n```',),
        ('send_message({"message": "Hi"})', "Hi"),
        ("[send_message] Hi [/send_message]", "Hi"),
        ("send_message takes a text.", "send_message takes a text."),
        ('{"message": "Hi"}', '{"message": "Hi"}'),
    ],
)
def test_a_message_that_is_written_under_the_tools_name_is_sent_without_its_thoughts(send, provider, written, reply):
    provider.script = [Raw({"content": written}, "stop")]
    assert send().text == reply


def test_a_cut_off_call_that_arrives_as_text_is_not_the_reply(send, provider):
    provider.script = [Raw({"content": '<tool_call>\n{"name": "core_memory_save", "argu'}, "length"), say("Hi")]
    assert send().text == "Hi"


@pytest.mark.parametrize("arguments", ['{"section": "human", "memory": "pea', "[1, 2]", "{'a': 1}", "[" * 900])
def test_malformed_arguments_go_back_repaired(send, provider, arguments):
    provider.script = [{"type": "function", "function": {"name": "core_memory_save", "arguments": arguments}}]
    assert "Error" in send().text
    assert send.agent.memory.core["human"].value == ""
    assert provider.refused == []


def test_arguments_in_a_code_fence_or_with_raw_line_breaks_are_read(send, provider):
    arguments = '```json\n{"message": "one\ntwo"}\n```'
    provider.script = [{"type": "function", "function": {"name": "send_message", "arguments": arguments}}]
    assert send().text == "one\ntwo"


def test_a_nonsense_tool_name_does_not_poison_the_history(send, provider):
    provider.script = [[call("发送 message!", message="hi"), call("multi_tool_use.parallel")]]
    assert "there is no tool" in send().text
    assert provider.refused == []


@pytest.mark.parametrize("content", ["<think>Hmm.</think>Hi", "Hmm.</think>\n\nHi", "Hi\n<thinking>Hmm.</thinking>"])
def test_thinking_tags_are_thoughts(send, provider, content):
    provider.script = [content]
    reply = send()
    assert (reply.text, reply.thoughts) == ("Hi", ["Hmm."])


def test_reasoning_is_a_thought_and_goes_back_to_its_own_model_only(make_agent, closing):
    provider = closing(Provider(personalities.DeepSeek()))
    assert "Let me think about that." in make_agent(**provider.options).send("My name is Ada").thoughts
    assert provider.requests[-1].messages[-2]["reasoning_content"] == "Let me think about that."
    assert provider.refused == []

    provider.personality = personalities.ReasonsButRefuses()
    make_agent(**provider.options | {"model": "another"}).send("Hello")
    assert provider.refused == []


def test_a_signature_goes_back_with_its_call(make_agent, closing):
    provider = closing(Provider(personalities.Gemini()))
    list(make_agent(**provider.options).stream("My name is Ada"))
    assert calls_of(provider.requests[-1].messages[-2])[0]["extra_content"]["google"]["thought_signature"] == "c2lnbmVk"
    assert provider.refused == []


@pytest.mark.parametrize("personality", [personalities.DeepSeek, personalities.Gemini])
def test_a_thread_can_move_to_a_provider_that_wants_reasoning(make_agent, closing, personality):
    make_agent().send("Hello")
    provider = closing(Provider(personality()))
    assert make_agent(**provider.options).send("Hello").text == "Noted."


def test_thinking_blocks_go_back_only_behind_an_unchanged_prefix(make_agent):
    def thinking(step):
        block = {"type": "thinking", "thinking": "Deep.", "signature": "sig"}
        return AIMessage([block], tool_calls=step.tool_calls)

    model = testing.FakeModel(
        [
            thinking(testing.call("conversation_search", query="tea")),
            thinking(testing.call("core_memory_save", section="human", memory="Likes tea")),
            testing.say("Done"),
        ]
    )
    assert make_agent(model=model).send("Hello").thoughts == ["Deep.", "Deep."]
    assert ["'signature': 'sig'" in repr([m.content for m in r.messages]) for r in model.requests] == [
        False,
        True,
        False,
    ]


def test_retry_after_is_honoured(send, provider):
    times = []
    provider.script = [
        lambda _: times.append(time.monotonic()) or Refusal(429, "Slow down", headers={"Retry-After": "1"}),
        lambda _: times.append(time.monotonic()) or Refusal(503, "Busy", headers={"Retry-After": "0"}),
    ]
    assert send().text == "Noted."
    assert times[1] - times[0] >= 1


@pytest.mark.parametrize(
    ("refusal", "error", "requests"),
    [
        (Refusal(429, "Slow down", headers={"Retry-After": "0"}), errors.RateLimitError, 4),
        (Refusal(429, "Slow down", headers={"Retry-After": "3600"}), errors.RateLimitError, 1),
        (Refusal(429, "No credit", {"code": "insufficient_quota"}), errors.RateLimitError, 1),
        (Refusal(500, "Oops", headers={"Retry-After": "0"}), errors.UnavailableError, 4),
        (Refusal(404, "No such model"), errors.ProviderError, 1),
    ],
)
def test_failures_are_typed_and_bounded_and_keep_the_message(make_agent, provider, refusal, error, requests):
    agent, policy, provider.policy = make_agent(**provider.options), provider.policy, refusal
    with pytest.raises(error, match=refusal.message):
        agent.send("The first thing")
    assert len(provider.requests) == requests
    provider.policy = policy
    assert agent.send("The second thing").text == "Noted."
    assert "The first thing" in provider.requests[-1].text


def test_a_dropped_connection_is_tried_again(send, provider):
    provider.script = [Raw({"tool_calls": [say("This one never arrives in full, sadly.")]}, drop_after=6)]
    assert send().text == "Noted."


def test_a_model_that_never_answers_times_out_even_if_its_object_has_no_timeout(make_agent, provider):
    released = threading.Event()
    provider.policy = lambda _: released.wait(30) and "late"
    agent = make_agent(model=ChatOpenAI(model="m", base_url=provider.url, api_key=KEY), timeout=0.2, max_retries=0)
    with pytest.raises(errors.UnavailableError, match="No answer in time"):
        agent.send("Hello")
    released.set()


async def test_a_slow_first_word_has_the_whole_timeout(make_agent, provider, monkeypatch):
    monkeypatch.setenv("LANGCHAIN_OPENAI_STREAM_CHUNK_TIMEOUT_S", "0.000001")
    provider.policy = lambda _: "In the end"
    agent = make_agent(model="m", base_url=provider.url, api_key=KEY, max_retries=0)
    assert [event async for event in agent.astream("Hello")][-1].text == "In the end"


def test_a_dead_endpoint_is_named(make_agent):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/v1"
        with pytest.raises(errors.UnavailableError, match=f"Cannot reach m at {url}"):
            make_agent(model="m", base_url=url, max_retries=0).send("Hello")


def test_a_wrong_key_reaches_no_message_traceback_or_checkpoint(make_agent, provider):
    wrong = "sk-wrong-" + "0123456789"
    agent = make_agent(**provider.options | {"api_key": wrong})
    with pytest.raises(errors.AuthenticationError, match="OPENAI_API_KEY") as raised:
        agent.send("Hello")
    assert wrong not in "".join(traceback.format_exception(raised.value))
    assert wrong not in repr(list(agent.memory.checkpointer.list(None)))


def test_the_base_url_variable_wins_and_no_name_leaves_chat_completions(make_agent, provider, monkeypatch):
    monkeypatch.setenv("OPENAI_API_BASE", f"{provider.url}/elsewhere")
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("MEMPAGE_MODEL", "gpt-5-pro")
    assert make_agent(model=None).send("Hello").text == "Noted."


def test_an_openai_compatible_embedder_is_sent_text(make_memory, provider, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    make_memory(embeddings="openai:embedder").archival.add("A note")
    assert provider.embedded == ["A note"]


def test_usage_adds_up_over_the_steps(send):
    usage = send("My name is Ada").usage
    assert usage["input_tokens"] > 2000
    assert usage["total_tokens"] == usage["input_tokens"] + usage["output_tokens"] > usage["input_tokens"]


async def test_words_arrive_while_the_model_is_still_writing(make_agent, provider):
    heard, waited = threading.Event(), []
    words = say("One two three four five six seven eight nine ten", inner_thoughts="Count.")
    provider.script = [Raw({"tool_calls": [words]}, between_chunks=lambda n: n == 10 and waited.append(heard.wait(20)))]
    kinds = []
    async for event in make_agent(**provider.options).astream("Count"):
        kinds.append(event.type)
        if event.type == "text":
            heard.set()
    assert waited == [True]
    assert kinds[0] == "thought"
    assert kinds.count("thought") == 1 < kinds.count("text")


async def test_cancelling_a_hung_request_frees_the_thread(make_agent, provider):
    asked, released = threading.Event(), threading.Event()
    provider.script = [lambda _: asked.set() or (released.wait(30) and "late")]
    agent = make_agent(**provider.options)
    task = asyncio.create_task(agent.asend("First"))
    await asyncio.to_thread(asked.wait, 20)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert (await agent.asend("Second")).text == "Noted."
    assert [message.text for message in agent.memory.recall.messages()] == ["First", "Second", "Noted."]
    released.set()


@pytest.mark.slow
def test_nine_tenths_of_all_request_bytes_repeat_the_request_before(make_agent, closing):
    provider = closing(Provider(OpenAI(window=32_000)))
    provider.personality.check = lambda body: 0
    agent = make_agent(**provider.options, context_window=32_000)
    for number in range(200):
        agent.send(f"Day {number}. {FILLER * 5}")
    # In the order in which a provider's cache reads them.
    sent = [json.dumps([r.body["tools"], r.messages]).encode() for r in provider.requests]
    repeated = sum(shared_start(before, after) for before, after in pairwise(sent))
    assert provider.summary_requests
    assert repeated / sum(map(len, sent)) >= 0.9


def shared_start(a, b):
    low, high = 0, min(len(a), len(b))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if a[:middle] == b[:middle] else (low, middle - 1)
    return low


def test_each_asyncio_run_gets_connections_of_its_own(make_agent, provider):
    agent = make_agent(**provider.options | {"api_key": f"{KEY}\n"}, max_retries=0)
    assert [asyncio.run(agent.asend("Hello")).text for _ in range(3)] == ["Noted."] * 3


PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


def test_an_estimate_that_is_far_too_high_is_not_taken_for_truncation(make_agent, provider, caplog):
    provider.personality.check = lambda body: 1100 + 20 * len(body["messages"])
    agent = make_agent(**provider.options)
    for _ in range(3):
        agent.send([{"type": "text", "text": "-" * 3000}, PICTURE])
    assert (agent.context().window, caplog.text) == (32_000, "")


def test_a_refused_attachment_does_not_fail_every_later_turn(make_agent, provider, caplog):
    provider.personality.window = 32_000
    provider.policy = lambda r: Refusal(400, "No vision") if "image_url" in json.dumps(r.messages) else say("OK")
    agent = make_agent(**provider.options)
    assert agent.send([{"type": "text", "text": "Look"}, PICTURE]).text == agent.send("Hello").text == "OK"
    assert "without the attachments" in caplog.text
    assert len(provider.requests) == 3


def test_a_filtered_message_does_not_fail_every_later_turn(make_agent, provider):
    provider.policy = lambda r: Refusal(400, "It triggered the content filter") if "rude" in r.text else say("OK")
    agent = make_agent(**provider.options)
    agent.send("Before")
    with pytest.raises(errors.ProviderError, match="content filter"):
        agent.send("Something rude")
    agent.close()
    agent = make_agent(**provider.options)
    assert agent.send("After").text == "OK"
    assert "Before" in provider.requests[-1].text
    assert "Something rude" in [message.text for message in agent.memory.recall.messages()]
