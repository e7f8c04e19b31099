"""Converts a JSON schema to the subset that llguidance enforces."""

import json
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

from llguidance import LLMatcher
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from ccd_integrations.chat.output import Schema
from ccd_integrations.errors import InputError

_JSON_TYPES = ["string", "number", "boolean", "null", "array", "object"]
_NAMED_SUBSCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_UNIONS = ("anyOf", "oneOf")
_ANNOTATIONS = ("default", "examples")
_NUMERIC_KEYWORDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_REGEX_TOKENS = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]|\(\?<?[=!]|.", re.DOTALL)
_VERSIONED_UUID = (
    "^[0-9a-f]{{8}}-[0-9a-f]{{4}}-{version}[0-9a-f]{{3}}-[89ab][0-9a-f]{{3}}-[0-9a-f]{{12}}$"  # RFC 9562
)


def convert_for_grammar(schema: Schema) -> Schema:
    """Keywords that remain unsupported are left to llguidance's `lenient` option, which ignores them."""
    return _close_objects(_relax_keywords(schema, schema))


def list_alternatives(schema: Any, root: Schema, seen: frozenset[str] = frozenset()) -> Iterator[Schema]:
    """Yield schemas with a `const` or a single `type`, whose union includes `schema`."""
    if not isinstance(schema, dict):
        schema = {}
    siblings = {key: value for key, value in schema.items() if key not in ("$ref", "allOf", *_UNIONS)}
    if isinstance(reference := schema.get("$ref"), str):
        if reference not in seen:
            yield from list_alternatives(_resolve_reference(reference, root), root, seen | {reference})
    elif parts := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
        for part in parts:
            yield from list_alternatives(siblings | part if isinstance(part, dict) else part, root, seen)
    elif "const" in schema or "enum" in schema:
        yield from ({"const": value} for value in schema.get("enum") or [schema.get("const")])
    else:
        types = schema.get("type", _JSON_TYPES)
        yield from (schema | {"type": each} for each in (types if isinstance(types, list) else [types]))


def _resolve_reference(reference: str, root: Schema) -> Any:
    try:
        return Registry().resolver_with_root(DRAFT202012.create_resource(root)).lookup(reference).contents
    except Unresolvable:
        raise InputError(f"$ref {reference[:200]!r} must point inside the schema.") from None


def _map_subschemas(schema: Schema, convert: Callable[[Schema], Schema], *list_keys: str) -> Schema:
    def convert_part(part: Any) -> Any:
        return convert(part) if isinstance(part, dict) else part

    mapped = dict(schema)
    for key, value in schema.items():
        if key in _NAMED_SUBSCHEMAS and isinstance(value, dict):
            mapped[key] = {name: convert_part(part) for name, part in value.items()}
        elif key in ("prefixItems", *list_keys) and isinstance(value, list):
            mapped[key] = list(map(convert_part, value))
        elif key in ("items", "additionalProperties"):
            mapped[key] = convert_part(value)
    return mapped


def _relax_keywords(schema: Schema, root: Schema) -> Schema:
    relaxed = _map_subschemas(schema, lambda part: _relax_keywords(part, root), "allOf", *_UNIONS)
    for key in _ANNOTATIONS:  # they constrain nothing, and may contain an infinity, which is not JSON
        relaxed.pop(key, None)
    for key in _NUMERIC_KEYWORDS:  # llguidance rejects extreme values, such as -2**63 and 1e30
        value = schema.get(key)
        number_type = "integer" if schema.get("type") == "integer" else "number"
        if isinstance(value, int | float) and not _is_compilable(
            json.dumps({"type": number_type, key: value})
        ):
            del relaxed[key]
    if isinstance(reference := schema.get("$ref"), str):
        _resolve_reference(reference, root)
    if isinstance(schema.get("pattern"), str):
        relaxed["pattern"] = _relax_pattern(schema["pattern"])
    elif uuid := re.fullmatch(r"uuid(\d)", str(schema.get("format"))):
        relaxed["pattern"] = _VERSIONED_UUID.format(version=uuid[1])
    if isinstance(patterns := relaxed.get("patternProperties"), dict):
        relaxed["patternProperties"] = {_relax_pattern(key): part for key, part in patterns.items()}
        relaxed.setdefault("additionalProperties", False)
    if "propertyNames" in schema and "properties" not in schema:
        names = [each.get("const") for each in list_alternatives(schema["propertyNames"], root)]
        if None not in names:
            value_schema = relaxed.get("additionalProperties", True)
            relaxed["properties"] = dict.fromkeys(map(str, names), value_schema)
            relaxed["additionalProperties"] = False
    return relaxed


def _relax_pattern(pattern: str) -> str:
    """Remove lookarounds, which only narrow a match. Return "" if the rest is still unsupported."""
    kept, depth = [], 0
    for token in _REGEX_TOKENS.findall(pattern):
        if depth or token.startswith("(?"):
            depth += token.startswith("(") - (token == ")")
        else:
            kept.append(token)
    return "".join(kept) if _is_compilable(json.dumps({"type": "string", "pattern": "".join(kept)})) else ""


@lru_cache(maxsize=1024)
def _is_compilable(schema_text: str) -> bool:
    grammar = LLMatcher.grammar_from_lark(f"start: %json {schema_text}")
    return not LLMatcher.validate_grammar_with_warnings(grammar)[0]


def _close_objects(schema: Schema) -> Schema:
    """Return `schema` with additional properties forbidden in each object that lists `properties`."""
    closed = _map_subschemas(schema, _close_objects, *(() if "properties" in schema else _UNIONS))
    combined = schema.keys() & {"allOf", "$ref", *_UNIONS}
    if (
        "properties" in schema
        and not combined
        and set(schema.get("required", ())) <= set(schema["properties"])
    ):
        closed.setdefault("additionalProperties", False)
    return closed
