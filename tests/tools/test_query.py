"""What `where`, `search`, `sort` and `group_by` mean. Every call is made on both live and sample data."""

from unittest.mock import Mock

import pytest
import yaml

from gateway.tools import arguments as arguments_module
from tests.tools.catalogs import get_audit_outcomes, make_hide_policy, make_tool
from tests.tools.paged_api import PAGING_BY_STYLE, build_where, make_list_tool, make_rows

ROWS = [
    {
        "id": "a",
        "size": 10,
        "at": "2026-12-31T23:30:00-02:00",
        "owner": {"name": "Café Ørn"},
        "tags": ["x", "y"],
    },
    {"id": "b", "size": 9, "at": "2027-01-01T00:30:00+01:00", "owner": {"name": "bolt"}, "tags": ["y"]},
    {"id": "c", "size": None, "at": "2026-12-01", "owner": None, "tags": [], "isOpen": True},
    {"id": "d", "size": 9.0, "at": None, "owner": {"name": "Zinc Works"}, "isOpen": False},
    {"id": "e", "size": "n/a", "at": "2026-11-30T23:59:59.999Z", "owner": "nobody", "price": "100.50"},
    {"id": "f", "size": 2.5, "at": "2026-13-45", "owner": [{"name": "Axle"}], "price": "9.99", "a.b": 1},
]


async def call_both(gateway, sample_client="unlisted", **arguments):
    """Assert that live and sample data give the same result, and return it without its label."""
    live = await gateway.create_client("approved").call_tool("t", **arguments)
    sample = await gateway.create_client(sample_client).call_tool("t", **arguments)
    assert (live.pop("mode"), sample.pop("mode")) == ("live", "sample")
    del sample["notice"], sample["cta"]
    assert live == sample
    return live


async def get_error_from_both(gateway, sample_client="unlisted", **arguments):
    message = await gateway.create_client("approved").call_tool_expecting_error("t", **arguments)
    sample_message = await gateway.create_client(sample_client).call_tool_expecting_error("t", **arguments)
    assert sample_message.startswith(message)
    assert get_audit_outcomes(gateway)[-2:] == ["invalid_arguments"] * 2
    return message


def join_ids(result):
    return "".join(row["id"] for row in result["data"])


async def test_where_reads_the_value_as_the_type_of_the_field(serve_rows):
    gateway = await serve_rows(ROWS)
    for conditions, expected_ids in [
        (["size gte 9"], "abd"),
        (["size gt 9"], "a"),
        (["size eq 9"], "bd"),
        (["size ne 9"], "aef"),
        (["size lt 9", "size gte 2.5"], "f"),
        (["size eq n/a"], "e"),
        (["price gt 10"], "e"),
        (["isOpen eq TRUE"], "c"),
        (["isOpen ne true"], "d"),
        (["at gte 2027-01-01T00:00:00Z"], "a"),
        (["at eq 2026-12-31T18:30:00-05:00"], "b"),
        (["at eq 2026-12"], "bc"),
        (["at eq 2026"], "bce"),
        (["at lte 2026-12-31"], "bce"),
        (["at gt 2026-12-01"], "ab"),
        (["at lte 9999"], "abce"),
        (["owner.name contains CAFE orn"], "a"),
        (["owner.name eq Bolt"], ""),
        (["owner.name lt C"], "bf"),
        (["owner contains zinc"], "d"),
        (["tags eq y"], "ab"),
        (["tags ne x"], "b"),
        (["a.b eq 1"], "f"),
    ]:
        result = await call_both(gateway, where=build_where(*conditions))
        assert (join_ids(result), result["total"]) == (expected_ids, len(expected_ids)), conditions
        assert result["scan"] == {"rows": 6, "complete": True}


async def test_search_needs_every_word_in_the_values(serve_rows):
    gateway = await serve_rows(ROWS)
    for search, expected_ids in [
        ("CAFE", "a"),
        ('"works zínc"', "d"),
        ("zinc bolt", ""),
        ("name", ""),
        ("2.5", "f"),
    ]:
        assert join_ids(await call_both(gateway, search=search)) == expected_ids, search


async def test_sort_is_stable_with_nulls_last(serve_rows):
    gateway = await serve_rows(ROWS)
    for sort, expected_ids in [
        (["size"], "fbdaec"),
        (["-size"], "eabdfc"),
        (["-size", "-id"], "eadbfc"),
        (["at"], "ecbafd"),
        (["owner.name"], "fbadce"),
        (["price"], "feabcd"),
    ]:
        assert join_ids(await call_both(gateway, sort=sort)) == expected_ids, sort


async def test_group_by_counts_rows(serve_rows):
    gateway = await serve_rows(ROWS)
    for arguments, expected_groups in [
        ({"group_by": ["size"]}, [(9, 2), (10, 1), (None, 1), ("n/a", 1), (2.5, 1)]),
        ({"group_by": ["tags"], "sort": ["tags"]}, [("x", 1), ("y", 2), (None, 4)]),
        ({"group_by": ["at:month"]}, [("2026-11", 1), ("2026-12", 2), ("2027-01", 1), (None, 2)]),
        ({"group_by": ["at:week"], "fields": ["id"]}, [("2026-11-30", 2), ("2026-12-28", 2), (None, 2)]),
        ({"group_by": ["at:day", "size"], "limit": 1, "search": "bolt"}, [("2026-12-31", 9, 1)]),
    ]:
        names = [*arguments["group_by"], "count"]
        expected_rows = [dict(zip(names, group, strict=True)) for group in expected_groups]
        assert (await call_both(gateway, **arguments))["data"] == expected_rows


async def test_grouping_keeps_large_numbers_and_a_field_named_count(serve_rows):
    gateway = await serve_rows([{"count": 2**70}, {"count": 2**70 + 1}, {"count": True}, {"count": 1}])
    result = await call_both(gateway, group_by=["count"])
    assert result["data"] == [{"api_count": value, "count": 1} for value in (2**70, 2**70 + 1, True, 1)]


async def test_loosely_typed_arguments_are_converted(serve_rows, api):
    gateway = await serve_rows(ROWS)
    condition = {"field": "size", "op": "GTE", "value": 2.6}
    assert join_ids(await call_both(gateway, where=condition, sort="size, -id")) == "dba"
    json_where = '[{"field": "isOpen", "op": "eq", "value": true}]'
    assert join_ids(await call_both(gateway, where=json_where, sort='["id"]', search=None)) == "c"
    api.requests.clear()
    result = await gateway.create_client("approved").call_tool(
        "t", where=[], search=" ", sort=[], group_by=""
    )
    assert ("scan" in result, [request.path_qs for request in api.requests]) == (False, ["/t"])


async def test_invalid_query_names_the_nearest_choice(serve_rows):
    gateway = await serve_rows(ROWS)
    for arguments, expected_text in [
        ({"where": build_where("sise gt 1")}, "'size'?"),
        ({"where": build_where("size gtee 1")}, "'gte'?"),
        ({"where": build_where("size > 1")}, "eq, ne, gt"),
        ({"where": build_where("isOpen eq maybe")}, "'maybe'"),
        ({"where": build_where(*["size gt 1"] * 11)}, "10"),
        ({"where": [{"field": "size", "op": "eq", "value": None}]}, "where.0.value"),
        ({"sort": ["-owner.nam"]}, "'owner.name'?"),
        ({"sort": "a,b,c,d,e"}, "at most 4"),
        ({"sortt": ["size"]}, "'sort'?"),
        ({"group_by": ["at:months"]}, "'at:month'?"),
        ({"group_by": ["id:month"]}, "ISO 8601"),
        ({"group_by": ["size"], "sort": ["id"]}, "size, count"),
        ({"search": "a" * 201}, "200"),
        ({"where": build_where("a." * 11 + "a eq 1")}, "10 dots"),
        ({"sort": ["a." * 11 + "a"]}, "10 dots"),
        ({"group_by": ["a." * 11 + "a"]}, "10 dots"),
    ]:
        assert expected_text in await get_error_from_both(gateway, **arguments), arguments


async def test_row_with_too_many_group_combinations_is_an_error(serve_rows):
    gateway = await serve_rows([{"a": list(range(40)), "b": list(range(40))}])
    assert "1000" in await get_error_from_both(gateway, group_by=["a", "b"])


async def test_groups_that_repeat_a_long_value_are_an_error(serve_rows):
    gateway = await serve_rows([{"text": "x" * 10_000, "tags": list(range(900))}])
    assert "bytes" in await get_error_from_both(gateway, group_by=["text", "tags"])


async def test_items_of_an_overlong_list_are_not_converted(serve_rows, monkeypatch):
    gateway = await serve_rows(ROWS)
    coerce_type = Mock(wraps=arguments_module._coerce_type)
    monkeypatch.setattr(arguments_module, "_coerce_type", coerce_type)
    for arguments in ({"where": [1] * 1000}, {"sort": str([1] * 1000)}):
        await get_error_from_both(gateway, **arguments)
    assert coerce_type.call_count < 10


async def test_large_integers_compare_exactly_and_are_returned_as_strings(serve_rows):
    gateway = await serve_rows([{"id": 2**60 + index} for index in range(3)])
    gateway.site.tools.write_text(yaml.safe_dump({"large_integers": "string", "tools": [make_list_tool()]}))
    await gateway.reload_files()
    result = await call_both(gateway, where=build_where(f"id gt {2**60}"), group_by=["id"], sort=["-id"])
    assert [group["id"] for group in result["data"]] == [str(2**60 + 2), str(2**60 + 1)]


async def test_hint_does_not_blame_a_filter_that_matched_rows(serve_rows):
    sample = {"file": "t.json", "filters": {"kind": {"field": "kind"}}}
    tool = make_list_tool(arguments={"kind": {}}, query={"values": {"kind": "old"}}, sample=sample)
    gateway = await serve_rows([{"id": "a", "kind": "new"}], tool=tool)
    assert "hint" not in await call_both(gateway, kind="new", search="zinc")


async def test_hint_lists_a_similar_value_from_a_late_row(serve_rows):
    gateway = await serve_rows([*make_rows(150), {"id": "Haulmere Labs"}])
    assert "'Haulmere Labs'" in (await call_both(gateway, where=build_where("id eq haulmere")))["hint"]


async def test_field_that_only_a_late_live_row_has_is_usable(serve_rows, api):
    gateway = await serve_rows(make_rows(30))
    api.handler.rows[29] = {"id": "late", "extra": 1}
    assert (
        join_ids(await gateway.create_client("approved").call_tool("t", where=build_where("extra eq 1")))
        == "late"
    )


@pytest.mark.parametrize("client_id", ["approved", "unlisted"])
async def test_empty_result_for_an_unknown_value_lists_the_known_values(gateway, client_id):
    client = gateway.create_client(client_id)
    for arguments in (
        {"type": "COMMENT"},
        {"where": build_where("type eq COMMENT")},
        {"type": "X", "sort": ["id"]},
    ):
        result = await client.call_tool("list_signals", **arguments)
        assert (result["total"], "'KEYWORD_SEARCH_COMMENT'" in result["hint"]) == (0, True)
    assert "hint" not in await client.call_tool("list_signals", type="KEYWORD_SEARCH_COMMENT", offset=999)
    result = await client.call_tool("list_signals", where=build_where("icp.fit eq HIGH"))
    assert "values: 'high', '" in result["hint"]


@pytest.mark.parametrize("style", PAGING_BY_STYLE)
@pytest.mark.parametrize("max_bytes", [50_000, 1000])
async def test_next_call_returns_every_match_once(serve_rows, style, max_bytes):
    rows = [row | {"text": "x" * 100} for row in make_rows(35)]
    gateway = await serve_rows(rows, style, make_list_tool(style, max_result_bytes=max_bytes))
    expected_rows = sorted((row for row in rows if row["size"] > 1), key=lambda row: -row["size"])
    arguments = {"where": build_where("size gt 1"), "sort": ["-size"], "fields": ["id", "text"]}
    for client_id in ("approved", "unlisted"):
        next_call, returned_ids = arguments | ({} if style == "none" else {"limit": 10}), []
        while next_call:
            result = await gateway.create_client(client_id).call_tool("t", **next_call)
            assert (result["total"], list(result["data"][0])) == (25, ["id", "text"])
            returned_ids += [row["id"] for row in result["data"]]
            next_call = result.get("next_call")
        assert returned_ids == [row["id"] for row in expected_rows]


async def test_page_number_selects_among_the_matches_and_a_cursor_is_refused(serve_rows, api):
    gateway = await serve_rows(make_rows(30), "cursor")
    assert "cursor" in await get_error_from_both(gateway, search="r", after="r9")
    assert api.requests == []
    gateway = await serve_rows(make_rows(30), "page")
    assert join_ids(await call_both(gateway, where=build_where("size eq 0"), limit=2, page=2)) == "r14r21"


async def test_own_argument_of_the_same_name_wins(serve_rows, api):
    gateway = await serve_rows(ROWS, tool=make_list_tool(arguments={"sort": {}, "search": {}}))
    client = gateway.create_client("approved")
    assert "scan" not in await client.call_tool("t", sort="-size", search="zinc")
    assert (
        join_ids(await client.call_tool("t", sort="-size", search="zinc", where=build_where("size gt 3")))
        == "abd"
    )
    assert {(request.query["sort"], request.query["search"]) for request in api.requests} == {
        ("-size", "zinc")
    }
    assert not any("where" in request.query for request in api.requests)
    properties = (await client.send_rpc("tools/list")).result["tools"][0]["inputSchema"]["properties"]
    assert (properties["sort"], properties["where"]["type"]) == ({"type": "string"}, "array")


async def test_only_read_tools_that_list_rows_take_a_query(create_tool_client):
    sample = {"file": "signals.json"}
    client = await create_tool_client(
        make_tool(name="list", sample=sample),
        make_tool(name="record"),
        make_tool(name="one", sample=sample | {"one": True}),
        make_tool(name="write", method="POST", sample=sample),
    )
    tools = (await client.send_rpc("tools/list")).result["tools"]
    assert [tool["name"] for tool in tools if "where" in tool["inputSchema"]["properties"]] == ["list"]


SECRET_ROWS = [
    {
        "id": f"r{index}",
        "score": index,
        "owner": {"name": "ann", "mail": "secret"},
        "links": [{"url": "secret"}],
    }
    for index in range(15)
]


@pytest.mark.parametrize("hidden_path", ["score", "owner.mail", "owner", "links.url"])
async def test_hidden_field_is_the_same_as_one_that_does_not_exist(serve_rows, hidden_path):
    def remove_path(value, keys):
        if isinstance(value, list):
            return [remove_path(item, keys) for item in value]
        kept = {key: item for key, item in value.items() if [key] != keys}
        return kept | {keys[0]: remove_path(value[keys[0]], keys[1:])} if keys[1:] else kept

    policy = {"clients": [{"id": "pilot", "state": "approved", "workspaces": ["ws_other"]}]}
    gateways = [
        await serve_rows(remove_path(SECRET_ROWS, hidden_path.split(".")), policy=policy),
        await serve_rows(SECRET_ROWS, policy=make_hide_policy(hidden_path)),
    ]
    queries = [{"search": "secret"}, {"search": "14"}]
    for field in ("score", "scor", "owner", "owner.mail", "owner.mai", "links", "links.url", "zzz"):
        queries += [{"sort": [field]}, {"group_by": [field]}, {"group_by": [f"{field}:day"]}]
        queries += [{"where": build_where(f"{field} {operator} secret")} for operator in ("eq", "contains")]
    for arguments in queries:
        # The first gateway's fixture lacks the field. The second has it, in the fixture and in the API.
        expected, sample, live = [
            (await gateway.create_client(client_id).send_tool_call("t", **arguments)).result
            for gateway, client_id in [
                (gateways[0], "pilot"),
                (gateways[1], "pilot"),
                (gateways[1], "approved"),
            ]
        ]
        assert sample == expected, arguments
        if expected.get("isError"):
            assert expected["content"][0]["text"].startswith(live["content"][0]["text"]), arguments
        else:
            label = {key: expected["structuredContent"][key] for key in ("mode", "notice", "cta")}
            assert live["structuredContent"] | label == expected["structuredContent"], arguments


async def test_query_sees_neither_undeclared_fields_under_hide_nor_those_that_fields_drops(serve_rows, api):
    tool = make_list_tool(fields=["id", "owner"])
    gateway = await serve_rows(SECRET_ROWS, tool=tool, policy=make_hide_policy("owner.mail"))
    api.handler.rows = [row | {"owner": {"renamedMail": "secret"}} for row in SECRET_ROWS]
    client = gateway.create_client("approved")
    for field in ("owner.renamedMail", "score"):
        await client.call_tool_expecting_error("t", sort=[field])
    assert api.requests == []
    assert (await client.call_tool("t", search="secret"))["total"] == 0


async def test_condition_is_not_passed_to_an_argument_that_reveals_a_hidden_field(serve_rows, api):
    tool = make_list_tool(
        arguments={"name": {"reveals": "score"}},
        query={"pushdown": "name"},
        sample={"file": "t.json", "filters": {"name": {"field": "owner.name"}}},
    )
    config = {"limits": {"scan_rows": 10}}
    gateway = await serve_rows(SECRET_ROWS, tool=tool, config=config, policy=make_hide_policy("score"))
    result = await call_both(gateway, "pilot", where=build_where("owner.name eq ann"))
    assert (result["total"], "name" in result["scan"]["message"]) == (10, False)
    assert not any("name" in request.query for request in api.requests)
