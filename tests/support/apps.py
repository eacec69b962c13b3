"""A `create_agent` app with the middleware, behind as much of `Agent`'s face as the paging tests use."""

from types import SimpleNamespace

from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_core.messages import AIMessage, HumanMessage
from langchain_openai import ChatOpenAI

from mempage import MemoryMiddleware


@wrap_model_call
def plain_replies(request, handler):
    """The test server's policies speak through `send_message`, which an app does not have."""
    answer = handler(request).result[0]
    said = [call["args"]["message"] for call in answer.tool_calls if call["name"] == "send_message"]
    kept = {"usage_metadata": answer.usage_metadata, "response_metadata": answer.response_metadata}
    return AIMessage(said[0], **kept) if said else answer


class App:
    def __init__(self, onlooker, *, model, base_url, api_key, tools=(), **options):
        """`onlooker` is an `Agent` on the same memory. It takes no turn."""
        self.memory, self.context = onlooker.memory, onlooker.context
        self._middleware = MemoryMiddleware(onlooker.agent_id, **{"learn": False} | options)
        self._app = create_agent(
            ChatOpenAI(model=model, base_url=base_url, api_key=api_key),
            tools,
            # An app's prompt and replies are lighter than the graph's. This fills its window about as fast.
            system_prompt="Be brief. " * 330,
            middleware=[self._middleware, plain_replies],
            checkpointer=onlooker.memory.checkpointer,
        )

    def stream(self, message):
        config = {"configurable": {"thread_id": "main"}}
        steps = 0
        for mode, chunk in self._app.stream(
            {"messages": [HumanMessage(message)]}, config, stream_mode=["custom", "updates"]
        ):
            if mode == "custom":
                yield SimpleNamespace(**chunk)
            steps += "model" in chunk
        yield SimpleNamespace(type="reply", text=self._app.get_state(config).values["messages"][-1].text, steps=steps)

    def send(self, message):
        return list(self.stream(message))[-1]

    def close(self):
        self._middleware.close()
