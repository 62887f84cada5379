"""Checks that the state store is writable and persistent, and that the policy file includes its blocks.

A missing SQLite file is not created, because doctor may run as a different user from the gateway.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gateway.doctor.findings import Finding, quote_value
from gateway.policy.blocks import Block
from gateway.policy.context import PolicyContext
from gateway.policy.effective import EffectivePolicy
from gateway.policy.workspace_denials import DenialIndex
from gateway.state.location import StateLocation
from gateway.state.store import StateError, Store

MAX_LISTED_NAMES = 5

_PERSISTENCE_FIX = "Set `appendonly yes`, and keep the server's `dir` on a durable volume."
_FAILURE_EFFECT = "so a gateway could not start serving, and no block or queue entry could be kept"


class StateCheck(NamedTuple):
    finding: Finding
    blocks: Sequence[Block] = ()
    denials: DenialIndex | None = None


async def check_state(location: StateLocation) -> StateCheck:
    if location.path:
        if finding := _check_sqlite_path(location.path):
            return StateCheck(finding)
        fix = (
            "Stop the process that locks the file. If it is corrupt, delete it with its -wal and -shm files."
        )
    else:
        fix = "Start Valkey or Redis, or correct `state`. It must point to a primary that has free memory."
    store, blocks, denials = Store(location), list[Block](), None
    try:
        blocks, denials = await store.blocks.list_active(), await store.workspace_denials.load_index()
        finding = await _check_store(store, len(blocks))
    except StateError as error:
        finding = Finding("state", "fail", f"The store does not work, {_FAILURE_EFFECT}: {error}", fix)
    finally:
        with suppress(StateError):
            await store.close()
    return StateCheck(finding, blocks, denials)


def check_blocks(policy: EffectivePolicy, context: PolicyContext) -> Iterator[Finding]:
    for block in policy.uncommitted_blocks:
        for key, message in context.find_unmatchable_keys(block.selector):
            yield Finding(
                "blocks", "fail", f"The block on {quote_value(str(block.selector))}: {key}: {message}"
            )
    if blocks := policy.uncommitted_blocks:
        names = _format_names([quote_value(str(block.selector)) for block in blocks])
        fix = "Run the commands that `clients list` prints, or lift each with `clients approve` or `reset`."
        yield Finding(
            "blocks", "warn", f"These are blocked, but the policy file does not deny them: {names}.", fix
        )


def check_workspace_denials(denials: DenialIndex, context: PolicyContext) -> Iterator[Finding]:
    if denials.by_workspace and not context.reads_workspaces:
        message = "Tokens have no workspace, so a connector that one has turned off is refused in all."
        yield Finding("blocks", "fail", message, "Set auth.claims.workspace. `clients denials` lists them.")
    selectors = (selector for each in denials.all_connectors for selector in each.selectors)
    if not context.reads_registrations and any(each.kind == "redirect_uris" for each in selectors):
        message = "A workspace has turned a connector off by its redirect URIs, which match no caller."
        yield Finding("blocks", "fail", message, "Set auth.registrations. `clients denials` lists them.")


async def _check_store(store: Store, block_count: int) -> Finding:
    await store.check_writable()
    connectors = (
        await store.connectors.list_summaries()
    )  # Damaged records are detected only when they are read.
    persistence = await store.get_persistence()
    if persistence == "none":
        message = "The server has no persistence, so a restart of it and the gateway loses every block."
        return Finding("state", "fail", message, _PERSISTENCE_FIX)
    if damaged := await store.list_damaged_records():
        names = _format_names([f"{record.kind} {quote_value(record.id)}" for record in damaged])
        fix = "A connector is listed again after its next call. Repeat the denial of any block that is gone."
        return Finding("state", "warn", f"Damaged records were quarantined in the last week: {names}.", fix)
    if persistence != "durable":
        cause = "has `appendonly` off" if persistence == "snapshots" else "refuses INFO, and may not persist"
        return Finding("state", "warn", f"The server {cause}, so a crash can lose blocks.", _PERSISTENCE_FIX)
    process_count = len(await store.processes.list_running())
    counts = f"Connectors: {len(connectors)}. Blocks: {block_count}. Processes: {process_count}."
    return Finding("state", "ok", f"The store can be written and read. {counts}")


def _format_names(names: Sequence[str]) -> str:
    omitted_count = len(names) - MAX_LISTED_NAMES
    return ", ".join(names[:MAX_LISTED_NAMES]) + (f" and {omitted_count} more" if omitted_count > 0 else "")


def _check_sqlite_path(path: Path) -> Finding | None:
    """Return None if `path` exists and can be opened for writing. Otherwise return the step's finding."""
    path, user = path.absolute(), f"user {os.getuid()}"
    # The gateway creates missing directories, and SQLite creates -wal and -shm files in the same one.
    directory = next(filter(os.path.lexists, path.parents))
    if not (os.path.isdir(directory) and os.access(directory, os.W_OK | os.X_OK)):  # noqa: PTH112  Path.is_dir can raise.
        problem = f"{directory} is not a directory that {user} can write to"
    elif os.path.lexists(path) and not (path.is_file() and os.access(path, os.R_OK | os.W_OK)):
        problem = f"{path} is not a file that {user} can read and write"
    elif path.exists():
        return None
    else:
        return Finding("state", "ok", f"{path} can be written by {user}. Run doctor as the gateway's user.")
    fix = f"Make {path.parent} and its files writable by the gateway's user, or change `state`."
    return Finding("state", "fail", f"{problem}, {_FAILURE_EFFECT}.", fix)
