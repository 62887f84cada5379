"""Helpers that run the CLI in the test's process."""

import asyncio
import json

import yaml
from typer.testing import CliRunner

from gateway.cli import app
from tests.harness import wait_until

RESTRICTED_ENTRY = {
    "connector": "acme",
    "id": "acme",
    "state": "approved",
    "scopes": ["read:signals"],
    "workspaces": ["ws_pilot"],
    "expires": "2999-06-30",
    "hide": ["person.linkedinUrl"],
}


def run_cli(site, *arguments):
    return CliRunner().invoke(
        app, [*arguments[:2], "--config", str(site.config), *arguments[2:]], catch_exceptions=False
    )


def run_clients(site, *arguments):
    return run_cli(site, "clients", *arguments)


def run_explain(site, client, *arguments):
    return run_cli(site, "explain", f"--client={client}", *arguments)


async def run_clients_in_thread(gateway, *arguments):
    """Run a `clients` command in a thread, because an in-process gateway needs this event loop."""
    return await asyncio.to_thread(run_clients, gateway.site, *arguments)


async def run_cli_in_thread(gateway, *arguments):
    return await asyncio.to_thread(run_cli, gateway.site, *arguments)


async def list_clients_as_json(gateway, *arguments):
    return json.loads((await run_clients_in_thread(gateway, "list", "--json", *arguments)).stdout)


async def explain_as_json(gateway, *arguments):
    return json.loads((await run_cli_in_thread(gateway, "explain", "--json", *arguments)).stdout)


async def call_and_wait_until_recorded(gateway, client_id, **token_options):
    """Call a tool as `client_id`, and wait until the state store has counted the call."""
    services = gateway.gateway.services

    async def count_calls():
        record = (await services.store.connectors.get_clients([client_id])).get(client_id)
        return sum(record.calls.values()) if record else 0

    async def is_recorded():
        await services.recorder.flush()
        return await count_calls() > initial_count

    initial_count = await count_calls()
    await gateway.create_client(client_id, **token_options).send_tool_call("get_icp")
    await wait_until(is_recorded)


def read_policy_entries(site):
    """Return the policy's entries without their `decided_by` and `decided_at` keys."""
    entries = yaml.safe_load(site.policy.read_text())["clients"]
    return [
        {key: value for key, value in entry.items() if not key.startswith("decided_")} for entry in entries
    ]
