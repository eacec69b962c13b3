"""The shape of the loop, and the rules that its entry points share."""

import pytest
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from mempage import MemoryMiddleware, build_graph, errors
from mempage.entries import EDIT_TOOLS, LOOKUP_TOOLS
from mempage.testing import FakeModel, call, say
from mempage.tools.registry import MEMORY_TOOLS


def test_the_drawn_graph_names_its_ways_back(make_agent):
    labelled = {(edge.source, edge.data, edge.target) for edge in make_agent().graph.get_graph().edges if edge.data}
    assert labelled == {
        ("dispatch_tools", "heartbeat", "compile_context"),
        ("compile_context", "window full", "compact"),
        ("compile_context", "edited", "receive"),
        ("call_model", "retry", "compile_context"),
    }


def test_stored_entries_know_each_tool_as_an_edit_or_a_lookup():
    assert sorted([*EDIT_TOOLS, *LOOKUP_TOOLS]) == sorted(MEMORY_TOOLS)


def test_the_middleware_says_which_options_it_cannot_honour(storage, caplog):
    with pytest.raises(errors.ConfigError, match="HumanInTheLoopMiddleware"):
        MemoryMiddleware(require_approval=["core_memory_save"], **storage)
    MemoryMiddleware(base_url="http://127.0.0.1:1/v1", timeout=5, **storage).close()
    assert not caplog.text
    MemoryMiddleware(model="offline", max_steps=3, **storage).close()
    assert "ignores model, max_steps" in caplog.text


def test_a_tool_can_end_the_turn_with_its_result(make_agent):
    @tool(return_direct=True)
    def receipt() -> str:
        """Prints the receipt."""
        return "Paid: 4 euros"

    model = FakeModel([call("receipt"), say("Bye")])
    agent = make_agent(model=model, tools=[receipt])
    reply = agent.send("My receipt, please")
    assert (reply.text, reply.steps, reply.stop_reason) == ("Paid: 4 euros", 1, "reply")
    assert agent.send("Thanks").text == "Bye"


@pytest.mark.parametrize("own_checkpoints", [None, True])
def test_a_hand_off_leaves_the_graph_once_its_result_is_stored(storage, own_checkpoints):
    def transfer() -> Command:
        """Hands over to billing."""
        result = ToolMessage("Handed over", tool_call_id="1")
        return Command(goto="billing", graph=Command.PARENT, update={"messages": [result]})

    model = FakeModel([[say("One moment."), call("transfer")], say("Back")])
    front = build_graph(model=model, tools=[transfer], embeddings=False, checkpointer=own_checkpoints, **storage)
    parent = StateGraph(MessagesState).add_node("front", front).add_edge(START, "front")
    app = parent.add_node("billing", lambda _: {"messages": [("ai", "Billing here.")]}).compile(InMemorySaver())
    config = {"configurable": {"thread_id": "t", "agent_id": "ada"}}
    output = app.invoke({"messages": ["My bill is wrong"]}, config)
    assert [message.text for message in output["messages"]] == ["My bill is wrong", "One moment.", "Billing here."]
    app.invoke({"messages": ["Another thing"]}, config)
    assert "Handed over" in model.requests[1].text
