import subprocess
import sys

import pytest

from gateway.admin.api.routes import ROUTES
from gateway.common.errors import ConfigError
from gateway.config.load import load_snapshot
from gateway.state.store import StateError
from tests.admin.api.helpers import API_TOKENS, TOKENS, AdminClient
from tests.browser import ADMIN_CONFIG, ADMIN_TOKEN
from tests.harness import wait_until


async def test_each_route_needs_a_token_with_its_role(gateway, viewer, support):
    policy = gateway.site.policy.read_bytes()
    for route in ROUTES:
        path = route.path.format(workspace="ws_alder", connector="denied")
        assert await AdminClient(gateway, None).get_error(route.method, path) == (401, "missing_token")
        assert await AdminClient(gateway, ADMIN_TOKEN).get_error(route.method, path) == (401, "invalid_token")
        assert (await viewer.send(route.method, path)).status == (200 if route.method == "GET" else 403)
        assert (await support.send(route.method, path)).status == (403 if route.method == "POST" else 200)
    assert gateway.site.policy.read_bytes() == policy


async def test_a_browser_gets_no_access_by_cookie_or_cors(gateway, viewer, open_browser):
    console = await open_browser(gateway)
    assert (await console.get("api/v1/connectors")).status == 401
    headers = {"Origin": "https://page.example", "Access-Control-Request-Method": "GET"}
    for method in ("GET", "OPTIONS"):
        response = await viewer.send(method, "/connectors", headers=headers)
        assert not [name for name in response.headers if name.startswith(("Access-Control", "Set-Cookie"))]


async def test_wrong_tokens_lock_out_no_other_caller_at_the_same_address(gateway, viewer):
    for index in range(30):
        assert (await AdminClient(gateway, f"wrong-{index}").send("GET", "/connectors")).status == 401
    assert (await viewer.send("GET", "/connectors")).status == 200


async def test_a_token_file_is_rotated_without_a_restart(run_gateway, tmp_path):
    (path := tmp_path / "token").write_text("1" * 32 + "\n")
    gateway = await run_gateway({"admin": {"api_tokens": [API_TOKENS[0] | {"token": f"${{file:{path}}}"}]}})
    first, second = (
        AdminClient(gateway, "1" * 32),
        AdminClient(gateway, "2" * 40),
    )
    assert (await first.send("GET", "/history")).status == 200
    path.write_text(second.token)

    async def is_accepted():
        return (await second.send("GET", "/history")).status == 200

    await wait_until(is_accepted)
    assert (await first.send("GET", "/history")).status == 401


@pytest.mark.parametrize(
    "override",
    [
        {"token": "1" * 31},
        {"token": TOKENS["approver"]},
        {"token": TOKENS["support"]},
        {"role": "root"},
        {"name": "a for b"},
    ],
)
def test_an_unsafe_token_entry_is_rejected(site, override):
    api_tokens = [API_TOKENS[0] | override, API_TOKENS[2]]
    site.write_config(
        {"admin": {"listen": "127.0.0.1:9", "token": TOKENS["support"], "api_tokens": api_tokens}}
    )
    with pytest.raises(ConfigError) as error:
        load_snapshot(site.config)
    assert "token-for-tests" not in str(error.value)


async def test_without_tokens_there_is_no_api(run_gateway):
    client = AdminClient(await run_gateway(ADMIN_CONFIG), ADMIN_TOKEN)
    assert await client.get_error("GET", "/connectors") == (404, "api_disabled")


def test_the_api_is_not_imported_before_its_first_request():
    code = (
        "import sys, gateway.admin.app as app; print([name for name in sys.modules if 'admin.api' in name])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


DENY, INVALID = "/connectors/approved/deny", (400, "invalid_input")
BAD_REQUESTS = [
    (("GET", "/nothing"), (404, "unknown_route")),
    (("GET", "/connectors/"), (404, "unknown_route")),
    (("DELETE", "/connectors"), (405, "method_not_allowed")),
    (("GET", "/connectors/a%0Ab"), (404, "unknown_connector")),
    (("GET", "/connectors/%FF"), INVALID),
    (("GET", f"/connectors/{'a' * 513}"), INVALID),
    (("GET", "/connectors?limit=0"), INVALID),
    (("GET", "/connectors?limit=1001"), INVALID),
    (("GET", "/connectors?limit=1&limit=2"), INVALID),
    (("GET", "/connectors?stat=pending"), INVALID),
    (("GET", "/connectors?cursor=%FF"), (400, "invalid_cursor")),
    (("GET", "/connectors?cursor=W10"), (400, "invalid_cursor")),
    (("GET", "/usage?since=0"), INVALID),
    (("GET", "/usage?since=2999-01-01"), INVALID),
    (("GET", "/usage?group_by=user"), INVALID),
    (("GET", "/usage?connector=aproved"), (404, "unknown_connector")),
    (("GET", "/history?connector=aproved"), (404, "unknown_connector")),
    (("POST", "/connectors/aproved/deny"), (404, "unknown_connector")),
    (("POST", f"{DENY}?dry_run="), INVALID),
    (("POST", f"{DENY}?dryrun=true"), INVALID),
    (("POST", DENY, {"dry_run": True}), INVALID),
    (("POST", DENY, {"only_workspaces": None}), INVALID),
    (("POST", DENY, {"only_workspaces": []}), INVALID),
    (("POST", DENY, {"only_workspaces": "ws_alder"}), INVALID),
    (("POST", DENY, {"unseen": "true"}), INVALID),
    (("POST", DENY, b"{"), INVALID),
    (("POST", DENY, b'{"note": "\\ud800"}'), INVALID),
    (("POST", DENY, b"[" * 100_000), INVALID),
    (("POST", DENY, b" " * (1 << 20) + b"{}"), (413, "body_too_large")),
    (("POST", DENY, b"{}", {"Content-Type": "text/plain"}), (415, "unsupported_media_type")),
    (("POST", DENY, None, {"If-Match": "unquoted"}), INVALID),
    (("POST", "/connectors/pending/approve", {"expires": "2001-01-01"}), (422, "invalid_change")),
    (("POST", "/connectors/pending/approve", {"scopes": ["read:nothing"]}), (422, "invalid_change")),
    (("PUT", "/workspaces/ws_alder/denials/aproved"), (404, "unknown_connector")),
    (("PUT", "/workspaces/ws_alder/denials/approved?dry_run=true"), INVALID),
    (("PUT", "/workspaces/ws_alder/denials/approved", None, {"If-Match": '"a"'}), INVALID),
    (("DELETE", "/workspaces/ws_alder/denials/aproved"), (404, "unknown_connector")),
    (("DELETE", "/workspaces/ws_alder/denials/approved", {}), INVALID),
]


@pytest.mark.filterwarnings("ignore:Sending a large body")
async def test_bad_input_gets_a_problem_document_and_changes_nothing(gateway, approver):
    policy = gateway.site.policy.read_bytes()
    for request, expected in BAD_REQUESTS:
        assert await approver.get_error(*request) == expected, str(request)[:200]
    assert (gateway.site.policy.read_bytes(), await approver.list_items("/history")) == (policy, [])


async def test_a_store_failure_is_a_503_without_its_address(gateway, support, monkeypatch):
    async def fail_update(*_arguments):
        raise StateError("10.0.0.7 is down")

    monkeypatch.setattr("gateway.state.backends.sqlite.SqliteBackend.update_rows", fail_update)
    response = await support.send("PUT", "/workspaces/ws_alder/denials/approved")
    assert (response.status, response.json["code"]) == (503, "state_unavailable")
    assert b"10.0.0.7" not in response.body
