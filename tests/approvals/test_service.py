"""The approval service: concurrent changes, stale forms, previews and warnings."""

import asyncio
import time

import pytest

from gateway.approvals.errors import EditError, ReadOnlyError, StaleChangeError
from gateway.approvals.result import ChangeStatus
from gateway.common import atomic_file
from gateway.state.processes import ProcessStatus
from tests.approvals.helpers import apply_change, create_service, get_fingerprints, make_change
from tests.commands import call_and_wait_until_recorded, read_policy_entries
from tests.harness import wait_until


async def get_http_status(gateway, client):
    return (await gateway.create_client(client).send_tool_call("get_icp")).status


@pytest.mark.parametrize(
    ("first_action", "second_action"),
    [("deny", "approve"), ("deny", "reset"), ("approve", "deny"), ("approve", "reset"), ("reset", "approve")],
)
async def test_a_stale_change_is_rejected_and_describes_the_earlier_change(
    gateway, first_action, second_action
):
    fingerprints = get_fingerprints(gateway, "pending")
    await apply_change(gateway, first_action, "pending", by="bo", fingerprints=fingerprints)
    before = gateway.site.policy.read_bytes(), await get_http_status(gateway, "pending")
    with pytest.raises(StaleChangeError) as error:
        await apply_change(gateway, second_action, "pending", fingerprints=fingerprints)
    assert error.value.details[0].startswith(f"bo {first_action[:3]}")
    assert (gateway.site.policy.read_bytes(), await get_http_status(gateway, "pending")) == before
    assert [record.by for record in await gateway.gateway.services.store.changes.list_records()] == ["bo"]


async def test_a_block_alone_makes_a_form_stale(gateway, api):
    gateway.site.policy.chmod(0o444)
    fingerprints = get_fingerprints(gateway, "approved")
    assert isinstance((await apply_change(gateway, "deny", "approved", by="bo")).save_error, ReadOnlyError)
    with pytest.raises(StaleChangeError):
        await apply_change(gateway, "approve", "approved", fingerprints=fingerprints)
    assert (await get_http_status(gateway, "approved"), api.requests) == (403, [])
    result = await apply_change(
        gateway, "approve", "approved", fingerprints=get_fingerprints(gateway, "approved")
    )
    assert result.status is ChangeStatus.IN_FORCE


async def test_a_change_to_another_client_does_not_make_a_form_stale(gateway):
    fingerprints = get_fingerprints(gateway, "pending")
    await apply_change(gateway, "deny", "approved")
    assert (
        await apply_change(gateway, "approve", "pending", fingerprints=fingerprints)
    ).status is ChangeStatus.IN_FORCE


async def test_a_form_can_deny_after_the_file_became_invalid(gateway):
    gateway.site.write_policy({"clients": [{"id": "approved", "state": "aproved"}], "defualt": "x"})
    result = await apply_change(
        gateway, "deny", "approved", fingerprints=get_fingerprints(gateway, "approved")
    )
    assert result.status is ChangeStatus.IN_FORCE


async def test_only_one_of_two_concurrent_forms_is_applied(gateway):
    fingerprints = get_fingerprints(gateway, "new")
    changes = (
        apply_change(gateway, action, "new", fingerprints=fingerprints) for action in ("approve", "deny")
    )
    results = await asyncio.gather(*changes, return_exceptions=True)
    assert [isinstance(result, StaleChangeError) for result in results].count(True) == 1
    assert await get_http_status(gateway, "new") == (403 if isinstance(results[0], StaleChangeError) else 200)


async def test_concurrent_edits_are_all_reported_in_force(gateway):
    results = await asyncio.gather(*(apply_change(gateway, "approve", f"c{index}") for index in range(6)))
    assert [result.status for result in results] == [ChangeStatus.IN_FORCE] * 6


async def test_a_block_does_not_wait_for_the_lock_and_the_last_edit_applies(gateway):
    async with atomic_file.lock_file(gateway.site.policy, 1):
        approve_task = asyncio.create_task(apply_change(gateway, "approve", "new"))
        deny_task = asyncio.create_task(apply_change(gateway, "deny", "new"))
        await wait_until(lambda: gateway.gateway.policy.blocks)
        assert await get_http_status(gateway, "new") == 403
    await approve_task
    await deny_task
    state = read_policy_entries(gateway.site)[-1]["state"]
    assert await get_http_status(gateway, "new") == {"denied": 403, "approved": 200}[state]


async def test_an_approval_that_is_overwritten_before_confirmation_is_superseded(gateway):
    await gateway.gateway.services.store.processes.publish_status(
        ProcessStatus("slow", "elsewhere", 1, at=time.time())
    )
    approve_task = asyncio.create_task(apply_change(gateway, "approve", "new"))
    await wait_until(lambda: len(read_policy_entries(gateway.site)) == 4)
    gateway.site.write_policy({"clients": [{"id": "new", "state": "denied"}]})
    result = await approve_task
    assert result.status is ChangeStatus.SUPERSEDED


async def test_denying_several_clients_is_atomic(gateway):
    clients = ["approved", "a", "b"]
    fingerprints = {}
    for client in clients:
        fingerprints |= get_fingerprints(gateway, client)
    await apply_change(gateway, "approve", "b")
    with pytest.raises(StaleChangeError):
        await apply_change(gateway, "deny", *clients, fingerprints=fingerprints)
    assert [await get_http_status(gateway, client) for client in clients] == [200] * 3
    assert (await apply_change(gateway, "deny", *clients, "c")).status is ChangeStatus.IN_FORCE
    assert [await get_http_status(gateway, client) for client in (*clients, "c")] == [403] * 4
    assert len(await gateway.gateway.services.store.changes.list_records()) == 5


async def test_a_failed_approval_lifts_no_block(gateway, api):
    gateway.site.write_policy("clients: [")
    await apply_change(gateway, "deny", "approved")
    with pytest.raises(EditError):
        await apply_change(gateway, "approve", "approved")
    assert (await get_http_status(gateway, "approved"), api.requests) == (403, [])


async def test_a_preview_returns_the_access_after_a_reset_and_changes_nothing(run_gateway):
    client = "https://agents.example/one"
    entries = [
        {"id_pattern": "https://agents.example/*", "state": "approved"},
        {"id": client, "state": "denied"},
    ]
    gateway = await run_gateway(policy={"clients": entries})
    [row] = (await create_service(gateway).preview_change(make_change("reset", client))).rows
    assert (row.decision.mode, read_policy_entries(gateway.site)) == ("live", entries)


@pytest.mark.parametrize(
    ("terms", "expected_warning"),
    [
        ({"workspaces": ["Alder"]}, "'ws_alder'"),
        ({"scopes": ["read:icp"]}, "scope"),
        ({"workspaces": ["ws_alder"], "scopes": ["read:signals"]}, None),
    ],
)
async def test_restrictions_that_allow_no_call_produce_a_warning(run_gateway, terms, expected_warning):
    pattern = {"id_pattern": "https://agents.example/*", "state": "approved", "scopes": ["read:signals"]}
    gateway = await run_gateway(policy={"clients": [pattern]})
    await call_and_wait_until_recorded(gateway, "https://agents.example/one")
    result = await create_service(gateway).preview_change(
        make_change("approve", "https://agents.example/one", **terms)
    )
    assert [expected_warning in message for message in result.warnings] == (
        [True] if expected_warning else []
    )
