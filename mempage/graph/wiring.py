"""The loop.

START → receive → compile_context → call_model → (approve) → dispatch_tools → END
                    ↑  ↓      ↑                                    │
                    compact   └──────────── heartbeat ─────────────┘
"""

from typing import Any

from langchain_core.runnables import RunnableConfig, RunnableLambda
from langgraph.graph import END, START, MessagesState
from langgraph.types import Checkpointer

from mempage.graph.guard import AgentGraph, Builder
from mempage.nodes.approve import approve
from mempage.nodes.call_model import call_model
from mempage.nodes.compact import compact
from mempage.nodes.compile_context import compile_context
from mempage.nodes.dispatch_tools import dispatch_tools
from mempage.nodes.receive import receive
from mempage.nodes.run import Node
from mempage.nodes.state import Route, RunContext, State
from mempage.paging.spec import Setup


def _next_node(state: Route) -> str:
    return state["turn"]["next"]


class _Edge(RunnableLambda[Route, str]):
    """Untraced: a run of its own would cost more than the lookup, and tell nothing."""

    def invoke(self, input: Route, config: RunnableConfig | None = None, **_: Any) -> str:
        return _next_node(input)

    async def ainvoke(self, input: Route, config: RunnableConfig | None = None, **_: Any) -> str:
        return _next_node(input)


_next = _Edge(_next_node)


def wire(setup: Setup, checkpointer: Checkpointer) -> AgentGraph:
    builder = Builder(State, RunContext, input_schema=MessagesState, output_schema=MessagesState)
    for step in (receive, compile_context, compact, call_model, approve, dispatch_tools):
        builder.add_node(step.__name__, Node(setup, step))
    builder.add_edge(START, "receive")
    builder.add_conditional_edges("receive", _next, ["compile_context", END])
    # Back to receive when `update_state` has edited the conversation.
    builder.add_conditional_edges("compile_context", _next, ["call_model", "compact", "receive"])
    builder.add_edge("compact", "compile_context")
    # Back to compile_context when the provider found the prompt too long.
    builder.add_conditional_edges("call_model", _next, ["dispatch_tools", "approve", "compile_context"])
    builder.add_edge("approve", "dispatch_tools")
    builder.add_conditional_edges("dispatch_tools", _next, ["compile_context", END])
    return builder.compile_guarded(setup, checkpointer)
