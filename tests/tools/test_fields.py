"""The `fields` argument, and the rejection of arguments that depend on a hidden field."""

import pytest

from tests.tools.catalogs import get_audit_outcomes, make_hide_policy, make_tool

BOTH_MODES = pytest.mark.parametrize("client_id", ["approved", "pilot"])


@BOTH_MODES
async def test_fields_selects_paths_in_each_row_and_is_not_sent_to_the_api(run_gateway, api, client_id):
    client = (await run_gateway(policy=make_hide_policy("whyItMatters"))).create_client(client_id)
    unfiltered = await client.call_tool("list_signals", limit=3)
    expected = [
        {"id": row["id"], "person": {"company": row["person"]["company"]}} for row in unfiltered["data"]
    ]
    for fields in (["id", "person.company"], "id, person.company", '["person.company", "id"]'):
        result = await client.call_tool("list_signals", limit=3, fields=fields)
        assert (result["data"], result["total"]) == (expected, unfiltered["total"])
        assert result["next_call"] == {"limit": 3, "offset": 3, "fields": ["id", "person.company"]}
    assert (await client.call_tool("get_signal", id=expected[0]["id"], fields="id"))["data"] == {
        "id": expected[0]["id"]
    }
    assert (await client.call_tool("list_signals", limit=3, fields=[]))["data"] == unfiltered["data"]
    assert not any("fields" in request.query for request in api.requests)


@BOTH_MODES
async def test_misspelled_path_gets_a_suggestion_but_never_a_hidden_path(run_gateway, client_id):
    client = (await run_gateway(policy=make_hide_policy("person.linkedinUrl"))).create_client(client_id)
    assert "'person.company'" in await client.call_tool_expecting_error(
        "list_signals", fields=["id", "person.compny"]
    )
    assert "linkedinUrl" not in await client.call_tool_expecting_error(
        "list_signals", fields=["person.linkedinUr"]
    )
    await client.call_tool_expecting_error("list_signals", fields=["person.linkedinUrl"])
    assert "linkedinUrl" not in str(await client.call_tool("list_signals", fields=["person"]))


async def test_fields_cannot_widen_the_catalogs_own_selection(create_tool_client, api):
    row = {"id": 1, "email": "secret"}
    client = await create_tool_client(make_tool(fields="id", sample={"file": "t.json"}), t=[row])
    api.set_response([row])
    assert "secret" not in await client.call_tool_expecting_error("t", fields=["email"])


async def test_undeclared_path_in_the_response_can_be_selected(gateway, api):
    api.set_response({"data": [{"id": 1}, {"id": 2, "new": 3}]})
    assert (await gateway.create_client("approved").call_tool("list_signals", fields=["new"]))["data"] == [
        {},
        {"new": 3},
    ]


async def test_fields_applies_to_the_row_and_not_to_its_envelope(gateway, api):
    api.set_response({"id": "request", "data": {"id": 1, "type": 2}})
    result = await gateway.create_client("approved").call_tool("get_signal", id="1", fields=["id"])
    assert (result["id"], result["data"]) == ("request", {"id": 1})


async def test_tool_argument_named_fields_takes_precedence(create_tool_client, api):
    await (await create_tool_client(make_tool({"fields": {}}))).call_tool("t", fields="a,b")
    assert api.requests[0].raw_path == "/t?fields=a%2Cb"


@pytest.mark.parametrize("fields", [["a"] * 101, ["a" * 201], ["a." * 11]])
async def test_fields_is_bounded(gateway, api, fields):
    assert "at most" in await gateway.create_client("approved").call_tool_expecting_error(
        "list_signals", fields=fields
    )
    assert api.requests == []


@BOTH_MODES
async def test_shipped_filter_on_a_hidden_field_is_refused(run_gateway, api, client_id):
    gateway = await run_gateway(policy=make_hide_policy("strength"))
    assert "minStrength" in await gateway.create_client(client_id).call_tool_expecting_error(
        "list_signals", minStrength=7
    )
    assert (get_audit_outcomes(gateway), api.requests) == (["hidden_field"], [])
    await gateway.create_client(client_id).call_tool("list_signals", type="OTHER", minStrength=None)


@pytest.mark.parametrize(
    ("name", "argument", "rejected", "allowed"),
    [
        ("q", {"reveals": "person"}, "x", None),
        ("q", {"reveals": "person.linkedinUrl"}, "x", None),
        ("q", {"reveals": "person.company"}, None, "x"),
        ("strength", {}, "7", None),
        ("sort", {"names_fields": True}, "id,-strength", "strengths"),
        ("sort", {"names_fields": True}, "LINKEDIN_URL_DESC", "url"),
        ("sort", {"names_fields": True}, "person.linkedinurl", "person.company"),
    ],
)
async def test_argument_that_depends_on_a_hidden_field_is_rejected(
    run_gateway, api, name, argument, rejected, allowed
):
    api.set_response({})
    tools = [make_tool({name: argument}, sample={"file": "signals.json"})]
    client = (
        await run_gateway(policy=make_hide_policy("strength", "person.linkedinUrl"), tools=tools)
    ).create_client("approved")
    if rejected:
        await client.call_tool_expecting_error("t", **{name: rejected})
        assert api.requests == []
    await client.call_tool("t", **{name: allowed})
