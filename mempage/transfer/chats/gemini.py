"""Gemini: the API's `contents`, a prompt saved by AI Studio, or an activity from Google Takeout."""

from collections.abc import Iterator
from typing import Any

from mempage.transfer.chats import Chat
from mempage.transfer.chats.plain import named


def read(value: dict[str, Any]) -> Chat:
    if "products" in value:
        return _activity(value)
    if "chunkedPrompt" in value:
        chunks = value["chunkedPrompt"].get("chunks") or ()
        spoken = (chunk for chunk in chunks if chunk.get("text") and not chunk.get("isThought"))
        messages = [{"role": c["role"], "content": c["text"], "time": c.get("createTime")} for c in spoken]
    else:
        messages = [message for content in value["contents"] for message in messages_of(content)]
    return named(value, messages)


def messages_of(content: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Tool results travel among a user's parts."""
    texts, calls = [], []
    for part in content["parts"] if isinstance(content["parts"], list) else [content["parts"]]:
        if isinstance(part, str):
            texts.append(part)
        elif call := part.get("functionCall") or part.get("function_call"):
            calls.append({"id": call.get("id") or call["name"], "name": call["name"], "args": call.get("args")})
        elif result := part.get("functionResponse") or part.get("function_response"):
            call_id = result.get("id") or result["name"]
            yield {"role": "tool", "tool_call_id": call_id, "name": result["name"], "content": result.get("response")}
        elif any(map(part.get, ("inlineData", "inline_data", "fileData", "file_data"))):
            texts.append("[file]")
        elif part.get("text") and not part.get("thought"):
            texts.append(part["text"])
    if texts or calls:
        rest = {name: field for name, field in content.items() if name != "parts"}
        yield rest | {"role": content.get("role") or "user", "content": "\n".join(texts), "tool_calls": calls}


def _activity(value: dict[str, Any]) -> Chat:
    """Takeout lists single exchanges, and does not say which belong together."""
    from mempage.documents.readers.html import html_text

    title, time = value.get("title") or "", value.get("time")
    reply = "\n\n".join(html_text(item["html"]) for item in value.get("safeHtmlItem") or ())
    if not (reply or title.startswith("Prompted")):
        chat = Chat()
        chat.left_out["activities without a prompt"] = 1
        return chat
    prompt = title.removeprefix("Prompted").strip()
    said = [{"role": role, "content": text} for role, text in (("user", prompt), ("assistant", reply)) if text]
    return Chat(said, prompt, str(time), time)
