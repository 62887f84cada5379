"""Policy tests, and the simulated identities that they share with `explain`."""

from gateway.policy.decision import Denied
from gateway.policy.model import Expectation
from gateway.policy.simulate import decide_call, find_contradicting_decision, simulate_identity
from tests.policy.helpers import (
    CLAIM,
    ID,
    NOW,
    TODAY,
    YESTERDAY,
    build_policy,
    make_claim_entry,
    make_id_entry,
    make_identity,
)


def list_passing_modes(policy, required_scopes=(), **test_fields):
    """Return the values of `expect` with which a policy test passes."""
    tests = [Expectation(client=ID, expect=mode, **test_fields) for mode in ("live", "sample", "denied")]
    return [
        test.expect
        for test in tests
        if find_contradicting_decision(policy, test, frozenset(required_scopes), NOW) is None
    ]


def test_a_policy_test_simulates_a_user_by_default():
    assert list_passing_modes(build_policy(make_id_entry())) == ["live"]
    assert list_passing_modes(build_policy(make_id_entry()), machine=True) == ["sample"]
    assert list_passing_modes(build_policy(), machine=True, workspace="a") == ["live"]
    assert list_passing_modes(build_policy(), workspace="a") == ["sample"]
    assert list_passing_modes(build_policy(make_id_entry(workspaces=["a"]))) == ["sample"]
    assert list_passing_modes(build_policy(make_id_entry(workspaces=["a"])), workspace="a") == ["live"]
    assert list_passing_modes(build_policy(make_claim_entry("denied"))) == ["sample"]
    assert list_passing_modes(build_policy(make_claim_entry("denied")), claims=CLAIM) == ["denied"]


def test_the_workspace_and_its_claim_imply_each_other():
    denial = {"claims": {"ws": "b"}, "state": "denied"}
    policy = build_policy(make_id_entry(workspaces=["a", "b"]), denial, workspace_claims=("ws", "org"))
    assert list_passing_modes(policy, workspace="b") == ["denied"]
    assert (
        list_passing_modes(policy, workspace="a")
        == list_passing_modes(policy, claims={"ws": "a"})
        == ["live"]
    )
    assert list_passing_modes(policy, claims={"org": "b"}) == ["live"]
    assert (
        list_passing_modes(policy, claims={"org": "a", "ws": "c"}) == list_passing_modes(policy) == ["sample"]
    )


def test_with_a_static_credential_the_user_is_in_its_workspace():
    assert list_passing_modes(build_policy(make_id_entry(), only_workspace="a")) == ["live"]
    assert list_passing_modes(build_policy(make_id_entry(), only_workspace="a"), workspace="b") == ["denied"]
    assert list_passing_modes(build_policy(only_workspace="a"), machine=True) == ["sample"]


def test_a_withheld_scope_counts_as_denied():
    policy = build_policy(make_id_entry(connector="acme", scopes=["a"]))
    assert (list_passing_modes(policy, "a"), list_passing_modes(policy, "ab")) == (["live"], ["denied"])
    assert decide_call(policy, make_identity(), frozenset("cab"), NOW) == Denied(
        "clients[0]", 10, "scope_withheld", "the policy withholds b, c", connector="acme"
    )


def test_an_expiry_fails_no_policy_test():
    assert list_passing_modes(build_policy(make_id_entry(expires=TODAY))) == ["live"]
    assert list_passing_modes(build_policy(make_id_entry(expires=YESTERDAY))) == ["live", "sample"]
    assert list_passing_modes(build_policy(make_id_entry(expires=YESTERDAY), default="denied")) == [
        "live",
        "denied",
    ]


def test_a_failure_reports_the_current_decision():
    test = Expectation(client=ID, expect="denied")
    decision = find_contradicting_decision(
        build_policy(make_id_entry(expires=YESTERDAY)), test, frozenset(), NOW
    )
    assert (decision.mode, decision.rule) == ("sample", "clients[0]")


def test_a_policy_test_can_set_a_subject_and_redirect_uris():
    uri = "https://a.example/cb"
    policy = build_policy(
        {"redirect_uris": uri, "state": "approved"}, make_id_entry("denied", only_for={"subjects": "ann"})
    )
    test_cases = [{}, {"redirect_uris": uri}, {"redirect_uris": uri, "subject": "ann"}]
    assert [list_passing_modes(policy, **test_fields) for test_fields in test_cases] == [
        ["sample"],
        ["live"],
        ["denied"],
    ]
    assert simulate_identity(policy, ID, None, (), machine=False).registration is None
