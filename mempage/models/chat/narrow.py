"""A narrow call asks for a short answer in a JSON schema. These are its settings, as each provider takes them."""

import re
from collections.abc import Mapping
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage

from mempage.language import tokens
from mempage.models.chat.choosing import is_a
from mempage.models.chat.exchange import Schema, strictly
from mempage.models.chat.quirks import Quirk

_TOKENS, _TOKENS_WITH_REASONING = 4096, 16_384
_MAY_BE_LOCAL = ("BaseChatOpenAI", "ChatOllama")
_HOSTED = ("ChatAnthropic", "ChatBedrockConverse", "ChatGoogleGenerativeAI", "ChatOpenRouter")
# Each client has its own field for a thinking budget, and most take one among their extra arguments too.
_BUDGET_FIELDS = "thinking thinking_budget reasoning additional_model_request_fields model_kwargs extra_body"
_BUDGET = re.compile(r"(?:budget_?tokens|thinking_?budget|reasoning': \{[^}]*max_tokens)': [1-9]", re.IGNORECASE)
_BOUNDS = ("minLength", "maxLength", "minItems", "maxItems", "minimum", "maximum")


def quirks_of(model: BaseChatModel, arguments: Mapping[str, Any]) -> set[Quirk]:
    """Those that are known before any refusal."""
    known = set() if is_a(model, *_MAY_BE_LOCAL) else {Quirk.NO_BOUNDS}
    if not (is_a(model, *_MAY_BE_LOCAL, *_HOSTED) or (model.profile or {}).get("structured_output")):
        known.add(Quirk.NO_SCHEMA)
    if _BUDGET.search(repr([arguments, {field: getattr(model, field, None) for field in _BUDGET_FIELDS.split()}])):
        known |= {Quirk.THINKING_BUDGET, Quirk.REASONS}
    return known


def reply_limit(model: BaseChatModel, messages: list[BaseMessage], window: int, *, reasons: bool) -> int:
    room = window - sum(tokens.estimate(message.text) + tokens.MESSAGE_OVERHEAD for message in messages)
    wanted = _TOKENS_WITH_REASONING if reasons else _TOKENS
    return min(wanted, (model.profile or {}).get("max_output_tokens") or wanted, max(room * 3 // 4, 256))


def to_send(schema: Schema | None, known: set[Quirk]) -> Schema | None:
    if not schema or Quirk.NO_SCHEMA in known:
        return None
    return without_bounds(schema) if Quirk.NO_BOUNDS in known else schema


def held_to(model: BaseChatModel, schema: Schema) -> dict[str, Any]:
    """The call's arguments. `ChatOpenAI` would parse the answer and raise if it is cut off, so there the tap asks."""
    for_traces = {"ls_structured_output_format": {"kwargs": {"method": "json_schema"}, "schema": schema}}
    wanted = {"type": "json_schema", "json_schema": strictly(schema)}
    return for_traces if is_a(model, "BaseChatOpenAI") else for_traces | {"response_format": wanted}


def without_bounds(schema: Schema) -> Schema:
    """Hosted providers refuse one or another of the bounds, so the model is told them in words."""
    plain = {keyword: value for keyword, value in schema.items() if keyword not in _BOUNDS}
    if bounds := ", ".join(f"{keyword} {schema[keyword]}" for keyword in _BOUNDS if keyword in schema):
        plain["description"] = f"{schema.get('description', '')} ({bounds})".strip()
    for keyword in {"properties", "$defs"} & plain.keys():
        plain[keyword] = {name: without_bounds(inner) for name, inner in plain[keyword].items()}
    if "items" in plain:
        plain["items"] = without_bounds(plain["items"])
    if "anyOf" in plain:
        plain["anyOf"] = list(map(without_bounds, plain["anyOf"]))
    return plain
