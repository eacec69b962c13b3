"""The habits of real providers, as documented or observed, one class each."""

import json
from itertools import pairwise

from tests.support.provider import OpenAI, Refusal, calls_of


class TerseOpenAI(OpenAI):
    """Newer models name neither their limit nor the size of the request."""

    def overflow(self, used, body):
        raise Refusal(400, "Your input exceeds the context window of this model.", {"code": "context_length_exceeded"})


class Vllm(OpenAI):
    def overflow(self, used, body):
        reply = body.get("max_tokens", 0)
        raise Refusal(
            400,
            f"This model's maximum context length is {self.window} tokens. However, you requested {used + reply} "
            f"tokens ({used} in the messages, {reply} in the completion).",
        )


class LlamaCpp(OpenAI):
    """Counts with a small vocabulary, and passes on calls that it could not parse as text."""

    density = 1.35

    def overflow(self, used, body):
        fields = {"type": "exceed_context_size_error", "n_prompt_tokens": used, "n_ctx": self.window}
        raise Refusal(400, "the request exceeds the available context size, try increasing it", fields)

    def dress(self, message):
        written = [
            '<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>'.format(**c["function"])
            for c in calls_of(message)
        ]
        return {"role": "assistant", "content": "".join(written)} if written else message


class Anthropic(OpenAI):
    def overflow(self, used, body):
        raise Refusal(400, f"prompt is too long: {used} tokens > {self.window} maximum")


class Ollama(OpenAI):
    """Truncates in silence, and gives every call the same id."""

    truncated = 0

    def overflow(self, used, body):
        self.truncated += 1
        return self.window

    def call_id(self):
        return "call_0"


class DeepSeek(OpenAI):
    """In thinking mode it wants its reasoning back with each call."""

    def check(self, body):
        if any(calls_of(message) and "reasoning_content" not in message for message in body["messages"]):
            raise Refusal(400, "Missing `reasoning_content` field in the assistant message")
        return super().check(body)

    def dress(self, message):
        return {**message, "reasoning_content": "Let me think about that."}


class ReasonsButRefuses(DeepSeek):
    def check(self, body):
        if any("reasoning_content" in message for message in body["messages"]):
            raise Refusal(400, "property 'reasoning_content' is unsupported")
        return OpenAI.check(self, body)


class Gemini(OpenAI):
    """Signs the first call of a step, gives calls no id, and numbers none in a stream."""

    def check(self, body):
        for message in body["messages"]:
            if calls_of(message) and "thought_signature" not in json.dumps(calls_of(message)[0].get("extra_content")):
                raise Refusal(400, "Function call is missing a thought_signature in functionCall parts.")
        return super().check(body)

    def call_id(self):
        return ""

    def dress(self, message):
        for first in calls_of(message)[:1]:
            first["extra_content"] = {"google": {"thought_signature": "c2lnbmVk"}}
        return message

    def number(self, index):
        return {}


class Qwen(OpenAI):
    """Thinks in tags, inside the content."""

    def dress(self, message):
        return {**message, "content": f"<think>\nPrivate musing.\n</think>\n\n{message['content'] or ''}"}


class Mistral(OpenAI):
    """Wants the assistant between a tool and the user, and refuses `stream_options`."""

    def check(self, body):
        if "stream_options" in body:
            raise Refusal(422, "Extra inputs are not permitted: stream_options")
        if any((a["role"], b["role"]) == ("tool", "user") for a, b in pairwise(body["messages"])):
            raise Refusal(400, "Unexpected role 'user' after role 'tool'")
        return super().check(body)


class PlainSpeaker(OpenAI):
    """Ignores `send_message` and answers in prose. Reports no usage."""

    reports_usage = False

    def dress(self, message):
        if [c["function"]["name"] for c in calls_of(message)] == ["send_message"]:
            return {
                "role": "assistant",
                "content": json.loads(calls_of(message)[0]["function"]["arguments"])["message"],
            }
        return message


ALL = [
    OpenAI,
    TerseOpenAI,
    Vllm,
    LlamaCpp,
    Anthropic,
    Ollama,
    DeepSeek,
    ReasonsButRefuses,
    Gemini,
    Qwen,
    Mistral,
    PlainSpeaker,
]
