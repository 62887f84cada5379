"""The routing table. Both the dispatcher and the OpenAPI document are derived from it."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from aiohttp import web
from pydantic import BaseModel

from gateway.admin.api import inputs, outputs, reads, writes
from gateway.admin.api.context import Context, build_response
from gateway.admin.api.openapi import build_document
from gateway.admin.api.outputs import Page
from gateway.config.admin import Role

PREFIX = "/api/v1"


class Route(NamedTuple):
    method: str
    path: str
    role: Role
    """The least role that may call it."""
    handler: Callable[[Context[Any]], Awaitable[web.Response]]
    """Its name is the operation's id, and its docstring the summary."""
    output: type[BaseModel]
    query: type[BaseModel] = inputs.NoQuery
    body: type[BaseModel] | None = None

    @property
    def accepts_if_match(self) -> bool:
        return self.method == "POST"


async def get_openapi_document(_context: Context[inputs.NoQuery]) -> web.Response:
    """Get this document."""
    return build_response(build_document(PREFIX, ROUTES))


_DENIAL_PATH = "/workspaces/{workspace}/denials/{connector}"

ROUTES = (
    Route(
        "GET", "/connectors", "viewer", reads.list_connectors, Page[outputs.Connector], inputs.ConnectorsQuery
    ),
    Route("GET", "/connectors/{connector}", "viewer", reads.get_connector, outputs.Connector),
    Route(
        "GET",
        "/applications",
        "viewer",
        reads.list_applications,
        Page[outputs.Application],
        inputs.ApplicationsQuery,
    ),
    Route("GET", "/history", "viewer", reads.list_history, Page[outputs.HistoryRecord], inputs.HistoryQuery),
    Route("GET", "/usage", "viewer", reads.list_usage, Page[outputs.Usage], inputs.UsageParameters),
    Route(
        "GET",
        "/workspaces/{workspace}/connectors",
        "viewer",
        reads.list_workspace_connectors,
        Page[outputs.WorkspaceConnector],
        inputs.DaysQuery,
    ),
    Route("GET", "/openapi.json", "viewer", get_openapi_document, outputs.OpenApiDocument),
    Route(
        "PUT",
        _DENIAL_PATH,
        "support",
        writes.put_workspace_denial,
        outputs.WorkspaceOutcome,
        inputs.AuthorQuery,
        inputs.WorkspaceDenialBody,
    ),
    Route(
        "DELETE",
        _DENIAL_PATH,
        "support",
        writes.delete_workspace_denial,
        outputs.WorkspaceOutcome,
        inputs.AuthorQuery,
    ),
    *(
        Route(
            "POST",
            f"/connectors/{{connector}}/{action}",
            "approver",
            handler,
            outputs.ChangeOutcome,
            inputs.ChangeQuery,
            body,
        )
        for action, handler, body in (
            ("approve", writes.approve_connector, inputs.ApproveBody),
            ("deny", writes.deny_connector, inputs.DenyBody),
            ("reset", writes.reset_connector, inputs.ResetBody),
        )
    ),
)
