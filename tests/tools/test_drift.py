"""Detection of rows that no longer match the catalog."""

import pytest

from gateway.config.load import load_snapshot
from gateway.tools.drift import detect_drift
from tests.harness import Site
from tests.helpers import read_metric
from tests.tools.catalogs import make_hide_policy

HIDE = frozenset({"person.linkedinUrl"})


async def test_rename_is_logged_and_counted_once_a_minute_without_any_data(run_gateway, api):
    gateway = await run_gateway({"admin": {}}, make_hide_policy(*HIDE))
    client, initial_count = (
        gateway.create_client("approved"),
        await read_metric(gateway, "gateway_catalog_drift_total"),
    )
    for name in ("list_sources", "get_watchlist", "get_icp"):
        await client.call_tool(name)
    row = (await client.call_tool("list_signals"))["data"][0]
    assert gateway.read_log("catalog_drift") == []

    row["contact"] = row.pop("person")
    api.set_response({"data": row})
    for _ in range(3):
        await client.call_tool("get_signal", id="1")

    (line,) = gateway.read_log("catalog_drift")
    assert (line["reason"], line["missing"], line["unhidden"]) == ("get_signal", ["person"], [*HIDE])
    assert "contact" not in str(line)
    assert await read_metric(gateway, "gateway_catalog_drift_total") == initial_count + 1


@pytest.mark.parametrize(
    ("person", "served", "missing", "is_likely_rename"),
    [
        (None, False, [], False),
        ({"company": 1, "location": 1}, False, ["person.linkedinUrl"], False),
        ({"company": 1, "location": 1}, True, [], False),
        ({"company": 1, "location": 1, "profile": 1}, False, ["person.linkedinUrl"], True),
    ],
)
def test_detect_drift_reports_missing_paths_and_likely_renames(
    tmp_path, person, served, missing, is_likely_rename
):
    tool = load_snapshot(Site(tmp_path).config).tools["list_signals"]
    row = {path: None for path in tool.api_paths if "." not in path} | {"person": person}
    drift = detect_drift(tool, {"mode": "live", "data": [row]}, HIDE, is_tool_result=served)
    assert (drift.missing, drift.is_likely_rename) == (missing, is_likely_rename)
    assert detect_drift(tool, {"data": []}, HIDE).missing == []
