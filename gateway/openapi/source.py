"""Load an OpenAPI or Swagger document, and resolve its references."""

import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from gateway.common.errors import ConfigError
from gateway.openapi.files import DocumentFiles, UnreadableReferenceError, create_file_error

MAX_REFERENCE_DEPTH = 50
MAX_SCHEMA_PARTS = 200

Json = dict[str, Any]


class UnsupportedError(Exception):
    """A part of the document cannot be represented in a catalog. The message gives the reason."""


def as_dict(value: Any) -> Json:
    """Return `value` if it is a dict, else {}."""
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    """Return a list unchanged, [] for None, and [value] for any other value."""
    return value if isinstance(value, list) else [] if value is None else [value]


class OpenApiDocument:
    """A Swagger 2.0, OpenAPI 3.0 or OpenAPI 3.1 document. The constructor raises ConfigError otherwise."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._files = DocumentFiles(path)
        self.root = as_dict(self._files.root)
        # Keyed by reference or id(schema). Each entry keeps its schema alive, so the id is never reused.
        self._flatten_cache: dict[int | str, tuple[Json, Json, list[str]]] = {}
        self.is_swagger = "swagger" in self.root
        if not self.is_swagger and "openapi" not in self.root:
            raise self.create_error("this is not an OpenAPI document: it has no 'openapi' or 'swagger' key.")
        version = str(self.root["swagger" if self.is_swagger else "openapi"]).strip()
        if not re.match(r"2(\.0|$)" if self.is_swagger else r"3\.[01](\.|$)", version):
            raise self.create_error(f"OpenAPI {version[:20]!r} is not supported. Use 2.0, 3.0 or 3.1.")

    def create_error(self, message: str) -> ConfigError:
        return create_file_error(self.path, message)

    def resolve(self, node: Any) -> Json:
        """Return `node` with its `$ref` chain resolved. Keys next to a `$ref` override the target's keys."""
        resolved = dict(as_dict(node))
        for _ in range(MAX_REFERENCE_DEPTH):
            if "$ref" not in resolved:
                return resolved
            resolved = self._load_reference_target(resolved.pop("$ref")) | resolved
        raise UnsupportedError(f"the reference {node['$ref']!r} is circular")

    def resolve_or_ignore(self, node: Any) -> Json:
        """Return `node` resolved, or {} if its reference is broken."""
        try:
            return self.resolve(node)
        except UnsupportedError:
            return {}

    def flatten(self, schema: Any, notes: list[str] | None = None) -> Json:
        """Return `schema` with `$ref` and `allOf` merged in, leaving its subschemas unchanged.

        For a broken reference, append the reason to `notes` and return {}, which accepts any value.
        """
        if not isinstance(schema, dict):
            return {}
        key = str(schema["$ref"]) if schema.keys() == {"$ref"} else id(schema)
        if key not in self._flatten_cache:
            try:
                self._flatten_cache[key] = schema, self._merge_parts(schema), []
            except UnsupportedError as error:
                self._flatten_cache[key] = schema, {}, [f"a schema is left open: {error}"]
        _, flat_schema, schema_notes = self._flatten_cache[key]
        if notes is not None:
            notes += schema_notes
        return flat_schema

    def _merge_parts(self, schema: Json) -> Json:
        parts = self.collect_parts(schema)
        merged = {keyword: value for part in reversed(parts) for keyword, value in part.items()}
        required = (name for part in parts for name in as_list(part.get("required")) if isinstance(name, str))
        merged["required"] = list(dict.fromkeys(required))
        properties: dict[str, list[Any]] = {}
        for part in parts:
            for name, child in as_dict(part.get("properties")).items():
                properties.setdefault(name, []).append(child)
        merged["properties"] = {
            name: schemas[0] if len(schemas) == 1 else {"allOf": schemas}
            for name, schemas in properties.items()
        }
        if sum("properties" in part for part in parts) > 1:
            # The example of one part would lack the fields of the others.
            merged |= {keyword: self.resolve(schema).get(keyword) for keyword in ("example", "examples")}
        return merged

    def collect_parts(self, schema: Json) -> list[Json]:
        """Return `schema` and its `$ref` and `allOf` parts, by precedence. Raise UnsupportedError."""
        parts: dict[int, Json] = {}
        pending = [schema]
        while pending:
            part = pending.pop()
            # Visit each part once. Otherwise `allOf` could loop or expand exponentially.
            if id(part) in parts:
                continue
            parts[id(part)] = part
            if len(parts) > MAX_SCHEMA_PARTS:
                raise UnsupportedError(f"it has more than {MAX_SCHEMA_PARTS} references and allOf parts")
            pending += [item for item in reversed(as_list(part.get("allOf"))) if isinstance(item, dict)]
            if "$ref" in part:
                pending.append(self._load_reference_target(part["$ref"]))
        return list(parts.values())

    def _load_reference_target(self, reference: Any) -> Json:
        uri, _, pointer = str(reference).partition("#")
        anchor, *tokens = unquote(pointer).split("/")
        try:
            node: Any = None if anchor else self._files.get_content(uri)
        except UnreadableReferenceError as error:
            raise UnsupportedError(f"the reference {reference!r} {error}") from None
        try:
            for token in tokens:
                key = token.replace("~1", "/").replace("~0", "~")
                node = node[int(key) if isinstance(node, list) else key]
        except (LookupError, TypeError, ValueError):
            node = None
        if not isinstance(node, dict | bool):
            raise UnsupportedError(f"the reference {reference!r} has no target")
        return as_dict(node)
