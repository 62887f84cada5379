"""Encodes references and entries for URLs and forms, and parses submitted forms into changes."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import msgspec
from multidict import MultiMapping

from gateway.admin.console.errors import create_not_found_error
from gateway.approvals.changes import Actor, Change, Reference
from gateway.approvals.connector_row import ScopedDenial
from gateway.approvals.errors import EditError
from gateway.approvals.service import ApprovalService
from gateway.approvals.terms import Terms, parse_terms
from gateway.policy.model import Entry
from gateway.policy.restrictions import RESTRICTION_FIELDS

T = TypeVar("T")

FormFields = dict[str, list[str]]
"""The values of a form by field name. Blank fields are omitted."""

EMPTY_LIST_MARKER = "-"
"""Represents an empty list, which allows nothing. A field with no value means no restriction."""
SELECTION_PREFIX = "select:"
"""With a connector's id, the name of its checkbox. A browser restores checkboxes of one name by position."""
BULK_FORM = "deny-selected"
QUERY_PARAMETER_BY_KIND = {
    "connector": "id",
    "id": "client_id",
    "id_pattern": "id_pattern",
    "redirect_uris": "redirect_uri",
}

_TEXT_KEYS = ("name", "note", "message")
_LIST_KEYS = tuple(name for name, field in RESTRICTION_FIELDS.items() if field.value_type.is_list)


@dataclass(frozen=True)
class Submission:
    form: str
    """The last segment of the form's action URL."""
    fields: FormFields
    is_reviewed: bool = False
    """Whether the review page submitted it."""

    def get_text(self, key: str) -> str:
        return self.fields.get(key, [""])[0]


def convert_reference_to_query(reference: Reference) -> dict[str, object]:
    if reference.text is None:
        return {"redirect_uri": reference.redirect_uris}
    return {QUERY_PARAMETER_BY_KIND[reference.kind]: reference.text}


def parse_reference(query: MultiMapping[str]) -> Reference | None:
    """Return the reference in a URL's `query`, or None if it has none."""
    for kind in ("connector", "id", "id_pattern"):
        if text := query.get(QUERY_PARAMETER_BY_KIND[kind]):
            return Reference(text, kind)
    uris = tuple(filter(None, query.getall("redirect_uri", ())))
    return Reference(redirect_uris=uris) if uris else None


def encode_hidden_value(value: object) -> str:
    """Return JSON, whose escapes prevent a browser from normalizing characters such as line breaks."""
    return json.dumps(value)


def _decode_hidden_value(text: str, value_type: type[T]) -> T:
    try:
        return msgspec.json.decode(text, type=value_type)
    except ValueError:
        raise EditError("Nothing was changed, because the form data is invalid. Reload the page.") from None


def parse_submission(name: str, form: MultiMapping[str]) -> Submission:
    """Raises EditError. Values of `_LIST_KEYS` come from checkboxes, so they are not stripped."""
    fields = _decode_hidden_value(form.get("reviewed", "{}"), FormFields)
    for key in (
        key for key in dict.fromkeys(form) if key not in ("csrf", "form_id", "review_id", "reviewed")
    ):
        fields[key] = [
            text if key in _LIST_KEYS else text.strip() for text in form.getall(key) if text.strip()
        ]
    return Submission(name, {key: texts for key, texts in fields.items() if texts}, "reviewed" in form)


def parse_selection(fields: FormFields) -> dict[str, str]:
    """Return the fingerprint of each connector that is selected in the list, by id."""
    keys = (key for key in fields if key.startswith(SELECTION_PREFIX))
    return {key.removeprefix(SELECTION_PREFIX): fields[key][0] for key in keys}


def convert_entry_to_fields(entry: Entry | None) -> FormFields:
    """Return the initial values of the approval form for `entry`."""
    if not entry:
        return {}
    fields = {key: [" ".join(text.split())] for key in _TEXT_KEYS if (text := getattr(entry, key))}
    if entry.state == "denied":  # An approval removes the denial's message.
        fields.pop("message", None)
    for field, value in entry.restrictions.iterate_fields():
        fields[field.name] = (
            (sorted(value) or [EMPTY_LIST_MARKER]) if field.value_type.is_list else [str(value)]
        )
    return fields | ({"machine": ["on"]} if entry.machine else {})


def merge_submitted_fields(
    current: FormFields, submission: Submission | None, requested_scopes: Sequence[str]
) -> dict[str, FormFields]:
    """Return the values of a connector's forms by form name, given its approval's `current` values.

    A term that someone has changed since the form was loaded gets its current value, except for a typed note.
    """
    fields_by_form = {
        "approve": current | ({"scopes": [*requested_scopes]} if requested_scopes else {}),
        "deny": {},
    }
    if submission and submission.form != "approve":
        fields_by_form[submission.form] = submission.fields
    elif submission:
        with suppress(EditError):
            initial = _decode_hidden_value(submission.get_text("initial"), FormFields)
            changed_keys = {key for key in {*initial, *current} if initial.get(key) != current.get(key)}
            if submission.fields.get("note") != initial.get("note"):
                changed_keys.discard("note")
            fields = submission.fields | {key: current.get(key, []) for key in changed_keys}
            fields_by_form["approve"] = {key: texts for key, texts in fields.items() if texts}
    return fields_by_form


async def parse_change(
    service: ApprovalService, submission: Submission, query: MultiMapping[str], actor: Actor
) -> Change:
    """Return the change that `submission` specifies for the connector in `query`. Raises EditError."""
    fields = submission.fields
    if submission.form == BULK_FORM:
        fingerprints = {Reference(key, "connector"): text for key, text in parse_selection(fields).items()}
    elif reference := parse_reference(query):
        fingerprints = {reference: submission.get_text("fingerprint")}
    else:
        raise create_not_found_error()
    # Only the approver enters these URIs, so a * in one is a pattern.
    extra_uris = tuple(fields.get("pattern", ()))
    change = Change(
        "deny",
        tuple(
            replace(each, redirect_uris=each.redirect_uris + extra_uris, wildcard=bool(extra_uris))
            for each in fingerprints
        ),
        actor,
        included_ids=frozenset(submission.get_text("include").split()),
        accepts_unseen="unseen" in fields,
        update_tests="update_tests" in fields,
        fingerprints={
            (each.text if each.kind == "connector" and each.text else each): text
            for each, text in fingerprints.items()
        },
    )
    if submission.form == "approve":
        return replace(
            change,
            action="approve",
            terms=await _parse_changed_terms(service, submission),
            application_revisions=tuple(fields.get("application", ())),
            has_shown_applications=True,
        )
    if workspace := query.get("workspace"):  # The form is on that workspace's page.
        return replace(
            change, action="reset" if submission.form == "reset" else "deny", workspaces=(workspace,)
        )
    if submission.form == "reset":
        denial = _decode_hidden_value(submission.get_text("scoped_denial") or "[[], []]", ScopedDenial)
        return replace(change, action="reset", workspaces=denial.workspaces, subjects=denial.subjects)
    texts = fields.get("only_workspaces")
    lines = submission.get_text("only_subjects").splitlines()  # A subject may contain commas and spaces.
    return replace(
        change,
        terms=parse_terms(note=submission.get_text("reason"), message=submission.get_text("message")),
        workspaces=tuple(await service.split_list("workspaces", texts)) if texts else (),
        subjects=tuple(dict.fromkeys(filter(None, map(str.strip, lines)))),
    )


async def _parse_changed_terms(service: ApprovalService, submission: Submission) -> Terms:
    """Return the terms that differ from the form's initial values. A cleared field lifts its term."""
    initial, fields = (
        _decode_hidden_value(submission.get_text("initial"), FormFields),
        dict(submission.fields),
    )
    for key in _LIST_KEYS:
        if texts := fields.get(f"other_{key}"):
            fields[key] = list(dict.fromkeys([*fields.get(key, ()), *await service.split_list(key, texts)]))
    keys = (*_TEXT_KEYS, *RESTRICTION_FIELDS)
    changed_keys = [key for key in keys if set(fields.get(key, ())) != set(initial.get(key, ()))]
    if "application" in fields and "scopes" not in changed_keys:  # Otherwise the application's would apply.
        changed_keys.append("scopes")
    values: dict[str, Any] = {
        key: [name for name in fields[key] if name != EMPTY_LIST_MARKER]
        if key in _LIST_KEYS
        else fields[key][0]
        for key in changed_keys
        if key in fields
    }
    if ("machine" in fields) != ("machine" in initial):
        values["machine"] = "machine" in fields
    lifted_keys = [key for key in changed_keys if key not in fields]
    return parse_terms(**values, native="native" in fields, lift=lifted_keys)
