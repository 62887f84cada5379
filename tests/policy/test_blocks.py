"""Denials that are narrowed by `only_for`, and blocks."""

import pytest
from msgspec.structs import replace
from pydantic import ValidationError

from gateway.auth.caller import Registration
from gateway.policy.blocks import Block
from gateway.policy.effective import EffectivePolicy
from gateway.policy.selector import ClientSelector
from tests.helpers import create_block
from tests.policy.helpers import (
    ID,
    NOW,
    PATTERN,
    build_policy,
    make_id_entry,
    make_identity,
    make_pattern_entry,
    make_registered_identity,
)

URI = "https://acme.example/callback"
IDENTITIES = {
    f"{subject} in {workspace}": replace(
        make_identity(workspace=workspace), subject=subject, registration=Registration((URI,))
    )
    for subject in ("ann", "bo")
    for workspace in ("a", "b")
}


def list_denied_identities(policy):
    return [name for name, identity in IDENTITIES.items() if policy.decide(identity, NOW).mode == "denied"]


@pytest.mark.parametrize(
    ("only_for", "expected"),
    [
        ({"workspaces": ("a",)}, ["ann in a", "bo in a"]),
        ({"subjects": ("ann", "cy")}, ["ann in a", "ann in b"]),
        ({"workspaces": ("a",), "subjects": ("ann",)}, ["ann in a"]),
    ],
)
def test_only_for_restricts_a_denial_or_a_block_to_matching_identities(only_for, expected):
    assert (
        list_denied_identities(build_policy(make_id_entry(), make_id_entry("denied", only_for=only_for)))
        == expected
    )
    assert (
        list_denied_identities(
            EffectivePolicy(build_policy(make_id_entry()), [create_block("id", ID, **only_for)])
        )
        == expected
    )


@pytest.mark.parametrize(
    "entry",
    [
        make_id_entry(only_for={"subjects": ["ann"]}),
        make_id_entry("pending", only_for={"subjects": ["ann"]}),
        *(
            make_id_entry("denied", only_for=only_for)
            for only_for in [
                None,
                {},
                {"subjects": []},
                {"subjects": "ann, bo"},
                {"subjects": "a", "workspaces": None},
            ]
        ),
    ],
)
def test_only_for_requires_values_and_the_denied_state(entry):
    with pytest.raises(ValidationError):
        build_policy(entry)


@pytest.mark.parametrize(
    "block", [create_block("id", ID), create_block("id_pattern", PATTERN), create_block("redirect_uris", URI)]
)
def test_a_block_overrides_an_approval_until_it_is_lifted(block):
    policy = build_policy(make_id_entry())
    effective_policy = EffectivePolicy(policy, [create_block("id", "another"), block])
    decision = effective_policy.decide(IDENTITIES["ann in a"], NOW)
    assert (decision.mode, decision.rule, decision.code) == ("denied", "block", "blocked")
    assert effective_policy.find_blocks(IDENTITIES["ann in a"], NOW) == [block]
    assert list_denied_identities(policy) == list_denied_identities(EffectivePolicy(policy, [])) == []


ONLY_ANN, ONLY_WORKSPACE_A = {"subjects": ["ann"]}, {"workspaces": ["a"]}


@pytest.mark.parametrize(
    ("entry", "block", "is_denied"),
    [
        (make_id_entry("denied"), create_block("id", ID), True),
        (make_pattern_entry("denied"), create_block("id", ID), True),
        (make_id_entry("pending"), create_block("id", ID), False),
        (make_id_entry("denied"), create_block("id", ID, subjects=("ann",)), True),
        (make_id_entry("denied", only_for=ONLY_ANN), create_block("id", ID), False),
        (make_id_entry("denied", only_for=ONLY_ANN), create_block("id", ID, ("a",), ("ann",)), True),
        (
            make_id_entry("denied", only_for=ONLY_ANN | ONLY_WORKSPACE_A),
            create_block("id", ID, subjects=("ann",)),
            False,
        ),
        (make_id_entry("denied", only_for=ONLY_WORKSPACE_A), create_block("id", ID, ("a", "b")), False),
        (make_id_entry("denied", only_for=ONLY_WORKSPACE_A), create_block("id", ID, ("a",)), True),
        (make_pattern_entry("denied"), create_block("redirect_uris", ID), False),
        (make_pattern_entry("denied"), create_block("id_pattern", PATTERN), True),
        ({"id": PATTERN, "state": "denied"}, create_block("id_pattern", PATTERN), False),
        ({"redirect_uris": URI, "state": "denied"}, create_block("redirect_uris", URI), True),
        (
            {"redirect_uris": URI, "state": "denied"},
            create_block("redirect_uris", "https://acme.example/*"),
            False,
        ),
        ({"redirect_uris": ID, "state": "denied"}, create_block("id", ID), False),
        ({"id": URI, "state": "denied"}, create_block("redirect_uris", URI), False),
    ],
)
def test_a_selector_is_denied_only_if_entries_deny_every_matching_identity(entry, block, is_denied):
    assert build_policy(entry, default="denied").is_selector_denied(block.selector) is is_denied


def test_blocks_with_equivalent_selectors_have_the_same_key():
    block = create_block("id", ID, ("a", "b"), by="ann")
    # The key is stored, so a later release must compute the same one.
    assert block.key == create_block("id", ID, ("b", "a"), by="bo", at=1).key == "22721776cbd0a63b"
    other_blocks = [
        create_block("id", ID),
        create_block("id", ID, (), ("a", "b")),
        create_block("id_pattern", ID, ("a", "b")),
    ]
    assert block.key not in {other.key for other in other_blocks}


def test_a_denied_entry_is_reported_instead_of_an_equivalent_block():
    assert (
        EffectivePolicy(build_policy(make_id_entry("denied")), [create_block("id", ID)])
        .decide(make_identity(), NOW)
        .rule
        == "clients[0]"
    )


def test_a_block_is_uncommitted_until_an_entry_denies_its_selector():
    committed, uncommitted = create_block("id", ID), create_block("id", "another")
    policy = EffectivePolicy(build_policy(make_id_entry("denied")), [committed, uncommitted])
    assert policy.uncommitted_blocks == [uncommitted]


def test_a_block_round_trips_through_json():
    block = create_block(
        "id", ID, ("a",), ("ann",), by="bo", at=1.0, note="Abuse", message="Off.", connector="acme"
    )
    data = {"selector": "id", "value": ID, "workspaces": ("a",), "subjects": ("ann",)}
    data |= {"by": "bo", "at": 1.0, "note": "Abuse", "message": "Off.", "connector": "acme"}
    assert (block.to_json(), Block.from_json(data)) == (data, block)


def test_a_block_with_an_invalid_selector_is_rejected():
    with pytest.raises(ValidationError):
        create_block("id_pattern", "not a URL").validate()
    with pytest.raises(ValueError, match=r"^a block needs a selector"):
        create_block("connector", "acme").validate()


def test_a_block_on_claims_round_trips_and_makes_the_gateway_read_them():
    block = Block(ClientSelector("claims", ("acme",), claim_paths=("ext.connector",)))
    policy = EffectivePolicy(build_policy(make_id_entry()), [Block.from_json(block.to_json())])
    assert (policy.blocks, policy.claim_paths) == ((block,), {"ext.connector"})
    assert policy.decide(make_identity(), NOW).code == "blocked"


ADDED_URI, OTHER_URI = "https://acme.example/added", "https://other.example/callback"
CONNECTOR_BLOCK = create_block("redirect_uris", URI, ("ws_alder",), connector="acme", message="Off.")


def make_approval(connector_id, *uris):
    return {"connector": connector_id, "redirect_uris": uris, "state": "approved"}


def get_codes(entries, *identities, block=CONNECTOR_BLOCK):
    policy = EffectivePolicy(build_policy(*entries), [block])
    return [policy.decide(identity, NOW).code for identity in identities]


@pytest.mark.parametrize(
    "entries",
    [
        [make_approval("acme", URI, ADDED_URI)],
        [make_approval("acme", ADDED_URI)],
        [make_approval("acme", URI), make_id_entry(connector="acme")],
        [make_approval("renamed", URI), make_approval("renamed", ADDED_URI)],
        [make_approval(None, URI, ADDED_URI)],
    ],
    ids=["added URI", "replaced URI", "added id", "renamed key", "no key"],
)
def test_a_block_follows_its_connector_to_new_selectors(entries):
    identity = make_registered_identity(ADDED_URI)
    assert get_codes(entries, identity, replace(identity, workspace="ws_birch")) == ["blocked", "approved"]
    assert get_codes(entries, identity, block=create_block("redirect_uris", URI)) == ["approved"]


@pytest.mark.parametrize("state", ["approved", "denied"])
def test_a_block_does_not_follow_another_connector_that_shares_a_uri(state):
    entries = [make_approval("acme", URI) | {"state": state}, make_approval("other", URI, OTHER_URI)]
    assert get_codes(entries, make_registered_identity(OTHER_URI)) == ["approved"]


def test_a_stranger_with_a_blocked_connector_s_uri_gets_samples_and_never_live_data():
    entries, stranger = [make_approval("acme", URI)], make_registered_identity(URI, OTHER_URI)
    assert get_codes(entries, stranger) == ["no_entry"]
    assert get_codes([*entries, make_id_entry()], stranger) == ["blocked"]


def test_a_connector_s_block_on_a_pattern_refuses_a_client_that_is_counted_under_another():
    entries = [make_pattern_entry(connector="acme"), make_id_entry("pending")]
    block = create_block("id_pattern", PATTERN, connector="acme")
    assert get_codes(entries, make_identity(), block=block) == ["blocked"]
    assert get_codes([*entries, {"connector": "acme", "state": "denied"}], make_identity()) == ["denied"]


def test_a_blocked_decision_has_the_connector_and_the_message():
    policy = EffectivePolicy(build_policy(make_approval("acme", URI)), [CONNECTOR_BLOCK])
    decision = policy.decide(make_registered_identity(URI), NOW)
    assert (decision.code, decision.connector, decision.message) == ("blocked", "acme", "Off.")


def test_a_connector_s_block_is_committed_once_all_its_selectors_are_denied():
    denial = {"state": "denied", "only_for": {"workspaces": ["ws_alder"]}}
    for keys, is_committed in (({"redirect_uris": URI}, False), ({"connector": "acme"}, True)):
        base = build_policy(make_approval("acme", URI, ADDED_URI), denial | keys)
        assert EffectivePolicy(base, [CONNECTOR_BLOCK]).is_committed(CONNECTOR_BLOCK) is is_committed


def test_a_block_on_an_id_needs_the_registration_if_its_connector_has_redirect_uris():
    base = build_policy(make_approval("acme", URI), make_id_entry("pending"))
    for connector_id, expected in (("acme", True), (None, False)):
        policy = EffectivePolicy(base, [create_block("id", "another", connector=connector_id)])
        assert policy.needs_registration(make_identity(), NOW) is expected
