"""History is read from each provider's cache, by that provider's rule, and no mark goes where it is not taken."""

import json
from contextlib import closing as closed
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelFallbackMiddleware, wrap_model_call
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware

import mempage
from benchmarks.caches import Cache, ClaudeCache, GptCache
from mempage import errors
from mempage.models.chat.caching import lifetime
from tests.support.turns import turn
from tests.support.wires import CLAUDE, HI, SEARCH, bedrock, claude, client, completion, error, responses

GPT = "gpt-6.1-terra"
CLIENTS = {
    "gpt by responses": ("openai", {"model": GPT, "use_responses_api": True}, responses, GptCache),
    "gpt by completions": ("openai", {"model": f"openai/{GPT}"}, completion, GptCache),
    "gpt on openrouter": ("openrouter", {"model": f"openai/{GPT}"}, completion, GptCache),
    "claude": ("anthropic", {}, claude, ClaudeCache),
    "claude on bedrock": ("bedrock_converse", {}, bedrock, ClaudeCache),
    "claude on openrouter": ("openrouter", {"model": f"anthropic/{CLAUDE}"}, completion, ClaudeCache),
    "claude by a gateway": ("openai", {"model": f"anthropic/{CLAUDE}"}, completion, ClaudeCache),
    "any other": ("openai", {}, completion, Cache),
}
HISTORY = ["One", ("ai", "1"), "Two", ("ai", "2"), "Three"]


def marks_in(sent):
    return sum(map(json.dumps(sent.body).count, ('"cache_control"', '"cachePoint"', '"prompt_cache_')))


@pytest.fixture
def talk(make_agent, storage, closing):
    """Makes a function that takes one turn, through `Agent` or an app."""

    def make(way, model, *others):
        options = {"embeddings": False, "learn": False}
        if way == "agent":
            return make_agent(model=model, **options).send
        memory = closing(closed(mempage.MemoryMiddleware("ada", paging=way != "light", **storage, **options)))
        app, messages = create_agent(model, middleware=[memory, *others]), []

        def send(text):
            messages[:] = app.invoke({"messages": [*messages, text]}, {"configurable": {"thread_id": "t"}})["messages"]
            return messages[-1]

        return send

    return make


@pytest.mark.parametrize("way", ["agent", "middleware", "light"])
@pytest.mark.parametrize("name", CLIENTS)
def test_a_request_pays_for_little_but_what_is_new(talk, wire, name, way):
    kind, options, answer, rule = CLIENTS[name]
    plain = answer(content="Hi") if answer is completion else answer("Hi")
    save = ("core_memory_save", {"section": "human", "memory": "Keeps bees"})
    wire.script = [plain, answer(save), plain]
    send, cache = talk(way, client(kind, wire.url, **options)), rule()
    for subject in ("rain", "frost", "wind", "hail"):
        assert send(f"{subject} " * 500).text == "Hi"
    bills = [cache.bill(sent.body) for sent in wire.requests]
    # A message is 625 to 750 tokens. The third request is the second step of its turn.
    assert [round((bill["prompt"] - bill["read"]) / 700) for bill in bills[1:]] == [1, 0, 1, 1]
    assert (rule is Cache) == (not any(map(marks_in, wire.requests)))


def test_claude_reads_the_history_after_a_turn_of_more_blocks_than_it_looks_back(talk, wire):
    wire.script = [claude(HI), *[claude(SEARCH)] * 12, claude(HI)]
    send, cache = talk("agent", client("anthropic", wire.url)), ClaudeCache()
    for text in ("rain " * 2000, "Look it up", "Thanks"):
        send(text)
    assert [cache.bill(sent.body) for sent in wire.requests][-1]["read"] > 3000


@pytest.mark.parametrize("name", ["gpt by responses", "claude", "claude on bedrock"])
def test_users_share_the_cached_instructions_and_threads_their_core_memory(make_agent, wire, name):
    kind, options, answer, rule = CLIENTS[name]
    wire.script, cache = [answer(HI)], rule()
    for user, thread in (("ada", "one"), ("bob", "one"), ("bob", "two")):
        model, blocks = client(kind, wire.url, **options), {"human": f"{user} " * 400}
        make_agent(user, model=model, blocks=blocks, instructions="Be kind. " * 200).send(thread, thread)
    _, other_user, other_thread = (cache.bill(sent.body)["read"] for sent in wire.requests)
    assert other_thread - 400 > other_user > 1200


@pytest.mark.parametrize("name", ["gpt-5.5", "gpt-4o", "gpt-35-turbo", "openai/gpt-oss-20b", "EleutherAI/gpt-6b"])
def test_models_that_know_no_marks_get_none(named, wire, name):
    named(name, completion(HI)).send("Hello")
    assert marks_in(wire.requests[0]) == 0


@pytest.mark.parametrize("way", ["agent", "middleware"])
@pytest.mark.parametrize("name", [f"openai/{GPT}", f"anthropic/{CLAUDE}"])
@pytest.mark.parametrize("complaint", ["Unknown field: cache_control or prompt_cache_breakpoint", "Bad request"])
def test_a_gateway_that_refuses_marks_gets_no_more(talk, wire, way, name, complaint):
    wire.script = [lambda sent: (error(400, complaint) if marks_in(sent) else completion(content="Hi"))(sent)]
    send = talk(way, client("openai", wire.url, model=name))
    assert send("Hello").text == send("Again").text == "Hi"
    assert [bool(marks_in(sent)) for sent in wire.requests] == [True, False, False]


def test_a_refusal_that_has_another_cause_does_not_end_caching(named, wire):
    agent = named(GPT, error(400, "Bad request"), error(400, "Bad request"), completion(HI))
    with pytest.raises(errors.ProviderError):
        agent.send("Hello")
    agent.send("Again")
    assert marks_in(wire.requests[-1])


@pytest.mark.parametrize(
    ("first", "second", "field"),
    [
        ("claude", "any other", None),
        ("gpt by responses", "claude", "cache_control"),
        ("claude", "gpt by responses", ""),
    ],
)
def test_marks_suit_the_model_that_a_later_middleware_chooses(talk, wire, first, second, field):
    given, chosen = (client(CLIENTS[name][0], wire.url, **CLIENTS[name][1]) for name in (first, second))
    answer = CLIENTS[second][2]
    wire.script = [answer(content="Hi") if answer is completion else answer("Hi")]
    talk("middleware", given, wrap_model_call(lambda request, handler: handler(request.override(model=chosen))))(
        "Hello"
    )
    body = json.dumps(wire.requests[0].body)
    assert ("cache_control" in body, "prompt_cache_breakpoint" in body) == (bool(field), field == "")


@pytest.mark.parametrize("order", [1, -1])
def test_marks_go_with_langchains_own_caching_and_fallbacks(wire, storage, order):
    wire.script = [error(404, "Gone"), completion(content="Hi")]
    with closed(mempage.MemoryMiddleware("ada", **storage, embeddings=False, learn=False)) as memory:
        others = [AnthropicPromptCachingMiddleware(ttl="1h"), ModelFallbackMiddleware(client("openai", wire.url))]
        app = create_agent(client("anthropic", wire.url), middleware=[memory, *others][::order])
        assert app.invoke({"messages": HISTORY})["messages"][-1].text == "Hi"
    assert [marks_in(sent) for sent in wire.requests] == [4, 0]
    assert json.dumps(wire.requests[0].body).count('"1h"') == 4


def test_the_mark_for_a_gateway_keeps_the_users_extra_body(agent_on, wire):
    agent_on("openai", completion(HI), model=f"anthropic/{CLAUDE}", extra_body={"top_k": 5}).send("Hello")
    assert wire.requests[0].body.keys() >= {"top_k", "cache_control"}


@pytest.mark.parametrize(
    ("cache", "hours"), [(False, 1), (None, 1), ({"implicit": True}, 1), ({"implicit": {"ttl": ["5m", "24h"]}}, 24)]
)
def test_a_profile_may_say_how_long_a_repeated_start_is_kept(cache, hours):
    assert lifetime(SimpleNamespace(profile={"cache": cache}), {}) == hours * 3600


@pytest.mark.parametrize(
    ("name", "own", "minutes", "has_lapsed"),
    [
        ("claude", {}, 6, True),
        ("claude", {"cache_control": {"type": "ephemeral", "ttl": "1h"}}, 50, False),
        ("gpt by responses", {}, 25, False),
        ("gpt by responses", {}, 35, True),
        ("gpt by responses", {"prompt_cache_options": {"ttl": "12h"}}, 600, False),
    ],
)
def test_core_memory_catches_up_once_the_providers_cache_has_lapsed(make_agent, wire, name, own, minutes, has_lapsed):
    (kind, options, answer, _), now = CLIENTS[name], [datetime(2026, 3, 14, tzinfo=UTC)]
    wire.script = [answer(HI)]
    agent = make_agent(model=client(kind, wire.url, **options).bind(**own), clock=lambda: now[0], learn=False)
    agent.send("Hello")
    agent.memory.core.set("human", "Keeps bees")
    now[0] += timedelta(minutes=minutes)
    agent.send("Again")
    assert ("Keeps bees" in agent.context().system) == has_lapsed


@pytest.mark.parametrize("mode", ["send", "stream"])
@pytest.mark.parametrize(
    ("kind", "answer"),
    [
        ("anthropic", claude(HI, usage={"cache_read_input_tokens": 70, "cache_creation_input_tokens": 30})),
        ("bedrock_converse", bedrock(HI, cacheReadInputTokens=70, cacheWriteInputTokens=30)),
    ],
)
def test_the_reply_shows_cached_tokens(agent_on, kind, answer, mode):
    usage = turn(agent_on(kind, answer), "Hello", mode).usage
    assert (usage["input_tokens"], usage["input_token_details"]) == (1000, {"cache_read": 70, "cache_creation": 30})
