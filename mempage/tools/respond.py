"""Structured output: a tool whose arguments are the answer."""

import json
from collections.abc import Container, Mapping
from typing import Any

from langchain_core.utils.json_schema import dereference_refs
from pydantic import PydanticUserError, TypeAdapter, ValidationError

from mempage.entries import HEARTBEAT, THOUGHTS, Call, Entry, new_call_id, to_json
from mempage.entries.convert import sent_args, with_args
from mempage.errors import ConfigError
from mempage.runtime.lru import Lru
from mempage.tools.outcome import Outcome, failure
from mempage.tools.tool import Schema, unwrapped

_NAMES = [f"respond{'_' * count}" for count in range(10)]
# A paused turn stores the schema. This leads back to its class.
_classes: Lru[str, Any] = Lru(64)


def stored_format(stored: str) -> Any:
    return _classes.get(stored) or json.loads(stored)


class ResponseFormat:
    """From a type that pydantic can validate, or from a JSON schema."""

    def __init__(self, given: Any, taken: Container[str]) -> None:
        self.name = next(name for name in _NAMES if name not in taken)
        self._adapter: TypeAdapter[Any] | None = None
        if isinstance(given, Mapping):
            from jsonschema import validators
            from jsonschema.exceptions import SchemaError

            schema, checker = dict(given), validators.validator_for(given)
            try:
                checker.check_schema(schema)
            except SchemaError as error:
                raise ConfigError(f"response_format is no valid JSON schema: {error.message}.") from None
            self._validator = checker(schema)
        else:
            try:
                self._adapter = TypeAdapter(given)
                schema = self._adapter.json_schema()
            except (PydanticUserError, TypeError, NameError) as error:
                raise ConfigError(f"response_format must be a type or a JSON schema. {error}") from None
        self.stored = json.dumps(schema)
        _classes.put(self.stored, given)
        try:
            plain = {key: value for key, value in dereference_refs(schema).items() if key not in ("$defs", "$schema")}
        except (KeyError, ValueError) as error:
            raise ConfigError(f"response_format may refer only to its own parts. {error}") from None
        fields = plain.get("properties", {}).keys()
        self._is_boxed = not fields or bool(fields & {THOUGHTS, HEARTBEAT})
        boxed = {"type": "object", "properties": {"value": plain}, "required": ["value"]}
        self._parameters = boxed if self._is_boxed else {"type": "object"} | plain
        function = {"name": self.name, "description": "Give your answer.", "parameters": self._parameters}
        self.schema: Schema = {"type": "function", "function": function}

    def _given(self, call: Call) -> Any:
        args = unwrapped(sent_args(call), self._parameters)
        if self._is_boxed and "value" not in args:
            raise ValueError("value: Field required")
        return args["value"] if self._is_boxed else args

    def _validated(self, value: Any) -> Any:
        if self._adapter:
            try:
                return self._adapter.validate_json(to_json(value))
            except ValidationError as error:
                problems = [(problem["loc"], problem["msg"]) for problem in error.errors()]
        elif not (problems := [(tuple(e.path), e.message) for e in self._validator.iter_errors(value)]):
            return value
        raise ValueError("; ".join(f"{'.'.join(map(str, path)) or 'value'}: {why}" for path, why in problems[:10]))

    def run(self, call: Call) -> Outcome:
        try:
            self._validated(value := self._given(call))
        except ValueError as error:
            return failure(f"bad arguments for {self.name}. {error}. Call it again.")
        return Outcome(text="Accepted.", answer=to_json(value))

    def call_in(self, text: str) -> Call | None:
        """For a model that wrote the value as plain text."""
        try:
            value = json.loads(text.strip().strip("`").removeprefix("json"))
        except (ValueError, RecursionError):
            return None
        args = {"value": value} if self._is_boxed else value
        return with_args(Call(id=new_call_id(), name=self.name, args={}), args) if isinstance(args, dict) else None

    def value_in(self, steps: list[Entry]) -> Any:
        """The value that ended a turn, if one did."""
        calls = [call for step in steps for call in step.get("calls", ()) if call["name"] == self.name]
        for call in reversed(calls):
            if "error" not in call and not self.run(call).failed:
                return self._validated(self._given(call))
        return None
