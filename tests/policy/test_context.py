"""Selectors and blocks under a config that reads no workspace or no registration."""

import pytest

from gateway.policy.context import PolicyContext
from gateway.policy.effective import EffectivePolicy
from gateway.policy.engine import Policy
from tests.helpers import create_block
from tests.policy.helpers import ID, NOW, build_policy, make_id_entry, make_identity

BY_ID, BY_WORKSPACE = create_block("id", "other"), create_block("id", ID, ("ws_birch",))
BY_URI = create_block("redirect_uris", "https://acme.example/callback")
BLOCKS = [BY_ID, BY_WORKSPACE, BY_URI]


def build_effective_policy(**context):
    return EffectivePolicy(Policy(build_policy(make_id_entry()).file, {}, PolicyContext(**context)), BLOCKS)


@pytest.mark.parametrize(
    ("context", "expected_block", "key", "setting"),
    [
        ({"reads_workspaces": False}, BY_WORKSPACE, "only_for.workspaces", "auth.claims.workspace"),
        ({"reads_registrations": False}, BY_URI, "redirect_uris", "auth.registrations"),
    ],
)
def test_an_unmatchable_key_is_reported_with_its_setting(context, expected_block, key, setting):
    expected = [(key, f"this would match no caller. Set {setting} in gateway.yaml.")]
    for block in BLOCKS:
        found = list(PolicyContext(**context).find_unmatchable_keys(block.selector))
        assert found == (expected if block is expected_block else [])


@pytest.mark.parametrize(("reads_workspaces", "expected_code"), [(True, "approved"), (False, "blocked")])
def test_a_workspace_block_fails_closed_without_a_workspace_claim(reads_workspaces, expected_code):
    policy = build_effective_policy(reads_workspaces=reads_workspaces)
    assert policy.decide(make_identity(workspace=None), NOW).code == expected_code


@pytest.mark.parametrize("reads_registrations", [True, False])
def test_only_a_block_on_a_uri_needs_registrations(reads_registrations):
    policy = build_effective_policy(reads_registrations=reads_registrations)
    assert list(map(policy.is_enforceable, BLOCKS)) == [True, True, reads_registrations]
