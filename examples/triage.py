"""Sales and billing hand a user to each other. They share what they know of the user, and keep their own personas.

MEMPAGE_MODEL=... python examples/triage.py
"""

from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from mempage import Block, build_graph


class State(MessagesState):
    desk: str


def desk(name: str, persona: str, other: str, **options):
    @tool(f"transfer_to_{other}", description=f"Hand the user over to {other}.")
    def transfer() -> Command:
        return Command(graph=Command.PARENT, goto=other, update={"desk": other})

    def blocks(agent_id: str):
        user = agent_id.partition(":")[2]
        return {"agent": persona, "human": Block(shared=f"user:{user}")}

    return build_graph(lambda runtime: f"{name}:{runtime.context['user']}", blocks=blocks, tools=[transfer], **options)


def build(**options):
    graph = StateGraph(State)
    graph.add_node("sales", desk("sales", "I am Sam, and I sell our plans.", "billing", **options))
    graph.add_node("billing", desk("billing", "I am Bea, and I sort out invoices.", "sales", **options))
    graph.add_conditional_edges(START, lambda state: state.get("desk", "sales"), ["sales", "billing"])
    return graph.compile(InMemorySaver())


if __name__ == "__main__":
    app, config = build(), {"configurable": {"thread_id": "ada-1"}}
    while text := input("> "):
        print(app.invoke({"messages": [text]}, config, context={"user": "ada"})["messages"][-1].text)
