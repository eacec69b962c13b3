"""The loop.

START → receive → compile_context → call_model → (approve) → dispatch_tools → END
                    ↑  ↓      ↑                                    │
                    compact   └──────────── heartbeat ─────────────┘
"""

from typing import Any, cast

from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Checkpointer

from mempage.graph import edges
from mempage.graph.guard import AgentGraph
from mempage.nodes.approve import approve
from mempage.nodes.call_model import call_model
from mempage.nodes.compact import compact
from mempage.nodes.compile_context import compile_context
from mempage.nodes.dispatch_tools import dispatch_tools
from mempage.nodes.receive import receive
from mempage.nodes.run import Node
from mempage.nodes.state import State, joined
from mempage.window.spec import AgentSpec


def wire(spec: AgentSpec, checkpointer: Checkpointer, public: Any = MessagesState) -> AgentGraph:
    graph = StateGraph(joined(State, public), input_schema=public, output_schema=public)
    for step in (receive, compile_context, compact, call_model, approve, dispatch_tools):
        graph.add_node(step.__name__, Node(spec, step))
    branch = graph.add_conditional_edges

    graph.add_edge(START, "receive")
    branch("receive", edges.anything_to_answer, ["compile_context", END])
    branch(
        "compile_context",
        edges.prompt_ready,
        {"call_model": "call_model", "window full": "compact", "edited": "receive"},
    )
    graph.add_edge("compact", "compile_context")
    branch(
        "call_model",
        edges.model_answered,
        {"dispatch_tools": "dispatch_tools", "approve": "approve", "retry": "compile_context"},
    )
    graph.add_edge("approve", "dispatch_tools")
    branch("dispatch_tools", edges.heartbeat, {"heartbeat": "compile_context", END: END})
    compiled = graph.compile(checkpointer, name="mempage")
    compiled.__class__ = AgentGraph
    return cast(AgentGraph, compiled)
