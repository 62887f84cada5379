"""A scan reads every row once, or says that it is incomplete."""

import pytest
from aiohttp import web

from tests.tools.catalogs import get_audit_outcomes
from tests.tools.paged_api import PAGING_BY_STYLE, build_where, make_list_tool, make_rows
from tests.tools.scans import TOTALS, scan_rows

PAGED_STYLES = [style for style in PAGING_BY_STYLE if style != "none"]


@pytest.mark.parametrize("style", PAGED_STYLES)
async def test_every_row_is_read_whatever_the_total_and_the_page_size(serve_rows, api, style):
    gateway = await serve_rows(make_rows(1), style)
    for total_name, api.handler.get_total in TOTALS.items():
        for api.handler.max_page_size in (10, 4, 1):
            for row_count in (0, 1, 10, 20, 23):
                api.handler.rows = make_rows(row_count)
                case = (total_name, api.handler.max_page_size, row_count)
                assert await scan_rows(gateway, subject=str(case)) == (row_count, None), case


@pytest.mark.parametrize("style", PAGING_BY_STYLE)
async def test_total_above_the_rows_makes_the_scan_incomplete(serve_rows, style):
    gateway = await serve_rows(make_rows(25), style, get_total=lambda rows, page: 40)
    assert await scan_rows(gateway) == (25, "no_next_page" if style == "none" else "inconsistent")


@pytest.mark.parametrize("paging", [{"limit": "limit"}, {}])
async def test_full_page_without_a_position_is_incomplete(serve_rows, api, paging):
    arguments = {"limit": {"schema": {"type": "integer", "maximum": 10}}}
    tool = make_list_tool("none", arguments=arguments, paging=paging)
    gateway = await serve_rows(make_rows(25), tool=tool, get_total=TOTALS["absent"])
    assert await scan_rows(gateway) == (10, "no_next_page")
    api.handler.rows = make_rows(9)
    result = await gateway.create_client("approved").call_tool("t", sort=["-size"], limit=1)
    assert (result["data"], result["scan"]) == ([{"id": "r6", "size": 6}], {"rows": 9, "complete": True})


@pytest.mark.parametrize("style", PAGED_STYLES)
@pytest.mark.parametrize("total", [None, 30])
async def test_api_that_ignores_the_position_makes_the_scan_incomplete(serve_rows, api, style, total):
    tool = make_list_tool(style)
    tool["paging"]["more"] = "more"
    gateway = await serve_rows(make_rows(1), tool=tool)
    api.set_response({"data": make_rows(10), "more": True, "next": "r9", "total": total})
    assert await scan_rows(gateway) == (10, "no_next_page")


@pytest.mark.parametrize("has_ids", [True, False])
@pytest.mark.parametrize(
    ("style", "total", "change", "reason"),
    [
        ("offset", "correct", "insert", None),
        ("page", "correct", "insert", None),
        ("offset", "absent", "insert", None),
        ("offset", "correct", "delete", "inconsistent"),
        ("page", "correct", "delete", "inconsistent"),
        ("offset", "absent", "delete", "inconsistent"),
    ],
)
async def test_rows_that_shift_are_not_counted_twice_or_silently_skipped(
    serve_rows, api, has_ids, style, total, change, reason
):
    rows = make_rows(18) if has_ids else [{"size": index} for index in range(18)]
    gateway = await serve_rows(rows, style, get_total=TOTALS[total])

    async def change_rows(start):
        if start:
            api.handler.rows = [{"id": "new", "size": 99}, *rows] if change == "insert" else rows[1:]

    api.handler.before_page = change_rows
    if total == "absent" and not has_ids:
        reason = "inconsistent"  # Nothing shows whether the repeated row is a separate record.
    has_skipped_row = (change, total) == ("delete", "correct")
    assert await scan_rows(gateway) == (18 - has_skipped_row, reason)


async def test_page_that_was_read_before_an_insertion_makes_the_scan_incomplete(serve_rows, api):
    rows = make_rows(30)
    gateway = await serve_rows(rows)

    async def insert_for_second_page(start):
        api.handler.rows = [{"id": "new", "size": 0}, *rows] if start == 10 else rows

    api.handler.before_page = insert_for_second_page
    assert await scan_rows(gateway) == (29, "inconsistent")


@pytest.mark.parametrize(
    ("style", "total"), [("offset", "correct"), ("offset", "absent"), ("cursor", "absent")]
)
async def test_equal_rows_without_an_id_are_all_counted(serve_rows, style, total):
    gateway = await serve_rows([{"size": index % 7} for index in range(25)], style, get_total=TOTALS[total])
    assert await scan_rows(gateway) == await scan_rows(gateway, "unlisted") == (25, None)


async def test_id_that_is_not_unique_is_detected_and_can_be_replaced(serve_rows):
    rows = [{"id": index % 10, "key": index, "size": 0} for index in range(15)]
    assert await scan_rows(await serve_rows(rows, "cursor", get_total=TOTALS["absent"])) == (
        10,
        "inconsistent",
    )
    assert await scan_rows(await serve_rows(rows, tool=make_list_tool(query={"id": "key"}))) == (15, None)


@pytest.mark.parametrize(
    ("response", "outcome"),
    [
        ({"status": 500}, "api_failed"),
        ({"status": 404}, "not_found"),
        ({"status": 429}, "api_rate_limited"),
        ({"text": "<html>"}, "bad_reply"),
        ({"text": '{"error": "busy"}'}, "bad_reply"),
        ({"text": '{"data": [%s]}' % ("[" * 900 + "]" * 900)}, "bad_reply"),
        ({"text": '{"data": [], "_meta": {"mode": "sample"}}'}, "bad_mode"),
    ],
)
async def test_failed_page_fails_the_call(serve_rows, api, response, outcome):
    gateway = await serve_rows(make_rows(50))

    async def fail_third_page(start):
        return web.Response(**response) if start == 20 else None

    api.handler.before_page = fail_third_page
    await gateway.create_client("approved").call_tool_expecting_error("t", sort=["size"])
    (line,) = gateway.read_audit_log()
    assert (line["outcome"], line["scan_pages"], line["scan_rows"]) == (outcome, 5, 20)


async def test_api_may_refuse_the_page_after_the_last(serve_rows, api):
    gateway = await serve_rows(make_rows(20), "page")

    async def refuse_past_end(start):
        return web.Response(status=404) if start >= 20 else None

    api.handler.before_page = refuse_past_end
    assert await scan_rows(gateway) == (20, None)


async def test_malformed_text_is_repaired_and_numbers_are_unchanged(serve_rows, api):
    gateway = await serve_rows(make_rows(1), "none")
    api.set_response(
        b'[{"id": "a\xff\\ud800", "size": 0.10000000000000000001}, {"size": 1e99999999999999999999}]'
    )
    response = await gateway.create_client("approved").send_tool_call("t", where=build_where("size gt 0.1"))
    assert [row["id"] for row in response.result["structuredContent"]["data"]] == ["a\ufffd\ufffd"]
    assert b"0.10000000000000000001" in response.body


async def test_refusal_after_the_first_page_does_not_select_samples(serve_rows, api):
    gateway = await serve_rows(make_rows(30), policy={"api_keys": "ask_api"})
    client = gateway.create_client("key", subject="key")
    api.set_response({}, status=403)
    result = await client.call_tool("t", sort=["size"])
    assert (result["mode"], result["total"]) == ("sample", 30)

    async def refuse_second_page(request):
        body = {"data": make_rows(10), "total": 30, "_meta": {"mode": "live"}}
        return web.json_response(body, status=200 if request.query["offset"] == "0" else 403)

    api.handler = refuse_second_page
    await client.call_tool_expecting_error("t", sort=["size"])
    assert get_audit_outcomes(gateway) == ["ok", "api_refused"]


async def test_scan_stops_early_only_if_the_rows_are_in_the_declared_order(serve_rows, api):
    rows = [{"id": f"r{index}", "size": 200 - index} for index in range(200)]
    gateway = await serve_rows(rows, tool=make_list_tool(query={"order": "-size"}))
    client = gateway.create_client("approved")
    for arguments, total, scanned_count in [
        ({"where": build_where("size gte 186")}, 15, 20),
        ({"where": build_where("size eq 191")}, 1, 20),
        ({"where": build_where("size lt 186")}, 185, 200),
        ({"sort": ["-size"], "limit": 3}, 200, 10),
        ({"sort": ["size"], "limit": 3}, 200, 200),
    ]:
        result = await client.call_tool("t", **arguments)
        assert (result["total"], result["scan"]) == (total, {"rows": scanned_count, "complete": True}), (
            arguments
        )
    assert gateway.read_audit_log()[0]["scan_pages"] == 2
    api.handler.rows = rows[::-1]
    assert (await client.call_tool("t", where=build_where("size gte 186")))["total"] == 15


async def test_declared_conditions_are_passed_to_the_api(gateway, api):
    client = gateway.create_client("approved")
    signals = api.workspaces["ws_alder"].signals
    for arguments, expected_filters, is_match in [
        ({"where": build_where("strength gt 9")}, {"minStrength": "9"}, lambda row: row["strength"] > 9),
        ({"where": build_where("strength gt 8.5")}, {}, lambda row: row["strength"] > 8.5),
        ({"where": build_where("strength lt 9")}, {}, lambda row: row["strength"] < 9),
        (
            {"where": build_where("strength gte 4"), "minStrength": 8},
            {"minStrength": "8"},
            lambda row: row["strength"] > 7,
        ),
        (
            {"where": build_where("type eq COMPANY_PAGE_REACTION")},
            {"type": "COMPANY_PAGE_REACTION"},
            lambda row: "PAGE" in row["type"],
        ),
    ]:
        api.requests.clear()
        assert (await client.call_tool("list_signals", **arguments))["total"] == sum(map(is_match, signals))
        assert dict(api.requests[0].query) == expected_filters | {"limit": "100", "offset": "0"}


@pytest.mark.parametrize(
    ("values", "condition"),
    [
        ([*"ABCDEFGHYZ", *"abc"], "size lt m"),  # The API sorts upper case first.
        (sorted(map(str, [*range(100, 110), 2, 3])), "size lt 50"),  # The API sorts digits as text.
        ([9] * 10 + [2, 1], "size lt 5"),  # Equal values do not show that the order was reversed.
    ],
)
async def test_scan_does_not_stop_early_on_an_order_that_it_cannot_verify(serve_rows, values, condition):
    rows = [{"id": f"r{index}", "size": value} for index, value in enumerate(values)]
    gateway = await serve_rows(rows, tool=make_list_tool(query={"order": "size"}))
    result = await gateway.create_client("approved").call_tool("t", where=build_where(condition))
    assert result["scan"] == {"rows": len(rows), "complete": True}


@pytest.mark.parametrize(
    ("rows_per_value", "is_inclusive", "expected"),
    [
        (1, False, (25, None)),
        (1, True, (25, None)),
        (3, True, (25, None)),
        (3, False, (21, "inconsistent")),
        (16, False, (10, "no_next_page")),
        (9, False, (17, "inconsistent")),
    ],
)
async def test_cursor_from_a_row_without_an_id(serve_rows, api, rows_per_value, is_inclusive, expected):
    rows = [{"at": 100 - index // rows_per_value, "size": index} for index in range(25)]
    arguments = {name: {"schema": {"type": "integer"}} for name in ("after", "before")}
    arguments["limit"] = {"schema": {"type": "integer", "maximum": 10}}
    paging = {"limit": "limit", "cursor": "after", "before": "before", "last_row": "at", "by_value": True}
    gateway = await serve_rows(rows, tool=make_list_tool("none", arguments=arguments, paging=paging))

    async def list_older_rows(request):
        bound = int(request.query.get("before", 999)) + is_inclusive
        return web.json_response({"data": [row for row in rows if row["at"] < bound][:10]})

    api.handler = list_older_rows
    assert await scan_rows(gateway) == expected
    if rows_per_value == 1:
        assert await scan_rows(gateway, "unlisted") == expected


async def test_rows_that_tie_with_the_last_cursor_make_the_scan_incomplete(serve_rows, api):
    rows = [{"id": f"r{9 if index == 8 else index}", "size": index} for index in range(10)]
    assert await scan_rows(await serve_rows(rows, "last row", get_total=TOTALS["absent"])) == (
        10,
        "inconsistent",
    )


async def test_advice_does_not_name_an_argument_that_a_query_refuses(serve_rows):
    tool = make_list_tool("last row", arguments={"before": {}, "kind": {}})
    tool["paging"]["before"] = "before"
    gateway = await serve_rows(make_rows(30), "last row", tool, config={"limits": {"scan_rows": 10}})
    result = await gateway.create_client("approved").call_tool("t", sort=["size"])
    assert result["scan"]["message"].endswith("filters: kind.")


@pytest.mark.parametrize("name", ["page", "per_page", "pageToken", "offset"])
async def test_undeclared_paging_argument_makes_the_scan_incomplete(serve_rows, api, name):
    tool = make_list_tool("none", arguments={name: {}})
    gateway = await serve_rows(make_rows(25), tool=tool, max_page_size=10, get_total=TOTALS["absent"])
    assert await scan_rows(gateway) == (10, "no_next_page")
    api.handler.rows, api.handler.get_total = make_rows(7), TOTALS["correct"]
    assert await scan_rows(gateway) == (7, None)


async def test_page_of_only_the_overlap_row_is_not_the_last_if_the_api_has_more(serve_rows, api):
    rows, tool = make_rows(15), make_list_tool()
    tool["paging"]["more"] = "more"
    gateway = await serve_rows(rows, tool=tool)

    async def list_rows(request):
        start = int(request.query["offset"])
        end = start + (1 if start == 9 else 10)
        return web.json_response({"data": rows[start:end], "more": end < len(rows)})

    api.handler = list_rows
    assert await scan_rows(gateway) == (15, None)
