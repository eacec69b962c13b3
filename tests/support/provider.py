"""An OpenAI-compatible server on loopback, as strict as the strictest provider.

A personality adds one provider's habits. A policy plays the model: it gets the request and returns
text, a `call(...)`, a list of calls, a `Raw` answer or a `Refusal`.
"""

import json
import re
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count, pairwise

KEY = "sk-test-4f9a1c77e02b"
_PIECE = re.compile(r'[A-Za-z]{1,6}|["{}\[\]:,]{1,4}|\S')


def count_tokens(value):
    """Unlike mempage's estimate on purpose: a token for each digit, mark, Chinese character or short word."""
    return len(_PIECE.findall(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)))


def text_of(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else " ".join(block.get("text", "") for block in content)


def prompt_tokens(body):
    total = count_tokens(body.get("tools", []))
    for message in body["messages"]:
        total += 4 + count_tokens(text_of(message)) + count_tokens(message.get("reasoning_content") or "")
        total += sum(6 + count_tokens(c["function"]["name"] + c["function"]["arguments"]) for c in calls_of(message))
        if isinstance(message.get("content"), list):
            total += 1100 * sum(block["type"] == "image_url" for block in message["content"])
    return total


def calls_of(message):
    return message.get("tool_calls") or []


def order_problem(messages):
    roles = [message["role"] for message in messages]
    if roles[0] != "system" or "system" in roles[1:]:
        return "there must be one system message, and it must come first"
    if roles[1:2] != ["user"]:
        return "a user message must follow the system message"
    if roles[-1] == "assistant" or any(a == b != "tool" for a, b in pairwise(roles)):
        return "roles must alternate, and the last cannot be the assistant's"
    waiting, seen = [], set()
    for message in messages:
        if message["role"] == "tool":
            if not waiting or waiting.pop(0) != message["tool_call_id"]:
                return "a tool result must answer the call before it"
        elif waiting:
            return "each tool call must be followed by its result"
        if not (message.get("content") or calls_of(message)):
            return "a message is empty"
        for tool_call in calls_of(message):
            if not tool_call["id"] or tool_call["id"] in seen:
                return "tool call ids must be present and unique"
            if not re.fullmatch(r"[\w-]{1,64}", tool_call["function"]["name"], re.ASCII):
                return "a function name is invalid"
            try:
                assert isinstance(json.loads(tool_call["function"]["arguments"]), dict)
            except (ValueError, AssertionError):
                return "the arguments of a call are not a JSON object"
            seen.add(tool_call["id"])
            waiting.append(tool_call["id"])
    return "each tool call must be followed by its result" if waiting else None


def call(name, /, **args):
    return {"type": "function", "function": {"name": name, "arguments": json.dumps(args, ensure_ascii=False)}}


def say(message, **args):
    return call("send_message", **args, message=message)


@dataclass
class Raw:
    message: dict
    finish_reason: str = "stop"
    drop_after: int | None = None
    """Close the connection after this many chunks."""
    between_chunks: object = None
    stream_error: str | None = None
    """Ends a stream in place of its last chunk."""


@dataclass
class Refusal(Exception):
    status: int
    message: str
    fields: dict = field(default_factory=dict)
    headers: dict = field(default_factory=dict)


@dataclass
class Request:
    body: dict

    @property
    def messages(self):
        return self.body["messages"]

    @property
    def system(self):
        return text_of(self.messages[0])

    @property
    def last(self):
        return self.messages[-1]

    @property
    def said(self):
        """What the user typed last."""
        last = next(m for m in reversed(self.messages) if m["role"] == "user" and "[STATUS]" in text_of(m))
        return re.split(r"\n\n\[(?:EVENT|RECALLED|STATUS|BLOCK)\b", text_of(last))[0].split("\n\n")[-1]

    @property
    def result(self):
        """The newest tool result, if the model is in the middle of a turn."""
        recent = [m for m in self.messages if not text_of(m).startswith("[EVENT]") or "[STATUS]" in text_of(m)]
        return text_of(recent[-1]) if recent[-1]["role"] == "tool" else None

    @property
    def text(self):
        return "\n".join(text_of(m) + "".join(c["function"]["arguments"] for c in calls_of(m)) for m in self.messages)


def remembering(request):
    """Saves a name, searches when asked to, and otherwise acknowledges."""
    if request.result:
        return say(f"Done: {request.result}")
    if name := re.search(r"(?:My name is |我叫)(\w+)", request.said):
        return call("core_memory_save", section="human", memory=f"Name: {name[1]}", request_heartbeat=True)
    if request.said.startswith("Search: "):
        return call("conversation_search", query=request.said.removeprefix("Search: "))
    return say("Noted.", inner_thoughts="Nothing to do.")


class OpenAI:
    """The base personality."""

    density = 1.0
    reports_usage = True

    def __init__(self, window=4096):
        self.window = window
        self._ids = count(1)

    def check(self, body):
        """Returns the number of prompt tokens that it reports."""
        if problem := order_problem(body["messages"]):
            raise Refusal(400, f"Invalid messages: {problem}")
        if body.get("tool_choice") not in (None, "auto"):
            raise Refusal(400, "tool_choice is not supported in thinking mode")
        if re.search(r'"maxLength": \d{4}', json.dumps(body.get("tools", []))):
            raise Refusal(400, "the grammar is too large")
        used = int(prompt_tokens(body) * self.density)
        if used + body.get("max_tokens", 0) > self.window:
            return self.overflow(used, body)
        return used

    def overflow(self, used, body):
        raise Refusal(
            400,
            f"This model's maximum context length is {self.window} tokens. However, your messages resulted in "
            f"{used} tokens. Please reduce the length of the messages.",
            {"code": "context_length_exceeded"},
        )

    def call_id(self):
        return f"call_{next(self._ids):06}"

    def dress(self, message):
        return message

    def number(self, index):
        return {"index": index}


class Loopback:
    """Runs `_server` for the length of a `with`."""

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class Provider(Loopback):
    def __init__(self, personality=None, policy=remembering):
        self.personality = personality or OpenAI()
        self.policy = policy
        self.summarise = lambda request: "They talked."
        self.script = []
        """Answers that go before the policy's."""
        self.requests, self.summary_requests, self.refused, self.embedded = [], [], [], []
        self.connections = set()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self._server.handle_error = lambda *_: None
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        self.options = {"model": "test-model", "base_url": self.url, "api_key": KEY}

    def answer(self, body):
        try:
            used = self.personality.check(body)
        except Refusal as refusal:
            self.refused.append(refusal.message)
            raise
        request = Request(body)
        (self.requests if body.get("tools") else self.summary_requests).append(request)
        answer = self.summarise if not body.get("tools") else self.script.pop(0) if self.script else self.policy
        answer = answer(request) if callable(answer) else answer
        if isinstance(answer, Refusal):
            raise answer
        if isinstance(answer, str):
            answer = Raw({"content": answer})
        elif not isinstance(answer, Raw):
            answer = Raw({"tool_calls": answer if isinstance(answer, list) else [answer]}, "tool_calls")
        message = {"role": "assistant", "content": None, **answer.message}
        if calls_of(message):
            message["tool_calls"] = [{"id": self.personality.call_id(), **c} for c in calls_of(message)]
        written = count_tokens(message)
        usage = {"prompt_tokens": used, "completion_tokens": written, "total_tokens": used + written}
        return answer, self.personality.dress(message), usage if self.personality.reports_usage else None


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_POST(self):
        provider = self.server.provider
        provider.connections.add(self.client_address)
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        try:
            if (given := self.headers.get("Authorization", "").removeprefix("Bearer ")) != KEY:
                raise Refusal(401, f"Incorrect API key provided: {given}")
            if self.path == "/v1/embeddings":
                return self._embeddings(provider, body["input"])
            if self.path != "/v1/chat/completions":
                raise Refusal(404, "Not found")
            answer, message, usage = provider.answer(body)
        except Refusal as refusal:
            return self._json(
                {"error": {"message": refusal.message, **refusal.fields}}, refusal.status, refusal.headers
            )
        frame = {"id": "chatcmpl-1", "model": body["model"], "created": int(time.time())}
        if body.get("stream"):
            return self._stream(frame, answer, message, usage if body.get("stream_options") else None)
        if answer.drop_after is not None:
            self.close_connection = True
            return None
        choice = {"index": 0, "message": message, "finish_reason": answer.finish_reason}
        return self._json({**frame, "object": "chat.completion", "choices": [choice], "usage": usage})

    def _embeddings(self, provider, texts):
        if not all(isinstance(text, str) for text in texts):
            raise Refusal(400, "input must be text, not token arrays")
        provider.embedded += texts
        data = [{"index": at, "embedding": [1.0, len(text) % 7, text.count("e")]} for at, text in enumerate(texts)]
        self._json({"object": "list", "data": data, "model": "embedder"})

    def _json(self, value, status=200, headers=None):
        data = json.dumps(value).encode()
        self.send_response(status)
        for name, text in {"Content-Type": "application/json", "Content-Length": len(data), **(headers or {})}.items():
            self.send_header(name, str(text))
        self.end_headers()
        self.wfile.write(data)

    def _stream(self, frame, answer, message, usage):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        choices = [{"delta": delta} for delta in self._deltas(message)]
        choices.append({"delta": {}, "finish_reason": answer.finish_reason})
        chunks = [{"choices": [{"index": 0, **choice}]} for choice in choices]
        if answer.stream_error:
            chunks[-1] = {"error": {"code": 500, "message": answer.stream_error, "type": "server_error"}}
        for number, chunk in enumerate(chunks + [{"choices": [], "usage": usage}] * bool(usage)):
            if number == answer.drop_after:
                self.close_connection = True
                return
            self._chunk(f"data: {json.dumps({**frame, 'object': 'chat.completion.chunk', **chunk})}\n\n")
            if answer.between_chunks:
                answer.between_chunks(number)
        self._chunk("data: [DONE]\n\n")
        self._chunk("")

    def _deltas(self, message):
        def pieces(text):
            size = max(7, len(text) // 12)
            return [text[at : at + size] for at in range(0, len(text), size)]

        yield {"role": "assistant"}
        for name in ("reasoning_content", "content"):
            yield from ({name: piece} for piece in pieces(message.get(name) or ""))
        for index, whole in enumerate(calls_of(message)):
            number = self.server.provider.personality.number(index)
            yield {
                "tool_calls": [{**whole, **number, "function": {"name": whole["function"]["name"], "arguments": ""}}]
            }
            for piece in pieces(whole["function"]["arguments"]):
                yield {"tool_calls": [{**number, "function": {"arguments": piece}}]}

    def _chunk(self, text):
        data = text.encode()
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
