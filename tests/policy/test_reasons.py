"""The wording of each reason, which audit records and `explain` show, and a policy's logged fields."""

from hashlib import sha256

from msgspec.structs import replace

from gateway.auth.caller import Registration
from gateway.policy.effective import EffectivePolicy
from gateway.policy.engine import Policy
from gateway.policy.model import PolicyFile
from gateway.policy.redirects import find_ineligibility_reason
from tests.helpers import create_block
from tests.policy.helpers import (
    ID,
    NOW,
    PATTERN,
    YESTERDAY,
    build_policy,
    make_id_entry,
    make_identity,
    make_pattern_entry,
)

URI = "https://a.example/cb"
ONLY_ALDER = {"workspaces": ["ws_alder"]}


def test_each_decision_has_its_reason_text():
    cases = [
        (build_policy(make_id_entry("denied")), make_identity(), "the client is denied"),
        (
            build_policy(make_id_entry("denied", only_for=ONLY_ALDER)),
            make_identity(),
            "the client is denied for this workspace or user",
        ),
        (EffectivePolicy(build_policy(), [create_block("id", ID)]), make_identity(), "the client is blocked"),
        (build_policy(make_id_entry("pending")), make_identity(), "the client is pending"),
        (
            build_policy(make_id_entry(workspaces=["b"])),
            make_identity(),
            "the approval does not cover this workspace",
        ),
        (build_policy(make_id_entry()), make_identity(), "the client is approved"),
        (build_policy(), make_identity("other"), "the token is neither a user's nor a machine's"),
        (build_policy(), make_identity("machine"), "a workspace's own API key"),
        (
            build_policy(make_id_entry()),
            make_identity("machine", None),
            "the approval covers only users' tokens",
        ),
        (
            build_policy(make_id_entry(expires=YESTERDAY), default="denied"),
            make_identity(),
            f"the approval expired after {YESTERDAY}",
        ),
    ]
    assert [policy.decide(identity, NOW).reason for policy, identity, _ in cases] == [
        case[2] for case in cases
    ]


def test_each_ineligible_registration_has_its_reason_text():
    assert find_ineligibility_reason(Registration(())) == "it has no redirect URI"
    assert (
        find_ineligibility_reason(Registration((URI,), ("b", "a")))
        == "it can get tokens without a redirect (a, b)"
    )
    assert find_ineligibility_reason(Registration((URI,), verified=False)) == (
        "its redirect URIs are not verified, so its tokens may have gone to another address"
    )
    assert find_ineligibility_reason(Registration((URI,), overflow_uris=None)) == (
        "its redirect URIs exceed the size limit, so every denied or pending redirect URI matches it"
    )
    policy = build_policy({"redirect_uris": URI, "state": "approved"})
    for kind, other_uris, reason in [
        ("user", ("x", "y"), "it also redirects to x, y"),
        ("other", (), "its token is not a user's"),
    ]:
        assert policy.find_redirect_mismatch_reasons(
            replace(make_identity(kind), registration=Registration((URI, *other_uris)))
        ) == {0: reason}


def test_a_policy_is_reported_by_its_hash_and_the_strictest_state_of_each_selector():
    empty_policy = Policy(PolicyFile(version=1), {})
    assert empty_policy.hash == sha256(b"").hexdigest()[:12]
    entries = [
        make_id_entry("denied", only_for=ONLY_ALDER),
        make_id_entry(),
        make_pattern_entry("pending"),
        make_pattern_entry(),
    ]
    assert build_policy(*entries).states_by_selector == {
        "(default)": "pending",
        ID: "approved",
        f"{ID} for workspaces ws_alder": "denied",
        PATTERN: "pending",
    }
