"""A chat service for many users: streaming, learning, a knowledge base that they all read, and "what I know of you".

    pip install fastapi uvicorn
    MEMPAGE_MODEL=offline uvicorn examples.fastapi_bot:app
    curl -N localhost:8000/chat -H 'X-User: ada' --json '{"text": "My name is Ada"}'
    curl localhost:8000/me/facts -H 'X-User: ada'

The model and the storage come from the environment: MEMPAGE_MODEL, MEMPAGE_HOME or, for several workers,
MEMPAGE_DATABASE_URL and MEMPAGE_CHROMA_URL.
"""

from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import Depends, FastAPI, Header, Request
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import BaseModel, Field

from mempage import Agent, Block, Memory
from mempage.errors import ConflictError, InputError, NotFoundError
from mempage.records import Fact

POLICY = Block(value="Be brief. Never promise a refund.", shared="shop", read_only=True)
HANDBOOK = ["Orders ship within two days.", "Returns are free for 30 days."]


@asynccontextmanager
async def lifespan(app: FastAPI):
    with Memory("editor") as editor:
        editor.archival.attach("handbook")
        editor.archival.add(HANDBOOK, shared="handbook")
    async with Agent("bot", learn=True, blocks={"policy": POLICY}, archives=["handbook"]) as agent:
        yield {"bot": agent.as_runnable(lambda runtime: runtime.context["user"])}


def signed_in(x_user: Annotated[str, Header(min_length=1, max_length=200)]) -> str:
    """Put your own authentication here: whoever can name an id reads its memory."""
    return f"user:{x_user}"


class Message(BaseModel):
    text: str = Field(pattern=r"\S", max_length=20_000)
    thread: str = Field(default="main", pattern=r"^[\w-]{1,100}$")


class Correction(BaseModel):
    text: str = Field(pattern=r"\S", max_length=2000)


User = Annotated[str, Depends(signed_in)]


def memory_of(user: User):
    with Memory(user) as memory:
        yield memory


Own = Annotated[Memory, Depends(memory_of)]
app = FastAPI(lifespan=lifespan)


@app.post("/chat")
async def chat(message: Message, user: User, request: Request):
    chunks = request.state.bot.astream(message.text, {"configurable": {"user": user, "thread_id": message.thread}})
    return StreamingResponse((chunk.text async for chunk in chunks), media_type="text/plain")


@app.get("/me/facts")
async def facts(memory: Own, after: str | None = None) -> list[Fact]:
    return await memory.facts.alist(limit=100, after=after)


@app.put("/me/facts/{id}")
async def correct(id: str, correction: Correction, memory: Own) -> Fact:
    return await memory.facts.acorrect(id, correction.text)


@app.delete("/me/facts/{id}")
async def forget(id: str, memory: Own) -> None:
    await memory.aforget(await memory.facts.aget(id))


@app.delete("/me")
def erase(memory: Own):
    return memory.erase()


@app.exception_handler(NotFoundError)
@app.exception_handler(ConflictError)
@app.exception_handler(InputError)
def refuse(_: Request, error: Exception):
    status = 404 if isinstance(error, NotFoundError) else 409 if isinstance(error, ConflictError) else 422
    return JSONResponse({"detail": str(error)}, status)
