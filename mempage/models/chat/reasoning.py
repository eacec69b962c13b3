"""Keeps what a provider needs back of its reasoning, and puts it where that provider's client looks for it.

Gemini's signatures always go back, so they are stored on the calls. Claude's blocks hold for one prefix only,
and OpenAI's encrypted ones go back on the same terms, as does its text with the `phase` that it had.
"""

import hashlib
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from mempage.entries import REASONING, Call, to_json
from mempage.entries.convert import plain_json
from mempage.models.chat.exchange import Answer, Schema

_GOOGLE = "__gemini_function_call_thought_signatures__"
_DETAILS = "reasoning_details"
_SIGNED = ("thinking", "redacted_thinking", "reasoning_content")
_CALLS = ("tool_use", "function_call", "tool_call")


def _blocks(message: BaseMessage) -> list[dict[str, Any]]:
    return [block for block in message.content if isinstance(block, dict)]


def thoughts_in(answer: Answer) -> list[str]:
    message, exchange = answer
    thoughts = [exchange.reasoning or message.additional_kwargs.get("reasoning_content")]
    if blocks := _blocks(message):
        thoughts += [block.get("reasoning") for block in message.content_blocks if block["type"] == "reasoning"] or [
            block.get("thinking") for block in blocks
        ]
    return [thought for thought in thoughts if isinstance(thought, str)]


def _details(answer: Answer, *, of_claude: bool) -> list[dict[str, Any]]:
    """OpenRouter's signed reasoning, with the pieces of a stream joined."""
    whole: list[dict[str, Any]] = []
    for piece in answer.exchange.reasoning_details or answer.message.additional_kwargs.get(_DETAILS) or ():
        known = {name: value for name, value in piece.items() if value is not None}
        last = whole[-1] if whole else {}
        if last.get("type") == known.get("type") == "reasoning.text" and not last.get("signature"):
            last |= known | {"text": last.get("text", "") + known.get("text", "")}
        else:
            whole.append(known)
    signed = [detail for detail in whole if detail.get("signature") or detail.get("data")]
    return [detail for detail in signed if str(detail.get("format")).startswith("anthropic") == of_claude]


def phased(block: dict[str, Any]) -> dict[str, Any]:
    """A text block with nothing but OpenAI's label, if it has one."""
    phase = block.get("phase") or block.get("extras", {}).get("phase")
    return {"type": "text", "text": block["text"]} | ({"phase": phase} if phase else {})


def _in_order(message: AIMessage) -> list[dict[str, Any]]:
    """The blocks up to the last that has to go back. Those of calls only hold their places."""
    blocks: list[dict[str, Any]] = []
    end = 0
    for block in _blocks(message):
        if block.get("type") in _SIGNED or block.get("encrypted_content"):
            blocks.append(block)
            end = len(blocks)
        elif block.get("type") in _CALLS:
            blocks.append({"type": block["type"], "name": block.get("name")})
        elif block.get("type") == "text" and block.get("text", "").strip() and message.tool_calls:
            blocks.append(phased(block))
            end = len(blocks) if "phase" in blocks[-1] else end
    return blocks[:end]


def _with_calls(blocks: list[dict[str, Any]], message: AIMessage) -> list[dict[str, Any]]:
    """Each call in its place. Nothing if the calls have changed, since no other order is taken."""
    filled, calls = [], iter(message.tool_calls)
    for block in blocks:
        if block["type"] in _CALLS:
            if not (call := next(calls, None)) or call["name"] != block["name"]:
                return []
            fields: dict[str, dict[str, Any]] = {
                "tool_use": {"id": call["id"], "input": call["args"]},
                "function_call": {"call_id": call["id"], "arguments": to_json(call["args"])},
                "tool_call": {"id": call["id"], "args": call["args"]},
            }
            block = block | fields[block["type"]]
        filled.append(block)
    return filled


def kept_of(answer: Answer) -> dict[str, Any]:
    """The fields to store with the step. A fallback's are of no use to the model that is asked next."""
    message, exchange = answer
    kept: dict[str, Any] = {"reasoning_content": exchange.reasoning} if exchange.reasoning_returns else {}
    if blocks := _in_order(message) or _details(answer, of_claude=True):
        kept["blocks"] = [{name: value for name, value in block.items() if name != "index"} for block in blocks]
    return {} if exchange.by_fallback else plain_json(kept)


def sign(calls: list[Call], given_ids: list[str], answer: Answer) -> bool:
    """Gives each call its signature, and says whether any has one. `given_ids` are the provider's ids for them."""
    if answer.exchange.by_fallback or not calls:
        return False
    native = answer.message.additional_kwargs.get(_GOOGLE, {})
    for number, (call, given) in enumerate(zip(calls, given_ids, strict=True)):
        if signature := answer.exchange.signatures.get(number):
            call["signature"] = plain_json(signature)
        elif given in native:
            call["signature"] = {"google": {"thought_signature": native[given]}}
    if details := _details(answer, of_claude=False):
        # A detail names its call, which may have been given another id.
        ids = {given: {"id": call["id"]} for call, given in zip(calls, given_ids, strict=True)}
        calls[0]["signature"] = {_DETAILS: plain_json([d | ids.get(d.get("id", "?"), {}) for d in details])}
    return any("signature" in call for call in calls)


def prefix_digest(messages: Sequence[BaseMessage], tools: Sequence[Schema]) -> str:
    seen = [tools, [(message.content, getattr(message, "tool_calls", None)) for message in messages]]
    return hashlib.blake2b(repr(seen).encode(), digest_size=8).hexdigest()


def restored(
    messages: list[BaseMessage], tools: Sequence[Schema]
) -> tuple[list[BaseMessage], dict[str, dict[str, Any]]]:
    """The messages with what LangChain's classes send back themselves, and the same by call id for the tap."""
    sent, replay = list(messages), {}
    for at, message in enumerate(messages):
        if not (isinstance(message, AIMessage) and (kept := message.response_metadata.get(REASONING))):
            continue
        holds = "blocks" in kept and kept["prefix"] == prefix_digest(messages[:at], tools)
        blocks = _with_calls(kept["blocks"], message) if holds else []
        details = [block for block in blocks if block["type"].startswith("reasoning.")]
        update: dict[str, Any] = {}
        if blocks and not details:
            update["content"] = [*blocks, *([{"type": "text", "text": message.text}] if message.text else [])]
        signatures = {call_id: value for call_id, value in kept.get("signatures", {}).items() if _DETAILS not in value}
        details += [detail for value in kept.get("signatures", {}).values() for detail in value.get(_DETAILS, ())]
        native = {call_id: s["google"].get("thought_signature") for call_id, s in signatures.items() if "google" in s}
        if details or native:
            update["additional_kwargs"] = {_DETAILS: details} if details else {_GOOGLE: native}
        if message.tool_calls:
            replay[str(message.tool_calls[0]["id"])] = kept | {"signatures": signatures, _DETAILS: details}
        if update:
            sent[at] = message.model_copy(update=update)
    return sent, replay
