"""Reads how an answer ended. Providers report many failures with status 200."""

import re
from collections.abc import Sequence

from langchain_core.messages import AIMessage, BaseMessage

from mempage.entries import well_formed
from mempage.errors import ProviderError, UnavailableError
from mempage.language.markup import CODE, trimmed
from mempage.models.chat.faults import Overflow, Refused
from mempage.models.secrets import scrubbed

# Thinking stands between sentences. A tag within one, or in code, is being spoken of.
_BETWEEN = r"(?<=[.!?。！？\n]) *"
_OPENING_THOUGHT = re.compile(r"\s*<(think|thinking|thought)>(.*?)(</\1>|\Z)", re.DOTALL)
_NEXT_WORD = re.compile(r" +(\S)")
# A block that the reply leads up to with a colon, or goes on after, is a part of it, such as a prompt's template.
_CLOSING_THOUGHT = re.compile(
    rf"{CODE}|[:：]\s*<think|{_BETWEEN}<(think|thinking)>((?:(?!</\1>).)*)(</\1>)?\s*\Z", re.DOTALL
)
# One that no blank space parts from the sentences around it was not written to be read.
_WEDGED_THOUGHT = re.compile(rf"{CODE}|(?<=[.!?。！？])<(think)>((?:(?!</think>).)*)(</think>)(?=\w)", re.DOTALL)
_TAG_IS_SUBJECT = "mempage_tag_is_subject"
_FIRST_TAG = re.compile(rf"{CODE}|(<think>)|((?:\A|{_BETWEEN})</think>|</think>(?= *\n|[A-Z]))")
# LangChain's normalised reason is "other" for whatever a compatible server has made up.
_FIELDS = ("normalized_finish_reason", "finish_reason", "stop_reason", "stopReason", "done_reason")
_REFUSED = {"refusal", "content_filter", "content_filtered", "guardrail_intervened", "sensitive", "safety"}
_OVERFLOWED = {"context_exceeded", "model_context_window_exceeded"}
_BROKEN = {"error", "network_error", "insufficient_system_resource", "malformed_function_call"}


class Starved(ProviderError):
    """The reply budget ran out before the answer began."""


def note_subject(message: AIMessage, asked: Sequence[BaseMessage]) -> None:
    """If the user has just written a thinking tag, the answer's own are likely to be about it."""
    if "<th" in message.text and re.search("</?think", next((m.text for m in asked[::-1] if m.type == "human"), "")):
        message.response_metadata[_TAG_IS_SUBJECT] = True


def split_thinking(text: str, *, is_whole: bool, is_subject: bool = False) -> tuple[str, list[str]]:
    """The text without its thinking tags, and what they held. In a whole text, a tag left open may be a word."""
    if "<th" not in text and "</think>" not in text:
        return trimmed(text), []
    at = end_of_untagged_thinking(text)
    thoughts = [text[:at].removesuffix("</think>")] * bool(at)
    while opening := _OPENING_THOUGHT.match(text, at):
        if is_whole and not opening[3] and _goes_on(opening[2], is_subject=is_subject):
            break
        thoughts.append(opening[2])
        at = opening.end()

    def kept(found: re.Match[str]) -> str:
        if not found[1] or (is_whole and not found[3]):
            return found[0]
        thoughts.append(found[2])
        return ""

    return trimmed(
        text[at:] if is_subject else _CLOSING_THOUGHT.sub(kept, _WEDGED_THOUGHT.sub(kept, text[at:]))
    ), thoughts


def _goes_on(rest: str, *, is_subject: bool) -> bool:
    """Whether the tag before `rest` is the first word of a sentence, as in "<think> is a tag"."""
    if is_subject:
        return bool(rest.partition("\n")[0].strip())
    return bool((word := _NEXT_WORD.match(rest)) and not word[1].isupper())


def words_of(message: AIMessage) -> tuple[str, list[str]]:
    """The text of a finished answer, and the thoughts that stood in its tags."""
    is_subject = _TAG_IS_SUBJECT in message.response_metadata
    return split_thinking(well_formed(message.text), is_whole=not was_cut_off(message), is_subject=is_subject)


def end_of_untagged_thinking(text: str) -> int:
    """Some chat templates write the opening tag themselves. Zero if the text begins with no such thinking."""
    tags = (found for found in _FIRST_TAG.finditer(text) if found.lastindex) if "</think>" in text else ()
    return next((found.end() if found[2] else 0 for found in tags), 0)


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
    answered = message.tool_calls or message.invalid_tool_calls or words_of(message)[0]
    if was_cut_off(message) and not answered:
        raise Starved(
            f"{where} spent its whole reply budget on reasoning, and gave no answer. "
            "Raise reply_tokens (or the model's own max_tokens), or lower its reasoning effort."
        )
