"""Each provider's way to say that a prompt is too long, and how much of the window the estimate leaves unused."""

import json
import uuid
from random import Random

import pytest

from mempage import errors
from tests.support.provider import OpenAI, Provider, Raw, Refusal

FILLER = "We walked along the river and talked about nothing much, until the light began to fade. "
WINDOW = 5000

# The status, the wording with the limit L and the size U, and other fields of the error.
WORDINGS = [
    (400, "Trying to keep the first {U} tokens. The model is loaded with context length of only {L} tokens", {}),
    (400, "The number of tokens to keep from the initial prompt is greater than the context length", {}),
    (500, "Cannot truncate prompt with n_keep ({U}) >= n_ctx ({L})", {}),
    (413, "Request too large for model `m` (TPM): Limit {L}, Requested {U}", {"code": "rate_limit_exceeded"}),
    (400, "Please reduce the length of the messages or completion.", {}),
    (429, "Request too large for m (TPM): Limit {L}, Requested {U}. The input or output tokens must be reduced", {}),
    (400, "Your request exceeded model token limit: {L} (requested: {U})", {}),
    (400, "Input token length too long", {}),
    (400, "This model's maximum prompt length is {L} but the request contains {U} tokens.", {}),
    (400, "invalid params, context window exceeds limit (2013)", {}),
    (400, "Prompt exceeds max length", {"code": "1261"}),
    (400, "Prompt 超长", {"code": "1261"}),
    (400, "The input ({U} tokens) is longer than the model's context length ({L} tokens).", {}),
    (400, "Input length ({U} tokens) exceeds the maximum allowed length ({L} tokens).", {}),
    (400, "prompt too long; exceeded max context length by 1234 tokens", {}),
]


def refusing(provider, status, wording, fields):
    def overflow(used, _):
        raise Refusal(status, wording.format(L=WINDOW, U=used), fields)

    provider.personality.window, provider.personality.overflow = WINDOW, overflow


@pytest.mark.parametrize(("status", "wording", "fields"), WORDINGS)
def test_every_known_overflow_recovers(make_agent, provider, caplog, status, wording, fields):
    refusing(provider, status, wording, fields)
    agent = make_agent(**provider.options, embeddings=False)
    assert agent.send(FILLER * 300).text == "Noted."
    assert provider.refused
    assert (agent.context().window == WINDOW) == ("{L}" in wording)
    assert "took a shorter one" not in caplog.text


def test_an_overflow_that_comes_with_status_200_recovers(make_agent, provider):
    provider.personality.window, provider.script = 32_000, [Raw({}, "model_context_window_exceeded")]
    assert make_agent(**provider.options).send(FILLER * 400).text == "Noted."
    assert len(provider.requests[-1].text) < len(provider.requests[0].text)


def test_a_limit_that_passes_is_no_overflow(make_agent, provider):
    wait = "Rate limit reached for m (TPM): Limit 6000, Used 5000, Requested 2000"
    provider.script = [Refusal(429, wait, headers={"Retry-After": "0"})]
    agent = make_agent(**provider.options)
    assert (agent.send("Hello").text, agent.context().window) == ("Noted.", 32_000)


@pytest.mark.parametrize("status", [400, 413])
def test_an_unknown_wording_on_the_largest_prompt_so_far_is_tried_smaller(make_agent, provider, caplog, status):
    refusing(provider, status, "Anfrage abgelehnt", {})
    agent = make_agent(**provider.options, embeddings=False)
    assert {agent.send(f"Day {day}. {FILLER * 25}").text for day in range(14)} == {"Noted."}
    assert len(provider.refused) == caplog.text.count("took a shorter one") == 1


def test_a_refusal_that_is_not_about_size_costs_one_more_request_at_most_and_leaves_the_window(make_agent, provider):
    provider.personality.window = 32_000
    agent = make_agent(**provider.options, embeddings=False)
    for thread, message, requests in [("new", "Hi", 1), ("long", FILLER * 300, 2)]:
        provider.policy, provider.requests = Refusal(400, "Unknown parameter"), []
        with pytest.raises(errors.ProviderError, match="Unknown parameter") as raised:
            agent.send(message, thread)
        assert (len(provider.requests), agent.context().window) == (requests, 32_000)
        assert not isinstance(raised.value, errors.ContextWindowError)

    provider.script, provider.requests = ["Fine"], []
    agent.send(FILLER * 400, "longer")
    with pytest.raises(errors.ProviderError):
        agent.send(FILLER * 150, "shorter")
    assert len(provider.requests) == 2


def test_reported_usage_gives_prose_the_room_that_the_estimate_wasted_and_denser_text_still_fits(make_agent, closing):
    # Today's large vocabularies need about this share of the test server's count.
    provider = closing(Provider(type("Roomy", (OpenAI,), {"density": 0.85})(window=16_000)))
    agent = make_agent(**provider.options, context_window=16_000, embeddings=False)
    wasted = []
    while not provider.summary_requests:
        reported = agent.send(FILLER * 25).usage["input_tokens"]
        context = agent.context()
        wasted.append(context.total - context.tokens["reply"] - reported)
    assert 0 < max(wasted[:-1]) < 0.1 * 16_000

    random, provider.personality.density = Random(1), 1
    for _ in range(4):
        agent.send(FILLER * 120)
        agent.send(json.dumps([str(uuid.UUID(int=random.getrandbits(128))) for _ in range(110)]))
        agent.send("我们沿着河边散步，聊了很久。" * 200)
    assert provider.refused == []
