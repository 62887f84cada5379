"""Trace context propagation, and the spans that an OTLP collector receives from a gateway process."""

import asyncio

import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from gateway.telemetry.tracing import enable_tracing
from tests.harness import MODERN_REVISION, wait_until
from tests.helpers import UNLIMITED_RATES, wait_for_worker_pids

TRACE_ID, CLIENT_SPAN_ID = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
TRACEPARENT = f"00-{TRACE_ID}-{CLIENT_SPAN_ID}-01"


class Collector:
    def __init__(self):
        self.bodies, self.can_respond = [], asyncio.Event()
        self.can_respond.set()

    async def handle_export(self, request):
        self.bodies.append(await request.read())
        await self.can_respond.wait()
        return web.Response()

    @property
    def batches(self):
        return [
            batch
            for body in self.bodies
            for batch in ExportTraceServiceRequest.FromString(body).resource_spans
        ]

    @property
    def spans(self):
        return [span for batch in self.batches for scope in batch.scope_spans for span in scope.spans]

    async def wait_for_spans(self, count):
        await wait_until(lambda: len(self.spans) >= count)
        return self.spans


@pytest.fixture
async def collector(aiohttp_server, monkeypatch):
    collector, app = Collector(), web.Application()
    app.router.add_post("/v1/traces", collector.handle_export)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", str((await aiohttp_server(app)).make_url("")))
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "20")
    yield collector
    collector.can_respond.set()


def get_attributes(message):
    return {
        attribute.key: attribute.value.string_value or attribute.value.int_value
        for attribute in message.attributes
    }


async def test_call_propagates_the_clients_trace_to_the_api(collector, spawn_gateway, api):
    gateway = await spawn_gateway()
    context = {"traceparent": TRACEPARENT, "tracestate": "vendor=1"}
    response = await gateway.create_client("approved").send_rpc(
        "tools/call", {"name": "get_icp", "_meta": context}
    )

    request, call = await collector.wait_for_spans(2)

    assert (call.name, call.kind, call.status.code) == ("tools/call get_icp", Span.SPAN_KIND_SERVER, 0)
    assert (call.trace_id.hex(), call.parent_span_id.hex()) == (TRACE_ID, CLIENT_SPAN_ID)
    assert get_attributes(call) == {
        "mcp.method.name": "tools/call",
        "mcp.protocol.version": MODERN_REVISION,
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "get_icp",
        "jsonrpc.request.id": "1",
        "network.transport": "tcp",
        "network.protocol.name": "http",
        "gateway.request_id": response.headers["X-Request-Id"],
        "gateway.client_id": "approved",
        "gateway.mode": "live",
        "gateway.outcome": "ok",
    }
    assert (request.name, request.kind, request.parent_span_id) == (
        "GET",
        Span.SPAN_KIND_CLIENT,
        call.span_id,
    )
    assert get_attributes(request)["http.response.status_code"] == 200
    api_headers = api.requests[0].headers
    assert (api_headers["traceparent"], api_headers["tracestate"]) == (
        f"00-{TRACE_ID}-{request.span_id.hex()}-01",
        "vendor=1",
    )
    assert get_attributes(collector.batches[0].resource)["service.name"] == "signalraven-gateway"


async def test_failures_set_error_status_and_no_span_contains_a_token_or_data(collector, spawn_gateway, api):
    async def close_connection(request):
        request.transport.close()
        return web.Response()

    gateway = await spawn_gateway()
    client = gateway.create_client("approved", subject="sensitive", workspace="sensitive")
    api.set_response({"data": ["sensitive"]})
    await client.call_tool("list_signals", type="sensitive")
    api.set_response({"error": "sensitive"}, 404)
    await client.call_tool_expecting_error("get_signal", id="sensitive")
    api.handler = close_connection
    await client.call_tool_expecting_error("get_icp")
    await gateway.create_client("pending").call_tool("get_icp")

    spans = await collector.wait_for_spans(7)

    errors = [get_attributes(span).get("error.type") for span in spans]
    assert errors == [None, None, "404", "_OTHER", "api_failed", "_OTHER", None]
    assert [span.status.code == Status.STATUS_CODE_ERROR for span in spans] == [
        bool(error) for error in errors
    ]
    assert get_attributes(spans[-1])["gateway.mode"] == "sample"
    exported = b"".join(collector.bodies)
    assert (b"sensitive" in exported, client.token[-20:].encode() in exported) == (False, False)


async def test_a_refused_token_is_typed_by_the_http_status(collector, spawn_gateway, api):
    gateway = await spawn_gateway()
    api.set_response({}, 401)
    response = await gateway.create_client("approved").send_tool_call("get_icp")

    attributes = get_attributes((await collector.wait_for_spans(2))[1])

    assert (response.status, attributes["error.type"], "rpc.status_code" in attributes) == (401, "401", False)


async def test_a_json_rpc_error_sets_its_code_and_message(collector, gateway, monkeypatch):
    monkeypatch.setattr("gateway.tools.catalog.Tool.prepare_call", None)
    with enable_tracing():
        error = (await gateway.create_client("approved").send_tool_call("get_icp")).json["error"]
        [span] = await collector.wait_for_spans(1)

    attributes = get_attributes(span)
    assert attributes["error.type"] == attributes["rpc.status_code"] == str(error["code"]) == "-32603"
    assert (span.status.code, span.status.message) == (Status.STATUS_CODE_ERROR, error["message"])


async def test_each_worker_flushes_its_spans_at_shutdown(
    collector, spawn_gateway, create_worker_sessions, monkeypatch
):
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "600000")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "edge")
    gateway = await spawn_gateway({"workers": 2})
    for session in await create_worker_sessions(gateway, await wait_for_worker_pids(gateway, 2)):
        client = gateway.create_client("pending")
        client.session = session
        await client.call_tool("get_icp")

    assert await gateway.stop() == 0

    traces = {span.trace_id.hex() for span in await collector.wait_for_spans(2)}
    assert (len(traces), {line["trace_id"] for line in gateway.read_audit_log()}) == (2, traces)
    assert {get_attributes(batch.resource)["service.name"] for batch in collector.batches} == {"edge"}


async def test_unresponsive_collector_blocks_neither_calls_nor_shutdown(
    collector, spawn_gateway, monkeypatch
):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "600")
    monkeypatch.setenv("OTEL_BSP_MAX_QUEUE_SIZE", "8")
    monkeypatch.setenv("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "4")
    collector.can_respond.clear()
    gateway = await spawn_gateway(policy=UNLIMITED_RATES)
    client = gateway.create_client("approved")
    await client.call_tool("get_icp")
    await collector.wait_for_spans(1)

    async with asyncio.timeout(25):  # By default, the SDK waits 30 s at exit.
        modes = {(await client.call_tool("get_icp"))["mode"] for _ in range(20)}
        assert (modes, await gateway.stop()) == ({"live"}, 0)
    assert len(collector.bodies) == 1


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"OTEL_SDK_DISABLED": "true"}, None),
        ({"OTEL_TRACES_EXPORTER": "none"}, None),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "", "OTEL_SERVICE_NAME": "edge"}, None),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, "http/protobuf"),
        ({"OTEL_TRACES_EXPORTER": "console"}, "OTEL_TRACES_EXPORTER"),
    ],
)
async def test_sdk_is_not_imported_if_tracing_is_disabled_or_misconfigured(
    collector, spawn_gateway, monkeypatch, capfd, variables, cause
):
    for name, value in (variables | {"PYTHONPROFILEIMPORTTIME": "1"}).items():
        monkeypatch.setenv(name, value)
    gateway = await spawn_gateway()
    await gateway.create_client("approved").call_tool("get_icp")
    await gateway.stop()

    imported = capfd.readouterr().err
    assert ("gateway.telemetry.tracing" in imported, "opentelemetry" in imported) == (True, False)
    assert [cause in line["detail"] for line in gateway.read_log("tracing_unavailable")] == [True] * bool(
        cause
    )


async def test_missing_otel_extra_is_logged(collector, spawn_gateway, monkeypatch, tmp_path):
    (tmp_path / "opentelemetry.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    gateway = await spawn_gateway()

    await gateway.create_client("approved").call_tool("get_icp")

    assert "otel extra" in (await gateway.wait_for_log("tracing_unavailable"))[0]["detail"]


@pytest.mark.parametrize("carrier", ["headers", "_meta"])
@pytest.mark.parametrize(
    ("traceparent", "is_forwarded"),
    [(TRACEPARENT, True), (TRACEPARENT[:-1], False), (f"00-{'0' * 32}-{'1' * 16}-01", False)],
)
async def test_well_formed_trace_context_reaches_the_api(gateway, api, carrier, traceparent, is_forwarded):
    trace = {"traceparent": traceparent, "tracestate": "vendor=1"}
    params = {"name": "get_icp", "_meta": trace if carrier == "_meta" else {}}

    await gateway.create_client("approved").send_rpc(
        "tools/call", params, trace if carrier == "headers" else None
    )

    assert [api.requests[0].headers.get(name) == value for name, value in trace.items()] == [is_forwarded] * 2
