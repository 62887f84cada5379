"""Rule precedence, restrictions, the fields of a decision, and the decision cache."""

import itertools
from datetime import date

import pytest
from msgspec.structs import replace

from gateway.policy.context import PolicyContext
from gateway.policy.decision import Denied, Live, Sample
from gateway.policy.engine import Policy
from gateway.policy.restrictions import Restrictions
from gateway.policy.values import Rate
from tests.policy.helpers import (
    LINES,
    NOW,
    TODAY,
    YESTERDAY,
    build_policy,
    make_claim_entry,
    make_id_entry,
    make_identity,
    make_pattern_entry,
)

USER, API_KEY = make_identity(), make_identity("machine")
MACHINE, OTHER_KIND = make_identity("machine", None), make_identity("other")
LIVE_RATE, SAMPLE_RATE = Rate(600, 60), Rate(120, 60)

DEFAULT = "the mode of `default`"
ID_APPROVED, ID_PENDING, ID_DENIED = map(make_id_entry, ("approved", "pending", "denied"))
PATTERN_APPROVED, PATTERN_PENDING, PATTERN_DENIED = map(make_pattern_entry, ("approved", "pending", "denied"))
CLAIM_APPROVED, CLAIM_PENDING, CLAIM_DENIED = map(make_claim_entry, ("approved", "pending", "denied"))
EXPIRED, MACHINES = {"expires": YESTERDAY}, {"machine": True}
IN_ALDER, IN_B, IN_NONE = {"workspaces": ["ws_alder"]}, {"workspaces": ["b"]}, {"workspaces": []}
OUTSIDE = "outside_workspaces"

# The entries and the identity, then the expected mode, rule (an integer is an entry index) and reason code.
PRECEDENCE_CASES = {
    "no entry": ([], USER, DEFAULT, "default", "no_entry"),
    "by id": ([ID_APPROVED], USER, "live", 0, "approved"),
    "by pattern": ([PATTERN_APPROVED], USER, "live", 0, "approved"),
    "by claim": ([CLAIM_APPROVED], USER, "live", 0, "approved"),
    "the first approval is reported": ([CLAIM_APPROVED, ID_APPROVED], USER, "live", 0, "approved"),
    "denied overrides an id approval": ([ID_APPROVED, PATTERN_DENIED], USER, "denied", 1, "denied"),
    "denied overrides pending": ([ID_PENDING, CLAIM_DENIED], USER, "denied", 1, "denied"),
    "denied overrides an API key": ([ID_DENIED], API_KEY, "denied", 0, "denied"),
    "denied ignores expires": ([ID_DENIED | EXPIRED], USER, "denied", 0, "denied"),
    "denied ignores workspaces": ([ID_DENIED | IN_B], USER, "denied", 0, "denied"),
    "pending overrides an API key": ([ID_PENDING], API_KEY, "sample", 0, "pending"),
    "pending overrides a pattern": ([PATTERN_APPROVED, CLAIM_PENDING], USER, "sample", 1, "pending"),
    "pending overrides a claim": ([PATTERN_PENDING, CLAIM_APPROVED], USER, "sample", 0, "pending"),
    "pending id overrides all": ([CLAIM_PENDING, ID_APPROVED, ID_PENDING], USER, "sample", 2, "pending"),
    "id overrides pending": ([PATTERN_PENDING, CLAIM_PENDING, ID_APPROVED], USER, "live", 2, "approved"),
    "a machine is not covered": ([ID_APPROVED], MACHINE, DEFAULT, "default", "users_only"),
    "`machine` covers machines": ([ID_APPROVED, CLAIM_APPROVED | MACHINES], MACHINE, "live", 1, "approved"),
    "`machine` also covers users": ([ID_APPROVED | MACHINES], USER, "live", 0, "approved"),
    "an API key": ([], API_KEY, "live", "api_keys", "api_key"),
    "an API key, approved for users": ([ID_APPROVED], API_KEY, "live", "api_keys", "api_key"),
    "a machine with no workspace": ([], MACHINE, DEFAULT, "default", "no_entry"),
    "neither user nor machine": ([ID_APPROVED | MACHINES], OTHER_KIND, DEFAULT, "default", "unknown_kind"),
    "on the expiry date": ([make_id_entry(expires=TODAY)], USER, "live", 0, "approved"),
    "one expired approval": ([ID_APPROVED, PATTERN_APPROVED | EXPIRED], USER, DEFAULT, 1, "expired"),
    "expired, an API key": ([ID_APPROVED | EXPIRED], API_KEY, DEFAULT, 0, "expired"),
    "expired and outside": ([ID_APPROVED | IN_NONE, CLAIM_APPROVED | EXPIRED], USER, DEFAULT, 1, "expired"),
    "inside workspaces": ([make_id_entry(workspaces=["b", "ws_alder"])], USER, "live", 0, "approved"),
    "outside one": (
        [ID_APPROVED, PATTERN_APPROVED | IN_B, CLAIM_APPROVED | IN_NONE],
        USER,
        "sample",
        1,
        OUTSIDE,
    ),
    "outside, an API key": ([ID_APPROVED | IN_B], API_KEY, "sample", 0, OUTSIDE),
    "no workspace": ([ID_APPROVED | IN_ALDER], make_identity(workspace=None), "sample", 0, OUTSIDE),
}


@pytest.mark.parametrize(("default", "default_mode"), [("pending", "sample"), ("denied", "denied")])
def test_rules_apply_in_order_of_precedence(default, default_mode):
    for name, (entries, identity, mode, rule, code) in PRECEDENCE_CASES.items():
        decision = build_policy(*entries, default=default).decide(identity, NOW)
        rule = rule if isinstance(rule, str) else f"clients[{rule}]"
        expected = (default_mode if mode == DEFAULT else mode, rule, LINES[rule], code)
        assert (decision.mode, decision.rule, decision.line, decision.code) == expected, name


def test_an_approval_expires_at_the_end_of_its_last_day_in_utc():
    policy = build_policy(make_id_entry(expires=YESTERDAY))
    assert [policy.decide(USER, now).mode for now in (NOW - 0.001, NOW)] == ["live", "sample"]


def test_without_api_keys_only_an_approval_makes_a_machine_live():
    assert build_policy(api_keys="none").decide(API_KEY, NOW) == Sample(
        "default", 2, "no_entry", "no entry matches", SAMPLE_RATE
    )
    assert build_policy(make_id_entry(machine=True), api_keys="none").decide(API_KEY, NOW).mode == "live"


def test_ask_api_defers_only_machine_tokens_to_the_api():
    policy = build_policy(api_keys="ask_api")
    fallback = Sample("api_keys", 3, "not_api_key", "the API knows no such API key", SAMPLE_RATE)
    expected = Live(
        "api_keys", 3, "ask_api", "the API decides whether this is an API key", LIVE_RATE, fallback=fallback
    )
    assert [policy.decide(identity, NOW) for identity in (MACHINE, API_KEY)] == [expected, expected]
    assert [policy.decide(identity, NOW).mode for identity in (USER, OTHER_KIND)] == ["sample", "sample"]
    assert build_policy(make_id_entry("pending"), api_keys="ask_api").decide(MACHINE, NOW).mode == "sample"
    assert build_policy(make_id_entry(machine=True), api_keys="ask_api").decide(MACHINE, NOW).fallback is None


@pytest.mark.parametrize(
    ("identity", "api_keys"),
    [
        (USER, "none"),
        (API_KEY, "workspace_claim"),
        (API_KEY, "ask_api"),
        (make_identity("user", "b"), "none"),
    ],
)
def test_scopes_and_hidden_paths_combine_for_every_kind_of_access(identity, api_keys):
    entries = [make_id_entry(scopes=["a", "b"], hide=["x"]), make_pattern_entry(workspaces=["ws_alder"])]
    entries.append(make_claim_entry(scopes=["b", "c"], hide=["y"]))
    decision = build_policy(*entries, api_keys=api_keys).decide(identity, NOW)
    assert (decision.restrictions.scopes, decision.restrictions.hide) == ({"b"}, {"x", "y"})


@pytest.mark.parametrize(
    ("terms", "expected"),
    [({}, []), ({"scopes": []}, ["a", "ab"]), ({"scopes": ["a"]}, ["ab"]), ({"scopes": ["a", "b"]}, [])],
)
def test_a_call_is_withheld_unless_the_approval_has_all_required_scopes(terms, expected):
    decision = build_policy(make_id_entry(**terms)).decide(USER, NOW)
    assert [
        scopes for scopes in ("", "a", "ab") if decision.restrictions.has_withheld_scope(frozenset(scopes))
    ] == expected


def test_the_lowest_entry_rate_overrides_the_policy_rate():
    def get_rate(*entries, identity=USER):
        rate_limits = {"live": "50/minute", "sample": "5/minute"}
        return tuple(build_policy(*entries, rate_limits=rate_limits).decide(identity, NOW).rate)

    def make_rate_terms(live, sample="7/hour"):
        return {"rate_limits": {"live": live, "sample": sample}}

    assert (get_rate(), get_rate(make_id_entry()), get_rate(identity=API_KEY)) == (
        (5, 60),
        (50, 60),
        (50, 60),
    )
    assert get_rate(make_id_entry(**make_rate_terms("900/minute")), make_pattern_entry()) == (900, 60)
    assert get_rate(
        make_id_entry(**make_rate_terms("2/second")),
        make_pattern_entry(**make_rate_terms("100/minute")),
        make_claim_entry(**make_rate_terms("3/second")),
    ) == (100, 60)
    assert get_rate(
        make_id_entry(**make_rate_terms("100/minute")), make_pattern_entry(**make_rate_terms("1/second"))
    ) == (1, 1)
    assert get_rate(
        make_id_entry(**make_rate_terms("1/second")), make_pattern_entry(**make_rate_terms("60/minute"))
    ) == (1, 1)
    assert get_rate(make_id_entry(**make_rate_terms("9/day")), identity=API_KEY) == (9, 86400)
    assert get_rate(make_id_entry(**make_rate_terms(None))) == (50, 60)
    assert get_rate(make_id_entry("pending", **make_rate_terms("9/day"))) == (7, 3600)
    assert get_rate(make_id_entry(workspaces=[], **make_rate_terms("9/day"))) == (7, 3600)
    assert get_rate(make_id_entry(), make_pattern_entry("pending", **make_rate_terms("9/day"))) == (50, 60)


def test_a_static_credential_is_never_used_for_another_workspace():
    policy = build_policy(make_id_entry(connector="acme"), only_workspace="ws_alder")
    expected = Denied(
        "upstream.credential.workspace",
        None,
        "other_workspace",
        "the API credential is another workspace's",
        connector="acme",
    )
    other_identities = [
        make_identity(workspace="ws_birch"),
        make_identity(workspace=None),
        make_identity("machine", "ws_birch"),
    ]
    assert [policy.decide(identity, NOW) for identity in other_identities] == [expected] * 3
    assert [policy.decide(identity, NOW).mode for identity in (USER, API_KEY)] == ["live", "live"]
    assert policy.decide(make_identity(workspace="ws_birch", client_id="unlisted"), NOW).mode == "sample"


def test_a_decision_contains_only_the_effective_restrictions():
    terms = {"scopes": ["a"], "hide": ["x"], "workspaces": ["ws_alder", "b"], "machine": True}
    other_entry = make_claim_entry(
        workspaces=["ws_alder", "c"], expires="2030-01-01", rate_limits={"live": "1/day"}
    )
    live = build_policy(make_id_entry(expires=TODAY, **terms), other_entry).decide(USER, NOW)
    expected = Restrictions({"a"}, {"ws_alder"}, date.fromisoformat(TODAY), {"x"}, Rate(1, 86400))
    assert (live.restrictions, live.machine) == (expected, True)
    assert (
        build_policy(make_id_entry(), rate_limits={"live": "1/day"}).decide(USER, NOW).restrictions
        == Restrictions()
    )
    expired = build_policy(make_id_entry(connector="acme", expires=YESTERDAY, **terms)).decide(USER, NOW)
    assert expired == Sample(
        "clients[0]", 10, "expired", f"the approval expired after {YESTERDAY}", SAMPLE_RATE, connector="acme"
    )


def test_the_next_expiry_considers_only_unexpired_approvals():
    entries_without_future_expiry = [
        make_id_entry(expires=YESTERDAY),
        make_id_entry("denied", expires=TODAY),
        make_claim_entry(),
    ]
    assert build_policy(*entries_without_future_expiry).get_next_expiry(NOW) is None
    assert (
        build_policy(
            *entries_without_future_expiry,
            make_claim_entry(expires="2027-07-03"),
            make_pattern_entry(expires="2027-07-02"),
        ).get_next_expiry(NOW)
        == NOW + 2 * 86400
    )


def test_an_entry_rate_is_in_the_restrictions_of_live_and_sample_decisions():
    entry = make_id_entry(workspaces=["ws_alder"], rate_limits={"live": "1/day", "sample": "1/day"})
    assert build_policy(entry).decide(API_KEY, NOW).restrictions.live_rate == Rate(1, 86400)
    assert build_policy(entry).decide(make_identity(workspace="b"), NOW).restrictions.sample_rate == Rate(
        1, 86400
    )


def test_the_decision_cache_is_bounded_and_equals_uncached_evaluation(monkeypatch):
    monkeypatch.setattr("gateway.policy.engine.MAX_CACHED_DECISIONS", 3)
    entries = [
        make_id_entry(workspaces=["ws_alder"], expires=TODAY),
        make_pattern_entry("denied", only_for={"workspaces": "c"}),
    ]
    identities = [
        USER,
        API_KEY,
        OTHER_KIND,
        make_identity(workspace="b"),
        make_identity(workspace="c"),
        make_identity(client_id="other"),
    ]
    shared_policy, cache_sizes = build_policy(*entries), set()
    for identity, now in itertools.product(identities, (NOW, NOW + 86399, NOW + 86400, NOW)):
        assert shared_policy.decide(identity, now) == build_policy(*entries).decide(identity, now)
        cache_sizes.add(len(shared_policy._decision_cache))
    assert (cache_sizes, shared_policy.decide(USER, NOW) is shared_policy.decide(USER, NOW)) == (
        {1, 2, 3},
        True,
    )


@pytest.mark.parametrize("only_workspace", [None, "b"])
def test_only_unlisted_workspaces_share_a_cached_decision(only_workspace):
    def build_uncached_policy():
        return Policy(build_policy(make_id_entry()).file, {}, PolicyContext(only_workspace=only_workspace))

    shared_policy = build_uncached_policy()
    identities = [
        replace(identity, workspace=name) for identity in (USER, API_KEY) for name in ("a", "b", None, "c")
    ]
    assert [shared_policy.decide(identity, NOW) for identity in identities] == [
        build_uncached_policy().decide(identity, NOW) for identity in identities
    ]
    assert shared_policy.decide(identities[0], NOW) is shared_policy.decide(identities[3], NOW)


def test_a_pending_decision_contains_only_the_sample_rate_of_its_entry():
    policy = build_policy(make_id_entry("pending", scopes=["a"], rate_limits={"sample": "1/day"}))
    assert policy.decide(USER, NOW).restrictions == Restrictions(sample_rate=Rate(1, 86400))


def test_a_decision_outside_the_approved_workspaces_keeps_machine():
    assert build_policy(ID_APPROVED | IN_B | MACHINES).decide(USER, NOW).machine is True


def test_the_entries_hash_ignores_only_who_decided_and_when():
    plain_hash = build_policy(make_id_entry()).entries_hash
    assert build_policy(make_id_entry(decided_by="dana", decided_at=TODAY)).entries_hash == plain_hash
    assert build_policy(make_id_entry(rate_limits={"live": "1/day"})).entries_hash != plain_hash


@pytest.mark.parametrize("default", ["pending", "denied"])
@pytest.mark.parametrize(
    "terms", [{"state": "denied"}, {"state": "pending"}, {"workspaces": ["b"]}, {"expires": YESTERDAY}]
)
def test_a_decision_that_is_not_live_has_the_message_of_its_entry(terms, default):
    policy = build_policy(make_id_entry(message="Ask Ann.", **terms), default=default)
    assert policy.decide(make_identity(), NOW).message == "Ask Ann."
