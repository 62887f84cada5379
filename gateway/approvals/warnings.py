"""Warnings about a change that is valid, but will not do what the approver probably meant."""

from collections.abc import Iterator, Sequence

from gateway.approvals import formatters
from gateway.approvals.changes import Change
from gateway.approvals.connector_list import ConnectorList
from gateway.approvals.connector_row import ConnectorRow
from gateway.approvals.evidence import suggest_pattern
from gateway.config.tools import Catalog
from gateway.policy.decision import Denied
from gateway.policy.lint import lint_hidden_paths
from gateway.state.backends.base import Persistence

NO_BLOCK = (
    "No block was stored, so a rollback of the policy would end this denial. Repeat it later to add one."
)
BLOCK_STAYS_UNTIL_DEPLOYED = "Its block stays. Once the edit is deployed, repeat this here to lift it."
BLOCK_STAYS_UNTIL_CONFIRMED = (
    "Its block stays, because a process with another policy could give it more access than you approved. "
    "Once every process has the same entries, repeat this to lift the block."
)
BLOCK_STAYS_AFTER_FILE_EDIT = (
    "No edit of the file lifts a block. Once this is deployed, repeat the command there without --file-only."
)


def check_persistence(persistence: Persistence | None) -> list[str]:
    if persistence not in ("none", "snapshots"):
        return []
    return [
        "The state store has `appendonly` off, so a restart of it and the gateway can lose the block. "
        "Set `appendonly yes` there, and commit the denial to the policy."
    ]


def collect_warnings(
    connectors: ConnectorList, change: Change, rows: Sequence[ConnectorRow], tools: Catalog | None
) -> list[str]:
    """`connectors` and `rows` are those after `change`."""
    messages: list[str] = []
    for row in rows:
        if change.action == "reset":
            messages += _check_remaining_rules(change, row)
            continue
        messages += _check_client_ids(row)
        if change.action == "approve":
            messages += _check_approval_effect(connectors, row)
            messages += _check_scopes(row, tools)
            hide_warnings = lint_hidden_paths(
                change.terms.get("hide") or (), tools.row_paths if tools else ()
            )
            messages += (f"Note: {warning}" for warning in hide_warnings)
        elif not change.is_narrowed and (pattern := suggest_pattern(connectors, row)):
            messages.append(f"If it has a redirect URI for each user, also deny the pattern {pattern}.")
    return list(dict.fromkeys(messages))


def _check_client_ids(row: ConnectorRow) -> Iterator[str]:
    for client_id in (selector.values[0] for selector in row.selectors if selector.kind == "id"):
        if client_id != client_id.strip():
            yield f"This id starts or ends with a space, so it is not {client_id.strip()!r}."
        if "*" in client_id:
            yield "The * in this id stands only for itself. Write an id_pattern entry to match many."


def _check_approval_effect(connectors: ConnectorList, row: ConnectorRow) -> Iterator[str]:
    """Yield the reason why the approval does not give `row` live data, if it does not."""
    if row.state == "approved":
        caller = row.seen.caller if row.seen else None
        if caller and not connectors.policy.base.decide(caller, connectors.now).connector:
            yield from formatters.format_near_misses(connectors.policy.base, caller)
        return
    if row.decision.code in ("users_only", "ask_api"):
        yield "It uses machine tokens. Approve it with the machine option to cover them."
    else:
        location = formatters.format_rule_location(row.decision)
        yield f"The approval does not apply to it: {row.decision.reason} ({location})."


def _check_scopes(row: ConnectorRow, tools: Catalog | None) -> Iterator[str]:
    decision = row.decision
    if isinstance(decision, Denied) or decision.restrictions.scopes is None or not tools:
        return
    if all(decision.restrictions.has_withheld_scope(tool.scopes) for tool in tools.values() if tool.scopes):
        yield "It can call no tool that needs a scope. It gets only the scopes that all its approvals allow."


def _check_remaining_rules(change: Change, row: ConnectorRow) -> Iterator[str]:
    """Yield the rules that still match after a reset. If it is narrowed, unnarrowed entries are omitted."""
    entries = row.matching_entries.values()
    remaining_rules = [str(entry.selector) for entry in entries if entry.only_for or not change.is_narrowed]
    remaining_rules += (f"the block on {block.selector}" for block in row.uncommitted_blocks)
    if remaining_rules:
        yield f"Still matched by {'; '.join(remaining_rules)}."
