"""Tools with `reply: image`."""

from base64 import b64encode

import pytest

from tests.tools.catalogs import get_audit_outcomes, make_hide_policy, make_tool

GIF = b"GIF89a" + bytes(30)
CATALOG = {
    "tools": [
        make_tool(reply="image", max_result_bytes=1000, sample={"file": "t.json"}),
        make_tool(name="u", path="/u", sample={"file": "signals.json"}),
    ],
    "fixtures": {"t.json": b64encode(b"\xff\xd8\xff").decode()},
}


async def test_image_is_a_content_block_with_its_actual_type(run_gateway, api):
    api.set_response(GIF, Content_Type="image/png")
    result = (await (await run_gateway(**CATALOG)).create_client("approved").send_tool_call("t")).result
    assert result["structuredContent"] == {"mode": "live"}
    assert result["content"][1:] == [
        {"type": "image", "mimeType": "image/gif", "data": b64encode(GIF).decode()}
    ]


@pytest.mark.parametrize(
    ("body", "outcome"),
    [(GIF + bytes(800), "result_too_large"), (b"<html>", "bad_reply"), (b"", "bad_reply")],
)
async def test_large_or_invalid_image_is_an_error(run_gateway, api, body, outcome):
    api.set_response(body, Content_Type="image/gif")
    gateway = await run_gateway(**CATALOG)
    await gateway.create_client("approved").call_tool_expecting_error("t")
    assert get_audit_outcomes(gateway) == [outcome]


async def test_image_is_refused_under_hide(run_gateway, api):
    gateway = await run_gateway(policy=make_hide_policy("strength"), **CATALOG)
    await gateway.create_client("approved").call_tool_expecting_error("t")
    assert (get_audit_outcomes(gateway), api.requests) == (["hidden_field"], [])
