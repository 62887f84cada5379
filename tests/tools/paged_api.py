"""A mock API that serves one list of rows in each pagination style, and the matching tools."""

from aiohttp import web

from tests.tools.catalogs import make_tool

PAGING_BY_STYLE = {
    "offset": {"offset": "offset"},
    "page": {"page": "page"},
    "cursor": {"cursor": "after", "next": "next"},
    "link": {"cursor": "after", "link": True},
    "last row": {"cursor": "after", "last_row": "id"},
    "none": {},
}


def make_rows(count):
    return [{"id": f"r{index}", "size": index % 7} for index in range(count)]


def make_list_tool(style="offset", page_size=10, arguments=None, **overrides):
    paging = PAGING_BY_STYLE[style]
    all_arguments = dict(arguments or {})
    if paging:
        all_arguments["limit"] = {"schema": {"type": "integer", "maximum": page_size}}
        name = next(iter(paging.values()))
        all_arguments[name] = {"schema": {"type": "string" if name == "after" else "integer"}}
        paging = paging | {"limit": "limit"}
    return make_tool(all_arguments, **{"paging": paging, "sample": {"file": "t.json"}} | overrides)


class PagedApi:
    """`get_total(rows, page)` returns the body's total, or None. `before_page` may return a response."""

    def __init__(self, rows, style="offset", max_page_size=1000, get_total=lambda rows, page: len(rows)):
        self.rows, self.style, self.max_page_size, self.get_total = (
            list(rows),
            style,
            max_page_size,
            get_total,
        )
        self.before_page = None

    async def __call__(self, request):
        query = request.query
        size = min(int(query.get("limit", 1000)), self.max_page_size)
        start = int(query.get("offset", (int(query.get("page", 1)) - 1) * size))
        if after := query.get("after"):
            start = int(after.removeprefix("r")) + 1
        if self.before_page and (response := await self.before_page(start)) is not None:
            return response
        page = self.rows[start : start + size]
        cursor = f"r{start + size - 1}" if start + size < len(self.rows) else None
        body = {"data": page, "next": cursor}
        if (total := self.get_total(self.rows, page)) is not None:
            body["total"] = total
        has_link = self.style == "link" and cursor
        return web.json_response(
            body, headers={"Link": f'</t?after={cursor}>; rel="next"'} if has_link else {}
        )


def build_where(*conditions):
    """Convert strings such as "size gte 3" to the `where` argument."""
    return [dict(zip(("field", "op", "value"), text.split(" ", 2), strict=True)) for text in conditions]
