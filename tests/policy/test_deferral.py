"""A policy file that may be truncated can restrict access, but cannot grant it."""

import pytest

from gateway.policy.deferral import find_lifted_restrictions
from tests.policy.helpers import (
    ID,
    NOW,
    YESTERDAY,
    build_policy,
    defer_policy,
    make_claim_entry,
    make_id_entry,
    make_identity,
    make_pattern_entry,
)

USER = make_identity()
TESTS = [{"client": "other", "expect": "sample"}]


def test_the_stricter_mode_of_the_base_and_the_deferred_policy_applies():
    modes_by_state = {"approved": "live", "pending": "sample", "denied": "denied"}
    for strictness, (state, mode) in enumerate(modes_by_state.items()):
        for other_state in list(modes_by_state)[: strictness + 1]:
            strict, permissive = (
                build_policy(make_id_entry(state)),
                build_policy(make_claim_entry(other_state)),
            )
            policies = [defer_policy(strict, permissive), defer_policy(permissive, strict)]
            assert [policy.decide(USER, NOW).mode for policy in policies] == [mode, mode]
            assert [policy.claim_paths for policy in policies] == [{"ext.connector"}] * 2


@pytest.mark.parametrize("identity", [USER, make_identity(workspace="b")])
def test_deferred_restrictions_are_intersected_with_those_of_the_base(identity):
    base = build_policy(make_id_entry(scopes=["a", "b"], hide=["x"], workspaces=["ws_alder"]))
    newer_entry = make_id_entry(scopes=["b", "c"], hide=["y"], workspaces=["ws_alder"])
    decision = defer_policy(base, build_policy(make_claim_entry(), newer_entry)).decide(identity, NOW)
    assert decision.mode == base.decide(identity, NOW).mode
    assert (decision.restrictions.scopes, decision.restrictions.hide) == ({"b"}, {"x", "y"})


def test_an_approval_in_either_policy_can_expire():
    unexpired, expired = build_policy(make_id_entry()), build_policy(make_id_entry(expires=YESTERDAY))
    assert defer_policy(unexpired, expired).decide(USER, NOW).code == "expired"
    assert defer_policy(expired, unexpired).decide(USER, NOW).code == "expired"


def test_the_slower_rate_of_two_versions_applies():
    fast, slow = build_policy(make_id_entry()), build_policy(make_id_entry(rate_limits={"live": "1/day"}))
    rates = [defer_policy(*versions).decide(USER, NOW).rate for versions in ((fast, slow), (slow, fast))]
    assert rates == [(1, 86400)] * 2


def find_lifted(older, newer):
    return find_lifted_restrictions(older.file, newer.file)


def test_removed_settings_entries_and_keys_are_lifted_restrictions():
    settings = {"default": "denied", "api_keys": "none", "rate_limits": {"live": "1/day"}, "tests": TESTS}
    restricted = build_policy(make_id_entry(scopes=["a"], hide=["x"]), make_claim_entry("denied"), **settings)
    unrestricted = build_policy(make_id_entry())
    assert find_lifted(restricted, unrestricted) == {
        *("default", "api_keys", "rate_limits.live", "tests"),
        *(f"{ID}: scopes", f"{ID}: hide", f"{ID}: x", "ext.connector=acme: denied"),
    }
    assert find_lifted(unrestricted, restricted) == find_lifted(restricted, restricted) == set()


def test_approving_a_denied_client_lifts_a_restriction_only_at_the_end_of_the_file():
    older, approval, other = build_policy(make_id_entry("denied")), make_id_entry(), make_pattern_entry()
    assert find_lifted(older, build_policy(approval, other)) == set()
    assert find_lifted(older, build_policy(approval, tests=TESTS)) == set()
    assert find_lifted(older, build_policy(other, make_claim_entry(), approval)) == {f"{ID}: denied"}
    assert find_lifted(older, build_policy()) == {f"{ID}: denied"}


DENIAL = {"connector": "acme", "state": "denied", "only_for": {"workspaces": ["ws_alder"]}}


@pytest.mark.parametrize("truncated_key", [None, "ac"])
def test_a_truncated_connector_key_does_not_detach_an_entry_from_its_denial(truncated_key):
    first_entries = [{"connector": "acme", "id": "other", "state": "approved"}, DENIAL]
    older = build_policy(*first_entries, make_id_entry(connector="acme"))
    truncated = build_policy(*first_entries, make_id_entry(connector=truncated_key))
    assert find_lifted(older, truncated) == {f"{ID}: connector acme"}
    assert [policy.decide(USER, NOW).mode for policy in (truncated, defer_policy(older, truncated))] == [
        "live",
        "denied",
    ]


def test_the_denial_of_a_client_id_does_not_replace_that_of_a_connector_with_the_same_text():
    entries = [make_id_entry(connector="acme"), {"id": "acme", "state": "denied"}]
    older = build_policy(*entries, {"connector": "acme", "state": "denied"})
    assert find_lifted(older, build_policy(*entries)) == {"connector acme: denied"}
