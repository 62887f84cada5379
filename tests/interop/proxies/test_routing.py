"""Each shipped proxy routes the gateway's paths to the gateway, and all others to the API."""

import pytest

from tests.interop.clients import SDKS
from tests.interop.proxies.proxies import start_nginx

METADATA = "/.well-known/oauth-protected-resource"


@pytest.mark.parametrize("sdk", SDKS, ids=str)
async def test_one_token_gets_the_same_data_over_mcp_and_rest_at_one_origin(sdk, start_proxied_gateway):
    proxied = await start_proxied_gateway(start_nginx)
    rest_client = proxied.create_client("approved", "/api/v1/icp")
    ca_variables = dict.fromkeys(("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"), str(proxied.certificate))

    job_result = await sdk.run_job(proxied.url, rest_client.token, [("get_icp", {})], env=ca_variables)

    assert job_result.revision == sdk.revision
    assert job_result.contents == [
        {"mode": "live", "data": (await rest_client.send_http("GET")).json["data"]}
    ]


async def test_discovery_works_and_only_the_gateways_size_limits_apply(
    start_proxied_gateway, proxy, issuer, api
):
    proxied = await start_proxied_gateway(proxy)

    refusal = await proxied.create_client(None).send_rpc("tools/list")
    assert refusal.status == 401
    assert f'resource_metadata="{proxied.origin}{METADATA}/mcp"' in refusal.headers["WWW-Authenticate"]
    for path in (METADATA, f"{METADATA}/mcp"):
        metadata = (await proxied.create_client(None, path).send_http("GET")).json
        assert (metadata["resource"], metadata["authorization_servers"]) == (proxied.url, [issuer.url])
    async with proxied.session.get(f"{proxied.origin}/.well-known/oauth-authorization-server") as response:
        assert (await response.json())["issuer"] == issuer.url

    assert (await proxied.create_client(None, "/mcp/unknown").send_http("GET")).json["error"] == "not_found"
    client = proxied.create_client("pending", "/mcp/", groups="g" * 11_000)
    assert len(client.token) > 15_000
    assert (await client.call_tool("get_icp"))["mode"] == "sample"
    assert (await client.send_http(body=b" " * (2**20 + 1))).json["error"] == "body_too_large"
    assert api.requests == []


async def test_every_other_path_goes_to_the_api_and_forward_auth_is_private(
    start_proxied_gateway, proxy, api
):
    proxied = await start_proxied_gateway(proxy)
    paths = ["/", "/mcp-guide", "/guide/mcp/", "/healthz", "/readyz", "/.well-known/security.txt"]
    for path in paths:
        await proxied.create_client(None, path).send_http("GET")
    assert [request.path for request in api.requests] == paths

    forwarded = {"X-Forwarded-Method": "GET", "X-Forwarded-Uri": "/api/v1/icp"}
    for path in (
        "",
        "/mcp",
        "/mcp/..",
        "/mcp/register/%2e%2e/%2e%2e",
        "/mcp/..%2f",
        f"{METADATA}/../..",
        f"{METADATA}/%2e%2e/%2e%2e",
        f"{METADATA}%2f..%2f..",
    ):
        response = await proxied.create_client("approved", f"{path}/forward-auth").send_http(
            "GET", headers=forwarded
        )
        assert response.status == 404, path
