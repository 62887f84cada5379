"""A real authorization server, npm's oidc-provider, issuing first JWTs and then opaque tokens."""

import asyncio
import sys

import pytest
from aiohttp import web
from joserfc import jwt
from joserfc.jwk import KeySet

from tests.interop.clients import SDKS
from tests.interop.issuers.oauth import USER_GRANTS, USER_SCOPES, Provider
from tests.interop.programs import INTEROP_DIRECTORY, require_program, run_program, start_server_process
from tests.ports import allocate_port

GET_ICP = [("get_icp", {})]
INTROSPECTION_CLIENT = {"client_id": "gateway", "client_secret": "gateway-secret"}


class OidcProvider(Provider):
    def __init__(self, session, url, token_format):
        super().__init__(session, url)
        self.token_format = token_format

    async def register_client(self):
        """Register anonymously. This provider allows any grant type."""
        return await super().register_client(grant_types=[*USER_GRANTS, "client_credentials"], scope=None)

    async def sign_in(self, client, user, resource):
        return await super().sign_in(client, user, ["openid", *USER_SCOPES], resource=resource)

    async def fetch_claims(self, token):
        """Verify the token as the API would: with the JWKS, or by introspection."""
        if self.token_format == "opaque":
            return await self.post_as_client(
                INTROSPECTION_CLIENT, await self.get_endpoint("introspection"), token=token
            )
        return jwt.decode(
            token, KeySet.import_key_set(await self.request_json("GET", f"{self.url}/jwks"))
        ).claims


@pytest.fixture(params=["jwt", "opaque"])
async def provider(request, session):
    port = allocate_port()
    async with start_server_process(
        port,
        require_program("node"),
        INTEROP_DIRECTORY / "issuers/oidc-provider.mjs",
        str(port),
        request.param,
    ):
        yield OidcProvider(session, f"http://127.0.0.1:{port}", request.param)


@pytest.fixture
async def gateway(provider, spawn_gateway, api):
    async def serve_icp(request):
        claims = await provider.fetch_claims(request.headers["Authorization"].removeprefix("Bearer "))
        return web.json_response({"data": api.workspaces[claims["workspace"]].icp})

    api.handler = serve_icp
    auth = {"issuer": provider.url, "claims": {"workspace": "workspace"}}
    if provider.token_format == "opaque":
        url = f"{provider.url}/token/introspection"
        auth["introspection"] = INTROSPECTION_CLIENT | {"url": url, "cache_seconds": 0}
    return await spawn_gateway({"auth": auth})


async def approve_client(gateway, client_id, token):
    """Run `clients approve`, and wait until `token` gets live data. This calls the API once."""
    # A randomly generated client id may start with a hyphen.
    arguments = ("clients", "approve", "--config", gateway.site.config, "--", client_id)
    result = await run_program(sys.executable, "-m", "gateway", *arguments)
    assert result.status == 0, result
    async with asyncio.timeout(20):
        while (await gateway.create_client_with_token(token).call_tool("get_icp"))["mode"] != "live":
            await asyncio.sleep(0.25)


@pytest.fixture
async def approved_client(provider, gateway, api):
    """The credentials of an approved client, and its user's tokens."""
    client = await provider.register_client()
    tokens = await provider.sign_in(client, "alder", gateway.url)
    await approve_client(gateway, client["client_id"], tokens["access_token"])
    api.requests.clear()
    return client, tokens


@pytest.mark.parametrize("sdk", SDKS, ids=str)
async def test_sdk_signs_in_from_the_url_and_gets_live_data_only_after_approval(
    sdk, provider, gateway, user, api
):
    first = await sdk.run_job(gateway.url, calls=GET_ICP, user=user.url)

    assert first.token.count(".") == {"jwt": 2, "opaque": 0}[provider.token_format]
    assert ([content["mode"] for content in first.contents], api.requests) == (["sample"], [])

    await approve_client(gateway, (await provider.fetch_claims(first.token))["client_id"], first.token)

    [content] = (await sdk.run_job(gateway.url, first.token, GET_ICP)).contents
    assert (content["mode"], content["data"]["id"]) == ("live", "icp_birch")


async def test_two_users_of_one_client_each_get_their_own_workspace(provider, gateway, approved_client):
    client, alder = approved_client
    birch = await provider.sign_in(client, "birch", gateway.url)

    results = [
        await gateway.create_client_with_token(user["access_token"]).call_tool("get_icp")
        for user in (alder, birch)
    ]

    assert [result["data"]["id"] for result in results] == ["icp_alder", "icp_birch"]


async def test_only_an_access_token_for_this_resource_is_accepted(provider, gateway, approved_client, api):
    client, tokens = approved_client
    foreign = await provider.sign_in(client, "alder", "https://other.example/mcp")
    others = {
        "id": tokens["id_token"],
        "refresh": tokens["refresh_token"],
        "foreign": foreign["access_token"],
    }

    statuses = {
        kind: (await gateway.create_client_with_token(token).send_tool_call("get_icp")).status
        for kind, token in others.items()
    }

    assert (statuses, api.requests) == ({"id": 401, "refresh": 401, "foreign": 401}, [])


async def test_a_machine_token_gets_samples_whether_its_client_is_anonymous_or_approved(
    provider, gateway, approved_client, api
):
    tokens = [
        await provider.fetch_machine_token(client, resource=gateway.url)
        for client in (await provider.register_client(), approved_client[0])
    ]

    modes = [(await gateway.create_client_with_token(token).call_tool("get_icp"))["mode"] for token in tokens]

    assert (modes, api.requests) == (["sample", "sample"], [])


@pytest.mark.parametrize("provider", ["opaque"], indirect=True)
async def test_revoked_opaque_token_is_refused(provider, gateway, approved_client, api):
    client, tokens = approved_client

    await provider.post_as_client(
        client, await provider.get_endpoint("revocation"), token=tokens["access_token"]
    )

    assert (
        (await gateway.create_client_with_token(tokens["access_token"]).send_tool_call("get_icp")).status,
        api.requests,
    ) == (401, [])
