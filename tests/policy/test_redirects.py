"""Matching connectors by their redirect URIs."""

import re

import pytest
from msgspec.structs import replace
from pydantic import ValidationError

from gateway.policy.effective import EffectivePolicy
from gateway.policy.redirects import (
    MAX_URI_LENGTH,
    canonicalize_uri,
    get_uri_host,
    is_literal_uri,
    is_native_uri,
    is_public_https_uri,
)
from tests.helpers import create_block
from tests.policy.helpers import (
    ID,
    NOW,
    build_policy,
    defer_policy,
    make_id_entry,
    make_identity,
    make_registered_identity,
)

CLAUDE, SECOND = "https://claude.example/api/callback", "https://claude.example/second"
EVIL = "https://evil.example/callback"


def make_uri_entry(state="approved", *uris, **terms):
    return {"redirect_uris": list(uris or [CLAUDE]), "state": state} | terms


NEAR_MISSES = {
    "an unlisted URI": (make_registered_identity(CLAUDE, EVIL), EVIL),
    "unverified": (make_registered_identity(CLAUDE, verified=False), "not verified"),
    "another grant": (
        make_registered_identity(CLAUDE, grant_types=("authorization_code", "implicit")),
        "implicit",
    ),
    "a machine's token": (
        replace(make_registered_identity(CLAUDE, kind="machine"), workspace=None),
        "not a user's",
    ),
}


@pytest.mark.parametrize("case", NEAR_MISSES)
def test_an_approval_does_not_match_a_registration_that_can_get_tokens_elsewhere(case):
    identity, reason = NEAR_MISSES[case]
    policy = build_policy(make_uri_entry(machine=True))
    assert policy.decide(identity, NOW).code == "no_entry"
    assert reason in policy.find_redirect_mismatch_reasons(identity)[0]
    assert build_policy(make_uri_entry("denied")).decide(identity, NOW).code == "denied"
    assert build_policy(make_uri_entry("pending")).decide(identity, NOW).code == "pending"


def test_an_approval_must_list_every_uri_in_one_entry():
    identity = make_registered_identity(CLAUDE, SECOND, grant_types=("authorization_code", "refresh_token"))
    assert (
        build_policy(make_uri_entry("approved", SECOND, CLAUDE, EVIL)).decide(identity, NOW).code
        == "approved"
    )
    assert (
        build_policy(make_uri_entry(), make_uri_entry("approved", SECOND)).decide(identity, NOW).code
        == "no_entry"
    )
    assert (
        build_policy(make_uri_entry()).find_redirect_mismatch_reasons(make_registered_identity(CLAUDE)) == {}
    )
    for identity in (make_identity(), make_registered_identity(), make_registered_identity(EVIL)):
        policy = build_policy(make_uri_entry())
        assert (policy.decide(identity, NOW).code, policy.find_redirect_mismatch_reasons(identity)) == (
            "no_entry",
            {},
        )


@pytest.mark.parametrize(
    "uri",
    [
        "https://claude.example:443/api/callback",
        "https://CLAUDE.example./api/callback",
        "HTTPS://user@claude.example/api/callback/",
        "https://claude.example/api/callback?x=1",
        "https://claude.example/api/x/../callback#top",
        "https://claude.example/api/%63allback",
        "https://claude.example\\api\\callback",
    ],
)
def test_an_equivalent_uri_matches_a_denial_but_not_an_approval(uri):
    assert build_policy(make_uri_entry("denied")).decide(make_registered_identity(uri), NOW).code == "denied"
    assert build_policy(make_uri_entry()).decide(make_registered_identity(uri), NOW).code == "no_entry"


@pytest.mark.parametrize(
    "uri",
    [
        "https://claude.example.evil.example/api/callback",
        "https://claude.example:8443/api/callback",
        f"{CLAUDE}/x",
        "",
    ],
)
def test_a_different_uri_matches_no_entry(uri):
    assert (
        build_policy(make_uri_entry("denied"), make_uri_entry())
        .decide(make_registered_identity(uri), NOW)
        .code
        == "no_entry"
    )


@pytest.mark.parametrize(
    ("segment", "code"),
    [
        ("abc-1", "approved"),
        *((segment, "no_entry") for segment in ["", "..", "a/b", "a?next=x", "%2e%2e", "a%2Fb"]),
    ],
)
def test_a_wildcard_in_an_approval_matches_one_plain_segment(segment, code):
    policy = build_policy(make_uri_entry("approved", "https://gpt.example/oauth/*"))
    assert policy.decide(make_registered_identity(f"https://gpt.example/oauth/{segment}"), NOW).code == code


def test_a_native_app_can_be_denied_on_any_port():
    policy = build_policy(make_uri_entry("denied", "http://localhost/callback", "cursor://app/oauth/*"))
    for uri in ("http://127.0.0.1:5123/callback", "http://[::1]:1/callback", "cursor://app/oauth/x"):
        assert policy.decide(make_registered_identity(uri), NOW).code == "denied"


@pytest.mark.parametrize(
    ("uri", "expected"),
    [
        ("com.example.app:/callback", "com.example.app:///callback"),
        ("http://[::1]:80/a/./b/c/../d", "http://localhost/a/b/d"),
        ("https://a.example/%2a", "https://a.example/%2A"),
        ("https://a.example:0443/", "https://a.example"),
        ("https://a.example:8080", "https://a.example:8080"),
    ],
)
def test_a_uri_has_one_canonical_form(uri, expected):
    assert canonicalize_uri(uri) == expected


def test_a_wildcard_in_a_denial_matches_any_segment():
    policy = build_policy(make_uri_entry("denied", "https://a.example/*"))
    assert policy.decide(make_registered_identity("https://a.example/a%20b"), NOW).code == "denied"


@pytest.mark.parametrize("host", ["1.1.1.1", "[2606:4700::1111]", "a.1.example", "a.x1"])
def test_public_host_names_and_ip_addresses_are_accepted(host):
    assert is_public_https_uri(f"https://{host}/cb")


@pytest.mark.parametrize(
    "uri",
    [
        "http://claude.example/cb",
        "cursor://app.example/cb",
        *(
            f"https://{host}/cb"
            for host in [
                "localhost",
                "a.localhost",
                "127.0.0.1",
                "127.1",
                "a.b.1",
                "[::a.b]",
                "[::1]",
                "10.0.0.1",
                "nas",
            ]
        ),
    ],
)
def test_only_a_public_https_uri_can_be_approved(uri):
    with pytest.raises(ValidationError, match=re.escape(uri)):
        build_policy(make_uri_entry("approved", CLAUDE, uri))
    assert not is_public_https_uri(uri)


@pytest.mark.parametrize(
    "uris", [[], ["claude.example/cb"], ["https://*.example/cb"], ["https://a.example/cb*"]]
)
def test_an_invalid_redirect_uri_is_rejected(uris):
    with pytest.raises(ValidationError):
        build_policy({"redirect_uris": uris, "state": "denied"})


NATIVE_URIS = ["http://localhost:8787/callback", "cursor://app.example/cb", "com.example.app:/cb"]


@pytest.mark.parametrize("uri", [*NATIVE_URIS, "http://127.0.0.1/", "http://[::1]:80/cb"])
def test_a_native_uri_can_be_approved_only_with_native(uri):
    with pytest.raises(ValidationError, match="native: true"):
        build_policy(make_uri_entry("approved", CLAUDE, uri))
    policy = build_policy(make_uri_entry("approved", CLAUDE, uri, native=True))
    assert policy.decide(make_registered_identity(uri, CLAUDE), NOW).code == "approved"


@pytest.mark.parametrize(
    "uri",
    ["http://claude.example/cb", "https://10.0.0.1/cb", "http://localhost.evil.example/cb", "file://a/cb"],
)
def test_native_does_not_allow_an_address_that_others_can_intercept(uri):
    with pytest.raises(ValidationError, match=re.escape(uri)):
        build_policy(make_uri_entry("approved", uri, native=True))


@pytest.mark.parametrize(
    ("uri", "code"),
    [
        ("http://localhost/callback", "approved"),
        ("http://localhost:50123/callback", "approved"),
        ("http://localhost:50123/other", "no_entry"),
        ("http://127.0.0.1:8787/callback", "no_entry"),
        ("http://localhost:80@evil.example/callback", "no_entry"),
        ("http://localhost:80.evil.example/callback", "no_entry"),
        ("cursor://app.example:1/cb", "no_entry"),
        ("com.example.other:/cb", "no_entry"),
    ],
)
def test_a_native_approval_ignores_only_the_loopback_port(uri, code):
    policy = build_policy(make_uri_entry("approved", *NATIVE_URIS, native=True))
    assert policy.decide(make_registered_identity(uri), NOW).code == code


ONLY_BIRCH = {"only_for": {"workspaces": ["ws_birch"]}}


@pytest.mark.parametrize(
    ("entries", "kind", "expected"),
    [
        ([make_id_entry()], "user", False),
        ([make_uri_entry()], "user", True),
        ([make_uri_entry()], "machine", False),
        ([make_uri_entry(), make_id_entry()], "user", True),  # The entry's restrictions would be intersected.
        ([make_uri_entry(), make_id_entry("pending")], "user", False),
        ([make_uri_entry("denied"), make_id_entry("pending")], "user", True),
        ([make_uri_entry("denied"), make_id_entry("denied")], "user", False),
        ([make_uri_entry("denied")], "machine", True),
        ([make_uri_entry("denied", **ONLY_BIRCH)], "user", False),
        (
            [make_uri_entry(connector="c"), {"connector": "c", "state": "denied"}, make_id_entry("pending")],
            "user",
            True,
        ),
        (
            [
                make_uri_entry(connector="c"),
                {"connector": "c", "state": "denied", **ONLY_BIRCH},
                make_id_entry("pending"),
            ],
            "user",
            False,
        ),
        ([make_uri_entry("pending")], "machine", True),
        ([make_uri_entry("pending"), make_id_entry()], "user", False),
    ],
)
def test_the_registration_is_needed_only_if_it_could_change_the_decision(entries, kind, expected):
    assert build_policy(*entries).needs_registration(make_identity(kind), NOW) is expected


def test_blocks_and_deferred_policies_can_need_the_registration():
    expired_policy = build_policy(make_uri_entry(), make_id_entry(expires="2020-01-01"))
    assert expired_policy.needs_registration(make_identity(), NOW)
    assert defer_policy(build_policy(), expired_policy).needs_registration(make_identity(), NOW)
    assert not EffectivePolicy(
        build_policy(make_uri_entry("denied")), [create_block("id", ID)]
    ).needs_registration(make_identity(), NOW)
    assert EffectivePolicy(build_policy(), [create_block("redirect_uris", CLAUDE)]).needs_registration(
        make_identity(), NOW
    )
    assert defer_policy(build_policy(), build_policy(make_uri_entry("denied"))).needs_registration(
        make_identity(), NOW
    )


@pytest.mark.parametrize("encoded_wildcard", ["%2A", "%2a"])
def test_an_encoded_asterisk_is_not_a_wildcard(encoded_wildcard):
    policy = build_policy(make_uri_entry("denied", f"https://claude.example/api/{encoded_wildcard}"))
    assert policy.decide(make_registered_identity(CLAUDE), NOW).code == "no_entry"
    assert policy.decide(make_registered_identity("https://claude.example/api/%2A"), NOW).code == "denied"


def test_a_block_does_not_need_the_registration_of_a_denied_client_or_of_another_workspace():
    denied = EffectivePolicy(build_policy(make_id_entry("denied")), [create_block("redirect_uris", CLAUDE)])
    narrowed = EffectivePolicy(build_policy(), [create_block("redirect_uris", CLAUDE, ("ws_birch",))])
    assert not denied.needs_registration(make_identity(), NOW)
    assert not narrowed.needs_registration(make_identity(), NOW)


@pytest.mark.parametrize(
    ("uri", "host"), [("https://a.example/cb", "a.example"), ("http://A.example.:80/", "a.example")]
)
def test_the_host_of_a_uri_is_normalized(uri, host):
    assert get_uri_host(uri) == host


@pytest.mark.parametrize(
    ("literal_uri", "other_uri"),
    [
        (
            "https://a.example/".ljust(MAX_URI_LENGTH, "a"),
            "https://a.example/".ljust(MAX_URI_LENGTH + 1, "a"),
        ),
        ("https://a.example:65535/cb", "https://a.example:65536/cb"),
        ("https://a.example/a", "https://a.example/*"),
        ("http://localhost/cb", "http://a.example/cb"),
    ],
    ids=["length", "port", "wildcard", "plain HTTP"],
)
def test_a_literal_uri_and_its_nearest_refused_one(literal_uri, other_uri):
    assert (is_literal_uri(literal_uri), is_literal_uri(other_uri)) == (True, False)


def test_a_uri_without_a_scheme_is_not_native():
    assert (is_native_uri("com.example:/cb"), is_native_uri("/cb")) == (True, False)
