"""A change's result or refusal as JSON. The admin API returns these objects, and `--json` prints them."""

import time
from http import HTTPStatus
from typing import Any

from gateway.approvals import errors, formatters
from gateway.approvals.result import ChangeResult, ChangeStatus
from gateway.approvals.workspace_service import ListedDenial, WorkspaceChangeResult
from gateway.state.confirm import Confirmation

_STATUS_AND_CODE_BY_ERROR: dict[type[errors.EditError], tuple[int, str]] = {
    errors.UnknownConnectorError: (404, "unknown_connector"),
    errors.AmbiguousReferenceError: (409, "ambiguous_connector"),
    errors.OtherConnectorsError: (409, "other_connectors"),
    errors.PolicyTestError: (409, "policy_tests"),
    errors.NativeUriError: (409, "native_required"),
    errors.ReadOnlyError: (409, "policy_read_only"),
    errors.PolicyBusyError: (409, "policy_busy"),
    errors.LimitError: (409, "limit_reached"),
    errors.StaleChangeError: (412, "stale"),
    errors.StoreUnavailableError: (503, "state_unavailable"),
}


def build_problem(status: int, code: str, detail: str, **extensions: object) -> dict[str, Any]:
    """Return an RFC 9457 problem document. `code` is the stable id of its cause."""
    title = HTTPStatus(status).phrase
    return {
        "type": "about:blank",
        "title": title,
        "status": status,
        "code": code,
        "detail": detail,
    } | extensions


def convert_error_to_problem(error: errors.EditError) -> dict[str, Any]:
    status, code = _STATUS_AND_CODE_BY_ERROR.get(type(error), (422, "invalid_change"))
    problem = build_problem(status, code, str(error), details=error.details)
    if isinstance(error, errors.OtherConnectorsError):
        problem["include"] = list(error.effects_by_id)
    if isinstance(error, errors.ReadOnlyError):
        problem["commit"] = {"command": error.command, "patch": error.patch}
    return problem


def convert_result_to_json(result: ChangeResult) -> dict[str, Any]:
    """`result` must have one target."""
    [target], row, plan = result.targets, next(iter(result.rows), None), result.plan
    is_preview = result.status is ChangeStatus.PREVIEW
    return _convert_status_to_json(result.status, result.confirmation) | {
        "action": result.change.action,
        "connector": row.id if row else target.connector,
        "state": row and row.state,
        "decision": row and formatters.convert_decision_to_json(row.decision),
        "exceptions": row.exceptions if row else [],
        "committed": bool(plan and not plan.problems and not is_preview),
        "save_error": result.save_error and convert_error_to_problem(result.save_error),
        "policy_hash": plan.policy_hash if plan else None,
        "policy_problems": list(map(str, plan.problems)) if plan else [],
        "message": result.headline,
        "notes": result.notes,
        "warnings": result.warnings,
    }


def convert_workspace_result_to_json(workspace: str, result: WorkspaceChangeResult) -> dict[str, Any]:
    values = {"workspace": workspace, "connector": result.connector, "changed": result.is_changed}
    return _convert_status_to_json(result.status, result.confirmation) | values


def convert_denial_to_json(denial: ListedDenial) -> dict[str, Any]:
    values = {key: getattr(denial, key) for key in ("workspace", "connector", "by", "note")}
    return values | {"at": formatters.format_timestamp(denial.at)}


def _convert_status_to_json(status: ChangeStatus, confirmation: Confirmation) -> dict[str, Any]:
    return {
        "status": status.value,
        "in_force": status is ChangeStatus.IN_FORCE,
        "confirmed_processes": len(confirmation.confirmed),
        "waiting_processes": [
            formatters.convert_process_to_json(each, time.time()) for each in confirmation.waiting
        ],
    }
