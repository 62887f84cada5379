"""A real Keycloak with open registration: as docs/keycloak.md sets it up, and with its own defaults."""

import pytest
from aiohttp import web
from joserfc import jwt
from joserfc.jwk import KeySet

from tests.doctor.helpers import run_doctor
from tests.interop.clients import PYTHON_2, TYPESCRIPT_2
from tests.interop.issuers.guides import parse_code_block
from tests.interop.issuers.keycloak import Realm, build_mapper, run_keycloak
from tests.interop.issuers.oauth import CLAUDE_URI, USER_SCOPES, OAuthError
from tests.interop.issuers.outcomes import get_call_outcome

pytestmark = pytest.mark.timeout(300)  # The first test waits for Keycloak to start.

POLICY = {
    "api_keys": "workspace_claim",
    "clients": [{"id": "approved", "state": "approved"}, {"id": "retired", "state": "approved"}],
}
# Registration fields that would make a client match an approval or count as an API key.
IMPERSONATIONS = {
    "an approved id that Keycloak no longer has": {"clientId": "retired"},
    "an approved client, by a mapper": {
        "protocolMappers": [build_mapper("usermodel-property", user_attribute="lastName", claim_name="azp")]
    },
    "an API key, by a mapper": {
        "protocolMappers": [
            build_mapper("usermodel-property", user_attribute="username", claim_name="clientHost")
        ]
    },
}


@pytest.fixture(scope="module")
def keycloak_urls():
    with run_keycloak("guide") as guide, run_keycloak("stock") as stock:
        yield {"guide": guide, "stock": stock}


@pytest.fixture
def deploy_keycloak(keycloak_urls, session, run_gateway, api):
    """Return a factory that creates a realm, and a gateway with the guide's `auth` block."""

    async def deploy_keycloak(build="guide", *, mappers=False):
        realm = Realm(session, keycloak_urls[build])
        await realm.create()
        gateway = await run_gateway(
            {"auth": parse_code_block("keycloak.md", "yaml")["auth"] | {"issuer": realm.url}}, POLICY
        )
        await realm.add_scopes(gateway.url)
        await realm.open_registration(mappers=mappers)
        keys = KeySet.import_key_set(
            await realm.request_json("GET", f"{realm.url}/protocol/openid-connect/certs")
        )

        async def serve_icp(request):
            if request.path != "/api/v1/icp":
                raise web.HTTPUnauthorized
            claims = jwt.decode(request.headers["Authorization"].removeprefix("Bearer "), keys).claims
            return web.json_response({"data": api.workspaces[claims["workspace"]].icp})

        api.handler = serve_icp
        return realm, gateway

    return deploy_keycloak


async def get_impersonation_outcomes(realm, gateway):
    """Return the outcome of each impersonation after alder consents, or "refused" if registration fails."""
    # By default, a user can edit their own lastName.
    [alder] = await realm.call_admin_api("GET", "/users", params={"username": "alder"})
    await realm.call_admin_api("PUT", f"/users/{alder['id']}", json=alder | {"lastName": "approved"})
    outcomes = []
    for fields in IMPERSONATIONS.values():
        try:
            client = await realm.register_natively(redirectUris=[CLAUDE_URI], **fields)
        except OAuthError:
            outcomes.append("refused")
        else:
            outcomes.append(
                await get_call_outcome(gateway, (await realm.sign_in(client, "alder"))["access_token"])
            )
    return outcomes


async def test_official_clients_register_and_get_samples_and_an_approved_client_gets_live_data(
    deploy_keycloak, user, api
):
    realm, gateway = await deploy_keycloak()

    for sdk in (PYTHON_2, TYPESCRIPT_2):
        outcome = await sdk.run_job(gateway.url, calls=[("get_icp", {})], user=user.url, refresh=True)
        assert (outcome.contents[0]["mode"], outcome.token != outcome.first_token) == ("sample", True)
    assert (user.sign_in_count, api.requests) == (2, [])

    client = await realm.create_client("approved", redirectUris=[CLAUDE_URI])
    alder, birch = [
        await realm.sign_in(client, name, ["openid", *USER_SCOPES]) for name in ("alder", "birch")
    ]
    tokens = [alder["access_token"], birch["access_token"], alder["id_token"], alder["refresh_token"]]
    assert [await get_call_outcome(gateway, token) for token in tokens] == [
        "icp_alder",
        "icp_birch",
        401,
        401,
    ]


async def test_only_a_machine_with_a_workspace_claim_is_live(deploy_keycloak, api):
    realm, gateway = await deploy_keycloak()
    clients = [
        await realm.create_api_key("birch-key", "ws_birch"),
        await realm.create_client("approved", serviceAccountsEnabled=True),
        await realm.register_client(grant_types=["client_credentials"]),
    ]

    outcomes = [
        await get_call_outcome(gateway, await realm.fetch_machine_token(client)) for client in clients
    ]

    assert (outcomes, len(api.requests)) == (["icp_birch", "sample", "sample"], 1)


async def test_default_keycloak_allows_impersonation_even_without_mappers(deploy_keycloak):
    assert (
        await get_impersonation_outcomes(*await deploy_keycloak("stock", mappers=True)) == ["icp_alder"] * 3
    )
    realm, gateway = await deploy_keycloak("stock")
    assert await get_impersonation_outcomes(realm, gateway) == ["icp_alder", "refused", "refused"]
    assert (await realm.register_saml("chosen"))["clientId"] == "chosen"
    assert ("keycloak", "warn") in (await run_doctor(gateway)).problems


async def test_documented_setup_prevents_impersonation(deploy_keycloak, api):
    realm, gateway = await deploy_keycloak()
    assert await get_impersonation_outcomes(realm, gateway) == ["refused"] * 3
    with pytest.raises(OAuthError, match="provider not found"):
        await realm.register_saml("retired")

    # The standard endpoint stays open. It refuses a chosen id, now or later, and any mapper.
    with pytest.raises(OAuthError, match="invalid_client_metadata"):
        await realm.register_client(client_id="retired")
    with pytest.raises(OAuthError, match="protocolMappers"):
        await realm.register_client(**IMPERSONATIONS["an API key, by a mapper"])
    client = await realm.register_client()
    client |= await realm.edit_client(client, client_name="Renamed")
    with pytest.raises(OAuthError):
        await realm.edit_client(client, client_id="retired")
    token = (await realm.sign_in(client, "alder"))["access_token"]
    assert (await get_call_outcome(gateway, token), api.requests) == ("sample", [])
    assert "keycloak" not in dict((await run_doctor(gateway)).problems)
