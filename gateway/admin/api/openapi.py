"""Generates the OpenAPI 3.1 document from the routing table and its models."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter
from pydantic.json_schema import models_json_schema

from gateway import __version__
from gateway.admin.api.inputs import Id
from gateway.admin.api.outputs import Problem

if TYPE_CHECKING:
    from gateway.admin.api.routes import Route

_ERRORS = {
    "400": "The input is invalid.",
    "401": "The token is missing or wrong.",
    "404": "There is no such connector.",
    "503": "The state store cannot be reached.",
}
_CHANGE_ERRORS = {
    "403": "The token's role does not allow it.",
    "409": "Nothing was changed. `code` names the conflict.",
    "413": "The body is too large.",
    "415": "The body is not application/json.",
    "422": "Nothing was changed, because the change is invalid.",
}
_IF_MATCH = {
    "name": "If-Match",
    "in": "header",
    "description": "The connector's `etag`.",
    "schema": {"type": "string", "pattern": r'^(\*|(W/)?"[^"]*")$'},
}


@cache
def build_document(prefix: str, routes: Sequence["Route"]) -> dict[str, Any]:
    models: dict[Any, None] = dict.fromkeys(
        [Problem, *(each for route in routes for each in (route.output, route.body) if each)]
    )
    references, definitions = models_json_schema(
        [(model, "validation") for model in models], ref_template="#/components/schemas/{model}"
    )
    schemas = {model: reference for (model, _), reference in references.items()}
    paths: dict[str, dict[str, Any]] = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _build_operation(route, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": "SignalRaven gateway admin API", "version": __version__},
        "servers": [{"url": prefix}],
        "paths": paths,
        "components": {
            "schemas": definitions["$defs"],
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _build_operation(route: "Route", schemas: Mapping[Any, Any]) -> dict[str, Any]:
    successes, errors = {"200": "Success."}, _ERRORS
    if route.method != "GET":
        successes["202"] = "The change is saved, but not known to be in force. `status` says why."
        errors = errors | _CHANGE_ERRORS
    if route.accepts_if_match:
        errors = errors | {
            "412": "Nothing was changed, because the connector or its application has changed."
        }
    responses = {
        status: {"description": description, "content": {media_type: {"schema": schemas[model]}}}
        for descriptions, media_type, model in (
            (successes, "application/json", route.output),
            (errors, "application/problem+json", Problem),
        )
        for status, description in sorted(descriptions.items())
    }
    operation = {
        "operationId": route.handler.__name__,
        "summary": route.handler.__doc__,
        "security": [{"token": [route.role]}],
        "parameters": list(_iterate_parameters(route)),
        "responses": responses,
    }
    if route.body:
        operation["requestBody"] = {"content": {"application/json": {"schema": schemas[route.body]}}}
    return operation


def _iterate_parameters(route: "Route") -> Iterator[Mapping[str, Any]]:
    for name in re.findall(r"\{(\w+)\}", route.path):
        yield {"name": name, "in": "path", "required": True, "schema": TypeAdapter(Id).json_schema()}
    for name, schema in route.query.model_json_schema()["properties"].items():
        description = {"description": schema.pop("description")} if "description" in schema else {}
        yield {"name": name, "in": "query", **description, "explode": False, "schema": schema}
    if route.accepts_if_match:
        yield _IF_MATCH
