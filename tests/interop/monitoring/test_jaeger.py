"""A call's trace, found in a real Jaeger by the id in its audit line."""

import subprocess
from contextlib import suppress

import aiohttp

from tests.harness import wait_until
from tests.interop.programs import require_program, start_process
from tests.ports import allocate_port

LISTENERS = (
    *("admin.http", "query.http-server", "query.grpc-server"),
    *("collector.http-server", "collector.grpc-server", "collector.otlp.http", "collector.otlp.grpc"),
)


async def test_audit_lines_trace_id_finds_the_call_and_its_api_request(spawn_gateway, session, monkeypatch):
    addresses = {name: f"127.0.0.1:{allocate_port()}" for name in LISTENERS}
    options = [f"--{name}.host-port={address}" for name, address in addresses.items()]
    api_url = f"http://{addresses['query.http-server']}/api"

    async def query_jaeger(path):
        with suppress(aiohttp.ClientConnectionError):
            async with session.get(f"{api_url}/{path}") as response:
                return response.ok and await response.json()
        return None

    async def get_complete_trace(trace_id):
        body = await query_jaeger(f"traces/{trace_id}")
        return body and len(body["data"][0]["spans"]) == 2 and body["data"][0]

    # Jaeger would otherwise send traces of its own to a default address.
    jaeger = start_process(
        require_program("jaeger"),
        *options,
        env={"OTEL_TRACES_SAMPLER": "always_off"},
        stderr=subprocess.DEVNULL,
    )
    async with jaeger:
        await wait_until(lambda: query_jaeger("services"))
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://{addresses['collector.otlp.http']}")
        monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "20")
        gateway = await spawn_gateway({"workers": 2})
        await gateway.create_client("approved").call_tool("list_signals", limit=3)
        (line,) = await gateway.wait_for_log("tool_call")
        trace = await wait_until(lambda: get_complete_trace(line["trace_id"]))

    spans = {span["operationName"]: span for span in trace["spans"]}
    call, request = spans["tools/call list_signals"], spans["GET"]
    assert [(item["refType"], item["spanID"]) for item in request["references"]] == [
        ("CHILD_OF", call["spanID"])
    ]
    assert {tag["key"]: tag["value"] for tag in call["tags"]}["gateway.request_id"] == line["request_id"]
    assert {item["serviceName"] for item in trace["processes"].values()} == {"signalraven-gateway"}
