"""Which selectors match an identity."""

import weakref

import pytest

from gateway.policy import index
from tests.policy.helpers import ID, NOW, PATTERN, build_policy, make_identity, make_registered_identity

BOTH, DENIAL_ONLY, NEITHER = (True, True), (False, True), (False, False)


def match_selector(selector, **identity_fields):
    """Return whether `selector` matches as an approval, and whether it matches as a denial."""
    identity = make_identity(**{"claims": {}} | identity_fields)
    states = ("approved", "denied")
    return tuple(
        build_policy(selector | {"state": state}).decide(identity, NOW).mode != "sample" for state in states
    )


def test_an_id_matches_only_itself():
    assert match_selector({"id": ID}) == BOTH
    for similar_id in (ID.upper(), f"{ID}/", f"{ID}?x", ID[:-1], ID.replace("https", "http"), PATTERN):
        assert match_selector({"id": ID}, client_id=similar_id) == NEITHER, similar_id
    assert match_selector({"id": PATTERN}) == NEITHER


def test_a_wildcard_matches_one_segment_and_in_an_approval_only_a_plain_one():
    plain_segments = ["one", "A-b_c.9~", "...", "..a", "caf%C3%A9", "a@b:c", "*"]
    unsafe_segments = [
        "",
        ".",
        "..",
        "%2e%2E",
        ".%2e",
        "..;",
        "..;x",
        "a%2Fb",
        "a%5cb",
        "a\\b",
        "a?",
        "a#",
        "a b",
        "a\n",
    ]
    for segments, expected in (
        (plain_segments, BOTH),
        (unsafe_segments, DENIAL_ONLY),
        (["a/b", "../.."], NEITHER),
    ):
        for segment in segments:
            assert (
                match_selector({"id_pattern": PATTERN}, client_id=PATTERN.replace("*", segment)) == expected
            ), segment


def test_the_literal_parts_of_a_pattern_match_exactly():
    for old, new, expected in [
        ("https", "http", NEITHER),
        ("acme.example", "acme.example.evil.example", NEITHER),
        ("acme.example", "acme.example@evil.example", NEITHER),
        ("acme.example", "evil.example/acme.example", NEITHER),
        ("acme.example", "www.acme.example", NEITHER),
        ("acme.example", "acme.example:8443", NEITHER),
        ("acme.example", "acmeXexample", NEITHER),
        ("acme.example", "ACME.example", DENIAL_ONLY),
        ("oauth", "OAuth", NEITHER),
        ("one/", "", NEITHER),
        (".json", ".json/", NEITHER),
        (".json", ".json?x", NEITHER),
        (ID, "acme", NEITHER),
    ]:
        assert match_selector({"id_pattern": PATTERN}, client_id=ID.replace(old, new)) == expected, new


def test_a_mixed_case_host_matches_as_written_and_in_lower_case():
    selector = {"id_pattern": "https://Acme.example/*"}
    hosts = ("Acme.example", "acme.example", "ACME.example")
    assert [match_selector(selector, client_id=f"https://{host}/a") for host in hosts] == [
        BOTH,
        BOTH,
        DENIAL_ONLY,
    ]


def test_all_patterns_with_the_same_segment_count_are_tried():
    paths = ["*/b", "a/*", "*/*", "a/b", "*/c", "*"]
    policy = build_policy(
        *({"id_pattern": f"https://x.example/{path}", "state": "approved"} for path in paths)
    )
    assert policy.selector_index.find_matches(
        make_identity(client_id="https://x.example/a/b", claims={})
    ) == [
        0,
        1,
        2,
        3,
    ]


def test_every_claim_of_an_entry_must_match():
    selector = {"claims": {"team": "red", "tier": "gold"}}
    for claims, expected in [
        ({"tier": ["gold"], "team": ["red"]}, BOTH),
        ({"team": ["blue", "red"], "tier": ["gold", "tin"], "more": ["x"]}, BOTH),
        ({"team": ["red"]}, NEITHER),
        ({"team": ["gold"], "tier": ["red"]}, NEITHER),
        ({"team": ["Red"], "tier": ["gold"]}, NEITHER),
        ({"team": ["red blue"], "tier": ["gold"]}, NEITHER),
    ]:
        assert match_selector(selector, client_id="anyone", claims=claims) == expected, claims


def test_long_claim_lists_cause_no_combinatorial_explosion():
    claim_paths = "abcdef"
    claims = {name: [str(number) for number in range(200)] for name in claim_paths}
    assert match_selector({"claims": dict.fromkeys(claim_paths, "199")}, claims=claims) == BOTH


def test_a_boolean_claim_value_is_case_insensitive():
    expected_by_values = {
        ("True", "true"): BOTH,
        ("FALSE", "false"): BOTH,
        ("True", "True"): BOTH,
        ("A", "a"): NEITHER,
    }
    assert {
        pair: match_selector({"claims": {"c": pair[0]}}, claims={"c": [pair[1]]})
        for pair in expected_by_values
    } == expected_by_values


def test_entries_on_different_claims_and_values_match_together():
    claims = [
        {"team": "red"},
        {"team": "blue"},
        {"team": "red", "tier": "gold"},
        {"team": "blue", "tier": "tin"},
    ]
    policy = build_policy(*({"claims": each, "state": "denied"} for each in claims))
    identity = make_identity(claims={"team": ["red", "blue"], "tier": ["gold"]})
    assert list(policy.find_matching_entries(identity)) == [0, 1, 2]


@pytest.mark.parametrize(
    ("overflow_uris", "expected"), [((), [0]), (("https://b.example/cb",), [0, 1]), (None, [0, 1, 2])]
)
def test_a_denied_redirect_uri_matches_overflow_uris_and_any_that_were_discarded(overflow_uris, expected):
    uris = [f"https://{name}.example/cb" for name in "abc"]
    entries = [{"redirect_uris": uri, "state": "denied"} for uri in uris]
    policy = build_policy(*entries, {"id": uris[0], "state": "denied"})
    identity = make_registered_identity(uris[0], overflow_uris=overflow_uris)
    assert list(policy.find_matching_entries(identity)) == expected


def test_the_search_caches_are_bounded_and_do_not_keep_the_index_alive(monkeypatch):
    monkeypatch.setattr(index, "_SEARCH_CACHE_SIZE", 2)
    selectors = {"id_pattern": PATTERN}, {"redirect_uris": ["https://acme.example/callback"]}
    selector_index = build_policy(*(each | {"state": "denied"} for each in selectors)).selector_index
    for number in range(5):
        uri = f"https://{number}.example/callback"
        selector_index.find_matches(make_registered_identity(uri))
        selector_index.find_matches(make_identity(client_id=uri))

    caches = selector_index._search_id_cached, selector_index._search_uris_cached
    reference = weakref.ref(selector_index)
    del selector_index

    assert [cache.cache_info().currsize for cache in caches] == [2, 2]
    assert reference() is None
