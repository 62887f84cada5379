"""Formats decisions, entries, blocks, changes and processes for the command line and the console."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from gateway.approvals.changes import Change, Target
from gateway.approvals.checkout_command import format_block_command
from gateway.approvals.connector_row import ConnectorRow
from gateway.auth.caller import Identity
from gateway.common.printable import format_count
from gateway.policy.blocks import Block
from gateway.policy.decision import Decision, Denied
from gateway.policy.effective import EffectivePolicy
from gateway.policy.engine import Policy
from gateway.policy.model import Entry
from gateway.policy.restrictions import RATE, RESTRICTION_FIELDS, Restrictions
from gateway.state.change_log import ChangeRecord
from gateway.state.connectors.records import MAX_DISTINCT
from gateway.state.processes import ProcessStatus

_OUTCOME_BY_MODE = {"live": "gets live data", "sample": "gets sample data", "denied": "is refused"}
_ACCESS_BY_MODE = {"live": "live data", "sample": "sample data", "denied": "no access"}
_PAST_TENSE_BY_ACTION = {
    "approve": "approved",
    "deny": "denied",
    "turn_off": "turned off",
    "turn_on": "turned on",
    "request_changes": "asked for changes to",
    "delete_contact": "deleted an applicant's contact for",
    "delete_application": "deleted an application for",
}
CHANNEL_BY_VIA = {"command": "by command", "console": "in the console", "api": "through the API"}


def format_decision(decision: Decision) -> str:
    """Return the predicate of a sentence whose subject is the client, such as "gets live data: …"."""
    outcome = _OUTCOME_BY_MODE[decision.mode]
    if decision.code == "ask_api":
        outcome = "gets sample data unless the API accepts its token"
    return f"{outcome}: {decision.reason} ({format_rule_location(decision)})."


def format_target(target: Target) -> str:
    """Return a sentence that says which connector a reference resolved to."""
    label = f"{target.connector} ({target.name})" if target.name else target.connector
    former_ids = sorted(target.row_ids - {target.connector})
    more = f" and {len(former_ids) - 3:,} more" if former_ids[3:] else ""
    origin = f", listed until now as {', '.join(former_ids[:3])}{more}" if former_ids else ""
    noun = "Connector" if target.is_whole else "Part of the connector"
    return f"{noun} {label}{origin}: {', '.join(map(str, target.selectors))}"


def format_narrowed_denial(target: Target, change: Change) -> str:
    only_for = change.narrow_selector(target.selectors[0]).format_only_for()
    return f"{target.connector} is refused for {only_for}. Its other callers get what they got before."


def format_effect(row: ConnectorRow, old: Decision, new: Decision) -> str:
    """Return a sentence about a connector whose decision would change from `old` to `new`."""
    access = _ACCESS_BY_MODE[new.mode] if old.mode != new.mode else "other restrictions"
    kind = ", an API key," if row.is_api_key else ""
    values = ", ".join(row.redirect_uris[:3] or map(str, row.selectors))
    return f"{row.label}{kind} has {_ACCESS_BY_MODE[old.mode]} and would get {access}: {values}"


def format_rule_location(decision: Decision) -> str:
    return f"{decision.rule}, line {decision.line}" if decision.line else decision.rule


def format_decision_restrictions(decision: Decision) -> dict[str, str]:
    """Return the text of each effective restriction, by label."""
    if isinstance(decision, Denied):
        return {}
    texts = _format_restrictions(decision.restrictions, machine=decision.machine, with_rates=False)
    return texts | {"Rate": str(decision.rate)}


def convert_decision_to_json(decision: Decision) -> dict[str, Any]:
    values = {key: getattr(decision, key) for key in ("mode", "rule", "line", "code", "reason")}
    if isinstance(decision, Denied):
        return values
    for name, field in RESTRICTION_FIELDS.items():
        if field.value_type is not RATE:  # `rate` is the one that applies to this decision.
            value = getattr(decision.restrictions, name)
            values[name] = None if value is None else field.value_type.to_json(value)
    return values | {"machine": decision.machine, "rate": str(decision.rate)}


def format_entry_terms(entry: Entry, *, with_restrictions: bool) -> dict[str, str]:
    """Return the text of each term of `entry`, by label. `with_restrictions` includes its restrictions."""
    terms = {
        "Only for": entry.selector.format_only_for(),
        "Name": entry.name,
        "Note": entry.note,
        "Message": entry.message,
        "Native apps": "covered" if entry.native else None,
        "Decided by": entry.decided_by,
        "Decided at": entry.decided_at and format_timestamp(entry.decided_at.timestamp()),
    }
    if with_restrictions:
        terms |= _format_restrictions(entry.restrictions, machine=entry.machine, with_rates=True)
    return {label: text for label, text in terms.items() if text}


def _format_restrictions(restrictions: Restrictions, *, machine: bool, with_rates: bool) -> dict[str, str]:
    fields = (
        (field, value)
        for field, value in restrictions.iterate_fields()
        if with_rates or field.value_type is not RATE
    )
    texts = {field.label: field.format_value(value) for field, value in fields}
    return texts | ({"Machine tokens": "covered"} if machine else {})


def format_near_misses(policy: Policy, identity: Identity) -> list[str]:
    reasons = policy.find_redirect_mismatch_reasons(identity)
    return [
        f"It does not match the approval in clients[{index}]: {reason}." for index, reason in reasons.items()
    ]


def format_block(block: Block) -> str:
    note = f" Note: {block.note}" if block.note else ""
    return f"{block.selector} was blocked by {block.by or 'someone'} at {format_timestamp(block.at)}.{note}"


def convert_block_to_json(policy: EffectivePolicy, block: Block, config_path: Path) -> dict[str, Any]:
    return block.to_json() | {
        "at": format_timestamp(block.at),
        "command": format_block_command(policy, block, config_path),
    }


def format_action(action: str) -> str:
    """Return the verb of a sentence whose object is the connector."""
    return _PAST_TENSE_BY_ACTION.get(action, action)


def format_applications(row: ConnectorRow) -> str | None:
    """Return the number of the row's applications, and of those that wait for an amendment."""
    if not row.applications:
        return None
    text = format_count(len(row.applications), "application")
    if not (waiting_count := sum(header.status == "changes_requested" for header in row.applications)):
        return text
    return f"{text}, changes requested" + (
        f" to {waiting_count}" if waiting_count < len(row.applications) else ""
    )


def format_requests(row: ConnectorRow) -> str | None:
    """Return how many users and workspaces have asked for the connector."""
    if not ((summary := row.application_summary) and summary.user_count):
        return None
    counts = {"user": summary.user_count, "workspace": summary.workspace_count}
    return "Requested by " + " in ".join(
        f"{count}+ {noun}s" if count >= MAX_DISTINCT else format_count(count, noun)
        for noun, count in counts.items()
        if count
    )


def format_change_record(record: ChangeRecord) -> str:
    actor = record.by if record.verified else f"{record.by} (unverified)"
    channel = CHANNEL_BY_VIA.get(record.via, record.via)
    terms = [
        f"{key} lifted"
        if value is None
        else f"{key}: {value if isinstance(value, str) else ', '.join(value)}"
        for key, value in record.terms.items()
    ]
    values, only_for = record.selector.format_values(), record.selector.format_only_for()
    label = f"{record.connector} ({record.name})" if record.name else record.connector or values
    details = [*([values] if record.connector not in (None, values) else ()), *terms]
    target = f"{label} for {only_for}" if only_for else label
    sentence = f"{actor} {format_action(record.action)} {target} {channel} at {format_timestamp(record.at)}"
    return f"{sentence} ({'; '.join(details)})." if details else f"{sentence}."


def format_process(process: ProcessStatus, now: float) -> str:
    state = (
        f"silent, last reported {format_time_ago(process.at, now)}" if process.is_silent(now) else "reporting"
    )
    blocks = format_count(len(process.blocks), "block")
    return f"{process}: policy {process.policy_hash or 'unknown'}, {blocks}, {state}"


def convert_process_to_json(process: ProcessStatus, now: float) -> dict[str, Any]:
    values = {key: getattr(process, key) for key in ("id", "host", "pid", "policy_hash", "rejecting")}
    return values | {
        "blocks": len(process.blocks),
        "at": format_timestamp(process.at),
        "silent": process.is_silent(now),
    }


def format_time_ago(timestamp: float, now: float) -> str:
    for unit, seconds in (("d", 86400), ("h", 3600), ("min", 60)):
        if now - timestamp >= seconds:
            return f"{int((now - timestamp) // seconds)} {unit} ago"
    return "just now"


def format_timestamp(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
