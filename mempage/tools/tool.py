"""What a built-in tool is, and how the model sees any tool. Every word of a schema is paid for in every request."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from mempage.entries import HEARTBEAT, THOUGHTS
from mempage.runtime.forks import cached_property
from mempage.tools.outcome import Outcome, ToolContext

Schema = dict[str, Any]
_CONTAINERS = {"array": list, "object": dict}


def _decoded(value: Any, kinds: tuple[type, ...]) -> Any:
    with suppress(ValueError, RecursionError):
        if isinstance(value, str) and isinstance(parsed := json.loads(value), kinds):
            return parsed
    return value


def unwrapped(args: dict[str, Any], parameters: Schema) -> dict[str, Any]:
    """Models often send a list or an object as JSON text. Where text is allowed too, it stays text."""

    def kinds(spec: Any) -> tuple[type, ...]:
        options = spec.get("anyOf", [spec]) if isinstance(spec, dict) else []
        names = [name for option in options for name in listed(option.get("type", "string"))]
        return () if "string" in names else tuple(_CONTAINERS[name] for name in names if name in _CONTAINERS)

    return {name: _decoded(value, kinds(parameters.get("properties", {}).get(name))) for name, value in args.items()}


def listed(value: Any) -> Any:
    value = _decoded(value, (list,))
    return [value] if isinstance(value, str) and value else value or None


Tags = Annotated[list[str] | None, BeforeValidator(listed)]
Page = Annotated[int, BeforeValidator(lambda page: page or 1), Field(ge=1)]


class Arguments(BaseModel):
    """The docstring of a subclass is its tool's description."""

    model_config = ConfigDict(coerce_numbers_to_str=True)


@dataclass(frozen=True)
class Tool:
    run: Callable[[ToolContext, Any], Outcome]
    arguments: type[Arguments]
    tier: Literal["core", "recall", "archival", "any"]

    @property
    def name(self) -> str:
        return self.run.__name__

    @cached_property
    def schema(self) -> Schema:
        return schema_of(self.name, self.arguments)


def schema_of(name: str, arguments: type[Arguments]) -> Schema:
    full = arguments.model_json_schema()
    properties = {
        argument: {key: value for key, value in spec.get("anyOf", [spec])[0].items() if key in ("type", "items")}
        for argument, spec in full["properties"].items()
    }
    parameters = {"type": "object", "properties": properties}
    if "required" in full:
        parameters["required"] = full["required"]
    return {
        "type": "function",
        "function": {"name": name, "description": full["description"], "parameters": parameters},
    }


def with_thoughts(schema: Schema) -> Schema:
    """Thoughts come first, so that the model writes them before it acts."""
    function = schema["function"]
    parameters = function.get("parameters") or {"type": "object"}
    properties = {THOUGHTS: {"type": "string"}, **parameters.get("properties", {}), HEARTBEAT: {"type": "boolean"}}
    return {**schema, "function": {**function, "parameters": {**parameters, "properties": properties}}}
