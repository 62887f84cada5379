"""The dashboard's queries and the alerting rules, in a real Prometheus that scrapes a real gateway."""

import asyncio
import json
import math
import re
import subprocess
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import aiohttp
import yaml
from yarl import URL

from tests.harness import POLICY, ROOT, wait_until
from tests.interop.programs import require_program, start_process
from tests.ports import allocate_port

JOB = "signalraven-gateway"
PANELS = json.loads((ROOT / "deploy/dashboard.json").read_text())["panels"]
QUERIES = [
    target["expr"].replace("$job", JOB).replace("$__rate_interval", "1m")
    for panel in PANELS
    for target in panel["targets"]
]


def start_prometheus(directory, port, gateway):
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(ROOT / "deploy/alerts.yaml")],
        "scrape_configs": [
            {"job_name": JOB, "static_configs": [{"targets": [URL(gateway.admin_url).authority]}]}
        ],
    }
    (directory / "prometheus.yaml").write_text(yaml.safe_dump(config))
    options = f"--config.file={directory}/prometheus.yaml", f"--storage.tsdb.path={directory}/data"
    return start_process(
        require_program("prometheus"),
        *options,
        f"--web.listen-address=127.0.0.1:{port}",
        stderr=subprocess.DEVNULL,
    )


async def generate_traffic(gateway, api):
    api.set_response({"data": [{"id": "sig_1", "contact": {}}]})  # The catalog declares `person`.
    await gateway.create_client("trial").call_tool("list_signals")
    api.set_response({}, 404)
    await gateway.create_client("approved").call_tool_expecting_error("get_icp")
    await gateway.create_client("newcomer").call_tool("get_icp")
    await gateway.create_client("denied").send_tool_call("get_icp")
    forwarded = {"X-Forwarded-Method": "GET", "X-Forwarded-Uri": "/api/v1/icp"}
    await gateway.create_client("approved").send_http(
        "GET", None, forwarded, f"{gateway.site.origin}/forward-auth"
    )


async def test_every_panel_has_data_and_the_expected_alerts_fire(spawn_gateway, api, session, tmp_path):
    expiry_date = datetime.now(UTC).date() + timedelta(days=2)
    trial = {"id": "trial", "state": "approved", "expires": expiry_date, "hide": ["person.linkedinUrl"]}
    gateway = await spawn_gateway({"admin": {}, "workers": 2}, {"clients": [*POLICY["clients"], trial]})
    port, empty_queries = allocate_port(), set(QUERIES)

    async def query_prometheus(path, **query):
        with suppress(aiohttp.ClientConnectionError):
            async with session.get(f"http://127.0.0.1:{port}/api/v1/{path}", params=query) as response:
                if response.status != 503:
                    assert response.ok, (query, await response.text())
                    return (await response.json())["data"]
        return None

    async def has_data_for_every_query():
        await generate_traffic(gateway, api)
        for query in list(empty_queries):
            values = [
                float(series["value"][1])
                for series in (await query_prometheus("query", query=query))["result"]
            ]
            if any(map(math.isfinite, values)):
                empty_queries.remove(query)
        await asyncio.sleep(0.3)
        return not empty_queries

    async def get_firing_alerts():
        (group,) = (await query_prometheus("rules"))["groups"]
        assert [rule for rule in group["rules"] if rule["health"] == "err"] == []
        firing_alerts = {
            rule["name"]: rule["alerts"][0] for rule in group["rules"] if rule.get("state") == "firing"
        }
        return len(firing_alerts) >= 2 and firing_alerts

    async with start_prometheus(tmp_path, port, gateway):
        await wait_until(lambda: query_prometheus("rules"))
        with suppress(TimeoutError):
            await wait_until(has_data_for_every_query)
        assert empty_queries == set()
        alerts = await wait_until(get_firing_alerts)

    assert alerts.keys() == {"GatewayApprovalExpiring", "GatewayCatalogDrift"}
    assert re.search(r"expires in [12]d ", alerts["GatewayApprovalExpiring"]["annotations"]["summary"])
