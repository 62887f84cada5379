"""The rows of the connector list: states, grouping, search, fingerprints and warnings."""

import pytest
from msgspec.structs import replace

from gateway.approvals.connector_list import ConnectorList, count_by_state
from gateway.approvals.evidence import list_warnings, suggest_pattern
from gateway.auth.caller import Identity, Registration
from gateway.policy.effective import EffectivePolicy
from gateway.state.connectors.records import ClientRecord, ConnectorSummary
from tests.approvals.helpers import CLAUDE, load_policy
from tests.helpers import create_block

APPROVED = {"connector": "claude", "redirect_uris": [CLAUDE], "name": "Claude", "state": "approved"}
SAME_HOST_URI, EVIL = "https://claude.example/open-redirect", "https://evil.example/cb"
ACME = {"id": "acme", "state": "approved"}


def make_summary(client_id, *uris, first_seen=0, name=None, verified=True, client_count=1, **caller_fields):
    """Return the record of a caller that was counted while the policy had no entries."""
    registration = Registration(uris, verified=verified, name=name) if uris else None
    caller = replace(Identity(client_id, "user", "ws_alder", {}, None, registration), **caller_fields)
    connector_id = load_policy().identify_connector(caller)
    return ConnectorSummary(
        connector_id, name, first_seen, first_seen, {"sample": 1}, caller, client_count, "", ""
    )


def list_connectors(summaries, *entries, blocks=(), clients=None):
    return ConnectorList(EffectivePolicy(load_policy(*entries), blocks), summaries, 100, clients)


USERS = make_summary("u2", CLAUDE, name="claude-ai", client_count=3)


@pytest.mark.parametrize(
    ("entries", "latest", "state"),
    [
        ([ACME | {"workspaces": ["ws_alder"]}], {"workspace": "ws_birch"}, "approved"),
        ([ACME | {"workspaces": []}], {}, "pending"),
        ([ACME | {"expires": "1969-12-01"}], {}, "pending"),
        (
            [ACME, {"claims": {"sub": "mallory"}, "state": "denied"}],
            {"claims": {"sub": ["mallory"]}},
            "approved",
        ),
        ([{"claims": {"ws": "b"}, "state": "denied"}], {"claims": {"ws": ["b"]}}, "pending"),
        (
            [{"claims": {"ext.connector": "x"}, "state": "denied"}],
            {"claims": {"ext.connector": ["x"]}},
            "denied",
        ),
        ([ACME, ACME | {"state": "denied", "only_for": {"workspaces": "b"}}], {"workspace": "b"}, "approved"),
        ([ACME, {"connector": "acme", "state": "denied"}], {}, "denied"),
        ([ACME], {"kind": "machine", "workspace": None}, "pending"),
        ([], {"kind": "machine"}, "approved"),
        (
            [{"claims": {"ws": "b"}, "state": "denied"}],
            {"kind": "machine", "claims": {"ws": ["b"]}},
            "denied",
        ),
    ],
)
def test_the_state_comes_from_the_entries_and_not_from_the_latest_user(entries, latest, state):
    summary = make_summary("acme", **latest)
    assert list_connectors([summary], *entries).rows_by_record_id[summary.id].state == state


def test_only_a_key_that_needs_no_approval_is_an_api_key():
    summaries = [make_summary("key", kind="machine"), make_summary("acme"), make_summary("new")]
    assert [row.id for row in list_connectors(summaries, ACME).rows if row.is_api_key] == ["client:key"]


def test_calls_do_not_change_the_order_and_counts_sum_to_the_row_count():
    summaries = [make_summary(f"c{index}", first_seen=index // 2) for index in range(312)]
    entries = [{"id": "c7", "state": "denied"}, {"id": "never", "state": "pending"}, ACME, APPROVED]
    before = list_connectors(summaries, *entries).rows
    updated = [replace(each, last_seen=1000 - index) for index, each in enumerate(reversed(summaries))]
    assert [row.id for row in list_connectors(updated, *entries).rows] == [row.id for row in before]
    assert (count_by_state(before), len(before)) == (
        {"pending": 312, "approved": 2, "denied": 1, "ask_api": 0},
        315,
    )


def test_the_records_from_before_and_after_an_approval_are_one_row():
    [row] = list_connectors(
        [USERS, replace(USERS, id="claude", calls={"live": 4}, client_count=2)], APPROVED
    ).rows
    assert (row.id, row.seen.calls, row.client_count) == ("claude", {"sample": 1, "live": 4}, 5)


def test_an_entry_for_the_latest_registration_does_not_take_the_whole_record():
    rows = list_connectors([USERS], {"id": "u2", "state": "approved"}).rows
    assert [(row.id, row.state) for row in rows] == [(USERS.id, "pending"), ("u2", "approved")]


def test_a_rule_for_one_registration_changes_its_connectors_fingerprint():
    clients = {"u0": ClientRecord(USERS.id, 0, 0, {}, "user", Registration((CLAUDE,)))}
    fingerprints = [
        list_connectors([USERS], *entries, clients=clients).rows_by_id[USERS.id].fingerprint
        for entries in ([], [ACME], [{"id": "u0", "state": "approved"}])
    ]
    assert fingerprints[0] == fingerprints[1] != fingerprints[2]


def test_a_block_that_matches_no_connector_has_its_own_row():
    blocks = [create_block("redirect_uris", uri) for uri in (EVIL, CLAUDE)]
    rows = list_connectors([USERS], blocks=blocks).rows_by_id.values()
    assert [(row.redirect_uris, row.state, len(row.blocks)) for row in rows] == [
        ([CLAUDE], "denied", 1),
        ([EVIL], "denied", 1),
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("CAFE crm", ["client:a"]),
        ("strasse", ["b"]),
        ("crm", ["b", "client:a"]),
        ("api/callback", [USERS.id]),
        ("crm x", []),
    ],
)
def test_search_matches_each_word_ignoring_case_and_accents(text, expected):
    summaries = [make_summary("a", name="CRM du Café"), make_summary("b", name="Straße"), USERS]
    connectors = list_connectors(summaries, {"id": "b", "state": "pending", "name": "Our crm"})
    assert [row.id for row in connectors.search(text)] == expected


@pytest.mark.parametrize(
    ("impostor", "expected_warning"),
    [
        (make_summary("x", CLAUDE, SAME_HOST_URI), f"also redirects to {SAME_HOST_URI}"),
        (make_summary("x", CLAUDE, verified=False), "are not verified"),
        (make_summary("x", "https://claude.example/api/*"), "https://claude.example/api/*"),
        (make_summary("x", EVIL, name="CLAUDE-AI"), "of 'Claude'"),
        (make_summary("x", EVIL, name="Cláude Desktop"), "of 'Claude'"),
        (make_summary("x", EVIL, name="Cl\u0430u\u200bde"), "of 'Claude'"),
        (make_summary("x", name="Claude"), "of 'Claude'"),
        (make_summary("x", EVIL, name="Claudette's CRM"), None),
    ],
)
def test_an_impostor_has_its_own_row_with_a_warning(impostor, expected_warning):
    connectors = list_connectors([USERS, impostor], APPROVED)
    impostor_row, approved_row = connectors.rows
    assert (impostor_row.id, approved_row.id, list_warnings(connectors, approved_row)) == (
        impostor.id,
        "claude",
        [],
    )
    assert [expected_warning in each for each in list_warnings(connectors, impostor_row)] == [True] * bool(
        expected_warning
    )


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["u/8f31c09a/cb"], "u/*/cb"),
        (["u/alice/cb", "u/bob/cb"], "u/*/cb"),
        (["v2/oauth2/cb"], None),
        (["u/alice/cb", "other"], None),
    ],
)
def test_a_pattern_is_suggested_for_a_segment_that_differs_by_user(paths, expected):
    summaries = [make_summary("x", f"https://a.example/{path}") for path in paths]
    connectors = list_connectors(summaries)
    pattern = suggest_pattern(connectors, connectors.rows_by_id[summaries[0].id])
    assert pattern == (expected and f"https://a.example/{expected}")
