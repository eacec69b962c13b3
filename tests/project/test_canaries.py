"""Each test fails when a library changes something undocumented that mempage relies on, mostly in silence.

Its docstring names the code to look at.
"""

import asyncio
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import TypedDict
from unittest import mock

import pytest
from langchain_core.tools import BaseTool, tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

import mempage
from mempage.graph.guard import AgentGraph
from mempage.models.chat.openai_tap import tapped
from mempage.stores.checkpoints import format as checkpoint_format
from mempage.testing import FakeModel, say
from tests.support.embeddings import WordEmbeddings

THREAD = {"configurable": {"thread_id": "t"}}


class State(TypedDict):
    n: int


def graph_of(node, checkpointer=None):
    return StateGraph(State).add_node("step", node).add_edge(START, "step").compile(checkpointer)


def test_chromas_index_files_have_the_names_that_are_blanked(make_memory, data_dir):
    """vectors/embedded.py: they would hold uninitialised memory, and so erased text."""
    with make_memory(embeddings=WordEmbeddings(size=384)) as memory:
        memory.archival.add("Bees like thyme")
        memory.archival.search("Bees")
    (index,) = (path for path in data_dir.glob("chroma/*/*") if path.is_dir())
    files = {path.name: path.read_bytes() for path in index.iterdir()}
    assert files.keys() == {"data_level0.bin", "header.bin", "length.bin", "link_lists.bin"}
    assert files["data_level0.bin"]
    assert not any(files["data_level0.bin"] + files["length.bin"] + files["link_lists.bin"])


def test_an_index_that_chroma_has_saved_is_marked_and_so_not_blanked(make_memory, data_dir):
    """vectors/embedded.py: blanking a saved index would lose its vectors."""
    with make_memory(embeddings=WordEmbeddings(size=4)) as memory:
        store = memory._store
        batch = {"ids": list(map(str, range(1000))), "embeddings": [[1, n, 0, 0] for n in range(1000)]}
        store.storage.vectors.chroma.write("saved", batch)
    (marker,) = data_dir.glob("chroma/saved/*/index_metadata.pickle")
    assert any(marker.with_name("data_level0.bin").read_bytes())


def test_chatopenai_calls_through_the_clients_that_are_tapped():
    """models/chat/openai_tap.py: without the tap, reasoning and refusals would go unseen."""
    plain = ChatOpenAI(model="any", api_key="none", base_url="http://127.0.0.1:9/v1")
    model = tapped(plain, 1)
    assert {type(model.client).__module__, type(model.async_client).__module__} == {tapped.__module__}
    assert model.root_client.max_retries == model.root_async_client.max_retries == 0
    for field, call in (("client", lambda m: m.invoke("Hi")), ("async_client", lambda m: asyncio.run(m.ainvoke("Hi")))):
        spy = mock.Mock()
        spy.create.side_effect = spy.with_raw_response.create.side_effect = LookupError
        with pytest.raises(LookupError):
            call(plain.model_copy(update={field: spy}))


def test_a_nodes_writes_come_with_the_path_and_names_that_the_saver_knows(make_agent):
    """checkpoints/compact.py defers such writes, and checkpoints/format.py stores the names as numbers."""
    agent = make_agent(model=FakeModel(default=say("OK")), embeddings=False)
    saver = agent.memory.checkpointer
    with mock.patch.object(saver, "put_writes", autospec=True, side_effect=saver.put_writes) as put_writes:
        agent.send("Hello")
    paths = {[*call.args, *call.kwargs.values()][3] for call in put_writes.call_args_list}
    assert "~__pregel_pull, call_model" in paths <= set(checkpoint_format._NAMES)
    checkpoint = next(saver.list(None)).checkpoint
    assert checkpoint.keys() == checkpoint_format._STANDARD
    assert "branch:to:call_model" in checkpoint["channel_versions"]


async def test_a_cancel_is_written_as_a_cancelled_error():
    """checkpoints/saver.py leaves that write out, since it would outlive the turn."""
    saver, inside = InMemorySaver(), asyncio.Event()

    async def wait(_):
        inside.set()
        await asyncio.sleep(60)

    with mock.patch.object(saver, "aput_writes", wraps=saver.aput_writes) as writes:
        task = asyncio.create_task(graph_of(wait, saver).ainvoke({"n": 0}, THREAD, stream_mode="custom"))
        await inside.wait()
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task
        await asyncio.sleep(0.05)
    assert asyncio.CancelledError in {type(value) for call in writes.call_args_list for _, value in call.args[1]}


def test_only_a_nested_graph_is_given_a_checkpoint_namespace():
    """graph/guard.py takes no lock inside a parent graph. test_studio covers the server's `assistant_id`."""
    inner, seen = graph_of(lambda _: None), []
    stream = type(inner).stream

    def spy(self, input, config=None, **options):
        seen.append(bool(config["configurable"].get("checkpoint_ns")))
        return stream(self, input, config, **options)

    with mock.patch.object(type(inner), "stream", spy):
        graph_of(inner, InMemorySaver()).invoke({"n": 0}, THREAD)
    assert seen == [False, True]


async def test_every_way_to_run_a_copy_of_the_graph_passes_the_guard(storage):
    """graph/wiring.py swaps the compiled graph's class, and graph/guard.py overrides only the two streams."""
    graph = mempage.build_graph("ada", model=FakeModel(default=say("OK")), embeddings=False, **storage)
    copy, hello = graph.with_config(tags=["x"]).copy({"checkpointer": InMemorySaver()}), {"messages": ["Hello"]}
    with mock.patch.object(AgentGraph, "_claim", autospec=True, side_effect=AgentGraph._claim) as claim:
        copy.invoke(hello, THREAD)
        copy.batch([hello], THREAD)
        await copy.ainvoke(hello, THREAD)
        assert [event async for event in copy.astream_events(hello, THREAD)]
    assert claim.call_count == 4


def test_the_first_node_of_a_thread_runs_at_step_one():
    """nodes/receive.py tells a new thread from a fork by it."""
    steps = []
    graph = graph_of(lambda _, config: steps.append(config["metadata"]["langgraph_step"]), InMemorySaver())
    for _ in range(2):
        graph.invoke({"n": 0}, THREAD)
    assert steps[0] == 1 < steps[1]


def test_a_pause_and_a_pending_step_are_stored_under_the_names_that_history_looks_for():
    """recall/history.py and checkpoints/pruning.py, which also write checkpoints of version 4 by hand."""
    saver = InMemorySaver()
    graph_of(lambda _: interrupt("?"), saver).invoke({"n": 0}, THREAD)
    paused, first = saver.list(THREAD)
    assert [channel for _, channel, _ in paused.pending_writes] == ["__interrupt__"]
    assert paused.checkpoint["channel_values"].keys() == {"n", "branch:to:step"}
    assert first.checkpoint["channel_values"].keys() == {"__start__"}
    assert (paused.checkpoint["v"], paused.metadata["step"]) == (4, 0)
    assert empty_checkpoint()["id"] > paused.checkpoint["id"]


def test_keys_with_two_underscores_stay_out_of_checkpoints():
    """nodes/run.py and locks.py pass a thread's name and its locks under such keys."""
    saver = InMemorySaver()
    graph_of(lambda _: None, saver).invoke({"n": 0}, {"configurable": {"thread_id": "t", "__ours": "x", "theirs": "x"}})
    assert saver.get_tuple(THREAD).metadata.keys() & {"__ours", "theirs"} == {"theirs"}


def test_a_tool_shows_whether_it_is_async():
    """tools/user.py runs the others on threads of its own."""

    class Blocking(BaseTool):
        def _run(self):
            return ""

    assert Blocking._arun is BaseTool._arun
    assert tool("f", description="f")(lambda: "").coroutine is None


def test_a_script_that_just_ends_gets_its_work_done_while_executors_still_run(make_memory, data_dir):
    """workers.py registers a private exit hook. Chroma is first imported after the script's last line."""
    script = """
import sys, time, mempage
from mempage.testing import FakeModel, say
from tests.support.embeddings import WordEmbeddings

class Late(WordEmbeddings):
    def embed_documents(self, texts):
        time.sleep(0.3)
        return super().embed_documents(texts)

model = FakeModel([say("Noted.")])
agent = mempage.Agent("ada", model=model, learning_model="offline", data_dir=sys.argv[1], embeddings=Late())
agent.send("I live in Porto.")
"""
    run = subprocess.run([sys.executable, "-c", script, data_dir], cwd=Path(__file__).parents[2], capture_output=True)
    assert (run.returncode, run.stderr) == (0, b"")
    store = make_memory(embeddings=False)._store
    (held,) = store.storage.vectors.pages(store.scope("archive"), "documents")
    assert held["documents"][0].startswith("I live in Porto")
    assert store.scope().dimension
