"""Runs a scan through a gateway."""

TOTALS = {
    "correct": lambda rows, page: len(rows),
    "absent": lambda rows, page: None,
    "capped": lambda rows, page: min(len(rows), 10),
    "page length": lambda rows, page: len(page),
}


async def scan_rows(gateway, client_id="approved", **claims):
    """Return the number of rows that a query counts, and the reason if it is incomplete."""
    result = await gateway.create_client(client_id, **claims).call_tool("t", group_by=["size"])
    scan = result["scan"]
    assert sum(group["count"] for group in result["data"]) == scan["rows"]
    assert scan["complete"] == ("reason" not in scan) == ("message" not in scan)
    return scan["rows"], scan.get("reason")
