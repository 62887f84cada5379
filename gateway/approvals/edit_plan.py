"""Computes the policy file's new content for a change, without I/O.

The result is validated as the gateway will validate it. Only a denial is planned for a file that has other
errors.
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from gateway.approvals.changes import Change, Target
from gateway.approvals.editor import PolicyEditor
from gateway.approvals.entry_edits import EntryEdits
from gateway.approvals.errors import EditError, PolicyTestError
from gateway.approvals.raw_entries import get_normalized_value, parse_outlines
from gateway.common.document import Document, parse_text_scalar
from gateway.common.errors import ConfigError, Problem
from gateway.common.files import pause_gc
from gateway.policy.context import PolicyContext
from gateway.policy.engine import Policy
from gateway.policy.load import compile_policy, run_policy_tests
from gateway.policy.model import Entry, Expectation, PolicyFile
from gateway.policy.selector import ClientSelector
from gateway.policy.simulate import build_test_identity, find_contradicting_decision


class EditPlan(NamedTuple):
    old_content: bytes
    new_content: bytes
    policy: Policy | None
    """None if the gateway will reject `new_content`, because of `problems`."""
    problems: tuple[Problem, ...]
    notes: list[str]
    lifts_denial: bool

    @property
    def changes_file(self) -> bool:
        return self.new_content != self.old_content

    @property
    def policy_hash(self) -> str | None:
        return self.policy.hash if self.policy else None


@pause_gc()
def plan_edit(
    path: Path, old_content: bytes, context: PolicyContext, change: Change, targets: Sequence[Target]
) -> EditPlan:
    """Return the result of applying `change` to `old_content`. Raises EditError."""
    try:
        return _plan_edit(path, old_content, context, change, targets)
    except ConfigError as error:
        raise EditError("The policy was not changed, because it would not load:", error.problems) from None


def read_outline_policy(path: Path, content: bytes, context: PolicyContext) -> Policy:
    """Return the connectors of a policy file that does not load, so that a denial can name one."""
    entries: tuple[Entry, ...] = ()
    with suppress(ConfigError):
        editor = PolicyEditor(Document(path, content, parse_text_scalar), content)
        entries = tuple(parse_outlines(editor.get_mappings("clients")).values())
    return Policy(PolicyFile.model_construct(version=1, clients=entries), {}, context)


def _plan_edit(
    path: Path, old_content: bytes, context: PolicyContext, change: Change, targets: Sequence[Target]
) -> EditPlan:
    editor = PolicyEditor(Document(path, old_content, parse_text_scalar), old_content)
    edits = EntryEdits(editor.get_mappings("clients"), change, targets)
    editor, notes, lifts_denial = _apply_entry_edits(editor, edits), edits.notes, edits.lifts_denial
    selectors = [change.narrow_selector(each) for target in targets for each in target.selectors]
    test_indexes = list(_find_selected_tests(editor, context, selectors))
    document, new_content = editor.build_document()
    try:
        policy = compile_policy(document, new_content, context)
        if failures := _find_failing_tests(policy, context, test_indexes):
            if not (change.update_tests or change.action == "deny"):
                raise PolicyTestError(
                    "Nothing was changed, because the policy's tests expect otherwise:",
                    (
                        f"tests[{index}] expects {policy.file.tests[index].expect}, not {failures[index]}."
                        for index in failures
                    ),
                )
            editor = PolicyEditor(document, new_content)
            notes += _update_test_expectations(editor, failures)
            document, new_content = editor.build_document()
            policy = compile_policy(document, new_content, context)
        run_policy_tests(document, policy, context)
        if document.problems:
            raise ConfigError(*document.problems)
    except ConfigError as error:
        if change.action != "deny":
            raise
        editor = PolicyEditor(Document(path, new_content, parse_text_scalar), new_content)
        notes += _update_test_expectations(editor, dict.fromkeys(test_indexes, "denied"))
        _, new_content = editor.build_document()
        return EditPlan(old_content, new_content, None, error.problems, notes, lifts_denial)
    return EditPlan(old_content, new_content, policy, (), notes, lifts_denial)


def _apply_entry_edits(editor: PolicyEditor, edits: EntryEdits) -> PolicyEditor:
    written = [draft for draft in edits.drafts if draft.updates and not draft.is_removed]
    for draft in written:
        if draft.index is None:
            editor.append_item(
                "clients", {key: value for key, value in draft.updates.items() if value is not None}
            )
        else:
            editor.update_item("clients", draft.index, draft.updates)
    removed_indexes = [draft.index for draft in edits.drafts if draft.is_removed and draft.index is not None]
    if written and removed_indexes:  # An insertion may be positioned in the text that a removal deletes.
        editor = PolicyEditor(*editor.build_document())
    editor.remove_items("clients", removed_indexes)
    return editor


def _find_selected_tests(
    editor: PolicyEditor, context: PolicyContext, selectors: Sequence[ClientSelector]
) -> Iterator[int]:
    """Yield the index of each policy test whose identity matches one of `selectors`."""
    empty_policy = Policy(PolicyFile(version=1), {}, context)
    for index, item in editor.get_mappings("tests").items():
        with suppress(ValidationError):
            identity = build_test_identity(empty_policy, Expectation.model_validate(item))
            if any(selector.matches(identity) for selector in selectors):
                yield index


def _update_test_expectations(editor: PolicyEditor, modes_by_index: Mapping[int, str]) -> list[str]:
    notes, tests = [], editor.get_mappings("tests")
    for index, mode in modes_by_index.items():
        if (expected := get_normalized_value(tests[index], "expect")) != mode:
            editor.update_item("tests", index, {"expect": mode})
            notes.append(f"Updated tests[{index}], which expected {expected}, to expect {mode}.")
    return notes


def _find_failing_tests(policy: Policy, context: PolicyContext, test_indexes: list[int]) -> dict[int, str]:
    """Return the actual mode of each failing test among `test_indexes`, by index."""
    tool_scopes = context.tool_scopes or {}
    modes_by_index: dict[int, str] = {}
    for index in test_indexes:
        test = policy.file.tests[index]
        if test.tool is None or test.tool in tool_scopes:
            required_scopes = tool_scopes[test.tool] if test.tool else frozenset()
            if decision := find_contradicting_decision(policy, test, required_scopes, time.time()):
                modes_by_index[index] = decision.mode
    return modes_by_index
