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
from mempage.entries import Entry, is_model_step, new_id, storable
from mempage.entries.convert import sent_args, split_content
from mempage.errors import InputError, MempageError
from mempage.events import Retract, Text
from mempage.language import tokens
from mempage.models.chat.endings import was_cut_off, words_of
from mempage.models.chat.listener import NO_RETRACTING, SEPARATOR
from mempage.nodes.run import FORK_AT
from mempage.runtime import flow
from mempage.server import resent
from mempage.server.completions import Answer, Completion, Json, Writer, event
from mempage.server.lent_tools import lending
from mempage.server.refusals import Refusal, refusal_of

WITH_MEMORY, PLAIN = "mempage", "mempage-plain"

Parts = AsyncGenerator[str | Answer]
"""The words as they come, and then the whole answer."""


def _call_id(step: Entry, index: int) -> str:
    """Providers repeat their ids. This one leads back to its step."""
    return f"call_{step['id']}_{index}"


class _ChatTurn(Turn):
    """The turn that a request begins or, with the results of its tools, goes on with."""

    _told = 0
    """How many of the turn's entries earlier requests have answered for."""

    def begin(self, request: Completion) -> Any:
        sent = request.history
        history = [message for message in sent if message.type != "system"]
        asked = [message for message in history if message.type == "human"]
        if not asked or history[-1].type == "ai":
            raise InputError("The last message must be the user's, or the result of a tool.")
        if not (asked[-1].text.strip() or split_content(asked[-1].content)[1]):
            raise InputError("The user's message is empty.")
        results = self._awaited_results(history)
        # A limit on tokens would also cut the model's thoughts and its calls of the memory tools.
        self._spec = replace(lending(self._spec, request, results), sampling=request.sampling._replace(max_tokens=None))
        if results:
            return self.decision("approve")
        self._thread, unheard, fork = resent.place(self._store, history)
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
        step_id = storable(last.tool_call_id).removeprefix("call_").rpartition("_")[0]
        if not (thread := self._store.threads.holding([step_id], resent.PREFIX)):
            return {}
        state = self._graph.get_state({"configurable": {"thread_id": thread.thread_id}})
        if not state.interrupts or (step := state.values["journal"][-1])["id"] != step_id:
            return {}
        self._thread, self._told = thread.name, len(state.values["journal"])
        given = {message.tool_call_id: message for message in history if isinstance(message, ToolMessage)}
        calls = enumerate(step["calls"])
        return {call["id"]: result for at, call in calls if (result := given.get(_call_id(step, at)))}

    def answer(self) -> Answer:
        """Unlike a `Reply`, it leaves out the part of the turn that the client has had."""
        journal = self._result.get("journal") or self._graph.get_state(self._config).values["journal"]
        steps = list(filter(is_model_step, journal[self._told :]))
        calls = [
            ToolCall(id=_call_id(journal[-1], at), name=call["name"], args=sent_args(call))
            for at, call in enumerate(journal[-1].get("calls", ()))
            if call["name"] in self._spec.settings.require_approval and "error" not in call
        ]
        # An app may show the usage, or trim its history by it, so an estimate is better than none.
        sent = sum(step["tokens"][1] or step["tokens"][0] for step in steps)
        written = sum(step["tokens"][2] or tokens.estimate(step["text"]) for step in steps)
        return Answer(SEPARATOR.join(step["text"] for step in steps if step["text"]), calls, sent, written)


async def _with_memory(agent: Agent, request: Completion) -> Parts:
    options: Any = {"response_format": request.answer_schema, "config": {"metadata": {NO_RETRACTING: True}}}
    # `begin` finds the thread. Until then the turn has a name of its own, and so waits for no other.
    turn = _ChatTurn(agent.graph, agent._spec, agent.memory._store, new_id(), options)
    if request.stream:
        events: Any = turn.astream(_ChatTurn.begin, request)
        async with aclosing(events):
            async for happened in events:
                if isinstance(happened, Text | Retract):
                    # What was sent cannot be taken back, so a second attempt starts a paragraph.
                    yield happened.text if isinstance(happened, Text) else SEPARATOR
    else:
        await turn.arun(_ChatTurn.begin, request)
    yield await flow.in_thread(turn.answer)


async def _plain(agent: Agent, request: Completion) -> Parts:
    model, schema = agent._spec.models.get(), request.answer_schema and {"title": "answer"} | request.answer_schema
    asking = model.ask(request.history, request.tool_schemas, {}, schema=schema, sampling=request.sampling)
    message = (await flow.arun(asking)).message
    usage: Any = message.usage_metadata or {}
    yield (text := words_of(message)[0])
    spent = usage.get("input_tokens", 0), usage.get("output_tokens", 0)
    yield Answer(text, message.tool_calls, *spent, is_cut_off=was_cut_off(message))


async def _events(writer: Writer, part: str | Answer, rest: Parts) -> AsyncIterator[str]:
    async with aclosing(rest):
        yield writer.chunk(role="assistant", content="")
        try:
            part = part.removeprefix(SEPARATOR) if isinstance(part, str) else part
            while isinstance(part, str):
                yield writer.chunk(content=part)
                part = await anext(rest)
            yield writer.ending(part)
        except Exception as error:
            # The status is sent already, so this is the only way to tell.
            yield event(refusal_of(error).body)
            if not isinstance(error, MempageError):
                raise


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
