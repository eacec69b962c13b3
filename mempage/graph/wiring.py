"""The loop.

START → receive → compile_context → call_model → (approve) → dispatch_tools → END
                    ↑  ↓      ↑                                    │
                    compact   └──────────── heartbeat ─────────────┘

A turn may also leave by `hand_off`, to a parent graph, or by `refuse`, with an error.
"""

from typing import Any, cast

from langchain_core.runnables import RunnableConfig, RunnableLambda
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Checkpointer

from mempage.graph.guard import AgentGraph
from mempage.nodes.approve import approve
from mempage.nodes.call_model import call_model
from mempage.nodes.compact import compact
from mempage.nodes.compile_context import compile_context
from mempage.nodes.dispatch_tools import dispatch_tools
from mempage.nodes.exits import hand_off, refuse
from mempage.nodes.receive import receive
from mempage.nodes.run import Node
from mempage.nodes.state import Route, State, joined
from mempage.window.spec import AgentSpec


class _Router(RunnableLambda[Route, str]):
    """Untraced: a run of its own would cost more than the decision, and tell nothing."""

    def invoke(self, input: Route, config: RunnableConfig | None = None, **_: Any) -> str:
        return str(self.func(input))

    async def ainvoke(self, input: Route, config: RunnableConfig | None = None, **_: Any) -> str:
        return self.invoke(input)


def wire(spec: AgentSpec, checkpointer: Checkpointer, public: Any = MessagesState) -> AgentGraph:
    graph = StateGraph(joined(State, public), input_schema=public, output_schema=public)
    for step in (receive, compile_context, compact, call_model, approve, dispatch_tools, hand_off, refuse):
        graph.add_node(step.__name__, Node(spec, step))

    def branch(node: str, *targets: str, **labels: str) -> None:
        """A node names the one that is next. After `update_state` that may be out of reach, so the first stands in."""

        def next_node(state: Route) -> str:
            target = state["turn"]["next"] if state["turn"]["next"] in targets else targets[0]
            return labels.get(target, target)

        graph.add_conditional_edges(node, _Router(next_node), {labels.get(to, to): to for to in targets})

    graph.add_edge(START, "receive")
    branch("receive", "compile_context", "refuse", END)
    branch("compile_context", "call_model", "compact", "receive", compact="window full", receive="edited")
    graph.add_edge("compact", "compile_context")
    branch("call_model", "dispatch_tools", "approve", "compile_context", "refuse", compile_context="retry")
    graph.add_edge("approve", "dispatch_tools")
    branch("dispatch_tools", "compile_context", "hand_off", END, compile_context="heartbeat")
    compiled = graph.compile(checkpointer, name="mempage")
    compiled.__class__ = AgentGraph
    return cast(AgentGraph, compiled)
