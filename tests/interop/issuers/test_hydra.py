"""The shipped config and policy on a real Ory Hydra, with only the addresses changed."""

import asyncio

import pytest
from aiohttp import web

from gateway.config.load import load_snapshot
from tests.doctor.helpers import run_doctor
from tests.interop.clients import TYPESCRIPT_1, TYPESCRIPT_2, ClientError
from tests.interop.issuers.guides import parse_code_block
from tests.interop.issuers.hydra_deployment import (
    API_KEY_FIELDS,
    both_formats,
    register_and_sign_in,
    run_clients_command,
    wait_until_live,
)
from tests.interop.issuers.oauth import CLAUDE_URI, USER_SCOPES, OAuthError
from tests.interop.issuers.outcomes import get_call_outcome

pytestmark = pytest.mark.timeout(300)  # Some tests start a dozen processes, one after another.


async def test_stopped_database_is_an_outage_that_signs_nobody_out(deploy_hydra, api):
    hydra, gateway = await deploy_hydra()
    await run_clients_command(gateway, "approve", "--redirect-uri", CLAUDE_URI)
    token = await register_and_sign_in(hydra, "alder")

    await hydra.stop_database()
    registration = await gateway.create_client_with_token(None).send_http(
        body={"redirect_uris": [CLAUDE_URI]}, url=f"{gateway.url}/register"
    )
    assert (registration.status, await get_call_outcome(gateway, token), api.requests) == (503, 503, [])

    await hydra.start_database()
    await wait_until_live(gateway, token)
    assert await get_call_outcome(gateway, await register_and_sign_in(hydra, "birch")) == "icp_birch"


@both_formats
@pytest.mark.parametrize(("token_hook", "expected_outcome"), [(True, "icp_alder"), (False, "sample")])
async def test_api_key_is_live_only_if_the_token_hook_sets_its_workspace(
    deploy_hydra, token_format, token_hook, expected_outcome
):
    hydra, gateway = await deploy_hydra(token_format, token_hook=token_hook)
    key = await hydra.create_client(**API_KEY_FIELDS, metadata={"workspace_id": "ws_alder"})
    other_client = await hydra.create_client(**API_KEY_FIELDS, owner="ws_alder")

    assert await get_call_outcome(gateway, await hydra.fetch_machine_token(key)) == expected_outcome
    assert await get_call_outcome(gateway, await hydra.fetch_machine_token(other_client)) == "sample"
    # The hook leaves a user's workspace as the consent app set it.
    assert (await hydra.fetch_claims(await register_and_sign_in(hydra, "birch")))["ext"] == {
        "workspace_id": "ws_birch"
    }


@both_formats
async def test_a_deleted_api_key_is_refused_within_cache_seconds(deploy_hydra, token_format, api):
    hydra, gateway = await deploy_hydra(token_format, token_hook=True, cache_seconds=1)
    key = await hydra.create_client(**API_KEY_FIELDS, metadata={"workspace_id": "ws_alder"})
    token = await hydra.fetch_machine_token(key)
    # Simulate an API that checks only the JWT signature.
    api.set_response({"data": api.workspaces["ws_alder"].icp})
    assert await get_call_outcome(gateway, token) == "icp_alder"

    async with hydra.session.delete(f"{hydra.admin_url}/admin/clients/{key['client_id']}") as response:
        assert response.status == 204
    await asyncio.sleep(load_snapshot(gateway.site.config).config.auth.introspection.cache_seconds)

    assert (await get_call_outcome(gateway, token), len(api.requests)) == (401, 1)


async def test_ask_api_lets_the_api_validate_keys_without_a_token_hook(deploy_hydra, api):
    hydra, gateway = await deploy_hydra()
    key_token, other_token = [
        await hydra.fetch_machine_token(await hydra.create_client(**API_KEY_FIELDS)) for _ in range(2)
    ]

    async def accept_only_api_key(request):
        if request.headers["Authorization"] != f"Bearer {key_token}":
            raise web.HTTPForbidden
        return web.json_response({"data": api.workspaces["ws_alder"].icp, "_meta": {"mode": "live"}})

    api.handler = accept_only_api_key
    policy = gateway.site.policy
    policy.write_text(policy.read_text().replace("api_keys: workspace_claim", "api_keys: ask_api"))

    await wait_until_live(gateway, key_token)
    assert await get_call_outcome(gateway, other_token) == "sample"


@both_formats
async def test_id_tokens_refresh_tokens_and_tokens_for_another_api_are_refused(
    deploy_hydra, token_format, api
):
    hydra, gateway = await deploy_hydra(token_format)
    await run_clients_command(gateway, "approve", "--redirect-uri", CLAUDE_URI)
    scopes = ["openid", *USER_SCOPES]
    client = await hydra.register_client(scope=" ".join(scopes))
    tokens = await hydra.sign_in(client, "alder", scopes)
    hydra.audience = ["https://other.example"]
    foreign = await hydra.sign_in(client, "alder")

    refused = [tokens["id_token"], tokens["refresh_token"], foreign["access_token"]]
    assert ([await get_call_outcome(gateway, token) for token in refused], api.requests) == ([401] * 3, [])
    assert await get_call_outcome(gateway, tokens["access_token"]) == "icp_alder"


async def test_preregistered_claude_client_requires_the_documented_fields(deploy_hydra):
    hydra, gateway = await deploy_hydra()
    documented_fields = parse_code_block("hydra.md", "json") | {"redirect_uris": [CLAUDE_URI]}
    # Claude is reported to use this method.
    client_secret_post = {"token_endpoint_auth_method": "client_secret_post"}

    client = await hydra.create_client(**documented_fields)
    tokens = await hydra.refresh_tokens(client, await hydra.sign_in(client | client_secret_post, "alder"))
    await run_clients_command(gateway, "approve", client["client_id"])
    assert await get_call_outcome(gateway, tokens["access_token"]) == "icp_alder"

    del documented_fields["token_endpoint_auth_method"]
    with pytest.raises(OAuthError, match=r"invalid_client.*client_secret_post"):
        await hydra.sign_in(await hydra.create_client(**documented_fields) | client_secret_post, "alder")


async def test_doctor_passes_the_shipped_config_and_fails_ones_that_would_refuse_users(deploy_hydra):
    hydra, gateway = await deploy_hydra()
    shipped_config = gateway.site.config.read_text()

    async def get_failed_steps(old="", new=""):
        gateway.site.config.write_text(shipped_config.replace(old, new))
        return [step for step, status in (await run_doctor(gateway)).problems if status == "fail"]

    assert (await run_doctor(gateway)).get_statuses("register_url") == ["ok"]
    assert await get_failed_steps() == []
    assert await get_failed_steps("accept_empty_audience: true", "accept_empty_audience: false") == ["hydra"]
    assert "admin_api" in await get_failed_steps(
        "${GATEWAY_HYDRA_ADMIN_URL:-http://127.0.0.1:4445}", hydra.url
    )


@pytest.mark.parametrize("sdk", [TYPESCRIPT_1, TYPESCRIPT_2], ids=str)
async def test_typescript_sdks_require_a_state_parameter(deploy_hydra, sdk, user):
    _, gateway = await deploy_hydra()
    with pytest.raises(ClientError, match="invalid_state"):
        await sdk.run_job(gateway.url, user=user.url, state=False)
