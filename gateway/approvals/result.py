"""The result of a change, and whether it is in force."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum, auto

from gateway.approvals.changes import Actor, Change, Reference, Target
from gateway.approvals.connector_list import ConnectorList
from gateway.approvals.connector_row import ConnectorRow
from gateway.approvals.edit_plan import EditPlan
from gateway.approvals.errors import EditError
from gateway.approvals.lookup import find_connector
from gateway.approvals.targets import resolve_targets
from gateway.policy.connector_ids import derive_client_connector_id, derive_uri_connector_id
from gateway.policy.decision import Live
from gateway.policy.model import Entry
from gateway.policy.selector import ClientSelector
from gateway.state.confirm import Confirmation
from gateway.state.processes import ProcessStatus


class ChangeStatus(StrEnum):
    IN_FORCE = auto()
    """Every process that the store lists has confirmed the change."""
    NO_GATEWAY = auto()
    FILE_ONLY = auto()
    PREVIEW = auto()
    UNCONFIRMED = auto()
    """At least one process has not confirmed."""
    UNSEEN = auto()
    """A denial was saved for a client, workspace or user that is not listed and has never called."""
    UNKNOWN_GATEWAY = auto()
    """A gateway that the store does not list is, or may be, running at `listen`."""
    STORE_FAILED = auto()
    SUPERSEDED = auto()
    """Someone made another change to the client before every process had applied this one."""
    POLICY_REJECTED = auto()
    """A denial was saved into a file that does not load, and there is no store for a block."""

    @property
    def is_success(self) -> bool:
        return self in (self.IN_FORCE, self.NO_GATEWAY, self.FILE_ONLY, self.PREVIEW)


@dataclass(frozen=True, kw_only=True)
class ChangeResult:
    status: ChangeStatus
    change: Change
    targets: Sequence[Target]
    plan: EditPlan | None
    """None if a denial could not be saved, because of `save_error`. Its block still applies."""
    save_error: EditError | None
    is_blocked: bool
    confirmation: Confirmation
    store_error: str | None
    rows_before: Sequence[ConnectorRow]
    rows: Sequence[ConnectorRow]
    """The row of each target after the change. Both lists are empty if no policy loads."""
    lifts_denial: bool
    notes: Sequence[str]
    warnings: Sequence[str]

    @property
    def widens_access(self) -> bool:
        """Whether it lifts a denial or any entry's restriction, or gives an approval more callers."""
        for target, before, after in zip(self.targets, self.rows_before, self.rows, strict=False):
            if any(_is_entry_widened(before, entry, after) for entry in before.entries.values()):
                return True
            old, new = before.decision, after.decision
            if isinstance(old, Live) and isinstance(new, Live):
                is_less_restricted = new.restrictions.intersect(old.restrictions) != new.restrictions
                if is_less_restricted or new.machine > old.machine or target.has_new_values:
                    return True
        return self.lifts_denial

    @property
    def headline(self) -> str:
        confirmed, waiting = self.confirmation
        match self.status:
            case ChangeStatus.IN_FORCE:
                processes = (
                    f"all {len(confirmed)} running processes" if confirmed[1:] else "the running process"
                )
                return f"In force: confirmed by {processes}."
            case ChangeStatus.UNCONFIRMED:
                descriptions = "; ".join(map(_describe_waiting_process, waiting))
                total_count = len(confirmed) + len(waiting)
                return f"Not confirmed by {len(waiting)} of {total_count} processes: {descriptions}."
            case ChangeStatus.STORE_FAILED:
                policy_hash = self.plan and self.plan.policy_hash
                hint = (
                    f" It applies once each logs policy_applied with hash {policy_hash}."
                    if policy_hash
                    else ""
                )
                return f"Not confirmed, because the gateways cannot be asked: {self.store_error}.{hint}"
        return _HEADLINES[self.status]


_HEADLINES = {
    ChangeStatus.NO_GATEWAY: "No running gateway was found. It applies when one starts.",
    ChangeStatus.FILE_ONLY: "No running gateway was asked. It applies once the file is deployed.",
    ChangeStatus.PREVIEW: "Nothing was changed. This would be the result:",
    ChangeStatus.UNSEEN: (
        "Saved, but it may refuse nobody: it names a client, workspace or user that has never called. "
        "If that is misspelt, reset it and deny the right one."
    ),
    ChangeStatus.UNKNOWN_GATEWAY: (
        "Not confirmed: the gateway at `listen` does not report to this state store, or cannot be asked. "
        "Repeat this with that gateway's config and environment, so that `state` is the same."
    ),
    ChangeStatus.SUPERSEDED: "Not in force: another change has superseded it since it was saved.",
    ChangeStatus.POLICY_REJECTED: "Not in force: a gateway rejects this policy, and keeps the previous one.",
}


def _is_entry_widened(before: ConnectorRow, old: Entry, after: ConnectorRow) -> bool:
    """A row's `decision` does not show this for an expired entry, or for one of several."""
    for new in after.entries.values():
        if new.state == "approved" and old.state != "denied" and new.selector.overlaps(old.selector):
            is_less_restricted = new.restrictions.intersect(old.restrictions) != new.restrictions
            has_more_callers = old.state == "pending" or new.machine > old.machine
            if new not in before.entries.values() and (
                is_less_restricted or (has_more_callers and before.state == "approved")
            ):
                return True
    return False


def build_target_rows(connectors: ConnectorList, targets: Sequence[Target]) -> list[ConnectorRow]:
    """Return the row of each target. For a part of a connector, the row has only that part's selectors."""
    rows = []
    for target in targets:
        named_rows = (
            connectors.rows_by_id.get(each) or connectors.rows_by_record_id.get(each)
            for each in (*sorted(target.row_ids), _derive_unlisted_id(target.selectors[0]))
        )
        # After a denial that is only a block, or a reset, the connector has no id in the policy.
        by_uris = target.selectors[0].kind == "redirect_uris"
        unlisted_rows = (
            row for row in named_rows if row and (by_uris or tuple(row.selectors) == target.selectors)
        )
        row = connectors.rows_by_id.get(target.connector) or next(unlisted_rows, None)
        rows.append(
            row
            if row and target.is_whole
            else ConnectorRow(connectors.evaluator, target.connector, target.selectors)
        )
    return rows


def _derive_unlisted_id(selector: ClientSelector) -> str:
    if selector.kind == "redirect_uris":
        return derive_uri_connector_id(selector.values)
    return derive_client_connector_id(selector.values[0])


def find_reference_row(connectors: ConnectorList, reference: Reference) -> ConnectorRow:
    """Return the row of the callers that `reference` names, even if none has called. Raises EditError."""
    if reference.kind == "connector" and reference.text:
        return find_connector(connectors, reference.text)
    targets = resolve_targets(connectors, Change("reset", (reference,), Actor("")))
    return build_target_rows(connectors, targets)[0]


def _describe_waiting_process(process: ProcessStatus) -> str:
    if process.is_silent(time.time()):
        command = f"signalraven-gateway processes forget {process.id}"
        return f"{process} is silent (if it has stopped, run `{command}`)"
    suffix = " and rejects its saved files" if process.rejecting else ""
    return f"{process} serves policy {process.policy_hash}{suffix}"
