"""The tool definitions in `tools/list`."""

import pytest

from gateway.tools.schema_export import export_schema
from tests.tools.catalogs import make_tool

STRING, OBJECT, NULL = ({"type": name} for name in ("string", "object", "null"))


@pytest.mark.parametrize(
    ("schema", "expected"),
    [
        ({"pattern": r"^\d+(?:\.\d+)?$"}, STRING | {"pattern": r"^\d+(?:\.\d+)?$"}),
        *(
            ({"pattern": pattern}, STRING | {"description": f"(pattern: {pattern})"})
            for pattern in (r"^(?!\.)a", r"\p{L}", r"a\-b", r"[\w-.]", "a]", "a{", "^*")
        ),
        ({"description": "A.", "exclusiveMinimum": 0}, {"description": "A. (exclusiveMinimum: 0)"}),
        ({"format": "date-time", "examples": ["a"], "not": {}}, {"description": "(format: date-time)"}),
        ({"const": "a"}, STRING | {"enum": ["a"]}),
        ({"type": "integer", "enum": [1, 2]}, {"type": "integer", "description": "(enum: [1,2])"}),
        ({"oneOf": [NULL, {"$comment": ""}]}, {"anyOf": [NULL, {}]}),
        ({"patternProperties": {"^a": {}}, "additionalProperties": False}, OBJECT),
        ({"properties": {"const": {"readOnly": True}}}, OBJECT | {"properties": {"const": {}}}),
        (
            {"allOf": [{"properties": {name: {}}, "required": [name]} for name in "ab"]},
            OBJECT | {"properties": {"a": {}, "b": {}}, "required": ["a", "b"]},
        ),
        (
            {"type": ["string", "null"], "enum": ["a", "a", None], "description": "A."},
            {"anyOf": [STRING | {"enum": ["a"]}, NULL], "description": "A."},
        ),
        (
            {"type": ["string", "integer"], "maxLength": 2, "minimum": 1, "minItems": 1},
            {"anyOf": [STRING | {"maxLength": 2}, {"type": "integer", "minimum": 1}]},
        ),
        (
            OBJECT | {"anyOf": [{"required": ["a"]}, STRING]},
            OBJECT | {"anyOf": [OBJECT | {"required": ["a"], "properties": {"a": {}}}]},
        ),
    ],
)
def test_only_portable_keywords_are_exported(schema, expected):
    assert export_schema(schema) == expected


async def test_definition_declares_scopes_and_a_large_result_size(create_tool_client):
    client = await create_tool_client(make_tool(), make_tool(name="u", path="/u", max_result_bytes=200_000))
    default_tool, large_tool = (await client.send_rpc("tools/list")).result["tools"]
    assert default_tool["securitySchemes"] == [{"type": "oauth2", "scopes": ["read:icp"]}]
    assert default_tool["_meta"] == {"securitySchemes": default_tool["securitySchemes"]}
    assert large_tool["_meta"]["anthropic/maxResultSizeChars"] == 200_000
