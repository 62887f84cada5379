"""Waits until every running process has applied a change, so that it is not reported as in force early."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection
from typing import NamedTuple

from gateway.policy.blocks import Block
from gateway.state.backends.base import StateError
from gateway.state.processes import ProcessStatus
from gateway.state.store import Store
from gateway.state.workspace_denials import Records

TIMEOUT_SECONDS = 5.0
POLL_SECONDS = 0.025
EMPTY_STORE_GRACE_SECONDS = 0.6  # The time that processes need to register again in an emptied store.


class Confirmation(NamedTuple):
    confirmed: list[ProcessStatus]
    waiting: list[ProcessStatus]  # Processes that may be serving and have not confirmed.


async def wait_for_confirmation(
    store: Store,
    *,
    blocked: Collection[Block] = (),
    lifted: Collection[Block] = (),
    predicate: Callable[[ProcessStatus], bool] | None = None,
    timeout_seconds: float | None = None,
) -> Confirmation:
    """Wait until every running process confirms. `timeout_seconds` defaults to TIMEOUT_SECONDS.

    A process confirms when it enforces all of `blocked` and none of `lifted`, and satisfies `predicate`.
    Call this after writing the change. Raise StateError if the store is unavailable at the timeout.
    """
    blocked_keys, lifted_keys = {block.key for block in blocked}, {block.key for block in lifted}
    revisions: set[str] = set()

    def has_confirmed(process: ProcessStatus) -> bool:
        return (
            # A status from before the change may refer to an earlier block with the same key.
            (process.revision in revisions or not (blocked_keys or lifted_keys))
            and blocked_keys <= process.blocks
            and lifted_keys.isdisjoint(process.blocks)
            and (predicate is None or predicate(process))
        )

    async def read_revision() -> None:
        revisions.add(await store.blocks.get_revision())

    return await _poll_processes(store, read_revision, has_confirmed, timeout_seconds)


async def wait_for_workspace(
    store: Store, workspace: str, is_expected: Callable[[Records], bool]
) -> tuple[Confirmation, bool]:
    """Wait until every running process enforces records of `workspace` that satisfy `is_expected`.

    Return the confirmation, and whether the store's records still satisfy it. Raises StateError.
    """
    revisions: set[str | None] = set()
    is_current = True

    async def read_revisions() -> None:
        nonlocal is_current
        journal, records = await store.workspace_denials.read_journal(workspace)
        if is_current := is_expected(records):
            revisions.update(journal.list_current_revisions(workspace))

    confirmation = await _poll_processes(
        store, read_revisions, lambda each: each.denials_revision in revisions
    )
    return confirmation, is_current


async def _poll_processes(
    store: Store,
    read_revision: Callable[[], Awaitable[None]],
    has_confirmed: Callable[[ProcessStatus], bool],
    timeout_seconds: float | None = None,
) -> Confirmation:
    started_at = time.monotonic()
    while True:
        elapsed_seconds = time.monotonic() - started_at
        is_timed_out = elapsed_seconds >= (TIMEOUT_SECONDS if timeout_seconds is None else timeout_seconds)
        try:
            await read_revision()
            running = await store.processes.list_running()
        except StateError:
            if is_timed_out:
                raise
        else:
            confirmed = [process for process in running if has_confirmed(process)]
            waiting = [process for process in running if not has_confirmed(process)]
            if is_timed_out or (not waiting and (confirmed or elapsed_seconds >= EMPTY_STORE_GRACE_SECONDS)):
                return Confirmation(confirmed, waiting)
        await asyncio.sleep(POLL_SECONDS)
