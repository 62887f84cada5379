"""POST /mcp/register, with the demo issuer as Hydra's admin API."""

import asyncio
import json
import time
from types import SimpleNamespace

import pytest
from aiohttp import web

from gateway.portal import registration
from tests.commands import run_cli
from tests.doctor.helpers import create_json_handler
from tests.harness import READ_SCOPES, wait_until

CLAUDE_URI = "https://claude.ai/api/mcp/auth_callback"
VALID_METADATA = {"redirect_uris": [CLAUDE_URI]}
CLIENTS_PATH = "/admin/clients"


@pytest.fixture
def settings(issuer):
    return {"auth": {"registrations": {"type": "hydra", "url": issuer.url, "open": True}}}


@pytest.fixture
async def gateway(run_gateway, settings):
    return await run_gateway(settings, {"clients": [{"redirect_uris": [CLAUDE_URI], "state": "approved"}]})


@pytest.fixture
def created_clients(issuer):
    """The bodies that the admin API received. It responds as Hydra does, with a registration access token."""
    bodies = []

    async def create_client(request):
        bodies.append(await request.json())
        secrets = {"client_secret": "s3cret", "registration_access_token": "ory_at_1"}
        record = {"client_id": "new", "client_uri": "", "contacts": None} | secrets | bodies[-1]
        return web.json_response(record, status=201)

    issuer.handlers[CLIENTS_PATH] = create_client
    return bodies


async def register_client(gateway, body=VALID_METADATA, method="POST", source=None, **headers):
    headers["X-Forwarded-For"] = source
    client = gateway.create_client_with_token(None)
    return await client.send_http(method, body, headers, f"{gateway.url}/register")


async def test_approval_of_its_redirect_uri_covers_a_registered_client(gateway):
    other_metadata = {"redirect_uris": ["https://lookalike.example/cb"], "client_name": "Claude"}
    client_ids = [
        (await register_client(gateway, body)).json["client_id"] for body in (VALID_METADATA, other_metadata)
    ]
    modes = [
        (await gateway.create_client(client_id).call_tool("get_icp"))["mode"] for client_id in client_ids
    ]
    assert modes == ["live", "sample"]
    assert [line["client_id"] for line in gateway.read_log("client_registered")] == client_ids


async def test_only_allowlisted_fields_reach_hydra_and_the_response(gateway, created_clients):
    allowed = VALID_METADATA | {
        "client_name": "Café 🚚",
        "contacts": ["dev@acme.example"],
        "client_uri": "https://acme.example/",
        "token_endpoint_auth_method": "client_secret_post",
    }
    url = "https://acme.example/fetched"
    ignored = {
        "grant_types": ["client_credentials", "urn:ietf:params:oauth:grant-type:jwt-bearer", "implicit"],
        "response_types": ["token"],
        "scope": "admin",
        "client_id": "approved",
        "client_secret": "chosen-secret",
        "audience": ["https://other.example"],
        "owner": "ws_alder",
        "metadata": {"workspace_id": "ws_alder"},
        "skip_consent": True,
        "access_token_strategy": "jwt",
        "authorization_code_grant_access_token_lifespan": "9999h",
        "logo_uri": "",
        "tos_uri": None,
        **dict.fromkeys(("jwks_uri", "sector_identifier_uri", "backchannel_logout_uri"), url),
        **{name: [url] for name in ("request_uris", "post_logout_redirect_uris", "allowed_cors_origins")},
    }

    response = await register_client(gateway, allowed | ignored)

    registered = allowed | {
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "scope": " ".join(["offline", "offline_access", "openid", *READ_SCOPES]),
    }
    admin_fields = {"audience": [gateway.url], "metadata": {"verified_redirect_uris": [CLAUDE_URI]}}
    assert created_clients == [registered | admin_fields]
    assert (response.status, response.headers["Cache-Control"]) == (201, "no-store")
    assert response.json == registered | {
        "client_id": "new",
        "client_id_issued_at": pytest.approx(time.time(), abs=120),
        "client_secret": "s3cret",
        "client_secret_expires_at": 0,
    }
    assert "s3cret" not in str(gateway.read_log())


@pytest.mark.parametrize(("method", "has_secret"), [("none", False), (None, True)])
async def test_only_a_confidential_client_gets_a_secret(gateway, method, has_secret):
    client = (await register_client(gateway, VALID_METADATA | {"token_endpoint_auth_method": method})).json
    assert client["token_endpoint_auth_method"] == (method or "client_secret_basic")
    assert ("client_secret" in client, "client_secret_expires_at" in client) == (has_secret, has_secret)


async def test_scopes_follow_the_reloaded_catalog_under_their_advertised_names(gateway, settings):
    settings["auth"]["scopes"] = {"advertised": {"read:icp": "api://icp"}}
    gateway.site.write_config(settings | {"tools": ["tools.yaml", "tools-intelligence.yaml"]})
    await gateway.reload_files()
    scopes = set((await register_client(gateway)).json["scope"].split())
    assert scopes & {"write:intelligence", "api://icp", "read:icp"} == {"write:intelligence", "api://icp"}


ACCEPTED_URIS = [
    "https://app.example",
    "https://app.example:8443/a.b/..c/@me?next=/../x&url=vscode%3A%2F",
    "https://App.example/(a)/b;c=d/e:f/'g'/$h&i+!~",
    "https://app.example/".ljust(2048, "a"),
    "https://xn--caf-dma.example/cb",
    "http://localhost:8787/callback",
    "http://127.0.0.1/",
    "http://[::1]:1/cb",
    "http://localhost:8787?app=1",
    "https://localhost:5001/cb",
    "cursor://anysphere.cursor-mcp/oauth/callback",
    "com.example.app:/oauth",
]
REFUSED_URIS = [
    *("", "/cb", "//app.example/cb", "https:app.example", "https:///cb", "https://["),
    *("https://app.example/*", "https://*.example/cb", "https://app.example/cb#", "https://app.example/#x"),
    *("https://claude.ai@app.example/", "https://claude.ai\\@app.example/", "https://claude%2eai/"),
    *("https://app.example:0/", "https://app.example:65536/", "https://app.example:/", "https://a..example/"),
    *("https://app.example/a/../b", "https://app.example/.", "https://app.example/%2E%2e/b"),
    *("https://app.example/..%2Fb", "https://app.example/..;/b", "https://app.example/a%5C..%5Cb"),
    *(" https://app.example/", "https://app.example/a b", "https://app.example/\n", "https://app.example/\0"),
    *("https://café.example/", "https://app.example/%zz", 'https://app.example/"'),
    *("http://app.example/", "HTTP://app.example/", "http://localhost.app.example/", "http://192.0.2.1/"),
    *("javascript://localhost/%0Aalert(1)", "JavaScript://a/b", "java\tscript://a/b", "data:text/html,x"),
    *("data://a/b", "file:///etc/passwd", "file://host/share", "blob://a/b", "ws://app.example/"),
    *("intent://a/b", "https://app.example/%41", "https://app.example/a,b", "https://app.example/?a=b,c"),
    *("https://10.0.0.1/cb", "https://nas/cb", "https://app.internal/cb", "http://127.0.0.2/cb"),
    *("HTTPS://app.example/", "urn:ietf:wg:oauth:2.0:oob", "https://app.example/".ljust(2049, "a")),
]


async def test_unsafe_redirect_uris_are_refused(gateway, created_clients):
    errors = {
        uri: (await register_client(gateway, {"redirect_uris": [CLAUDE_URI, uri]})).json.get("error")
        for uri in (*ACCEPTED_URIS, *REFUSED_URIS)
    }
    assert errors == dict.fromkeys(ACCEPTED_URIS) | dict.fromkeys(REFUSED_URIS, "invalid_redirect_uri")
    assert [client["redirect_uris"][1] for client in created_clients] == ACCEPTED_URIS


async def test_every_accepted_redirect_uri_can_be_approved(gateway):
    async def register_and_call(uri):
        client_id = (await register_client(gateway, {"redirect_uris": [uri]})).json["client_id"]
        return (await gateway.create_client(client_id).call_tool("get_icp"))["mode"]

    async def run_clients_command(*arguments):
        result = await asyncio.to_thread(run_cli, gateway.site, "clients", *arguments)
        assert result.exit_code == 0, result.output
        return result.stdout

    async def list_pending_ids():
        rows = json.loads(await run_clients_command("list", "--json"))
        return [row["connector"] for row in rows if row["state"] == "pending"]

    async def is_every_uri_listed():
        return len(await list_pending_ids()) == len(ACCEPTED_URIS)

    assert {await register_and_call(uri) for uri in ACCEPTED_URIS} == {"sample"}
    await wait_until(is_every_uri_listed)

    # Sorted, because an approval of Cursor would also cover Claude Code.
    for connector_id in sorted(await list_pending_ids()):
        await run_clients_command("approve", connector_id, "--native")

    modes = {uri: await register_and_call(uri) for uri in ACCEPTED_URIS}
    assert modes == dict.fromkeys(ACCEPTED_URIS, "live")


async def test_invalid_or_oversized_metadata_is_refused(gateway, created_clients):
    uri_error, metadata_error = "invalid_redirect_uri", "invalid_client_metadata"
    table = [
        ({"redirect_uris": [CLAUDE_URI] * 50}, None),
        ({"redirect_uris": [CLAUDE_URI] * 51}, uri_error),
        ({"redirect_uris": [CLAUDE_URI.ljust(2048, "a")] * 2}, None),
        ({"redirect_uris": [CLAUDE_URI.ljust(2048, "a")] * 2 + [CLAUDE_URI]}, uri_error),
        ({"redirect_uris": None, "grant_types": ["client_credentials"]}, uri_error),
        ({"redirect_uris": CLAUDE_URI}, uri_error),
        ({"redirect_uris": [1]}, uri_error),
        ({"client_name": "a" * 256}, None),
        ({"client_name": "a" * 257}, metadata_error),
        ({"client_name": "a\0b"}, metadata_error),
        ({"client_name": 0}, metadata_error),
        ({"contacts": ["a"] * 10}, None),
        ({"contacts": ["a"] * 11}, metadata_error),
        ({"contacts": ["a\0"]}, metadata_error),
        ({"logo_uri": "javascript://a/b"}, metadata_error),
        ({"tos_uri": CLAUDE_URI.ljust(1025, "a")}, metadata_error),
        ({"token_endpoint_auth_method": "private_key_jwt"}, metadata_error),
        ({"unknown": "a" * 16_000}, None),
        ({"unknown": "a" * 16_384}, "body_too_large"),
    ]
    errors = [
        (await register_client(gateway, VALID_METADATA | fields)).json.get("error") for fields, _ in table
    ]
    assert errors == [expected for _, expected in table]
    for body in (b"", b"[]", b"\xff", b"[" * 10_000):
        response = await register_client(gateway, body)
        assert (response.status, response.json["error"]) == (400, metadata_error)
    assert len(created_clients) == errors.count(None)


async def test_any_origin_can_register_and_read_a_refusal(gateway):
    origin = {"Origin": "https://app.example"}
    responses = [
        await register_client(gateway, None, "OPTIONS", **origin),
        await register_client(gateway, **origin),
        await register_client(gateway, {}, **origin),
        await register_client(gateway, None, "GET", **origin),
        await register_client(gateway, **origin, **{"Content-Type": "text/plain"}),
    ]
    assert [response.status for response in responses] == [204, 201, 400, 405, 415]
    assert {response.headers["Access-Control-Allow-Origin"] for response in responses} == {"*"}


async def test_endpoint_exists_only_while_registration_is_open(gateway, settings, created_clients):
    del settings["auth"]["registrations"]["open"]
    gateway.site.write_config(settings)
    await gateway.reload_files()
    assert ((await register_client(gateway)).status, created_clients) == (404, [])


@pytest.mark.parametrize(
    ("status", "body", "expected"),
    [
        (500, {}, (503, "issuer_unavailable", "5")),
        (404, {}, (503, "issuer_unavailable", "5")),
        (201, {"id": "not Hydra"}, (503, "issuer_unavailable", "5")),
        (400, {"error": "invalid_redirect_uri"}, (400, "invalid_redirect_uri", None)),
        (400, {}, (503, "issuer_unavailable", "5")),
    ],
)
async def test_admin_api_failure_is_an_outage_unless_it_rejects_the_client(
    gateway, issuer, status, body, expected
):
    issuer.handlers[CLIENTS_PATH] = create_json_handler(body, status)
    response = await register_client(gateway)
    assert (response.status, response.json["error"], response.headers.get("Retry-After")) == expected
    assert issuer.url.encode() not in response.body


async def test_rate_limit_applies_to_one_source_address(gateway, created_clients, monkeypatch):
    monkeypatch.setattr(registration, "time", SimpleNamespace(time=lambda: 1_800_000_015))
    statuses = {(await register_client(gateway, source="192.0.2.1")).status for _ in range(300)}
    # The address that the client itself puts in the header is ignored.
    refusal = await register_client(gateway, source="192.0.2.9, 192.0.2.1")
    assert (statuses, refusal.status, refusal.headers["Retry-After"]) == ({201}, 429, "45")
    assert ((await register_client(gateway, source="192.0.2.2")).status, len(created_clients)) == (201, 301)


async def test_concurrent_requests_from_one_source_address_are_queued(gateway):
    responses = await asyncio.gather(*(register_client(gateway, source="192.0.2.1") for _ in range(40)))
    assert len({response.json["client_id"] for response in responses}) == 40


async def test_burst_from_one_source_address_does_not_delay_another(gateway, issuer, monkeypatch):
    release = asyncio.Event()

    async def create_client(request):
        if (await request.json()).get("client_name") == "burst":
            await release.wait()
        return web.json_response({"client_id": "new"}, status=201)

    issuer.handlers[CLIENTS_PATH] = create_client
    body = VALID_METADATA | {"client_name": "burst"}
    burst = asyncio.gather(*(register_client(gateway, body, source="192.0.2.1") for _ in range(40)))
    await wait_until(lambda: issuer.requests.count(CLIENTS_PATH) >= 2)

    assert (await register_client(gateway, source="192.0.2.2")).status == 201
    monkeypatch.setattr(registration, "QUEUE_TIMEOUT_SECONDS", 0)
    assert (await register_client(gateway, body, source="192.0.2.1")).status == 503
    assert issuer.requests.count(CLIENTS_PATH) == 3
    release.set()
    assert 201 in {response.status for response in await burst}
