"""The plans that answer a question without a query. Each returns the rows that the answer needs."""

from collections.abc import Awaitable, Callable
from typing import Any

from bench.questions.environment import Client

Rows = list[dict[str, Any]]
Plan = Callable[[Client], Awaitable[Rows]]


def read_pages(
    fields: str, until: Callable[[Rows], Any] = lambda _: False, tool: str = "list_signals", **arguments: Any
) -> Plan:
    """Read only `fields`, under the API's own filters, and stop as soon as `until(rows)` is true."""

    async def run_plan(client: Client) -> Rows:
        rows: Rows = []
        next_call = (
            {"fields": fields.split()} | ({} if tool == "list_sources" else {"limit": 100}) | arguments
        )
        while next_call and not (rows and until(rows)):
            result = await client.call_tool(tool, next_call)
            rows += result["data"]
            next_call = result.get("next_call")
        return rows

    return run_plan


def read_since(day: str, fields: str, **arguments: Any) -> Plan:
    return read_pages(f"createdAt {fields}", lambda rows: rows[-1]["createdAt"] < day, **arguments)


def read_totals(*filters: dict[str, Any]) -> Plan:
    """Read `total` under each filter, and return that many rows with the filter's values."""

    async def run_plan(client: Client) -> Rows:
        rows: Rows = []
        for arguments in filters:
            result = await client.call_tool("list_signals", arguments | {"limit": 1, "fields": ["id"]})
            # Filters by `minStrength` are given in descending order, so each includes the previous one.
            row_count = result["total"] - (len(rows) if "minStrength" in arguments else 0)
            rows += [{"type": arguments.get("type"), "strength": arguments.get("minStrength")}] * row_count
        return rows

    return run_plan


def bisect_dates(*days: str) -> Plan:
    """Find the offset of each of the descending `days` by binary search, and return rows with those dates."""

    async def run_plan(client: Client) -> Rows:
        rows: Rows = []
        total = None
        for day in days:
            low, high = len(rows), total
            while high is None or low < high:
                offset = low if high is None else (low + high) // 2
                result = await client.call_tool(
                    "list_signals", {"limit": 1, "offset": offset, "fields": ["createdAt"]}
                )
                total = result["total"]
                high = total if high is None else high
                low, high = (offset + 1, high) if result["data"][0]["createdAt"] >= day else (low, offset)
            rows += [{"createdAt": day}] * (low - len(rows))
        return rows

    return run_plan
