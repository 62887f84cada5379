"""A fixture's dates move by whole days, so that its reference date is today."""

from datetime import UTC, date, datetime, timedelta

import pytest

from gateway.common.errors import ConfigError
from gateway.config.load import load_snapshot
from tests.tools.catalogs import make_tool
from tests.tools.paged_api import build_where

ROW = {"at": "2020-02-28T23:00:00-05:00", "log": [{"on": "2020-03-01"}, {"on": None}], "end": "9999-12-31"}
DATES = {"fields": ["at", "log.on", "end"], "reference": "2020-03-01"}


async def test_dates_follow_the_day_without_a_reload(run_gateway, monkeypatch):
    tool = make_tool(sample={"file": "t.json", "dates": DATES})
    gateway = await run_gateway(tools=[tool], fixtures={"t.json": [ROW | {"born": "2020-01-01"}]})
    for today, two_days_ago in [("2030-01-01", "2029-12-30"), ("2030-01-02", "2029-12-31")]:
        epoch_day = (date.fromisoformat(today) - date(1970, 1, 1)).days
        for module in ("source", "provider"):
            monkeypatch.setattr(f"gateway.samples.{module}.get_epoch_day", lambda day=epoch_day: day)
        assert (await gateway.create_client("unlisted").call_tool("t"))["data"] == [
            ROW
            | {
                "at": f"{two_days_ago}T23:00:00-05:00",
                "log": [{"on": today}, {"on": None}],
                "born": "2020-01-01",
            }
        ]


@pytest.mark.parametrize("client_id", ["approved", "unlisted"])
async def test_shipped_samples_and_the_demo_have_rows_from_this_week_and_none_from_the_future(
    gateway, client_id
):
    client, now = gateway.create_client(client_id), datetime.now(UTC)
    for tool in ("list_signals", "get_watchlist"):
        recent = await client.call_tool(
            tool, where=build_where(f"createdAt gte {(now - timedelta(7)).isoformat()}")
        )
        future = await client.call_tool(tool, where=build_where(f"createdAt gt {now.isoformat()}"))
        assert (recent["total"] > 0, future["total"]) == (True, 0)


@pytest.mark.parametrize(
    ("overrides", "expected_text"),
    [
        ({"sample": {"file": "t.json", "dates": DATES | {"fields": "log.onn"}}}, "'log.on'?"),
        ({"sample": {"file": "t.json", "dates": DATES | {"fields": "log"}}}, "not a date"),
        ({"query": {"order": "-att"}}, "'at'?"),
        ({"query": {"id": "id"}}, "query.id"),
        ({"query": {"values": {"endd": ["a"]}}}, "'end'?"),
        ({"query": {"pushdown": "since"}}, "query.pushdown"),
    ],
)
def test_unknown_path_in_the_catalog_is_rejected(site, overrides, expected_text):
    site.write_tools([make_tool(**{"sample": {"file": "t.json"}} | overrides)], {"t.json": [ROW]})
    with pytest.raises(ConfigError) as error:
        load_snapshot(site.config)
    assert expected_text in str(error.value)
