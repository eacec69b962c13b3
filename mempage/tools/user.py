"""Runs the user's own LangChain tools."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, cast

from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import ensure_config, merge_configs
from langchain_core.tools import BaseTool, tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.constants import TAG_NOSTREAM
from langgraph.errors import GraphBubbleUp
from langgraph.func import task
from pydantic import ValidationError

from mempage.entries import HEARTBEAT, THOUGHTS, Call, well_formed
from mempage.entries.convert import sent_args
from mempage.errors import ConfigError
from mempage.runtime import flow
from mempage.runtime.flow import Flow, Wait
from mempage.settings import explain
from mempage.tools.outcome import Outcome, failure
from mempage.tools.results import outcome_of
from mempage.tools.tool import unwrapped

CALLER = "__mempage_caller"
State = dict[str, Any]


class Caller(NamedTuple):
    """Whose memory a tool's caller uses. A sub-agent finds it in its config, under `CALLER`."""

    agent_id: str
    is_one_of_many: bool
    """The id came with the run, so other runs bring others."""


class UserTool:
    def __init__(self, given: BaseTool | Callable[..., Any]) -> None:
        if not (isinstance(given, BaseTool) or callable(given)):
            raise ConfigError(f"{given!r} cannot be used as a tool: pass a LangChain tool or a function.")
        try:
            self._tool = given if isinstance(given, BaseTool) else tool(given)
            self.schema = convert_to_openai_tool(self._tool)
        except (ValueError, TypeError, AttributeError) as error:
            raise ConfigError(f"{given!r} cannot be used as a tool: {error}") from error
        self.name = self._tool.name
        offered = self.schema["function"].get("parameters", {}).get("properties", {}).keys()
        if clash := offered & {THOUGHTS, HEARTBEAT}:
            raise ConfigError(f"Tool {self.name!r} has an argument {clash.pop()!r}, which mempage adds itself.")
        declared = getattr(self._tool.args_schema, "model_fields", {})
        self._is_async = bool(getattr(self._tool, "coroutine", type(self._tool)._arun is not BaseTool._arun))
        self._runner: Any = self._tool
        if declared.keys() - offered:
            # It wants the runtime, the state or the store, which ToolNode knows how to supply.
            from langgraph.prebuilt import ToolNode

            self._runner = ToolNode([self._tool], handle_tool_errors=False)

    def run(self, call: Call, state: State, caller: Caller) -> Flow[Outcome]:
        args = unwrapped(sent_args(call), self.schema["function"].get("parameters", {}))
        given: Any = {"type": "tool_call", "id": call["id"], "name": self.name, "args": args}
        if self._runner is not self._tool:
            given = state | {"messages": [*state["messages"], AIMessage("", tool_calls=[given])]}
        # A tool may call models of its own, whose words are not the agent's.
        config = merge_configs(ensure_config(), {"tags": [TAG_NOSTREAM], "configurable": {CALLER: caller}})
        try:
            result = yield Wait(partial(self._invoke, given, config), partial(self._ainvoke, given, config))
            is_node = "|" in config["configurable"].get("checkpoint_ns", "")
            return outcome_of(self._tool, result, given.get("messages", ()), is_node=is_node)
        except (GraphBubbleUp, ConfigError):
            raise
        except ValidationError as error:
            return failure(f"bad arguments for {self.name}. {explain(error)}")
        except Exception as error:  # noqa: BLE001 - the model can often work around it
            return failure(well_formed(f"{self.name} raised {type(error).__name__}: {error}")[:20_000])

    def _invoke(self, given: Any, config: RunnableConfig) -> Any:
        if getattr(self._tool, "func", None) or not self._is_async:
            return self._runner.invoke(given, config)
        if not hasattr(self._tool, "func"):
            # A BaseTool subclass says so if it is async only.
            with suppress(NotImplementedError):
                return self._runner.invoke(given, config)
        return flow.run_coroutine(self._runner.ainvoke(given, config))

    async def _ainvoke(self, given: Any, config: RunnableConfig) -> Any:
        if self._is_async:
            return await self._runner.ainvoke(given, config)
        # LangChain would take one of the event loop's few threads.
        return await flow.beside(self._runner.invoke, given, config)


def side_by_side(flows: Sequence[Flow[Outcome]]) -> Flow[list[Outcome]]:
    """Several calls run as LangGraph tasks, so that an `interrupt` in one gets its own answer."""
    if len(flows) == 1:
        return [(yield from flows[0])]

    def run(at: int) -> dict[str, Any]:
        return dict(flow.run(flows[at]))

    async def arun(at: int) -> dict[str, Any]:
        return dict(await flow.arun(flows[at]))

    def start(function: Callable[[int], Any]) -> list[Any]:
        return [cast(Any, task)(name="call_tool")(function)(at) for at in range(len(flows))]

    async def awaitable() -> list[Any]:
        # asyncio would log as an error each later interrupt that was left unread.
        await asyncio.gather(*(futures := start(arun)), return_exceptions=True)
        return [future.result() for future in futures]

    return [Outcome(**fields) for fields in (yield Wait(lambda: [future.result() for future in start(run)], awaitable))]
