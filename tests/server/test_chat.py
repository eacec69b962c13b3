"""`mempage serve`, through OpenAI's official client."""

import json
import re
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager

import httpx2
import openai
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from pydantic import BaseModel

from mempage.cli import main
from mempage.server import guard
from tests.support.provider import Raw, Refusal, call, say
from tests.support.serving import TOKEN, serving

TITLING = {"role": "system", "content": "Give a title."}


def tool(name, argument):
    parameters = {"type": "object", "properties": {argument: {"type": "string"}}}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


def user(text):
    return {"role": "user", "content": text}


class Chat:
    """One conversation of a chat app, which sends all of it each time."""

    def __init__(self, client, *messages, stream=False, **options):
        self.client, self.messages, self.stream, self.options = client, list(messages), stream, options

    def send(self, *new):
        self.messages += [user(one) if isinstance(one, str) else one for one in new]
        request = {"model": "mempage", "messages": self.messages, **self.options}
        if self.stream:
            with self.client.chat.completions.stream(**request, stream_options={"include_usage": True}) as stream:
                self.last = stream.get_final_completion()
        else:
            self.last = self.client.chat.completions.create(**request)
        answer = self.last.choices[0].message
        self.messages.append(answer.model_dump(include={"role", "content", "tool_calls"}))
        return answer.tool_calls or answer.content

    def back(self, count):
        del self.messages[-count:]
        return self


@pytest.fixture
def agent(make_agent, provider):
    """Its model numbers its answers."""
    provider.personality.window = 32_000
    provider.policy = lambda _: say(f"Answer {len(provider.requests)}.")
    return make_agent(**provider.options, max_retries=0, prefetch=False)


@pytest.fixture
def connect(closing):
    def to(agent, **options):
        return closing(openai.OpenAI(base_url=f"{closing(serving(agent, **options))}/v1", api_key=TOKEN))

    return to


@pytest.fixture
def client(connect, agent):
    return connect(agent)


def threads_of(agent):
    return [[message.text for message in agent.memory.recall.messages(name)] for name in agent.memory.threads()]


@contextmanager
def command():
    line = [sys.executable, "-m", "mempage", "serve", "--model", "offline", "--embeddings", "off", "--port", "0"]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as server:
        try:
            url, token = next(filter(None, (re.search(r"(http\S+)/\?token=(\w+)", t) for t in server.stderr))).groups()
            with openai.OpenAI(base_url=f"{url}/v1", api_key=token) as client:
                yield client
            server.send_signal(signal.SIGINT)
            assert server.wait(60) == 0
        finally:
            server.kill()


@pytest.mark.skipif(sys.platform == "win32", reason="It sends SIGINT.")
@pytest.mark.slow
def test_the_command_remembers_across_conversations_and_a_restart(make_memory, tmp_path):
    with command() as client:
        assert [model.id for model in client.models.list()] == ["mempage", "mempage-plain"]
        first = Chat(client)
        first.send("I live in Porto.")
        assert "Porto" in Chat(client, stream=True).send("Where do I live?")
    with command() as client:
        assert "Porto" in Chat(client).send("Tell me, where do I live?")
        Chat(client, *first.messages).send("Thanks.")
    memory = make_memory("default", data_dir=tmp_path / "home", embeddings=False)
    assert [len(memory.recall.messages(name, last=9)) for name in memory.threads()][1:] == [2, 2]
    assert memory.recall.messages(memory.threads()[0])[-2].text == "Thanks."


@pytest.mark.parametrize("stream", [False, True])
def test_conversations_keep_their_threads_and_an_edit_or_a_second_try_forks(client, agent, provider, stream):
    one, two = Chat(client, stream=stream), Chat(client, stream=stream)
    assert [one.send("Hi"), two.send("Hi"), one.send("Yes"), two.send("Yes")] == [f"Answer {n}." for n in (1, 2, 3, 4)]
    usage = two.last.usage
    assert usage.total_tokens == usage.prompt_tokens + usage.completion_tokens > usage.prompt_tokens > 100
    one.send("Yes")
    one.send("Tea, please")
    first_try = list(one.messages)
    one.back(1).send()
    assert "Answer 6." not in provider.requests[-1].text
    one.back(2).send("Coffee, please")
    assert "Tea" not in provider.requests[-1].text
    start = ["Hi", "Answer 1.", "Yes", "Answer 3.", "Yes", "Answer 5."]
    assert threads_of(agent) == [[*start, "Coffee, please", "Answer 8."], ["Hi", "Answer 2.", "Yes", "Answer 4."]]

    Chat(client, *first_try, stream=stream).send("With milk")
    assert threads_of(agent)[0] == [*start, "Tea, please", "Answer 6.", "With milk", "Answer 9."]
    agent.memory.reindex()
    assert threads_of(agent)[0][6:] == ["Tea, please", "Answer 6.", "With milk", "Answer 9."]


def test_a_history_is_known_although_the_app_or_the_memory_has_changed_it(client, agent, provider):
    chat = Chat(client)
    chat.send("<context>A manual</context> How do I start it?")
    chat.messages[0] = user("How do I start it?")
    chat.messages[1]["content"] += "\n"
    chat.send("My PIN is 73519.")
    chat.send("I have a rash.")
    agent.memory.redact("73519")
    agent.memory.forget(agent.memory.recall.search("rash", limit=1))
    chat.send("Go on")
    del chat.messages[:2]
    chat.send("And then?")
    assert len(agent.memory.threads()) == 1
    assert not re.search("73519|rash", provider.requests[-1].text)
    assert provider.requests[-1].text.count("Go on") == 1


def test_chats_that_begin_alike_lose_nothing(client, agent, provider):
    examples = [user("2+2?"), {"role": "assistant", "content": "4"}]
    Chat(client, *examples).send("I keep bees.")
    Chat(client, *examples).send("I keep goats.")
    provider.policy = "Hello!"
    one, two = Chat(client), Chat(client)
    for chat, text in [(one, "Hi"), (two, "Hi"), (one, "I sail."), (two, "I ski."), (one, "Often."), (two, "Never.")]:
        chat.send(text)
    assert sorted(thread[::2] for thread in threads_of(agent)) == [
        ["2+2?", "I keep bees."],
        ["2+2?", "I keep goats."],
        ["Hi", "I sail.", "Often."],
        ["Hi", "I ski.", "Never."],
    ]


def test_a_system_prompt_holds_for_its_request(client, agent, provider):
    chat = Chat(client, {"role": "system", "content": "Talk like a pirate."})
    chat.send("Hi")
    chat.messages[0] = {"role": "developer", "content": [{"type": "text", "text": "Be terse."}]}
    chat.send("Again")
    del chat.messages[0]
    chat.send("Once more")
    assert [re.findall("pirate|terse", request.system) for request in provider.requests] == [["pirate"], ["terse"], []]
    assert not re.search("pirate|terse", provider.requests[-1].text + str(threads_of(agent)))
    assert len(agent.memory.threads()) == 1


@pytest.mark.parametrize("stream", [False, True])
def test_the_apps_tools_come_back_as_calls_and_their_results_resume_the_turn(
    client, agent, provider, stream, connect, make_agent
):
    save = call("core_memory_save", section="human", memory="Flies to Oslo")
    weather = [call("weather", city=city, inner_thoughts="Look.") for city in ("Oslo", "Rome")]
    provider.script = [[say("Looking."), save, *weather], say("Oslo is colder."), say("Rome is warmer.")]
    chat = Chat(client, {"role": "system", "content": "Be terse."}, stream=stream, tools=[tool("weather", "city")])
    calls = chat.send("Oslo or Rome?")
    assert [json.loads(one.function.arguments) for one in calls] == [{"city": "Oslo"}, {"city": "Rome"}]
    assert (chat.last.choices[0].finish_reason, chat.messages[-1]["content"]) == ("tool_calls", "Looking.")
    first = chat.last.usage.prompt_tokens
    # Another server has only what is stored.
    chat.client = connect(make_agent(**provider.options, prefetch=False))

    results = [{"role": "tool", "tool_call_id": c.id, "content": t} for c, t in zip(calls, ("-3", "21"), strict=True)]
    assert chat.send(*results[::-1]) == "Oslo is colder."
    assert [m["content"] for m in provider.requests[-1].messages if m["role"] == "tool"][-2:] == ["-3", "21"]
    assert "terse" in provider.requests[-1].system
    assert first < chat.last.usage.prompt_tokens < 2 * first
    assert agent.memory.core["human"].value == "Flies to Oslo"
    assert chat.back(1).send() == "Rome is warmer."

    threads = len(agent.memory.threads())
    chat.options = {"tools": [tool("weather", "place"), tool("time", "zone")], "tool_choice": "required"}
    provider.script = [call("weather", place="Bern")]
    assert chat.send("And Bern?")[0].function.name == "weather"
    offered = provider.requests[-1].body["tools"]
    assert [one["function"]["name"] for one in offered] == ["weather", "time"]
    chat.options = {}
    assert chat.back(1).send("Never mind.").startswith("Answer")
    assert len(agent.memory.threads()) == threads


def test_a_tool_may_change_its_schema_between_requests(client, provider):
    for argument in ("city", "place"):
        Chat(client, tools=[tool("weather", argument)]).send("Hi")
        (offered,) = [t["function"] for t in provider.requests[-1].body["tools"] if t["function"]["name"] == "weather"]
        assert argument in offered["parameters"]["properties"]


def test_a_response_format_is_kept(client, provider):
    class City(BaseModel):
        name: str

    provider.script = [call("respond", name="Oslo")]
    parsed = client.chat.completions.parse(model="mempage", messages=[user("A city?")], response_format=City)
    assert parsed.choices[0].message.parsed == City(name="Oslo")


@pytest.mark.parametrize("stream", [False, True])
def test_the_plain_model_neither_reads_nor_writes_memory(client, agent, provider, stream):
    agent.memory.core.set("human", "Lives in Porto")
    messages = [TITLING, user("I keep bees.")]
    assert Chat(client, *messages, stream=stream, model="mempage-plain").send() == "They talked."
    assert provider.summary_requests[0].messages == messages
    assert agent.memory.threads() == []


def test_a_requests_temperature_and_limit_hold_for_that_request(client, provider):
    for options in ({"temperature": 0.7, "max_tokens": 20}, {"max_completion_tokens": 30}, {"max_tokens": -1}):
        Chat(client, **options).send("Hi")
        Chat(client, TITLING, model="mempage-plain", **options).send("Hi")
    with_memory, plain = (
        [(request.body["temperature"], request.body.get("max_tokens")) for request in requests]
        for requests in (provider.requests, provider.summary_requests)
    )
    assert with_memory == [(0.7, None), (0, None), (0, None)]
    assert plain == [(0.7, 20), (0, 30), (0, None)]


def test_an_apps_limit_cuts_an_answer_but_does_not_starve_a_reasoning_model(client, provider):
    chat = Chat(client, TITLING, model="mempage-plain", max_tokens=5)
    provider.summarise = lambda _: Raw({"content": "Bees and"}, finish_reason="length")
    assert (chat.send("A title?"), chat.last.choices[0].finish_reason) == ("Bees and", "length")
    starved = Raw({"content": "<think>Hm"}, finish_reason="length")
    provider.summarise = lambda request: starved if "max_tokens" in request.body else "Bees"
    assert chat.send("A title?") == "Bees"


@pytest.mark.parametrize("stream", [False, True])
def test_errors_have_openais_shapes_and_a_failed_turn_can_be_tried_again(client, agent, provider, stream):
    chat = Chat(client, stream=stream)
    chat.send("Hi")
    provider.script = [Refusal(429, "Slow down"), Refusal(401, "Bad key")]
    with pytest.raises(openai.RateLimitError, match="Slow down"):
        chat.send("Tea?")
    with pytest.raises(openai.InternalServerError, match="502"):
        chat.send()
    chat.send()
    assert threads_of(agent) == [["Hi", "Answer 1.", "Tea?", "Answer 4."]]

    bad = [
        ({"model": "gpt-4o"}, 404, "mempage-plain"),
        ({"messages": []}, 400, "messages"),
        ({"messages": [{"role": "robot", "content": "Hi"}]}, 400, "messages.0.role"),
        ({"messages": chat.messages}, 400, "last message"),
        ({"messages": [user(" ")]}, 400, "empty"),
        ({"n": 2}, 400, "n: "),
        ({"tools": [tool("send_message", "to")]}, 400, "send_message"),
    ]
    for change, status, cause in bad:
        with pytest.raises(openai.APIStatusError) as caught:
            client.chat.completions.create(**{"model": "mempage", "messages": [user("Hi")], "stream": stream} | change)
        assert (caught.value.status_code, caught.value.type) == (status, "invalid_request_error")
        assert cause in caught.value.body["message"]
    assert len(agent.memory.threads()) == 1


def test_a_wrong_path_names_the_right_one(client):
    without_v1 = client.with_options(base_url=str(client.base_url).removesuffix("v1/"))
    with pytest.raises(openai.NotFoundError, match="base URL ends in /v1"):
        without_v1.chat.completions.create(model="mempage", messages=[user("Hi")])
    with pytest.raises(openai.NotFoundError, match="Responses API"):
        client.responses.create(model="mempage", input="Hi")


def test_words_are_streamed_and_a_failure_midway_is_told(client, provider):
    provider.script = [Raw({"tool_calls": [say("word " * 100)]}, stream_error="It broke.")]
    pieces = []
    with pytest.raises(openai.APIError, match="It broke"):
        for chunk in client.chat.completions.create(model="mempage", messages=[user("Hi")], stream=True):
            pieces.append(chunk.choices[0].delta.content)
    assert sum("word" in piece for piece in pieces) > 5


def test_a_chat_goes_on_after_the_user_has_stopped_an_answer(client, agent, provider):
    is_stopped = threading.Event()
    provider.script = [Raw({"tool_calls": [say("word " * 100)]}, between_chunks=lambda n: n < 6 or is_stopped.wait(20))]
    with client.chat.completions.create(model="mempage", messages=[user("Hi")], stream=True) as stream:
        part = next(chunk.choices[0].delta.content for chunk in stream if chunk.choices[0].delta.content)
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgo="}}
    Chat(client, user("Hi"), {"role": "assistant", "content": part}).send(user([image]))
    is_stopped.set()
    assert threads_of(agent) == [["Hi", "", "Answer 2."]]
    assert image in provider.requests[-1].messages[-1]["content"]


def test_every_request_is_checked(agent, closing, monkeypatch):
    monkeypatch.setattr(guard, "MAX_REQUEST_BYTES", 1000)
    url = closing(serving(agent, hosts=["Memory.invalid"], origins=["https://app.invalid/"]))
    http, bearer = closing(httpx2.Client(base_url=url, trust_env=False)), {"Authorization": f"Bearer {TOKEN}"}
    for path in ("/", "/?token=sesam", f"/api/facts?token={TOKEN}", "/v1/models", "/mcp", "/nowhere"):
        assert http.get(path).json()["error"]["code"] == "invalid_api_key"
    assert http.get(f"/?token={TOKEN}").headers["referrer-policy"] == "no-referrer"
    cases = [
        ({"Host": "page.invalid"}, 421),
        ({"Host": "memory.invalid:80"}, 200),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://localhost:1"}, 403),
        ({"Origin": url}, 200),
        ({"Origin": "https://app.invalid"}, 200),
    ]
    assert [(h, http.get("/v1/models", headers=bearer | h).status_code) for h, _ in cases] == cases
    asking = {"Origin": "https://app.invalid", "Access-Control-Request-Method": "POST"}
    assert http.options("/v1/chat/completions", headers=asking).status_code == 200
    for body, status in [(b"x" * 1001, 413), (iter([b"x" * 600] * 2), 413), (b"{", 400), (b"[" * 900, 400)]:
        answer = http.post("/v1/chat/completions", content=body, headers=bearer)
        assert (answer.status_code, answer.json()["error"]["type"]) == (status, "invalid_request_error")


async def test_a_header_names_the_user_at_every_door(make_agent, make_memory, closing):
    url = closing(serving(make_agent(), user_header="X-User"))
    async with httpx2.AsyncClient(base_url=url, trust_env=False, headers={"Authorization": f"Bearer {TOKEN}"}) as http:

        async def ask(name, text):
            body = {"model": "mempage", "messages": [user(text)], "user": "ada"}
            return (await http.post("/v1/chat/completions", json=body, headers={"X-User": name.encode()})).text

        await ask("王", "I live in Porto.")
        assert ["Porto" in await ask(name, "Where do I live?") for name in ("王", "bob")] == [True, False]
        assert make_memory("王").core["human"].value == "I live in Porto."
        for headers in ([], [("X-User", "")], [("X-User", "bob"), ("X-User", "eve")]):
            for path in ("/", "/api/facts", "/v1/models", "/mcp"):
                assert (await http.get(path, headers=headers)).status_code == 401
        for name, knows in (("王", True), ("bob", False)):
            http.headers = {"Authorization": f"Bearer {TOKEN}", "X-User": name.encode()}
            assert ("Porto" in (await http.get("/api/facts")).text) == knows
            async with Client(streamable_http_client(f"{url}/mcp", http_client=http)) as mcp:
                assert ("Porto" in (await mcp.call_tool("core_memory_read", {})).content[0].text) == knows


def test_it_serves_one_agent_or_each_user_but_not_both(capsys):
    assert main(["serve", "--model", "offline", "--agent", "ada", "--user-header", "X-User"]) == 1
    assert "one of them" in capsys.readouterr().err
