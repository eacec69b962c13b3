"""A loopback server for the clients that do not speak Chat Completions, and the answers of each one's API.

An answer is a function of the request, so that one script serves whole and streamed calls.
"""

import json
import struct
import textwrap
import uuid
import zlib
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.provider import KEY, Loopback

CLAUDE = "claude-sonnet-5-6"
HI = ("send_message", {"message": "Hi"})
SEARCH = ("conversation_search", {"query": "tea"})


@dataclass
class Sent:
    path: str
    headers: object
    body: dict


class Wire(Loopback):
    """Gives the answers in `script` in turn, and the last of them from then on."""

    def __init__(self):
        self.script, self.requests = [], []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.wire = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        wire = self.server.wire
        sent = Sent(self.path, self.headers, json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        wire.requests.append(sent)
        status, body = (wire.script.pop(0) if wire.script[1:] else wire.script[0])(sent)
        if isinstance(body, bytes):
            kind, data = "application/vnd.amazon.eventstream", body
        elif isinstance(body, list):
            text = "".join(f"event: {e.get('type')}\n" * ("type" in e) + f"data: {json.dumps(e)}\n\n" for e in body)
            kind, data = "text/event-stream", text.encode()
        else:
            kind, data = "application/json", json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(data)))
        self.send_header("Retry-After-Ms", "1")
        self.end_headers()
        self.wfile.write(data)


def client(kind, url, **options):
    """The provider's own LangChain class, pointed at `url`."""
    from langchain.chat_models import init_chat_model

    name, defaults = {
        "anthropic": (CLAUDE, {"base_url": url, "api_key": KEY}),
        "bedrock_converse": (
            f"us.anthropic.{CLAUDE}",
            {"base_url": url, "region_name": "us-east-1", "aws_access_key_id": "id", "aws_secret_access_key": KEY},
        ),
        "google_genai": ("gemini-3-flash", {"base_url": url, "api_key": KEY}),
        "ollama": ("qwen3:8b", {"base_url": url}),
        "openai": ("test-model", {"base_url": f"{url}/v1", "api_key": KEY}),
        "openrouter": ("google/gemini-3-flash", {"base_url": url, "api_key": KEY}),
    }[kind]
    return init_chat_model(options.pop("model", name), model_provider=kind, **defaults | options)


def raw(status, body):
    return lambda _: (status, body)


def error(status, message, **fields):
    return raw(status, {"type": "error", "error": {"message": message, **fields}})


def claude(*parts, stop="end_turn", usage=None, **more):
    """A part is text, a block, or a call's name and arguments."""

    def block(part):
        if isinstance(part, tuple):
            return {"type": "tool_use", "id": f"toolu_{parts.index(part)}", "name": part[0], "input": part[1]}
        return {"type": "text", "text": part} if isinstance(part, str) else part

    def answer(sent):
        spent = {"input_tokens": 900, "output_tokens": 9} | (usage or {})
        frame = {"id": "msg_1", "type": "message", "role": "assistant", "model": CLAUDE, "usage": spent}
        ending = {"stop_reason": stop, "stop_sequence": None, **more}
        if not sent.body.get("stream"):
            return 200, frame | ending | {"content": list(map(block, parts))}
        events = [{"type": "message_start", "message": frame | {"content": []}}]
        for index, whole in enumerate(map(block, parts)):
            deltas = [{"type": f"{f}_delta", f: whole[f]} for f in ("text", "thinking", "signature") if f in whole]
            if "input" in whole:
                deltas = [{"type": "input_json_delta", "partial_json": json.dumps(whole["input"])}]
            empty = {f: type(whole[f])() for f in ("text", "thinking", "signature", "input") if f in whole}
            events.append({"type": "content_block_start", "index": index, "content_block": whole | empty})
            events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            events.append({"type": "content_block_stop", "index": index})
        return 200, [*events, {"type": "message_delta", "delta": ending, "usage": spent}, {"type": "message_stop"}]

    return answer


def responses(*parts, incomplete=None):
    """OpenAI's Responses API."""

    def item(part):
        if isinstance(part, tuple):
            names = {"id": f"fc_{parts.index(part)}", "call_id": f"call_{parts.index(part)}", "name": part[0]}
            return {"type": "function_call", **names, "arguments": json.dumps(part[1])}
        if "encrypted_content" in part and isinstance(part, dict):
            return part
        content = {"type": "output_text", "text": part, "annotations": []} if isinstance(part, str) else part
        phase = "commentary" if isinstance(parts[-1], tuple) else "final_answer"
        frame = {"type": "message", "id": f"msg_{uuid.uuid4().hex}", "role": "assistant", "status": "completed"}
        return frame | {"phase": phase, "content": [content]}

    def answer(sent):
        status = "incomplete" if incomplete else "completed"
        whole = {
            "id": uuid.uuid4().hex,
            "object": "response",
            "created_at": 1,
            "model": sent.body["model"],
            "status": status,
        }
        whole |= {"output": list(map(item, parts)), "incomplete_details": incomplete and {"reason": incomplete}}
        whole |= {"usage": {"input_tokens": 900, "input_tokens_details": {"cached_tokens": 800}, "output_tokens": 9}}
        if not sent.body.get("stream"):
            return 200, whole
        events = []
        for index, done in enumerate(whole["output"]):
            at = {"output_index": index, "content_index": 0, "item_id": done["id"]}
            empty = {"arguments": "", "content": []} if "encrypted_content" not in done else {}
            events.append({"type": "response.output_item.added", **at, "item": done | empty})
            if "encrypted_content" in done:
                events.append({"type": "response.output_item.done", **at, "item": done})
            elif "arguments" in done:
                events.append({"type": "response.function_call_arguments.delta", **at, "delta": done["arguments"]})
            elif "text" in (content := done["content"][0]):
                events.append({"type": "response.output_text.delta", **at, "delta": content["text"]})
            else:
                events.append({"type": "response.refusal.done", **at, "refusal": content["refusal"]})
        return 200, [*events, {"type": f"response.{status}", "response": whole}]

    return answer


def completion(*calls, finish="stop", call_id="call_1", **fields):
    """Chat Completions with every field that OpenRouter's own client insists on."""

    def answer(sent):
        functions = [{"name": name, "arguments": json.dumps(args)} for name, args in calls]
        message = {"role": "assistant", "content": None, **fields}
        if functions:
            message["tool_calls"] = [{"index": 0, "id": call_id, "type": "function", "function": f} for f in functions]
        frame = {"id": "gen-1", "created": 1, "model": sent.body["model"], "system_fingerprint": "fp"}
        choice = {"index": 0, "finish_reason": finish}
        if not sent.body.get("stream"):
            return 200, frame | {"object": "chat.completion", "choices": [choice | {"message": message}]}
        deltas = [{"role": "assistant", "reasoning_details": [d]} for d in message.pop("reasoning_details", ())]
        choices = [{"index": 0, "finish_reason": None, "delta": delta} for delta in (*deltas, message)]
        frame["object"] = "chat.completion.chunk"
        return 200, [frame | {"choices": [each]} for each in (*choices, choice | {"delta": {}})]

    return answer


def gemini(*calls, finish="STOP", blocked=None):
    def answer(sent):
        parts = [
            {"text": call}
            if isinstance(call, str)
            else {"functionCall": {"name": call[0], "args": call[1]}, "thoughtSignature": "c2lnbmVk"}
            for call in calls
        ]
        body = {"candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": finish}]}
        body = {"promptFeedback": {"blockReason": blocked}} if blocked else body
        return 200, [body] if "stream" in sent.path else body

    return answer


def aws_event(name, payload, kind="event"):
    """One frame of AWS's binary event stream: two lengths, headers and payload, with two checksums."""
    fields = {":message-type": kind, f":{kind}-type": name, ":content-type": "application/json"}
    headers = b"".join(
        struct.pack(f">B{len(k)}sBH{len(v)}s", len(k), k.encode(), 7, len(v), v.encode()) for k, v in fields.items()
    )
    data = headers + json.dumps(payload).encode()
    frame = struct.pack(">II", len(data) + 16, len(headers))
    frame += struct.pack(">I", zlib.crc32(frame)) + data
    return frame + struct.pack(">I", zlib.crc32(frame))


def bedrock(*parts, stop="end_turn", **usage):
    def block(part):
        if isinstance(part, tuple):
            return {"toolUse": {"toolUseId": f"tooluse_{parts.index(part)}", "name": part[0], "input": part[1]}}
        return {"text": part} if isinstance(part, str) else part

    def events(index, whole):
        at, deltas = {"contentBlockIndex": index}, [whole]
        if call := whole.get("toolUse"):
            yield "contentBlockStart", at | {"start": {"toolUse": {key: call[key] for key in ("toolUseId", "name")}}}
            deltas = [
                {"toolUse": {"input": piece}}
                for piece in textwrap.wrap(json.dumps(call["input"]), 14, drop_whitespace=False)
            ]
        elif thought := whole.get("reasoningContent"):
            deltas = [{"reasoningContent": {key: value}} for key, value in thought["reasoningText"].items()]
        yield from (("contentBlockDelta", at | {"delta": delta}) for delta in deltas)
        yield "contentBlockStop", at

    def answer(sent):
        blocks = list(map(block, parts))
        spent = {
            "usage": usage | {"inputTokens": 900, "outputTokens": 9, "totalTokens": 909},
            "metrics": {"latencyMs": 1},
        }
        if not sent.path.endswith("stream"):
            return 200, {"output": {"message": {"role": "assistant", "content": blocks}}, "stopReason": stop, **spent}
        frames = [("messageStart", {"role": "assistant"}), *(e for pair in enumerate(blocks) for e in events(*pair))]
        frames += [("messageStop", {"stopReason": stop}), ("metadata", spent)]
        return 200, b"".join(aws_event(*frame) for frame in frames)

    return answer


def ollama(text):
    return raw(
        200, {"model": "m", "message": {"role": "assistant", "content": text}, "done": True, "done_reason": "stop"}
    )
