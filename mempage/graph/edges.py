"""A router for each branch of the graph. What it returns is the label of the edge."""

from typing import Any

from langchain_core.runnables import RunnableConfig, RunnableLambda
from langgraph.graph import END

from mempage.nodes.state import Route


class Router(RunnableLambda[Route, str]):
    """Untraced: a run of its own would cost more than the decision, and tell nothing."""

    def invoke(self, input: Route, config: RunnableConfig | None = None, **_: Any) -> str:
        return str(self.func(input))

    async def ainvoke(self, input: Route, config: RunnableConfig | None = None, **_: Any) -> str:
        return self.invoke(input)


@Router
def anything_to_answer(state: Route) -> str:
    return state["turn"]["next"]


@Router
def prompt_ready(state: Route) -> str:
    """The turn starts again if `update_state` has changed the conversation."""
    return {"compact": "window full", "receive": "edited"}.get(state["turn"]["next"], "call_model")


@Router
def model_answered(state: Route) -> str:
    """The prompt is built again if the provider refused it, as too long or for what it holds."""
    return "retry" if state["turn"]["next"] == "compile_context" else state["turn"]["next"]


@Router
def heartbeat(state: Route) -> str:
    return END if "stop_reason" in state["turn"] else "heartbeat"
