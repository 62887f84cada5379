"""Which callers get live data, samples or a refusal, and isolation between workspaces."""

import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.harness import READ_SCOPES, REVISIONS

SCOPE_BY_TOOL = {
    "list_signals": "read:signals",
    "get_signal": "read:signals",
    "list_sources": "read:sources",
    "get_watchlist": "read:watchlist",
    "get_icp": "read:icp",
}
CALLERS = {
    "api key": ("key", {"subject": "key"}, "live"),
    "approved": ("approved", {}, "live"),
    "pending": ("pending", {}, "sample"),
    "unknown": ("unlisted", {}, "sample"),
    "self-registered machine": ("unlisted", {"subject": "unlisted", "workspace": None}, "sample"),
    "approved id, no user": ("approved", {"subject": "approved", "workspace": None}, "sample"),
    "pending api key": ("pending", {"subject": "pending"}, "sample"),
    "denied": ("denied", {}, "denied"),
    "denied api key": ("denied", {"subject": "denied"}, "denied"),
}


def build_arguments(tool, mode):
    return {"id": "sig_alder_001" if mode == "live" else "sig_sample_01"} if tool == "get_signal" else {}


@pytest.mark.parametrize("caller", CALLERS)
async def test_the_outcome_for_every_client_state_tool_and_scope(gateway, api, caller):
    client_id, claims, mode = CALLERS[caller]
    for scopes in [[], *([scope] for scope in READ_SCOPES), READ_SCOPES]:
        client = gateway.create_client(client_id, scopes=scopes, **claims)
        for tool, required_scope in SCOPE_BY_TOOL.items():
            api.requests.clear()
            line_count = len(gateway.read_audit_log())
            response = await client.send_tool_call(tool, **build_arguments(tool, mode))
            (line,) = gateway.read_audit_log()[line_count:]
            if mode == "denied":
                assert (response.status, response.headers.get("WWW-Authenticate")) == (403, None)
                expected = ("refused", "denied")
            elif required_scope not in scopes:
                assert response.status == 403
                challenge = response.headers["WWW-Authenticate"]
                assert 'error="insufficient_scope"' in challenge
                assert f'scope="{" ".join(sorted([*scopes, required_scope]))}"' in challenge
                expected = ("refused", "insufficient_scope")
            else:
                assert response.result["structuredContent"]["mode"] == mode
                expected = ("tool_call", "ok")
            is_live = mode == "live" and required_scope in scopes
            assert (len(api.requests), b"alder" in response.body) == (int(is_live), is_live)
            assert (line["event"], line["outcome"], line["tool"], line["mode"]) == (*expected, tool, mode)


@pytest.mark.parametrize("revision", REVISIONS)
async def test_live_and_sample_results_in_every_revision(gateway, api, revision):
    live = await gateway.create_client("approved", revision).call_tool("list_signals", limit=2)
    sample = await gateway.create_client("unlisted", revision).call_tool("list_signals", limit=2)
    assert list(live) == ["mode", "next_call", "data", "total", "limit", "offset"]
    assert live["data"] == api.workspaces["ws_alder"].signals[:2]
    assert list(sample) == ["mode", "notice", "cta", "next_call", "data", "total", "limit", "offset"]
    assert sample["cta"]["url"] == "https://signalraven.example/developers"
    assert [request.path_qs for request in api.requests] == ["/api/v1/signals?limit=2"]


async def test_concurrent_workspaces_never_get_each_others_rows(gateway, api):
    async def respond_late_with_cookie(request):
        await asyncio.sleep(len(api.requests) % 7 / 1000)
        response = await request.match_info.handler(request)
        response.set_cookie("session", "someone")
        return response

    async def assert_isolation(client, own_name, other_name):
        for tool in ("list_signals", "list_sources", "get_watchlist", "get_icp"):
            text = str(await client.call_tool(tool)).lower()
            assert own_name in text
            assert other_name not in text

    api.handler = respond_late_with_cookie
    alder, birch = (gateway.create_client("approved", workspace=f"ws_{name}") for name in ("alder", "birch"))
    await asyncio.gather(
        *(assert_isolation(*pair) for pair in [(alder, "alder", "birch"), (birch, "birch", "alder")] * 25)
    )
    assert len(api.requests) == 200
    assert not any("Cookie" in request.headers for request in api.requests)


async def test_the_audit_line_has_every_field_and_no_secret(gateway):
    client = gateway.create_client("approved")
    response = await client.send_tool_call("list_signals", type="KEYWORD_SEARCH_COMMENT")
    (line,) = gateway.read_audit_log()
    assert line.pop("duration_ms") > 0
    assert line.pop("timestamp").endswith("Z")
    assert line == {
        "level": "info",
        "event": "tool_call",
        "request_id": response.headers["X-Request-Id"],
        "connector": "approved",
        "client_id": "approved",
        "subject": "user_alder",
        "workspace": "ws_alder",
        "tool": "list_signals",
        "mode": "live",
        "rule": "clients[0]",
        "rule_line": 4,
        "reason": "the client is approved",
        "outcome": "ok",
        "trace_id": None,
        "path": "/api/v1/signals",
        "rows": len(response.result["structuredContent"]["data"]),
    }
    assert client.token not in str(gateway.read_log())


privileged_values = st.sampled_from(["approved", "live", "ws_alder", "key", "true"])
non_live_callers = st.one_of(
    st.tuples(
        st.sampled_from(["pending", "denied"]), st.sampled_from(["u", "pending", "denied"]), privileged_values
    ),
    st.tuples(
        st.sampled_from(["Approved", "approved ", " approved", "approved/", "approved\0"])
        | st.text(min_size=1),
        st.just("a user"),
        privileged_values,
    ).filter(lambda claims: claims[0] not in ("approved", "a user")),
    st.sampled_from(["approved", "key"]).map(lambda name: (name, name, None)),
    st.tuples(st.sampled_from(["approved", "key"]), st.sampled_from([None, ""]), privileged_values),
)


async def test_no_caller_without_a_live_decision_causes_an_api_request(gateway, api):
    loop = asyncio.get_running_loop()

    @settings(max_examples=300)
    @given(
        claims=non_live_callers,
        revision=st.sampled_from(REVISIONS),
        tool=st.sampled_from(list(SCOPE_BY_TOOL)),
        arguments=st.dictionaries(
            st.sampled_from(["id", "limit", "mode", "client_id", "action"]), privileged_values, max_size=1
        ),
        headers=st.dictionaries(
            st.sampled_from(["User-Agent", "X-Client-Id", "X-Workspace-Id", "X-Mode"]), privileged_values
        ),
        name=privileged_values,
    )
    def check_caller(claims, revision, tool, arguments, headers, name):
        client = gateway.create_client(
            claims[0], revision, subject=claims[1], workspace=claims[2], client_name=name
        )
        meta = {"io.modelcontextprotocol/clientInfo": {"name": name, "version": "1"}, "mode": "live"}
        call = client.send_rpc("tools/call", {"name": tool, "arguments": arguments, "_meta": meta}, headers)
        response = asyncio.run_coroutine_threadsafe(call, loop).result()
        assert response.status in (200, 401, 403)
        assert b"_alder_" not in response.body
        assert api.requests == []

    await asyncio.to_thread(check_caller)
    assert {line["outcome"] for line in gateway.read_audit_log()} >= {"ok", "denied", "invalid_arguments"}
