"""Admin requests leave no large reference cycle, whose collection would delay every call."""

import gc

import pytest

from gateway.approvals.connector_row import ConnectorRow
from gateway.auth.caller import Identity
from gateway.common import files
from gateway.common.files import pause_gc
from gateway.policy.index import SelectorIndex
from tests.admin.api.helpers import API_CONFIG, TOKENS, AdminClient
from tests.admin.console.seeding import seed_clients


@pytest.fixture
def list_garbage():
    """Return a function that lists the objects of a type that only a collection has freed."""

    def list_garbage(object_type):
        gc.collect()
        return [each for each in gc.garbage if type(each) is object_type]

    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    yield list_garbage
    gc.set_debug(0)
    gc.garbage.clear()


async def test_rows_and_replaced_indexes_are_freed_without_a_collection(
    run_gateway, open_browser, list_garbage
):
    gateway = await run_gateway(API_CONFIG)
    await seed_clients(gateway, "acme", "other")
    console, approver = await open_browser(gateway), AdminClient(gateway, TOKENS["approver"])
    await approver.request_json("PUT", "/workspaces/ws_alder/denials/client:other")
    assert (await approver.request_json("POST", "/connectors/client:acme/approve"))["in_force"]
    assert (await approver.request_json("POST", "/connectors/acme/deny"))["in_force"]
    assert len(await approver.list_items("/connectors")) >= 2
    for path in ("/", "/connectors", "/usage", "/usage.csv", "/metrics"):
        assert (await console.get(path)).status == 200
    assert list_garbage(ConnectorRow) == []
    identity = Identity("acme", "user", None, {})
    assert [index for index in list_garbage(SelectorIndex) if index.find_candidates(identity)] == []


@pytest.mark.parametrize(("max_object_count", "is_enabled"), [(10**9, False), (-1, True)])
def test_a_pause_outlasts_an_earlier_one_unless_too_many_objects_accumulate(
    monkeypatch, max_object_count, is_enabled
):
    monkeypatch.setattr(files, "MAX_UNCOLLECTED_OBJECTS", max_object_count)
    earlier_pause = pause_gc()
    earlier_pause.__enter__()
    with pause_gc():
        earlier_pause.__exit__(None, None, None)
        assert gc.isenabled() == is_enabled
    assert gc.isenabled()
