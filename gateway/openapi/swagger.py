"""Convert Swagger 2 operations to OpenAPI 3, the only format that the importer reads."""

from typing import Any

from gateway.openapi.media import FORM, JSON, MULTIPART
from gateway.openapi.source import Json, OpenApiDocument, UnsupportedError, as_dict, as_list

_PARAMETER_KEYS = ("name", "in", "description", "required", "collectionFormat", "allowEmptyValue")
_STYLES = {"csv": "form", "multi": "form", "ssv": "spaceDelimited", "pipes": "pipeDelimited"}


def convert_swagger_operation(source: OpenApiDocument, operation: Json) -> Json:
    """Return `operation` in OpenAPI 3 form. Raise UnsupportedError if a parameter's `$ref` is broken."""
    consumes, produces = (
        [str(media_type) for media_type in as_list(operation.get(key, source.root.get(key)))] or [JSON]
        for key in ("consumes", "produces")
    )
    parameters = [source.resolve(node) for node in operation["parameters"]]
    responses = as_dict(operation.get("responses")).items()
    return operation | {
        "servers": [{"url": _build_base_url(source.root)}],
        "parameters": [
            each | {"schema": _extract_schema(each)} | _convert_collection_format(each)
            for each in parameters
            if each.get("in") not in ("body", "formData")
        ],
        "requestBody": _build_request_body(parameters, consumes),
        "responses": {status: _convert_response(source, node, produces) for status, node in responses},
    }


def _build_base_url(root: Json) -> str:
    schemes = as_list(root.get("schemes")) or ["https"]
    origin = f"{'https' if 'https' in schemes else schemes[0]}://{root['host']}" if root.get("host") else ""
    return f"{origin}{root.get('basePath') or ''}"


def _extract_schema(parameter: Json) -> Json:
    """Return the parameter's schema, whose keywords Swagger 2 puts in the parameter object itself."""
    keywords = {key: value for key, value in parameter.items() if key not in _PARAMETER_KEYS}
    return as_dict(parameter.get("schema")) or keywords


def _convert_collection_format(parameter: Json) -> Json:
    name = str(parameter.get("collectionFormat", "csv"))
    if parameter.get("type") != "array" or (name == "csv" and parameter.get("in") in ("path", "header")):
        return {}
    return {"style": _STYLES.get(name, name), "explode": name == "multi"}


def _build_request_body(parameters: list[Json], consumes: list[str]) -> Json:
    if bodies := [each for each in parameters if each.get("in") == "body"]:
        body = bodies[-1]  # Operation parameters follow and override path item parameters.
        return body | {"content": {media_type: {"schema": body.get("schema")} for media_type in consumes}}
    fields = {str(each.get("name")): each for each in parameters if each.get("in") == "formData"}
    if not fields:
        return {}
    properties = {
        name: _extract_schema(each) | {"description": each.get("description")}
        for name, each in fields.items()
    }
    required = [name for name, each in fields.items() if each.get("required") is True]
    media = {
        "schema": {"type": "object", "properties": properties, "required": required},
        "encoding": {name: _convert_collection_format(each) for name, each in fields.items()},
    }
    has_file = any(each.get("type") == "file" for each in fields.values())
    form_types = [media_type for media_type in consumes if media_type.lower().startswith((FORM, MULTIPART))]
    return {"content": dict.fromkeys([MULTIPART] if has_file else form_types or [FORM], media)}


def _convert_response(source: OpenApiDocument, node: Any, produces: list[str]) -> Any:
    try:
        response = source.resolve(node)
    except UnsupportedError:
        return node  # `inspect_response` reports the error if the tool uses this response.
    examples = as_dict(response.get("examples"))
    if "schema" not in response and not examples and any("json" in media_type for media_type in produces):
        return response
    content = {each: {"schema": response.get("schema"), "example": examples.get(each)} for each in produces}
    return response | {"content": content}
