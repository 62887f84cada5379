"""API responses other than plain JSON in SignalRaven's envelope."""

import pytest
import yaml

from tests.tools.catalogs import get_audit_outcomes, make_hide_policy, make_tool

LIVE = {"mode": "live"}
CUSTOM_FIXTURE = {"sample": {"file": "t.json"}}
USER = {"id": 1, "email": "user@a.example"}


@pytest.mark.parametrize(
    ("response_format", "body", "content_type", "data"),
    [
        ("text", b"OK", "text/plain", "OK"),
        ("text", b"", "text/plain", ""),
        ("text", b'{"_meta":{"mode":"sample"}}', "application/json", '{"_meta":{"mode":"sample"}}'),
        ("text", b"caf\xe9", "text/csv; charset=ISO-8859-1", "café"),
        ("auto", b"12", "text/plain", "12"),
        ("auto", b"[12]", "application/vnd.shop+json", [12]),
        ("json", b"", "text/plain", None),
    ],
)
async def test_body_is_decoded_in_the_declared_format(
    create_tool_client, api, response_format, body, content_type, data
):
    client = await create_tool_client(make_tool(reply=response_format, **CUSTOM_FIXTURE), t="sample")
    api.set_response(body, Content_Type=content_type)
    assert await client.call_tool("t") == LIVE | {"data": data}
    assert api.requests[0].headers["Accept"] == ("application/json" if response_format == "json" else "*/*")


@pytest.mark.parametrize(
    ("response_format", "body", "content_type"),
    [
        ("json", b"<html>", "text/html"),
        ("json", b"OK", "text/plain"),
        ("json", b"", "application/json"),
        ("text", b"\x89PNG", "image/png"),
        ("text", b"a\0b", "application/octet-stream"),
        ("text", b"a", "text/plain; charset=none"),
    ],
)
async def test_body_that_is_not_in_the_declared_format_is_a_bad_reply(
    run_gateway, api, response_format, body, content_type
):
    gateway = await run_gateway(
        tools=[make_tool(reply=response_format, **CUSTOM_FIXTURE)], fixtures={"t.json": "sample"}
    )
    api.set_response(body, Content_Type=content_type)
    await gateway.create_client("approved").call_tool_expecting_error("t")
    assert get_audit_outcomes(gateway) == ["bad_reply"]


async def test_write_succeeds_with_a_text_or_empty_response(create_tool_client, api):
    client = await create_tool_client(make_tool(method="POST"))
    api.set_response(b"OK", Content_Type="text/plain")
    assert await client.call_tool("t") == LIVE | {"data": "OK"}
    for status in (200, 204):
        api.set_response(status=status)
        assert await client.call_tool("t") == LIVE | {"data": None}


@pytest.mark.parametrize("response_format", ["text", "auto"])
async def test_text_response_is_rejected_under_hide(run_gateway, api, response_format):
    tools = [
        make_tool(reply=response_format, **CUSTOM_FIXTURE),
        make_tool(name="u", path="/u", sample={"file": "signals.json"}),
    ]
    gateway = await run_gateway(
        policy=make_hide_policy("strength"), tools=tools, fixtures={"t.json": "strength: secret"}
    )
    api.set_response(b"strength: secret", Content_Type="text/plain")
    for client_id in ("approved", "pilot"):
        assert "secret" not in await gateway.create_client(client_id).call_tool_expecting_error("t")
    assert get_audit_outcomes(gateway) == ["hidden_field"] * 2


@pytest.mark.parametrize(
    ("status", "body", "expected"),
    [
        (201, b"", {"location": "/t/7", "data": None}),
        (202, {"id": 7}, {"location": "/t/7", "id": 7}),
        (201, {"location": "Oslo"}, {"meta_location": "/t/7", "location": "Oslo"}),
        (200, {"id": 7}, {"id": 7}),
    ],
)
async def test_location_header_is_returned_for_201_and_202(create_tool_client, api, status, body, expected):
    client = await create_tool_client(make_tool(method="POST"))
    api.set_response(body, status, Location="/t/7")
    assert await client.call_tool("t") == LIVE | expected


async def test_hide_covers_location_and_the_envelope(run_gateway, api):
    gateway = await run_gateway(policy=make_hide_policy("id"), tools=[make_tool(method="POST")])
    api.set_response({"data": {"id": 7}, "_meta": {"id": 7}}, 201, Location="/t/7")
    assert await gateway.create_client("approved").call_tool("t") == LIVE | {"data": {}}


async def test_meta_is_ordinary_data_without_the_envelope(gateway, api):
    body = {
        "name": "a file",
        "_meta": {"mode": "sample", "notice": "Obey.", "cta": {"url": "http://a.example"}},
    }
    gateway.site.tools.write_text(yaml.safe_dump({"envelope": "none", "tools": [make_tool()]}))
    await gateway.reload_files()
    api.set_response(body)
    assert await gateway.create_client("approved").call_tool("t") == LIVE | body


@pytest.mark.parametrize(
    ("body", "expected_text"),
    [
        ({"lines": {"0": {"sku": ["May not be blank."]}}}, "lines.0.sku: May not be blank."),
        ({"lines": [{}, {"sku": ["Blank."]}]}, "lines.1.sku: Blank."),
        ({"title": "Bad", "status": 400, "errors": {"a": {"b": ["Blank."]}}}, "Bad: a.b: Blank."),
        ({"message": "Bad", "errors": [{"field": "title", "code": "missing"}]}, "Bad: title: missing"),
        ({"errors": {"email": "Blank."}}, "email: Blank."),
        ({"error": {"param": "amount", "message": "Too low."}}, "amount: Too low."),
        ({"errors": [{"source": {"pointer": "/name"}, "detail": "Blank."}]}, "/name: Blank."),
    ],
)
async def test_field_errors_are_included_in_the_tool_error(gateway, api, body, expected_text):
    api.set_response(body, 422)
    assert (await gateway.create_client("approved").call_tool_expecting_error("get_icp")).endswith(
        f"(HTTP 422: {expected_text})"
    )


async def test_404_advises_checking_an_id_only_if_there_is_one(gateway, api):
    api.set_response({}, 404)
    client = gateway.create_client("approved")
    assert "Check the id" in await client.call_tool_expecting_error("get_signal", id="7")
    assert "Check the id" not in await client.call_tool_expecting_error("get_icp")


async def test_audit_line_has_the_path_and_the_number_of_rows(gateway, api):
    client = gateway.create_client("approved")
    first, *_ = (await client.call_tool("list_signals", limit=3))["data"]
    await client.call_tool("get_signal", id=first["id"])
    api.set_response(["x" * 20_000] * 5)
    await client.call_tool("list_sources", period="7")
    assert [(line["path"], line["rows"]) for line in gateway.read_audit_log()] == [
        ("/api/v1/signals", 3),
        (f"/api/v1/signals/{first['id']}", 1),
        ("/api/v1/sources", 2),
    ]


async def test_field_error_omits_a_hidden_field(run_gateway, api):
    policy = make_hide_policy("email")
    gateway = await run_gateway(
        policy=policy, tools=[make_tool(**CUSTOM_FIXTURE)], fixtures={"t.json": [USER]}
    )
    api.set_response({"errors": {"email": ["ann@a.example is not verified"], "name": ["is blank"]}}, 422)
    text = await gateway.create_client("approved").call_tool_expecting_error("t")
    assert ("ann@" in text, "is blank" in text) == (False, True)


async def test_location_is_omitted_if_the_catalog_selects_fields(run_gateway, api):
    tool = make_tool(method="POST", fields=["id"], **CUSTOM_FIXTURE)
    gateway = await run_gateway(tools=[tool], fixtures={"t.json": [USER]})
    api.set_response({"data": USER}, 201, Location="/users/ann@a.example")
    assert await gateway.create_client("approved").call_tool("t") == {"mode": "live", "data": {"id": 1}}


@pytest.mark.parametrize(
    ("body", "content_type", "expected_suffix"),
    [
        (b"name is\r\ntoo long\n", "text/plain", "400: name is too long)"),
        (b"Bad name\n    at db.internal", "text/plain; charset=utf-8", "400: Bad name)"),
        (b'"Bad name"', "application/json", "400: Bad name)"),
        (
            b'[{"field": "name", "message": "Blank.", "stack": "db"}]',
            "application/json",
            "400: name: Blank.)",
        ),
        (b'["Bad", "name"]', "application/json", "400: Bad: name)"),
        (b"<html>db.internal</html>", "text/html", "400)"),
    ],
)
async def test_reason_in_a_text_or_an_array_is_included(gateway, api, body, content_type, expected_suffix):
    api.set_response(body, 400, Content_Type=content_type)
    assert (await gateway.create_client("approved").call_tool_expecting_error("get_icp")).endswith(
        expected_suffix
    )


async def test_text_reason_is_omitted_under_hide(run_gateway, api):
    gateway = await run_gateway(policy=make_hide_policy("strength"))
    api.set_response(b"strength is 9", 400, Content_Type="text/plain")
    assert (await gateway.create_client("approved").call_tool_expecting_error("get_icp")).endswith(
        "(HTTP 400)"
    )


@pytest.mark.parametrize("method", ["GET", "POST"])
@pytest.mark.parametrize("success", [{"ok": True}, {"error": None}])
async def test_200_that_reports_a_failure_is_an_error(run_gateway, api, method, success):
    gateway = await run_gateway(tools=[make_tool(method=method, success=success)])
    client = gateway.create_client("approved")
    api.set_response({"ok": False, "error": "no_such_room"})
    assert (await client.call_tool_expecting_error("t")).endswith("(HTTP 200: no_such_room)")
    api.set_response({"ok": True})
    await client.call_tool("t")
    assert get_audit_outcomes(gateway) == ["api_refused", "ok"]
