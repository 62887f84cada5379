"""Following `next_call` returns every row once, in each pagination style."""

import pytest
from aiohttp import web

from tests.tools.catalogs import make_hide_policy, make_tool

ROWS = [{"id": f"r{index}", "text": "x" * 100} for index in range(121)]
INTEGER = {"schema": {"type": "integer"}}
ARGUMENTS = {
    "limit": INTEGER,
    "page": INTEGER,
    "skip": INTEGER,
    "after": {"name": "page[after]"},
    "state": {},
}
FIXTURE = {"data": ROWS, "more": True, "links": {"next": "stale"}}
FOREIGN_URL = "http://127.0.0.1:9/other?access_token=x&state=closed"


def make_link_header(**relations):
    return {"Link": ", ".join(f'<{url}>; rel="{name}"' for name, url in relations.items())}


# Style: the catalog's `paging`, and a function from the next page and cursor (or None) to the
# response's extra body members and headers.
STYLES = {
    "page alone": ({"page": "page"}, lambda page, row: ({}, {})),
    "page from zero": ({"page": "page", "first_page": 0}, lambda page, row: ({}, {})),
    "page and total": ({"page": "page", "total": "count"}, lambda page, row: ({"count": 121}, {})),
    "page and total header": ({"page": "page"}, lambda page, row: ({}, {"X-Total-Count": "121"})),
    "page and undeclared link": (
        {"page": "page"},
        lambda page, row: (
            {},
            make_link_header(first="/t?page=1", **{"next": f"{FOREIGN_URL}&page={page}"} if page else {}),
        ),
    ),
    "page header": (
        {"page": "page", "next_header": "X-Next-Page"},
        lambda page, row: ({}, {"X-Next-Page": str(page or "")}),
    ),
    "offset": ({"offset": "skip"}, lambda page, row: ({"total": 121}, {})),
    "cursor": ({"cursor": "after", "next": "links.next"}, lambda page, row: ({"links": {"next": row}}, {})),
    "cursor in a URL": (
        {"cursor": "after", "next": "links.next"},
        lambda page, row: ({"links": {"next": row and f"{FOREIGN_URL}&page%5Bafter%5D={row}"}}, {}),
    ),
    "cursor in a link": (
        {"cursor": "after", "link": True},
        lambda page, row: ({}, make_link_header(next=f"/t?page[after]={row}") if row else {}),
    ),
    "last row": (
        {"cursor": "after", "last_row": "id", "more": "more"},
        lambda page, row: ({"more": bool(row)}, {}),
    ),
}


def make_paging_handler(paging, build_metadata):
    """Return an API handler that silently caps `limit` at 50, as Gitea does."""

    async def handle_request(request):
        query, first_page = request.query, paging.get("first_page", 1)
        size, page = min(50, int(query.get("limit", 30))), int(query.get("page", first_page))
        start = int(query.get("skip", (page - first_page) * size))
        if after := query.get("page[after]"):
            start = int(after[1:]) + 1
        has_more = start + size < len(ROWS)
        body, headers = build_metadata(
            page + 1 if has_more else None, f"r{start + size - 1}" if has_more else None
        )
        return web.json_response({"data": ROWS[start : start + size], **body}, headers=headers)

    return handle_request


async def fetch_all_pages(client, arguments):
    results = [await client.call_tool("t", **arguments)]
    while "next_call" in results[-1]:
        assert len(results) < 200
        results.append(await client.call_tool("t", **results[-1]["next_call"]))
    return results


def make_paged_tool(paging, **overrides):
    return make_tool(ARGUMENTS, paging={"limit": "limit", **paging}, sample={"file": "t.json"}, **overrides)


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("max_bytes", [50_000, 2000])
async def test_every_row_is_returned_once(run_gateway, api, style, max_bytes):
    paging, build_metadata = STYLES[style]
    api.handler = make_paging_handler(paging, build_metadata)
    gateway = await run_gateway(
        tools=[make_paged_tool(paging, max_result_bytes=max_bytes)], fixtures={"t.json": FIXTURE}
    )
    for client_id in ("approved", "unlisted"):
        client = gateway.create_client(client_id)
        results = await fetch_all_pages(client, {"state": "open", "limit": 100})
        assert [row for result in results for row in result["data"]] == ROWS
        assert any("truncation" in result for result in results) == (max_bytes == 2000)
        results = await fetch_all_pages(client, {"state": "open", "fields": ["text"]})
        assert [row for result in results for row in result["data"]] == [{"text": "x" * 100}] * 121
    received = {
        (request.path, request.query["state"], "access_token" in request.query) for request in api.requests
    }
    assert received == {("/t", "open", False)}
    assert not any({"fields", "resume_at"} & set(request.query) for request in api.requests)


async def test_sample_paging_members_describe_the_current_page(run_gateway):
    paging = {"cursor": "after", "next": "links.next", "more": "more", "total_header": "X-Count"}
    client = (await run_gateway(tools=[make_paged_tool(paging)], fixtures={"t.json": FIXTURE})).create_client(
        "unlisted"
    )
    first, *_, last = await fetch_all_pages(client, {})
    assert (first["more"], first["links"]["next"]) == (True, first["next_call"]["after"])
    assert (last["more"], last["links"]["next"], last["total"]) == (False, None, 121)
    assert "next_call" in await client.call_tool_expecting_error("t", after="made-up")


async def test_total_in_a_header_is_in_the_result(create_tool_client, api):
    client = await create_tool_client(make_paged_tool({"page": "page", "total_header": "X-Count"}), t=FIXTURE)
    api.set_response([1, 2], X_Count="2")
    assert await client.call_tool("t") == {"mode": "live", "total": 2, "data": [1, 2]}


async def test_short_page_is_the_last_if_the_limit_has_a_maximum(create_tool_client, api):
    arguments = {"page": INTEGER, "limit": {"schema": {"type": "integer", "maximum": 50}}}
    client = await create_tool_client(make_tool(arguments, paging={"page": "page", "limit": "limit"}))
    api.set_response([1, 2])
    assert (await client.call_tool("t", limit=2))["next_call"] == {"limit": 2, "page": 2}
    assert "next_call" not in await client.call_tool("t", limit=3)


@pytest.mark.parametrize("next_cursor", ["same", "/t?other=1"])
async def test_repeated_or_missing_cursor_gives_truncation_instead_of_next_call(
    create_tool_client, api, next_cursor
):
    client = await create_tool_client(make_paged_tool({"cursor": "after", "next": "next"}), t=FIXTURE)
    api.set_response({"data": [1], "next": next_cursor})
    result = await client.call_tool("t", after="same")
    assert ("next_call" in result, "truncation" in result) == (False, True)


async def test_cursor_does_not_reveal_a_hidden_field(run_gateway, api):
    api.set_response({"data": ROWS[:2]})
    tools = [make_paged_tool({"cursor": "after", "last_row": "id"})]
    gateway = await run_gateway(policy=make_hide_policy("id"), tools=tools, fixtures={"t.json": FIXTURE})
    for client_id in ("approved", "pilot"):
        result = await gateway.create_client(client_id).call_tool("t", limit=2)
        assert ("r1" in str(result), "truncation" in result) == (False, True)


async def test_unpaginated_list_is_resumed_after_truncation(create_tool_client, api):
    client = await create_tool_client(make_tool(max_result_bytes=2000))
    api.set_response(ROWS)
    assert [row for result in await fetch_all_pages(client, {}) for row in result["data"]] == ROWS


async def test_long_text_is_resumed_after_truncation(create_tool_client, api):
    text = 'a "line" of é🚚\n' * 500
    client = await create_tool_client(
        make_tool(reply="text", max_result_bytes=2000, sample={"file": "t.json"}), t=""
    )
    api.set_response(text.encode(), Content_Type="text/plain")
    parts = [result["data"] for result in await fetch_all_pages(client, {})]
    assert ("".join(parts), len(parts) > 4) == (text, True)


@pytest.mark.parametrize("client_id", ["approved", "pending"])
@pytest.mark.parametrize(
    ("style", "first_position", "has_total", "call_arguments"),
    [
        ("offset", 0, False, {}),
        ("offset", 0, False, {"limit": 20}),
        ("offset", 1, True, {}),
        ("page", 1, True, {"limit": 20}),
    ],
)
async def test_every_row_is_returned_once_if_the_api_caps_the_page_size(
    run_gateway, api, client_id, style, first_position, has_total, call_arguments
):
    all_rows = ROWS[:23]

    async def handle_request(request):
        size = min(int(request.query.get("limit", 9)), 10)
        position = int(request.query.get(style, first_position)) - first_position
        start_index = position * size if style == "page" else position
        total = {"total": len(all_rows)} if has_total else {}
        return web.json_response({"data": all_rows[start_index : start_index + size]} | total)

    api.handler = handle_request
    limit = {"schema": {"type": "integer", "maximum": 100}} if style == "page" else INTEGER
    arguments = {"limit": limit, style: {"schema": {"type": "integer", "minimum": first_position}}}
    sample = {"file": "t.json", "default_limit": 9}
    tool = make_tool(arguments, paging={style: style, "limit": "limit"}, sample=sample)
    gateway = await run_gateway(tools=[tool], fixtures={"t.json": {"data": all_rows}})
    rows = []
    while call_arguments is not None and len(rows) < 100:
        result = await gateway.create_client(client_id).call_tool("t", **call_arguments)
        rows, call_arguments = rows + result["data"], result.get("next_call")
    assert rows == all_rows


def get_continuation(result):
    """Return `next_call`, {} if the result says that it cannot continue, or None on the last page."""
    return result.get("next_call", {} if "truncation" in result else None)


NEXT_LINK = '</t?page[after]=x>; rel="next"'
UNCERTAIN_CURSOR = {"cursor": "after", "uncertain": True}


@pytest.mark.parametrize(
    ("paging", "body", "link", "expected"),
    [
        ({"cursor": "after", "link": True}, [1], f'{NEXT_LINK}; results="true"', {"limit": 2, "after": "x"}),
        ({"cursor": "after", "link": True}, [1], f'{NEXT_LINK}; results="false"', None),
        ({"cursor": "after", "link": True}, [], NEXT_LINK, {}),
        ({"cursor": "after", "link": True}, [1], None, None),
        ({"cursor": "after", "next": "next"}, {"data": [], "next": "x"}, None, {}),
        ({"page": "page", "more": "more"}, {"data": [], "more": True}, None, {}),
        ({"page": "page"}, [], NEXT_LINK, None),
        (UNCERTAIN_CURSOR, [1], None, {}),
        (UNCERTAIN_CURSOR, [], None, None),
        (UNCERTAIN_CURSOR, {"data": [1], "total": 1}, None, None),
        (UNCERTAIN_CURSOR, [1], NEXT_LINK, {"limit": 2, "after": "x"}),
        (UNCERTAIN_CURSOR, [1], '</t>; rel="prev"', None),
        (UNCERTAIN_CURSOR | {"next": "next"}, {"data": [1], "next": None}, None, {}),
        ({"uncertain": True}, {"unknown": [1]}, None, {}),
        ({"uncertain": True, "more": "more"}, {"data": [1], "more": False}, None, None),
        ({}, [1], None, None),
        ({}, [1, 2], None, {}),
        ({}, {"data": [1], "total": 5}, None, {}),
        ({"limit": None}, [1, 2], None, None),
        ({"limit": None}, [1], NEXT_LINK, {}),
    ],
)
async def test_page_continues_ends_or_says_that_it_cannot_continue(
    create_tool_client, api, paging, body, link, expected
):
    client = await create_tool_client(make_paged_tool(paging), t=FIXTURE)
    api.set_response(body, **({"Link": link} if link else {}))
    assert get_continuation(await client.call_tool("t", limit=2)) == expected


TWO_WAY_ARGUMENTS = {"after": {}, "before": {}}
TWO_WAY_PAGING = {"cursor": "after", "before": "before", "last_row": "id"}


@pytest.mark.parametrize(
    ("by_value", "is_descending", "arguments", "expected_ids"),
    [
        (True, False, {}, range(1, 26)),
        (True, True, {}, range(1, 26)),
        *((True, is_descending, {"after": "3"}, range(4, 26)) for is_descending in (False, True)),
        *((True, is_descending, {"before": "24"}, range(1, 24)) for is_descending in (False, True)),
        (False, False, {"before": "24"}, range(1, 24)),
    ],
)
async def test_two_way_cursor_reaches_every_row_once(
    create_tool_client, api, by_value, is_descending, arguments, expected_ids
):
    async def handle_request(request):
        after, before = int(request.query.get("after", 0)), int(request.query.get("before", 26))
        ids = range(after + 1, before)
        is_from_end = "before" in request.query or (is_descending and not after)
        page = sorted(ids[-10:] if is_from_end else ids[:10], reverse=is_descending)
        return web.json_response([{"id": str(row_id)} for row_id in page])

    client = await create_tool_client(
        make_tool(TWO_WAY_ARGUMENTS, paging=TWO_WAY_PAGING | {"by_value": by_value})
    )
    api.handler = handle_request
    results = await fetch_all_pages(client, arguments)
    assert sorted(int(row["id"]) for result in results for row in result["data"]) == list(expected_ids)
    assert get_continuation(results[-1]) is None


async def test_backward_cursor_does_not_reveal_a_hidden_field(run_gateway, api):
    tools = [make_tool(TWO_WAY_ARGUMENTS, paging=TWO_WAY_PAGING | {"by_value": True})]
    client = (await run_gateway(policy=make_hide_policy("id"), tools=tools)).create_client("approved")
    await client.call_tool_expecting_error("t", before="5")
    assert api.requests == []
    api.set_response([{"id": "9"}, {"id": "8"}])
    assert get_continuation(await client.call_tool("t")) == {}
