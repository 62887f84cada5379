"""The WWW-Authenticate challenge for a missing token, an invalid token and insufficient scope."""

from urllib.request import parse_http_list, parse_keqv_list

from tests.auth.fake_issuer import NOW, RESOURCE
from tests.harness import READ_SCOPES

METADATA_URL = "https://api.example/.well-known/oauth-protected-resource/mcp"
SIGN_IN_PARAMETERS = {"resource_metadata": METADATA_URL, "scope": " ".join(READ_SCOPES)}


def parse_challenge(response):
    scheme, _, attributes = response.headers["WWW-Authenticate"].partition(" ")
    assert scheme == "Bearer"
    parameters = parse_keqv_list(parse_http_list(attributes))
    parameters.pop("error_description", None)
    return response.status, parameters


async def test_missing_token_challenge_lists_the_read_scopes_and_no_error(create_gateway_driver, issuer):
    client, token = (
        (await create_gateway_driver()).deployment.create_client_with_token(None),
        issuer.issue_jwt(),
    )
    responses = [await client.send_http(method, b"{not json") for method in ("POST", "GET", "DELETE")]
    non_bearer_headers = [
        {"Authorization": f"Basic {token}"},
        {"Authorization": token},
        {"Cookie": f"t={token}"},
    ]
    responses += [await client.send_rpc("tools/list", headers=headers) for headers in non_bearer_headers]
    responses.append(await client.send_http(url=f"{client.url}?access_token={token}"))
    assert [parse_challenge(response) for response in responses] == [(401, SIGN_IN_PARAMETERS)] * 7


async def test_invalid_token_is_challenged_on_every_method_and_not_echoed(create_gateway_driver, issuer):
    client = (await create_gateway_driver()).deployment.create_client_with_token(
        issuer.issue_jwt(exp=NOW - 1)
    )
    for method in ("initialize", "server/discover", "ping", "tools/list"):
        response = await client.send_rpc(method)
        assert parse_challenge(response) == (401, SIGN_IN_PARAMETERS | {"error": "invalid_token"})
        assert client.token not in f"{response.headers}{response.body}"


async def test_bearer_scheme_is_case_insensitive(create_gateway_driver, issuer):
    client = (await create_gateway_driver()).deployment.create_client_with_token(None)
    assert (
        await client.send_rpc("tools/list", headers={"Authorization": f"bEARER  {issuer.issue_jwt()}"})
    ).result["tools"]


async def test_two_valid_tokens_are_refused(create_gateway_driver, issuer, session):
    headers = [("Authorization", f"Bearer {issuer.issue_jwt()}")] * 2
    async with session.post((await create_gateway_driver()).deployment.url, headers=headers) as response:
        assert parse_challenge(response) == (400, SIGN_IN_PARAMETERS | {"error": "invalid_request"})


async def test_cached_token_requires_each_tools_scope(create_gateway_driver, issuer):
    driver, token = (
        await create_gateway_driver(),
        issuer.issue_jwt(scp=["read:icp", "offline_access", 'odd"scope']),
    )
    assert await driver.get_outcome(token) == "live"
    expected = {
        "error": "insufficient_scope",
        "resource_metadata": METADATA_URL,
        "scope": "read:icp read:signals",
    }
    assert parse_challenge(
        await driver.deployment.create_client_with_token(token).send_tool_call("list_signals")
    ) == (403, expected)


async def test_metadata_lists_the_issuer(create_gateway_driver, issuer, session):
    origin = (await create_gateway_driver()).deployment.site.origin
    async with session.get(METADATA_URL.replace("https://api.example", origin)) as response:
        metadata = await response.json()
    assert (metadata["resource"], metadata["authorization_servers"]) == (RESOURCE, [issuer.url])


async def test_challenges_and_metadata_use_advertised_scope_names(create_gateway_driver, issuer, session):
    advertised = {name: f"api://APP/{name}" for name in ("read:icp", "read:signals")}
    scopes = {"advertised": advertised, "first_sign_in": ["read:icp", "write:icp"], "offline_access": True}
    deployment = (await create_gateway_driver({"scopes": scopes})).deployment
    first_sign_in_scopes = ["api://APP/read:icp", "offline_access", "write:icp"]
    async with session.get(METADATA_URL.replace("https://api.example", deployment.site.origin)) as response:
        assert (await response.json())["scopes_supported"] == first_sign_in_scopes
    assert (
        parse_challenge(await deployment.create_client_with_token(None).send_rpc("tools/list"))[1][
            "scope"
        ].split()
        == first_sign_in_scopes
    )
    _, step_up = parse_challenge(
        await deployment.create_client_with_token(issuer.issue_jwt(scp=["read:icp"])).send_tool_call(
            "list_signals"
        )
    )
    assert step_up["scope"].split() == [*advertised.values(), "offline_access"]
