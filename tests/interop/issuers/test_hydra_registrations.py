"""Clients that register on a real Ory Hydra, and the approvals and denials that cover them."""

import json

import pytest

from gateway.auth.hydra_admin import HydraAdmin
from tests.doctor.helpers import run_doctor
from tests.harness import wait_until
from tests.interop.clients import SDKS
from tests.interop.issuers.guides import read_code_block
from tests.interop.issuers.hydra_deployment import (
    API_KEY_FIELDS,
    DEVICE_CODE,
    JWT_BEARER,
    OTHER_URI,
    both_formats,
    register_and_sign_in,
    replace_in_config,
    run_clients_command,
    run_command,
)
from tests.interop.issuers.oauth import CLAUDE_URI, USER_GRANTS, USER_SCOPES, OAuthError
from tests.interop.issuers.outcomes import get_call_outcome

GET_ICP = [("get_icp", {})]
pytestmark = pytest.mark.timeout(300)  # Some tests start a dozen processes, one after another.


@both_formats
async def test_one_approval_or_denial_covers_every_sdk_registration(deploy_hydra, token_format, user, api):
    hydra, gateway = await deploy_hydra(token_format)

    async def connect_all(**options):
        job = {"calls": GET_ICP, "user": user.url, "redirect_uri": CLAUDE_URI} | options
        return [await sdk.run_job(gateway.url, **job) for sdk in SDKS]

    before = await connect_all()
    assert {outcome.token.startswith("ory_at_") for outcome in before} == {token_format == "opaque"}
    assert ([outcome.contents[0]["mode"] for outcome in before], api.requests) == (["sample"] * 4, [])

    uris = ("--redirect-uri", CLAUDE_URI, "--redirect-uri", f"{CLAUDE_URI}/*")
    await run_clients_command(gateway, "approve", *uris, "--wildcard")
    after = await connect_all(refresh=True)
    tokens = [outcome.token for outcome in before + after]
    assert len({(await hydra.fetch_claims(token))["client_id"] for token in tokens}) == 8
    assert [await get_call_outcome(gateway, token) for token in tokens] == ["icp_birch"] * 8
    assert [outcome.contents[0]["mode"] for outcome in after] == ["live"] * 4
    assert ([outcome.token != outcome.first_token for outcome in after], user.sign_in_count) == (
        [True] * 4,
        8,
    )

    await run_clients_command(gateway, "deny", *uris)
    api.requests.clear()
    tokens.append(await register_and_sign_in(hydra, "alder"))  # Registering again does not help.
    assert ([await get_call_outcome(gateway, token) for token in tokens], api.requests) == ([403] * 9, [])


PUBLIC_CLIENT = {"token_endpoint_auth_method": "none", "scope": None, "response_types": ["code"]}
HOSTED_PRODUCT_IDS = ("claude", "chatgpt")


def build_product_metadata(port):
    """Return each product's registration, by its id in connectors.yaml, for a user who listens on `port`.

    The user signs in at the first redirect URI.
    """
    return {
        "claude": {
            "redirect_uris": ["https://claude.ai/api/mcp/auth_callback"],
            "grant_types": [*USER_GRANTS, JWT_BEARER],
        },
        "chatgpt": PUBLIC_CLIENT | {"redirect_uris": [f"https://chatgpt.com/connector/oauth/id{port}"]},
        "claude-code": PUBLIC_CLIENT | {"redirect_uris": [f"http://localhost:{port}/callback"]},
        "codex": PUBLIC_CLIENT | {"redirect_uris": [f"http://127.0.0.1:{port}/callback"]},
        "cursor": PUBLIC_CLIENT
        | {
            "redirect_uris": [
                "cursor://anysphere.cursor-mcp/oauth/callback",
                "https://www.cursor.com/agents/mcp/oauth/callback",
                f"http://localhost:{port}/callback",
            ]
        },
        "vscode": PUBLIC_CLIENT
        | {
            "redirect_uris": [
                f"http://127.0.0.1:{port}/",
                "http://127.0.0.1/",
                "https://insiders.vscode.dev/redirect",
                "https://vscode.dev/redirect",
            ],
            "grant_types": [*USER_GRANTS, DEVICE_CODE],
            "client_uri": "https://code.visualstudio.com",
            "application_type": "native",
        },
    }


async def test_each_product_is_one_known_connector_that_one_approval_covers(deploy_hydra, api):
    """No redirect URI is fetched: the simulated browser stops at the redirect that has the code."""
    hydra, gateway = await deploy_hydra()
    hydra.audience = [gateway.url]
    advertised_scopes = (await hydra.fetch_metadata())["scopes_supported"]

    async def connect_products(user, port):
        """Register, sign in and refresh. Every product takes the name Claude."""
        access_tokens = {}
        for product_id, metadata in build_product_metadata(port).items():
            client = await hydra.register_client(**metadata)
            record = await hydra.call_admin_api("GET", f"/clients/{client['client_id']}")
            assert record["grant_types"] == client["grant_types"] == USER_GRANTS
            tokens = await hydra.refresh_tokens(client, await hydra.sign_in(client, user, advertised_scopes))
            access_tokens[product_id] = tokens["access_token"]
        return access_tokens

    async def get_outcomes(tokens):
        return {product_id: await get_call_outcome(gateway, token) for product_id, token in tokens.items()}

    async def list_connector_ids():
        rows = json.loads(await run_command(gateway, "clients", "list", "--json"))
        return sorted(row["connector"] for row in rows if row["seen"])

    async def is_every_product_listed():
        return len(await list_connector_ids()) >= len(first_tokens)

    first_tokens = await connect_products("alder", 53682)
    expected_outcomes = dict.fromkeys(first_tokens, "sample")
    assert (await get_outcomes(first_tokens), api.requests) == (expected_outcomes, [])
    await wait_until(is_every_product_listed)
    assert await list_connector_ids() == sorted(f"known:{product_id}" for product_id in first_tokens)

    for product_id in first_tokens:
        options = [] if product_id in HOSTED_PRODUCT_IDS else ["--native"]
        await run_clients_command(gateway, "approve", product_id, *options)
        expected_outcomes[product_id] = "icp_alder"
        assert await get_outcomes(first_tokens) == expected_outcomes

    second_tokens = await connect_products("birch", 61014)
    assert await get_outcomes(second_tokens) == dict.fromkeys(first_tokens, "icp_birch")
    assert await list_connector_ids() == sorted(first_tokens)


@both_formats
async def test_approval_excludes_other_redirect_uris_and_unverified_clients(deploy_hydra, token_format, api):
    hydra, gateway = await deploy_hydra(token_format)
    await run_clients_command(gateway, "approve", "--redirect-uri", CLAUDE_URI)
    moved_client = await hydra.register_client(redirect_uris=[OTHER_URI])
    others = [
        await register_and_sign_in(hydra, "alder", redirect_uris=[OTHER_URI]),
        await register_and_sign_in(hydra, "alder", redirect_uris=[OTHER_URI, CLAUDE_URI]),
        (await hydra.sign_in(moved_client, "alder"))["access_token"],
    ]
    await hydra.patch_client(moved_client, "/redirect_uris", [CLAUDE_URI])

    assert ([await get_call_outcome(gateway, token) for token in others], api.requests) == (
        ["sample"] * 3,
        [],
    )
    alder, birch = [await register_and_sign_in(hydra, name) for name in ("alder", "birch")]
    assert [await get_call_outcome(gateway, token) for token in (alder, birch)] == ["icp_alder", "icp_birch"]


async def test_registrant_gets_no_machine_token_and_no_means_to_edit_its_client(deploy_hydra):
    hydra, _ = await deploy_hydra(token_hook=True)
    client = await hydra.register_client(**API_KEY_FIELDS, metadata={"workspace_id": "ws_alder"})

    assert not [name for name in client if name.startswith("registration_")]
    with pytest.raises(OAuthError, match="unauthorized_client"):
        await hydra.fetch_machine_token(client)
    async with hydra.session.post(f"{hydra.url}/oauth2/register", json=API_KEY_FIELDS) as response:
        assert response.status == 404


async def test_later_scope_and_an_admins_change_keep_a_client_approved(deploy_hydra):
    hydra, gateway = await deploy_hydra()
    await run_clients_command(gateway, "approve", "--redirect-uri", CLAUDE_URI)
    client, scopes = await hydra.register_client(), [*USER_SCOPES, "write:intelligence"]
    await hydra.patch_client(client, "/refresh_token_grant_access_token_lifespan", "2h")
    replace_in_config(gateway, "tools: tools.yaml", "tools: [tools.yaml, tools-intelligence.yaml]")
    with pytest.raises(OAuthError, match="invalid_scope"):
        await hydra.sign_in(client, "alder", scopes)
    assert (await run_doctor(gateway)).get_statuses("client_scopes") == ["warn"]

    await run_command(gateway, "registrations", "sync-scopes")

    tokens = await hydra.sign_in(client, "alder", scopes)
    assert "write:intelligence" in tokens["scope"].split()
    assert await get_call_outcome(gateway, tokens["access_token"]) == "icp_alder"
    assert (await run_doctor(gateway)).get_statuses("client_scopes") == []


async def test_documented_query_lists_only_old_registrations_without_a_sign_in(deploy_hydra):
    hydra, _ = await deploy_hydra()
    unused_client, used_client = [await hydra.register_client() for _ in range(2)]
    await hydra.sign_in(used_client, "alder")
    await hydra.create_client(**API_KEY_FIELDS)
    await hydra.database.run_query("UPDATE hydra_client SET created_at = created_at - interval '31 days'")
    await hydra.register_client()

    client_ids = await hydra.database.run_query(read_code_block("reference/issuers.md", "sql"))

    assert client_ids == [unused_client["client_id"]]


async def test_client_list_follows_hydras_pages(start_hydra, session, monkeypatch):
    hydra, _ = await start_hydra()
    monkeypatch.setattr("gateway.auth.hydra_admin.PAGE_SIZE", 2)
    created_ids = [(await hydra.create_client())["client_id"] for _ in range(5)]
    listed_ids = [client.client_id async for client in HydraAdmin(session, hydra.admin_url).iterate_clients()]
    assert sorted(listed_ids) == sorted(created_ids)


async def test_a_denial_applies_to_a_large_registration(deploy_hydra, api):
    hydra, gateway = await deploy_hydra()
    other_uris = [f"{CLAUDE_URI}/{index}" for index in range(300)]
    uri_lists = [
        [*other_uris[:50], OTHER_URI],
        [*other_uris, OTHER_URI],
        [CLAUDE_URI, f"{OTHER_URI}?{'q' * 4100}"],
    ]
    fields = {"scope": " ".join(USER_SCOPES), "token_endpoint_auth_method": "none"}
    clients = [await hydra.create_client(redirect_uris=uris, **fields) for uris in uri_lists]
    tokens = [(await hydra.sign_in(client, "alder"))["access_token"] for client in clients]
    assert [await get_call_outcome(gateway, token) for token in tokens] == ["sample"] * 3

    connector_ids = ",".join(f"client:{client['client_id']}" for client in clients)
    # The store does not record the URIs beyond the limit, so OTHER_URI counts as unseen.
    options = ("--include", connector_ids, "--unseen")
    await run_clients_command(gateway, "deny", "--redirect-uri", OTHER_URI, *options)

    assert ([await get_call_outcome(gateway, token) for token in tokens], api.requests) == ([403] * 3, [])
