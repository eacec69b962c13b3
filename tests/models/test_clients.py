"""Each provider's own LangChain client, over HTTP: choosing it, its parameters, signatures and failures."""

import asyncio
import json
import traceback

import httpx
import pytest
from langchain.agents import create_agent
from langchain_core.callbacks import BaseCallbackHandler
from langchain_openai import ChatOpenAI

import mempage
from mempage import errors
from mempage.models.chat.choosing import PROVIDERS, chosen
from mempage.settings import AgentSettings
from tests.support.provider import KEY
from tests.support.turns import turn
from tests.support.wires import (
    CLAUDE,
    HI,
    SEARCH,
    Sent,
    aws_event,
    bedrock,
    claude,
    client,
    completion,
    error,
    gemini,
    ollama,
    raw,
    responses,
)

pytestmark = pytest.mark.slow

SAVE = ("core_memory_save", {"section": "human", "memory": "Likes pea"})
NEEDS_RESPONSES = error(
    400,
    "Function tools with reasoning_effort are not supported for gpt-6-luna in /v1/chat/completions.",
    param="reasoning_effort",
)
both_modes = pytest.mark.parametrize("mode", ["send", "stream"])


@both_modes
def test_a_model_that_takes_tools_only_by_responses_is_asked_there_and_stores_nothing(named, wire, mode):
    agent = named("gpt-6-luna", NEEDS_RESPONSES, responses(SEARCH), responses(HI), responses("Plain"))
    reply = turn(agent, "Hello", mode)
    assert (reply.text, reply.usage["input_token_details"]["cache_read"]) == ("Hi", 1600)
    assert [asyncio.run(agent.asend("Again")).text for _ in range(2)] == ["Plain"] * 2
    assert [(sent.path, sent.body.get("store")) for sent in wire.requests] == [
        ("/chat/completions", None),
        *[("/responses", False)] * 4,
    ]
    assert [item["type"] for item in wire.requests[2].body["input"][-2:]] == ["function_call", "function_call_output"]


ENCRYPTED = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "c2lnbmVk"}


@both_modes
def test_encrypted_reasoning_goes_back_within_its_turn_until_it_is_refused(named, wire, mode):
    searching, refusal = responses(ENCRYPTED, SEARCH), error(400, "The encrypted content could not be verified.")
    agent = named("gpt-6-luna", NEEDS_RESPONSES, searching, responses(HI), searching, refusal, responses(HI))
    assert turn(agent, "Hello", mode).text == turn(agent, "Again", mode).text == "Hi"
    assert wire.requests[1].body["include"] == ["reasoning.encrypted_content"]
    sent = [[i["encrypted_content"] for i in s.body["input"] if i["type"] == "reasoning"] for s in wire.requests[1:]]
    assert sent == [[], ["c2lnbmVk"], [], ["c2lnbmVk"], []]


@pytest.mark.parametrize("paging", [True, False])
def test_the_middlewares_tools_do_not_break_an_app_whose_model_takes_them_only_by_responses(wire, storage, paging):
    middleware = mempage.MemoryMiddleware("ada", **storage, embeddings=False, paging=paging, learn=False)
    wire.script = [NEEDS_RESPONSES, responses(SEARCH), responses("Hi")]
    app = create_agent(client("openai", wire.url, model="gpt-5.6-terra"), middleware=[middleware])
    assert app.invoke({"messages": ["Hello"]})["messages"][-1].text == "Hi"
    middleware.close()
    assert [(sent.path, sent.body.get("store")) for sent in wire.requests[1:]] == [("/v1/responses", False)] * 2


def test_bedrock_streams_the_reply(agent_on, wire):
    agent = agent_on("bedrock_converse", bedrock(("send_message", {"message": "Good morning to you, Ada"})))
    pieces = [event.text for event in agent.stream("Hello") if event.type == "text"]
    assert (len(pieces) > 1, "".join(pieces)) == (True, "Good morning to you, Ada")


def test_a_reseller_without_responses_gets_tools_with_reasoning_off(named, wire):
    agent = named("openai/gpt-6-luna", NEEDS_RESPONSES, error(404, "Not found"), completion(HI))
    assert agent.send("Hello").text == agent.send("Again").text == "Hi"
    assert [sent.body.get("reasoning_effort") for sent in wire.requests] == [None, None, "none", "none"]


@pytest.mark.parametrize(
    ("name", "path"),
    [("gpt-5.6-terra", "responses"), ("gpt-6.1-terra", "responses"), ("gpt-5.4-mini", "chat/completions")],
)
def test_openai_itself_is_asked_in_the_right_place_at_once(make_agent, name, path):
    seen = []

    def serve(request):
        seen.append(sent := Sent(request.url.path, request.headers, json.loads(request.content)))
        return httpx.Response(200, json=(responses if path == "responses" else completion)(HI)(sent)[1])

    in_process = httpx.Client(transport=httpx.MockTransport(serve))
    model = ChatOpenAI(model=name, api_key=KEY, http_client=in_process, max_tokens=900)
    assert make_agent(model=model).send("Hello").text == "Hi"
    assert [sent.path for sent in seen] == [f"/v1/{path}"]
    assert seen[0].body["max_output_tokens" if path == "responses" else "max_completion_tokens"] == 900


def test_the_reply_limit_goes_by_the_name_that_mistral_and_deepseek_know_until_that_is_refused(named, wire):
    renamed = error(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
    named("m", renamed, completion(HI), reply_tokens=700).send("Hello")
    assert [{k: v for k, v in sent.body.items() if "max_" in k} for sent in wire.requests] == [
        {"max_tokens": 700},
        {"max_completion_tokens": 700},
    ]


@pytest.mark.parametrize(
    "complaint",
    ["parameter.enable_thinking must be set to false for non-streaming calls", "This model only support stream mode"],
)
def test_a_model_that_only_streams_is_streamed(named, wire, complaint):
    agent = named("qwen3", lambda sent: (completion(HI) if sent.body["stream"] else error(400, complaint))(sent))
    assert (agent.send("Hello").text, agent.send("Again").text, len(wire.requests)) == ("Hi", "Hi", 3)


@pytest.mark.parametrize(
    ("given", "answer", "name"),
    [
        (f"anthropic:{CLAUDE}", claude(HI), CLAUDE),
        ("google_genai:gemini-3-flash", gemini(HI), "gemini-3-flash"),
        ("openrouter:qwen/qwen3:free", completion(HI), "qwen/qwen3:free"),
        ("ollama:qwen3:8b", ollama("Hi"), "qwen3:8b"),
        ("openai:m", completion(HI), "m"),
        ("qwen3:8b", completion(HI), "qwen3:8b"),
        ("deepseek:7b", completion(HI), "deepseek:7b"),
    ],
)
def test_a_provider_string_chooses_the_client_and_any_other_name_stays_whole(named, wire, given, answer, name):
    assert named(given, answer, reply_tokens=700).send("Hello").text == "Hi"
    sent = wire.requests[0]
    assert sent.body.get("model") == name or f"/{name}:" in sent.path
    assert ": 700" in json.dumps(sent.body)


def test_every_provider_of_langchain_is_known():
    from langchain.chat_models.base import _BUILTIN_PROVIDERS

    assert sorted(PROVIDERS) == sorted(_BUILTIN_PROVIDERS)


def test_a_provider_whose_package_is_missing_is_named(make_agent):
    with pytest.raises(errors.ConfigError, match="pip install langchain-upstage"):
        make_agent(model="upstage:solar")


def test_a_key_goes_to_no_provider_but_the_main_models(named, wire, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", wire.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "its-own-key")
    agent = named("m", completion(HI), claude("Done"), consolidation_model=f"anthropic:{CLAUDE}")
    agent.send("Hello")
    agent.consolidate()
    assert "its-own-key" in str(wire.requests[-1].headers)
    assert KEY not in str(wire.requests[-1].headers)


def test_a_fallback_answers_at_once_and_a_configured_model_keeps_its_settings(make_agent, wire):
    class Tags(BaseCallbackHandler):
        def on_chat_model_start(self, *_, tags, **__):
            seen.extend(tags)

    seen, wire.script = [], [error(503, "Down"), claude(HI), completion(HI)]
    first = client("openai", wire.url).bind(seed=7).with_config(tags=["mine"], callbacks=[Tags()])
    agent = make_agent(model=first.with_fallbacks([client("anthropic", wire.url)]))
    assert turn(agent, "Hello", "stream").text == agent.send("Again").text == "Hi"
    assert [(sent.body.get("seed"), "cache_control" in sent.body) for sent in wire.requests] == [
        (7, False),
        (None, True),
        (7, False),
    ]
    assert seen.count("mine") == 2


@pytest.mark.parametrize(("handled", "requests"), [((Exception,), 5), ((KeyError,), 1)])
def test_only_a_failure_that_may_pass_is_tried_again_and_the_first_models_is_raised(
    make_agent, wire, handled, requests
):
    wire.script = [error(401, "Bad key"), error(503, "Down")]
    model = client("openai", wire.url).with_fallbacks([client("openai", wire.url)], exceptions_to_handle=handled)
    with pytest.raises(errors.AuthenticationError):
        make_agent(model=model).send("Hello")
    assert len(wire.requests) == requests


def test_a_model_with_its_own_tools_or_retries_is_refused_with_the_way_out(make_agent, wire):
    model = client("openai", wire.url)
    for wrapped in (model.with_retry(), model.with_fallbacks([model.bind(tools=[])])):
        with pytest.raises(errors.ConfigError, match="tools, max_retries"):
            make_agent(model=wrapped)


@pytest.mark.parametrize(("own", "window"), [(None, 32_000), (8192, 8192)])
def test_ollama_is_told_the_window(agent_on, wire, own, window):
    agent = agent_on("ollama", ollama("Hi"), num_ctx=own)
    agent.send("Hello")
    assert wire.requests[0].body["options"]["num_ctx"] == agent.context().window == window


def test_the_middleware_gives_ollama_its_window(wire, storage):
    middleware = mempage.MemoryMiddleware("ada", **storage, embeddings=False, context_window=9000, learn=False)
    wire.script = [ollama("Hi")]
    create_agent(client("ollama", wire.url), middleware=[middleware]).invoke({"messages": ["Hello"]})
    middleware.close()
    assert wire.requests[0].body["options"]["num_ctx"] == 9000


LONG_ID = "tool_conversation_search_0123456789abcdefghij"
OF_GEMINI = [
    {"type": "reasoning.encrypted", "data": "c2lnbmVk", "id": LONG_ID, "format": "google-gemini-v1", "index": 0}
]
OF_CLAUDE = [{"type": "reasoning.text", "text": "Deep.", "signature": "c2lnbmVk", "format": "anthropic-claude-v1"}]
THINKING = {"type": "thinking", "thinking": "Deep.", "signature": "c2lnbmVk"}
REASONING = {"reasoningContent": {"reasoningText": {"text": "Deep.", "signature": "c2lnbmVk"}}}


@both_modes
@pytest.mark.parametrize(
    ("kind", "signed", "others", "outlasts_an_edit"),
    [
        ("google_genai", gemini(SEARCH), gemini, True),
        ("openai", completion(SEARCH, call_id=LONG_ID, reasoning_details=OF_GEMINI), completion, True),
        ("openrouter", completion(SEARCH, call_id=LONG_ID, reasoning_details=OF_GEMINI), completion, True),
        ("openai", completion(SEARCH, reasoning_details=OF_CLAUDE), completion, False),
        ("anthropic", claude(THINKING, SEARCH), claude, False),
        ("bedrock_converse", bedrock(REASONING, SEARCH), bedrock, False),
    ],
)
def test_signatures_go_back(agent_on, wire, kind, signed, others, outlasts_an_edit, mode):
    assert turn(agent_on(kind, signed, others(SAVE), others(HI)), "Hello", mode).text == "Hi"
    bodies = [json.dumps(sent.body) for sent in wire.requests]
    assert ["c2lnbmVk" in body for body in bodies] == [False, True, outlasts_an_edit]
    assert "skip_thought" not in bodies[1]
    assert LONG_ID not in bodies[1]


OTHER_SEARCH = ("archival_memory_search", {"query": "tea"})


def kinds_of_last_step(body):
    if "input" in body:
        return [item.get("phase", item["type"]) for item in body["input"] if item.get("role") in (None, "assistant")][
            :-2
        ]
    step = next(message for message in body["messages"] if message["role"] == "assistant")
    return [block.get("type") or next(iter(block)) for block in step["content"]]


@both_modes
@pytest.mark.parametrize(
    ("kind", "answer", "thought", "order"),
    [
        ("anthropic", claude, THINKING, "thinking text tool_use thinking tool_use"),
        ("bedrock_converse", bedrock, REASONING, "reasoningContent text toolUse reasoningContent toolUse"),
        ("openai", responses, ENCRYPTED, "reasoning commentary function_call reasoning function_call"),
    ],
)
def test_thinking_between_calls_goes_back_in_its_order(agent_on, wire, kind, answer, thought, order, mode):
    options = {"use_responses_api": True} if kind == "openai" else {}
    agent = agent_on(kind, answer(thought, "Looking.", SEARCH, thought, OTHER_SEARCH), answer(HI), **options)
    assert turn(agent, "Hello", mode).text == "Hi"
    assert kinds_of_last_step(wire.requests[1].body) == order.split()


def test_thinking_between_calls_that_were_merged_does_not_go_back(agent_on, wire):
    agent_on("anthropic", claude(THINKING, HI, HI, THINKING, SEARCH), claude(HI)).send("Hello")
    assert kinds_of_last_step(wire.requests[1].body) == ["tool_use", "tool_use"]


@pytest.mark.parametrize("paging", [True, False])
def test_an_apps_answers_go_back_with_their_phase(wire, storage, paging):
    middleware = mempage.MemoryMiddleware("ada", **storage, embeddings=False, paging=paging, learn=False)
    wire.script = [responses("Looking.", SEARCH), responses("Hi")]
    app = create_agent(client("openai", wire.url, use_responses_api=True), middleware=[middleware])
    config = {"configurable": {"thread_id": "t"}}
    app.invoke({"messages": [*app.invoke({"messages": ["Hello"]}, config)["messages"], "Again"]}, config)
    middleware.close()
    said = [item for item in wire.requests[-1].body["input"] if item.get("role") == "assistant"]
    assert [item.get("phase") for item in said] == ["commentary", "final_answer"]


@both_modes
@pytest.mark.parametrize(
    ("kind", "refusal", "words"),
    [
        ("anthropic", claude(stop="refusal", stop_details={"type": "refusal", "explanation": None}), "refused"),
        ("anthropic", claude("Well", SAVE, stop="refusal", stop_details={"explanation": "Policy"}), "Policy"),
        ("openai", completion(refusal="I cannot help"), "I cannot help"),
        ("openai", completion(SAVE, finish="content_filter"), "content_filter"),
        ("openai", completion(content="部分", finish="sensitive"), "sensitive"),
        ("responses", responses({"type": "refusal", "refusal": "I cannot help"}), "I cannot help"),
        ("responses", responses(SAVE, incomplete="content_filter"), "refused"),
        ("google_genai", gemini(finish="PROHIBITED_CONTENT"), "PROHIBITED_CONTENT"),
        ("google_genai", gemini(finish="SPII"), "SPII"),
        ("google_genai", gemini(blocked="SAFETY"), "SAFETY"),
        ("bedrock_converse", bedrock("Not here", stop="guardrail_intervened"), "Not here"),
        ("bedrock_converse", bedrock(stop="content_filtered"), "content_filtered"),
        ("openai", error(400, "系统检测到输入或生成内容可能包含不安全或敏感内容", code="1301"), "敏感"),
        ("openai", error(400, "Rejected because it was considered high risk", type="content_filter"), "high risk"),
        ("openai", error(403, 'This model requires moderation. Your input was flagged for "hate"'), "flagged"),
        ("openrouter", error(403, "Request blocked: prompt injection patterns detected", code=403), "blocked"),
    ],
)
def test_a_refusal_costs_one_request_runs_nothing_and_does_not_block_the_thread(
    agent_on, wire, kind, refusal, words, mode
):
    fine = {"anthropic": claude, "responses": responses, "google_genai": gemini, "bedrock_converse": bedrock}
    options = {"use_responses_api": True} if kind == "responses" else {}
    agent = agent_on("openai" if options else kind, refusal, fine.get(kind, completion)(HI), **options)
    with pytest.raises(errors.ProviderError, match=words):
        turn(agent, "Something rude", mode)
    assert turn(agent, "Hello", mode).text == "Hi"
    assert ["Something rude" in json.dumps(sent.body) for sent in wire.requests] == [True, False]
    assert agent.memory.core["human"].value == ""


@both_modes
@pytest.mark.parametrize(
    ("kind", "script", "options"),
    [
        ("anthropic", [claude(SAVE, stop="max_tokens"), claude(HI)], {}),
        ("bedrock_converse", [bedrock(SAVE, stop="max_tokens"), bedrock(HI)], {}),
        ("google_genai", [gemini(SAVE, finish="MAX_TOKENS"), gemini(HI)], {}),
        ("openai", [responses(SAVE, incomplete="max_output_tokens"), responses(HI)], {"use_responses_api": True}),
    ],
)
def test_a_call_that_was_cut_off_never_runs(agent_on, kind, script, options, mode):
    agent = agent_on(kind, *script, **options)
    assert (turn(agent, "Hello", mode).text, agent.memory.core["human"].value) == ("Hi", "")


@both_modes
@pytest.mark.parametrize(
    ("kind", "answer", "options"),
    [
        ("openai", completion(finish="length"), {}),
        ("openai", completion(content="<think>On and on", finish="length"), {}),
        ("openai", responses(incomplete="max_output_tokens"), {"use_responses_api": True}),
        ("anthropic", claude(THINKING, stop="max_tokens"), {}),
    ],
)
def test_reasoning_that_eats_the_reply_budget_is_named(agent_on, wire, kind, answer, options, mode):
    with pytest.raises(errors.ProviderError, match=r"on reasoning.*reply_tokens"):
        turn(agent_on(kind, answer, **options), "Hello", mode)
    assert len(wire.requests) == 1


def overloaded_in_the_stream(sent):
    events = claude("Half a")(sent)[1][:3]
    return 200, [*events, {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}]


def upstream_failure(sent):
    body = {"error": {"code": 502, "message": "Provider returned error"}}
    frame = {"id": "gen-1", "created": 1, "model": "m", "object": "chat.completion.chunk", "choices": []}
    return 200, [frame | body] if sent.body.get("stream") else body


THROTTLED = raw(429, {"__type": "ThrottlingException", "message": "Too many tokens, please wait before trying again."})
THROTTLED_IN_THE_STREAM = raw(200, aws_event("throttlingException", {"message": "Too many tokens"}, "exception"))
FAILED_CALL = error(400, "Failed to call a function", code="tool_use_failed", failed_generation="prompt is too long")


@pytest.mark.parametrize(
    ("kind", "failure", "mode", "raised", "requests"),
    [
        ("anthropic", error(529, "Overloaded", type="overloaded_error"), "send", errors.UnavailableError, 3),
        ("anthropic", overloaded_in_the_stream, "stream", errors.UnavailableError, 2),
        ("openai", upstream_failure, "send", errors.UnavailableError, 2),
        ("openai", upstream_failure, "stream", errors.UnavailableError, 2),
        ("openai", completion(finish="error"), "send", errors.UnavailableError, 2),
        ("openai", FAILED_CALL, "send", errors.ProviderError, 2),
        ("openrouter", upstream_failure, "send", errors.UnavailableError, 2),
        ("openrouter", upstream_failure, "stream", errors.UnavailableError, 2),
        ("openrouter", error(503, "Busy", code=503), "send", errors.UnavailableError, 2),
        ("google_genai", error(503, "Busy", code=503), "send", errors.UnavailableError, 2),
        ("bedrock_converse", THROTTLED, "send", errors.RateLimitError, 2),
        ("bedrock_converse", THROTTLED_IN_THE_STREAM, "stream", errors.RateLimitError, 2),
    ],
)
def test_a_passing_error_is_tried_again_by_the_client_or_by_mempage_but_not_by_both(
    make_agent, wire, kind, failure, mode, raised, requests
):
    wire.script = [failure]
    model = client(kind, wire.url, **{"max_retries": 1} if kind == "bedrock_converse" else {})
    with pytest.raises(raised):
        turn(make_agent(model=model, max_retries=1), "Hello", mode)
    assert len(wire.requests) == requests


@pytest.mark.parametrize(
    ("kind", "status", "variable"),
    [
        ("anthropic", 401, "ANTHROPIC_API_KEY"),
        ("openrouter", 401, "OPENROUTER_API_KEY"),
        ("google_genai", 400, "GOOGLE_API_KEY"),
        ("bedrock_converse", 403, "AWS_ACCESS_KEY_ID"),
    ],
)
def test_a_wrong_key_names_its_own_variable(agent_on, kind, status, variable):
    with pytest.raises(errors.AuthenticationError, match=variable) as raised:
        agent_on(kind, error(status, f"API key not valid: {KEY}", code=status)).send("Hello")
    assert KEY not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize(
    ("first", "options", "sent"),
    [
        (completion(HI), {}, [0, 0]),
        (completion(content="<think>\n</think>Hi"), {}, [0, 0]),
        (completion(HI, reasoning_content="Hmm"), {}, [0, None]),
        (error(400, "Unsupported value: 'temperature' does not support 0"), {}, [0, None, None]),
        (completion(HI, reasoning_content="Hmm"), {"temperature": 0.6}, [0.6, 0.6]),
    ],
)
def test_a_local_model_answers_at_temperature_0_unless_that_does_not_suit_it(named, wire, first, options, sent):
    agent = named("m", first, completion(HI), **options)
    assert [agent.send("Hello").text for _ in range(2)] == ["Hi", "Hi"]
    assert [request.body.get("temperature") for request in wire.requests] == sent


@pytest.mark.parametrize(
    ("name", "url", "is_local"),
    [
        ("m", "http://localhost:8080/v1", True),
        ("m", "http://me:secret@[::1]/v1", True),
        ("ollama:qwen3:8b", "http://gpu.example:11434", True),
        ("m", "https://localhost.example/v1", False),
        ("m", "https://api.example/127.0.0.1/v1", False),
    ],
)
def test_a_hosted_model_is_not_taken_for_a_local_one(name, url, is_local):
    (model,) = chosen(name, AgentSettings.resolve({"model": name, "base_url": url}))
    assert model.is_local == is_local
