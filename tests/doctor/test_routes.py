"""The `public_url`, `metadata` and `api` steps."""

import pytest

from gateway.server.generation import METADATA_PATH
from tests.doctor.helpers import create_json_handler, run_doctor


@pytest.mark.parametrize("path", [METADATA_PATH, f"{METADATA_PATH}/mcp"])
@pytest.mark.parametrize(
    ("handler", "expected_text"),
    [
        (create_json_handler(status=404), "returned 404"),
        (create_json_handler("<html>"), "not resource metadata"),
        (create_json_handler({"resource": "https://api.example"}), "gives resource as 'https://api.example'"),
    ],
)
async def test_misrouted_metadata_path_is_named(proxied_gateway, path, handler, expected_text):
    proxied_gateway.routes[path] = handler
    report = await run_doctor(proxied_gateway)
    assert report.problems == [("metadata", "fail")]
    assert expected_text in report["metadata"]
    assert f"Route {path} to the gateway" in report["metadata"]


@pytest.mark.parametrize(
    ("handler", "dropped_header", "expected_text"),
    [
        (create_json_handler(status=404), None, "Route /mcp to the gateway"),
        (create_json_handler(status=405), None, "usually ends in /mcp"),
        (create_json_handler({"error": "Unauthorized"}, 401), None, "not the gateway's 401"),
        (create_json_handler(status=502), None, "point the front proxy at 127.0.0.1:"),
        (create_json_handler(status=308, Location="/elsewhere"), None, "308 with Location '/elsewhere'"),
        (None, "WWW-Authenticate", "WWW-Authenticate header"),
        (None, "Authorization", "Authorization header"),
    ],
)
async def test_token_is_not_sent_to_a_public_url_that_fails_its_check(
    proxied_gateway, handler, dropped_header, expected_text
):
    proxied_gateway.routes, proxied_gateway.dropped_headers = (
        {"/mcp": handler} if handler else {},
        {dropped_header},
    )
    token = proxied_gateway.mint_token("approved")
    report = await run_doctor(proxied_gateway, token)
    assert report.problems == [("public_url", "fail")]
    assert expected_text in report["public_url"]
    assert token not in "".join(proxied_gateway.received)


async def test_public_url_mismatch_with_the_running_gateway_is_reported(run_gateway):
    gateway = await run_gateway({"public_url": "http://localhost:9/mcp"})
    gateway.site.config = gateway.site.config.with_name("mine.yaml")
    gateway.site.write_config({})
    assert "is a gateway with another public_url" in (await run_doctor(gateway))["public_url"]


async def test_unreachable_gateway_and_api_are_both_reported(run_gateway, closed_url):
    report = await run_doctor(
        await run_gateway({"public_url": f"{closed_url}/mcp", "upstream": {"base_url": closed_url}})
    )
    assert [step for step, _ in report.problems] == ["public_url", "metadata", "metadata", "api"]
    assert "the connection failed. Start the API" in report["api"]
    assert report["metadata"].count("Start with the public_url step") == 2


async def test_https_to_a_plain_http_port_reports_a_tls_error(run_gateway, start_server):
    url = (await start_server(create_json_handler({})))[0].replace("http:", "https:")
    report = await run_doctor(await run_gateway({"public_url": f"{url}/mcp", "upstream": {"base_url": url}}))
    for step in ("public_url", "api"):
        assert "TLS handshake" in report[step]


@pytest.mark.parametrize(
    ("status", "expected_status", "expected_text"),
    [
        (404, "fail", "upstream.base_url"),
        (301, "fail", "redirects are not followed"),
        (500, "fail", "the API's log"),
        (200, "warn", "no credential"),
    ],
)
async def test_api_status_other_than_401_or_403_is_reported(
    gateway, api, status, expected_status, expected_text
):
    api.set_response({"data": ["a customer's row"]}, status)
    report = await run_doctor(gateway)
    assert report.problems == [("api", expected_status)]
    assert expected_text in report["api"]
    assert "customer" not in report["api"]
