"""Prints the result of a change, or why it was rejected."""

import sys
from pathlib import Path

import typer

from gateway.approvals import formatters
from gateway.approvals.errors import (
    EditError,
    NativeUriError,
    OtherConnectorsError,
    PolicyTestError,
    ReadOnlyError,
    ScopesRequiredError,
)
from gateway.approvals.result import ChangeResult
from gateway.cli.clients.context import (
    print_lines,
    print_restrictions,
    print_to_stderr,
)


def print_edit_error(error: EditError) -> None:
    print_to_stderr(error, *error.details)
    if isinstance(error, OtherConnectorsError):
        print_to_stderr(f"To accept that, add --include={','.join(error.effects_by_id)}")
    if isinstance(error, NativeUriError):
        print_to_stderr("Add --native to do so.")
    if isinstance(error, ScopesRequiredError):
        print_to_stderr("Read `clients applications`. Then add --application, --scopes or --lift scopes.")
    if isinstance(error, PolicyTestError):
        print_to_stderr("Add --update-tests to change them too.")
    if isinstance(error, ReadOnlyError):
        print_to_stderr(
            "Run this in the checkout that it comes from, and commit the result:",
            *(f"  {line}" for line in error.command.splitlines()),
        )
        print_to_stderr("Or apply this patch there:")
        if sys.stderr.isatty():
            print_to_stderr(*error.patch.splitlines())
        else:  # With its control characters escaped, the patch would not apply.
            typer.echo(error.patch, err=True, nl=False)


def print_connector(result: ChangeResult) -> None:
    [target], change = result.targets, result.change
    print_lines(formatters.format_target(target), *result.notes)
    is_narrowed_denial = change.action == "deny" and change.is_narrowed
    if is_narrowed_denial:
        print_lines(formatters.format_narrowed_denial(target, change))
    for row in () if is_narrowed_denial else result.rows:
        subject = target.connector if target.is_whole else ", ".join(map(str, target.selectors))
        print_lines(f"{subject} {formatters.format_decision(row.decision)}")
        print_restrictions(row.decision)
        if (
            row.seen
            and row.seen.caller.registration
            and row.selectors[0].kind != "id"
            and change.action != "reset"
        ):
            print_lines(f"Registrations seen: {row.client_count:,}. Later ones are covered too.", indent="  ")
        print_lines(*row.exceptions, indent="  ")
        is_unseen_id = row.selectors[0].kind == "id" and not target.row_ids
        if change.action == "approve" and is_unseen_id and not (row.approval and row.approval.machine):
            print_lines(
                "It was evaluated as a user's token. If it is a machine client, approve it with --machine."
            )
    print_lines(*result.warnings)


def print_save_result(path: Path, result: ChangeResult) -> None:
    if result.save_error:
        print_to_stderr("A block in the state store refuses it.")
        print_edit_error(result.save_error)
    elif result.plan and result.plan.problems:
        suffix = " A block in the state store refuses it meanwhile." if result.is_blocked else ""
        print_to_stderr(
            f"The denial is in {path}, which applies only once these are fixed.{suffix}",
            *result.plan.problems,
        )
    elif result.plan:
        verb = "Saved" if result.plan.changes_file else "No change was needed to"
        print_lines(f"{verb} {path} (policy {result.plan.policy_hash}).")
