"""The mock API matches SignalRaven's behaviour, and isolates workspaces without the gateway."""

import pytest
from joserfc.jwk import RSAKey

from gateway.demo.api import MockApi
from gateway.demo.clients import SCOPES
from gateway.demo.issuer import Issuer

KEY, OTHER_KEY = (RSAKey.generate_key(2048, auto_kid=True) for _ in range(2))


@pytest.fixture
async def issuer(aiohttp_server):
    issuer = Issuer(key=KEY)
    issuer.url = str((await aiohttp_server(issuer.app)).make_url(""))
    return issuer


@pytest.fixture
async def call_api(issuer, aiohttp_client):
    http = await aiohttp_client(MockApi(issuer.url).app)

    async def call_api(path, *, workspace="ws_alder", scopes=SCOPES, authorization=None, **claims):
        if authorization is None:
            authorization = f"Bearer {issuer.mint_token('connector', 'user', workspace, scopes, **claims)}"
        response = await http.get(f"/api/v1{path}", headers={"Authorization": authorization})
        return response.status, await response.json()

    return call_api


@pytest.mark.parametrize(
    ("path", "scope"),
    [
        ("/signals", "read:signals"),
        ("/signals/sig_alder_001", "read:signals"),
        ("/sources", "read:sources"),
        ("/watchlist", "read:watchlist"),
        ("/icp", "read:icp"),
    ],
)
async def test_each_operation_requires_its_scope_and_returns_live_data(call_api, path, scope):
    status, body = await call_api(path, scopes=[scope])
    assert (status, body["_meta"]) == (200, {"mode": "live"})
    assert body["data"]
    status, body = await call_api(path, scopes=set(SCOPES) - {scope})
    assert (status, body["error"]) == (403, "Forbidden")


@pytest.mark.parametrize(
    ("token_options", "expected"),
    [
        ({"authorization": ""}, (401, "Unauthorized")),
        ({"authorization": "Bearer a.b.c"}, (401, "Unauthorized")),
        ({"lifetime": -60}, (401, "Unauthorized")),
        ({"iss": "https://other.example"}, (401, "Unauthorized")),
        ({"scp": None}, (401, "Unauthorized")),
        ({"workspace": None}, (403, "Forbidden")),
        ({"workspace": "ws_other"}, (403, "Forbidden")),
    ],
)
async def test_token_must_be_valid_and_have_a_known_workspace(call_api, token_options, expected):
    status, body = await call_api("/icp", **token_options)
    assert (status, body["error"]) == expected


async def test_signing_key_is_accepted_only_after_the_issuer_publishes_it(call_api, issuer):
    authorization = "Bearer " + Issuer(key=OTHER_KEY).mint_token(
        "connector", "user", "ws_alder", SCOPES, iss=issuer.url
    )
    assert (await call_api("/icp", authorization=authorization))[0] == 401
    issuer.key = OTHER_KEY
    assert (await call_api("/icp", authorization=authorization))[0] == 200


@pytest.mark.parametrize("path", ["/signals?limit=100", "/sources", "/watchlist"])
@pytest.mark.parametrize(("own_name", "other_name"), [("alder", "birch"), ("birch", "alder")])
async def test_every_row_belongs_to_the_token_workspace(call_api, path, own_name, other_name):
    _, body = await call_api(path, workspace=f"ws_{own_name}")
    assert {row["id"].split("_")[1] for row in body["data"]} == {own_name}
    assert other_name not in str(body).lower()


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/signals/sig_birch_001", (404, "NotFound")),
        ("/signals?limit=101", (400, "BadRequest")),
        ("/signals?minStrength=warm", (400, "BadRequest")),
        ("/watchlist?offset=-1", (400, "BadRequest")),
        ("/sources?period=90", (400, "BadRequest")),
    ],
)
async def test_other_workspace_id_or_invalid_argument_returns_an_error_body(call_api, path, expected):
    status, body = await call_api(path)
    assert (status, body["error"]) == expected


async def test_signals_are_sorted_newest_first_filtered_and_paginated(call_api):
    rows = [
        row
        for offset in (0, 100)
        for row in (await call_api(f"/signals?limit=100&offset={offset}"))[1]["data"]
    ]
    assert len({row["id"] for row in rows}) == 128
    assert rows == sorted(rows, key=lambda row: row["createdAt"], reverse=True)

    matching_rows = [row for row in rows if row["strength"] >= 7 and row["type"] == "COMPANY_PAGE_REACTION"]
    _, page = await call_api("/signals?minStrength=7&type=COMPANY_PAGE_REACTION&limit=3&offset=2")
    assert page == {
        "data": matching_rows[2:5],
        "total": len(matching_rows),
        "limit": 3,
        "offset": 2,
        "_meta": {"mode": "live"},
    }
    assert len(page["data"]) == 3


async def test_source_counts_increase_with_the_period(call_api):
    bodies = [(await call_api(f"/sources?period={period}"))[1] for period in ("7", "30", "all")]
    week, month, all_time = (sum(source["signalCount"] for source in body["data"]) for body in bodies)
    assert 0 < week < month < all_time == (await call_api("/signals"))[1]["total"]
