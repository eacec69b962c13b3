"""`mempage mcp`, through the official client."""

import asyncio
import io
import os
import re
import socket
import subprocess
import sys
from contextlib import contextmanager

import httpx2
import pytest
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.types import Implementation

from mempage.cli import main
from mempage.server.mcp import mcp_app, memory_server
from mempage.tools.registry import MEMORY_TOOLS

COMMAND = ["-m", "mempage", "mcp", "--agent", "ada", "--embeddings", "off"]
NOTE = "The spare key is under the blue flowerpot."


def server_of(memory, **options):
    return memory_server(lambda _: memory._store, **options)


async def ask(client, tool, failing=False, **args):
    result = await client.call_tool(tool, args)
    assert result.is_error == failing, result.content
    return result.content[0].text


@pytest.fixture
def chat(monkeypatch, capsys, tmp_path):
    def talk(line):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "stdin", io.StringIO(line))
        assert main(["chat", "--agent", "ada", "--model", "offline", "--embeddings", "off"]) == 0
        return capsys.readouterr().out

    return talk


async def test_a_note_saved_over_stdio_is_recalled_in_a_chat_and_back(chat, tmp_path):
    # An editor starts the server in the open project, whose settings are not the user's.
    (project := tmp_path / "project").mkdir()
    (project / ".env").write_text("MEMPAGE_TIMEZONE=Nowhere/Land\n")
    env = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    async with Client(StdioServerParameters(command=sys.executable, args=COMMAND, env=env, cwd=project)) as client:
        await ask(client, "archival_memory_insert", content=NOTE)
        assert "blue flowerpot" in await asyncio.to_thread(chat, "Where is the spare key?\n我住在杭州\n")
        assert "杭州" in await ask(client, "core_memory_read")
        assert "我住在杭州" in await ask(client, "conversation_search", query="杭州")


@contextmanager
def http_server():
    with subprocess.Popen([sys.executable, *COMMAND, "--port", "0"], stderr=subprocess.PIPE, text=True) as server:
        try:
            yield re.search(r"(http://127\.0\.0\.1:\d+/mcp) with the token (\w+)", server.stderr.readline()).groups()
        finally:
            server.terminate()


async def test_a_note_saved_over_http_with_the_printed_token_is_recalled_in_a_chat(chat):
    with http_server() as (url, token):
        async with httpx2.AsyncClient(trust_env=False) as http:
            for headers in ({}, {"Authorization": f"Bearer {token[:-1]}"}, {"Authorization": token}):
                assert (await http.post(url, json={}, headers=headers)).status_code == 401
            http.headers["Authorization"] = f"Bearer {token}"
            assert (await http.post(url, json={}, headers={"Origin": "https://page.invalid"})).status_code == 403
            assert (await http.post(url, json={}, headers={"Host": "page.invalid"})).status_code == 421
            async with (
                Client(streamable_http_client(url, http_client=http)) as client,
                Client(streamable_http_client(url, http_client=http), mode="legacy") as older,
            ):
                await ask(client, "archival_memory_insert", content=NOTE)
                assert NOTE in await ask(older, "archival_memory_search", query="key")
                assert "blue flowerpot" in await asyncio.to_thread(chat, "Where is the spare key?\n")


@pytest.mark.parametrize(
    ("options", "cause"),
    [(["--host", "0.0.0.0"], "MEMPAGE_TOKEN"), (["--host", "my-box"], "IP address"), (["--read-only"], "no agent")],
)
def test_what_it_will_not_serve(options, cause, capsys, monkeypatch):
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("It listens."))
    assert main([*COMMAND[2:], *options]) == 1
    assert cause in capsys.readouterr().err


def test_a_port_in_use_is_named(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main([*COMMAND[2:], "--port", str(taken.getsockname()[1])]) == 1
    assert "Cannot listen on port" in capsys.readouterr().err


async def test_it_offers_the_registry_and_core_memory(memory, make_memory):
    make_memory("bob").archival.add("Bob keeps goats")
    async with Client(server_of(memory)) as client:
        names = {tool.name for tool in (await client.list_tools()).tools}
        assert names == {*MEMORY_TOOLS, "core_memory_read", "conversation_record"}
        (resource,) = (await client.list_resources()).resources
        for fact in ("Likes tea", "Has a cat"):
            await ask(client, "core_memory_save", section="human", memory=fact)
            assert fact in (await client.read_resource(resource.uri)).contents[0].text
        assert "goats" not in await ask(client, "archival_memory_search", query="goats", agent="bob", agent_id="bob")
        assert "content" in await ask(client, "archival_memory_insert", failing=True)
        assert (await client.list_resource_templates()).resource_templates == []
        with pytest.raises(MCPError, match="no tool"):
            await ask(client, "no_such_tool")
        with pytest.raises(MCPError, match="only resource"):
            await client.read_resource("mempage://bob/core")


async def test_a_conversation_is_recorded_once(make_memory):
    memory = make_memory(timezone="UTC")
    said = [
        {"role": "user", "content": "I sold the boat.", "time": "2025-03-14T09:30:00Z", "id": "1"},
        {"role": "assistant", "content": "To whom?", "id": "2"},
    ]
    async with Client(server_of(memory)) as client:
        assert "2 new" in await ask(client, "conversation_record", messages=said, conversation="main")
        assert "0 new" in await ask(client, "conversation_record", messages=said, conversation="main")
        assert "Message 1" in await ask(client, "conversation_record", failing=True, messages=[{"text": "Hi"}])
        assert "messages" in await ask(client, "conversation_record", failing=True, messages="Hi")
        assert "2025-03-14" in await ask(client, "conversation_search", query="boat")
    assert memory.threads() == ["mcp:main"]


async def test_a_client_cannot_rewrite_what_it_has_not_seen(memory):
    server = server_of(memory)
    async with Client(server) as one, Client(server, client_info=Implementation(name="two", version="1")) as two:
        await ask(one, "core_memory_read")
        await ask(two, "core_memory_read")
        await ask(two, "core_memory_rewrite", section="human", memory="Has a cat")
        assert "Has a cat" in await ask(one, "core_memory_rewrite", failing=True, section="human", memory="Likes tea")
        await ask(one, "core_memory_rewrite", section="human", memory="Has a cat, likes tea")
    assert memory.core["human"].value == "Has a cat, likes tea"


async def test_two_windows_without_sessions_cannot_overwrite_each_other(memory):
    app = mcp_app(server_of(memory))
    async with app.router.lifespan_context(app), httpx2.AsyncClient(transport=httpx2.ASGITransport(app)) as http:
        one, two = (Client(streamable_http_client("http://localhost/mcp", http_client=http)) for _ in range(2))
        async with one, two:
            read = int(re.search(r"human (\d+)", (await ask(one, "core_memory_read")).splitlines()[-1])[1])
            await ask(two, "core_memory_save", section="human", memory="Allergic to nuts")
            await ask(two, "core_memory_read")
            for stale in ({}, {"version": read}):
                why = await ask(one, "core_memory_rewrite", failing=True, section="human", memory="Tea", **stale)
                assert "Allergic to nuts" in why and f"version={read + 1}" in why
            await ask(one, "core_memory_rewrite", section="human", memory="Tea, no nuts", version=read + 1)
    assert memory.core["human"].value == "Tea, no nuts"


async def test_chats_that_each_number_their_messages_from_one_are_all_recorded(memory):
    chats = [["I moved to Graz.", "Since May?", "Yes"], ["My PIN is 4711.", "Keep it?", "Yes", "Kept."]]

    async def record(client, texts):
        said = [{"role": ("user", "assistant")[at % 2], "content": text, "id": at + 1} for at, text in enumerate(texts)]
        return await ask(client, "conversation_record", messages=said)

    async with Client(server_of(memory)) as client:
        for chat in chats:
            assert f"{len(chat)} new" in await record(client, chat)
        assert [message.text for message in memory.recall.messages("mcp")] == chats[0] + chats[1]
        memory.redact("Graz")
        for chat in chats:
            assert "0 new" in await record(client, chat)


async def test_read_only_changes_nothing(memory):
    memory.archival.add(NOTE)
    async with Client(server_of(memory, read_only=True)) as client:
        offered = (await client.list_tools()).tools
        assert all(tool.annotations.read_only_hint for tool in offered)
        assert NOTE in await ask(client, "archival_memory_search", query="key")
        for name in ("archival_memory_insert", "core_memory_save", "conversation_record"):
            with pytest.raises(MCPError, match="read-only"):
                await ask(client, name, content="x", section="human", memory="x")
    assert memory.archival.count() == 1


async def test_a_client_can_have_a_note_forgotten(memory):
    async with Client(server_of(memory)) as client:
        await ask(client, "archival_memory_insert", content=NOTE)
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert tools["memory_forget"].input_schema["required"] == ["about"]
        await ask(client, "memory_forget", about="spare key")
        assert "flowerpot" not in await ask(client, "archival_memory_search", query="spare key")
