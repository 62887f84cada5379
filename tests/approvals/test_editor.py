"""An edit modifies only the necessary text, in every YAML style."""

import re
from dataclasses import replace
from datetime import date, datetime
from pathlib import Path
from unittest.mock import ANY

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.approvals.connector_list import ConnectorList
from gateway.approvals.edit_plan import plan_edit, read_outline_policy
from gateway.approvals.errors import EditError
from gateway.approvals.targets import resolve_targets
from gateway.policy.context import PolicyContext
from gateway.policy.effective import EffectivePolicy
from tests.approvals.helpers import make_change

NEW_ENTRY = "  - connector: new\n    id: new\n    state: approved\n"
APPENDS = {
    "empty list": ("clients: []  # none\ntests: []\n", f"clients:  # none\n{NEW_ENTRY}tests: []\n"),
    "blank": ("clients:\n# soon\ntests:\n", f"clients:\n{NEW_ENTRY}# soon\ntests:\n"),
    "null": ("clients: ~\n", f"clients:\n{NEW_ENTRY}"),
    "missing": ("default: pending  # ok\n# end\n", f"default: pending  # ok\nclients:\n{NEW_ENTRY}# end\n"),
    "document end": ("...\n", f"clients:\n{NEW_ENTRY}...\n"),
    "no final newline": (
        "clients:\n  - id: a\n    state: denied",
        f"clients:\n  - id: a\n    state: denied\n{NEW_ENTRY[:-1]}",
    ),
    "no indent": (
        "clients:\n- id: a\n  state: denied  # why\n\n# next\ntests: []\n",
        "clients:\n- id: a\n  state: denied  # why\n"
        "- connector: new\n  id: new\n  state: approved\n\n# next\ntests: []\n",
    ),
    "dash on its own line": (
        "clients:\n  -\n    id: a\n    state: denied\n",
        f"clients:\n  -\n    id: a\n    state: denied\n{NEW_ENTRY}",
    ),
    "block scalar last": (
        "clients:\n  - id: a\n    state: denied\n    note: |\n      é😀\n\ntests: []\n",
        f"clients:\n  - id: a\n    state: denied\n    note: |\n      é😀\n{NEW_ENTRY}\ntests: []\n",
    ),
    "block scalar that keeps its blank lines": (
        "clients:\n  - id: a\n    state: denied\n    note: |+\n      x\n\n\ntests: []\n",
        f"clients:\n  - id: a\n    state: denied\n    note: |+\n      x\n\n\n{NEW_ENTRY}tests: []\n",
    ),
    "block scalar without a final newline": (
        "clients:\n  - id: a\n    state: denied\n    note: |\n      x",
        f"clients:\n  - id: a\n    state: denied\n    note: x\n{NEW_ENTRY[:-1]}",
    ),
    "flow entries": (
        "clients:\n  - {id: a, state: denied}  # why\n",
        "clients:\n  - {id: a, state: denied}  # why\n  - {connector: new, id: new, state: approved}\n",
    ),
    "flow list": (
        "clients: [{id: a, state: denied}]\n",
        "clients: [{id: a, state: denied}, {connector: new, id: new, state: approved}]\n",
    ),
    "flow list on lines": (
        "clients: [\n  {id: a, state: denied}  # why, then\n]\n",
        "clients: [\n  {id: a, state: denied},  # why, then\n"
        "  {connector: new, id: new, state: approved}\n]\n",
    ),
    "trailing comma": (
        "clients: [\n  {id: a, state: denied},\n]\n",
        "clients: [\n  {id: a, state: denied},\n  {connector: new, id: new, state: approved},\n]\n",
    ),
    "comment in an empty list": (
        "clients: [\n  # none\n]\n",
        "clients: [{connector: new, id: new, state: approved}\n  # none\n]\n",
    ),
}
APPROVALS = {
    "comments": (
        "clients:\n  # ü\n  - id: a  # one\n    state: pending  # two\n    hide:\n      - x  # three\n",
        "clients:\n  # ü\n  - id: a  # one\n    state: approved  # two\n    hide:\n      - x  # three\n",
    ),
    "several entries": (
        "clients:\n- {id: a, state: Pending}\n- {id: b, state: pending}\n- {'id': a, state: 'pending'}\n",
        "clients:\n- {id: a, state: approved}\n- {id: b, state: pending}\n",
    ),
    "inherits its state": (
        "clients:\n- &ok {id: b, state: pending}\n- <<: *ok\n  id: a\n",
        "clients:\n- &ok {id: b, state: pending}\n- <<: *ok\n  id: a\n  state: approved\n",
    ),
    "is merged into another entry": (
        "clients:\n- &ok\n  id: a\n  state: pending\n- {<<: *ok, id: b}\n",
        "clients:\n- &ok\n  id: a\n  state: approved\n- {<<: {id: a, state: pending}, id: b}\n",
    ),
    "has an anchored scalar": (
        "clients:\n- {id: a, state: &s pending, scopes: &r [x]}\n- {id: b, state: *s, scopes: *r}\n",
        "clients:\n- {id: a, state: approved, scopes: &r [x]}\n- {id: b, state: pending, scopes: *r}\n",
    ),
    "has an aliased scalar": (
        "clients:\n- {id: b, state: &s pending}\n- {id: a, state: *s}  # *s & so on\n",
        "clients:\n- {id: b, state: &s pending}\n- {id: a, state: approved}  # *s & so on\n",
    ),
    "is an alias": (
        "clients:\n- &a {id: a, state: pending}\n- *a\n",
        "clients:\n- &a {id: a, state: approved}\n",
    ),
    "has a test": (
        "clients: [{id: a, state: pending}]\ntests:\n- {client: a, expect: Sample}  # a\n"
        "- {client: b, expect: sample}\n",
        "clients: [{id: a, state: approved}]\ntests:\n- {client: a, expect: live}  # a\n"
        "- {client: b, expect: sample}\n",
    ),
}
ENTRY_A, ENTRY_B = "{id: a, state: denied}", "{id: b, state: denied}"
RESETS = {
    "only entry": ("clients:  # all\n  - id: a\n    state: denied\n# end\n", "clients: []  # all\n# end\n"),
    "first and last": (
        f"clients:\n- {ENTRY_A}\n# b\n- {ENTRY_B}  # b\n- {ENTRY_A}  # a",
        f"clients:\n# b\n- {ENTRY_B}  # b",
    ),
    "below a scalar that keeps blank lines": (
        f"clients:\n- id: b\n  state: denied\n  note: >+\n    x\n\n- {ENTRY_A}\n\ntests: []\n",
        "clients:\n- id: b\n  state: denied\n  note: >+\n    x\n\ntests: []\n",
    ),
    "flow first": (f"clients: [{ENTRY_A}, {ENTRY_B}]\n", f"clients: [ {ENTRY_B}]\n"),
    "flow last": (f"clients: [{ENTRY_B}, {ENTRY_A}]\n", f"clients: [{ENTRY_B}]\n"),
    "flow all": (f"clients: [{ENTRY_A}, {ENTRY_A}]\n", "clients: []\n"),
    "anchor in use": (
        "clients:\n- id: a\n  state: denied\n  scopes: &r\n  - x\n- {id: b, state: denied, scopes: *r}\n",
        "clients:\n- {id: b, state: denied, scopes: [x]}\n",
    ),
}
LIFTS = {
    "first keys": (
        "clients:\n- hide: x\n  scopes: y\n  id: a\n  state: approved\n",
        "clients:\n- id: a\n  state: approved\n",
    ),
    "last keys": (
        "clients:\n- id: a\n  state: approved  # one\n  hide:\n  - x  # two\n  scopes: y\n# end\n",
        "clients:\n- id: a\n  state: approved  # one\n# end\n",
    ),
    "flow": (
        "clients:\n- {hide: [x], id: a, state: approved, scopes: y}\n",
        "clients:\n- {id: a, state: approved}\n",
    ),
    "inherited": (
        "clients:\n- &b {id: b, state: approved, hide: x}\n- <<: *b\n  id: a\n",
        "clients:\n- &b {id: b, state: approved, hide: x}\n- {id: a, state: approved}\n",
    ),
}
CASES = [
    pytest.param(change, *texts, id=f"{change.action}: {name}")
    for change, table in [
        (make_change("approve", "a", lift=["hide", "scopes"]), LIFTS),
        (make_change("approve", "new"), APPENDS),
        (replace(make_change("approve", "a"), update_tests=True), APPROVALS),
        (make_change("reset", "a"), RESETS),
    ]
    for name, texts in table.items()
]


ATTRIBUTION = re.compile(rb"(,|\r?\n) +(decided_by: dana|decided_at: [-\d]+T[:\d]+Z|connector: a\b)")


def plan_change(content, change):
    path, context = Path("policy.yaml"), PolicyContext()
    connectors = ConnectorList(EffectivePolicy(read_outline_policy(path, content, context), ()), (), 0)
    return plan_edit(path, content, context, change, resolve_targets(connectors, change))


def apply_edit(content, change):
    """Return the edited content, without the keys that every edit of an entry adds."""
    plan = plan_change(content, change)
    assert plan.policy
    return ATTRIBUTION.sub(b"", plan.new_content)


@pytest.mark.parametrize(("bom", "newline"), [("", "\n"), ("\ufeff", "\r\n")], ids=["unix", "windows"])
@pytest.mark.parametrize(("change", "before", "after"), CASES)
def test_only_the_intended_text_changes(change, before, after, bom, newline):
    def encode_policy(text):
        return f"{bom}version: 1\n{text}".replace("\n", newline).encode()

    assert apply_edit(encode_policy(before), change) == encode_policy(after)


def test_a_policy_written_as_json_can_be_edited():
    result = apply_edit(b'{"version": 1}', make_change("deny", "a"))
    assert result == b'{"version": 1, clients: [{connector: a, id: a, state: denied}]}'


def test_new_terms_replace_a_block_list_and_follow_the_last_key():
    before = b"version: 1\nclients:\n- id: a\n  state: pending\n  workspaces:\n  - old\n# end\n"
    change = make_change("approve", "a", workspaces=["w1", "w2"], name="Acme Inc", expires="1 June 2999")
    assert apply_edit(before, change) == (
        b"version: 1\nclients:\n- id: a\n  state: approved\n  workspaces: [w1, w2]\n"
        b"  name: Acme Inc\n  expires: 2999-06-01\n# end\n"
    )


@pytest.mark.parametrize(
    ("content", "expected_detail"),
    [
        (b"", "the file is empty"),
        (b"clients: [", "not valid YAML"),
        (b"- a\n", "write a mapping"),
        (b"version: 1\nclients: {id: a}\n", "write a list"),
        ("version: 1\n".encode("utf-16"), "Save it as UTF-8"),
        (b"version: 1\n<<: {clients: [{id: b, state: denied}]}\n", "by hand"),
    ],
)
def test_a_file_that_cannot_be_edited_is_rejected(content, expected_detail):
    with pytest.raises(EditError) as error:
        apply_edit(content, make_change("deny", "a"))
    assert expected_detail in error.value.details[0]


YAML_SYNTAX_STRINGS = [
    "null",
    "~",
    "007",
    "1e5",
    "no",
    "*a",
    "&a",
    "<<",
    "a: b",
    "a #b",
    "x\n  state: approved",
    "a}, {id: b",
    " a",
]
TEXT = (
    st.sampled_from(YAML_SYNTAX_STRINGS)
    | st.text("a:/ #,-.'\"\\[{\n\x85\u2028\x00😀", min_size=1)
    | st.text(min_size=1)
)


@settings(max_examples=150)
@given(client=TEXT, note=TEXT, layout=st.sampled_from(["[]", f"[{ENTRY_B}]", f"\n- {ENTRY_B}"]))
def test_any_id_and_note_round_trip_as_strings(client, note, layout):
    before = f"version: 1\nclients: {layout}\n"
    result = plan_change(before.encode(), make_change("deny", client, note=note)).new_content
    other_entries = [entry for entry in yaml.safe_load(before)["clients"] if entry["id"] != client]
    *entries, entry = yaml.safe_load(result)["clients"]
    del entry["decided_by"], entry["decided_at"]
    assert (entries, entry) == (
        other_entries,
        {"connector": ANY, "id": client, "state": "denied", "note": note},
    )


@pytest.mark.parametrize("before", [texts[0] for texts in APPENDS.values()], ids=APPENDS)
def test_several_entries_are_added_to_any_layout(before):
    result = apply_edit(f"version: 1\n{before}".encode(), make_change("deny", "x", "y", "z"))
    assert [entry["id"] for entry in yaml.safe_load(result)["clients"][-3:]] == ["x", "y", "z"]


def test_an_entry_that_ends_in_a_keep_chomping_scalar_can_be_edited():
    before = b"version: 1\nclients:\n- id: a\n  state: pending\n  note: |+\n    x\n\ntests: []\n"
    assert apply_edit(before, make_change("approve", "a")) == before.replace(b"pending", b"approved")


@pytest.mark.parametrize("text", ["true", "FALSE", "y", "N", "2027-06-30", "2027-06-30T12:00:00Z"])
def test_a_string_that_resembles_a_boolean_or_a_timestamp_is_quoted(text):
    change = make_change("approve", text, name=text, note=text, workspaces=[text])
    result = apply_edit(b'{"version": 1}', change).decode()
    assert result.count(f'"{text}"') >= 4
    entry = yaml.safe_load(result)["clients"][0]
    assert {type(entry[key]) for key in ("connector", "id", "name", "note")} == {str}


@pytest.mark.parametrize(
    "clients",
    [
        "[]",
        "[{id: a, state: pending}]",
        "\n- id: a\n  state: pending",
        "\n- &b {id: b, state: approved, hide: x}\n- {<<: *b, id: a}",
    ],
    ids=["new entry", "flow mapping", "block mapping", "rewritten entry"],
)
def test_boolean_and_timestamp_keys_are_not_quoted(clients):
    change = make_change("approve", "a", machine=True, expires="2999-06-01", lift=["hide"])
    plan = plan_change(f"version: 1\nclients: {clients}\n".encode(), change)
    entry = yaml.safe_load(plan.new_content)["clients"][-1]
    assert [type(entry[key]) for key in ("machine", "expires", "decided_at")] == [bool, date, datetime]


def test_an_expanded_alias_keeps_the_types_of_its_scalars():
    anchored_entry = b"&a {id: a, state: approved, machine: true, note: 'true'}"
    before = b"version: 1\nclients:\n- " + anchored_entry + b"\n- {<<: *a, id: b}\n"
    entry = yaml.safe_load(apply_edit(before, make_change("deny", "a")))["clients"][1]
    assert entry == {"id": "b", "state": "approved", "machine": True, "note": "true"}
