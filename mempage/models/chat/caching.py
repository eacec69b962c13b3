"""Marks the parts of a prompt that a provider is to cache.

Claude, and GPT from 5.6 on, keep a prompt only up to a mark. Other models reuse any repeated start, and get no marks.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, HumanMessage, UsageMetadata

from mempage.models.chat.choosing import is_a, is_recent_gpt, name_of

_CONTROL, _POINT, _BREAKPOINT = "cache_control", "cachePoint", "prompt_cache_breakpoint"
_OPTIONS = "prompt_cache_options"
_NOTES = "mempage_notes"
_MEMORY = "\n\n[MEMORY]\n"
_MAX_MARKS = 4
_TAKE_THE_ARGUMENT = ("ChatAnthropic", "ChatOpenRouter", "ChatBedrock", "ChatBedrockConverse")
_SECONDS = {"5m": 300, "30m": 1800, "1h": 3600, "12h": 12 * 3600, "24h": 24 * 3600}

Blocks = list[Any]


class _Ours(dict[str, Any]):
    """The value of a mark that we made, which tells it from an app's."""


def with_notes(message: BaseMessage, notes: str) -> BaseMessage:
    """The notes are gone by the next turn, so the message remembers where they begin."""
    notes = f"\n\n{notes}" if message.content else notes
    content = message.content + notes if isinstance(message.content, str) else [*message.content, _text(notes)]
    metadata = message.response_metadata | {_NOTES: notes}
    return message.model_copy(update={"content": content, "response_metadata": metadata})


def rule_of(model: BaseChatModel) -> Literal["claude", "gpt", "prefix"]:
    name = name_of(model)
    if is_a(model, "BaseChatOpenAI", "ChatOpenRouter"):
        return "claude" if re.match("~?anthropic/", name) else "gpt" if is_recent_gpt(name) else "prefix"
    is_claude = is_a(model, *_TAKE_THE_ARGUMENT) and "claude" in f"{name} {getattr(model, 'base_model_id', '')}"
    return "claude" if is_claude or is_a(model, "ChatAnthropic") else "prefix"


def _extra_body(model: BaseChatModel, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
    return arguments.get("extra_body") or getattr(model, "extra_body", None) or {}


def _setting(name: str, model: BaseChatModel, arguments: Mapping[str, Any]) -> Any:
    """The user's own, wherever the client takes it."""
    places = (arguments, _extra_body(model, arguments), getattr(model, "model_kwargs", None) or {}, vars(model))
    return next((place[name] for place in places if place.get(name)), None)


def lifetime(model: BaseChatModel, arguments: Mapping[str, Any]) -> int:
    """The seconds for which the provider keeps a prompt. An hour if that is not known."""
    if (rule := rule_of(model)) == "prefix":
        # A profile may have True or False in the place of each mapping.
        lives: Any = getattr(model, "profile", None)
        for key in ("cache", "implicit", "ttl"):
            lives = lives.get(key, ()) if isinstance(lives, dict) else ()
    else:
        own = _setting(_CONTROL if rule == "claude" else _OPTIONS, model, arguments) or {}
        lives = [own.get("ttl", "5m" if rule == "claude" else "30m")]
    return max((_SECONDS[life] for life in lives if life in _SECONDS), default=3600)


def marked(
    model: BaseChatModel,
    messages: Sequence[BaseMessage],
    arguments: Mapping[str, Any],
    tools: Sequence[Any] = (),
    *,
    may_split: bool = False,
) -> tuple[list[BaseMessage], dict[str, Any]]:
    """The messages and the call's arguments, with marks. With `may_split`, there may be one more message.

    The user's words get a mark, for the next turn to read, and the end gets one for this turn's next step. A request
    without tools has no next step, and a write costs extra, so only what comes before its question is marked.
    """
    sent, rule = list(messages), rule_of(model)
    if rule == "prefix":
        return sent, dict(arguments)
    is_bedrock, by_openai = is_a(model, "ChatBedrockConverse"), is_a(model, "BaseChatOpenAI")
    # The user's own mark may ask for a longer life, which the earlier ones must then have too.
    control = _setting(_CONTROL, model, arguments) or {"type": "ephemeral"}
    mark = {_BREAKPOINT: _Ours(mode="explicit")} if rule == "gpt" and by_openai else {_CONTROL: _Ours(control)}
    mark = {_POINT: _Ours(control, type="default")} if is_bedrock else mark
    opening, room = _opening(sent), _MAX_MARKS - 1 - _taken(sent, tools)
    # The instructions outlast a compaction, and serve all users. Core memory serves a user's other threads.
    system = [(0, _MEMORY), (0, "")] if sent[0].type == "system" else []
    places = [(opening, sent[opening].response_metadata.get(_NOTES, ""))] * bool(tools)
    places += [*system[:1], *((at, "") for at in _asked_before(sent, opening)), *system[1:]]
    for at, before in places[: max(room, 0)]:
        words, notes = _parts(sent[at], before)
        sent[at] = sent[at].model_copy(update={"content": _with_mark(words, mark) + notes})
        if at and notes and words and may_split and _BREAKPOINT in mark:
            # OpenAI looks for entries at the ends of messages, and the next turn's will end here.
            sent[at : at + 1] = [HumanMessage(_with_mark(words, mark)), HumanMessage(notes[0]["text"].lstrip())]

    if rule == "gpt":
        # OpenAI marks the end itself, unless it is told not to.
        is_once = by_openai and not tools and not _setting(_OPTIONS, model, arguments)
        return sent, {**arguments, **({_OPTIONS: {"mode": "explicit"}} if is_once else {})}
    if not tools or room < 0:
        return sent, dict(arguments)
    if is_bedrock and room and opening == len(sent) - 1:
        # The argument adds no second mark to a message.
        sent[-1] = sent[-1].model_copy(update={"content": _with_mark(list(sent[-1].content), mark)})
        return sent, dict(arguments)
    at_end = {"extra_body": {**_extra_body(model, arguments), _CONTROL: control}} if by_openai else {_CONTROL: control}
    return sent, {**arguments, **at_end}


def unmarked(message: BaseMessage) -> BaseMessage:
    """Without our marks, even if it is an app's copy of the message that got them."""
    if isinstance(message.content, str):
        return message
    blocks = (
        {name: value for name, value in block.items() if not isinstance(value, _Ours)}
        if isinstance(block, dict)
        else block
        for block in message.content
    )
    content = [block for block in blocks if block != {}]
    return message if content == message.content else message.model_copy(update={"content": content})


def _opening(messages: Sequence[BaseMessage]) -> int:
    """The message that has the notes, or else the user's last."""
    ranked = ((_NOTES in m.response_metadata, m.type == "human", at) for at, m in enumerate(messages))
    return max(ranked)[-1]


def _asked_before(messages: Sequence[BaseMessage], opening: int) -> list[int]:
    """Where the last turn wrote its entry. It is marked again, since providers look only a short way back."""
    answered = max((at for at in range(opening) if messages[at].type == "ai"), default=0)
    return [at for at in range(answered) if messages[at].type == "human"][-1:]


def _text(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}


def _parts(message: BaseMessage, cut: str) -> tuple[Blocks, Blocks]:
    """Its blocks before the last `cut`, and the one that starts there."""
    content = message.content
    blocks = [_text(b) if isinstance(b, str) else b for b in ([content] if isinstance(content, str) else content)]
    if not (cut and blocks and cut in blocks[-1].get("text", "")) or _is_marked(blocks[-1]):
        return blocks, []
    words, _, rest = blocks[-1]["text"].rpartition(cut)
    return [*blocks[:-1], *([blocks[-1] | {"text": words}] if words else [])], [_text(cut + rest)]


def _is_marked(place: object) -> bool:
    return isinstance(place, dict) and (_CONTROL in place or _POINT in place)


def _with_mark(blocks: Blocks, mark: dict[str, Any]) -> Blocks:
    """On the last text, unless the app has put a mark there."""
    texts = [at for at, block in enumerate(blocks) if block.get("type") == "text" and block["text"].strip()]
    if not texts or any(map(_is_marked, blocks[(at := texts[-1]) :])):
        return blocks
    return [*blocks[:at], *([blocks[at], mark] if _POINT in mark else [blocks[at] | mark]), *blocks[at + 1 :]]


def _taken(messages: Sequence[BaseMessage], tools: Sequence[Any]) -> int:
    """The app's own marks, which count against Claude's limit."""
    blocks = [block for message in messages if isinstance(message.content, list) for block in message.content]
    return sum(map(_is_marked, [*blocks, *(getattr(tool, "extras", tool) for tool in tools)]))


def cached_tokens(usage: UsageMetadata | None) -> list[int]:
    """The input tokens that were read from the cache and written to it, or nothing if there were none."""
    details: Mapping[str, Any] = usage.get("input_token_details", {}) if usage else {}
    # OpenAI's have the service tier in front, and Claude's writes may be given by their life instead.
    read, written, by_life = (
        sum(count or 0 for name, count in details.items() if re.search(kind, name))
        for kind in ("cache_read$", "cache_creation$", "^ephemeral_")
    )
    return [read, written or by_life] if read or written or by_life else []
