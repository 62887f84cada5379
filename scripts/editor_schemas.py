"""Generates JSON Schemas for the YAML files, for completion and validation in editors.

`python -m scripts.editor_schemas DIR` writes them. They are derived from the gateway's models and describe
the usual form of each value. `check` is authoritative.
"""

import ast
import inspect
import json
import sys
from itertools import pairwise
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from gateway.config.model import Config
from gateway.policy.known_connectors import KnownConnectorsFile
from gateway.policy.model import PolicyFile
from gateway.tools.spec import CatalogFile

MODELS: dict[str, type[BaseModel]] = {
    "gateway": Config,
    "policy": PolicyFile,
    "tools": CatalogFile,
    "connectors": KnownConnectorsFile,
}

_VARIABLE = {"type": "string", "pattern": r"\$\{(\w+(:-[^}]*)?|file:[^}]+)\}"}


def _read_attribute_docstrings(model: type[BaseModel]) -> dict[str, str]:
    """Return the docstring of each field of `model`, by field name."""
    docstrings = {}
    for pair in pairwise(ast.parse(inspect.getsource(model)).body[0].body):  # type: ignore[attr-defined]
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                docstrings[name] = inspect.cleandoc(text)
    return docstrings


class _SchemaGenerator(GenerateJsonSchema):
    """Adds attribute docstrings as descriptions. Reading them in the models would slow down startup."""

    def field_title_should_be_set(self, schema: Any) -> bool:  # noqa: ARG002
        return False

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        result, model = super().model_schema(schema), schema["cls"]
        for base in reversed(model.__mro__):
            if issubclass(base, BaseModel) and base is not BaseModel:
                for name, text in _read_attribute_docstrings(base).items():
                    result["properties"][model.model_fields[name].alias or name]["description"] = text
        for name, field in model.model_fields.items():
            field_schema = result["properties"][field.alias or name]
            if hasattr(field.default, "_fields"):  # An Address is written as a string, not as a tuple.
                field_schema["default"] = str(field.default)
            elif not field_schema.get("default", True) and not isinstance(field.default, bool):
                del field_schema["default"]  # Editors would suggest `null` or `[]` as the value.
        return result


def generate_schema(name: str) -> str:
    schema = MODELS[name].model_json_schema(schema_generator=_SchemaGenerator)
    for model in (schema, *schema["$defs"].values()):
        for key, field in model.get("properties", {}).items():
            if name == "gateway" and not _accepts_any_string(field):
                model["properties"][key] = _allow_variable(field)
            elif name == "policy" and key in ("clients", "tests"):
                field["type"] = ["array", "null"]
    if name == "policy":
        schema["properties"]["version"] = {"const": 1}
        schema["$defs"]["Entry"]["oneOf"] = [
            {"required": [key]} for key in ("id", "id_pattern", "claims", "redirect_uris")
        ]
    header = {"$schema": _SchemaGenerator.schema_dialect, "title": f"{name}.yaml"}
    return json.dumps(header | schema | header, indent=2) + "\n"


def _accepts_any_string(field: dict[str, Any]) -> bool:
    choices = field.get("anyOf", [field])
    return any(
        each.get("type") == "string" and not each.keys() & {"enum", "const", "pattern"} for each in choices
    )


def _allow_variable(field: dict[str, Any]) -> dict[str, Any]:
    annotations: dict[str, Any] = {key: field.pop(key) for key in ("description", "default") if key in field}
    return {"anyOf": [*field.get("anyOf", [field]), _VARIABLE], **annotations}


if __name__ == "__main__":
    for schema_name in MODELS:
        Path(sys.argv[1], f"{schema_name}.json").write_text(generate_schema(schema_name))
