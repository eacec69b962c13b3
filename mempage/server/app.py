"""One app for chat programs, the page and MCP."""

from collections.abc import Collection

from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp

from mempage.agent import Agent
from mempage.entries import checked_name
from mempage.errors import MempageError
from mempage.server import chat, page
from mempage.server.guard import guarded
from mempage.server.mcp import mcp_app, memory_server
from mempage.server.refusals import Refusal, refusal_of


def _agent_for(request: Request, agent: Agent, user_header: str | None) -> Agent:
    if not user_header:
        return agent
    # With two, one may be the visitor's own, which a proxy has passed on.
    if len(users := request.headers.getlist(user_header)) != 1 or not users[0].strip():
        raise Refusal(401, f"A request has to name its user, in one {user_header} header.")
    user = users[0].encode("latin-1").decode(errors="backslashreplace").strip()
    return agent._serving(checked_name(user, "The user's name"))


async def _refuse(_: Request, error: Exception) -> Response:
    return refusal_of(error).response()


def create_app(
    agent: Agent,
    token: str,
    user_header: str | None = None,
    hosts: Collection[str] = (),
    origins: Collection[str] = (),
) -> ASGIApp:
    """With `user_header`, each request gets the memory of the agent id that it gives there."""
    mcp = mcp_app(memory_server(lambda request: (request.state.agent if request else agent).memory._store))
    routes = Starlette(
        routes=[*chat.ROUTES, *page.ROUTES, *mcp.routes],
        exception_handlers=dict.fromkeys([HTTPException, MempageError, ValidationError, Exception], _refuse),
        lifespan=mcp.router.lifespan_context,
    )

    def admit(request: Request) -> None:
        request.state.agent = _agent_for(request, agent, user_header)

    return guarded(routes, token, hosts, origins, admit)
