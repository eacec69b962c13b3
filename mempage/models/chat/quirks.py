"""What an endpoint needs done differently. Each quirk is learned from one refusal, and kept."""

import re
from enum import Enum, auto

from mempage.models.chat.faults import Kind


class Quirk(Enum):
    NEEDS_REASONING = auto()
    REFUSES_REASONING = auto()
    NEEDS_SIGNATURE = auto()
    NO_STREAM_USAGE = auto()
    NO_USER_AFTER_TOOL = auto()
    RESPONSES_API = auto()
    """Takes tools only there, or with reasoning turned off."""
    NO_RESPONSES_API = auto()
    COMPLETION_TOKENS = auto()
    """Calls the reply's limit `max_completion_tokens`, where most know only `max_tokens`."""
    STREAM_ONLY = auto()
    NO_CACHE_MARKS = auto()
    NO_BOUNDS = auto()
    """Takes a schema only without limits of length and number."""
    NO_SCHEMA = auto()
    NO_TEMPERATURE = auto()
    REASONS = auto()
    THINKING_BUDGET = auto()
    """Has been given tokens to think with, which a limit on the reply must exceed."""


_SIGNS = {
    Quirk.NEEDS_SIGNATURE: "thought_signature",
    Quirk.REFUSES_REASONING: "encrypted.content|of type 'reasoning'",
    Quirk.NO_STREAM_USAGE: "stream_options",
    Quirk.NO_USER_AFTER_TOOL: "role 'user' after role 'tool'",
    Quirk.RESPONSES_API: "function tools with reasoning_effort|(?:use|supported in) /?v1/responses",
    Quirk.COMPLETION_TOKENS: "use .{0,2}max_completion_tokens",
    Quirk.STREAM_ONLY: "only supports? stream|false for non-streaming",
    Quirk.NO_CACHE_MARKS: "cache_control|cachepoint|prompt caching|prompt_cache_(?:breakpoint|options)",
    Quirk.NO_TEMPERATURE: "temperature",
    Quirk.THINKING_BUDGET: "greater than .{0,20}budget",
}


def revealed(complaint: str, kind: Kind, *, by_responses: bool) -> set[Quirk]:
    if kind in ("overflow", "filter", "rate"):
        return set()
    text = complaint.lower()
    found = {quirk for quirk, sign in _SIGNS.items() if re.search(sign, text)}
    if "reasoning_content" in text:
        needed = re.search("missing|must be passed|required", text)
        found.add(Quirk.NEEDS_REASONING if needed else Quirk.REFUSES_REASONING)
    if by_responses and kind == "missing" and "model" not in text:
        found.add(Quirk.NO_RESPONSES_API)
    return found


def may_be_ours(complaint: str, kind: Kind) -> bool:
    """Whether a schema or a cache mark may be the cause. Some servers fail on a schema, and some clients do."""
    return kind == "refused" or bool(re.search("response_format|json_schema|grammar", complaint))


def needs_whole_answer(complaint: str) -> bool:
    """llama.cpp, when a call that it began to stream is cut off or malformed, and in builds that stream no calls."""
    return bool(re.search("Invalid diff|Cannot use tools with stream", complaint))
