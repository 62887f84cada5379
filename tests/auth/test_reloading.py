"""Which cached tokens and keys remain valid after a reload."""

import pytest

from tests.auth.fake_issuer import RESOURCE, FakeIssuer, create_handler


async def reload_settings(driver, auth=None, policy=None):
    if auth is not None:
        driver.deployment.site.write_config({"public_url": RESOURCE, "auth": auth})
    if policy is not None:
        driver.deployment.site.write_policy(policy)
    await driver.deployment.reload_files()


@pytest.mark.parametrize(
    ("auth", "outcome"),
    [
        ({"audiences": ["https://other.example"]}, "wrong_audience"),
        ({"claims": {"client_id": "ext.workspace_id"}}, "sample"),
        ({"access_token": {"claim": "kind", "present": True}}, "not_access_token"),
    ],
)
async def test_new_settings_apply_to_a_cached_token(create_gateway_driver, issuer, auth, outcome):
    driver, token = await create_gateway_driver(), issuer.issue_jwt()
    assert await driver.get_outcome(token) == "live"
    await reload_settings(driver, auth)
    assert await driver.get_outcome(token) == outcome


async def test_new_entry_matches_claims_that_the_cached_caller_lacked(create_gateway_driver, issuer):
    driver, token = await create_gateway_driver(), issuer.issue_jwt(ext={"connector": "acme"})
    assert await driver.get_outcome(token) == "live"
    await reload_settings(
        driver, policy={"clients": [{"claims": {"ext.connector": "acme"}, "state": "denied"}]}
    )
    assert await driver.get_outcome(token) == "denied"


async def test_denial_applies_to_a_cached_token_during_an_outage(create_gateway_driver, issuer):
    driver, token = (
        await create_gateway_driver({"introspection": {"url": f"{issuer.url}/introspect"}}),
        issuer.issue_opaque_token(),
    )
    assert await driver.get_outcome(token) == "live"
    issuer.handlers["*"] = create_handler(status=503)
    await reload_settings(driver, policy={"clients": [{"id": "approved", "state": "denied"}]})
    assert await driver.get_outcome(token) == "denied"


async def test_cached_keys_survive_a_reload_during_an_outage(create_gateway_driver, issuer):
    driver = await create_gateway_driver()
    issuer.handlers["*"] = create_handler(status=503)
    await reload_settings(driver, {"accept_empty_audience": True})
    assert await driver.get_outcome(issuer.issue_jwt(aud=[])) == "live"


async def test_changing_the_issuer_invalidates_its_tokens_and_keys(
    create_gateway_driver, issuer, aiohttp_server
):
    new_issuer = FakeIssuer()
    new_issuer.url = f"http://127.0.0.1:{(await aiohttp_server(new_issuer.app)).port}"
    driver = await create_gateway_driver({"introspection": {"url": f"{issuer.url}/introspect"}})
    old_tokens = [issuer.issue_jwt(), issuer.issue_opaque_token()]
    assert await driver.get_concurrent_outcomes(old_tokens) == ["live", "live"]
    await reload_settings(
        driver, {"issuer": new_issuer.url, "introspection": {"url": f"{new_issuer.url}/introspect"}}
    )
    tokens = [*old_tokens, issuer.issue_jwt(iss=new_issuer.url), new_issuer.issue_jwt()]
    assert await driver.get_concurrent_outcomes(tokens) == [
        "bad_signature",
        "inactive",
        "bad_signature",
        "live",
    ]
