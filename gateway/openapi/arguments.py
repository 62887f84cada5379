"""Map an operation's parameters and request body to tool arguments, excluding credentials."""

import re
from typing import Any, get_args

from gateway.openapi import media
from gateway.openapi.operations import Operation
from gateway.openapi.options import ImportOptions
from gateway.openapi.paths import infer_slash_handling
from gateway.openapi.security import SecuritySchemes
from gateway.openapi.source import Json, OpenApiDocument, UnsupportedError, as_dict, as_list
from gateway.openapi.text import make_unique_name, sanitize_description, to_single_line, to_snake_case
from gateway.openapi.translation import (
    SchemaTraversal,
    get_schema_branches,
    get_schema_types,
    select_properties,
    translate_schema,
)
from gateway.tools.checks import has_valid_default
from gateway.tools.spec import (
    HEADER_NAME,
    PLACEHOLDER,
    RESERVED_QUERY,
    Style,
    get_default_location,
    is_forbidden_header,
    is_reserved_header,
    normalize_header_name,
)

LocatedArgument = tuple[str, str, Json]
"""(request location, name in the API request, argument definition)"""

_LOCATIONS = ("path", "query", "header", "cookie")
_IGNORED_HEADERS = ("accept", "content-type", "authorization")  # OpenAPI requires ignoring these.
# The suffix for a name that ends in an operator. A string is usually a date.
_OPERATORS = {"<=": "on_or_before", ">=": "on_or_after", "<": "before", ">": "after", "!=": "not", "!": "not"}
_NUMBER_OPERATORS = _OPERATORS | {"<=": "at_most", ">=": "at_least", "<": "below", ">": "above"}
# An unknown header could enable impersonation, so only allowlisted headers become arguments.
_SAFE_HEADER = re.compile(
    r"if_(none_)?match|if_(un)?modified_since|accept_language|prefer|(x_)?idempotency_key"
    r"|([a-z0-9]+_)*api_version|(x_)?(page|per_page|page_size)"
)
_FIELD_NAME_PARAMETER = re.compile(
    r"sort|(sort|order|group)_?(by|field|key)|order|ordering|filter|field_selector"
)


class ArgumentMapper:
    def __init__(self, security: SecuritySchemes, options: ImportOptions) -> None:
        self._security = security
        self._allowed_headers = set(map(normalize_header_name, options.allow_header))
        self._fixed_headers = set(map(normalize_header_name, options.fixed_header))

    def map_request(self, traversal: SchemaTraversal, operation: Operation) -> Json:
        """Return the tool's `arguments`, `allow_headers`, `content_type` and any required `accept`."""
        located_arguments = self._map_parameters(traversal, operation)
        media_type, body_fields = _convert_body(traversal, operation)
        is_form, content_type = media_type == media.FORM, None
        for location, name, argument in body_fields:
            if is_form and self._security.is_credential("form", name, argument.get("description")):
                traversal.notes.append(f"the form field {name!r} is left out: it is a credential")
            else:
                located_arguments.append((location, name, argument))
                content_type = media_type if media_type != media.JSON and "*" not in media_type else None
        headers = [name for location, name, _ in located_arguments if location == "header"]
        # The default of a required Accept parameter selects the API's version.
        accept = _collect_parameters(traversal.source, operation).get(("header", "accept"), {})
        version = traversal.flatten(accept.get("schema")).get("default")
        return {
            "arguments": _name_arguments(operation, located_arguments),
            "allow_headers": list(filter(is_reserved_header, headers)),
            "content_type": content_type,
            "accept": version if accept.get("required") is True and "/" in str(version) else None,
        }

    def _map_parameters(self, traversal: SchemaTraversal, operation: Operation) -> list[LocatedArgument]:
        located_arguments = []
        for (location, key), parameter in _collect_parameters(traversal.source, operation).items():
            name = parameter["name"]
            header = normalize_header_name(name) if location == "header" else None
            if header and (key in _IGNORED_HEADERS or header in self._fixed_headers):
                continue
            description = None if header in self._allowed_headers else parameter.get("description")
            if self._security.is_credential(location, name, description):
                traversal.notes.append(f"the {location} parameter {name!r} is left out: it is a credential")
            elif location == "path" and f"{{{name}}}" not in operation.path:
                traversal.notes.append(f"the path parameter {name!r} is left out: the path does not name it")
            elif reason := self._find_exclusion_reason(location, name, parameter):
                if location == "path" or parameter.get("required") is True:
                    raise UnsupportedError(f"it requires the {location} parameter {name!r}, but {reason}")
                traversal.notes.append(f"the {location} parameter {name!r} is left out: {reason}")
            else:
                argument = _convert_parameter(traversal, operation, location, parameter)
                located_arguments.append((location, name, argument))
        return located_arguments

    def _find_exclusion_reason(self, location: str, name: str, parameter: Json) -> str | None:
        """Return why `parameter` cannot become an argument, or None if it can."""
        if location == "cookie":
            return "the gateway sends no cookies"
        if location == "header":
            if not HEADER_NAME.fullmatch(name):
                return "that is not a header's name"
            if is_forbidden_header(name):
                return "no argument may set a header that authenticates, routes or frames the request"
            is_safe = _SAFE_HEADER.fullmatch(re.sub(r"[-.]", "_", name.lower()))
            if not is_safe and normalize_header_name(name) not in self._allowed_headers:
                return "it may not be safe for a model to set; see --allow-header and --fixed-header"
        if location == "query" and name in RESERVED_QUERY:
            return "no argument may replace the request's token or method"
        styles = get_args(Style) if location == "query" else ("simple",)
        if (style := parameter.get("style", styles[0])) not in styles:
            return f"the style {style!r} is not supported"
        return None


def _name_arguments(operation: Operation, located_arguments: list[LocatedArgument]) -> dict[str, Json]:
    """Give each argument a unique name that every client accepts."""
    arguments: dict[str, Json] = {}
    for location, wire_name, argument in located_arguments:
        name = re.sub(r"[^A-Za-z0-9_.-]+", "_", wire_name)
        if name != wire_name:
            name = name.strip("_") or "value"
        if operator := next(filter(wire_name.endswith, _OPERATORS), None):
            is_number = not {"integer", "number"}.isdisjoint(get_schema_types(argument["schema"]))
            name = f"{name}_{(_NUMBER_OPERATORS if is_number else _OPERATORS)[operator]}"
            argument = _append_hint(argument, f"The API calls it {to_single_line(wire_name, 80)}.")
        prefix = "request" if location == "whole_body" else location
        name = make_unique_name(f"{prefix}_{name}" if name in arguments else name, arguments)
        if location != get_default_location(operation.method, operation.path, wire_name):
            argument["in"] = location
        if name != wire_name and location != "whole_body":
            argument["name"] = wire_name
        arguments[name] = argument
    return arguments


def _append_hint(argument: Json, hint: str) -> Json:
    return {"description": f"{argument.pop('description', '')} ({hint})".strip(), **argument}


def _build_argument(schema: Json, description: Any, required: bool) -> Json:
    schema_description = schema.pop("description", None)
    description = sanitize_description(description, 400) or schema_description
    argument = {"description": description, "required": required}
    return {key: value for key, value in argument.items() if value} | {"schema": schema}


def _collect_parameters(source: OpenApiDocument, operation: Operation) -> dict[tuple[str, str], Json]:
    """Return the parameters by (location, name). Operation parameters override path item parameters."""
    placeholders = PLACEHOLDER.findall(operation.path)
    parameters: dict[tuple[str, str], Json] = {("path", name): {"name": name} for name in placeholders}
    for node in operation.spec["parameters"]:
        parameter = source.resolve(node)
        location, name = str(parameter.get("in")).lower(), parameter.get("name")
        if location not in _LOCATIONS or not name or not isinstance(name, str):
            raise UnsupportedError(f"a parameter needs a name and an 'in' of {', '.join(_LOCATIONS)}")
        parameters[location, name.lower() if location == "header" else name] = parameter
    return parameters


def _convert_parameter(
    traversal: SchemaTraversal, operation: Operation, location: str, parameter: Json
) -> Json:
    schema = translate_schema(traversal, parameter.get("schema")) or {"type": "string"}
    argument = _build_argument(schema, parameter.get("description"), parameter.get("required") is True)
    if location == "path":
        argument.pop("required", None)
        slashes = infer_slash_handling(operation.path, parameter)
        if slashes and schema.get("type") == "string" and "enum" not in schema:
            argument["slashes"] = slashes
    elif location == "query" and _FIELD_NAME_PARAMETER.fullmatch(to_snake_case(parameter["name"])):
        argument["names_fields"] = True
    if argument.get("required") and has_valid_default(schema):
        argument["send_default"] = argument.pop("required")
    if content := media.get_content_by_media_type(parameter):
        return _append_hint(argument, f"Write it as {sanitize_description(next(iter(content)), 80)} text.")
    return argument | _get_serialization_options(schema, parameter, has_style=location == "query")


def _get_serialization_options(schema: Json, parameter: Json, has_style: bool) -> Json:
    """Return `style` and `explode` for an array or object, if they differ from the catalog's defaults."""
    if set(as_list(schema.get("type", "array"))).isdisjoint(("array", "object")):
        return {}
    style, explode = parameter.get("style", "form") if has_style else None, parameter.get("explode")
    options = {"style": style} if style and style != "form" else {}
    is_custom = isinstance(explode, bool) and explode != (style == "form") and style != "deepObject"
    return options | {"explode": explode} if is_custom else options


def _convert_body(traversal: SchemaTraversal, operation: Operation) -> tuple[str, list[LocatedArgument]]:
    """Return the request body's media type and arguments."""
    body = traversal.source.resolve(operation.spec.get("requestBody"))
    content = media.get_content_by_media_type(body)
    media_type = media.select_request_media_type(content)
    schema = content[media_type].get("schema") if media_type else None
    flat_schema = traversal.flatten(schema)
    # Documents use a form with no fields to mean "no body".
    has_fields = any(map(flat_schema.get, ("properties", "additionalProperties", "oneOf", "anyOf")))
    is_form = media_type == media.FORM
    if not content or (is_form and get_schema_types(flat_schema) == ["object"] and not has_fields):
        return media.JSON, []
    if operation.method == "GET":
        if body.get("required") is True:
            raise UnsupportedError("it requires a body on a GET request")
        traversal.notes.append("the body is left out: a GET request has none")
        return media.JSON, []
    if not media_type:
        raise UnsupportedError(f"its body is {' or '.join(content)}, which is neither JSON nor a form")
    traversal.source.collect_parts(as_dict(schema))  # Raises for a broken reference.
    fields = select_properties(traversal, flat_schema)
    required_schemas = (traversal.flatten(fields.get(name)) for name in flat_schema.get("required", ()))
    # Some documents also declare an upload as JSON, although the API accepts only multipart.
    has_file_field = media.MULTIPART in content and any(map(media.is_binary, required_schemas))
    if has_file_field or media.is_binary(flat_schema):
        raise UnsupportedError("its body is a file upload")

    # A discriminator refers to subtypes, whose fields are absent from this schema's `properties`.
    has_subtypes = "discriminator" in traversal.source.resolve(schema)
    if has_subtypes or not _can_split_into_fields(traversal, flat_schema, fields):
        body_schema = translate_schema(traversal, schema)
        argument = _build_argument(body_schema, body.get("description"), body.get("required") is True)
        return media_type, [("whole_body", "body", argument)]
    # Documents often omit `required: true` on a body that has required fields.
    required = flat_schema["required"] if body.get("required") is not False else ()
    ancestors = traversal.descend(schema, ()) or ()
    encodings = as_dict(content[media_type].get("encoding")) if is_form else {}
    located_arguments = []
    for name, field in fields.items():
        argument = _build_argument(translate_schema(traversal, field, ancestors), None, name in required)
        options = _get_serialization_options(argument["schema"], as_dict(encodings.get(name)), has_style=True)
        located_arguments.append(("body", name, argument | options))
    return media_type, located_arguments


def _can_split_into_fields(traversal: SchemaTraversal, flat_schema: Json, fields: Json) -> bool:
    """Return whether one argument per field can express every valid request body."""
    branches = [traversal.flatten(branch) for branch in get_schema_branches(flat_schema)]
    return (
        bool(fields)
        and "" not in fields
        and set(get_schema_types(flat_schema)) <= {"object", "null"}
        and flat_schema.get("additionalProperties", False) is False
        and "patternProperties" not in flat_schema
        and all(name in flat_schema["properties"] for name in flat_schema["required"])
        and not any(map(get_schema_branches, branches))
        and all(name in fields for branch in branches for name in branch.get("properties", ()))
    )
