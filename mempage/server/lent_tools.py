"""A client's tools. A call of one pauses the turn as for an approval, and the client's next request has its result."""

from collections.abc import Mapping
from dataclasses import replace

from langchain_core.messages import ToolMessage

from mempage.entries import SEND, Call
from mempage.entries.convert import entry_of
from mempage.errors import InputError
from mempage.records import ToolRule
from mempage.runtime.flow import Flow
from mempage.server.completions import Completion
from mempage.tools.outcome import Outcome, failure
from mempage.tools.tool import Schema, with_thoughts
from mempage.tools.user import Caller, State, UserTool
from mempage.window.overhead import schema_tokens
from mempage.window.spec import AgentSpec


class LentTool(UserTool):
    def __init__(self, schema: Schema, results: Mapping[str, ToolMessage]) -> None:
        self.schema, self.name, self._results = schema, schema["function"]["name"], results

    def run(self, call: Call, state: State, caller: Caller) -> Flow[Outcome]:
        yield from ()
        if call["id"] not in self._results:
            return failure("the app sent no result for this call.")
        result = entry_of(self._results[call["id"]], 0)
        return Outcome(text=result["text"], media=result.get("media", []))


def lending(spec: AgentSpec, request: Completion, results: Mapping[str, ToolMessage]) -> AgentSpec:
    """The same agent, with the request's tools. `results` are by the model's own ids for its calls."""
    tools = {tool.name: tool for tool in (LentTool(schema, results) for schema in request.tool_schemas)}
    if clash := tools.keys() & {SEND, *spec.reminder_tools, *(schema["function"]["name"] for schema in spec.schemas)}:
        raise InputError(f"The agent has a tool named {min(clash)!r} already. Rename the app's.")
    schemas = [*spec.schemas, *(with_thoughts(tool.schema) for tool in tools.values())]
    # The app decides how long it goes on with its own tools.
    rounds = sum(bool(message.tool_calls) for message in request.messages)
    changes = {
        "require_approval": spec.settings.require_approval | tools.keys(),
        "tool_rules": spec.settings.tool_rules | dict.fromkeys(request.required_tools, ToolRule(first=True)),
        "max_steps": spec.settings.max_steps + rounds,
    }
    return replace(
        spec,
        settings=spec.settings.model_copy(update=changes),
        schemas=schemas,
        user_tools=spec.user_tools | tools,
        overhead=replace(spec.overhead, tool_tokens=schema_tokens(schemas)),
    )
