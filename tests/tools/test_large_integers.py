"""`large_integers: string` keeps the digits of an integer that a 64-bit float cannot hold."""

import json

import jsonschema_rs
import pytest
import yaml
from msgspec import Raw

from gateway.tools.large_integers import encode_with_integer_strings
from tests.tools.catalogs import make_tool

LARGE_ID = 2**60 + 1
INT64 = {"schema": {"type": "integer", "format": "int64"}}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[9007199254740991,9007199254740992]", '[9007199254740991,"9007199254740992"]'),
        ('{"a":\n-12345678901234567890123}', '{"a":\n"-12345678901234567890123"}'),
        ("12345678901234567", '"12345678901234567"'),
        ("[12345678901234567.5,0.12345678901234567,12345678901234567e-9]", None),
        (r'["a\": 12345678901234567 \\","b 12345678901234567"]', None),
    ],
)
def test_only_large_integers_are_quoted(text, expected):
    assert encode_with_integer_strings(Raw(text.encode())).decode() == (expected or text)


@pytest.mark.parametrize(("settings", "id_type"), [({}, int), ({"large_integers": "string"}, str)])
async def test_large_id_is_returned_and_accepted_back(gateway, api, settings, id_type):
    tool = make_tool({"after": INT64}, method="POST", paging={"cursor": "after", "last_row": "id"})
    gateway.site.tools.write_text(yaml.safe_dump(settings | {"tools": [tool]}))
    await gateway.reload_files()
    client = gateway.create_client("approved")
    api.set_response([{"id": LARGE_ID, "size": 1}])

    result = await client.call_tool("t")
    await client.call_tool("t", **result["next_call"])

    assert (result["data"], result["next_call"]) == (
        [{"id": id_type(LARGE_ID), "size": 1}],
        {"after": id_type(LARGE_ID)},
    )
    assert await api.requests[1].json() == {"after": LARGE_ID}
    [definition] = (await client.send_rpc("tools/list")).result["tools"]
    assert jsonschema_rs.is_valid(definition["inputSchema"], {"after": str(LARGE_ID)}) == (id_type is str)


async def test_quotes_count_toward_the_size_cap(gateway, api):
    catalog = {"large_integers": "string", "tools": [make_tool(max_result_bytes=2000)]}
    gateway.site.tools.write_text(yaml.safe_dump(catalog))
    await gateway.reload_files()
    api.set_response([LARGE_ID] * 200)
    result = await gateway.create_client("approved").call_tool("t")
    assert 1900 < len(json.dumps(result, separators=(",", ":"))) <= 2000
