"""Helpers that record client activity in a gateway's state store."""

import time

from gateway.auth.caller import Identity
from gateway.state.connectors.recorder import ActivityRecorder
from tests.harness import wait_until


async def seed_clients(gateway, *client_ids, name=None, workspace="ws_alder", registration=None):
    """Record one sample call for each id, without HTTP requests. Earlier ids get earlier timestamps."""
    recorder = ActivityRecorder(gateway.gateway.services.store, _raise_error)
    now = time.time()
    for index, client_id in enumerate(client_ids):
        caller = Identity(client_id, "user", workspace, {}, f"user-{index}", registration)
        connector_id = gateway.gateway.policy.base.identify_connector(caller)
        recorder.record_request(
            caller, connector_id, "sample", True, "get_icp", name, now - (len(client_ids) - index) / 1000
        )
    await recorder.flush()


async def wait_until_recorded(gateway, client_id, calls=1):
    """Wait until the state store has counted at least `calls` calls of `client_id`."""

    async def has_call_count():
        await gateway.gateway.services.recorder.flush()
        clients = await gateway.gateway.services.store.connectors.get_clients([client_id])
        return clients and sum(clients[client_id].calls.values()) >= calls

    await wait_until(has_call_count)


def _raise_error(error):
    raise error
