"""Calls the approval service as the console does, and builds client records."""

import json
import time
from pathlib import Path

import structlog

from gateway.approvals.changes import Actor, Change, Reference
from gateway.approvals.connector_list import ConnectorList
from gateway.approvals.connector_row import ConnectorRow
from gateway.approvals.service import ApprovalService
from gateway.approvals.terms import parse_terms
from gateway.config.command_config import CommandConfig
from gateway.policy.context import PolicyContext
from gateway.policy.load import read_policy

CLAUDE = "https://claude.example/api/callback"


def make_change(action, *client_ids, by="dana", fingerprints=(), **terms):
    references = tuple(Reference(client_id, "id") for client_id in client_ids)
    actor = Actor(by, "console", verified=True)
    return Change(
        action, references, actor, parse_terms(**terms), fingerprints=dict(fingerprints), accepts_unseen=True
    )


def create_service(gateway):
    server = gateway.gateway
    log = structlog.wrap_logger(structlog.ReturnLogger())
    config = CommandConfig.from_config(
        server.snapshot.config, server.snapshot.tools, server.policy.base.context.known_connectors
    )
    return ApprovalService(config, server.services.store, log, served=server.policy)


async def apply_change(gateway, *args, **kwargs):
    result = await create_service(gateway).apply_change(make_change(*args, **kwargs))
    await gateway.reload_files()
    return result


def get_fingerprints(gateway, connector_id):
    """Return the fingerprints that a console form for the connector would submit."""
    connectors = ConnectorList(gateway.gateway.policy, (), time.time())
    return {connector_id: ConnectorRow(connectors.evaluator, connector_id).fingerprint}


def load_policy(*entries, **settings):
    content = json.dumps({"version": 1, "clients": entries, **settings}).encode()
    return read_policy(Path("policy.yaml"), content, PolicyContext(workspace_claims=["ws"]))
