"""How `EffectivePolicy` combines its parts. Blocks, deferral and workspace denials have their own tests."""

import pytest
from msgspec.structs import replace

from gateway.policy.context import PolicyContext
from gateway.policy.effective import EffectivePolicy
from gateway.policy.engine import Policy
from gateway.policy.selector import ClientSelector
from gateway.policy.workspace_denials import DenialIndex, DeniedConnector
from tests.helpers import create_block
from tests.policy.helpers import (
    ID,
    NOW,
    TODAY,
    YESTERDAY,
    build_policy,
    defer_policy,
    make_id_entry,
    make_identity,
    make_registered_identity,
)

URI, OTHER_URI = "https://acme.example/callback", "https://other.example/callback"


def test_the_policy_without_workspace_denials_keeps_its_blocks_and_deferred_policies():
    denials = DenialIndex()
    denials.set_workspace("ws_alder", frozenset([DeniedConnector("acme", (ClientSelector.from_id(ID),))]))
    deferred = [build_policy({"id": "b", "state": "denied"})]
    policy = EffectivePolicy(build_policy(), [create_block("id", "a")], deferred, denials)
    identities = [make_identity(client_id=client_id) for client_id in (ID, "a", "b")]
    codes = [policy.without_workspace_denials.decide(identity, NOW).code for identity in identities]
    assert codes == ["no_entry", "blocked", "denied"]


def test_a_block_for_another_workspace_is_found_only_with_ignore_only_for():
    block = create_block("id", ID, ("ws_birch",))
    policy = EffectivePolicy(build_policy(), [block])
    assert policy.find_blocks(make_identity(), NOW) == []
    assert policy.find_blocks(make_identity(), NOW, ignore_only_for=True) == [block]


@pytest.mark.parametrize(("expires", "is_blocked"), [(TODAY, True), (YESTERDAY, False)])
def test_a_connector_s_block_applies_to_a_stranger_only_while_the_stranger_is_approved(expires, is_blocked):
    approval = {"connector": "acme", "redirect_uris": URI, "state": "approved"}
    block = create_block("redirect_uris", URI, connector="acme")
    policy = EffectivePolicy(build_policy(approval, make_id_entry(expires=expires)), [block])
    assert policy.find_blocks(make_registered_identity(URI, OTHER_URI), NOW) == [block] * is_blocked


def test_a_workspace_s_block_applies_to_every_caller_if_the_config_reads_no_workspaces():
    file = build_policy(
        make_id_entry(expires=TODAY), make_id_entry("denied", only_for={"workspaces": "a"})
    ).file
    block = create_block("id", ID, ("a",))
    policy = EffectivePolicy(Policy(file, {}, PolicyContext(reads_workspaces=False)), [block])
    assert policy.decide(make_identity(workspace=None), NOW).code == "blocked"
    assert policy.is_committed(block)


def test_a_block_on_a_redirect_uri_is_enforceable_only_if_the_config_reads_registrations():
    blocks = [create_block("id", ID), create_block("redirect_uris", URI)]
    for reads_registrations in (True, False):
        base = Policy(build_policy().file, {}, PolicyContext(reads_registrations=reads_registrations))
        assert list(map(EffectivePolicy(base, blocks).is_enforceable, blocks)) == [True, reads_registrations]


def test_a_deferred_policy_can_need_the_registration():
    base, newer = (
        build_policy(make_id_entry(expires=TODAY)),
        build_policy({"redirect_uris": URI, "state": "denied"}),
    )
    assert defer_policy(base, newer).needs_registration(make_identity(), NOW)
    assert not defer_policy(base, base).needs_registration(make_identity(), NOW)


def test_a_block_for_all_callers_applies_in_a_workspace_that_has_its_own_blocks():
    blocks = [create_block("id", ID), create_block("id", "other", ("ws_alder",))]
    identity = replace(make_identity(), subject="ann")
    assert EffectivePolicy(build_policy(), blocks).decide(identity, NOW).code == "blocked"
