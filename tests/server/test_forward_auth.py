"""The REST guard: the response of /forward-auth for each REST request."""

import json

import pytest
from multidict import CIMultiDict

from tests.harness import HttpResponse
from tests.helpers import avoid_day_rollover, build_request_head, read_metric, send_raw_request

SIGNALS_PATH = "/api/v1/signals"
POLICY = {
    "approval_url": "https://signalraven.example/apply?client={client_id}",
    "clients": [
        {"id": "approved", "state": "approved"},
        {"id": "approved", "state": "denied", "only_for": {"workspaces": ["ws_birch"]}},
        {"id": "denied", "state": "denied"},
        {"id": "scoped", "state": "approved", "scopes": ["read:signals"]},
        {"id": "hiding", "state": "approved", "hide": ["person.linkedinUrl"]},
        {"id": "expired", "state": "approved", "expires": "2020-01-01"},
        {"id": "slow", "state": "approved", "rate_limits": {"live": "2/day"}},
    ],
}


async def send_forward_auth(gateway, token=None, uri=SIGNALS_PATH, method="GET", headers=()):
    request_headers = CIMultiDict({"X-Forwarded-Method": method, "X-Forwarded-Uri": uri})
    request_headers.extend({"Authorization": f"Bearer {token}"} if token else {})
    request_headers.extend(headers)
    async with gateway.session.get(
        f"{gateway.site.origin}/forward-auth", headers=request_headers
    ) as response:
        return HttpResponse(response.status, response.headers, await response.read())


async def fetch_outcome(*args, **kwargs):
    response = await send_forward_auth(*args, **kwargs)
    return "ok" if response.status == 200 else f"{response.status} {response.json['error']}"


CALLERS = [
    ("approved", {}, "ok"),
    ("key", {"subject": "key"}, "ok"),
    ("approved", {"workspace": "ws_birch"}, "403 access_denied"),
    ("denied", {}, "403 access_denied"),
    ("unlisted", {}, "403 approval_required"),
    ("expired", {}, "403 approval_required"),
    ("approved", {"subject": "approved", "workspace": None}, "403 approval_required"),
    ("hiding", {}, "403 fields_hidden"),
    ("approved", {"exp": 1}, "401 invalid_token"),
]


async def test_each_caller_gets_the_same_decision_as_at_mcp(run_gateway, api):
    gateway = await run_gateway(policy=POLICY)
    for client, claims, expected in CALLERS:
        assert await fetch_outcome(gateway, gateway.mint_token(client, **claims)) == expected, (
            client,
            claims,
        )
    assert api.requests == []


async def test_a_refusal_has_the_apply_link_in_its_body_and_in_a_header(run_gateway):
    gateway = await run_gateway(policy=POLICY)
    response = await send_forward_auth(gateway, gateway.mint_token('café/"1"'))
    assert response.json["approval_url"] == "https://signalraven.example/apply?client=caf%C3%A9%2F%221%22"
    assert json.loads(response.headers["X-Refusal"]) == response.json
    assert "WWW-Authenticate" not in response.headers


@pytest.mark.parametrize(
    ("uri", "headers", "status"),
    [
        (SIGNALS_PATH, {}, 200),
        (f"{SIGNALS_PATH}?page_token=1&q=access+tokens", {"Cookie": "session=1"}, 200),
        (SIGNALS_PATH, {"Authorization": "Basic YTpi"}, 401),
        (SIGNALS_PATH, {"Authorization": "Bearer invalid"}, 401),
        (SIGNALS_PATH, [("Authorization", ""), ("Authorization", "Bearer invalid")], 400),
        *(
            (f"{SIGNALS_PATH}?{query}", {}, 401)
            for query in [
                "access_token=t",
                "a=1&ACCESS%5FTOKEN=t",
                "a=1;access.token=t",
                "access_token[]=t",
                "[access_token]=t",
                "+access+token=t",
            ]
        ),
        (SIGNALS_PATH, {"X-Forwarded-Uri": "/auth/login"}, 400),
    ],
)
async def test_only_a_request_with_no_credential_passes_unchecked(gateway, uri, headers, status):
    response = await send_forward_auth(gateway, uri=uri, headers=headers)
    assert response.status == status
    assert status != 401 or "resource_metadata=" in response.headers["WWW-Authenticate"]


async def test_a_token_in_the_query_is_refused_even_with_an_approved_bearer_token(gateway):
    assert (
        await send_forward_auth(gateway, gateway.mint_token("approved"), f"{SIGNALS_PATH}?access_token=other")
    ).status == 401


async def test_an_open_path_matches_only_in_canonical_form(run_gateway):
    gateway = await run_gateway({"rest": {"open_paths": ["/oauth/token", "/auth/*"]}})
    token = gateway.mint_token("denied")
    for uri in ["/oauth/token", "/oauth/token?x=1", "/auth/", "/auth/a/b.json"]:
        assert await fetch_outcome(gateway, token, uri) == "ok", uri
    guarded_uris = [
        "/oauth/token/x",
        "/oauth/tokens",
        "/auth",
        "/authx",
        "/AUTH/a",
        "/auth//a",
        "/auth/a\\..\\b",
    ]
    for uri in [
        *guarded_uris,
        *(
            f"/auth/{parent_segment}{SIGNALS_PATH}"
            for parent_segment in ("..", "%2e%2e", "..;", "a%2F..%2F..")
        ),
    ]:
        assert await fetch_outcome(gateway, token, uri) == "403 access_denied", uri
    assert (
        await fetch_outcome(gateway, token, "/auth/a", headers={"X-Original-URL": SIGNALS_PATH})
        == "403 access_denied"
    )


async def test_a_scope_restriction_allows_only_canonical_requests_of_allowed_tools(run_gateway):
    gateway = await run_gateway(policy=POLICY)
    token = gateway.mint_token("scoped")
    for uri in [SIGNALS_PATH, f"{SIGNALS_PATH}?limit=1&method=x", f"{SIGNALS_PATH}/sig_1"]:
        assert await fetch_outcome(gateway, token, uri) == "ok", uri
    traversals = ["..", "../icp", "..%2Ficp", "%2e%2e", "..;", "a/b", "a;b", "a\\b"]
    refused = [
        *({"uri": f"{SIGNALS_PATH}/{traversal}"} for traversal in traversals),
        {"uri": "/api/v1/icp"},
        {"uri": "/api/v1/export"},
        {"uri": f"{SIGNALS_PATH}?_method=DELETE"},
        {"method": "DELETE"},
        {"headers": {"X-HTTP-Method-Override": "DELETE"}},
        {"headers": {"X_Rewrite_Url": "/api/v1/icp"}},
    ]
    for request in refused:
        assert await fetch_outcome(gateway, token, **request) == "403 scope_withheld", request


async def test_a_scope_restriction_accounts_for_the_base_url_path(run_gateway, api):
    gateway = await run_gateway({"upstream": {"base_url": f"{api.url}/crm"}}, POLICY)
    token = gateway.mint_token("scoped")
    outcomes = [await fetch_outcome(gateway, token, uri) for uri in (f"/crm{SIGNALS_PATH}", SIGNALS_PATH)]
    assert outcomes == ["ok", "403 scope_withheld"]


@pytest.mark.parametrize(("client_id", "call_limit"), [("approved", 3), ("slow", 2)])
async def test_rest_requests_and_mcp_calls_share_one_rate_counter(run_gateway, api, client_id, call_limit):
    await avoid_day_rollover()
    gateway = await run_gateway(policy=POLICY | {"rate_limits": {"live": "3/day"}})
    await gateway.create_client(client_id).call_tool("get_icp")

    responses = [await send_forward_auth(gateway, gateway.mint_token(client_id)) for _ in range(call_limit)]

    assert [response.status for response in responses] == [200] * (call_limit - 1) + [429]
    assert int(responses[-1].headers["Retry-After"]) > 0
    await gateway.create_client(client_id).call_tool_expecting_error("get_icp")
    assert (gateway.read_audit_log()[-1]["outcome"], len(api.requests)) == ("rate_limited", 1)
    assert await fetch_outcome(gateway, gateway.mint_token(client_id, subject="another_user")) == "ok"


@pytest.mark.parametrize("api_keys", ["workspace_claim", "ask_api"])
async def test_an_api_key_is_limited_only_by_an_entrys_own_rate(run_gateway, api_keys):
    await avoid_day_rollover()
    gateway = await run_gateway(policy=POLICY | {"rate_limits": {"live": "1/day"}, "api_keys": api_keys})
    for client_id, last_outcome in (("key", "ok"), ("slow", "429 rate_limited")):
        token = gateway.mint_token(client_id, subject=client_id)
        assert [await fetch_outcome(gateway, token) for _ in range(3)] == ["ok", "ok", last_outcome]
    assert (await gateway.create_client("key", subject="key").call_tool("get_icp"))["mode"] == "live"


async def test_a_refused_request_does_not_count_toward_the_rate(run_gateway):
    await avoid_day_rollover()
    gateway = await run_gateway(policy=POLICY | {"rate_limits": {"live": "1/day"}})
    outcomes = [
        await fetch_outcome(gateway, gateway.mint_token("scoped"), uri)
        for uri in ("/export", SIGNALS_PATH, SIGNALS_PATH)
    ]
    assert outcomes == ["403 scope_withheld", "ok", "429 rate_limited"]


async def test_report_mode_counts_requests_and_allows_those_over_the_rate(run_gateway):
    await avoid_day_rollover()
    gateway = await run_gateway({"rest": {"mode": "report"}}, {"rate_limits": {"live": "2/day"}})
    await gateway.create_client("approved").call_tool("get_icp")
    assert [await fetch_outcome(gateway, gateway.mint_token("approved")) for _ in range(2)] == ["ok", "ok"]
    assert [line["outcome"] for line in gateway.read_log("rest_request")] == ["ok", "rate_limited"]


async def test_a_refusal_has_cors_headers_for_the_requests_origin(gateway):
    origin = "https://app.example"
    for token in (gateway.mint_token("approved", exp=1), gateway.mint_token("denied")):
        headers = (await send_forward_auth(gateway, token, headers={"Origin": origin})).headers
        assert (headers["Access-Control-Allow-Origin"], headers["Vary"]) == (origin, "Origin")
        assert headers["Access-Control-Allow-Credentials"] == "true"
        assert {"WWW-Authenticate", "Retry-After"} <= set(
            headers["Access-Control-Expose-Headers"].split(", ")
        )
    for client_id, headers in (("approved", {"Origin": origin}), ("denied", {}), ("denied", {"Origin": "é"})):
        response = await send_forward_auth(gateway, gateway.mint_token(client_id), headers=headers)
        assert "Access-Control-Allow-Origin" not in response.headers


async def test_ask_api_passes_a_machine_token_to_the_api(run_gateway):
    gateway = await run_gateway(policy={"api_keys": "ask_api"})
    assert await fetch_outcome(gateway, gateway.mint_token("key", subject="key", workspace=None)) == "ok"
    assert await fetch_outcome(gateway, gateway.mint_token("key")) == "403 approval_required"


@pytest.mark.parametrize(("mode", "status"), [("enforce", 403), ("report", 200)])
async def test_a_request_is_audited_counted_and_queued(run_gateway, mode, status):
    gateway = await run_gateway({"rest": {"mode": mode}, "admin": {}})
    labels = {"outcome": "approval_required", "enforced": str(mode == "enforce").lower()}
    initial_count = await read_metric(gateway, "gateway_rest_requests_total", **labels)
    assert (
        await send_forward_auth(gateway, gateway.mint_token("own-app"), f"{SIGNALS_PATH}?q=private")
    ).status == status
    (line,) = gateway.read_log("rest_request")
    expected = {"client_id": "own-app", "mode": "sample", "outcome": "approval_required", "method": "GET"}
    assert line.items() >= (expected | {"path": SIGNALS_PATH, "enforced": mode == "enforce"}).items()
    assert "private" not in str(gateway.read_log())
    assert await read_metric(gateway, "gateway_rest_requests_total", **labels) == initial_count + 1
    await gateway.gateway.services.recorder.flush()
    [summary] = await gateway.gateway.services.store.connectors.list_summaries()
    assert (summary.id, summary.calls) == ("client:own-app", {"rest" if mode == "report" else "refused": 1})


async def test_report_mode_passes_and_logs_an_invalid_token(run_gateway):
    gateway = await run_gateway({"rest": {"mode": "report"}})
    assert await fetch_outcome(gateway, "invalid") == "ok"
    (line,) = gateway.read_log("unverified_rest_request")
    assert (line["path"], line["enforced"]) == (SIGNALS_PATH, False)


async def test_an_issuer_outage_fails_closed(run_gateway, issuer):
    gateway = await run_gateway({"auth": {"introspection": {"url": "http://127.0.0.1:9/introspect"}}})
    assert await fetch_outcome(gateway, "opaque") == "503 issuer_unavailable"


async def test_a_burst_of_rest_requests_is_allowed_and_marked_and_does_not_limit_mcp(
    run_gateway, monkeypatch
):
    monkeypatch.setattr("gateway.server.access.MIN_REQUESTS_PER_MINUTE", 1)
    gateway = await run_gateway(policy={"rate_limits": {"live": "1/minute"}})
    assert {await fetch_outcome(gateway, gateway.mint_token("key", subject="key")) for _ in range(20)} == {
        "ok"
    }
    bursts = [line["burst"] for line in gateway.read_log("rest_request")]
    assert (len(bursts), bursts[0], True in bursts) == (20, False, True)
    assert (await gateway.create_client("key", subject="key").call_tool("get_icp"))["mode"] == "live"


async def test_headers_that_are_not_utf8_are_logged_as_text(gateway):
    forwarded = "X-Forwarded-Method: G\xffT\r\nX-Forwarded-Uri: /caf\xe9"
    for token, status in ((gateway.mint_token("approved"), 200), ("invalid", 401)):
        request = build_request_head(token, forwarded).replace(b"POST /mcp", b"GET /forward-auth")
        assert await send_raw_request(gateway, request) == status
    assert await send_raw_request(gateway, build_request_head("invalid", "Origin: \xff")) == 403
    assert [line.get("path") or line["origin"] for line in gateway.read_log()[-3:]] == ["/caf\\udce9"] * 2 + [
        "\\udcff"
    ]
