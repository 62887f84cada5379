"""The handlers that change access. Each responds 200 if the change succeeded, and 202 if it is only saved."""

import re
from collections.abc import Coroutine
from typing import Any

import structlog
from aiohttp import hdrs, web
from structlog.typing import FilteringBoundLogger

from gateway.admin.api import inputs
from gateway.admin.api.context import Context, build_response
from gateway.admin.api.errors import ApiError
from gateway.approvals.change_json import convert_result_to_json, convert_workspace_result_to_json
from gateway.approvals.changes import Action, Actor, Change, Reference
from gateway.approvals.service import ApprovalService
from gateway.approvals.terms import parse_terms
from gateway.approvals.workspace_service import WorkspaceChangeResult, WorkspaceService
from gateway.config.command_config import CommandConfig


async def approve_connector(context: Context[inputs.ChangeQuery]) -> web.Response:
    """Give a connector live data. Its restrictions stay, unless they are replaced or lifted."""
    return await _submit_change(context, "approve")


async def deny_connector(context: Context[inputs.ChangeQuery]) -> web.Response:
    """Refuse a connector now, even if the policy file is broken or read-only."""
    return await _submit_change(context, "deny")


async def reset_connector(context: Context[inputs.ChangeQuery]) -> web.Response:
    """Remove a connector's entries, or only an approver's denial for some workspaces or users."""
    return await _submit_change(context, "reset")


async def put_workspace_denial(context: Context[inputs.AuthorQuery]) -> web.Response:
    """Turn a connector off for one workspace, at that workspace's request."""
    service = _create_workspace_service(context)
    return await _submit_workspace_change(
        context, service.deny_connector(*context.path.values(), **context.body)
    )


async def delete_workspace_denial(context: Context[inputs.AuthorQuery]) -> web.Response:
    """Lift the workspace's own denial. An approver's denial stays."""
    service = _create_workspace_service(context)
    return await _submit_workspace_change(context, service.lift_denial(*context.path.values()))


async def _submit_change(context: Context[inputs.ChangeQuery], action: Action) -> web.Response:
    connector_id, options, gateway = context.path["connector"], dict(context.body), context.gateway
    fingerprint, application = _parse_if_match(context.request), options.pop("application", None)
    actor, log = _identify_actor(context)
    change = Change(
        action,
        (Reference(connector_id, "connector"),),
        actor,
        workspaces=tuple(dict.fromkeys(options.pop("only_workspaces", ()))),
        subjects=tuple(dict.fromkeys(options.pop("only_subjects", ()))),
        included_ids=frozenset(options.pop("include", ())),
        accepts_unseen=options.pop("unseen", False),
        update_tests=options.pop("update_tests", False),
        fingerprints={} if fingerprint is None else {connector_id: fingerprint},
        application_revisions=(application,) if application else (),
        terms=parse_terms(**options),
    )
    config = CommandConfig.from_snapshot(gateway.snapshot)
    service = ApprovalService(config, context.store, log, served=gateway.policy)
    submit = service.preview_change if context.query.dry_run else service.apply_change
    result = await gateway.services.run_shielded(submit(change))
    return build_response(convert_result_to_json(result), 200 if result.status.is_success else 202)


def _create_workspace_service(context: Context[inputs.AuthorQuery]) -> WorkspaceService:
    return WorkspaceService(context.store, context.gateway.policy, *_identify_actor(context))


async def _submit_workspace_change(
    context: Context[inputs.AuthorQuery], change: Coroutine[Any, Any, WorkspaceChangeResult]
) -> web.Response:
    result = await context.gateway.services.run_shielded(change)
    body = convert_workspace_result_to_json(context.path["workspace"], result)
    return build_response(body, 200 if result.status.is_success else 202)


def _identify_actor(context: Context[Any]) -> tuple[Actor, FilteringBoundLogger]:
    """Return the author of a change, and a logger that names it. Only the token's name is verified."""
    name, person = context.token.name, context.query.by
    actor = Actor(f"{name} for {person} (unverified)" if person else name, "api", verified=True)
    return actor, structlog.get_logger().bind(via="api", actor=actor.name, address=context.request.remote)


def _parse_if_match(request: web.Request) -> str | None:
    """Return the fingerprint that the connector must have, or None if any is accepted."""
    values = request.headers.getall(hdrs.IF_MATCH, ["*"])
    if values == ["*"]:
        return None
    if len(values) > 1 or not (match := re.fullmatch(r'(?:W/)?"([^"]*)"', values[0])):
        raise ApiError(400, "invalid_input", "If-Match must be * or one `etag`, with its double quotes.")
    return match[1]
