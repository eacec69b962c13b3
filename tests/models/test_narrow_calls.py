"""The calls of learning: short, steady and held to a schema, in the form that each provider takes."""

import json
import multiprocessing
import os
import re

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langchain_openai import AzureChatOpenAI, ChatOpenAI

from benchmarks.caches import ClaudeCache, GptCache
from mempage.models.chat import ChatModel
from mempage.runtime import flow
from mempage.settings import AgentSettings
from tests.support.provider import KEY
from tests.support.wires import bedrock, claude, client, completion, error, gemini, ollama, responses


def facts(items):
    properties = {"facts": {"type": "array", **items}}
    return {"title": "facts", "type": "object", "properties": properties, "required": ["facts"]} | {
        "additionalProperties": False
    }


BOUNDED = facts({"maxItems": 3, "items": {"type": "string", "maxLength": 90, "description": "A fact."}})
IN_WORDS = facts({"description": "(maxItems 3)", "items": {"type": "string", "description": "A fact. (maxLength 90)"}})
EMPTY = completion(content="{}")


def ask(model, times=1, schema=BOUNDED, start=(), config=None):
    model = ChatModel(model, AgentSettings.resolve({}))
    asked = ([*start, HumanMessage(f"Hello {number}")] for number in range(times))
    return [flow.run(model.ask(messages, (), config or {}, schema=schema)).message.text for messages in asked]


def in_response_format(body):
    return body["response_format"]["json_schema"]["schema"]


@pytest.mark.parametrize(
    ("kind", "answer", "schema_in", "form"),
    [
        ("anthropic", claude("{}"), lambda body: body["output_config"]["format"]["schema"], IN_WORDS),
        (
            "bedrock_converse",
            bedrock("{}"),
            lambda body: json.loads(body["outputConfig"]["textFormat"]["structure"]["jsonSchema"]["schema"]),
            IN_WORDS,
        ),
        ("google_genai", gemini("{}"), lambda body: body["generationConfig"]["responseJsonSchema"], IN_WORDS),
        ("openrouter", EMPTY, in_response_format, IN_WORDS),
        ("azure", EMPTY, in_response_format, IN_WORDS),
        ("ollama", ollama("{}"), lambda body: body["format"], BOUNDED),
        ("openai", EMPTY, in_response_format, BOUNDED),
        ("responses", responses("{}"), lambda body: body["text"]["format"]["schema"], BOUNDED),
    ],
)
def test_the_schema_reaches_the_provider_and_the_traces(wire, kind, answer, schema_in, form):
    class Trace(BaseCallbackHandler):
        def on_chat_model_start(self, *_, options, **__):
            seen.append(options["ls_structured_output_format"]["schema"])

        def on_llm_end(self, result, **_):
            seen.append(result.generations[0][0].text)

    seen, wire.script = [], [answer]
    if kind == "azure":
        model = AzureChatOpenAI(azure_endpoint=wire.url, api_key=KEY, api_version="2026-01-01", azure_deployment="mine")
    else:
        model = client("openai", wire.url, use_responses_api=True) if kind == "responses" else client(kind, wire.url)
    assert ask(model, config={"callbacks": [Trace()]}) == ["{}"]
    assert [schema_in(sent.body) for sent in wire.requests] == [form]
    assert seen == [form, "{}"]


def test_a_server_that_refuses_bounds_still_gets_the_schema(wire):
    wire.script = [error(400, "Invalid schema for response_format 'facts': 'maxLength' is not permitted."), EMPTY]
    ask(client("openai", wire.url), times=2)
    assert [in_response_format(sent.body) for sent in wire.requests] == [BOUNDED, IN_WORDS, IN_WORDS]


@pytest.mark.parametrize(("kind", "answer"), [("anthropic", claude("{}")), ("bedrock_converse", bedrock("{}"))])
def test_a_model_that_takes_no_schema_is_asked_without(wire, kind, answer):
    wire.script = [error(400, "This model does not support output format."), answer]
    assert ask(client(kind, wire.url), times=2) == ["{}", "{}"]
    assert ["facts" in json.dumps(sent.body) for sent in wire.requests] == [True, False, False]


THINKING = {"thinking": {"type": "enabled", "budget_tokens": 20_000}}


@pytest.mark.parametrize(
    ("kind", "answer", "options", "bound"),
    [
        ("bedrock_converse", bedrock("{}"), {"additional_model_request_fields": THINKING}, {}),
        ("bedrock_converse", bedrock("{}"), {}, {"additional_model_request_fields": THINKING}),
        ("google_genai", gemini("{}"), {"model": "gemini-2.5-pro", "thinking_budget": 20_000}, {}),
        ("openrouter", EMPTY, {"reasoning": {"max_tokens": 20_000}}, {}),
        ("openai", EMPTY, {"extra_body": THINKING}, {}),
    ],
)
def test_beside_a_thinking_budget_the_call_has_the_limit_and_temperature_of_a_chat(wire, kind, answer, options, bound):
    wire.script = [answer]
    model = client(kind, wire.url, **options).bind(**bound)
    model.invoke("Hello")
    ask(model)
    fields = ("maxTokens", "maxOutputTokens", "max_tokens", "max_completion_tokens", "temperature")
    configs = (
        sent.body.get("inferenceConfig") or sent.body.get("generationConfig", sent.body) for sent in wire.requests
    )
    chat, narrow = ([config.get(field) for field in fields] for config in configs)
    assert narrow == chat


def test_the_learners_own_request_suits_claude_with_a_thinking_budget(make_agent, wire):
    wire.script = [bedrock("Noted."), bedrock('{"facts": []}')]
    agent = make_agent(model=client("bedrock_converse", wire.url, additional_model_request_fields=THINKING), learn=True)
    agent.send("I keep bees.")
    agent.learn()
    _, learning = (sent.body for sent in wire.requests)
    schema = learning["outputConfig"]["textFormat"]["structure"]["jsonSchema"]["schema"]
    assert not re.search(r'"(?:max|min)\w+":|"oneOf"', schema)
    assert not learning.get("inferenceConfig")


def test_the_call_is_short_and_steady_unless_the_user_says_otherwise(wire):
    wire.script = [EMPTY, EMPTY, responses("{}"), ollama("{}")]
    ask(client("openai", wire.url))
    ask(client("openai", wire.url, temperature=0.5, max_tokens=300))
    ask(client("openai", wire.url, model="gpt-6-luna", use_responses_api=True))
    ask(client("ollama", wire.url))
    plain, own, reasoner, local = (sent.body for sent in wire.requests)
    assert [(body["temperature"], body["max_tokens"]) for body in (plain, own)] == [(0, 4096), (0.5, 300)]
    assert (reasoner.get("temperature"), reasoner["max_output_tokens"]) == (None, 16_384)
    assert (local["options"]["temperature"], local["options"]["num_predict"]) == (0, 4096)


@pytest.mark.parametrize(
    ("first", "field", "then"),
    [
        (error(400, "This response_format type is unavailable now"), "response_format", None),
        (error(422, "Invalid request"), "response_format", None),
        (error(400, "Unsupported value: 'temperature' does not support 0"), "temperature", None),
        (error(400, "`max_tokens` must be greater than `thinking.budget_tokens`."), "max_tokens", None),
        (completion(finish="length", reasoning_content="Hmm"), "max_tokens", 16_384),
    ],
)
def test_the_call_adapts_once_to_what_the_endpoint_cannot_do(wire, first, field, then):
    wire.script = [first, EMPTY]
    assert ask(client("openai", wire.url), times=2, schema=IN_WORDS) == ["{}", "{}"]
    assert [sent.body.get(field) for sent in wire.requests[1:]] == [then, then]


@pytest.mark.parametrize(
    ("kind", "options", "answer", "rule"),
    [("anthropic", {}, claude("{}"), ClaudeCache), ("openai", {"model": "gpt-5.6"}, EMPTY, GptCache)],
)
def test_instructions_and_examples_are_cached_and_the_question_is_not(wire, kind, options, answer, rule):
    wire.script, cache = [answer], rule()
    start = [SystemMessage("Find facts. " * 200), HumanMessage("An example. " * 200), AIMessage("{}")]
    ask(client(kind, wire.url, **options), times=2, start=start)
    second = [cache.bill(sent.body) for sent in wire.requests][1]
    assert second["read"] > 1200
    assert second["cost"] == pytest.approx(second["prompt"] - 0.9 * second["read"])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_worker_opens_its_own_connection(provider):
    provider.personality.check = lambda body: 0
    model = ChatOpenAI(**provider.options)
    ask(model, times=2)
    assert len(provider.connections) == 1
    worker = multiprocessing.get_context("fork").Process(target=ask, args=(model, 2), daemon=True)
    worker.start()
    worker.join(30)
    assert (worker.exitcode, len(provider.connections)) == (0, 2)
