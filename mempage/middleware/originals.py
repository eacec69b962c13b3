"""Gives an app's own messages back to its model, where mempage's rendering of them would drop something.

That is providers' reasoning fields, and images in tool results. Only the turn in hand needs them.
OpenAI's `phase` goes back with every message that had one.
"""

from collections.abc import Mapping, Sequence

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from mempage.entries.convert import split_content
from mempage.language import tokens
from mempage.models.chat.reasoning import phased, prefix_digest

_SIGNED = ("thinking", "redacted_thinking")


def _key(message: BaseMessage) -> tuple[str, str | None] | None:
    if isinstance(message, ToolMessage):
        return "result", message.tool_call_id
    return ("call", message.tool_calls[0]["id"]) if isinstance(message, AIMessage) and message.tool_calls else None


def _extra_tokens(message: BaseMessage) -> int:
    text, media = split_content(message.content)
    if isinstance(message, ToolMessage):
        return sum(map(tokens.media_tokens, media))
    hidden = len(str(message.content)) - len(text) + len(str(message.additional_kwargs or ""))
    return -(-hidden // 3)


class Originals:
    def __init__(self, messages: Sequence[BaseMessage], room: int) -> None:
        """Takes the newest that fit in `room` more tokens."""
        self.tokens = 0
        self._by_key: dict[object, BaseMessage] = {}
        # What LangChain's middleware notes on a step, as its tool search does, and reads in later requests.
        self._notes = {
            _key(message): notes
            for message in messages
            if (notes := {k: v for k, v in message.response_metadata.items() if k.startswith("langchain_")})
        }
        self._phased = {
            message.text.strip(): texts
            for message in messages
            if message.type == "ai" and isinstance(message.content, list)
            for texts in [[phased(b) for b in message.content if isinstance(b, dict) and b.get("type") == "text"]]
            if any("phase" in text for text in texts)
        }
        for message in reversed(messages):
            if message.type == "human":
                break
            if _key(message) and 0 < (extra := _extra_tokens(message)) <= room - self.tokens:
                self._by_key[_key(message)] = message
                self.tokens += extra

    def restore(self, rendered: Sequence[BaseMessage], prefixes: Mapping[str, str]) -> list[BaseMessage]:
        """`prefixes` has the digest of the prompt that each step answered."""
        restored = list(rendered)
        for at, shown in enumerate(rendered):
            if self._phased and shown.type == "ai" and (texts := self._phased.get(shown.text.strip())):
                restored[at] = shown.model_copy(update={"content": texts})
            if _key(shown) and (notes := self._notes.get(_key(shown))):
                restored[at] = restored[at].model_copy(update={"response_metadata": notes})
            if original := self._by_key.get(_key(shown)):
                blocks = [block for block in original.content if isinstance(block, dict)]
                if isinstance(original, ToolMessage):
                    extra = [block for block in blocks if block.get("type") != "text"]
                    restored[at] = shown.model_copy(update={"content": [{"type": "text", "text": shown.text}, *extra]})
                elif getattr(shown, "tool_calls", None) == getattr(original, "tool_calls", None):
                    is_signed = any(block.get("type") in _SIGNED for block in blocks)
                    if not is_signed or prefixes.get(str(original.id)) == prefix_digest(rendered[:at], ()):
                        restored[at] = original
        return restored


def _is_signed(block: object) -> bool:
    return isinstance(block, dict) and block.get("type") in _SIGNED


def without_stale_thinking(messages: Sequence[BaseMessage], prefixes: Mapping[str, str]) -> list[BaseMessage]:
    """Claude takes a thinking block back only behind the very prefix that it was written for."""
    sent = list(messages)
    for at, message in enumerate(messages):
        if isinstance(message.content, list) and any(map(_is_signed, message.content)):
            prefix = prefixes.get(str(message.id))
            if not prefix or prefix != prefix_digest(messages[:at], ()):
                sent[at] = message.model_copy(update={"content": [b for b in message.content if not _is_signed(b)]})
    return sent
