"""The credential that the API receives under each `upstream` example in docs/reference/issuers.md."""

import asyncio

import pytest
import yaml
from aiohttp import encode_basic_auth, web

from gateway.common.errors import ConfigError
from gateway.config.load import load_snapshot
from tests.auth.fake_issuer import RESOURCE, create_handler, read_documented_examples
from tests.harness import Site

EXAMPLES = read_documented_examples("upstream")
ACCESS_TOKEN_TYPE = "urn:ietf:params:oauth:token-type:access_token"


def load_example(name):
    return yaml.safe_load(EXAMPLES[name])


def get_header_values(api, header="Authorization"):
    return [request.headers.get(header) for request in api.requests]


@pytest.fixture
def run_exchange_gateway(run_gateway, issuer):
    async def run_exchange_gateway(response_fields=None, **settings):
        async def exchange(_request):
            return web.json_response(
                {"access_token": f"for-api-{len(issuer.posted_forms)}"} | (response_fields or {})
            )

        issuer.handlers["/token"] = exchange
        config = load_example("token_exchange") | {"public_url": RESOURCE}
        config["upstream"]["credential"] |= {"url": f"{issuer.url}/token"} | settings
        return await run_gateway(config)

    return run_exchange_gateway


async def test_same_resource_forwards_the_callers_token(run_gateway, issuer, api):
    client = (
        await run_gateway(load_example("same_resource") | {"public_url": RESOURCE})
    ).create_client_with_token(issuer.issue_jwt())
    await client.call_tool("get_icp")
    assert get_header_values(api) == [f"Bearer {client.token}"]


async def test_api_401_evicts_the_token_and_returns_a_challenge(run_gateway, issuer, api):
    auth = {"introspection": {"url": f"{issuer.url}/introspect"}}
    client = (await run_gateway({"public_url": RESOURCE, "auth": auth})).create_client_with_token(
        issuer.issue_opaque_token()
    )
    await client.call_tool("get_icp")
    issuer.opaque_tokens.clear()
    api.set_response({"error": "Unauthorized"}, 401)
    for _ in range(2):
        response = await client.send_tool_call("get_icp")
        assert response.status == 401
        assert 'error="invalid_token"' in response.headers["WWW-Authenticate"]
    assert (len(api.requests), len(issuer.posted_forms)) == (2, 2)


async def test_exchange_request_follows_rfc_8693(run_exchange_gateway, issuer, api):
    client = (await run_exchange_gateway(resource="https://rest.example/v1")).create_client_with_token(
        issuer.issue_jwt()
    )
    await client.call_tool("get_icp")
    form = {
        "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
        "subject_token": client.token,
        "subject_token_type": ACCESS_TOKEN_TYPE,
        "requested_token_type": ACCESS_TOKEN_TYPE,
        "audience": "https://rest.example",
        "resource": "https://rest.example/v1",
    }
    assert issuer.posted_forms == [(encode_basic_auth("gateway", "s3cret"), form)]
    assert get_header_values(api) == ["Bearer for-api-1"]
    assert client.token not in str(api.requests[0].headers)


async def test_each_token_is_exchanged_once_and_never_shared(run_exchange_gateway, issuer, api):
    gateway = await run_exchange_gateway()
    alder, birch = (
        gateway.create_client_with_token(issuer.issue_jwt(ext={"workspace_id": name}))
        for name in ("alder", "birch")
    )
    for client in (alder, birch, alder):
        await asyncio.gather(*(client.call_tool("get_icp") for _ in range(5)))
    assert get_header_values(api) == [f"Bearer for-api-{index}" for index in (1, 2, 1) for _ in range(5)]


@pytest.mark.parametrize(
    ("response_fields", "cache_seconds"), [({"expires_in": 300}, 290), ({}, 50), ({"expires_in": "x"}, 50)]
)
async def test_exchanged_token_is_replaced_before_it_expires(
    run_exchange_gateway, issuer, api, clock, response_fields, cache_seconds
):
    client = (await run_exchange_gateway(response_fields)).create_client_with_token(issuer.issue_jwt())
    for clock.elapsed in (0, cache_seconds - 1, cache_seconds):
        await client.call_tool("get_icp")
    assert get_header_values(api) == ["Bearer for-api-1", "Bearer for-api-1", "Bearer for-api-2"]


async def test_samples_and_refusals_cause_no_exchange(run_exchange_gateway, issuer, api):
    gateway = await run_exchange_gateway()
    assert (
        await gateway.create_client_with_token(issuer.issue_jwt(client_id="unknown")).call_tool("get_icp")
    )["mode"] == "sample"
    assert (
        await gateway.create_client_with_token(issuer.issue_jwt(client_id="denied")).send_tool_call("get_icp")
    ).status == 403
    assert (issuer.posted_forms, api.requests) == ([], [])


async def test_failed_exchange_sends_no_api_request_and_is_not_cached(run_exchange_gateway, issuer, api):
    gateway = await run_exchange_gateway()
    client, valid_handler = gateway.create_client_with_token(issuer.issue_jwt()), issuer.handlers["/token"]
    invalid_bodies = [
        {},
        {"access_token": ""},
        {"access_token": 7},
        {"access_token": "a\r\nX-Admin: 1"},
        b"<html>",
    ]
    for issuer.handlers["/token"] in [
        create_handler({"error": "invalid_grant"}, 400),
        *map(create_handler, invalid_bodies),
    ]:
        assert "nothing was sent" in await client.call_tool_expecting_error("get_icp")
    assert (api.requests, {line["outcome"] for line in gateway.read_audit_log()}) == (
        [],
        {"credential_failed"},
    )
    issuer.handlers["/token"] = valid_handler
    assert (await client.call_tool("get_icp"))["mode"] == "live"


async def test_failed_exchange_logs_the_oauth_error_code(run_exchange_gateway, issuer):
    gateway = await run_exchange_gateway()
    issuer.handlers["/token"] = create_handler(
        {"error": "invalid_target", "error_description": "a token"}, 400
    )
    await gateway.create_client_with_token(issuer.issue_jwt()).call_tool_expecting_error("get_icp")
    assert gateway.read_log("issuer_unavailable")[0]["detail"].endswith("returned 400 invalid_target")


async def test_api_401_evicts_the_exchanged_token(run_exchange_gateway, issuer, api):
    client = (await run_exchange_gateway()).create_client_with_token(issuer.issue_jwt())
    api.set_response({"message": "for-api-1 is unknown"}, 401)
    for _ in range(2):
        assert "for-api" not in await client.call_tool_expecting_error("get_icp")
    assert get_header_values(api) == ["Bearer for-api-1", "Bearer for-api-2"]


async def test_static_secret_is_sent_only_for_its_workspace(run_gateway, issuer, api):
    gateway = await run_gateway(load_example("static") | {"public_url": RESOURCE})
    birch = {"workspace_id": "ws_birch"}
    for claims in ({"ext": birch}, {"ext": None}, {"ext": birch, "client_id": "key", "sub": "key"}):
        assert (
            await gateway.create_client_with_token(issuer.issue_jwt(**claims)).send_tool_call("get_icp")
        ).status == 403
    assert (
        await gateway.create_client_with_token(issuer.issue_jwt(client_id="unknown")).call_tool("get_icp")
    )["mode"] == "sample"
    assert api.requests == []
    assert (await gateway.create_client_with_token(issuer.issue_jwt()).call_tool("get_icp"))["mode"] == "live"
    assert (get_header_values(api, "X-Api-Key"), get_header_values(api)) == (["s3cret"], [None])


async def test_api_401_for_a_static_secret_is_a_tool_error_not_a_challenge(run_gateway, issuer, api):
    gateway = await run_gateway(load_example("static") | {"public_url": RESOURCE})
    api.set_response({"message": "s3cret is unknown"}, 401)
    text = await gateway.create_client_with_token(issuer.issue_jwt()).call_tool_expecting_error("get_icp")
    assert "Signing in again will not help" in text
    assert "s3cret" not in f"{text}{gateway.read_log()}"


@pytest.mark.parametrize("value", ["s3cret", "Bearer s3cret ", 'Token token="s3cret"', "ApiKey s3cret v=2"])
async def test_api_error_message_that_contains_the_secret_is_withheld(run_gateway, issuer, api, value):
    config = load_example("static") | {"public_url": RESOURCE}
    config["upstream"]["credential"]["value"] = value
    client = (await run_gateway(config)).create_client_with_token(issuer.issue_jwt())
    api.set_response({"message": f"{'.' * 295}s3cret is over its quota"}, 429)
    assert (await client.call_tool_expecting_error("get_icp")).endswith("(HTTP 429)")
    api.set_response({"message": "over the quota"}, 429)
    assert (await client.call_tool_expecting_error("get_icp")).endswith("(HTTP 429: over the quota)")


@pytest.mark.parametrize(
    ("config", "policy", "cause"),
    [
        ({"upstream": {"credential": {"type": "static", "value": "x"}}}, {}, "credential.workspace"),
        (load_example("static") | {"auth": {"claims": None}}, {}, "auth.claims.workspace"),
        (load_example("static"), {"api_keys": "ask_api"}, "ask_api needs"),
        (load_example("token_exchange"), {"api_keys": "ask_api"}, "ask_api needs"),
        (load_example("same_resource"), {"api_keys": "ask_api", "default": "denied"}, "ask_api needs"),
    ],
)
def test_settings_that_break_workspace_isolation_are_rejected(tmp_path, config, policy, cause):
    site = Site(tmp_path)
    site.write_config(config)
    site.write_policy(policy)
    with pytest.raises(ConfigError, match=cause):
        load_snapshot(site.config)
