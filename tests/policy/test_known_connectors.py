"""connectors.yaml groups the callers that no entry matches, and grants nothing."""

import pytest
from msgspec.structs import replace

from gateway.common.errors import ConfigError
from gateway.config.load import load_snapshot
from gateway.policy.connector_ids import derive_uri_connector_id
from gateway.policy.known_connectors import read_known_connectors
from gateway.policy.selector import ClientSelector
from tests.policy.helpers import (
    CONNECTORS_PATH,
    KNOWN_CONNECTORS,
    NOW,
    build_policy,
    make_registered_identity,
)

CLAUDE = "https://claude.ai/api/mcp/auth_callback"
CURSOR = [
    "cursor://anysphere.cursor-mcp/oauth/callback",
    "https://www.cursor.com/agents/mcp/oauth/callback",
    "http://localhost:8787/callback",
]
VS_CODE = [
    "https://vscode.dev/redirect",
    "https://insiders.vscode.dev/redirect",
    "http://127.0.0.1/",
    "http://127.0.0.1:33418/",
]


@pytest.mark.parametrize(
    ("product_id", "uris"),
    [
        ("claude", [CLAUDE]),
        ("claude", [CLAUDE, "https://claude.com/api/mcp/auth_callback"]),
        ("chatgpt", ["https://chatgpt.com/connector_platform_oauth_redirect"]),
        (
            "chatgpt",
            ["https://chatgpt.com/connector/oauth/aB3_x", "https://platform.openai.com/apps-manage/oauth"],
        ),
        ("claude-code", ["http://localhost:54321/callback"]),
        ("codex", ["http://127.0.0.1:54321/callback/aB3_x"]),
        ("cursor", CURSOR[:1]),
        ("cursor", CURSOR),
        ("vscode", VS_CODE),
    ],
)
def test_a_product_s_registration_is_listed_under_it_and_its_uris_approve_it(product_id, uris):
    identity = make_registered_identity(*uris, name="Another product")
    assert KNOWN_CONNECTORS.identify_unlisted(identity) == f"known:{product_id}"
    uris = KNOWN_CONNECTORS.by_id[f"known:{product_id}"].redirect_uris
    assert (
        build_policy({"redirect_uris": uris, "state": "approved", "native": True}).decide(identity, NOW).mode
        == "live"
    )


@pytest.mark.parametrize(
    ("identity", "prefix"),
    [
        (make_registered_identity("https://evil.example/cb", name="Claude"), "uri:evil.example~"),
        (make_registered_identity("https://claude.ai/other", name="claude"), "uri:claude.ai~"),
        (make_registered_identity(CLAUDE, "https://evil.example/cb"), "uri:claude.ai~"),
        (make_registered_identity("https://evil.example@claude.ai/x/../api/mcp/auth_callback"), "client:"),
        (make_registered_identity("https://chatgpt.com/connector/oauth/*"), "client:"),
        (make_registered_identity("https://chatgpt.com/connector/oauth/.."), "client:"),
        (make_registered_identity(CLAUDE, verified=False), "client:"),
        (make_registered_identity(CLAUDE, grant_types=("implicit",)), "client:"),
        (make_registered_identity(CLAUDE, kind="machine"), "client:"),
        (make_registered_identity(name="Claude"), "client:"),
    ],
)
def test_a_lookalike_is_a_different_connector(identity, prefix):
    assert KNOWN_CONNECTORS.identify_unlisted(identity).startswith(prefix)


def test_registrations_with_the_same_uris_are_one_connector_in_any_order_and_on_any_loopback_port():
    first = make_registered_identity("https://a.example/cb", "http://localhost:1/cb")
    second = replace(
        make_registered_identity("http://localhost:2/cb", "https://a.example/cb"), client_id="other"
    )
    assert KNOWN_CONNECTORS.identify_unlisted(first) == KNOWN_CONNECTORS.identify_unlisted(second)


@pytest.mark.parametrize(
    ("entry", "problem"),
    [
        ("{id: Claude, name: B, redirect_uris: https://b.example/cb}", "id: 'claude' is listed twice"),
        ("{id: 'a:b', name: B, redirect_uris: https://b.example/cb}", "id"),
        ("{id: b, name: B, redirect_uris: []}", "redirect_uris"),
        ("{id: b, name: B, redirect_uris: https://b.example/cb, state: approved}", "state"),
    ],
)
def test_an_invalid_file_is_rejected_with_its_line(entry, problem):
    content = f"version: 1\nconnectors:\n- {{id: claude, name: A, redirect_uris: {CLAUDE}}}\n- {entry}\n"
    with pytest.raises(ConfigError, match=rf"connectors.yaml:4: connectors\[1\].{problem}"):
        read_known_connectors(CONNECTORS_PATH, content.encode())


def test_the_config_selects_the_file_and_a_listed_product_still_gets_samples(site):
    (site.config.parent / "own.yaml").write_text(
        f"version: 1\nconnectors: [{{id: own, name: Own, redirect_uris: {CLAUDE}}}]"
    )
    identity = make_registered_identity(CLAUDE)
    for overrides, connector_id in (({}, "known:claude"), ({"connectors": "own.yaml"}, "known:own")):
        site.write_config(overrides)
        policy = load_snapshot(site.config).policy
        assert (policy.identify_connector(identity), policy.decide(identity, NOW).mode) == (
            connector_id,
            "sample",
        )
    site.write_config({"connectors": "missing.yaml"})
    with pytest.raises(ConfigError, match=r"missing\.yaml"):
        load_snapshot(site.config)


def test_only_the_redirect_uris_of_a_product_are_listed_under_it():
    uri, other_uri = "https://a.example/cb", "https://b.example/cb"
    content = f"version: 1\nconnectors: [{{id: '365', name: 365, redirect_uris: '{uri}'}}]".encode()
    connectors = read_known_connectors(CONNECTORS_PATH, content)
    ids = [connectors.identify_unlisted(make_registered_identity(each)) for each in (uri, other_uri)]
    assert ids == ["known:365", derive_uri_connector_id([other_uri])]
    assert connectors.find_product(ClientSelector.from_redirect_uris([uri])).name == "365"
    assert connectors.find_product(ClientSelector.from_id(uri)) is None
