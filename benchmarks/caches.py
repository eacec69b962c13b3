"""Stand-ins for providers' prompt caches, each by its published rule. They read a request's body as it is sent.

A token is four characters here, and a price is a multiple of that of a plain input token.
"""

import json
from collections import Counter
from typing import NamedTuple

READ, WRITE, OUTPUT = 0.1, 1.25, 5
MIN_TOKENS = 1024
_MARKS = {"cache_control", "prompt_cache_breakpoint"}
_BILLED = ("name", "text", "content", "output", "input", "arguments", "tool_calls", "function", "toolUse", "toolResult")


class Prefix(NamedTuple):
    """A prompt up to the end of one of its blocks."""

    key: int
    tokens: float
    is_marked: bool = False
    ends_input: bool = False
    """It ends a message that is not the assistant's."""


def _words(part):
    if isinstance(part, list):
        return "".join(map(_words, part))
    if isinstance(part, dict):
        return "".join(json.dumps(part[f]) if f == "input" else _words(part[f]) for f in _BILLED if part.get(f))
    return part or ""


def prefixes_of(body, by_paragraph):
    """For Responses, Chat Completions, Anthropic's Messages and Bedrock's Converse."""
    tools = [
        tool for tool in body.get("tools") or body.get("toolConfig", {}).get("tools", ()) if "cachePoint" not in tool
    ]
    answer_format = body.get("response_format") or body.get("output_config") or body.get("text")
    head = json.dumps([answer_format, [{k: v for k, v in tool.items() if k not in _MARKS} for tool in tools]])
    prefixes = [Prefix(hash(head), len(head) / 4)]
    system = [{"role": "system", "content": body["system"]}] if body.get("system") else []
    for message in system + (body.get("input") or body["messages"]):
        role, content = message.get("role") or message["type"], message.get("content", message.get("output"))
        for block in content if isinstance(content, list) else [message]:
            if "cachePoint" in block:
                prefixes[-1] = prefixes[-1]._replace(is_marked=True)
                continue
            for words in _words(block).split("\n\n") if by_paragraph else [_words(block)]:
                key, tokens = hash((prefixes[-1].key, role, words)), prefixes[-1].tokens + len(words) / 4 + 0.5
                prefixes.append(Prefix(key, tokens, bool(block.keys() & _MARKS)))
        prefixes[-1] = prefixes[-1]._replace(ends_input=role not in ("assistant", "function_call"))
    return prefixes


class Cache:
    """Any repeated start is read, and a write costs nothing extra: Gemini, DeepSeek, GPT up to 5.5, local servers."""

    seconds, write_price, needs_marks = 3600, 1.0, False

    def __init__(self):
        self._used = {}

    def places(self, prefixes, body):
        """Those at which the provider looks for an entry, and those at which it writes one."""
        return prefixes, prefixes

    def bill(self, body, now=0):
        prefixes = prefixes_of(body, by_paragraph=not self.needs_marks)
        sought, written = ([p for p in some if p.tokens >= MIN_TOKENS] for some in self.places(prefixes, body))
        alive = [p for p in sought if p.key in self._used and now - self._used[p.key] <= self.seconds]
        read = max(alive, key=lambda prefix: prefix.tokens, default=Prefix(0, 0))
        self._used |= {prefix.key: now for prefix in (read, *written)}
        new = max(prefix.tokens for prefix in (read, *written)) - read.tokens
        whole = prefixes[-1].tokens
        cost = read.tokens * READ + new * self.write_price + whole - read.tokens - new
        return Counter(prompt=whole, read=read.tokens, cost=cost)


class GptCache(Cache):
    """From GPT-5.6: the end of the request and its last three breakpoints are written, and nothing else."""

    seconds, write_price, needs_marks = 1800, WRITE, True

    def places(self, prefixes, body):
        marked = [prefix for prefix in prefixes if prefix.is_marked]
        if body.get("prompt_cache_options", {}).get("mode") == "explicit":
            return marked, marked[-4:]
        ends = [prefix for prefix in prefixes if prefix.ends_input]
        return [*marked, *ends[-21:]], [*marked[-3:], ends[-1]]


class ClaudeCache(Cache):
    """Only marks are written, four at most, and each looks back 20 blocks for an entry."""

    seconds, write_price, needs_marks = 300, WRITE, True

    def places(self, prefixes, body):
        marks = [at for at, prefix in enumerate(prefixes) if prefix.is_marked]
        marks += [len(prefixes) - 1] * ("cache_control" in body)
        if len(marks) > 4:
            raise ValueError(f"Claude refuses a request with {len(marks)} cache marks.")
        return [p for at in marks for p in prefixes[max(at - 19, 0) : at + 1]], [prefixes[at] for at in marks]
