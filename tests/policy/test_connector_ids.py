"""The `connector` key, derived ids, and the connector that a caller is counted under."""

from itertools import permutations
from pathlib import Path

import pytest
from hypothesis import given, strategies
from msgspec.structs import replace
from pydantic import ValidationError

from gateway.common.errors import ConfigError
from gateway.policy.connector_ids import (
    POLICY_ID,
    create_slug,
    derive_client_connector_id,
    derive_selector_id,
    derive_uri_connector_id,
    is_policy_id,
)
from gateway.policy.context import STANDALONE_CONTEXT
from gateway.policy.load import read_policy
from gateway.policy.selector import ClientSelector
from gateway.policy.simulate import decide_call
from tests.policy.helpers import (
    NOW,
    TODAY,
    build_policy,
    make_claim_entry,
    make_id_entry,
    make_identity,
    make_pattern_entry,
    make_registered_identity,
)

URI, OTHER_URI = "https://acme.example/callback", "https://acme.example/other"
ONLY_BIRCH = {"only_for": {"workspaces": ["ws_birch"]}}


def make_uri_entry(*uris, state="approved", **keys):
    return {"redirect_uris": uris, "state": state} | keys


def test_entries_with_the_same_key_are_one_connector():
    policy = build_policy(
        make_id_entry(connector="Acme"), make_claim_entry(), make_uri_entry(URI, connector="acme")
    )
    assert list(policy.entries_by_connector["acme"]) == [0, 2]


@pytest.mark.parametrize("key", ["", "known:claude", "two words", "-a", "a" * 65, "é"])
def test_an_invalid_key_is_rejected(key):
    with pytest.raises(ValidationError):
        build_policy(make_id_entry(connector=key))


def test_derived_ids_are_stable_and_independent_of_position_state_and_uri_order():
    """The ids are stored and logged, so a later release must derive the same ones."""
    entries_by_id = {
        "acme-crm": {"id": "acme-crm", "state": "approved"},
        "acme.example-oauth-one-client.json-j3j2wkmk": make_id_entry("pending"),
        "acme-sapfhar2": make_claim_entry(),
        "m3wuz4t7": {"id": "é", "state": "approved"},
        "acme.example-4pf4bjff": make_uri_entry(URI, OTHER_URI),
    }
    for ids in permutations(entries_by_id, 2):
        assert build_policy(*map(entries_by_id.get, ids)).connector_ids == list(ids)
    assert (
        build_policy(make_uri_entry(OTHER_URI, URI, state="denied", **ONLY_BIRCH)).connector_ids
        == list(entries_by_id)[-1:]
    )


@pytest.mark.parametrize(
    ("uris", "expected"),
    [
        (["https://b.example/cb", "https://a.example/cb"], "uri:a.example~vnbmwfkiflqj"),
        (["http://localhost:8080/cb"], "uri:localhost~yrmicdpxxusi"),
        (["com.example:/cb"], "uri:com.example-cb~gx3i35f3cuzi"),
    ],
)
def test_the_id_of_unlisted_redirect_uris_is_stable(uris, expected):
    assert derive_uri_connector_id(uris) == expected


@pytest.mark.parametrize(
    ("text", "expected"), [("HTTP://Acme.example/x", "acme.example-x"), ("a" * 39 + " b", "a" * 39)]
)
def test_a_slug_has_no_scheme_and_no_trailing_separator(text, expected):
    assert create_slug(text) == expected


def test_an_entry_without_a_key_joins_the_same_of_two_connectors_in_any_order():
    for entries in permutations([make_id_entry(connector="a"), make_id_entry(connector="b")]):
        assert build_policy(make_id_entry(), *entries).connector_ids[0] == "a"


def test_a_narrowed_denial_identifies_its_connector_only_if_no_other_entry_does():
    denial = make_id_entry("denied", connector="acme", **ONLY_BIRCH)
    assert build_policy(denial).identify_connector(make_identity()) == "acme"
    policy = build_policy(denial, make_uri_entry(URI, connector="acme", expires=TODAY))
    assert not is_policy_id(policy.identify_connector(make_identity()))


def test_a_connector_s_selectors_omit_a_denied_one_unless_it_has_no_other():
    denial = make_uri_entry(OTHER_URI, state="denied", connector="acme")
    for entries, uri in (([denial], OTHER_URI), ([denial, make_uri_entry(URI, connector="acme")], URI)):
        assert build_policy(*entries).list_selectors("acme") == [ClientSelector.from_redirect_uris([uri])]


def test_an_entry_without_a_key_joins_only_a_connector_with_the_same_selector():
    entries = [
        make_id_entry(connector="acme"),
        make_id_entry("denied", **ONLY_BIRCH),
        {"id": "acme", "state": "denied"},
    ]
    keyed_id, joined_id, other_id = build_policy(*entries).connector_ids
    assert (keyed_id, joined_id, other_id.startswith("acme-")) == ("acme", "acme", True)


@given(strategies.text(min_size=1))
def test_a_caller_s_id_never_collides_with_a_policy_id(text):
    assert POLICY_ID.fullmatch(derive_selector_id(ClientSelector.from_id(text)))
    for connector_id in (derive_client_connector_id(text), derive_uri_connector_id([text])):
        assert not is_policy_id(connector_id)
        assert not POLICY_ID.fullmatch(connector_id)


def test_client_ids_with_the_same_slug_are_different_connectors():
    client_ids = [
        "a-b",
        "A-b",
        "a b",
        "a/b",
        "https://a/b",
        derive_client_connector_id("a b").removeprefix("client:"),
    ]
    assert len(set(map(derive_client_connector_id, client_ids))) == len(client_ids)


def test_a_stranger_is_not_counted_under_a_policy_connector():
    policy = build_policy(make_uri_entry(URI, connector="acme"))
    strangers = [
        make_identity(client_id="acme"),
        make_registered_identity(OTHER_URI),
        make_registered_identity(URI, OTHER_URI),
        make_registered_identity(URI, verified=False),
    ]
    ids = set(map(policy.identify_connector, strangers))
    assert (len(ids), any(map(is_policy_id, ids))) == (4, False)
    assert policy.identify_connector(make_registered_identity(URI)) == "acme"


@pytest.mark.parametrize(
    ("preferred", "other"),
    [
        (make_id_entry("denied"), make_pattern_entry()),
        (make_pattern_entry(), make_uri_entry(URI)),
        (make_uri_entry(URI), make_claim_entry()),
        (make_claim_entry(), make_id_entry("denied", **ONLY_BIRCH)),
        (make_uri_entry(URI, OTHER_URI), make_uri_entry(URI, state="pending")),
        (make_uri_entry(URI), make_uri_entry(URI, OTHER_URI)),
    ],
)
def test_a_caller_is_counted_under_the_most_specific_entry_in_any_order(preferred, other):
    for entries in permutations([preferred | {"connector": "z"}, other | {"connector": "a"}]):
        for workspace in ("ws_alder", "ws_birch"):
            identity = replace(make_registered_identity(URI), workspace=workspace)
            assert build_policy(*entries).decide(identity, NOW).connector == "z"


def test_a_fallback_and_a_withheld_scope_keep_the_connector():
    policy = build_policy(make_id_entry(connector="acme", scopes=["a"]), api_keys="ask_api")
    assert policy.decide(make_identity("machine"), NOW).fallback.connector == "acme"
    decision = decide_call(policy, make_identity(), frozenset("b"), NOW)
    assert (decision.code, decision.connector) == ("scope_withheld", "acme")


@pytest.mark.parametrize(
    "later_entry",
    [make_uri_entry(OTHER_URI), make_id_entry(), make_pattern_entry("pending"), make_claim_entry()],
)
def test_a_denial_without_a_selector_covers_every_selector_of_its_connector(later_entry):
    entries = [make_uri_entry(URI, connector="acme"), {"connector": "acme", "state": "denied", **ONLY_BIRCH}]
    in_alder = make_registered_identity(OTHER_URI)
    in_birch = replace(in_alder, workspace="ws_birch")
    policy = build_policy(*entries, later_entry | {"connector": "acme"})
    decision = policy.decide(in_birch, NOW)
    assert (decision.mode, decision.rule, decision.connector) == ("denied", "clients[1]", "acme")
    assert policy.decide(in_alder, NOW).code == later_entry["state"]
    assert build_policy(*entries, later_entry).decide(in_birch, NOW).code == later_entry["state"]


@pytest.mark.parametrize(
    "entry",
    [
        {"connector": "acme", "state": "approved"},
        {"connector": "acme", "state": "pending"},
        {"state": "denied"},
    ],
)
def test_only_a_denial_with_a_connector_can_omit_the_selector(entry):
    with pytest.raises(ValidationError, match="exactly one"):
        build_policy(make_id_entry(connector="acme"), entry)


def test_a_denial_of_a_connector_that_does_not_exist_rejects_the_file():
    content = b"version: 1\nclients:\n- {id: acme, state: approved}\n- {connector: %s, state: denied}\n"
    policy = read_policy(Path("policy.yaml"), content % b"acme", STANDALONE_CONTEXT)
    assert policy.decide(make_identity(client_id="acme"), NOW).code == "denied"
    with pytest.raises(ConfigError, match=r"policy.yaml:4: clients\[1\].connector: .*'acmee'.*'acme'"):
        read_policy(Path("policy.yaml"), content % b"acmee", STANDALONE_CONTEXT)
