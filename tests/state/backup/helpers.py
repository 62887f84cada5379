import io

from msgspec.structs import replace

from gateway.state.backup.tables import EXPORTED_TABLES
from gateway.state.backup.transfer import export_state, import_state
from gateway.state.events.model import ConnectorDenied, ConnectorPending
from tests.applications import CALLER, create_application, create_requester
from tests.helpers import create_block
from tests.state.test_change_log import create_record
from tests.state.test_workspace_denials import create_denial
from tests.state.usage.helpers import NOW, record_call


async def export_bytes(store):
    await export_state(store, file := io.BytesIO())
    return file.getvalue()


async def import_bytes(store, content):
    """Import `content`, and return the number of rows that were written, for each table that has any."""
    outcomes = await import_state(store, io.BytesIO(content))
    return {name: count for name, each in outcomes.items() if (count := each["added"] + each["merged"])}


async def fill_store(worker):
    """Write at least one row to every exported table."""
    store = worker.store
    store.outbox.is_enabled = True
    await store.outbox.publish(ConnectorPending("client:acme", "acme", None))
    await store.outbox.publish(ConnectorDenied(connector="ajax"))
    await store.blocks.add(create_block("id", "ajax", by="dana", note="Scraping"))
    await store.workspace_denials.add("ws_birch", replace(create_denial("acme"), at=NOW))
    await store.workspace_changes.add(create_record(1, "acme"))
    await store.changes.add(create_record(1, "ajax"))
    await store.applications.load_signing_key(None)
    await store.applications.add_request("client:acme", CALLER, create_requester())
    for application_id in ("kept", "withdrawn"):
        await store.applications.add_application(create_application(id=application_id))
    await store.applications.delete_application("withdrawn")
    for days_ago, workspace in [(1, "ws_alder"), (0, "ws_alder"), (0, "ws_birch")]:
        record_call(worker, rows=5, days_ago=days_ago, workspace=workspace)
    await worker.flush()


async def read_tables(store):
    """Return each exported row with its expiry time, except the revision of the applications."""
    rows = {table.name: {} for table in EXPORTED_TABLES}
    async for table, page in store.backend.iterate_snapshot(list(EXPORTED_TABLES)):
        rows[table.name] |= page
    rows["application_metadata"].pop(b"revision", None)
    return rows
