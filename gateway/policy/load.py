"""Reads the policy file, checks it against the config and the tools, and runs its tests."""

import time
from collections.abc import Collection
from pathlib import Path

from gateway.common.document import Document, Location, parse_text_scalar
from gateway.common.errors import ConfigError, suggest_choice
from gateway.common.files import pause_gc
from gateway.common.model import validate_model
from gateway.policy.context import PolicyContext
from gateway.policy.engine import Policy
from gateway.policy.model import Entry, PolicyFile
from gateway.policy.simulate import find_contradicting_decision


@pause_gc()
def read_policy(path: Path, content: bytes, context: PolicyContext) -> Policy:
    """Parse and validate `content`, and run its tests. Raises ConfigError."""
    document = Document(path, content, parse_text_scalar)
    policy = compile_policy(document, content, context)
    run_policy_tests(document, policy, context)
    if document.problems:
        raise ConfigError(*document.problems)
    return policy


def compile_policy(document: Document, content: bytes, context: PolicyContext) -> Policy:
    """Build the policy without running its tests.

    Raises ConfigError for a schema violation. Other problems are appended to `document.problems`.
    """
    file = validate_model(PolicyFile, document, document.data)
    if file is None:
        raise ConfigError(*document.problems)
    lines = {key: document.get_line_number([key]) for key in ("default", "api_keys") if key in document.data}
    lines |= {
        f"clients[{index}]": line for index, line in enumerate(document.list_item_line_numbers(["clients"]))
    }
    if context.tool_scopes is not None:
        known_scopes = frozenset[str]().union(*context.tool_scopes.values())
        _check_scopes_and_hidden_paths(document, file, known_scopes, context.row_paths)
    # With any other credential the API would authenticate the gateway, and so accept every caller.
    if file.api_keys == "ask_api" and not (context.forwards_token and file.default == "pending"):
        document.report_problem(
            ["api_keys"], "ask_api needs the same_resource credential and `default: pending`."
        )
    for index, entry in enumerate(file.clients):
        for key, message in context.find_unmatchable_keys(entry.selector):
            document.report_problem(["clients", index, *key.split(".")], message)
        if entry.workspaces or entry.only_for:
            _check_workspace_commas(document, index, entry)
    policy = Policy(file, lines, context, document.path, content)
    for index, connector_id in enumerate(policy.connector_ids):
        # A denial of a misspelt connector would refuse nobody.
        if file.clients[index].selector.kind == "connector" and not policy.list_selectors(connector_id):
            suggestion = suggest_choice(
                connector_id, filter(policy.list_selectors, policy.entries_by_connector)
            )
            message = f"no entry of {connector_id!r} has a selector. {suggestion}"
            document.report_problem(["clients", index, "connector"], message)
    return policy


def _check_workspace_commas(document: Document, entry_index: int, entry: Entry) -> None:
    """Report unquoted ids with a comma. YAML parses `- a, b` as one item, which would match nothing."""
    workspaces_by_keys = {
        ("workspaces",): entry.workspaces or (),
        ("only_for", "workspaces"): entry.selector.workspaces,
    }
    for keys, workspaces in workspaces_by_keys.items():
        for index, workspace in enumerate(workspaces):
            location: Location = ("clients", entry_index, *keys, index)
            if "," in workspace and not document.is_quoted(location):
                message = "is not one value. Write several as a list: [a, b]. Quote an id that has a comma."
                document.report_problem(location, f"{workspace!r} {message}")


def _check_scopes_and_hidden_paths(
    document: Document, file: PolicyFile, known_scopes: frozenset[str], row_paths: Collection[str]
) -> None:
    for index, entry in enumerate(file.clients):
        if entry.state != "approved":
            continue  # Its restrictions are unused, so an error in them must not prevent a denial.
        for path in entry.hide:
            if path not in row_paths:  # A misspelt path would hide nothing.
                message = f"no tool's rows have {path!r}. {suggest_choice(path, row_paths)}"
                document.report_problem(["clients", index, "hide"], message)
        for scope in entry.scopes or ():
            if scope not in known_scopes:
                message = f"no tool needs {scope!r}. {suggest_choice(scope, sorted(known_scopes))}"
                document.report_problem(["clients", index, "scopes"], message)


def run_policy_tests(document: Document, policy: Policy, context: PolicyContext) -> None:
    now, tool_scopes = time.time(), context.tool_scopes
    for index, test in enumerate(policy.file.tests):
        required_scopes: frozenset[str] = frozenset()
        if test.tool:
            if tool_scopes is None:
                continue
            if test.tool not in tool_scopes:
                document.report_problem(
                    ["tests", index, "tool"], f"no such tool. {suggest_choice(test.tool, tool_scopes)}"
                )
                continue
            required_scopes = tool_scopes[test.tool]
        if decision := find_contradicting_decision(policy, test, required_scopes, now):
            rule_location = f"{decision.rule}, line {decision.line}" if decision.line else decision.rule
            message = f"{test.client!r} gets {decision.mode}, not {test.expect}: {decision.reason}"
            message += f" ({rule_location}). Change the entry or the test."
            document.report_problem(["tests", index], message)
