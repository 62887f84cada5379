"""Under `hide`, only declared fields are served."""

import pytest

from gateway.tools.allowlist import Allowlist
from tests.tools.catalogs import make_hide_policy, make_tool

PERSON = {"company": "c", "linkedinUrl": "secret"}
ROW, VISIBLE_ROW = {"id": 1, "person": PERSON}, {"id": 1, "person": {"company": "c"}}
HIDE_POLICY = make_hide_policy("person.linkedinUrl")


@pytest.mark.parametrize("total", [1, 1.5], ids=["typed decoder", "fallback"])
async def test_undeclared_fields_are_removed(run_gateway, api, total):
    client = (await run_gateway(policy=HIDE_POLICY)).create_client("approved")
    for body, expected in [
        ({"data": [{"id": 1, "contact": PERSON}]}, {"data": [{"id": 1}]}),
        ({"data": {"id": 1, "contact": PERSON}}, {"data": {"id": 1}}),
        ({"id": 1, "contact": PERSON}, {"id": 1}),
        ({"data": [{"person": {"profileUrl": "secret"}}]}, {"data": [{"person": {}}]}),
        ({"data": [{"person": {"company": PERSON}}]}, {"data": [{"person": {"company": {}}}]}),
        ({"data": [{"talkingPoints": ["a", PERSON]}]}, {"data": [{"talkingPoints": ["a", {}]}]}),
        ({"data": [ROW], "included": [PERSON]}, {"data": [VISIBLE_ROW]}),
        ({"items": [ROW]}, {}),
        ({"data": [], "_meta": {"contact": PERSON, "offset": 0}}, {"data": [], "offset": 0}),
        ({"data": [], "_meta": {"cta": {"text": "t", "for": PERSON}}}, {"data": [], "cta": {"text": "t"}}),
    ]:
        api.set_response(body | {"total": total})
        result = await client.call_tool("list_signals", limit=100)
        assert result == {"mode": "live", "total": total} | expected


async def test_tool_without_the_hidden_path_is_filtered_too(run_gateway, api):
    api.set_response({"data": {"id": 1, "contact": PERSON}})
    assert (await (await run_gateway(policy=HIDE_POLICY)).create_client("approved").call_tool("get_icp"))[
        "data"
    ] == {"id": 1}


async def test_fields_cannot_select_or_suggest_an_undeclared_field(run_gateway, api):
    api.set_response({"data": [{"id": 1, "contact": PERSON}]})
    client = (await run_gateway(policy=HIDE_POLICY)).create_client("approved")
    assert "secret" not in await client.call_tool_expecting_error(
        "list_signals", fields=["contact.linkedinUrl"]
    )
    assert "contact" not in await client.call_tool_expecting_error("list_signals", fields=["contac"])


async def test_fields_are_declared_by_the_fixture_returns_and_paging(run_gateway, api):
    fixture = {"data": [ROW], "summary": {"count": 1, "top": ROW}}
    spec = make_tool(
        {"cursor": {}},
        returns={"team.name": "Its name."},
        paging={"cursor": "cursor", "next": "links.next"},
        sample={"file": "t.json"},
    )
    client = (
        await run_gateway(policy=HIDE_POLICY, tools=[spec], fixtures={"t.json": fixture})
    ).create_client("approved")
    row = ROW | {"team": {"name": "n", "lead": "secret"}}
    api.set_response(fixture | {"data": [row], "links": {"next": "2", "self": "secret"}})
    assert await client.call_tool("t") == {
        "mode": "live",
        "next_call": {"cursor": "2"},
        "data": [VISIBLE_ROW | {"team": {"name": "n"}}],
        "summary": {"count": 1, "top": VISIBLE_ROW},
        "links": {"next": "2"},
    }


async def test_hidden_path_matches_from_the_root_of_a_list_row_and_at_any_depth_of_a_record(run_gateway, api):
    row, spec = ROW | {"peer": ROW}, make_tool(sample={"file": "t.json"})
    client = (await run_gateway(policy=HIDE_POLICY, tools=[spec], fixtures={"t.json": [row]})).create_client(
        "approved"
    )
    for body, expected in [
        ([row], [VISIBLE_ROW | {"peer": ROW}]),
        ({"data": [row]}, [VISIBLE_ROW | {"peer": ROW}]),
        ({"data": row}, VISIBLE_ROW | {"peer": VISIBLE_ROW}),
    ]:
        api.set_response(body)
        assert (await client.call_tool("t"))["data"] == expected


@pytest.mark.parametrize("key", ["@odata.id", 'a"b\\', "é", "", "__class__"])
@pytest.mark.parametrize("value", [1, [[1]]], ids=["typed decoder", "fallback"])
def test_any_key_can_be_declared(key, value):
    allowlist = Allowlist([key, "a", f"a.{key}"])
    assert allowlist.filter_value({key: value, "a": {key: 2, "b": 3}}) == {key: value, "a": {key: 2}}
