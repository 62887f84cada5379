"""The Prometheus metrics and their labels."""

import re

from prometheus_client import REGISTRY, Histogram

from gateway.telemetry.metrics import BufferedHistogram, flush_histograms
from tests.harness import ROOT, wait_until
from tests.helpers import (
    build_call_body,
    build_raw_request,
    read_metric,
    scrape_metrics,
    send_raw_request,
    wait_for_worker_pids,
)


async def test_metrics_count_calls_latency_refusals_and_reloads(spawn_gateway):
    gateway = await spawn_gateway({"admin": {}})
    await gateway.create_client("approved").call_tool("get_icp")
    await gateway.create_client("pending").call_tool("get_icp")
    await gateway.create_client("pending").call_tool_expecting_error("list_signals", limit=0)
    await gateway.create_client("denied").send_tool_call("get_icp")
    await gateway.create_client_with_token(None).send_tool_call("get_icp")
    gateway.site.write_policy("version: [")
    await wait_until(lambda: read_metric(gateway, "gateway_files_rejected"))
    gateway.site.write_policy({"default": "denied"})
    await wait_until(lambda: read_metric(gateway, "gateway_reloads_total", result="applied"))

    samples = await scrape_metrics(gateway)

    def get_values(name):
        return {
            " ".join(sorted(sample.labels.values())): sample.value
            for sample in samples
            if sample.name == name and sample.value
        }

    assert get_values("gateway_tool_calls_total") == {
        "get_icp live ok": 1,
        "get_icp ok sample": 1,
        "invalid_arguments list_signals sample": 1,
    }
    assert get_values("gateway_call_seconds_count") == {"live": 1, "sample": 2}
    assert get_values("gateway_api_seconds_count") == {"": 1}
    assert get_values("gateway_refusals_total") == {"denied": 1, "missing_token": 1}
    assert get_values("gateway_reloads_total") == {"applied": 1, "rejected": 1}
    assert get_values("gateway_files_rejected") == {}


async def test_docs_list_every_metric_and_deploy_files_use_only_existing_ones(spawn_gateway):
    gateway = await spawn_gateway({"admin": {}})
    async with gateway.session.get(f"{gateway.admin_url}/metrics") as response:
        exposed = set(re.findall(r"# TYPE (gateway_\w+)(?<!_created) ", await response.text()))

    def find_metric_names(relative_path):
        names = re.findall(r"(?<![:\w])gateway_\w+", (ROOT / relative_path).read_text())
        return {name.removesuffix("_bucket") for name in names}

    assert find_metric_names("deploy/alerts.yaml") | find_metric_names("deploy/dashboard.json") <= exposed
    assert find_metric_names("docs/reference/telemetry.md") == exposed


async def test_caller_input_never_becomes_a_label_value(run_gateway):
    gateway = await run_gateway({"admin": {}})
    client = gateway.create_client("chosen", subject="chosen-user", workspace="chosen")
    await client.call_tool("get_icp")
    await client.send_tool_call("chosen")
    await client.send_rpc("chosen")
    await client.call_tool_expecting_error("get_icp", chosen=1)
    await client.send_http("GET", url=f"{gateway.site.origin}/chosen")

    labels = {value for sample in await scrape_metrics(gateway) for value in sample.labels.values()}
    assert "get_icp" in labels
    assert "chosen" not in " ".join(labels)


def test_a_buffered_histogram_equals_a_plain_one():
    options = {"name": "seconds", "documentation": "", "buckets": (0.25, 1), "registry": None}
    buffered, plain = BufferedHistogram(**options), Histogram(**options)

    for samples in ([2, 0.25, 0], [], [1, 0.5, 0.125]):
        for sample in samples:
            buffered.add_sample(sample)
            plain.observe(sample)
        buffered.flush_samples()

    actual, expected = (
        [sample for sample in each.collect()[0].samples if sample.name != "seconds_created"]
        for each in (buffered, plain)
    )
    assert actual == expected


async def test_the_histograms_include_the_calls_of_every_worker(spawn_gateway):
    gateway = await spawn_gateway({"admin": {}, "workers": 2})
    await wait_for_worker_pids(gateway, 2)
    request = build_raw_request(gateway.mint_token("approved"), build_call_body())
    for _ in range(20):
        assert await send_raw_request(gateway, request) == 200

    async def has_every_sample():
        return await read_metric(gateway, "gateway_call_seconds_count", mode="live") == 20

    await wait_until(has_every_sample)


async def test_samples_are_flushed_without_a_scrape_or_a_process_main(gateway):
    """`demo` also runs the listeners on its own event loop."""
    flush_histograms()
    initial_count = REGISTRY.get_sample_value("gateway_api_seconds_count")

    await gateway.create_client("approved").call_tool("get_icp")

    await wait_until(lambda: REGISTRY.get_sample_value("gateway_api_seconds_count") == initial_count + 1)
