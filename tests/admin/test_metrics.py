"""The gauges that /metrics reads from the policy, the blocks and the queue."""

import time
from datetime import UTC, datetime
from hashlib import sha256

from gateway.auth.caller import Identity
from tests.harness import POLICY, wait_until
from tests.helpers import create_block, read_metric, scrape_metrics

SECONDS_PER_DAY = 86400


async def scrape_values(gateway, name):
    return [sample.value for sample in await scrape_metrics(gateway) if sample.name == name]


async def test_the_policy_hash_and_next_expiry_update_on_reload(run_gateway):
    gateway = await run_gateway({"admin": {}})
    assert await scrape_values(gateway, "gateway_next_approval_expiry_timestamp_seconds") == []

    entries = [
        ("expired", "approved", 2020),
        ("idle", "pending", 2100),
        ("a", "approved", 2102),
        ("b", "approved", 2101),
    ]
    clients = [{"id": name, "state": state, "expires": f"{year}-06-30"} for name, state, year in entries]
    gateway.site.write_policy({"clients": clients + POLICY["clients"]})
    digest = sha256(gateway.site.policy.read_bytes()).hexdigest()[:12]
    await wait_until(lambda: read_metric(gateway, "gateway_policy_info", hash=digest))

    assert await scrape_values(gateway, "gateway_policy_info") == [1]
    expiry = datetime(2101, 7, 1, tzinfo=UTC).timestamp()
    assert await scrape_values(gateway, "gateway_next_approval_expiry_timestamp_seconds") == [expiry]


async def test_a_block_is_uncommitted_until_the_policy_denies_its_client(run_gateway):
    gateway = await run_gateway({"admin": {}})

    await gateway.gateway.services.store.blocks.add(create_block("id", "approved", at=time.time()))
    await wait_until(lambda: read_metric(gateway, "gateway_uncommitted_blocks"))
    gateway.site.write_policy({"clients": [{"id": "approved", "state": "denied"}]})
    await gateway.reload_files()

    assert await scrape_values(gateway, "gateway_uncommitted_blocks") == [0]


async def test_the_oldest_applicant_gauge_excludes_inactive_clients_and_those_with_entries(run_gateway):
    gateway, now = await run_gateway({"admin": {}}), int(time.time())
    recorder = gateway.gateway.services.recorder
    days_ago = {"inactive": [9, 2], "pending": [8, 0], "approved": [7, 0], "oldest": [5, 0], "new": [0]}
    for client, days in days_ago.items():
        for day in days:
            recorder.record_request(
                caller := Identity(client, "user", "ws_alder", {}),
                gateway.gateway.policy.base.identify_connector(caller),
                "sample",
                True,
                "get_icp",
                None,
                now - day * SECONDS_PER_DAY,
            )
            await recorder.flush()

    assert await scrape_values(gateway, "gateway_pending_clients") == [4]
    assert await scrape_values(gateway, "gateway_oldest_applicant_timestamp_seconds") == [
        now - 5 * SECONDS_PER_DAY
    ]
