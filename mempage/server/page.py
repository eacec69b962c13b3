"""The live page: its parts, and the changes that it can make."""

from collections.abc import Callable
from typing import Any

from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from mempage.agent import Agent
from mempage.entries import checked_name
from mempage.errors import ConflictError, NotFoundError
from mempage.knowledge.listing import find_fact, public_facts
from mempage.runtime.flow import in_thread
from mempage.stores.core import StaleBlockError
from mempage.stores.outline import MAX_ROW
from mempage.views import parts
from mempage.views.inspector import live_page

# The page's address has the token, and what it loads is private.
_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class _Fields(BaseModel):
    id: str = ""
    text: str = ""
    label: str = ""
    version: int | None = None


def _change(agent: Agent, action: str, given: _Fields) -> dict[str, str]:
    """Returns what the page is to say, and which fact it is to show."""
    memory = agent.memory
    match action:
        case "correct":
            return {"said": "Corrected.", "fact": memory.facts.correct(given.id, given.text).id}
        case "forget":
            memory.forget(fact := memory.facts.get(given.id))
            return {"said": f"Forgotten: {fact.text}"}
        case "restore":
            stored = find_fact(memory._store, checked_name(given.id, "A fact's id"), forgotten=True)
            memory.restore(fact := public_facts(memory._store, [stored])[0])
            return {"said": f"Restored: {fact.text}", "fact": fact.id}
        case "block":
            try:
                memory.core.set(given.label, given.text, given.version)
            except StaleBlockError:
                raise ConflictError("The block has changed meanwhile. Copy your text, cancel and edit again.") from None
            return {"said": "Saved."}
        case "cancel":
            agent.cancel_reminder(given.id)
            return {"said": "The reminder is cancelled."}
        case "chat":
            reply = agent.send(given.text)
            # Someone is watching memory change, so learning does not wait for more messages.
            agent._after_turn.hurry(agent.agent_id)
            return {"said": reply.text}
    raise NotFoundError(f"There is no action {action!r}.")


async def _answer(work: Callable[[], Any]) -> Response:
    return Response(await in_thread(lambda: parts.as_json(work())), headers=_HEADERS, media_type="application/json")


def _part(read: Callable[..., Any]) -> Callable[[Request], Any]:
    async def endpoint(request: Request) -> Response:
        rows = [min(row, MAX_ROW) for row in request.path_params.values()]
        return await _answer(lambda: read(request.state.agent.memory._store, *rows))

    return endpoint


async def _action(request: Request) -> Response:
    given = _Fields.model_validate_json(await request.body())
    return await _answer(lambda: _change(request.state.agent, request.path_params["action"], given))


ROUTES = [
    Route("/", lambda _: HTMLResponse(live_page(), headers=_HEADERS)),
    *(Route(f"/api/{name}", _part(read)) for name, read in parts.WHOLE.items()),
    *(Route(f"/api/{name}/{{first:int}}-{{last:int}}", _part(read)) for name, read in parts.PAGED.items()),
    Route("/api/{action}", _action, methods=["POST"]),
]
