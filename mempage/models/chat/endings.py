"""Reads how an answer ended. Providers report many failures with status 200."""

import re

from langchain_core.messages import AIMessage

from mempage.errors import ProviderError, UnavailableError
from mempage.models.chat.faults import Overflow, Refused
from mempage.models.secrets import scrubbed

_THINKING = re.compile(r"<(think|thinking|thought)>(.*?)(?:</\1>|\Z)", re.DOTALL)
# LangChain's normalised reason is "other" for whatever a compatible server has made up.
_FIELDS = ("normalized_finish_reason", "finish_reason", "stop_reason", "stopReason", "done_reason")
_REFUSED = {"refusal", "content_filter", "content_filtered", "guardrail_intervened", "sensitive", "safety"}
_OVERFLOWED = {"context_exceeded", "model_context_window_exceeded"}
_BROKEN = {"error", "network_error", "insufficient_system_resource", "malformed_function_call"}


class Starved(ProviderError):
    """The reply budget ran out before the answer began."""


def split_thinking(text: str) -> tuple[str, list[str]]:
    """The text without its thinking tags, and what they held."""
    thoughts: list[str] = []
    before, closed, after = text.partition("</think>")
    # Some chat templates write the opening tag themselves.
    if closed and "<think>" not in before:
        thoughts, text = [before], after
    thoughts += [found[2] for found in _THINKING.finditer(text)]
    return _THINKING.sub("", text).strip(), thoughts


def _reasons(message: AIMessage) -> set[str]:
    return {str(reason).lower() for name in _FIELDS if (reason := message.response_metadata.get(name))}


def was_cut_off(message: AIMessage) -> bool:
    return message.response_metadata.get("status") == "incomplete" or bool(_reasons(message) & {"length", "max_tokens"})


def check(message: AIMessage, where: str, refusal: str = "") -> None:
    """Raises if the answer is a failure. `refusal` holds words that LangChain has dropped from a stream."""
    metadata, reasons = message.response_metadata, _reasons(message)
    blocks = [block for block in message.content if isinstance(block, dict) and block.get("type") == "refusal"]
    words = refusal or message.additional_kwargs.get("refusal") or "".join(b.get("refusal") or "" for b in blocks)
    blocked = (metadata.get("prompt_feedback") or {}).get("block_reason")
    if words or blocked or reasons & _REFUSED:
        words = words or (metadata.get("stop_details") or {}).get("explanation") or message.text
        reason = blocked or next((metadata[name] for name in _FIELDS[1:] if metadata.get(name)), "")
        cause = "" if str(reason).lower() in ("", "stop", "completed", "refusal") else f" ({reason})"
        detail = f": {scrubbed(str(words))}" if words else "."
        raise Refused(f"The model or the content filter of {where} refused{cause}{detail}", by_filter=True)
    if reasons & _OVERFLOWED:
        raise Overflow(f"The prompt leaves {where} no room to answer.")
    if broken := reasons & _BROKEN:
        raise UnavailableError(f"The answer of {where} broke off ({min(broken)}).")
    answered = message.tool_calls or message.invalid_tool_calls or split_thinking(message.text)[0]
    if was_cut_off(message) and not answered:
        raise Starved(
            f"{where} spent its whole reply budget on reasoning, and gave no answer. "
            "Raise reply_tokens (or the model's own max_tokens), or lower its reasoning effort."
        )
