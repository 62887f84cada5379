"""Builds applications for tests that write them to the store directly."""

import time
from uuid import uuid4

from gateway.auth.caller import Identity, Registration
from gateway.state.applications.records import Application, ApplicationForm, Requester
from gateway.state.connectors.records import compute_digest

CALLER = Identity("", "user", None, {}, None, Registration(("https://acme.example/callback",)))


def create_requester(user="ada", workspace="ws_1"):
    return Requester(compute_digest(user), compute_digest(workspace) if workspace else "")


def create_form(**fields):
    defaults = {
        "name": "Acme Agent",
        "contact": "dev@acme.example",
        "homepage": "https://acme.example",
        "privacy_policy": "https://acme.example/privacy",
        "purpose": "Summarizes signals.",
        "scopes": ("read:signals",),
    }
    return ApplicationForm(**defaults | fields)


def create_application(connector="client:acme", *, verified=False, **fields):
    """Return an application by a new user in a new workspace, unless `fields` has a `requester`."""
    now = time.time()
    defaults = {
        "id": uuid4().hex[:16],
        "caller": CALLER,
        "requester": create_requester(uuid4().hex, uuid4().hex),
        "form": create_form(),
        "submitted_at": now,
        "updated_at": now,
        "hosts": ("acme.example",),
        "proven_hosts": {"acme.example": now} if verified else {},
    }
    return Application(connector=connector, **defaults | fields)


async def store_application(gateway, client_id, **fields):
    """Store and return an application for the connector that `client_id` last called as."""
    store = gateway.gateway.services.store
    client = (await store.connectors.get_clients([client_id]))[client_id]
    caller = Identity(client_id, "user", None, {}, None, client.registration)
    application = create_application(client.connector, caller=caller, **fields)
    await store.applications.add_application(application)
    return application


async def list_applications(applications):
    """Return every application that the ApplicationStore `applications` lists, newest first."""
    summaries = await applications.list_summaries()
    ids = [header.id for summary in summaries for header in summary.applications]
    found = await applications.get_applications(ids)
    assert len(found) == len(ids)
    return sorted(found, key=lambda each: each.submitted_at, reverse=True)
