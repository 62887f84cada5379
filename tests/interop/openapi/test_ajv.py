"""Every listed schema compiles under Ajv in strict mode, for drafts 7 and 2020-12."""

import json
import re
from pathlib import Path
from random import Random

import jsonschema_rs

from gateway.tools.json_schema import find_schema_errors
from gateway.tools.schema_export import export_schema
from tests.interop.programs import require_program, run_program
from tests.openapi.cli_runner import import_document
from tests.openapi.documents import build_object_schema, build_request_document

SCRIPT = Path(__file__).with_name("compile_schemas.mjs")
NON_STRICT_SCHEMAS = {
    "union": {"type": ["string", "integer"]},
    "untyped": {"minimum": 1},
    "keyword_of_another_type": {"type": "string", "maxItems": 2},
    "format": {"type": "string", "format": "date-time"},
    "needless_escape": {"type": "string", "pattern": r"^a\-b$"},
    "repeated_choice": {"type": "string", "enum": ["a", "a"]},
    "branch_of_another_type": {"type": "object", "oneOf": [{"type": "string"}, {"type": "object"}]},
    "nullable": {"type": "string", "nullable": True, "enum": ["low", None]},
}
PATTERN_PARTS = re.findall(
    r"\(\?:|\[\^|\{[12],?\}|\\?.", r"az0.-^$[[]][^()(?:|*+?{}{2}{1,},/&:\d\w\-\.\/\:\]\b\\"
)
TYPES = ["string", "integer", "number", "boolean", "array", "object", "null"]


async def find_compile_errors(schemas):
    result = await run_program(require_program("node"), SCRIPT, stdin=json.dumps(schemas))
    assert result.status == 0, result
    return json.loads(result.stdout)


def generate_schema(random, depth):
    keywords = {
        "type": lambda: random.sample(TYPES, random.randint(1, 3)),
        "enum": lambda: random.choices(["a", 1, 1.5, None, True], k=random.randint(1, 3)),
        "const": lambda: random.choice(["a", 1, None]),
        "minimum": lambda: 1,
        "maxLength": lambda: 3,
        "required": lambda: ["a"],
        "format": lambda: "int64",
    }
    if depth:
        keywords |= dict.fromkeys(
            ("items", "additionalProperties"), lambda: generate_schema(random, depth - 1)
        )
        keywords |= dict.fromkeys(
            ("anyOf", "oneOf", "allOf"), lambda: [generate_schema(random, depth - 1) for _ in "ab"]
        )
        keywords["properties"] = lambda: {"b": generate_schema(random, depth - 1)}
    return {name: keywords[name]() for name in random.sample(list(keywords), random.randint(0, 3))}


async def test_imported_tool_is_listed_with_strict_schemas(tmp_path, run_gateway):
    assert (await find_compile_errors(NON_STRICT_SCHEMAS)).keys() >= NON_STRICT_SCHEMAS.keys() - {"nullable"}
    (tmp_path / "api.json").write_text(
        json.dumps(build_request_document(build_object_schema(**NON_STRICT_SCHEMAS)))
    )
    gateway = await run_gateway(import_document(tmp_path / "api.json", tmp_path / "api", "--writes").config)
    [tool] = (await gateway.create_client("pending", scopes=["read"]).send_rpc("tools/list")).result["tools"]
    assert tool["inputSchema"]["properties"].keys() == NON_STRICT_SCHEMAS.keys()
    assert await find_compile_errors({key: tool[key] for key in ("inputSchema", "outputSchema")}) == {}
    assert jsonschema_rs.is_valid(tool["inputSchema"], {"nullable": None})


async def test_random_schemas_and_patterns_are_exported_as_strict_schemas():
    random = Random(1)
    schemas = [generate_schema(random, 3) for _ in range(1000)]
    patterns = ["".join(random.choices(PATTERN_PARTS, k=random.randint(1, 6))) for _ in range(3000)]
    schemas += [{"pattern": pattern} for pattern in patterns if not find_schema_errors({"pattern": pattern})]
    exported = {json.dumps(schema): export_schema(schema, has_integer_strings=True) for schema in schemas}
    assert await find_compile_errors(exported) == {}
