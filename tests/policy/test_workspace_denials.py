import gc
import sys

import pytest

from gateway.auth.caller import Identity, Registration
from gateway.policy.context import PolicyContext
from gateway.policy.decision import Denied
from gateway.policy.effective import EffectivePolicy
from gateway.policy.engine import Policy
from gateway.policy.selector import ClientSelector
from gateway.policy.workspace_denials import DenialIndex, DeniedConnector
from tests.helpers import create_block
from tests.policy.helpers import ID, KNOWN_CONNECTORS, NOW, PATTERN, build_policy

CLAUDE, OTHER_URI = "https://claude.ai/api/mcp/auth_callback", "https://acme.example/callback"
BY_URI, BY_ID = ClientSelector.from_redirect_uris([CLAUDE]), ClientSelector.from_id("acme")
BY_CLAIM = ClientSelector("claims", ("acme",), claim_paths=("ext.connector",))


def approve(connector, **selector):
    return {"connector": connector, "state": "approved"} | selector


def make_user(client_id="acme", *uris, workspace="ws_alder", claims=None):
    return Identity(client_id, "user", workspace, claims or {}, "ann", Registration(uris) if uris else None)


def load_policy(*entries, **context):
    return Policy(
        build_policy(*entries).file, {}, PolicyContext(known_connectors=KNOWN_CONNECTORS, **context)
    )


def deny_in_workspaces(base, connector, workspaces=("ws_alder",)):
    denials = DenialIndex()
    for workspace in workspaces:
        denials.set_workspace(workspace, frozenset([connector]))
    return EffectivePolicy(base, (), denials=denials)


@pytest.mark.parametrize(
    ("connector", "entries", "client"),
    [
        pytest.param(DeniedConnector("acme", (BY_ID,)), [approve("acme", id="acme")], ["acme"], id="listed"),
        pytest.param(
            DeniedConnector("acme", (BY_ID,)),
            [approve("acme", id="rotated")],
            ["rotated"],
            id="later selector",
        ),
        pytest.param(
            DeniedConnector("acme", (BY_ID,)),
            [approve("renamed", id="acme"), approve("renamed", id="second")],
            ["second"],
            id="renamed",
        ),
        pytest.param(DeniedConnector("acme", (BY_ID,)), [], ["acme"], id="reset"),
        pytest.param(
            DeniedConnector("known:claude", (BY_URI,)),
            [approve("anthropic", redirect_uris=[CLAUDE, OTHER_URI])],
            ["new-registration", OTHER_URI],
            id="entered the policy",
        ),
        pytest.param(
            DeniedConnector("known:claude", (BY_URI,)),
            [approve("one-user", id="registration")],
            ["registration", CLAUDE],
            id="one registration approved by id",
        ),
        pytest.param(
            DeniedConnector("client:acme", (BY_ID,), later_ids=("acme",)),
            [approve("acme", id="rotated")],
            ["rotated"],
            id="entered the policy and lost its selector",
        ),
    ],
)
def test_a_denial_follows_its_connector_in_one_workspace(connector, entries, client):
    policy = deny_in_workspaces(load_policy(*entries), connector)
    decision = policy.decide(make_user(*client), NOW)
    assert (decision.mode, decision.rule) == ("denied", "workspace_denial")
    elsewhere = make_user(*client, workspace="ws_birch")
    assert policy.decide(elsewhere, NOW).mode == ("live" if entries else "sample")
    assert policy.without_workspace_denials.decide(make_user(*client), NOW).mode != "denied"
    assert policy.uncommitted_blocks == []


def test_a_connector_that_shares_a_redirect_uri_is_not_refused():
    base = load_policy(
        approve("claude", redirect_uris=[CLAUDE]), approve("acme", redirect_uris=[CLAUDE, OTHER_URI])
    )
    policy = deny_in_workspaces(base, DeniedConnector("claude", (BY_URI,)))
    assert policy.decide(make_user("a", CLAUDE), NOW).mode == "denied"
    assert policy.decide(make_user("b", CLAUDE, OTHER_URI), NOW).mode == "live"


def test_a_denial_by_claim_outlasts_its_entry():
    policy = deny_in_workspaces(
        load_policy(approve("other", id="acme")), DeniedConnector("gone", (BY_CLAIM,))
    )
    assert policy.claim_paths == {"ext.connector"}
    assert policy.decide(make_user(claims={"ext.connector": ["acme"]}), NOW).mode == "denied"
    assert policy.decide(make_user(), NOW).mode == "live"


def test_it_fails_closed_if_the_workspace_or_the_registration_is_unknown():
    base = load_policy(approve("acme", id="acme"), reads_workspaces=False)
    policy = deny_in_workspaces(base, DeniedConnector("acme", (BY_ID,)))
    assert policy.decide(make_user(workspace=None), NOW).mode == "denied"
    policy = deny_in_workspaces(load_policy(approve("acme", id="acme")), DeniedConnector("claude", (BY_URI,)))
    assert policy.needs_registration(make_user(), NOW)
    assert not policy.needs_registration(make_user(workspace="ws_birch"), NOW)


def test_only_an_entry_that_is_not_a_denial_gives_a_new_policy_id():
    connector = DeniedConnector("known:claude", (BY_URI,))
    stranger = {"connector": "stranger", "redirect_uris": [CLAUDE, OTHER_URI], "state": "denied"}
    assert connector.merge_policy(load_policy(stranger)) == connector
    assert connector.merge_policy(load_policy(approve("a", redirect_uris=[CLAUDE]))).later_ids == ("a",)


def test_a_denial_does_not_take_a_redirect_uri_that_is_another_connectors():
    base = load_policy(
        approve("claude", redirect_uris=[CLAUDE]), approve("acme", redirect_uris=[CLAUDE, OTHER_URI])
    )
    merged = DeniedConnector("acme", (BY_ID,)).merge_policy(base)
    assert merged == DeniedConnector("acme", (BY_ID, ClientSelector.from_redirect_uris([OTHER_URI])))


def test_a_denial_does_not_take_a_pattern_that_matches_its_connector_after_a_reset():
    connector = DeniedConnector("acme", (ClientSelector.from_id("https://host.example/acme/client"),))
    base = load_policy(approve("partners", id_pattern="https://host.example/*/client"))
    assert connector.merge_policy(base) == connector


@pytest.mark.parametrize("selectors", [(), (BY_ID, ClientSelector.from_redirect_uris([]))])
def test_a_denied_connector_requires_selectors_with_values(selectors):
    with pytest.raises(ValueError, match=r"^selectors and their values must not be empty$"):
        DeniedConnector("acme", selectors)


def test_ids_are_listed_with_the_current_one_first_and_former_policy_ids_last():
    connector = DeniedConnector("former", (BY_ID, BY_CLAIM), later_ids=("later",))
    assert connector.list_ids(load_policy()) == ["client:acme", "former", "later"]
    policy = load_policy(approve("renamed", id="acme"))
    assert connector.list_ids(policy) == ["renamed", "client:acme", "former", "later"]
    assert DeniedConnector("client:acme", (BY_ID,)).list_ids(policy) == ["renamed", "client:acme"]


def test_a_redirect_uri_pattern_has_no_id_outside_the_policy():
    selector = ClientSelector.from_redirect_uris(["https://acme.example/*"])
    assert DeniedConnector("gone", (selector,)).list_ids(load_policy()) == ["gone"]


def test_a_denied_entry_is_reported_instead_of_the_workspace_s_denial():
    base = load_policy({"id": "acme", "state": "denied"})
    policy = deny_in_workspaces(base, DeniedConnector("acme", (BY_ID,)))
    assert policy.decide(make_user(), NOW).rule == "clients[0]"


def test_the_current_id_of_an_unlisted_connector_is_that_of_all_its_redirect_uris():
    uris = (CLAUDE, OTHER_URI)
    connector, base = DeniedConnector("gone", (ClientSelector.from_redirect_uris(uris),)), load_policy()
    ids = [base.identify_connector(make_user("a", *each)) for each in (uris, uris[:1], uris[1:])]
    assert connector.list_ids(base) == [*ids, "gone"]
    assert deny_in_workspaces(base, connector).decide(make_user("a", *uris), NOW).mode == "denied"


def test_a_denial_by_pattern_outlasts_its_entry():
    policy = deny_in_workspaces(
        load_policy(), DeniedConnector("gone", (ClientSelector("id_pattern", (PATTERN,)),))
    )
    assert [policy.decide(make_user(each), NOW).mode for each in (ID, "other")] == ["denied", "sample"]


@pytest.mark.parametrize("workspace", ["ws_alder", None])
def test_a_change_of_the_denials_applies_to_the_next_call(workspace):
    denials = DenialIndex()
    policy = EffectivePolicy(load_policy(approve("acme", id="acme")), (), denials=denials)
    denials.set_workspace("ws_birch", frozenset([DeniedConnector("claude", (BY_URI,))]))
    modes = []
    for connectors in ([], [DeniedConnector("acme", (BY_ID,))], []):
        denials.set_workspace("ws_alder", frozenset(connectors))
        modes.append(policy.decide(make_user(workspace=workspace), NOW).mode)
    assert modes == ["live", "denied", "live"]


def test_a_refusal_has_the_connector_and_a_message_for_the_user():
    policy = deny_in_workspaces(load_policy(approve("acme", id="acme")), DeniedConnector("acme", (BY_ID,)))
    assert policy.decide(make_user(), NOW) == Denied(
        "workspace_denial",
        None,
        "blocked",
        "the workspace has turned the connector off",
        connector="acme",
        message="Your workspace has turned this connector off.",
    )


def count_function_calls(policy, identity):
    events = []
    policy.decide(identity, NOW)
    gc.disable()  # A collection would add the calls of other tests' finalizers.
    sys.setprofile(lambda _frame, event, _argument: events.append(event))
    try:
        policy.decide(identity, NOW)
    finally:
        sys.setprofile(None)
        gc.enable()
    return len(events)


@pytest.mark.parametrize("workspace", ["ws_0", "ws_alder"])
def test_the_work_for_a_call_is_independent_of_the_number_of_denials_and_narrowed_blocks(workspace):
    counts = set()
    for count in (1, 2000):
        base, workspaces = load_policy(approve("acme", id="acme")), [f"ws_{index}" for index in range(count)]
        with_denials = deny_in_workspaces(base, DeniedConnector("acme", (BY_ID,)), workspaces)
        with_blocks = EffectivePolicy(base, [create_block("id", "acme", (each,)) for each in workspaces])
        identity = make_user(workspace=workspace)
        counts.add(tuple(count_function_calls(each, identity) for each in (with_denials, with_blocks)))
    assert len(counts) == 1
