"""A JSON schema for the answer, in the form that a provider takes."""

from typing import Any

Schema = dict[str, Any]

_BOUNDS = ("minLength", "maxLength", "minItems", "maxItems", "minimum", "maximum")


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


def strictly(schema: Schema) -> dict[str, Any]:
    """OpenAI's form, which LangChain's other classes translate."""
    return {"name": schema["title"], "schema": schema, "strict": True}
