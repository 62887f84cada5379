"""`ClientSelector`: which identities it matches, which selectors it overlaps, and its representations."""

from dataclasses import replace

import pytest

from gateway.auth.caller import Identity, Registration
from gateway.policy.model import Entry
from gateway.policy.selector import ClientSelector, unite_value_keys
from tests.policy.helpers import ID, PATTERN

URI, OTHER_URI = "https://acme.example/callback", "https://acme.example/other"
EQUIVALENT_URI = "https://ACME.example:443/callback/"
IDENTITY = Identity(ID, "user", "ws_a", {"team": ["red"]}, "ann", Registration((URI, OTHER_URI)))
BY_ID = ClientSelector.from_id(ID)
BY_CLAIMS = ClientSelector("claims", ("red", "gold"), claim_paths=("team", "tier"))
NARROWED = replace(BY_ID, workspaces=("ws_a", "ws_b"), subjects=("ann",))


def select_uris(*uris):
    return ClientSelector.from_redirect_uris(uris)


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        (BY_ID, True),
        (ClientSelector.from_id(PATTERN), False),
        (ClientSelector("id_pattern", (PATTERN,)), True),
        (ClientSelector("id_pattern", ("https://acme.example/*",)), False),
        (ClientSelector("claims", ("red",), claim_paths=("team",)), True),
        (BY_CLAIMS, False),
        (select_uris(URI), True),
        (select_uris(EQUIVALENT_URI), True),
        (select_uris(f"{URI}/other"), False),
        (NARROWED, True),
        (replace(NARROWED, workspaces=("ws_b",)), False),
        (replace(NARROWED, subjects=("bo",)), False),
    ],
    ids=str,
)
def test_matches_an_identity_as_a_denial_would(selector, expected):
    assert selector.matches(IDENTITY) is expected


@pytest.mark.parametrize(
    ("selector", "other", "expected"),
    [
        (BY_ID, NARROWED, True),
        (BY_ID, ClientSelector.from_id("other"), False),
        (ClientSelector("id_pattern", (PATTERN,)), BY_ID, False),
        (ClientSelector("id_pattern", (PATTERN,)), ClientSelector.from_id(PATTERN), False),
        (ClientSelector.from_id(URI), ClientSelector.from_id(EQUIVALENT_URI), False),
        (BY_CLAIMS, ClientSelector("claims", ("gold", "red"), claim_paths=("tier", "team")), True),
        (BY_CLAIMS, replace(BY_CLAIMS, claim_paths=("team", "rank")), False),
        (select_uris(URI, OTHER_URI), select_uris(EQUIVALENT_URI), True),
        (select_uris(URI), select_uris(OTHER_URI), False),
    ],
)
def test_selectors_overlap_if_they_list_an_equivalent_value(selector, other, expected):
    selector, other = replace(selector), replace(other)  # Copies have no cached keys.
    assert (selector.overlaps(other), other.overlaps(selector)) == (expected, expected)


def test_remove_values_removes_every_spelling_of_a_uri():
    assert select_uris(URI, OTHER_URI).remove_values(select_uris(EQUIVALENT_URI)) == select_uris(OTHER_URI)
    assert (BY_ID.remove_values(NARROWED), BY_ID.remove_values(BY_CLAIMS)) == (None, BY_ID)


@pytest.mark.parametrize(
    ("workspaces", "subjects", "expected"),
    [
        (["ws_a"], ["ann"], replace(NARROWED, workspaces=("ws_b",))),
        (["ws_b", "ws_a"], ["ann"], None),
        (["ws_a"], [], NARROWED),
        ([], ["ann"], NARROWED),
        (["ws_a"], ["bo"], NARROWED),
    ],
)
def test_remove_only_for_lifts_only_the_named_callers(workspaces, subjects, expected):
    assert NARROWED.remove_only_for(workspaces, subjects) == expected
    assert BY_ID.remove_only_for(workspaces, subjects) == BY_ID


def test_remove_only_for_lifts_one_subject_at_a_time():
    remaining = replace(BY_ID, subjects=("ann", "bo")).remove_only_for([], ["bo"])
    assert (remaining, remaining.remove_only_for([], ["ann"])) == (replace(BY_ID, subjects=("ann",)), None)


def test_a_selector_covers_another_only_if_it_matches_each_of_its_values():
    pattern = ClientSelector("id_pattern", (PATTERN,))
    assert (pattern.covers(BY_ID), BY_ID.covers(pattern)) == (True, False)
    both, one = select_uris(URI, OTHER_URI), select_uris(EQUIVALENT_URI)
    assert (both.covers(one), one.covers(both)) == (True, False)


def test_united_value_keys_are_independent_of_how_values_are_grouped():
    keys = unite_value_keys([select_uris(EQUIVALENT_URI), select_uris(OTHER_URI)])
    assert keys == select_uris(URI, OTHER_URI).value_keys


@pytest.mark.parametrize(
    ("selector", "text"),
    [
        (BY_ID, ID),
        (ClientSelector("connector", ("acme",)), "acme"),
        (BY_CLAIMS, "team=red, tier=gold"),
        (select_uris(URI, OTHER_URI), f"{URI}, {OTHER_URI}"),
        (NARROWED, f"{ID} for subjects ann in workspaces ws_a, ws_b"),
    ],
)
def test_a_selector_converts_to_text_and_round_trips_through_an_entry(selector, text):
    assert str(selector) == text
    assert Entry.model_validate(selector.to_entry_keys() | {"state": "denied"}).selector == selector


def test_from_id_selects_one_client_id():
    assert ClientSelector.from_id(ID) == ClientSelector("id", (ID,))


@pytest.mark.parametrize("only_for", [{"workspaces": ("ws_a",)}, {"subjects": ("ann",)}])
def test_an_unnarrowed_selector_has_no_workspaces_or_subjects(only_for):
    assert replace(BY_ID, **only_for).unnarrowed == BY_ID


@pytest.mark.parametrize(
    ("selector", "client_id", "claims", "registration"),
    [
        (ClientSelector.from_id(PATTERN), PATTERN, {}, None),
        (ClientSelector("id_pattern", (PATTERN,)), PATTERN.replace("*", "\0"), {}, None),
        (BY_CLAIMS, "", {"team": ["red"], "tier": ["gold"]}, None),
        (select_uris(URI), "", {}, Registration((URI,))),
    ],
)
def test_a_selector_s_identity_is_a_user_with_only_its_value(selector, client_id, claims, registration):
    expected = Identity(client_id, "user", "ws_a", claims, "ann", registration)
    assert list(selector.iterate_identities("ws_a", "ann")) == [expected]


def test_a_connector_selector_has_no_identity():
    assert list(ClientSelector("connector", ("acme",)).iterate_identities()) == []
