"""Conversion of a response body to a result: modes, JSON edge cases, `fields`, `hide` and truncation."""

import json
from decimal import Decimal

import jsonschema_rs
import pytest

from tests.tools.catalogs import get_audit_outcomes

CTA = {"text": "Upgrade", "url": "https://signalraven.example/plans"}
LIVE = {"mode": "live"}
HIDE_POLICY = {
    "clients": [{"id": "approved", "state": "approved", "hide": ["person.linkedinUrl", "strength"]}]
}


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ({"data": [1], "total": 1, "_meta": LIVE}, LIVE | {"data": [1], "total": 1}),
        ({"data": [1]}, LIVE | {"data": [1]}),
        (
            {"data": 1, "_meta": {"notice": "No plan.", "cta": CTA, "mode": "sample"}},
            {"mode": "sample", "notice": "No plan.", "cta": CTA, "data": 1},
        ),
        ({"data": 1, "_meta": {"notice": None, "cta": "x", "page": 2}}, LIVE | {"page": 2, "data": 1}),
        ([1, 2], LIVE | {"data": [1, 2]}),
        ("text", LIVE | {"data": "text"}),
        ({}, LIVE | {"data": {}}),
        ({"mode": "sample", "id": 1}, LIVE | {"data": {"mode": "sample", "id": 1}}),
        ({"notice": 5, "_meta": LIVE}, LIVE | {"data": {"notice": 5}}),
        ({"cta": [], "data": 1}, LIVE | {"api_cta": [], "data": 1}),
        (
            {"data": [1], "notice": "a", "_meta": {"notice": "b"}},
            LIVE | {"notice": "b", "data": [1], "api_notice": "a"},
        ),
        ({"data": [1], "mode": 1, "api_mode": 2}, LIVE | {"data": [1], "api_api_mode": 1, "api_mode": 2}),
        ({"data": [1], "score": 0.5, "_meta": LIVE}, LIVE | {"data": [1], "score": 0.5}),
        ({"data": [1], "total": 1, "_meta": {"total": 2}}, LIVE | {"meta_total": 2, "data": [1], "total": 1}),
        (
            rb'{"data":"\ud83d \ude00 \ud83d\ude00 \\ud83d \ud83d"}',
            LIVE | {"data": "\ufffd \ufffd 😀 \\ud83d \ufffd"},
        ),
        (b'\xef\xbb\xbf {"data":"\xf0\x9f \xc3\xa9"}\n', LIVE | {"data": "\ufffd é"}),
        (b'{\r\n\t"data": [\r\n\t"a\\n\\"b\\\\"\r\n]}', LIVE | {"data": ['a\n"b\\']}),
    ],
)
async def test_body_shapes_and_key_collisions(gateway, api, body, expected):
    api.set_response(body)
    client = gateway.create_client("approved")
    content = await client.call_tool("get_icp")
    assert list(content.items()) == list(expected.items())
    jsonschema_rs.validate((await client.send_rpc("tools/list")).result["tools"][-1]["outputSchema"], content)


async def test_apis_sample_is_labelled_even_without_a_notice(gateway, api):
    api.set_response({"data": [], "_meta": {"mode": "sample"}})
    assert "Sample data" in (await gateway.create_client("approved").call_tool("get_icp"))["notice"]
    assert [(line["mode"], line["rule"]) for line in gateway.read_audit_log()] == [("sample", "clients[0]")]


@pytest.mark.parametrize("mode", ["LIVE", "demo", "", None, 1, ["live"]])
async def test_any_other_mode_is_an_error(gateway, api, mode):
    api.set_response({"data": "secret", "_meta": {"mode": mode}})
    assert "secret" not in await gateway.create_client("approved").call_tool_expecting_error("get_icp")
    assert get_audit_outcomes(gateway) == ["bad_mode"]


@pytest.mark.parametrize("policy", [{}, HIDE_POLICY])
@pytest.mark.parametrize(
    "numbers", ["[123456789012345678901234567890]", "[0.10000000000000000000001,1e999,-0.0]"]
)
async def test_numbers_keep_their_exact_value(run_gateway, api, policy, numbers):
    api.set_response(b'{"data":[{"id":%s,"person":{"company":%s}}]}' % (numbers.encode(), numbers.encode()))
    response = (
        await (await run_gateway(policy=policy)).create_client("approved").send_tool_call("list_signals")
    )
    result, expected = (
        json.loads(response.body, parse_float=Decimal)["result"],
        json.loads(numbers, parse_float=Decimal),
    )
    for content in (
        result["structuredContent"],
        json.loads(result["content"][0]["text"], parse_float=Decimal),
    ):
        assert content["data"] == [{"id": expected, "person": {"company": expected}}]


ROW, VISIBLE_ROW = (
    {"id": 1, "strength": 9, "person": {"linkedinUrl": "secret", "company": "c"}},
    {"id": 1, "person": {"company": "c"}},
)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (
            {"data": [ROW, None, 5, {"person": None}], "total": 4},
            {"data": [VISIBLE_ROW, None, 5, {"person": None}], "total": 4},
        ),
        ({"data": ROW}, {"data": VISIBLE_ROW}),
        ({"data": [[ROW]]}, {"data": [[VISIBLE_ROW]]}),
        ([ROW], {"data": [VISIBLE_ROW]}),
        (ROW, VISIBLE_ROW),
        (ROW | {"data": 1}, VISIBLE_ROW | {"data": 1}),
        ({"data": [ROW], "notice": "theirs"}, {"data": [VISIBLE_ROW]}),
        ({"data": [{"person": [ROW["person"]] * 2}]}, {"data": [{"person": [VISIBLE_ROW["person"]] * 2}]}),
        ({"data": [{"person.linkedinUrl": "secret"}]}, {"data": [{}]}),
        (
            rb'{"data":[{"p\u0065rson": {"linkedinUrl":"secret","linkedinUrl":"secret"}}]}',
            {"data": [{"person": {}}]},
        ),
    ],
)
async def test_hide_removes_a_path_from_structured_and_text_content(run_gateway, api, body, expected):
    api.set_response(body)
    client = (await run_gateway(policy=HIDE_POLICY)).create_client("approved")
    assert await client.call_tool("list_signals", limit=100) == LIVE | expected


async def test_fields_selects_within_rows(run_gateway, api):
    tool = {"name": "t", "description": "d", "scope": "read:icp", "path": "/t", "rows": "items"}
    tool |= {"fields": ["id", "person.company"], "sample": {"file": "t.json"}}
    api.set_response({"items": [ROW], "count": 1})
    gateway = await run_gateway(tools=[tool], fixtures={"t.json": {"items": [ROW], "count": 1}})
    assert await gateway.create_client("approved").call_tool("t") == LIVE | {
        "items": [VISIBLE_ROW],
        "count": 1,
    }
    assert (await gateway.create_client("unlisted").call_tool("t"))["items"] == [VISIBLE_ROW]
    api.set_response(ROW | {"items": {"other": 1}})
    assert await gateway.create_client("approved").call_tool("t") == LIVE | VISIBLE_ROW


async def test_rows_dot_treats_a_body_with_a_data_key_as_the_row(run_gateway, api):
    chart = {"id": 1, "owner": "secret", "data": [{"y": 2}]}
    tool = {"name": "t", "description": "d", "scope": "read:icp", "path": "/t", "rows": "."}
    tool |= {
        "fields": ["id", "data"],
        "returns": {"id": "Its id."},
        "sample": {"file": "t.json", "one": True},
    }
    api.set_response(chart)
    gateway = await run_gateway(tools=[tool], fixtures={"t.json": [chart]})
    visible_row = {"id": 1, "data": [{"y": 2}]}
    assert await gateway.create_client("approved").call_tool("t") == LIVE | visible_row
    sample = await gateway.create_client("unlisted").call_tool("t")
    assert {key: sample[key] for key in sample.keys() - {"mode", "notice", "cta"}} == visible_row
    [definition] = (await gateway.create_client("unlisted").send_rpc("tools/list")).result["tools"]
    assert "id: Its id." in definition["outputSchema"]["description"]


@pytest.mark.parametrize(
    "body",
    [
        {"error": "Bad", "message": "too long", "stack": "at db.internal"},
        {"error": {"title": "Bad", "detail": "too long", "trace": "at db.internal"}},
        {"error": "Bad", "error_description": "too long"},
        {"message": ["Bad", "too long"]},
        {"errors": [{"title": "Bad", "detail": "too long"}]},
        {"Bad": ["too long"], "backtrace": ["at db.internal"]},
        {"error": {"message": ["Bad", "too long"], "stack": ["at db.internal"]}},
        {"errors": ["Bad", "too long"], "backtrace": ["at db.internal"]},
        {"errors": {"Bad": ["too", "long"]}, "stack": ["at db.internal"]},
        {"detail": [{"loc": ["Bad"], "msg": "too long", "input": "secret"}]},
    ],
)
async def test_api_error_message_is_included_in_the_tool_error(gateway, api, body):
    api.set_response(body, status=422)
    assert (await gateway.create_client("approved").call_tool_expecting_error("get_icp")).endswith(
        "(HTTP 422: Bad: too long)"
    )


async def test_field_error_may_be_keyed_message(gateway, api):
    api.set_response({"errors": {"email": ["is bad"], "message": ["is long"]}}, status=422)
    assert "email: is bad: message: is long" in await gateway.create_client(
        "approved"
    ).call_tool_expecting_error("get_icp")


async def test_internal_error_fails_one_call_and_leaks_no_data(gateway, monkeypatch):
    monkeypatch.setattr("gateway.tools.response.build_result", lambda _call, page, _hide: {}[str(page)])
    response = await gateway.create_client("approved").send_tool_call("get_icp")
    assert (response.status, response.json["error"]["code"]) == (200, -32603)
    assert get_audit_outcomes(gateway) == ["internal_error"]
    assert [line["error"] for line in gateway.read_log("internal_error")] == ["KeyError"]
    assert "icp_alder" not in str([response.body, gateway.read_log()])


@pytest.mark.parametrize("client_id", ["approved", "unlisted"])
async def test_following_the_next_offset_yields_every_row_once(run_gateway, client_id):
    untruncated = (
        await (await run_gateway())
        .create_client(client_id)
        .call_tool("list_signals", limit=100, minStrength=7)
    )
    client, rows, offset = (
        (await run_gateway({"limits": {"result_bytes": 5000}})).create_client(client_id),
        [],
        0,
    )
    while True:
        result = (await client.send_tool_call("list_signals", limit=100, minStrength=7, offset=offset)).result
        content = result["structuredContent"]
        rows += content["data"]
        assert len(result["content"][0]["text"].encode()) <= 5000
        if "truncation" not in content:
            break
        offset = content["truncation"]["next_offset"]
        assert f"offset={offset}" in content["truncation"]["message"]
    assert offset > 5
    assert rows == untruncated["data"]


async def test_default_size_limit_keeps_as_many_rows_as_fit(gateway, api):
    api.set_response(["é" * 500] * 5000)
    result = (await gateway.create_client("approved").send_tool_call("list_sources")).result
    assert 46_000 < len(result["content"][0]["text"].encode()) <= 50_000
    truncation = result["structuredContent"]["truncation"]
    assert (truncation["returned"], truncation["returned"] + truncation["omitted"]) == (
        len(result["structuredContent"]["data"]),
        5000,
    )
    assert result["structuredContent"]["next_call"] == {"resume_at": truncation["returned"]}


@pytest.mark.parametrize(("suffix", "decoded_suffix"), [(b"", ""), (b"\xf0\x9f", "\ufffd")])
async def test_large_result_is_equal_in_structured_and_text_content(run_gateway, api, suffix, decoded_suffix):
    gateway = await run_gateway({"limits": {"result_bytes": 2_000_000}})
    api.set_response(b'{"data":\n"%s%s"}' % ('🚚\\"é€'.encode() * 150_000, suffix))
    assert (await gateway.create_client("approved").call_tool("get_icp"))[
        "data"
    ] == '🚚"é€' * 150_000 + decoded_suffix


@pytest.mark.parametrize(
    "body",
    [{"data": {"a": "x" * 100_000}}, {"data": ["x" * 100_000, 1]}, {"data": [1], "a": "x" * 100_000}],
    ids=range(3),
)
async def test_single_value_over_the_size_limit_is_result_too_large(gateway, api, body):
    api.set_response(body)
    assert "50000" in await gateway.create_client("approved").call_tool_expecting_error("list_signals")
    assert get_audit_outcomes(gateway) == ["result_too_large"]
