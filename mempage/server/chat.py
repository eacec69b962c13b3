"""`/v1/models` and `/v1/chat/completions`."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from langchain_core.messages import BaseMessage, RemoveMessage, ToolCall, ToolMessage
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from mempage.agent import Agent
from mempage.agent.turns import Turn
from mempage.entries import Entry, new_id, position, well_formed
from mempage.entries.convert import sent_args
from mempage.errors import InputError
from mempage.events import Reply, Retract, Text
from mempage.models.endings import split_thinking
from mempage.models.listener import NO_RETRACTING, SEPARATOR
from mempage.nodes.run import FORK_AT
from mempage.runtime import flow
from mempage.server import resent
from mempage.server.completions import Answer, Completion, Json, Writer, event
from mempage.server.lent_tools import lending
from mempage.server.refusals import Refusal, refusal_of
from mempage.stores.agent_store import AgentStore
from mempage.stores.recall.log import Log

WITH_MEMORY, PLAIN = "mempage", "mempage-plain"

Parts = AsyncGenerator[str | Answer]
"""The words as they come, and then the whole answer."""


def _newest(store: AgentStore, name: str) -> Entry:
    (thread, *_) = store.threads.named(name)
    return next(Log(store, thread).entries(position(thread.head) - 1)).entry


def _call_id(step: Entry, index: int) -> str:
    """Providers repeat their ids. This one leads back to its step."""
    return f"call_{step['id']}_{index}"


class _ChatTurn(Turn):
    """The turn that a request begins or, with the results of its tools, goes on with."""

    _so_far: Reply | None = None

    def begin(self, request: Completion) -> Any:
        sent = request.history
        history = [message for message in sent if message.type != "system"]
        if not any(message.type == "human" for message in history) or history[-1].type == "ai":
            raise InputError("The last message must be the user's, or the result of a tool.")
        if results := self._awaited_results(history):
            self._spec, self._so_far = lending(self._spec, request, results), self._reply()
            return self.decision("approve")
        self._thread, unheard, fork = resent.place(self._store, history)
        self._spec = lending(self._spec, request, {})
        self._answer_in()
        self._config["configurable"][FORK_AT] = fork
        for message in unheard:
            message.id = self._message_id = message.id or new_id()
            if history[-1].type == "tool" and getattr(message, "tool_calls", None):
                # Words beside a call would count as the answer, and end the turn.
                message.content = ""
        instructions = [message for message in sent if message.type == "system"]
        return {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES)] * bool(fork) + instructions + unheard}

    def _awaited_results(self, history: list[BaseMessage]) -> dict[str, ToolMessage]:
        """If a thread waits for the last of them, it becomes this turn's."""
        if not isinstance(last := history[-1], ToolMessage):
            return {}
        step_id = last.tool_call_id.removeprefix("call_").rpartition("_")[0]
        thread = self._store.threads.holding([step_id], resent.PREFIX)
        if not thread or (step := _newest(self._store, thread.name))["id"] != step_id:
            return {}
        if not replace(self, _thread=thread.name).is_paused():
            return {}
        self._thread = thread.name
        given = {message.tool_call_id: message for message in history if isinstance(message, ToolMessage)}
        calls = enumerate(step["calls"])
        return {call["id"]: result for at, call in calls if (result := given.get(_call_id(step, at)))}

    def answer(self, reply: Reply) -> Answer:
        """A reply is that of the whole turn, and the client has had its start."""
        text, sent, written = reply.text, reply.usage["input_tokens"], reply.usage["output_tokens"]
        if before := self._so_far:
            text = text.removeprefix(before.text).removeprefix(SEPARATOR)
            sent, written = sent - before.usage["input_tokens"], written - before.usage["output_tokens"]
        step = _newest(self._store, self._thread)
        calls = [
            ToolCall(id=_call_id(step, at), name=call["name"], args=sent_args(call))
            for at, call in enumerate(step.get("calls", ()))
            if call["name"] in self._spec.settings.require_approval and "error" not in call
        ]
        return Answer(text, calls, sent, written)


async def _with_memory(agent: Agent, request: Completion) -> Parts:
    options: Any = {"response_format": request.answer_schema, "config": {"metadata": {NO_RETRACTING: True}}}
    turn = _ChatTurn(agent.graph, agent._spec, agent.memory._store, new_id(), options)
    if not request.stream:
        yield await flow.in_thread(turn.answer, await turn.arun(_ChatTurn.begin, request))
        return
    async with aclosing(turn.astream(_ChatTurn.begin, request)) as events:  # type: ignore[type-var]
        async for happened in events:
            if isinstance(happened, Reply):
                yield await flow.in_thread(turn.answer, happened)
            elif isinstance(happened, Text | Retract):
                # What was sent cannot be taken back, so a second attempt starts a paragraph.
                yield happened.text if isinstance(happened, Text) else SEPARATOR


async def _plain(agent: Agent, request: Completion) -> Parts:
    schema = request.answer_schema
    asking = agent._spec.models.get().ask(
        request.history, request.tool_schemas, {}, schema=schema and {"title": "answer"} | schema
    )
    message = (await flow.arun(asking)).message
    usage: Any = message.usage_metadata or {}
    yield (text := well_formed(split_thinking(message.text)[0]))
    yield Answer(text, message.tool_calls, usage.get("input_tokens", 0), usage.get("output_tokens", 0))


async def _events(writer: Writer, part: str | Answer, rest: Parts) -> AsyncIterator[str]:
    async with aclosing(rest):
        yield writer.chunk(role="assistant", content="")
        try:
            part = part.removeprefix(SEPARATOR) if isinstance(part, str) else part
            while isinstance(part, str):
                yield writer.chunk(content=part)
                part = await anext(rest)
            yield writer.ending(part)
        except Exception as error:  # noqa: BLE001 - the status is sent already, so this is the only way to tell
            yield event(refusal_of(error).body)


def _model(name: str) -> Json:
    if name not in (WITH_MEMORY, PLAIN):
        names = f"{WITH_MEMORY!r}, and {PLAIN!r} for no memory"
        raise Refusal(404, f"There is no model {name!r} here. The models are {names}.", "model_not_found", "model")
    return {"id": name, "object": "model", "created": 0, "owned_by": "mempage"}


async def _models(http: Request) -> Response:
    if name := http.path_params.get("name"):
        return JSONResponse(_model(name))
    return JSONResponse({"object": "list", "data": [_model(WITH_MEMORY), _model(PLAIN)]})


async def _complete(http: Request) -> Response:
    request = Completion.model_validate_json(await http.body())
    parts = (_plain if _model(request.model)["id"] == PLAIN else _with_memory)(http.state.agent, request)
    if request.stream:
        # The status waits for the first words, so that it can tell of a failure before them.
        return StreamingResponse(_events(Writer(request), await anext(parts), parts), media_type="text/event-stream")
    (answer,) = [part async for part in parts if isinstance(part, Answer)]
    return JSONResponse(Writer(request).whole(answer))


ROUTES = [
    Route("/v1/models", _models),
    Route("/v1/models/{name}", _models),
    Route("/v1/chat/completions", _complete, methods=["POST"]),
]
