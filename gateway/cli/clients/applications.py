"""`clients applications`, `request-changes` and `delete-application`."""

import json
import shlex
import textwrap
import unicodedata
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path

import structlog
import typer

from gateway.approvals import formatters
from gateway.approvals.application_review import VERIFICATION_LABELS, ApplicationReview
from gateway.approvals.application_service import ApplicationService, load_reviews
from gateway.approvals.changes import Actor
from gateway.approvals.connector_list import ConnectorList
from gateway.approvals.connector_row import ConnectorRow
from gateway.approvals.errors import EditError
from gateway.approvals.lookup import find_text
from gateway.cli.clients.context import CliContext, get_login_name, print_lines
from gateway.cli.clients.reports import format_connector_details
from gateway.common.printable import escape_unprintable
from gateway.runtime.startup import DEFAULT_CONFIG, exit_with_error
from gateway.state.store import StateError

CLAIM_WIDTH = 48  # Terminal columns, so that the terminal does not wrap a line of claims past its prefix.


def print_applications(config_path: Path, text: str | None, *, as_json: bool) -> None:
    context = CliContext(config_path)
    try:
        connectors = context.load_connectors([text] if text else [])
        _exit_if_policy_is_invalid(context)
        rows = connectors.rows if text is None else [_find_row(connectors, text)]
        reviews = context.query_store(lambda store: load_reviews(store, connectors.policy.base, rows)) or []
    except StateError as error:
        exit_with_error(f"The applications cannot be read: {error}")
    except EditError as error:
        exit_with_error(error, *error.details)
    context.warn_if_store_is_missing()
    if as_json:
        typer.echo(json.dumps([review.to_json() for review in reviews], indent=2))
        return
    if not reviews:
        print_lines("No application is on record.")
    previous_row = None
    for review in reviews:
        if (row := connectors.rows_by_id[review.connector]) is not previous_row:
            print_lines(*([""] if previous_row else []), f"Connector {row.label}: {row.state}")
            print_lines(*format_connector_details(connectors, row), indent="  ")
            previous_row = row
        print_lines("", *_format_review(review, connectors.now))
        if row.state == "pending":
            print_lines(f"  To approve: {_format_approve_command(review, config_path)}")


def run_action(
    config_path: Path, by: str | None, action: Callable[[ApplicationService], Awaitable[str]]
) -> None:
    """Print the result of `action`. Exit with status 1 if it changed nothing."""
    context, actor = CliContext(config_path), Actor(get_login_name() if by is None else by)
    log = structlog.get_logger().bind(via="command", actor=actor.name)
    try:
        policy = context.load_policy(context.query_store(lambda store: store.blocks.list_active()) or ())
        _exit_if_policy_is_invalid(context)
        headline = context.query_store(lambda store: action(ApplicationService(store, policy, log, actor)))
    except StateError as error:
        exit_with_error(f"The state store failed: {error}")
    except EditError as error:
        exit_with_error(*map(escape_unprintable, (error, *error.details)))
    if headline is None:
        context.warn_if_store_is_missing()
        exit_with_error("Nothing was changed.")
    print_lines(headline)


def _exit_if_policy_is_invalid(context: CliContext) -> None:
    if context.policy_errors:  # Without the policy, an application's connector and state are unknown.
        exit_with_error(*context.policy_errors)


def _find_row(connectors: ConnectorList, text: str) -> ConnectorRow:
    if row := find_text(connectors, text).row:
        return row
    raise EditError(f"No connector fits {text!r}.")


def _format_review(review: ApplicationReview, now: float) -> Iterator[str]:
    application = review.application
    yield f"Application {review.revision}: {VERIFICATION_LABELS[review.verification]}"
    times = f"Submitted {formatters.format_time_ago(application.submitted_at, now)}"
    if application.updated_at > application.submitted_at:
        times += f", amended {formatters.format_time_ago(application.updated_at, now)}"
    yield f"  {times}"
    if request := application.change_request:
        yield f"  Changes requested by {request.by}: {request.message}"
    yield f"  Proven by DNS: {', '.join(review.proven_hosts) or 'nothing'}"
    if review.unproven_hosts:
        yield f"  Not proven: {', '.join(review.unproven_hosts)}"
    yield from (f"  Warning: {warning}" for warning in review.warnings)
    yield "  Claimed by the applicant, and unverified:"
    for label, text in review.format_claims().items():
        lines = (line for each in text.splitlines() for line in _wrap_claim(escape_unprintable(each)))
        yield from (f"    {'' if index else label:<14} | {line}" for index, line in enumerate(lines))


def _wrap_claim(text: str) -> list[str]:
    has_wide_characters = any(unicodedata.east_asian_width(character) in ("W", "F") for character in text)
    width = CLAIM_WIDTH // 2 if has_wide_characters else CLAIM_WIDTH
    return textwrap.wrap(text, width, break_on_hyphens=False)


def _format_approve_command(review: ApplicationReview, config_path: Path) -> str:
    config_option = [] if config_path == DEFAULT_CONFIG else ["--config", str(config_path)]
    options = ["--connector", review.connector, "--application", review.revision, *config_option]
    return f"signalraven-gateway clients approve {shlex.join(options)}"
