"""Converts an argument schema to the portable form that `tools/list` returns.

Model providers reject a whole request over one unknown keyword, and some clients drop a tool over a type
array or a schema that Ajv's strict mode refuses. So each exported schema has at most one type, and only
portable keywords of that type. Arguments are still validated against the catalog's full schema.
"""

import re
from typing import Any

from gateway.common.jsontext import format_scalar
from gateway.tools.json_schema import Schema, get_allowed_types, get_json_type
from gateway.tools.large_integers import MAX_SAFE_INTEGER

_ANNOTATIONS = ("title", "description", "default")
_KEYWORDS_BY_TYPE = {
    "string": ("minLength", "maxLength", "pattern"),
    "number": ("minimum", "maximum"),
    "integer": ("minimum", "maximum"),
    "boolean": (),
    "array": ("items", "minItems", "maxItems"),
    "object": ("properties", "required", "additionalProperties"),
    "null": (),
}
_ALL_TYPES = frozenset(_KEYWORDS_BY_TYPE)
# When one of these is not exported, it is appended to the description, because a model needs it.
_DESCRIBED_KEYWORDS = (
    "enum",
    "format",
    "pattern",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "uniqueItems",
)
_MAX_DESCRIBED_LENGTH = 200
# The syntax that all engines share. JavaScript's Unicode mode refuses needless escapes and stray brackets.
_PORTABLE_PATTERN = re.compile(
    r"""(?:
        (?: [^][\\(){}|^$*+?] | \) | \\[][dDwWsStnr\\/(){}|^$*+?.]
          | \[ (?!\^?\]) (?: (?!--|-\\[dDwWsS]) [^][\\]
                          | \\[][tnr\\/(){}|^$*+?.-] | \\[dDwWsS](?!-[^]]) )+ \]
        ) (?: (?: [*+?] | \{[0-9]+(?:,[0-9]*)?\} ) \?? )?
        | \( (?:\?:)? | [|^$]
    )*""",
    re.VERBOSE,
)
_INTEGER_STRING = {"type": "string", "pattern": "^-?[0-9]+$"}


def export_schema(schema: Any, *, has_integer_strings: bool = False) -> Schema:
    """Return the portable form of `schema`. With `has_integer_strings`, a 64-bit integer may be a string."""
    return _SchemaExporter(has_integer_strings).export(schema)


class _SchemaExporter:
    def __init__(self, has_integer_strings: bool) -> None:
        self._has_integer_strings = has_integer_strings

    def export(self, schema: Any, parent_type: str | None = None) -> Schema:
        """Export `schema`, which is an `anyOf` branch of a schema of `parent_type` if that is given."""
        schema = _merge_parts(schema)
        exported: Schema
        if type_names := [parent_type] if parent_type else _infer_types(schema):
            variants = [self._export_variant(schema, type_name) for type_name in type_names]
            if self._has_integer_strings and not parent_type and _is_64_bit_integer(schema, type_names):
                variants.append(_INTEGER_STRING)
            exported = variants[0] if len(variants) == 1 else {"anyOf": variants}
        else:
            variants = [self.export(branch) for branch in _get_alternatives(schema)]
            exported = {"anyOf": variants} if variants else {}
        exported |= {key: schema[key] for key in _ANNOTATIONS if key in schema}
        exported_keys = {key for variant in variants for key in variant} if type_names else set()
        if any(type(value) not in (str, type(None)) for value in schema.get("enum", ())):
            exported_keys.discard("enum")
        omitted_keywords = [
            f"{key}: {format_scalar(schema[key])}"
            for key in _DESCRIBED_KEYWORDS
            if key in schema and key not in exported_keys
        ]
        if notes := ", ".join(note for note in omitted_keywords if len(note) <= _MAX_DESCRIBED_LENGTH):
            exported["description"] = f"{exported.get('description', '')} ({notes})".lstrip()
        return exported

    def _export_variant(self, schema: Schema, type_name: str) -> Schema:
        """Return the constraints that `schema` puts on a value of `type_name`."""
        variant: Schema = {"type": type_name} | {
            key: schema[key] for key in _KEYWORDS_BY_TYPE[type_name] if key in schema
        }
        if not _PORTABLE_PATTERN.fullmatch(variant.get("pattern", "")):
            del variant["pattern"]
        choices = [value for value in schema.get("enum", ()) if isinstance(value, str)]
        if type_name == "string" and choices:
            variant["enum"] = list(dict.fromkeys(choices))
        if type_name == "array":
            variant["items"] = {} if "prefixItems" in schema else self.export(schema.get("items"))
        if variant.keys() & {"properties", "required"}:
            properties = variant.get("properties", {})
            names = dict.fromkeys([*properties, *variant.get("required", ())])
            variant["properties"] = {name: self.export(properties.get(name)) for name in names}
        if "patternProperties" in schema:
            variant.pop("additionalProperties", None)
        elif isinstance(variant.get("additionalProperties"), dict):
            variant["additionalProperties"] = self.export(variant["additionalProperties"])
        branches = [
            self.export(branch, type_name)
            for branch in map(_merge_parts, _get_alternatives(schema))
            if type_name in get_allowed_types(branch)
        ]
        return variant | ({"anyOf": branches} if branches and {"type": type_name} not in branches else {})


def _get_alternatives(schema: Schema) -> list[Any]:
    return schema.get("anyOf") or schema.get("oneOf") or []


def _infer_types(schema: Schema) -> list[str]:
    """Return the types that `schema` declares or its keywords imply, or [] if no keyword needs a type."""
    implied_types = {name for name, keys in _KEYWORDS_BY_TYPE.items() if not schema.keys().isdisjoint(keys)}
    if not implied_types and schema.keys().isdisjoint(("type", "enum")):
        return []
    types = set(get_allowed_types(schema))
    if types == _ALL_TYPES and "type" not in schema:
        types = implied_types or types
    if "number" in types:
        types.discard("integer")
    if "enum" in schema:
        enum_types = set(map(get_json_type, schema["enum"]))
        types = types & (enum_types | {"number"} if "integer" in enum_types else enum_types) or types
    return [name for name in _KEYWORDS_BY_TYPE if name in types]


def _is_64_bit_integer(schema: Schema, type_names: list[str]) -> bool:
    default_maximum = 2**63 if schema.get("format") in ("int64", "uint64") else 0
    is_integer_only = "integer" in type_names and "string" not in type_names
    return is_integer_only and bool(schema.get("maximum", default_maximum) > MAX_SAFE_INTEGER)


def _merge_parts(schema: Any) -> Schema:
    """Return `schema` with `const` as `enum`, and `allOf` merged in. The first use of a keyword wins."""
    if not isinstance(schema, dict):
        return {}
    merged = {key: value for key, value in schema.items() if key not in ("allOf", "const")}
    if "const" in schema:
        merged["enum"] = [schema["const"]]
    for part in map(_merge_parts, schema.get("allOf", ())):
        if "properties" in merged and "properties" in part:
            merged["properties"] = part["properties"] | merged["properties"]
        if "required" in merged and "required" in part:
            merged["required"] = list(dict.fromkeys([*merged["required"], *part["required"]]))
        merged = part | merged
    return merged
