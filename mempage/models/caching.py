"""Marks the parts of a prompt that Claude is to cache. It caches nothing unasked; other models need no marks."""

import re
from bisect import bisect
from collections.abc import Mapping
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, UsageMetadata

from mempage.models.choosing import is_a

_FIELD = "cache_control"
_TAKE_THE_ARGUMENT = ("ChatAnthropic", "ChatOpenRouter", "ChatBedrock", "ChatBedrockConverse")


def _takes_marks(model: BaseChatModel, name: str) -> bool:
    if is_a(model, "BaseChatOpenAI", "ChatOpenRouter"):
        return bool(re.match("~?anthropic/", name))
    names = f"{name} {getattr(model, 'base_model_id', '')}"
    return is_a(model, "ChatAnthropic") or (is_a(model, *_TAKE_THE_ARGUMENT) and "claude" in names)


def _places(model: BaseChatModel, messages: list[BaseMessage], turns: int) -> set[int]:
    # ChatOpenAI drops a mark from a tool's result.
    dropped = "tool" if is_a(model, "BaseChatOpenAI") else None
    fit = [at for at, m in enumerate(messages) if m.content and isinstance(m.content, str) and m.type != dropped]
    ends = [0, *[at - 1 for at, message in enumerate(messages) if message.type == "human"][-turns:]]
    if is_a(model, "ChatBedrockConverse"):
        # It joins a result and the user's next message into one, and adds no second mark to that.
        ends.append(len(messages))
    return {at for end in ends for at in fit[: bisect(fit, end)][-1:]}


def marked(
    model: BaseChatModel, name: str, messages: list[BaseMessage], arguments: Mapping[str, Any], turns: int
) -> tuple[list[BaseMessage], dict[str, Any]]:
    """The messages and the call's arguments, with marks. A request may have four.

    The argument marks the end, for the turn's next step. But the notes on a turn's opening message are gone by the
    next turn, so what comes before it needs a mark of its own. With two `turns` the one before keeps its mark, since
    Claude looks back only 20 blocks. The system prompt's outlasts a compaction, and serves other threads.
    """
    if not _takes_marks(model, name):
        return messages, dict(arguments)
    body = arguments.get("extra_body") or getattr(model, "extra_body", None) or {}
    # The user's own mark may ask for a longer life, which the earlier ones must then have too.
    own = {**(getattr(model, "model_kwargs", None) or {}), **body, **arguments}.get(_FIELD)
    mark = own or {"type": "ephemeral"}
    sent = list(messages)
    for at in _places(model, messages, turns):
        text = {"type": "text", "text": sent[at].content}
        point = {"cachePoint": {**mark, "type": "default"}}
        blocks = [text, point] if is_a(model, "ChatBedrockConverse") else [text | {_FIELD: mark}]
        sent[at] = sent[at].model_copy(update={"content": blocks})
    at_end = {_FIELD: mark} if is_a(model, *_TAKE_THE_ARGUMENT) else {"extra_body": {**body, _FIELD: mark}}
    return sent, {**arguments, **at_end}


def cached_tokens(usage: UsageMetadata | None) -> list[int]:
    """The input tokens that were read from the cache and written to it, or nothing if there were none."""
    details: Mapping[str, Any] = usage.get("input_token_details", {}) if usage else {}
    # OpenAI's have the service tier in front, and Claude's writes may be given by their life instead.
    read, written, by_life = (
        sum(count or 0 for name, count in details.items() if re.search(kind, name))
        for kind in ("cache_read$", "cache_creation$", "^ephemeral_")
    )
    return [read, written or by_life] if read or written or by_life else []
